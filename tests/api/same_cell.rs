//! A cell parses to the same value in an upload, a scored file, `/predict` and `/v2`.

use serde_json::{Value, json};

use crate::service::{Service, as_number, collect_field, find_warning};
use crate::tables::{generate_csv, load_misread_fixture};

/// Returns the prediction of the one-feature regression `model` for `cell`. Asserts that all routes return that value.
#[track_caller]
fn predict_cell_on_all_routes(service: &Service, model: &str, cell: Value) -> f64 {
    let name = service.get_json(&format!("/networks/{model}@latest"))["features"][0].as_str().unwrap().to_owned();
    let expected = service.predict_value(model, json!({&name: cell}));
    let text = cell.as_str().map_or_else(|| cell.to_string(), String::from);
    for file in [format!("{name},other\n\"{text}\",1\n"), json!([{&name: cell}]).to_string()] {
        assert_eq!(service.score_file(model, &file).expect_json(200)["predictions"][0]["value"], expected, "{file}");
    }
    let datatype = if cell.is_string() { "BYTES" } else { "FP64" };
    let request = json!({"inputs": [{"name": name, "shape": [1], "datatype": datatype, "data": [cell]}]});
    let outputs = service.post_json(&format!("/v2/models/{model}/infer"), request).expect_json(200)["outputs"].take();
    assert_eq!(as_number(&outputs[0]["data"][0]) as f32, expected as f32, "{cell}");
    expected
}

#[track_caller]
fn assert_cell_rejected_on_all_routes(service: &Service, model: &str, cell: &str, cause: &str) {
    let name = service.get_json(&format!("/networks/{model}@latest"))["features"][0].as_str().unwrap().to_owned();
    service.post_json("/predict", json!({"network": model, "inputs": [cell]})).assert_problem(422, cause);
    service.score_file(model, format!("{name},other\n{cell},1\n")).assert_problem(422, cause);
    let request = json!({"inputs": [{"name": name, "shape": [1], "datatype": "BYTES", "data": [cell]}]});
    service.post_json(&format!("/v2/models/{model}/infer"), request).assert_error(400, cause);
}

#[test]
fn duration_value_is_independent_of_unit() {
    let service = Service::start_default_service();
    service.fit_automatic_network("n", load_misread_fixture("duration-us.parquet"), "hours");
    let hours = collect_field(
        &service.score_file("n", load_misread_fixture("duration-ms.parquet")).expect_json(200)["predictions"],
        "value",
    );
    assert!((as_number(&hours[0]) - 5.0).abs() < 0.3 && (as_number(&hours[1]) - 10.0).abs() < 0.3, "{hours:?}");
    assert_eq!(hours[0], predict_cell_on_all_routes(&service, "n", json!("5:00:00")));
}

#[test]
fn naive_timestamp_uses_training_time_zone() {
    let service = Service::start_default_service();
    service.fit_automatic_network("zoned", load_misread_fixture("zone-offsets.csv"), "load");
    service.fit_automatic_network("local", load_misread_fixture("zone-none.csv"), "load");
    let noon = predict_cell_on_all_routes(&service, "zoned", json!("2024-01-05T12:00:00-07:00"));
    assert_eq!(predict_cell_on_all_routes(&service, "zoned", json!("2024-01-05T12:00:00")), noon);
    assert_eq!(predict_cell_on_all_routes(&service, "zoned", json!("2024-01-05T19:00:00Z")), noon);
    let stored_row = service.get_json("/datasets/zoned/rows?offset=108&limit=1")["rows"][0].take();
    assert_eq!(service.predict_value("zoned", stored_row), noon);
    assert_cell_rejected_on_all_routes(&service, "local", "2024-01-05T12:00:00-07:00", "UTC offset");
    service.post_json("/networks/local/evaluate", json!({"dataset": "zoned"})).assert_problem(422, "UTC offset");
    let evaluate = |request| service.post_json("/networks/zoned/evaluate", request).expect_json(200)["rmse"].take();
    service.upload_dataset("copy", load_misread_fixture("zone-offsets.csv"));
    assert_eq!(evaluate(json!({"dataset": "local"})), evaluate(json!({"dataset": "copy"})));
}

#[test]
fn time_zone_is_inferred_from_daylight_saving_offsets() {
    let service = Service::start_default_service();
    let get_offset = |month: usize| if (4..=10).contains(&month) { "+02:00" } else { "+01:00" };
    let file = generate_csv("at,y", 240, |row, _| {
        format!("2023-{:02}-15T{:02}:00:00{},{}.5", row % 12 + 1, row / 12, get_offset(row % 12 + 1), row / 12)
    });
    service.fit_automatic_network("n", file, "y");
    for (local, offset) in [("2024-07-01T12:00:00", "+02:00"), ("2024-12-01T12:00:00", "+01:00")] {
        assert_eq!(
            predict_cell_on_all_routes(&service, "n", json!(local)),
            service.predict_value("n", json!([format!("{local}{offset}")]))
        );
    }
    service.fit_automatic_network(
        "mixed",
        generate_csv("at,y", 60, |row, _| format!("2023-01-15T10:00:00+0{}:00,{row}.5", row % 9)),
        "y",
    );
    assert_cell_rejected_on_all_routes(&service, "mixed", "2023-01-15T10:00:00", "add the offset");
}

#[test]
fn boolean_formats_and_letter_cases_parse_identically() {
    let service = Service::start_default_service();
    service.fit_automatic_network("fixture", load_misread_fixture("bool-train.csv"), "y");
    assert_eq!(
        collect_field(&service.predict_rows("fixture", json!([[1], [0]]))["predictions"], "label"),
        ["hi", "lo"]
    );
    for (name, [no, yes]) in [("words", ["False", "True"]), ("digits", ["0", "1"]), ("letters", ["N", "Y"])] {
        service.fit_automatic_network(
            name,
            generate_csv("x,y", 40, |row, _| {
                format!("{},{}", [no, yes][row % 2], (row % 2 * 10) as f64 + row as f64 / 80.0)
            }),
            "y",
        );
        for (cells, expected) in
            [(json!(["true", "yes", "Y", "t", 1, "1"]), 10.25), (json!(["FALSE", "no", "n", "F", 0]), 0.25)]
        {
            for cell in cells.as_array().unwrap() {
                assert!(
                    (predict_cell_on_all_routes(&service, name, cell.clone()) - expected).abs() < 0.5,
                    "{name}: {cell}"
                );
            }
        }
    }
    service.fit_automatic_network(
        "sex",
        generate_csv("x,y", 40, |row, _| format!("{},{row}.5", ["Male", "Female"][row % 2])),
        "y",
    );
    assert_eq!(
        predict_cell_on_all_routes(&service, "sex", json!("male")),
        service.predict_value("sex", json!(["Male"]))
    );
    service.fit_automatic_network(
        "unit",
        generate_csv("x,y", 40, |row, _| format!("{},{row}.5", ["a", "3.1", "3.10", "3.2"][row % 4])),
        "y",
    );
    assert_eq!(find_warning(&service.predict_rows("unit", json!(["3.20"])), "unseen_value")["column"], "x");
}

#[test]
fn bounds_nan_and_epoch_dates_parse_identically_on_all_routes() {
    let service = Service::start_default_service();
    service.fit_automatic_network("lead", load_misread_fixture("below-limit.csv"), "y");
    assert_eq!(
        predict_cell_on_all_routes(&service, "lead", json!("<0.5")),
        service.predict_value("lead", json!([0.5]))
    );
    let missing = service.predict_value("lead", json!([null]));
    for body in [r#"{"inputs": [{"lead": NaN}], "network": "lead"}"#, r#"{"network": "lead", "inputs": [-Infinity]}"#] {
        assert_eq!(
            service.send_request("POST", "/predict", &[], body).expect_json(200)["predictions"][0]["value"],
            missing
        );
    }
    service
        .send_request("POST", "/predict", &[], r#"{"network": "lead", "inputs": [NaN, 1]}"#)
        .assert_problem(422, "wrong_width");
    for (name, fixture) in [("iso", "zone-none.csv"), ("epoch", "epoch-ms.jsonl")] {
        service.fit_automatic_network(name, load_misread_fixture(fixture), "load");
        let noon = predict_cell_on_all_routes(&service, name, json!("2024-01-05T12:00:00"));
        for epoch in [1_704_456_000u64, 1_704_456_000_000, 1_704_456_000_000_000_000] {
            assert_eq!(predict_cell_on_all_routes(&service, name, json!(epoch)), noon, "{name}: {epoch}");
        }
    }
    service.fit_automatic_network(
        "born",
        generate_csv("born,y", 60, |row, _| format!("3/14/{},{row}.5", 35 + row)),
        "y",
    );
    assert_eq!(
        predict_cell_on_all_routes(&service, "born", json!("3/14/55")),
        service.predict_value("born", json!(["1955-03-14"]))
    );
}

#[test]
fn unit_is_stored_with_the_model() {
    let service = Service::start_default_service();
    service.fit_automatic_network("percent", generate_csv("x,y", 90, |row, _| format!("{}.1%,{row}.5", row + 1)), "y");
    for (number, text) in [(42.1, "42.1%"), (1.5, "1.5%"), (0.421, "42.1%"), (0.95, "95%")] {
        let difference = predict_cell_on_all_routes(&service, "percent", json!(number))
            - predict_cell_on_all_routes(&service, "percent", json!(text));
        assert!(difference.abs() < 1e-4, "{number} is not {text}");
    }
    assert_eq!(find_warning(&service.predict_rows("percent", json!(["450%"])), "out_of_range")["column"], "x");
    service.fit_automatic_network("dollars", generate_csv("x,y", 60, |row, _| format!("${row},{row}.5")), "y");
    assert_eq!(
        predict_cell_on_all_routes(&service, "dollars", json!("USD 5")),
        service.predict_value("dollars", json!([5]))
    );
    assert_cell_rejected_on_all_routes(&service, "dollars", "€5", "different unit");
    service.upload_dataset("euros", generate_csv("x,y", 60, |row, _| format!("€{row},{row}.5")));
    service.post_json("/networks/dollars/evaluate", json!({"dataset": "euros"})).assert_problem(422, "€");
    service.fit_automatic_network("length", generate_csv("x,y", 60, |row, _| format!("{row}.1 mm,{row}.5")), "y");
    assert_eq!(
        predict_cell_on_all_routes(&service, "length", json!("39.1 mm")),
        service.predict_value("length", json!([39.1]))
    );
    service
        .post_json("/predict", json!({"network": "length", "inputs": ["3.9 cm"]}))
        .assert_problem(422, "different unit");
    service.score_file("length", "x\n5 cm\n").assert_problem(422, "different unit");
    assert_eq!(
        predict_cell_on_all_routes(&service, "dollars", json!("0.05K")),
        service.predict_value("dollars", json!([50]))
    );
}

/// The fixture contains models trained by release 0.1.0, and that release's responses for cells whose parsing changed.
#[test]
fn legacy_model_predictions_are_unchanged() {
    let service = Service::start_default_service();
    let cases: Vec<Value> =
        serde_json::from_slice(&std::fs::read("tests/releases/parsing-0.1.0.json").unwrap()).unwrap();
    assert!(!cases.is_empty());
    for (index, case) in cases.iter().enumerate() {
        let name = format!("n{index}");
        service.post_json("/networks", json!({"name": name})).expect_json(201);
        service.post_json(&format!("/networks/{name}/versions"), case["weights"].clone()).expect_json(201);
        // An exported model retains the cell parsing rules of release 0.1.0.
        service
            .post_json(&format!("/networks/{name}/versions"), service.get_json(&format!("/networks/{name}/weights")))
            .expect_json(201);
        let file =
            case["text"].as_str().map_or_else(|| load_misread_fixture(case["fixture"].as_str().unwrap()), Vec::from);
        crate::service::assert_values_close(
            &service.score_file(&name, file).expect_json(200)["predictions"],
            &case["predictions"],
            1e-4,
        );
    }
}

/// Asserts that the evaluation and scoring results of `model` match on `file`, which has the columns `x` and `y`.
#[track_caller]
fn assert_evaluation_matches_scoring(service: &Service, model: &str, file: &str) {
    let predictions = collect_field(&service.score_file(model, file).expect_json(200)["predictions"], "value");
    let targets = file.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<f64>().unwrap());
    let squared_error: f64 =
        predictions.iter().zip(targets).map(|(value, target)| (as_number(value) - target).powi(2)).sum();
    let expected = (squared_error / predictions.len() as f64).sqrt();
    let dataset = format!("{model}-new");
    service.upload_dataset(&dataset, file);
    let evaluation =
        service.post_json(&format!("/networks/{model}/evaluate"), json!({"dataset": dataset})).expect_json(200);
    assert!((as_number(&evaluation["rmse"]) - expected).abs() < 1e-3, "{model}: {} and {expected}", evaluation["rmse"]);
}

#[test]
fn evaluation_uses_model_cell_formats() {
    let service = Service::start_default_service();
    let create_file = |cells: &[&str]| {
        generate_csv("x,y", 120, |row, _| format!("{},{}.5", cells[row % cells.len()], 10 * (row % cells.len())))
    };
    let cases: [(&str, &[&str], &[&str]); 5] = [
        ("months", &["Jan 2024", "Feb 2024", "other", "never"], &["Jan 2024", "Feb 2024"]),
        ("times", &["08:30", "09:00", "other", "never"], &["08:30", "09:00"]),
        ("sizes", &["0.5", "1.5", "other", "never"], &["0.50", "1.50"]),
        ("years", &["1930-03-14", "1950-03-14", "1969-03-14"], &["3/14/30", "3/14/49"]),
        ("depths", &["-1500", "-700", "0", "450"], &["0", "1", "2", "3", "4", "5", "-999"]),
    ];
    for (model, training_cells, new_cells) in cases {
        service.fit_automatic_network(model, create_file(training_cells), "y");
        assert_evaluation_matches_scoring(&service, model, &create_file(new_cells));
    }
    assert_eq!(
        predict_cell_on_all_routes(&service, "sizes", json!("1.50")),
        service.predict_value("sizes", json!([1.5]))
    );
    service.upload_dataset("weights", create_file(&["0.5 kg", "1.5 kg"]));
    service.post_json("/networks/depths/evaluate", json!({"dataset": "weights"})).assert_problem(422, "kg");
    let rejected: [(&str, &[&str], &[&str], &str); 3] = [
        ("counts", &["3", "500", "939"], &["1.2K", "500"], "K/M/B"),
        ("versions", &["3.1", "3.10", "beta", "rc"], &["3.1", "3.10"], "3.10"),
        ("commas", &["\"1,5\"", "\"2,25\""], &["\"1,234\"", "\"2,125\""], "decimal=comma"),
    ];
    for (model, training_cells, new_cells, cause) in rejected {
        let to_integer_targets = |file: String| file.replace(".5\n", "\n");
        service.fit_automatic_network(model, to_integer_targets(create_file(training_cells)), "y");
        let dataset = format!("{model}-new");
        service.upload_dataset(&dataset, to_integer_targets(create_file(new_cells)));
        service
            .post_json(&format!("/networks/{model}/evaluate"), json!({"dataset": dataset}))
            .assert_problem(422, cause);
    }
}

#[test]
fn fine_tuned_model_stores_new_sentinels() {
    let service = Service::start_default_service();
    service.fit_automatic_network("n", generate_csv("x,y", 120, |row, _| format!("{},{row}.5", row % 10)), "y");
    service.upload_dataset(
        "new",
        generate_csv("x,y", 120, |row, _| format!("{},{row}.25", if row % 9 == 0 { -999 } else { row as i32 % 10 })),
    );
    service.train_network("n", json!({"dataset": "new", "from": "n@1", "epochs": 1}));
    assert_eq!(service.predict_value("n", json!([-999])), service.predict_value("n", json!([null])));
}

#[test]
fn unsuffixed_percentages_use_uniform_column_scale() {
    let service = Service::start_default_service();
    service.fit_automatic_network("n", generate_csv("x,y", 90, |row, _| format!("{row}.5%,{row}.5")), "y");
    let file = "x,y\n0.5,1.5\n30,2.5\n42,3.5\n";
    service.score_file("n", file).assert_problem(422, "may be a fraction");
    service
        .post_json("/predict", json!({"network": "n", "inputs": [[0.5], [30]]}))
        .assert_problem(422, "may be a fraction");
    service.upload_dataset("bare", file);
    service.post_json("/networks/n/evaluate", json!({"dataset": "bare"})).assert_problem(422, "may be a fraction");
    assert_evaluation_matches_scoring(&service, "n", "x,y\n0,1.5\n30,2.5\n42,3.5\n");
}
