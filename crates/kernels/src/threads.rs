//! A fork-join thread pool for task batches (rounds) that are submitted at intervals of a few microseconds.
//!
//! Each thread is assigned the same task range in every round, for cache locality, and then uses work stealing. The
//! calling thread never blocks on a worker that has not joined the round, so CPU oversubscription adds no latency
//! beyond the task execution time.

pub(crate) mod tuner;

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The bit of `PoolState::round_state` that is set while workers may join a round. The lower bits store the active
/// worker count, and the higher bits store the round number.
const OPEN_FLAG: u64 = 1 << 16;
const ACTIVE_MASK: u64 = OPEN_FLAG - 1;
const ROUND_INCREMENT: u64 = OPEN_FLAG << 1;

const SPIN_COUNT: u32 = 128;
const SPIN_TIMEOUT: Duration = Duration::from_micros(500);

/// The number of live pools in the process. The cores are divided among the pools.
static POOL_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Returns the number of CPUs that this process may use.
pub fn count_cores() -> usize {
    static CORE_COUNT: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORE_COUNT
}

type TaskFn<'a> = &'a (dyn Fn(usize) + Sync);

#[derive(Default)]
#[repr(align(128))]
struct WorkerSlot {
    next_task: AtomicUsize,
    end_task: AtomicUsize,
    parked: AtomicBool,
}

struct PoolState {
    round_state: AtomicU64,
    /// The task function. Written only while `OPEN_FLAG` is clear and no worker is active; read only by active workers.
    task_fn: UnsafeCell<TaskFn<'static>>,
    /// The number of threads, including the caller, assigned to the current round.
    thread_count: AtomicUsize,
    failed: AtomicBool,
    shutdown: AtomicBool,
    slots: Box<[WorkerSlot]>,
}

// SAFETY: the atomic `round_state` synchronizes access to `task_fn`.
unsafe impl Sync for PoolState {}

pub(crate) struct ThreadPool {
    shared: Arc<PoolState>,
    workers: Vec<JoinHandle<()>>,
    /// The maximum thread count of a round.
    pub max_threads: usize,
}

impl ThreadPool {
    pub fn new(thread_count: usize) -> Self {
        let thread_count = thread_count.clamp(1, count_cores());
        let shared = Arc::new(PoolState {
            round_state: AtomicU64::new(0),
            task_fn: UnsafeCell::new(&|_| {}),
            thread_count: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
            shutdown: AtomicBool::new(false),
            slots: (0..thread_count).map(|_| WorkerSlot::default()).collect(),
        });
        // If a thread cannot be spawned, the pool runs with fewer workers.
        let spawn_worker = |slot_index| {
            let shared = shared.clone();
            thread::Builder::new().name("neurond-compute".into()).spawn(move || shared.run_worker(slot_index)).ok()
        };
        let workers = (1..thread_count).map_while(spawn_worker).collect();
        POOL_COUNT.fetch_add(1, Relaxed);
        Self { shared, workers, max_threads: thread_count }
    }

    /// Returns the thread count of the next round.
    #[inline]
    pub fn get_thread_count(&self) -> usize {
        match self.workers.len() {
            0 => 1,
            worker_count => (count_cores() / POOL_COUNT.load(Relaxed)).min(self.max_threads).clamp(1, worker_count + 1),
        }
    }

    /// Calls `task_fn` once for each index in `0..task_count`.
    pub fn run_tasks(&mut self, task_count: usize, task_fn: TaskFn) {
        let thread_count = self.get_thread_count().min(task_count);
        if thread_count <= 1 {
            return (0..task_count).for_each(task_fn);
        }
        let shared = &*self.shared;
        for (index, slot) in shared.slots[..thread_count].iter().enumerate() {
            slot.next_task.store(task_count * index / thread_count, Relaxed);
            slot.end_task.store(task_count * (index + 1) / thread_count, Relaxed);
        }
        shared.thread_count.store(thread_count, Relaxed);
        // SAFETY: `OPEN_FLAG` is clear and no worker is active, both here and before this function returns or unwinds.
        unsafe { *shared.task_fn.get() = std::mem::transmute::<TaskFn, TaskFn<'static>>(task_fn) };
        shared.round_state.fetch_add(ROUND_INCREMENT + OPEN_FLAG, SeqCst);
        for (worker, slot) in self.workers.iter().zip(&shared.slots[1..thread_count]) {
            if slot.parked.load(SeqCst) {
                worker.thread().unpark();
            }
        }
        shared.drain_tasks(0, task_fn);
        shared.round_state.fetch_and(!OPEN_FLAG, AcqRel);
        while !spin_until(|| shared.round_state.load(Acquire) & ACTIVE_MASK == 0) {
            thread::yield_now();
        }
        assert!(!shared.failed.swap(false, Relaxed), "a task of the thread pool panicked");
    }
}

impl PoolState {
    fn drain_tasks(&self, slot_index: usize, task_fn: TaskFn) {
        let thread_count = self.thread_count.load(Relaxed);
        let result = catch_unwind(AssertUnwindSafe(|| {
            for slot in
                (slot_index..thread_count).chain(0..slot_index.min(thread_count)).map(|index| &self.slots[index])
            {
                let end = slot.end_task.load(Relaxed);
                while slot.next_task.load(Relaxed) < end {
                    let task = slot.next_task.fetch_add(1, Relaxed);
                    if task < end {
                        task_fn(task);
                    }
                }
            }
        }));
        if result.is_err() {
            self.failed.store(true, Relaxed);
        }
    }

    fn run_worker(&self, slot_index: usize) {
        let mut last_round = 0;
        let mut idle_since = None;
        while !self.shutdown.load(Acquire) {
            let can_join = |gate: u64| {
                gate & OPEN_FLAG != 0
                    && gate / ROUND_INCREMENT != last_round
                    && slot_index < self.thread_count.load(Relaxed)
            };
            if spin_until(|| can_join(self.round_state.load(Acquire))) {
                if let Ok(gate) =
                    self.round_state.fetch_update(AcqRel, Acquire, |gate| can_join(gate).then_some(gate + 1))
                {
                    // SAFETY: `run_tasks` does not return until the active worker count is zero, so `task_fn` is valid.
                    self.drain_tasks(slot_index, unsafe { *self.task_fn.get() });
                    self.round_state.fetch_sub(1, Release);
                    last_round = gate / ROUND_INCREMENT;
                }
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN_TIMEOUT {
                thread::yield_now();
            } else {
                self.slots[slot_index].parked.store(true, SeqCst);
                if !can_join(self.round_state.load(SeqCst)) {
                    thread::park();
                }
                self.slots[slot_index].parked.store(false, Relaxed);
                idle_since = None;
            }
        }
    }
}

/// Returns whether `condition` became true within `SPIN_COUNT` iterations.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPIN_COUNT).any(|_| {
        condition() || {
            std::hint::spin_loop();
            false
        }
    })
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        POOL_COUNT.fetch_sub(1, Relaxed);
        self.shared.shutdown.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pool_runs_each_task_once_and_propagates_panics() {
        let mut pool = ThreadPool::new(4);
        let counts: Vec<_> = (0..37).map(|_| AtomicUsize::new(0)).collect();
        for round in 1..=5000 {
            pool.run_tasks(counts.len(), &|task| _ = counts[task].fetch_add(1, Relaxed));
            assert!(counts.iter().all(|count| count.load(Relaxed) == round));
        }
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run_tasks(8, &|task| assert_ne!(task, 7)))).is_err());
    }
}
