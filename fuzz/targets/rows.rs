//! Fuzzes prediction row parsing: no input panics, and accepted rows have the same values as with `serde_json`.
#![no_main]

use std::sync::{Arc, LazyLock};

use engine::{DecisionOptions, EngineLimits, InstructionSet, Model, Predictor};

const MODEL: &str = r#"{"format": 1, "task": "regression", "targets": ["y"], "output": "linear", "loss": "squared_error",
    "target_scales": [{"center": 0, "spread": 1}], "baseline": [0], "hidden": [],
    "encoding": [{"name": "x", "type": "number", "scale": {"center": 0, "spread": 1}, "mean": 0, "gaps": false, "range": [0, 5]},
                 {"name": "kind", "type": "category", "values": ["a", "1"], "gaps": false}],
    "members": [{"layers": [{"weights": [[1, 2, 3]], "bias": [0]}]}]}"#;

static PREDICTOR: LazyLock<Predictor> = LazyLock::new(|| {
    Predictor::new(
        Arc::new(Model::from_json(MODEL.as_bytes(), &EngineLimits::default()).unwrap()),
        InstructionSet::detect_best_instruction_set(),
    )
});

fn predict_json(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let ((rows, length), mut out) = (PREDICTOR.read_rows(text, 100).ok()?, Vec::new());
    PREDICTOR.predict_rows(rows, &DecisionOptions::default(), false).ok()?.write_json(&mut out);
    Some((out, length))
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // The fast path for short numbers requires trailing bytes, so the input is padded.
    let Some((response, length)) = predict_json(&[text, &[b' '; 20]].concat()) else { return };
    // Python's bare NaN and Infinity are the only extension of JSON.
    let standard = String::from_utf8_lossy(&text[..length])
        .replace("NaN", "null")
        .replace("-Infinity", "null")
        .replace("Infinity", "null");
    serde_json::from_str::<serde::de::IgnoredAny>(&standard).unwrap();
    if let Ok(rows) = serde_json::from_slice::<serde_json::Value>(&text[..length]) {
        assert_eq!(predict_json(rows.to_string().as_bytes()).unwrap().0, response);
    }
});
