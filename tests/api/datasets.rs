//! Tests dataset reports, revisions, listing and deletion.

use serde_json::json;

use crate::service::{Service, assert_values_close, collect_field, find_warning};
use crate::tables::{PENGUINS, generate_csv};

#[test]
fn upload_returns_report_and_stores_rows() {
    let service = Service::start_default_service();
    let dataset = service.upload_dataset("penguins", PENGUINS);
    assert_eq!(dataset, service.get_json("/datasets/penguins"));
    assert_values_close(
        &dataset,
        &json!({"revision": 1, "rows": 344, "read_as": {"format": "csv", "delimiter": ",", "encoding": "UTF-8", "header": true}, "warnings": []}),
        0.0,
    );
    assert_values_close(
        &dataset["columns"][0],
        &json!({"name": "species", "type": "category", "missing": 0, "distinct": 3}),
        0.0,
    );
    assert_eq!(dataset["columns"][0]["commonest"][0], json!({"value": "Adelie", "count": 152}));
    assert_values_close(
        &dataset["columns"][5],
        &json!({"name": "body_mass_g", "type": "number", "missing": 2, "min": 2700, "max": 6300, "mean": 4201.754}),
        1e-3,
    );
    assert_eq!(dataset["columns"][5]["histogram"], json!([15, 43, 71, 53, 42, 41, 28, 27, 16, 6]));
    let rows = &service.get_json("/datasets/penguins/rows?offset=2&limit=2")["rows"];
    assert_eq!(collect_field(rows, "bill_length_mm"), [json!(40.3), json!(null)]);
    assert_eq!(collect_field(rows, "sex"), [json!("female"), json!(null)]);
    assert_eq!(service.get_json("/datasets/penguins/rows?offset=1000")["rows"], json!([]));
}

#[test]
fn revisions_preserve_previous_options_and_source_bytes() {
    let service = Service::start_local_service(&[]);
    service.upload_dataset("d&missing=-200", "zip,v\n1234,-200\n5678,2\n");
    service.try_upload_dataset("d", "a\n1\n").assert_problem(409, "name_taken");
    assert_eq!(
        service.send_json("PATCH", "/datasets/d", json!({"types": {"zip": "category"}})).expect_json(201)["revision"],
        2
    );
    assert_eq!(service.send_request("PUT", "/datasets/d", &[], "zip,v\n9,-200.0\n").expect_json(201)["revision"], 3);
    assert_eq!(service.get_json("/datasets/d@1/rows")["rows"][0], json!({"zip": 1234, "v": null}));
    assert_eq!(service.get_json("/datasets/d@2/rows")["rows"][0], json!({"zip": "1234", "v": null}));
    assert_eq!(service.get_json("/datasets/d/rows")["rows"], json!([{"zip": "9", "v": null}]));
    service.send_json("PATCH", "/datasets/d", json!({"types": {"zap": "text"}})).assert_problem(422, "\"zip\"");
    service.send_delete("/datasets/d").expect_json(204);
    service.send_get("/datasets/d@1").assert_problem(404, "unknown_dataset");
    assert!(service.list_stored_files().is_empty());
}

#[test]
fn lists_are_paginated() {
    let service = Service::start_default_service();
    ["c", "a", "b"].iter().for_each(|name| drop(service.upload_dataset(name, "x\n1\n")));
    let first = service.get_json("/datasets?limit=2");
    let second = service.get_json(&format!("/datasets?limit=2&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(
        [collect_field(&first["items"], "name"), collect_field(&second["items"], "name")].concat(),
        ["a", "b", "c"]
    );
    assert!(second["next"].is_null());
}

#[test]
fn upload_accepts_multipart_form_and_generates_name() {
    let form =
        "--X\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.csv\"\r\n\r\na,b\n1,2\n\r\n--X--\r\n";
    let service = Service::start_default_service();
    let dataset = service
        .send_request("POST", "/datasets", &[("content-type", "multipart/form-data; boundary=X")], form)
        .expect_json(201);
    assert_eq!(
        service.get_json(&format!("/datasets/{}/rows", dataset["name"].as_str().unwrap()))["rows"],
        json!([{"a": 1, "b": 2}])
    );
}

#[test]
fn report_warns_of_identifiers_constants_and_duplicates() {
    let service = Service::start_default_service();
    let dataset =
        service.upload_dataset("odd", generate_csv("id,same,x", 202, |row, _| format!("u{},7,{}", row % 200, row % 2)));
    assert_eq!(dataset["columns"][0]["type"], "text");
    assert_eq!(find_warning(&dataset, "identifier_column")["column"], "id");
    assert_eq!(find_warning(&dataset, "constant_column")["column"], "same");
    assert!(find_warning(&dataset, "duplicate_rows")["detail"].as_str().unwrap().starts_with("2 row"));
}

#[test]
fn upload_error_names_exceeded_limit() {
    let service = Service::start_service_with_flags(&[
        "--max-upload-bytes",
        "5000",
        "--max-rows",
        "100",
        "--max-columns",
        "3",
        "--max-cell-bytes",
        "20",
    ]);
    service.upload_dataset("within", generate_csv("a,b,c", 100, |_, _| format!("1,2,{}", "x".repeat(20))));
    service.try_upload_dataset("over", "a\n".repeat(2501)).assert_problem(413, "--max-upload-bytes");
    service.try_upload_dataset("over", generate_csv("a", 101, |_, _| "1".into())).assert_problem(413, "--max-rows");
    service.try_upload_dataset("over", "a,b,c,d\n1,2,3,4\n").assert_problem(413, "--max-columns");
    service.try_upload_dataset("over", format!("a,b\n1,{}\n", "x".repeat(21))).assert_problem(413, "--max-cell-bytes");
}
