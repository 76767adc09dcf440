//! Templates and task files.

use super::*;

const RECORD: &str = r#"{"a": " Ab ", "long": "a longer text", "list": ["y", "x", "y"],
    "deep": [{"b": 1}, {"b": "2"}]}"#;

#[test]
fn templates_take_braces_filters_and_lists() {
    let trial =
        text2text().templates("{{{ a | trim | lower }}} {list|distinct|join} {long}", "{list}!");
    let read = trial.evaluation().gives("a.json", RECORD, &[("{ab} x, y a longer text", "y!")]);
    assert_eq!(read.references, [["y!", "x!", "y!"]]);
    assert_eq!(read.shortened, [Some("a longer text".into())]);
    let named =
        text2text().templates("{a}{long}", "{deep.b|join}").with(|o| o.shorten = Some("a".into()));
    assert_eq!(
        named.gives("a.json", RECORD, &[(" Ab a longer text", "1, 2")]).shortened,
        [Some(" Ab ".into())]
    );
    assert!(
        text2text().templates("{list}", "{a}").read("a.json", RECORD).bad[0].contains("is a list")
    );
}

#[test]
fn a_wrong_template_is_a_wrong_call() {
    let cases = [
        ("{a", "its partner"),
        ("a}", "its partner"),
        ("{}", "without a name"),
        ("{a|upper}", "`upper`"),
        ("a", "names no field"),
    ];
    for (template, word) in cases {
        let error = text2text().templates(template, "{a}").try_read("a", "").unwrap_err();
        assert!(error.is_usage());
        says(&error, &[word]);
    }
    text2text().with(|o| o.shorten = Some("passage".into())).refuses(
        "a",
        "",
        &["`passage`", "`inputs`"],
    );
}

#[test]
fn a_task_file_finds_its_data_beside_it_and_may_extend_another() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        let path = folder.path().join("mine.toml");
        std::fs::write(&path, text).unwrap();
        Task::load(path.to_str().unwrap(), &Overrides::default())
    };
    std::fs::write(folder.path().join("a.csv"), "question,body,label\nq,p,1\n").unwrap();
    let text =
        "extends = 'boolq'\ninputs_length = 64\nfields.passage = '{body}'\ndata.dev = 'a.csv'";
    let task = load(&format!("\u{feff}{text}")).unwrap();
    assert_eq!(
        (task.name(), task.inputs_length(), task.targets_length()),
        ("mine", Some(64), None)
    );
    let [split] = &task.open(&Silent).unwrap()[..] else { panic!("expected one split") };
    assert_eq!(
        (split.name(), &*read(split).unwrap().pairs[0].0),
        ("validation", "boolq passage: p question: q")
    );

    says(
        &load("inputs = '{a}'\ntarget = '{b}'").unwrap_err(),
        &["mine.toml:2", "unknown field `target`"],
    );
    says(&load("inputs_length = 0").unwrap_err(), &["mine.toml:1", "above 0"]);
    says(&load("extends = 'boolq'\nmetrics = ['blue']").unwrap_err(), &["mine.toml", "`blue`"]);
}

#[test]
fn the_description_changes_with_what_changes_the_examples() {
    let describe = |trial: Trial| Task::load(trial.task, &trial.overrides).unwrap().description();
    let plain = describe(text2text());
    assert_eq!(plain, describe(text2text().with(|o| o.data = vec!["elsewhere".into()])));
    assert_eq!(describe(text2text().templates("q: {a}", "{targets}"))["inputs template"], "q: {a}");
    assert_ne!(plain, describe(text2text().with(|o| o.read.header = Some(true))));
}
