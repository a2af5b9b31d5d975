//! The training step, in two parallel phases: the forward and backward passes, partitioned by row, and the parameter
//! update, partitioned by weight block.
//! Muon adds a third round, by layers.

pub(crate) mod backward;
pub(crate) mod loss;
mod muon;
mod orthogonalize;
pub(crate) mod single_row;

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use self::loss::{LossContext, TrainingObjective};
use self::muon::MuonLayer;
use crate::network::batch::{BatchBuffers, PassContext};
use crate::network::dropout::DropoutMasks;
use crate::network::embedding::{self, EmbeddingState};
use crate::network::optimizer::StepParams;
use crate::network::rows::TrainingExamples;
use crate::network::update::{self, GradientUpdateOptions, LayerTrainState, UpdateTask};
use crate::network::{LayerParams, Network, forward, gather};
use crate::simd::{SimdBackend, with_machine};
use crate::threads::tuner::ThreadCountTuner;
use crate::threads::{ThreadPool, count_cores};

/// The maximum row count of a pass, which bounds the working memory. Larger batches are split into multiple passes.
const MAX_PASS_ROWS: usize = 512;
/// The minimum row capacity of the batch buffers. A lower capacity reduces validation throughput.
const MIN_PASS_ROWS: usize = 96;

#[derive(Clone, Copy, Debug)]
pub struct TrainerOptions {
    pub objective: TrainingObjective,
    pub batch_size: usize,
    pub thread_count: usize,
    /// Whether matrix products use bf16 operands. Accumulators, parameters and optimizer moments are always f32.
    pub bf16: bool,
    /// Whether to measure [`StepStats::max_sample_error`] and [`StepStats::max_change`].
    pub track_maxima: bool,
    /// If set, the hidden layers' weights are updated by Muon with this momentum, and not by the step's rule.
    pub muon_momentum: Option<f32>,
}

/// Statistics of the steps since the last [`Trainer::set_stats`].
#[derive(Clone, Copy, Debug, Default)]
pub struct StepStats {
    /// The sum of the rows' weighted losses.
    pub loss: f64,
    pub max_sample_error: f32,
    pub max_change: f32,
}

pub struct Trainer {
    network: Network,
    options: TrainerOptions,
    layer_states: Vec<LayerTrainState>,
    embedding: Option<EmbeddingState>,
    /// One entry per hidden layer, or none if Muon is not used.
    muon_layers: Vec<MuonLayer>,
    batch: BatchBuffers,
    tasks: Vec<UpdateTask>,
    pool: ThreadPool,
    tuner: ThreadCountTuner,
    stats: StepStats,
    max_change: AtomicU32,
    /// Whether the repacked weights in `layer_states` are stale. Set after a single-row step.
    has_stale_weights: bool,
}

/// The output of a pass: the loss, the gradient or an optimizer step.
#[derive(Clone, Copy)]
enum PassMode<'a> {
    Loss,
    Gradient(DropoutMasks),
    Step(&'a StepParams),
}

impl Trainer {
    pub fn new(network: Network, options: TrainerOptions) -> Self {
        assert!(!options.bf16 || network.instruction_set.has_bf16(), "the instruction set has bf16 products");
        Self {
            layer_states: (0..network.layers.len())
                .map(|index| LayerTrainState::new(&network, index, options.bf16))
                .collect(),
            batch: BatchBuffers::new(
                &network,
                options.batch_size.clamp(MIN_PASS_ROWS, MAX_PASS_ROWS),
                true,
                options.bf16,
            ),
            embedding: network.embedding.as_ref().map(EmbeddingState::new),
            muon_layers: (0..network.layers.len() - 1)
                .filter_map(|index| Some(MuonLayer::new(&network, index, options.muon_momentum?)))
                .collect(),
            tasks: UpdateTask::create_update_tasks(&network),
            pool: ThreadPool::new(options.thread_count),
            tuner: ThreadCountTuner::new(options.thread_count.clamp(1, count_cores())),
            stats: StepStats::default(),
            max_change: AtomicU32::new(0),
            has_stale_weights: true,
            network,
            options,
        }
    }

    pub fn get_network(&self) -> &Network {
        &self.network
    }

    /// Exchanges the trained network with `other`, which must have the same shape. The optimizer state is unchanged.
    pub fn swap_network(&mut self, other: &mut Network) {
        let has_same_layout = other.instruction_set.get_name() == self.network.instruction_set.get_name();
        assert!(has_same_layout && other.shape == self.network.shape, "`other` must match the trained network");
        std::mem::swap(&mut self.network, other);
        self.has_stale_weights = true;
    }

    pub fn into_network(self) -> Network {
        self.network
    }

    /// Runs one step on the first `row_count` entries of `order`, and prefetches the later entries. `should_continue`
    /// is called between the passes of a large batch. If the callback returns false, no step is applied and the result
    /// is false.
    pub fn run_step(
        &mut self,
        examples: &TrainingExamples,
        order: &[u32],
        row_count: usize,
        step: &StepParams,
        should_continue: &mut dyn FnMut() -> bool,
    ) -> bool {
        if self.options.batch_size > 1
            || row_count != 1
            || self.options.bf16
            || !self.muon_layers.is_empty()
            || self.network.shape.has_embedding
            || self.network.shape.learning_rate_factors.is_some()
        {
            let start_time = self.tuner.start_step().filter(|_| row_count == self.options.batch_size);
            self.pool.max_threads = self.tuner.thread_count;
            let finished = self.run_batch(examples, order, row_count, PassMode::Step(step), should_continue);
            start_time.into_iter().for_each(|started| self.tuner.finish_step(started));
            return finished;
        }
        self.check_examples(examples, &order[..1]);
        let pass = PassContext {
            layer_states: &self.layer_states,
            is_training: true,
            masks: step.masks,
            row_count,
            ..PassContext::new_inference(&self.network, &self.batch, examples.inputs, order)
        };
        let loss_context = LossContext {
            objective: self.options.objective,
            examples,
            inverse_batch_size: 1.0,
            tracks_sample_errors: self.options.track_maxima,
        };
        let max_change = self.options.track_maxima.then_some(&self.max_change);
        // SAFETY: the row is in bounds, and `batch` was allocated for this network.
        with_machine!(self.network.instruction_set, backend => unsafe { single_row::run_step(backend, &pass, &loss_context, step, max_change) });
        self.has_stale_weights = true;
        self.accumulate_stats(1);
        true
    }

    /// Returns the mean weighted loss of `rows`, without dropout, or `None` if `should_continue` returned false.
    pub fn compute_loss(
        &mut self,
        examples: &TrainingExamples,
        rows: &[u32],
        should_continue: &mut dyn FnMut() -> bool,
    ) -> Option<f64> {
        let previous_stats = std::mem::take(&mut self.stats);
        self.pool.max_threads = self.options.thread_count;
        let finished = self.run_batch(examples, rows, rows.len(), PassMode::Loss, should_continue);
        let total = std::mem::replace(&mut self.stats, previous_stats).loss;
        finished.then_some(total / rows.len() as f64)
    }

    /// Returns the gradient of the mean weighted loss of `rows`, using the same kernels as a step.
    pub fn compute_gradient(
        &mut self,
        examples: &TrainingExamples,
        rows: &[u32],
        masks: DropoutMasks,
    ) -> Vec<LayerParams> {
        let previous_stats = self.stats;
        self.run_batch(examples, rows, rows.len(), PassMode::Gradient(masks), &mut || true);
        self.stats = previous_stats;
        // SAFETY: gradients have the layout of the parameters, and the thread pool is idle.
        unsafe {
            self.network.unpack_params(
                self.layer_states
                    .iter()
                    .map(|state| &state.gradient)
                    .chain(self.embedding.iter().map(|state| &state.gradient)),
            )
        }
    }

    pub fn get_stats(&self) -> StepStats {
        StepStats { max_change: f32::from_bits(self.max_change.load(Ordering::Relaxed)), ..self.stats }
    }

    pub fn set_stats(&mut self, stats: StepStats) {
        (self.stats, self.max_change) = (stats, stats.max_change.to_bits().into());
    }

    /// Returns the optimiser's first moment (`index` 0) or second moment (`index` 1).
    pub fn get_moment(&self, index: usize) -> Vec<LayerParams> {
        let layers = self.layer_states.iter().map(|state| &state.moments[index]);
        // SAFETY: moments have the layout of the parameters, and the thread pool is idle.
        unsafe { self.network.unpack_params(layers.chain(self.embedding.iter().map(|state| &state.moments[index]))) }
    }

    pub fn set_moment(&mut self, index: usize, values: &[LayerParams]) {
        let mut packed = self.network.with_params(values);
        let layers = self.layer_states.iter_mut().map(|state| &mut state.moments[index]);
        let moments = layers.chain(self.embedding.iter_mut().map(|state| &mut state.moments[index]));
        moments.zip(packed.iter_matrices_mut()).for_each(|(moment, packed)| std::mem::swap(moment, packed));
    }

    #[inline]
    fn check_examples(&self, examples: &TrainingExamples, rows: &[u32]) {
        examples.check_bounds(self.network.shape.slots.len(), self.network.shape.count_outputs(), rows);
    }

    #[inline]
    fn accumulate_stats(&mut self, row_count: usize) {
        // SAFETY: the thread pool is idle.
        for &[loss, error] in &unsafe { self.batch.scores.as_words() }.as_chunks().0[..row_count] {
            self.stats.loss += f64::from(loss);
            if error > self.stats.max_sample_error {
                self.stats.max_sample_error = error;
            }
        }
    }

    fn run_batch(
        &mut self,
        examples: &TrainingExamples,
        order: &[u32],
        row_count: usize,
        mode: PassMode,
        should_continue: &mut dyn FnMut() -> bool,
    ) -> bool {
        self.check_examples(examples, &order[..row_count]);
        let loss_context = LossContext {
            objective: self.options.objective,
            examples,
            inverse_batch_size: 1.0 / row_count as f32,
            tracks_sample_errors: self.options.track_maxima,
        };
        // Split the batch evenly, so that every pass has enough rows to utilize all threads.
        let pass_size = row_count.div_ceil(row_count.div_ceil(self.batch.capacity).max(1)).next_multiple_of(2).max(2);
        let previous_stats = self.stats;
        for first_row in (0..row_count).step_by(pass_size) {
            if first_row > 0 && !should_continue() {
                self.stats = previous_stats;
                return false;
            }
            let row_range = first_row..row_count.min(first_row + pass_size);
            let is_last = row_range.end == row_count;
            with_machine!(self.network.instruction_set, self.options.bf16, backend => self.run_pass(backend, &loss_context, order, row_range.clone(), mode, is_last));
            self.accumulate_stats(row_range.len());
        }
        true
    }

    fn run_pass<M: SimdBackend>(
        &mut self,
        backend: M,
        loss_context: &LossContext,
        order: &[u32],
        row_range: Range<usize>,
        mode: PassMode,
        is_last: bool,
    ) {
        let (masks, step) = match mode {
            PassMode::Loss => (DropoutMasks::NONE, None),
            PassMode::Gradient(masks) => (masks, None),
            PassMode::Step(step) => (step.masks, is_last.then_some(step)),
        };
        let training = !matches!(mode, PassMode::Loss);
        let Self { network, layer_states, embedding, muon_layers, batch, tasks, pool, .. } = self;
        let embedding = network.embedding.as_ref().zip(embedding.as_ref());
        let (row_count, inputs) = (row_range.len(), loss_context.examples.inputs);
        let pass = PassContext {
            network,
            layer_states,
            batch,
            order: &order[row_range.start..],
            row_count,
            inputs,
            is_training: training,
            masks,
            first_row: row_range.start,
        };
        let rows_per_task = row_count.div_ceil(pool.get_thread_count()).next_multiple_of(2);
        // SAFETY: the rows are in bounds and fit the batch. In each round, tasks write to disjoint rows or disjoint
        // weights, and read only their own writes or those of an earlier round.
        unsafe {
            if std::mem::take(&mut self.has_stale_weights) {
                pool.run_tasks(tasks.len(), &|task| {
                    update::repack_weights(backend, network, layer_states, tasks[task])
                });
            }
            pool.run_tasks(row_count.div_ceil(rows_per_task), &|task| {
                let task_rows = task * rows_per_task..row_count.min((task + 1) * rows_per_task);
                gather::gather_rows(backend, &pass, task_rows.clone());
                forward::run_forward_pass(backend, &pass, task_rows.clone());
                loss::compute_losses(backend, &pass, loss_context, task_rows.clone());
                if training {
                    backward::run_backward_pass(backend, &pass, task_rows);
                }
            });
            if training {
                let max_change = self.options.track_maxima.then_some(&self.max_change);
                let sink = GradientUpdateOptions {
                    accumulates: row_range.start > 0,
                    step,
                    max_change,
                    deferred_layer_count: muon_layers.len(),
                };
                // The embedding update is one long task, so it is scheduled first.
                pool.run_tasks(tasks.len() + 1, &|task| match (task, embedding) {
                    (0, Some((embedding, state))) => {
                        embedding::update_embedding(backend, &pass, embedding, state, sink)
                    }
                    (0, None) => {}
                    _ => update::run_update_task(backend, &pass, tasks[task - 1], tasks.get(task), row_count, sink),
                });
                if let Some(step) = step.filter(|_| !muon_layers.is_empty()) {
                    pool.run_tasks(muon_layers.len(), &|index| {
                        with_machine!(network.instruction_set, f32_backend => {
                            muon_layers[index].update_weights(f32_backend, network, &layer_states[index], step, max_change)
                        });
                        for &task in tasks.iter().filter(|task| task.layer_index == index) {
                            update::repack_weights(backend, network, layer_states, task);
                        }
                    });
                }
            }
        }
    }
}
