//! Tests multiple nodes that share a PostgreSQL database and an S3 store. `tests/with-servers` provides both servers.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::recovery::count_epochs_by_run;
use crate::servers::{
    EnvironmentVariables, FaultProxy, ProxyConnectionState, count_objects, create_shared_storage,
    get_environment_variable,
};
use crate::service::{BINARY, Service, collect_field, get_job_id, select_repeat_count, wait_until};
use crate::tables::{PENGUINS, create_penguin_row};

fn start_node(state: &EnvironmentVariables, role: &str) -> Service {
    Service::start_service_in_directory(tempfile::tempdir().unwrap(), &["--role", role], state.clone())
}

#[test]
#[ignore = "needs tests/with-servers"]
fn killed_or_paused_workers_produce_one_result_and_contiguous_events() {
    let mut state = create_shared_storage().unwrap();
    state.push(("NEUROND_LEASE_SECONDS".into(), "1".into()));
    let (apis, mut workers) =
        (["api"; 2].map(|role| start_node(&state, role)), ["worker"; 2].map(|role| start_node(&state, role)));
    apis[0].upload_dataset("penguins", PENGUINS);
    let submit = |index: usize| {
        let mut request = json!({"hidden": [{"units": 128, "dropout": 0.1}], "epochs": 1500, "threads": 1});
        request["grid"] = if index.is_multiple_of(5) { json!({"l2": [0, 1, 2]}) } else { Value::Null };
        apis[index % 2]
            .submit_job("n", if index.is_multiple_of(5) { "sweep" } else { "train" }, request)
            .expect_json(202)
    };
    let (jobs, ended): (Vec<_>, _) = ((0..select_repeat_count(100, 400)).map(submit).collect(), AtomicBool::new(false));
    let (results, fault_count) = std::thread::scope(|scope| {
        let fault_count = scope.spawn(|| {
            let inject_fault = |index: &usize| {
                // The interval exceeds the lease plus the time to reclaim and checkpoint a run. Otherwise three faults
                // can hit one run without progress between them, which correctly fails its job as `crashed`.
                std::thread::sleep(Duration::from_millis(2200));
                let worker = &mut workers[index % 2];
                if (index / 2).is_multiple_of(2) {
                    worker.send_signal("STOP");
                    std::thread::sleep(Duration::from_millis(2500));
                    worker.send_signal("CONT");
                } else {
                    worker.restart_process();
                }
                !ended.load(Ordering::Relaxed)
            };
            (0..).take_while(inject_fault).count()
        });
        let collect_results = || {
            jobs.iter()
                .enumerate()
                .map(|(index, job)| (count_epochs_by_run(&apis[1 - index % 2], job), apis[0].wait_for_job(job)))
                .collect::<Vec<_>>()
        };
        let results = scope.spawn(collect_results).join();
        ended.store(true, Ordering::Relaxed);
        (results.unwrap(), fault_count.join().unwrap())
    });
    assert!(fault_count >= 3, "the jobs ended after only {fault_count} faults");
    let mut version_jobs = collect_field(&apis[1].get_json("/networks/n")["versions"], "job");
    assert_eq!(version_jobs.len(), jobs.len());
    for (index, (epochs, job)) in results.iter().enumerate() {
        assert_eq!(job["state"], "succeeded", "{}", job["error"]);
        assert_eq!(*epochs, vec![1500; if index % 5 == 0 { 3 } else { 1 }]);
        assert_eq!(job["result"]["metrics"], results[usize::from(index % 5 != 0)].1["result"]["metrics"]);
        version_jobs.swap_remove(version_jobs.iter().position(|version_job| *version_job == job["id"]).unwrap());
    }
}

#[test]
#[ignore = "needs tests/with-servers"]
fn runs_are_distributed_and_cancelled_across_workers() {
    let state = create_shared_storage().unwrap();
    let (api, workers) = (start_node(&state, "api"), ["worker"; 2].map(|role| start_node(&state, role)));
    workers[0].get_json("/health");
    workers[0].send_get("/networks").assert_problem(404, "worker");
    api.upload_dataset("penguins", PENGUINS);
    let runs = 2 * engine::count_cores();
    let request = crate::service::merge_json(
        crate::jobs::build_long_running_request(),
        json!({"grid": {"seed": Vec::from_iter(0..runs)}}),
    );
    let job = api.submit_job("n", "sweep", request).expect_json(202);
    // The runs do not terminate during the test, and each worker claims at most one run per CPU core.
    assert_eq!(api.stream_events(&job, &[]).filter(|event| event.data["epoch"] == 1).take(runs).count(), runs);
    api.post_json(&format!("/jobs/{}/cancel", get_job_id(&job)), Value::Null).expect_json(200);
    api.train_network("n", json!({"epochs": 1}));
}

#[test]
#[ignore = "needs tests/with-servers"]
fn versions_aliases_and_deletions_propagate_to_all_nodes() {
    let state = create_shared_storage().unwrap();
    let (one, other) = (start_node(&state, "all"), start_node(&state, "api"));
    one.upload_dataset("penguins", PENGUINS);
    one.train_network("n", json!({"epochs": 1}));
    let predict = |model: &str| other.post_json("/predict", json!({"network": model, "inputs": create_penguin_row()}));
    let wait_for_version = |version: u64| wait_until(|| predict("n").expect_json(200)["version"] == version);
    wait_for_version(1);
    one.train_network("n", json!({"epochs": 2}));
    wait_for_version(2);
    predict("n@2").expect_json(200);
    one.send_json("PUT", "/networks/n/aliases/production", json!({"version": 1})).expect_json(200);
    wait_for_version(1);
    one.send_delete("/networks/n/versions/2").expect_json(204);
    wait_until(|| predict("n@2").status == 404);
    assert!(count_objects(&state) > 0);
    one.send_delete("/networks/n?force=true").expect_json(204);
    other.send_delete("/datasets/penguins").expect_json(204);
    wait_until(|| {
        predict("n").status == 404
            && other.send_get("/metrics").to_text().contains("models_loaded 0")
            && count_objects(&state) == 0
    });
}

#[test]
#[ignore = "needs tests/with-servers"]
fn node_serves_cached_models_during_outage_and_recovers() {
    let mut state = create_shared_storage().unwrap();
    let proxies = [
        std::env::var("NEUROND_TEST_POSTGRES").unwrap(),
        get_environment_variable(&state, "AWS_ENDPOINT").replace("http://", ""),
    ]
    .map(|target| {
        let proxy = FaultProxy::start_proxy(target.clone());
        state.iter_mut().for_each(|(_, value)| *value = value.replace(&target, &proxy.address));
        proxy
    });
    let service = start_node(&state, "all");
    service.upload_dataset("penguins", PENGUINS);
    service.train_network("n", json!({"epochs": 1}));
    let expected_response = service.predict_rows("n", create_penguin_row());
    // The API does not expose whether the node has cached the network's version index.
    std::thread::sleep(Duration::from_secs(1));
    for (index, (proxy, link)) in proxies
        .iter()
        .flat_map(|proxy| [(proxy, ProxyConnectionState::Down), (proxy, ProxyConnectionState::Unresponsive)])
        .enumerate()
    {
        let job =
            service.submit_job("later", "train", json!({"hidden": [{"units": 256}], "epochs": 3000})).expect_json(202);
        service.stream_events(&job, &[]).next().unwrap();
        proxy.set_connection_state(link);
        service.send_request("PUT", "/datasets/more", &[], PENGUINS).assert_problem(503, "storage_failed");
        if index < 2 {
            service.send_delete("/networks/n").assert_problem(503, "storage_failed");
            assert!(service.send_get("/metrics").to_text().contains("neurond_database_up 0"));
        }
        // The second model reference resolves to the same model, and has not been used in a previous request.
        for model in ["n", ["n@1", "n@latest"][index % 2]] {
            assert_eq!(service.predict_rows(model, create_penguin_row()), expected_response);
        }
        service.get_json("/health");
        proxy.set_connection_state(ProxyConnectionState::Up);
        wait_until(|| service.send_request("PUT", "/datasets/more", &[], PENGUINS).status == 201);
        assert_eq!(service.wait_for_job(&job)["result"]["version"], index + 1);
        assert_eq!(count_epochs_by_run(&service, &job), [3000]);
    }
}

#[test]
#[ignore = "needs tests/with-servers"]
fn migrate_copies_data_directory_to_shared_storage() {
    let (mut single, state) = (Service::start_local_service(&[]), create_shared_storage().unwrap());
    single.upload_dataset("penguins", PENGUINS);
    let job = single.train_network("n", json!({}));
    single.send_json("PUT", "/networks/n/aliases/production", json!({"version": 1})).expect_json(200);
    let read_state = |service: &Service| {
        let records =
            ["/datasets", "/datasets/penguins/rows", "/networks/n", "/networks/n@1"].map(|path| service.get_json(path));
        (
            records,
            service.wait_for_job(&job),
            service.list_epochs(&job),
            service.predict_rows("n", create_penguin_row()),
        )
    };
    let before = read_state(&single);
    let unfinished =
        single.submit_job("later", "train", json!({"hidden": [{"units": 256}], "epochs": 3000})).expect_json(202);
    let directory = single.get_data_directory();
    let migrate =
        || Command::new(BINARY).arg("migrate").arg("--data-dir").arg(&directory).envs(state.clone()).output().unwrap();
    assert!(String::from_utf8_lossy(&migrate().stderr).contains("another neurond"));
    assert!(single.terminate_process().success() && migrate().status.success());
    assert!(String::from_utf8_lossy(&migrate().stderr).contains("not empty"));
    let migrated = start_node(&state, "all");
    assert_eq!(read_state(&migrated), before);
    assert_eq!(count_epochs_by_run(&migrated, &unfinished), [3000]);
    assert_eq!(migrated.train_network("n", json!({}))["result"]["version"], 2);
}

#[test]
fn startup_rejects_invalid_storage_settings_without_logging_password() {
    let directory = tempfile::tempdir().unwrap();
    let files = format!("file://{}", directory.path().join("blobs").display());
    for (flags, cause) in [
        (&["--role", "worker"][..], "--database-url"),
        (&["--database-url", "postgres://a:hidden@127.0.0.1:1/a"], "--blob-url"),
        (&["--database-url", "mysql://a:hidden@127.0.0.1:1/a", "--blob-url", &files], "postgres://"),
        (&["--blob-url", "ftp://127.0.0.1/a"], "s3:// or file://"),
    ] {
        let output = Command::new(BINARY)
            .args(["serve", "--listen", "127.0.0.1:0", "--data-dir"])
            .arg(directory.path())
            .args(flags)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause) && !message.contains("hidden"), "{message}");
    }
    let service = Service::start_local_service(&["--blob-url", &files]);
    service.upload_dataset("penguins", PENGUINS.repeat(100));
    assert!(
        service.list_stored_files().is_empty()
            && directory.path().join("blobs/datasets").read_dir().unwrap().count() == 2
    );
}
