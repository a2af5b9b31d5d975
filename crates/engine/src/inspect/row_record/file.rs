//! The storage format of a `RowRecord`: a format line, a JSON line with the array lengths, then little-endian arrays.

use std::io::{self, BufWriter, Write};

use serde::{Deserialize, Serialize};
use tables::{DataError, DataErrorKind, Result};

use super::{HeldOutLogits, RecordedRow, RowRecord, TrainedGroups};
use crate::data::split::RowUsage;

const FORMAT_HEADER: &[u8] = b"neurond rows 1\n";
/// The usages, indexed by their stored code.
const USAGES: [RowUsage; 3] = [RowUsage::Unseen, RowUsage::Selected, RowUsage::Trained];

#[derive(Serialize, Deserialize)]
struct FileHeader {
    row_count: usize,
    table_row_count: usize,
    group_column: Option<String>,
    group_count: usize,
    held_out_count: usize,
    logit_count: usize,
    is_incomplete: bool,
}

/// Removes `count` items of `N` bytes from the start of `bytes`.
fn take_items<'a, const N: usize>(
    bytes: &mut &'a [u8],
    count: usize,
) -> Option<impl Iterator<Item = [u8; N]> + use<'a, N>> {
    Some(bytes.split_off(..count.checked_mul(N)?)?.as_chunks().0.iter().copied())
}

impl RowRecord {
    pub fn write_record(&self, out: &mut dyn Write) -> io::Result<()> {
        let group_keys = self.trained_groups.as_ref().map_or(&[][..], |groups| &groups.keys);
        let header = FileHeader {
            row_count: self.rows.len(),
            table_row_count: self.table_row_count,
            group_column: self.trained_groups.as_ref().map(|groups| groups.column.clone()),
            group_count: group_keys.len(),
            held_out_count: self.held_out.rows.len(),
            logit_count: self.held_out.logits.len(),
            is_incomplete: self.is_incomplete,
        };
        let mut out = BufWriter::with_capacity(1 << 16, out);
        out.write_all(&[FORMAT_HEADER, &serde_json::to_vec(&header)?, b"\n"].concat())?;
        for row in &self.rows {
            out.write_all(&row.hash.to_le_bytes())?;
            let usage_code = USAGES.iter().position(|&usage| usage == row.usage).expect("every usage has a code");
            out.write_all(&[usage_code as u8, row.may_match_by_chance.into()])?;
        }
        group_keys.iter().try_for_each(|key| out.write_all(&key.to_le_bytes()))?;
        self.held_out.rows.iter().try_for_each(|row| out.write_all(&row.to_le_bytes()))?;
        self.held_out.logits.iter().try_for_each(|logit| out.write_all(&logit.to_le_bytes()))?;
        out.flush()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse_row = |[hash @ .., usage_code, may_match_by_chance]: [u8; 10]| {
            let usage = *USAGES.get(usize::from(usage_code))?;
            Some(RecordedRow { hash: u64::from_le_bytes(hash), usage, may_match_by_chance: may_match_by_chance != 0 })
        };
        let parse_record = || {
            let mut sections = bytes.strip_prefix(FORMAT_HEADER)?.splitn(2, |&byte| byte == b'\n');
            let header: FileHeader = serde_json::from_slice(sections.next()?).ok()?;
            let arrays = &mut sections.next()?;
            let rows = take_items(arrays, header.row_count)?.map(parse_row).collect::<Option<_>>()?;
            let keys = take_items(arrays, header.group_count)?.map(u64::from_le_bytes).collect();
            let held_out = HeldOutLogits {
                rows: take_items(arrays, header.held_out_count)?.map(u32::from_le_bytes).collect(),
                logits: take_items(arrays, header.logit_count)?.map(f32::from_le_bytes).collect(),
            };
            Some(Self {
                rows,
                table_row_count: header.table_row_count,
                trained_groups: header.group_column.map(|column| TrainedGroups { column, keys }),
                held_out,
                is_incomplete: header.is_incomplete,
            })
        };
        let detail = "The record of the model's training rows is in an unknown format.";
        parse_record().ok_or_else(|| DataError::new(DataErrorKind::Storage, "damaged_model", detail))
    }
}
