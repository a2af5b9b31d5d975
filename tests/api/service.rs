//! Starts the service in a temporary data directory, and provides an HTTP client for it.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_neurond");

pub struct Service {
    process: Child,
    pub address: String,
    pub directory: tempfile::TempDir,
    flags: Vec<String>,
    pub variables: Vec<(String, String)>,
    log: LogBuffer,
}

pub struct TestResponse {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub bytes: Vec<u8>,
}

impl TestResponse {
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    #[track_caller]
    pub fn expect_json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.to_text());
        if self.bytes.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&self.bytes).expect("the answer is JSON")
        }
    }

    /// Asserts that the response is an error in the problem or the `/v2` format, with `status`, that mentions `cause`.
    #[track_caller]
    pub fn assert_error(&self, status: u16, cause: &str) {
        let error = self.expect_json(status);
        assert!(error.get("detail").unwrap_or(&error["error"]).as_str().unwrap().contains(cause), "{error}");
    }

    /// Asserts that the response is a problem with `status` that mentions `cause`.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, cause: &str) -> Value {
        let problem = self.expect_json(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(
            problem["status"] == status && problem["title"].is_string() && problem["code"].is_string(),
            "{problem}"
        );
        assert!(
            problem["detail"].as_str().unwrap().contains(cause)
                || problem["code"] == cause
                || problem["field"] == cause,
            "{cause} is not in {problem}"
        );
        problem
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServerSentEvent {
    pub id: u64,
    pub name: String,
    pub data: Value,
}

type LogBuffer = Arc<Mutex<String>>;

fn spawn_process(data: &Path, flags: &[String], variables: &[(String, String)]) -> (Child, String, LogBuffer) {
    let mut command = Command::new(BINARY);
    command.args(["serve", "--data-dir"]).arg(data).args(flags).env("NEUROND_LISTEN", "127.0.0.1:0");
    let mut process = command.envs(variables.to_vec()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut lines, mut startup_log) = (BufReader::new(process.stderr.take().unwrap()), String::new());
    while !startup_log.contains("listening on") {
        assert!(lines.read_line(&mut startup_log).unwrap() > 0, "the service did not start: {startup_log}");
    }
    let address = startup_log.split("listening on http://").nth(1).unwrap().split(',').next().unwrap();
    let (address, log) = (address.replace("0.0.0.0", "127.0.0.1"), LogBuffer::new(startup_log.into()));
    let shared_log = log.clone();
    std::thread::spawn(move || {
        for line in lines.lines().map_while(Result::ok) {
            eprintln!("{line}");
            *shared_log.lock().unwrap() += &(line + "\n");
        }
    });
    (process, address, log)
}

impl Service {
    pub fn start_default_service() -> Self {
        Self::start_service_with_flags(&[])
    }

    /// Starts the service with `flags`, using PostgreSQL and S3 if the test environment provides them.
    pub fn start_service_with_flags(flags: &[&str]) -> Self {
        Self::start_service_in_directory(
            tempfile::tempdir().unwrap(),
            flags,
            crate::servers::create_shared_storage().unwrap_or_default(),
        )
    }

    /// Starts the service with `flags` and local storage, for tests that inspect the data directory.
    pub fn start_local_service(flags: &[&str]) -> Self {
        Self::start_service_in_directory(tempfile::tempdir().unwrap(), flags, Vec::new())
    }

    pub fn start_service_in_directory(
        directory: tempfile::TempDir,
        flags: &[&str],
        variables: Vec<(String, String)>,
    ) -> Self {
        let flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        let (process, address, log) = spawn_process(&directory.path().join("data"), &flags, &variables);
        Self { process, address, directory, flags, variables, log }
    }

    /// Starts a service with the example table as the dataset `penguins`.
    pub fn start_service_with_penguins() -> Self {
        Self::start_default_service().with_penguins_uploaded()
    }

    pub fn with_penguins_uploaded(self) -> Self {
        self.upload_dataset("penguins", crate::tables::PENGUINS);
        self
    }

    /// Returns the standard error output since the last start.
    pub fn read_log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn get_data_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn list_stored_files(&self) -> Vec<PathBuf> {
        assert!(self.variables.iter().all(|(name, _)| name != "NEUROND_BLOB_URL"), "the files are in S3");
        let list = |directory: PathBuf| std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        list(self.get_data_directory().join("files")).flat_map(list).collect()
    }

    pub fn send_signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.process.id())]).status().unwrap().success()
        );
    }

    pub fn terminate_process(&mut self) -> ExitStatus {
        self.send_signal("TERM");
        self.process.wait().unwrap()
    }

    pub fn kill_process(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }

    /// Kills the process if it is running, and starts a new one on the same data directory.
    pub fn restart_process(&mut self) {
        self.kill_process();
        (self.process, self.address, self.log) =
            spawn_process(&self.get_data_directory(), &self.flags, &self.variables);
    }

    fn open_response(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> ureq::http::Response<ureq::Body> {
        send_http_request(&self.address, method, path, headers, body).unwrap()
    }

    pub fn send_request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> TestResponse {
        let (parts, body) = self.open_response(method, path, headers, body.as_ref()).into_parts();
        let mut bytes = Vec::new();
        body.into_reader().read_to_end(&mut bytes).unwrap();
        TestResponse { status: parts.status.as_u16(), headers: parts.headers, bytes }
    }

    pub fn send_json(&self, method: &str, path: &str, body: Value) -> TestResponse {
        self.send_request(method, path, &[], if body.is_null() { String::new() } else { body.to_string() })
    }

    pub fn post_json(&self, path: &str, body: Value) -> TestResponse {
        self.send_json("POST", path, body)
    }

    pub fn send_get(&self, path: &str) -> TestResponse {
        self.send_json("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        self.send_get(path).expect_json(200)
    }

    pub fn send_delete(&self, path: &str) -> TestResponse {
        self.send_json("DELETE", path, Value::Null)
    }

    /// Uploads `file` as the dataset `name` and returns the response. `name` may have the suffix `&OPTION=VALUE`.
    pub fn try_upload_dataset(&self, name: &str, file: impl AsRef<[u8]>) -> TestResponse {
        self.send_request("POST", &format!("/datasets?name={name}"), &[], file)
    }

    #[track_caller]
    pub fn upload_dataset(&self, name: &str, file: impl AsRef<[u8]>) -> Value {
        self.try_upload_dataset(name, file).expect_json(201)
    }

    /// Submits a job to `route` of `network`, creating the network if absent. The default target is penguin species.
    pub fn submit_job(&self, network: &str, route: &str, request: Value) -> TestResponse {
        assert!([201, 409].contains(&self.post_json("/networks", json!({"name": network})).status));
        let defaults = if request.get("dataset").is_some() {
            json!({})
        } else {
            json!({"dataset": "penguins", "target": "species"})
        };
        self.post_json(&format!("/networks/{network}/{route}"), merge_json(defaults, request))
    }

    /// Waits until `job` has ended, and returns its final state.
    pub fn wait_for_job(&self, job: &Value) -> Value {
        let job = self.get_json(&format!("/jobs/{}?wait=200", get_job_id(job)));
        assert!(job["state"] != "queued" && job["state"] != "running", "the job did not end: {job}");
        job
    }

    #[track_caller]
    pub fn run_job(&self, network: &str, route: &str, request: Value) -> Value {
        let job = self.wait_for_job(&self.submit_job(network, route, request).expect_json(202));
        assert_eq!(job["state"], "succeeded", "{}", job["error"]);
        job
    }

    /// Trains `network` with `request`. Defaults to a small explicit architecture unless `request` sets `hidden` or
    /// `from`.
    #[track_caller]
    pub fn train_network(&self, network: &str, request: Value) -> Value {
        let defaults = if request.get("from").is_some() { json!({}) } else { json!({"hidden": [{"units": 16}]}) };
        self.run_job(network, "train", merge_json(defaults, request))
    }

    #[track_caller]
    pub fn predict_rows(&self, model: &str, inputs: Value) -> Value {
        self.post_json("/predict", json!({"network": model, "inputs": inputs})).expect_json(200)
    }

    /// Uploads `file` as the dataset `name`, and trains a two-member automatic network `name`. The task is regression
    /// if `target` is numeric.
    #[track_caller]
    pub fn fit_automatic_network(&self, name: &str, file: impl AsRef<[u8]>, target: &str) -> Value {
        self.upload_dataset(name, file);
        let columns = self.get_json(&format!("/datasets/{name}"))["columns"].take();
        let is_number =
            columns.as_array().unwrap().iter().any(|column| column["name"] == target && column["type"] == "number");
        let task = if is_number { "regression" } else { "classification" };
        self.run_job(name, "train", json!({"dataset": name, "target": target, "task": task, "members": 2}))
    }

    /// Returns the prediction of the regression `model` for `row`.
    #[track_caller]
    pub fn predict_value(&self, model: &str, row: Value) -> f64 {
        as_number(&self.predict_rows(model, row)["predictions"][0]["value"])
    }

    pub fn score_file(&self, model: &str, file: impl AsRef<[u8]>) -> TestResponse {
        self.send_request("POST", &format!("/networks/{model}/predict"), &[], file)
    }

    #[track_caller]
    pub fn score_file_to_csv(&self, model: &str, file: impl AsRef<[u8]>) -> String {
        let response =
            self.send_request("POST", &format!("/networks/{model}/predict"), &[("accept", "text/csv")], file);
        assert_eq!(response.status, 200, "{}", response.to_text());
        response.to_text()
    }

    #[track_caller]
    pub fn get_weights(&self, model: &str) -> Value {
        self.get_json(&format!("/networks/{model}/weights"))["members"].take()
    }

    /// Returns an iterator over the job's server-sent event stream.
    pub fn stream_events(
        &self,
        job: &Value,
        headers: &[(&str, &str)],
    ) -> impl Iterator<Item = ServerSentEvent> + use<> {
        let response = self.open_response("GET", &format!("/jobs/{}/events", get_job_id(job)), headers, &[]);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
        std::iter::from_fn(move || {
            let mut field = |name: &str| lines.find_map(|line| line.strip_prefix(name).map(String::from));
            Some(ServerSentEvent {
                id: field("id: ")?.parse().unwrap(),
                name: field("event: ")?,
                data: serde_json::from_str(&field("data: ")?).ok()?,
            })
        })
    }

    /// Returns the data of each `epoch` event of `job`.
    pub fn list_epochs(&self, job: &Value) -> Vec<Value> {
        self.stream_events(job, &[]).filter(|event| event.name == "epoch").map(|event| event.data).collect()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill_process();
    }
}

pub fn send_http_request(
    address: &str,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(240)))
        .build()
        .into();
    let escape = |byte: u8| {
        if byte.is_ascii_graphic() && !b"\"{}".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("http://{address}{}", path.bytes().map(escape).collect::<String>()));
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    if body.is_empty() { agent.run(request.body(())?) } else { agent.run(request.body(body)?) }
}

/// Returns `full_count` if NEUROND_TEST_IN_FULL is set, and `quick_count` otherwise.
pub fn select_repeat_count(quick_count: usize, full_count: usize) -> usize {
    if std::env::var_os("NEUROND_TEST_IN_FULL").is_some() { full_count } else { quick_count }
}

/// Polls `condition` until it returns true, with a 120-second timeout. Use it if no blocking API request exists.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(std::time::Instant::now() < deadline, "it never came to be");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn get_job_id(job: &Value) -> &str {
    job["id"].as_str().unwrap()
}

/// Returns `base` with the fields of `overrides`.
pub fn merge_json(mut base: Value, overrides: Value) -> Value {
    base.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    base
}

#[track_caller]
pub fn as_number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Returns the value of `field` for each element of `items`.
#[track_caller]
pub fn collect_field(items: &Value, field: &str) -> Vec<Value> {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Returns the entry of `owner["warnings"]` whose code equals `code`, or JSON null.
pub fn find_warning(owner: &Value, code: &str) -> Value {
    owner["warnings"].as_array().unwrap().iter().find(|warning| warning["code"] == code).cloned().unwrap_or_default()
}

#[track_caller]
pub fn assert_values_close(actual: &Value, expected: &Value, tolerance: f64) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, expected)| assert_values_close(&actual[name], expected, tolerance))
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{actual} is not like {expected}");
            items
                .iter()
                .enumerate()
                .for_each(|(index, expected)| assert_values_close(&actual[index], expected, tolerance));
        }
        Value::Number(_) => {
            assert!((as_number(actual) - as_number(expected)).abs() <= tolerance, "{actual} is not {expected}")
        }
        _ => assert_eq!(actual, expected),
    }
}
