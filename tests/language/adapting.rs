//! LoRA and `export`.

use std::fs;

use super::{TINY, copy_model, greedy, loss, shouting};
use crate::cloud::Bucket;
use crate::support::{Sandbox, fixtures};
use crate::toy;

const FILES: [&str; 3] = ["config.json", "model.safetensors", "tokenizer.json"];

/// Trains adapters for 40 steps. Evaluation during the run keeps them apart, and `eval` and
/// `export` merge them, so the losses agree only if the merge is right.
fn adapts_and_merges(sandbox: &Sandbox, flags: &str) {
    let summary = sandbox.json(&format!("train --cached --run-dir run --steps 40 {flags}"));
    let saved = toy::saved_tensors(sandbox, "run", 40);
    assert!(saved.iter().all(|(name, _)| name.contains(".lora_")), "{:?}", saved[0].0);

    let (apart, merged) =
        (summary["evaluations"][0]["loss"].as_f64().unwrap(), loss(sandbox, "run"));
    let before = sandbox.json("eval")["loss"].as_f64().unwrap();
    assert!(apart < 0.9 * before && (apart - merged).abs() < 1e-4, "{before}, {apart}, {merged}");
    sandbox.run("export --model run --out merged");
    assert_eq!(loss(sandbox, "merged"), merged);
}

#[test]
fn adapters_of_t5_train_and_merge() {
    let sandbox = toy::sandbox();
    adapts_and_merges(&sandbox, "--lora-rank 2 --learning-rate 0.02 --dropout 0");
    let written = |model: &str| greedy(&sandbox, &format!("--model {model} --prompt '7 red'"));
    assert_eq!(written("run"), written("merged"));
}

#[test]
fn adapters_of_gpt2_train_merge_resume_and_keep_to_their_base() {
    let sandbox = shouting();
    copy_model(&sandbox, "base", &FILES);
    let flags = "--model base --lora-rank 2 --learning-rate 0.02";
    adapts_and_merges(&sandbox, flags);

    sandbox.run(&format!("train --cached --run-dir broken --steps 15 {flags}"));
    sandbox.run("train --cached --run-dir broken --steps 40");
    assert!(toy::saved_tensors(&sandbox, "broken", 40) == toy::saved_tensors(&sandbox, "run", 40));
    sandbox.fails("train --cached --run-dir broken --steps 50 --lora-rank 3", 1, &["--lora-rank"]);

    // New adapters start as nothing, on top of the old ones.
    sandbox.run("train --cached --run-dir second --steps 0 --model run --lora-rank 2");
    assert_eq!(loss(&sandbox, "second"), loss(&sandbox, "run"));
    sandbox.fails("export --model second --out base --overwrite", 2, &["is made from"]);

    fs::copy(sandbox.path("merged/model.safetensors"), sandbox.path("base/model.safetensors"))
        .unwrap();
    sandbox.fails("eval --model run", 1, &["base", "have changed", "lora.json"]);
    fs::remove_dir_all(sandbox.path("base")).unwrap();
    sandbox.fails("generate --model run", 1, &["the base model of", "lora.json"]);
    sandbox.write("run/lora.json", r#"{"rank": 2, "base": "run", "xxh3": ""}"#);
    sandbox.fails("generate --model run", 1, &["leads back to itself"]);
    sandbox.fails("train --cached --lora-rank 17", 2, &["from 1 to 16"]);
}

#[test]
fn an_export_has_the_same_tensors_and_replaces_a_model_only_when_told() {
    let sandbox = Sandbox::new();
    sandbox.run("export --model $FIXTURES/t5/tiny --out t5").says(&["protobuf"]);
    sandbox.write("t5/tokenizer.json", "converted");
    sandbox.run("export --model t5 --out out");
    assert_eq!(fs::read(sandbox.path("out/tokenizer.json")).unwrap(), b"converted");
    sandbox.write("out/README.md", "mine");
    let line = format!("export --model {TINY} --out out");
    sandbox.fails(&line, 2, &["config.json", "--overwrite"]);
    assert_eq!(sandbox.json(&format!("{line} --overwrite"))["parameters"], 9472);

    let names = fs::read_dir(sandbox.path("out")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.collect();
    names.sort();
    assert_eq!(names, [&["README.md"][..], &FILES, &["tokenizer_config.json"]].concat());
    let [ours, theirs] = [sandbox.path("out"), fixtures().join("gpt2/tiny")]
        .map(|folder| fs::read(folder.join("model.safetensors")).unwrap());
    let [ours, theirs] =
        [&ours, &theirs].map(|b| safetensors::SafeTensors::deserialize(b).unwrap());
    assert!(theirs.iter().all(|(name, view)| ours.tensor(name).unwrap() == view));

    sandbox.write("run/tpuft.lock", "");
    sandbox.fails(&format!("export --model {TINY} --out run --overwrite"), 2, &["run folder"]);
    sandbox.fails("export --model run --out other", 1, &["no checkpoint yet"]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn an_export_goes_to_a_bucket_and_loads_from_it() {
    let (sandbox, bucket) = (Sandbox::new(), Bucket::new());
    bucket.run(&sandbox, &format!("export --model {TINY} --out gs://$BUCKET/model"));
    bucket.run(&sandbox, "export --model gs://$BUCKET/model --out back");
    sandbox.run(&format!("export --model {TINY} --out direct"));
    for file in FILES {
        let read = |folder: &str| fs::read(sandbox.path(folder).join(file)).unwrap();
        assert_eq!(bucket.get(&format!("model/{file}")).unwrap(), read("direct"));
        assert_eq!(read("back"), read("direct"));
    }
}
