//! What a cache holds: named, typed features, and the objective that they serve.

use serde::{Deserialize, Serialize};

/// The name of the feature that an encoder reads.
pub const INPUTS: &str = "inputs";

/// The name of the feature that a decoder learns to write.
pub const TARGETS: &str = "targets";

/// The type of a feature's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Element {
    /// Ids of a vocabulary of up to 256.
    U8,
    /// Ids of a vocabulary of up to 65,536.
    U16,
    /// Ids of any vocabulary.
    U32,
    /// Half-precision floats.
    F16,
    /// Single-precision floats.
    F32,
}

impl Element {
    /// The narrowest type that holds every id of a vocabulary.
    pub fn for_vocabulary(size: usize) -> Self {
        match size {
            0..=0x100 => Self::U8,
            0x101..=0x1_0000 => Self::U16,
            _ => Self::U32,
        }
    }

    /// Bytes per value.
    pub fn size(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 => 2,
            Self::U32 | Self::F32 => 4,
        }
    }
}

/// One named sequence of every example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Feature {
    /// Its name, such as [`INPUTS`].
    pub name: String,
    /// The type of its values.
    pub element: Element,
    /// The shape of one position: empty for tokens, `[80]` for log-mel frames.
    pub shape: Vec<usize>,
    /// The most positions that a row holds.
    pub length: usize,
}

impl Feature {
    /// A feature with one value at each position.
    pub fn new(name: &str, element: Element, length: usize) -> Self {
        Self { name: name.into(), element, shape: Vec::new(), length }
    }

    /// Values per position.
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    /// Bytes per position.
    pub(crate) fn stride(&self) -> usize {
        self.width() * self.element.size()
    }
}

/// A run of a feature's values, at the width that they are stored in.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Values<'a> {
    /// See [`Element::U8`].
    U8(&'a [u8]),
    /// See [`Element::U16`].
    U16(&'a [u16]),
    /// See [`Element::U32`].
    U32(&'a [u32]),
    /// See [`Element::F16`].
    F16(&'a [half::f16]),
    /// See [`Element::F32`].
    F32(&'a [f32]),
}

impl<'a> Values<'a> {
    /// Views bytes that are aligned for `element`.
    #[inline]
    pub(crate) fn cast(element: Element, bytes: &'a [u8]) -> Self {
        match element {
            Element::U8 => Self::U8(bytes),
            Element::U16 => Self::U16(bytemuck::cast_slice(bytes)),
            Element::U32 => Self::U32(bytemuck::cast_slice(bytes)),
            Element::F16 => Self::F16(bytemuck::cast_slice(bytes)),
            Element::F32 => Self::F32(bytemuck::cast_slice(bytes)),
        }
    }

    /// A copy of the values as ids, or `None` if they are floats.
    pub fn to_ids(self) -> Option<Vec<u32>> {
        match self {
            Self::U8(ids) => Some(ids.iter().map(|&id| id.into()).collect()),
            Self::U16(ids) => Some(ids.iter().map(|&id| id.into()).collect()),
            Self::U32(ids) => Some(ids.to_vec()),
            Self::F16(_) | Self::F32(_) => None,
        }
    }
}

/// How stored rows become the rows of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Objective {
    /// Rows are trained on as they are stored.
    Plain,
    /// [`TARGETS`] holds raw text, from which the infeed cuts spans anew in each epoch.
    SpanCorruption {
        /// How much is cut.
        noise: Noise,
        /// The length of a batch's inputs.
        inputs_length: usize,
        /// The length of a batch's targets.
        targets_length: usize,
    },
    /// [`TARGETS`] holds raw text, which the infeed cuts into a prefix and the rest.
    PrefixLm {
        /// The length of a batch's inputs.
        inputs_length: usize,
        /// The length of a batch's targets.
        targets_length: usize,
    },
}

/// The settings of span corruption.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Noise {
    /// The share of tokens that are cut out.
    pub density: f64,
    /// The mean length of a span that is cut out.
    pub mean_span: f64,
}

impl Default for Noise {
    fn default() -> Self {
        Self { density: 0.15, mean_span: 3.0 }
    }
}

impl Noise {
    /// How many of `raw` tokens are cut out, and in how many spans. As in t5, at least one token
    /// goes and one stays, so fewer than two tokens get no noise.
    pub fn counts(self, raw: usize) -> (usize, usize) {
        if raw < 2 {
            return (0, 0);
        }
        let round = |value: f64| value.round_ties_even() as usize;
        let tokens = round(raw as f64 * self.density).clamp(1, raw - 1);
        let spans = round(tokens as f64 / self.mean_span).clamp(1, tokens.min(raw - tokens));
        (tokens, spans)
    }

    /// The lengths of the inputs and the targets that `raw` tokens give, each with its EOS.
    pub fn lengths(self, raw: usize) -> (usize, usize) {
        let (tokens, spans) = self.counts(raw);
        (raw - tokens + spans + 1, tokens + spans + 1)
    }

    /// The most raw tokens for which no run that long or shorter outgrows the given lengths.
    pub fn raw_length(self, inputs_length: usize, targets_length: usize) -> usize {
        let fits = |&raw: &usize| {
            let (inputs, targets) = self.lengths(raw);
            inputs <= inputs_length && targets <= targets_length
        };
        (1..).take_while(fits).last().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_take_the_narrowest_width() {
        let sizes = [256, 257, 65_536, 65_537].map(|size| Element::for_vocabulary(size).size());
        assert_eq!(sizes, [1, 2, 2, 4]);
    }

    #[test]
    fn span_lengths_are_those_of_t5() {
        let noise = Noise::default();
        assert_eq!(noise.raw_length(512, usize::MAX), 568);
        assert_eq!(noise.lengths(568), (512, 114));
        assert_eq!(noise.lengths(2), (3, 3));
    }
}
