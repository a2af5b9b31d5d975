//! Temporary local files for uploads to the store and downloads from it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

const CACHE_RELEASE_INTERVAL_BYTES: u64 = 8 << 20;

/// A writer to a temporary file, which computes the checksum of the written bytes.
pub struct SpoolWriter {
    file: NamedTempFile,
    checksum: crc32fast::Hasher,
    written_bytes: u64,
    released_bytes: u64,
}

/// A complete file, which is deleted on drop.
pub struct SpooledFile {
    pub path: TempPath,
    /// The original write handle, so that a sync reports any write that has failed since it was opened.
    pub(super) file: Arc<File>,
    pub(super) checksum: u32,
}

impl SpoolWriter {
    pub fn new(file: NamedTempFile) -> Self {
        Self { file, checksum: crc32fast::Hasher::new(), written_bytes: 0, released_bytes: 0 }
    }

    /// Starts writeback of the first `byte_count` bytes, and evicts the clean pages from the page cache. Later writes
    /// reuse these pages, which is far cheaper than allocating new pages, and the final sync is short.
    pub fn release_page_cache(&mut self, byte_count: u64) {
        if byte_count >= self.released_bytes + CACHE_RELEASE_INTERVAL_BYTES {
            self.released_bytes = byte_count;
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, byte_count.try_into().ok(), rustix::fs::Advice::DontNeed);
        }
    }

    pub fn finish_file(self) -> SpooledFile {
        let (file, path) = self.file.into_parts();
        SpooledFile { path, file: file.into(), checksum: self.checksum.finalize() }
    }
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_all(bytes)?;
        self.checksum.update(bytes);
        self.written_bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A writer that evicts the written data from the page cache.
pub(super) struct UncachedWriter(pub SpoolWriter);

impl Write for UncachedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.release_page_cache(self.0.written_bytes);
        self.0.write(&bytes[..bytes.len().min(CACHE_RELEASE_INTERVAL_BYTES as usize)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
