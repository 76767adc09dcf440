//! JSON, TFRecord, Parquet and plain text, and the limits.

use super::*;
use crate::source::{Format, MAX_RECORD_BYTES};

const NESTED: &[u8] = include_bytes!("../../../../../fixtures/sources/nested.parquet");

#[test]
fn json_is_known_by_its_content_in_every_layout() {
    let (a, b) =
        (r#"{"Input": "\u00e9\n", "target": 1.0}"#, r#"{"target": true, "x": [{}], "input": 7}"#);
    let layouts = [
        format!("{a}\n\n{b}"),
        format!("[{a},{b}]"),
        format!("{{\"rows\": [{a}\n,\n{b}]}}"),
        format!("[\n{a},\n{b}\n]\n"),
        format!(r#"{{"version": [1], "rows": [{a}, {b}], "note": "]"}}"#),
        format!("{a}\n{b}").replace(", ", ",\n  ").replace("{\"", "{\n\""),
    ];
    for layout in layouts {
        for name in ["a.json", "a.jsonl", "a.tsv", "a"] {
            text2text().gives(name, &layout, &[("é\n", "1.0"), ("7", "true")]);
        }
    }
    text2text().gives("a.tsv", "{\"ok\": true}\tfine\n", &[("{\"ok\": true}", "fine")]);
}

#[test]
fn empty_null_and_absent_are_told_apart() {
    let lines = [
        r#"{"input": "a", "target": ""}"#,
        r#"{"input": "a", "target": null}"#,
        r#"{"input": "a"}"#,
        r#"{"input": "a", "target": []}"#,
        r#"{"input": "a", "target": {"b": 1}}"#,
        r#"{"input": "a", "target": "b", "target": "c"}"#,
        r#"{"input": "a", "target": "\ud800"}"#,
        r#"{"input": "a", "target": [5, 6]}"#,
        r#"{"input": "a", "target": "b""#,
        "[1]",
    ];
    let read = text2text().read("a.jsonl", lines.join("\n"));
    assert!(read.notes.contains("a.jsonl:1: field `target` is empty"), "{}", read.notes);
    let faults = [
        "`target` is null",
        "is absent",
        "an empty list",
        "an object",
        "given twice",
        "surrogate",
        "a list of numbers",
        "invalid JSON",
        "expected a JSON object",
    ];
    assert_eq!((read.pairs.len(), read.bad.len()), (1, faults.len()));
    for (line, (bad, fault)) in (2..).zip(read.bad.iter().zip(faults)) {
        assert!(bad.starts_with(&format!("a.jsonl:{line}: ")) && bad.contains(fault), "{bad}");
    }
}

#[test]
fn a_json_document_that_is_cut_or_has_more_lists_is_refused() {
    let item = r#"{"input": "a", "target": "b"}"#;
    let whole = format!(r#"{{"data": [{item}, {item}], "v": 1}}"#);
    for end in 12..whole.len() {
        text2text().refuses("a.json", &whole[..end], &["a.json:1"]);
    }
    text2text().refuses("a.json", format!("[{item}]\n[{item}]"), &["unexpected text"]);
    text2text().refuses(
        "a.json",
        format!(r#"{{"train": [{item}], "test": [{item}]}}"#),
        &["`test`"],
    );
}

#[test]
fn a_record_that_has_its_fields_is_not_unnested() {
    let line = r#"{"input": "a", "target": "b", "paragraphs": [{"qas": []}, {}]}"#;
    text2text().gives("a.jsonl", line, &[("a", "b")]);
}

#[test]
fn a_tfrecord_cut_anywhere_or_with_any_byte_flipped_is_an_error_with_its_place() {
    let record = tf::record("some text", "more");
    let (file, size) = (record.repeat(3), record.len());
    let place = format!("a.tfrecord: record 2 at offset {size}: ");
    for (length, part) in [
        (3, "length"),
        (10, "length's checksum"),
        (15, "payload"),
        (size - 1, "payload's checksum"),
    ] {
        text2text().refuses(
            "a.tfrecord",
            &file[..size + length],
            &[&place, &format!("record's {part}\n")],
        );
    }
    let fault = |bytes: &[u8]| match text2text().try_read("a.tfrecord", bytes) {
        Ok(read) => read.bad.concat(),
        Err(error) => error.to_string(),
    };
    for at in 0..2 * size {
        let (mut flipped, number) = (file.clone(), at / size);
        flipped[at] ^= 0x10;
        let place = format!("a.tfrecord: record {} at offset {}: ", number + 1, number * size);
        assert!(fault(&flipped).starts_with(&place), "byte {at}: {}", fault(&flipped));
        assert!(at % size == 0 || fault(&file[..at]).starts_with(&place), "cut at {at}");
    }
    assert!(fault(&tf::framed(b"1 2 3")).contains("not a tf.train.Example"));
}

#[test]
fn a_compressed_file_cut_anywhere_is_never_a_quiet_end() {
    let records: Vec<_> = (0..40).flat_map(|n| tf::record(&n.to_string(), "b")).collect();
    for whole in [gzip(&records), zstd(&records), gzip(&b"a b\tc\n".repeat(9))] {
        assert!(text2text().read("a", &whole).bad.is_empty());
        for end in 4..whole.len() {
            text2text().refuses("a", &whole[..end], &["a: ", "offset"]);
        }
    }
    let whole = gzip(&records);
    text2text().refuses(
        "a.gz",
        &whole[..whole.len() - 30],
        &["a.gz: record ", " at offset ", "cut short"],
    );
}

#[test]
fn parquet_gives_nested_fields_and_names_the_row_of_a_bad_one() {
    let read = trial("squad").evaluation().read("a.bin", NESTED);
    assert_eq!(read.pairs[0], ("question: a ? context: A".into(), "x".into()));
    assert_eq!(read.references, [vec!["x", "y"], vec!["z"]]);
    assert_eq!(
        read.bad,
        [
            "a.bin: row 3: field `question` is null",
            "a.bin: row 4: field `answers.text` is an empty list"
        ]
    );
    assert!(read.notes.contains("a.bin: row 2: field `context` is empty"), "{}", read.notes);

    let read = text2text().templates("{score}", "{answers.start|join}").read("a", NESTED);
    assert_eq!(read.pairs[..2], [("1.0".into(), "0, 1".into()), ("3.8".into(), "0, 1".into())]);
    assert!(text2text().templates("{score}", "{day}").read("a", NESTED).bad[0].contains("a date"));

    let read =
        text2text().templates("{ids}", "{ids}").with(|o| o.tokenized = true).read("a", NESTED);
    assert_eq!(
        read.pairs.iter().map(|pair| &pair.1).collect::<Vec<_>>(),
        ["[5, 6, 1]", "[7]", "[]"]
    );
    assert_eq!(read.bad, ["a: row 4: field `ids` is not token ids: it has -1"]);
}

#[test]
fn damaged_parquet_never_panics() {
    let squad = trial("squad");
    squad.refuses("a.parquet", &NESTED[..NESTED.len() - 5], &["a.parquet", "cut short"]);
    for at in 0..NESTED.len() {
        let mut damaged = NESTED.to_vec();
        damaged[at] ^= 0x55;
        if let Err(error) = squad.try_read("a.parquet", damaged) {
            says(&error, &["a.parquet"]);
            // Only a caught panic has no cause.
            assert!(!error.to_string().ends_with("damaged or cut short"), "byte {at}");
        }
    }
}

#[test]
fn running_text_is_a_document_up_to_each_boundary() {
    let text = trial("span-corruption");
    let documents = [("", "One,\ttwo.\n\nThree."), ("", "\n{\"a\": 1}")];
    text.gives(
        "a.txt",
        "\u{feff}One,\ttwo.\r\n\r\nThree.<|endoftext|>\n<|endoftext|>\n{\"a\": 1}\n",
        &documents,
    );
    text.gives("a.jsonl", r#"{"text": "a<|endoftext|>b"}"#, &[("", "a<|endoftext|>b")]);
    text.gives("a.csv", "text\n\"a, b\"\ntext\n", &[("", "a, b"), ("", "text")]);
    text.refuses("a.txt", b"fine\ncaf\xe9\n", &["a.txt:2", "--encoding"]);
    text.with(|o| o.read.format = Some(Format::Lines)).gives(
        "a.txt",
        "a\n\nb",
        &[("", "a"), ("", "b")],
    );
}

#[test]
fn parallel_files_go_line_for_line() {
    let trial = Trial { chunk_bytes: 7, ..text2text() };
    let german = gzip(b"eins\r\n\r\nzwei und ein halb\r\ndrei");
    let pair = |english: &[u8]| trial.try_pair(("a.en", english), Some(("a.de", &german)));
    let read = pair(b"one\n\ntwo\tand a half\nthree\n\n").unwrap();
    assert_eq!(read.pairs[1], ("two\tand a half".into(), "zwei und ein halb".into()));
    assert_eq!(read.places, ["a.en:1", "a.en:3", "a.en:4"]);
    says(&pair(b"one\n\ntwo\n").unwrap_err(), &["a.en has 3 lines, but a.de has 4"]);
    says(&pair(b"1\n2\n3\n4\n5\n6\n").unwrap_err(), &["a.en has 6 lines, but a.de has 4"]);
}

#[test]
fn other_kinds_of_file_are_named() {
    let files: [(&[u8], &str); _] = [
        (b"PK\x03\x04\x14\0", "workbook"),
        (b"\xfd7zXZ\0\0", "xz"),
        (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x7fELF\x02\x01\x01\0\0\0\0\0", "binary data"),
        (&gzip(NESTED), "decompress it first"),
        (&gzip(&gzip(b"a\tb\n")), "compressed twice"),
    ];
    for (bytes, word) in files {
        text2text().refuses("a.tsv", bytes, &["a.tsv", word]);
    }
}

#[test]
fn past_a_limit_a_file_is_refused() {
    let long = [&b"a b\tc\n"[..], &vec![b'x'; MAX_RECORD_BYTES + (3 << 20)]].concat();
    for bytes in [zstd(&long), long] {
        text2text().refuses("a.tsv", bytes, &["a.tsv:2", "limit of 64 MiB"]);
    }
    text2text().refuses(
        "a",
        tf::with_checksum(&u64::MAX.to_le_bytes()),
        &["record 1", "limit of 64 MiB"],
    );

    let bomb = zstd(&[&vec![b'x'; 1 << 20][..], b"\tb\n"].concat()).repeat(100_000);
    let task = Task::load(
        "text2text",
        &text2text().with(|o| o.read.quotes = Some(crate::source::Quotes::Literal)).overrides,
    );
    let input = Input {
        file: Blob::memory("a.zst", bomb).survey(CHUNK_BYTES, &Silent).unwrap(),
        beside: None,
    };
    let reader = Split::new(&task.unwrap(), "train", vec![input]).plan(&Silent).unwrap();
    let error = reader.chunks(&reader.units()[0]).unwrap().take(300).find_map(Result::err);
    says(&error.unwrap(), &["a.zst", "200 times"]);

    let deep = format!("{}\"b\"{}", "[".repeat(10_000), "]".repeat(10_000));
    let read = text2text().read("a.jsonl", format!(r#"{{"input": "a", "target": {deep}}}"#));
    assert!(read.bad[0].contains("limit of 64 levels"), "{:?}", read.bad);
    text2text().gives(
        "a.jsonl",
        format!(r#"{{"input": "a", "x": {deep}, "target": "b"}}"#),
        &[("a", "b")],
    );
}

#[test]
fn parquet_that_repeats_one_value_past_the_limit_is_refused() {
    use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};

    let value = std::sync::Arc::new(StringArray::from(vec!["x".repeat(16 << 10)]));
    let column = DictionaryArray::new(Int32Array::from(vec![0; 18_000]), value);
    let column: ArrayRef = std::sync::Arc::new(column);
    let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
    let mut writer =
        parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let blob = Blob::memory("a.parquet", writer.into_inner().unwrap());
    let input = Input { file: blob.survey(CHUNK_BYTES, &Silent).unwrap(), beside: None };
    let task = Task::load("prefix-lm", &text2text().overrides).unwrap();
    let reader = Split::new(&task, "train", vec![input]).plan(&Silent).unwrap();
    let error = reader.chunks(&reader.units()[0]).unwrap().find_map(Result::err);
    says(&error.unwrap(), &["a.parquet: after row", "200 times"]);
}

#[test]
fn fields_that_are_not_read_are_named() {
    let alpaca = r#"{"instruction": "i", "input": "a", "output": "b", "id": 1}"#;
    for text in [alpaca, &format!("[{alpaca}]"), "instruction,input,output,id\ni,a,b,1\n"] {
        let notes = text2text().gives("a", text, &[("a", "b")]).notes;
        assert!(notes.contains("and not `instruction`, `id`"), "{notes}");
        assert!(notes.contains("warning: a: `instruction` is not read"), "{notes}");
    }
    let notes = trial("squad").read("a", NESTED).notes;
    assert!(notes.split_once(" and not ").unwrap().1.contains("`score`"), "{notes}");
}

#[test]
fn a_record_that_is_read_from_another_field_is_named() {
    let text = r#"{"question": "q", "answer": "a"}
        {"source": "wiki", "answer": "b"}"#;
    let notes = text2text().read("a.jsonl", text).notes;
    let warning = "warning: a.jsonl:2: reading `source` where a.jsonl:1 has `question`";
    assert!(notes.contains(warning), "{notes}");
}

#[test]
fn a_blank_field_is_left_out_only_where_the_task_can_do_without_it() {
    let line = |title| format!(r#"{{{title} "passage": "P", "question": "q", "label": 1}}"#);
    let text = [r#""title": null,"#, r#""title": "","#, ""].map(line).join("\n");
    let read =
        trial("boolq").gives("a.jsonl", text, &[("boolq passage: P question: q", "True"); 3]);
    assert!(!read.notes.contains("warning"), "{}", read.notes);
    let read = text2text().read("a.jsonl", r#"{"input": null, "text": "a", "target": "b"}"#);
    assert_eq!(read.bad, ["a.jsonl:1: field `input` is null"]);
}
