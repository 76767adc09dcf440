//! `--validation-share`, and running text as a language model gets it.

use super::*;
use crate::random::Random;

/// The `train` and `validation` that a share makes of some files.
fn divided(trial: &Trial, share: f64, files: &[(&str, &[u8])]) -> [Read; 2] {
    let task = Task::load(trial.task, &trial.overrides).unwrap();
    let input = |&(name, bytes): &(&str, &[u8])| {
        let file = Blob::memory(name, bytes.to_vec()).survey(trial.chunk_bytes, &Silent).unwrap();
        Input { file, beside: None }
    };
    ["train", "validation"].map(|name| {
        let mut split = Split::new(&task, name, files.iter().map(input).collect());
        split.saved.held_out = Some(share);
        read(&split).unwrap()
    })
}

fn documents(read: &Read) -> Vec<String> {
    let mut documents = vec![String::new()];
    for ((_, piece), continues) in read.pairs.iter().zip(&read.continues) {
        documents.last_mut().unwrap().push_str(piece);
        documents.extend((!continues).then(String::new));
    }
    assert_eq!(documents.pop().unwrap(), "", "the last document never ends");
    documents
}

#[test]
fn a_language_model_gets_its_text_to_the_byte() {
    for text in ["  a  b\t\n\n\nc \n\n", "a\r\nb\r\n", "a\rb\rc\r"] {
        let read = trial("lm").read("a.txt", text);
        assert_eq!(documents(&read), [text]);
        assert_eq!(read.notes.contains("carriage returns are kept"), text.contains('\r'));
    }
    let read = trial("lm").read("a.txt", "\u{feff}<|endoftext|>a\n<|endoftext|>\nb<|endoftext|>\n");
    assert_eq!(documents(&read), ["a\n", "\nb"]);
}

#[test]
fn a_one_column_csv_has_a_header_of_any_name() {
    let rows = "\"One, \"\"two\"\".\"\n\"a<|endoftext|>\nb\"\n";
    for header in ["text\n", "tweets\n", ""] {
        let expected = [("", "One, \"two\"."), ("", "a<|endoftext|>\nb")];
        let read = trial("lm").gives("a.csv", format!("{header}{rows}"), &expected);
        assert_eq!(read.notes.contains("`tweets` are taken by position"), header == "tweets\n");
    }
}

#[test]
fn the_end_of_one_long_document_is_held_out_from_a_paragraph() {
    let text: String = (0..400).map(|n| format!("SPEAKER {n}:\nA line of verse.\n\n")).collect();
    let [train, validation] = divided(&trial("lm"), 0.1, &[("a.txt", text.as_bytes())]);
    let (train, validation) = (documents(&train), documents(&validation));
    assert_eq!([train.len(), validation.len()], [1, 1]);
    assert!(validation[0].starts_with("SPEAKER 361:"), "{:.20}", validation[0]);
    assert_eq!(train[0].clone() + &validation[0], text);
}

#[test]
fn divided_text_loses_nothing_however_it_is_stored() {
    const PARTS: [&str; 7] = ["word", " w", " w", "\nw", "\r\n\r\nw", "日本語", "w<|endoftext|>w"];
    let mut random = Random::new(5);
    for _ in 0..150 {
        let kinds = 1 + random.below(PARTS.len());
        let mut text =
            |_| (0..40 + random.below(150)).map(|_| PARTS[random.below(kinds)]).collect();
        let texts: Vec<String> = (0..3).map(&mut text).collect();
        let stored =
            [texts[0].clone().into(), gzip(texts[1].as_bytes()), zstd(texts[2].as_bytes())];
        let mut files: Vec<_> = stored.iter().map(|bytes| ("a.txt", &bytes[..])).collect();
        let turn = random.below(3);
        files.rotate_left(turn);
        let whole: String = texts.iter().cycle().skip(turn).take(3).cloned().collect();
        let share = 0.05 + random.below(90) as f64 / 100.0;
        let trial = Trial { chunk_bytes: 16 + random.below(400), ..trial("lm") };
        let sides = divided(&trial, share, &files).map(|read| documents(&read));
        assert!(sides.iter().flatten().all(|document| !document.is_empty()), "{sides:?}");
        assert_eq!(sides.concat().concat(), whole.replace("<|endoftext|>", ""));
        if kinds < PARTS.len() {
            let (held, due) = (sides[1].concat().len() as f64, share * whole.len() as f64);
            assert!((0.9 * due - 14.0..=due + 1.0).contains(&held), "{held} of {due}");
        }
    }
}

#[test]
fn records_are_held_out_by_their_inputs_whatever_their_order_or_format() {
    let rows: Vec<_> = (0..2000).map(|n| (format!("q{}", n / 2), format!("a{n}"))).collect();
    let tsv: String = rows.iter().map(|(q, a)| format!("{q}\t{a}\n")).collect();
    let line =
        |(q, a): &(String, String)| format!("{}\n", serde_json::json!({"input": q, "target": a}));
    let json: String = rows.iter().rev().map(line).collect();
    let [train, validation] = divided(&text2text(), 0.1, &[("a.tsv", (tsv + "bad\n").as_bytes())]);
    assert_eq!((train.pairs.len() + validation.pairs.len(), train.bad.len()), (2000, 1));
    assert!((150..250).contains(&validation.pairs.len()) && validation.bad.is_empty());
    assert_eq!(validation.references[0], [validation.pairs[0].1.clone()]);
    assert!(validation.pairs.chunks(2).all(|twins| twins[0].0 == twins[1].0));
    let [_, mut again] = divided(&text2text(), 0.1, &[("a.jsonl", json.as_bytes())]);
    again.pairs.reverse();
    assert_eq!(again.pairs, validation.pairs);
}
