//! The wire format of the Open Inference Protocol. `tests/clients` tests it with the standard client.

use serde_json::{Value, json};

use crate::service::{Service, TestResponse, assert_values_close, merge_json};

fn start_service_with_matrix_model() -> Service {
    let service = Service::start_default_service();
    service.upload_dataset("d&missing=-9.9", format!("a,b,y\n{}", "0,1,no\n1,0,yes\n1,1,no\n0.5,-9.9,no\n".repeat(3)));
    service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 5}));
    service
}

fn send_infer_request(service: &Service, request: &Value, bytes: &[u8]) -> TestResponse {
    let text = request.to_string();
    let length = text.len().to_string();
    service.send_request(
        "POST",
        "/v2/models/n/infer",
        &[("inference-header-content-length", &length)],
        [text.as_bytes(), bytes].concat(),
    )
}

#[test]
fn all_tensor_layouts_match_predict() {
    let service = start_service_with_matrix_model();
    service.send_json("PUT", "/networks/n/aliases/production", json!({"version": 1, "threshold": 0})).expect_json(200);
    let rows = service.predict_rows("n", json!([[0.25, 1], [1, null]]))["predictions"].take();
    let probabilities = [0, 1].map(|row| ["no", "yes"].map(|class| rows[row]["probabilities"][class].clone()));
    let outputs = json!([{"name": "probabilities", "shape": [2, 2], "data": probabilities.concat()}, {"name": "label", "shape": [2], "data": ["yes", "yes"]}]);
    let expected =
        json!({"model_name": "n", "model_version": "1", "id": "7", "parameters": {"threshold": 0}, "outputs": outputs});
    let matrix = |overrides: Value| {
        json!([merge_json(json!({"name": "input", "shape": [2, 2], "datatype": "FP32"}), overrides)])
    };
    let f32_bytes = [0.25f32, 1.0, 1.0, -9.9].map(f32::to_le_bytes).concat();
    let columns = json!([
        {"name": "b", "shape": [2], "datatype": "BYTES", "data": ["1.0", ""]},
        {"name": "a", "shape": [2, 1], "datatype": "FP64", "parameters": {"binary_data_size": 16}},
    ]);
    for (inputs, bytes) in [
        (matrix(json!({"data": [0.25, 1, 1, -9.9]})), Vec::new()),
        (matrix(json!({"data": [[0.25, 1], [1, null]], "datatype": "FP64"})), Vec::new()),
        (matrix(json!({"parameters": {"binary_data_size": 16}})), f32_bytes.clone()),
        (columns, [0.25f64, 1.0].map(f64::to_le_bytes).concat()),
    ] {
        assert_values_close(
            &send_infer_request(&service, &json!({"id": "7", "inputs": inputs}), &bytes).expect_json(200),
            &expected,
            1e-7,
        );
    }
    let raw = service.send_request(
        "POST",
        "/v2/models/n/versions/production/infer",
        &[("inference-header-content-length", "0")],
        f32_bytes,
    );
    assert!(raw.bytes.ends_with(b"\x03\0\0\0yes\x03\0\0\0yes"));
}

#[test]
fn inconsistent_sizes_return_protocol_errors() {
    let service = start_service_with_matrix_model();
    let binary = |length: u64| json!({"binary_data_size": length});
    for (overrides, bytes, cause) in [
        (json!({"shape": [1u64 << 62, 8], "data": []}), 0, "as many values"),
        (json!({"shape": [1, 3], "data": [1, 2, 3]}), 0, "[rows, 2]"),
        (json!({"shape": [-1, 2], "data": [1, 2]}), 0, "shape"),
        (json!({"data": [1, "x"]}), 0, "FP32"),
        (json!({"data": [1, 2], "datatype": "FLOAT"}), 0, "datatype"),
        (json!({"data": [1, 2], "name": "x"}), 0, "lacks the feature"),
        (json!({"parameters": binary(1 << 40)}), 8, "binary_data_size"),
        (json!({"parameters": binary(7)}), 7, "whole FP32"),
        (json!({"parameters": binary(8)}), 9, "more byte"),
        (json!({"parameters": binary(8), "datatype": "BYTES"}), 8, "whole BYTES"),
    ] {
        let input = merge_json(json!({"name": "input", "shape": [1, 2], "datatype": "FP32"}), overrides);
        let response = send_infer_request(&service, &json!({"inputs": [input]}), &vec![9; bytes]);
        assert!(response.expect_json(400)["error"].as_str().unwrap().contains(cause), "{}", response.to_text());
        assert_eq!(response.headers["content-type"], "application/json");
    }
    for path in ["/v2/models/other/ready", "/v2/models/n/versions/2", "/v2/models/n/stats"] {
        assert!(service.send_get(path).expect_json(404)["error"].is_string());
    }
}
