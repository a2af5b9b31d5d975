//! The in-memory and on-disk representations of typed columns.

pub(crate) mod file;
pub(crate) mod packed;
pub(crate) mod packing;
pub(crate) mod table;
