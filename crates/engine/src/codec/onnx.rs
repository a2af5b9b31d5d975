//! Exports a model to ONNX, including its encoding, ensemble, calibration and threshold.

mod encoding;
mod graph;
mod member;
mod proto;

use prost::Message;
use tables::{ColumnType, DataError, Result, format_excerpt};

use self::graph::{GraphBuilder, GraphValue};
use self::member::InputSlotTensorRef;
use self::proto::{Attribute, BOOL, DOUBLE, Entry, FLOAT, INT64, OperatorSet, STRING, ValueInfo};
use super::tensors::ElementType;
use crate::config::{OutputActivation, TaskKind};
use crate::data::encoding::FeatureEncoder;
use crate::model::Model;
use crate::network::head::{DecisionOptions, DecisionRule};

fn get_element_type(element: ElementType) -> i32 {
    match element {
        ElementType::Float => FLOAT,
        ElementType::Text => STRING,
        ElementType::Bool => BOOL,
    }
}

impl Model {
    pub fn to_onnx(&self, name: &str, decision: &DecisionOptions, dates_as_seconds: bool) -> Result<Vec<u8>> {
        self.check_export_compatibility(dates_as_seconds)?;
        let graph = GraphBuilder::default();
        let (numeric_features, slot_sources) = self.encode_inputs(&graph);
        let (shape, members) = self.create_inference_members();
        let members: Vec<_> = members
            .iter()
            .map(|values| member::build_logits(&graph, numeric_features, &slot_sources, &shape, values))
            .collect();
        let logit_scale = 1.0 / (self.temperature.unwrap_or(1.0) * members.len() as f64);
        let logits = members[0].apply_operator("Sum", &members[1..], Vec::new()) * graph.add_float(logit_scale);
        for (spec, value) in self.get_output_specs().iter().zip(self.build_outputs(
            &graph,
            logits,
            self.head.resolve_decision_rule(decision)?,
        )) {
            graph.add_node("Identity", &[value], Vec::new(), graph.create_value(Some(&spec.name)));
            graph.proto.borrow_mut().output.push(ValueInfo::new_batched_tensor(
                &spec.name,
                get_element_type(spec.element),
                spec.width,
            ));
        }
        let create_entry =
            |key: &str, names: Vec<&str>| Entry { key: key.into(), value: serde_json::Value::from(names).to_string() };
        let outputs = if self.head.task == TaskKind::Classification { "classes" } else { "targets" };
        let model = proto::Model {
            ir_version: 8,
            producer_name: "neurond".into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: Some(proto::Graph { name: name.into(), ..graph.proto.take() }),
            opset_import: [("", 17), ("ai.onnx.ml", 2)]
                .map(|(domain, version)| OperatorSet { domain: domain.into(), version })
                .into(),
            metadata_props: vec![
                create_entry("features", self.encoding.iter_names().collect()),
                create_entry(outputs, self.head.get_output_names().iter().map(String::as_str).collect()),
            ],
        };
        Ok(model.encode_to_vec())
    }

    fn check_export_compatibility(&self, dates_as_seconds: bool) -> Result<()> {
        let reject_column = |name: &str, reason: &str| {
            Err(DataError::new_invalid("not_exportable", format!("The column {} {reason}", format_excerpt(name)))
                .with_column(name))
        };
        let outputs = self.get_output_specs();
        for feature in &self.encoding.features {
            if feature.get_column_type() == ColumnType::Date && !dates_as_seconds {
                let reason = "is a date, and ONNX cannot read dates from text. Add ?dates=seconds for a model that takes float64 seconds since 1970.";
                return reject_column(&feature.name, reason).map_err(|error| error.with_field("dates"));
            }
            if !self.has_matrix_input() && outputs.iter().any(|spec| spec.name == feature.name) {
                return reject_column(
                    &feature.name,
                    "has the name of an output, which ONNX does not allow. Rename it, and train again.",
                );
            }
        }
        Ok(())
    }

    /// Declares the graph inputs. Returns the encoded numeric features and the source of each slot.
    fn encode_inputs<'g>(&self, graph: &'g GraphBuilder) -> (Option<GraphValue<'g>>, Vec<InputSlotTensorRef<'g>>) {
        let features = &self.encoding.features;
        let declare_input = |(spec, feature): (crate::codec::tensors::TensorSpec, &crate::data::encoding::Feature)| {
            let element =
                if feature.get_column_type() == ColumnType::Date { DOUBLE } else { get_element_type(spec.element) };
            graph.proto.borrow_mut().input.push(ValueInfo::new_batched_tensor(&spec.name, element, spec.width));
            (graph.create_value(Some(&spec.name)), element)
        };
        let inputs: Vec<_> = self.get_input_specs().into_iter().zip(features).map(declare_input).collect();
        let numbers: Vec<_> =
            inputs.iter().filter(|(_, element)| *element != STRING).map(|(input, _)| *input).collect();
        let encoders: Vec<_> = features
            .iter()
            .filter_map(|feature| match &feature.kind {
                FeatureEncoder::Number(encoder) => Some((encoder, true)),
                FeatureEncoder::Date(encoder) => Some((encoder, false)),
                FeatureEncoder::Category(_) => None,
            })
            .collect();
        let encoded = (!numbers.is_empty()).then(|| {
            encoding::encode_numeric_features(graph, encoding::concat_columns_as_doubles(graph, &numbers), &encoders)
        });
        let (values, column_indices) = encoded.unzip();
        let mut column_indices = column_indices.into_iter().flatten();
        let slot_sources = features.iter().enumerate().flat_map(|(index, feature)| match &feature.kind {
            FeatureEncoder::Category(category) => {
                vec![InputSlotTensorRef::CategoryIndex(encoding::encode_category_index(inputs[index].0, category))]
            }
            _ => column_indices.next().into_iter().flatten().map(InputSlotTensorRef::Column).collect(),
        });
        (values, slot_sources.collect())
    }

    /// Returns one graph value per model output.
    fn build_outputs<'g>(
        &self,
        graph: &'g GraphBuilder,
        logits: GraphValue<'g>,
        rule: DecisionRule,
    ) -> Vec<GraphValue<'g>> {
        let head = &self.head;
        let predictions = match (head.task, head.output) {
            (TaskKind::Classification, OutputActivation::Sigmoid) => logits
                .apply_unary_operator("Neg")
                .apply_unary_operator("Softplus")
                .apply_unary_operator("Neg")
                .apply_unary_operator("Softmax"),
            (_, OutputActivation::Softmax) => logits.apply_unary_operator("Softmax"),
            (_, OutputActivation::Sigmoid) => logits.apply_unary_operator("Sigmoid"),
            (_, OutputActivation::Linear) => logits,
        };
        let apply_threshold = |probabilities: GraphValue<'g>| {
            probabilities.apply_binary_operator("GreaterOrEqual", graph.add_float(rule.threshold.unwrap_or(0.5)))
        };
        match (head.task, rule.threshold.and(rule.positive)) {
            (TaskKind::Regression, _) => {
                let spreads = graph.add_doubles(head.target_scales.iter().map(|scale| scale.spread));
                let centers = graph.add_doubles(head.target_scales.iter().map(|scale| scale.center));
                let mut values = predictions.cast_to_type(DOUBLE) * spreads + centers;
                if !head.non_negative.is_empty() {
                    let minima = graph.add_doubles((0..head.count_outputs()).map(|output| head.get_minimum(output)));
                    values = values.apply_binary_operator("Max", minima);
                }
                vec![values.cast_to_type(FLOAT)]
            }
            (TaskKind::Multilabel, _) => vec![predictions, apply_threshold(predictions)],
            (TaskKind::Classification, Some(positive)) => {
                let labels =
                    graph.add_strings([1 - positive, positive].map(|class| head.classes[class].clone()).into());
                vec![
                    predictions,
                    labels.apply_binary_operator(
                        "Gather",
                        apply_threshold(predictions.gather_columns([positive])).cast_to_type(INT64).reshape_rows(&[]),
                    ),
                ]
            }
            (TaskKind::Classification, None) => {
                let weights: Vec<f32> = head.class_weights.iter().map(|&weight| weight as f32).collect();
                let weighted = if weights.is_empty() {
                    predictions
                } else {
                    predictions * graph.add_floats(&[weights.len()], &weights)
                };
                let argmax = weighted.apply_operator(
                    "ArgMax",
                    &[],
                    vec![Attribute::from_int("axis", 1), Attribute::from_int("keepdims", 0)],
                );
                vec![predictions, graph.add_strings(head.classes.clone()).apply_binary_operator("Gather", argmax)]
            }
        }
    }
}
