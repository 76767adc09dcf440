//! ROUGE F-measures as `rouge-score` computes them, without stemming.

use std::collections::BTreeSet;

use super::{Answer, f_measure, ngrams as count, overlap};

fn words(text: &str) -> Vec<String> {
    let lower = text.to_lowercase();
    lower
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

pub(super) fn ngrams(answer: &Answer, length: usize) -> f64 {
    let predicted = words(&answer.prediction);
    answer.best(|reference| overlap(&predicted, &words(reference), length))
}

/// A sentence ends at a line break or, as t5 has it, at a full stop between spaces.
fn sentences(text: &str) -> Vec<Vec<String>> {
    text.replace(" . ", "\n").split('\n').map(words).collect()
}

/// The places in `reference` of one longest common subsequence. Which one it is changes the union.
fn common(reference: &[String], predicted: &[String]) -> Vec<usize> {
    let width = predicted.len() + 1;
    let mut table = vec![0_u32; (reference.len() + 1) * width];
    for (i, a) in reference.iter().enumerate() {
        for (j, b) in predicted.iter().enumerate() {
            let (corner, above, left) =
                (table[i * width + j], table[i * width + j + 1], table[(i + 1) * width + j]);
            table[(i + 1) * width + j + 1] = if a == b { corner + 1 } else { above.max(left) };
        }
    }
    let (mut i, mut j, mut places) = (reference.len(), predicted.len(), Vec::new());
    while i > 0 && j > 0 {
        if reference[i - 1] == predicted[j - 1] {
            (i, j) = (i - 1, j - 1);
            places.push(i);
        } else if table[i * width + j - 1] > table[(i - 1) * width + j] {
            j -= 1;
        } else {
            i -= 1;
        }
    }
    places
}

/// ROUGE-Lsum: each reference sentence against the union of its matches in all predicted ones.
pub(super) fn summary_lcs(answer: &Answer) -> f64 {
    let predicted = sentences(&answer.prediction);
    let all_predicted = predicted.concat();
    answer.best(|reference| {
        let (reference, mut unused, mut matches) =
            (sentences(reference), count(&all_predicted, 1), 0);
        for sentence in &reference {
            let places: BTreeSet<_> =
                predicted.iter().flat_map(|other| common(sentence, other)).collect();
            for place in places {
                if let Some(left @ 1..) = unused.get_mut(&sentence[place..=place]) {
                    *left -= 1;
                    matches += 1;
                }
            }
        }
        f_measure(matches, all_predicted.len(), reference.iter().map(Vec::len).sum())
    })
}
