//! Streams a job's events as server-sent events. Events after the client's cursor are read from the store, so a slow
//! or reconnecting client loses no event.

use std::fmt::Write;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tables::DataError;
use tokio::sync::watch;
use utoipa::IntoParams;

use super::extract::{Path, Query};
use crate::error::{Error, Result};
use crate::jobs;
use crate::state::AppState;
use crate::state::job_channels::JobProgress;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventCursorQuery {
    /// The id of the last event that the client received. A `Last-Event-ID` header overrides this parameter.
    after: Option<u32>,
}

/// One event of the stream.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "only describes the stream")]
struct ServerSentEvent {
    id: String,
    /// `epoch`, `progress` or `done`.
    event: String,
    /// The event's payload, as JSON.
    data: String,
}

/// Stream a job's events
///
/// One `epoch` event for every epoch, `progress` within long epochs, then one `done` with the job.
#[utoipa::path(get, path = "/jobs/{id}/events", tag = "jobs", operation_id = "job_events", params(("id" = String, Path), EventCursorQuery),
    responses((status = 200, content_type = "text/event-stream", body = ServerSentEvent), (status = 204, description = "The client has had `done`.")))]
pub async fn stream_events(
    State(app): State<AppState>,
    Path(id): Path<String>,
    Query(EventCursorQuery { after }): Query<EventCursorQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let invalid_id_error =
        || DataError::new_invalid_value("Last-Event-ID", "Last-Event-ID must be the id of an event.");
    let header_cursor = headers
        .get("last-event-id")
        .filter(|id| !id.is_empty())
        .map(|id| id.to_str().ok().and_then(|id| id.parse().ok()).ok_or_else(invalid_id_error));
    let cursor = i64::from(header_cursor.transpose()?.or(after).unwrap_or(0));

    let (state, last_event_id) = app.store.get_job_progress(&id).await?;
    // Only a status other than 200 stops a browser from reconnecting.
    if state.has_ended() && cursor > last_event_id {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let reader = EventReader { progress: jobs::subscribe_to_progress(&app, &id), app, id, cursor, done: false };
    let chunks = futures_util::stream::try_unfold(reader, async |mut reader| {
        Result::<_>::Ok(reader.read_frames().await?.map(|chunk| (chunk, reader)))
    });
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

struct EventReader {
    app: AppState,
    id: String,
    cursor: i64,
    progress: watch::Receiver<JobProgress>,
    done: bool,
}

fn write_frame(out: &mut String, id: i64, name: &str, data: &str) {
    write!(out, "id: {id}\nevent: {name}\ndata: {data}\n\n").expect("a string takes any text");
}

impl EventReader {
    /// Returns all available events as one chunk.
    async fn read_frames(&mut self) -> Result<Option<Bytes>> {
        while !self.done && !self.app.shutdown.is_cancelled() {
            let (progress, mut out) = (self.progress.borrow_and_update().clone(), String::new());
            if progress.last_event > self.cursor {
                let load = async {
                    let add_frame = |id, name: &str, data: &str| write_frame(&mut out, id, name, data);
                    let last_event_id =
                        self.app.store.visit_events(&self.id, self.cursor, progress.last_event, add_frame).await?;
                    Result::<_>::Ok((Bytes::from(out), last_event_id))
                };
                let is_caught_up = self.cursor == progress.previous_last_event;
                let (frames, last_event_id) = if is_caught_up {
                    progress.new_events.get_or_try_init(|| load).await?.clone()
                } else {
                    load.await?
                };
                self.cursor = last_event_id;
                return Ok(Some(frames));
            }
            if progress.ended {
                let job = serde_json::to_string(&self.app.store.get_job(&self.id).await?)
                    .map_err(Error::from_internal_failure)?;
                write_frame(&mut out, progress.last_event + 1, "done", &job);
                self.done = true;
                return Ok(Some(out.into()));
            }
            let waiting = tokio::time::timeout(KEEP_ALIVE_INTERVAL, self.progress.changed());
            if let Some(Err(_)) = self.app.shutdown.run_until_cancelled(waiting).await {
                return Ok(Some(": alive\n\n".into()));
            }
        }
        Ok(None)
    }
}
