//! Tests scores by subgroup, the export of held-out predictions, and `/compare`.

use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, collect_field};
use crate::tables::{PENGUINS, generate_quadrants};

#[test]
fn subgroup_scores_equal_those_of_separate_datasets() {
    let service = Service::start_service_with_penguins();
    service.train_network("n", json!({"target": "body_mass_g", "ignore": "sex", "epochs": 20}));
    let evaluate = |request: Value| service.post_json("/networks/n/evaluate", request);
    service.upload_dataset("all", PENGUINS);
    let groups = evaluate(json!({"dataset": "all", "by": "sex"})).expect_json(200)["groups"].take();
    assert_eq!(json!(collect_field(&groups, "value")), json!(["female", "male", null]));
    let female_rows = PENGUINS.lines().enumerate().filter(|(index, line)| *index == 0 || line.contains("female"));
    service.upload_dataset("female", female_rows.map(|(_, line)| line).collect::<Vec<_>>().join("\n"));
    assert_values_close(&evaluate(json!({"dataset": "female"})).expect_json(200), &groups[0]["metrics"], 1e-9);

    let ranges = evaluate(json!({"part": "all", "by": "bill_length_mm"})).expect_json(200);
    assert_eq!(collect_field(&ranges["groups"], "rows").iter().map(as_number).sum::<f64>(), as_number(&ranges["rows"]));
    assert!(
        ranges["groups"][0]["value"].as_str().unwrap().starts_with("32.1 to ") && ranges["method"] == "training_rows"
    );
    evaluate(json!({"by": "sexx"})).assert_problem(422, "\"sex\"");
}

#[test]
fn held_out_predictions_reproduce_the_validation_score() {
    let service = Service::start_service_with_penguins();
    let job = service.run_job("n", "train", json!({"target": "body_mass_g", "members": 3, "split": {"test": 0.2}}));
    service.send_delete("/datasets/penguins").expect_json(204);
    let csv = service.send_get("/networks/n/held-out").to_text();
    assert!(
        csv.starts_with("row,part,prediction\n1,") && csv.contains("\n4,unused,\n") && csv.contains(",train,\n"),
        "{csv}"
    );
    for part in ["validation", "test"] {
        let compute_error = |(line, source): (&str, &str)| {
            let prediction: f64 = line.split_once(&format!(",{part},"))?.1.parse().unwrap();
            Some((prediction - source.split(',').nth(5).unwrap().parse::<f64>().unwrap()).abs())
        };
        let errors: Vec<f64> = csv.lines().zip(PENGUINS.lines()).filter_map(compute_error).collect();
        let expected = json!({"rows": errors.len(), "mae": errors.iter().sum::<f64>() / errors.len() as f64});
        assert_values_close(&job["result"]["metrics"][part], &expected, 1e-6);
    }
    service.post_json("/networks/n/versions", service.get_json("/networks/n/weights")).expect_json(201);
    service.send_get("/networks/n/held-out").assert_problem(404, "imported");
}

#[test]
fn comparison_uses_rows_that_no_model_trained_on() {
    let service = Service::start_service_with_penguins();
    service.upload_dataset("q", generate_quadrants(1000, 0.05));
    service.train_network("n", json!({"dataset": "q", "target": "y", "hidden": []}));
    service.run_job("n", "train", json!({"dataset": "q", "target": "y", "members": 5}));
    service.train_network("n", json!({"dataset": "q", "target": "y", "seed": 1}));
    service.train_network("n", json!({"dataset": "q", "target": "y", "epochs": 1, "split": {"train": 1}}));
    let compare = |models: Value| service.post_json("/compare", json!({"models": models, "dataset": "q"}));

    let comparison = compare(json!(["n@1", "n@2", "n@1"])).expect_json(200);
    let [linear, ensemble, repeated] = [0, 1, 2].map(|index| &comparison["models"][index]);
    assert_values_close(&comparison, &json!({"rows": 400, "excluded_rows": 600, "best": "n@2", "warnings": []}), 0.0);
    assert_values_close(
        ensemble,
        &json!({"difference": {"mean": 0, "lower": 0, "upper": 0}, "metrics": {"method": "out_of_fold"}}),
        0.0,
    );
    let difference = as_number(&linear["metrics"]["log_loss"]) - as_number(&ensemble["metrics"]["log_loss"]);
    assert_values_close(&linear["difference"], &json!({"mean": difference}), 1e-12);
    assert!((0.1..difference).contains(&as_number(&linear["difference"]["lower"])), "{linear}");
    assert!(as_number(&ensemble["changed_labels"]) > 100.0 && repeated["changed_labels"] == 0);

    // Two independent splits hold out 40% of the rows each.
    assert_values_close(&compare(json!(["n@1", "n@3"])).expect_json(200)["rows"], &json!(160), 30.0);
    compare(json!(["n@1", "n@4"])).assert_problem(422, "no_held_out_rows");
    compare(json!(["n@1"])).assert_problem(422, "from 2 to 20");
    compare(json!(["n@1", "n@9"])).assert_problem(404, "unknown_version");
    service.train_network("other", json!({"epochs": 1}));
    compare(json!(["n@1", "other"])).assert_problem(422, "different tasks or targets");
}
