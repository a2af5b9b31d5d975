//! Tests optimistic concurrency control: a write commits only if the state that it read is unchanged.

use serde_json::json;

use crate::service::{Service, TestResponse};
use crate::tables::generate_csv;

fn run_requests_concurrently(
    first: impl Fn() -> TestResponse + Send,
    second: impl Fn() -> TestResponse + Send,
) -> [TestResponse; 2] {
    std::thread::scope(|scope| [scope.spawn(first), scope.spawn(second)].map(|thread| thread.join().unwrap()))
}

#[test]
fn concurrent_patch_preserves_newer_upload() {
    let service = Service::start_default_service();
    let old_file = generate_csv("a,b", 30_000, |row, _| format!("{row},1"));
    for attempt in 0..8 {
        let path = format!("/datasets/d{attempt}");
        service.send_request("PUT", &path, &[], &old_file).expect_json(201);
        let responses = run_requests_concurrently(
            || service.send_json("PATCH", &path, json!({"types": {"b": "category"}})),
            || service.send_request("PUT", &path, &[], "a,b\n1,2\n"),
        );
        assert_eq!(responses.map(|response| response.status), [201; 2]);
        assert_eq!(service.get_json(&format!("{path}/rows"))["rows"], json!([{"a": 1, "b": "2"}]));
    }
}

#[test]
fn concurrent_patches_are_both_applied() {
    let service = Service::start_local_service(&[]);
    for _ in 0..8 {
        service.upload_dataset("d", generate_csv("a,b", 2000, |row, _| format!("{},{}", row % 3, row % 5)));
        let patch = |column: &str| service.send_json("PATCH", "/datasets/d", json!({"types": {column: "category"}}));
        assert_eq!(run_requests_concurrently(|| patch("a"), || patch("b")).map(|response| response.status), [201; 2]);
        assert_eq!(service.get_json("/datasets/d")["read_as"]["types"], json!({"a": "category", "b": "category"}));
        service.send_delete("/datasets/d").expect_json(204);
    }
    crate::service::wait_until(|| service.list_stored_files().is_empty());
}

#[test]
fn only_one_of_two_incompatible_puts_creates_an_alias() {
    let service = Service::start_service_with_penguins();
    for target in ["sex", "species"] {
        service.train_network("n", json!({"target": target, "epochs": 1}));
    }
    for attempt in 0..20 {
        let put = |version: u32| {
            service.send_json("PUT", &format!("/networks/n/aliases/a{attempt}"), json!({"version": version}))
        };
        let mut statuses = run_requests_concurrently(|| put(1), || put(2)).map(|response| response.status);
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 409]);
    }
}

#[test]
fn concurrent_uploads_each_create_revision() {
    let service = Service::start_default_service();
    std::thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| service.send_request("PUT", "/datasets/d", &[], "a,b\n1,2\n3,4\n").expect_json(201));
        }
    });
    assert_eq!(service.get_json("/datasets/d")["revision"], 40);
}

#[test]
fn alias_preserves_decision_boundary_when_positive_class_changes() {
    let service = Service::start_default_service();
    service.fit_automatic_network(
        "n",
        generate_csv("x,y", 60, |row, _| format!("{row},{}", ["p", "q"][row / 30])),
        "y",
    );
    let path = "/networks/n/aliases/staging";
    assert!(service.send_json("PUT", path, json!({"version": 1, "threshold": 0.25, "positive": "p"})).status < 300);
    assert_eq!(
        service.send_json("PUT", path, json!({"version": 1, "positive": "q"})).expect_json(200)["threshold"],
        0.75
    );
}
