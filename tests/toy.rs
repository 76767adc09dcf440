//! A toy task for the tiny T5 in `fixtures/t5`.
//!
//! Compiling a step takes seconds even at this size, so tests keep to these shapes where they can
//! and share one compiled executable.

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, fixtures};

pub(crate) const VALIDATION_EXAMPLES: usize = 45;

/// Lines whose target follows from one word of the input. No constant answer gets over a third.
pub(crate) fn lines(numbers: std::ops::Range<usize>) -> String {
    let line = |number: usize| {
        let (word, label) = [("red", "a"), ("green", "the end"), ("blue", "it is")][number % 3];
        format!("{} {word}\t{label}\n", number * 37 % 1000)
    };
    numbers.map(line).collect()
}

pub(crate) const CACHE: &str = "cache-tasks --task text2text --name toy --model $FIXTURES/t5/tiny \
    --data train=train.tsv --data validation=validation.tsv --inputs-length 32 --targets-length 16";

/// A sandbox whose only cache is `toy`.
pub(crate) fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("train.tsv", lines(0..150));
    sandbox.write("validation.tsv", lines(150..150 + VALIDATION_EXAMPLES));
    sandbox.run(CACHE);
    sandbox
}

/// Copies the tiny model to `folder`, for a test to damage.
pub(crate) fn copy_model(sandbox: &Sandbox, folder: &str) {
    for file in ["config.json", "model.safetensors", "spiece.model"] {
        let bytes = fs::read(fixtures().join("t5/tiny").join(file)).unwrap();
        sandbox.write(&format!("{folder}/{file}"), bytes);
    }
}

/// Changes one field of the configuration in `folder`.
pub(crate) fn configure(sandbox: &Sandbox, folder: &str, field: &str, value: impl Into<Value>) {
    let file = format!("{folder}/config.json");
    let mut config: Value =
        serde_json::from_slice(&fs::read(sandbox.path(&file)).unwrap()).unwrap();
    config[field] = value.into();
    sandbox.write(&file, config.to_string());
}

pub(crate) fn read_json_lines(sandbox: &Sandbox, file: &str) -> Vec<Value> {
    let text = fs::read_to_string(sandbox.path(file)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The step and the loss of each training line of a run's `metrics.jsonl`.
pub(crate) fn losses(sandbox: &Sandbox, run: &str) -> Vec<(u64, f64)> {
    let lines = read_json_lines(sandbox, &format!("{run}/metrics.jsonl"));
    lines.iter().filter_map(|line| Some((line["step"].as_u64()?, line["loss"].as_f64()?))).collect()
}

/// The steps that a run has a whole checkpoint of.
pub(crate) fn saved_steps(sandbox: &Sandbox, run: &str) -> Vec<u64> {
    let folders = fs::read_dir(sandbox.path(run).join("checkpoints")).into_iter().flatten();
    let whole =
        folders.map(Result::unwrap).filter(|entry| entry.path().join("manifest.json").exists());
    let mut steps: Vec<u64> = whole
        .map(|entry| entry.file_name().to_str().unwrap()["step-".len()..].parse().unwrap())
        .collect();
    steps.sort_unstable();
    steps
}

/// Every tensor of a single host's checkpoint, as a sorted list of their names and bytes.
pub(crate) fn saved_tensors(sandbox: &Sandbox, run: &str, step: u64) -> Vec<(String, Vec<u8>)> {
    let folder = sandbox.path(&format!("{run}/checkpoints/step-{step:08}"));
    let mut tensors = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            let bytes = fs::read(path).unwrap();
            let piece = safetensors::SafeTensors::deserialize(&bytes).unwrap();
            tensors
                .extend(piece.iter().map(|(name, view)| (name.to_owned(), view.data().to_vec())));
        }
    }
    assert!(!tensors.is_empty());
    tensors.sort();
    tensors
}
