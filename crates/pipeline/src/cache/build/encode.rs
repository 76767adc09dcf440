//! Tokenizes the examples of a chunk, and shortens those that are too long.

use std::ops::Range;

use half::f16;
use serde::Serialize;

use super::frames;
use super::record::{Record, write_answers};
use super::request::Truncate;
use super::settings::{Settings, Shape};
use super::tally::{FeatureTally, Tally};
use crate::audio::Extractor;
use crate::cache::manifest::to_json;
use crate::schema::Element;
use crate::task::{BadRecord, Clip, Content, Example};
use crate::tokenize::{Encoder, Tokenizer};
use crate::{Error, Result};

/// A chunk after tokenizing.
#[derive(Default)]
pub(super) struct Encoded {
    pub source_bytes: u64,
    /// A record for each example, not yet numbered.
    pub records: Vec<u8>,
    /// For documents, one for each record.
    pub flags: Vec<Flags>,
    pub rejects: Vec<u8>,
    /// Without the lengths, nor the count of documents with unknown characters.
    pub tally: Tally,
}

#[derive(Clone, Copy)]
pub(super) struct Flags {
    pub continues: bool,
    pub unknown: bool,
}

impl Encoded {
    pub(super) fn reject(&mut self, record: &BadRecord) {
        #[derive(Serialize)]
        struct Line<'a> {
            place: &'a str,
            reason: &'a str,
            text: &'a str,
        }
        let BadRecord { place, reason, text, .. } = record;
        self.rejects.extend(to_json(&Line { place, reason, text }));
        self.tally.skipped += 1;
    }
}

/// One thread's tokenizer and buffers.
pub(super) struct ExampleEncoder<'a> {
    settings: &'a Settings,
    tokenizer: &'a Tokenizer,
    encoder: Encoder,
    /// Present for speech.
    extractor: Option<Extractor>,
    frames: Vec<f32>,
    halves: Vec<f16>,
    ids: Vec<u32>,
    values: [Vec<u8>; 2],
    extra: Vec<u8>,
}

impl<'a> ExampleEncoder<'a> {
    pub(super) fn new(settings: &'a Settings, tokenizer: &'a Tokenizer) -> Result<Self> {
        let (encoder, extractor) =
            (tokenizer.encoder(), settings.front_end.map(|end| end.extractor()));
        let (extractor, (frames, halves, ids, values, extra)) =
            (extractor.transpose()?, Default::default());
        Ok(Self { settings, tokenizer, encoder, extractor, frames, halves, ids, values, extra })
    }

    /// Appends an example to `out`, with its answers if `evaluation` is set. Gives the fault of a
    /// clip that cannot be used.
    pub(super) fn add(
        &mut self,
        example: &Example,
        evaluation: bool,
        out: &mut Encoded,
    ) -> Result<Option<BadRecord>> {
        self.extra.clear();
        match &example.clip {
            Some(clip) => {
                if let Some(fault) = self.encode_clip(clip, example, &mut out.tally)? {
                    return Ok(Some(fault));
                }
            }
            None => self.encode(example, out).map_err(|error| error.at(example.place))?,
        }
        if evaluation {
            match (example.references, &example.targets) {
                ([], Content::Ids(ids)) => {
                    let decoded = [self.tokenizer.decode(ids)];
                    write_answers(&decoded, example.group, &mut self.extra);
                }
                (references, _) => write_answers(references, example.group, &mut self.extra),
            }
        }
        let inputs = match example.clip {
            Some(_) => bytemuck::cast_slice(&self.halves),
            None => &self.values[0][..],
        };
        let values = [inputs, &self.values[1]];
        Record { number: 0, values, extra: &self.extra }.write(&mut out.records);
        Ok(None)
    }

    /// Sets `self.halves` and the second of `self.values`, or gives the clip's fault.
    fn encode_clip(
        &mut self,
        clip: &Clip,
        example: &Example,
        tally: &mut Tally,
    ) -> Result<Option<BadRecord>> {
        let [most_frames, most_labels] = self.settings.limits;
        let extractor = self.extractor.as_mut().expect("a task with clips has a front end");
        let count = match clip.log_mel(extractor, most_frames, &mut self.frames)? {
            Ok(count) => count,
            Err(fault) => return Ok(Some(fault)),
        };
        let mut counts = FeatureTally::default();
        let unknown = self.tokenize(&example.targets, &mut counts);
        counts.count_example(unknown.map_err(|error| error.at(example.place))?, 0);
        let labels = self.ids.len();
        if labels > most_labels {
            let error = Error::new(format!(
                "the transcript has {labels} labels, and a row holds {most_labels}"
            ));
            return Ok(Some(clip.reject(error.with_hint("pass a longer --targets-length"))));
        }
        tally.features[1].add(&counts);
        tally.frames.count_clip(&self.frames, self.frames.len() / count, labels);
        frames::narrow(&self.frames, &mut self.halves);
        narrow(&self.ids, self.settings.element, &mut self.values[1]);
        Ok(None)
    }

    /// Sets `self.values`.
    fn encode(&mut self, example: &Example, out: &mut Encoded) -> Result<()> {
        let Settings { shape, limits, element, .. } = *self.settings;
        let eos = self.tokenizer.eos_id();
        match (shape, &example.inputs) {
            (Shape::Pairs, Some(inputs)) => {
                for (n, content) in [inputs, &example.targets].into_iter().enumerate() {
                    let tally = &mut out.tally.features[n];
                    let unknown = self.tokenize(content, tally)?;
                    let lost = self.shorten(content, limits[n] - 1)?;
                    tally.count_example(unknown && self.holds_unknown(), lost);
                    self.ids.push(eos);
                    narrow(&self.ids, element, &mut self.values[n]);
                }
            }
            (Shape::Completions, Some(prompt)) => {
                // The completion is what is learned, so the prompt gives way first.
                let tally = &mut out.tally.features[1];
                let mut unknown = self.tokenize(&example.targets, tally)?;
                let mut lost = self.shorten(&example.targets, limits[1] - 1)?;
                let completion = [&self.ids[..], &[eos]].concat();
                unknown |= self.tokenize(prompt, tally)?;
                lost += self.shorten(prompt, limits[1] - completion.len())?;
                self.extra.extend((self.ids.len() as u64).to_le_bytes());
                self.ids.extend(completion);
                tally.count_example(unknown && self.holds_unknown(), lost);
                narrow(&self.ids, element, &mut self.values[1]);
            }
            (Shape::Documents, None) => {
                let unknown = self.tokenize(&example.targets, &mut out.tally.features[1])?;
                out.flags.push(Flags { continues: example.continues, unknown });
                self.ids.extend((!example.continues).then_some(eos));
                narrow(&self.ids, element, &mut self.values[1]);
            }
            _ => unreachable!("a task's examples have inputs if and only if it does"),
        }
        Ok(())
    }

    /// Sets `self.ids`, with no EOS, and says whether any character was unknown.
    fn tokenize(&mut self, content: &Content, tally: &mut FeatureTally) -> Result<bool> {
        let tokenizer = self.tokenizer;
        self.ids.clear();
        match *content {
            Content::Text { text, .. } => {
                self.encoder.encode(text, &mut self.ids)?;
                for &character in self.encoder.unknown() {
                    *tally.characters.entry(character).or_default() += 1;
                }
                Ok(!self.encoder.unknown().is_empty())
            }
            Content::Ids(ids) => {
                let size = tokenizer.vocab_size();
                if let Some(id) = ids.iter().find(|&&id| id >= size) {
                    return Err(Error::new(format!(
                        "id {id} is not in the tokenizer's vocabulary of {size}"
                    ))
                    .with_hint("pass the --model whose tokenizer made these ids"));
                }
                let padding = ids.iter().rev().take_while(|&&id| id == 0).count();
                let ids =
                    if tokenizer.pads_with_zero() { &ids[..ids.len() - padding] } else { ids };
                self.ids.extend(ids.strip_suffix(&[tokenizer.eos_id()]).unwrap_or(ids));
                Ok(self.holds_unknown())
            }
        }
    }

    fn holds_unknown(&self) -> bool {
        self.tokenizer.unknown_id().is_some_and(|unknown| self.ids.contains(&unknown))
    }

    /// Cuts `self.ids` down to `most`, and gives how many went. What stays is always ids of the
    /// whole text.
    fn shorten(&mut self, content: &Content, most: usize) -> Result<usize> {
        let excess = self.ids.len().saturating_sub(most);
        if excess > 0
            && self.settings.truncate == Truncate::Field
            && let Content::Text { text, shorten: Some(field) } = content
            && field.end < text.len()
        {
            let Range { start, end } = self.ids_of(text, field)?;
            self.ids.drain(start.max(end.saturating_sub(excess))..end);
        }
        self.ids.truncate(most);
        Ok(excess)
    }

    /// Which of `self.ids` spell a range of the text. They are found by tokenizing the text up to
    /// each end of the range, and seeing how far that agrees. Tokenizers break ties by what came
    /// before and not by what comes after, so only a word that straddles an end can differ.
    fn ids_of(&mut self, text: &str, field: &Range<usize>) -> Result<Range<usize>> {
        let mut prefix = Vec::new();
        let mut agreeing = |end: usize| -> Result<usize> {
            prefix.clear();
            self.encoder.encode(&text[..end], &mut prefix)?;
            Ok(prefix.iter().zip(&self.ids).take_while(|(a, b)| a == b).count())
        };
        let (start, end) = (agreeing(field.start)?, agreeing(field.end)?);
        Ok(start.min(end)..end)
    }
}

/// Replaces `out` with `ids` as a shard stores them.
fn narrow(ids: &[u32], element: Element, out: &mut Vec<u8>) {
    fn keep<const BYTES: usize>(ids: &[u32], out: &mut Vec<u8>) {
        out.resize(ids.len() * BYTES, 0);
        for (out, id) in out.as_chunks_mut::<BYTES>().0.iter_mut().zip(ids) {
            out.copy_from_slice(&id.to_le_bytes()[..BYTES]);
        }
    }
    match element.size() {
        1 => keep::<1>(ids, out),
        2 => keep::<2>(ids, out),
        _ => keep::<4>(ids, out),
    }
}
