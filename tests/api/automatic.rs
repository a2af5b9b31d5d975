//! Tests the automatic network, a calibrated fold ensemble that requires only a dataset and a target column.

use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, collect_field, find_warning, merge_json};
use crate::tables::{PENGUINS, SeededRng, create_penguin_row, generate_csv, generate_quadrants};

fn with_low_epoch_limit(request: Value) -> Value {
    merge_json(json!({"epochs": 8}), request)
}

#[test]
fn ensemble_scores_out_of_fold_and_is_reproducible() {
    let service = Service::start_service_with_penguins();
    let job = service.run_job("n", "train", with_low_epoch_limit(json!({})));
    let metrics = &job["result"]["metrics"];
    assert!(
        metrics["validation"]["rows"] == 344
            && metrics["test"].is_null()
            && as_number(&metrics["validation"]["accuracy"]) > 0.97
    );
    assert_eq!((service.list_epochs(&job).len(), &job["settings"]["members"]), (8 * 8, &json!(8)));
    assert_values_close(
        &service.post_json("/networks/n/evaluate", json!({"dataset": "penguins"})).expect_json(200),
        &metrics["validation"],
        0.0,
    );
    service.run_job("again", "train", job["settings"].clone());
    let file = service.send_get("/networks/n/weights").bytes;
    assert!(service.send_get("/networks/again/weights").bytes == file);
    service.send_request("POST", "/networks/again/versions", &[], file).expect_json(201);
    let rows = service.get_json("/datasets/penguins/rows")["rows"].take();
    assert_eq!(
        service.predict_rows("again@2", rows[7].clone())["predictions"][0],
        service.predict_rows("n", rows)["predictions"][7]
    );
}

#[test]
fn ensemble_reports_unbiased_scores_and_calibrated_probabilities() {
    let service = Service::start_default_service();
    // Half of the labels are flipped, so the labels are independent of the features and can only be memorized.
    service.upload_dataset("noise", generate_quadrants(400, 0.5));
    let memorising = json!({"keep": "last", "epochs": 80, "optimizer": {"weight_decay": 0}});
    let job = service.run_job(
        "n",
        "train",
        merge_json(json!({"dataset": "noise", "target": "y", "split": {"test": 0.25}}), memorising),
    );
    let [train, validation, test] = ["train", "validation", "test"].map(|split| &job["result"]["metrics"][split]);
    assert_eq!((&validation["rows"], &test["rows"]), (&json!(300), &json!(100)));
    assert!(as_number(&train["accuracy"]) > 0.8 && as_number(&validation["accuracy"]) < 0.6);
    assert!(
        as_number(&service.get_json("/networks/n/weights")["temperature"]) > 3.0 && as_number(&test["log_loss"]) < 0.8
    );
}

#[test]
fn small_folds_score_chance_level_on_noise() {
    let service = Service::start_default_service();
    let compute_auc = |seed: u64, stop_settings: &Value| {
        let mut random = SeededRng::new(seed);
        let row = |_, _: &mut SeededRng| {
            format!(
                "{},{},{}",
                random.sample_signed_unit(),
                random.sample_signed_unit(),
                random.sample_item(&["yes", "no"])
            )
        };
        service.send_request("PUT", "/datasets/noise", &[], generate_csv("a,b,y", 80, row)).expect_json(201);
        let result = &service.run_job(
            "n",
            "train",
            merge_json(json!({"dataset": "noise", "target": "y"}), stop_settings.clone()),
        )["result"];
        let validation = &result["metrics"]["validation"];
        assert_values_close(
            &service.post_json("/networks/n/evaluate", json!({})).expect_json(200)["loss"],
            &validation["loss"],
            1e-9,
        );
        assert_ne!(result["diagnosis"]["verdict"], "good_fit");
        as_number(&validation["roc_auc"])
    };
    for stop_settings in [json!({}), json!({"epochs": 10_000, "stop": {"patience": 20}})] {
        let mean = (0..6).map(|seed| compute_auc(seed, &stop_settings)).sum::<f64>() / 6.0;
        assert!(mean < 0.6, "{mean} with {stop_settings}");
    }
    find_warning(
        &service.train_network("n", json!({"dataset": "noise", "target": "y", "members": 1})),
        "few_validation_rows",
    );
}

#[test]
fn diagnosis_verdict_aggregates_all_folds() {
    let service = Service::start_default_service();
    for outlier_row in [0, 57, 119] {
        let row =
            |row, _: &mut SeededRng| format!("{},{}", row % 10, if row == outlier_row { 1_000_000 } else { row % 10 });
        service.send_request("PUT", "/datasets/wild", &[], generate_csv("x,y", 120, row)).expect_json(201);
        let job = service.run_job("n", "train", json!({"dataset": "wild", "target": "y", "task": "regression"}));
        assert!(as_number(&job["result"]["metrics"]["validation"]["r2"]) < 0.1);
        assert_ne!(job["result"]["diagnosis"]["verdict"], "good_fit");
    }
    find_warning(&service.run_job("n", "train", json!({"dataset": "wild", "from": "n", "epochs": 2})), "empty_part");
}

#[test]
fn test_rows_do_not_affect_training_scaling_or_calibration() {
    let service = Service::start_default_service();
    let table = |test_offset: f64| {
        generate_csv("t,x,y", 100, |row, random| {
            format!(
                "{row},{},{}",
                random.sample_signed_unit() + if row < 80 { 0.0 } else { test_offset },
                (row + usize::from(row >= 80 && test_offset > 0.0)) % 2
            )
        })
    };
    for (name, test_offset) in [("a", 0.0), ("b", 500.0)] {
        service.upload_dataset(name, table(test_offset));
        service.run_job(
            name,
            "train",
            with_low_epoch_limit(
                json!({"dataset": name, "target": "y", "members": 2, "split": {"test": 0.2, "by": {"time": "t"}}}),
            ),
        );
    }
    assert!(service.send_get("/networks/a/weights").bytes == service.send_get("/networks/b/weights").bytes);
}

#[test]
fn automatic_network_ignores_row_counter_and_applies_explicit_settings() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "d",
        generate_csv("n,x,kind,y", 90, |row, random| {
            format!("{row},{},k{},{}", random.sample_signed_unit(), row % 12, row / 30)
        }),
    );
    let job = service.run_job(
        "n",
        "train",
        json!({"dataset": "d", "target": "y", "members": 2, "epochs": 3, "optimizer": {"learning_rate": 0.001}}),
    );
    assert_eq!(
        (&find_warning(&job, "row_counter")["column"], &service.get_json("/networks/n@1")["features"]),
        (&json!("n"), &json!(["x", "kind"]))
    );
    assert_values_close(
        &job["settings"],
        &json!({"automatic": true, "ignore": ["n"], "epochs": 3, "optimizer": {"learning_rate": 0.001, "beta2": 0.95}}),
        0.0,
    );
    assert_eq!(collect_field(&service.get_weights("n"), "embedding").len(), 2);
    assert_eq!(
        service.run_job("n", "gradient-check", json!({"dataset": "d", "target": "y", "rows": 4}))["result"]["passed"],
        true
    );
}

#[test]
fn time_budget_terminates_training_schedule() {
    let service = Service::start_service_with_penguins();
    let job = service.run_job("n", "train", json!({"epochs": 1_000_000, "stop": {"seconds": 1}, "members": 2}));
    assert_eq!(job["result"]["stop_reason"], "seconds");
}

#[test]
fn automatic_network_keeps_feature_order_and_supports_all_job_kinds() {
    let service = Service::start_service_with_penguins();
    let request = with_low_epoch_limit(json!({"members": 2}));
    service.run_job("n", "train", request.clone());
    service
        .send_request(
            "PUT",
            "/datasets/penguins",
            &[],
            PENGUINS.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect::<String>(),
        )
        .expect_json(201);
    ["n", "unordered"].iter().for_each(|network| drop(service.run_job(network, "train", request.clone())));
    let array: Value = create_penguin_row().as_object().unwrap().values().cloned().collect();
    assert_values_close(
        &service.predict_rows("n@2", array)["predictions"],
        &service.predict_rows("unordered", create_penguin_row())["predictions"],
        1e-5,
    );
    assert_eq!(service.run_job("n", "train", json!({"from": "n", "epochs": 1}))["settings"]["members"], 2);

    let build_request = |overrides: Value| merge_json(request.clone(), overrides);
    assert_eq!(
        collect_field(
            &service.run_job("n", "sweep", build_request(json!({"grid": {"hidden.dropout": [0, 0.3]}})))["result"]["trials"],
            "run"
        ),
        [0, 2]
    );
    assert_eq!(
        collect_field(
            &service.run_job("n", "cross-validate", build_request(json!({"folds": 2})))["result"]["folds"],
            "rows"
        ),
        [172, 172]
    );
    assert_eq!(
        collect_field(
            &service.run_job("n", "learning-curve", build_request(json!({"sizes": [20, 200], "repeats": 1})))["result"]
                ["points"],
            "rows"
        ),
        [20, 200]
    );
}

#[test]
fn automatic_network_preserves_disabled_options() {
    let service = Service::start_service_with_penguins();
    service.run_job("n", "train", with_low_epoch_limit(json!({"members": 2, "embeddings": false})));
    assert_eq!(collect_field(&service.get_weights("n"), "embedding"), [Value::Null, Value::Null]);
    service.run_job("n", "train", with_low_epoch_limit(json!({"from": "n", "automatic": false})));
    assert_eq!(service.get_json("/networks/n@2")["members"], 1);
}

#[test]
fn members_without_validation_fold_train_all_epochs() {
    let service = Service::start_service_with_penguins();
    let job = service.run_job(
        "n",
        "train",
        with_low_epoch_limit(json!({"split": {"by": {"group": "island"}}, "stop": {"patience": 1}})),
    );
    assert_eq!(service.list_epochs(&job).iter().filter(|epoch| epoch["run"] == 4).count(), 8);
}

#[test]
fn early_stopping_applies_unless_epochs_are_given() {
    let service = Service::start_default_service();
    service.upload_dataset("noise", generate_quadrants(400, 0.5));
    let request = json!({"dataset": "noise", "target": "y", "members": 2});
    let job = service.run_job("n", "train", request.clone());
    assert_eq!(
        (&job["result"]["stop_reason"], &job["settings"]["optimizer"]["kind"]),
        (&json!("patience"), &json!("muon"))
    );
    service.run_job("again", "train", job["settings"].clone());
    assert!(service.send_get("/networks/again/weights").bytes == service.send_get("/networks/n/weights").bytes);
    let fixed_length_job = service.run_job("n", "train", merge_json(request, json!({"epochs": 60})));
    assert_eq!(service.list_epochs(&fixed_length_job).len(), 2 * 60);
}

#[test]
fn large_time_budget_selects_larger_ensemble() {
    let service = Service::start_service_with_penguins();
    for (seconds, expected_members, expected_units) in [(5, 8, 64), (3600, 20, 128)] {
        let job =
            service.run_job("n", "train", json!({"batch_size": "full", "stop": {"seconds": seconds, "patience": 1}}));
        assert_eq!(job["settings"]["members"], expected_members);
        assert_eq!(job["settings"]["hidden"][0]["units"], expected_units);
    }
}

#[test]
fn weight_averaging_publishes_average_of_steps() {
    let service = Service::start_service_with_penguins();
    let train_bias = |epoch_count: usize, weight_averaging: bool| {
        let request = json!({
            "hidden": [], "epochs": epoch_count, "batch_size": "full", "keep": "last",
            "optimizer": {"kind": "sgd", "learning_rate": 1}, "weight_averaging": weight_averaging,
        });
        service.run_job("n", "train", request);
        as_number(&service.get_json("/networks/n@latest/weights")["members"][0]["layers"][0]["bias"][0])
    };
    let update_average =
        |average: f64, step: usize| average + 4.0 / (step as f64 + 3.0) * (train_bias(step, false) - average);
    let expected = (1..=4).fold(0.0, update_average);
    assert!((train_bias(4, true) - expected).abs() < 1e-6 && (train_bias(4, false) - expected).abs() > 1e-4);
}

#[test]
fn sweep_over_stopping_rule_keeps_default_patience_and_capacity() {
    let service = Service::start_default_service();
    service.upload_dataset("noise", generate_quadrants(400, 0.5));
    let grid = json!({"stop.relative_patience": [0.5, 1.0]});
    let job = service.run_job(
        "n",
        "sweep",
        json!({"dataset": "noise", "target": "y", "stop": {"seconds": 3600}, "grid": grid}),
    );
    let settings = &job["result"]["best"]["settings"];
    assert!(settings["members"] == 8 && settings["stop"]["patience"].is_u64(), "{settings}");
}
