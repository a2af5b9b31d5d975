//! Tests job events, queueing, cancellation, and persistence across a restart.

use serde_json::{Value, json};

use crate::service::{Service, collect_field, get_job_id};
use crate::tables::create_penguin_row;

pub fn build_long_running_request() -> Value {
    json!({"hidden": [{"units": 256}, {"units": 256}], "epochs": 1_000_000})
}

#[test]
fn events_are_numbered_and_replayed_from_any_id() {
    let service = Service::start_service_with_penguins();
    let job = service.submit_job("n", "train", json!({"hidden": [{"units": 8}], "epochs": 3000})).expect_json(202);
    let events: Vec<_> = service.stream_events(&job, &[("accept-encoding", "gzip")]).collect();
    assert!(events.iter().map(|event| event.id).eq(1..=events.len() as u64));
    assert!(
        events
            .iter()
            .filter(|event| event.name == "epoch")
            .map(|event| event.data["epoch"].as_u64().unwrap())
            .eq(1..=3000)
    );
    let done = events.last().unwrap();
    assert_eq!((done.name.as_str(), &done.data), ("done", &service.wait_for_job(&job)));
    assert_eq!(service.stream_events(&job, &[]).collect::<Vec<_>>(), events);
    assert_eq!(service.stream_events(&job, &[("last-event-id", "1234")]).collect::<Vec<_>>(), events[1234..]);
    assert_eq!(service.send_get(&format!("/jobs/{}/events?after={}", get_job_id(&job), done.id)).status, 204);
}

#[test]
fn queue_is_bounded_and_queued_or_running_jobs_cancel() {
    let service = Service::start_service_with_flags(&["--max-queued-jobs", "1"]);
    service.upload_dataset("penguins", crate::tables::PENGUINS);
    let start = |_| {
        let job = service.submit_job("n", "train", build_long_running_request()).expect_json(202);
        assert_eq!(service.stream_events(&job, &[]).next().unwrap().name, "epoch");
        job
    };
    let running: Vec<Value> = (0..engine::count_cores()).map(start).collect();
    let queued = service.submit_job("n", "train", build_long_running_request()).expect_json(202);
    let response = service.submit_job("n", "train", build_long_running_request());
    assert!(response.assert_problem(429, "queue_full").is_object() && response.headers.contains_key("retry-after"));
    assert_eq!(service.get_json(&format!("/jobs/{}?wait=0.05", get_job_id(&queued)))["state"], "queued");
    service.send_delete("/datasets/penguins").assert_problem(409, "dataset_in_use");
    service.send_delete("/networks/n").assert_problem(409, "network_in_use");
    service.send_delete(&format!("/jobs/{}", get_job_id(&queued))).assert_problem(409, "job_not_ended");
    for job in [&queued].into_iter().chain(&running) {
        assert_eq!(
            service.post_json(&format!("/jobs/{}/cancel", get_job_id(job)), json!(null)).expect_json(200)["state"],
            "cancelled"
        );
        assert_eq!(service.stream_events(job, &[]).last().unwrap().data["state"], "cancelled");
    }
    // Cancelling the jobs releases their CPU cores for a new job.
    let next = service.train_network("n", json!({"epochs": 1}));
    assert_eq!(next["result"]["version"], 1);
    service.post_json(&format!("/jobs/{}/cancel", get_job_id(&next)), json!(null)).assert_problem(409, "job_ended");
}

#[test]
fn restart_preserves_job_events_and_model() {
    let mut service = Service::start_service_with_penguins();
    let job = service.train_network("n", json!({}));
    let state = |service: &Service| {
        (
            service.wait_for_job(&job),
            service.list_epochs(&job),
            service.predict_rows("n", create_penguin_row()),
            service.send_get("/networks/n/weights").bytes,
        )
    };
    let before = state(&service);
    service.restart_process();
    assert_eq!(state(&service), before);
}

#[test]
fn jobs_are_listed_newest_first_and_deleted_without_their_models() {
    let service = Service::start_service_with_penguins();
    let jobs = ["a", "b", "a"].map(|network| service.train_network(network, json!({"epochs": 1})));
    let page = service.get_json("/jobs?limit=2");
    assert_eq!(collect_field(&page["items"], "id"), [get_job_id(&jobs[2]), get_job_id(&jobs[1])]);
    assert_eq!(
        collect_field(
            &service.get_json(&format!("/jobs?network=a&cursor={}", page["next"].as_str().unwrap()))["items"],
            "id"
        ),
        [get_job_id(&jobs[0])]
    );
    service.send_delete(&format!("/jobs/{}", get_job_id(&jobs[1]))).expect_json(204);
    service.send_get(&format!("/jobs/{}/events", get_job_id(&jobs[1]))).assert_problem(404, "unknown_job");
    service.predict_rows("b", create_penguin_row());
}

#[test]
fn repeated_idempotency_key_returns_same_job() {
    let service = Service::start_service_with_penguins();
    service.post_json("/networks", json!({"name": "n", "hidden": []})).expect_json(201);
    let submit = |epochs: u32| {
        service.send_request(
            "POST",
            "/networks/n/train",
            &[("idempotency-key", "k")],
            json!({"dataset": "penguins", "target": "species", "epochs": epochs}).to_string(),
        )
    };
    assert_eq!(submit(1).expect_json(202)["id"], submit(1).expect_json(202)["id"]);
    submit(2).assert_problem(422, "idempotency_key_reused");
}

#[test]
fn shutdown_ends_open_streams_and_exits_cleanly() {
    let mut service = Service::start_service_with_penguins();
    let job = service.submit_job("n", "train", build_long_running_request()).expect_json(202);
    let mut events = service.stream_events(&job, &[]);
    events.next().unwrap();
    assert!(service.terminate_process().success());
    assert!(events.all(|event| event.name != "done"));
}
