//! GPT-2 through `train`, `eval` and `compile`.

use std::fs;

use safetensors::SafeTensors;

use super::{ROWS, TINY, copy_model, greedy, loss, shouting};
use crate::support::{Sandbox, fixtures};
use crate::toy::{self, configure};

#[test]
fn id_0_is_learned_like_any_other_and_generation_stops() {
    let sandbox = shouting();
    let before = sandbox.json("eval");
    let perplexity = before["metrics"]["perplexity"].as_f64().unwrap();
    assert!((perplexity.ln() - before["loss"].as_f64().unwrap()).abs() < 1e-9, "{before}");

    let summary = sandbox.json("train --cached --steps 100 --learning-rate 0.01");
    let after = summary["evaluations"][0]["metrics"]["perplexity"].as_f64().unwrap();
    assert!(perplexity > 20.0 && after < 1.2, "{perplexity} to {after}");
    let output = greedy(&sandbox, "--model runs/shout");
    assert_eq!((&output["text"], &output["ending"]), (&"ha!! a fox!".into(), &"end".into()));
}

#[test]
fn a_corpus_shorter_than_a_row_trains_and_so_do_completions() {
    let sandbox = Sandbox::new();
    sandbox.write("short.txt", "the cat");
    let summary = sandbox.json(&format!("train --task lm --data short.txt {ROWS}"));
    assert!(summary["step"] == 1 && summary["loss"].as_f64().unwrap() > 0.0, "{summary}");

    sandbox.write("pairs.tsv", "zq:\tfox\nqz:\tdog\n");
    let line = format!("train --task completion --name pairs --data pairs.tsv {ROWS}");
    let summary = sandbox.json(&format!("{line} --steps 150 --learning-rate 0.01"));
    // Nothing tells which prompt comes, so a loss that counted the prompts could not be this low.
    assert!(summary["loss"].as_f64().unwrap() < 0.05, "{summary}");
    for (prompt, completion) in [("zq:", "fox"), ("qz:", "dog")] {
        let output =
            greedy(&sandbox, &format!("--model runs/pairs --start-document --prompt {prompt}"));
        assert_eq!(output["text"], completion);
    }
}

#[test]
fn random_weights_are_asked_for_and_follow_the_seed() {
    let sandbox = shouting();
    copy_model(&sandbox, "shape", &["config.json", "tokenizer.json"]);
    sandbox.fails("train --cached --model shape", 1, &["model.safetensors"]);
    let start = |run: &str, seed: u64| {
        let flags =
            format!("--from-scratch --steps 1 --eval-every 0 --seed {seed} --run-dir {run}");
        let summary = sandbox.json(&format!("train --cached --model shape {flags}"));
        // Small weights make every one of the 281 ids about as likely.
        assert!((summary["loss"].as_f64().unwrap() - 281_f64.ln()).abs() < 0.2, "{summary}");
        toy::saved_tensors(&sandbox, run, 1)
    };
    let first = start("a", 1);
    assert!(first == start("b", 1) && first != start("c", 2));
    let line = "train --cached --model shape --from-scratch --lora-rank 2";
    sandbox.fails(line, 2, &["would be random"]);
}

/// The model is wide because the CPU plugin has other kernels for large products.
#[test]
fn a_run_reports_the_score_that_its_checkpoint_gets() {
    let sandbox = shouting();
    copy_model(&sandbox, "wide", &["config.json", "tokenizer.json"]);
    for (field, value) in [("n_embd", 512), ("n_inner", 1024), ("n_layer", 1)] {
        configure(&sandbox, "wide", field, value);
    }
    let line = "train --cached --model wide --from-scratch --batch-size 32 --steps 3";
    let reported = sandbox.json(line)["evaluations"][0]["loss"].as_f64().unwrap();
    let found = loss(&sandbox, "runs/shout");
    assert!((reported - found).abs() < 1e-4, "{reported}, not {found}");
}

#[test]
fn a_large_batch_goes_in_parts_on_the_cpu() {
    let sandbox = shouting();
    let [parts, whole] = [("parts", "", 3), ("whole", "--microbatches 1", 1)].map(|run| {
        let (folder, flags, expected) = run;
        let line = "train --cached --batch-size 75 --steps 2 --eval-every 0";
        let summary = sandbox.json(&format!("{line} --run-dir {folder} {flags}"));
        let config = fs::read_to_string(sandbox.path(&format!("{folder}/config.toml"))).unwrap();
        assert!(config.contains(&format!("microbatches = {expected}\n")), "{config}");
        summary["loss"].as_f64().unwrap()
    });
    assert!((parts - whole).abs() < 1e-4, "{parts}, not {whole}");
}

#[test]
fn t5_learns_from_random_weights() {
    let sandbox = toy::sandbox();
    sandbox.run("train --cached --from-scratch --steps 40 --learning-rate 0.03 --eval-every 0");
    let losses = toy::losses(&sandbox, "runs/toy");
    let (first, last) = (losses[0].1, losses[losses.len() - 1].1);
    assert!((5.0..8.0).contains(&first) && last < first / 2.0, "{losses:?}");
}

#[test]
fn the_hubs_older_names_and_stored_masks_load_without_a_warning() {
    let sandbox = shouting();
    copy_model(&sandbox, "old", &["config.json", "tokenizer.json"]);
    let bytes = fs::read(fixtures().join("gpt2/tiny/model.safetensors")).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let bare = tensors.iter().map(|(name, view)| (name.trim_start_matches("transformer."), view));
    let mask = ("h.0.attn.bias", tensors.tensor("transformer.wpe.weight").unwrap());
    sandbox
        .write("old/model.safetensors", safetensors::serialize(bare.chain([mask]), None).unwrap());
    assert!(!sandbox.run("eval --model old").stderr.contains("warning"));
    assert_eq!(loss(&sandbox, "old"), loss(&sandbox, TINY));
}

#[test]
fn what_gpt2_cannot_do_is_refused_in_words() {
    let sandbox = shouting();
    sandbox.fails("eval --predictions out.jsonl", 2, &["perplexity", "tpuft generate"]);
    sandbox.fails(
        "train --cached --model $FIXTURES/t5/tiny",
        1,
        &["tokenizer.json", "spiece.model"],
    );
    for (field, value, words) in [
        ("n_head", 3.into(), &["n_head, 3, does not divide"][..]),
        ("n_layer", 0.into(), &["n_layer is 0"]),
        ("n_layer", 3.into(), &["transformer.h.2.ln_1.weight", "missing"]),
        ("vocab_size", 200.into(), &["281 ids", "only 200"]),
        ("tie_word_embeddings", false.into(), &["lm_head.weight"]),
        ("add_cross_attention", true.into(), &["not supported"]),
        ("activation_function", serde_json::json!("mish"), &["`mish` is not supported"]),
    ] {
        copy_model(&sandbox, "wrong", &["config.json", "tokenizer.json", "model.safetensors"]);
        configure(&sandbox, "wrong", field, value);
        sandbox.fails("eval --model wrong", 1, words);
    }
    let line = format!("compile --target v5e-1 --model {TINY} --targets-length 65");
    sandbox.fails(&line, 2, &["64 positions"]);
}

#[test]
fn the_step_and_the_decoder_compile_for_tpus() {
    let sandbox = Sandbox::new();
    sandbox.run("plugin install tpu");
    for flags in ["--target v2-8", "--target v5e-8 --mesh data=2,fsdp=2,model=2 --program decode"] {
        let fit = sandbox.json(&format!("compile {ROWS} {flags}"));
        assert!(fit["fits"] == true && fit["flops"].as_f64().unwrap() > 0.0, "{flags}: {fit}");
    }
}
