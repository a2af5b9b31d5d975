//! Immutable files under generated keys. The row that owns a file stores its checksum.

use std::io::{self, Write};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt};
use tables::{DataError, DataErrorKind, RangeReader};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Store;
use super::open::SPOOL_DIRECTORY;
use super::ownership::CLEANUP_TIMEOUT;
use super::spool::{SpoolWriter, SpooledFile, UncachedWriter};
use crate::error::{Error, Result, block_on_runtime, run_blocking_task};

const PART_BYTES: usize = 5 << 20;
const MAX_SHORT_WRITE_BYTES: usize = 256 << 10;
const MIN_UNCACHED_VALUES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Blob {
    pub(super) key: String,
    pub size: u64,
    pub checksum: u32,
}

impl Blob {
    fn to_object_path(&self) -> Path {
        self.key.as_str().into()
    }

    fn report_corruption(&self, condition: &str) -> Error {
        tracing::error!("the stored file {} is {condition}", self.key);
        let detail = format!(
            "The stored file {} is {condition}. Restore it from a backup, or delete what it belongs to.",
            self.key
        );
        DataError::new(DataErrorKind::Storage, "damaged_file", detail).into()
    }

    fn convert_error(&self, error: object_store::Error) -> Error {
        if let object_store::Error::NotFound { .. } = error { self.report_corruption("missing") } else { error.into() }
    }
}

/// A writer to the object store. It uses a multipart upload for large files.
struct BlobWriter<'a> {
    runtime: Handle,
    objects: &'a dyn ObjectStore,
    long_timeout_objects: &'a dyn ObjectStore,
    path: Path,
    buffer: Vec<u8>,
    multipart: Option<Box<dyn MultipartUpload>>,
    /// The upload task and bytes of the part that is in flight while the next part is buffered.
    in_flight_part: Option<(JoinHandle<object_store::Result<()>>, Bytes)>,
    size: u64,
    checksum: crc32fast::Hasher,
}

impl<'a> BlobWriter<'a> {
    /// Selects the client for writing the buffer. Before a large write, a HEAD request with the short timeout checks
    /// that the store is reachable.
    fn select_client(&self) -> object_store::Result<&'a dyn ObjectStore> {
        if self.buffer.len() <= MAX_SHORT_WRITE_BYTES {
            return Ok(self.objects);
        }
        match self.runtime.block_on(self.objects.head(&self.path)) {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(self.long_timeout_objects),
            Err(error) => Err(error),
        }
    }

    fn send_part(&mut self) -> object_store::Result<()> {
        if self.multipart.is_none() {
            self.multipart = Some(self.runtime.block_on(self.select_client()?.put_multipart(&self.path))?);
        }
        let part = Bytes::from(std::mem::take(&mut self.buffer));
        let upload_task =
            self.runtime.spawn(self.multipart.as_mut().expect("just started").put_part(part.clone().into()));
        self.await_part()?;
        self.in_flight_part = Some((upload_task, part));
        Ok(())
    }

    fn await_part(&mut self) -> object_store::Result<()> {
        let Some((upload_task, part)) = self.in_flight_part.take() else { return Ok(()) };
        self.runtime.block_on(upload_task)??;
        // Reusing the buffer's memory pages is much cheaper than allocating new ones.
        self.buffer = part.into();
        self.buffer.clear();
        Ok(())
    }

    fn finish_upload(&mut self) -> object_store::Result<()> {
        if self.multipart.is_none() {
            return self
                .runtime
                .block_on(self.select_client()?.put(&self.path, std::mem::take(&mut self.buffer).into()))
                .map(drop);
        }
        self.send_part()?;
        self.await_part()?;
        self.runtime.block_on(self.multipart.as_mut().expect("just checked").complete()).map(drop)
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES {
            self.send_part()?;
        }
        let accepted = &bytes[..bytes.len().min(PART_BYTES - self.buffer.len())];
        self.buffer.extend_from_slice(accepted);
        self.checksum.update(accepted);
        self.size += accepted.len() as u64;
        Ok(accepted.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn create_file_copier(file: impl AsRef<std::path::Path>) -> impl FnOnce(&mut dyn Write) -> io::Result<()> {
    move |writer| io::copy(&mut io::BufReader::with_capacity(1 << 18, std::fs::File::open(file)?), writer).map(drop)
}

impl Store {
    /// Durably stores the output of `write` as `PREFIX/ID.EXTENSION`. No record owns the blob yet.
    pub async fn put_blob(
        &self,
        prefix: &str,
        extension: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Blob> {
        let key = self.reserve_blob_key(prefix, extension).await?;
        let written = self.put_blob_at_key(key.clone(), write).await;
        if written.is_err() {
            self.discard_keys(vec![key]).await;
        }
        written
    }

    /// Like [`Store::put_blob`], for a file of `value_count` values. A large file is evicted from the page cache.
    pub async fn put_values(
        &self,
        prefix: &str,
        extension: &str,
        value_count: usize,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Blob> {
        if !self.can_link_spool || value_count < MIN_UNCACHED_VALUES {
            return self.put_blob(prefix, extension, write).await;
        }
        let mut writer = UncachedWriter(SpoolWriter::new(self.create_spool_file()?));
        let spooled = run_blocking_task(move || write(&mut writer).map(|()| writer.0.finish_file())).await?;
        self.put_spooled_file(prefix, extension, &spooled).await
    }

    pub(super) async fn put_file(&self, key: String, file: tempfile::TempPath) -> Result<Blob> {
        self.put_blob_at_key(key, create_file_copier(file)).await
    }

    async fn put_blob_at_key(
        &self,
        key: String,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<Blob> {
        let (objects, long_timeout_objects, runtime) =
            (self.objects.clone(), self.long_timeout_objects.clone(), Handle::current());
        run_blocking_task(move || {
            let mut upload = BlobWriter {
                runtime,
                objects: &*objects,
                long_timeout_objects: &*long_timeout_objects,
                path: key.as_str().into(),
                buffer: Vec::new(),
                multipart: None,
                in_flight_part: None,
                size: 0,
                checksum: Default::default(),
            };
            let written = write(&mut upload).and_then(|()| Ok(upload.finish_upload()?));
            if let (Err(_), Some(multipart)) = (&written, &mut upload.multipart) {
                let _ =
                    upload.runtime.block_on(async { tokio::time::timeout(CLEANUP_TIMEOUT, multipart.abort()).await });
            }
            written.map(|()| Blob { size: upload.size, checksum: upload.checksum.finalize(), key })
        })
        .await
    }

    /// Durably stores a spooled file, as a hard link if possible: a copy would take as long as reading the file.
    pub async fn put_spooled_file(&self, prefix: &str, extension: &str, spooled: &SpooledFile) -> Result<Blob> {
        let (path, checksum) = (spooled.path.to_path_buf(), spooled.checksum);
        if !self.can_link_spool {
            return self.put_blob(prefix, extension, create_file_copier(path)).await;
        }
        let name = Path::from_iter([SPOOL_DIRECTORY, &path.file_name().unwrap_or_default().to_string_lossy()]);
        let file = spooled.file.clone();
        let sync = move || file.sync_all().and(file.metadata());
        let size = run_blocking_task(sync).await?.len();
        let blob = Blob { key: self.reserve_blob_key(prefix, extension).await?, size, checksum };
        self.discard_blobs_on_error(
            self.objects.copy(&name, &blob.to_object_path()).await.map_err(Error::from),
            [&blob],
        )
        .await?;
        Ok(blob)
    }

    pub async fn read_blob(&self, blob: &Blob) -> Result<Bytes> {
        let bytes =
            self.objects.get(&blob.to_object_path()).await.map_err(|error| blob.convert_error(error))?.bytes().await?;
        let blob = blob.clone();
        run_blocking_task(move || {
            if crc32fast::hash(&bytes) == blob.checksum { Ok(bytes) } else { Err(blob.report_corruption("damaged")) }
        })
        .await
    }

    /// Copies `blob` to a local file, for a blob that may not fit in memory.
    pub async fn download_blob(&self, blob: &Blob) -> Result<SpooledFile> {
        let (blob, read, mut spool) =
            (blob.clone(), self.create_range_reader(blob), SpoolWriter::new(self.create_spool_file()?));
        run_blocking_task(move || {
            for start in (0..blob.size).step_by(PART_BYTES) {
                spool.write_all(&read(start..blob.size.min(start + PART_BYTES as u64))?)?;
            }
            let spooled = spool.finish_file();
            if spooled.checksum == blob.checksum { Ok(spooled) } else { Err(blob.report_corruption("damaged")) }
        })
        .await
    }

    /// Creates a reader for blocking code. It verifies no checksum: the file format checks its own blocks.
    pub(super) fn create_range_reader(&self, blob: &Blob) -> RangeReader {
        let (blob, objects, runtime) = (blob.clone(), self.objects.clone(), Handle::current());
        Box::new(move |range| {
            let (blob, objects) = (blob.clone(), objects.clone());
            let read = async move {
                match objects.get_range(&blob.to_object_path(), range).await {
                    Ok(bytes) => Ok(bytes.into()),
                    // An out-of-range read returns the same error as an outage, so the file size is checked.
                    Err(_) if objects.head(&blob.to_object_path()).await.is_ok_and(|file| file.size != blob.size) => {
                        Err(blob.report_corruption("cut short"))
                    }
                    Err(error) => Err(blob.convert_error(error)),
                }
            };
            Ok(block_on_runtime(&runtime, read)?)
        })
    }
}
