//! Concurrent reading of a file during its upload. The reader blocks until data is available, and applies backpressure
//! to the writer.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// The maximum number of written but unread bytes. The limit bounds the upload's page cache usage.
const MAX_UNREAD_BYTES: u64 = 16 << 20;

#[derive(Default)]
struct UploadProgress {
    bytes_written: u64,
    bytes_read: u64,
    /// Whether the writer blocks when the unread byte count exceeds `MAX_UNREAD_BYTES`.
    has_backpressure: bool,
    /// Whether the file is complete, or `None` while the writer is active.
    is_complete: Option<bool>,
}

#[derive(Default)]
pub struct PartialUpload {
    progress: Mutex<UploadProgress>,
    changed: Condvar,
}

impl PartialUpload {
    /// Applies `update` to the progress, notifies all waiting threads, and blocks until `is_ready` returns true.
    fn update_progress_and_wait(
        &self,
        update: impl FnOnce(&mut UploadProgress),
        is_ready: impl Fn(&UploadProgress) -> bool,
    ) -> MutexGuard<'_, UploadProgress> {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        update(&mut progress);
        self.changed.notify_all();
        self.changed.wait_while(progress, |progress| !is_ready(progress)).unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds `byte_count` to `bytes_written`. Returns the total number of bytes read.
    pub fn record_write(&self, byte_count: u64) -> u64 {
        let is_within_limit = |progress: &UploadProgress| {
            !progress.has_backpressure || progress.bytes_written <= progress.bytes_read + MAX_UNREAD_BYTES
        };
        self.update_progress_and_wait(|progress| progress.bytes_written += byte_count, is_within_limit).bytes_read
    }

    /// Marks the upload as finished, or as aborted if `is_complete` is false. Subsequent calls have no effect.
    pub fn mark_upload_finished(&self, is_complete: bool) {
        drop(self.update_progress_and_wait(
            |progress| progress.is_complete = progress.is_complete.or(Some(is_complete)),
            |_| true,
        ));
    }

    fn disable_backpressure(&self) {
        drop(self.update_progress_and_wait(|progress| progress.has_backpressure = false, |_| true));
    }

    /// Blocks until the byte at `position` is written or the upload ends. Returns the offset up to which the caller can
    /// read without synchronising again.
    fn wait_for_position(&self, position: u64) -> io::Result<u64> {
        let record_read =
            |progress: &mut UploadProgress| (progress.bytes_read, progress.has_backpressure) = (position, true);
        let progress = self.update_progress_and_wait(record_read, |progress| {
            progress.bytes_written > position || progress.is_complete.is_some()
        });
        check_upload_not_aborted(&progress).map(|()| progress.bytes_written.min(position + MAX_UNREAD_BYTES / 4))
    }

    pub(super) fn wait_for_upload_end(&self) -> io::Result<()> {
        check_upload_not_aborted(&self.update_progress_and_wait(
            |progress| progress.has_backpressure = false,
            |progress| progress.is_complete.is_some(),
        ))
    }
}

fn check_upload_not_aborted(progress: &UploadProgress) -> io::Result<()> {
    if progress.is_complete == Some(false) { Err(io::Error::other("the file did not arrive in full")) } else { Ok(()) }
}

/// A reader of a partial upload. A read blocks while the client stalls, so reads must not run on a shared thread pool.
pub(super) struct PartialUploadReader<'a> {
    file: File,
    position: u64,
    /// The offset below which reads do not synchronise with the writer.
    readable_end: u64,
    upload: &'a PartialUpload,
}

impl<'a> PartialUploadReader<'a> {
    pub fn new(file: File, upload: &'a PartialUpload) -> Self {
        Self { file, position: 0, readable_end: 0, upload }
    }
}

impl Read for PartialUploadReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.readable_end {
            self.readable_end = self.upload.wait_for_position(self.position)?;
        }
        self.file.read(buffer).inspect(|&count| self.position += count as u64)
    }
}

impl Seek for PartialUploadReader<'_> {
    fn seek(&mut self, seek_position: SeekFrom) -> io::Result<u64> {
        self.upload.wait_for_upload_end()?;
        self.file.seek(seek_position).inspect(|&position| self.position = position)
    }
}

impl Drop for PartialUploadReader<'_> {
    fn drop(&mut self) {
        self.upload.disable_backpressure();
    }
}
