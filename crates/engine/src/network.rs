//! Neural network components: output head, initialization, training loop, calibration and float64 reference
//! implementation.

pub(crate) mod calibration;
pub(crate) mod head;
pub(crate) mod init;
pub(crate) mod layer_stats;
pub(crate) mod reference;
pub(crate) mod train;
