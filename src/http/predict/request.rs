//! Parses a JSON prediction request. The model parses the rows once; the other fields are parsed without the rows.

use std::borrow::Cow;

use engine::{DecisionOptions, RequestRows, parse_json};
use jiter::Jiter;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tables::DataError;
use utoipa::ToSchema;

use crate::serving::ServedModel;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PredictRequest<'a> {
    /// The `MODEL` reference. Required only by `/predict`.
    #[serde(borrow)]
    network: Option<Cow<'a, str>>,
    /// A row or a list of rows: objects by column name, or arrays in feature order.
    #[schema(value_type = Value)]
    #[expect(dead_code, reason = "the model reads them")]
    inputs: IgnoredAny,
    threshold: Option<f64>,
    #[serde(default, deserialize_with = "engine::deserialize_label")]
    positive: Option<String>,
    /// Adds `lower` and `upper` to each regression prediction, with this coverage probability.
    interval: Option<f64>,
    /// Adds each column's contribution to each row's prediction.
    explain: Option<bool>,
}

/// The model reference and the offset of the rows, which are needed before the rows can be parsed.
pub struct RequestPrefix<'a> {
    pub model: Cow<'a, str>,
    rows_offset: usize,
}

pub struct ParsedRequest {
    pub rows: RequestRows,
    pub decision: DecisionOptions,
    pub explain: bool,
}

impl<'a> RequestPrefix<'a> {
    /// Scans `text` for the model reference and the row offset. If the reference precedes the rows, `text` may be
    /// truncated after the start of the rows.
    pub fn scan_json(text: &[u8], path_model: Option<&'a str>) -> Option<Self> {
        let (mut json, mut model, mut rows_offset) =
            (Jiter::new(text).with_allow_inf_nan(), path_model.map(Cow::from), None);
        let mut key = json.next_object().ok()??;
        loop {
            let (is_rows, is_model) = (key == "inputs", key == "network" && model.is_none());
            let value = json.peek().ok()?;
            if is_model {
                model = Some(json.next_str().ok()?.to_owned().into());
            }
            rows_offset = rows_offset.or(is_rows.then(|| json.current_index()));
            if let Some(rows_offset) = rows_offset.filter(|_| model.is_some()) {
                return Some(Self { model: model?, rows_offset });
            }
            if !is_model {
                json.known_skip(value).ok()?;
            }
            key = json.next_key().ok()??;
        }
    }

    pub fn into_owned(self) -> RequestPrefix<'static> {
        RequestPrefix { model: self.model.into_owned().into(), rows_offset: self.rows_offset }
    }

    pub fn parse_request(
        &self,
        text: &[u8],
        served: &ServedModel,
        max_rows: usize,
        query_decision: &DecisionOptions,
    ) -> Result<ParsedRequest, DataError> {
        let (rows, length) = served.predictor.read_rows(&text[self.rows_offset..], max_rows)?;
        if rows.has_arrays {
            served.check_positional_input()?;
        }
        let text_without_rows = [&text[..self.rows_offset], b"0", &text[self.rows_offset + length..]].concat();
        let PredictRequest { network, threshold, positive, interval, explain, .. } = parse_json(&text_without_rows)?;
        if network.is_some_and(|network| network != self.model) {
            return Err(DataError::new_invalid_value("network", "The path names the model. Leave `network` out."));
        }
        let decision = DecisionOptions { threshold, positive, interval }
            .with_defaults(query_decision)
            .with_defaults(&served.decision);
        Ok(ParsedRequest { rows, decision, explain: explain == Some(true) })
    }
}

/// Validates the request's structure. Structural errors take precedence over errors in the rows.
pub fn validate_request(text: &[u8], needs_model: bool) -> Result<(), DataError> {
    let missing_network_error =
        || DataError::new_invalid("missing_field", "The field `network` is needed.").with_field("network");
    // serde does not accept the bare NaN that rows may contain, so valid rows are removed first.
    let find_rows = || {
        let start = RequestPrefix::scan_json(text, Some(""))?.rows_offset;
        let mut json = Jiter::new(&text[start..]).with_allow_inf_nan();
        json.next_skip().ok().map(|()| start..start + json.current_index())
    };
    let text =
        find_rows().map_or(Cow::from(text), |rows| [&text[..rows.start], b"0", &text[rows.end..]].concat().into());
    if parse_json::<PredictRequest>(&text)?.network.is_none() && needs_model {
        Err(missing_network_error())
    } else {
        Ok(())
    }
}
