//! Tests the choice of a time split, the score on later dates, and refitting.

use serde_json::{Value, json};

use crate::service::{Service, as_number, assert_values_close, find_warning, merge_json};
use crate::tables::{SeededRng, format_day, generate_csv};

#[test]
fn only_rows_in_time_order_get_a_time_split() {
    let service = Service::start_default_service();
    let mut visit_counts = [0; 40];
    type DayGenerator<'a> = Box<dyn FnMut(usize, &mut SeededRng) -> (usize, Option<usize>) + 'a>;
    // Each generator returns a row's shop and day index.
    let cases: [(&str, &str, bool, DayGenerator); 8] = [
        ("ascending", "day", true, Box::new(|row, _| (row % 3, Some(row / 3)))),
        ("descending", "day", true, Box::new(|row, _| (0, Some(300 - row)))),
        ("by-shop", "day", true, Box::new(|row, _| (row / 4, Some(row / 4 * 37 % 100 + row % 4 * 30)))),
        (
            "interleaved",
            "day",
            true,
            Box::new(|_, random| {
                let shop = random.sample_index_below(40);
                visit_counts[shop] += 1;
                (shop, Some(shop * 37 % 100 + visit_counts[shop]))
            }),
        ),
        ("missing", "day", true, Box::new(|row, _| (0, (row % 50 != 7).then_some(row)))),
        ("shuffled", "day", false, Box::new(|row, random| (row % 3, Some(random.sample_index_below(300))))),
        ("attribute", "opened", false, Box::new(|row, _| (row / 4, Some(row / 4 * 37 % 100)))),
        ("sorted-births", "birth_date", false, Box::new(|row, _| (0, Some(row)))),
    ];
    for (name, column, is_ordered, mut generate_day) in cases {
        let file = generate_csv(&format!("shop,{column},x,y"), 240, |row, random| {
            let (shop, day) = generate_day(row, random);
            format!("s{shop},{},{}", day.map(format_day).unwrap_or_default(), random.sample_cells(2))
        });
        service.upload_dataset(name, file);
        let job = service.train_network(name, json!({"dataset": name, "target": "y", "epochs": 1}));
        let expected_split = if is_ordered { json!({"time": column}) } else { json!("random") };
        assert_eq!(job["settings"]["split"]["by"], expected_split, "{name}");
        assert_eq!(!find_warning(&job, "time_split").is_null(), is_ordered);
        assert_eq!(service.train_network(name, job["settings"].clone())["result"]["metrics"], job["result"]["metrics"]);
    }
}

/// Uploads 600 days. `y` equals `x` plus a level, which rises by 5 for the last 100 days.
fn upload_level_shift(service: &Service) -> Value {
    service.upload_dataset(
        "d",
        generate_csv("day,x,y", 600, |row, random| {
            let x = random.sample_signed_unit();
            format!(
                "{},{x},{:.4}",
                format_day(row),
                x + 5.0 * f64::from(row >= 500) + 0.1 * random.sample_signed_unit()
            )
        }),
    );
    json!({"dataset": "d", "target": "y", "members": 3})
}

#[test]
fn requested_random_split_is_obeyed_and_scored_on_later_dates() {
    let service = Service::start_default_service();
    let job =
        service.run_job("n", "train", merge_json(upload_level_shift(&service), json!({"split": {"by": "random"}})));
    let (metrics, diagnosis) = (&job["result"]["metrics"], &job["result"]["diagnosis"]);
    assert_eq!(
        json!([metrics["validation"]["method"], metrics["later_dates"]["column"], metrics["later_dates"]["rows"]]),
        json!(["out_of_fold", "day", 120])
    );
    assert!(as_number(&metrics["later_dates"]["rmse"]) > 4.0 && as_number(&metrics["validation"]["rmse"]) < 1.0);
    assert!(diagnosis["verdict"] == "overfitting" && !find_warning(&job, "time_ordered").is_null());
    let advised =
        service.run_job("n", "train", merge_json(job["settings"].clone(), diagnosis["advice"][0]["settings"].clone()));
    assert_eq!(advised["result"]["metrics"]["validation"]["rows"], 120);
}

#[test]
fn refit_learns_the_latest_rows_without_changing_their_score() {
    let service = Service::start_default_service();
    let request =
        merge_json(upload_level_shift(&service), json!({"epochs": 60, "keep": "last", "split": {"validation": 0.2}}));
    let explicit = json!({"hidden": [{"units": 32}], "members": null, "optimizer": {"learning_rate": 0.02}, "split": {"train": 0.8, "validation": 0.2}});
    for (route, overrides) in
        [("train", json!({})), ("train", explicit), ("sweep", json!({"grid": {"members": [3, 2]}}))]
    {
        let [(plain, stale), (refitted, latest)] = [false, true].map(|refit| {
            let job = service.run_job(
                "n",
                route,
                merge_json(merge_json(request.clone(), overrides.clone()), json!({"refit": refit})),
            );
            (job, service.predict_value("n", json!({"day": format_day(590), "x": 0})))
        });
        assert!(stale.abs() < 1.5 && (latest - 5.0).abs() < 1.0, "{stale} {latest}");
        let validation = &refitted["result"]["metrics"]["validation"];
        assert!(as_number(&validation["rmse"]) > 3.0 && *validation == plain["result"]["metrics"]["validation"]);
        assert_values_close(&service.post_json("/networks/n/evaluate", json!({})).expect_json(200), validation, 0.0);
        assert!(!find_warning(&service.get_json("/networks/n/importance"), "trained_rows").is_null());
    }
    let job = service.run_job("n", "train", merge_json(request, json!({"split": null})));
    assert_eq!(json!([job["settings"]["refit"], job["result"]["metrics"]["validation"]["rows"]]), json!([true, 180]));
}

#[test]
fn refit_never_trains_on_test_rows() {
    let service = Service::start_default_service();
    let request = merge_json(upload_level_shift(&service), json!({"split": {"test": 0.2}}));
    let job = service.run_job("n", "train", request);
    assert!(job["runs"] == 6 && as_number(&job["result"]["metrics"]["test"]["rmse"]) > 4.0, "{job}");
}

#[test]
fn job_killed_during_refit_gives_the_same_weights() {
    let mut service = Service::start_default_service();
    let request = merge_json(upload_level_shift(&service), json!({"epochs": 300, "keep": "last"}));
    let job = service.submit_job("n", "train", request.clone()).expect_json(202);
    service.stream_events(&job, &[]).find(|event| event.data["run"] == 3).unwrap();
    service.restart_process();
    assert_eq!(service.wait_for_job(&job)["result"], service.run_job("unbroken", "train", request)["result"]);
    assert_eq!(service.get_weights("n"), service.get_weights("unbroken"));
}

#[test]
fn automatic_network_learns_an_annual_peak_from_earlier_years() {
    let service = Service::start_default_service();
    // Four shops have weekly rows for almost three years, and their sales double in the last two weeks of December.
    let file = generate_csv("shop,week,y", 4 * 140, |row, random| {
        let (week, shop) = (row / 4, row % 4);
        let sales = (10 + 5 * shop) as f64 * if week % 48 >= 46 { 2.0 } else { 1.0 };
        format!("s{shop},{},{:.3}", format_day(week * 7), sales + random.sample_signed_unit())
    });
    service.upload_dataset("d", file);
    service.run_job("n", "train", json!({"dataset": "d", "target": "y"}));
    for (week, expected) in [(140, 20.0), (142, 40.0), (146, 20.0)] {
        assert_values_close(
            &service.predict_value("n", json!(["s2", format_day(week * 7)])).into(),
            &json!(expected),
            6.0,
        );
    }
}

#[test]
fn shifted_class_frequency_does_not_bias_the_temperature() {
    let service = Service::start_default_service();
    // The logit is 2 x − 1, and 2 lower in the validation period.
    let file = generate_csv("day,x,y", 6000, |row, random| {
        let x = random.sample_signed_unit();
        let logit = 2.0 * x - 1.0 - 2.0 * f64::from(row >= 4200);
        format!("{},{x},{}", format_day(row / 10), random.sample_signed_unit().abs() < 1.0 / (1.0 + (-logit).exp()))
    });
    service.upload_dataset("d", file);
    service.run_job(
        "n",
        "train",
        json!({"dataset": "d", "target": "y", "ignore": "day", "members": 2, "keep": "last", "epochs": 10}),
    );
    assert_values_close(&service.get_json("/networks/n/weights")["temperature"], &json!(1), 0.25);
}
