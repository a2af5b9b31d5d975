//! Tests that a request at a limit succeeds, a larger request fails with a limit error, and overload returns 429.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::service::{Service, wait_until};
use crate::tables::{PENGUINS, create_penguin_row};

#[test]
fn job_and_prediction_limits_accept_maximum_and_reject_excess() {
    let flags = "--max-parameters 1000 --max-layers 2 --max-epochs 5 --max-runs 3 --max-prediction-rows 4";
    let service = Service::start_service_with_flags(&flags.split(' ').collect::<Vec<_>>());
    service.upload_dataset("penguins", PENGUINS);
    let small = |overrides: Value| crate::service::merge_json(json!({"hidden": [], "epochs": 1}), overrides);
    type Request = fn(usize) -> Value;
    let cases: [(&str, &str, usize, usize, Request); 6] = [
        ("max-parameters", "train", 40, 1 << 40, |units| json!({"hidden": [{"units": units}]})),
        ("max-layers", "train", 2, 100_000, |layers| json!({"hidden": vec![json!({"units": 1}); layers]})),
        ("max-epochs", "train", 5, 1 << 60, |epochs| json!({"epochs": epochs})),
        ("max-runs", "sweep", 3, 1 << 40, |trials| json!({"trials": trials})),
        ("max-runs", "sweep", 3, 100_000, |values| json!({"grid": {"seed": Vec::from_iter(0..values)}})),
        ("max-runs", "learning-curve", 3, 1 << 40, |repeats| json!({"sizes": [50], "repeats": repeats})),
    ];
    for (flag, route, max_value, extreme_value, request) in cases {
        service.run_job("n", route, small(request(max_value)));
        for excessive_value in [if flag == "max-parameters" { 70 } else { max_value + 1 }, extreme_value] {
            service.submit_job("n", route, small(request(excessive_value))).assert_problem(413, flag);
        }
    }
    let predict =
        |rows| service.post_json("/predict", json!({"network": "n", "inputs": vec![create_penguin_row(); rows]}));
    predict(4).expect_json(200);
    [5, 20_000].into_iter().for_each(|rows| drop(predict(rows).assert_problem(413, "max-prediction-rows")));
}

#[test]
fn memory_limit_rejects_large_job_or_table() {
    let service = Service::start_service_with_flags(&["--max-memory-bytes", "16000000"]);
    service.upload_dataset("penguins", PENGUINS);
    service.train_network("n", json!({"epochs": 1}));
    service
        .submit_job("n", "train", json!({"hidden": [{"units": 500}, {"units": 500}]}))
        .assert_problem(413, "max-memory-bytes");
    service
        .try_upload_dataset("large", format!("a,b\n{}", "1,2\n".repeat(500_001)))
        .assert_problem(413, "max-memory-bytes");
    // Arrays are fully loaded even for scoring. The request body is the IDX header of a 100,000 x 100 f64 array.
    let array = [&[0, 0, 0x0e, 2][..], &100_000u32.to_be_bytes(), &100u32.to_be_bytes()].concat();
    service.send_request("POST", "/networks/n/predict", &[], array).assert_problem(413, "max-memory-bytes");
}

#[test]
fn bodies_over_memory_budget_return_429_until_memory_is_released() {
    let service = Service::start_service_with_flags(&["--max-memory-bytes", "16000000", "--max-json-bytes", "4000000"]);
    let body = format!("{}{{}}", " ".repeat(1_000_000));
    let mut stalled_connection = TcpStream::connect(&service.address).unwrap();
    write!(stalled_connection, "POST /networks HTTP/1.1\r\nhost: localhost\r\ncontent-length: 4000000\r\n\r\n{body}")
        .unwrap();
    let try_large = || service.send_request("POST", "/networks", &[], &body);
    stalled_connection.set_nonblocking(true).unwrap();
    // If the two requests race, the service may reject the stalled request instead of the complete request.
    wait_until(|| try_large().headers.contains_key("retry-after") || stalled_connection.read(&mut [0; 12]).is_ok());
    service.post_json("/networks", json!({"name": "small"})).expect_json(201);
    drop(stalled_connection);
    wait_until(|| try_large().status == 422);
}
