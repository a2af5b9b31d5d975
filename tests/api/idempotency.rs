//! Tests that a request retried with the same `Idempotency-Key` creates no duplicate resource.

use serde_json::json;

use crate::service::{Service, collect_field};
use crate::tables::PENGUINS;

const KEY: [(&str, &str); 1] = [("idempotency-key", "k")];

#[test]
fn idempotency_key_ignores_field_order_and_is_deleted_with_network() {
    let service = Service::start_service_with_penguins();
    let submit = |body: &str| service.send_request("POST", "/networks/n/train", &KEY, body).expect_json(202);
    let body = r#"{"dataset": "penguins", "target": "sex", "hidden": [{"units": 2, "dropout": 0.1}], "epochs": 1}"#;
    service.post_json("/networks", json!({"name": "n"})).expect_json(201);
    let job = service.wait_for_job(&submit(body));
    let reordered = r#"{"epochs":1,"hidden":[{"dropout":0.1,"units":2}],"target":"sex","dataset":"penguins"}"#;
    assert_eq!(submit(reordered)["id"], job["id"]);
    service.send_delete("/networks/n").expect_json(204);
    service.post_json("/networks", json!({"name": "n"})).expect_json(201);
    assert_ne!(submit(body)["id"], job["id"]);
}

#[test]
fn repeated_upload_stores_one_revision() {
    let service = Service::start_local_service(&[]);
    for (index, (method, path, body)) in [
        ("POST", "/datasets?name=d", PENGUINS),
        ("POST", "/datasets", PENGUINS),
        ("PUT", "/datasets/d", PENGUINS),
        ("PATCH", "/datasets/d", r#"{"missing": ["x"]}"#),
    ]
    .into_iter()
    .enumerate()
    {
        let key = index.to_string();
        let send = |body: &str| service.send_request(method, path, &[("idempotency-key", &key)], body);
        let datasets = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| send(body).expect_json(201))).map(|thread| thread.join().unwrap())
        });
        assert!(datasets.iter().all(|dataset| *dataset == send(body).expect_json(201)), "{method} {path}");
        send(&body.replace('x', "z")).assert_problem(422, "idempotency_key_reused");
    }
    assert_eq!(collect_field(&service.get_json("/datasets")["items"], "revision"), [3, 1]);
    // The expected stored files are three source files and the column files of four revisions.
    crate::service::wait_until(|| service.list_stored_files().len() == 7);
    service.send_request("POST", "/datasets?name=d", &KEY, PENGUINS).assert_problem(409, "name_taken");
}

#[test]
fn repeated_import_stores_one_version() {
    let service = Service::start_service_with_penguins();
    service.train_network("n", json!({"epochs": 1}));
    let weights = service.send_get("/networks/n/weights").bytes;
    let import =
        || service.send_request("POST", "/networks/n/versions", &KEY, &weights).expect_json(201)["version"].take();
    assert_eq!([import(), import()], [2, 2]);
    service.send_delete("/networks/n/versions/2").expect_json(204);
    assert_eq!(import(), 3);
}
