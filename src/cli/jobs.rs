//! Implements `neurond jobs`, and displays a job's progress until the job ends.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::Method;
use serde_json::Value;

use super::client::{ApiClient, ApiError, ConnectionArgs};
use super::report::{self, to_printable_text};

/// The timeout for reconnecting to an unreachable service, for example during a restart.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct JobsArgs {
    #[command(subcommand)]
    action: Option<JobsSubcommand>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Subcommand)]
enum JobsSubcommand {
    /// The latest jobs. This is the default.
    List {
        #[arg(long)]
        network: Option<String>,
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Follow a job, and show its result.
    Watch { id: String },
    /// Cancel a job.
    Cancel { id: String },
}

impl JobsArgs {
    pub async fn run_jobs_command(self) -> Result<()> {
        let client = self.connection.create_client()?;
        match self.action.unwrap_or(JobsSubcommand::List { network: None, limit: 20 }) {
            JobsSubcommand::List { network, limit } => {
                let query: Vec<_> = network
                    .map(|name| ("network".into(), name))
                    .into_iter()
                    .chain([("limit".into(), limit.to_string())])
                    .collect();
                client.print_response(
                    &client.fetch_json(client.build_request(Method::GET, &["jobs"], &query)).await?,
                    report::format_job_list,
                )
            }
            JobsSubcommand::Watch { id } => watch_job(&client, client.get_json(&["jobs", &id]).await?).await,
            JobsSubcommand::Cancel { id } => client
                .print_response(&client.post_json(&["jobs", &id, "cancel"], &Value::Null).await?, |_| {
                    "The job is cancelled.\n".into()
                }),
        }
    }
}

/// Creates a spinner that is drawn until it is dropped, if standard error is a terminal.
pub fn create_spinner(message: String) -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// Displays the progress and the result of `job`. Returns an error unless the job succeeds.
pub async fn watch_job(client: &ApiClient, job: Value) -> Result<()> {
    let id = to_printable_text(&job["id"]);
    let bar = create_spinner(format!("Job {id} is starting; it goes on if you leave"));
    bar.set_length(job["runs"].as_u64().unwrap_or(1) * job["settings"]["epochs"].as_u64().unwrap_or(1));
    let mut watcher =
        JobWatcher { bar, last_id: 0, last_received_at: Instant::now(), last_epoch_by_run: HashMap::new() };
    let job = loop {
        match watcher.read_event_stream(client, &id).await {
            Ok(Some(job)) => break job,
            Err(error)
                if watcher.last_received_at.elapsed() > RECONNECT_TIMEOUT
                    || error.downcast_ref().is_some_and(|ApiError(problem)| problem["status"] != 503) =>
            {
                return Err(error);
            }
            _ => tokio::time::sleep(Duration::from_millis(300)).await,
        }
    };
    drop(watcher);
    report::print_warnings(&job);
    client.print_response(&job, report::format_job_result)?;
    match job["state"].as_str() {
        Some("succeeded") => Ok(()),
        Some("cancelled") => bail!("The job was cancelled."),
        _ => bail!("The job failed. {}", to_printable_text(&job["error"]["detail"])),
    }
}

struct JobWatcher {
    bar: ProgressBar,
    last_id: u64,
    last_received_at: Instant,
    /// The last epoch of each run.
    last_epoch_by_run: HashMap<Option<u64>, u64>,
}

impl JobWatcher {
    /// Returns the job once it has ended, or `None` if the stream ends first.
    async fn read_event_stream(&mut self, client: &ApiClient, id: &str) -> Result<Option<Value>> {
        let request =
            client.build_request(Method::GET, &["jobs", id, "events"], &[("after".into(), self.last_id.to_string())]);
        let (mut stream, mut text) = (client.send_request(request).await?, Vec::new());
        while let Some(chunk) = stream.chunk().await? {
            self.last_received_at = Instant::now();
            text.extend_from_slice(&chunk);
            let Some(end) = text.windows(2).rposition(|pair| pair == b"\n\n") else { continue };
            for event in str::from_utf8(&text[..end])?.split("\n\n") {
                let field = |name: &str| event.lines().find_map(|line| line.strip_prefix(name));
                let Some(((id, name), data)) = field("id: ").zip(field("event: ")).zip(field("data: ")) else {
                    continue;
                };
                self.last_id = id.parse()?;
                match name {
                    "done" => return Ok(Some(serde_json::from_str(data)?)),
                    "epoch" if !self.bar.is_hidden() => self.update_progress_bar(&serde_json::from_str(data)?)?,
                    _ => {}
                }
            }
            text.drain(..end + 2);
        }
        Ok(None)
    }

    fn update_progress_bar(&mut self, event: &Value) -> Result<()> {
        if self.last_epoch_by_run.is_empty() {
            self.bar.reset_eta();
            self.bar.set_style(ProgressStyle::with_template("{bar:28} {percent:>3}%  at most {eta} left  {wide_msg}")?);
        }
        let epoch = event["epoch"].as_u64().unwrap_or(0);
        self.bar.inc(epoch.saturating_sub(self.last_epoch_by_run.insert(event["run"].as_u64(), epoch).unwrap_or(0)));
        let [train, validation] = ["train_loss", "validation_loss"].map(|loss| report::format_number(&event[loss]));
        let run = event["run"].as_u64().map(|run| format!("run {}: ", run + 1)).unwrap_or_default();
        self.bar.set_message(format!("{run}loss {train}, validation {validation}"));
        Ok(())
    }
}
