//! Caches and run folders that a release wrote are scored and resumed as that release did it.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::{Outcome, Sandbox, fixtures};
use crate::toy::losses;

/// Has a copy of `fixtures/runs-v1`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let (from, to) = (fixtures().join("runs-v1/."), sandbox.path(""));
    Outcome::of(Command::new("cp").arg("-R").args([from, to])).expect(0);
    sandbox
}

fn read(sandbox: &Sandbox, file: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(file)).unwrap()).unwrap()
}

/// The losses after the resume depend on the weights, the slots, the order of the data and the masks.
fn goes_on(sandbox: &Sandbox, name: &str) {
    let recorded = read(sandbox, "losses.json")[name].take();
    let expected: Vec<f64> = serde_json::from_value(recorded["train"].clone()).unwrap();
    let is_close = |a: f64, b: f64| (a / b - 1.0).abs() < 1e-4;
    sandbox.run(&format!("inspect --task {name} --verify"));

    let score = sandbox.json(&format!("eval --task {name} --model runs/{name}"))["loss"].take();
    assert!(is_close(score.as_f64().unwrap(), recorded["eval"].as_f64().unwrap()), "{score}");
    assert_eq!(sandbox.json(&format!("train --cached --task {name} --steps 5"))["resumed_from"], 2);
    let found = losses(sandbox, &format!("runs/{name}"));
    let agree =
        found.iter().zip(&expected).filter(|(found, expected)| is_close(found.1, **expected));
    assert_eq!(agree.count(), 5, "{found:?}, not {expected:?}");
}

#[test]
fn t5_with_adafactor() {
    goes_on(&sandbox(), "t5");
}

#[test]
fn adapters_of_gpt2_on_documents() {
    let sandbox = sandbox();
    let mut adapters = read(&sandbox, "runs/lora/lora.json");
    adapters["base"] = fixtures().join("gpt2/tiny").to_str().into();
    sandbox.write("runs/lora/lora.json", adapters.to_string());
    goes_on(&sandbox, "lora");
}

#[test]
fn a_conformer_on_speech() {
    goes_on(&sandbox(), "speech");
}
