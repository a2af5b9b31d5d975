//! Encodes the raw values of a row as network inputs. A model stores one encoding, which applies to every input row.

mod category;
mod feature;
mod lookup;
mod numeric;
mod scale;
mod warnings;

use std::sync::Arc;

use kernels::{InputMatrix, InputSlot, NetworkShape};
use tables::{Column, ColumnValues, DataError, ImageSpec, Result, Table, Warning, format_excerpt};

pub(crate) use self::category::{CategoryEncoder, sort_labels};
pub(crate) use self::feature::{Feature, FeatureEncoder};
pub(crate) use self::lookup::LabelLookup;
pub(crate) use self::numeric::{MAX_EDGES, MAX_INPUT_MAGNITUDE, NumericEncoder};
pub(crate) use self::scale::{ScaleParams, compute_correlation, compute_mean};
pub(crate) use self::warnings::InputWarningCollector;
use crate::config::{HiddenLayer, ScalingMethod, build_network_shape};

/// The maximum column count per encoding group, sized to one cache line per row. `GROUP_BYTES` also limits a group.
const GROUP_COLUMNS: usize = 16;
const GROUP_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub(crate) struct FeatureEncoding {
    pub features: Vec<Feature>,
    /// The image preprocessing settings, if the features are pixels.
    pub image: Option<ImageSpec>,
    /// Whether the network embeds numeric features and high-cardinality categorical features.
    pub embedded: bool,
}

/// A callback that is invoked for each loaded column. An error from the callback aborts the fit.
pub(crate) type ColumnInspector<'a> = &'a mut dyn FnMut(&Column, &ColumnValues) -> Result<()>;

impl FeatureEncoding {
    /// Fits the feature encoders using only the table rows whose indices are in `rows`.
    pub fn fit_table(
        table: &Table,
        columns: &[usize],
        rows: &[u32],
        scaling: ScalingMethod,
        inspect: ColumnInspector,
    ) -> Result<Self> {
        let fit_feature = |&index: &usize| {
            let (column, values) = (&table.columns[index], table.load_values(index)?);
            inspect(column, &values)?;
            Ok(Feature::fit_column(column, &values, rows, scaling))
        };
        let mut features: Vec<Feature> = columns.iter().map(fit_feature).collect::<Result<_>>()?;
        if scaling == ScalingMethod::Shared {
            let mut scales: Vec<_> = features
                .iter_mut()
                .filter_map(|feature| {
                    if let FeatureEncoder::Number(encoder) = &mut feature.kind {
                        Some(&mut encoder.scale)
                    } else {
                        None
                    }
                })
                .collect();
            let center = scales.iter().map(|scale| scale.center).sum::<f64>() / scales.len() as f64;
            let spread =
                (scales.iter().map(|scale| scale.spread.powi(2) + (scale.center - center).powi(2)).sum::<f64>()
                    / scales.len() as f64)
                    .sqrt()
                    .min(f64::MAX);
            scales.iter_mut().for_each(|scale| **scale = ScaleParams { center, spread });
        }
        Ok(Self { features, image: table.image, embedded: false })
    }

    pub fn embed_date_cycles(&mut self) {
        for feature in &mut self.features {
            if let FeatureEncoder::Date(encoder) = &mut feature.kind {
                encoder.embedded_cycles = true;
            }
        }
    }

    /// Validates an encoding that was deserialized from a file.
    pub fn validate_features(&self) -> Result<()> {
        let names: foldhash::HashSet<_> = self.iter_names().collect();
        let is_valid = |feature: &Feature| match &feature.kind {
            FeatureEncoder::Number(encoder) | FeatureEncoder::Date(encoder) => {
                encoder.scale.spread >= 0.0
                    && encoder.knots.len() != 1
                    && encoder.knots.is_sorted_by(|a, b| a < b)
                    && encoder.edges.len() <= MAX_EDGES
                    && encoder.edges.is_sorted()
                    && [0, encoder.edges.len() + 2].contains(&encoder.counts.len())
                    && encoder.cycles.iter().all(|&period| period > 0.0)
            }
            FeatureEncoder::Category(category) => {
                category.count_inputs() > 0 && [0, category.values.len() + 2].contains(&category.counts.len())
            }
        };
        if names.is_empty() || names.len() < self.features.len() || !self.features.iter().all(is_valid) {
            return Err(DataError::new_invalid_value(
                "encoding",
                "`encoding` needs features with distinct names, each with at least one input, and `knots`, `edges` and `counts` that fit.",
            ));
        }
        Ok(())
    }

    pub fn iter_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.features.iter().map(|feature| feature.name.as_str())
    }

    pub fn build_shape(&self, input_dropout: f64, hidden: &[HiddenLayer], output_count: usize) -> NetworkShape {
        let slots = self.list_slots(self.embedded);
        NetworkShape { has_embedding: self.embedded, ..build_network_shape(slots, input_dropout, hidden, output_count) }
    }

    pub fn list_slots(&self, embedded: bool) -> Vec<InputSlot> {
        self.features.iter().flat_map(|feature| feature.get_slots(embedded)).collect()
    }

    pub fn is_scaled(&self) -> bool {
        !self.features.iter().any(
            |feature| matches!(&feature.kind, FeatureEncoder::Number(encoder) if encoder.scale == ScaleParams::NONE),
        )
    }

    /// The column index of each feature in `table`, matched by exact name, then case-insensitively.
    pub fn find_columns(&self, table: &Table) -> Result<Vec<usize>> {
        if let Some((ImageSpec { size, colour }, _)) =
            self.image.zip(table.image).filter(|(expected, actual)| expected != actual)
        {
            return Err(DataError::new_invalid(
                "other_picture_size",
                format!("The model takes images read with size={size} and colour={colour}. Read the dataset that way."),
            ));
        }
        self.find_columns_by_name(table.columns.iter().map(|column| column.name.as_str()))
    }

    pub fn find_columns_by_name<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Result<Vec<usize>> {
        let names = || names.clone();
        let exact: foldhash::HashMap<_, _> = names().zip(0..).collect();
        // Features whose names differ only in case require an exact match.
        let by_lower_case = std::cell::LazyCell::new(|| {
            let mut columns: foldhash::HashMap<_, _> = names().map(str::to_lowercase).zip(0..).collect();
            let mut model_names = foldhash::HashSet::default();
            for repeated in self.iter_names().map(str::to_lowercase).filter(|name| !model_names.insert(name.clone())) {
                columns.remove(&repeated);
            }
            columns
        });
        let find_column_index = |name: &str| {
            exact.get(name).or_else(|| by_lower_case.get(&name.to_lowercase())).copied().ok_or_else(|| {
                let near = tables::find_nearest_name(name, names())
                    .map_or(String::new(), |near| format!(" Its nearest column is {}.", format_excerpt(near)));
                DataError::new_invalid(
                    "missing_feature",
                    format!("The model needs the column {}, which the table lacks.{near}", format_excerpt(name)),
                )
                .with_column(name)
            })
        };
        self.iter_names().map(find_column_index).collect()
    }

    /// Encodes `selected_rows` of `table`, or all rows if `None`. Calls `check_cancelled` between column groups.
    pub fn encode_table(
        &self,
        table: &Table,
        selected_rows: Option<&[u32]>,
        warnings: &mut Vec<Warning>,
        check_cancelled: &dyn Fn() -> Result<()>,
    ) -> Result<InputMatrix> {
        let (columns, width) = (self.find_columns(table)?, self.features.iter().map(Feature::get_width).sum());
        let (mut inputs, mut collector, mut offset) = (
            InputMatrix::new_zeroed(selected_rows.map_or(table.row_count, <[_]>::len), width),
            InputWarningCollector::default(),
            0,
        );
        let group_size = (GROUP_BYTES / 8 / table.row_count).clamp(1, GROUP_COLUMNS);
        for first_index in (0..columns.len()).step_by(group_size) {
            check_cancelled()?;
            let mut group = Vec::new();
            for (index, (feature, &column)) in
                self.features.iter().zip(&columns).enumerate().skip(first_index).take(group_size)
            {
                let source_values = table.load_values(column)?;
                let values = feature.convert_column(Some(&table.columns[column]), source_values.clone())?;
                collector.check_values(index, feature, 0, values.as_scalars());
                collector.fill_unseen_texts(|_, row| source_values.format_cell(row));
                let select_rows = |rows: &[u32]| rows.iter().map(|&row| values.as_scalars()[row as usize]).collect();
                group.push((
                    feature,
                    offset,
                    selected_rows.map(select_rows).map(ColumnValues::Numbers).map_or(values, Arc::new),
                ));
                offset += feature.get_width();
            }
            // Rows are written in blocks, so that a block stays in cache while each column of the group is written.
            for (block_index, rows) in inputs.get_values_mut().chunks_mut(width * 128).enumerate() {
                for (feature, offset, values) in &group {
                    feature.encode_values(
                        &values.as_scalars()[block_index * 128..][..rows.len() / width],
                        &mut rows[*offset..],
                        width,
                    );
                }
            }
        }
        warnings.extend(collector.to_warnings(&self.features));
        Ok(inputs)
    }
}
