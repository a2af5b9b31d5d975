//! Adds a trained or imported model to a network as its next version.

use std::sync::Arc;

use engine::{JobResult, Model, RowRecord, SplitAssignment, TrainedModel, Warning};
use futures_util::future::OptionFuture;

use crate::config::NodeRole;
use crate::error::Result;
use crate::state::AppState;
use crate::store::{JobCompletion, NewVersion, RequestFingerprint, RunClaim, TrainingProvenance, run_with_timeout};

pub(super) async fn publish_job_result(
    app: &AppState,
    claim: &RunClaim,
    job_result: JobResult,
    mut warnings: Vec<Warning>,
) -> Result<()> {
    let result = job_result.to_json();
    let Some(TrainedModel { model, settings, metrics, splits, record }) = job_result.model else {
        let completion = JobCompletion::Succeeded { result, warnings: &warnings, version: None };
        return run_with_timeout(app.store.end_job(claim, completion)).await.map(drop);
    };
    let provenance = TrainingProvenance {
        job: claim.job.id.clone(),
        revision_id: claim.revision_id.clone(),
        settings,
        metrics: serde_json::json!(metrics),
    };
    let commit = async move |version: &NewVersion, warning: Option<Warning>| {
        warnings.extend(warning);
        let completion = JobCompletion::Succeeded { result, warnings: &warnings, version: Some(version) };
        Ok(app.store.end_job(claim, completion).await?.unwrap_or_default())
    };
    add_version(app, &claim.job.network, model, Some((provenance, (splits, record))), commit).await.map(drop)
}

/// Returns the version number, and a warning if its features differ from the previous version's.
pub async fn import_model(
    app: &AppState,
    network: &str,
    model: Model,
    idempotency: Option<RequestFingerprint>,
) -> Result<(i64, Option<Warning>)> {
    let find_repeated = async || {
        Result::<_>::Ok(app.store.find_repeated_version(idempotency.as_ref()).await?.map(|number| (number, None)))
    };
    if let Some(repeated) = find_repeated().await? {
        return Ok(repeated);
    }
    let commit = async |version: &NewVersion, _| app.store.import_version(network, version, idempotency.as_ref()).await;
    match add_version(app, network, model, None, commit).await {
        Err(error) if error.is_stale_state() => find_repeated().await.and_then(|repeated| repeated.ok_or(error)),
        result => result,
    }
}

async fn add_version(
    app: &AppState,
    network: &str,
    mut model: Model,
    trained: Option<(TrainingProvenance, (SplitAssignment, RowRecord))>,
    commit: impl AsyncFnOnce(&NewVersion, Option<Warning>) -> Result<i64>,
) -> Result<(i64, Option<Warning>)> {
    let _publish_guard = app.models.publish_lock.lock().await;
    let warning = app
        .store
        .find_version(network, None)
        .await?
        .and_then(|previous| model.align_feature_order(&previous.description));
    let (model, (provenance, training_rows)) = (Arc::new(model), trained.unzip());
    // The weights are packed before the commit, so that no request waits for the new version to load.
    let packing =
        OptionFuture::from((app.config.role != NodeRole::Worker).then(|| app.models.build_predictor(model.clone())));
    let (version, predictor) = tokio::join!(app.store.put_model(model, training_rows), packing);
    let mut version = version?;
    version.provenance = provenance;
    let _change_guard = app.models.begin_model_update(network);
    let number = app
        .store
        .discard_blobs_on_error(run_with_timeout(commit(&version, warning.clone())).await, version.list_blobs())
        .await?;
    if let Some(predictor) = predictor {
        drop(app.models.get_or_load_predictor((network.into(), number), async { predictor }).await);
    }
    Ok((number, warning))
}
