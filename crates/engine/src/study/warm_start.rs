//! The source model of a fine-tuning job.

use std::sync::Arc;

use crate::config::JobRequest;
use crate::inspect::row_record::RowRecord;
use crate::model::Model;

pub struct WarmStart {
    pub model: Arc<Model>,
    /// The source model's training settings; `None` for an imported model.
    pub settings: Option<JobRequest>,
    /// The rows that the source model and its ancestors have seen, if they are known.
    pub record: Option<RowRecord>,
}
