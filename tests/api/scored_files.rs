//! A scored file has one row for each input row, with the input's cells unchanged.

use serde_json::{Value, json};

use crate::service::{Service, collect_field, find_warning};
use crate::tables::{SeededRng, generate_csv, load_misread_fixture};

/// Starts a service with two regression models: `n` with numeric feature `x` and categorical feature `kind`, and
/// `only_x` with feature `x`.
fn start_service_with_models() -> Service {
    let service = Service::start_default_service();
    service.upload_dataset(
        "d",
        generate_csv("x,kind,y", 60, |row, _| format!("0.{},{},{row}.5", row % 10, ["a", "b"][row % 2])),
    );
    service.train_network("n", json!({"dataset": "d", "target": "y", "epochs": 1}));
    service.train_network("only_x", json!({"dataset": "d", "target": "y", "ignore": "kind", "epochs": 1}));
    service
}

/// Scores `file` with `model`, and returns one flag per output row that is true if the row has a prediction.
fn list_row_scored_flags(service: &Service, model: &str, file: impl AsRef<[u8]>) -> Vec<bool> {
    let predictions = service.score_file(model, file).expect_json(200)["predictions"].take();
    let has_value = |item: &Value| {
        assert_ne!(item["value"].is_number(), item["error"].is_string(), "{item}");
        item["value"].is_number()
    };
    predictions.as_array().unwrap().iter().map(has_value).collect()
}

#[test]
fn non_data_rows_preserve_row_index() {
    let service = start_service_with_models();
    for (file, expected) in [
        ("x,kind\n0.1,a\n,\n0.2,b\n\n0.3,a\n,\n\n", vec![true, false, true, false, true, false]),
        ("name,x,kind\nBP,0.1,a\nEsso,0.2,b\nTotal,0.3,\n", vec![true; 3]),
        (
            "name,x,kind\n,kg,\nBP,0.1,a\nname,x,kind\nEsso,0.2,b\nAgip,0.3,a\nAral,0.4,b\nSource: survey,,\n",
            vec![false, true, false, true, true, true, false],
        ),
        ("name,x,kind\n\"two\nlines\",0.1,a\n\"x\",0.2,b\n", vec![true; 2]),
        ("x,kind\r\r\n0.1,a\r\r\n0.2,b\r\r\n", vec![true; 2]),
    ] {
        assert_eq!(list_row_scored_flags(&service, "n", file), expected, "{file:?}");
    }
    assert_eq!(list_row_scored_flags(&service, "only_x", load_misread_fixture("blank-line.jsonl")), [true; 2]);
    assert_eq!(list_row_scored_flags(&service, "only_x", r#"{"x":{"0":0.1,"1":0.2}}"#), [true; 2]);
    let scored = service.score_file_to_csv("n", "x,kind\n0.1,a\n,\n0.2,b\n");
    assert_eq!(scored.lines().nth(2), Some(",,,no_prediction: the row is empty"));
}

#[test]
fn scored_rows_include_row_level_warnings() {
    let service = start_service_with_models();
    assert!(service.score_file_to_csv("n", "x,kind\n0.1,a\n").starts_with("x,kind,prediction\n"));
    // The rows that produce warnings are located after the first batch.
    let clean_rows = "0.1,a\n".repeat(900_000);
    let scored = service.score_file_to_csv("n", format!("x,kind\n{clean_rows}abc,a\n0.2,new\n"));
    let lines: Vec<&str> = scored.lines().collect();
    assert!(lines.len() == 900_003 && lines[0] == "x,kind,prediction,warnings" && lines[1].ends_with(','));
    assert!(
        lines[900_001].contains("unreadable_cells") && lines[900_001].contains("\"\"abc\"\""),
        "{}",
        lines[900_001]
    );
    assert!(lines[900_002].contains("unseen_value") && lines[900_002].contains("\"\"new\"\""), "{}", lines[900_002]);
    assert_eq!(service.get_json("/networks/n/drift")["rows"], 900_003);
}

#[test]
fn cells_and_names_are_returned_unchanged() {
    let service = start_service_with_models();
    let scored = service.score_file_to_csv("only_x", load_misread_fixture("echo-ids.parquet"));
    assert!(scored.contains("\n9007199254740993,0.7,") && scored.contains("\n12345678901234567891,0.2,"), "{scored}");
    let scored = service.score_file_to_csv("only_x", load_misread_fixture("unused-list.parquet"));
    assert!(scored.starts_with("tags,x,prediction\n\"[\"\"a\"\"]\",0.7,"), "{scored}");
    let scored = service.score_file_to_csv("only_x", "\u{feff},id,id, x\n0, 北京 ,007,0.50\n");
    assert!(scored.starts_with("\u{feff},id,id, x,prediction\n0, 北京 ,007,0.50,"), "{scored}");
    assert!(service.score_file_to_csv("only_x", "id,x\n =1+1,0.5\n").contains("\n' =1+1,"));
}

#[test]
fn random_files_produce_one_output_row_per_input_row() {
    let service = start_service_with_models();
    let rows =
        ["p,0.1,a", "q,0.25,b", ",,", "r,,a", "Total,0.9,", "name,x,kind", "s,abc,new", "\"t,u\",0.3,b", " v ,1e-1,A"];
    for seed in 0..60 {
        let random = &mut SeededRng::new(seed);
        let lines: Vec<&str> =
            (0..1 + random.sample_index_below(30)).map(|_| random.sample_item(&rows)).chain(["w,0.5,a"]).collect();
        let file = format!("name,x,kind\n{}\n", lines.join("\n"));
        let scored = service.score_file_to_csv("n", &file);
        assert_eq!(scored.lines().count(), lines.len() + 1, "{file}");
        assert!(
            scored.lines().zip(file.lines()).all(|(output, input)| output.starts_with(&format!("{input},"))),
            "{scored}"
        );
        assert_eq!(list_row_scored_flags(&service, "n", &file).len(), lines.len());
    }
}

#[test]
fn overflow_produces_row_level_error() {
    let service = start_service_with_models();
    let mut weights = service.get_json("/networks/only_x/weights");
    weights["target_scales"][0]["spread"] = json!(1e300);
    service.post_json("/networks/only_x/versions", weights).expect_json(201);
    assert_eq!(
        service.post_json("/networks/only_x/predict", json!({"inputs": [[0.5], [1e14]]})).assert_problem(422, "finite")
            ["row"],
        2
    );
    let response = service.score_file("only_x", "x\n0.5\n1e14\n").expect_json(200);
    assert_eq!(
        collect_field(&response["predictions"], "value").iter().map(Value::is_null).collect::<Vec<_>>(),
        [false, true]
    );
    assert_eq!(find_warning(&response, "unscored_rows")["row"], 2);
    let request = json!({"inputs": [{"name": "input", "shape": [1, 1], "datatype": "FP32", "data": [0.5]}]});
    service.post_json("/v2/models/only_x/infer", request).assert_error(400, "finite");
}
