//! The filters of templates: the text changes that the standard tasks need.

use std::collections::BTreeSet;

use super::template::Scene;
use crate::source::{Wanted, excerpt};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Filter {
    First,
    Join,
    /// Sorts a list, and drops its repeats.
    Distinct,
    Text(Edit),
    /// Stars the word with this number and this text.
    Mark {
        index: usize,
        word: usize,
    },
    /// A list of the characters from each start to each end, inclusive.
    Spans {
        starts: usize,
        ends: usize,
    },
}

/// Appends the changed text, or says why there is none.
type Edit = fn(&str, &mut String) -> Result<(), &'static str>;

const NAMES: &str = "lower, trim, first, join, distinct, space_punctuation, strip_markup, \
                     highlights, fifths, mark(INDEX, WORD) and spans(STARTS, ENDS)";

impl Filter {
    pub(super) fn parse(text: &str, wanted: &mut Wanted) -> Result<Self> {
        let call = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let call =
            call.and_then(|(name, arguments)| Some((name.trim(), arguments.split_once(',')?)));
        let mut slot = |name: &str| wanted.slot(name.trim());
        Ok(match (text, call) {
            ("first", _) => Self::First,
            ("join", _) => Self::Join,
            ("distinct", _) => Self::Distinct,
            ("lower", _) => Self::Text(|text, out| push(out, &text.to_lowercase())),
            ("trim", _) => Self::Text(|text, out| push(out, text.trim())),
            ("space_punctuation", _) => Self::Text(space_punctuation),
            ("strip_markup", _) => Self::Text(strip_markup),
            ("highlights", _) => Self::Text(highlights),
            ("fifths", _) => Self::Text(fifths),
            (_, Some(("mark", (index, word)))) => {
                Self::Mark { index: slot(index), word: slot(word) }
            }
            (_, Some(("spans", (starts, ends)))) => {
                Self::Spans { starts: slot(starts), ends: slot(ends) }
            }
            _ => {
                return Err(Error::usage(format!("no template filter is called `{text}`"))
                    .with_hint(format!("the filters are {NAMES}")));
            }
        })
    }

    pub(super) fn slots(&self) -> Vec<usize> {
        match *self {
            Self::Mark { index: a, word: b } | Self::Spans { starts: a, ends: b } => vec![a, b],
            _ => Vec::new(),
        }
    }
}

type Operand<'a> = dyn Fn(&mut Scene<'_>, usize, &mut String) -> Result<usize> + 'a;

/// Appends one item of `operand` through `filters`, and gives the number of items.
pub(super) fn apply(
    filters: &[Filter],
    operand: &Operand<'_>,
    scene: &mut Scene<'_>,
    item: usize,
    out: &mut String,
) -> Result<usize> {
    let Some((&last, before)) = filters.split_last() else { return operand(scene, item, out) };
    let input = |scene: &mut Scene<'_>, item| one(before, operand, scene, item);
    let fault = |text: &str, what: &str| {
        Error::new(format!("`{}` {what}", excerpt(text))).with_hint("fix the record")
    };
    match last {
        Filter::First => Ok(apply(before, operand, scene, 0, out)?.min(1)),
        Filter::Join => {
            out.push_str(&list(before, operand, scene)?.join(", "));
            Ok(1)
        }
        Filter::Distinct => {
            let items = list(filters, operand, scene)?;
            out.extend(items.get(item).or(items.last()).map(String::as_str));
            Ok(items.len())
        }
        Filter::Text(edit) => match input(scene, item)? {
            (_, 0) => Ok(0),
            (text, items) => edit(&text, out).map(|()| items).map_err(|what| fault(&text, what)),
        },
        Filter::Mark { index, word } => {
            let ((text, items), mut pronoun) = (input(scene, item)?, String::new());
            scene.write(word, 0, &mut pronoun)?;
            let marked = mark(&text, number(scene, index, 0)?.0, &pronoun);
            out.push_str(&marked.ok_or_else(|| fault(&pronoun, "is not a word of the text"))?);
            Ok(items)
        }
        Filter::Spans { starts, ends } => {
            let text = input(scene, 0)?.0;
            let ((start, items), (end, _)) =
                (number(scene, starts, item)?, number(scene, ends, item)?);
            if items > 0 && (start > end || end >= text.chars().count()) {
                return Err(scene.fault(ends, "outside the text, or before its start"));
            }
            out.extend(text.chars().skip(start).take(items.min(1) * (end - start + 1)));
            Ok(items)
        }
    }
}

/// One item of `operand` through `filters`, and the number of items.
fn one(
    filters: &[Filter],
    operand: &Operand<'_>,
    scene: &mut Scene<'_>,
    item: usize,
) -> Result<(String, usize)> {
    let mut text = String::new();
    let items = apply(filters, operand, scene, item, &mut text)?;
    scene.spend(text.len()).map(|()| (text, items))
}

/// Every item of `operand` through `filters`.
fn list(filters: &[Filter], operand: &Operand<'_>, scene: &mut Scene<'_>) -> Result<Vec<String>> {
    if let [before @ .., Filter::Distinct] = filters {
        return Ok(BTreeSet::from_iter(list(before, operand, scene)?).into_iter().collect());
    }
    let (first, items) = one(filters, operand, scene, 0)?;
    let rest = (1..items).map(|item| Ok(one(filters, operand, scene, item)?.0));
    [Ok(first)].into_iter().chain(rest).take(items).collect()
}

/// One item of a slot as a position, and the number of its items.
fn number(scene: &mut Scene<'_>, slot: usize, item: usize) -> Result<(usize, usize)> {
    let mut text = String::new();
    match (scene.write(slot, item, &mut text)?, text.trim().parse()) {
        (0, _) => Ok((0, 0)),
        (items, Ok(number)) => Ok((number, items)),
        _ => Err(scene.fault(slot, "not a whole number")),
    }
}

fn push(out: &mut String, text: &str) -> Result<(), &'static str> {
    out.push_str(text);
    Ok(())
}

fn space_punctuation(text: &str, out: &mut String) -> Result<(), &'static str> {
    let (start, mut gap) = (out.len(), false);
    for character in text.chars() {
        let (space, punctuation) =
            (character.is_ascii_whitespace(), character.is_ascii_punctuation());
        if !space {
            if (gap || punctuation) && out.len() > start {
                out.push(' ');
            }
            out.push(character);
        }
        gap = space || punctuation;
    }
    Ok(())
}

fn strip_markup(text: &str, out: &mut String) -> Result<(), &'static str> {
    push(out, &text.replace("<br>", " ").replace("<b>", "").replace("</b>", ""))
}

/// ReCoRD's highlights become sentences of the passage.
fn highlights(text: &str, out: &mut String) -> Result<(), &'static str> {
    let mut sentences = text.split("\n@highlight\n").peekable();
    while let Some(sentence) = sentences.next() {
        out.push_str(sentence);
        if sentences.peek().is_some() {
            out.push_str(if sentence.ends_with(['.', '?', '!', '"', '\'']) { " " } else { ". " });
        }
    }
    Ok(())
}

/// In `f32` with ties to even, as t5 computes it.
fn fifths(text: &str, out: &mut String) -> Result<(), &'static str> {
    let score = text.trim().replacen(',', ".", 1).parse::<f32>().ok();
    let score = score.filter(|score| score.is_finite() && *score >= 0.0).ok_or("is not a score")?;
    push(out, &format!("{:.1}", (score * 5.0).round_ties_even() / 5.0))
}

/// A few of WSC's word numbers are off, so this takes the nearest word that is the pronoun.
fn mark(text: &str, index: usize, pronoun: &str) -> Option<String> {
    let mut start = 0;
    let places = text.split(' ').enumerate().filter_map(|(number, word)| {
        let at = start + word.len() - word.trim_start_matches(|c: char| !c.is_alphanumeric()).len();
        start += word.len() + 1;
        let after = text[at..].strip_prefix(pronoun)?;
        (!after.starts_with(char::is_alphanumeric)).then_some((number.abs_diff(index), at, after))
    });
    let (_, at, after) = places.min_by_key(|&(distance, ..)| distance)?;
    Some(format!("{}*{pronoun}*{after}", &text[..at]))
}
