//! Tests that no reported score benefits from rows that trained or selected the model.

use serde_json::{Value, json};

use crate::service::{Service, as_number, collect_field, find_warning, merge_json};
use crate::tables::{SeededRng, format_day, generate_csv, generate_seeded_csv};

const NOISE_HEADER: &str = "a,b,c,d,e,y";

/// Generates `row_count` rows of five random features and a random label.
fn generate_noise_rows(seed: u64, row_count: usize) -> Vec<String> {
    let mut random = SeededRng::new(seed);
    (0..row_count).map(|_| format!("{},{}", random.sample_cells(5), random.sample_item(&["p", "q"]))).collect()
}

fn join_rows(rows: &[String]) -> String {
    format!("{NOISE_HEADER}\n{}\n", rows.join("\n"))
}

/// Generates 6 similar rows for each of 60 patients, whose labels are random.
fn generate_patients(seed: u64) -> String {
    let (mut center, mut label) = ([0.0; 5], "");
    generate_seeded_csv(seed, &format!("patient,{NOISE_HEADER}"), 360, |row, random| {
        if row % 6 == 0 {
            (center, label) = (std::array::from_fn(|_| random.sample_signed_unit()), random.sample_item(&["p", "q"]));
        }
        let cells = center.map(|value| format!("{:.4}", value + 0.03 * random.sample_signed_unit()));
        format!("P{},{},{label}", row / 6, cells.join(","))
    })
}

/// Returns the settings of a network that memorizes its training rows.
fn create_memorizing_request(dataset: &str) -> Value {
    json!({"dataset": dataset, "target": "y", "hidden": [{"units": 64}], "epochs": 150, "keep": "last", "optimizer": {"learning_rate": 0.02}})
}

/// Asserts that the mean held-out accuracy over six seeded tables is near 0.5, for each kind of job.
fn assert_no_job_beats_chance(split: Value, generate_table: impl Fn(u64) -> String) {
    const SEED_COUNT: u64 = 6;
    let service = Service::start_default_service();
    (0..SEED_COUNT).for_each(|seed| drop(service.upload_dataset(&format!("d{seed}"), generate_table(seed))));
    let explicit = create_memorizing_request("");
    for (route, request, pointer) in [
        ("train", json!({"members": 3}), "/metrics/validation"),
        ("train", explicit.clone(), "/metrics/test"),
        ("sweep", json!({"members": 2, "trials": 3}), "/metrics/validation"),
        ("sweep", merge_json(explicit.clone(), json!({"grid": {"l2": [0, 0.1]}})), "/metrics/test"),
        ("cross-validate", merge_json(explicit, json!({"folds": 3})), "/mean"),
    ] {
        let measure_accuracy = |seed: u64| {
            let overrides = json!({"dataset": format!("d{seed}"), "target": "y", "split": split});
            let job = service.run_job(&format!("n{seed}"), route, merge_json(request.clone(), overrides));
            as_number(&job["result"].pointer(pointer).unwrap()["accuracy"])
        };
        let accuracy = (0..SEED_COUNT).map(measure_accuracy).sum::<f64>() / SEED_COUNT as f64;
        assert!(accuracy < 0.63, "{route} {request}: {accuracy}");
    }
}

#[test]
fn copies_with_unique_ids_score_at_chance() {
    assert_no_job_beats_chance(json!(null), |seed| {
        let rows = generate_noise_rows(seed, 100);
        generate_csv(&format!("id,{NOISE_HEADER}"), 300, |row, _| format!("{},{}", 1000 + 7 * row, rows[row * 7 % 100]))
    });
}

#[test]
fn row_counter_of_sorted_classes_scores_at_chance() {
    assert_no_job_beats_chance(json!(null), |seed| {
        generate_seeded_csv(seed, &format!("id,{NOISE_HEADER}"), 200, |row, random| {
            format!("{},{},{}", row + 1, random.sample_cells(5), ["p", "q"][row / 100])
        })
    });
}

#[test]
fn groups_with_random_labels_score_at_chance() {
    assert_no_job_beats_chance(json!({"by": {"group": "patient"}}), generate_patients);
}

#[test]
fn periods_with_random_labels_score_at_chance() {
    assert_no_job_beats_chance(json!(null), |seed| {
        let (mut center, mut label) = (String::new(), "");
        generate_seeded_csv(seed, &format!("day,{NOISE_HEADER}"), 400, |row, random| {
            if row % 4 == 0 {
                (center, label) = (random.sample_cells(5), random.sample_item(&["p", "q"]));
            }
            format!("{},{center},{label}", format_day(row))
        })
    });
}

#[test]
fn automatic_sweep_on_few_rows_reports_no_selection_gain() {
    let service = Service::start_default_service();
    let measure_scores = |seed: u64| {
        let name = format!("d{seed}");
        service.upload_dataset(&name, join_rows(&generate_noise_rows(seed, 60)));
        let job = service.run_job(&name, "sweep", json!({"dataset": name, "target": "y", "trials": 12, "members": 3}));
        let (result, evaluation) =
            (&job["result"], service.post_json(&format!("/networks/{name}/evaluate"), json!({})).expect_json(200));
        assert_eq!(evaluation["loss"], result["metrics"]["validation"]["loss"]);
        [&evaluation["accuracy"], &evaluation["loss"], &result["best"]["validation_loss"]].map(as_number)
    };
    let scores: Vec<[f64; 3]> = (0..6).map(measure_scores).collect();
    let [accuracy, loss, best_trial_loss] =
        [0, 1, 2].map(|index| scores.iter().map(|scores| scores[index]).sum::<f64>() / 6.0);
    assert!(accuracy < 0.58 && loss > best_trial_loss, "{scores:?}");
}

#[test]
fn combinations_that_repeat_by_coincidence_are_not_copies() {
    let service = Service::start_default_service();
    let generate_xor = |seed| {
        generate_seeded_csv(seed, "a,b,y", 200, |_, random| {
            let [a, b] = [0; 2].map(|_| random.sample_index_below(2));
            format!("{a},{b},{}", a ^ b)
        })
    };
    service.upload_dataset("d", generate_xor(1));
    assert_eq!(
        service.train_network("n", create_memorizing_request("d"))["result"]["metrics"]["test"]["accuracy"],
        1.0
    );
    for (name, seed, excluded_count) in [("copy", 1, 120), ("new", 2, 0)] {
        service.upload_dataset(name, generate_xor(seed));
        let evaluation = service.post_json("/networks/n/evaluate", json!({"dataset": name})).expect_json(200);
        assert_eq!(evaluation["excluded_rows"], excluded_count);
    }
}

#[test]
fn regression_drops_a_counter_only_if_it_is_not_a_quantity() {
    let service = Service::start_default_service();
    let mut sorted_target = 0.0;
    service.upload_dataset(
        "d",
        generate_csv("n,x,sorted,trend", 100, |row, random| {
            sorted_target += random.sample_signed_unit().powi(2);
            format!("{row},{},{sorted_target:.5},{}.5", random.sample_signed_unit(), 2 * row)
        }),
    );
    for (target, other, expected_column) in [("sorted", "trend", json!("n")), ("trend", "sorted", json!(null))] {
        let job =
            service.train_network(target, json!({"dataset": "d", "target": target, "ignore": other, "epochs": 1}));
        assert_eq!(find_warning(&job, "row_counter")["column"], expected_column);
    }
    service.upload_dataset("ids", generate_csv("id,y", 100, |row, _| format!("{row},{}", row / 50)));
    service.submit_job("n", "train", json!({"dataset": "ids", "target": "y"})).assert_problem(422, "no_features");
}

#[test]
fn fine_tuning_inherits_the_group_split_and_its_trained_groups() {
    let service = Service::start_default_service();
    let file = generate_patients(1);
    let select_rows =
        |parity: usize| file.lines().enumerate().filter(move |(line, _)| *line == 0 || line % 2 == parity);
    for (name, parity) in [("first", 0), ("second", 1)] {
        service.upload_dataset(name, select_rows(parity).map(|(_, line)| line).collect::<Vec<_>>().join("\n"));
    }
    service.train_network(
        "n",
        merge_json(create_memorizing_request("first"), json!({"split": {"by": {"group": "patient"}}})),
    );
    let list_parts = |model: &str| {
        let csv = service.send_get(&format!("/networks/{model}/held-out")).to_text();
        csv.lines().skip(1).map(|line| line.split(',').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    // Both datasets have the same patient at each row index, and no rows in common.
    for dataset in ["first", "second"] {
        let job =
            service.train_network("n", json!({"dataset": dataset, "from": "n@1", "epochs": 1, "split": {"seed": 1}}));
        assert_eq!(job["settings"]["split"]["by"], json!({"group": "patient"}));
        assert!(
            list_parts("n@1").iter().zip(list_parts("n")).all(|(before, after)| before != "train" || after == "train")
        );
        assert!(as_number(&job["result"]["metrics"]["test"]["accuracy"]) < 0.85);
    }
}

#[test]
fn trained_rows_stay_excluded_after_their_dataset_and_version_are_deleted() {
    let service = Service::start_default_service();
    let rows = generate_noise_rows(1, 500);
    service.upload_dataset("original", join_rows(&rows[..300]));
    service.upload_dataset("other", join_rows(&rows[300..]));
    service.upload_dataset("copy", join_rows(&rows[..300].iter().rev().cloned().collect::<Vec<_>>()));
    service.train_network("n", create_memorizing_request("original"));
    service.send_delete("/datasets/original").expect_json(204);
    let tuned = service.train_network("tuned", json!({"dataset": "copy", "from": "n@1", "epochs": 1, "seed": 3}));
    assert!(
        as_number(&tuned["result"]["metrics"]["test"]["accuracy"]) < 0.65 && tuned["warnings"] == json!([]),
        "{tuned}"
    );

    service.train_network("n", json!({"dataset": "other", "from": "n@1", "epochs": 1}));
    for model in ["n@1", "n@2"] {
        let evaluation =
            service.post_json(&format!("/networks/{model}/evaluate"), json!({"dataset": "copy"})).expect_json(200);
        assert_eq!(
            json!([evaluation["rows"], evaluation["excluded_rows"], evaluation["method"]]),
            json!([120, 180, "held_out"])
        );
        assert!(as_number(&evaluation["accuracy"]) < 0.62 && !find_warning(&evaluation, "trained_rows").is_null());
        service.send_delete("/networks/n/versions/1");
    }
}

#[test]
fn copy_of_training_table_gets_out_of_fold_scores() {
    let service = Service::start_default_service();
    let file = join_rows(&generate_noise_rows(1, 200));
    service.upload_dataset("d", &file);
    service.upload_dataset("copy", &file);
    let job = service.run_job("n", "train", json!({"dataset": "d", "target": "y", "members": 5, "keep": "last"}));
    let evaluation = service.post_json("/networks/n/evaluate", json!({"dataset": "copy"})).expect_json(200);
    let metrics = &job["result"]["metrics"];
    assert_eq!(
        (&evaluation["method"], &evaluation["log_loss"]),
        (&json!("out_of_fold"), &metrics["validation"]["log_loss"])
    );
    assert!(as_number(&metrics["train"]["accuracy"]) > 0.8 && as_number(&evaluation["accuracy"]) < 0.6);

    service.post_json("/networks/n/versions", service.get_json("/networks/n/weights")).expect_json(201);
    let imported = service.post_json("/networks/n/evaluate", json!({"dataset": "copy"})).expect_json(200);
    assert_eq!(collect_field(&imported["warnings"], "code"), ["overlap_unchecked"]);
}

#[test]
fn repeated_subjects_get_a_score_on_new_groups() {
    let service = Service::start_default_service();
    service.upload_dataset("d", generate_patients(1));
    for (route, request) in [
        ("train", json!({"members": 3})),
        ("train", json!({"hidden": [{"units": 64}], "ignore": "patient", "optimizer": {"learning_rate": 0.02}})),
        ("sweep", json!({"members": 3, "trials": 2})),
    ] {
        let job = service.run_job("n", route, merge_json(json!({"dataset": "d", "target": "y"}), request));
        let (metrics, diagnosis) = (&job["result"]["metrics"], &job["result"]["diagnosis"]);
        assert_eq!(json!([metrics["new_groups"]["column"], diagnosis["verdict"]]), json!(["patient", "overfitting"]));
        assert!(as_number(&metrics["validation"]["accuracy"]) > 0.9, "{metrics}");
        assert!(as_number(&metrics["new_groups"]["confidence_intervals"]["accuracy"]["lower"]) < 0.55, "{metrics}");
        let advised = service.run_job(
            "n",
            route,
            merge_json(job["settings"].clone(), diagnosis["advice"][0]["settings"].clone()),
        );
        assert!(
            advised["settings"]["split"]["by"]["group"] == "patient"
                && advised["result"]["metrics"]["new_groups"].is_null()
        );
    }
    let job = service.run_job("n", "cross-validate", merge_json(create_memorizing_request("d"), json!({"folds": 2})));
    assert!(
        as_number(&job["result"]["new_groups"]["accuracy"]) < 0.8
            && as_number(&job["result"]["mean"]["accuracy"]) > 0.9
    );
    let curve =
        service.run_job("n", "learning-curve", merge_json(create_memorizing_request("d"), json!({"sizes": [216]})));
    assert_eq!(curve["result"]["diagnosis"]["advice"][0]["code"], "split_by_group");
}

#[test]
fn quantities_and_unrelated_ids_are_not_subjects() {
    let service = Service::start_default_service();
    service.upload_dataset(
        "d",
        generate_csv("age,customer_id,code,x,y,z", 1200, |_, random| {
            let [age, customer, code] = [60, 100, 40].map(|end| random.sample_index_below(end));
            let [y, z] = [age as f64 / 10.0, (code * 7919 % 13) as f64].map(|mean| mean + random.sample_signed_unit());
            format!("{age},{customer},{code},{},{y:.4},{z:.4}", random.sample_signed_unit())
        }),
    );
    for (target, other, expected_column) in [("y", "z", json!(null)), ("z", "y", json!("code"))] {
        let job =
            service.train_network(target, json!({"dataset": "d", "target": target, "ignore": other, "epochs": 1}));
        assert_eq!(job["result"]["metrics"]["new_groups"]["column"], expected_column);
    }
}

#[test]
fn copies_stay_together_despite_imperfect_ids_timestamps_and_coarse_features() {
    let service = Service::start_default_service();
    let rows = generate_noise_rows(1, 150);
    let generate_copies = |column: &str, format_cell: &dyn Fn(usize) -> String| {
        generate_csv(&format!("{column},{NOISE_HEADER}"), 450, |row, _| {
            format!("{},{}", format_cell(row), rows[row % 150])
        })
    };
    let coarse = generate_csv("a,b,c,d,e,f,g,y", 100, |_, random| {
        [0; 8].map(|_| random.sample_index_below(2).to_string()).join(",")
    });
    let sorted = generate_csv(&format!("id,{NOISE_HEADER}"), 200, |row, random| {
        format!("{row},{},{}", random.sample_cells(5), row / 100)
    });
    let replicate = |file: &str| format!("{file}{}", file.split_once('\n').unwrap().1.repeat(2));
    for (name, file) in [
        ("defects", generate_copies("id", &|row| if row == 5 { String::new() } else { row.max(1).to_string() })),
        ("timestamps", generate_copies("created_at", &|row| format_day(row * 200 % 457))),
        ("references", generate_copies("reference", &|row| (row * 7919 % 100_003).to_string())),
        ("coarse", replicate(&coarse)),
        ("sorted", replicate(&sorted)),
    ] {
        service.upload_dataset(name, file);
        let job = service.run_job(name, "cross-validate", create_memorizing_request(name));
        assert!(as_number(&job["result"]["mean"]["accuracy"]) < 0.62, "{name}: {}", job["result"]["mean"]);
    }
}

#[test]
fn trained_rows_are_recognized_after_another_export() {
    let service = Service::start_default_service();
    let generate_export = |format_row: fn(f64, f64, &str) -> String| {
        generate_csv("a,b,g,y", 200, |_, random| {
            let [a, b] = [0; 2].map(|_| random.sample_signed_unit() / 3.0);
            format_row(a, b, random.sample_item(&["north", "south"]))
        })
    };
    service.upload_dataset("d", generate_export(|a, b, label| format!("{a},{b},{label},{}", a * b)));
    service.upload_dataset(
        "export",
        generate_export(|a, b, label| format!("{},{b:.15},{},{:.3}", a as f32, label.to_uppercase(), a * b)),
    );
    service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
    assert_eq!(
        service.post_json("/networks/n/evaluate", json!({"dataset": "export"})).expect_json(200)["excluded_rows"],
        120
    );
}

#[test]
fn subset_of_a_table_with_one_feature_is_recognized() {
    let service = Service::start_default_service();
    let generate_table =
        |row_count| generate_csv("x,y", row_count, |row, random| format!("{row}.25,{}", random.sample_cells(1)));
    service.upload_dataset("d", generate_table(200));
    service.upload_dataset("subset", generate_table(150));
    service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
    let trained_count = service
        .send_get("/networks/n/held-out")
        .to_text()
        .lines()
        .take(151)
        .filter(|line| line.contains(",train,"))
        .count();
    assert_eq!(
        service.post_json("/networks/n/evaluate", json!({"dataset": "subset"})).expect_json(200)["excluded_rows"],
        trained_count
    );
}
