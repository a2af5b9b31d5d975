//! Receives a file, as the body or in a multipart form. A large file is spooled to disk as it arrives.

use std::io::{self, Write};
use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::header::CONTENT_TYPE;
use futures_util::Stream;
use tables::{DataError, FileSource, PartialUpload, ReadOptions, format_excerpt};
use tokio::task::JoinHandle;

use super::body;
use super::extract::RequestFields;
use crate::datasets::{StreamingParseTask, UploadedFiles};
use crate::error::Result;
use crate::state::AppState;
use crate::store::{SpoolWriter, SpooledFile};

const MAX_IN_MEMORY_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 1 << 16;

pub fn get_content_type(request: &Request) -> &str {
    request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Adds a form's small text parts to `fields`. With `expected_options`, a large file is parsed as it arrives.
pub async fn receive_files(
    app: &AppState,
    request: Request,
    fields: &mut RequestFields,
    expected_options: Option<ReadOptions>,
) -> Result<UploadedFiles> {
    let limits = app.config.get_table_limits();
    let mut receiver = UploadReceiver {
        app,
        expected_options,
        files: UploadedFiles::default(),
        received_bytes: 0,
        rate_guard: body::BodyRateGuard::default(),
    };
    let is_form = get_content_type(&request).starts_with("multipart/form-data");
    // A multipart form may exceed the limit by `MAX_FIELD_BYTES`, to allow for its framing.
    if request.body().size_hint().lower()
        > limits.max_file_bytes.saturating_add(if is_form { MAX_FIELD_BYTES as u64 } else { 0 })
    {
        return Err(limits.create_byte_limit_error().into());
    }
    if !is_form {
        receiver.receive_source(request.into_body().into_data_stream()).await?;
        return Ok(receiver.files);
    }
    let to_form_error = |detail: String| {
        DataError::new_unreadable("invalid_form", format!("The multipart form cannot be read: {detail}."))
    };
    let mut form =
        Multipart::from_request(request, &()).await.map_err(|rejection| to_form_error(rejection.body_text()))?;
    let mut names = Vec::new();
    while let Some(part) = receiver
        .rate_guard
        .await_read_with_timeout(form.next_field())
        .await?
        .map_err(|error| to_form_error(error.body_text()))?
    {
        let name = part.name().unwrap_or_default().to_owned();
        let is_file = part.file_name().is_some() || ["file", "data", "inputs", "targets"].contains(&name.as_str());
        // `inputs` or `targets` alone is not a complete table, so it is not parsed while it arrives.
        receiver.expected_options.take_if(|_| ["inputs", "targets"].contains(&name.as_str()));
        receiver.receive_source(part).await?;
        if is_file {
            names.push(name);
        } else if let Some(FileSource::Bytes(text)) = receiver.files.sources.pop().filter(|_| fields.0.len() < 20) {
            fields.add_field(&name, &String::from_utf8_lossy(&text));
        } else {
            return Err(
                to_form_error(format!("the field {} is too long, or one too many", format_excerpt(&name))).into()
            );
        }
        if names.len() > 2 {
            break;
        }
    }
    match names.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [_] | ["inputs", "targets"] => {}
        ["targets", "inputs"] => receiver.files.sources.reverse(),
        _ => {
            return Err(to_form_error(
                "it must have one file (curl -F file=@data.csv), or the two files `inputs` and `targets`".into(),
            )
            .into());
        }
    }
    Ok(receiver.files)
}

struct UploadReceiver<'a> {
    app: &'a AppState,
    expected_options: Option<ReadOptions>,
    files: UploadedFiles,
    received_bytes: u64,
    rate_guard: body::BodyRateGuard,
}

impl UploadReceiver<'_> {
    fn start_spool(&mut self) -> Result<StreamingSpool> {
        let (file, partial_upload) = (self.app.store.create_spool_file()?, Arc::<PartialUpload>::default());
        let source = FileSource::Uploading(file.path().into(), partial_upload.clone());
        self.files.streaming_parse = self
            .expected_options
            .take()
            .and_then(|options| StreamingParseTask::try_start_parse(self.app, source, options));
        Ok(StreamingSpool { spool: SpoolWriter::new(file), upload_guard: UploadGuard(partial_upload) })
    }

    async fn receive_source<E: std::fmt::Display>(
        &mut self,
        mut chunks: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<()> {
        let limits = self.app.config.get_table_limits();
        let (mut buffered_chunks, mut buffered_bytes) = (Vec::new(), 0);
        let mut write_task: Option<JoinHandle<io::Result<StreamingSpool>>> = None;
        loop {
            let chunk = self.rate_guard.read_chunk(&mut chunks).await?;
            let ended = chunk.is_none();
            buffered_bytes += chunk.as_ref().map_or(0, Bytes::len);
            self.received_bytes += chunk.as_ref().map_or(0, Bytes::len) as u64;
            buffered_chunks.extend(chunk);
            if self.received_bytes > limits.max_file_bytes {
                return Err(limits.create_byte_limit_error().into());
            }
            if buffered_bytes > MAX_IN_MEMORY_BYTES || (ended && write_task.is_some()) {
                let spool = match write_task {
                    Some(previous_write) => previous_write.await??,
                    None => self.start_spool()?,
                };
                let chunks = std::mem::take(&mut buffered_chunks);
                // The next chunks are received while `chunks` is written.
                (write_task, buffered_bytes) =
                    (Some(tokio::task::spawn_blocking(move || spool.write_chunks(&chunks))), 0);
            }
            if ended {
                break;
            }
        }
        match write_task {
            Some(last_write) => self.files.add_spooled_file(last_write.await??.finish_upload()),
            None => self.files.sources.push(FileSource::Bytes(buffered_chunks.concat())),
        }
        Ok(())
    }
}

/// A spooled file that a parser may read while it is being written.
struct StreamingSpool {
    spool: SpoolWriter,
    upload_guard: UploadGuard,
}

impl StreamingSpool {
    /// Writes `chunks`, and blocks until the parser's lag behind the writer is within its limit.
    fn write_chunks(mut self, chunks: &[Bytes]) -> io::Result<Self> {
        chunks.iter().try_for_each(|chunk| self.spool.write_all(chunk))?;
        self.spool
            .release_page_cache(self.upload_guard.0.record_write(chunks.iter().map(|chunk| chunk.len() as u64).sum()));
        Ok(self)
    }

    fn finish_upload(self) -> SpooledFile {
        self.upload_guard.0.mark_upload_finished(true);
        self.spool.finish_file()
    }
}

/// Ends the upload when dropped, so that its parser never waits indefinitely.
struct UploadGuard(Arc<PartialUpload>);

impl Drop for UploadGuard {
    fn drop(&mut self) {
        self.0.mark_upload_finished(false);
    }
}
