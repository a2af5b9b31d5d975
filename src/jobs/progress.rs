//! Notifies subscribers when a job changes. One task per job polls the database for all its subscribers.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::error::ServiceErrorKind;
use crate::state::AppState;
use crate::state::job_channels::{JobProgress, ProgressFeed};
use crate::store::run_with_timeout;

/// The delay that each reader adds between updates, so that writing to readers does not take CPU time from training.
const DELAY_PER_READER: Duration = Duration::from_micros(800);
const THROTTLED_READER_COUNTS: std::ops::Range<usize> = 20..500;

pub fn subscribe_to_progress(app: &AppState, id: &str) -> watch::Receiver<JobProgress> {
    let start_feed = || {
        let feed = Arc::<ProgressFeed>::default();
        tokio::spawn(poll_progress(app.clone(), id.into(), feed.clone()));
        feed
    };
    app.jobs.progress_feeds.lock_feeds().entry(id.into()).or_insert_with(start_feed).progress.subscribe()
}

async fn poll_progress(app: AppState, id: String, feed: Arc<ProgressFeed>) {
    loop {
        let previous = feed.progress.borrow().clone();
        let (ended, last_event) = match run_with_timeout(app.store.get_job_progress(&id)).await {
            Ok((state, last_event)) => (state.has_ended(), last_event),
            Err(error) => (previous.ended || error.kind == ServiceErrorKind::NotFound, previous.last_event),
        };
        if (ended, last_event) != (previous.ended, previous.last_event) {
            feed.progress.send_replace(JobProgress {
                ended,
                last_event,
                previous_last_event: previous.last_event,
                new_events: Arc::default(),
            });
        }
        let reader_count = feed.progress.receiver_count();
        if reader_count >= THROTTLED_READER_COUNTS.start {
            tokio::time::sleep(DELAY_PER_READER * reader_count.min(THROTTLED_READER_COUNTS.end) as u32).await;
        }
        tokio::select! {
            () = feed.changed.notified() => {}
            () = feed.progress.closed() => {}
            () = tokio::time::sleep(app.store.get_poll_interval()) => {}
        }
        let mut feeds = app.jobs.progress_feeds.lock_feeds();
        if feed.progress.is_closed() {
            return drop(feeds.remove(&id));
        }
    }
}
