//! Provides repeatable readers for an uploaded file: raw bytes, decompressed bytes, or a zip archive.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use super::create_damaged_file_error;
use super::partial_upload::{PartialUpload, PartialUploadReader};
use super::signatures::SIGNATURE_BYTES;
use crate::error::Result;
use crate::options::TableLimits;

pub enum FileSource {
    Bytes(Vec<u8>),
    File(PathBuf),
    Uploading(PathBuf, Arc<PartialUpload>),
}

pub(super) type ZipArchiveReader<'a> = zip::ZipArchive<Box<dyn SeekableReader + 'a>>;

pub(super) trait SeekableReader: BufRead + Seek + Send {}
impl<T: BufRead + Seek + Send> SeekableReader for T {}

impl FileSource {
    pub fn copy_bytes_to(&self, writer: &mut dyn io::Write) -> io::Result<()> {
        io::copy(&mut self.open_reader()?, writer).map(drop)
    }

    pub(super) fn open_reader(&self) -> io::Result<Box<dyn SeekableReader + '_>> {
        Ok(match self {
            Self::Bytes(bytes) => Box::new(Cursor::new(bytes)),
            Self::File(path) => Box::new(BufReader::with_capacity(1 << 16, File::open(path)?)),
            Self::Uploading(path, upload) => {
                Box::new(BufReader::with_capacity(1 << 16, PartialUploadReader::new(File::open(path)?, upload)))
            }
        })
    }

    /// Reads the first `SIGNATURE_BYTES` bytes, after decompression.
    pub(super) fn read_prefix(&self, limits: &TableLimits) -> io::Result<Vec<u8>> {
        let mut prefix = Vec::new();
        self.open_decompressed_reader(limits)?.take(SIGNATURE_BYTES).read_to_end(&mut prefix).map(|_| prefix)
    }

    pub fn has_byte_order_mark(&self, limits: &TableLimits) -> io::Result<bool> {
        Ok(encoding_rs::Encoding::for_bom(&self.read_prefix(limits)?).is_some())
    }

    /// Opens the file as a zip, and checks its decompressed size against `limits.max_file_bytes`.
    pub(super) fn open_archive(&self, limits: &TableLimits) -> Result<ZipArchiveReader<'_>> {
        let mut archive = ZipArchiveReader::new(self.open_reader()?).map_err(create_damaged_file_error)?;
        if archive.decompressed_size().is_some_and(|size| size > limits.max_file_bytes.into()) {
            return Err(limits.create_byte_limit_error());
        }
        // The sizes that a zip declares are untrusted, so the actual sizes are measured.
        let mut total_bytes = 0;
        for index in 0..archive.len() {
            let mut entry = LimitedReader {
                inner: archive.by_index(index).map_err(create_damaged_file_error)?,
                bytes_read: total_bytes,
                limits: *limits,
            };
            total_bytes += io::copy(&mut entry, &mut io::sink())?;
        }
        Ok(archive)
    }

    pub(super) fn is_gzip(&self) -> io::Result<bool> {
        Ok(self.open_reader()?.fill_buf()?.starts_with(&[0x1f, 0x8b]))
    }

    pub(super) fn open_decompressed_reader(&self, limits: &TableLimits) -> io::Result<Box<dyn Read + Send + '_>> {
        if !self.is_gzip()? {
            return Ok(self.open_reader()?);
        }
        Ok(Box::new(LimitedReader {
            inner: flate2::bufread::MultiGzDecoder::new(self.open_reader()?),
            bytes_read: 0,
            limits: *limits,
        }))
    }
}

struct LimitedReader<R> {
    inner: R,
    bytes_read: u64,
    limits: TableLimits,
}

impl<R: Read> Read for LimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.bytes_read += count as u64;
        if self.bytes_read > self.limits.max_file_bytes {
            Err(io::Error::other(self.limits.create_byte_limit_error()))
        } else {
            Ok(count)
        }
    }
}
