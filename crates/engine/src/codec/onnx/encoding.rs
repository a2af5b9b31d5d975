//! Exports a model's feature encoding as ONNX operators, each vectorized over all numeric columns in float64.

use std::f64::consts::TAU;

use tables::{MISSING_MARKERS, PercentRule, VALID_DATE_RANGE, compute_category_key};

use super::graph::{GraphBuilder, GraphValue};
use super::proto::{Attribute, DOUBLE, FLOAT};
use crate::data::encoding::{CategoryEncoder, MAX_INPUT_MAGNITUDE, NumericEncoder};

/// Returns the encoded numeric features, concatenated, and the column indices that belong to each encoder.
/// `raw` has one float64 column per encoder. The flag in `encoders` marks columns that were rounded to float32.
pub(super) fn encode_numeric_features<'g>(
    graph: &'g GraphBuilder,
    raw: GraphValue<'g>,
    encoders: &[(&NumericEncoder, bool)],
) -> (GraphValue<'g>, Vec<Vec<usize>>) {
    let add_per_column =
        |value: &dyn Fn(&NumericEncoder) -> f64| graph.add_doubles(encoders.iter().map(|(encoder, _)| value(encoder)));
    let add_scalar = |value: f64| graph.add_doubles([value]);
    let mut is_missing = raw
        .apply_unary_operator("Abs")
        .apply_binary_operator("Less", add_scalar(f64::INFINITY))
        .apply_unary_operator("Not");
    let markers: Vec<Vec<f64>> = encoders.iter().map(|(encoder, _)| encoder.spelling.get_missing_values()).collect();
    for marker_index in 0..markers.iter().map(Vec::len).max().unwrap_or(0) {
        let marker = |(markers, &(_, is_float32)): (&Vec<f64>, &(&NumericEncoder, bool))| {
            let marker = markers.get(marker_index).copied().unwrap_or(f64::NAN);
            if is_float32 { f64::from(marker as f32) } else { marker }
        };
        is_missing = is_missing.apply_binary_operator(
            "Or",
            raw.apply_binary_operator("Equal", graph.add_doubles(markers.iter().zip(encoders).map(marker))),
        );
    }
    let has_date_limits = |&(encoder, is_float32): &(&NumericEncoder, bool)| !is_float32 && !encoder.spelling.is_legacy;
    if encoders.iter().any(has_date_limits) {
        let get_limits = |column| {
            if has_date_limits(column) {
                [VALID_DATE_RANGE.start, VALID_DATE_RANGE.end.next_down()]
            } else {
                [f64::MIN, f64::MAX]
            }
        };
        is_missing = is_missing.apply_binary_operator(
            "Or",
            is_within_intervals(graph, raw, &encoders.iter().map(get_limits).collect::<Vec<_>>())
                .apply_unary_operator("Not"),
        );
    }
    let raw = convert_percentages(graph, raw, encoders);
    let imputed = is_missing.select_elements(add_per_column(&|encoder| encoder.mean), raw);
    let inverse = add_per_column(&|encoder| if encoder.scale.spread == 0.0 { 0.0 } else { 1.0 / encoder.scale.spread });
    let scaled = ((imputed - add_per_column(&|encoder| encoder.scale.center)) * inverse)
        .apply_binary_operator("Min", add_scalar(MAX_INPUT_MAGNITUDE))
        .apply_binary_operator("Max", add_scalar(-MAX_INPUT_MAGNITUDE));
    let clip_factors = add_per_column(&|encoder| f64::from(encoder.clipped) / 9.0);
    let mut blocks = vec![
        (scaled / (scaled * scaled * clip_factors + add_scalar(1.0)).apply_unary_operator("Sqrt")).cast_to_type(FLOAT),
    ];
    let (mut column_indices, mut end): (Vec<_>, _) =
        ((0..encoders.len()).map(|index| vec![index]).collect(), encoders.len());
    let mut append_column = |index: usize| {
        column_indices[index].push(end);
        end += 1;
    };

    let ranked: Vec<usize> = (0..encoders.len()).filter(|&index| !encoders[index].0.knots.is_empty()).collect();
    if !ranked.is_empty() {
        blocks.push(compute_ranks(
            graph,
            imputed.gather_columns(ranked.clone()),
            &ranked.iter().map(|&index| &encoders[index].0.knots[..]).collect::<Vec<_>>(),
        ));
        ranked.into_iter().for_each(&mut append_column);
    }
    let cycles =
        || (0..encoders.len()).flat_map(|index| encoders[index].0.cycles.iter().map(move |&period| (index, period)));
    if cycles().next().is_some() {
        // Each cycle is repeated, so that one `Sin` operator computes the sine and the cosine: cos(x) = sin(x + π/2).
        let iter_cycles_twice = || cycles().flat_map(|cycle| [cycle; 2]);
        let periods = graph.add_doubles(iter_cycles_twice().map(|(_, period)| period));
        let phases = imputed.gather_columns(iter_cycles_twice().map(|(index, _)| index)).apply_operator(
            "Mod",
            &[periods],
            vec![Attribute::from_int("fmod", 1)],
        ) / periods;
        let sines = ((phases + graph.add_doubles(cycles().flat_map(|_| [0.0, 0.25]))) * add_scalar(TAU))
            .apply_unary_operator("Sin");
        blocks.push(
            is_missing
                .gather_columns(iter_cycles_twice().map(|(index, _)| index))
                .select_elements(add_scalar(0.0), sines)
                .cast_to_type(FLOAT),
        );
        iter_cycles_twice().for_each(|(index, _)| append_column(index));
    }
    let indicator_features: Vec<usize> = (0..encoders.len()).filter(|&index| encoders[index].0.gaps).collect();
    if !indicator_features.is_empty() {
        blocks.push(is_missing.gather_columns(indicator_features.clone()).cast_to_type(FLOAT));
        indicator_features.into_iter().for_each(&mut append_column);
    }
    (graph.concat_columns(&blocks), column_indices)
}

/// Returns a boolean tensor that is true where `values` is within its column's closed interval in `intervals`.
fn is_within_intervals<'g>(graph: &'g GraphBuilder, values: GraphValue<'g>, intervals: &[[f64; 2]]) -> GraphValue<'g> {
    let get_ends = |end: usize| graph.add_doubles(intervals.iter().map(|interval| interval[end]));
    values
        .apply_binary_operator("GreaterOrEqual", get_ends(0))
        .apply_binary_operator("And", values.apply_binary_operator("LessOrEqual", get_ends(1)))
}

/// Applies each column's [`PercentRule`].
fn convert_percentages<'g>(
    graph: &'g GraphBuilder,
    raw: GraphValue<'g>,
    encoders: &[(&NumericEncoder, bool)],
) -> GraphValue<'g> {
    let rules: Vec<Option<PercentRule>> =
        encoders.iter().map(|(encoder, _)| encoder.spelling.get_percent_rule()).collect();
    if rules.iter().all(Option::is_none) {
        return raw;
    }
    let is_in_interval = |get_interval: fn(&PercentRule) -> [f64; 2]| {
        let intervals = rules.iter().map(|rule| rule.as_ref().map_or([f64::MIN, f64::MAX], get_interval));
        is_within_intervals(graph, raw, &intervals.collect::<Vec<_>>())
    };
    let is_large = is_in_interval(|rule| [-rule.max_fraction, rule.max_fraction]).apply_unary_operator("Not");
    let is_percentage = is_in_interval(|rule| rule.fraction_range).apply_unary_operator("Not").apply_binary_operator(
        "And",
        is_in_interval(|rule| rule.percentage_range).apply_binary_operator("Or", is_large),
    );
    is_percentage.select_elements(raw / graph.add_doubles([100.0]), raw)
}

/// Lists common string variants of each category and missing-value marker, because ONNX matches strings exactly.
fn list_string_variants(category: &CategoryEncoder) -> Vec<String> {
    let booleans = ["true", "false", "yes", "no", "y", "n", "t", "f", "1", "0"];
    let fixed = MISSING_MARKERS.into_iter().chain(booleans).chain(["", "NaN", "NA"]);
    let mut variants = Vec::new();
    for text in category.values.iter().chain(&category.spelling.missing).map(String::as_str).chain(fixed) {
        let (key, lower, upper) = (compute_category_key(text).into_owned(), text.to_lowercase(), text.to_uppercase());
        let capitalized = upper.chars().take(1).chain(lower.chars().skip(1)).collect();
        variants.extend(key.parse::<i64>().is_ok().then(|| format!("{key}.0")));
        variants.extend([text.into(), key, lower, upper, capitalized]);
    }
    variants.sort_unstable();
    variants.dedup();
    variants
}

/// A value's rank among `knots` is the sum of its clamped fractional positions in the intervals between adjacent knots.
fn compute_ranks<'g>(graph: &'g GraphBuilder, values: GraphValue<'g>, knots: &[&[f64]]) -> GraphValue<'g> {
    let max_intervals = knots.iter().map(|knots| knots.len() - 1).max().unwrap_or(0);
    let table = |value: &dyn Fn(&[f64]) -> f64| {
        let cells = knots.iter().flat_map(|knots| {
            (0..max_intervals).map(move |interval| knots.get(interval..interval + 2).map_or(0.0, value))
        });
        graph
            .add_doubles(cells)
            .apply_binary_operator("Reshape", graph.add_ints([knots.len() as i64, max_intervals as i64]))
    };
    let fractions =
        (values.reshape_rows(&[knots.len(), 1]) - table(&|pair| pair[0])) * table(&|pair| 1.0 / (pair[1] - pair[0]));
    let rank = fractions
        .apply_binary_operator("Max", graph.add_doubles([0.0]))
        .apply_binary_operator("Min", graph.add_doubles([1.0]))
        .sum_last_axis();
    (rank * graph.add_doubles(knots.iter().map(|knots| 4.0 / (knots.len() - 1) as f64)) - graph.add_doubles([2.0]))
        .cast_to_type(FLOAT)
}

/// Maps each string to its input index in `category`. A string without an input maps to the input count.
pub(super) fn encode_category_index<'g>(strings: GraphValue<'g>, category: &CategoryEncoder) -> GraphValue<'g> {
    let lookup = category.create_lookup();
    let find_input_index = |text: String| {
        let position = category.encode_index(category.find_index(&lookup, &text));
        (position >= 0.0).then_some((text, position as i64))
    };
    let (keys, positions): (Vec<String>, Vec<i64>) =
        list_string_variants(category).into_iter().filter_map(find_input_index).unzip();
    let attributes = vec![
        Attribute::from_strings("keys_strings", keys),
        Attribute::from_ints("values_int64s", positions),
        Attribute::from_int("default_int64", category.count_inputs() as i64),
    ];
    strings.apply_operator("ai.onnx.ml.LabelEncoder", &[], attributes)
}

pub(super) fn concat_columns_as_doubles<'g>(graph: &'g GraphBuilder, columns: &[GraphValue<'g>]) -> GraphValue<'g> {
    graph.concat_columns(&columns.iter().map(|column| column.cast_to_type(DOUBLE)).collect::<Vec<_>>())
}
