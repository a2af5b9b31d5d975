//! Tests the kernels of every instruction set on this CPU against the float64 reference, on seeded random networks.

mod muon;

use kernels::{
    InferenceScratch, InputMatrix, InputSlot, InstructionSet, Network, NetworkShape, TrainerOptions, TrainingTargets,
};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::*;
use crate::config::{
    Activation, HiddenLayer, LossFunction, OutputActivation, TaskKind, WeightInit, build_network_shape,
};
use crate::network::init::create_initial_params;

const ACTIVATIONS: [Activation; 10] = {
    use Activation::*;
    [Relu, Sigmoid, Tanh, LeakyRelu, Prelu, Maxout, Selu, Mish, Gelu, Linear]
};
const HEADS: [(TaskKind, OutputActivation, LossFunction); 6] = [
    (TaskKind::Classification, OutputActivation::Softmax, LossFunction::CrossEntropy),
    (TaskKind::Classification, OutputActivation::Softmax, LossFunction::SquaredError),
    (TaskKind::Classification, OutputActivation::Sigmoid, LossFunction::BinaryCrossEntropy),
    (TaskKind::Multilabel, OutputActivation::Sigmoid, LossFunction::BinaryCrossEntropy),
    (TaskKind::Multilabel, OutputActivation::Sigmoid, LossFunction::SquaredError),
    (TaskKind::Regression, OutputActivation::Linear, LossFunction::SquaredError),
];
/// Layer widths that test the boundary cases of vector, panel, tile and pass sizes.
const WIDTHS: [usize; 16] = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 48, 63, 64, 65, 130];
const BATCH_SIZES: [usize; 12] = [1, 1, 2, 3, 5, 6, 7, 8, 9, 13, 32, 515];

struct NetworkTestCase {
    shape: NetworkShape,
    values: Vec<LayerParams>,
    head: OutputHead,
    inputs: InputMatrix,
    targets: TrainingTargets,
    weights: Vec<f32>,
    rows: Vec<u32>,
}

impl NetworkTestCase {
    /// Creates a random test case from `seed`. Any 60 consecutive seeds cover all combinations of `ACTIVATIONS` and
    /// `HEADS`.
    fn new(seed: usize) -> Self {
        Self::with_unit_counts(seed, &WIDTHS)
    }

    fn with_unit_counts(seed: usize, unit_counts: &[usize]) -> Self {
        let random = &mut create_rng(seed as u64, RngStream::Check, 0);
        let layer = |index: usize| {
            let activation = if index == 0 { ACTIVATIONS[seed % 10] } else { *ACTIVATIONS.choose(random).unwrap() };
            let pieces = (activation == Activation::Maxout).then(|| random.random_range(2..4));
            HiddenLayer {
                units: *unit_counts.choose(random).unwrap(),
                activation,
                dropout: *[0.0, 0.3].choose(random).unwrap(),
                slope: Some(0.2),
                pieces,
                blend: matches!(activation, Activation::Selu | Activation::Mish) && random.random(),
            }
        };
        let hidden: Vec<HiddenLayer> = (0..1 + seed % 3).map(layer).collect();
        let mut slots = vec![InputSlot::Value; *WIDTHS.choose(random).unwrap()];
        slots.extend(seed.is_multiple_of(4).then_some(InputSlot::OneHot(5)));
        let (output_count, batch_size) = (*WIDTHS[1..].choose(random).unwrap(), BATCH_SIZES[seed * 7 % 12]);
        let embedded = seed % 7 < 2;
        slots.splice(
            0..0,
            [InputSlot::Periodic, InputSlot::Lookup(5), InputSlot::Periodic].into_iter().filter(|_| embedded),
        );
        let shape = NetworkShape {
            has_embedding: embedded,
            ..build_network_shape(slots, *[0.0, 0.2].choose(random).unwrap(), &hidden, output_count)
        };
        let mut values = create_initial_params(&shape, &hidden, &WeightInit::default(), 10.0, seed as u64);
        values.iter_mut().for_each(|layer| layer.bias.fill_with(|| random.random_range(-0.5..0.5)));

        let (task, output, loss) = HEADS[seed / 10 % 6];
        let head = OutputHead {
            task,
            output,
            loss,
            targets: Vec::new(),
            classes: Vec::new(),
            positive: None,
            target_scales: Vec::new(),
            baseline: Vec::new(),
            class_weights: Vec::new(),
            non_negative: Vec::new(),
            has_single_output: false,
        };
        let stored = |index: usize| {
            if matches!(shape.slots[index % shape.slots.len()], InputSlot::Value | InputSlot::Periodic) {
                random.random_range(-2.0..2.0)
            } else {
                random.random_range(-1..5) as f32
            }
        };
        let inputs = create_inputs(batch_size, shape.slots.len(), stored);
        let targets = match task {
            TaskKind::Classification => {
                TrainingTargets::Classes((0..batch_size).map(|_| random.random_range(0..output_count as u32)).collect())
            }
            _ => TrainingTargets::Values(create_inputs(batch_size, output_count, |_| random.random())),
        };
        let weights = (0..batch_size).map(|_| random.random_range(0.5..1.5)).collect();
        Self { shape, values, head, inputs, targets, weights, rows: (0..batch_size as u32).rev().collect() }
    }

    fn get_examples(&self) -> TrainingExamples<'_> {
        TrainingExamples { inputs: &self.inputs, targets: &self.targets, weights: Some(&self.weights) }
    }

    fn create_trainer(&self, instruction_set: InstructionSet, bf16: bool, thread_count: usize) -> Trainer {
        let options = TrainerOptions {
            objective: self.head.get_objective(),
            batch_size: self.rows.len(),
            thread_count,
            bf16,
            track_maxima: false,
            muon_momentum: None,
        };
        Trainer::new(Network::new(instruction_set, self.shape.clone(), &self.values), options)
    }

    fn create_reference_network(&self, masks: DropoutMasks) -> ReferenceNetwork<'_> {
        ReferenceNetwork::new(&self.shape, &self.values, &self.inputs, &self.rows, masks)
    }

    fn create_gradient_check<'a>(&'a self, examples: &'a TrainingExamples, bf16: bool) -> GradientCheck<'a> {
        GradientCheck {
            head: &self.head,
            examples,
            rows: &self.rows,
            l2: 0.01,
            epsilon: 1e-4,
            bf16,
            seed: 3,
            budget: 2_000_000,
        }
    }
}

/// Returns each available instruction set with bf16 disabled, and also with bf16 enabled if supported.
fn list_backends() -> Vec<(InstructionSet, bool)> {
    let sets = InstructionSet::list_available_sets();
    sets.iter()
        .map(|&set| (set, false))
        .chain(sets.iter().filter(|set| set.has_bf16()).map(|&set| (set, true)))
        .collect()
}

#[test]
fn logits_and_losses_match_reference_for_any_batch() {
    // A wide layer after a ReLU uses the sparse kernel, which skips zero inputs.
    let wide = (120..1000).filter(|seed| ACTIVATIONS[seed % 10] == Activation::Relu && seed % 3 == 1);
    let seeds = (0..120).chain(wide);
    for (seed, (set, bf16)) in seeds.flat_map(|seed| list_backends().into_iter().map(move |backend| (seed, backend))) {
        let case = if seed < 120 {
            NetworkTestCase::new(seed)
        } else {
            NetworkTestCase::with_unit_counts(seed, &[50, 90, 128, 200, 257])
        };
        let (examples, reference, mut trainer) =
            (case.get_examples(), case.create_reference_network(DropoutMasks::NONE), case.create_trainer(set, bf16, 2));
        let expected = reference
            .compute_objective(
                &case.head,
                &examples,
                &case.rows,
                0.0,
                if bf16 { ForwardMode::Bf16 } else { ForwardMode::Exact },
            )
            .0;
        let loss = trainer.compute_loss(&examples, &case.rows, &mut || true).unwrap();
        assert!(
            (loss - expected).abs() < expected * if bf16 { 1e-3 } else { 1e-5 },
            "seed {seed} on {set:?}: {loss} is not {expected}"
        );

        let (expected, scratch) = (reference.compute_logits(ForwardMode::Exact).0, &mut InferenceScratch::default());
        let (mut batch_logits, mut row_logits) = (vec![0.0; expected.len()], vec![0.0; expected.ncols()]);
        trainer.get_network().compute_logits(&case.inputs, &case.rows, scratch, &mut batch_logits);
        assert!(
            batch_logits
                .iter()
                .zip(&expected)
                .all(|(&actual, expected_logit)| (f64::from(actual) - expected_logit).abs() < 2e-5),
            "seed {seed} on {set:?}"
        );
        for (&row, in_batch) in case.rows.iter().zip(batch_logits.chunks(row_logits.len())).take(16) {
            trainer.get_network().compute_logits(&case.inputs, &[row], scratch, &mut row_logits);
            assert_eq!(row_logits, in_batch, "seed {seed} on {set:?}");
        }
    }
}

/// The kernel is selected from the sparsity of a batch's first rows, so reversing the row order switches from the tile
/// kernel to the sparse kernel.
#[test]
fn sparse_kernel_matches_tile_kernel_bitwise() {
    let random = &mut create_rng(1, RngStream::Check, 0);
    for (width, units) in [(5, 81), (63, 128), (64, 200), (65, 49), (129, 240), (700, 300)] {
        let hidden = [HiddenLayer {
            units,
            activation: Activation::Tanh,
            dropout: 0.0,
            slope: None,
            pieces: None,
            blend: false,
        }];
        let shape = build_network_shape(vec![InputSlot::Value; width], 0.0, &hidden, 3);
        let values = create_initial_params(&shape, &hidden, &WeightInit::default(), 10.0, 1);
        // Rows 0 to 7 are dense. In later rows, the fraction of zeros increases linearly from 0 to 1.
        let get_zero_fraction = |row: usize| (row as f32 - 8.0) / 30.0;
        let value = |index| {
            if random.random::<f32>() < get_zero_fraction(index / width) { 0.0 } else { random.random_range(-2.0..2.0) }
        };
        let (inputs, rows) = (create_inputs(40, width, value), Vec::from_iter(0..40));
        for set in InstructionSet::list_available_sets() {
            let (network, scratch) = (Network::new(set, shape.clone(), &values), &mut InferenceScratch::default());
            let (mut tiled, mut sparse) = (vec![0.0; 120], vec![0.0; 120]);
            network.compute_logits(&inputs, &rows, scratch, &mut tiled);
            network.compute_logits(&inputs, &Vec::from_iter((0..40).rev()), scratch, &mut sparse);
            assert!(tiled.chunks(3).eq(sparse.chunks(3).rev()), "{width} by {units} on {set:?}");
        }
    }
}

#[test]
fn random_networks_pass_gradient_check() {
    for (seed, (set, bf16)) in (0..60).flat_map(|seed| list_backends().into_iter().map(move |backend| (seed, backend)))
    {
        let case = NetworkTestCase::new(seed);
        let result = case
            .create_gradient_check(&case.get_examples(), bf16)
            .run_gradient_check(case.create_trainer(set, bf16, 2), &|_| true)
            .unwrap();
        assert!(result.passed, "seed {seed} on {set:?}, bf16 {bf16}: {result:?}");
    }
}

#[test]
fn gradient_check_detects_one_percent_layer_error() {
    let case = NetworkTestCase::new(2);
    let examples = case.get_examples();
    let check = case.create_gradient_check(&examples, false);
    let correct = check.compute_analytic_gradient(&mut case.create_trainer(
        InstructionSet::detect_best_instruction_set(),
        false,
        1,
    ));
    let passes = |gradient: &[Vec<f64>]| {
        check.compare_gradients(case.create_reference_network(check.get_masks()), gradient, &|_| true).unwrap().passed
    };
    assert!(passes(&correct));
    for layer in 0..correct.len() {
        let mut perturbed = correct.clone();
        perturbed[layer].iter_mut().for_each(|value| *value *= 1.01);
        assert!(!passes(&perturbed));
    }
}

/// A stale transposed or bf16 copy would make the gradient differ from that of a new trainer with the same weights.
#[test]
fn steps_repack_weights_and_are_thread_count_invariant() {
    for (seed, (set, bf16)) in (0..60).flat_map(|seed| list_backends().into_iter().map(move |backend| (seed, backend)))
    {
        let mut case = NetworkTestCase::new(seed);
        let [(values, gradient), on_two_threads] = [1, 2].map(|thread_count| {
            let mut trainer = case.create_trainer(set, bf16, thread_count);
            for key in 0..3 {
                let rule = OptimizerStep::Adam {
                    beta1: 0.9,
                    beta2: 0.99,
                    epsilon: 1e-8,
                    weight_decay: 0.1,
                    corrections: [1.0; 2],
                };
                trainer.run_step(
                    &case.get_examples(),
                    &case.rows,
                    case.rows.len(),
                    &StepParams { rule, learning_rate: 0.01, l2: 0.01, masks: DropoutMasks { key, strength: 1.0 } },
                    &mut || true,
                );
            }
            (
                trainer.get_network().get_params(),
                trainer.compute_gradient(&case.get_examples(), &case.rows, DropoutMasks::NONE),
            )
        });
        assert!(values != case.values && values == on_two_threads.0, "seed {seed} on {set:?}");
        case.values = values;
        assert!(
            gradient
                == case.create_trainer(set, bf16, 1).compute_gradient(
                    &case.get_examples(),
                    &case.rows,
                    DropoutMasks::NONE
                ),
            "seed {seed} on {set:?}"
        );
    }
}

#[test]
fn losses_and_gradients_are_finite_for_large_inputs() {
    for seed in 0..50 {
        let mut case = NetworkTestCase::new(seed);
        case.inputs.get_values_mut().iter_mut().for_each(|value| *value *= 1e15);
        let mut trainer = case.create_trainer(InstructionSet::detect_best_instruction_set(), false, 1);
        assert!(
            trainer.compute_loss(&case.get_examples(), &case.rows, &mut || true).unwrap().is_finite(),
            "seed {seed}"
        );
        assert!(
            trainer
                .compute_gradient(&case.get_examples(), &case.rows, DropoutMasks::NONE)
                .iter()
                .flat_map(flatten_params)
                .all(f64::is_finite),
            "seed {seed}"
        );
    }
}

#[test]
fn dropout_matches_rate_and_is_independent_per_row_and_step() {
    let dropped = |key, row| {
        (0..20_000).map(move |unit| DropoutMasks { key, strength: 1.0 }.compute_factor(0.25, 1, row, unit) == 0.0)
    };
    let compute_fraction = |flags: &mut dyn Iterator<Item = bool>| flags.filter(|&flag| flag).count() as f64 / 20_000.0;
    assert!((compute_fraction(&mut dropped(1, 0)) - 0.25).abs() < 0.01);
    for (key, row) in [(1, 1), (2, 0)] {
        assert!(
            (compute_fraction(&mut dropped(1, 0).zip(dropped(key, row)).map(|(one, other)| one && other)) - 0.0625)
                .abs()
                < 0.006
        );
    }
}

fn create_inputs(row_count: usize, width: usize, mut value: impl FnMut(usize) -> f32) -> InputMatrix {
    let mut inputs = InputMatrix::new_zeroed(row_count, width);
    inputs.get_values_mut().iter_mut().enumerate().for_each(|(index, stored)| *stored = value(index));
    inputs
}
