//! Tests hyperparameter sweeps, learning curves, cross-validation and the gradient check.

use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, collect_field, get_job_id, merge_json};
use crate::tables::generate_quadrants;

fn start_service_with_quadrants(row_count: usize) -> (Service, Value) {
    upload_quadrants(Service::start_default_service(), row_count)
}

fn upload_quadrants(service: Service, row_count: usize) -> (Service, Value) {
    service.upload_dataset("q", generate_quadrants(row_count, 0.05));
    (
        service,
        json!({"dataset": "q", "target": "y", "hidden": [{"units": 24}], "epochs": 40, "optimizer": {"learning_rate": 0.01}}),
    )
}

#[test]
fn sweep_publishes_trial_with_lowest_validation_loss() {
    let (service, request) = upload_quadrants(Service::start_local_service(&[]), 600);
    let job = service.run_job(
        "n",
        "sweep",
        merge_json(request, json!({"grid": {"l2": [0.1, 1000], "optimizer.learning_rate": [1e6, 0.01]}})),
    );
    let result = &job["result"];
    assert_eq!(
        collect_field(&result["trials"], "validation_loss").iter().map(Value::is_null).collect::<Vec<_>>(),
        [true, false, true, false]
    );
    assert_eq!((&result["best"], &result["version"]), (&result["trials"][1], &json!(1)));
    assert_eq!(result["best"]["validation_loss"], result["metrics"]["validation"]["loss"]);
    assert!(as_number(&result["trials"][3]["train_loss"]) > 0.65 && result["metrics"]["test"]["accuracy"].is_f64());
    assert_eq!(service.list_epochs(&job).iter().filter(|epoch| epoch["run"] == 3).count(), 40);
    service.train_network("alone", result["best"]["settings"].clone());
    assert_eq!(service.get_weights("alone"), service.get_weights("n"));
    assert_eq!(service.list_stored_files().iter().filter(|path| path.to_string_lossy().contains("/jobs/")).count(), 0);
}

#[test]
fn random_search_respects_ranges_and_is_reproducible() {
    let (service, request) = start_service_with_quadrants(200);
    let grid = json!({"hidden.0.units": {"min": 4, "max": 9}, "l2": {"min": 0.01, "max": 10, "log": true}});
    for search in [json!({"trials": 5, "grid": grid}), json!({"trials": 5})] {
        let job = service.run_job("n", "sweep", merge_json(request.clone(), search.clone()));
        let settings: Value = collect_field(&job["result"]["trials"], "settings").into();
        assert!(
            collect_field(&settings, "l2").windows(2).all(|pair| pair[0] != pair[1])
                && settings.as_array().unwrap().len() == 5
        );
        assert!(
            search.get("grid").is_none()
                || collect_field(&settings, "hidden")
                    .iter()
                    .all(|hidden| (4.0..=9.0).contains(&as_number(&hidden[0]["units"])))
        );
        assert_eq!(service.run_job("n", "sweep", job["settings"].clone())["result"]["trials"], job["result"]["trials"]);
    }
    for (grid, status, cause) in [
        (json!({"l3": [1]}), 422, "`l2`?"),
        (json!({"l2": [-1]}), 422, "grid.l2"),
        (json!({"l2": []}), 422, "list"),
        (json!({"target": ["a"]}), 422, "cannot vary"),
        (json!({"l2": vec![1; 40], "epochs": vec![1; 40]}), 413, "--max-runs"),
    ] {
        service
            .submit_job("n", "sweep", merge_json(request.clone(), json!({"grid": grid})))
            .assert_problem(status, cause);
    }
}

#[test]
fn learning_curve_losses_converge_with_more_rows() {
    let (service, request) = start_service_with_quadrants(1500);
    let job = service.run_job("n", "learning-curve", merge_json(request.clone(), json!({"repeats": 2})));
    let points = job["result"]["points"].as_array().unwrap();
    let loss_difference = |point: &Value| as_number(&point["validation_loss"]) - as_number(&point["train_loss"]);
    assert_eq!((points.len(), &points[7]["rows"], &job["settings"]["keep"]), (8, &json!(900), &json!("last")));
    assert!(loss_difference(&points[0]) > 0.5 && loss_difference(&points[7]) < 0.2, "{points:?}");
    assert_eq!(service.get_json("/networks/n")["versions"], json!([]));
    service.submit_job("n", "learning-curve", merge_json(request, json!({"sizes": [901]}))).assert_problem(422, "900");
}

#[test]
fn cross_validation_scores_every_row_once() {
    let (service, request) = start_service_with_quadrants(602);
    for keep in ["best", "last"] {
        let job =
            service.run_job("n", "cross-validate", merge_json(request.clone(), json!({"folds": 4, "keep": keep})));
        let result = &job["result"];
        assert_eq!(collect_field(&result["folds"], "rows"), [151, 151, 150, 150]);
        let accuracies: Vec<f64> = collect_field(&result["folds"], "accuracy").iter().map(as_number).collect();
        let mean = accuracies.iter().sum::<f64>() / 4.0;
        let deviation = (accuracies.iter().map(|accuracy| (accuracy - mean).powi(2)).sum::<f64>() / 4.0).sqrt();
        assert_values_close(result, &json!({"mean": {"accuracy": mean}, "deviation": {"accuracy": deviation}}), 1e-12);
        assert!(mean > 0.8);
        assert_eq!(service.run_job("n", "cross-validate", job["settings"].clone())["result"], *result);
    }
}

#[test]
fn sweep_cancels_and_resumes_after_kill() {
    let (mut service, request) = start_service_with_quadrants(600);
    let request = merge_json(request, json!({"epochs": 400, "grid": {"l2": [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]}}));
    let long_running_job =
        service.submit_job("n", "sweep", merge_json(request.clone(), json!({"epochs": 1_000_000}))).expect_json(202);
    service.stream_events(&long_running_job, &[]).next().unwrap();
    assert_eq!(
        service.post_json(&format!("/jobs/{}/cancel", get_job_id(&long_running_job)), json!(null)).expect_json(200)["state"],
        "cancelled"
    );

    let job = service.submit_job("n", "sweep", request.clone()).expect_json(202);
    service.stream_events(&job, &[]).find(|event| event.data["run"] == 3).unwrap();
    service.restart_process();
    assert_eq!(
        service.wait_for_job(&job)["result"]["trials"],
        service.run_job("unbroken", "sweep", request)["result"]["trials"]
    );
    let mut reported_epochs: Vec<_> = service
        .list_epochs(&job)
        .iter()
        .map(|epoch| (epoch["run"].as_u64().unwrap(), epoch["epoch"].as_u64().unwrap()))
        .collect();
    reported_epochs.sort_by_key(|&(run, _)| run);
    assert!(reported_epochs.into_iter().eq((0..8).flat_map(|run| (1..=400).map(move |epoch| (run, epoch)))));
}

#[test]
fn gradient_check_passes_with_dropout_l2_and_class_weights() {
    let service = Service::start_service_with_penguins();
    let hidden = json!([{"units": 12, "dropout": 0.3}, {"units": 5, "activation": "maxout"}]);
    let result = &service.run_job(
        "n",
        "gradient-check",
        json!({"hidden": hidden, "l2": 5, "class_weight": "balanced"}),
    )["result"];
    assert!(result["passed"] == true && as_number(&result["relative_error"]) < 1e-5, "{result}");
    assert!(collect_field(&result["layers"], "checked").iter().all(|checked| as_number(checked) > 10.0));
    // With `epsilon` 0.5, the finite difference is too coarse to match the gradient.
    assert_eq!(
        service.run_job("n", "gradient-check", json!({"hidden": [{"units": 4, "activation": "tanh"}], "epsilon": 0.5}))
            ["result"]["passed"],
        false
    );
}
