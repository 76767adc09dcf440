//! Corpus BLEU as sacreBLEU computes it with the `intl` tokenizer and exponential smoothing.

use unicode_properties::{GeneralCategoryGroup as Group, UnicodeGeneralCategory};

use super::{Answer, ngrams, split_words};

const ORDER: usize = 4;

fn is(character: char, group: Group) -> bool {
    character.general_category_group() == group
}

/// Rewrites each pair that `rule` accepts. As in a regular expression, pairs do not overlap.
fn rewrite(text: &[char], rule: impl Fn(char, char) -> Option<[char; 4]>) -> Vec<char> {
    let (mut out, mut at) = (Vec::new(), 0);
    while at < text.len() {
        match text.get(at + 1).and_then(|&next| rule(text[at], next)) {
            Some(spaced) => {
                out.extend(spaced);
                at += 2;
            }
            None => {
                out.push(text[at]);
                at += 1;
            }
        }
    }
    out
}

/// Sets apart symbols, and punctuation that is not between digits.
fn words(text: &str) -> Vec<String> {
    let parts = |mark, other| is(mark, Group::Punctuation) && !is(other, Group::Number);
    let text: Vec<_> = text.trim_end().chars().collect();
    let text = rewrite(&text, |a, b| parts(b, a).then_some([a, ' ', b, ' ']));
    let text = rewrite(&text, |a, b| parts(a, b).then_some([' ', a, ' ', b]));
    let spaced = |c: char| if is(c, Group::Symbol) { format!(" {c} ") } else { c.into() };
    split_words(&text.into_iter().map(spaced).collect::<String>()).map(Into::into).collect()
}

pub(super) fn corpus(answers: &[Answer]) -> f64 {
    let (mut matches, mut totals, mut expected) = ([0; ORDER], [0; ORDER], 0);
    for answer in answers {
        let predicted = words(&answer.prediction);
        let references: Vec<_> = answer.references.iter().map(|text| words(text)).collect();
        let lengths = references.iter().map(Vec::len);
        expected +=
            lengths.min_by_key(|length| (length.abs_diff(predicted.len()), *length)).unwrap_or(0);
        for order in 0..ORDER {
            let allowed: Vec<_> = references.iter().map(|words| ngrams(words, order + 1)).collect();
            for (gram, count) in ngrams(&predicted, order + 1) {
                let most = allowed.iter().filter_map(|counts| counts.get(gram)).max();
                matches[order] += count.min(most.copied().unwrap_or(0));
                totals[order] += count;
            }
        }
    }
    if matches[0] == 0 || totals.contains(&0) {
        return 0.0;
    }
    let (mut smoothed, mut logs) = (1.0, 0.0);
    for (matched, total) in matches.into_iter().zip(totals) {
        if matched == 0 {
            smoothed /= 2.0;
        }
        logs += (if matched == 0 { smoothed } else { matched as f64 } / total as f64).ln();
    }
    let brevity = (1.0 - expected as f64 / totals[0] as f64).min(0.0);
    (brevity + logs / ORDER as f64).exp()
}
