//! The commands that call a running service. Each command only wraps the HTTP API.

mod client;
mod jobs;
mod models;
mod report;
mod train;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Upload a file, train the next version of the network named after it, and show its scores.
    Train(train::TrainArgs),
    /// Score a file, and write its rows with their predictions as CSV.
    Predict(models::PredictArgs),
    /// Show a model's scores on its own data, on a dataset or on a file.
    Evaluate(models::EvaluateArgs),
    /// Compare models on the rows of a dataset that none of them trained on.
    Compare(models::CompareArgs),
    /// Write a model's weights as JSON, or the model in ONNX.
    Export(models::ExportArgs),
    /// List, watch or cancel jobs.
    Jobs(jobs::JobsArgs),
    /// Succeed if the service is ready.
    Health(client::ConnectionArgs),
}

impl ClientCommand {
    pub async fn run_command(self) -> anyhow::Result<()> {
        let result = match self {
            Self::Train(command) => command.run_train_command().await,
            Self::Predict(command) => command.run_predict_command().await,
            Self::Evaluate(command) => command.run_evaluate_command().await,
            Self::Compare(command) => command.run_compare_command().await,
            Self::Export(command) => command.run_export_command().await,
            Self::Jobs(command) => command.run_jobs_command().await,
            Self::Health(connection) => {
                let client = connection.create_client()?;
                client.print_response(&client.get_json(&["health"]).await?, |_| "The service is ready.\n".into())
            }
        };
        // A reader such as `head` may close the pipe early.
        let is_broken_pipe = |error: &anyhow::Error| {
            error.downcast_ref().is_some_and(|error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe)
        };
        result.or_else(|error| if is_broken_pipe(&error) { Ok(()) } else { Err(error) })
    }
}
