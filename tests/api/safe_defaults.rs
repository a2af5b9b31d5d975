//! With default settings, the service leaks no data and never silently returns a wrong result.

use std::process::Command;

use serde_json::json;

use crate::service::{BINARY, Service, as_number};
use crate::tables::generate_csv;

#[test]
fn forwarded_request_requires_token() {
    let service = Service::start_service_with_penguins();
    for header in ["x-forwarded-for", "x-forwarded-proto", "forwarded", "x-real-ip", "via"] {
        for (method, path) in [("GET", "/datasets"), ("DELETE", "/datasets/penguins"), ("POST", "/predict")] {
            service.send_request(method, path, &[(header, "192.0.2.7")], "").assert_problem(401, "--token");
        }
        service.send_request("GET", "/health", &[(header, "192.0.2.7")], "").expect_json(200);
    }
    let headers = [("x-forwarded-for", "192.0.2.7"), ("authorization", "Bearer secret")];
    Service::start_service_with_flags(&["--token", "secret"])
        .send_request("GET", "/datasets", &headers, "")
        .expect_json(200);
    assert!(std::fs::read_to_string("deploy/nginx.conf").unwrap().contains("proxy_set_header X-Forwarded-For $"));
}

#[test]
fn api_responses_are_not_cached() {
    let service = Service::start_service_with_penguins();
    for path in ["/datasets", "/datasets/penguins/rows", "/networks/absent", "/v2"] {
        assert_eq!(service.send_get(path).headers["cache-control"], "no-store", "{path}");
    }
}

#[test]
fn every_route_rejects_unknown_query_parameter() {
    let service = Service::start_service_with_penguins();
    let job = service.train_network("n", json!({"epochs": 1}));
    service.send_get("/networks/n/drift?dataset=nope").assert_problem(422, "dataset");
    for (method, route) in crate::access::list_route_templates() {
        let name = if route.starts_with("/datasets") { "penguins" } else { "n" };
        let plot = if route.starts_with("/jobs") { "loss" } else { "confusion" };
        let values = [
            ("{name}", name),
            ("{id}", crate::service::get_job_id(&job)),
            ("{version}", "1"),
            ("{alias}", "a"),
            ("{plot}", plot),
        ];
        let path = values.iter().fold(route, |path, (placeholder, value)| path.replace(placeholder, value));
        let response =
            service.send_request(&method, &format!("{path}?bogus=1"), &[], if method == "GET" { "" } else { "{}" });
        assert!(
            [400, 422].contains(&response.status) && response.to_text().contains("bogus"),
            "{method} {path}: {}",
            response.to_text()
        );
    }
}

#[test]
fn array_input_requires_version_after_feature_order_changes() {
    let service = Service::start_default_service();
    for header in ["a,b,y", "c,a,y"] {
        let file = generate_csv(header, 40, |row, _| format!("{},{},{row}.5", row % 10, row % 3));
        service.send_request("PUT", "/datasets/d", &[], file).expect_json(201);
        service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
        if header == "a,b,y" {
            service.predict_rows("n", json!([9, 1]));
        }
    }
    service.post_json("/predict", json!({"network": "n", "inputs": [9, 1]})).assert_problem(422, "ambiguous_array");
    let matrix = json!({"inputs": [{"name": "input", "shape": [1, 2], "datatype": "FP32", "data": [9, 1]}]});
    service.post_json("/v2/models/n/infer", matrix.clone()).assert_error(400, "n@2");
    service.post_json("/v2/models/n/versions/2/infer", matrix).expect_json(200);
    assert_eq!(service.predict_value("n@2", json!([9, 1])), service.predict_value("n", json!({"c": 9, "a": 1})));
    service.send_json("PUT", "/networks/n/aliases/production", json!({"version": 1})).expect_json(200);
    assert_eq!(service.predict_rows("n", json!([9, 1]))["version"], 1);
}

#[test]
fn train_command_preserves_model_trained_on_different_file() {
    let service = Service::start_default_service();
    let file = service.directory.path().join("बिक्री डेटा.csv");
    let train = |header: &str, arguments: &[&str]| {
        std::fs::write(&file, generate_csv(header, 40, |row, _| format!("{},{row}.5", row % 7))).unwrap();
        let mut command = Command::new(BINARY);
        command.arg("train").arg(&file).args(["--server", &service.address, "--hidden", "2", "--epochs", "1"]);
        let output = command.args(arguments).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stderr).contains("--name"))
    };
    assert_eq!(train("a,y", &["--target", "y"]), (true, false));
    assert_eq!(train("a,price", &["--target", "price"]), (false, true));
    assert_eq!(service.get_json("/datasets/बिक्री-डेटा")["revision"], 1);
    assert_eq!(train("b,y", &["--target", "y"]), (false, true));
    assert_eq!(train("a,y", &["--target", "y"]), (true, false));
    assert_eq!(train("a,price", &["--target", "price", "--name", "बिक्री-डेटा"]), (true, false));
    assert_eq!(service.get_json("/networks/बिक्री-डेटा@latest")["version"], 3);
}

#[test]
fn automatic_network_learns_two_group_means() {
    let service = Service::start_default_service();
    for (index, (groups, row_count)) in [(["a", "b"], 40), (["a", "b"], 200), (["0", "1"], 100)].into_iter().enumerate()
    {
        let name = format!("n{index}");
        service.upload_dataset(
            &name,
            generate_csv("g,y", row_count, |row, random| {
                format!("{},{}", groups[row % 2], [10.0, 20.0][row % 2] + random.sample_signed_unit())
            }),
        );
        service.run_job(&name, "train", json!({"dataset": name, "target": "y"}));
        let means = groups.map(|group| service.predict_value(&name, json!([group])));
        assert!((means[0] - 10.0).abs() < 0.4 && (means[1] - 20.0).abs() < 0.4, "{means:?}");
    }
}

#[test]
fn r2_is_accurate_for_target_with_large_offset() {
    let service = Service::start_default_service();
    let file = generate_csv("x,y", 200, |_, random| {
        let x = random.sample_signed_unit();
        format!("{x},{}", 1e12 + x)
    });
    let job = service.fit_automatic_network("n", file, "y");
    assert!(as_number(&job["result"]["metrics"]["validation"]["r2"]) > 0.99, "{}", job["result"]["metrics"]);
}
