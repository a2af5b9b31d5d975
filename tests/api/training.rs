//! Training: convergence, splits, preprocessing and reproducibility.

use rand::RngExt;
use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, collect_field, find_warning, merge_json};
use crate::tables::{PENGUINS, XOR, create_penguin_row, generate_csv, generate_imbalanced_table, generate_quadrants};

fn get_split_sizes(job: &Value) -> [u64; 3] {
    ["train", "validation", "test"].map(|split_name| job["result"]["metrics"][split_name]["rows"].as_u64().unwrap_or(0))
}

#[test]
fn split_is_stratified_and_best_epoch_is_restored() {
    let service = Service::start_service_with_penguins();
    let job = service.train_network("n", json!({"optimizer": {"learning_rate": 0.03}}));
    let metrics = &job["result"]["metrics"];
    assert_eq!(get_split_sizes(&job), [206, 69, 69]);
    assert_values_close(
        &metrics["test"]["per_class"],
        &json!({"Adelie": {"support": 30.4}, "Chinstrap": {"support": 13.6}, "Gentoo": {"support": 24.8}}),
        1.0,
    );
    assert!(as_number(&metrics["test"]["accuracy"]) > 0.95);
    let lowest =
        service.list_epochs(&job).iter().map(|epoch| as_number(&epoch["validation_loss"])).fold(f64::MAX, f64::min);
    assert_values_close(&metrics["validation"]["loss"], &lowest.into(), 1e-6);
}

#[test]
fn xor_is_learned_from_four_rows() {
    let service = Service::start_default_service();
    service.upload_dataset("xor", XOR);
    let textbook = json!({"task": "multilabel", "hidden": [{"units": 4, "activation": "sigmoid"}], "loss": "squared_error", "batch_size": 1, "epochs": 7500, "optimizer": {"kind": "sgd", "learning_rate": 2}});
    let job = service.run_job("textbook", "train", merge_json(json!({"dataset": "xor"}), textbook));
    assert_eq!(
        (&job["epoch"], service.list_epochs(&job).len(), get_split_sizes(&job)),
        (&json!(7500), 7500, [4, 0, 0])
    );
    assert!(!find_warning(&job, "too_few_rows").is_null());
    let rows = json!([[0, 0], [0, 1], [1, 0], [1, 1]]);
    assert_eq!(
        collect_field(&service.predict_rows("textbook", rows.clone())["predictions"], "labels"),
        [json!([]), json!(["target"]), json!(["target"]), json!([])]
    );
    service.run_job("default", "train", json!({"dataset": "xor"}));
    assert_eq!(collect_field(&service.predict_rows("default", rows)["predictions"], "label"), ["0", "1", "1", "0"]);
}

#[test]
fn settings_reproduce_weights_for_any_thread_count() {
    let service = Service::start_default_service();
    service.upload_dataset("q", generate_quadrants(1500, 0.1));
    let hidden = json!([{"units": 70, "dropout": 0.2}, {"units": 33, "activation": "prelu", "dropout": 0.1}]);
    let request = json!({"dataset": "q", "target": "y", "hidden": hidden, "input_dropout": 0.1, "epochs": 5, "batch_size": 75, "seed": 7, "schedule": "cosine", "threads": 1});
    let settings = service.train_network("n", request)["settings"].take();
    assert_eq!((&settings["dataset"], &settings["optimizer"]["beta2"]), (&json!("q@1"), &json!(0.999)));
    let watched =
        service.post_json("/networks/n/train", merge_json(settings.clone(), json!({"threads": 2}))).expect_json(202);
    assert_eq!(service.list_epochs(&watched).len(), 5);
    assert_eq!(service.get_weights("n@1"), service.get_weights("n@2"));
    service.train_network("n", merge_json(settings, json!({"seed": 8})));
    assert_ne!(service.get_weights("n@1"), service.get_weights("n@3"));
}

#[test]
fn scaling_is_fitted_on_training_rows_and_inverted_in_predictions() {
    let service = Service::start_default_service();
    // The time split assigns the first five rows to training.
    service.upload_dataset("d", "t,x,y\n1,1,110\n2,2,120\n3,3,130\n4,4,140\n5,10,200\n6,900,9100\n");
    for (scaling, center, spread) in
        [("standard", 4.0, 10f64.sqrt()), ("robust", 3.0, 2.0), ("range", 1.0, 9.0), ("none", 0.0, 1.0)]
    {
        let split = json!({"train": 0.85, "test": 0.15, "by": {"time": "t"}});
        let optimizer = json!({"kind": "sgd", "learning_rate": 0.02, "momentum": 0.9});
        service.train_network("n", json!({"dataset": "d", "target": "y", "task": "regression", "ignore": ["t"], "hidden": [], "scaling": scaling, "split": split, "optimizer": optimizer, "batch_size": "full", "epochs": 3000}));
        assert_values_close(
            &service.get_json("/networks/n/weights")["encoding"][0]["scale"],
            &json!({"center": center, "spread": spread}),
            1e-12,
        );
        assert_values_close(&service.predict_rows("n", json!([7]))["predictions"][0]["value"], &json!(170), 0.01);
    }
}

#[test]
fn input_layout_matches_documentation() {
    let service = Service::start_default_service();
    service.upload_dataset("d", "n,c,k,y\n2,10x,5,1.5\n,9x,5,2.5\n4,,5,3.5\n");
    // The input order is: `n`, the missing indicator of `n`, `10x`, `9x`, their shared missing indicator, and `k`.
    let layers = json!([{"weights": [[1, 10, 100, 1000, 10_000, 0]], "bias": [0.5]}]);
    let optimizer = json!({"kind": "sgd", "learning_rate": 1e-30});
    service.train_network("n", json!({"dataset": "d", "target": "y", "hidden": [], "init": {"kind": "given", "layers": layers}, "optimizer": optimizer, "epochs": 1}));
    let response = service.predict_rows("n", json!([[7, "10x", 5], [null, "9x", 5], [1, null, 5], [1, "new", 5]]));
    assert_eq!(collect_field(&response["predictions"], "value"), [107.5, 1013.5, 10_001.5, 1.5]);
}

#[test]
fn training_handles_degenerate_columns_and_rare_classes() {
    let service = Service::start_default_service();
    let line = |row: usize, random: &mut crate::tables::SeededRng| {
        format!(
            "{},{},{}",
            if row == 5 { "" } else { "3" },
            random.sample_signed_unit(),
            ["rare", "rare", "", ""].get(row).unwrap_or(&"usual")
        )
    };
    service.upload_dataset("d", generate_csv("constant,x,y", 102, line));
    let job = service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 5}));
    assert!(
        service.list_epochs(&job).iter().all(|epoch| epoch["train_loss"].is_f64() && epoch["validation_loss"].is_f64())
    );
    assert!(as_number(&job["result"]["metrics"]["train"]["per_class"]["rare"]["support"]) >= 1.0);
    assert_eq!(get_split_sizes(&job).iter().sum::<u64>(), 100);
    assert!(find_warning(&job, "empty_targets")["detail"].as_str().unwrap().starts_with("2 row"));

    service.upload_dataset("infinite", "x,y\n1,2.5\n2,inf\n3,1.5\n");
    assert_eq!(
        service.submit_job("n", "train", json!({"dataset": "infinite", "target": "y"})).assert_problem(422, "infinite")
            ["row"],
        2
    );
}

#[test]
fn excessive_learning_rate_diverges_and_stores_no_model() {
    let service = Service::start_service_with_penguins();
    for (kind, activation, loss) in [
        ("sgd", "relu", "cross_entropy"),
        ("adam", "relu", "cross_entropy"),
        ("sgd", "sigmoid", "cross_entropy"),
        ("adam", "tanh", "squared_error"),
    ] {
        let request = json!({"hidden": [{"units": 8, "activation": activation}], "loss": loss, "optimizer": {"kind": kind, "learning_rate": 1e6}});
        let job = service.wait_for_job(&service.submit_job("n", "train", request).expect_json(202));
        let detail = job["error"]["detail"].as_str().unwrap_or_default();
        assert!(
            job["error"]["code"] == "diverged" && detail.contains("epoch") && detail.contains("learning_rate"),
            "{kind} {activation}: {}",
            job["error"]
        );
    }
    assert_eq!(service.get_json("/networks/n")["versions"], json!([]));
}

#[test]
fn early_stopping_and_time_limit_terminate_run() {
    let service = Service::start_default_service();
    service.upload_dataset("q", generate_quadrants(300, 0.3));
    let request = json!({"dataset": "q", "target": "y", "epochs": 1_000_000});
    let job = service.train_network("n", merge_json(request.clone(), json!({"stop": {"patience": 4}})));
    assert_eq!(
        (&job["result"]["stop_reason"], as_number(&job["epoch"])),
        (&json!("patience"), as_number(&job["result"]["kept_epoch"]) + 4.0)
    );
    assert_eq!(
        service.train_network("n", merge_json(request, json!({"stop": {"seconds": 0.05}})))["result"]["stop_reason"],
        "seconds"
    );
}

#[test]
fn task_is_inferred_from_target() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "d",
        generate_csv("x,two,index,many,grade,real,flag", 240, |row, random| {
            format!(
                "{},{},{},{},{},{},{}",
                random.sample_signed_unit(),
                row % 2 * 5,
                row % 10,
                row % 26,
                row % 5 + 1,
                random.sample_signed_unit(),
                row % 3 / 2
            )
        }),
    );
    for (target, task) in [
        (json!("two"), "classification"),
        (json!("index"), "classification"),
        (json!("real"), "regression"),
        (json!(["flag", "real"]), "regression"),
    ] {
        assert_eq!(
            service.train_network("n", json!({"dataset": "d", "target": target, "epochs": 1}))["settings"]["task"],
            task
        );
    }
    for target in ["many", "grade"] {
        service
            .submit_job("n", "train", json!({"dataset": "d", "target": target}))
            .assert_problem(422, "ambiguous_task");
    }
    service.train_network("n", json!({"dataset": "d", "target": "many", "task": "classification", "epochs": 1}));
    assert_eq!(service.get_json("/networks/n@latest")["classes"].as_array().unwrap()[8..11], ["8", "9", "10"]);
}

#[test]
fn sample_weights_match_row_duplication_and_balance_classes() {
    let service = Service::start_default_service();
    service.upload_dataset("weighted", "x,w,y\n1,3,0.5\n2,1,2.5\n-1,0,9.5\n");
    service.upload_dataset("repeated", "x,y\n1,0.5\n1,0.5\n1,0.5\n2,2.5\n");
    let request = json!({"target": "y", "task": "regression", "scaling": "none", "batch_size": "full", "epochs": 20, "optimizer": {"kind": "sgd"}});
    service.train_network("weighted", merge_json(request.clone(), json!({"dataset": "weighted", "weight": "w"})));
    service.train_network("repeated", merge_json(request, json!({"dataset": "repeated"})));
    assert_values_close(&service.get_weights("weighted"), &service.get_weights("repeated"), 1e-5);

    service.upload_dataset("skewed", generate_imbalanced_table(2000));
    let recall = |weight: Value| {
        as_number(
            &service.train_network("s", json!({"dataset": "skewed", "target": "y", "class_weight": weight}))["result"]
                ["metrics"]["test"]["recall"],
        )
    };
    assert!(recall(json!(null)) < 0.3 && recall(json!("balanced")) > 0.7 && recall(json!({"sick": 12})) > 0.7);
}

#[test]
fn splits_respect_groups_and_time_order() {
    let service = Service::start_default_service();
    // All rows of a patient have identical features and class, and only the patient identity predicts the class.
    service.upload_dataset(
        "groups",
        generate_csv("patient,code,y", 1200, |row, _| format!("{0},c{0},{1}", row % 120, (row % 120 * 7919 / 13) % 2)),
    );
    let accuracy = |split: Value| {
        as_number(
            &service.train_network(
                "g",
                json!({"dataset": "groups", "target": "y", "ignore": ["patient"], "split": split, "keep": "last"}),
            )["result"]["metrics"]["test"]["accuracy"],
        )
    };
    assert!(accuracy(json!({})) > 0.99 && accuracy(json!({"by": {"group": "patient"}})) < 0.8);

    service.upload_dataset(
        "days",
        generate_csv("day,x,y", 100, |row, random| {
            format!(
                "{}-06-01,{},{}",
                1920 + row,
                random.sample_signed_unit(),
                ["early", "middle", "late"][(row.max(40) - 40) / 20]
            )
        }),
    );
    let job = service
        .train_network("t", json!({"dataset": "days", "target": "y", "epochs": 1, "split": {"by": {"time": "day"}}}));
    let support =
        |split_name: &str, class: &str| job["result"]["metrics"][split_name]["per_class"][class]["support"].clone();
    assert_eq!([support("train", "early"), support("validation", "middle"), support("test", "late")], [60, 20, 20]);
    assert!(find_warning(&job, "time_ordered").is_null());
    assert_eq!(
        find_warning(
            &service
                .train_network("t", json!({"dataset": "days", "target": "y", "epochs": 1, "split": {"by": "random"}})),
            "time_ordered"
        )["column"],
        "day"
    );
}

#[test]
fn target_leak_warning_names_feature() {
    let service = Service::start_service_with_penguins();
    service.upload_dataset(
        "d",
        generate_csv("counter,x,copy,y", 300, |row, random| {
            format!("{row},{},{},{}", random.sample_signed_unit(), ["p", "q", "r"][row / 100], row / 100)
        }),
    );
    let job = service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
    assert_eq!(
        (collect_field(&job["warnings"], "code"), collect_field(&job["warnings"], "column")),
        (vec![json!("row_counter"), json!("target_leak")], vec![json!("counter"), json!("copy")])
    );
    assert_eq!(service.train_network("clean", json!({"epochs": 1}))["warnings"], json!([]));
}

#[test]
fn fine_tuning_preserves_classes_and_excludes_trained_rows_from_metrics() {
    let service = Service::start_service_with_penguins();
    let first = service.train_network("n", json!({"keep": "last"}));
    let second = service.train_network(
        "n",
        json!({"from": "n", "seed": 5, "epochs": 1, "split": {"train": 0.1, "validation": 0.45, "test": 0.45}}),
    );
    assert_eq!((&second["settings"]["from"], get_split_sizes(&second)[0]), (&json!("n@1"), get_split_sizes(&first)[0]));
    assert!(as_number(&service.list_epochs(&second)[0]["train_loss"]) < 0.1);

    service.upload_dataset(
        "fewer",
        PENGUINS.lines().filter(|line| !line.starts_with("Chinstrap")).collect::<Vec<_>>().join("\n"),
    );
    service.send_delete("/datasets/penguins").expect_json(204);
    let third = service.train_network("n", json!({"dataset": "fewer", "from": "n@1", "epochs": 1}));
    assert!(find_warning(&third, "overlap_unchecked").is_null() && get_split_sizes(&third)[0] >= 165);
    assert_eq!(service.predict_rows("n", create_penguin_row())["predictions"][0]["label"], "Chinstrap");
    service.upload_dataset("more", PENGUINS.replacen("Adelie", "Emperor", 1));
    service.submit_job("n", "train", json!({"dataset": "more", "from": "n"})).assert_problem(422, "Emperor");
}

#[test]
fn each_initializer_has_expected_standard_deviation() {
    let service = Service::start_default_service();
    service.upload_dataset("q", generate_quadrants(40, 0.0));
    let xavier = (6.0f64 / 400.0).sqrt();
    for (init, activation, deviation) in [
        (json!({"kind": "uniform", "range": 0.12}), "relu", 0.12 / 3f64.sqrt()),
        (json!({"kind": "xavier"}), "relu", xavier / 3f64.sqrt()),
        (json!(null), "tanh", xavier / 3f64.sqrt()),
        (json!(null), "relu", 0.1),
    ] {
        let hidden = json!([{"units": 200}, {"units": 200, "activation": activation}]);
        service.train_network("n", json!({"dataset": "q", "target": "y", "hidden": hidden, "init": init, "epochs": 1, "optimizer": {"kind": "sgd", "learning_rate": 1e-20}}));
        let weights: Vec<Vec<f64>> =
            serde_json::from_value(service.get_weights("n")[0]["layers"][1]["weights"].take()).unwrap();
        assert_values_close(
            &(weights.concat().iter().map(|weight| weight * weight).sum::<f64>() / 40_000.0).sqrt().into(),
            &deviation.into(),
            deviation * 0.02,
        );
    }
}

#[test]
fn fine_tuning_never_holds_out_rows_older_than_trained_rows() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "d",
        generate_csv("t,x,y", 100, |row, random| {
            format!("{row},{},{}", random.sample_signed_unit(), random.sample_signed_unit())
        }),
    );
    let by_time = json!({"dataset": "d", "target": "y", "epochs": 1, "split": {"by": {"time": "t"}}});
    service.train_network("timed", by_time.clone());
    let inherited = service.train_network("timed", json!({"dataset": "d", "from": "timed", "epochs": 1}));
    assert_eq!(
        (get_split_sizes(&inherited), &inherited["settings"]["split"]["by"]),
        ([60, 20, 20], &json!({"time": "t"}))
    );
    service.train_network("mixed", json!({"dataset": "d", "target": "y", "epochs": 1}));
    assert!(get_split_sizes(&service.train_network("mixed", merge_json(by_time, json!({"from": "mixed"}))))[0] > 90);
}

#[test]
fn target_outlier_warning_names_row() {
    let service = Service::start_default_service();
    for (name, outlier, codes) in [("wild", 99_999, json!(["wild_target"])), ("tame", 30, json!([]))] {
        service.upload_dataset(
            name,
            generate_csv("x,y", 100, |row, random| {
                format!("{},{}.5", random.0.random::<f64>(), if row == 41 { outlier } else { row % 20 })
            }),
        );
        let job = service.train_network(name, json!({"dataset": name, "target": "y", "epochs": 1}));
        assert_eq!(json!(collect_field(&job["warnings"], "code")), codes);
        assert!(collect_field(&job["warnings"], "row").iter().all(|row| row == 42));
    }
}
