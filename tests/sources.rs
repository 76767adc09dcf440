//! Users' files through the binary: finding them, the hub, other tools' folders, and bad records.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{Outcome, Sandbox, fixtures};

pub(crate) const BUILD: &str = "cache-tasks --model $FIXTURES/tokenizer --task";

fn fixture(name: &str) -> Vec<u8> {
    fs::read(fixtures().join("sources").join(name)).unwrap()
}

fn copy(sandbox: &Sandbox, folder: &str) {
    for entry in fs::read_dir(fixtures().join("sources").join(folder)).unwrap() {
        let name = format!("{folder}/{}", entry.unwrap().file_name().display());
        sandbox.write(&name, fixture(&name));
    }
}

/// Each example as `split:targets`.
pub(crate) fn targets(outcome: &Outcome) -> String {
    let text = |line: &Value| {
        format!("{}:{}", line["split"].as_str().unwrap(), line["targets"].as_str().unwrap())
    };
    outcome.json_lines().iter().map(text).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_same_examples_give_the_same_shard_whatever_their_format() {
    let sandbox = Sandbox::new();
    let sheet = "Questions;;;\r\n;;;\r\n LABEL ;Notes;Question;Passage\r\n\
        TRUE;;is the river long;\"It runs \"\"past\"\" the mill,\tto the sea.\"\r\n\
        no;x;does the town have a port;\"It is on a hill.\nNo port.\"\r\n;;;\r\n\
        yes;;is the café open;null\r\n\
        0;;were there 007 boats;\"There were 12 boats; or 1.0\"\r\n\
        1;;is the house small;Das Haus ist klein.";
    let utf16 =
        format!("\u{feff}{sheet}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    sandbox.write("sheet.csv", utf16);
    sandbox.write("packed", zstd::encode_all(&fixture("boolq.jsonl")[..], 1).unwrap());
    let shard = |data: &str| {
        let built = sandbox.json(&format!("{BUILD} boolq --data {data}"));
        assert_eq!(built["splits"]["train"]["examples"], 5);
        let folder = sandbox.path(built["location"].as_str().unwrap());
        fs::read(folder.join("train-00000-of-00001.arrow")).unwrap()
    };
    let clean = shard("$FIXTURES/sources/boolq.jsonl");
    for data in ["sheet.csv", "packed", "$FIXTURES/sources/boolq.parquet", "$FIXTURES/sources/tfds"]
    {
        assert!(shard(data) == clean, "{data}");
    }
}

#[test]
fn a_bad_line_stops_the_build_unless_skipping_is_asked_for() {
    let sandbox = Sandbox::new();
    let good = "the river\tis long\n".repeat(699);
    sandbox.write("qa.tsv", format!("{good}no tab here\n{good}"));
    let build = format!("{BUILD} text2text --data qa.tsv");
    let words =
        ["error: qa.tsv:700: expected 2 tab-separated fields, found 1", "--on-bad-record skip"];
    sandbox.fails(&build, 1, &words);
    let preview = sandbox.fails("tasks text2text --data qa.tsv --preview all", 1, &words[..1]);
    assert!(!preview.says(&["fix the line"]).stderr.contains("--on-bad-record"));
    let built = sandbox.json(&format!("{build} --on-bad-record skip"));
    let train = &built["splits"]["train"];
    assert_eq!((&train["examples"], &train["skipped"]), (&json!(1398), &json!(1)));
    let rejects = fs::read_to_string(sandbox.path(train["rejects"].as_str().unwrap())).unwrap();
    assert!(rejects.contains("qa.tsv:700") && rejects.contains("no tab here"), "{rejects}");
}

#[test]
fn an_empty_file_fails_in_words() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.txt", "");
    sandbox.write("header.csv", "input,target\n");
    sandbox.fails(
        &format!("{BUILD} span-corruption --data empty.txt"),
        1,
        &["empty.txt: the file is empty"],
    );
    sandbox.fails(&format!("{BUILD} text2text --data header.csv"), 1, &["no examples"]);
}

#[test]
fn files_are_named_by_folder_glob_set_or_split() {
    let sandbox = Sandbox::new();
    let files = [
        ("set/qa.tsv-00000-of-00002", "a"),
        ("set/qa.tsv-00001-of-00002", "b"),
        ("set/README.md", "x"),
        ("set/.hidden", "x"),
        ("dir/train/1.tsv", "c"),
        ("dir/train/2.tsv", "d"),
        ("dir/val.tsv", "e"),
        ("dir/dev.old.tsv", "x"),
        ("dir/test.tsv", "f"),
        ("odd[1].tsv", "g"),
        ("both/qa_train.tsv", "h"),
        ("both/qa_dev.tsv", "i"),
    ];
    for (name, target) in files {
        sandbox.write(name, format!("some text\t{target}\n"));
    }
    let preview = |flags: &str| format!("tasks text2text --preview {flags}");
    for (flags, expected) in [
        ("--data set", "train:a train:b"),
        ("--data set/qa.tsv", "train:a train:b"),
        ("--data set/qa.tsv@2", "train:a train:b"),
        ("--data 'dev=s*/qa*' --data odd[1].tsv", "train:g validation:a validation:b"),
        ("--data '**/2.tsv'", "train:d"),
        ("--data both", "train:h validation:i"),
        ("--data dir", "train:c train:d validation:e"),
        ("--data-dir dir --data validation=dir/test.tsv", "train:c train:d validation:f"),
    ] {
        assert_eq!(targets(&sandbox.run(&preview(flags))), expected, "{flags}");
    }
    sandbox
        .run(&preview("--data-dir dir"))
        .says(&["validation is `val.tsv`, and not `dev.old.tsv`", "leaving out `test.tsv`"]);
    sandbox.write("dir/val.csv", "");
    sandbox.fails(
        &preview("--data-dir dir"),
        1,
        &["both val.csv and val.tsv", "--data validation="],
    );
    fs::remove_file(sandbox.path("set/qa.tsv-00000-of-00002")).unwrap();
    sandbox.fails(&preview("--data set/qa.tsv"), 1, &["1 shard of a set of 2"]);
    sandbox.run(&preview("--data 'set/qa*'")).says(&["warning", "only 1 of the set's 2 shards"]);
    sandbox.fails(&preview("--data 'none-*.tsv'"), 1, &["none-*.tsv: no file matches"]);
    sandbox.fails(&preview("--data none.tsv"), 1, &["none.tsv: no such file"]);
    sandbox.fails(&preview("--data-dir set"), 1, &["train.*"]);
    sandbox.fails(&preview("--data dir --encoding klingon"), 2, &["unknown encoding"]);
}

#[test]
fn a_tfds_shard_cut_between_records_is_caught() {
    let sandbox = Sandbox::new();
    copy(&sandbox, "tfds/tiny/1.0.0");
    let name = "tfds/tiny/1.0.0/tiny-train.tfrecord-00001-of-00002";
    let whole = fixture(name);
    let first = 16 + usize::from(whole[0]);
    for (length, found) in [(first, "1 record"), (0, "0 records")] {
        sandbox.write(name, &whole[..length]);
        for data in ["--data-dir tfds", "--data 'tfds/*/*/tiny-train*'"] {
            sandbox.fails(
                &format!("{BUILD} boolq {data}"),
                1,
                &[name, found, "gives this shard 3"],
            );
        }
    }
    fs::remove_file(sandbox.path(name)).unwrap();
    sandbox.fails(&format!("{BUILD} boolq --data-dir tfds"), 1, &[name, "missing"]);
}

#[test]
fn a_seqio_cache_imports_with_the_ids_that_seqio_reads() {
    let sandbox = Sandbox::new();
    let expected: Value = serde_json::from_slice(&fixture("seqio.json")).unwrap();
    let splits = expected.as_object().unwrap();
    for (split, index) in splits.keys().flat_map(|split| (0..64).map(move |index| (split, index))) {
        sandbox.write(&format!("seqio/tiny/{split}.tfrecord-{index:05}-of-00064"), "");
    }
    copy(&sandbox, "seqio/tiny");
    let build = format!("{BUILD} boolq --data-dir seqio");
    sandbox.run(&build).says(&["a seqio cache"]);
    let sorted = |mut rows: Vec<Value>| {
        rows.sort_by_key(Value::to_string);
        rows
    };
    for (split, rows) in splits {
        let lines =
            sandbox.run(&format!("inspect --task boolq --split {split} --examples")).json_lines();
        let ours = lines.iter().map(|line| json!([line["inputs"], line["targets"]])).collect();
        assert_eq!(sorted(ours), sorted(rows.as_array().unwrap().clone()));
    }
    let lines = sandbox.run("tasks boolq --preview --data validation=seqio").json_lines();
    let references = lines.iter().map(|line| line["references"].clone()).collect();
    assert_eq!(sorted(references), [json!(["False"]), json!(["True"])]);

    (0..64).for_each(|index| {
        sandbox.write(&format!("seqio/tiny/validation.tfrecord-{index:05}-of-00064"), "")
    });
    sandbox.write("seqio/tiny/stats.train.json", r#"{"examples": 6}"#);
    sandbox.fails(&build, 1, &["hold 5 records", "counts 6"]);
    fs::remove_file(sandbox.path("seqio/tiny/COMPLETED")).unwrap();
    sandbox.fails(&build, 1, &["COMPLETED"]);
}

/// Serves BoolQ's pinned files, and a data set of the same files on a branch.
fn hub() -> String {
    const PINNED: &str =
        "/datasets/aps/super_glue/resolve/3de24cf8022e94f4ee4b9d55a6f539891524d646/boolq";
    let commit = "a".repeat(40);
    let files = ["train-00000-of-00001.parquet", "validation-00000-of-00001.parquet"];
    let listed = ["README.md".into()].into_iter().chain(files.map(|file| format!("1.0/{file}")));
    let siblings: Vec<_> = listed.map(|path: String| json!({"rfilename": path})).collect();
    let listing = json!({"sha": commit, "siblings": siblings}).to_string();
    let mut pages = vec![("/api/datasets/some/set/revision/main".to_owned(), listing.into_bytes())];
    for folder in [PINNED.into(), format!("/datasets/some/set/resolve/{commit}/1.0")] {
        pages.extend(files.map(|file| (format!("{folder}/{file}"), fixture("boolq.parquet"))));
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let page = pages.iter().find(|(path, _)| request[0].split(' ').nth(1) == Some(path));
            let (status, body) = page.map_or((404, &[][..]), |(_, body)| (200, body));
            let head = format!(
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    format!("http://{address}")
}

#[test]
fn data_sets_come_from_the_hub_and_a_failure_names_the_other_ways() {
    let (sandbox, endpoint) = (Sandbox::new(), hub());
    let run = |line: &str, offline: &str| {
        let mut command = sandbox.command(line);
        command
            .env("HF_ENDPOINT", &endpoint)
            .env("HF_HOME", sandbox.path("hf"))
            .env("HF_HUB_OFFLINE", offline);
        Outcome::of(command.env_remove("HF_HUB_CACHE").env_remove("HF_TOKEN"))
    };
    run(&format!("{BUILD} boolq"), "1").expect(1).says(&["--data-dir", "--sample"]);
    run(&format!("{BUILD} cb"), "0").expect(1).says(&["aps/super_glue", "--data-dir"]);
    for offline in ["0", "1"] {
        for (data, expected) in [
            ("", "train:True validation:True"),
            ("--data hf://datasets/some/set", "train:True validation:True"),
            ("--data hf://datasets/some/set/1.0", "train:True validation:True"),
            ("--data 'hf://datasets/some/set/*/val*'", "train:True"),
        ] {
            assert_eq!(
                targets(&run(&format!("tasks boolq --preview 1 {data}"), offline).expect(0)),
                expected
            );
        }
    }
}

#[test]
fn a_printed_task_is_a_task_file() {
    let sandbox = Sandbox::new();
    let listed = sandbox.json("tasks");
    assert!(
        listed["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .any(|task| task["aliases"] == json!(["glue_cola_v002"]))
    );
    sandbox.write("mine.toml", sandbox.run("tasks super_glue_boolq_v102").stdout);
    let build =
        |task| sandbox.json(&format!("{BUILD} {task} --data $FIXTURES/sources/boolq.jsonl"));
    let (mine, builtin) = (build("mine.toml"), build("boolq"));
    assert_eq!((&mine["task"], &mine["splits"]), (&json!("mine"), &builtin["splits"]));
    let sample = sandbox.json(&format!("{BUILD} boolq --sample"));
    assert_eq!(
        (&sample["task"], &sample["splits"]["validation"]["examples"]),
        (&json!("boolq-sample"), &json!(20))
    );
    sandbox.fails("tasks bolq", 2, &["did you mean `boolq`"]);
}

#[test]
fn padding_is_cut_from_ids_and_a_split_answers_to_the_name_it_was_given() {
    let sandbox = Sandbox::new();
    sandbox.write("ids.jsonl", r#"{"inputs": [7, 1, 0, 0], "targets": [8, 0, 9, 0]}"#);
    sandbox.run(&format!("{BUILD} text2text --tokenized --data ids.jsonl --data dev=ids.jsonl"));
    let lines = sandbox.run("inspect --task text2text --split dev --examples").json_lines();
    assert_eq!((&lines[0]["inputs"], &lines[0]["targets"]), (&json!([7, 1]), &json!([8, 0, 9, 1])));
}
