//! Tests evaluation metrics, decision thresholds and SVG plots.

use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, get_job_id, merge_json};
use crate::tables::{PENGUINS, generate_imbalanced_table};

/// Builds a model whose logits equal its inputs.
pub fn build_identity_model(task: &str, output_count: usize) -> Value {
    let build_feature = |index: usize| json!({"name": format!("col{}", index + 1), "type": "number", "scale": {"center": 0, "spread": 1}, "mean": 0, "gaps": false, "range": [-9, 9]});
    let weights: Vec<Vec<u8>> =
        (0..output_count).map(|row| (0..output_count).map(|column| u8::from(row == column)).collect()).collect();
    let targets: Vec<String> = (1..=output_count).map(|index| format!("target{index}")).collect();
    let head = match task {
        "classification" => {
            json!({"targets": ["target1"], "classes": (0..output_count).map(|class| class.to_string()).collect::<Value>(), "positive": (output_count == 2).then_some("1"), "output": "softmax", "loss": "cross_entropy"})
        }
        "multilabel" => json!({"targets": targets, "output": "sigmoid", "loss": "binary_cross_entropy"}),
        _ => {
            json!({"targets": targets, "output": "linear", "loss": "squared_error", "target_scales": vec![json!({"center": 0, "spread": 1}); output_count]})
        }
    };
    let members = json!([{"layers": [{"weights": weights, "bias": vec![0; output_count]}]}]);
    merge_json(
        head,
        json!({"format": 1, "task": task, "baseline": vec![0.5; output_count], "encoding": (0..output_count).map(build_feature).collect::<Value>(), "hidden": [], "members": members}),
    )
}

#[test]
fn metrics_match_scikit_learn() {
    let service = Service::start_default_service();
    service.post_json("/networks", json!({"name": "n"})).expect_json(201);
    let cases: Vec<Value> = serde_json::from_str(include_str!("../fixtures/scores.json")).unwrap();
    for case in cases {
        let model = build_identity_model(case["task"].as_str().unwrap(), case["logits"][0].as_array().unwrap().len());
        service.post_json("/networks/n/versions", model).expect_json(201);
        service
            .send_json("PUT", "/datasets/d", json!({"inputs": case["logits"], "targets": case["truth"]}))
            .expect_json(201);
        assert_values_close(
            &service
                .post_json("/networks/n/evaluate", merge_json(json!({"dataset": "d"}), case["request"].clone()))
                .expect_json(200),
            &case["scores"],
            1e-12,
        );
    }
}

#[test]
fn split_evaluation_matches_job_metrics() {
    let service = Service::start_default_service();
    service.upload_dataset("d", generate_imbalanced_table(1000));
    let metrics = &service
        .train_network("n", json!({"dataset": "d", "target": "y", "class_weight": "balanced", "epochs": 10}))["result"]
        ["metrics"];
    let evaluate = |split: Value| {
        service.post_json("/networks/n/evaluate", json!({"dataset": "d", "part": split})).expect_json(200)
    };
    for (split, name) in [(json!(null), "validation"), (json!("train"), "train"), (json!("test"), "test")] {
        assert_values_close(&evaluate(split), &metrics[name], 0.0);
    }
    assert!(evaluate(json!("test")).get("best_threshold").is_none() && metrics["test"].get("best_threshold").is_none());
    assert_eq!(evaluate(json!("all"))["rows"], 1000);
    let majority = as_number(&metrics["test"]["per_class"]["well"]["support"]) / 200.0;
    assert_values_close(
        &metrics["test"]["baseline"],
        &json!({"accuracy": majority, "f_score": 0, "roc_auc": 0.5}),
        1e-12,
    );
}

#[test]
fn best_threshold_raises_f_score_and_applies_through_alias() {
    let service = Service::start_default_service();
    let file = generate_imbalanced_table(3000);
    service.upload_dataset("d", &file);
    let scores =
        service.train_network("n", json!({"dataset": "d", "target": "y"}))["result"]["metrics"]["validation"].take();
    let threshold = &scores["best_threshold"];
    service
        .send_json("PUT", "/networks/n/aliases/production", json!({"version": 1, "threshold": threshold}))
        .expect_json(200);
    let tuned = service.post_json("/networks/n/evaluate", json!({"dataset": "d"})).expect_json(200);
    assert!(tuned["positive"] == "sick" && as_number(&tuned["f_score"]) > as_number(&scores["f_score"]) + 0.1);

    let response = service.send_request("POST", "/networks/n/predict", &[], &file).expect_json(200);
    assert_eq!(&response["threshold"], threshold);
    for prediction in response["predictions"].as_array().unwrap() {
        assert_eq!(
            prediction["label"] == "sick",
            as_number(&prediction["probabilities"]["sick"]) >= as_number(threshold)
        );
    }
    let label = |request: Value| {
        service.post_json("/predict", merge_json(json!({"network": "n", "inputs": [0.9, 0]}), request)).expect_json(200)
            ["predictions"][0]["label"]
            .take()
    };
    assert_eq!(
        [
            label(json!({})),
            label(json!({"threshold": 0.9})),
            label(json!({"threshold": 0.99, "positive": "well"})),
            label(json!({"network": "n@1"}))
        ],
        ["sick", "well", "sick", "well"]
    );
}

#[test]
fn svg_plots_escape_labels() {
    let service = Service::start_default_service();
    service.upload_dataset("penguins", PENGUINS.replace("Adelie", "<script>企鹅").replace("Gentoo", "Chinstrap"));
    let jobs = [
        service.train_network("two", json!({"epochs": 5})),
        service.run_job("two", "sweep", json!({"hidden": [], "grid": {"l2": [0, 1, 100]}})),
        service.run_job("two", "learning-curve", json!({"hidden": [], "repeats": 1})),
    ];
    service.train_network("mass", json!({"target": "body_mass_g", "epochs": 5}));
    let format_plot_path = |job: usize, plot: &str| format!("/jobs/{}/plots/{plot}", get_job_id(&jobs[job]));
    for (path, text) in [
        (format_plot_path(0, "loss"), "validation"),
        (format_plot_path(1, "loss"), "validation"),
        (format_plot_path(1, "sweep"), "λ"),
        (format_plot_path(2, "learning-curve"), "training rows"),
        ("/networks/two/plots/roc".into(), "&lt;script&gt;企鹅"),
        ("/networks/two/plots/precision-recall?part=test".into(), "recall"),
        ("/networks/two/plots/confusion".into(), "&lt;script&gt;企鹅"),
        ("/networks/mass/plots/predicted".into(), "actual"),
    ] {
        let plot = service.send_get(&path);
        assert!(
            plot.to_text().starts_with("<svg") && plot.to_text().contains(text) && !plot.to_text().contains("<script"),
            "{path}: {}",
            plot.to_text()
        );
    }
    service.send_get("/networks/mass/plots/roc").assert_problem(422, "two classes");
    service.send_get(&format_plot_path(0, "sweep")).assert_problem(422, "no_such_plot");
}

#[test]
fn evaluation_on_other_revision_reports_training_overlap() {
    let service = Service::start_service_with_penguins();
    service.train_network("n", json!({"epochs": 1}));
    service.send_request("PUT", "/datasets/penguins", &[], PENGUINS).expect_json(201);
    let scores = service.post_json("/networks/n/evaluate", json!({"dataset": "penguins"})).expect_json(200);
    assert!(
        crate::service::find_warning(&scores, "trained_rows")["detail"].as_str().unwrap().starts_with("206 of the 344")
    );
}

#[test]
fn corrupt_training_set_does_not_block_evaluation() {
    let service = Service::start_local_service(&[]).with_penguins_uploaded();
    service.train_network("n", json!({"epochs": 1}));
    let is_columns = |file: &std::path::PathBuf| file.extension().is_some_and(|extension| extension == "columns");
    std::fs::write(service.list_stored_files().into_iter().find(is_columns).unwrap(), "cut").unwrap();
    service.upload_dataset("other", PENGUINS);
    assert_eq!(service.post_json("/networks/n/evaluate", json!({"dataset": "other"})).expect_json(200)["rows"], 138);
}
