//! Upload formats: workbooks, Parquet, gzip, arrays and images.

use std::io::Write;

use serde_json::json;

use crate::reading::parse_upload;
use crate::service::{Service, TestResponse, collect_field, find_warning};
use crate::tables::SeededRng;

const TABLE: &str = "zip,count,price,day,at,ok\n02134,3,1.234,2021-04-03,2021-04-03 13:05,true\n00501,,-0.5,,2021-04-03,false\n,-7,,1969-12-31,,true\n";

fn load_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("tests/fixtures/{name}")).unwrap()
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn upload_arrays(service: &Service, inputs: &[u8], targets: &[u8]) -> TestResponse {
    let part = |name: &str, bytes: &[u8]| {
        [
            format!("--X\r\nContent-Disposition: form-data; name=\"{name}\"; filename=\"a\"\r\n\r\n").as_bytes(),
            bytes,
            b"\r\n",
        ]
        .concat()
    };
    let form = [part("targets", targets), part("inputs", inputs), b"--X--\r\n".into()].concat();
    service.send_request("PUT", "/datasets/arrays", &[("content-type", "multipart/form-data; boundary=X")], form)
}

#[test]
fn all_formats_parse_to_identical_table() {
    let service = Service::start_default_service();
    let expected = parse_upload(&service, "", TABLE);
    for file in [
        compress_gzip(TABLE.as_bytes()),
        compress_gzip(expected["rows"].to_string().as_bytes()),
        load_fixture("table.xlsx"),
        load_fixture("table.snappy.parquet"),
        load_fixture("table.zstd.parquet"),
    ] {
        let actual = parse_upload(&service, "", file);
        assert_eq!(
            (&actual["rows"], collect_field(&actual["columns"], "type")),
            (&expected["rows"], collect_field(&expected["columns"], "type")),
            "{}",
            actual["read_as"]
        );
    }
    assert_eq!(
        parse_upload(&service, "types={\"count\":\"category\"}", load_fixture("table.zstd.parquet"))["rows"][2]["count"],
        "-7"
    );
    service.try_upload_dataset("d&sheet=Nothing", load_fixture("table.xlsx")).assert_problem(422, "Cover");
}

#[test]
fn delimiter_is_detected_in_wide_and_titled_tables() {
    let service = Service::start_default_service();
    for (delimiter, number, title) in
        [(",", "7", ""), (";", "1,5", "Sales, by month\n\n"), ("\t", "1,5", ""), ("|", "0.5", "Sales\n\n")]
    {
        let header = (0..785).map(|column| format!("c{column}")).collect::<Vec<_>>().join(delimiter);
        let dataset = parse_upload(
            &service,
            "",
            format!("{title}{header}\n") + &(vec![number; 785].join(delimiter) + "\n").repeat(40),
        );
        assert_eq!(
            (collect_field(&dataset["columns"], "type"), collect_field(&dataset["rows"], "c784").len()),
            (vec![json!("number"); 785], 40)
        );
    }
}

#[test]
fn upload_accepts_npy_and_idx_arrays() {
    let service = Service::start_default_service();
    upload_arrays(&service, &load_fixture("inputs.npy"), &load_fixture("targets.npy")).expect_json(201);
    assert_eq!(
        service.get_json("/datasets/arrays/rows")["rows"][1],
        json!({"col1": 2, "col2": 2.5, "col3": 3, "col4": 3.5, "target": "狗"})
    );

    let images = compress_gzip(&[0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 255, 7, 9]);
    upload_arrays(&service, &images, &compress_gzip(&[0, 0, 8, 1, 0, 0, 0, 2, 1, 0])).expect_json(201);
    service.send_json("PATCH", "/datasets/arrays", json!({"types": {"target": "category"}})).expect_json(201);
    assert_eq!(
        service.get_json("/datasets/arrays/rows")["rows"],
        json!([{"col1": 0, "col2": 255, "target": "1"}, {"col1": 7, "col2": 9, "target": "0"}])
    );
    assert_eq!(service.train_network("n", json!({"dataset": "arrays", "epochs": 1}))["settings"]["target"], "target");
    upload_arrays(&service, &images, &[0, 0, 8, 1, 0, 0, 0, 1, 1]).assert_problem(422, "2 rows of inputs");
    upload_arrays(&service, &images, &[0, 0, 8, 1, 0, 0, 0, 2, 1]).assert_problem(400, "shape");
}

#[test]
fn model_trained_on_image_archive_predicts_image() {
    let service = Service::start_default_service();
    let dataset = service.upload_dataset("pictures&size=4", load_fixture("pictures.zip"));
    assert_eq!((&dataset["rows"], collect_field(&dataset["columns"], "name").len()), (&json!(8), 4 * 4 * 3 + 1));
    assert!(find_warning(&dataset, "skipped_files")["detail"].as_str().unwrap().contains("notes.txt"));
    service.run_job("n", "train", json!({"dataset": "pictures", "members": 1}));
    assert_eq!(
        service.send_request("POST", "/networks/n/predict", &[], load_fixture("red.jpg")).expect_json(200)["predictions"]
            [0]["label"],
        "red"
    );
    assert_eq!(
        parse_upload(&service, "size=1&colour=false", load_fixture("pictures.zip"))["rows"][4],
        json!({"pixel1": 62, "target": "red"})
    );
    let scored = service
        .send_request("POST", "/networks/n/predict", &[("accept", "text/csv")], load_fixture("pictures.zip"))
        .to_text();
    assert!(
        scored.starts_with("file,prediction,probability_") && scored.lines().nth(1).unwrap().contains('/'),
        "{scored}"
    );
    service.upload_dataset("larger&size=5", load_fixture("pictures.zip"));
    service.post_json("/networks/n/evaluate", json!({"dataset": "larger"})).assert_problem(422, "size=4");
    service.try_upload_dataset("one", load_fixture("red.jpg")).assert_problem(400, "Parquet");
}

#[test]
fn limits_apply_after_decompression() {
    let service = Service::start_service_with_flags(&["--max-upload-bytes", "9000", "--max-picture-pixels", "50"]);
    service
        .try_upload_dataset("d", compress_gzip("a\n".repeat(50_000).as_bytes()))
        .assert_problem(413, "--max-upload-bytes");
    service.try_upload_dataset("d", load_fixture("table.xlsx")).assert_problem(413, "--max-upload-bytes");
    service.try_upload_dataset("d&size=2", load_fixture("pictures.zip")).assert_problem(413, "--max-picture-pixels");
}

#[test]
fn corrupt_file_never_causes_server_error() {
    let service = Service::start_default_service();
    let files = ["table.xlsx", "table.snappy.parquet", "inputs.npy", "targets.npy", "pictures.zip"].map(load_fixture);
    let texts = [
        TABLE.into(),
        TABLE.replace(',', ";").into_bytes(),
        compress_gzip(TABLE.as_bytes()),
        crate::tables::XOR.into(),
    ];
    let random = &mut SeededRng::new(0);
    for original in files.iter().chain(&texts).cycle().take(450) {
        let mut file = original.clone();
        for _ in 0..=random.sample_index_below(3) {
            let (offset, random_byte) = (random.sample_index_below(file.len()), random.sample_index_below(256) as u8);
            file[offset] = random.sample_item(&[random_byte, random_byte, 0, 0xff, b'"', b',', b'\n', b'9']);
        }
        file.truncate(if random.sample_index_below(5) == 0 {
            random.sample_index_below(file.len())
        } else {
            file.len()
        });
        let response = service.send_request("PUT", "/datasets/d?size=2", &[], &file);
        assert!([201, 400, 413, 422].contains(&response.status), "{}: {file:?}", response.to_text());
    }
}

#[test]
fn upload_parses_large_python_style_json() {
    let (service, row) = (
        Service::start_default_service(),
        r#"{"a": NaN, "b": -Infinity, "c": "\u00e9\"", "d": [1, {"e": 2}], "f": 1.5e3}"#,
    );
    for (name, text) in [("list", format!("[\n{}]", [row; 20_000].join(",\n"))), ("lines", [row; 20_000].join("\n"))] {
        assert_eq!(service.upload_dataset(name, &text)["rows"], 20_000);
        let last = json!([{"a": null, "b": "-Infinity", "c": "é\"", "d": "[1,{\"e\":2}]", "f": 1500}]);
        assert_eq!(service.get_json(&format!("/datasets/{name}/rows?offset=19999"))["rows"], last);
        let broken = service.try_upload_dataset("broken", text.replace("1.5e3}]", "1.5e3} 7]") + "\n{\"a\": nul}");
        assert_eq!(broken.assert_problem(400, "invalid_json")["line"], 20_001);
    }
}

#[test]
fn merged_cell_value_propagates_to_all_rows() {
    let rows = &parse_upload(&Service::start_default_service(), "", load_fixture("merged.xlsx"))["rows"];
    assert_eq!(json!(collect_field(rows, "region")), json!(["North", "North", "North", null, "South"]));
    assert_eq!(json!(collect_field(rows, "rate")), json!([1, 2, 2, 3, null]));
}

#[test]
fn serial_numbers_parse_as_dates_in_date_named_column() {
    let rows =
        &parse_upload(&Service::start_default_service(), "", "order date,amount\n45306,45306\n45315,45400\n")["rows"];
    assert_eq!(rows[0], json!({"order date": "2024-01-15", "amount": 45306}));
}

#[test]
fn uncalculated_formulas_produce_warning() {
    let service = Service::start_default_service();
    for name in ["formulas.empty.xlsx", "formulas.zero.xlsx"] {
        assert_eq!(find_warning(&parse_upload(&service, "", load_fixture(name)), "uncalculated_formulas")["line"], 2);
    }
    let saved = parse_upload(&service, "", load_fixture("formulas.saved.xlsx"));
    assert_eq!(
        (collect_field(&saved["rows"], "double"), &saved["warnings"]),
        (vec![json!(0), json!(2), json!(4)], &json!([]))
    );
}
