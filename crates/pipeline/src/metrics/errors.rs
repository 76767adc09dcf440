//! Word and character error rates over a whole corpus, as jiwer computes them.

use super::{Answer, is_space};

pub(super) fn words(answers: &[Answer]) -> f64 {
    rate(answers, |text| {
        // jiwer makes a space of any run of whitespace, but leaves a lone tab within its word.
        let mut rest = text.trim_matches(is_space);
        let mut words = Vec::new();
        while !rest.is_empty() {
            let is_break = |&(at, space): &(usize, &str)| {
                space == " " || rest[at + space.len()..].starts_with(is_space)
            };
            let end = rest.match_indices(is_space).find(is_break).map_or(rest.len(), |(at, _)| at);
            words.push(&rest[..end]);
            rest = rest[end..].trim_start_matches(is_space);
        }
        words
    })
}

pub(super) fn characters(answers: &[Answer]) -> f64 {
    rate(answers, |text| text.trim_matches(is_space).chars().collect())
}

/// Edits over the length of the targets. If those are all empty, each insertion counts as 1.
fn rate<'a, T: PartialEq>(answers: &'a [Answer], split: impl Fn(&'a str) -> Vec<T>) -> f64 {
    let (mut edits, mut length) = (0, 0);
    for answer in answers {
        let target = split(answer.target());
        edits += strsim::generic_levenshtein(&split(&answer.prediction), &target);
        length += target.len();
    }
    edits as f64 / length.max(1) as f64
}
