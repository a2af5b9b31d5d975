//! Tests that an invalid request returns an error that identifies the cause, and persists no data.

use serde_json::json;

use crate::service::{Service, merge_json};

#[test]
fn invalid_training_request_error_names_field() {
    let service = Service::start_service_with_penguins();
    for (request, status, field, cause) in [
        (json!({"epoch": 3}), 422, "epoch", "Did you mean `epochs`?"),
        (json!({"optimizer": {"learnin_rate": 1}}), 422, "optimizer.learnin_rate", "`learning_rate`"),
        (json!({"optimizer": {"learning_rate": -1}}), 422, "optimizer.learning_rate", "above 0"),
        (json!({"optimizer": {"kind": "adam", "momentum": 0.9}}), 422, "optimizer.momentum", "sgd"),
        (json!({"epochs": "ten"}), 422, "epochs", "whole number"),
        (json!({"epochs": 0}), 422, "epochs", "at least 1"),
        (json!({"epochs": 1_000_001}), 413, "epochs", "--max-epochs"),
        (json!({"batch_size": 0}), 422, "batch_size", "full"),
        (json!({"target": "specis"}), 422, "target", "\"species\""),
        (json!({"ignore": ["nothing"]}), 422, "ignore", "no column"),
        (json!({"hidden": [{"units": 0}]}), 422, "hidden[0].units", "at least 1"),
        (json!({"hidden": [{"units": 4, "activation": "rellu"}]}), 422, "hidden[0].activation", "`relu`?"),
        (json!({"hidden": [{"units": 4, "dropout": 1}]}), 422, "hidden[0].dropout", "below 1"),
        (json!({"hidden": [{"units": 4, "pieces": 3}]}), 422, "hidden[0].pieces", "maxout"),
        (json!({"hidden": [{"units": u64::MAX}, {"units": 9}]}), 413, "hidden", "--max-parameters"),
        (json!({"split": {"train": 0.7, "test": 0.7}}), 422, "split", "add up to 1"),
        (json!({"split": {"by": {"time": "island"}}}), 422, "split.by.time", "numbers or dates"),
        (json!({"split": {"train": 1}, "stop": {"patience": 3}}), 422, "stop.patience", "validation"),
        (json!({"target": "body_mass_g", "loss": "cross_entropy"}), 422, "loss", "softmax"),
        (json!({"target": "body_mass_g", "output": "sigmoid"}), 422, "output", "linear"),
        (json!({"output": "linear"}), 422, "target", "classification"),
        (json!({"target": "year"}), 422, "task", "classification or regression"),
        (json!({"class_weight": {"Adele": 2}}), 422, "class_weight", "\"Adelie\""),
        (json!({"weight": "body_mass_g"}), 422, "weight", "row 4"),
        (json!({"folds": 3}), 422, "folds", "cross-validation"),
        (
            json!({"hidden": [], "init": {"kind": "given", "layers": [{"weights": [[1.0]], "bias": [0.0]}]}}),
            422,
            "init.layers[0].weights",
            "3 rows",
        ),
        (json!({"from": "nothing"}), 404, "from", "no network"),
        (json!({"dataset": "nothing"}), 404, "dataset", "no dataset"),
    ] {
        let problem = service
            .submit_job("n", "train", merge_json(json!({"hidden": [{"units": 4}]}), request))
            .assert_problem(status, cause);
        assert_eq!(problem["field"], field);
    }
    assert_eq!(service.get_json("/jobs")["items"], json!([]));
}

#[test]
fn malformed_requests_and_unknown_resources_return_problems() {
    let service = Service::start_service_with_penguins();
    assert_eq!(
        service.send_request("POST", "/networks", &[], "{\n\"name\": }").assert_problem(400, "invalid_json")["line"],
        2
    );
    service.post_json("/networks", json!({})).assert_problem(422, "name");
    for name in ["", "a b", "a/b", "a@1", "..", &"x".repeat(65)] {
        service.post_json("/networks", json!({"name": name})).assert_problem(422, "invalid_name");
    }
    service.post_json("/networks", json!({"name": "企鹅.v-1_"})).expect_json(201);
    service.post_json("/networks", json!({"name": "企鹅.v-1_"})).assert_problem(409, "name_taken");
    service.post_json("/predict", json!({"network": "企鹅.v-1_", "inputs": [[1]]})).assert_problem(409, "not_trained");
    service.send_get("/nothing").assert_problem(404, "unknown_route");
    service.send_get("/jobs/nothing").assert_problem(404, "unknown_job");
    service.send_get("/predict").assert_problem(405, "GET");
    service.send_get("/datasets?limt=3").assert_problem(422, "`limit`?");
}

#[test]
fn rejected_upload_persists_no_data() {
    let service = Service::start_local_service(&[]);
    let large = "a,b\n".to_owned() + &"1,2\n".repeat(600_000) + "1,2,3\n";
    assert_eq!(service.try_upload_dataset("bad", &large).assert_problem(422, "too_many_cells")["line"], 600_002);
    service.try_upload_dataset("bad name", &large).assert_problem(422, "invalid_name");
    assert_eq!(service.get_json("/datasets")["items"], json!([]));
    assert_eq!(service.list_stored_files(), Vec::<std::path::PathBuf>::new());
}
