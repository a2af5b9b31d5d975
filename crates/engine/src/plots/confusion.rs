//! Renders the confusion matrix as a heatmap, with cell colors normalized by the row count of each true class.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tables::Result;

use super::chart::{BLUE, FONT, format_label, render_svg};
use super::create_plot_error;
use crate::inspect::metrics::ConfusionMatrix;

const MAX_CLASSES: usize = 100;

/// Estimates the width of `text` in pixels. Characters above U+2E7F, such as CJK, are about twice as wide.
fn estimate_text_width(text: &str) -> i32 {
    text.chars().map(|character| if character > '\u{2e7f}' { 14 } else { 8 }).sum()
}

pub(super) fn render_confusion_matrix(ConfusionMatrix { labels, matrix }: &ConfusionMatrix) -> Result<String> {
    if labels.len() > MAX_CLASSES {
        return Err(create_plot_error(&format!(
            "A confusion matrix is drawn for at most {MAX_CLASSES} classes. Evaluating gives it as numbers."
        )));
    }
    let labels: Vec<String> = labels.iter().map(|text| format_label(text, 20)).collect();
    let (class_count, max_label_width) =
        (labels.len() as i32, labels.iter().map(|text| estimate_text_width(text)).max().unwrap_or(0));
    let digit_count = matrix.iter().flatten().max().map_or(1, |max_count| max_count.to_string().len() as i32);
    let cell_size = (400 / class_count).clamp(28, 110).max(digit_count * 8 + 6);
    let rotate_labels = max_label_width + 4 > cell_size;
    let (left, top, matrix_size) = (max_label_width + 52, 50, cell_size * class_count);
    let height = top + matrix_size + if rotate_labels { max_label_width } else { 14 } + 56;
    let create_text_style = |size: i32, alignment| TextStyle::from((FONT, size)).pos(Pos::new(alignment, VPos::Center));
    render_svg(((left + matrix_size + 24) as u32, height as u32), |area| {
        area.draw_text("Confusion matrix", &create_text_style(22, HPos::Center), (left + matrix_size / 2, 24))?;
        area.draw_text("predicted", &create_text_style(16, HPos::Center), (left + matrix_size / 2, height - 20))?;
        area.draw_text(
            "actual",
            &create_text_style(16, HPos::Center).transform(FontTransform::Rotate270),
            (18, top + matrix_size / 2),
        )?;
        for ((name, counts), index) in labels.iter().zip(matrix).zip(0..) {
            let middle = index * cell_size + cell_size / 2;
            area.draw_text(name, &create_text_style(16, HPos::Right), (left - 8, top + middle))?;
            match rotate_labels {
                true => area.draw_text(
                    name,
                    &create_text_style(16, HPos::Right).transform(FontTransform::Rotate270),
                    (left + middle, top + matrix_size + 8),
                )?,
                false => {
                    area.draw_text(name, &create_text_style(16, HPos::Center), (left + middle, top + matrix_size + 16))?
                }
            }
            let total = counts.iter().sum::<usize>().max(1) as f64;
            for (&row_count, column) in counts.iter().zip(0..).filter(|&(&row_count, _)| row_count > 0) {
                let (fraction, (x, y)) =
                    (row_count as f64 / total, (left + column * cell_size, top + index * cell_size));
                area.draw(&Rectangle::new(
                    [(x, y), (x + cell_size, y + cell_size)],
                    BLUE.mix(0.08 + 0.92 * fraction).filled(),
                ))?;
                area.draw_text(
                    &row_count.to_string(),
                    &create_text_style(15, HPos::Center).color(if fraction > 0.6 { &WHITE } else { &BLACK }),
                    (x + cell_size / 2, y + cell_size / 2),
                )?;
            }
        }
        (0..=class_count).map(|line| line * cell_size).try_for_each(|offset| {
            area.draw(&PathElement::new([(left, top + offset), (left + matrix_size, top + offset)], BLACK.mix(0.12)))?;
            area.draw(&PathElement::new([(left + offset, top), (left + offset, top + matrix_size)], BLACK.mix(0.12)))
        })
    })
}
