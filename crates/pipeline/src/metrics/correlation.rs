//! Correlations between predicted and true scores. Where either side never varies they are 0,
//! since JSON has no NaN.

use super::Answer;

/// As in t5, text that is no number counts as -1.
fn numbers(answers: &[Answer]) -> (Vec<f64>, Vec<f64>) {
    let number =
        |text: &str| text.trim().parse().ok().filter(|n: &f64| n.abs() < 1e100).unwrap_or(-1.0);
    answers.iter().map(|answer| (number(&answer.prediction), number(answer.target()))).unzip()
}

fn correlation(a: &[f64], b: &[f64]) -> f64 {
    if [a, b].iter().any(|values| values.iter().all(|value| *value == values[0])) {
        return 0.0;
    }
    let [a, b] = [a, b].map(|values| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| value - mean).collect::<Vec<_>>()
    });
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    (dot(&a, &b) / (dot(&a, &a).sqrt() * dot(&b, &b).sqrt())).clamp(-1.0, 1.0)
}

pub(super) fn pearson(answers: &[Answer]) -> f64 {
    let (predicted, expected) = numbers(answers);
    correlation(&predicted, &expected)
}

/// Equal values share the mean of their ranks.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        sorted.partition_point(|v| v < value) + sorted.partition_point(|v| v <= value)
    };
    values.iter().map(|value| rank(value) as f64 / 2.0).collect()
}

pub(super) fn spearman(answers: &[Answer]) -> f64 {
    let (predicted, expected) = numbers(answers);
    correlation(&ranks(&predicted), &ranks(&expected))
}
