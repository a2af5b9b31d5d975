//! Concurrency and memory limits. Requests that exceed a limit are rejected, so memory stays bounded under any load.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Config;
use crate::error::{Error, Result, ServiceErrorKind, run_blocking_task};
use crate::sync::lock_ignoring_poison;

const MAX_QUEUED_REQUESTS: usize = 256;
const PREDICTION_QUEUE_TIMEOUT: Duration = Duration::from_secs(3);
/// The maximum number of open connections. Further connections wait to be accepted.
pub const MAX_CONNECTIONS: usize = 4096;

pub struct ResourceLimiters {
    /// Limits requests that read a whole table or model. Each such request can use every core.
    pub tables: ConcurrencyLimiter,
    /// Allows one extra upload to be parsed during transfer, without a `tables` permit that a slow sender would hold.
    pub streaming_parse: Arc<Semaphore>,
    /// Limits job validation and row listing, which read part of a table and must not queue behind uploads.
    pub samples: ConcurrencyLimiter,
    /// Limits predictions too large to run inline. The queue timeout is short because predictions are latency-sensitive.
    pub predictions: ConcurrencyLimiter,
    /// Limits small requests to large networks. One permit serves a batch of them, separately from large requests.
    pub small_predictions: ConcurrencyLimiter,
    pub job_memory: MemoryBudget,
    /// The memory budget for large buffered request bodies.
    pub request_bodies: MemoryBudget,
    /// The memory budget for large response bodies that clients have not read yet.
    pub response_bodies: MemoryBudget,
}

impl ResourceLimiters {
    pub fn new(config: &Config) -> Self {
        // Each connection uses a file descriptor, and the default soft limit is 1,024.
        let file_limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit });
        Self {
            tables: ConcurrencyLimiter::new(engine::count_cores().clamp(2, 4), Duration::from_secs(120)),
            streaming_parse: Arc::new(Semaphore::new(1)),
            samples: ConcurrencyLimiter::new(engine::count_cores().clamp(2, 4), Duration::from_secs(30)),
            predictions: ConcurrencyLimiter::new(engine::count_cores(), PREDICTION_QUEUE_TIMEOUT),
            small_predictions: ConcurrencyLimiter {
                queue_slots: Semaphore::new(MAX_CONNECTIONS),
                ..ConcurrencyLimiter::new(engine::count_cores(), PREDICTION_QUEUE_TIMEOUT)
            },
            job_memory: MemoryBudget::new(config.max_memory_bytes),
            response_bodies: MemoryBudget::new(config.max_memory_bytes / 4),
            request_bodies: MemoryBudget::new((config.max_memory_bytes / 4).min(256 << 20).max(config.max_json_bytes)),
        }
    }
}

pub fn create_overload_error() -> Error {
    Error::new(
        ServiceErrorKind::Overloaded,
        "overloaded",
        "The server has more requests of this kind than it can hold. Try again soon.",
    )
}

/// Limits the number of concurrent requests. Excess requests wait in a bounded queue.
pub struct ConcurrencyLimiter {
    permits: Arc<Semaphore>,
    queue_slots: Semaphore,
    timeout: Duration,
}

impl ConcurrencyLimiter {
    fn new(permit_count: usize, timeout: Duration) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permit_count)),
            queue_slots: Semaphore::new(MAX_QUEUED_REQUESTS),
            timeout,
        }
    }

    pub async fn acquire_permit(&self) -> Result<OwnedSemaphorePermit> {
        let _queue_slot = self.queue_slots.try_acquire().map_err(|_| create_overload_error())?;
        let permit = tokio::time::timeout(self.timeout, self.permits.clone().acquire_owned()).await;
        permit.ok().and_then(Result::ok).ok_or_else(create_overload_error)
    }

    /// Runs `task` under a permit, which is released only when `task` ends, even if the client disconnects.
    pub async fn run_task_with_permit<T: Send + 'static, E: Into<Error> + Send + 'static>(
        &self,
        task: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T> {
        let permit = self.acquire_permit().await?;
        run_blocking_task(move || (task(), permit).0).await
    }
}

/// A pool of memory to reserve from. A request for more than the total reserves the total.
pub struct MemoryBudget {
    pages: Arc<Semaphore>,
    total_page_count: u64,
}

/// A byte buffer with its reservation in a `MemoryBudget`.
#[derive(Default)]
pub struct BudgetedBuffer {
    pub bytes: Vec<u8>,
    pages: Option<OwnedSemaphorePermit>,
}

/// One recycled buffer with a capacity in `SPARE_BYTES`. Reusing the buffer avoids a page fault for each page.
static SPARE_BUFFER: Mutex<Vec<u8>> = Mutex::new(Vec::new());
const SPARE_BYTES: RangeInclusive<usize> = 1 << 20..=8 << 20;

impl BudgetedBuffer {
    /// Reserves capacity for a total length of `byte_count`.
    pub fn reserve_total_capacity(&mut self, byte_count: usize) {
        if byte_count > self.bytes.capacity() && SPARE_BYTES.contains(&byte_count) {
            let contents = std::mem::replace(&mut self.bytes, std::mem::take(&mut lock_ignoring_poison(&SPARE_BUFFER)));
            self.bytes.clear();
            self.bytes.extend_from_slice(&contents);
        }
        self.bytes.reserve(byte_count - self.bytes.len());
    }
}

impl Drop for BudgetedBuffer {
    fn drop(&mut self) {
        if SPARE_BYTES.contains(&self.bytes.capacity()) {
            std::mem::swap(&mut self.bytes, &mut lock_ignoring_poison(&SPARE_BUFFER));
        }
    }
}

impl AsRef<[u8]> for BudgetedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

const PAGE_BYTES: u64 = 1 << 16;

impl MemoryBudget {
    fn new(byte_count: u64) -> Self {
        let total_page_count = byte_count.div_ceil(PAGE_BYTES).min(u32::MAX.into());
        Self { pages: Arc::new(Semaphore::new(total_page_count as usize)), total_page_count }
    }

    fn count_pages(&self, byte_count: u64) -> u32 {
        (byte_count / PAGE_BYTES).min(self.total_page_count) as u32
    }

    pub async fn acquire_bytes(&self, byte_count: u64) -> OwnedSemaphorePermit {
        self.pages.clone().acquire_many_owned(self.count_pages(byte_count)).await.expect("a budget is never closed")
    }

    /// Counts `bytes` against the budget until they are dropped.
    pub fn track_buffer(&self, bytes: Vec<u8>) -> Result<Bytes> {
        let (length, mut buffer) = (bytes.len() as u64, BudgetedBuffer { bytes, pages: None });
        self.grow_reservation(&mut buffer, length).map(|()| Bytes::from_owner(buffer))
    }

    /// Extends the buffer's reservation to `byte_count`, or fails if the budget has too few free pages.
    pub fn grow_reservation(
        &self,
        BudgetedBuffer { pages: reservation, .. }: &mut BudgetedBuffer,
        byte_count: u64,
    ) -> Result<()> {
        let extra_page_count = self.count_pages(byte_count)
            - reservation.as_ref().map_or(0, |reservation| reservation.num_permits() as u32);
        if extra_page_count > 0 {
            let mut extra_permit =
                self.pages.clone().try_acquire_many_owned(extra_page_count).map_err(|_| create_overload_error())?;
            reservation.take().into_iter().for_each(|reservation| extra_permit.merge(reservation));
            *reservation = Some(extra_permit);
        }
        Ok(())
    }
}
