//! Loads what is known of a version's training: its split and the rows that it has seen.

use engine::{EvalModel, JobRequest, RowRecord};
use tables::DataErrorKind;

use crate::error::{Result, ServiceErrorKind, run_blocking_task};
use crate::state::AppState;
use crate::store::{ModelVersion, VersionAlias};

/// Loads the row record of `version`, or `None` if its training rows are unknown. Appends the ids of the versions and
/// dataset revisions that it reads to `used_ids`.
pub async fn load_row_record(
    app: &AppState,
    version: &ModelVersion,
    used_ids: &mut Vec<String>,
) -> Result<Option<RowRecord>> {
    used_ids.push(version.id.clone());
    if let Some(bytes) = app.store.read_row_record(version).await? {
        return run_blocking_task(move || RowRecord::from_bytes(&bytes).map(Some)).await;
    }
    // The model does not need its training data, so corrupt data only makes the rows unknown.
    match Box::pin(recreate_legacy_record(app, version, used_ids)).await {
        Err(error) if error.details.kind == DataErrorKind::Storage => Ok(None),
        result => result,
    }
}

/// Recreates the record of a version of release 0.1.0 from its dataset. Returns `None` if `version` has no dataset.
async fn recreate_legacy_record(
    app: &AppState,
    version: &ModelVersion,
    used_ids: &mut Vec<String>,
) -> Result<Option<RowRecord>> {
    let Some(revision_id) = &version.revision_id else { return Ok(None) };
    let Some(table) = app.store.find_table(revision_id).await? else { return Ok(None) };
    used_ids.push(revision_id.clone());
    let settings: JobRequest = engine::from_value(version.settings.clone())?;
    let mut ancestor = None;
    if let Some(reference) = &settings.from {
        match app.store.resolve_version(reference).await {
            Err(error) if error.kind == ServiceErrorKind::NotFound => {}
            resolved => ancestor = load_row_record(app, &resolved?.0, used_ids).await?,
        }
    }
    let predictor = app.models.load_predictor(&app.store, version).await?;
    let splits = app.store.read_split_assignment(version).await?;
    run_blocking_task(move || {
        RowRecord::from_legacy_version(&predictor, &table, &splits, &settings, ancestor.as_ref()).map(Some)
    })
    .await
}

/// Loads `version` for scoring on the dataset revision `revision_id`, with the decision options of `alias`.
pub async fn load_eval_model(
    app: &AppState,
    version: &ModelVersion,
    alias: Option<VersionAlias>,
    revision_id: &str,
) -> Result<EvalModel> {
    let is_training_table = version.revision_id.as_deref() == Some(revision_id);
    Ok(EvalModel {
        predictor: app.models.load_predictor(&app.store, version).await?,
        decision: alias.map(VersionAlias::into_decision).unwrap_or_default(),
        settings: engine::from_value(version.settings.clone())?,
        record: load_row_record(app, version, &mut Vec::new()).await?,
        splits: if is_training_table { Some(app.store.read_split_assignment(version).await?) } else { None },
    })
}
