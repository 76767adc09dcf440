//! Label words, and the many ways in which files spell them.

use crate::source::{excerpt, listed, same_name, truth};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Labels {
    words: Vec<String>,
    /// Which of two labels means yes, where the words make that plain.
    yes: Option<usize>,
    /// Whether a number may stand for the label at that place. Not if a label is itself a number.
    numbered: bool,
}

impl Labels {
    pub(super) fn new(words: &[String]) -> Result<Option<Self>> {
        if let Some(at) =
            (0..words.len()).find(|&at| words[at].is_empty() || words[..at].contains(&words[at]))
        {
            return Err(Error::usage(format!("the label {:?} is empty or repeated", words[at]))
                .with_hint("give each label once"));
        }
        let denies = |no: &str, yes: &str| {
            let negated =
                ["not", "un", "non"].iter().any(|not| same_name(no, &format!("{not}{yes}")));
            negated
                || (truth(no), truth(yes)) == (Some(false), Some(true))
                || (no, yes) == ("negative", "positive")
        };
        let yes = (0..2).find(|&yes| words.len() == 2 && denies(&words[1 - yes], &words[yes]));
        let numbered = words.iter().all(|word| word.parse::<f64>().is_err());
        Ok((!words.is_empty()).then(|| Self { words: words.to_vec(), yes, numbered }))
    }

    /// The label that `text` stands for: the word in any case, its number, or a yes or a no.
    pub(super) fn word(&self, text: &str) -> Result<&str> {
        let (words, text) = (&self.words, text.trim());
        let digits = text.strip_suffix(".0").unwrap_or(text);
        let number = digits.parse::<usize>().ok();
        let found =
            words.iter().position(|word| word == text || word == digits).or_else(|| match number {
                // A 1 among "True" and "False" is true, whichever comes first.
                Some(number) if self.yes.is_none_or(|yes| truth(&words[yes]).is_none()) => {
                    Some(number).filter(|_| self.numbered)
                }
                // `same_name` ignores a minus sign, which a number must not.
                _ if text.starts_with('-') => None,
                _ => words
                    .iter()
                    .position(|word| !word.starts_with('-') && same_name(word, text))
                    .or_else(|| {
                        self.yes
                            .zip(truth(text))
                            .map(|(yes, said)| if said { yes } else { 1 - yes })
                    }),
            });
        found.and_then(|at| words.get(at)).map(String::as_str).ok_or_else(|| {
            let what = match text {
                "" => "is empty".into(),
                "-1" => "is -1, which marks an example without an answer".into(),
                _ => format!("`{}` is none of {}", excerpt(text), listed(words)),
            };
            Error::new(format!("the label {what}")).with_hint("fix the record")
        })
    }
}
