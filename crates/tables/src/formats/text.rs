//! Detects a file's encoding and decodes the file to UTF-8.

use std::io::{self, Cursor, Read};
use std::sync::OnceLock;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::source::FileSource;
use crate::error::{DataError, Result};
use crate::infer::ParseContext;
use crate::options::TableLimits;

const SAMPLE_BYTES: u64 = 1 << 16;

type BoxedReader<'a> = Box<dyn Read + Send + 'a>;

pub(super) struct TextSource<'a> {
    source: &'a FileSource,
    limits: TableLimits,
    /// The encoding from the byte-order mark or the `encoding` option.
    declared_encoding: Option<&'static Encoding>,
    /// The `encoding` option of the dataset's previous revision.
    encoding_hint: Option<&'static Encoding>,
    detected_encoding: OnceLock<&'static Encoding>,
    /// The first `SAMPLE_BYTES` bytes of the decoded text.
    pub sample: String,
}

impl<'a> TextSource<'a> {
    pub fn new(source: &'a FileSource, context: &ParseContext) -> Result<Self> {
        let bom_encoding = Encoding::for_bom(&source.read_prefix(context.limits)?).map(|(encoding, _)| encoding);
        let declared = bom_encoding.or(context.options.parse_encoding()?);
        let hint = context.options.get_hints().and_then(|hints| hints.parse_encoding().ok()?);
        let text = Self {
            source,
            limits: *context.limits,
            declared_encoding: declared,
            encoding_hint: hint,
            detected_encoding: OnceLock::new(),
            sample: String::new(),
        };
        let mut sample = Vec::new();
        text.open_reader()?.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let control_count =
            sample.iter().filter(|&&byte| byte < 0x20 && !b"\0\t\n\r\x0c\x1a\x1b".contains(&byte)).count();
        let nul_count = sample.iter().filter(|&&byte| byte == 0).count();
        if control_count * 100 > sample.len() || nul_count * 4 > sample.len() {
            return Err(super::create_unknown_format_error());
        }
        Ok(Self { sample: String::from_utf8_lossy(&sample).into_owned(), ..text })
    }

    /// Returns the declared, detected or hinted encoding, or UTF-8. The result may change until the text is fully read.
    pub fn get_encoding(&self) -> &'static Encoding {
        self.declared_encoding.or(self.detected_encoding.get().copied()).or(self.encoding_hint).unwrap_or(UTF_8)
    }

    /// Opens a reader that yields valid UTF-8 with no byte-order mark.
    pub fn open_reader(&self) -> io::Result<BoxedReader<'_>> {
        let bytes = self.source.open_decompressed_reader(&self.limits)?;
        match self.declared_encoding {
            Some(encoding) => create_decoder(bytes, encoding, true),
            None => Ok(Box::new(EncodingDetectingReader {
                reader: bytes,
                is_decoding: false,
                encoding_hint: self.encoding_hint,
                detected_encoding: &self.detected_encoding,
            })),
        }
    }
}

fn create_decoder<'a>(
    bytes: impl Read + Send + 'a,
    encoding: &'static Encoding,
    should_strip_bom: bool,
) -> io::Result<BoxedReader<'a>> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(Some(encoding)).strip_bom(should_strip_bom);
    Ok(Box::new(decoder.build_with_buffer(bytes, vec![0; 1 << 16])?))
}

/// Passes ASCII through, and detects the encoding at the first non-ASCII byte, which may be at any offset.
struct EncodingDetectingReader<'a> {
    reader: BoxedReader<'a>,
    is_decoding: bool,
    encoding_hint: Option<&'static Encoding>,
    detected_encoding: &'a OnceLock<&'static Encoding>,
}

impl Read for EncodingDetectingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if self.is_decoding || buffer[..count].is_ascii() {
            return Ok(count);
        }
        let (mut window, mut rest) =
            (buffer[..count].to_vec(), std::mem::replace(&mut self.reader, Box::new(io::empty())));
        let extra_bytes = rest.by_ref().take(2 * SAMPLE_BYTES).read_to_end(&mut window)?;
        let end = window.len().min(Encoding::ascii_valid_up_to(&window) + 2 * SAMPLE_BYTES as usize);
        let is_last = end == window.len() && extra_bytes < 2 * SAMPLE_BYTES as usize;
        let encoding = *self.detected_encoding.get_or_init(|| {
            match (detect_encoding(&window[..end], is_last), self.encoding_hint) {
                (detected, Some(hint)) if detected != UTF_8 && hint != UTF_8 => hint,
                (detected, _) => detected,
            }
        });
        let bytes = MixedEncodingChecker {
            reader: Cursor::new(window).chain(rest),
            encoding,
            valid_count: 0,
            invalid_count: 0,
            latin_count: 0,
        };
        (self.reader, self.is_decoding) = (create_decoder(bytes, encoding, false)?, true);
        self.reader.read(buffer)
    }
}

/// Detects the encoding of `bytes`. `is_last` is true if no input follows `bytes`.
pub(super) fn detect_encoding(bytes: &[u8], is_last: bool) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, is_last);
    detector.guess(None, Utf8Detection::Allow)
}

/// A reader that returns an error at end of file if `encoding` is not UTF-8 but `valid_count` exceeds half of
/// `invalid_count` (four times `invalid_count` for a multi-byte encoding). The detector rejects UTF-8 at the first
/// invalid byte, and decoding with its fallback encoding would corrupt all valid UTF-8 text.
struct MixedEncodingChecker<R> {
    reader: R,
    encoding: &'static Encoding,
    /// The counts of valid non-ASCII UTF-8 characters and of invalid UTF-8 byte sequences.
    valid_count: usize,
    invalid_count: usize,
    /// The count of valid UTF-8 characters from `À` to `ÿ`. Their bytes rarely occur in a single-byte encoding.
    latin_count: usize,
}

impl<R: Read> Read for MixedEncodingChecker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        if self.encoding == UTF_8 {
            return Ok(count);
        }
        for chunk in buffer[..count].utf8_chunks() {
            self.valid_count += chunk.valid().bytes().filter(|&byte| byte >= 0xC0).count();
            self.latin_count += chunk.valid().bytes().filter(|&byte| byte == 0xC3).count();
            self.invalid_count += usize::from(!chunk.invalid().is_empty());
        }
        // In a multi-byte encoding, many characters are valid UTF-8 by chance.
        let is_mixed = match self.encoding.is_single_byte() {
            true => self.valid_count * 2 > self.invalid_count || self.latin_count * 20 > self.invalid_count,
            false => self.valid_count > self.invalid_count * 4,
        };
        if count > 0 || buffer.is_empty() || !is_mixed {
            return Ok(count);
        }
        let detail = format!(
            "The file mixes encodings: it has UTF-8 text, and {} byte sequence(s) that are not UTF-8. Save it in one encoding, or give encoding=utf-8 to replace those bytes.",
            self.invalid_count
        );
        Err(io::Error::other(DataError::new_invalid("ambiguous_encoding", detail).with_field("encoding")))
    }
}
