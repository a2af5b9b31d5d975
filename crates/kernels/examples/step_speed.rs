//! Benchmarks training steps or predictions in isolation, for tuning the kernels.
//!
//!     cargo run --release -p neurond-kernels --example step_speed -- 54-256-256-256-7/256 [OPTION ...]
//!
//! Options: `predict`, `bf16`, `threads=N`, `dropout`, `sgd`, an instruction set (`avx2`), or an activation (`mish`).

use std::time::Instant;

use kernels::*;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let has_option = |option: &str| arguments.iter().any(|argument| argument == option);
    let (sizes, batch) = arguments[0].split_once('/').expect("a shape such as 20-64-3/32");
    let sizes: Vec<usize> = sizes.split('-').map(|size| size.parse().expect("a layer size")).collect();
    let batch_size: usize = batch.parse().expect("a batch size");
    let thread_count =
        arguments.iter().find_map(|argument| argument.strip_prefix("threads=")?.parse().ok()).unwrap_or(1);
    let set = InstructionSet::list_available_sets()
        .into_iter()
        .find(|set| has_option(set.get_name()))
        .unwrap_or_else(InstructionSet::detect_best_instruction_set);
    let activations_by_name = [
        ("sigmoid", Activation::Sigmoid),
        ("selu", Activation::Selu),
        ("mish", Activation::Mish),
        ("gelu", Activation::Gelu),
    ];
    let activation =
        activations_by_name.into_iter().find(|(name, _)| has_option(name)).map_or(Activation::Relu, |(_, kind)| kind);

    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    let dropout = if has_option("dropout") { 0.2 } else { 0.0 };
    let mut layers: Vec<_> =
        sizes[1..].iter().map(|&units| LayerShape { unit_count: units, activation, blend: false, dropout }).collect();
    layers.last_mut().expect("an output layer").activation = Activation::Linear;
    let shape = NetworkShape {
        slots: vec![InputSlot::Value; sizes[0]],
        input_dropout: 0.0,
        layers,
        has_embedding: false,
        learning_rate_factors: None,
    };
    let values: Vec<_> = shape
        .iter_fan_ins()
        .map(|(input_count, layer)| LayerParams {
            weights: (0..input_count * layer.unit_count).map(|_| random() / (input_count as f32).sqrt()).collect(),
            bias: vec![0.0; layer.unit_count],
            slopes: Vec::new(),
        })
        .collect();
    let row_count = 20_000 / batch_size * batch_size;
    let mut inputs = InputMatrix::new_zeroed(row_count, sizes[0]);
    inputs.get_values_mut().fill_with(&mut random);
    let targets = TrainingTargets::Classes((0..row_count).map(|row| (row % shape.count_outputs()) as u32).collect());
    let order: Vec<u32> = (0..row_count).map(|row| (row * 7919 % row_count) as u32).collect();

    if has_option("predict") {
        let (network, mut scratch) = (Network::new(set, shape, &values), InferenceScratch::default());
        let mut logits = vec![0.0; batch_size * network.get_shape().count_outputs()];
        let measure_latency = |rows| {
            let start = Instant::now();
            network.compute_logits(&inputs, rows, &mut scratch, &mut logits);
            start.elapsed()
        };
        let mut times: Vec<_> = order.chunks(batch_size).cycle().take(3000).map(measure_latency).collect();
        times.sort();
        return println!("{}: a median of {:.1?}", arguments.join(" "), times[times.len() / 2]);
    }

    let adam =
        OptimizerStep::Adam { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.0, corrections: [1.0; 2] };
    let (rule, objective) = match has_option("sgd") {
        true => (OptimizerStep::Sgd { momentum: 0.0 }, TrainingObjective::SigmoidSquaredError),
        false => (adam, TrainingObjective::SoftmaxCrossEntropy),
    };
    let options = TrainerOptions {
        objective,
        batch_size,
        thread_count,
        bf16: has_option("bf16"),
        track_maxima: false,
        muon_momentum: None,
    };
    let mut trainer = Trainer::new(Network::new(set, shape, &values), options);
    let examples = TrainingExamples { inputs: &inputs, targets: &targets, weights: None };
    let (start, mut epoch_count) = (Instant::now(), 0);
    while start.elapsed().as_secs_f64() < 1.0 {
        for first_row in (0..row_count).step_by(batch_size) {
            let step = StepParams {
                rule,
                learning_rate: 1e-4,
                l2: 0.0,
                masks: DropoutMasks { key: first_row as u64, strength: 1.0 },
            };
            trainer.run_step(&examples, &order[first_row..], batch_size, &step, &mut || true);
        }
        epoch_count += 1;
    }
    let rows_per_second = (epoch_count * row_count) as f64 / start.elapsed().as_secs_f64();
    let flops_per_row = 6 * sizes.windows(2).map(|pair| pair[0] * pair[1]).sum::<usize>() - 2 * sizes[0] * sizes[1];
    println!(
        "{}: {rows_per_second:.0} rows/s, {:.0} GFLOP/s",
        arguments.join(" "),
        rows_per_second * flops_per_row as f64 / 1e9
    );
}
