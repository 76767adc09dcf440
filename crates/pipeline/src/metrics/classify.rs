//! Metrics over label words. A prediction that is no label is wrong, never left out.

use std::collections::HashMap;

use super::{Answer, f_measure, mean};

pub(super) fn accuracy(answers: &[Answer]) -> f64 {
    mean(answers, |answer| f64::from(answer.is_right()))
}

/// The share of groups in which every answer is right. An answer without a group is its own.
pub(super) fn group_accuracy(answers: &[Answer]) -> f64 {
    let mut groups = HashMap::new();
    for (index, answer) in answers.iter().enumerate() {
        *groups.entry(answer.group.ok_or(index)).or_insert(true) &= answer.is_right();
    }
    groups.values().filter(|&&right| right).count() as f64 / groups.len() as f64
}

/// How many answers rightly give `label`, how many give it, and how many should.
fn counts(answers: &[Answer], label: &str) -> (usize, usize, usize) {
    answers.iter().fold((0, 0, 0), |(right, given, due), answer| {
        let (gives, should) = (answer.prediction == label, answer.target() == label);
        (
            right + usize::from(gives && should),
            given + usize::from(gives),
            due + usize::from(should),
        )
    })
}

pub(super) fn recall(answers: &[Answer], label: &str) -> Option<f64> {
    let (right, _, due) = counts(answers, label);
    (due > 0).then(|| right as f64 / due as f64)
}

/// The F1 of the second label. As in t5, a prediction that is no label counts as the wrong one.
pub(super) fn f1(answers: &[Answer], labels: &[String]) -> f64 {
    let (right, given, due) = counts(answers, &labels[1]);
    let strays =
        answers.iter().filter(|a| a.target() == labels[0] && !labels.contains(&a.prediction));
    f_measure(right, given + strays.count(), due)
}

pub(super) fn macro_f1(answers: &[Answer], labels: &[String]) -> f64 {
    let each = labels.iter().map(|label| counts(answers, label));
    each.map(|(right, given, due)| f_measure(right, given, due)).sum::<f64>() / labels.len() as f64
}

/// Predictions that are no label form one more class.
pub(super) fn matthews(answers: &[Answer], labels: &[String]) -> f64 {
    let total = answers.len() as f64;
    let (mut right, mut cross, mut given_squares, mut due_squares, mut strays) =
        (0.0, 0.0, 0.0, 0.0, total);
    for (hits, given, due) in labels.iter().map(|label| counts(answers, label)) {
        let (given, due) = (given as f64, due as f64);
        right += hits as f64;
        cross += given * due;
        given_squares += given * given;
        due_squares += due * due;
        strays -= given;
    }
    let spread = (total * total - given_squares - strays * strays) * (total * total - due_squares);
    if spread > 0.0 { (right * total - cross) / spread.sqrt() } else { 0.0 }
}
