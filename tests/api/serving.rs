//! Serving under load: alias updates, request batching, drift, explanations, metrics and logs.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, collect_field, merge_json};
use crate::tables::create_penguin_row;

#[test]
fn predictions_are_consistent_during_alias_updates_under_load() {
    let service = Service::start_service_with_penguins();
    let expected_predictions = [1, 2].map(|seed| {
        service.train_network("n", json!({"seed": seed, "epochs": 3}));
        service.predict_rows("n", create_penguin_row())["predictions"].take()
    });
    assert_ne!(expected_predictions[0], expected_predictions[1]);
    let set_alias = |version: usize| {
        service.send_json("PUT", "/networks/n/aliases/production", json!({"version": version})).expect_json(200)
    };
    set_alias(1);
    let moved = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                while !moved.load(Ordering::Relaxed) {
                    let response = service.predict_rows("n", create_penguin_row());
                    assert_eq!(
                        response["predictions"],
                        expected_predictions[as_number(&response["version"]) as usize - 1]
                    );
                }
            });
        }
        let is_applied_immediately = |index: usize| {
            set_alias(1 + index % 2)["version"] == service.predict_rows("n", create_penguin_row())["version"]
        };
        let all_applied = (1..=200).all(is_applied_immediately);
        moved.store(true, Ordering::Relaxed);
        assert!(all_applied);
    });
}

/// Generates `row_count` rows with `y = 3 * x`, plus 2 if `kind` is `b`. The `noise` column is independent of `y`.
fn generate_rows(row_count: usize, seed: u64) -> Vec<Value> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let row = |_| {
        let (x, kind) = (random.random::<f64>(), ["a", "a", "b"][random.random_range(0..3)]);
        json!({"noise": random.random::<f64>(), "x": x, "kind": kind, "fixed": 7, "y": 3.0 * x + if kind == "b" { 2.0 } else { 0.0 }})
    };
    (0..row_count).map(row).collect()
}

fn start_service_with_linear_dataset(request: Value) -> Service {
    let service = Service::start_default_service();
    service.upload_dataset("d", json!(generate_rows(3000, 0)).to_string());
    service.train_network("n", merge_json(json!({"dataset": "d", "target": "y"}), request));
    service
}

#[test]
fn batched_requests_match_unbatched_responses() {
    assert_batched_responses_match_unbatched(json!([{"units": 200}, {"units": 150}]));
}

#[test]
fn queued_requests_to_large_network_match_unbatched_responses() {
    assert_batched_responses_match_unbatched(json!([{"units": 1300}, {"units": 1300}]));
}

/// Sends all `requests` while the service is suspended, then resumes it and returns the response bodies.
fn send_concurrent_requests<'a>(service: &Service, requests: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let mut connections: Vec<_> =
        requests.map(|request| (TcpStream::connect(&service.address).unwrap(), request)).collect();
    service.send_signal("STOP");
    for (connection, request) in &mut connections {
        let (head, body) = ("POST /networks/n/predict HTTP/1.1\r\nconnection: close", request.to_string());
        connection.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
    }
    service.send_signal("CONT");
    let body = |(connection, _)| std::io::read_to_string(connection).unwrap().split_once("\r\n\r\n").unwrap().1.into();
    connections.into_iter().map(body).collect()
}

#[test]
fn overload_serves_single_rows_and_does_not_count_rejected_batches() {
    let service = start_service_with_linear_dataset(
        json!({"target": "kind", "hidden": [{"units": 1300}, {"units": 1300}], "epochs": 1}),
    );
    let count_predicted_rows = |count: usize| {
        let request = json!({"inputs": generate_rows(count, 1)});
        let responses = send_concurrent_requests(&service, std::iter::repeat_n(&request, 400));
        assert!(responses.iter().all(|response| response.contains("probabilities") || response.contains("overloaded")));
        responses.iter().filter(|response| response.contains("probabilities")).count() * count
    };
    assert_eq!(count_predicted_rows(1), 400);
    let counted = format!(" {}\n", 400 + count_predicted_rows(40));
    let metrics = service.send_request("GET", "/metrics", &[], "").to_text().to_string();
    assert!(
        metrics.split_inclusive('\n').any(|line| line.contains("rows_total{") && line.ends_with(&counted)),
        "{metrics}"
    );
}

fn assert_batched_responses_match_unbatched(hidden: Value) {
    let service = start_service_with_linear_dataset(json!({"target": "kind", "hidden": hidden, "epochs": 1}));
    let row = |x: f64, y: Value| json!({"noise": 0.5, "x": x, "fixed": 7, "y": y});
    let requests = [
        json!({"inputs": row(0.1, json!(0.3))}),
        json!({"inputs": [row(0.2, json!(2.6)), row(0.9, json!(null)), row(50.0, json!(1))]}),
        json!({"inputs": row(0.3, json!(1.9)), "threshold": 0.01, "positive": "b"}),
        json!({"inputs": [row(-70.0, json!(null)), row(80.0, json!(1))]}),
        json!({"inputs": []}),
        json!({"inputs": ([vec![row(0.5, json!(90)); 100], vec![row(90.0, json!(1))]].concat())}),
        json!({"inputs": row(0.3, json!(1.9)), "threshold": 0.5, "positive": "none"}),
    ];
    let unbatched = requests.each_ref().map(|request| service.post_json("/networks/n/predict", request.clone()));
    assert_eq!(unbatched.each_ref().map(|response| response.status), [200, 200, 200, 200, 200, 200, 422]);
    assert_eq!(collect_field(&unbatched[1].expect_json(200)["warnings"], "row"), [3, 2]);
    for kinds in [3, 5, 6, 7] {
        let responses = send_concurrent_requests(&service, requests[..kinds].iter().cycle().take(30));
        responses
            .iter()
            .zip(unbatched[..kinds].iter().cycle())
            .for_each(|(response, unbatched)| assert_eq!(*response, unbatched.to_text()));
    }
    assert_eq!(service.get_json("/networks/n/drift")["rows"], 108 + 10 * 5 + 6 * 7 + 5 * 108 + (4 * 108 + 4));
}

#[test]
fn drift_reports_changed_columns_and_evicts_old_rows() {
    let service = start_service_with_linear_dataset(json!({"epochs": 1}));
    let column = |name: &str| {
        let report = service.get_json("/networks/n/drift");
        report["columns"].as_array().unwrap().iter().find(|column| column["name"] == name).cloned().unwrap()
    };
    assert_values_close(
        &service.get_json("/networks/n/drift"),
        &json!({"rows": 0, "status": "unknown", "version": 1}),
        0.0,
    );
    service.predict_rows("n@1", generate_rows(1000, 1).into());
    assert_values_close(&service.get_json("/networks/n/drift"), &json!({"rows": 1000, "status": "stable"}), 0.0);

    let change = |(index, row): (usize, Value)| {
        let kind = [json!("new"), Value::Null, json!("a"), json!("b")][index % 4].clone();
        merge_json(row.clone(), json!({"x": as_number(&row["x"]).sqrt(), "kind": kind, "fixed": 8}))
    };
    let changed: Value = generate_rows(10_000, 2).into_iter().enumerate().map(change).collect();
    for _ in 0..2 {
        service.send_request("POST", "/networks/n/predict", &[], changed.to_string()).expect_json(200);
    }
    // For the square root of a uniform random variable, decile k contains (2 * k + 1)% of the rows.
    let psi: f64 = (0..10).map(|k| f64::from(2 * k + 1) / 100.0).map(|share| (share - 0.1) * (share / 0.1).ln()).sum();
    assert_values_close(&column("x"), &json!({"psi": psi, "status": "drifted", "gaps": 0, "unseen": null}), 0.07);
    assert_values_close(
        &column("kind"),
        &json!({"status": "drifted", "gaps": 0.25, "training_gaps": 0, "unseen": 0.25}),
        0.0,
    );
    assert_eq!([&column("noise")["status"], &column("fixed")["status"]], ["stable", "drifted"]);

    service.predict_rows("n", generate_rows(5000, 3).into());
    assert_eq!(service.get_json("/networks/n/drift")["status"], "stable");
}

#[test]
fn importance_matches_theoretical_loss_increase() {
    let service = start_service_with_linear_dataset(
        json!({"hidden": [], "scaling": "none", "optimizer": {"learning_rate": 0.02}, "schedule": "cosine"}),
    );
    let report = service.get_json("/networks/n/importance?repeats=10");
    assert_eq!((&report["part"], &report["rows"]), (&json!("validation"), &json!(600)));
    assert_eq!(collect_field(&report["columns"], "name")[..2], ["kind", "x"]);
    // Permuting a feature increases the loss (half the squared error) by the variance of that feature's term.
    assert_values_close(
        &collect_field(&report["columns"], "importance").into(),
        &json!([4.0 * 2.0 / 9.0, 9.0 / 12.0, 0, 0]),
        0.08,
    );
    service.send_get("/networks/n/importance?repeats=0").assert_problem(422, "repeats");
}

#[test]
fn explanations_match_integrated_gradients() {
    let service = Service::start_default_service();
    let feature = |name: &str| json!({"name": name, "type": "number", "scale": {"center": 0, "spread": 1}, "mean": 0, "gaps": false, "range": [-9, 9]});
    let layers = json!([{"weights": [[1, 0.5], [0, -2]], "bias": [0, 0]}, {"weights": [[3, 1]], "bias": [0.5]}]);
    let model = json!({
        "format": 1, "task": "regression", "targets": ["y"], "output": "linear", "loss": "squared_error", "baseline": [0],
        "target_scales": [{"center": 0, "spread": 1}], "encoding": [feature("a"), feature("b")],
        "hidden": [{"units": 2, "activation": "tanh"}], "members": [{"layers": layers}],
    });
    service.post_json("/networks", json!({"name": "n"})).expect_json(201);
    service.post_json("/networks/n/versions", model).expect_json(201);
    let response =
        service.post_json("/networks/n/predict", json!({"inputs": [1.5, 1], "explain": true})).expect_json(200);
    // Along a ray from the origin, each input's share of a unit's output equals its share of the pre-activation.
    let (first, second) = (3.0 * 2f64.tanh(), (-2f64).tanh());
    let expected =
        json!({"of": "y", "baseline": 0.5, "contributions": {"a": first * 0.75, "b": first * 0.25 + second}});
    assert_values_close(&response["predictions"][0]["explanation"], &expected, 1e-4);
    assert_eq!(service.get_json("/networks/n/drift")["columns"][0]["psi"], Value::Null);
}

#[test]
fn explanations_sum_to_prediction_for_every_model_kind() {
    let service = Service::start_service_with_penguins();
    let rows = service.get_json("/datasets/penguins/rows?limit=12")["rows"].take();
    for request in [
        json!({"members": 3, "epochs": 10}),
        json!({"hidden": [{"units": 8, "activation": "maxout"}], "output": "sigmoid"}),
        json!({"hidden": [{"units": 8}], "target": ["body_mass_g", "bill_depth_mm"]}),
    ] {
        service.run_job("n", "train", request);
        let response =
            service.post_json("/predict", json!({"inputs": rows, "explain": true, "network": "n"})).expect_json(200);
        for prediction in response["predictions"].as_array().unwrap() {
            let explanation = &prediction["explanation"];
            for target_explanation in explanation.as_array().map_or(std::slice::from_ref(explanation), Vec::as_slice) {
                let predicted_value = as_number(
                    &prediction.get("values").unwrap_or(&prediction["probabilities"])
                        [target_explanation["of"].as_str().unwrap()],
                );
                let sum = as_number(&target_explanation["baseline"])
                    + target_explanation["contributions"].as_object().unwrap().values().map(as_number).sum::<f64>();
                assert!((sum - predicted_value).abs() < 1e-9 * predicted_value.max(1.0), "{prediction}");
            }
        }
    }
}

#[test]
fn requests_have_ids_and_per_route_metrics() {
    let service = Service::start_service_with_penguins();
    service.train_network("企鹅", json!({"epochs": 1}));
    service.predict_rows("企鹅", json!([create_penguin_row(), create_penguin_row()]));
    let id = |given: &str| {
        service.send_request("GET", "/jobs/none", &[("x-request-id", given)], "").headers["x-request-id"].clone()
    };
    assert_eq!(id("trace-1"), "trace-1");
    assert!(id("two words") != id("two words"));
    service.get_json("/health/live");
    let metrics = service.send_get("/metrics").to_text();
    for line in [
        r#"neurond_http_request_duration_seconds_count{method="GET",route="/jobs/{id}",status="404"} 3"#,
        r#"neurond_predicted_rows_total{network="企鹅",version="1"} 2"#,
        "neurond_models_loaded 1",
        "neurond_queue_depth 0",
    ] {
        assert!(metrics.lines().any(|other| other == line), "{line} is not in {metrics}");
    }
    service.send_delete("/networks/企鹅").expect_json(204);
    assert!(!service.send_get("/metrics").to_text().contains("企鹅"));
}

#[test]
fn json_log_includes_request_id_and_omits_token() {
    let service =
        Service::start_service_with_flags(&["--log-format", "json", "--log-level", "debug", "--token", "sesame"]);
    service.send_request("GET", "/jobs/none", &[("x-request-id", "mine"), ("authorization", "Bearer sesame")], "");
    crate::service::wait_until(|| service.read_log().contains("mine"));
    let line: Value =
        serde_json::from_str(service.read_log().lines().find(|line| line.contains("mine")).unwrap()).unwrap();
    assert_values_close(
        &line,
        &json!({"request_id": "mine", "path": "/jobs/none", "status": 404, "code": "unknown_job"}),
        0.0,
    );
    assert!(!service.read_log().contains("sesame"));
}

#[test]
fn cors_allows_only_configured_origins() {
    const ALLOW: &str = "access-control-allow-origin";
    let allowed_origin = ("origin", "https://app.example.test");
    assert!(
        !Service::start_default_service()
            .send_request("GET", "/networks", &[allowed_origin], "")
            .headers
            .contains_key(ALLOW)
    );
    let service = Service::start_service_with_flags(&["--cors-origins", allowed_origin.1, "--token", "t"]);
    let preflight = service.send_request(
        "OPTIONS",
        "/predict",
        &[
            allowed_origin,
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", "authorization"),
        ],
        "",
    );
    assert_eq!(
        (preflight.status, &preflight.headers["access-control-allow-headers"]),
        (200, &"authorization".parse().unwrap())
    );
    assert_eq!(service.send_request("GET", "/networks", &[allowed_origin], "").headers[ALLOW], allowed_origin.1);
    let create = |origin| {
        service.send_request(
            "POST",
            "/networks",
            &[("origin", origin), ("authorization", "Bearer t")],
            r#"{"name": "a"}"#,
        )
    };
    create(allowed_origin.1).expect_json(201);
    let response = create("https://other.example.test");
    assert!(response.status == 403 && !response.headers.contains_key(ALLOW));
}
