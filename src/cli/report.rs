//! Formats the service's responses as text and tables.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

const METRIC_NAMES: [&str; 13] = [
    "rows",
    "log_loss",
    "brier",
    "accuracy",
    "precision",
    "recall",
    "f_score",
    "roc_auc",
    "average_precision",
    "rmse",
    "mae",
    "wape",
    "r2",
];
/// The maximum class count of a printed confusion matrix. A larger matrix would not fit a terminal.
const MAX_CONFUSION_CLASSES: usize = 12;

/// Replaces control characters, so that text from a user's file cannot inject terminal escape sequences.
pub fn to_printable_text(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

/// Formats `value` with four significant digits, or with all digits before the decimal point.
pub fn format_number(value: &Value) -> String {
    match value.as_f64() {
        None => "-".into(),
        Some(_) if value.is_u64() => value.to_string(),
        Some(number) if number != 0.0 && number.abs() < 0.001 => format!("{number:.3e}"),
        Some(number) => format!("{number:.*}", (3.0 - number.abs().max(0.1).log10().floor()).max(0.0) as usize),
    }
}

fn as_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn print_warnings(response: &Value) {
    as_items(&response["warnings"])
        .iter()
        .for_each(|warning| eprintln!("warning: {}", to_printable_text(&warning["detail"])));
}

/// Formats `rows` as a table with the first `left_aligned_count` columns left-aligned and the rest right-aligned.
fn format_table(rows: &[Vec<String>], left_aligned_count: usize) -> String {
    let column_width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| {
        let padding = " ".repeat(column_width(column) - text.width());
        if column < left_aligned_count { format!("{text}{padding}") } else { format!("{padding}{text}") }
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n")
        .collect()
}

fn format_interval(interval: &Value) -> String {
    if interval.is_null() {
        "-".into()
    } else {
        format!("{} to {}", format_number(&interval["lower"]), format_number(&interval["upper"]))
    }
}

/// Formats one column of metrics per split, then the last split's confidence intervals and baseline.
fn format_metrics(splits: &[(&str, &Value)]) -> String {
    let Some(&(last_name, last)) = splits.last() else { return String::new() };
    let titles = splits.iter().map(|&(split, _)| split.into()).chain([format!("{last_name}, 95%"), "baseline".into()]);
    let format_row = |name: &str| {
        let scores = splits.iter().map(|(_, metrics)| format_number(&metrics[name]));
        let context = [format_interval(&last["confidence_intervals"][name]), format_number(&last["baseline"][name])];
        [name.into()].into_iter().chain(scores).chain(context).collect()
    };
    let header = [String::new()].into_iter().chain(titles).collect();
    let rows = METRIC_NAMES.into_iter().filter(|name| !last[name].is_null()).map(format_row);
    format_table(&[header].into_iter().chain(rows).collect::<Vec<_>>(), 1)
}

pub fn format_evaluation(response: &Value) -> String {
    let (labels, matrix) = (as_items(&response["confusion"]["labels"]), as_items(&response["confusion"]["matrix"]));
    let threshold =
        response["threshold"].as_f64().map(|threshold| format!(", with the threshold {threshold}")).unwrap_or_default();
    let mut text = format!(
        "Version {}{threshold}.\n\n{}",
        response["version"],
        format_metrics(&[(&to_printable_text(&response["part"]), response)])
    );
    if (1..=MAX_CONFUSION_CLASSES).contains(&labels.len()) {
        let row =
            |first: String, rest: &[Value]| [first].into_iter().chain(rest.iter().map(to_printable_text)).collect();
        let rows = labels.iter().zip(matrix).map(|(label, counts)| row(to_printable_text(label), as_items(counts)));
        text += &format!(
            "\n{}",
            format_table(&[row("true \\ predicted".into(), labels)].into_iter().chain(rows).collect::<Vec<_>>(), 1)
        );
    }
    if let Some(groups) = response["groups"].as_array() {
        let entries = groups.iter().map(|group| (to_printable_text(&group["value"]), &group["metrics"]));
        text += &format!("\n{}", format_table(&list_metric_rows(entries, response), 1));
    }
    text
}

/// Returns a header, and a row for each of the named `entries`, with the metrics that `example` has.
fn list_metric_rows<'a>(entries: impl Iterator<Item = (String, &'a Value)>, example: &Value) -> Vec<Vec<String>> {
    let names: Vec<&str> = METRIC_NAMES.into_iter().filter(|name| !example[name].is_null()).collect();
    let header = [""].iter().chain(&names).map(|&name| name.into()).collect();
    let rows = entries.map(|(title, metrics)| {
        [title].into_iter().chain(names.iter().map(|name| format_number(&metrics[name]))).collect()
    });
    [header].into_iter().chain(rows).collect()
}

pub fn format_comparison(response: &Value) -> String {
    let models = as_items(&response["models"]);
    let entries = models.iter().map(|model| (to_printable_text(&model["model"]), &model["metrics"]));
    let mut rows = list_metric_rows(entries, &response["models"][0]["metrics"]);
    let differences = models.iter().map(|model| {
        format!("{} ({})", format_number(&model["difference"]["mean"]), format_interval(&model["difference"]))
    });
    rows.iter_mut().zip(["difference".into()].into_iter().chain(differences)).for_each(|(row, cell)| row.push(cell));
    format!("{}\nThe best is {}.\n", format_table(&rows, 1), to_printable_text(&response["best"]))
}

pub fn format_job_result(job: &Value) -> String {
    let result = &job["result"];
    if result["version"].is_null() {
        return if result.is_null() { String::new() } else { format!("{result:#}\n") };
    }
    let splits =
        ["train", "validation", "test", "new_groups", "later_dates"].map(|split| (split, &result["metrics"][split]));
    let splits: Vec<_> = splits.into_iter().filter(|(_, metrics)| !metrics.is_null()).collect();
    let (diagnosis, model) =
        (&result["diagnosis"], format!("{}@{}", to_printable_text(&job["network"]), result["version"]));
    let mut text = format!(
        "Trained {model}.\n\n{}\nDiagnosis: {}.",
        format_metrics(&splits),
        to_printable_text(&diagnosis["verdict"]).replace('_', " ")
    );

    text.extend(
        as_items(&diagnosis["advice"]).iter().map(|advice| format!("\n- {}", to_printable_text(&advice["detail"]))),
    );
    text + "\n"
}

pub fn format_job_list(page: &Value) -> String {
    let fields = ["id", "network", "kind", "state", "created_at"];
    let rows = as_items(&page["items"]).iter().map(|job| fields.map(|field| to_printable_text(&job[field])).into());
    format_table(&[fields.map(String::from).into()].into_iter().chain(rows).collect::<Vec<_>>(), 5)
}
