//! Reads a zip archive: a workbook, a NumPy `.npz`, an image dataset, or one table file in another format.

use std::collections::BTreeSet;
use std::io::Read;

use encoding_rs::{Encoding, GBK};

use super::signatures::create_unsupported_error;
use super::source::{FileSource, ZipArchiveReader};
use super::text::detect_encoding;
use super::{ParsedTable, arrays, create_damaged_file_error, images, read_file, workbook};
use crate::error::{DataError, Result, Warning, format_excerpt};
use crate::infer::ParseContext;

const MIN_DETECTION_BYTES: usize = 20;
const MAX_FIGURE_COUNT: usize = 10;
const TABLE_EXTENSIONS: [&str; 8] = [".csv", ".tsv", ".data", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx"];
/// The array names that are commonly used for the targets in `np.savez`.
const TARGET_NAMES: [&str; 7] = ["targets", "target", "y", "labels", "label", "y_train", "arr_1"];

/// The path and index of a file entry in a zip archive.
pub(super) struct ArchiveEntry {
    pub path: String,
    pub index: usize,
}

impl ArchiveEntry {
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let path = self.path.to_lowercase();
        extensions.iter().any(|extension| path.ends_with(extension))
    }

    fn get_file_stem(&self) -> &str {
        self.path.rsplit_once('.').map_or(&self.path, |(stem, _)| stem)
    }

    pub fn read_bytes(&self, archive: &mut ZipArchiveReader, context: &ParseContext) -> Result<Vec<u8>> {
        let (file, mut bytes) = (archive.by_index(self.index).map_err(create_damaged_file_error)?, Vec::new());
        let length = file.take(context.limits.max_memory_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
        context.limits.check_memory(length, "a file in a zip").map(|()| bytes)
    }
}

/// Parses a zip archive. `is_nested` is true if `source` was extracted from another zip. A nested archive must be a
/// workbook.
pub(super) fn read_archive<'a>(
    source: &FileSource,
    context: &'a ParseContext,
    is_nested: bool,
) -> Result<ParsedTable<'a>> {
    let mut archive = source.open_archive(context.limits)?;
    if archive.index_for_name("xl/workbook.xml").is_some() {
        return workbook::read_workbook(source, archive, context);
    } else if ["mimetype", "[Content_Types].xml"].iter().any(|name| archive.index_for_name(name).is_some()) {
        return Err(create_unsupported_error(Some("an OpenDocument, xlsb or other office document")));
    } else if is_nested {
        return Err(create_unsupported_error(Some("a zip within a zip")));
    }
    let declared_encoding = context.options.parse_encoding()?;
    let encoding = declared_encoding.or_else(|| detect_filename_encoding(&archive));
    let entries = list_entries(&archive, encoding)?;
    let image = entries.iter().find(|entry| images::is_image(entry)).map(|entry| format_excerpt(&entry.path));
    if let Some(image) = image.filter(|_| !is_table_with_figures(&entries, context)) {
        let mut parsed = images::read_image_archive(archive, entries, context)?;
        parsed.read_as.encoding = encoding.map(|encoding| encoding.name().into());
        if let (None, Some(encoding)) = (declared_encoding, encoding) {
            let detail = format!(
                "The zip's names, such as {image}, were read as {}. If they are wrong, give `encoding`.",
                encoding.name()
            );
            parsed.warnings.push(Warning::new("guessed_encoding", detail));
        }
        return Ok(parsed);
    }
    if entries.len() > 1 && entries.iter().all(|entry| entry.has_extension(&[".npy"])) {
        return read_npz(archive, entries, context);
    }
    let tables: Vec<&ArchiveEntry> =
        entries.iter().filter(|entry| entries.len() == 1 || entry.has_extension(&TABLE_EXTENSIONS)).collect();
    let [table] = tables[..] else {
        let detail = format!(
            "The zip must hold one table, or images, but has {}. Upload one file of it.",
            format_entry_paths(&entries)
        );
        return Err(DataError::new_unreadable("unsupported_format", detail));
    };
    let mut parsed = read_file(&FileSource::Bytes(table.read_bytes(&mut archive, context)?), context, true)?;
    parsed.read_as.compression = Some("zip".into());
    if entries.len() > 1 {
        let detail = format!("Of the zip's {} files, only {} was read.", entries.len(), format_excerpt(&table.path));
        parsed.warnings.push(Warning::new("skipped_files", detail));
    }
    Ok(parsed)
}

/// Whether `entries` has one table and at most `MAX_FIGURE_COUNT` images, all in one directory. Always false when
/// scoring.
fn is_table_with_figures(entries: &[ArchiveEntry], context: &ParseContext) -> bool {
    let images: Vec<&ArchiveEntry> = entries.iter().filter(|entry| images::is_image(entry)).collect();
    let directories: BTreeSet<_> =
        images.iter().map(|image| image.path.rsplit_once('/').map(|(path, _)| path)).collect();
    let table_count = entries.iter().filter(|entry| entry.has_extension(&TABLE_EXTENSIONS)).count();
    !context.options.is_scoring() && table_count == 1 && directories.len() == 1 && images.len() <= MAX_FIGURE_COUNT
}

fn format_entry_paths(entries: &[ArchiveEntry]) -> String {
    let paths: Vec<String> = entries.iter().take(10).map(|entry| format_excerpt(&entry.path)).collect();
    format!("{} file(s) ({})", entries.len(), paths.join(", "))
}

/// Lists the file entries of `archive`, excluding directories and hidden files. Paths are decoded with `encoding`.
fn list_entries(archive: &ZipArchiveReader, encoding: Option<&'static Encoding>) -> Result<Vec<ArchiveEntry>> {
    let is_hidden = |component: &str| {
        (component.starts_with('.') && component != ".")
            || ["__MACOSX", "Thumbs.db", "desktop.ini"].contains(&component)
    };
    let mut entries = Vec::new();
    for (index, (bytes, name)) in archive.file_names_raw().zip(archive.file_names()).enumerate() {
        let path = match encoding {
            Some(encoding) => encoding.decode_without_bom_handling(bytes).0,
            None => name.map_err(create_damaged_file_error)?,
        };
        entries.push(ArchiveEntry { path: path.replace('\\', "/"), index });
    }
    entries.retain(|entry| !entry.path.ends_with('/') && !entry.path.split('/').any(is_hidden));
    Ok(entries)
}

/// Detects the encoding of the file names in `archive`. Windows uses the system code page, which the archive does not
/// record. Returns `None` for UTF-8 and the Western code page, which the zip library decodes.
fn detect_filename_encoding(archive: &ZipArchiveReader) -> Option<&'static Encoding> {
    let components = archive.file_names_raw().flat_map(|name| name.split(|&byte| byte == b'/'));
    let names =
        Vec::from_iter(components.filter(|component| !component.is_ascii()).collect::<BTreeSet<_>>()).join(&b' ');
    let runs: Vec<&[u8]> = names.split(u8::is_ascii).filter(|run| !run.is_empty()).collect();
    // In a Western code page, accented characters are isolated single bytes and under 40% of all bytes.
    let byte_count: usize = runs.iter().map(|run| run.len()).sum();
    let is_western =
        runs.iter().filter(|run| run.len() == 1).count() * 2 >= byte_count && byte_count * 5 < names.len() * 2;
    if is_western || str::from_utf8(&names).is_ok() {
        return None;
    }
    // The detector is unreliable below `MIN_DETECTION_BYTES`, and GB 2312 is the most common encoding with this byte
    // pattern.
    let is_gb2312 = |run: &&[u8]| run.len().is_multiple_of(2) && run.iter().all(|&byte| byte >= 0xA1);
    Some(if names.len() < MIN_DETECTION_BYTES && runs.iter().all(is_gb2312) {
        GBK
    } else {
        detect_encoding(&names, true)
    })
}

/// Reads an `.npz` that contains inputs and targets, or one array for each column.
fn read_npz<'a>(
    mut archive: ZipArchiveReader,
    entries: Vec<ArchiveEntry>,
    context: &'a ParseContext,
) -> Result<ParsedTable<'a>> {
    let mut total_bytes = 0;
    let mut named_arrays = Vec::new();
    for entry in &entries {
        let bytes = entry.read_bytes(&mut archive, context)?;
        total_bytes += bytes.len();
        context.limits.check_memory(total_bytes, "the arrays of an .npz")?;
        named_arrays.push((entry.get_file_stem(), arrays::NdArray::from_source(&FileSource::Bytes(bytes), context)?));
    }
    let is_target = |name: &str| TARGET_NAMES.contains(&&*name.to_lowercase());
    let mut parsed = if named_arrays.iter().all(|(_, array)| array.is_vector()) {
        arrays::read_columns(named_arrays, context)?
    } else if let [(first_name, first), (second_name, second)] = &named_arrays[..]
        && (is_target(first_name) != is_target(second_name) || first.is_vector() != second.is_vector())
    {
        if is_target(first_name) || (first.is_vector() && !is_target(second_name)) {
            named_arrays.reverse();
        }
        arrays::read_inputs_and_targets(named_arrays.into_iter().map(|(_, array)| array).collect(), context)?
    } else {
        let detail = format!(
            "The .npz must hold `inputs` and `targets`, or a one-dimensional array for each column, but has {}.",
            format_entry_paths(&entries)
        );
        return Err(DataError::new_invalid("not_a_table", detail));
    };
    parsed.read_as.format = "npz".into();
    Ok(parsed)
}
