//! Renders line and scatter charts with two axes.

use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::prelude::*;
use tables::{Result, format_number};

use super::create_plot_error;

pub(super) const FONT: &str = "sans-serif";
pub(super) const BLUE: RGBColor = RGBColor(0x1f, 0x6f, 0xb5);
const ORANGE: RGBColor = RGBColor(0xe0, 0x6c, 0x00);
const GREY: RGBColor = RGBColor(0x90, 0x90, 0x90);

pub(super) type DrawResult = std::result::Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub(super) fn render_svg(
    size: (u32, u32),
    draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> DrawResult,
) -> Result<String> {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE)
        .and_then(|()| draw(&area))
        .and_then(|()| area.present())
        .map_err(|error| create_plot_error(&format!("The plot cannot be drawn: {error}.")))?;
    drop(area);
    Ok(svg)
}

/// Truncates `text` to `max_chars` and replaces characters that XML forbids. The SVG backend escapes markup characters.
pub(super) fn format_label(text: &str, max_chars: usize) -> String {
    let mut sanitized_chars = text.chars().map(|character| {
        if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') { ' ' } else { character }
    });
    let prefix: String = sanitized_chars.by_ref().take(max_chars).collect();
    if sanitized_chars.next().is_some() { prefix + "…" } else { prefix }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SeriesStyle {
    Line,
    /// A line with a marker at each point.
    LineWithMarkers,
    Markers,
    /// Small translucent markers, for overlapping points.
    DenseScatter,
    /// A gray reference line, such as the chance level of a ROC curve.
    ReferenceLine,
}

pub(super) struct ChartSeries {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    pub style: SeriesStyle,
}

#[derive(Clone, Default)]
pub(super) struct ChartAxis {
    pub title: String,
    /// The axis limits, in plot coordinates. If `None`, the limits are fitted to the data.
    limits: Option<(f64, f64)>,
    integer_ticks: bool,
    /// The lower clamp applied to values on a logarithmic axis, including non-positive values. `None` for a linear
    /// axis.
    log_floor: Option<f64>,
    ticks: Vec<f64>,
    names: Vec<String>,
}

impl ChartAxis {
    pub fn new_linear(title: &str) -> Self {
        Self { title: format_label(title, 40), ..Self::default() }
    }

    pub fn new_integer(title: &str) -> Self {
        Self { integer_ticks: true, ..Self::new_linear(title) }
    }

    pub fn new_unit_interval(title: &str) -> Self {
        Self { limits: Some((-0.01, 1.01)), ..Self::new_linear(title) }
    }

    pub fn new_categorical(title: &str, names: Vec<String>) -> Self {
        Self {
            limits: Some((-0.5, names.len() as f64 - 0.5)),
            ticks: (0..names.len()).map(|index| index as f64).collect(),
            names,
            ..Self::new_linear(title)
        }
    }

    /// Creates an axis with a tick at each of `values`, omitting overlapping ticks. The axis is logarithmic if the
    /// positive values span a factor of 20 or more.
    pub fn with_ticks(title: &str, mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let (min, max) = (values.iter().copied().find(|&value| value > 0.0), values.last().copied().unwrap_or(0.0));
        let mut axis =
            Self { log_floor: min.filter(|min| max / min >= 20.0).map(|min| min / 10.0), ..Self::new_linear(title) };
        let min_spacing = (axis.to_coordinate(max) - axis.to_coordinate(values.first().copied().unwrap_or(0.0))) / 12.0;
        values.dedup_by(|next, previous| axis.to_coordinate(*next) - axis.to_coordinate(*previous) <= min_spacing);
        axis.ticks = values.into_iter().map(|value| axis.to_coordinate(value)).collect();
        axis
    }

    fn to_coordinate(&self, value: f64) -> f64 {
        self.log_floor.map_or(value, |floor| value.max(floor).log10())
    }

    fn format_tick(&self, coordinate: f64) -> String {
        let value = self
            .log_floor
            .map_or(coordinate, |floor| if coordinate <= floor.log10() { 0.0 } else { 10f64.powf(coordinate) });
        let rounded = if value.abs() < 1e-14 { 0.0 } else { format!("{value:.7e}").parse().unwrap_or(value) };
        self.names
            .get(coordinate as usize)
            .map_or_else(|| format_number(rounded), |name| format_label(name, 90 / self.names.len() + 3))
    }

    fn fit_limits(&mut self, values: impl Iterator<Item = f64>) {
        let (min, max) = values
            .map(|value| self.to_coordinate(value))
            .fold((f64::MAX, f64::MIN), |(min, max), value| (min.min(value), max.max(value)));
        let margin = ((max - min) * 0.03).max(max.abs() * 1e-6).max(if max > min { 0.0 } else { 0.5 });
        self.limits.get_or_insert((min - margin, max + margin));
    }

    fn to_linear_range(&self) -> plotters::coord::types::RangedCoordf64 {
        self.range().into()
    }
}

impl Ranged for ChartAxis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        self.to_linear_range().map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        match hint.max_num_points() {
            0 => Vec::new(),
            _ if self.ticks.is_empty() => self
                .to_linear_range()
                .key_points(hint)
                .into_iter()
                .filter(|tick| !self.integer_ticks || tick.fract() == 0.0)
                .collect(),
            _ => self.ticks.clone(),
        }
    }

    fn range(&self) -> std::ops::Range<f64> {
        self.limits.map_or(0.0..1.0, |(start, end)| start..end)
    }
}

pub(super) struct XyChart {
    pub title: String,
    pub x: ChartAxis,
    pub y: ChartAxis,
    pub series: Vec<ChartSeries>,
}

impl XyChart {
    pub fn render_chart(mut self) -> Result<String> {
        self.series.iter_mut().for_each(|series| series.points.retain(|(x, y)| x.abs() < 1e150 && y.abs() < 1e150));
        self.series.retain(|series| !series.points.is_empty());
        if self.series.is_empty() {
            return Err(create_plot_error("There is nothing to draw yet."));
        }
        let points = || self.series.iter().flat_map(|series| &series.points);
        self.x.fit_limits(points().map(|point| point.0));
        self.y.fit_limits(points().map(|point| point.1));
        render_svg((720, 480), |area| self.draw_chart(area))
    }

    fn draw_chart(&self, area: &DrawingArea<SVGBackend, Shift>) -> DrawResult {
        let Self { title, x, y, series } = self;
        let mut builder = ChartBuilder::on(area);
        builder
            .caption(format_label(title, 70), (FONT, 22))
            .margin(14)
            .margin_right(28)
            .x_label_area_size(48)
            .y_label_area_size(76);
        let mut chart = builder.build_cartesian_2d(x.clone(), y.clone())?;
        let (format_x_tick, format_y_tick) = (|value: &f64| x.format_tick(*value), |value: &f64| y.format_tick(*value));
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(&x.title)
            .y_desc(&y.title)
            .x_label_formatter(&format_x_tick)
            .y_label_formatter(&format_y_tick)
            .label_style((FONT, 16));
        mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
        for (series, color) in series.iter().zip([BLUE, ORANGE]) {
            let color = if series.style == SeriesStyle::ReferenceLine { GREY } else { color };
            let points =
                series.points.iter().map(|&(x_value, y_value)| (x.to_coordinate(x_value), y.to_coordinate(y_value)));
            let line_points = points.clone().filter(|_| {
                matches!(series.style, SeriesStyle::Line | SeriesStyle::LineWithMarkers | SeriesStyle::ReferenceLine)
            });
            let swatch = move |(x, y): (i32, i32)| PathElement::new([(x, y), (x + 18, y)], color.stroke_width(3));
            chart
                .draw_series(LineSeries::new(line_points, color.stroke_width(2)))?
                .label(format_label(&series.name, 24))
                .legend(swatch);
            let (radius, opacity) = if series.style == SeriesStyle::DenseScatter { (2, 0.35) } else { (4, 1.0) };
            let marker_points = points.filter(|_| {
                matches!(series.style, SeriesStyle::LineWithMarkers | SeriesStyle::Markers | SeriesStyle::DenseScatter)
            });
            chart.draw_series(marker_points.map(|point| Circle::new(point, radius, color.mix(opacity).filled())))?;
        }
        chart
            .configure_series_labels()
            .position(self.find_legend_position())
            .label_font((FONT, 16))
            .background_style(WHITE.mix(0.85))
            .border_style(BLACK.mix(0.15))
            .draw()
    }

    fn find_legend_position(&self) -> SeriesLabelPosition {
        let is_near_edge = |axis: &ChartAxis, value: f64, is_upper_end: bool, size: i32| {
            if is_upper_end {
                axis.map(&axis.to_coordinate(value), (0, 100)) > 100 - size
            } else {
                axis.map(&axis.to_coordinate(value), (0, 100)) < size
            }
        };
        let count_covered_points = |right, top| {
            self.series
                .iter()
                .flat_map(|series| &series.points)
                .filter(|point| is_near_edge(&self.x, point.0, right, 28) && is_near_edge(&self.y, point.1, top, 20))
                .count()
        };
        use SeriesLabelPosition::*;
        let corners = [
            (count_covered_points(true, true), UpperRight),
            (count_covered_points(true, false), LowerRight),
            (count_covered_points(false, true), UpperLeft),
            (count_covered_points(false, false), LowerLeft),
        ];
        corners.into_iter().min_by_key(|(covered, _)| *covered).map_or(UpperRight, |(_, corner)| corner)
    }
}
