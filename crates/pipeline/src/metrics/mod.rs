//! Scores predictions against references. Every figure is a share from 0 to 1, except the three
//! correlations, which run from -1, and the error rates, which insertions can take past 1.

mod bleu;
mod classify;
mod correlation;
mod errors;
mod qa;
mod rouge;
#[cfg(test)]
mod tests;

use crate::{Error, Result};

/// What a model wrote for one example, and what would have been right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    prediction: String,
    references: Vec<String>,
    group: Option<u64>,
}

impl Answer {
    /// The first reference is the target. Answers with the same `group` belong to one question.
    pub fn new(prediction: String, references: Vec<String>, group: Option<u64>) -> Self {
        Self { prediction, references, group }
    }

    fn target(&self) -> &str {
        &self.references[0]
    }

    fn is_right(&self) -> bool {
        self.references.contains(&self.prediction)
    }

    /// The best score of the prediction against any reference.
    fn best(&self, score: impl Fn(&str) -> f64) -> f64 {
        self.references.iter().map(|reference| score(reference)).fold(0.0, f64::max)
    }
}

struct Metric {
    name: &'static str,
    /// How many label words it can work with.
    labels: std::ops::RangeInclusive<usize>,
    score: fn(&[Answer], &[String]) -> f64,
}

const ANY: std::ops::RangeInclusive<usize> = 0..=usize::MAX;

const METRICS: &[Metric] = &[
    Metric { name: "accuracy", labels: ANY, score: |answers, _| classify::accuracy(answers) },
    Metric {
        name: "group_accuracy",
        labels: ANY,
        score: |answers, _| classify::group_accuracy(answers),
    },
    Metric { name: "f1", labels: 2..=2, score: classify::f1 },
    Metric { name: "macro_f1", labels: 2..=usize::MAX, score: classify::macro_f1 },
    Metric { name: "matthews", labels: 2..=usize::MAX, score: classify::matthews },
    Metric { name: "pearson", labels: ANY, score: |answers, _| correlation::pearson(answers) },
    Metric { name: "spearman", labels: ANY, score: |answers, _| correlation::spearman(answers) },
    Metric { name: "exact_match", labels: ANY, score: |answers, _| mean(answers, qa::exact_match) },
    Metric { name: "token_f1", labels: ANY, score: |answers, _| mean(answers, qa::token_f1) },
    Metric {
        name: "referent_accuracy",
        labels: ANY,
        score: |answers, _| mean(answers, qa::referent),
    },
    Metric { name: "bleu", labels: ANY, score: |answers, _| bleu::corpus(answers) },
    Metric {
        name: "rouge1",
        labels: ANY,
        score: |answers, _| mean(answers, |a| rouge::ngrams(a, 1)),
    },
    Metric {
        name: "rouge2",
        labels: ANY,
        score: |answers, _| mean(answers, |a| rouge::ngrams(a, 2)),
    },
    Metric {
        name: "rougeLsum",
        labels: ANY,
        score: |answers, _| mean(answers, rouge::summary_lcs),
    },
    Metric { name: "wer", labels: ANY, score: |answers, _| errors::words(answers) },
    Metric { name: "cer", labels: ANY, score: |answers, _| errors::characters(answers) },
];

fn find(name: &str, labels: &[String]) -> Result<&'static Metric> {
    let metric = METRICS.iter().find(|metric| metric.name.eq_ignore_ascii_case(name));
    let metric = metric.ok_or_else(|| {
        let names: Vec<_> = METRICS.iter().map(|metric| metric.name).collect();
        Error::usage(format!("no metric is called `{name}`"))
            .with_hint(format!("the metrics are {}", names.join(", ")))
    })?;
    if !metric.labels.contains(&labels.len()) {
        let most = if *metric.labels.end() == 2 { "exactly" } else { "at least" };
        return Err(Error::usage(format!("the metric `{name}` needs {most} two label words"))
            .with_hint("list them with --labels, or as `labels` in the task file"));
    }
    Ok(metric)
}

/// Whether the better of two models has less of this figure of an evaluation.
pub fn lower_is_better(name: &str) -> bool {
    ["wer", "cer", "loss", "perplexity"].iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Fails now if scoring would fail after training.
pub(crate) fn check(metrics: &[String], labels: &[String]) -> Result<()> {
    metrics.iter().try_for_each(|name| find(name, labels).map(drop))
}

/// The named metrics in order, and then `recall/LABEL` for each label that some target has.
pub fn score(
    metrics: &[String],
    labels: &[String],
    answers: &[Answer],
) -> Result<Vec<(String, f64)>> {
    if answers.is_empty() || answers.iter().any(|answer| answer.references.is_empty()) {
        return Err(Error::new("there are no examples to score, or one has no reference")
            .with_hint("evaluate on a split other than train"));
    }
    let mut scores = Vec::new();
    for name in metrics {
        let metric = find(name, labels)?;
        scores.push((metric.name.to_owned(), (metric.score)(answers, labels)));
    }
    let recall =
        |label: &String| Some((format!("recall/{label}"), classify::recall(answers, label)?));
    scores.extend(labels.iter().filter_map(recall));
    Ok(scores)
}

fn mean(answers: &[Answer], score: impl Fn(&Answer) -> f64) -> f64 {
    answers.iter().map(score).sum::<f64>() / answers.len() as f64
}

/// The harmonic mean of precision and recall, given the matches and the size of each side.
fn f_measure(matches: usize, predicted: usize, expected: usize) -> f64 {
    if matches == 0 { 0.0 } else { 2.0 * matches as f64 / (predicted + expected) as f64 }
}

/// How often each run of `length` words occurs.
fn ngrams<T: Eq + std::hash::Hash>(
    words: &[T],
    length: usize,
) -> std::collections::HashMap<&[T], usize> {
    let mut counts = std::collections::HashMap::new();
    words.windows(length).for_each(|gram| *counts.entry(gram).or_default() += 1);
    counts
}

/// The F-measure of the runs of `length` words that two texts share.
fn overlap(predicted: &[String], expected: &[String], length: usize) -> f64 {
    let (predicted, expected) = (ngrams(predicted, length), ngrams(expected, length));
    let shared =
        predicted.iter().map(|(gram, &count)| count.min(expected.get(gram).copied().unwrap_or(0)));
    f_measure(shared.sum(), predicted.values().sum(), expected.values().sum())
}

/// Whitespace as Python has it, with four ASCII separators.
fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}
