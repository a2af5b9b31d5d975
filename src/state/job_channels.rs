//! Channels that wake the worker and the readers of a job's events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{Notify, OnceCell, watch};

/// Job notification channels. The database holds the authoritative job state; the channels signal when to query it.
pub struct JobChannels {
    pub(crate) submitted: Notify,
    pub progress_feeds: ProgressFeeds,
    /// The runtime whose blocking pool runs training.
    pub(crate) training_pool: Handle,
}

impl JobChannels {
    pub fn new(training_pool: Handle) -> Self {
        Self { submitted: Notify::new(), progress_feeds: Default::default(), training_pool }
    }
}

#[derive(Clone, Default)]
pub struct JobProgress {
    pub ended: bool,
    pub last_event: i64,
    /// The `last_event` of the previous update.
    pub previous_last_event: i64,
    /// The events after `previous_last_event`, and the last event's id. The first reader to need the events loads them.
    pub new_events: Arc<OnceCell<(Bytes, i64)>>,
}

#[derive(Default)]
pub(crate) struct ProgressFeed {
    pub(crate) progress: watch::Sender<JobProgress>,
    pub(crate) changed: Notify,
}

#[derive(Default)]
pub struct ProgressFeeds(Mutex<HashMap<String, Arc<ProgressFeed>>>);

impl ProgressFeeds {
    pub(crate) fn lock_feeds(&self) -> MutexGuard<'_, HashMap<String, Arc<ProgressFeed>>> {
        crate::sync::lock_ignoring_poison(&self.0)
    }

    /// Signals that the record of job `id` has changed.
    pub fn notify_change(&self, id: &str) {
        self.lock_feeds().get(id).into_iter().for_each(|feed| feed.changed.notify_one());
    }
}
