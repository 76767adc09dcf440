//! GPT-2, `generate`, LoRA and `export`. `fixtures/gpt2/make.py` makes the model and references.

mod adapting;
mod generating;
mod training;

use std::fs;

use serde_json::Value;

use crate::support::{Sandbox, fixtures};

const TINY: &str = "$FIXTURES/gpt2/tiny";

/// What every cache here is built with, so that runs share a compiled step.
const ROWS: &str = "--model $FIXTURES/gpt2/tiny --targets-length 32";

/// One field of each output of `generate --json`.
fn each<'a>(outputs: &'a Value, field: &str) -> Vec<&'a Value> {
    outputs.as_array().unwrap().iter().map(|output| &output[field]).collect()
}

/// A sandbox whose only cache has one document, several times in each split. It is full of id 0.
fn shouting() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("shout.txt", "ha!! a fox!<|endoftext|>".repeat(7));
    let data = "--data train=shout.txt --data validation=shout.txt";
    sandbox.run(&format!("cache-tasks --task lm --name shout {data} {ROWS}"));
    sandbox
}

/// Copies some of the tiny model's files to `folder`.
fn copy_model(sandbox: &Sandbox, folder: &str, files: &[&str]) {
    for file in files {
        let bytes = fs::read(fixtures().join("gpt2/tiny").join(file)).unwrap();
        sandbox.write(&format!("{folder}/{file}"), bytes);
    }
}

fn loss(sandbox: &Sandbox, model: &str) -> f64 {
    sandbox.json(&format!("eval --model {model}"))["loss"].as_f64().unwrap()
}

/// The likeliest output for one prompt, or for none.
fn greedy(sandbox: &Sandbox, flags: &str) -> Value {
    let line = format!("generate --max-new-tokens 16 --temperature 0 {flags}");
    sandbox.json(&line)["outputs"][0].take()
}
