//! Tests Muon's steps against the update rule in float64.

use kernels::{OptimizerStep, StepParams};
use ndarray::Array2;

use super::*;

const MOMENTUM: f64 = 0.8;
const LEARNING_RATE: f64 = 0.02;
const WEIGHT_DECAY: f64 = 0.5;
const L2: f64 = 0.003;

fn to_weight_matrix(layer: &LayerParams) -> Array2<f64> {
    let shape = (layer.bias.len(), layer.weights.len() / layer.bias.len());
    Array2::from_shape_vec(shape, layer.weights.iter().copied().map(f64::from).collect()).unwrap()
}

fn orthogonalize_matrix(matrix: &Array2<f64>) -> Array2<f64> {
    let mut x = matrix / (matrix.mapv(|value| value * value).sum().sqrt() + 1e-7);
    for _ in 0..5 {
        let gram = x.dot(&x.t());
        x = 3.4445 * &x + (-4.775 * &gram + 2.0315 * gram.dot(&gram)).dot(&x);
    }
    x
}

fn create_muon_trainer(case: &NetworkTestCase, set: InstructionSet, bf16: bool, thread_count: usize) -> Trainer {
    let options = TrainerOptions {
        objective: case.head.get_objective(),
        batch_size: case.rows.len(),
        thread_count,
        bf16,
        track_maxima: false,
        muon_momentum: Some(MOMENTUM as f32),
    };
    Trainer::new(Network::new(set, case.shape.clone(), &case.values), options)
}

fn run_step(trainer: &mut Trainer, case: &NetworkTestCase) {
    let rule = OptimizerStep::Adam {
        beta1: 0.9,
        beta2: 0.99,
        epsilon: 1e-8,
        weight_decay: WEIGHT_DECAY as f32,
        corrections: [1.0; 2],
    };
    let step = StepParams { rule, learning_rate: LEARNING_RATE as f32, l2: L2 as f32, masks: DropoutMasks::NONE };
    assert!(trainer.run_step(&case.get_examples(), &case.rows, case.rows.len(), &step, &mut || true));
}

#[test]
fn muon_steps_match_float64_reference() {
    for (seed, (set, bf16)) in (0..60).flat_map(|seed| list_backends().into_iter().map(move |backend| (seed, backend)))
    {
        let case = NetworkTestCase::new(seed);
        let mut trainer = create_muon_trainer(&case, set, bf16, 2);
        let hidden_params = &case.values[..case.shape.layers.len() - 1];
        let mut velocities: Vec<_> = hidden_params.iter().map(|layer| to_weight_matrix(layer) * 0.0).collect();
        for _ in 0..3 {
            let previous_params = trainer.get_network().get_params();
            // A new trainer has no packed copies from earlier steps, so its gradient also checks the repacking.
            let mut gradient_trainer = case.create_trainer(set, bf16, 1);
            gradient_trainer.swap_network(&mut trainer.get_network().with_params(&previous_params));
            let gradients = gradient_trainer.compute_gradient(&case.get_examples(), &case.rows, DropoutMasks::NONE);
            run_step(&mut trainer, &case);
            let actual_params = trainer.get_network().get_params();
            for (index, velocity) in velocities.iter_mut().enumerate() {
                let weights = to_weight_matrix(&previous_params[index]);
                let gradient = to_weight_matrix(&gradients[index]) + L2 * &weights;
                *velocity = MOMENTUM * &*velocity + &gradient;
                let direction = orthogonalize_matrix(&(gradient + MOMENTUM * &*velocity));
                let scale = 0.2 * (weights.nrows().max(weights.ncols()) as f64).sqrt();
                let expected = (1.0 - LEARNING_RATE * WEIGHT_DECAY) * weights - LEARNING_RATE * scale * direction;
                let errors = to_weight_matrix(&actual_params[index]) - expected;
                assert!(errors.iter().all(|error| error.abs() < 2e-5), "seed {seed}, layer {index} on {set:?}");
            }
        }
    }
}

#[test]
fn muon_steps_are_independent_of_thread_count() {
    for (seed, (set, bf16)) in (0..24).flat_map(|seed| list_backends().into_iter().map(move |backend| (seed, backend)))
    {
        let case = NetworkTestCase::new(seed);
        let [single_threaded, multi_threaded] = [1, 3].map(|thread_count| {
            let mut trainer = create_muon_trainer(&case, set, bf16, thread_count);
            (0..3).for_each(|_| run_step(&mut trainer, &case));
            trainer.get_network().get_params()
        });
        assert!(single_threaded == multi_threaded, "seed {seed} on {set:?}");
    }
}
