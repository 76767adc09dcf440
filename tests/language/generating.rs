//! `generate`. Most calls have the sizes of [`SHARED`], and so share their compiled programs.

use serde_json::Value;

use super::{TINY, each};
use crate::support::Sandbox;

const SHARED: &str = "--prompts prompts.txt --max-new-tokens 16 --batch-size 2";

/// A field of what transformers did with a model.
fn recorded(model: &str, field: &str) -> Value {
    let all = serde_json::from_str::<Value>(include_str!("../../fixtures/gpt2/generated.json"));
    all.unwrap()[model][field].take()
}

/// A sandbox with a model's reference prompts, and its outputs by flags.
fn reference(model: &str) -> (Sandbox, serde_json::Map<String, Value>) {
    let prompts = recorded(model, "prompts");
    let prompts = prompts.as_array().unwrap().iter();
    let sandbox = Sandbox::new();
    let lines: String = prompts.map(|text| format!("{}\r\n", text.as_str().unwrap())).collect();
    sandbox.write("prompts.txt", format!("\u{feff}{lines}"));
    (sandbox, recorded(model, "outputs").as_object().unwrap().clone())
}

fn writes_as_transformers_does(name: &str, model: &str, layout: &str) {
    let (sandbox, references) = reference(name);
    for (flags, expected) in &references {
        let outcome =
            sandbox.run(&format!("generate --model {model} {SHARED} {layout} {flags} --json"));
        assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
        let written = &outcome.json_lines()[0];
        for field in ["ids", "text"] {
            assert_eq!(each(&written["outputs"], field), each(expected, field), "{flags}");
        }
        assert_eq!(written["compilations"], 2);
    }

    let line = format!("generate --model {model} {SHARED} {layout} --temperature 0 --top-tokens 3");
    let ours = sandbox.json(&line)["outputs"][0]["top_tokens"].take();
    let theirs: Vec<[[f64; 3]; 3]> = serde_json::from_value(recorded(name, "top")).unwrap();
    assert_eq!(ours.as_array().unwrap().len(), theirs.len());
    for (place, theirs) in theirs.iter().enumerate() {
        for (column, field) in ["id", "logit", "probability"].into_iter().enumerate() {
            let values = each(&ours[place], field).into_iter().map(|value| value.as_f64().unwrap());
            let agree = values.zip(theirs).filter(|(a, b)| (a - b[column]).abs() < 1e-3);
            assert_eq!(agree.count(), 3, "{field} of {}, not {theirs:?}", ours[place]);
        }
    }
}

#[test]
fn greedy_and_beam_outputs_of_a_tiny_gpt2_are_those_of_transformers() {
    writes_as_transformers_does("tiny", TINY, "");
}

#[test]
fn so_are_they_on_a_mesh() {
    writes_as_transformers_does("tiny", TINY, "--devices 4 --mesh fsdp=2,model=2");
}

#[test]
fn so_are_those_of_distilgpt2() {
    writes_as_transformers_does("distilbert/distilgpt2", "distilgpt2", "");
}

#[test]
fn so_are_those_of_t5_small() {
    writes_as_transformers_does("google-t5/t5-small", "t5-small", "");
}

#[test]
fn samples_depend_on_the_seed_and_not_on_the_batches() {
    let (sandbox, references) = reference("tiny");
    let outputs = |flags: &str| {
        let line = format!("generate --model {TINY} --prompts prompts.txt --max-new-tokens 16");
        sandbox.json(&format!("{line} {flags}"))["outputs"].take()
    };
    let first = outputs("--batch-size 2 --samples 3 --temperature 1");
    assert!(each(&first, "prompt").into_iter().eq((0..15).map(|number| number / 3)), "{first}");
    assert_ne!(first[0]["ids"], first[1]["ids"]);
    assert_eq!(first, outputs("--batch-size 1 --samples 3 --temperature 1"));
    assert_ne!(first, outputs("--batch-size 2 --samples 3 --temperature 1 --seed 1"));
    for narrowest in ["--top-k 1", "--top-p 0.01"] {
        let narrowed = outputs(&format!("--batch-size 2 --temperature 1 {narrowest}"));
        assert_eq!(each(&narrowed, "ids"), each(&references["--temperature 0"], "ids"));
    }
}

#[test]
fn an_output_ends_before_a_stop_string() {
    let (sandbox, references) = reference("tiny");
    let line = format!("generate --model {TINY} {SHARED} --stop 'e su' --stop 'n the m'");
    let whole = each(&references["--temperature 0"], "text").into_iter();
    let cut = |text: &Value| {
        let text = text.as_str().unwrap();
        text.split("e su").next().unwrap().split("n the m").next().unwrap().to_owned()
    };
    let expected: Vec<_> = whole.map(cut).collect();
    let streamed = sandbox.run(&format!("{line} --temperature 0")).stdout;
    assert_eq!(streamed, expected.join("\n====================\n") + "\n");

    let greedy = &sandbox.json(&format!("{line} --temperature 0"))["outputs"];
    assert_eq!(each(greedy, "text"), Vec::from_iter(expected.iter().map(String::as_str)));
    assert_eq!(each(greedy, "ending"), ["stop", "stop", "stop", "end", "stop"]);
    let searched = &sandbox.json(&format!("{line} --beams 3 --samples 2"))["outputs"];
    assert!(each(searched, "ending").contains(&&"stop".into()), "{searched}");
    assert!(each(searched, "text").into_iter().all(|text| *text == cut(text)), "{searched}");
}

#[test]
fn one_prompt_or_none_is_written_as_in_a_file() {
    let (sandbox, references) = reference("tiny");
    sandbox.write("one.jsonl", "\n{\"prompt\": \"a dog sees\"}\n");
    for (number, flags) in
        [(1, "--prompt 'a dog sees'"), (1, "--prompts one.jsonl"), (2, ""), (2, "--start-document")]
    {
        let line = format!("generate --model {TINY} --max-new-tokens 16 --temperature 0 {flags}");
        let expected = references["--temperature 0"][number]["text"].as_str().unwrap();
        assert_eq!(sandbox.run(&line).stdout, format!("{expected}\n"));
    }
}

#[test]
fn a_wrong_call_or_file_is_refused_in_words() {
    let sandbox = Sandbox::new();
    sandbox.write("long.txt", format!("short\n{}\n", "x".repeat(60)));
    sandbox.write("longer.txt", "x".repeat(65));
    sandbox.write("latin.txt", b"fine\ncaf\xe9\n");
    sandbox.write("wrong.jsonl", "\"fine\"\r{\"text\": \"a\"}\r");
    sandbox.write("empty.txt", "");
    for (flags, status, words) in [
        ("--prompts long.txt --max-new-tokens 6", 2, &["prompt 2", "--max-new-tokens 5"][..]),
        ("--prompts longer.txt", 2, &["65 tokens", "at most 64"]),
        ("--prompts latin.txt", 1, &["latin.txt, line 2", "UTF-8"]),
        ("--prompts wrong.jsonl", 1, &["wrong.jsonl, line 2", "no prompt"]),
        ("--prompts empty.txt", 1, &["empty.txt has no prompts"]),
        ("--max-new-tokens 0", 2, &["--max-new-tokens cannot be 0"]),
        ("--temperature nan", 2, &["--temperature cannot be NaN"]),
        ("--top-p 1.5", 2, &["from 0 to 1"]),
        ("--beams 2 --samples 3", 2, &["--samples cannot be 3"]),
        ("--beams 2 --top-k 5", 2, &["draws nothing"]),
        ("--beams 2 --top-tokens 5 --json", 2, &["records no tokens"]),
        ("--top-tokens 5", 2, &["pass --json"]),
        ("--length-penalty 2", 2, &["--beams"]),
        ("--stop ''", 2, &["--stop cannot be empty"]),
        ("--batch-size 0", 2, &["--batch-size 1"]),
    ] {
        sandbox.fails(&format!("generate --model {TINY} {flags}"), status, words);
    }
    sandbox.fails("generate --model $FIXTURES/t5/tiny", 2, &["give it a prompt"]);
}
