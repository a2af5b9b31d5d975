//! Validates a combination of task, output activation and loss.

use kernels::TrainingObjective;
use tables::{DataError, Result};

use super::{LossFunction, OutputActivation, TaskKind};

pub(crate) fn resolve_objective(
    task: TaskKind,
    output: OutputActivation,
    loss: LossFunction,
) -> Result<TrainingObjective> {
    let output_error = match (task, output) {
        (TaskKind::Classification, OutputActivation::Linear) => {
            Some("Classification needs softmax or sigmoid outputs.")
        }
        (TaskKind::Multilabel, OutputActivation::Softmax | OutputActivation::Linear) => {
            Some("Multilabel needs sigmoid outputs.")
        }
        (TaskKind::Regression, OutputActivation::Softmax) => {
            Some("Regression needs linear outputs, or sigmoid ones for targets from 0 to 1.")
        }
        _ => None,
    };
    output_error.map_or(Ok(()), |detail| {
        Err(DataError::new_invalid_value("output", format!("{detail} Change `output` or `task`.")))
    })?;
    let loss_error = |detail: &str| Err(DataError::new_invalid_value("loss", detail));
    match (output, loss) {
        (OutputActivation::Softmax, LossFunction::CrossEntropy) => Ok(TrainingObjective::SoftmaxCrossEntropy),
        (OutputActivation::Softmax, LossFunction::SquaredError) => Ok(TrainingObjective::SoftmaxSquaredError),
        (OutputActivation::Sigmoid, LossFunction::BinaryCrossEntropy) => Ok(TrainingObjective::SigmoidCrossEntropy),
        (OutputActivation::Sigmoid, LossFunction::SquaredError) => Ok(TrainingObjective::SigmoidSquaredError),
        (OutputActivation::Linear, LossFunction::SquaredError) => Ok(TrainingObjective::LinearSquaredError),
        (OutputActivation::Softmax, _) => {
            loss_error("binary_cross_entropy needs sigmoid outputs. With softmax, use cross_entropy or squared_error.")
        }
        (OutputActivation::Sigmoid, _) => {
            loss_error("cross_entropy needs softmax outputs. With sigmoid, use binary_cross_entropy or squared_error.")
        }
        (OutputActivation::Linear, _) => loss_error(
            "Linear outputs take squared_error. cross_entropy needs softmax outputs, and binary_cross_entropy sigmoid ones.",
        ),
    }
}
