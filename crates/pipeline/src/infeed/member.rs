//! What the infeed needs to know of one cache, checked once so that no row can surprise it.

use super::Lengths;
use crate::cache::{Cache, Compression, Split};
use crate::schema::{Element, INPUTS, Objective, TARGETS};
use crate::{Error, Result};

/// How one cache's stored rows become a batch's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub(super) objective: Objective,
    /// Positions among the stored features.
    pub(super) inputs: Option<usize>,
    pub(super) targets: usize,
    pub(super) is_compressed: bool,
    pub(super) lengths: Lengths,
    /// The most sentinels that a row uses.
    pub(super) sentinels: usize,
}

impl Member {
    pub(super) fn new(cache: &Cache) -> Result<Self> {
        let features = cache.features();
        let find = |name| features.iter().position(|feature| feature.name == name);
        let is_text = |position: &usize| {
            let feature = &features[*position];
            let is_id = matches!(feature.element, Element::U8 | Element::U16 | Element::U32);
            is_id && feature.shape.is_empty() && feature.length > 0
        };
        let (inputs, objective) = (find(INPUTS), cache.objective());
        let knows_inputs = match cache.speech() {
            // The manifest has checked that the statistics are as wide as the first feature.
            Some(_) => {
                inputs == Some(0)
                    && features[0].element == Element::F16
                    && objective == Objective::Plain
            }
            None => inputs.iter().all(is_text),
        };
        let targets = find(TARGETS).filter(|targets| knows_inputs && is_text(targets));
        let targets =
            targets.ok_or_else(|| unsupported(cache, "features other than text or speech"))?;
        let raw = features[targets].length;
        let (lengths, fits, sentinels) = match objective {
            Objective::Plain => ((inputs.map(|inputs| features[inputs].length), raw), true, 0),
            Objective::SpanCorruption { noise, inputs_length, targets_length } => {
                let fits = |raw| {
                    let (inputs, targets) = noise.lengths(raw);
                    inputs <= inputs_length && targets <= targets_length
                };
                let spans = (0..=raw).map(|raw| noise.counts(raw).1).max().unwrap_or(0);
                ((Some(inputs_length), targets_length), (0..=raw).all(fits), spans)
            }
            Objective::PrefixLm { inputs_length, targets_length } => {
                let room = inputs_length.checked_sub(1).zip(targets_length.checked_sub(1));
                ((Some(inputs_length), targets_length), room.is_some_and(|(a, b)| raw <= a + b), 0)
            }
        };
        if !fits {
            return Err(unsupported(cache, "rows of raw text that outgrow its batches"));
        }
        let lengths = Lengths { inputs: lengths.0, targets: lengths.1 };
        let is_compressed = cache.compression() != Compression::None;
        Ok(Self { objective, inputs, targets, is_compressed, lengths, sentinels })
    }

    /// The buckets of a cache of speech. All its splits share them, and each holds the rows of those
    /// before it.
    pub(super) fn buckets(&self, cache: &Cache) -> Result<Vec<Lengths>> {
        let stored = cache.splits().first().map_or(&[][..], Split::buckets);
        let shared = cache.splits().iter().all(|split| split.buckets() == stored);
        let nested = stored.is_sorted_by(|a, b| a.iter().zip(b).all(|(a, b)| a <= b));
        if stored.is_empty() || !shared || !nested {
            return Err(unsupported(cache, "buckets that differ by split or are out of order"));
        }
        let lengths = |bucket: &Vec<usize>| Lengths {
            inputs: self.inputs.map(|inputs| bucket[inputs]),
            targets: bucket[self.targets],
        };
        Ok(stored.iter().map(lengths).collect())
    }
}

pub(super) fn unsupported(cache: &Cache, what: &str) -> Error {
    Error::new(format!("the cache {} has {what}, which this tpuft cannot feed", cache.name()))
        .with_hint("use the version of tpuft that built it, or build it again with --overwrite")
}
