//! The built-in tasks.

use std::collections::BTreeSet;

use serde_json::Value;

use super::*;

#[test]
fn task_text_equals_that_of_the_t5_library() {
    let mut checked = BTreeSet::new();
    for line in include_str!("../../../../../fixtures/tasks/texts.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let task = Builtin::find(case["task"].as_str().unwrap()).unwrap().name();
        let expected: Vec<(String, String)> =
            serde_json::from_value(case["examples"].clone()).unwrap();
        let read = trial(task).read("a.jsonl", case["record"].to_string());
        assert_eq!((read.pairs, read.bad), (expected, Vec::new()), "{task}");
        checked.insert(task);
    }
    let others: Vec<_> =
        builtins().iter().map(Builtin::name).filter(|name| !checked.contains(name)).collect();
    let own = ["text2text", "lm", "completion", "speech", "span-corruption", "prefix-lm"];
    assert_eq!(others, [&own[..], &["trivia_qa", "nq_open"]].concat());
}

#[test]
fn every_name_and_alias_loads_its_own_task() {
    for task in builtins() {
        assert!(!task.description().is_empty());
        for name in task.aliases().iter().map(String::as_str).chain([task.name()]) {
            assert_eq!(Task::load(name, &text2text().overrides).unwrap().name(), task.name());
        }
    }
    assert_eq!(cache_name("super_glue_boolq_v102"), "boolq");
    assert_eq!([cache_name("tasks/my.qa.toml"), cache_name("mine")], ["my.qa", "mine"]);
    says(&Task::load("bolq", &Overrides::default()).unwrap_err(), &["did you mean `boolq`"]);
    says(&Task::load("text2text", &Overrides::default()).unwrap_err(), &["no data", "--data"]);
}

#[test]
fn labels_may_be_spelled_in_many_ways() {
    let targets = |task, header: &str, labels: &str| {
        let rows: String = labels.split(' ').map(|label| format!("\na,b,{label}")).collect();
        let read = trial(task).read("a.csv", format!("{header},label{rows}"));
        (read.pairs.into_iter().map(|pair| pair.1).collect::<Vec<_>>().join(" "), read.bad)
    };
    assert_eq!(
        targets("boolq", "passage,question", "true True TRUE 1 yes 1.0").0,
        ["True"; 6].join(" ")
    );
    assert_eq!(targets("boolq", "passage,question", "false FALSE 0 No").0, ["False"; 4].join(" "));
    // In RTE, 1 means no.
    let rte = targets("rte", "premise,hypothesis", "1 true Not-Entailment").0;
    assert_eq!(rte, "not_entailment entailment not_entailment");
    let (good, bad) = targets("boolq", "passage,question", "maybe -1 2 ");
    assert_eq!((good.as_str(), bad.len()), ("", 4));
    assert_eq!(bad[0], "a.csv:2: the label `maybe` is none of `False`, `True`");
    assert_eq!(targets("cb", "premise,hypothesis", "yes 2").0, "neutral");
}

#[test]
fn the_original_files_of_each_benchmark_are_read_too() {
    let boolq = r#"{"question": "q", "title": "T", "answer": true, "passage": "p"}"#;
    let read =
        trial("boolq").gives("a.jsonl", boolq, &[("boolq passage: T -- p question: q", "True")]);
    assert_eq!(read.shortened, [Some("T -- p".into())]);

    let multirc = r#"{"idx": 0, "passage": {"questions": [
        {"question": "q", "answers": [{"text": "a", "label": 1}, {"text": "b", "label": 0}]},
        {"question": "r", "answers": [{"text": "c", "label": 1},
        {"text": "d"}]}], "text": "<b>p</b>"}}"#;
    let read = trial("multirc").evaluation().read("a.json", multirc);
    assert_eq!(
        read.pairs[1],
        ("multirc question: q answer: b paragraph: p".into(), "False".into())
    );
    assert!(read.groups[0] == read.groups[1] && read.groups[1] != read.groups[2]);
    assert!(read.bad[0].starts_with("a.json:4: item 1: field `label` is absent"), "{:?}", read.bad);

    let record = r#"{"passage": {"text": "Übersee, Ost\n@highlight\nOst", "entities":
        [{"start": 0, "end": 6}, {"start": 9, "end": 11}, {"start": 24, "end": 26}]},
        "qas": [{"query": "q", "answers": [{"text": "Ost"}, {"text": "Übersee"}, {"text": "Ost"}]}]}"#;
    let inputs = "record query: q entities: Ost, Übersee passage: Übersee, Ost. Ost";
    trial("record").gives("a.json", record, &[(inputs, "Ost"), (inputs, "Übersee")]);
    let read = trial("record").evaluation().gives("a.json", record, &[(inputs, "Ost")]);
    assert_eq!(read.references, [["Ost", "Übersee"]]);

    let wsc = r#"{"text": "Its lid hid it, then it fell", "label": false,
        "target": {"span1_text": "lid", "span2_text": "it", "span2_index": 2}}"#;
    assert!(trial("wsc").gives("a.json", wsc, &[]).notes.contains("leaves out 1 record"));
    let read = trial("wsc").evaluation().gives(
        "a.json",
        wsc,
        &[("wsc: Its lid hid *it*, then it fell", "lid")],
    );
    assert_eq!(read.references, [["lid", "false"]]);

    let trivia = r#"{"Data": [{"Question": "Which SEA?",
        "Answer": {"Aliases": ["Red"], "Value": "The Red Sea"}}]}"#;
    let read = trial("trivia_qa").evaluation().gives(
        "a.json",
        trivia,
        &[("trivia question: which sea?", "the red sea")],
    );
    assert_eq!(read.references, [["the red sea", "red"]]);

    trial("cola").gives(
        "a.tsv",
        "gj04\t0\t*\tSky the blue.\n",
        &[("cola sentence: Sky the blue.", "unacceptable")],
    );
    let mrpc =
        "\u{feff}Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\t\"So\" it is\tIt is\n";
    trial("mrpc").gives(
        "a.tsv",
        mrpc,
        &[("mrpc sentence1: \"So\" it is sentence2: It is", "equivalent")],
    );
}

#[test]
fn the_sample_is_balanced_and_its_splits_share_no_passage() {
    let task = Task::load("boolq", &Overrides { sample: true, ..Overrides::default() }).unwrap();
    let splits: Vec<_> =
        task.open(&Silent).unwrap().iter().map(|split| read(split).unwrap()).collect();
    let truths =
        |read: &Read| (read.pairs.len(), read.pairs.iter().filter(|pair| pair.1 == "True").count());
    assert_eq!(
        (task.name(), truths(&splits[0]), truths(&splits[1])),
        ("boolq-sample", (80, 40), (20, 10))
    );
    assert!(splits[1].shortened.iter().all(|passage| !splits[0].shortened.contains(passage)));
}
