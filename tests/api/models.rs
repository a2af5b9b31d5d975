//! Tests model versions, aliases, and weights import and export.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::service::{Service, assert_values_close, collect_field, find_warning, get_job_id};
use crate::tables::{PENGUINS, create_penguin_row};

#[test]
fn unversioned_name_resolves_to_production_or_latest_and_versions_are_unique() {
    let service = Service::start_service_with_penguins();
    let train = || service.train_network("n", json!({"epochs": 1}))["result"]["version"].take();
    let get_served_version = |model: &str| service.predict_rows(model, create_penguin_row())["version"].take();
    assert_eq!([train(), get_served_version("n"), train(), get_served_version("n")], [1, 1, 2, 2]);
    service.send_json("PUT", "/networks/n/aliases/production", json!({"version": 1})).expect_json(200);
    assert_eq!(
        [
            get_served_version("n"),
            get_served_version("n@latest"),
            get_served_version("n@2"),
            get_served_version("n@production")
        ],
        [1, 2, 2, 1]
    );
    service.send_delete("/networks/n/versions/1").assert_problem(409, "production");
    service.send_delete("/networks/n").assert_problem(409, "force=true");
    service.send_delete("/networks/n/versions/2").expect_json(204);
    service
        .post_json("/networks/n@2/predict", json!({"inputs": create_penguin_row()}))
        .assert_problem(404, "unknown_version");
    assert_eq!(train(), 3);
    service.send_delete("/networks/n/aliases/production").expect_json(204);
    assert_eq!(
        (get_served_version("n"), collect_field(&service.get_json("/networks/n")["versions"], "version")),
        (json!(3), vec![json!(1), json!(3)])
    );
    service.send_delete("/networks/n").expect_json(204);
    service
        .post_json("/networks/n/predict", json!({"inputs": create_penguin_row()}))
        .assert_problem(404, "unknown_network");
    assert_eq!(train(), 4);
}

#[test]
fn new_version_preserves_feature_order() {
    let service = Service::start_service_with_penguins();
    service.train_network("n", json!({}));
    let swap = |line: &str| {
        let mut cells: Vec<&str> = line.split(',').collect();
        cells.swap(1, 3);
        cells.join(",") + "\n"
    };
    service
        .send_request("PUT", "/datasets/penguins", &[], PENGUINS.lines().map(swap).collect::<String>())
        .expect_json(201);
    service.train_network("n", json!({}));
    service.train_network("unordered", json!({}));
    assert_eq!(service.get_json("/networks/n@2")["features"], service.get_json("/networks/n@1")["features"]);
    let array: Value = create_penguin_row().as_object().unwrap().values().cloned().collect();
    assert_values_close(
        &service.predict_rows("n@2", array)["predictions"],
        &service.predict_rows("unordered", create_penguin_row())["predictions"],
        1e-5,
    );

    assert!(
        !find_warning(&service.train_network("n", json!({"ignore": ["year"], "epochs": 1})), "features_changed")
            .is_null()
    );
    service.send_json("PUT", "/networks/n/aliases/live", json!({"version": 2})).expect_json(200);
    service
        .send_json("PUT", "/networks/n/aliases/live", json!({"version": 3}))
        .assert_problem(409, "incompatible_version");
    service.send_json("PUT", "/networks/n/aliases/live", json!({"version": 3, "force": true})).expect_json(200);
}

#[test]
fn weights_import_round_trips_and_rejects_invalid_file() {
    let service = Service::start_local_service(&[]).with_penguins_uploaded();
    service.train_network("n", json!({"hidden": [{"units": 9, "activation": "prelu"}, {"units": 5, "activation": "maxout", "pieces": 3}], "epochs": 5}));
    let file = service.send_get("/networks/n/weights").bytes;
    assert!(service.list_stored_files().iter().any(|path| std::fs::read(path).unwrap() == file));
    service.post_json("/networks", json!({"name": "copy"})).expect_json(201);
    assert_eq!(service.send_request("POST", "/networks/copy/versions", &[], &file).expect_json(201)["version"], 1);
    assert!(service.send_get("/networks/copy/weights").bytes == file);
    assert_eq!(
        service.predict_rows("copy", create_penguin_row())["predictions"],
        service.predict_rows("n", create_penguin_row())["predictions"]
    );

    for (pointer, value, cause) in [
        ("/format", json!(99), "format 99"),
        ("/members", json!([]), "members"),
        ("/members/0/layers/1/weights/3", json!([1.0]), "members[0].layers[1].weights"),
        ("/members/0/layers/0/bias/0", json!(null), "members[0].layers[0].bias[0]"),
        ("/hidden/0/units", json!(10), "members[0].layers[0].weights"),
        ("/classes", json!(["a", "a", "b"]), "classes"),
        ("/encoding/0/values", json!([]), "encoding"),
    ] {
        let mut invalid_file: Value = serde_json::from_slice(&file).unwrap();
        *invalid_file.pointer_mut(pointer).unwrap() = value;
        service.post_json("/networks/copy/versions", invalid_file).assert_problem(422, cause);
    }
}

#[test]
fn predictions_succeed_during_version_and_alias_changes() {
    // The model cache has a capacity of one model.
    let service = Service::start_service_with_flags(&["--model-cache-bytes", "1"]);
    service.upload_dataset("penguins", PENGUINS);
    let train = |seed: u64| drop(service.train_network("n", json!({"epochs": 1, "seed": seed})));
    (1..=2).for_each(train);
    let expected = ["n@1", "n@2"].map(|model| service.predict_rows(model, create_penguin_row()));
    let set_alias = |version: usize| {
        service.send_json("PUT", "/networks/n/aliases/production", json!({"version": version})).expect_json(200)
    };
    set_alias(1);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    assert!(expected.contains(&service.predict_rows("n", create_penguin_row())));
                    service.predict_rows("n@latest", create_penguin_row());
                }
            });
        }
        let alias_thread = scope.spawn(|| {
            for iteration in 0..20 {
                set_alias(iteration % 2 + 1);
                assert_eq!(service.predict_rows("n", create_penguin_row()), expected[iteration % 2]);
                train(iteration as u64);
            }
        });
        let moved = alias_thread.join();
        done.store(true, Ordering::Relaxed);
        moved.unwrap();
    });
}

#[test]
fn alias_retains_decision_settings_until_set_to_null() {
    let service = Service::start_service_with_penguins();
    for target in ["sex", "sex", "species"] {
        service.train_network("n", json!({"target": target, "epochs": 1}));
    }
    let put = |request| service.send_json("PUT", "/networks/n/aliases/production", request).expect_json(200);
    put(json!({"version": 1, "threshold": 0.19, "positive": "male"}));
    assert_eq!(
        put(json!({"version": 2})),
        json!({"version": 2, "threshold": 0.19, "positive": "male", "warnings": []})
    );
    assert_eq!(put(json!({"version": 2, "threshold": null}))["threshold"], Value::Null);
    assert_eq!(put(json!({"version": 2, "threshold": 0.3}))["positive"], "male");
    let moved = put(json!({"version": 3, "force": true}));
    assert!(moved["threshold"].is_null() && moved["warnings"][0]["code"] == "threshold_dropped", "{moved}");
}

#[test]
fn alias_rejects_implicit_positive_class_or_feature_type_change() {
    let service = Service::start_service_with_penguins();
    let request = json!({"target": "sex", "epochs": 1});
    service.train_network("n", request.clone());
    let put = |body: Value| service.send_json("PUT", "/networks/n/aliases/production", body);
    let other = if service.get_json("/networks/n@1")["positive"] == "male" { "female" } else { "male" };
    put(json!({"version": 1, "threshold": 0.9, "positive": other})).expect_json(200);
    assert_eq!(put(json!({"version": 1, "threshold": 0.9})).expect_json(200)["positive"], other);
    put(json!({"version": 1, "positive": null})).assert_problem(409, "other class");
    service.send_json("PATCH", "/datasets/penguins", json!({"types": {"year": "category"}})).expect_json(201);
    assert_eq!(find_warning(&service.train_network("n", request), "features_changed")["column"], "year");
    put(json!({"version": 2})).assert_problem(409, "incompatible_version");
}

#[test]
fn weights_import_rejects_misspelled_field() {
    let service = Service::start_service_with_penguins();
    service.train_network("n", json!({"epochs": 1}));
    let mut file = service.get_json("/networks/n/weights");
    file["temprature"] = 5.into();
    service.post_json("/networks/n/versions", file).assert_problem(422, "Did you mean `temperature`?");
}

#[test]
fn fine_tune_job_blocks_deletion_of_only_its_source() {
    let service = Service::start_service_with_penguins();
    service.upload_dataset("newer", PENGUINS);
    let build_fine_tune_request =
        |from: &str, epochs: u32| json!({"dataset": "newer", "target": "species", "from": from, "epochs": epochs});
    service.train_network("first", json!({"hidden": [{"units": 256}, {"units": 256}], "epochs": 1}));
    service.train_network("second", build_fine_tune_request("first", 1));
    let job = service.submit_job("third", "train", build_fine_tune_request("second", 1_000_000)).expect_json(202);
    for path in ["/datasets/penguins", "/networks/first"] {
        service.send_delete(path).expect_json(204);
    }
    for path in ["/datasets/newer", "/networks/second/versions/1", "/networks/second"] {
        service.send_delete(path).assert_problem(409, get_job_id(&job));
    }
    service.send_delete("/networks/second?force=true").expect_json(204);
    assert_eq!(service.wait_for_job(&job)["state"], "cancelled");
    service.send_delete("/datasets/newer").expect_json(204);
}
