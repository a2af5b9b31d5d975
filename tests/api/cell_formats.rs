//! Tests that a model parses prediction inputs with the cell formats of its training file.

use serde_json::{Value, json};

use crate::service::{Service, TestResponse, as_number, collect_field, find_warning};
use crate::tables::generate_csv;

/// Starts a service with the model `n`, trained on the column `y` of `file`.
fn start_service_trained_on_file(options: &str, file: &str) -> Service {
    let service = Service::start_default_service();
    service.upload_dataset(&format!("t{options}"), file);
    service.train_network("n", json!({"dataset": "t", "target": "y", "epochs": 30}));
    service
}

fn score_text(service: &Service, query: &str, file: &str) -> TestResponse {
    service.send_request("POST", &format!("/networks/n/predict{query}"), &[], file)
}

#[test]
fn training_missing_markers_apply_to_any_dataset_or_file() {
    let file =
        generate_csv("x,y", 200, |row, _| if row % 4 == 0 { "0,20.5".into() } else { format!("{row},{row}e-2") });
    let service = start_service_trained_on_file("&missing=0", &file);
    service.upload_dataset("plain", &file);
    service.upload_dataset("marked&missing=0", &file);
    let rmse = |request: Value| as_number(&service.post_json("/networks/n/evaluate", request).expect_json(200)["rmse"]);
    assert_eq!(rmse(json!({"dataset": "plain"})), rmse(json!({"dataset": "marked"})));
    let missing_result = service.predict_rows("n", json!({"x": null}))["predictions"].take();
    assert_eq!(score_text(&service, "?missing=none", "x\n0\n").expect_json(200)["predictions"], missing_result);
}

#[test]
fn missing_markers_follow_training_cell_format() {
    for (values, is_na_missing) in [(["EU", "APAC", ""], false), (["red", "blue", ""], true)] {
        let service = start_service_trained_on_file(
            "",
            &generate_csv("c,y", 90, |row, _| format!("{},{}.5", values[row % 3], row % 3)),
        );
        let predict = |value: Value| service.predict_rows("n", json!({"c": value}));
        let (missing_result, unseen) = (predict(Value::Null), predict("other".into()));
        assert_ne!(missing_result["predictions"], unseen["predictions"]);
        for (word, is_missing) in [("NA", is_na_missing), ("N/A", true), ("none", false), ("-", false)] {
            let response = predict(word.into());
            assert_eq!(
                response["predictions"],
                if is_missing { &missing_result } else { &unseen }["predictions"],
                "{word}"
            );
            assert_eq!(find_warning(&response, "unseen_value").is_null(), is_missing, "{word}");
        }
    }
}

#[test]
fn training_decimal_option_applies_to_scored_file() {
    let file = generate_csv("x;y", 60, |row, _| format!("{}.{};{row}", 1 + row % 9, 101 + row));
    let service = start_service_trained_on_file("&decimal=point", &file);
    let first = &service.predict_rows("n", json!({"x": 1.101}))["predictions"][0];
    assert_eq!(score_text(&service, "", &file).expect_json(200)["predictions"][0], *first);
}

#[test]
fn different_date_order_produces_warning() {
    let service = start_service_trained_on_file(
        "",
        &generate_csv("d,y", 90, |row, _| format!("{}/{}/2021,{row}", 1 + row % 28, 1 + row % 12)),
    );
    let warned = |file| !find_warning(&score_text(&service, "", file).expect_json(200), "other_date_order").is_null();
    assert!(!warned("d\n03/10/2021\n13/04/2021\n") && warned("d\n03/10/2021\n04/13/2021\n"));
}

#[test]
fn features_differing_only_in_case_match_case_sensitively() {
    let service = start_service_trained_on_file(
        "",
        &generate_csv("Temp,TEMP,Wind,y", 60, |row, _| format!("{},{},{},{row}", row % 7, row % 5, row % 3)),
    );
    score_text(&service, "", "temp,other,wind\n1,2,0\n").assert_problem(422, "missing_feature");
    let response = score_text(&service, "", "TEMP,Temp,wind\n2,1,0\n").expect_json(200);
    assert_eq!(response["predictions"], service.predict_rows("n", json!([1, 2, 0]))["predictions"]);
}

#[test]
fn headerless_model_accepts_single_headerless_row() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "t",
        generate_csv("0.5,0.5,0.5", 60, |row, random| {
            format!("{},{},{row}", random.sample_signed_unit(), random.sample_signed_unit())
        }),
    );
    service.train_network("n", json!({"dataset": "t", "target": "col3", "epochs": 2}));
    let response = score_text(&service, "", "0.1,0.2\n").expect_json(200);
    assert_eq!(response["predictions"], service.predict_rows("n", json!([0.1, 0.2]))["predictions"]);
}

#[test]
fn nested_json_rows_parse_identically_in_upload_and_prediction() {
    let row = |i: usize| json!({"a": {"x": i % 7, "b": {"z": i % 5}}, "w": i % 3, "y": i});
    let service = start_service_trained_on_file("", &Value::from_iter((0..60).map(row)).to_string());
    let values = |inputs: Value| collect_field(&service.predict_rows("n", inputs)["predictions"], "value");
    let row_with_extra_keys = json!({"other": {"x": [1], "b": {}}, "w": 0, "a": {"b": {"q": 1, "z": 4}, "x": 2}});
    assert_eq!(values(json!([row(8), row_with_extra_keys])), values(json!([[1, 3, 2], [2, 4, 0]])));
    let duplicate_key_row = json!({"a.x": 1, "a": {"x": 1, "b": {"z": 1}}, "w": 0});
    service.post_json("/networks/n/predict", json!({"inputs": duplicate_key_row})).assert_problem(422, "repeated_key");
}
