//! TSV and CSV as people save them.

use super::*;
use crate::source::Quotes;

const PAIRS: &[(&str, &str)] = &[("Go on, then", "Los"), ("The café is shut.", "Es ist zu.")];
const CLEAN: &str = "Go on, then\tLos\nThe café is shut.\tEs ist zu.\n";

#[test]
fn every_way_of_saving_gives_the_clean_files_examples() {
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let files: [(Vec<u8>, &str); _] = [
        (CLEAN.into(), "tab-separated, no header"),
        (marked.clone().into(), "no header"),
        (CLEAN.trim_end().into(), ""),
        (CLEAN.replace('\n', "\r").into(), "CR line ends"),
        (CLEAN.replace('\n', "\r\r\n").into(), ""),
        (format!("\n\t\n{}\n \n", CLEAN.replace('\n', "\n\t\n")).into(), ""),
        (CLEAN.replace('\n', "\t\t\n").into(), ""),
        (utf16(&marked, u16::to_le_bytes), "UTF-16LE"),
        (utf16(&marked, u16::to_be_bytes), "UTF-16BE"),
        (utf16(CLEAN, u16::to_le_bytes), "UTF-16LE"),
        (gzip(&utf16(&marked, u16::to_le_bytes)), "gzip, UTF-16LE"),
        ([gzip(&CLEAN.as_bytes()[..9]), gzip(&CLEAN.as_bytes()[9..])].concat(), "gzip"),
        (zstd(CLEAN.as_bytes()), "zstd"),
        (format!("input\ttarget\n{CLEAN}").into(), "with a header"),
        (format!("English\tGerman\n{CLEAN}").into(), "with a header"),
        (format!("Phrases\t\n\n Source \tTARGET\n{CLEAN}").into(), "header on line 3"),
        (
            "Id\tOutput\tInput\n1\tLos\tGo on, then\n2\tEs ist zu.\tThe café is shut.".into(),
            "not `Id`",
        ),
        ("\"Go on, then\"\t\"Los\"\n\"The café is shut.\"\t\"Es ist zu.\"".into(), "spreadsheet"),
        (format!("sep=;\ninput;target\n{}", CLEAN.replace('\t', ";")).into(), "semicolon"),
        ("input, target\n\"Go on, then\", Los\nThe café is shut., \"Es ist zu.\"".into(), "comma"),
        (CLEAN.replace('\t', ";").into(), "semicolon-separated, no header"),
        (format!("Saved\tin May\n\ninput\ttarget\n{CLEAN}").into(), "header on line 3"),
        (format!("Phrases; in May\ninput;target\n{}", CLEAN.replace('\t', ";")).into(), "line 2"),
    ];
    for (bytes, note) in files {
        for name in ["qa.tsv", "qa.csv", "qa"] {
            let notes = text2text().gives(name, &bytes, PAIRS).notes;
            assert!(notes.contains(note), "no `{note}` in: {notes}");
        }
    }
}

#[test]
fn a_line_with_the_wrong_fields_is_named_and_costs_only_itself() {
    let good = "some text\tmore text\n".repeat(699);
    let text = format!("{good}no tab\n{good}one\ttwo\tthree\n");
    for bytes in [text.clone().into(), gzip(text.as_bytes())] {
        let read = Trial { chunk_bytes: 1000, ..text2text() }.read("qa.tsv", bytes);
        let expected = [
            "700: expected 2 tab-separated fields, found 1",
            "1400: expected 2 tab-separated fields, found 3",
        ];
        assert_eq!(read.bad, expected.map(|fault| format!("qa.tsv:{fault}")));
        assert_eq!(read.pairs.len(), 1398);
    }
}

#[test]
fn quotes_in_t5s_tsv_are_text() {
    let expected = [("\"Stop", "Halt"), ("Go", "Los"), ("say \"hi\"", "sag \"hallo\"")];
    text2text().gives("a.tsv", "\"Stop\tHalt\nGo\tLos\nsay \"hi\"\tsag \"hallo\"\n", &expected);
    text2text().gives("a.tsv", "greet\t\"Hi\"\nGo\tLos\n", &[("greet", "\"Hi\""), ("Go", "Los")]);
    let cited = [("\"Well, hi\"", "Na"), ("Go, go", "Los")];
    text2text().gives("a.tsv", "\"Well, hi\"\tNa\nGo, go\tLos\n", &cited);
}

#[test]
fn a_spreadsheets_quotes_are_removed_however_late_they_come() {
    let plain = "some text\tmore text\n".repeat(30_000);
    let text = format!("{plain}\"say \"\"hi\"\"\"\t\"two\nlines\tand a tab\"\nGo\tLos\n");
    for bytes in [text.clone().into(), zstd(text.as_bytes())] {
        let read = text2text().read("a.tsv", bytes);
        assert_eq!(read.pairs[30_000], ("say \"hi\"".into(), "two\nlines\tand a tab".into()));
        assert_eq!(read.places[30_001], "a.tsv:30003");
    }
    let excel = text2text().read("a.tsv", "\"Well, hi\"\tNa\nGo\tLos\n".repeat(3));
    assert_eq!(excel.pairs[0].0, "Well, hi");
}

#[test]
fn what_is_truly_ambiguous_names_the_flag_that_settles_it() {
    let either = "a\tb\n\"Stop\tHalt\nGo\"\tLos\n";
    text2text().refuses("a.tsv", either, &["a.tsv:2", "--quotes literal"]);
    let quotes = |quotes| text2text().with(|o| o.read.quotes = Some(quotes));
    quotes(Quotes::Literal).gives(
        "a.tsv",
        either,
        &[("a", "b"), ("\"Stop", "Halt"), ("Go\"", "Los")],
    );
    quotes(Quotes::Spreadsheet).gives("a.tsv", either, &[("a", "b"), ("Stop\tHalt\nGo", "Los")]);

    let words = "cat,Katze\ndog,Hund\n";
    text2text().refuses("a.csv", words, &["a.csv:1", "--header yes"]);
    let header = |header| text2text().with(|o| o.read.header = Some(header));
    header(true).gives("a.csv", words, &[("dog", "Hund")]);
    header(false).gives("a.csv", words, &[("cat", "Katze"), ("dog", "Hund")]);

    let legacy = b"Go on, then\tLos\nThe caf\xe9 is shut.\tEs ist zu.\n";
    assert!(
        text2text().read("a.tsv", legacy).bad[0]
            .starts_with("a.tsv:2: the text is not valid UTF-8")
    );
    text2text().with(|o| o.read.encoding = Some("latin-1".into())).gives("a.tsv", legacy, PAIRS);

    let wide = "1\tGo on, then\tLos\n2\tThe café is shut.\tEs ist zu.\n";
    text2text().refuses("a.tsv", wide, &["a.tsv:1", "found 3", "--columns id,inputs,targets"]);
    let columns = ["id", "inputs", "targets"].map(String::from).to_vec();
    text2text().with(|o| o.columns = Some(columns)).gives("a.tsv", wide, PAIRS);
}

#[test]
fn rows_are_never_skipped_as_a_title() {
    let rows = [("Go", "Los"), ("question", "answer"), ("Stop", "Halt")];
    let text = "Go\tLos\nquestion\tanswer\nStop\tHalt\n";
    assert!(text2text().gives("a.tsv", text, &rows).notes.contains("warning: a.tsv: line 2"));
    text2text().with(|o| o.read.header = Some(true)).gives("a.tsv", text, &rows[2..]);
    text2text().gives(
        "a.tsv",
        "Go\tLos\nlist\tx, input, target\n",
        &[rows[0], ("list", "x, input, target")],
    );
    text2text().refuses("a.tsv", "a\tb\tc\nd\te\tf\n", &["a.tsv:1", "expected 2", "found 3"]);
    let notes = text2text().read("a.tsv", format!("frage\tantwort\n{}", CLEAN.repeat(3))).notes;
    assert!(notes.contains("warning: a.tsv: line 1") && notes.contains("--header yes"), "{notes}");
}

#[test]
fn a_stray_quote_in_a_csv_swallows_nothing() {
    let read =
        text2text().read("a.csv", "input,target\n\"open,b\nc,d\ne,\"f\"\ninput,target\n\"g,h");
    assert_eq!(read.places, ["a.csv:3", "a.csv:4"]);
    let faults = [
        "a.csv:2: a cell opens with a quote",
        "a.csv:5: the header is repeated",
        "a.csv:6: a cell opens",
    ];
    assert!(
        read.bad.len() == 3
            && read.bad.iter().zip(faults).all(|(bad, fault)| bad.starts_with(fault))
    );
}

#[test]
fn cells_stay_as_typed() {
    let cells = [("null", "NA"), ("None", "007"), ("1.0", " true "), ("1e3", "")];
    let rows = |separator| cells.map(|(a, b)| format!("{a}{separator}{b}\n")).concat();
    text2text().gives("a.tsv", rows('\t'), &cells);
    let notes = text2text().gives("a.csv", format!("input,target\n{}", rows(',')), &cells).notes;
    assert!(notes.contains("warning: a.csv:5: field `target` is empty"), "{notes}");
}

#[test]
fn columns_that_are_missing_or_doubled_are_named() {
    let boolq = trial("boolq");
    boolq.refuses(
        "a.csv",
        "Title\nquestion,pasage,label\nq,p,1\n",
        &["a.csv:2", "`passage` is absent", "`pasage`"],
    );
    boolq.refuses(
        "a.csv",
        "question,Passage,PASSAGE,label\nq,p,p,1\n",
        &["two columns are named `passage`"],
    );
    text2text().refuses("a.csv", "label,sentence\ngood,It is good.\n", &["`inputs` is absent"]);
    for empty in ["", "\u{feff}", "\n \r\n", "\t\n"] {
        boolq.refuses("a.tsv", empty, &["a.tsv", "is empty"]);
    }
}

#[test]
fn a_table_without_the_one_column_wanted_lists_its_own() {
    let posts = "id,author,body\n1,ann,Hello there.\n2,bob,Second post.\n";
    for (name, delimiter) in [("p.csv", ","), ("p.csv", ";"), ("p.tsv", ","), ("p.tsv", "\t")] {
        let words = ["`text` is absent", "`id`, `author`, `body`"];
        trial("span-corruption").refuses(name, posts.replace(',', delimiter), &words);
    }
}

#[test]
fn a_header_is_never_read_backwards_or_by_position_without_a_warning() {
    for (task, first, second) in [
        ("text2text", "input_text", "target_text"),
        ("text2text", "article", "summary"),
        ("text2text", "review", "sentiment"),
        ("translation", "source_text", "target_text"),
        ("translation", "english_text", "german_text"),
        ("nq_open", "question_text", "answer_text"),
    ] {
        let backwards = format!("{second}\t{first}\n{CLEAN}");
        trial(task).refuses("a.tsv", backwards, &["is absent", first, "--inputs-template"]);
        let read = trial(task).read("a.tsv", format!("{first}\t{second}\n{CLEAN}ok\tgut\n"));
        let warning = format!("warning: a.tsv: the columns `{first}`, `{second}` are taken by");
        assert!(read.pairs.len() == 3 && read.notes.contains(&warning), "{}", read.notes);
    }
    let notes = text2text().read("a.tsv", format!("Frage\tAntwort\n{CLEAN}ok\tgut\n")).notes;
    assert!(notes.contains("warning: a.tsv: line 1"), "{notes}");
    assert!(!text2text().read("a.tsv", CLEAN).notes.contains("warning"));
}

#[test]
fn a_column_that_says_where_a_row_came_from_is_not_the_inputs() {
    let read = text2text().gives("a.csv", "question,answer,source\nq,a,wiki\n", &[("q", "a")]);
    assert!(read.notes.contains("and not `source`"), "{}", read.notes);
}

#[test]
fn a_header_is_not_looked_for_within_a_cell() {
    let trial = text2text().with(|o| o.read.header = Some(true));
    for cell in ["one\ntwo\nquestion,answer\nfoo", "one\nquestion;answer\nfoo"] {
        trial.gives("a.csv", format!("frage,antwort\n\"{cell}\",x\n"), &[(cell, "x")]);
    }
}

#[test]
fn cr_line_ends_may_have_others_among_them() {
    let rows = [("a", "b"), ("c", "d"), ("e", "f"), ("g", "h")];
    for text in ["a\tb\rc\td\re\tf\rg\th\n", "a\tb\rc\td\r\ne\tf\rg\th", "a\tb\nc\td\re\tf\rg\th"] {
        assert_eq!(text2text().gives("a.tsv", text, &rows).places[3], "a.tsv:4");
    }
    text2text().gives("a.csv", "input,target\r\"a\nb\nc\",d\r", &[("a\nb\nc", "d")]);
    text2text().gives("a.csv", "input,target\n\"a\rb\rc\",d\n", &[("a\rb\rc", "d")]);
}
