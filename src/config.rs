//! The service's settings. Each flag is also a `NEUROND_*` variable.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use engine::InstructionSet;
use rustix::process::{Resource, getrlimit};

/// The storage locations of the service's state.
#[derive(Args, Clone)]
pub struct StorageConfig {
    /// The directory that holds all state, except what the next two flags store elsewhere.
    #[arg(long, env = "NEUROND_DATA_DIR", default_value = "neurond-data", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Keep records in PostgreSQL, so that several nodes can share them: postgres://USER:PASSWORD@HOST/DATABASE.
    #[arg(long, env = "NEUROND_DATABASE_URL", hide_env_values = true, requires = "blob_url", value_name = "URL")]
    pub database_url: Option<String>,
    /// Store files in s3://BUCKET/PREFIX, configured by the AWS_* variables, or in file:///DIRECTORY.
    #[arg(long, env = "NEUROND_BLOB_URL", hide_env_values = true, value_name = "URL")]
    pub blob_url: Option<url::Url>,
    /// With no AWS keys set, use the credentials of the instance's or the pod's role.
    #[arg(long, env = "NEUROND_S3_AMBIENT_CREDENTIALS")]
    pub s3_ambient_credentials: bool,
    /// The lease timeout in seconds, after which other workers may claim the runs of an unresponsive worker.
    #[arg(long, env = "NEUROND_LEASE_SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub lease_seconds: u64,
}

impl StorageConfig {
    pub fn from_data_directory(data_dir: PathBuf) -> Self {
        Self { data_dir, database_url: None, blob_url: None, s3_ambient_credentials: false, lease_seconds: 1 }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum NodeRole {
    /// Serve requests and train.
    All,
    /// Serve requests, and leave jobs to workers.
    Api,
    /// Train, and serve only health and metrics.
    Worker,
}

#[derive(Args, Clone)]
pub struct Config {
    /// The address to listen on. Unless it is loopback, clients need a token; one is generated if none is given.
    #[arg(long, env = "NEUROND_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    pub listen: String,
    #[command(flatten)]
    pub storage: StorageConfig,
    #[arg(long, env = "NEUROND_ROLE", value_enum, default_value = "all", requires_ifs = [("api", "database_url"), ("worker", "database_url")])]
    pub role: NodeRole,
    /// The token that clients must send as `Authorization: Bearer TOKEN`.
    #[arg(long, env = "NEUROND_TOKEN", hide_env_values = true, value_parser = parse_token)]
    pub token: Option<String>,
    /// A second token, which can only predict.
    #[arg(long, env = "NEUROND_PREDICT_TOKEN", hide_env_values = true, value_parser = parse_token, value_name = "TOKEN")]
    pub predict_token: Option<String>,
    /// Host names to accept without a token, besides localhost and IP addresses.
    #[arg(long, env = "NEUROND_ALLOWED_HOSTS", value_delimiter = ',', value_name = "NAMES")]
    pub allowed_hosts: Vec<String>,
    /// Origins allowed to send cross-origin requests, such as https://app.example.com.
    #[arg(long, env = "NEUROND_CORS_ORIGINS", value_delimiter = ',', value_parser = parse_origin, value_name = "ORIGINS")]
    pub cors_origins: Vec<String>,
    #[command(flatten)]
    pub log: crate::log::LogConfig,
    /// Use these vector instructions instead of the CPU's best.
    #[arg(long, env = "NEUROND_INSTRUCTIONS", value_parser = parse_instruction_set, value_name = "SET")]
    instructions: Option<InstructionSet>,

    /// The maximum file size in bytes, before and after decompression.
    #[arg(long, env = "NEUROND_MAX_UPLOAD_BYTES", default_value_t = tables::TableLimits::default().max_file_bytes, help_heading = "Limits")]
    max_upload_bytes: u64,
    #[arg(long, env = "NEUROND_MAX_ROWS", default_value_t = tables::TableLimits::default().max_row_count as u32, help_heading = "Limits")]
    max_rows: u32,
    #[arg(long, env = "NEUROND_MAX_COLUMNS", default_value_t = tables::TableLimits::default().max_column_count, help_heading = "Limits")]
    max_columns: usize,
    #[arg(long, env = "NEUROND_MAX_CELL_BYTES", default_value_t = tables::TableLimits::default().max_cell_bytes, help_heading = "Limits")]
    max_cell_bytes: usize,
    #[arg(long, env = "NEUROND_MAX_PICTURE_PIXELS", default_value_t = tables::TableLimits::default().max_image_pixels, help_heading = "Limits")]
    max_picture_pixels: u64,
    /// The maximum size of a JSON request body in bytes.
    #[arg(long, env = "NEUROND_MAX_JSON_BYTES", default_value_t = 64 << 20, help_heading = "Limits")]
    pub max_json_bytes: u64,
    /// The maximum number of rows in a JSON prediction request.
    #[arg(long, env = "NEUROND_MAX_PREDICTION_ROWS", default_value_t = engine::EngineLimits::default().max_prediction_rows, help_heading = "Limits")]
    max_prediction_rows: usize,
    /// The maximum number of weights and biases in a model.
    #[arg(long, env = "NEUROND_MAX_PARAMETERS", default_value_t = engine::EngineLimits::default().max_parameters, help_heading = "Limits")]
    max_parameters: usize,
    #[arg(long, env = "NEUROND_MAX_LAYERS", default_value_t = engine::EngineLimits::default().max_layers, help_heading = "Limits")]
    max_layers: usize,
    #[arg(long, env = "NEUROND_MAX_EPOCHS", default_value_t = engine::EngineLimits::default().max_epochs, help_heading = "Limits")]
    max_epochs: usize,
    /// The maximum number of runs per job: sweep trials, folds, or learning curve points times repeats.
    #[arg(long, env = "NEUROND_MAX_RUNS", default_value_t = engine::EngineLimits::default().max_runs, help_heading = "Limits")]
    max_runs: usize,
    #[arg(long, env = "NEUROND_MAX_QUEUED_JOBS", default_value_t = 256, help_heading = "Limits")]
    pub max_queued_jobs: u32,
    /// The total memory limit of running jobs in bytes; an upload's cells are limited to half of this value. By
    /// default, half of the process's memory limit.
    #[arg(long, env = "NEUROND_MAX_MEMORY_BYTES", default_value_t = crate::config::get_default_memory_limit(), hide_default_value = true, help_heading = "Limits")]
    pub max_memory_bytes: u64,
    /// The memory limit of the model cache in bytes.
    #[arg(long, env = "NEUROND_MODEL_CACHE_BYTES", default_value_t = 1 << 30, help_heading = "Limits")]
    pub model_cache_bytes: usize,
}

pub fn parse_token(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| text.into()).ok_or("a token is ASCII without spaces, and not empty")
}

fn parse_origin(text: &str) -> Result<String, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.path() == "/");
    url.map(|url| url.origin().ascii_serialization())
        .ok_or("an origin is a scheme and a host, such as https://app.example.com")
}

fn parse_instruction_set(name: &str) -> Result<InstructionSet, String> {
    let available = InstructionSet::list_available_sets();
    let names = || available.iter().map(|set| set.get_name()).collect::<Vec<_>>().join(", ");
    available.iter().copied().find(|set| set.get_name() == name).ok_or_else(|| format!("this CPU has {}", names()))
}

impl Config {
    pub fn get_instruction_set(&self) -> InstructionSet {
        self.instructions.unwrap_or_else(InstructionSet::detect_best_instruction_set)
    }

    pub fn get_table_limits(&self) -> tables::TableLimits {
        tables::TableLimits {
            max_file_bytes: self.max_upload_bytes,
            max_row_count: self.max_rows as usize,
            max_column_count: self.max_columns,
            max_cell_bytes: self.max_cell_bytes,
            max_image_pixels: self.max_picture_pixels,
            max_memory_bytes: self.max_memory_bytes / 2,
        }
    }

    pub fn get_engine_limits(&self) -> engine::EngineLimits {
        engine::EngineLimits {
            max_parameters: self.max_parameters,
            max_layers: self.max_layers,
            max_epochs: self.max_epochs,
            max_runs: self.max_runs,
            max_prediction_rows: self.max_prediction_rows,
            // The worker that runs a job may have more cores than the node that accepts it.
            max_threads: if self.role == NodeRole::Api { usize::MAX } else { engine::count_cores() },
            max_memory_bytes: self.max_memory_bytes,
        }
    }
}

/// Returns half of the smallest of the machine's memory, the cgroup limit and the process's resource limits.
pub fn get_default_memory_limit() -> u64 {
    let system_limits = sysinfo::System::new().map_or([None; 2], |mut system| {
        system.refresh_memory();
        [Some(system.total_memory()), system.cgroup_limits().map(|limits| limits.total_memory)]
    });
    let process_limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    process_limits.into_iter().chain(system_limits).flatten().fold(u64::MAX, u64::min) / 2
}
