//! `tpuft inspect`, and through it the batches that a run gets from caches and mixtures.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::Sandbox;

const MODEL: &str = "--model $FIXTURES/tokenizer";

/// Builds a cache of `count` questions, all with the same answer.
fn build(sandbox: &Sandbox, name: &str, count: usize, answer: &str, lengths: &str) {
    let lines = (0..count).map(|number| format!("question: is {number} small\t{answer}\n"));
    sandbox.write(&format!("{name}.tsv"), lines.collect::<String>());
    sandbox.run(&format!(
        "cache-tasks --task text2text --name {name} --data {name}.tsv {MODEL} {lengths}"
    ));
}

fn questions() -> Sandbox {
    let sandbox = Sandbox::new();
    build(&sandbox, "qa", 300, "True", "--inputs-length 64 --targets-length 16");
    sandbox
}

fn ids(value: &Value) -> Vec<u64> {
    value.as_array().unwrap().iter().map(|id| id.as_u64().unwrap()).collect()
}

/// The ids of each segment of each row of a side, `encoder` or `decoder`.
fn rows(batches: &[Value], side: &str) -> Vec<Vec<Vec<u64>>> {
    let tokens = if side == "encoder" { "encoder_input_tokens" } else { "decoder_target_tokens" };
    let of_batch = |batch: &Value| {
        let segments = batch[format!("{side}_segment_ids")].as_array().unwrap();
        let row = |(tokens, segments): (&Value, &Value)| {
            let pairs: Vec<_> = ids(segments).into_iter().zip(ids(tokens)).collect();
            let runs = pairs.chunk_by(|a, b| a.0 == b.0).filter(|run| run[0].0 != 0);
            runs.map(|run| run.iter().map(|pair| pair.1).collect()).collect()
        };
        batch[tokens].as_array().unwrap().iter().zip(segments).map(row).collect::<Vec<_>>()
    };
    batches.iter().flat_map(of_batch).collect()
}

#[test]
fn describes_figures_lengths_and_rows() {
    let sandbox = questions();
    let text = sandbox.run("inspect --task qa").stdout;
    for words in ["300", "lengths of inputs in train", "inputs:  question: is ", "targets: True"] {
        assert!(text.contains(words), "no `{words}` in:\n{text}");
    }
    let document = sandbox.json("inspect");
    assert_eq!(document["splits"]["train"]["examples"], 300);
    let bins = document["histograms"]["inputs"].as_array().unwrap();
    assert_eq!(bins.iter().map(|bin| bin["count"].as_u64().unwrap()).sum::<u64>(), 300);
    let first = &document["decoded_rows"][0][0];
    assert_eq!(first["inputs"], format!("question: is {} small", first["index"]));
}

#[test]
fn an_epoch_of_batches_holds_each_example_once() {
    let sandbox = questions();
    let examples = sandbox.run("inspect --task qa --examples").json_lines();
    let indices: BTreeSet<_> =
        examples.iter().map(|line| line["index"].as_u64().unwrap()).collect();
    assert!(examples.len() == 300 && indices.into_iter().eq(0..300));
    assert!(examples.iter().all(|line| ids(&line["targets"]).last() == Some(&1)));

    let epoch = sandbox.json("inspect")["splits"]["train"]["rows"].as_u64().unwrap() as usize;
    let batches = sandbox.run("inspect --batches 0..30 --batch-size 8").json_lines();
    let mut fed = rows(&batches, "encoder")[..epoch].concat();
    let mut stored: Vec<_> = examples.iter().map(|line| ids(&line["inputs"])).collect();
    fed.sort();
    stored.sort();
    assert_eq!(fed, stored);
}

#[test]
fn a_seek_and_each_host_get_their_part_of_the_same_batches() {
    let sandbox = questions();
    let batches =
        |flags: &str| sandbox.run(&format!("inspect --batch-size 12 {flags}")).json_lines();
    let whole = batches("--batches 0..20 --seed 3");
    assert_eq!((&whole[19]["step"], whole[0].as_object().unwrap().len()), (&json!(19), 9));
    assert_eq!(batches("--batches 17..20 --seed 3"), whole[17..]);
    assert_ne!(batches("--batches 0..1"), whole[..1]);
    let hosts = (0..3).map(|host| batches(&format!("--batches 5..6 --seed 3 --host {host}/3")));
    assert_eq!(rows(&hosts.collect::<Vec<_>>().concat(), "encoder"), rows(&whole[5..6], "encoder"));
    assert_eq!(batches("--batches 1000000000000..1000000000001").len(), 1);
    assert_eq!(batches("--batches 4..4").len(), 0);
}

#[test]
fn wrong_calls_say_what_is_expected() {
    let sandbox = questions();
    sandbox.fails("inspect --batches 9..2", 2, &["A..B"]);
    sandbox.fails("inspect --batches 0..1 --host 2/2", 2, &["I/N"]);
    sandbox.fails("inspect --batches 0..1 --batch-size 10 --host 0/4", 2, &["8 or 12"]);
    sandbox.fails("inspect --batches 0..1 --batch-size 0", 2, &["0 rows"]);
    sandbox.fails("inspect --examples --verify", 2, &["--verify"]);
    sandbox.fails("inspect --examples --seed 1", 2, &["--seed"]);
    sandbox.fails("inspect --host 0/2", 2, &["--batches"]);
    sandbox.fails("inspect --split test", 2, &["no split test", "train"]);
    sandbox.fails("inspect --task other", 1, &["no cache named other", "qa"]);
}

#[test]
fn damage_is_found_and_named() {
    let sandbox = questions();
    assert_eq!(sandbox.json("inspect --verify")["verified"], true);
    let folder = sandbox.path(sandbox.json("inspect")["location"].as_str().unwrap());
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let shard =
        files.filter(|path| path.extension().is_some_and(|end| end == "arrow")).min().unwrap();
    let name = shard.file_name().unwrap().to_str().unwrap();
    let mut bytes = std::fs::read(&shard).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(&shard, &bytes).unwrap();
    for mode in ["--verify", "--examples", "--batches 0..99"] {
        sandbox.fails(&format!("inspect {mode}"), 1, &[name, "block 0", "hint:"]);
    }
    std::fs::write(&shard, &bytes[..middle]).unwrap();
    sandbox.fails("inspect --verify", 1, &[name, "should have"]);
}

/// Two documents, of which the second fills many rows.
fn documents() -> Sandbox {
    let sandbox = Sandbox::new();
    let long: String = (0..400).map(|number| format!("{number} boats ")).collect();
    sandbox.write("web.jsonl", format!("{}\n{}\n", json!({"text": "one"}), json!({"text": long})));
    sandbox
}

#[test]
fn a_document_that_spans_rows_is_one_example() {
    let sandbox = documents();
    let examples = |length: usize| {
        let lengths = format!("--inputs-length {length} --targets-length 8");
        sandbox.run(&format!("cache-tasks --task prefix-lm --data web.jsonl {MODEL} {lengths}"));
        sandbox.run("inspect --examples").json_lines()
    };
    let (cut, whole) = (examples(16), examples(8192));
    assert_eq!(cut.len(), 2);
    assert!(cut.iter().all(|line| whole.contains(line) && line.get("inputs").is_none()));
}

#[test]
fn raw_text_objectives_feed_every_token() {
    // The fixture's pieces lie under its sentinels, and above the padding and the EOS.
    let text = |ids: Vec<u64>| {
        let mut pieces: Vec<_> = ids.into_iter().filter(|id| (2..256).contains(id)).collect();
        pieces.sort_unstable();
        pieces
    };
    for task in ["span-corruption", "prefix-lm"] {
        let sandbox = documents();
        let built = sandbox.json(&format!(
            "cache-tasks --task {task} --data web.jsonl {MODEL} --inputs-length 64"
        ));
        let epoch = &built["splits"]["train"]["rows"];
        let examples = sandbox.run("inspect --examples").json_lines();
        let stored = text(examples.iter().flat_map(|line| ids(&line["targets"])).collect());
        let batches =
            sandbox.run(&format!("inspect --batches 0..2 --batch-size {epoch}")).json_lines();
        for batch in batches.chunks(1) {
            let sides = ["encoder", "decoder"].map(|side| rows(batch, side).concat().concat());
            assert_eq!(text(sides.concat()), stored, "{task}");
        }
        let shown = sandbox.run("inspect").stdout;
        assert_eq!(shown.contains("targets: <extra_id_0>"), task == "span-corruption", "{shown}");
    }
}

#[test]
fn mixtures_come_from_a_list_or_a_file() {
    let sandbox = questions();
    build(&sandbox, "few", 100, "the answer is no", "--inputs-length 32 --targets-length 32");
    sandbox.write("mix.toml", "[[member]]\ntask = 'qa'\n[[member]]\ntask = 'few'\nweight = 4\n");
    let qa_target = ids(&sandbox.run("inspect --task qa --examples").json_lines()[0]["targets"]);
    for (task, name, share) in [("qa,few", "qa+few", 0.75), ("mix.toml", "mix", 0.2)] {
        let document = sandbox.json(&format!("inspect --task {task}"));
        assert_eq!(document["task"], name);
        assert!((document["shares"]["qa"]["examples"].as_f64().unwrap() - share).abs() < 1e-6);
        let batches = sandbox.run(&format!("inspect --task {task} --batches 0..100")).json_lines();
        let widths =
            ["encoder_positions", "decoder_positions"].map(|key| ids(&batches[0][key][0]).len());
        assert_eq!(widths, [64, 32]);
        let targets = rows(&batches, "decoder").concat();
        let found =
            targets.iter().filter(|&ids| *ids == qa_target).count() as f64 / targets.len() as f64;
        assert!((found - share).abs() < 0.02, "{found} of the examples of {task}");
    }
    let examples = sandbox.run("inspect --task mix.toml --examples").json_lines();
    assert_eq!(examples.iter().filter(|line| line["task"] == "few").count(), 100);

    sandbox.fails("inspect --task mix.toml,qa", 2, &["mix.toml is a mixture"]);
    sandbox.write("typo.toml", "[[member]]\ntask = 'qa'\nwieght = 2\n");
    sandbox.fails("inspect --task typo.toml", 2, &["typo.toml: line 3", "wieght"]);
    let other = std::fs::read(crate::support::fixtures().join("tokenizer/variants/bytes.model"));
    sandbox.write("other-model/spiece.model", other.unwrap());
    sandbox.run("cache-tasks --task text2text --name odd --data qa.tsv --model other-model");
    sandbox.fails("inspect --task qa,odd", 1, &["different tokenizers", "other-model"]);
}

#[test]
fn speech_is_shown_as_frames_and_its_batches_are_normalised() {
    let sandbox = Sandbox::new();
    sandbox.write("a.wav", crate::recordings::tone(2240));
    sandbox.write("a.tsv", "PATH\tDURATION\tTRANSCRIPT\na.wav\t0.14\tone\n");
    sandbox.run("cache-tasks --task speech --data a.tsv");
    let text = sandbox.run("inspect").stdout;
    assert!(text.contains("inputs:  15 frames") && text.contains("targets: one"), "{text}");

    let frames = |value: &Value| serde_json::from_value::<Vec<Vec<f32>>>(value.clone()).unwrap();
    let raw = frames(&sandbox.run("inspect --examples").json_lines()[0]["inputs"]);
    let batch = |flags| {
        let line = format!("inspect --batches 3..4 --batch-size 1 {flags}");
        sandbox.run(&line).json_lines().remove(0)
    };
    let plain = batch("--spec-augment off");
    let fed = frames(&plain["encoder_input_features"][0]);
    assert_eq!((raw.len(), raw[0].len(), &plain["bucket"]), (15, 80, &json!(0)));
    // The clip is the whole split, so each of its bins is centred, and keeps its sign.
    for bin in 0..80 {
        let mean = |frames: &[Vec<f32>]| frames[..15].iter().map(|f| f[bin]).sum::<f32>() / 15.0;
        assert!(mean(&fed).abs() < 0.02, "bin {bin}");
        assert!(raw.iter().zip(&fed).all(|(r, f)| (r[bin] - mean(&raw)) * f[bin] > -0.01));
    }
    assert_ne!(batch("--spec-augment 9x0.5,9x40"), plain);
    sandbox.fails("inspect --batches 0..1 --spec-augment lots", 2, &["10x0.05,1x27"]);
}
