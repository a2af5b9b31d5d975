//! Identifies unsupported formats, so that they are not parsed as delimited text.

use crate::error::{DataError, Result};

/// The number of leading bytes read for signature checks, equal to the size of a tar header.
pub(super) const SIGNATURE_BYTES: u64 = 512;

/// The (byte offset, magic bytes, format name) of each unsupported file format.
const SIGNATURES: [(usize, &[u8], &str); 19] = [
    (257, b"ustar\0", "a tar archive"),
    (257, b"ustar  \0", "a tar archive"),
    (4, b"1AY&SY", "compressed with bzip2"),
    (0, b"\xfd7zXZ\0", "compressed with xz"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with Zstandard"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"Rar!\x1a\x07", "a RAR archive"),
    (0, b"\xd0\xcf\x11\xe0", "an xls or a password-protected workbook"),
    (0, b"SQLite format 3\0", "an SQLite database"),
    (0, b"ARROW1\0", "an Arrow (Feather) file"),
    (0, b"\x89HDF", "an HDF5 file"),
    (0, b"Obj\x01", "an Avro file"),
    (0, b"\x80\x04\x95", "a Python pickle"),
    (0, b"\x80\x05\x95", "a Python pickle"),
    (0, b"$FL2@", "an SPSS file"),
    (0, b"<stata_dta>", "a Stata file"),
    (0, b"MATLAB 5.0", "a MATLAB file"),
    (0, b"%%MatrixMarket", "a Matrix Market file"),
    (0, b"%PDF", "a PDF"),
];
/// The (lower-case first-line prefix, format name) of each unsupported text format.
const FIRST_LINES: [(&str, &str); 9] = [
    ("@relation", "an ARFF file"),
    ("<?xml", "XML"),
    ("<!doctype", "HTML"),
    ("<html", "HTML"),
    ("<table", "HTML"),
    ("create table ", "an SQL dump"),
    ("insert into ", "an SQL dump"),
    ("drop table ", "an SQL dump"),
    ("version https://git-lfs", "a Git LFS pointer"),
];

pub(super) fn create_unsupported_error(format_name: Option<&str>) -> DataError {
    let formats = "delimited text (CSV, TSV), JSON, JSON Lines, NumPy .npy or IDX, each plain, in gzip or alone in a zip; xlsx; Parquet; NumPy .npz; or a zip with a directory of images for each class";
    let cause = format_name.map_or(String::new(), |name| format!("{name}, which is "));
    DataError::new_unreadable(
        "unsupported_format",
        format!("The file is {cause}in none of the formats that can be read: {formats}."),
    )
}

fn reject_format(name: Option<&str>) -> Result<()> {
    name.map_or(Ok(()), |name| Err(create_unsupported_error(Some(name))))
}

pub(super) fn check_signature(file_prefix: &[u8]) -> Result<()> {
    let matches = |&(offset, signature, _): &(usize, &[u8], &str)| {
        file_prefix.get(offset..).is_some_and(|rest| rest.starts_with(signature))
    };
    reject_format(SIGNATURES.into_iter().find(matches).map(|(.., name)| name))
}

pub(super) fn check_text_format(sample: &str) -> Result<()> {
    let is_comment = |line: &str| ["%", "#", "--", "/*"].iter().any(|prefix| line.starts_with(prefix));
    let mut lines = sample.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line));
    let first = lines.next().unwrap_or("");
    let starts_with =
        |(start, _): &(&str, &str)| first.get(..start.len()).is_some_and(|text| text.eq_ignore_ascii_case(start));
    let is_markdown_rule = |line: &str| {
        line.contains("---") && line.contains('|') && line.chars().all(|character| "|-: ".contains(character))
    };
    if is_libsvm_line(first) {
        reject_format(Some("a LIBSVM (SVMlight) file"))
    } else if lines.next().is_some_and(is_markdown_rule) {
        reject_format(Some("a Markdown table"))
    } else {
        reject_format(FIRST_LINES.into_iter().find(starts_with).map(|(_, name)| name))
    }
}

/// Whether `line` is a label followed by space-separated `index:value` pairs.
fn is_libsvm_line(line: &str) -> bool {
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let is_pair = |field: &str| {
        field.split_once(':').is_some_and(|(index, value)| (index == "qid" || is_number(index)) && is_number(value))
    };
    let fields: Vec<&str> =
        line.split('#').next().unwrap_or("").split(' ').filter(|field| !field.is_empty()).take(20).collect();
    fields.len() > 1 && fields[0].split(',').all(is_number) && fields[1..].iter().copied().all(is_pair)
}
