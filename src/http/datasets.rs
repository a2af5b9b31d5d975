//! Handles `/datasets`.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tables::{DataError, ReadOptions};
use utoipa::{IntoParams, ToSchema};

use super::extract::{IdempotencyKey, JsonBody, PaginationParams, Path, Query, RequestFields, validate_page_size};
use super::upload;
use crate::datasets::{self, OptionChanges, UploadMode, UploadRequest};
use crate::error::Result;
use crate::names;
use crate::state::AppState;
use crate::store::{Dataset, ResultPage, Store};

const MAX_PAGE_CELLS: usize = 2_000_000;

/// The file's bytes. The format is detected from the content.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct FileBody(#[expect(dead_code, reason = "only describes the body")] Vec<u8>);

fn take_name(fields: &mut RequestFields) -> Result<Option<String>> {
    let name = fields.0.shift_remove("name").and_then(|name| name.as_str().map(String::from));
    name.as_deref().map_or(Ok(()), |name| names::validate_name(name, "name")).map(|()| name)
}

/// Upload a dataset
///
/// The body is the file, or a multipart form that contains it. The response is sent once the data is durable.
#[utoipa::path(post, path = "/datasets", tag = "datasets", operation_id = "create_dataset",
    params(("name" = Option<String>, Query, description = "Without it, one is made."), ReadOptions, IdempotencyKey),
    request_body(content = FileBody, content_type = "application/octet-stream"),
    responses((status = 201, body = Dataset)))]
pub async fn create_dataset(
    State(app): State<AppState>,
    IdempotencyKey { key }: IdempotencyKey,
    request: Request,
) -> Result<(StatusCode, Json<Dataset>)> {
    let mut fields = RequestFields::from_query(request.uri().query());
    let name = take_name(&mut fields)?;
    // The options and the name are validated before the client sends the file.
    let expected_options = OptionChanges::from_fields(fields.0.clone())?.apply_to_new_file(None)?;
    if let Some(name) = &name
        && key.is_none()
        && app.store.find_revision(name).await?.is_some()
    {
        return Err(Store::create_dataset_exists_error(name));
    }
    let files = upload::receive_files(&app, request, &mut fields, Some(expected_options)).await?;
    let name = name.or(take_name(&mut fields)?);
    let changes = OptionChanges::from_fields(fields.0)?;
    let upload =
        UploadRequest { name: name.as_deref(), mode: UploadMode::Create, changes, idempotency_key: key.as_deref() };
    Ok((StatusCode::CREATED, Json(datasets::upload_dataset(&app, upload, files).await?)))
}

/// Create a dataset or add a revision
///
/// The previous revision's options resolve ambiguities again. The query overrides them, and `null` resets one.
#[utoipa::path(put, path = "/datasets/{name}", tag = "datasets", operation_id = "replace_dataset",
    params(("name" = String, Path), ReadOptions, IdempotencyKey),
    request_body(content = FileBody, content_type = "application/octet-stream"),
    responses((status = 201, body = Dataset)))]
pub async fn replace_dataset(
    State(app): State<AppState>,
    Path(name): Path<String>,
    IdempotencyKey { key }: IdempotencyKey,
    request: Request,
) -> Result<(StatusCode, Json<Dataset>)> {
    names::validate_name(&name, "name")?;
    let mut fields = RequestFields::from_query(request.uri().query());
    let previous = app.store.find_revision(&name).await?;
    let expected_options = OptionChanges::from_fields(fields.0.clone())?.apply_to_new_file(previous.as_ref())?;
    let files = upload::receive_files(&app, request, &mut fields, Some(expected_options)).await?;
    let changes = OptionChanges::from_fields(fields.0)?;
    let upload =
        UploadRequest { name: Some(&name), mode: UploadMode::CreateOrRevise, changes, idempotency_key: key.as_deref() };
    Ok((StatusCode::CREATED, Json(datasets::upload_dataset(&app, upload, files).await?)))
}

/// Reparse a dataset's source file with different read options into a new revision
///
/// `null` resets an option, or one column of `types`.
#[utoipa::path(patch, path = "/datasets/{name}", tag = "datasets", operation_id = "reread_dataset",
    params(("name" = String, Path), IdempotencyKey), request_body = ReadOptions, responses((status = 201, body = Dataset)))]
pub async fn reread_dataset(
    State(app): State<AppState>,
    Path(name): Path<String>,
    IdempotencyKey { key }: IdempotencyKey,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> Result<(StatusCode, Json<Dataset>)> {
    let dataset = datasets::reread_dataset(&app, &name, OptionChanges::from_fields(fields)?, key.as_deref()).await?;
    Ok((StatusCode::CREATED, Json(dataset)))
}

/// List datasets
#[utoipa::path(get, path = "/datasets", tag = "datasets", operation_id = "list_datasets", params(PaginationParams), responses((status = 200, body = ResultPage<Dataset>)))]
pub async fn list_datasets(
    State(app): State<AppState>,
    Query(paging): Query<PaginationParams>,
) -> Result<Json<ResultPage<Dataset>>> {
    app.store.list_datasets(&paging.cursor, validate_page_size(paging.limit, 1000)?).await.map(Json)
}

/// Describe a dataset
#[utoipa::path(get, path = "/datasets/{name}", tag = "datasets", operation_id = "show_dataset",
    params(("name" = String, Path, description = "`NAME` or `NAME@REVISION`")), responses((status = 200, body = Dataset)))]
pub async fn get_dataset(State(app): State<AppState>, Path(name): Path<String>) -> Result<Json<Dataset>> {
    Ok(Json(app.store.get_revision(&name).await?.dataset))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RowRangeQuery {
    offset: Option<usize>,
    /// The maximum number of rows; by default 100.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct RowsResponse {
    #[schema(value_type = Vec<Object>)]
    rows: Vec<Map<String, Value>>,
}

/// List a dataset's parsed rows
#[utoipa::path(get, path = "/datasets/{name}/rows", tag = "datasets", operation_id = "dataset_rows",
    params(("name" = String, Path), RowRangeQuery), responses((status = 200, body = RowsResponse)))]
pub async fn get_rows(
    State(app): State<AppState>,
    Path(name): Path<String>,
    Query(range): Query<RowRangeQuery>,
) -> Result<Json<RowsResponse>> {
    let table = app.store.open_table(&app.store.get_revision(&name).await?).await?;
    let limit = range.limit.map(|limit| limit.min(table.row_count as u32));
    let limit = validate_page_size(limit, (MAX_PAGE_CELLS / table.columns.len()).max(100) as u32)?;
    Ok(Json(RowsResponse {
        rows: app
            .capacity
            .samples
            .run_task_with_permit(move || table.read_page(range.offset.unwrap_or(0), limit as usize))
            .await?,
    }))
}

/// Delete a dataset with all its revisions
///
/// Trained models do not need the dataset.
#[utoipa::path(delete, path = "/datasets/{name}", tag = "datasets", operation_id = "delete_dataset", params(("name" = String, Path)), responses((status = 204)))]
pub async fn delete_dataset(State(app): State<AppState>, Path(name): Path<String>) -> Result<StatusCode> {
    if name.contains('@') {
        return Err(DataError::new_invalid_value(
            "name",
            "A single revision cannot be deleted. Leave out the @ to delete the whole dataset.",
        )
        .into());
    }
    app.store.delete_dataset(&name).await.map(|()| StatusCode::NO_CONTENT)
}
