//! Tests that upload parsing preserves distinct cell values, and that training rejects an ambiguous column.

use serde_json::{Value, json};

use crate::reading::parse_upload;
use crate::service::{Service, as_number, collect_field, find_warning};
use crate::tables::{generate_csv, load_misread_fixture};

/// A function that generates the cell text for a row.
type CreateCell<T> = fn(usize) -> T;

/// Returns the values that are parsed from a column `name` with `cells`, which are separated by `|`.
fn read_cells(service: &Service, name: &str, cells: &str) -> Value {
    let rows: String = cells.split('|').map(|cell| format!("\"{cell}\",7.5\n")).collect();
    collect_field(&parse_upload(service, "header=true", format!("{name},other\n{rows}"))["rows"], name).into()
}

#[test]
fn upload_parses_common_notations() {
    let service = Service::start_default_service();
    for (name, cells, expected) in [
        ("x", "$56.7M|$604K|$1.2bn|$12", json!([56_700_000, 604_000, 1_200_000_000, 12])),
        ("x", "1.2K|3M|450", json!([1200, 3_000_000, 450])),
        ("x", "39.1 mm|40 mm|n/a", json!([39.1, 40, null])),
        ("x", "21.5°C|-3.0°C", json!([21.5, -3])),
        ("x", "04:53:31|9:05|1:30 PM|36:00:00", json!([17_611, 32_700, 48_600, 129_600])),
        ("x", "1 days 02:00:00|P1DT1H|0 days 00:00:01.5", json!([93_600, 90_000, 1.5])),
        (
            "x",
            "Jan 2023|2023-02|03/2023|2023年4月|2023Q3",
            json!(["2023-01-01", "2023-02-01", "2023-03-01", "2023-04-01", "2023-07-01"]),
        ),
        ("x", "<0.5|2.25|>= 8|≤1", json!([0.5, 2.25, 8, 1])),
        ("x", "2020-04-25|9999-12-31|0001-01-01|0000-00-00", json!(["2020-04-25", null, null, null])),
        ("x", "3/14/55|7/2/62|1/20/90", json!(["1955-03-14", "1962-07-02", "1990-01-20"])),
        ("x", "3/14/98|7/2/12|1/20/45", json!(["1998-03-14", "2012-07-02", "2045-01-20"])),
        ("orderdate", "45000|44927", json!(["2023-03-15", "2023-01-01"])),
        ("x", "Up|Down|UP|Up|DOWN|Down", json!(["Up", "Down", "Up", "Up", "Down", "Down"])),
        ("x", "20220131|20220201", json!(["2022-01-31", "2022-02-01"])),
        ("created_at", "1704067200|1704070801", json!(["2024-01-01", "2024-01-01T01:00:01"])),
        ("ts", "1704067200000000000|1704070800500000000", json!(["2024-01-01", "2024-01-01T01:00:00.5"])),
        ("phone", "2125551234|2125559876", json!([2_125_551_234u64, 2_125_559_876u64])),
        ("x", "1e5|2.5E3|1E+05", json!([100_000, 2500, 100_000])),
    ] {
        assert_eq!(read_cells(&service, name, cells), expected, "{cells}");
    }
}

#[test]
fn labels_preserve_original_text() {
    let service = Service::start_default_service();
    for (name, cells) in [
        ("x", "1E5|10E4|12E3"),
        ("x", "2008-09|2009-10|2010-11|2011-12"),
        ("x", "<=50K|>50K"),
        ("x", "<5|>5"),
        ("x", "1|2|>2"),
        ("x", "None|1|2|None|1|2"),
        ("x", "3G|4G|5G"),
        ("x", "AA|Aa|aa"),
        ("x", "a|A|b"),
        ("x", "mW|MW|kW"),
        ("x", "Co|CO|Fe"),
        ("x", "70:30|60:40|50:50"),
        ("version", "3.1|3.10|3.9"),
    ] {
        assert_eq!(read_cells(&service, name, cells), json!(cells.split('|').collect::<Vec<_>>()));
    }
    assert_eq!(read_cells(&service, "price", "3.1|3.10"), json!([3.1, 3.1]));
}

#[test]
fn fixtures_parse_to_expected_values() {
    let service = Service::start_default_service();
    for (name, column, expected) in [
        ("versions.jsonl", "ver", json!(["3.1", "3.10", "3.9"])),
        ("versions-pq.parquet", "ver", json!(["3.1", "3.10", "3.9"])),
        ("part-codes.csv", "part", json!(["1E5", "10E4", "12E3"])),
        ("duration-ns.parquet", "stay", json!([86_400, 172_800])),
        ("brotli.parquet", "y", json!([3, 4])),
        ("pandas-default.json", "a", json!([0.1, 0.2, 0.3])),
        ("epoch-ms.jsonl", "at", json!(["2024-01-01", "2024-01-01T01:00:00"])),
        ("time-of-day.csv", "start", json!([17_611])),
        ("month-year.csv", "month", json!(["2023-01-01"])),
        ("money-suffix.csv", "gross", json!([604_000, 81_100_000])),
        ("sentinel-date.csv", "ended", json!(["2020-04-25", null])),
        ("sentinel-date.parquet", "ended", json!([null, "2021-01-01"])),
        ("seasons.csv", "season", json!(["2008-09"])),
        ("birth-years.csv", "born", json!(["1955-03-14", "1962-07-02", "1971-11-30"])),
        ("below-limit.csv", "lead", json!([41.01, 24.57, 25.12, 0.5])),
        ("zone-offsets.csv", "at", json!(["2024-01-01T07:00:00Z"])),
    ] {
        let values = collect_field(&parse_upload(&service, "", load_misread_fixture(name))["rows"], column);
        assert_eq!(json!(values[..expected.as_array().unwrap().len()]), expected, "{name}");
    }
}

#[test]
fn label_parsing_preserves_class_set() {
    let service = Service::start_default_service();
    let yes_no_file = generate_csv("x,y", 60, |row, _| format!("{row},{}", ["Yes", "yes", "No", "Yes"][row % 4]));
    for (name, file, target, expected) in [
        ("booleans", load_misread_fixture("bool-mixed.csv"), "y", json!(["FALSE", "true"])),
        ("grades", load_misread_fixture("none-class.csv"), "grade", json!(["1", "2", "None"])),
        ("answers", yes_no_file.into(), "y", json!(["No", "Yes"])),
    ] {
        service.upload_dataset(name, file);
        service.train_network(name, json!({"dataset": name, "target": target, "epochs": 1}));
        assert_eq!(service.get_json(&format!("/networks/{name}@1"))["classes"], expected);
    }
    assert_eq!(
        read_cells(&service, "x", "Male|male|MALE|Male|Female"),
        json!(["Male", "Male", "Male", "Male", "Female"])
    );
    assert_eq!(
        parse_upload(&service, r#"types={"x":"category"}"#, "x,y\nMale,1\nmale,2\n")["columns"][0]["distinct"],
        2
    );
}

#[test]
fn censored_values_parse_as_their_bounds() {
    let service = Service::start_default_service();
    let targets =
        generate_csv(
            "x,y",
            200,
            |row, _| if row < 88 { format!("{row},<0.5") } else { format!("{row},{}.5", row % 9) },
        );
    let column = service.upload_dataset("targets", targets)["columns"][1].take();
    assert_eq!((&column["missing"], &column["min"]), (&json!(0), &json!(0.5)));
    let censored = generate_csv("x,y", 300, |row, _| match (row % 100) as f64 / 10.0 {
        ..2.0 => "<2,1.5".into(),
        x @ ..=8.0 => format!("{x},{x}"),
        _ => ">8,9".into(),
    });
    service.fit_automatic_network("censored", censored, "y");
    let [low, high] = ["<2", ">8"].map(|bound| service.predict_value("censored", json!([bound])));
    assert!(low < 2.5 && high > 8.0, "{low} and {high}");
}

#[test]
fn outlier_sentinels_parse_as_missing_values() {
    let service = Service::start_default_service();
    let file = generate_csv("x,y", 200, |row, _| {
        let x = (row % 100) as f64 / 10.0;
        format!("{},{}", if row % 34 == 5 { -999.0 } else { x }, if row % 100 == 7 { -999.0 } else { 2.0 * x + 0.5 })
    });
    let job = service.fit_automatic_network("n", &file, "y");
    let dataset = service.get_json("/datasets/n");
    assert_eq!(collect_field(&dataset["columns"], "missing"), [6, 2]);
    assert!(find_warning(&dataset, "sentinel_values")["detail"].as_str().unwrap().contains("-999"));
    assert!(as_number(&job["result"]["metrics"]["validation"]["r2"]) > 0.9, "{job}");
    assert_eq!(service.predict_value("n", json!([-999])), service.predict_value("n", json!([null])));
    assert_eq!(parse_upload(&service, r#"types={"x":"number"}"#, &file)["columns"][0]["min"], -999);
    for (cells, expected) in [
        ("18|25|40|33|71|999", Value::Null),
        ("-800|500|20|-3|700|-999", json!(-999)),
        ("0|900|4100|41310|0|99999", json!(99_999)),
        ("2020-01-05|2021-01-05|2020-03-01|2020-04-01|2020-05-01|1900-01-01", Value::Null),
    ] {
        assert_eq!(read_cells(&service, "x", cells)[5], expected, "{cells}");
    }
}

#[test]
fn ambiguous_column_is_rejected_until_ignored_or_typed() {
    let service = Service::start_default_service();
    let cases: [(&str, CreateCell<String>); 5] = [
        ("mixed_units", |row| ["$5", "€5", "¥500"][row % 3].into()),
        ("mixed_units", |row| if row % 2 == 0 { format!("{row}%") } else { format!("{row}") }),
        ("mixed_units", |row| format!("{row} {}", ["kg", "lb"][row % 2])),
        ("mixed_column", |row| if row % 5 == 0 { "trace".into() } else { format!("{row}.5") }),
        ("mixed_offsets", |row| format!("2024-01-05T10:00:00{}", ["", "+02:00"][row % 2])),
    ];
    for (index, (code, format_cell)) in cases.into_iter().enumerate() {
        let name = format!("d{index}");
        let dataset = service.upload_dataset(
            &name,
            generate_csv("x,z,y", 200, |row, _| format!("{},{},{row}.5", format_cell(row), row % 7)),
        );
        assert_eq!(find_warning(&dataset, code)["column"], "x", "{dataset}");
        for target in ["x", "y"] {
            let request = json!({"dataset": name, "target": target});
            assert_eq!(service.submit_job("n", "train", request).assert_problem(422, "unusable_column")["column"], "x");
        }
        service.train_network("n", json!({"dataset": name, "target": "y", "ignore": "x", "epochs": 1}));
        service.send_json("PATCH", &format!("/datasets/{name}"), json!({"types": {"x": "category"}})).expect_json(201);
        service.train_network("n", json!({"dataset": name, "target": "y", "epochs": 1}));
    }
}

#[test]
fn numeric_dates_produce_calendar_features() {
    let service = Service::start_default_service();
    let formats: [fn(jiff::civil::Date, usize) -> String; 2] =
        [|date, _| date.strftime("%Y%m%d").to_string(), |_, day| (44_562 + day).to_string()];
    for (index, format_date) in formats.into_iter().enumerate() {
        let file = generate_csv("d,y", 500, |day, random| {
            let date = jiff::civil::date(2022, 1, 1) + jiff::Span::new().days(day as i64);
            format!(
                "{},{}",
                format_date(date, day),
                if day % 7 < 2 { 10.0 } else { 0.0 } + random.sample_signed_unit() / 10.0
            )
        });
        let name = format!("n{index}");
        let job = service.fit_automatic_network(&name, file, "y");
        assert!(as_number(&job["result"]["metrics"]["validation"]["r2"]) > 0.99, "{}", job["result"]["metrics"]);
        let saturday = [json!("2022-01-08"), json!(20_220_108), json!(44_569)]
            .map(|date| service.predict_value(&name, json!([date])));
        assert!(saturday[0] > 9.0 && saturday == [saturday[0]; 3], "{saturday:?}");
    }
}

#[test]
fn numbers_in_date_range_retain_numeric_type() {
    let service = Service::start_default_service();
    let cases: [(&str, CreateCell<f64>); 9] = [
        ("income", |row| 42_000.25 + (row * 37 % 300) as f64),
        ("pressure", |row| (42_100 + row * row % 97 + row % 3) as f64),
        ("customerid", |row| (41_234 + row) as f64),
        ("x", |row| (40_001 + row) as f64),
        ("salary_at_hire", |row| (38_000 + row * 31) as f64),
        ("steps_per_day", |row| (38_000 + row * 31) as f64),
        ("year_to_date_sales", |row| (21_000 + row * 101) as f64),
        ("elapsed_time_ns", |row| (700_000_001 + row * 3_000_017) as f64),
        ("bytes", |row| (120_000_060 + row * 600_060) as f64),
    ];
    for (name, compute_value) in cases {
        let file = generate_csv(name, 300, |row, _| compute_value(row).to_string());
        assert_eq!(parse_upload(&service, "", file)["columns"][0]["type"], "number", "{name}");
    }
}

#[test]
fn suffix_and_exponent_parsing_depends_on_column() {
    let service = Service::start_default_service();
    let read_last = |row_count: usize, format_cell: fn(usize) -> String| {
        let file = generate_csv("x,y", row_count, |row, _| format!("{},1.5", format_cell(row)));
        collect_field(&parse_upload(&service, "", file)["rows"], "x")[row_count - 1].clone()
    };
    assert_eq!(read_last(30, |row| if row == 29 { "12B".into() } else { (row + 1).to_string() }), Value::Null);
    assert_eq!(read_last(30, |row| format!("{}B", row + 1)), "30B");
    assert_eq!(read_last(3000, |row| if row % 100 == 99 { "1.2K".into() } else { (row % 900).to_string() }), 1200);
    assert_eq!(read_last(30, |row| format!("{}e3", row + 10)), 39_000);
    assert_eq!(read_last(100, |row| if row == 99 { "25E6".into() } else { format!("{row}.5") }), 25_000_000);
    assert_eq!(read_cells(&service, "maturity", "3/14/60|6/15/65"), json!(["2060-03-14", "2065-06-15"]));
    assert_eq!(
        read_cells(&service, "x", "1|2|3|4|5|-888|-999|-3.4028235e38"),
        json!([1, 2, 3, 4, 5, null, null, null])
    );
    assert_eq!(
        find_warning(&parse_upload(&service, "", "x,y\n18:30,1\n22:10,2\n1:02:03,3\n"), "mixed_units")["column"],
        "x"
    );
    let prices: Vec<Value> = (0..300).map(|row| json!({"x": format!("{row}.00")})).chain([json!({"x": "0"})]).collect();
    assert_eq!(parse_upload(&service, "", json!(prices).to_string())["columns"][0]["type"], "number");
}
