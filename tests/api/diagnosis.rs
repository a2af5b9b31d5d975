//! Training diagnosis: each failure mode is detected, and its advice lowers the validation loss.

use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, collect_field, merge_json};
use crate::tables::{XOR, generate_csv, generate_quadrants};

/// Asserts `verdict`, and that the advice with `code` is present and lowers the validation loss.
#[track_caller]
fn assert_diagnosis(noise: f64, request: Value, verdict: Option<&str>, code: &str) {
    let service = Service::start_default_service();
    service.upload_dataset("q", generate_quadrants(1000, noise));
    let job = service.train_network("n", merge_json(json!({"dataset": "q", "target": "y", "keep": "last"}), request));
    let diagnosis = &job["result"]["diagnosis"];
    assert!(verdict.is_none_or(|verdict| diagnosis["verdict"] == verdict), "{diagnosis}");
    let position = collect_field(&diagnosis["advice"], "code")
        .iter()
        .position(|advice_code| advice_code == code)
        .unwrap_or_else(|| panic!("{diagnosis}"));
    let next = service
        .train_network("n", merge_json(job["settings"].clone(), diagnosis["advice"][position]["settings"].clone()));
    let loss = |job: &Value| as_number(&job["result"]["metrics"]["validation"]["loss"]);
    assert!(loss(&next) < loss(&job), "{} is not below {}", loss(&next), loss(&job));
}

#[test]
fn large_network_overfits_noisy_rows() {
    for code in ["more_l2", "more_dropout"] {
        assert_diagnosis(
            0.2,
            json!({"hidden": [{"units": 128}, {"units": 128}], "epochs": 150}),
            Some("overfitting"),
            code,
        );
    }
}

#[test]
fn linear_or_heavily_regularized_network_underfits() {
    assert_diagnosis(0.0, json!({"hidden": []}), Some("underfitting"), "larger_network");
    assert_diagnosis(0.0, json!({"l2": 300}), Some("underfitting"), "less_l2");
}

#[test]
fn deep_sigmoid_network_has_vanishing_gradients() {
    assert_diagnosis(
        0.0,
        json!({"hidden": vec![json!({"units": 16, "activation": "sigmoid"}); 10], "epochs": 20}),
        None,
        "vanishing_gradients",
    );
}

#[test]
fn high_learning_rate_causes_dead_units_or_oscillation() {
    assert_diagnosis(
        0.0,
        json!({"hidden": [{"units": 32}, {"units": 32}], "optimizer": {"learning_rate": 0.5}}),
        None,
        "dead_units",
    );
    assert_diagnosis(
        0.1,
        json!({"hidden": [{"units": 32, "activation": "tanh"}], "batch_size": 64, "optimizer": {"kind": "sgd", "learning_rate": 10}}),
        None,
        "oscillating_loss",
    );
}

#[test]
fn converged_model_has_no_advice_unless_expected_loss_is_lower() {
    let service = Service::start_service_with_penguins();
    let diagnosis = |request: Value| service.train_network("n", request)["result"]["diagnosis"].take();
    let healthy = diagnosis(json!({}));
    assert_eq!((&healthy["verdict"], &healthy["advice"]), (&json!("good_fit"), &json!([])));
    assert_eq!(diagnosis(json!({"l2": 10, "expected_loss": 0.001}))["verdict"], "underfitting");
    assert_eq!(diagnosis(json!({"split": {"train": 1}}))["verdict"], "unknown");
}

#[test]
fn network_between_baseline_and_probe_underfits() {
    assert_diagnosis(
        0.0,
        json!({"hidden": [{"units": 2, "activation": "tanh"}], "optimizer": {"learning_rate": 0.01}}),
        Some("underfitting"),
        "larger_network",
    );
}

fn list_advice_codes(job: &Value) -> Vec<Value> {
    collect_field(&job["result"]["diagnosis"]["advice"], "code")
}

/// Computes the fraction of each ReLU layer's units that are 0 for all `rows`, from the exported `layers`.
fn compute_dead_fractions(layers: &Value, mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    let compute_fraction = |layer: &Value| {
        let (weights, bias): (Vec<Vec<f64>>, Vec<f64>) =
            serde_json::from_value(json!([layer["weights"], layer["bias"]])).unwrap();
        for row in &mut rows {
            let activate = |(weights, bias): (&Vec<f64>, &f64)| {
                (weights.iter().zip(&*row).map(|(w, x)| w * x).sum::<f64>() + bias).max(0.0)
            };
            *row = weights.iter().zip(&bias).map(activate).collect();
        }
        (0..bias.len()).filter(|&unit| rows.iter().all(|row| row[unit] == 0.0)).count() as f64 / bias.len() as f64
    };
    layers.as_array().unwrap().split_last().unwrap().1.iter().map(compute_fraction).collect()
}

#[test]
fn dead_units_are_measured_on_the_kept_weights() {
    let service = Service::start_default_service();
    // The classes are separable, so the gradients of active units also become 0.
    let mut rows = Vec::new();
    let file = generate_csv("a,b,c,y", 400, |row, random| {
        let values = [0; 3].map(|_| random.sample_signed_unit() + 2.0 * (row % 2) as f64 - 1.0);
        rows.push(values.to_vec());
        format!("{},{},{},{}", values[0], values[1], values[2], row % 2)
    });
    service.upload_dataset("d", file);
    for keep in ["last", "best"] {
        let request = json!({"dataset": "d", "target": "y", "hidden": [{"units": 32}, {"units": 32}], "epochs": 40, "keep": keep, "scaling": "none", "optimizer": {"learning_rate": 0.1}});
        let dead_units = service.train_network("n", request)["result"]["diagnosis"]["dead_units"].take();
        let expected = compute_dead_fractions(&service.get_weights("n")[0]["layers"], rows.clone());
        assert!(expected[1] > 0.0 && expected[1] < 1.0, "{expected:?}");
        assert_values_close(&dead_units, &json!(expected), 0.0);
    }
}

#[test]
fn vanishing_gradients_are_reported_from_one_measurement() {
    let service = Service::start_service_with_penguins();
    for depth in [5, 8] {
        let hidden = vec![json!({"units": 8, "activation": "sigmoid"}); depth];
        let job = service.train_network(
            "n",
            json!({"hidden": hidden, "epochs": 30, "optimizer": {"kind": "sgd", "learning_rate": 0.1}}),
        );
        let (diagnosis, codes) = (&job["result"]["diagnosis"], list_advice_codes(&job));
        assert!(codes[0] == "vanishing_gradients" && !codes.contains(&json!("larger_network")), "{diagnosis}");
        let [first, last] = [0, depth].map(|layer| as_number(&diagnosis["gradient_norms"][layer]));
        let expected = format!(
            "at epoch {}, their norm is {last:.1e} at the output and {first:.1e} in",
            diagnosis["gradient_epoch"]
        );
        assert!(diagnosis["advice"][0]["detail"].as_str().unwrap().contains(&expected), "{diagnosis}");
    }
}

#[test]
fn unscaled_inputs_saturate_sigmoid_units() {
    let service = Service::start_service_with_penguins();
    let job =
        service.train_network("n", json!({"hidden": [{"units": 16, "activation": "sigmoid"}], "scaling": "none"}));
    let (diagnosis, codes) = (&job["result"]["diagnosis"], list_advice_codes(&job));
    assert!(codes[0] == "saturated_units" && !codes.contains(&json!("larger_network")), "{diagnosis}");
    assert!(as_number(&diagnosis["saturated_units"][0]) > 0.9);
    let scaled =
        service.train_network("n", merge_json(job["settings"].clone(), diagnosis["advice"][0]["settings"].clone()));
    assert!(scaled["result"]["diagnosis"]["verdict"] == "good_fit" && list_advice_codes(&scaled).is_empty());
}

#[test]
fn training_loss_of_a_sweep_rises_with_l2() {
    let service = Service::start_default_service();
    service.upload_dataset("q", generate_quadrants(300, 0.2));
    let request = json!({"dataset": "q", "target": "y", "hidden": [{"units": 64}, {"units": 64}], "epochs": 150, "grid": {"l2": [0, 0.1, 1, 10]}});
    let trials = service.run_job("n", "sweep", request)["result"]["trials"].take();
    assert!(collect_field(&trials, "train_loss").iter().map(as_number).is_sorted(), "{trials}");
    assert!(as_number(&trials[0]["kept_epoch"]) < 50.0 && as_number(&trials[0]["train_loss"]) < 0.05);
}

#[test]
fn stuck_xor_is_a_local_minimum() {
    let service = Service::start_default_service();
    service.upload_dataset("xor", XOR);
    let train = |seed: u64| {
        let hidden = json!([{"units": 2, "activation": "sigmoid"}]);
        service.train_network("n", json!({"dataset": "xor", "hidden": hidden, "epochs": 2000, "seed": seed, "optimizer": {"kind": "sgd", "learning_rate": 0.5}}))
    };
    let (solved, stuck) = (train(0), train(2));
    assert!(solved["result"]["metrics"]["train"]["accuracy"] == 1.0 && list_advice_codes(&solved).is_empty());
    assert_eq!(stuck["result"]["diagnosis"]["verdict"], "underfitting");
    assert_eq!(list_advice_codes(&stuck)[..2], ["local_minimum", "larger_network"]);
}

#[test]
fn one_sigmoid_output_classifies_two_classes() {
    let service = Service::start_default_service();
    service.upload_dataset("xor", XOR);
    let layers = json!([{"weights": [[4, 4], [-4, -4]], "bias": [-2, 6]}, {"weights": [[6, 6]], "bias": [-9]}]);
    let request = json!({"dataset": "xor", "hidden": [{"units": 2, "activation": "sigmoid"}], "init": {"kind": "given", "layers": layers}, "loss": "squared_error", "epochs": 1, "batch_size": "full", "optimizer": {"kind": "sgd", "learning_rate": 0.5}});
    let job = service.train_network("n", request.clone());
    // The same weights as a regression have one sigmoid output by definition.
    let regression = service
        .train_network("reference", merge_json(request.clone(), json!({"task": "regression", "output": "sigmoid"})));
    assert_eq!(service.get_weights("n"), service.get_weights("reference"));
    let expected = json!({"accuracy": 1, "loss": regression["result"]["metrics"]["train"]["loss"]});
    assert_values_close(&job["result"]["metrics"]["train"], &expected, 1e-12);
    service.post_json("/networks/n/versions", service.get_json("/networks/n/weights")).expect_json(201);
    let output = service.predict_value("reference", json!([0, 1]));
    let expected = json!({"label": "1", "probabilities": {"0": 1.0 - output, "1": output}});
    assert_values_close(&service.predict_rows("n", json!([0, 1]))["predictions"][0], &expected, 1e-9);
    assert_eq!(
        service.run_job("n", "gradient-check", json!({"dataset": "xor", "from": "n"}))["result"]["passed"],
        true
    );
    service
        .submit_job("n", "train", merge_json(request, json!({"output": "softmax"})))
        .assert_problem(422, "set `output` to sigmoid");
}

#[test]
fn model_below_the_baseline_is_never_a_good_fit() {
    let service = Service::start_default_service();
    service.upload_dataset("q", generate_quadrants(400, 0.5));
    let job = service
        .train_network("n", json!({"dataset": "q", "target": "y", "epochs": 5, "expected_loss": 1, "keep": "last"}));
    let validation = &job["result"]["metrics"]["validation"];
    assert!(as_number(&validation["log_loss"]) > as_number(&validation["baseline"]["log_loss"]));
    assert_eq!(job["result"]["diagnosis"]["verdict"], "underfitting");
}
