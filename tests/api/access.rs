//! Access control: host checks, origin checks, tokens and the data directory lock.

use crate::service::Service;

/// Lists every method and path in `openapi.yaml`, with a value for each path parameter.
pub fn list_routes() -> Vec<(String, String)> {
    let fill_parameters = |path: &str| {
        path.split('/')
            .map(|segment| if segment.starts_with('{') { "1" } else { segment })
            .collect::<Vec<_>>()
            .join("/")
    };
    list_route_templates().into_iter().map(|(method, path)| (method, fill_parameters(&path))).collect()
}

/// Lists every method and path template in `openapi.yaml`, such as `/jobs/{id}`.
pub fn list_route_templates() -> Vec<(String, String)> {
    let yaml = std::fs::read_to_string("openapi.yaml").unwrap();
    let (mut path, mut routes) = (String::new(), Vec::new());
    for line in yaml.lines().take_while(|&line| line != "components:") {
        if line.starts_with("  /") {
            path = line.trim().trim_end_matches(':').into();
        } else if let Some(method) =
            ["get", "post", "put", "patch", "delete"].iter().find(|method| line == format!("    {method}:"))
        {
            routes.push((method.to_uppercase(), path.clone()));
        }
    }
    assert!(routes.len() >= 30);
    routes
}

#[test]
fn every_route_rejects_foreign_host_and_origin() {
    let service = Service::start_default_service();
    for (method, path) in list_routes() {
        service.send_request(&method, &path, &[("host", "example.test:8080")], "").assert_error(403, "--allowed-hosts");
        for header in [("origin", "https://example.test"), ("sec-fetch-site", "cross-site")]
            .into_iter()
            .filter(|_| method != "GET")
        {
            service.send_request(&method, &path, &[header], "").assert_error(403, "other sites");
        }
    }
}

#[test]
fn host_check_accepts_local_names_addresses_and_allowed_hosts() {
    let service = Service::start_service_with_flags(&["--allowed-hosts", "models.internal"]);
    for host in ["localhost:8080", "LOCALHOST", "[::1]:80", "192.0.2.7", "models.internal:1"] {
        service.send_request("GET", "/networks", &[("host", host)], "").expect_json(200);
    }
    service
        .send_request("GET", "/networks", &[("host", "localhost.example.test")], "")
        .assert_problem(403, "host_not_allowed");
    service
        .send_request("POST", "/networks", &[("origin", &format!("http://{}", service.address))], r#"{"name": "a"}"#)
        .expect_json(201);
}

#[test]
fn every_route_except_health_requires_token() {
    let service = Service::start_service_with_flags(&["--token", "secret"]);
    for (method, path) in list_routes().into_iter().filter(|(_, path)| !path.contains("/health")) {
        for headers in [&[][..], &[("authorization", "Bearer secreT")], &[("authorization", "Basic secret")]] {
            let response = service.send_request(&method, &path, headers, "");
            response.assert_error(401, "Bearer");
            assert_eq!(response.headers["www-authenticate"], "Bearer");
        }
        let status = service
            .send_request(&method, &path, &[("authorization", "Bearer secret"), ("host", "any.test")], "")
            .status;
        assert!(![401, 403, 500].contains(&status), "{method} {path} gave {status}");
    }
    service.get_json("/health");
    assert!(!service.read_log().contains("secret"));
}

#[test]
fn public_address_generates_unlogged_token() {
    let mut service = Service::start_local_service(&["--listen", "0.0.0.0:0"]);
    let file = service.get_data_directory().join("token");
    let header = format!("Bearer {}", std::fs::read_to_string(&file).unwrap().trim());
    assert!(
        header.len() > 30 && !service.read_log().contains(&header[7..]) && service.read_log().contains("neurond token")
    );
    let mut command = std::process::Command::new(crate::service::BINARY);
    let printed = command.args(["token", "--data-dir"]).arg(service.get_data_directory()).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap().trim(), &header[7..]);
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);
    service.restart_process();
    assert!(!service.read_log().contains(&header[7..]));
    service.send_get("/networks").assert_problem(401, "Bearer");
    service.send_request("GET", "/networks", &[("authorization", &header)], "").expect_json(200);
}

#[test]
fn predict_token_authorizes_only_prediction_routes() {
    let service = Service::start_service_with_flags(&["--token", "full", "--predict-token", "little"]);
    for (method, path) in list_routes().into_iter().filter(|(_, path)| !path.contains("/health")) {
        let response = service.send_request(&method, &path, &[("authorization", "Bearer little")], "");
        assert_eq!(
            response.status == 403,
            !path.ends_with("/predict") && (!path.starts_with("/v2") || path.ends_with("/index")),
            "{method} {path}"
        );
    }
    for (method, path) in
        [("PUT", "/networks/n/aliases/predict"), ("DELETE", "/networks/predict"), ("PUT", "/datasets/predict")]
    {
        service
            .send_request(method, path, &[("authorization", "Bearer little")], "")
            .assert_problem(403, "predict_only");
    }
    // `--predict-token` without `--token` must not leave the other routes unauthenticated.
    Service::start_service_with_flags(&["--predict-token", "little"])
        .send_get("/networks")
        .assert_problem(401, "Bearer");
}

#[test]
fn second_service_rejects_locked_data_directory() {
    let service = Service::start_local_service(&[]);
    let output = std::process::Command::new(crate::service::BINARY)
        .args(["--listen", "127.0.0.1:0", "--data-dir"])
        .arg(service.get_data_directory())
        .output()
        .unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("another neurond"));
}
