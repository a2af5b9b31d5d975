//! Crash recovery: acknowledged writes survive a kill, and a resumed job has the same result as an uninterrupted one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::jobs::build_long_running_request;
use crate::service::{Service, collect_field, get_job_id, select_repeat_count, send_http_request, wait_until};
use crate::tables::{PENGUINS, create_penguin_row};

pub fn list_checkpoints(service: &Service) -> Vec<PathBuf> {
    let mut files = service.list_stored_files();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "checkpoint"));
    files
}

/// Asserts that event ids are contiguous and that each run reported its epochs once each, starting at 1.
/// Returns each run's last epoch.
#[track_caller]
pub fn count_epochs_by_run(service: &Service, job: &Value) -> Vec<u64> {
    let mut last = BTreeMap::new();
    for (event, id) in service.stream_events(job, &[]).zip(1..) {
        assert_eq!(event.id, id);
        if event.name == "epoch" {
            let last = last.entry(event.data["run"].as_u64()).or_insert(0);
            *last += 1;
            assert_eq!(event.data["epoch"], *last);
        }
    }
    last.into_values().collect()
}

fn list_all_items(service: &Service, list: &str) -> Vec<Value> {
    let (mut items, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = service.get_json(&format!("{list}?limit=1000{cursor}"));
        items.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return items };
        cursor = format!("&cursor={next}");
    }
}

/// Sends requests until the service is killed, and returns the complete successful responses.
fn collect_acknowledged_responses(address: &str, request: impl Fn(usize) -> (String, Vec<u8>)) -> Vec<Value> {
    let send = |(path, body): (String, Vec<u8>)| {
        let response = send_http_request(address, "POST", &path, &[], &body).ok()?;
        let (status, text) = (response.status(), response.into_body().read_to_string().ok()?);
        assert!(status.is_success() || status == 429, "{text}");
        Some(status.is_success().then(|| serde_json::from_str(&text).unwrap()))
    };
    (0..6).map(request).map_while(send).flatten().collect()
}

#[test]
fn random_kills_preserve_acknowledged_writes_and_atomicity() {
    let (mut service, mut random) =
        (Service::start_local_service(&[]).with_penguins_uploaded(), Xoshiro256PlusPlus::seed_from_u64(1));
    service.train_network("trained", json!({}));
    service.post_json("/networks", json!({"name": "imported"})).expect_json(201);
    let weights = service.send_get("/networks/trained/weights").bytes;
    let (header, rows) = PENGUINS.split_once('\n').unwrap();
    let (mut datasets, mut jobs, mut imports) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..select_repeat_count(12, 200) {
        let address = service.address.clone();
        let upload = |index: usize| {
            let copies = [1, 90][index % 2];
            (format!("/datasets?name={copies}-{round}-{index}"), format!("{header}\n{}", rows.repeat(copies)).into())
        };
        let train = |index: usize| {
            let mut request =
                json!({"dataset": "penguins", "target": "species", "epochs": 5, "hidden": [{"units": 50}]});
            request["grid"] = if index.is_multiple_of(2) { Value::Null } else { json!({"l2": [0, 1]}) };
            (format!("/networks/trained/{}", ["train", "sweep"][index % 2]), request.to_string().into())
        };
        std::thread::scope(|scope| {
            scope.spawn(|| datasets.extend(collect_acknowledged_responses(&address, upload)));
            scope.spawn(|| jobs.extend(collect_acknowledged_responses(&address, train)));
            scope.spawn(|| {
                imports.extend(collect_acknowledged_responses(&address, |_| {
                    ("/networks/imported/versions".into(), weights.clone())
                }))
            });
            std::thread::sleep(Duration::from_millis(random.random_range(5..400)));
            service.kill_process();
        });
        service.restart_process();
    }
    assert!(!datasets.is_empty() && !jobs.is_empty() && !imports.is_empty());

    let listed = list_all_items(&service, "/datasets");
    assert!(datasets.iter().all(|dataset| listed.contains(dataset)));
    for name in listed.iter().map(|dataset| dataset["name"].as_str().unwrap()) {
        let last = 344 * name.split('-').next().unwrap().parse().unwrap_or(1) - 1;
        assert_eq!(
            collect_field(&service.get_json(&format!("/datasets/{name}/rows?offset={last}"))["rows"], "sex"),
            ["female"]
        );
        service.send_json("PATCH", &format!("/datasets/{name}"), json!({})).expect_json(201);
    }
    let ended: Vec<Value> = list_all_items(&service, "/jobs").iter().map(|job| service.wait_for_job(job)).collect();
    assert!(jobs.iter().all(|job| ended.iter().any(|other| other["id"] == job["id"])));
    let version_jobs = collect_field(&service.get_json("/networks/trained")["versions"], "job");
    for job in &ended {
        let succeeded = job["state"] == "succeeded";
        assert!(succeeded || job["error"]["code"] == "crashed", "{job}");
        assert_eq!(
            version_jobs.iter().filter(|version_job| **version_job == job["id"]).count(),
            usize::from(succeeded)
        );
        assert!(count_epochs_by_run(&service, job).iter().all(|last| !succeeded || job["epoch"] == *last));
    }
    let imported = collect_field(&service.get_json("/networks/imported")["versions"], "version");
    assert!(imports.iter().all(|import| imported.contains(&import["version"])));
    for network in ["trained", "imported"] {
        for version in collect_field(&service.get_json(&format!("/networks/{network}"))["versions"], "version") {
            service.predict_rows(&format!("{network}@{version}"), create_penguin_row());
        }
        service.send_delete(&format!("/networks/{network}")).expect_json(204);
    }
    listed.iter().for_each(|dataset| {
        _ = service.send_delete(&format!("/datasets/{}", dataset["name"].as_str().unwrap())).expect_json(204)
    });
    wait_until(|| service.list_stored_files().is_empty());
}

/// Waits until the job records reference a checkpoint that replaces the checkpoint paths in `known`.
fn wait_for_next_checkpoint(service: &Service, known: &[PathBuf]) {
    let mut first = known.to_vec();
    wait_until(|| {
        let current = list_checkpoints(service);
        if first.is_empty() {
            first.clone_from(&current);
        }
        !current.is_empty() && current.iter().all(|file| !first.contains(file))
    });
}

#[test]
fn repeatedly_killed_dropout_job_produces_identical_weights() {
    let (mut service, kills) = (Service::start_local_service(&[]).with_penguins_uploaded(), select_repeat_count(3, 10));
    let layer = json!({"units": 256, "dropout": 0.2});
    let request = json!({"hidden": [layer, layer], "epochs": 700 * kills, "batch_size": 8, "schedule": "cosine"});
    let job = service.submit_job("broken", "train", request.clone()).expect_json(202);
    service.stream_events(&job, &[]).next().unwrap();
    assert!(service.terminate_process().success());
    assert_eq!(list_checkpoints(&service).len(), 1);
    service.restart_process();
    let last_reported_epoch = service.get_json(&format!("/jobs/{}", get_job_id(&job)))["epoch"].as_u64();
    service.stream_events(&job, &[]).find(|event| event.data["epoch"].as_u64() > last_reported_epoch).unwrap();
    for _ in 1..kills {
        service.kill_process();
        let known = list_checkpoints(&service);
        service.restart_process();
        wait_for_next_checkpoint(&service, &known);
    }
    service.restart_process();
    let (resumed, uninterrupted) = (service.wait_for_job(&job), service.train_network("whole", request));
    assert_eq!(resumed["result"], uninterrupted["result"]);
    assert_eq!(service.get_weights("broken"), service.get_weights("whole"));
    assert_eq!(count_epochs_by_run(&service, &job), [700 * kills as u64]);
    let losses = |job| collect_field(&service.list_epochs(job).into(), "train_loss");
    assert_eq!(losses(&resumed), losses(&uninterrupted));
}

#[test]
fn every_job_kind_resumes_after_shutdown_and_kill() {
    let mut service = Service::start_service_with_penguins();
    let explicit = |overrides: Value| {
        crate::service::merge_json(json!({"hidden": [{"units": 128, "dropout": 0.1}], "epochs": 1500}), overrides)
    };
    for (route, request) in [
        ("train", json!({"members": 3, "epochs": 300})),
        ("sweep", explicit(json!({"grid": {"l2": [0, 1, 2]}}))),
        ("cross-validate", explicit(json!({"folds": 3}))),
        ("learning-curve", explicit(json!({"sizes": [100, 150, 200], "repeats": 1}))),
    ] {
        let job = service.submit_job(route, route, request.clone()).expect_json(202);
        service.stream_events(&job, &[]).next().unwrap();
        assert!(service.terminate_process().success());
        service.restart_process();
        service.stream_events(&job, &[]).find(|event| event.data["run"] == 2).unwrap();
        service.restart_process();
        assert_eq!(
            service.wait_for_job(&job)["result"],
            service.run_job(&format!("{route}-whole"), route, request.clone())["result"]
        );
        assert_eq!(count_epochs_by_run(&service, &job), [request["epochs"].as_u64().unwrap(); 3]);
    }
}

#[test]
fn job_fails_after_three_crashes_without_checkpoint() {
    let mut service = Service::start_local_service(&[]).with_penguins_uploaded();
    let job = service.submit_job("n", "train", json!({"hidden": [{"units": 3000}, {"units": 3000}]})).expect_json(202);
    let has_crashed = |_: &u32| {
        service.restart_process();
        service.get_json(&format!("/jobs/{}?wait=0.03", get_job_id(&job)))["error"]["code"] == "crashed"
    };
    assert!((1..200).find(has_crashed).is_some_and(|kills| kills >= 3));
}

#[test]
fn job_waiting_for_memory_accumulates_no_crashes() {
    let mut service = Service::start_local_service(&["--max-memory-bytes", "20000000"]).with_penguins_uploaded();
    let jobs = [(); 2].map(|()| service.submit_job("n", "train", build_long_running_request()).expect_json(202));
    let states =
        |service: &Service| jobs.each_ref().map(|job| service.get_json(&format!("/jobs/{}?wait=0.3", get_job_id(job))));
    assert_eq!(states(&service).iter().filter(|job| job["epoch"] == 0).count(), 1);
    for _ in 0..4 {
        let known = list_checkpoints(&service);
        service.restart_process();
        wait_until(|| list_checkpoints(&service).iter().any(|file| !known.contains(file)));
        assert!(states(&service).iter().all(|job| job["error"].is_null()));
    }
}

#[test]
fn corrupt_file_does_not_affect_other_resources() {
    let mut service = Service::start_local_service(&[]).with_penguins_uploaded();
    service.train_network("damaged", json!({}));
    let job =
        service.submit_job("resumed", "train", json!({"hidden": [{"units": 128}], "epochs": 3000})).expect_json(202);
    service.stream_events(&job, &[]).next().unwrap();
    assert!(service.terminate_process().success());
    let flip = |file: &PathBuf| {
        let mut bytes = std::fs::read(file).unwrap();
        bytes[200] ^= 1;
        std::fs::write(file, bytes).unwrap();
    };
    let (columns, others): (Vec<_>, Vec<_>) =
        service.list_stored_files().into_iter().partition(|file| file.extension().unwrap() == "columns");
    others.iter().for_each(flip);
    service.restart_process();
    service
        .post_json("/predict", json!({"network": "damaged", "inputs": create_penguin_row()}))
        .assert_problem(500, "damaged_file");
    service.send_json("PATCH", "/datasets/penguins", json!({})).assert_problem(500, "damaged_file");
    assert_eq!(service.wait_for_job(&job)["result"], service.train_network("whole", job["settings"].clone())["result"]);
    flip(&columns[0]);
    service.send_get("/datasets/penguins/rows").assert_problem(500, "damaged_dataset");
    std::fs::write(&columns[0], "short").unwrap();
    service.send_get("/datasets/penguins/rows").assert_problem(500, "cut short");
    service.predict_rows("whole", create_penguin_row());
    service.send_delete("/datasets/penguins").expect_json(204);
    service.send_delete("/networks/damaged").expect_json(204);
}

#[test]
fn untracked_files_are_never_deleted() {
    let mut service = Service::start_local_service(&[]).with_penguins_uploaded();
    service.train_network("n", json!({}));
    service.kill_process();
    let files = service.list_stored_files();
    ["", "-wal", "-shm"]
        .iter()
        .for_each(|end| drop(std::fs::remove_file(service.get_data_directory().join(format!("neurond.db{end}")))));
    service.restart_process();
    service.upload_dataset("other", PENGUINS);
    service.send_delete("/datasets/other").expect_json(204);
    assert!(files.iter().all(|file| file.exists()));
}

#[test]
fn reconnecting_streams_receive_each_event_once() {
    let service = Service::start_service_with_penguins();
    let job = service
        .submit_job("n", "train", json!({"hidden": [{"units": 128}, {"units": 128}], "epochs": 3000}))
        .expect_json(202);
    let _never_read = service.stream_events(&job, &[]);
    let read = |reader: u64| {
        let (mut random, mut last) = (Xoshiro256PlusPlus::seed_from_u64(reader), 0);
        loop {
            for event in
                service.stream_events(&job, &[("last-event-id", &last.to_string())]).take(random.random_range(1..600))
            {
                last += 1;
                assert_eq!(event.id, last);
                if event.name == "done" {
                    return assert!(last > 3000);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        (0..select_repeat_count(25, 500) as u64).for_each(|reader| drop(scope.spawn(move || read(reader))))
    });
}
