//! Reads request bodies within limits of size and time.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::Request;
use axum::http::header::EXPECT;
use futures_util::{FutureExt, Stream, StreamExt};
use hyper::body::{Frame, Incoming, SizeHint};
use tables::DataError;

use crate::capacity::BudgetedBuffer;
use crate::error::{Error, Result, ServiceErrorKind};
use crate::state::AppState;

/// The timeout for receiving the next chunk of a request body.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout extension per received byte, which enforces a minimum transfer rate for request bodies.
const CREDIT_PER_BYTE: Duration = Duration::from_millis(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Tracks how far a client lags behind the minimum transfer rate.
#[derive(Default)]
pub struct BodyRateGuard {
    lag: Duration,
}

impl BodyRateGuard {
    /// Awaits `future`, which reads from a body, for at most the client's remaining time.
    pub async fn await_read_with_timeout<T>(&mut self, future: impl Future<Output = T>) -> Result<T> {
        let mut future = std::pin::pin!(future);
        // Most chunks are already buffered, and need no timer.
        if let Some(output) = future.as_mut().now_or_never() {
            return Ok(output);
        }
        let started = std::time::Instant::now();
        let result = tokio::time::timeout(STALL_TIMEOUT.saturating_sub(self.lag), future).await;
        self.lag += started.elapsed();
        let detail = "The request's body paused for 30 seconds, or came at under 1,000 bytes a second.";
        result.map_err(|_| Error::new(ServiceErrorKind::RequestTimeout, "slow_body", detail))
    }

    /// Reads the next chunk of a body or of a multipart field.
    pub async fn read_chunk<E: std::fmt::Display>(
        &mut self,
        chunks: &mut (impl Stream<Item = Result<Bytes, E>> + Unpin),
    ) -> Result<Option<Bytes>> {
        let chunk = self.await_read_with_timeout(chunks.next()).await?;
        let to_incomplete_error = |cause| {
            DataError::new_unreadable("incomplete_body", format!("The request's body did not arrive in full: {cause}."))
        };
        let chunk = chunk.transpose().map_err(to_incomplete_error)?;
        self.lag = self.lag.saturating_sub(CREDIT_PER_BYTE * chunk.as_ref().map_or(0, Bytes::len) as u32);
        Ok(chunk)
    }
}

pub fn create_json_limit_error(limit: u64) -> DataError {
    DataError::new_over_limit("the bytes of a JSON request", limit, "max-json-bytes")
}

pub async fn read_json_body(app: &AppState, body: Body) -> Result<Bytes> {
    read_body(app, body, app.config.max_json_bytes, create_json_limit_error).await
}

/// Returns the whole body, or the error from `create_limit_error` once the body's length is known to exceed `limit`.
pub async fn read_body(
    app: &AppState,
    body: Body,
    limit: u64,
    create_limit_error: impl Fn(u64) -> DataError,
) -> Result<Bytes> {
    let declared_length = body.size_hint().lower();
    if declared_length > limit {
        return Err(create_limit_error(limit).into());
    }
    let (mut chunks, mut rate_guard, mut buffer) =
        (body.into_data_stream(), BodyRateGuard::default(), BudgetedBuffer::default());
    while let Some(chunk) = rate_guard.read_chunk(&mut chunks).await? {
        let length = (buffer.bytes.len() + chunk.len()) as u64;
        if buffer.bytes.is_empty() && length == declared_length {
            return Ok(chunk);
        }
        if length > limit {
            return Err(create_limit_error(limit).into());
        }
        // Under memory pressure, it is better to reject one body at its start than many halfway.
        let expected = length.max(declared_length.min(length * 256));
        app.capacity.request_bodies.grow_reservation(&mut buffer, expected)?;
        buffer.reserve_total_capacity(expected as usize);
        buffer.bytes.extend_from_slice(&chunk);
    }
    Ok(Bytes::from_owner(buffer))
}

/// Makes the body drain for up to `DRAIN_TIMEOUT` after an early error response. Many clients send the whole body
/// before they read the response, and would otherwise see only a broken connection.
pub fn with_drain_on_drop(request: Request<Incoming>) -> Request<Body> {
    let expects_continue = request.headers().contains_key(EXPECT);
    request.map(|body| Body::new(DrainOnDrop { body: Some(body), is_sending: !expects_continue }))
}

struct DrainOnDrop {
    body: Option<Incoming>,
    is_sending: bool,
}

impl HttpBody for DrainOnDrop {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context));
        self.is_sending = !matches!(frame, Poll::Ready(None | Some(Err(_))));
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if let Some(body) = self.body.take().filter(|body| self.is_sending && !body.is_end_stream()) {
            let mut remaining_chunks = Body::new(body).into_data_stream();
            tokio::spawn(tokio::time::timeout(DRAIN_TIMEOUT, async move {
                while let Some(Ok(_)) = remaining_chunks.next().await {}
            }));
        }
    }
}
