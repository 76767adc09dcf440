//! What the names of columns suggest, when they are not the ones that the task reads.

use super::super::{Wanted, same_name};

const INPUT_WORDS: &str = "input inputs source src question query prompt instruction sentence \
    article document original review tweet comment passage context body message post utterance";

const TARGET_WORDS: &str = "output outputs target targets tgt trg answer answers completion \
    response reply label labels class category summary highlights translation reference sentiment \
    abstract paraphrase intent topic tag rating score";

const OTHER_WORDS: &str = "text content title headline description caption en de fr es it ro ru \
    zh ja english german french spanish italian romanian russian chinese japanese";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| same_name(known, word))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split([' ', '_', '-'])
}

/// Whether this is a common name for a column.
pub(super) fn is_common(name: &str) -> bool {
    words(name).all(|word| [INPUT_WORDS, TARGET_WORDS, OTHER_WORDS].iter().any(|l| is_in(l, word)))
}

/// The word that says most about a column: `target` in `target_text`.
fn key_word(name: &str) -> &str {
    words(name).find(|word| !is_in("text sentence", word)).unwrap_or(name)
}

fn is_target(name: &str) -> Option<bool> {
    let word = key_word(name);
    let is_target = is_in(TARGET_WORDS, word);
    (is_target || is_in(INPUT_WORDS, word)).then_some(is_target)
}

/// Whether taking a header's columns by position would read them backwards.
pub(super) fn are_crossed(header: &[String], wanted: &Wanted) -> bool {
    let pairs = || header.iter().zip(&wanted.columns);
    let agree =
        pairs().filter_map(|(name, column)| match wanted.tells_apart(key_word(name), column) {
            true => Some(false),
            false => Some(is_target(name)? == is_target(column)?),
        });
    pairs().any(|(name, column)| wanted.tells_apart(name, column)) || agree.max() == Some(false)
}
