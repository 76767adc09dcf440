//! An output while it is written: its text, when it ends, and how much of it is safe to show.

use tpuft_pipeline::Result;
use tpuft_pipeline::tokenize::{TextStream, Tokenizer};

use super::{Candidate, Ending, Output};

/// What ends an output.
pub(super) struct Limits {
    pub tokenizer: Tokenizer,
    pub most_tokens: usize,
    pub stop: Vec<String>,
}

pub(super) struct Draft<'a> {
    limits: &'a Limits,
    stream: TextStream,
    ids: Vec<u32>,
    text: String,
    ending: Option<Ending>,
    pub top_tokens: Vec<Vec<Candidate>>,
}

impl Limits {
    /// A draft that has taken `ids`.
    pub(super) fn draft(&self, ids: &[u32]) -> Draft<'_> {
        let mut draft = Draft {
            limits: self,
            stream: self.tokenizer.stream(),
            ids: Vec::new(),
            text: String::new(),
            ending: None,
            top_tokens: Vec::new(),
        };
        ids.iter().for_each(|&id| draft.push(id));
        draft
    }

    /// Whether an output ends with the last of `ids`.
    pub(super) fn ends(&self, ids: &[u32]) -> bool {
        self.ending_by_ids(ids).is_some() || (!self.stop.is_empty() && self.draft(ids).has_ended())
    }

    fn ending_by_ids(&self, ids: &[u32]) -> Option<Ending> {
        if ids.last() == Some(&self.tokenizer.eos_id()) {
            return Some(Ending::End);
        }
        (ids.len() >= self.most_tokens).then_some(Ending::Length)
    }
}

impl Draft<'_> {
    pub(super) fn push(&mut self, id: u32) {
        self.ids.push(id);
        self.text += &self.stream.push(id);
        self.ending = self.limits.ending_by_ids(&self.ids);
        if self.has_ended() {
            self.text = self.limits.tokenizer.decode(&self.ids);
        }
        if let Some(place) = self.limits.stop.iter().filter_map(|stop| self.text.find(stop)).min() {
            self.text.truncate(place);
            self.ending = Some(Ending::Stop);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// The text that can no longer change: all but what may be the start of a stop string.
    pub(super) fn settled(&self) -> &str {
        let may_stop = |&place: &usize| {
            self.limits.stop.iter().any(|stop| stop.starts_with(&self.text[place..]))
        };
        let held = self.text.char_indices().map(|(place, _)| place).find(may_stop);
        &self.text[..held.filter(|_| !self.has_ended()).unwrap_or(self.text.len())]
    }

    pub(super) fn finish(self, prompt: usize) -> Output {
        let ending = self.ending.unwrap_or(Ending::Length);
        Output { prompt, text: self.text, ids: self.ids, ending, top_tokens: self.top_tokens }
    }
}

/// What stands between outputs that may have several lines.
const RULE: &str = "====================\n";

/// Gets text as it is written.
pub type Listener<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

/// Shows outputs in order, each as far as it is settled, although a batch's are written at once.
pub(super) struct Display<'a> {
    listener: Option<Listener<'a>>,
    is_ruled: bool,
    /// How many outputs have been shown whole, and how many bytes of the next.
    shown: (usize, Option<usize>),
}

impl<'a> Display<'a> {
    pub(super) fn new(listener: Option<Listener<'a>>, is_ruled: bool) -> Self {
        Self { listener, is_ruled, shown: (0, None) }
    }

    /// `drafts` are the outputs from number `first` on.
    pub(super) fn update(&mut self, first: usize, drafts: &[Draft]) -> Result<()> {
        let Some(listener) = &mut self.listener else { return Ok(()) };
        let mut new = String::new();
        for draft in &drafts[self.shown.0 - first..] {
            let (number, bytes) = self.shown;
            if bytes.is_none() && number > 0 && self.is_ruled {
                new += RULE;
            }
            let text = draft.settled();
            new += text.get(bytes.unwrap_or(0)..).unwrap_or_default();
            if !draft.has_ended() {
                self.shown.1 = Some(text.len());
                break;
            }
            new.push('\n');
            self.shown = (number + 1, None);
        }
        listener(&new)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn what_is_shown_is_the_text_before_the_stop(
            texts in prop::collection::vec("[abé€\n]{1,12}", 1..4),
            stop in "[abé€\n]{1,3}",
        ) {
            let file = include_bytes!("../../../../fixtures/gpt2/tiny/tokenizer.json");
            let tokenizer = Tokenizer::from_file("tokenizer.json", file[..].into()).unwrap();
            let encode = |text: &String| {
                let mut ids = Vec::new();
                tokenizer.encoder().encode(text, &mut ids).unwrap();
                [ids, vec![tokenizer.eos_id()]].concat()
            };
            let ids: Vec<_> = texts.iter().map(encode).collect();
            let limits = Limits { tokenizer, most_tokens: 99, stop: vec![stop.clone()] };

            let mut shown = String::new();
            let mut listener = |text: &str| {
                shown += text;
                Ok(())
            };
            let mut display = Display::new(Some(&mut listener), true);
            let mut drafts: Vec<_> = texts.iter().map(|_| limits.draft(&[])).collect();
            for index in 0..40 {
                for (draft, ids) in drafts.iter_mut().zip(&ids).filter(|(d, _)| !d.has_ended()) {
                    draft.push(ids[index]);
                }
                display.update(0, &drafts).unwrap();
            }
            let cut = texts.iter().map(|text| format!("{}\n", text.split(&stop).next().unwrap()));
            prop_assert_eq!(shown, cut.collect::<Vec<_>>().join(RULE));
        }
    }
}
