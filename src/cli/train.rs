//! Implements `neurond train`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::client::{ApiClient, ApiError, ConnectionArgs, ReadOptionArgs};
use super::{jobs, report};
use crate::names;

#[derive(Args)]
pub struct TrainArgs {
    /// A table in any supported format, or a zip of images.
    file: PathBuf,
    /// The column to predict. Repeat the flag for several columns.
    #[arg(long, value_name = "COLUMN")]
    target: Vec<String>,
    /// The name of the dataset and the network. By default the file name, without its extension.
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_parser = ["classification", "multilabel", "regression"])]
    task: Option<String>,
    /// A column to exclude. Repeat the flag for several columns.
    #[arg(long, value_name = "COLUMN")]
    ignore: Vec<String>,
    /// ReLU layers of these sizes, as in 64,32, instead of the automatic network.
    #[arg(long, value_delimiter = ',', value_name = "UNITS")]
    hidden: Vec<u64>,
    #[arg(long)]
    epochs: Option<u64>,
    /// Stop training after this number of seconds.
    #[arg(long)]
    seconds: Option<f64>,
    /// Any other fields of a training request, as in '{"l2": 1}'.
    #[arg(long, default_value = "{}", hide_default_value = true, value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text), value_name = "JSON")]
    settings: Map<String, Value>,
    #[command(flatten)]
    read: ReadOptionArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

fn derive_name(file: &Path) -> String {
    let unzipped =
        if file.extension().is_some_and(|extension| extension == "gz") { file.with_extension("") } else { file.into() };
    let stem = unzipped.file_stem().unwrap_or_default().to_string_lossy();
    stem.chars().map(|c| if names::is_name_character(c) { c } else { '-' }).take(names::MAX_NAME_LENGTH).collect()
}

/// Converts `names`, a JSON string or an array of strings, to a list of strings.
fn list_names(names: Option<&Value>) -> Vec<String> {
    let items = names.map_or(&[][..], |names| names.as_array().map_or(std::slice::from_ref(names), Vec::as_slice));
    items.iter().filter_map(Value::as_str).map(String::from).collect()
}

async fn find_latest_version(client: &ApiClient, network: &str) -> Result<Option<Value>> {
    let is_absent =
        |ApiError(problem): &ApiError| problem["code"] == "unknown_network" || problem["code"] == "not_trained";
    match client.get_json(&["networks", &format!("{network}@{}", names::LATEST)]).await {
        Err(error) if error.downcast_ref().is_some_and(is_absent) => Ok(None),
        version => version.map(Some),
    }
}

impl TrainArgs {
    pub async fn run_train_command(self) -> Result<()> {
        anyhow::ensure!(
            self.file != Path::new("-") || self.name.is_some(),
            "Standard input has no name. Give one with --name."
        );
        let (client, is_named) = (self.connection.create_client()?, self.name.is_some());
        let name = self.name.unwrap_or_else(|| derive_name(&self.file));
        // A name derived from the file may belong to a model trained on another file with the same name.
        let latest = if is_named { None } else { find_latest_version(&client, &name).await? };
        let targets =
            if self.target.is_empty() { list_names(self.settings.get("target")) } else { self.target.clone() };
        if let Some(latest) = latest.as_ref().filter(|_| !targets.is_empty()) {
            let previous_targets = list_names(latest.get("targets"));
            anyhow::ensure!(
                previous_targets == targets,
                "The network {name} predicts {previous_targets:?}, not {targets:?}. Give the new model a name of its own with --name, or give --name {name} to replace that one."
            );
        }
        let upload = client.build_file_request(Method::PUT, &["datasets", &name], &self.file, &self.read, &[]).await?;
        let spinner = jobs::create_spinner(format!("Uploading {}", self.file.display()));
        let dataset = client.fetch_json(upload).await?;
        drop(spinner);
        report::print_warnings(&dataset);
        if let Some(latest) = &latest {
            let features = list_names(latest.get("features"));
            let has_column = |name: &&String| {
                dataset["columns"].as_array().into_iter().flatten().any(|column| column["name"] == **name)
            };
            anyhow::ensure!(
                features.iter().filter(has_column).count() * 2 >= features.len(),
                "The file lacks most features of the network {name}. Give the new model a name of its own with --name, or give --name {name} to replace that one."
            );
        }
        match client.post_json(&["networks"], &json!({"name": name})).await {
            Err(error) if error.downcast_ref().is_none_or(|ApiError(problem)| problem["code"] != "name_taken") => {
                return Err(error);
            }
            _ => {}
        }
        let mut request = self.settings;
        let flags = [
            ("dataset", json!(format!("{name}@{}", dataset["revision"]))),
            ("target", json!(self.target)),
            ("task", json!(self.task)),
            ("ignore", json!(self.ignore)),
            ("hidden", self.hidden.iter().map(|units| json!({"units": units})).collect()),
            ("epochs", json!(self.epochs)),
        ];
        request.extend(
            flags
                .into_iter()
                .filter(|(_, value)| !value.is_null() && *value != json!([]))
                .map(|(key, value)| (key.into(), value)),
        );
        if let Some(seconds) = self.seconds {
            let mut stop = request.get("stop").and_then(Value::as_object).cloned().unwrap_or_default();
            stop.insert("seconds".into(), seconds.into());
            request.insert("stop".into(), stop.into());
        }
        jobs::watch_job(&client, client.post_json(&["networks", &name, "train"], &request.into()).await?).await
    }
}
