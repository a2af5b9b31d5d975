//! Tests data directory backups, and backward compatibility with the data directories of earlier releases.

use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::service::{BINARY, Service, assert_values_close, collect_field};
use crate::tables::{PENGUINS, create_penguin_row};

fn run_backup(service: &Service, destination: &Path) -> Output {
    Command::new(BINARY)
        .arg("backup")
        .arg(destination)
        .arg("--data-dir")
        .arg(service.get_data_directory())
        .envs(service.variables.clone())
        .output()
        .unwrap()
}

#[test]
fn backup_under_load_is_consistent_and_jobs_resume() {
    let service = Service::start_service_with_penguins();
    let trained = service.train_network("n", json!({"target": "sex"}));
    service
        .send_json("PUT", "/networks/n/aliases/production", json!({"version": 1, "threshold": 0.25}))
        .expect_json(200);
    let job = service
        .submit_job("later", "sweep", json!({"hidden": [{"units": 64}], "epochs": 2000, "grid": {"l2": [0, 1, 2, 3]}}))
        .expect_json(202);
    let (directory, copied) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !copied.load(Ordering::Relaxed) {
                service.upload_dataset("brief", PENGUINS);
                service.send_delete("/datasets/brief").expect_json(204);
            }
        });
        let output = run_backup(&service, &directory.path().join("data"));
        copied.store(true, Ordering::Relaxed);
        assert!(output.status.success(), "{output:?}");
    });
    assert!(
        String::from_utf8_lossy(&run_backup(&service, &directory.path().join("data")).stderr)
            .contains("name a new folder")
    );
    let restored = Service::start_service_in_directory(directory, &[], Vec::new());
    for name in collect_field(&restored.get_json("/datasets")["items"], "name") {
        restored.send_json("PATCH", &format!("/datasets/{}", name.as_str().unwrap()), json!({})).expect_json(201);
    }
    let row = crate::service::merge_json(create_penguin_row(), json!({"species": "Chinstrap"}));
    assert_eq!(restored.predict_rows("n", row.clone()), service.predict_rows("n", row));
    assert_eq!(
        (restored.wait_for_job(&trained), restored.list_epochs(&trained)),
        (trained.clone(), service.list_epochs(&trained))
    );
    assert_eq!(restored.wait_for_job(&job)["result"], service.wait_for_job(&job)["result"]);
    assert_eq!(restored.train_network("n", json!({}))["result"]["version"], 2);
}

fn start_service_from_release(release: &Path) -> Service {
    let directory = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").arg("-R").arg(release.join("data")).arg(directory.path()).status().unwrap().success());
    Service::start_service_in_directory(directory, &[], Vec::new())
}

#[test]
fn data_directory_of_every_release_loads() {
    let releases: Vec<_> = std::fs::read_dir("tests/releases")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(!releases.is_empty());
    for release in releases {
        let service = start_service_from_release(&release);
        let recorded: Value = serde_json::from_slice(&std::fs::read(release.join("answers.json")).unwrap()).unwrap();
        for call in recorded["calls"].as_array().unwrap() {
            let response = service.send_json(
                call["method"].as_str().unwrap(),
                call["path"].as_str().unwrap(),
                call["body"].clone(),
            );
            assert_values_close(&response.expect_json(200), &call["answer"], 1e-4);
        }
        let unfinished = &recorded["unfinished"];
        assert_eq!(service.wait_for_job(unfinished)["state"], "succeeded");
        assert_eq!(
            crate::recovery::count_epochs_by_run(&service, unfinished),
            [unfinished["settings"]["epochs"].as_u64().unwrap(); 3]
        );
        service.send_json("PATCH", "/datasets/penguins", json!({})).expect_json(201);
    }
}

#[test]
fn legacy_version_excludes_its_training_rows_while_its_dataset_exists() {
    let service = start_service_from_release(Path::new("tests/releases/0.1.0"));
    service.upload_dataset("copy", PENGUINS);
    let evaluate = || service.post_json("/networks/explicit/evaluate", json!({"dataset": "copy"})).expect_json(200);
    let trained_count = service.get_json("/networks/explicit@1")["metrics"]["train"]["rows"].take();
    assert_eq!(evaluate()["excluded_rows"], trained_count);
    assert!(service.send_get("/networks/automatic/held-out").to_text().contains(",validation,"));
    let jobs = service.get_json("/jobs")["items"].take();
    jobs.as_array().unwrap().iter().for_each(|job| drop(service.wait_for_job(job)));
    service.send_delete("/datasets/penguins").expect_json(204);
    assert!(collect_field(&evaluate()["warnings"], "code").contains(&json!("overlap_unchecked")));
}
