//! The readers on real public files, against expected outputs and other programs' readings.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tpuft_pipeline::progress::Silent;
use tpuft_pipeline::task::{Content, Item, Overrides, Task};

use crate::support::{Outcome, Sandbox, fixtures, real_data};

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(real_data().join(folder)).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.to_str().unwrap().ends_with(ending));
    assert!(!files.is_empty(), "no {ending} in {folder}");
    files
}

fn preview(flags: &str) -> Vec<Value> {
    Sandbox::new().run(&format!("tasks {flags} --preview all")).json_lines()
}

fn reference(arguments: &[&str]) -> String {
    let python = std::env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must be set");
    let script = fixtures().join("sources/reference.py");
    Outcome::of(Command::new(python).arg(script).args(arguments)).expect(0).stdout
}

/// One field of every record, with `None` for a bad record.
fn column(path: &str, template: &str) -> Vec<Option<String>> {
    let mut overrides = Overrides::default();
    overrides.data = vec![path.into()];
    overrides.targets_template = Some(template.into());
    let task = Task::load("span-corruption", &overrides).unwrap();
    let (reader, mut values) = (task.open(&Silent).unwrap()[0].plan(&Silent).unwrap(), Vec::new());
    for chunk in reader.units().iter().flat_map(|unit| reader.chunks(unit).unwrap()) {
        let read = reader.read(&chunk.unwrap(), &mut |item| {
            values.push(match item {
                Item::Bad(_) => None,
                Item::Example(example) => match example.targets {
                    Content::Text { text, .. } => Some(text.to_owned()),
                    Content::Ids(_) => panic!("expected text"),
                },
            });
            Ok(())
        });
        read.unwrap();
    }
    values
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn boolq_is_the_same_in_every_format() {
    let sandbox = Sandbox::new();
    let original = real_data().join("boolq/validation.jsonl");
    reference(&["convert", original.to_str().unwrap(), sandbox.path("").to_str().unwrap()]);
    let read = |data: &str| sandbox.run(&format!("tasks boolq --preview all --data {data}")).stdout;
    let expected = read("$DATA/boolq/validation.jsonl");
    assert_eq!(
        (expected.lines().count(), expected.matches(r#""targets":"True""#).count()),
        (3270, 2033)
    );
    for data in [
        "$DATA/boolq/dev.original.jsonl",
        "plain.tsv",
        "quoted.tsv",
        "a.csv",
        "a.parquet",
        "a.tfrecord",
    ] {
        assert!(read(data) == expected, "{data}");
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn csv_spectrum_gives_its_expected_rows() {
    for csv in files("csv/csv-spectrum/csvs", ".csv") {
        let csv = csv.to_str().unwrap();
        let json = csv.replace("/csvs/", "/json/").replace(".csv", ".json");
        let rows: Vec<Value> = serde_json::from_slice(&fs::read(&json).unwrap()).unwrap();
        // The `_crlf` files are kept with plain newlines, though their expected rows are not.
        let (sandbox, text) =
            (Sandbox::new(), fs::read_to_string(csv).unwrap().replace("\r\n", "\n"));
        sandbox
            .write("a.csv", if csv.contains("_crlf") { text.replace('\n', "\r\n") } else { text });
        let csv = sandbox.path("a.csv").display().to_string();
        for name in rows[0].as_object().unwrap().keys() {
            let expected: Vec<_> =
                rows.iter().map(|row| row[name].as_str().map(String::from)).collect();
            for path in [&csv, &json] {
                assert_eq!(column(path, &format!("{{{name}}}")), expected, "{path}");
            }
        }
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn parquet_columns_equal_pyarrows() {
    for path in
        [files("parquet/parquet-testing", ".parquet"), files("parquet/c4", ".parquet")].concat()
    {
        let path = path.to_str().unwrap();
        let columns: Vec<(String, Vec<Option<String>>)> =
            serde_json::from_str(&reference(&["columns", path])).unwrap();
        for (name, expected) in columns {
            assert_eq!(column(path, &format!("{{{name}|join}}")), expected, "{path}: {name}");
        }
    }
    let path = |name: &str| format!("{}/parquet/parquet-testing/{name}", real_data().display());
    for template in ["{c_customer_id}", "{c_birth_country}", "{c_email_address}"] {
        // CSV has no null.
        let ours = column(&path("delta_byte_array.parquet"), template)
            .into_iter()
            .map(|v| v.or(Some(String::new())));
        assert_eq!(
            ours.collect::<Vec<_>>(),
            column(&path("delta_byte_array_expect.csv"), template)
        );
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn every_text_file_is_read_whole() {
    for path in ["text", "multilingual", "parallel", "tinyshakespeare"]
        .map(|folder| files(folder, ".txt"))
        .concat()
    {
        let text = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
        let ours: String =
            column(path.to_str().unwrap(), "{text}").into_iter().map(Option::unwrap).collect();
        assert!(ours == text.trim_start_matches('\u{feff}').trim_end(), "{}", path.display());
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn every_data_set_gives_all_its_examples() {
    let taxi = "$DATA/tfrecord/gzip/taxi_tfrecord-00000-of-00012.gz";
    let english = "$DATA/parallel/newstest2019-src.eng.txt";
    for (flags, count) in [
        ("boolq --data-dir $DATA/boolq", 9427 + 3270),
        ("boolq --data-dir $DATA/superglue", 32),
        ("copa --data-dir $DATA/superglue", 132),
        ("wsc --data-dir $DATA/superglue", 32),
        ("stsb --data-dir $DATA/glue/STS-B", 375),
        ("squad --data $DATA/squad", 1190),
        ("nq_open --data $DATA/nq_open", 3610 + 1800),
        (
            &format!("translation --parallel {english},$DATA/parallel/newstest2019-ref.deu.txt"),
            1997,
        ),
        ("span-corruption --data $DATA/tfrecord/tfds", 1200),
        (
            "span-corruption --data $DATA/tfrecord/c4_tokenized --tokenized --targets-template {ids}",
            1024,
        ),
        (
            &format!(
                "text2text --data {taxi} --inputs-template {{payment_type}} --targets-template {{fare}}"
            ),
            424,
        ),
    ] {
        assert_eq!(preview(flags).len(), count, "{flags}");
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_DATA"]
fn the_other_files_are_refused_with_the_cause() {
    for (path, cause) in [
        ("tfrecord/misc/en_fr.tfrecord", "not a tf.train.Example"),
        ("tfrecord/misc/morris_sequence_first_5.tfrecord", "not a tf.train.Example"),
        ("tfrecord/gzip/sequence_tfrecord_eval.gz", "SequenceExample"),
        ("tfrecord/tfds/c4/en/3.1.0/c4-validation.array_record", "ArrayRecord"),
        ("tfrecord/seqio_cache_metadata", "train.tfrecord-00000-of-00002: missing"),
        ("speech/fsdd/recordings/0_theo_0.wav", "audio"),
        ("speech/LibriSpeech/test-clean/1089/134686/1089-134686-0000.flac", "audio"),
    ] {
        Sandbox::new().fails(
            &format!("tasks text2text --preview --data $DATA/{path}"),
            1,
            &[cause],
        );
    }
}
