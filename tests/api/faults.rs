//! Storage faults: the response reports the failure, no partial state remains, and the service recovers automatically.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use crate::service::{Service, TestResponse, get_job_id, select_repeat_count, wait_until};
use crate::tables::{PENGUINS, create_penguin_row};

struct FaultInjector {
    service: Service,
    control: File,
}

impl FaultInjector {
    fn start_service() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [library, control, data] = ["faults.so", "control", "data"].map(|name| directory.path().join(name));
        let mut compile = std::process::Command::new("cc");
        assert!(
            compile
                .args(["-shared", "-fPIC", "tests/fixtures/faults.c", "-ldl", "-o"])
                .arg(&library)
                .status()
                .unwrap()
                .success()
        );
        std::fs::write(&control, [0; 8]).unwrap();
        let file = File::options().read(true).write(true).open(&control).unwrap();
        let variables = [("LD_PRELOAD", library), ("FAULTS_CONTROL", control), ("FAULTS_FOLDER", data)];
        let variables = variables.map(|(name, path)| (name.into(), path.display().to_string()));
        // The model cache is disabled, so each prediction reads the model file from storage.
        Self {
            service: Service::start_service_in_directory(directory, &["--model-cache-bytes", "0"], variables.into()),
            control: file,
        }
    }

    fn set_fault(&self, countdown: i32, is_disk_full: bool) {
        self.control
            .write_all_at(&[countdown.to_ne_bytes(), i32::from(is_disk_full).to_ne_bytes()].concat(), 0)
            .unwrap();
    }

    fn has_injected_fault(&self) -> bool {
        let mut countdown = [0; 4];
        self.control.read_exact_at(&mut countdown, 0).unwrap();
        i32::from_ne_bytes(countdown) <= 0
    }
}

/// Retries `request` once if the injected fault causes a failure. The retry either succeeds or detects that the first
/// attempt was committed.
#[track_caller]
fn send_request_with_retry(request: impl Fn() -> TestResponse) -> TestResponse {
    let first = request();
    if first.status < 300 {
        return first;
    }
    first.assert_problem(503, "storage_failed");
    let second = request();
    assert!(second.status < 300 || [404, 409].contains(&second.status), "{}", second.to_text());
    second
}

fn build_large_table() -> String {
    let (header, rows) = PENGUINS.split_once('\n').unwrap();
    format!("{header}\n{}", rows.repeat(80))
}

fn run_full_lifecycle(service: &Service, name: &str) {
    let (network, table) = (format!("/networks/{name}"), build_large_table());
    send_request_with_retry(|| service.try_upload_dataset(name, &table));
    send_request_with_retry(|| {
        service.send_json("PATCH", &format!("/datasets/{name}"), json!({"types": {"year": "category"}}))
    });
    assert_eq!(
        send_request_with_retry(|| service.send_get(&format!("/datasets/{name}/rows?offset=27519"))).expect_json(200)["rows"]
            [0]["sex"],
        "female"
    );
    send_request_with_retry(|| service.post_json("/networks", json!({"name": name, "hidden": []})));
    let sweep = json!({"dataset": name, "target": "species", "epochs": 2, "grid": {"l2": [0, 1]}}).to_string();
    let job = send_request_with_retry(|| {
        service.send_request("POST", &format!("{network}/sweep"), &[("idempotency-key", name)], &sweep)
    })
    .expect_json(202);
    let job =
        send_request_with_retry(|| service.send_get(&format!("/jobs/{}?wait=100", get_job_id(&job)))).expect_json(200);
    assert_eq!((&job["state"], &job["result"]["version"]), (&json!("succeeded"), &json!(1)), "{}", job["error"]);
    let weights = send_request_with_retry(|| service.send_get(&format!("{network}/weights"))).bytes;
    send_request_with_retry(|| service.send_request("POST", &format!("{network}/versions"), &[], &weights));
    send_request_with_retry(|| {
        service.send_json("PUT", &format!("{network}/aliases/production"), json!({"version": 1}))
    });
    for version in
        send_request_with_retry(|| service.send_get(&network)).expect_json(200)["versions"].as_array().unwrap()
    {
        let request = json!({"network": format!("{name}@{}", version["version"]), "inputs": create_penguin_row()});
        send_request_with_retry(|| service.post_json("/predict", request.clone())).expect_json(200);
    }
    send_request_with_retry(|| service.send_delete(&format!("{network}?force=true")));
    send_request_with_retry(|| service.send_delete(&format!("/datasets/{name}")));
    assert_eq!(service.count_epochs_with_retry(&job), 4);
}

impl Service {
    fn count_epochs_with_retry(&self, job: &Value) -> usize {
        let stream = || {
            crate::service::send_http_request(
                &self.address,
                "GET",
                &format!("/jobs/{}/events", get_job_id(job)),
                &[],
                &[],
            )
        };
        let read_complete_stream =
            |_| stream().ok()?.into_body().read_to_string().ok().filter(|text| text.contains("event: done"));
        (0..2).find_map(read_complete_stream).unwrap().matches("event: epoch").count()
    }
}

#[test]
fn service_recovers_from_failure_of_each_storage_call() {
    let (injector, mut rounds) = (FaultInjector::start_service(), 0);
    for call in (1..).step_by(select_repeat_count(61, 1)) {
        injector.set_fault(call, false);
        run_full_lifecycle(&injector.service, &format!("n{call}"));
        if !injector.has_injected_fault() {
            break;
        }
        rounds += 1;
    }
    injector.set_fault(0, false);
    assert!(rounds >= 5, "only {rounds} faults were met");
    // A spooled request body or partial file whose deletion failed is removed at the next service startup.
    let mut service = injector.service;
    service.restart_process();
    wait_until(|| service.list_stored_files().is_empty());
}

#[test]
fn full_disk_rejects_writes_and_suspends_jobs() {
    let injector = FaultInjector::start_service();
    let service = &injector.service;
    service.upload_dataset("penguins", PENGUINS);
    service.train_network("n", json!({}));
    let request = json!({"hidden": [{"units": 64}], "epochs": 4000});
    let job = service.submit_job("later", "train", request).expect_json(202);
    service.stream_events(&job, &[]).next().unwrap();
    injector.set_fault(0, true);
    for table in [PENGUINS.into(), build_large_table()] {
        let response = service.try_upload_dataset("more", table);
        assert!(
            response.assert_problem(503, "disk is full").is_object() && response.headers.contains_key("retry-after")
        );
    }
    service.post_json("/networks", json!({"name": "other"})).assert_problem(503, "disk is full");
    service.predict_rows("n", create_penguin_row());
    assert_eq!(service.get_json(&format!("/jobs/{}?wait=2", get_job_id(&job)))["state"], "running");
    injector.set_fault(0, false);
    assert_eq!(service.wait_for_job(&job)["state"], "succeeded");
    assert!(service.list_epochs(&job).iter().map(|event| event["epoch"].as_u64().unwrap()).eq(1..=4000));
    service.upload_dataset("more", build_large_table());
}

#[test]
fn finished_run_retries_failed_result_write() {
    let service = Service::start_local_service(&[]).with_penguins_uploaded();
    let blocked = ["models", "jobs"].map(|name| service.get_data_directory().join("files").join(name));
    blocked.iter().for_each(|path| std::fs::write(path, "no folder").unwrap());
    let job = service.submit_job("n", "train", json!({"hidden": [], "epochs": 5})).expect_json(202);
    wait_until(|| {
        service.read_log().lines().filter(|line| line.contains("failed") && line.contains(".run")).count() >= 2
    });
    assert!(!service.read_log().contains("the job waits for the storage"), "the run went back to the queue");
    blocked.iter().for_each(|path| std::fs::remove_file(path).unwrap());
    assert_eq!(service.wait_for_job(&job)["result"]["version"], 1);
}

#[test]
fn undeletable_file_does_not_block_other_deletions() {
    let service = Service::start_local_service(&[]).with_penguins_uploaded();
    let undeletable = service.list_stored_files().remove(0);
    std::fs::remove_file(&undeletable).and_then(|()| std::fs::create_dir(&undeletable)).unwrap();
    service.send_delete("/datasets/penguins").expect_json(204);
    service.upload_dataset("penguins", PENGUINS);
    service.train_network("n", json!({"epochs": 1}));
    service.send_delete("/networks/n").expect_json(204);
    service.send_delete("/datasets/penguins").expect_json(204);
    wait_until(|| service.list_stored_files() == [undeletable.clone()]);
}
