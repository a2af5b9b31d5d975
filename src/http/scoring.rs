//! Predictions for a file. The whole file is validated and scored before the response starts streaming.

use std::io::{Seek, Write};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{AppendHeaders, IntoResponse, Response};
use engine::{FileRequest, Predictions};
use futures_util::{StreamExt, stream};
use tokio_util::io::ReaderStream;

use super::extract::RequestFields;
use super::predict::{DecisionQuery, PredictResponse};
use super::upload;
use crate::error::Result;
use crate::serving::ServedModel;
use crate::state::AppState;

const CHUNK_BYTES: usize = 1 << 18;

pub async fn predict_file(app: AppState, model: &str, request: Request) -> Result<Response> {
    let served = app.models.get_model(&app.store, model).await?;
    let accepted = request.headers().get(ACCEPT).and_then(|accept| accept.to_str().ok());
    let as_csv = accepted.is_some_and(|accept| accept.contains("text/csv"));
    let mut fields = RequestFields::from_query(request.uri().query());
    let files = upload::receive_files(&app, request, &mut fields, None).await?;
    let decision = DecisionQuery::take_decision_from_fields(&mut fields)?.with_defaults(&served.decision);
    let (options, limits, mut spool_file) =
        (fields.deserialize_fields()?, app.config.get_table_limits(), app.store.create_spool_file()?.into_file());

    let score = move || {
        let (files, mut prefix) = (files, Vec::new());
        let request = FileRequest { sources: &files.sources, options, limits, decision, as_csv };
        let predictions = served.predictor.score_file(request, &mut spool_file)?;
        served.record_predictions(&predictions);
        if !as_csv {
            PredictResponse::write_prefix(&served, &predictions, &mut prefix);
            spool_file.write_all(PredictResponse::JSON_SUFFIX)?;
        }
        let length = prefix.len() as u64 + spool_file.stream_position()?;
        spool_file.rewind()?;
        Result::<_>::Ok((build_metadata_headers(&served, &predictions), length, prefix, spool_file))
    };
    let (headers, length, prefix, spool_file) = app.capacity.tables.run_task_with_permit(score).await?;
    let content_type = if as_csv { "text/csv; charset=utf-8" } else { "application/json" };
    let spool_stream =
        ReaderStream::with_capacity(tokio::fs::File::from_std(spool_file), CHUNK_BYTES.min(length as usize));
    let body = Body::from_stream(stream::iter([Ok(Bytes::from(prefix))]).chain(spool_stream));
    Ok(([(CONTENT_TYPE, content_type.into()), (CONTENT_LENGTH, length.to_string())], AppendHeaders(headers), body)
        .into_response())
}

/// Builds headers for the metadata that a CSV body cannot contain.
fn build_metadata_headers(served: &ServedModel, predictions: &Predictions) -> Vec<(HeaderName, HeaderValue)> {
    let mut codes: Vec<&str> = predictions.warnings.iter().map(|warning| warning.code.as_str()).collect();
    codes.sort_unstable();
    codes.dedup();
    let values = [
        ("neurond-version", Some(served.version.to_string())),
        ("neurond-threshold", predictions.get_threshold().map(|(threshold, _)| threshold.to_string())),
        ("neurond-warnings", Some(codes.join(", ")).filter(|codes| !codes.is_empty())),
    ];
    values
        .into_iter()
        .filter_map(|(name, value)| Some((HeaderName::from_static(name), value?.try_into().ok()?)))
        .collect()
}
