//! GPT-2, `generate`, LoRA and `export`. `fixtures/gpt2/make.py` makes the model and references.

mod generating;

use serde_json::Value;

const TINY: &str = "$FIXTURES/gpt2/tiny";

/// One field of each output of `generate --json`.
fn each<'a>(outputs: &'a Value, field: &str) -> Vec<&'a Value> {
    outputs.as_array().unwrap().iter().map(|output| &output[field]).collect()
}
