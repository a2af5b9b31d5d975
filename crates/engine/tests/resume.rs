//! An interrupted run resumes from its checkpoint, repeats no epoch, and matches an uninterrupted run bit for bit.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use engine::{EngineLimits, InstructionSet, JobContext, JobKind, JobPlan, TrainEvent, from_value};
use serde_json::{Value, json};

fn create_job_plan(mut request: Value, instructions: InstructionSet) -> JobPlan {
    let format_row = |row: u32| {
        format!(
            "{},{},k{},{}\n",
            row * 7 % 31,
            f64::from(row).sin(),
            row % 11,
            ["a", "b", "c"][(row * row % 3) as usize]
        )
    };
    let text: String = ["x,z,kind,y\n".into()].into_iter().chain((0..1500).map(format_row)).collect();
    let parsed =
        tables::read_table(&[tables::FileSource::Bytes(text.into())], &Default::default(), &Default::default())
            .unwrap();
    (request["dataset"], request["target"]) = ("d".into(), "y".into());
    let definition = from_value(json!({"name": "n"})).unwrap();
    let context = JobContext {
        table: parsed.table,
        definition,
        warm_start: None,
        previous: None,
        is_legacy_job: false,
        instructions,
        limits: EngineLimits::default(),
    };
    JobPlan::new(JobKind::Train, from_value(request).unwrap(), context).unwrap()
}

fn serialize_snapshot(checkpoint: engine::RunSnapshot) -> Vec<u8> {
    let mut bytes = Vec::new();
    checkpoint.write_snapshot(&mut bytes).unwrap();
    bytes
}

#[test]
fn resumed_run_matches_uninterrupted_run() {
    let layers = |activation| json!([{"units": 250, "activation": activation, "dropout": 0.3}, {"units": 130, "activation": "prelu"}]);
    let requests = [
        json!({"hidden": layers("sigmoid"), "epochs": 6, "batch_size": 20, "schedule": "cosine", "input_dropout": 0.1}),
        json!({"hidden": layers("maxout"), "epochs": 3, "batch_size": 1, "optimizer": {"kind": "sgd", "momentum": 0.5}}),
        json!({"hidden": layers("relu"), "epochs": 9, "batch_size": "full", "optimizer": {"kind": "sgd"}, "keep": "last"}),
        json!({"hidden": layers("tanh"), "epochs": 9, "stop": {"patience": 3, "max_weight_change": 1e-9}}),
        json!({"hidden": layers("relu"), "epochs": 4, "optimizer": {"kind": "muon"}, "weight_averaging": true}),
        json!({"epochs": 12}),
    ];
    for (request, instructions) in requests
        .iter()
        .flat_map(|request| InstructionSet::list_available_sets().into_iter().map(move |set| (request, set)))
    {
        let job_plan = create_job_plan(request.clone(), instructions);
        let train = |polls_between_interrupts: usize| {
            let (saved, epochs, mut interrupt_count) = (Mutex::new(None), AtomicUsize::new(0), 0);
            loop {
                let (poll_count, checkpoint) = (AtomicUsize::new(0), saved.lock().unwrap().take());
                let result = job_plan.execute_run(
                    0,
                    checkpoint,
                    &mut |_| unreachable!("an initial run loads no result"),
                    &|event| {
                        match event {
                            TrainEvent::Epoch(_) => drop(epochs.fetch_add(1, Relaxed)),
                            TrainEvent::Resumable { checkpoint, is_last: true } => {
                                *saved.lock().unwrap() = Some(serialize_snapshot(checkpoint()))
                            }
                            _ => {}
                        }
                        poll_count.fetch_add(1, Relaxed) < polls_between_interrupts + interrupt_count % 3
                    },
                );
                match result {
                    Ok(result) => return (result.to_bytes(), epochs.into_inner(), interrupt_count),
                    Err(error) => assert!(error.code == "interrupted" && interrupt_count < 1000, "{error}"),
                }
                interrupt_count += 1;
            }
        };
        let ((expected, epochs, _), (resumed, resumed_epochs, interrupt_count)) = (train(usize::MAX / 2), train(5));
        assert!(
            expected == resumed && epochs == resumed_epochs && interrupt_count >= 2,
            "{request} on {}",
            instructions.get_name()
        );
    }
}

#[test]
fn invalid_checkpoint_restarts_run() {
    let train = |unit_count: u32| {
        create_job_plan(
            json!({"hidden": [{"units": unit_count}], "epochs": 3}),
            InstructionSet::detect_best_instruction_set(),
        )
    };
    let (job_plan, saved) = (train(8), Mutex::new(Vec::new()));
    let save_checkpoint = |event: TrainEvent| {
        if let TrainEvent::Resumable { checkpoint, .. } = event {
            *saved.lock().unwrap() = serialize_snapshot(checkpoint());
        }
        true
    };
    train(9).execute_run(0, None, &mut |_| unreachable!("an initial run loads no result"), &save_checkpoint).unwrap();
    let mismatched = saved.into_inner().unwrap();
    let run_from = |checkpoint| {
        job_plan
            .execute_run(0, checkpoint, &mut |_| unreachable!("an initial run loads no result"), &|_| true)
            .unwrap()
            .to_bytes()
    };
    for bytes in [mismatched[..mismatched.len() / 2].to_vec(), mismatched, Vec::new()] {
        assert!(run_from(Some(bytes)) == run_from(None));
    }
}
