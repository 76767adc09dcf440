//! Scoring of short answers: SQuAD's, and t5's for WSC.

use super::{Answer, overlap, split_words};
use crate::source::truth;

/// The words of an answer, in lower case, without ASCII punctuation or articles.
fn words(text: &str) -> Vec<String> {
    let bare: String = text.to_lowercase().chars().filter(|c| !c.is_ascii_punctuation()).collect();
    let mut kept = String::new();
    // An article also goes when other punctuation touches it, as in “the.
    for piece in bare.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        kept += if matches!(word, "a" | "an" | "the") { " " } else { word };
        kept += &piece[word.len()..];
    }
    split_words(&kept).map(Into::into).collect()
}

pub(super) fn exact_match(answer: &Answer) -> f64 {
    let predicted = words(&answer.prediction);
    answer.best(|reference| f64::from(words(reference) == predicted))
}

pub(super) fn token_f1(answer: &Answer) -> f64 {
    let predicted = words(&answer.prediction);
    answer.best(|reference| overlap(&predicted, &words(reference), 1))
}

const DETERMINERS: [&str; 21] = [
    "a", "an", "each", "every", "few", "her", "his", "many", "much", "my", "our", "some", "that",
    "the", "their", "these", "this", "those", "which", "whose", "your",
];

/// Whether the prediction names the candidate, the first reference, exactly when the second
/// reference says that the candidate is right.
pub(super) fn referent(answer: &Answer) -> f64 {
    let [predicted, candidate] = [&answer.prediction, answer.target()].map(str::to_lowercase);
    let [ours, theirs] = [&predicted, &candidate].map(|text| {
        text.trim().split(' ').filter(|word| !DETERMINERS.contains(word)).collect::<Vec<_>>()
    });
    if ours.concat().is_empty() {
        return 0.0;
    }
    let within = |a: &[&str], b: &[&str]| a.iter().all(|word| b.contains(word));
    // "The baker" is not "the baker's oven".
    let same_kind = predicted.contains('\'') == candidate.contains('\'');
    let names_it =
        same_kind && (within(&ours, &theirs) || !theirs.is_empty() && within(&theirs, &ours));
    f64::from(names_it == answer.references.get(1).and_then(|label| truth(label)).unwrap_or(true))
}
