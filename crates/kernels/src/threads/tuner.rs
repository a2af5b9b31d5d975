//! Selects the thread count with the lowest measured training step duration.
//!
//! Core-to-core latency varies by a factor of 3 between core pairs, and virtual CPUs migrate, so the optimal thread
//! count is measured at run time. Trials do not affect training results, which are independent of the thread count.

use std::time::{Duration, Instant};

/// The interval between trials. Each trial runs a candidate thread count for `TRIAL_DURATION`.
const TUNING_INTERVAL: Duration = Duration::from_millis(80);
const TRIAL_DURATION: Duration = Duration::from_millis(2);
/// The number of untimed steps after a thread count change, during which the weights migrate between caches.
const WARM_UP_STEPS: u32 = 2;
const MIN_STEPS: u32 = 4;
/// The step duration above which synchronisation overhead is negligible.
const LONG_STEP_THRESHOLD: Duration = Duration::from_micros(500);

pub(crate) struct ThreadCountTuner {
    max_threads: usize,
    pub thread_count: usize,
    /// During a trial, the previous thread count and its mean step time.
    baseline: Option<(usize, Duration)>,
    tries_fewer_threads: bool,
    step_count: u32,
    elapsed: Duration,
}

impl ThreadCountTuner {
    pub fn new(max_threads: usize) -> Self {
        Self {
            max_threads,
            thread_count: max_threads,
            baseline: None,
            tries_fewer_threads: true,
            step_count: 0,
            elapsed: Duration::ZERO,
        }
    }

    pub fn start_step(&self) -> Option<Instant> {
        (self.max_threads > 1).then(Instant::now)
    }

    /// Records the duration of a step that started at `start_time` and processed `batch_size` rows.
    pub fn finish_step(&mut self, start_time: Instant) {
        self.record_step(start_time.elapsed());
    }

    fn record_step(&mut self, duration: Duration) {
        self.step_count += 1;
        if self.step_count > WARM_UP_STEPS {
            self.elapsed += duration;
        }
        if self.step_count < WARM_UP_STEPS + MIN_STEPS
            || self.elapsed < if self.baseline.is_some() { TRIAL_DURATION } else { TUNING_INTERVAL }
        {
            return;
        }
        let step_time = self.elapsed / (self.step_count - WARM_UP_STEPS);
        (self.step_count, self.elapsed) = (0, Duration::ZERO);
        match self.baseline.take() {
            Some((thread_count, baseline_time)) if baseline_time < step_time.mul_f32(1.03) => {
                (self.thread_count, self.tries_fewer_threads) = (thread_count, !self.tries_fewer_threads)
            }
            Some(_) => {}
            None if step_time > LONG_STEP_THRESHOLD && self.thread_count == self.max_threads => {}
            None => {
                self.baseline = Some((self.thread_count, step_time));
                let should_decrease =
                    self.thread_count == self.max_threads || (self.tries_fewer_threads && self.thread_count > 1);
                self.thread_count =
                    if should_decrease { self.thread_count / 2 } else { self.max_threads.min(self.thread_count * 2) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuner_tracks_fastest_thread_count() {
        let mut tuner = ThreadCountTuner::new(8);
        for fastest_thread_count in [2, 8, 1] {
            let mut step = |_: &u32| {
                let thread_count = tuner.thread_count;
                tuner.record_step(Duration::from_micros(
                    50 + 20 * u64::from(thread_count.ilog2().abs_diff(usize::ilog2(fastest_thread_count))),
                ));
                thread_count == fastest_thread_count
            };
            assert!((0..100_000).filter(&mut step).count() > 85_000);
        }
    }
}
