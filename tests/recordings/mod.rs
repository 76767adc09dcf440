//! Speech caches.

mod formats;

use serde_json::{Value, json};

use crate::corpora::examples;
use crate::support::Sandbox;

const BUILD: &str = "cache-tasks --task speech";
const HEADER: &str = "PATH\tDURATION\tTRANSCRIPT\n";

/// A WAV file of so many samples at 16 kHz.
pub(crate) fn tone(samples: u32) -> Vec<u8> {
    let data = (0..samples).flat_map(|at| (((at as f32 * 0.3).sin() * 9e3) as i16).to_le_bytes());
    let format = b"WAVEfmt \x10\0\0\0\x01\0\x01\0\x80\x3e\0\0\0\x7d\0\0\x02\0\x10\0data";
    let [whole, size] = [36 + 2 * samples, 2 * samples].map(u32::to_le_bytes);
    [b"RIFF", &whole[..], format, &size].concat().into_iter().chain(data).collect()
}

/// One record of a TFRecord file: a `tf.train.Example` of byte strings.
pub(crate) fn example(features: &[(&str, &[u8])]) -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| {
        let length = bytes.len();
        let tag = [
            number << 3 | 2,
            length as u8 | 0x80,
            (length >> 7) as u8 | 0x80,
            (length >> 14) as u8,
        ];
        [&tag, bytes].concat()
    };
    let entry = |(name, value): &(&str, &[u8])| {
        field(1, &[field(1, name.as_bytes()), field(2, &field(1, &field(1, value)))].concat())
    };
    let payload = field(1, &features.iter().flat_map(entry).collect::<Vec<_>>());
    let checked = |bytes: &[u8]| {
        let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
        let crc = !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step));
        [bytes, &crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    [checked(&(payload.len() as u64).to_le_bytes()), checked(&payload)].concat()
}

fn train(built: &Value) -> [u64; 4] {
    let train = &built["splits"]["train"];
    let tokens = |name: &str| &train["features"][name]["tokens"];
    [&train["examples"], &train["skipped"], tokens("inputs"), tokens("targets")]
        .map(|figure| figure.as_u64().unwrap())
}

#[test]
fn every_kind_of_source_gives_the_same_shards() {
    let sandbox = Sandbox::new();
    let (clips, folder) = ([("1-2-0", 800, "IT'S \"ONE\""), ("1-2-1", 1000, "TWO")], "libri/1/2");
    let mut files = ["", HEADER, "", "", "path;sentence\n", ""].map(|top| top.as_bytes().to_vec());
    for (name, samples, text) in clips {
        let path = format!("{folder}/{name}.flac");
        sandbox.write(&path, tone(samples));
        let absolute = sandbox.path(&path).display().to_string();
        let lines = [
            format!("{name} {text} \n").into_bytes(),
            format!("{absolute}\t9.99\t{text}\r\n").into(),
            format!("../{path}\t\t{text}\n").into(),
            format!("{}\n", json!({"audio_filepath": path, "offset": 0.0, "text": text})).into(),
            format!("{name}.flac;\"{}\"\n", text.replace('"', "\"\"")).into(),
            example(&[
                ("path", b"gone"),
                ("audio", &tone(samples)),
                ("transcript", text.as_bytes()),
            ]),
        ];
        files.iter_mut().zip(lines).for_each(|(file, line)| file.extend(line));
    }
    let names = ["libri/1/2/1-2.trans.txt", "a.tsv", "lists/b.tsv", "lists/c.jsonl", "d.csv", "e"];
    names.iter().zip(files).for_each(|(name, bytes)| sandbox.write(name, bytes));
    let shards = |data: &str| {
        let built = sandbox.json(&format!("{BUILD} --data {data}"));
        assert_eq!(train(&built), [2, 0, 6 + 7, 13], "{data}");
        let mut files = crate::caching::tree(&sandbox.path(built["location"].as_str().unwrap()));
        files.retain(|path, _| path.extension().is_some_and(|ending| ending == "arrow"));
        files
    };
    let expected = shards("libri");
    let csv = "d.csv --inputs-template libri/1/2/{path}";
    for data in ["a.tsv", "lists/b.tsv", "lists/c.jsonl", csv, "e"] {
        assert!(shards(data) == expected, "{data}");
    }
}

#[test]
fn a_short_clip_an_empty_transcript_the_word_null_and_a_wrong_duration_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("a.wav", tone(2240));
    sandbox.write("a.tsv", format!("{HEADER}a.wav\t0.14\t\na.wav\t700\tnull\na.wav\tNA\tun n\n"));
    sandbox.run(&format!("{BUILD} --data a.tsv")).says(&["a.tsv:2", "`transcript` is empty"]);
    assert_eq!(train(&sandbox.json(&format!("{BUILD} --data a.tsv"))), [3, 0, 3 * 15, 8]);
    // After the blank and the unknown id come ` `, `l`, `n` and `u`.
    assert_eq!(examples(&sandbox, ""), [&[][..], &[4, 5, 3, 3], &[5, 4, 2, 4]]);
}

#[test]
fn a_bad_clip_is_named_with_its_line_or_skipped_and_counted() {
    let sandbox = Sandbox::new();
    sandbox.write("good.wav", tone(800));
    sandbox.write("cut.wav", &tone(800)[..900]);
    sandbox.write("long.wav", tone(8000));
    sandbox.write("page.wav", "<html>404</html>");
    sandbox.write("folder/a", "");
    let line = |path: &str| json!({"path": path, "text": "a"});
    let cases = [
        (line("gone.wav"), "gone.wav: no such audio file"),
        (line("cut.wav"), "cut.wav: the audio is cut short"),
        (line("long.wav"), "long.wav: the clip is 0.50 s long"),
        (line("page.wav"), "page.wav: the audio file is not WAV"),
        (line("folder"), "found a folder"),
        (line(""), "names no audio"),
        (json!({"path": "good.wav", "text": null}), "`text` is null"),
        (json!({"path": "good.wav", "text": "a", "offset": 1.5}), "has an `offset`"),
    ];
    let build = format!("{BUILD} --data a.jsonl --inputs-length 32");
    for (bad, reason) in &cases {
        sandbox.write("a.jsonl", format!("{}\n{bad}\n", line("good.wav")));
        sandbox.fails(&build, 1, &["a.jsonl:2: ", reason, "--on-bad-record skip"]);
    }
    let all: String = cases.iter().map(|(bad, _)| format!("{bad}\n")).collect();
    sandbox.write("a.jsonl", format!("{all}{}", line("good.wav")));
    let skip = format!("{build} --on-bad-record skip");
    assert_eq!(train(&sandbox.json(&skip)), [1, 8, 6, 1]);

    // The cache follows the audio, though the manifest is the same.
    sandbox.write("gone.wav", tone(800));
    assert_eq!(train(&sandbox.json(&skip)), [2, 7, 12, 2]);
    assert_eq!(sandbox.json(&skip)["reused"], true);
    let mut edited = tone(800);
    edited[500] ^= 1;
    sandbox.write("good.wav", edited);
    sandbox.run(&skip).says(&["source data of split train changed"]);
}

#[test]
fn a_librispeech_folder_is_split_by_its_subsets() {
    let sandbox = Sandbox::new();
    for subset in ["train-clean-100", "train-other-500", "dev-clean", "test-clean"] {
        sandbox.write(&format!("all/{subset}/1/2/1-2.trans.txt"), format!("1-2-0 {subset}\n"));
    }
    sandbox.write("all/SPEAKERS.TXT", "1 | F");
    sandbox.write("bare/a.wav", tone(1));
    let read = |flags: &str| {
        crate::sources::targets(&sandbox.run(&format!("tasks speech --preview all {flags}")))
    };
    let usual = "train:train-clean-100 train:train-other-500 validation:dev-clean";
    assert_eq!([read("--data all"), read("--data-dir all")], [usual; 2]);
    assert_eq!(read("--data all/test-clean --data test=all"), "train:test-clean test:test-clean");
    sandbox.fails(&format!("{BUILD} --data bare"), 1, &["no transcripts", "PATH, DURATION"]);
    sandbox.fails(&format!("{BUILD} --data bare/a.wav"), 1, &["an audio file", "manifest"]);
}

#[test]
fn a_sentencepiece_model_or_an_earlier_vocabulary_can_be_given() {
    let sandbox = Sandbox::new();
    sandbox.write("a.wav", tone(800));
    sandbox.write("a.tsv", format!("{HEADER}a.wav\t1\tthe mill\n"));
    sandbox.write("b.tsv", format!("{HEADER}a.wav\t1\tmilk\n"));
    sandbox.write("a.txt", "the mill");
    sandbox.run("cache-tasks --task lm --data a.txt --model $FIXTURES/tokenizer");
    let mut pieces = examples(&sandbox, "--task lm").remove(0);
    pieces.pop();
    sandbox.run(&format!("{BUILD} --data a.tsv --vocabulary $FIXTURES/tokenizer/spiece.model"));
    assert_eq!(
        examples(&sandbox, "--task speech"),
        [pieces.iter().map(|id| id + 1).collect::<Vec<_>>()]
    );

    let earlier = sandbox.json(&format!("{BUILD} --data a.tsv"))["location"].clone();
    let build = format!("{BUILD} --name more --data b.tsv --vocabulary");
    sandbox.run(&format!("{build} {}", earlier.as_str().unwrap()));
    assert_eq!(examples(&sandbox, "--task more"), [[7, 5, 6, 1]]);
    sandbox.fails(
        &format!("{build} $FIXTURES/tokenizer"),
        2,
        &["not the folder of a speech model"],
    );
    sandbox.fails(&format!("{build} a.wav"), 1, &["a.wav", "SentencePiece"]);
}
