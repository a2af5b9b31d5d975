//! The options that a dataset revision inherits from the previous revision.

use serde_json::{Value, json};

use crate::service::Service;
use crate::tables::generate_csv;

/// Sends `file` with `PUT`, and returns the first row and the `read_as` of the new revision.
#[track_caller]
fn put_file(service: &Service, name: &str, query: &str, file: impl AsRef<[u8]>) -> (Value, Value) {
    let read_as =
        service.send_request("PUT", &format!("/datasets/{name}?{query}"), &[], file).expect_json(201)["read_as"].take();
    (service.get_json(&format!("/datasets/{name}/rows"))["rows"][0].take(), read_as)
}

#[test]
fn inherited_option_applies_only_to_ambiguous_file() {
    let service = Service::start_default_service();
    for (index, (query, first, second, expected)) in [
        ("decimal=comma", "a;b\n1,234;x\n", "a,b\n1.234,x\n", json!({"a": 1.234, "b": "x"})),
        ("decimal=comma", "a;b\n1,234;x\n", "a;b\n1.234;x\n", json!({"a": 1234, "b": "x"})),
        ("decimal=comma", "a;b\n1,234;x\n", "a;b\n1.234;0.5\n", json!({"a": 1.234, "b": 0.5})),
        ("date_format=dmy", "a,b\n03/04/2021,x\n", "a,b\n05/06/2021,x\n", json!({"a": "2021-06-05", "b": "x"})),
        (
            "date_format=dmy",
            "a,b\n03/04/2021,x\n",
            "a,b\n05/06/2021,x\n05/13/2021,x\n",
            json!({"a": "2021-05-06", "b": "x"}),
        ),
        ("delimiter=semicolon", "a;b\n1;2\n", "a,b\n1,2\n", json!({"a": 1, "b": 2})),
        ("delimiter=:", "a:b\n1:2\n", "a:b\n3:4\n", json!({"a": 3, "b": 4})),
        ("header=false", "x,y\np,q\n", "r,s\nt,u\n", json!({"col1": "r", "col2": "s"})),
        ("header=false", "x,1\np,2\n", "a,b\nt,3\n", json!({"a": "t", "b": 3})),
        ("encoding=windows-1252", "a,b\nx,1\n", "a,b\nKöln,1\n", json!({"a": "Köln", "b": 1})),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("d{index}");
        put_file(&service, &name, query, first);
        assert_eq!(put_file(&service, &name, "", second).0, expected, "{query}: {second:?}");
        // Uploading the same file with the stored options produces the same parse result.
        service.send_json("PATCH", &format!("/datasets/{name}"), json!({})).expect_json(201);
        assert_eq!(service.get_json(&format!("/datasets/{name}/rows"))["rows"][0], expected);
    }
}

#[test]
fn read_as_reports_options_and_null_resets_option() {
    let service = Service::start_default_service();
    let query = r#"decimal=comma&missing=x&date_format=dmy&keep_rows=true&types={"a":"category","b":"text"}"#;
    let (_, read_as) = put_file(&service, "d", query, "a;b;c\n1;x;1,5\n");
    let expected = json!({"decimal": ",", "missing": ["x"], "date_format": "dmy", "keep_rows": true, "types": {"a": "category", "b": "text"}});
    crate::service::assert_values_close(&read_as, &expected, 0.0);
    let read_as = service
        .send_json("PATCH", "/datasets/d", json!({"missing": null, "types": {"a": null}}))
        .expect_json(201)["read_as"]
        .take();
    assert_eq!(
        (&read_as["missing"], &read_as["types"], &read_as["decimal"]),
        (&Value::Null, &json!({"b": "text"}), &json!(","))
    );
    service
        .send_request("PUT", "/datasets/d?decimal=null", &[], "a;b;c\n1;x;1,234\n")
        .assert_problem(422, "ambiguous_decimal");
    service.send_json("PATCH", "/datasets/d", json!({"decimals": null})).assert_problem(422, "unknown_field");
}

#[test]
fn revision_numbers_are_never_reused() {
    let service = Service::start_default_service();
    service.upload_dataset("d", generate_csv("x,y", 40, |row, _| format!("{row},{row}.5")));
    let settings = service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}))["settings"].take();
    service.send_delete("/datasets/d").expect_json(204);
    assert_eq!(service.upload_dataset("d", generate_csv("x,y", 40, |row, _| format!("{row},0.5")))["revision"], 2);
    service.post_json("/networks/n/cross-validate", settings).assert_problem(404, "unknown_dataset");
}
