//! The HTTP client for the service, which converts error responses to `ApiError`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder, Response};
use serde_json::Value;
use tokio_util::io::ReaderStream;
use url::Url;

use super::report::to_printable_text;

#[derive(Args)]
pub struct ConnectionArgs {
    /// The URL of the service.
    #[arg(long, global = true, env = "NEUROND_SERVER", default_value = "http://127.0.0.1:8080", value_parser = parse_server_url, value_name = "URL")]
    server: Url,
    #[arg(long, global = true, env = "NEUROND_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print the service's response as JSON.
    #[arg(long, global = true)]
    json: bool,
}

fn parse_server_url(text: &str) -> Result<Url, url::ParseError> {
    if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }
}

/// The read options for an uploaded file.
#[derive(Args)]
pub struct ReadOptionArgs {
    /// Sets a read option for the file, as in --read decimal=comma or --read sheet=Sales.
    #[arg(long = "read", value_parser = parse_option_pair, value_name = "OPTION=VALUE")]
    options: Vec<(String, String)>,
}

fn parse_option_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected OPTION=VALUE")
}

/// The problem details of an error response.
#[derive(Debug)]
pub struct ApiError(pub Value);

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&to_printable_text(&self.0["detail"]))?;
        match (self.0["code"].as_str(), self.0["field"].as_str()) {
            (Some("unauthenticated"), _) => f.write_str(" Here, that is --token or NEUROND_TOKEN."),
            (Some("not_exportable"), Some("dates")) => f.write_str(" Here, that is --dates-as-seconds."),
            (_, Some(flag @ ("task" | "target"))) => write!(f, " Here, that is --{flag}."),
            (_, Some(option @ ("delimiter" | "decimal" | "date_format" | "header" | "sheet" | "encoding"))) => {
                write!(f, " Here, that is --read {option}=VALUE.")
            }
            _ => Ok(()),
        }
    }
}

impl std::error::Error for ApiError {}

pub struct ApiClient {
    connection: ConnectionArgs,
    http: reqwest::Client,
}

impl ConnectionArgs {
    pub fn create_client(self) -> Result<ApiClient> {
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(5));
        if self.server.scheme() == "http" {
            // A proxy would receive the token in plain text, and plain HTTP does not need the system's certificates.
            http = http.no_proxy().tls_certs_only([]);
        }
        Ok(ApiClient { connection: self, http: http.build()? })
    }
}

impl ApiClient {
    pub fn is_json_output(&self) -> bool {
        self.connection.json
    }

    /// Prints `response` as JSON if `--json` is set, and otherwise as the text returned by `format_text`.
    pub fn print_response(&self, response: &Value, format_text: impl FnOnce(&Value) -> String) -> Result<()> {
        let text = if self.is_json_output() { format!("{response:#}\n") } else { format_text(response) };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }

    pub fn build_request(&self, method: Method, path: &[&str], query: &[(String, String)]) -> RequestBuilder {
        let mut url = self.connection.server.clone();
        url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.pop_if_empty().extend(path));
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        self.connection.token.iter().fold(self.http.request(method, url), RequestBuilder::bearer_auth)
    }

    pub async fn send_request(&self, request: RequestBuilder) -> Result<Response> {
        let server = self.connection.server.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| match error.is_connect() {
            true => anyhow!(error.without_url()).context(format!(
                "No service responds at {server}. Start one with `neurond serve`, or name another with --server"
            )),
            false => error.without_url().into(),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match serde_json::from_slice::<Value>(&response.bytes().await?) {
            Ok(problem) if problem["detail"].is_string() => Err(ApiError(problem).into()),
            _ => bail!("{server} responded with {status}. Is it neurond?"),
        }
    }

    pub async fn fetch_json(&self, request: RequestBuilder) -> Result<Value> {
        serde_json::from_slice(&self.send_request(request).await?.bytes().await?)
            .context("The response is not JSON. Is the server neurond?")
    }

    pub async fn get_json(&self, path: &[&str]) -> Result<Value> {
        self.fetch_json(self.build_request(Method::GET, path, &[])).await
    }

    pub async fn post_json(&self, path: &[&str], body: &Value) -> Result<Value> {
        self.fetch_json(self.build_request(Method::POST, path, &[]).body(body.to_string())).await
    }

    /// Builds a request whose body is `file`, or standard input if `file` is `-`.
    pub async fn build_file_request(
        &self,
        method: Method,
        path: &[&str],
        file: &Path,
        read_options: &ReadOptionArgs,
        query: &[(String, String)],
    ) -> Result<RequestBuilder> {
        let source: PathBuf = if file == "-" { "/dev/stdin".into() } else { file.into() };
        let opened = tokio::fs::File::open(source).await.with_context(|| format!("cannot open {}", file.display()))?;
        let metadata = opened.metadata().await?;
        anyhow::ensure!(!metadata.is_dir(), "{} is a directory. To use a directory of images, zip it.", file.display());
        // The service detects the format from the bytes. This content type only marks the body as a file.
        let request = self
            .build_request(method, path, &[&read_options.options[..], query].concat())
            .header(CONTENT_TYPE, "text/csv");
        let request = if metadata.is_file() { request.header(CONTENT_LENGTH, metadata.len()) } else { request };
        Ok(request.body(Body::wrap_stream(ReaderStream::with_capacity(opened, 1 << 20))))
    }
}

pub async fn copy_response_body(mut response: Response, writer: &mut dyn Write) -> Result<()> {
    while let Some(chunk) = response.chunk().await? {
        writer.write_all(&chunk)?;
    }
    Ok(writer.flush()?)
}
