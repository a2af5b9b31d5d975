//! Tests that identical input values produce identical predictions in every request format.

use serde_json::{Value, json};

use crate::service::{Service, as_number, collect_field, find_warning, merge_json};
use crate::tables::{PENGUINS, create_penguin_row, generate_csv};

fn start_service_with_trained_model() -> Service {
    let service = Service::start_service_with_penguins();
    service.train_network("n", json!({"hidden": [{"units": 70}, {"units": 20, "activation": "gelu"}]}));
    service
}

#[test]
fn prediction_is_identical_for_single_row_batch_and_file() {
    let service = start_service_with_trained_model();
    let rows = service.get_json("/datasets/penguins/rows?limit=344")["rows"].take();
    let batch = service.predict_rows("n", rows.clone())["predictions"].take();
    for row in [0, 3, 97, 343] {
        assert_eq!(service.predict_rows("n", rows[row].clone())["predictions"][0], batch[row]);
    }
    let reversed: String = PENGUINS
        .lines()
        .map(|line| line.rsplit(',').collect::<Vec<_>>().join(";").replace('.', ",") + "\r\n")
        .collect();
    let lines: String = rows.as_array().unwrap().iter().map(|row| format!("{row}\n")).collect();
    for file in [PENGUINS.into(), reversed, rows.to_string(), lines] {
        assert_eq!(
            service.send_request("POST", "/networks/n/predict", &[], file).expect_json(200)["predictions"],
            batch
        );
    }
}

#[test]
fn prediction_is_identical_for_any_key_order_and_arrays() {
    let service = start_service_with_trained_model();
    let response = service.predict_rows("n", json!([create_penguin_row()]));
    let probabilities = response["predictions"][0]["probabilities"].as_object().unwrap();
    assert!(
        response["predictions"][0]["label"] == "Chinstrap"
            && (probabilities.values().map(as_number).sum::<f64>() - 1.0).abs() < 1e-12
    );
    let backwards: Value =
        create_penguin_row().as_object().unwrap().clone().into_iter().rev().collect::<serde_json::Map<_, _>>().into();
    let array: Value = create_penguin_row().as_object().unwrap().values().cloned().collect();
    for row in [backwards, array, merge_json(create_penguin_row(), json!({"bill_length_mm": " 49.2", "other": [1]}))] {
        assert_eq!(service.post_json("/networks/n@1/predict", json!({"inputs": row})).expect_json(200), response);
    }
}

#[test]
fn equivalent_value_formats_match_and_label_text_is_preserved() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "d&types={\"c\":\"category\"}",
        generate_csv("c,flag,zip,y", 60, |row, _| {
            format!("{},{},0{},{}.0", row % 4, ["True", "False"][row % 2], 2130 + row % 5, row % 2)
        }),
    );
    service.train_network("n", json!({"dataset": "d", "target": "y"}));
    let response = service.predict_rows(
        "n",
        json!([[3, true, "02134"], [3.0, "True", 2134], ["3", "TRUE", "2134"], ["3.0", " true", "02134"]]),
    );
    assert_eq!(response["warnings"], json!([]));
    assert!(
        response["predictions"].as_array().unwrap().iter().all(|prediction| *prediction == response["predictions"][0])
    );
    assert_eq!(service.get_json("/networks/n@1")["classes"], json!(["0.0", "1.0"]));
}

#[test]
fn unseen_values_warn_and_invalid_values_fail() {
    let service = start_service_with_trained_model();
    let build_rows = |change: Value| json!([create_penguin_row(), merge_json(create_penguin_row(), change)]);
    for (change, code, column) in [
        (json!({"island": "Atlantis"}), "unseen_value", "island"),
        (json!({"body_mass_g": 1e30}), "out_of_range", "body_mass_g"),
        (json!({"year": null}), "unseen_gap", "year"),
    ] {
        let response = service.predict_rows("n", build_rows(change));
        assert_eq!(
            (&find_warning(&response, code)["column"], &find_warning(&response, code)["row"]),
            (&json!(column), &json!(2))
        );
        assert!(
            (response["predictions"][1]["probabilities"].as_object().unwrap().values().map(as_number).sum::<f64>()
                - 1.0)
                .abs()
                < 1e-9
        );
    }
    assert_eq!(service.predict_rows("n", build_rows(json!({"sex": null})))["warnings"], json!([]));
    for (inputs, cause) in [
        (build_rows(json!({"year": "12kg"})), "inputs[1].year"),
        (json!({"island": "Dream"}), "bill_length_mm"),
        (json!([[1, 2]]), "wrong_width"),
        (json!(7), "a row"),
        (build_rows(json!({"sex": []})), "\"sex\""),
    ] {
        service.post_json("/predict", json!({"network": "n", "inputs": inputs})).assert_problem(422, cause);
    }
    service
        .send_request("POST", "/networks/n/predict", &[], "island,year\nDream,2008\n")
        .assert_problem(422, "missing_feature");
    assert_eq!(service.predict_rows("n", json!([]))["predictions"], json!([]));
}

#[test]
fn scored_csv_preserves_cells_and_escapes_formulas() {
    let service = Service::start_default_service();
    service
        .upload_dataset("d", generate_csv("x,y", 40, |row, _| format!("{},{}", row % 2, ["=low()", "high"][row % 2])));
    service.train_network("n", json!({"dataset": "d", "target": "y", "optimizer": {"learning_rate": 0.1}}));
    let scored = service
        .send_request(
            "POST",
            "/networks/n/predict",
            &[("accept", "text/csv")],
            "note,x,n\n\"=1+1\",0.00,-1\n\"a,\"\"b\",1,N/A\n",
        )
        .to_text();
    let lines: Vec<&str> = scored.lines().collect();
    assert_eq!(lines[0], "note,x,n,prediction,probability_=low(),probability_high");
    assert!(
        lines[1].starts_with("'=1+1,0.00,-1,'=low(),") && lines[2].starts_with("\"a,\"\"b\",1,N/A,high,"),
        "{scored}"
    );
}

#[test]
fn date_features_use_training_date_format() {
    let service = Service::start_default_service();
    // The rows are the dates of 2023; 2023-01-01 is a Sunday.
    let months = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let days: Vec<String> =
        (1..=12).flat_map(|month| (1..=months[month - 1]).map(move |day| format!("{day}/{month}/2023"))).collect();
    service.upload_dataset(
        "d",
        generate_csv("day,y", 365, |row, _| {
            format!("{},{}", days[row], if row % 7 == 0 || row % 7 == 6 { "weekend" } else { "work" })
        }),
    );
    service.train_network("n", json!({"dataset": "d", "target": "y", "optimizer": {"learning_rate": 0.01}}));
    let response = service.predict_rows("n", json!([["06/01/2024"], ["2024-01-06"], ["9 Jan 2024"]]));
    assert_eq!(collect_field(&response["predictions"], "label"), ["weekend", "weekend", "work"]);
    assert_eq!(
        service.send_request("POST", "/networks/n/predict", &[], "day\n06/01/2024\n").expect_json(200)["predictions"]
            [0],
        response["predictions"][1]
    );
}

#[test]
fn last_row_determines_format_of_long_file() {
    let service = Service::start_default_service();
    service.upload_dataset("d", "x,day,y\n1,2024-01-01,1.5\n2000,2024-06-13,2.5\n5,2024-12-30,0.5\n");
    service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
    let expected = &service.predict_rows("n", json!([[1234, "2024-03-04"], [2.5, "2024-12-31"]]))["predictions"];
    let pad = "p".repeat(200);
    let text = format!("note;day;x\n{}end;12/31/2024;2,5\n", format!("{pad};03/04/2024;1.234\n").repeat(30_000));
    let late_key = format!(
        "{}{{\"day\": \"2024-12-31\", \"x\": 2.5}}",
        format!("{{\"note\": \"{pad}\", \"x\": 1234}}\n").repeat(30_000)
    );
    let response = service.send_request("POST", "/networks/n/predict", &[], text).expect_json(200);
    let predictions = response["predictions"].as_array().unwrap();
    assert!(predictions.len() == 30_001 && predictions[..30_000].iter().all(|row| *row == expected[0]));
    assert_eq!(predictions[30_000], expected[1]);
    assert_eq!(service.get_json("/networks/n/drift")["rows"], 30_003);
    let scored = service.send_request("POST", "/networks/n/predict", &[("accept", "text/csv")], late_key).to_text();
    assert!(
        scored.starts_with("note,x,day,prediction,warnings\n")
            && scored.ends_with(&format!(",2.5,2024-12-31,{},\n", expected[1]["value"]))
    );
    assert!(
        scored.lines().count() == 30_002
            && scored.lines().all(|line| line.split('"').next().unwrap().matches(',').count() == 4)
    );
}

#[test]
fn row_numbers_follow_json_grammar() {
    let service = Service::start_default_service();
    service.upload_dataset("d", "x,y\n1,1.5\n2,2.5\n");
    let identity = json!({"kind": "given", "layers": [{"weights": [[1]], "bias": [0]}]});
    let frozen_optimizer = json!({"kind": "sgd", "learning_rate": 1e-30});
    service.train_network("n", json!({"dataset": "d", "target": "y", "task": "regression", "hidden": [], "init": identity, "epochs": 1, "optimizer": frozen_optimizer}));
    let send = |text: &str| {
        service.send_request(
            "POST",
            "/predict",
            &[],
            format!(r#"{{"inputs": [[{text}]], "network": "n", "explain": false}}"#),
        )
    };
    for text in [
        "7",
        "-12",
        "0.5",
        "-0.1234",
        "1234567.25",
        "123456789012345",
        "0.1234567890123456789",
        "-1.2345678901234567",
        "-12345678",
        "-12.3456",
        "12345678.5",
        "0.123456789",
        "12345678e1",
        "12.3456789012345678901234567",
        "1e3",
        "2.5E-2",
        " 8\n",
    ] {
        assert_eq!(
            send(text).expect_json(200)["predictions"][0]["value"],
            f64::from(text.trim().parse::<f32>().unwrap())
        );
    }
    for text in ["01", ".5", "-.5", "1.", "-", "1-2", "1.2.3", "1/2", "+1", "1,", "1 2", "nan"] {
        send(text).assert_problem(400, "invalid_json");
        // The number parser selects a different code path depending on the digit count.
        for digit_count in [9, 17] {
            send(&text.replace(['1', '5'], &"7".repeat(digit_count))).assert_problem(400, "invalid_json");
        }
    }
}

#[test]
fn wide_relu_prediction_is_identical_for_single_row_and_batch() {
    let service = Service::start_service_with_penguins();
    service.train_network(
        "n",
        json!({"hidden": [{"units": 200}, {"units": 300}, {"units": 130, "activation": "maxout"}], "epochs": 2}),
    );
    let rows = service.get_json("/datasets/penguins/rows?limit=344")["rows"].take();
    let batch = service.predict_rows("n", rows.clone())["predictions"].take();
    (0..344)
        .step_by(13)
        .for_each(|row| assert_eq!(service.predict_rows("n", rows[row].clone())["predictions"][0], batch[row]));
}

#[test]
fn training_decimal_comma_does_not_affect_other_formats() {
    let service = Service::start_default_service();
    service.upload_dataset("d", "a;b;y\n1,5;0;1,5\n2000;1;2,5\n0,25;1;0,5\n");
    service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
    let score =
        |query: &str, text: &str| service.send_request("POST", &format!("/networks/n/predict{query}"), &[], text);
    for (query, text, a) in [
        ("", r#"[{"a": 1.234, "b": true}]"#, 1.234),
        ("", r#"[{"a": "1,234", "b": 1}]"#, 1.234),
        ("", "a;b\n1.234;1\n", 1234.0),
        ("", "a,b\n1.234,1.0\n", 1.234),
        ("?decimal=point", "a,b\n1.234,TRUE\n", 1.234),
    ] {
        assert_eq!(
            score(query, text).expect_json(200)["predictions"],
            service.predict_rows("n", json!([a, 1]))["predictions"],
            "{text}"
        );
    }
    score("", "a,b\n1.234,1\n").assert_problem(422, "ambiguous_decimal");
    service.train_network("one", json!({"dataset": "d", "target": "y", "ignore": "b", "epochs": 1}));
    let blank = |text| {
        crate::service::find_warning(
            &service.send_request("POST", "/networks/one/predict", &[], text).expect_json(200),
            "empty_rows",
        )
    };
    assert_eq!([&blank("a\n1\n\n2\n")["line"], &blank("a\n1\n2\n\n")], [&json!(3), &json!(null)]);
}
