//! Compares complete training runs with float64 reference runs computed by PyTorch autograd.

use serde_json::{Value, json};

use crate::service::{Service, assert_values_close, collect_field, merge_json};

#[test]
fn reference_runs_match_on_every_instruction_set() {
    let files: Vec<_> = std::fs::read_dir("tests/golden").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 11);
    for set in engine::InstructionSet::list_available_sets() {
        let service = Service::start_service_with_flags(&["--instructions", set.get_name()]);
        for path in &files {
            let name = path.file_stem().unwrap().to_str().unwrap();
            println!("{name} on {}", set.get_name());
            let case: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
            service.upload_dataset(name, case["dataset"].to_string());
            service.post_json("/networks", merge_json(json!({"name": name}), case["network"].clone())).expect_json(201);
            let job = service.run_job(name, "train", merge_json(json!({"dataset": name}), case["train"].clone()));
            let response = service.predict_rows(name, case["dataset"]["inputs"].as_array().unwrap()[..4].into());
            let outputs = |prediction: &Value| -> Value {
                ["outputs", "probabilities", "values"]
                    .iter()
                    .find_map(|field| prediction[field].as_object())
                    .unwrap()
                    .values()
                    .cloned()
                    .collect()
            };
            let actual = json!({
                "stop_reason": job["result"]["stop_reason"],
                "train_losses": collect_field(&service.list_epochs(&job).into(), "train_loss"),
                "layers": service.get_weights(name)[0]["layers"],
                "outputs_of_first_rows": response["predictions"].as_array().unwrap().iter().map(outputs).collect::<Value>(),
            });
            assert_values_close(&actual, &case["expected"], 1e-4);
        }
    }
}
