//! Fuzzes text and IDX parsing: no input panics, and a parsed table round-trips through its stored format.

#![no_main]

use tables::{Column, ExpectedColumn, FileSource, ReadOptions, RowBatch, Table, TableLimits};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, bytes)) = input.split_first() else { return };
    // Other formats use third-party parsers, whose panics the service catches and the fuzzer would not.
    if [&b"PAR1"[..], b"PK", b"\x93NUMPY", b"\x1f\x8b"].iter().any(|start| bytes.starts_with(start)) {
        return;
    }
    let delimiter = [None, Some(","), Some(","), Some(";")][usize::from(choice % 4)].map(String::from);
    let options = ReadOptions {
        delimiter,
        header: [None, None, Some(true), Some(false)][usize::from(choice / 4 % 4)],
        ..ReadOptions::default()
    };
    let limits = TableLimits { max_file_bytes: 1 << 18, max_column_count: 200, ..TableLimits::default() };
    let Ok(reading) = tables::read_table(&[FileSource::Bytes(bytes.into())], &options, &limits) else { return };
    let expect = |column: &Column| ExpectedColumn {
        name: column.name.clone(),
        kind: column.kind,
        cell_format: column.spelling.clone(),
    };
    let (scoring, mut rows) =
        (ReadOptions { expected: reading.table.columns.iter().map(expect).collect(), ..options }, 0);
    let mut count = |batch: RowBatch| {
        let is_expected = |name: &String| scoring.expected.iter().any(|column| column.name == *name);
        assert!(
            batch
                .names
                .iter()
                .zip(&batch.values)
                .all(|(name, values)| !is_expected(name) || values.count_rows() == batch.row_count)
        );
        assert_eq!(batch.iter_cells().count(), batch.row_count);
        assert!(batch.invalid_cells.iter().all(|cell| cell.row < batch.row_count));
        rows = batch.first_row + batch.row_count;
        Ok(())
    };
    assert!(
        tables::read_table_in_batches(&[FileSource::Bytes(bytes.into())], &scoring, &limits, true, &mut count).is_err()
            || rows > 0
    );
    let (page, mut file) = (reading.table.read_page(0, 1000).unwrap(), Vec::new());
    reading.table.write_table(&mut file).unwrap();
    let length = file.len() as u64;
    let stored = Table::open_stored_table(
        Box::new(move |range| Ok(file[range.start as usize..range.end as usize].into())),
        length,
    )
    .unwrap();
    assert_eq!(stored.read_page(0, 1000).unwrap(), page);
});
