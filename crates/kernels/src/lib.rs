//! Kernels for fully connected networks: matrix tiles, activations, losses, optimiser steps and a thread pool.
//!
//! This is the only crate with `unsafe` code. [`Network`] and [`Trainer`] check every length once, in their public
//! functions. The internal `unsafe` functions rely on these checks and on the sizes fixed at allocation.
//!
//! The order of every summation is independent of the other rows in the batch and of the thread count.

// The private `unsafe` functions consist of pointer arithmetic, so inner `unsafe` blocks would be redundant.
#![allow(unsafe_op_in_unsafe_fn)]

mod network;
mod simd;
mod threads;
mod trainer;

pub use network::activation::Activation;
pub use network::batch::InferenceScratch;
pub use network::dropout::DropoutMasks;
pub use network::embedding::{FREQUENCY_COUNT, LOOKUP_WIDTH, PERIODIC_WIDTH};
pub use network::optimizer::{OptimizerStep, StepParams};
pub use network::rows::{InputMatrix, InputSlot, TrainingExamples, TrainingTargets};
pub use network::{LayerParams, LayerShape, LearningRateFactors, Network, NetworkShape};
pub use simd::InstructionSet;
pub use simd::memory::configure_allocator;
pub use threads::count_cores;
pub use trainer::loss::TrainingObjective;
pub use trainer::{StepStats, Trainer, TrainerOptions};
