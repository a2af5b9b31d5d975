//! Batches requests that are already queued. A batch is never delayed to wait for further requests.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot::{self, Receiver, Sender};

use crate::capacity::ConcurrencyLimiter;
use crate::error::{Error, Result};
use crate::sync::lock_ignoring_poison;

struct QueuedRequest<Input, Output> {
    input: Input,
    row_count: usize,
    sender: Sender<Output>,
    /// Set for a request that waits for a limiter permit, which may have to be removed from the queue.
    request_id: Option<u64>,
}

/// Removes a request from the queue when dropped, as happens when its client disconnects.
struct QueueGuard<'a, Input, Output>(&'a RequestBatcher<Input, Output>, Option<u64>);

impl<Input, Output> QueueGuard<'_, Input, Output> {
    /// Removes the request from the queue. Returns false if a batch has already dequeued the request.
    fn remove_queued_request(&mut self) -> bool {
        let Some(request_id) = self.1.take() else { return false };
        let queue = &mut *lock_ignoring_poison(&self.0.0);
        queue.iter().position(|queued| queued.request_id == Some(request_id)).map(|index| queue.remove(index)).is_some()
    }
}

impl<Input, Output> Drop for QueueGuard<'_, Input, Output> {
    fn drop(&mut self) {
        self.remove_queued_request();
    }
}

pub struct RequestBatcher<Input, Output>(Arc<Mutex<Vec<QueuedRequest<Input, Output>>>>);

impl<Input, Output> Default for RequestBatcher<Input, Output> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

/// The queued row count at which an inline batch starts immediately.
pub const INLINE_BATCH_ROWS: usize = 24;
/// The target row count of a batch under a limiter permit. The remaining requests stay queued for other cores.
const TARGET_BATCH_ROWS: usize = 192;

impl<Input: Send + 'static, Output: Send + 'static> RequestBatcher<Input, Output> {
    /// One caller runs `process_batch` for all queued requests, on its own thread.
    pub async fn run_batch_inline(
        &self,
        input: Input,
        row_count: usize,
        process_batch: impl FnOnce(Vec<Input>) -> Vec<Output>,
    ) -> Result<Output> {
        let (sender, mut receiver) = oneshot::channel();
        let mut batch = {
            let queue = &mut *lock_ignoring_poison(&self.0);
            queue.push(QueuedRequest { input, row_count, sender, request_id: None });
            if count_requests_for_rows(queue, INLINE_BATCH_ROWS).is_some() { std::mem::take(queue) } else { Vec::new() }
        };
        if batch.is_empty() {
            // Yield so that this thread's other connections can enqueue requests that are ready.
            tokio::task::yield_now().await;
            if let Ok(output) = receiver.try_recv() {
                return Ok(output);
            }
            batch = std::mem::take(&mut *lock_ignoring_poison(&self.0));
        }
        send_outputs(compute_outputs(batch, process_batch));
        receive_output(&mut receiver).await
    }

    /// The caller that acquires a permit from `limiter` runs `process_batch` for the oldest queued requests.
    pub async fn run_batch_with_limiter(
        &self,
        input: Input,
        row_count: usize,
        limiter: &ConcurrencyLimiter,
        process_batch: impl Fn(Vec<Input>) -> Vec<Output> + Clone + Send + 'static,
    ) -> Result<Output> {
        static NEXT_REQUEST_ID: AtomicU64 = AtomicU64::new(0);
        let ((sender, mut receiver), request_id) =
            (oneshot::channel(), Some(NEXT_REQUEST_ID.fetch_add(1, Ordering::Relaxed)));
        lock_ignoring_poison(&self.0).push(QueuedRequest { input, row_count, sender, request_id });
        let mut queue_guard = QueueGuard(self, request_id);
        // Yield as in `run_batch_inline`. Otherwise the first request of a burst would form a batch of size 1.
        tokio::task::yield_now().await;
        loop {
            let (shared_queue, process_batch) = (self.0.clone(), process_batch.clone());
            let batch_task = limiter.run_task_with_permit(move || {
                let batch: Vec<_> = {
                    let queue = &mut *lock_ignoring_poison(&shared_queue);
                    queue.drain(..count_requests_for_rows(queue, TARGET_BATCH_ROWS).unwrap_or(queue.len())).collect()
                };
                let outputs = compute_outputs(batch, process_batch);
                let has_outputs = !outputs.is_empty();
                // Send the outputs from an async task, to avoid one cross-thread wakeup per output from this blocking thread.
                tokio::spawn(async { send_outputs(outputs) });
                Result::<_>::Ok(has_outputs)
            });
            tokio::select! {
                biased;
                output = receive_output(&mut receiver) => {
                    // The request is no longer in the queue, so the guard need not search for it.
                    queue_guard.1 = None;
                    return output;
                }
                has_outputs = batch_task => match has_outputs {
                    Ok(true) => {}
                    Err(error) if queue_guard.remove_queued_request() => return Err(error),
                    // Another caller's batch contains this request.
                    _ => return receive_output(&mut receiver).await,
                },
            }
        }
    }
}

/// Returns how many requests from the front of `queue` are needed to reach `min_row_count` rows.
fn count_requests_for_rows<Input, Output>(
    queue: &[QueuedRequest<Input, Output>],
    min_row_count: usize,
) -> Option<usize> {
    let mut row_count = 0;
    let last_index = queue.iter().position(|queued| {
        row_count += queued.row_count.max(1);
        row_count >= min_row_count
    });
    last_index.map(|last_index| last_index + 1)
}

fn compute_outputs<Input, Output>(
    batch: Vec<QueuedRequest<Input, Output>>,
    process_batch: impl FnOnce(Vec<Input>) -> Vec<Output>,
) -> Vec<(Sender<Output>, Output)> {
    let (input, senders): (Vec<_>, Vec<_>) = batch.into_iter().map(|queued| (queued.input, queued.sender)).unzip();
    if input.is_empty() { Vec::new() } else { senders.into_iter().zip(process_batch(input)).collect() }
}

fn send_outputs<Output>(outputs: Vec<(Sender<Output>, Output)>) {
    outputs.into_iter().for_each(|(sender, output)| drop(sender.send(output)));
}

async fn receive_output<Output>(receiver: &mut Receiver<Output>) -> Result<Output> {
    receiver.await.map_err(|_| Error::from_internal_failure("a prediction panicked"))
}
