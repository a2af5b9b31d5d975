//! Locale-dependent format settings: `DecimalSeparator` and `DateOrder`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum DecimalSeparator {
    #[serde(rename = ".", alias = "point", alias = "dot")]
    Point,
    #[serde(rename = ",", alias = "comma")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub enum DateOrder {
    #[serde(rename = "dmy")]
    DayFirst,
    #[serde(rename = "mdy")]
    MonthFirst,
    #[serde(rename = "ymd")]
    YearFirst,
}
