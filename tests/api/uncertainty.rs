//! Tests confidence intervals, prediction intervals and calibration.

use serde_json::{Value, json};

use crate::evaluation::build_identity_model;
use crate::service::{Service, as_number, assert_values_close, collect_field, merge_json};
use crate::tables::{SeededRng, generate_csv, generate_imbalanced_table, generate_seeded_csv};

/// Asserts that for every score, about 95% of the intervals from 300 samples contain the score of all samples.
fn assert_confidence_coverage(task: &str, header: &str, mut format_row: impl FnMut(&mut SeededRng) -> String) {
    let service = Service::start_default_service();
    service.post_json("/networks", json!({"name": "n"})).expect_json(201);
    service
        .post_json("/networks/n/versions", build_identity_model(task, header.matches("col").count()))
        .expect_json(201);
    let file = generate_csv(&format!("sample,{header}"), 300 * 200, |row, random| {
        format!("{},{}", row % 300, format_row(random))
    });
    service.upload_dataset("d", file);
    let evaluation =
        service.post_json("/networks/n/evaluate", json!({"dataset": "d", "by": "sample"})).expect_json(200);
    let samples = collect_field(&evaluation["groups"], "metrics");
    for name in evaluation["baseline"].as_object().unwrap().keys() {
        let contains_score = |sample: &&Value| {
            let [lower, upper] =
                ["lower", "upper"].map(|bound| as_number(&sample["confidence_intervals"][name][bound]));
            (lower..=upper).contains(&as_number(&evaluation[name]))
        };
        let coverage = samples.iter().filter(contains_score).count() as f64 / samples.len() as f64;
        assert!((0.9..=0.985).contains(&coverage), "{task} {name}: {coverage}");
    }
}

#[test]
fn confidence_intervals_have_nominal_coverage() {
    assert_confidence_coverage("classification", "col1,col2,target1", |random| {
        let logit = random.sample_normal();
        format!("0,{logit:.4},{}", u8::from(logit + random.sample_normal() > 0.5))
    });
    assert_confidence_coverage("classification", "col1,col2,col3,target1", |random| {
        let class = random.sample_index_below(3);
        let logits = [0, 1, 2].map(|other| format!("{:.4}", random.sample_normal() + f64::from(other == class)));
        format!("{},{class}", logits.join(","))
    });
    assert_confidence_coverage("multilabel", "col1,col2,target1,target2", |random| {
        let [a, b] = [0; 2].map(|_| random.sample_normal());
        let [first, second] = [a, b].map(|logit| u8::from(logit + random.sample_normal() > 0.0));
        format!("{a:.4},{b:.4},{first},{second}")
    });
    assert_confidence_coverage("regression", "col1,target1", |random| {
        let value = 2.0 * random.sample_normal();
        format!("{value:.4},{:.4}", value + random.sample_normal())
    });
}

#[test]
fn copies_do_not_narrow_confidence_intervals() {
    let service = Service::start_default_service();
    service.post_json("/networks", json!({"name": "n"})).expect_json(201);
    service.post_json("/networks/n/versions", build_identity_model("regression", 3)).expect_json(201);
    let file = generate_csv("col1,col2,col3,target1,target2,target3", 100, |_, random| random.sample_cells(6));
    let [single, repeated] = [0, 8].map(|copy_count| {
        let name = format!("d{copy_count}");
        service.upload_dataset(&name, file.clone() + &file.split_once('\n').unwrap().1.repeat(copy_count));
        service.post_json("/networks/n/evaluate", json!({"dataset": name})).expect_json(200)["confidence_intervals"]
            .take()
    });
    assert_values_close(&repeated, &single, 1e-9);
}

/// `y` depends on `a`, and its noise on the magnitude of `b`. `z` is positive, and often near 0.
fn generate_heteroscedastic_table(seed: u64, header: &str, row_count: usize) -> String {
    generate_seeded_csv(seed, header, row_count, |_, random| {
        let (a, b) = (random.sample_signed_unit(), random.sample_signed_unit());
        let y = 3.0 * a + (0.1 + b.abs()) * random.sample_normal();
        let features = if header.starts_with('a') { [a, b] } else { [b, a] };
        format!("{},{},{y:.4},{:.4}", features[0], features[1], y.max(0.0) + 0.001)
    })
}

#[test]
fn prediction_intervals_cover_new_rows_and_follow_the_noise() {
    let service = Service::start_default_service();
    service.upload_dataset("first", generate_heteroscedastic_table(1, "a,b,y,z", 4000));
    // The second version is reordered to the features of the first.
    service.upload_dataset("second", generate_heteroscedastic_table(2, "b,a,y,z", 8000));
    let file = generate_heteroscedastic_table(3, "a,b,y,z", 4000);
    for request in [
        json!({"dataset": "first", "members": 5}),
        json!({"dataset": "second", "hidden": [{"units": 16}], "epochs": 20}),
    ] {
        service.run_job("n", "train", merge_json(json!({"target": "y", "ignore": "z"}), request));
        for level in [0.5, 0.9] {
            let csv = service
                .send_request(
                    "POST",
                    &format!("/networks/n/predict?interval={level}"),
                    &[("accept", "text/csv")],
                    &file,
                )
                .to_text();
            assert!(csv.starts_with("a,b,y,z,prediction,lower,upper\n"));
            let rows: Vec<Vec<f64>> =
                csv.lines().skip(1).map(|line| line.split(',').map(|cell| cell.parse().unwrap()).collect()).collect();
            let average_rows = |noise: std::ops::Range<f64>, get_value: fn(&[f64]) -> f64| {
                let values: Vec<f64> =
                    rows.iter().filter(|row| noise.contains(&row[1].abs())).map(|row| get_value(row)).collect();
                values.iter().sum::<f64>() / values.len() as f64
            };
            for (noise, tolerance) in [(0.0..1.1, 0.03), (0.0..0.3, 0.07), (0.7..1.1, 0.07)] {
                let coverage = average_rows(noise.clone(), |row| f64::from((row[5]..=row[6]).contains(&row[2])));
                assert!((coverage - level).abs() < tolerance, "{level} {noise:?}: {coverage}");
            }
            let [narrow, wide] = [0.0..0.3, 0.7..1.1].map(|noise| average_rows(noise, |row| row[6] - row[5]));
            assert!(wide > 2.5 * narrow, "{narrow} {wide}");
        }
    }
}

#[test]
fn every_interface_gives_the_same_non_negative_interval() {
    let service = Service::start_default_service();
    service.upload_dataset("d", generate_heteroscedastic_table(1, "a,b,y,z", 1000));
    service.train_network(
        "n",
        json!({"dataset": "d", "target": ["y", "z"], "hidden": [], "optimizer": {"learning_rate": 0.02}}),
    );
    let predict =
        |path: &str, request: Value| service.post_json(path, request).expect_json(200)["predictions"][0].take();
    let expected = predict("/predict", json!({"interval": 0.9, "network": "n", "inputs": [-1, 0.5]}));
    assert_eq!(json!([expected["values"]["z"], expected["lower"]["z"]]), json!([0.0, 0.0]));
    assert!(
        as_number(&expected["lower"]["y"]) < -3.0
            && as_number(&expected["upper"]["y"]) < 0.0
            && as_number(&expected["upper"]["z"]) > 0.0
    );

    service.post_json("/networks/n/versions", service.get_json("/networks/n/weights")).expect_json(201);
    assert_eq!(predict("/networks/n@2/predict?interval=0.9", json!({"inputs": [-1, 0.5]})), expected);
    let score_file = |accept| {
        service.send_request("POST", "/networks/n/predict?interval=0.9", &[("accept", accept)], "a,b\n-1,0.5\n,\n0,0\n")
    };
    assert_eq!(score_file("application/json").expect_json(200)["predictions"][0], expected);
    let csv = score_file("text/csv").to_text();
    assert!(
        csv.starts_with("a,b,prediction_y,prediction_z,lower_y,lower_z,upper_y,upper_z,warnings\n")
            && csv.contains("\n,,,,,,,,no_prediction"),
        "{csv}"
    );
    let input = json!({"name": "input", "datatype": "FP32", "shape": [1, 2], "data": [-1, 0.5]});
    let outputs = service
        .post_json("/v2/models/n/infer", json!({"inputs": [input], "parameters": {"interval": 0.9}}))
        .expect_json(200)["outputs"]
        .take();
    for (index, name) in [(1, "lower"), (2, "upper")] {
        assert_values_close(
            &outputs[index],
            &json!({"name": name, "data": [expected[name]["y"], expected[name]["z"]]}),
            1e-5,
        );
    }
}

#[test]
fn unavailable_interval_is_rejected_with_its_cause() {
    let service = Service::start_service_with_penguins();
    service.train_network("classes", json!({"epochs": 1}));
    service.train_network("mass", json!({"target": "body_mass_g", "epochs": 1}));
    service.train_network("unsplit", json!({"target": "body_mass_g", "epochs": 1, "split": {"train": 1}}));
    let row = merge_json(crate::tables::create_penguin_row(), json!({"species": "Adelie"}));
    for (model, level, cause) in [
        ("classes", 0.9, "regression"),
        ("mass", 90.0, "below 1"),
        ("mass", 0.99, "99 validation rows"),
        ("unsplit", 0.9, "no validation rows"),
    ] {
        service
            .post_json("/predict", json!({"network": model, "inputs": row, "interval": level}))
            .assert_problem(422, cause);
    }
    let mut weights = service.get_json("/networks/mass/weights");
    weights["intervals"]["targets"][0]["scores"] = json!([]);
    service.post_json("/networks/mass/versions", weights).assert_problem(422, "intervals");
}

#[test]
fn class_weights_move_the_decision_and_keep_probabilities_calibrated() {
    let service = Service::start_default_service();
    service.upload_dataset("d", generate_imbalanced_table(5000));
    for network in [
        json!({"members": 3}),
        json!({"hidden": [{"units": 16}]}),
        json!({"hidden": [{"units": 16}], "output": "sigmoid"}),
    ] {
        let request = json!({"dataset": "d", "target": "y", "class_weight": "balanced", "split": {"train": 0.5, "validation": 0.2, "test": 0.3}});
        let test = service.run_job("n", "train", merge_json(request, network))["result"]["metrics"]["test"].take();
        assert!(
            as_number(&test["log_loss"]) < 0.85 * as_number(&test["baseline"]["log_loss"])
                && as_number(&test["recall"]) > 0.7,
            "{test}"
        );
        let bins = test["calibration"].as_array().unwrap();
        assert_eq!(bins.iter().map(|bin| as_number(&bin["rows"])).sum::<f64>(), 1500.0);
        bins.iter().for_each(|bin| assert_values_close(&bin["predicted"], &bin["observed"], 0.09));
        let prediction = service.predict_rows("n", json!([0.7, 0]))["predictions"][0].take();
        assert!(
            prediction["label"] == "sick" && as_number(&prediction["probabilities"]["sick"]) < 0.35,
            "{prediction}"
        );
    }
    assert!(service.send_get("/networks/n/plots/calibration").to_text().contains("observed frequency"));
}
