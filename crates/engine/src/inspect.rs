//! Model inspection: metrics, comparison, training diagnosis, gradient checks, feature importance and input drift.

pub(crate) mod compare;
pub(crate) mod diagnosis;
pub(crate) mod drift;
pub(crate) mod eval_set;
pub(crate) mod evaluate;
pub(crate) mod gradient_check;
mod held_out;
pub(crate) mod importance;
pub(crate) mod metrics;
pub(crate) mod row_record;
mod subgroups;
