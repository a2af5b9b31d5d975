//! Exports one ensemble member as ONNX operators that compute its logits from the encoded columns.

use std::f32::consts::TAU;

use kernels::{
    Activation, FREQUENCY_COUNT, InputSlot, LOOKUP_WIDTH, LayerParams, LayerShape, NetworkShape, PERIODIC_WIDTH,
};

use super::graph::{GraphBuilder, GraphValue};
use super::proto::{Attribute, FLOAT};

/// A reference to the ONNX graph tensor or column that contains the encoded value of an `InputSlot`.
#[derive(Clone, Copy)]
pub(super) enum InputSlotTensorRef<'g> {
    /// A column index in the encoded numeric features.
    Column(usize),
    CategoryIndex(GraphValue<'g>),
}

/// The first layer's input tensors in computation order, and the network input index of each tensor column.
#[derive(Default)]
struct InputColumns<'g> {
    blocks: Vec<GraphValue<'g>>,
    inputs: Vec<usize>,
}

pub(super) fn build_logits<'g>(
    graph: &'g GraphBuilder,
    numeric_features: Option<GraphValue<'g>>,
    slot_sources: &[InputSlotTensorRef<'g>],
    shape: &NetworkShape,
    values: &[LayerParams],
) -> GraphValue<'g> {
    let embedding = values.get(shape.layers.len());
    let InputColumns { blocks, inputs } = expand_slots(
        graph,
        numeric_features,
        slot_sources,
        shape,
        embedding.map_or(&[], |embedding| &embedding.weights),
    );
    // The first layer's weights are permuted to the order of `inputs` and multiplied by the embedding's scales.
    let scale = |input: usize| embedding.map_or(1.0, |embedding| embedding.bias[input]);
    let reorder = |row: &[f32]| inputs.iter().map(|&input| row[input] * scale(input)).collect::<Vec<_>>();
    let first_weights: Vec<f32> = values[0].weights.chunks(inputs.len()).flat_map(reorder).collect();
    let apply_layer = |layer_input: GraphValue<'g>,
                       (index, (apply_layer, values)): (usize, (&LayerShape, &LayerParams))| {
        let (weights, row_count) = (if index == 0 { &first_weights } else { &values.weights }, values.bias.len());
        let parameters = [
            graph.add_floats(&[row_count, weights.len() / row_count], weights),
            graph.add_floats(&[row_count], &values.bias),
        ];
        apply_activation(
            graph,
            layer_input.apply_operator("Gemm", &parameters, vec![Attribute::from_int("transB", 1)]),
            apply_layer,
            &values.slopes,
        )
    };
    shape.layers.iter().zip(values).enumerate().fold(graph.concat_columns(&blocks), apply_layer)
}

fn expand_slots<'g>(
    graph: &'g GraphBuilder,
    numeric_features: Option<GraphValue<'g>>,
    slot_sources: &[InputSlotTensorRef<'g>],
    shape: &NetworkShape,
    mut parameters: &[f32],
) -> InputColumns<'g> {
    let (mut columns, mut numeric_slots, mut periodic, mut input) =
        (InputColumns::default(), Vec::new(), Vec::new(), 0);
    for (&slot, &slot_source) in shape.slots.iter().zip(slot_sources) {
        let slot_parameters = parameters.split_off(..slot.count_parameters()).unwrap_or_default();
        match slot_source {
            InputSlotTensorRef::Column(column) => {
                numeric_slots.push((column, input));
                periodic.extend((slot == InputSlot::Periodic).then_some((column, input, slot_parameters)));
            }
            InputSlotTensorRef::CategoryIndex(position) => {
                columns.blocks.push(match slot {
                    InputSlot::Lookup(count) => {
                        let table = graph
                            .add_floats(&[count + 1, LOOKUP_WIDTH], &[slot_parameters, &[0.0; LOOKUP_WIDTH]].concat());
                        table.apply_binary_operator("Gather", position).reshape_rows(&[LOOKUP_WIDTH])
                    }
                    _ => position
                        .apply_binary_operator("Equal", graph.add_ints(0..slot.count_inputs() as i64))
                        .cast_to_type(FLOAT),
                });
                columns.inputs.extend(input..input + slot.count_inputs());
            }
        }
        input += slot.count_inputs();
    }
    let Some(numeric_features) = numeric_features else { return columns };
    columns.blocks.push(numeric_features.gather_columns(numeric_slots.iter().map(|&(column, _)| column)));
    columns.inputs.extend(numeric_slots.iter().map(|&(_, input)| input));
    if !periodic.is_empty() {
        let periodic_count = periodic.len();
        let add_parameters = |dims: &[usize], start: usize, factor: f32| {
            let length: usize = dims[1..].iter().product();
            let values = periodic
                .iter()
                .flat_map(|(_, _, slot_parameters)| &slot_parameters[start..][..length])
                .map(|value| value * factor);
            graph.add_floats(dims, &values.collect::<Vec<_>>())
        };
        let numbers = numeric_features
            .gather_columns(periodic.iter().map(|&(column, ..)| column))
            .reshape_rows(&[periodic_count, 1]);
        let cosines = (numbers * add_parameters(&[periodic_count, FREQUENCY_COUNT], 0, TAU)
            + add_parameters(&[periodic_count, FREQUENCY_COUNT], FREQUENCY_COUNT, 1.0))
        .apply_unary_operator("Cos");
        let products = cosines.reshape_rows(&[periodic_count, 1, FREQUENCY_COUNT])
            * add_parameters(&[periodic_count, PERIODIC_WIDTH, FREQUENCY_COUNT], 2 * FREQUENCY_COUNT, 1.0);
        let projected = products
            .reshape_rows(&[periodic_count * PERIODIC_WIDTH, FREQUENCY_COUNT])
            .sum_last_axis()
            .reshape_rows(&[periodic_count, PERIODIC_WIDTH])
            + add_parameters(&[periodic_count, PERIODIC_WIDTH], (2 + PERIODIC_WIDTH) * FREQUENCY_COUNT, 1.0);
        columns.blocks.push(projected.reshape_rows(&[periodic_count * PERIODIC_WIDTH]));
        columns.inputs.extend(periodic.iter().flat_map(|&(_, input, _)| input + 1..=input + PERIODIC_WIDTH));
    }
    columns
}

fn apply_activation<'g>(
    graph: &'g GraphBuilder,
    pre_activations: GraphValue<'g>,
    layer: &LayerShape,
    slopes: &[f32],
) -> GraphValue<'g> {
    let slopes = || graph.add_floats(&[slopes.len()], slopes);
    let outputs = match layer.activation {
        Activation::Linear => pre_activations,
        Activation::Relu => pre_activations.apply_unary_operator("Relu"),
        Activation::Sigmoid => pre_activations.apply_unary_operator("Sigmoid"),
        Activation::Tanh => pre_activations.apply_unary_operator("Tanh"),
        Activation::Selu => pre_activations.apply_unary_operator("Selu"),
        Activation::LeakyRelu { slope } => {
            pre_activations.apply_operator("LeakyRelu", &[], vec![Attribute::from_float("alpha", slope)])
        }
        Activation::Prelu => pre_activations.apply_binary_operator("PRelu", slopes()),
        Activation::Mish => {
            pre_activations * pre_activations.apply_unary_operator("Softplus").apply_unary_operator("Tanh")
        }
        Activation::Gelu => {
            pre_activations
                * graph.add_float(0.5)
                * ((pre_activations / graph.add_float(std::f64::consts::SQRT_2)).apply_unary_operator("Erf")
                    + graph.add_float(1.0))
        }
        Activation::Maxout { pieces } => {
            let reduce_attributes = vec![Attribute::from_ints("axes", vec![2]), Attribute::from_int("keepdims", 0)];
            pre_activations.reshape_rows(&[layer.unit_count, pieces]).apply_operator(
                "ReduceMax",
                &[],
                reduce_attributes,
            )
        }
    };
    if layer.blend { pre_activations + slopes() * (outputs - pre_activations) } else { outputs }
}
