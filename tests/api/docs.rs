//! Checks the documentation against the behaviour of the service.

use std::process::Command;

use crate::service::{BINARY, Service};

/// Runs the shell blocks in `pages` that call the service, and returns their standard output.
fn run_commands(pages: &[&str]) -> String {
    let service = Service::start_default_service();
    let text: String = pages.iter().map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let commands: String = blocks.filter(|block| block.contains("localhost:8080")).collect();
    let script = format!(
        "curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' \"$@\"; }}\n{}",
        commands.replace("localhost:8080", &service.address)
    );
    std::os::unix::fs::symlink(std::fs::canonicalize("examples").unwrap(), service.directory.path().join("examples"))
        .unwrap();
    let output = Command::new("bash")
        .args(["-eo", "pipefail", "-c", &script])
        .current_dir(service.directory.path())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}\n{}", String::from_utf8_lossy(&output.stderr));
    printed
}

#[test]
fn readme_commands_produce_prediction() {
    let printed = run_commands(&["README.md"]);
    assert!(printed.contains("event: epoch") && printed.contains("event: done"), "{printed}");
    assert!(printed.contains(r#""label":"Chinstrap""#), "{printed}");
}

#[test]
fn documented_examples_run() {
    let printed = run_commands(&["docs/examples.md"]);
    assert!(printed.contains(r#""threshold":"#) && printed.contains(r#""predictions":[{"value":"#), "{printed}");
}

#[test]
fn guide_commands_run() {
    let printed = run_commands(&["docs/guide.md"]);
    assert!(printed.contains(r#""state":"succeeded""#) && printed.contains(r#""predictions":"#), "{printed}");
}

#[test]
fn openapi_file_is_current_and_served() {
    let generated = Command::new(BINARY).arg("openapi").output().unwrap().stdout;
    assert!(std::fs::read("openapi.yaml").unwrap() == generated, "run: cargo run -- openapi > openapi.yaml");
    assert!(Service::start_default_service().send_get("/openapi.yaml").bytes == generated);
}

#[test]
fn openapi_schema_references_resolve() {
    let yaml = std::fs::read_to_string("openapi.yaml").unwrap();
    for name in yaml.split("#/components/schemas/").skip(1).map(|rest| rest.split('\'').next().unwrap()) {
        assert!(yaml.contains(&format!("\n    {name}:\n")), "{name} is not defined");
    }
}

#[test]
fn docs_page_loads_no_external_resources() {
    let service = Service::start_default_service();
    let page = service.send_get("/docs").to_text();
    assert!(!page.contains("://"), "{page}");
    assert!(service.send_get("/docs/swagger-initializer.js").to_text().contains("/openapi.yaml"));
    assert_eq!(service.send_get("/docs/swagger-ui-bundle.js").status, 200);
}

#[test]
fn model_and_serving_commands_run_after_readme_commands() {
    let printed = run_commands(&["README.md", "docs/models.md", "docs/scores.md", "docs/serving.md"]);
    assert!(printed.contains(r#""contributions":"#) && printed.contains(r#""psi":"#), "{printed}");
}
