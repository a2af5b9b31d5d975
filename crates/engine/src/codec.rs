//! Converts requests, responses and files to and from a model and its typed batches.

pub(crate) mod batching;
pub(crate) mod csv_writer;
pub(crate) mod json_cursor;
pub(crate) mod json_rows;
pub(crate) mod onnx;
pub(crate) mod response;
pub(crate) mod row_warnings;
pub(crate) mod scored_file;
pub(crate) mod tensors;
pub(crate) mod weights_file;
