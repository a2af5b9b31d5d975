//! Resolves the defaults of a request's unset fields, and rejects invalid combinations.

use kernels::{InputSlot, NetworkShape};
use tables::{DataError, Result};

use super::automatic::{self, ModelCapacity};
use super::plan::JobContext;
use crate::config::request::ColumnNames;
use crate::config::*;

/// The minimum batch size and parameter count at which bf16 products save more time than the conversion costs.
const MIN_BF16_BATCH: usize = 16;
const MIN_BF16_PARAMETERS: usize = 2048;
/// The minimum forward-pass multiply-add count per thread that amortizes two synchronizations per step.
const PRODUCTS_PER_THREAD: usize = 200_000;

/// The properties of the data that the settings depend on.
pub(crate) struct DataSummary<'a> {
    /// The default size of an automatic network for this table.
    pub capacity: ModelCapacity,
    pub targets: &'a [String],
    pub task: TaskKind,
    pub output_count: usize,
    /// An upper bound on the input count of the encoding.
    pub max_input_count: usize,
    pub feature_count: usize,
    /// Whether the features are pixels, or at least 64 numeric columns on a common scale.
    pub is_uniform: bool,
    /// The ensemble size, or `None` for an explicit network.
    pub member_count: Option<usize>,
    pub training_row_count: usize,
    pub has_validation: bool,
    pub split: SplitSettings,
    pub refit: bool,
    pub copy_fraction: f64,
    pub has_two_classes: bool,
    pub ignore: Vec<String>,
}

pub(crate) fn has_explicit_weights(request: &JobRequest, context: &JobContext) -> bool {
    request.init.as_ref().or(context.definition.init.as_ref()).is_some_and(|init| init.kind == InitKind::Given)
}

/// Whether a classifier of two classes starts from an output layer with one unit.
fn has_single_output(request: &JobRequest, context: &JobContext) -> bool {
    if let Some(warm_start) = &context.warm_start {
        return warm_start.model.head.has_single_output;
    }
    let layers = request.init.as_ref().or(context.definition.init.as_ref()).and_then(|init| init.layers.as_ref());
    layers.and_then(|layers| layers.last()).is_some_and(|output_layer| output_layer.weights.len() == 1)
}

pub(crate) fn is_automatic_network(request: &JobRequest, context: &JobContext) -> bool {
    let unspecified =
        request.hidden.is_none() && context.definition.hidden.is_none() && !has_explicit_weights(request, context);
    request.automatic.unwrap_or_else(|| {
        context.warm_start.as_ref().map_or(unspecified, |warm_start| warm_start.model.is_automatic())
    })
}

pub(crate) fn resolve_settings(
    request: &JobRequest,
    context: &JobContext,
    summary: DataSummary,
) -> Result<TrainSettings> {
    let (definition, limits) = (&context.definition, &context.limits);
    let automatic = summary.member_count.is_some();
    let filled = automatic.then(|| automatic::apply_defaults(request, &summary, context));
    let request = filled.as_ref().unwrap_or(request);
    let warm_start = context.warm_start.as_ref().map(|warm_start| &*warm_start.model);
    let hidden = resolve_hidden_layers(request, context)?;
    let has_single_output = summary.has_two_classes && has_single_output(request, context);
    let (output, loss) = resolve_output_and_loss(request, context, summary.task, has_single_output)?;
    reject_inapplicable_field(
        warm_start.is_some() && request.init.is_some(),
        "init",
        "training from scratch, not to fine-tuning `from` a model",
    )?;
    reject_inapplicable_field(
        warm_start.is_some() && request.scaling.is_some(),
        "scaling",
        "training from scratch: a fine-tuned model keeps its encoding",
    )?;
    reject_inapplicable_field(
        !automatic && request.members.is_some_and(|members| members != 1),
        "members",
        "an automatic network",
    )?;
    reject_inapplicable_field(
        request.class_weight.is_some() && summary.task != TaskKind::Classification,
        "class_weight",
        "classification",
    )?;
    let init = request.init.as_ref().or(definition.init.as_ref()).cloned();
    let init = init
        .unwrap_or(WeightInit {
            kind: if automatic && !summary.is_uniform { InitKind::OnData } else { InitKind::ByActivation },
            ..WeightInit::default()
        })
        .into_validated_weight_init()?;
    let init = warm_start.is_none().then_some(init);
    let has_explicit_weights = init.as_ref().is_some_and(|init| init.kind == InitKind::Given);
    let embeddings = warm_start.map_or(request.embeddings == Some(true), |model| model.encoding.embedded);
    reject_inapplicable_field(
        request.embeddings.is_some_and(|requested| requested != embeddings) || (embeddings && has_explicit_weights),
        "embeddings",
        "training from random weights",
    )?;
    let input_dropout = ValueBounds::BelowOne.check_value(
        "input_dropout",
        request
            .input_dropout
            .or(context.warm_start.as_ref().and_then(|warm_start| warm_start.settings.as_ref()?.input_dropout))
            .or(definition.input_dropout)
            .unwrap_or(0.0),
    )?;
    let shape = build_network_shape(
        vec![InputSlot::OneHot(summary.max_input_count)],
        input_dropout,
        &hidden,
        summary.output_count,
    );
    limits.check_parameter_count(&shape, summary.member_count.unwrap_or(1))?;

    let epochs = check_minimum(1, "epochs", request.epochs.unwrap_or(100))?;
    if epochs > limits.max_epochs {
        return Err(DataError::new_over_limit("epochs", limits.max_epochs, "max-epochs").with_field("epochs"));
    }
    let batch_size = request.batch_size.unwrap_or_else(|| select_default_batch_size(summary.training_row_count));
    let batch_row_count = batch_size.resolve_row_count(summary.training_row_count);
    let scaling = warm_start.is_none().then(|| {
        request.scaling.unwrap_or(if has_explicit_weights { ScalingMethod::None } else { ScalingMethod::Standard })
    });
    let scaled = warm_start.map_or(scaling != Some(ScalingMethod::None), |model| model.encoding.is_scaled());
    let (stop, keep) = resolve_stopping_and_epoch_selection(request, summary.has_validation)?;
    let requested =
        request.precision.unwrap_or(if has_explicit_weights { FloatPrecision::F32 } else { FloatPrecision::Auto });
    let threads = request.threads.unwrap_or_else(|| {
        (shape.count_parameters() * batch_row_count.min(512) / PRODUCTS_PER_THREAD).min(batch_row_count / 4).max(1)
    });
    let optimizer = request.optimizer.unwrap_or_default().resolve_optimizer()?;
    Ok(TrainSettings {
        dataset: request.dataset.clone(),
        target: if let [name] = summary.targets {
            ColumnNames::One(name.clone())
        } else {
            ColumnNames::Many(summary.targets.to_vec())
        },
        task: summary.task,
        ignore: summary.ignore,
        automatic,
        anneals_regularization: automatic && optimizer.get_muon_momentum().is_none(),
        schedules_by_time: automatic,
        has_single_output,
        copy_fraction: if automatic { summary.copy_fraction } else { 0.0 },
        members: summary.member_count,
        embeddings,
        hidden,
        output,
        input_dropout,
        init,
        from: request.from.clone(),
        epochs,
        batch_size,
        optimizer,
        schedule: request.schedule.unwrap_or(LearningRateSchedule::Constant),
        loss,
        l2: ValueBounds::NotNegative.check_value("l2", request.l2.unwrap_or(0.0))?,
        split: summary.split,
        refit: summary.refit,
        scaling,
        weight_averaging: request.weight_averaging.unwrap_or(false),
        shuffle: request.shuffle.unwrap_or(!has_explicit_weights),
        stop,
        keep,
        class_weight: request.class_weight.clone(),
        weight: request.weight.clone(),
        seed: request.seed.unwrap_or(0),
        threads: check_minimum(1, "threads", threads)?.min(limits.max_threads),
        precision: resolve_precision(requested, context, &shape, batch_row_count, scaled)?,
        expected_loss: request
            .expected_loss
            .map(|loss| ValueBounds::NotNegative.check_value("expected_loss", loss))
            .transpose()?,
    })
}

fn resolve_hidden_layers(request: &JobRequest, context: &JobContext) -> Result<Vec<HiddenLayer>> {
    let warm_start = context.warm_start.as_ref().map(|warm_start| &warm_start.model.hidden);
    let create_missing_error = || {
        DataError::new_invalid("missing_field", "A network that is not automatic needs `hidden`.").with_field("hidden")
    };
    let hidden = request
        .hidden
        .as_ref()
        .or(warm_start)
        .or(context.definition.hidden.as_ref())
        .ok_or_else(create_missing_error)?;
    let hidden = HiddenLayer::validate_layers(hidden, &context.limits)?;
    let get_architecture = |layers: &[HiddenLayer]| {
        layers.iter().map(|layer| (layer.units, layer.activation, layer.pieces, layer.blend)).collect::<Vec<_>>()
    };
    if warm_start.is_some_and(|warm_start| get_architecture(warm_start) != get_architecture(&hidden)) {
        return Err(DataError::new_invalid_value(
            "hidden",
            "A fine-tuned model keeps its units and activations. Leave `hidden` out, or change only its dropout.",
        ));
    }
    Ok(hidden)
}

fn resolve_output_and_loss(
    request: &JobRequest,
    context: &JobContext,
    task: TaskKind,
    has_single_output: bool,
) -> Result<(OutputActivation, LossFunction)> {
    let warm_start = context.warm_start.as_ref().map(|warm_start| &warm_start.model.head);
    let output =
        request.output.or(warm_start.map(|head| head.output)).or(context.definition.output).unwrap_or(match task {
            TaskKind::Classification if has_single_output => OutputActivation::Sigmoid,
            TaskKind::Classification => OutputActivation::Softmax,
            TaskKind::Multilabel => OutputActivation::Sigmoid,
            TaskKind::Regression => OutputActivation::Linear,
        });
    if warm_start.is_some_and(|head| head.output != output) {
        return Err(DataError::new_invalid_value("output", "A fine-tuned model keeps its output. Leave `output` out."));
    }
    if has_single_output && output == OutputActivation::Softmax {
        let detail =
            "A softmax needs 2 rows in the last of `init.layers`. For one output unit, set `output` to sigmoid.";
        return Err(DataError::new_invalid_value("output", detail));
    }
    let loss = request.loss.or(warm_start.map(|head| head.loss)).unwrap_or(match output {
        OutputActivation::Softmax => LossFunction::CrossEntropy,
        OutputActivation::Sigmoid => LossFunction::BinaryCrossEntropy,
        OutputActivation::Linear => LossFunction::SquaredError,
    });
    crate::config::objective::resolve_objective(task, output, loss).map(|_| (output, loss))
}

fn resolve_stopping_and_epoch_selection(
    request: &JobRequest,
    has_validation: bool,
) -> Result<(StoppingCriteria, EpochSelection)> {
    let stop = request.stop.unwrap_or_default();
    check_minimum(1, "stop.patience", stop.patience.unwrap_or(1))?;
    for (name, value) in [
        ("max_sample_error", stop.max_sample_error),
        ("max_weight_change", stop.max_weight_change),
        ("seconds", stop.seconds),
        ("relative_patience", stop.relative_patience),
    ] {
        ValueBounds::Positive.check_value(&format!("stop.{name}"), value.unwrap_or(1.0))?;
    }
    reject_inapplicable_field(
        stop.relative_patience.is_some() && stop.patience.is_none(),
        "stop.relative_patience",
        "a run with `stop.patience`",
    )?;
    for (field, needs_validation) in
        [("stop.patience", stop.patience.is_some()), ("keep", request.keep == Some(EpochSelection::Best))]
    {
        if needs_validation && !has_validation {
            return Err(DataError::new_invalid_value(
                field,
                format!(
                    "`{field}` needs validation rows, and the split leaves none. It needs a `split.validation` share, and enough rows that no earlier model has trained on."
                ),
            ));
        }
    }
    Ok((stop, request.keep.unwrap_or(if has_validation { EpochSelection::Best } else { EpochSelection::Last })))
}

/// Returns a default batch size that increases with `row_count`, so that small tables have enough steps per epoch.
fn select_default_batch_size(row_count: usize) -> BatchSize {
    BatchSize::Rows(match row_count {
        0..512 => (row_count / 32).next_power_of_two(),
        512..4096 => 32,
        4096..16_384 => 64,
        16_384..131_072 => 128,
        _ => 256,
    })
}

fn resolve_precision(
    requested: FloatPrecision,
    context: &JobContext,
    shape: &NetworkShape,
    batch_size: usize,
    is_scaled: bool,
) -> Result<FloatPrecision> {
    let available = context.instructions.has_bf16();
    // bf16 has 8 significand bits, so unscaled inputs such as 2019 and 2020 round to the same value.
    let is_beneficial = available
        && is_scaled
        && batch_size >= MIN_BF16_BATCH
        && shape.count_parameters() >= MIN_BF16_PARAMETERS
        && shape.layers.len() > 1;
    match requested {
        FloatPrecision::Bf16 if !available => {
            Err(DataError::new_invalid_value("precision", "This server's CPU has no bf16 products. Use f32 or auto."))
        }
        FloatPrecision::Auto => Ok(if is_beneficial { FloatPrecision::Bf16 } else { FloatPrecision::F32 }),
        exact => Ok(exact),
    }
}
