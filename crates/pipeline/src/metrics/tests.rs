use std::collections::{BTreeMap, BTreeSet};

use super::*;

#[derive(serde::Deserialize)]
struct Case {
    labels: Vec<String>,
    answers: Vec<(String, Vec<String>, u64)>,
    scores: BTreeMap<String, f64>,
}

#[test]
fn every_metric_equals_its_reference_package() {
    let mut checked = BTreeSet::new();
    let text = include_str!("../../../../fixtures/tasks/metrics.jsonl");
    let speech = include_str!("../../../../fixtures/tasks/error_rates.jsonl");
    for line in text.lines().chain(speech.lines()) {
        let Case { labels, answers, scores } = serde_json::from_str(line).unwrap();
        let answers = answers.into_iter().map(|(given, due, at)| Answer::new(given, due, Some(at)));
        let names: Vec<_> = scores.keys().filter(|name| !name.contains('/')).cloned().collect();
        let ours = score(&names, &labels, &answers.collect::<Vec<_>>()).unwrap();
        assert_eq!(ours.len(), scores.len());
        for (name, value) in ours {
            assert!((value - scores[&name]).abs() < 1e-9, "{name}: {value}, not {}", scores[&name]);
            checked.insert(name);
        }
    }
    assert!(METRICS.iter().all(|metric| checked.contains(metric.name)));
}

#[test]
fn a_model_that_says_nothing_gets_nothing_right_and_never_nan() {
    let labels = ["no".to_owned(), "yes".to_owned()];
    let names: Vec<_> = METRICS.iter().map(|metric| metric.name.to_owned()).collect();
    let answers = vec![Answer::new(String::new(), vec!["yes".into()], None); 3];
    let scores = score(&names, &labels, &answers).unwrap();
    let is_worst = |(name, value): &(String, f64)| *value == f64::from(lower_is_better(name));
    assert!(scores.iter().all(is_worst), "{scores:?}");
    // No target is "no", so it has no recall.
    assert_eq!(scores[names.len()..], [("recall/yes".to_owned(), 0.0)]);
}

#[test]
fn a_metric_that_cannot_work_is_refused_before_training() {
    let error = check(&["blue".into()], &[]).unwrap_err();
    assert!(error.is_usage() && error.hint().unwrap().contains("bleu"));
    assert!(check(&["f1".into()], &[]).unwrap_err().to_string().contains("two label words"));
    assert!(score(&["accuracy".into()], &[], &[]).is_err());
}
