//! The `neurond` command.

mod aliases;
mod app;
mod capacity;
mod cli;
mod config;
mod copy;
mod datasets;
mod error;
mod http;
mod jobs;
mod log;
mod metrics;
mod names;
mod provenance;
mod serving;
mod state;
mod store;
mod sync;
mod tokens;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Config;

/// Trains and serves fully connected neural networks over HTTP.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct CliArguments {
    #[command(subcommand)]
    command: Option<TopLevelCommand>,
    #[command(flatten, next_help_heading = "Options of `serve`")]
    config: Config,
}

#[derive(Subcommand)]
enum TopLevelCommand {
    /// Run the service. This is the default.
    Serve(Box<Config>),
    #[command(flatten)]
    Client(Box<cli::ClientCommand>),
    /// Copy all state to a new directory, also while the service runs.
    Backup(copy::BackupCommand),
    /// Copy a stopped node's data directory into PostgreSQL and a blob store.
    Migrate(copy::MigrateCommand),
    /// Print the token that the service generated for a data directory.
    Token {
        #[arg(long, env = "NEUROND_DATA_DIR", default_value = "neurond-data", value_name = "DIR")]
        data_dir: std::path::PathBuf,
    },
    /// Print completions for a shell.
    Completions { shell: clap_complete::Shell },
    /// Print the OpenAPI description.
    Openapi,
}

fn run_async_command(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    log::LogConfig::default().init_logging();
    tokio::runtime::Runtime::new()?.block_on(command)
}

fn main() -> ExitCode {
    let CliArguments { command, config } = CliArguments::parse();

    #[allow(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and the other provider takes minutes to build"
    )]
    drop(rustls::crypto::ring::default_provider().install_default());
    let result = match command.unwrap_or(TopLevelCommand::Serve(Box::new(config))) {
        TopLevelCommand::Serve(config) => app::run_service(*config),
        TopLevelCommand::Backup(backup) => run_async_command(backup.run_backup()),
        TopLevelCommand::Migrate(migrate) => run_async_command(migrate.run_migration()),
        TopLevelCommand::Token { data_dir } => tokens::print_token(&data_dir),
        TopLevelCommand::Client(command) => run_async_command(command.run_command()),
        TopLevelCommand::Completions { shell } => {
            clap_complete::generate(shell, &mut CliArguments::command(), "neurond", &mut std::io::stdout());
            Ok(())
        }
        TopLevelCommand::Openapi => {
            print!("{}", http::get_openapi_yaml());
            Ok(())
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("neurond: {error:#}");
            ExitCode::FAILURE
        }
    }
}
