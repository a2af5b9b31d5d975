//! Implements `neurond predict`, `evaluate`, `compare` and `export`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde_json::json;

use super::client::{ConnectionArgs, ReadOptionArgs, copy_response_body};
use super::report;

#[derive(Args)]
struct ModelArgs {
    /// NAME, NAME@VERSION or NAME@ALIAS.
    model: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Args)]
struct DecisionArgs {
    /// The minimum probability for predicting the positive class.
    #[arg(long)]
    threshold: Option<f64>,
    #[arg(long, value_name = "CLASS")]
    positive: Option<String>,
}

#[derive(Args)]
pub struct PredictArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// A table in any supported format, an image, or - for standard input.
    file: PathBuf,
    /// For a regression, add the bounds of a prediction interval with this coverage probability, such as 0.9.
    #[arg(long, value_name = "PROBABILITY")]
    interval: Option<f64>,
    #[command(flatten)]
    decision: DecisionArgs,
    #[command(flatten)]
    read: ReadOptionArgs,
}

impl PredictArgs {
    pub async fn run_predict_command(self) -> Result<()> {
        let (client, DecisionArgs { threshold, positive }) = (self.model.connection.create_client()?, self.decision);
        let query = [
            ("threshold", threshold.map(|threshold| threshold.to_string())),
            ("positive", positive),
            ("interval", self.interval.map(|level| level.to_string())),
        ];
        let query: Vec<_> = query.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        let request = client
            .build_file_request(
                Method::POST,
                &["networks", &self.model.model, "predict"],
                &self.file,
                &self.read,
                &query,
            )
            .await?;
        let response = client
            .send_request(if client.is_json_output() { request } else { request.header(ACCEPT, "text/csv") })
            .await?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        if let Some(version) = header("neurond-version").filter(|_| std::io::stderr().is_terminal()) {
            let threshold = header("neurond-threshold").map(|threshold| format!(", with the threshold {threshold}"));
            eprintln!("Scored by version {version}{}.", threshold.unwrap_or_default());
        }
        if let Some(codes) = response.headers().get("neurond-warnings").filter(|_| !client.is_json_output()) {
            eprintln!("warning: {}. --json gives the details.", codes.to_str()?);
        }
        copy_response_body(response, &mut stdout().lock()).await
    }
}

#[derive(Args)]
pub struct EvaluateArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// A file with the features and the targets.
    #[arg(conflicts_with = "dataset")]
    file: Option<PathBuf>,
    /// A stored dataset. By default, the dataset that the model was trained on.
    #[arg(long)]
    dataset: Option<String>,
    /// The split of the dataset that the model was trained on.
    #[arg(long, value_parser = ["validation", "test", "train", "all"])]
    part: Option<String>,
    /// Also score the rows of each value of this column.
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
    #[command(flatten)]
    decision: DecisionArgs,
    #[command(flatten)]
    read: ReadOptionArgs,
}

impl EvaluateArgs {
    pub async fn run_evaluate_command(self) -> Result<()> {
        let (client, mut uploaded) = (self.model.connection.create_client()?, None);
        if let Some(file) = &self.file {
            let dataset = client
                .fetch_json(client.build_file_request(Method::POST, &["datasets"], file, &self.read, &[]).await?)
                .await?;
            report::print_warnings(&dataset);
            uploaded = dataset["name"].as_str().map(String::from);
        }
        let (dataset, DecisionArgs { threshold, positive }) =
            (uploaded.as_ref().or(self.dataset.as_ref()), self.decision);
        let request =
            json!({"dataset": dataset, "part": self.part, "by": self.by, "threshold": threshold, "positive": positive});
        let scores = client.post_json(&["networks", &self.model.model, "evaluate"], &request).await;
        if let Some(name) = &uploaded {
            client.send_request(client.build_request(Method::DELETE, &["datasets", name], &[])).await?;
        }
        let scores = scores?;
        report::print_warnings(&scores);
        client.print_response(&scores, report::format_evaluation)
    }
}

#[derive(Args)]
pub struct CompareArgs {
    /// Two or more of NAME, NAME@VERSION or NAME@ALIAS.
    #[arg(required = true, num_args = 2..)]
    models: Vec<String>,
    /// A stored dataset with the features and the targets.
    #[arg(long)]
    dataset: String,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl CompareArgs {
    pub async fn run_compare_command(self) -> Result<()> {
        let client = self.connection.create_client()?;
        let comparison =
            client.post_json(&["compare"], &json!({"models": self.models, "dataset": self.dataset})).await?;
        report::print_warnings(&comparison);
        client.print_response(&comparison, report::format_comparison)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExportFormat {
    Weights,
    Onnx,
}

#[derive(Args)]
pub struct ExportArgs {
    #[command(flatten)]
    model: ModelArgs,
    /// The output file. By default, standard output.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The export format. By default `onnx` for a file named *.onnx, and otherwise `weights`.
    #[arg(long, value_enum)]
    format: Option<ExportFormat>,
    /// In ONNX, take date columns as seconds since 1970.
    #[arg(long)]
    dates_as_seconds: bool,
}

impl ExportArgs {
    pub async fn run_export_command(self) -> Result<()> {
        let (client, name) = (self.model.connection.create_client()?, &self.model.model);
        let is_named_onnx =
            self.output.as_ref().and_then(|file| file.extension()).is_some_and(|extension| extension == "onnx");
        let is_onnx = self.format.map_or(is_named_onnx, |format| format == ExportFormat::Onnx);
        anyhow::ensure!(
            !is_onnx || self.output.is_some() || !stdout().is_terminal(),
            "ONNX is not text. Name a file with --output."
        );
        let query = Vec::from_iter((is_onnx && self.dates_as_seconds).then(|| ("dates".into(), "seconds".into())));
        let response = client
            .send_request(client.build_request(
                Method::GET,
                &["networks", name, if is_onnx { "onnx" } else { "weights" }],
                &query,
            ))
            .await?;
        let Some(path) = &self.output else { return copy_response_body(response, &mut stdout().lock()).await };
        // An existing file is not overwritten until the whole response has been received.
        let bytes = response.bytes().await?;
        std::fs::write(path, &bytes).with_context(|| format!("cannot write {}", path.display()))?;
        client.print_response(&json!({"file": path, "bytes": bytes.len()}), |_| format!("Wrote {}.\n", path.display()))
    }
}
