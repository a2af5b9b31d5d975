//! Loads the resources that a job request references, and validates the request at submission and on the worker.

use engine::{JobContext, JobKind, JobPlan, JobRequest, WarmStart, parse_json};
use serde_json::{Value, json};
use tables::Table;

use crate::error::{Result, run_blocking_task};
use crate::provenance::load_row_record;
use crate::state::AppState;
use crate::store::{Job, NewJob, RequestFingerprint};

pub struct JobSubmission<'a> {
    pub kind: JobKind,
    pub network: &'a str,
    pub body: &'a [u8],
    pub idempotency_key: Option<&'a str>,
}

pub async fn submit_job(
    app: &AppState,
    JobSubmission { kind, network, body, idempotency_key }: JobSubmission<'_>,
) -> Result<Job> {
    let idempotency = idempotency_key.map(|key| {
        // A body that is not JSON is rejected below.
        let request: Value = parse_json(body).unwrap_or_default();
        let legacy_checksum = crc32fast::hash(&[format!("{kind:?} {network} ").as_bytes(), body].concat());
        RequestFingerprint {
            legacy_checksum: Some(legacy_checksum),
            ..RequestFingerprint::new(key, json!([kind, network, request]))
        }
    });
    if let Some(job) = app.store.find_repeated_job(idempotency.as_ref()).await? {
        return Ok(job);
    }
    app.store.get_definition(network).await?;
    let mut request: JobRequest = parse_json(body)?;
    let revision = app.store.get_revision(&request.dataset).await.map_err(|error| error.with_field("dataset"))?;
    request.dataset = revision.format_reference();
    let permit = app.capacity.samples.acquire_permit().await?;
    let (plan, ancestry) =
        build_job_plan(app, kind, network, request, app.store.open_table(&revision).await?, false).await?;
    drop(permit);
    let new_job = NewJob {
        kind,
        network,
        revision_id: &revision.id,
        ancestry: &ancestry,
        settings: plan.get_settings(),
        warnings: &plan.collect_warnings(),
        run_count: plan.count_runs(),
        initial_run_count: plan.count_initial_runs(),
        idempotency: idempotency.as_ref(),
    };
    let job = app.store.submit_job(new_job, app.config.max_queued_jobs).await?;
    app.jobs.submitted.notify_one();
    Ok(job)
}

/// Returns the job plan, and the ids of the versions and dataset revisions that its warm start needs.
pub(super) async fn build_job_plan(
    app: &AppState,
    kind: JobKind,
    network: &str,
    mut request: JobRequest,
    table: Table,
    is_legacy_job: bool,
) -> Result<(JobPlan, Vec<String>)> {
    let mut ancestry = Vec::new();
    let warm_start = match &mut request.from {
        Some(reference) => {
            Some(load_warm_start(app, reference, &mut ancestry).await.map_err(|error| error.with_field("from"))?)
        }
        None => None,
    };
    let previous = app
        .store
        .find_version(network, None)
        .await?
        .and_then(|latest| Some((latest.description.positive?, latest.description.features)));
    let (instructions, limits) = (app.config.get_instruction_set(), app.config.get_engine_limits());
    let context = JobContext {
        table,
        definition: app.store.get_definition(network).await?,
        warm_start,
        previous,
        is_legacy_job,
        instructions,
        limits,
    };
    run_blocking_task(move || JobPlan::new(kind, request, context)).await.map(|plan| (plan, ancestry))
}

/// Loads the warm start for `reference`, and pins `reference` to its version, since an alias may move. Appends the
/// ids of the versions and dataset revisions that it reads to `ancestry`.
async fn load_warm_start(app: &AppState, reference: &mut String, ancestry: &mut Vec<String>) -> Result<WarmStart> {
    let (version, _) = app.store.resolve_version(reference).await?;
    *reference = format!("{}@{}", version.network, version.version);
    Ok(WarmStart {
        model: app.models.load_predictor(&app.store, &version).await?.model.clone(),
        settings: engine::from_value(version.settings.clone())?,
        record: load_row_record(app, &version, ancestry).await?,
    })
}
