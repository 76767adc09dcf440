//! What `--model` accepts, and the real T5 models against transformers' figures.

use std::fs;

use safetensors::SafeTensors;

use crate::support::Sandbox;
use crate::toy::{self, configure, copy_model};

/// Rewrites the weights in `folder`, with each tensor under the name that `rename` gives, if any.
fn rename_tensors(sandbox: &Sandbox, folder: &str, rename: impl Fn(&str) -> Option<&str>) {
    let file = format!("{folder}/model.safetensors");
    let bytes = fs::read(sandbox.path(&file)).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let kept = tensors.iter().filter_map(|(name, view)| Some((rename(name)?, view)));
    sandbox.write(&file, safetensors::serialize(kept, None).unwrap());
}

#[test]
fn weights_that_do_not_fit_their_configuration_are_named() {
    let sandbox = toy::sandbox();
    let missing = "decoder.block.0.layer.1.EncDecAttention.k.weight";
    copy_model(&sandbox, "missing");
    rename_tensors(&sandbox, "missing", |name| (name != missing).then_some(name));
    sandbox.fails("train --cached --model missing", 1, &[missing]);

    for (field, value, words) in [
        ("d_ff", 64.into(), &["DenseReluDense.wi.weight", "64"][..]),
        ("tie_word_embeddings", false.into(), &["lm_head.weight"]),
        ("vocab_size", 300.into(), &["356 ids", "only 300"]),
        ("num_heads", 0.into(), &["config.json", "num_heads is 0"]),
        ("d_model", "wide".into(), &["config.json", "expected usize"]),
        ("feed_forward_proj", "swish".into(), &["`swish` is not supported"]),
        ("model_type", serde_json::json!("bart"), &["`bart` are not supported"]),
    ] {
        copy_model(&sandbox, "wrong");
        configure(&sandbox, "wrong", field, value);
        sandbox.fails("eval --model wrong", 1, words);
    }
}

#[test]
fn the_embedding_may_have_another_of_its_names() {
    let sandbox = toy::sandbox();
    copy_model(&sandbox, "renamed");
    let other = "decoder.embed_tokens.weight";
    rename_tensors(&sandbox, "renamed", |name| {
        Some(if name == "shared.weight" { other } else { name })
    });
    assert_eq!(sandbox.json("eval --model renamed"), sandbox.json("eval"));
}

#[test]
fn another_tokenizer_or_a_tensorflow_checkpoint_is_refused_by_name() {
    let sandbox = toy::sandbox();
    let gpt2 = "distilbert/distilgpt2";
    sandbox.fails(&format!("train --cached --model {gpt2}"), 1, &[gpt2, "t5/tiny", "tokenizer"]);
    let outcome = crate::support::Outcome::of(
        &mut sandbox.command("train --cached --model gs://t5-data/pretrained_models/small"),
    );
    assert_ne!(outcome.says(&["TensorFlow", "google-t5/t5-small"]).status, Some(0));
}

/// `fixtures/t5/pretrained.json` is made by `fixtures/t5/make.py`.
#[test]
fn t5_small_and_flan_t5_small_give_the_loss_and_text_of_transformers() {
    let reference: serde_json::Value =
        serde_json::from_str(include_str!("../fixtures/t5/pretrained.json")).unwrap();
    let sandbox = Sandbox::new();
    sandbox.write("pairs.tsv", reference["pairs"].as_str().unwrap());
    sandbox.run("cache-tasks --task text2text --data validation=pairs.tsv --inputs-length 64 --targets-length 32");
    for (model, expected) in reference["models"].as_object().unwrap() {
        let outcome = sandbox
            .run(&format!("eval --model {model} --batch-size 2 --predictions p.jsonl --json"));
        assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
        let losses = [&outcome.json_lines()[0], expected].map(|of| of["loss"].as_f64().unwrap());
        assert!((losses[0] - losses[1]).abs() < 1e-4, "{model}: {losses:?}");
        let lines = toy::read_json_lines(&sandbox, "p.jsonl");
        let predictions: serde_json::Value =
            lines.iter().map(|line| line["prediction"].clone()).collect();
        assert_eq!(predictions, expected["predictions"], "{model}");
    }
}
