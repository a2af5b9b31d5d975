//! Tests the command-line client against a running service.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::service::{BINARY, Service, get_job_id};
use crate::tables::PENGUINS;

fn build_command(service: &Service, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split('|')).args(["--server", &service.address]).current_dir(service.directory.path());
    command
}

/// Runs the CLI with the `|`-separated arguments in `line`. Returns the standard output and the standard error.
#[track_caller]
fn run_command(service: &Service, line: &str, expects_success: bool) -> (String, String) {
    let output = build_command(service, line).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.success(), expects_success, "{stdout}{stderr}");
    (stdout, stderr)
}

#[track_caller]
fn run_json_command(service: &Service, line: &str) -> Value {
    serde_json::from_str(&run_command(service, &format!("{line}|--json"), true).0).unwrap()
}

fn start_service_with_file(name: &str, text: &str, flags: &[&str]) -> Service {
    let service = Service::start_service_with_flags(flags);
    std::fs::write(service.directory.path().join(name), text).unwrap();
    service
}

#[test]
fn cli_trains_predicts_evaluates_and_exports() {
    let service = start_service_with_file("企鹅 2007.csv", PENGUINS, &[]);
    let (stdout, stderr) = run_command(&service, "train|企鹅 2007.csv|--target|species|--epochs|8", true);
    assert!(
        stdout.starts_with("Trained 企鹅-2007@1.") && stdout.contains("accuracy") && stdout.contains("Diagnosis: "),
        "{stdout}"
    );
    assert!(stderr.lines().all(|line| line.starts_with("warning: ")), "{stderr}");
    let job = run_json_command(
        &service,
        r#"train|企鹅 2007.csv|--target|species|--hidden|8,4|--ignore|year|--settings|{"l2": 2}"#,
    );
    assert_eq!(job, service.wait_for_job(&job));
    let settings = &job["settings"];
    assert_eq!(
        json!([job["result"]["version"], settings["l2"], settings["hidden"][1]["units"], settings["dataset"]]),
        json!([2, 2.0, 4, "企鹅-2007@2"])
    );

    let predict_over_http =
        |accept| service.send_request("POST", "/networks/企鹅-2007/predict", &[("accept", accept)], PENGUINS);
    assert_eq!(
        run_command(&service, "predict|企鹅-2007|企鹅 2007.csv", true).0,
        predict_over_http("text/csv").to_text()
    );
    let piped = build_command(&service, "predict|企鹅-2007|-|--json")
        .stdin(std::fs::File::open("examples/penguins.csv").unwrap())
        .output();
    assert_eq!(piped.unwrap().stdout, predict_over_http("*/*").bytes);

    assert_eq!(
        run_json_command(&service, "evaluate|企鹅-2007|--part|test")["accuracy"],
        job["result"]["metrics"]["test"]["accuracy"]
    );
    let (stdout, _) = run_command(&service, "evaluate|企鹅-2007@1|企鹅 2007.csv", true);
    assert!(stdout.contains("344") && stdout.contains("Chinstrap"), "{stdout}");
    assert_eq!(service.get_json("/datasets")["items"].as_array().unwrap().len(), 1);

    assert_eq!(
        run_command(&service, "export|企鹅-2007@1", true).0,
        service.send_get("/networks/企鹅-2007@1/weights").to_text()
    );
    run_command(&service, "export|企鹅-2007|-o|model.onnx", true);
    assert_eq!(
        std::fs::read(service.directory.path().join("model.onnx")).unwrap(),
        service.send_get("/networks/企鹅-2007/onnx").bytes
    );
}

#[test]
fn jobs_are_listed_watched_and_cancelled() {
    let service = Service::start_service_with_penguins();
    let job = service.submit_job("n", "train", crate::jobs::build_long_running_request()).expect_json(202);
    let watcher =
        build_command(&service, &format!("jobs|watch|{}", get_job_id(&job))).stderr(Stdio::piped()).spawn().unwrap();
    assert!(run_command(&service, "jobs", true).0.lines().nth(1).unwrap().starts_with(get_job_id(&job)));
    assert_eq!(run_json_command(&service, &format!("jobs|cancel|{}", get_job_id(&job)))["state"], "cancelled");
    let watched = watcher.wait_with_output().unwrap();
    assert!(!watched.status.success() && String::from_utf8_lossy(&watched.stderr).contains("cancelled"));
    assert_eq!(run_json_command(&service, "jobs|list|--network|other")["items"], json!([]));
}

#[test]
fn failures_exit_non_zero_with_actionable_message() {
    let mut service = start_service_with_file("p.csv", PENGUINS, &["--token", "sesame"]);
    std::fs::write(service.directory.path().join("odd.csv"), "a;y\n1,234;\x1b[2Jx\n2,345;z\n").unwrap();
    let diverging = r#"train|p.csv|--target|body_mass_g|--hidden|8|--token|sesame|--settings|{"optimizer": {"kind": "sgd", "learning_rate": 1e6}}"#;
    for (line, cause) in [
        ("jobs", "--token"),
        ("train|none.csv|--target|y|--token|sesame", "cannot open none.csv"),
        ("train|p.csv|--target|speces|--token|sesame", "species"),
        ("train|odd.csv|--target|y|--token|sesame", "--read decimal="),
        ("predict|none|p.csv|--token|sesame", "no network"),
        (diverging, "diverged"),
    ] {
        let (stdout, stderr) = run_command(&service, line, false);
        assert!(stdout.is_empty() && stderr.contains(cause), "{line}: {stdout}{stderr}");
    }
    run_command(&service, "train|odd.csv|--target|y|--read|decimal=comma|--epochs|1|--token|sesame", true);
    let (stdout, _) = run_command(&service, "evaluate|odd|--token|sesame", true);
    assert!(stdout.contains("[2Jx") && !stdout.contains('\x1b'), "{stdout}");
    run_command(&service, "health", true);
    service.kill_process();
    assert!(run_command(&service, "health", false).1.contains("`neurond serve`"));
}

#[test]
fn completions_load_in_bash() {
    let script = format!("source <({} completions bash); complete -p neurond", Path::new(BINARY).display());
    assert!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout.ends_with(b"neurond\n"));
}

#[test]
fn cli_shows_intervals_subgroups_and_comparisons() {
    let service = start_service_with_file("p.csv", PENGUINS, &[]);
    for epochs in [1, 100] {
        let (stdout, _) =
            run_command(&service, &format!("train|p.csv|--target|body_mass_g|--hidden|8|--epochs|{epochs}"), true);
        assert!(stdout.contains("test, 95%"), "{stdout}");
    }
    let (csv, _) = run_command(&service, "predict|p|p.csv|--interval|0.9", true);
    assert!(csv.lines().next().unwrap().contains(",prediction,lower,upper"), "{csv}");
    assert!(run_command(&service, "evaluate|p|--by|island", true).0.contains("\nTorgersen "));
    assert!(run_command(&service, "compare|p@1|p@2|--dataset|p", true).0.ends_with("The best is p@2.\n"));
}
