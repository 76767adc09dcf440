//! What `tpuft cache-tasks` puts in a cache, and what it says of it.

use serde_json::{Value, json};
use tpuft_pipeline::cache::Cache;
use tpuft_pipeline::schema::Objective;

use crate::support::Sandbox;

const BUILD: &str = "cache-tasks --name c --model $FIXTURES/tokenizer";

fn open(sandbox: &Sandbox) -> Cache {
    Cache::open(&[sandbox.path("tpuft-cache").into()], "c").unwrap()
}

/// The ids of each feature of each training example, with split documents joined again.
fn examples(cache: &Cache) -> Vec<Vec<Vec<u32>>> {
    let split = cache.split("train").unwrap();
    let mut pieces = Vec::new();
    for block in 0..split.blocks().len() {
        let block = split.reader().read(block).unwrap();
        for at in 0..block.segments(block.rows() - 1).end {
            let ids = |n| block.feature(n).values(at..at + 1).to_ids().unwrap();
            let ids: Vec<_> = (0..cache.features().len()).map(ids).collect();
            pieces.push((block.index(at) as usize, block.offset(at), ids));
        }
    }
    pieces.sort();
    let mut examples = vec![vec![Vec::new(); cache.features().len()]; split.examples() as usize];
    for (index, _, ids) in pieces {
        examples[index].iter_mut().zip(ids).for_each(|(whole, piece)| whole.extend(piece));
    }
    examples
}

/// The ids of a text, without EOS.
fn ids(cache: &Cache, text: &str) -> Vec<u32> {
    let mut ids = Vec::new();
    cache.tokenizer().unwrap().encoder().encode(text, &mut ids).unwrap();
    ids
}

fn json_lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn a_long_input_keeps_its_question_and_its_eos() {
    let sandbox = Sandbox::new();
    let long = "the river runs to the sea. ".repeat(40);
    let cases = [("short", "is it wet"), (&long, "is it wet"), ("short", &long)];
    let row =
        |(passage, question)| json!({"passage": passage, "question": question, "label": true});
    sandbox.write("train.jsonl", json_lines(cases.map(row)));
    let whole = cases.map(|(p, q)| format!("boolq passage: {p} question: {q}"));
    let line = format!("{BUILD} --task boolq --data train.jsonl --inputs-length 64");

    let summary = sandbox.json(&format!("{line} --truncate tail"));
    let cache = open(&sandbox);
    let mut lost = 0;
    for (example, text) in examples(&cache).iter().zip(&whole) {
        let mut expected = ids(&cache, text);
        lost += expected.drain(expected.len().min(63)..).len();
        assert_eq!(example[0], [expected, vec![1]].concat());
    }
    let inputs = &summary["splits"]["train"]["features"]["inputs"];
    assert_eq!((&inputs["truncated"], &inputs["truncated_tokens"]), (&json!(2), &json!(lost)));

    sandbox.run(&line).says(&["2 of 3 inputs in train were truncated to 64 tokens"]);
    let examples = examples(&open(&sandbox));
    assert_eq!(examples[0][0], [ids(&cache, &whole[0]), vec![1]].concat());
    let end = [ids(&cache, "question: is it wet"), vec![1]].concat();
    assert_eq!(examples[1][0], [&ids(&cache, &whole[1])[..64 - end.len()], &end].concat());
    // When the rest is too long by itself, all of the field goes and then the tail.
    let rest = ids(&cache, &format!("boolq passage: question: {long}"));
    assert_eq!(examples[2][0], [&rest[..63], &[1]].concat());
    assert!(examples.iter().all(|example| example[1] == [ids(&cache, "True"), vec![1]].concat()));
}

#[test]
fn the_summary_counts_what_is_stored_and_names_unknown_characters() {
    let sandbox = Sandbox::new();
    sandbox.write("a.tsv", "is it ~ fine ~\t{\"ok\": true}\nplain\tyes\nsay a lot\ta b c d e f g h i j k l m n o p q r s\n");
    let line = format!("{BUILD} --task text2text --data a.tsv --targets-length 16");
    let outcome = sandbox.run(&line).says(&[
        "warning: 1 of 3 targets in train hold unknown characters",
        "'{' 1, '}' 1",
        "warning: 1 of 3 targets in train were truncated",
    ]);
    assert!(
        outcome.stdout.contains("unknown characters in train inputs: '~' 2"),
        "{}",
        outcome.stdout
    );

    let (summary, cache) = (sandbox.json(&line), open(&sandbox));
    let (train, stored) = (&summary["splits"]["train"], examples(&cache));
    assert_eq!(
        (&summary["task"], &train["examples"], &train["skipped"]),
        (&json!("c"), &json!(3), &json!(0))
    );
    let shard = cache.location().join("train-00000-of-00001.arrow").read().unwrap();
    assert_eq!(train["bytes"], shard.len());
    for (n, name) in ["inputs", "targets"].into_iter().enumerate() {
        let (feature, tokens) =
            (&train["features"][name], stored.iter().map(|e| e[n].len()).sum::<usize>());
        let positions = train["rows"].as_f64().unwrap() * feature["length"].as_f64().unwrap();
        assert_eq!((&feature["tokens"], &feature["unknown"]), (&json!(tokens), &json!(1)));
        assert_eq!(feature["fill"], tokens as f64 / positions);
    }
    assert_eq!((stored[2][1].len(), stored[2][1][15]), (16, 1));
}

#[test]
fn documents_are_split_over_rows_and_no_token_is_lost() {
    let sandbox = Sandbox::new();
    let texts = [5, 15, 16, 17, 100].map(|words| vec!["the"; words].join(" "));
    sandbox.write("a.jsonl", json_lines(texts.iter().map(|text| json!({"text": text}))));
    sandbox.write("lm.toml", "objective = 'lm'\ntargets = '{text}'");
    let summary =
        sandbox.json(&format!("{BUILD} --task lm.toml --data a.jsonl --targets-length 16"));
    let cache = open(&sandbox);
    assert_eq!(examples(&cache), texts.map(|text| vec![[ids(&cache, &text), vec![1]].concat()]));
    let (train, features) = (&summary["splits"]["train"], &summary["splits"]["train"]["features"]);
    assert_eq!([&train["examples"], &train["rows"], &features["targets"]["tokens"]], [5, 10, 158]);
    assert!(features["inputs"].is_null() && features["targets"]["truncated"] == 0);

    sandbox.run(&format!("{BUILD} --task span-corruption --data a.jsonl"));
    let cache = open(&sandbox);
    assert_eq!(cache.features()[0].length, 568);
    let Objective::SpanCorruption { inputs_length, targets_length, .. } = cache.objective() else {
        panic!()
    };
    assert_eq!((inputs_length, targets_length), (512, 128));
}

#[test]
fn a_prompt_gives_way_to_its_completion_and_takes_no_loss() {
    let sandbox = Sandbox::new();
    sandbox.write("lm.toml", "objective = 'lm'\ninputs = '{a} so'\ntargets = '{b}'");
    sandbox.write("a.jsonl", json_lines([json!({"a": "the ".repeat(30), "b": "yes"})]));
    let line = format!("{BUILD} --task lm.toml --data a.jsonl --shorten a --targets-length 16");
    assert_eq!(sandbox.json(&line)["splits"]["train"]["features"]["targets"]["truncated"], 1);
    let cache = open(&sandbox);
    let [the, so, yes] = ["the", "so", "yes"].map(|text| ids(&cache, text));
    let kept = the.repeat(15 - so.len() - yes.len());
    assert_eq!(examples(&cache), [[[&kept[..], &so, &yes, &[1]].concat()]]);
    let block = cache.split("train").unwrap().reader().read(0).unwrap();
    assert_eq!(block.loss_start(0), 15 - yes.len());
}

#[test]
fn a_split_of_nothing_but_bad_records_fails_in_words() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jsonl", json_lines(vec![json!({"inputs": "a", "targets": null}); 2]));
    let line = format!("{BUILD} --task text2text --data a.jsonl --on-bad-record skip");
    sandbox.fails(&line, 1, &["no examples", "all 2 records are bad", "a.jsonl:1"]);
}

#[test]
fn ready_ids_are_kept_with_one_eos_and_checked_against_the_vocabulary() {
    let sandbox = Sandbox::new();
    let rows =
        [json!({"inputs": [9, 8, 1], "targets": [7]}), json!({"inputs": [0, 355], "targets": [1]})];
    sandbox.write("a.jsonl", json_lines(rows.clone()));
    let line = format!("{BUILD} --task text2text --data a.jsonl --tokenized");
    sandbox.run(&line);
    assert_eq!(json!(examples(&open(&sandbox))), json!([[[9, 8, 1], [7, 1]], [[0, 355, 1], [1]]]));
    sandbox.write("a.jsonl", json_lines(rows).replace("355", "356"));
    sandbox.fails(&line, 1, &["a.jsonl:2", "id 356", "--model"]);
}

#[test]
fn a_file_sorted_by_label_is_mixed_from_the_first_block() {
    let sandbox = Sandbox::new();
    let half = |label: &str| format!("is this so\t{label}\n").repeat(6000);
    sandbox.write("a.tsv", half("False") + &half("True"));
    sandbox.run(&format!("{BUILD} --task text2text --data a.tsv --inputs-length 64"));
    let block = open(&sandbox).split("train").unwrap().reader().read(0).unwrap();
    let early = (0..1000).filter(|&segment| block.index(segment) < 6000).count();
    assert!((420..580).contains(&early), "{early}");
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn boolq_packs_near_the_lower_bound_in_few_bytes() {
    let summary = Sandbox::new().json("cache-tasks --task boolq --data-dir $DATA/boolq");
    let train = &summary["splits"]["train"];
    let [inputs, targets] = ["inputs", "targets"].map(|name| &train["features"][name]);
    assert_eq!([&train["examples"], &summary["splits"]["validation"]["examples"]], [9427, 3270]);
    assert_eq!([&inputs["length"], &targets["length"]], [512, 32]);
    assert_eq!(
        [&inputs["tokens"], &inputs["truncated"], &inputs["unknown"]],
        [1_512_938, 32, 2655]
    );
    let number = |value: &Value| value.as_f64().unwrap();
    assert!(number(&train["rows"]) <= 2962.0, "{train}");
    assert!(number(&train["bytes"]) <= 1.5 * number(&inputs["tokens"]), "{train}");
}
