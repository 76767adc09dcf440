//! Language-model caches.

mod buckets;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, fixtures, real_data};

const GPT2: &str = "cache-tasks --model distilbert/distilgpt2 --task";
const END: u64 = 50_256;

/// The ids of each example of a split, in source order.
pub(crate) fn examples(sandbox: &Sandbox, flags: &str) -> Vec<Vec<u64>> {
    let mut lines = sandbox.run(&format!("inspect --examples {flags}")).json_lines();
    lines.sort_by_key(|line| line["index"].as_u64());
    lines.iter().map(|line| serde_json::from_value(line["targets"].clone()).unwrap()).collect()
}

/// Runs a script of `fixtures/sources`, and gives the JSON that it prints.
pub(crate) fn reference(script: &str, arguments: &[String]) -> Value {
    let python = std::env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must be set");
    let mut command = Command::new(python);
    command.arg(fixtures().join("sources").join(script)).args(arguments);
    serde_json::from_str(&Outcome::of(&mut command).expect(0).stdout).unwrap()
}

#[test]
fn the_marker_ends_a_document_in_a_text_file_and_is_text_in_a_field() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "!Hello!\n\n<|endoftext|>  world\n");
    sandbox.write("b.jsonl", json!({"body": "<|endoftext|>"}).to_string());
    sandbox.run(&format!("{GPT2} lm --data a.txt"));
    assert_eq!(
        examples(&sandbox, "--task lm"),
        [&[0, 15496, 0, 628, END][..], &[220, 995, 198, END]]
    );
    sandbox.run(&format!("{GPT2} lm --data b.jsonl --targets-template {{body}}"));
    assert_eq!(examples(&sandbox, "--task lm"), [[27, 91, 437, 1659, 5239, 91, 29, END]]);
}

#[test]
fn a_file_a_folder_a_glob_a_csv_and_a_field_give_the_same_documents() {
    let sandbox = Sandbox::new();
    let documents = ["One, \"two\".\n", " Three\n\nfour"];
    sandbox.write("all.txt", documents.join("<|endoftext|>"));
    sandbox.write("texts/a.txt", documents[0]);
    sandbox.write("texts/b.txt", documents[1]);
    sandbox.write("texts/README.md", "About these");
    sandbox.write("a.csv", "poems\n\"One, \"\"two\"\".\n\"\n\" Three\n\nfour\"\n");
    sandbox
        .write("a.json", json!(documents.map(|text| json!({"id": 1, "text": text}))).to_string());
    for data in ["all.txt", "texts", "texts/*.txt", "a.csv", "a.json"] {
        let lines = sandbox.run(&format!("tasks lm --preview all --data {data}")).json_lines();
        assert_eq!(
            lines,
            documents.map(|text| json!({"split": "train", "targets": text})),
            "{data}"
        );
    }
}

#[test]
fn documents_of_any_length_keep_every_token_and_end_once() {
    let sandbox = Sandbox::new();
    let lengths = [5, 16, 17, 100];
    sandbox.write("a.txt", lengths.map(|length| " a".repeat(length - 1)).join("<|endoftext|>"));
    let built = sandbox.json(&format!("{GPT2} lm --data a.txt --targets-length 16"));
    let targets = &built["splits"]["train"]["features"]["targets"];
    assert_eq!([&targets["tokens"], &targets["truncated"]], [138, 0]);
    let expected = lengths.map(|length| [vec![257; length - 1], vec![END]].concat());
    assert_eq!(examples(&sandbox, "--task lm"), expected);
}

#[test]
fn thirty_tokens_fill_a_batch_and_id_zero_is_no_padding() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "! a".repeat(14) + "!");
    sandbox.run(&format!("{GPT2} lm --data a.txt"));
    let batch = &sandbox.run("inspect --task lm --batches 0..1 --batch-size 8").json_lines()[0];
    let rows = |name: &str| serde_json::from_value::<Vec<Vec<u64>>>(batch[name].clone()).unwrap();
    let real = [vec![1; 30], vec![0; 1024 - 30]].concat();
    assert_eq!(rows("decoder_loss_weights"), vec![real; 8]);
    assert_eq!(rows("decoder_target_tokens")[7][27..30], [257, 0, END]);

    for empty in ["", "\n \n", "<|endoftext|>\n"] {
        sandbox.write("empty.txt", empty);
        sandbox.fails(&format!("{GPT2} lm --data empty.txt"), 1, &["empty.txt", "hint"]);
    }
}

#[test]
fn only_the_completion_takes_loss() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", json!({"prompt": "Hello!", "completion": " world"}).to_string());
    let templates = "--inputs-template {prompt} --targets-template {completion}";
    for task in ["completion".into(), format!("lm {templates}")] {
        sandbox.run(&format!("{GPT2} {task} --name pairs --data a.jsonl --targets-length 6"));
        let batch = &sandbox.run("inspect --batches 0..1 --batch-size 1").json_lines()[0];
        assert_eq!(batch["decoder_target_tokens"], json!([[15496, 0, 995, END, 0, 0]]));
        assert_eq!(batch["decoder_loss_weights"], json!([[0, 0, 1, 1, 0, 0]]));
    }
}

#[test]
fn a_share_is_held_out_only_when_that_makes_sense() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", " a\n".repeat(90) + &" b\n".repeat(10));
    let build = "cache-tasks --model distilbert/distilgpt2 --task lm --data a.txt";
    sandbox.run(&format!("{build} --validation-share 0.102"));
    let document = |word, lines| [[word, 198].repeat(lines), vec![END]].concat();
    assert_eq!(examples(&sandbox, "--task lm"), [document(257, 90)]);
    assert_eq!(examples(&sandbox, "--task lm --split validation"), [document(275, 10)]);
    sandbox.run(&format!("{build} --validation-share 0.2")).says(&["validation share changed"]);
    sandbox.fails(&format!("{build} --validation-share 5"), 2, &["between 0 and 1"]);
    sandbox.fails(&format!("{build} --data dev=a.txt --validation-share 0.1"), 2, &["leave out"]);
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn real_text_has_the_ids_that_tokenizers_gives_it() {
    let sandbox = Sandbox::new();
    // Each is one document. The first two are read in pieces, and the second has CRLF.
    let names = [
        "tinyshakespeare/input.txt",
        "text/plato-republic.txt",
        "multilingual/udhr_jpn.txt",
        "multilingual/udhr_hin.txt",
        "multilingual/emoji.txt",
    ];
    let files = names.map(|name| real_data().join(name).display().to_string());
    let built = sandbox.json(&format!("{GPT2} lm --data {}", files.join(" --data ")));
    let tokenizer = sandbox.path(built["location"].as_str().unwrap()).join("tokenizer.json");
    let arguments = [&[tokenizer.display().to_string()], &files[..]].concat();
    let expected: Vec<Vec<u64>> = serde_json::from_value(reference("ids.py", &arguments)).unwrap();
    let ours = examples(&sandbox, "--task lm");
    assert_eq!(ours.len(), names.len());
    for ((ours, expected), name) in ours.iter().zip(expected).zip(names) {
        assert!(*ours == [expected, vec![END]].concat(), "{name}");
    }
}
