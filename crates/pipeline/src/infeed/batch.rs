//! What the infeed gives: named arrays, as seqio's feature converters make them.

use bytes::Bytes;

/// One step's rows, or one host's share of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub(super) step: u64,
    pub(super) rows: usize,
    pub(super) bucket: usize,
    /// The real positions of the encoder and of the decoder.
    pub(super) tokens: [usize; 2],
    pub(super) features: Vec<Feature>,
    pub(super) examples: Vec<Example>,
}

/// One row-major array of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    pub(super) name: &'static str,
    pub(super) dtype: Dtype,
    /// Only the first `rank` count. A `Vec` would cost an allocation for each array of each batch.
    pub(super) dims: [usize; 3],
    pub(super) rank: usize,
    pub(super) bytes: Bytes,
}

/// The type of a feature's values. Each takes four bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    /// Ids, segments, positions and weights.
    I32,
    /// Frames of speech.
    F32,
}

/// Where an example lies in a batch, and what it is scored against.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// Its row of the batch.
    pub row: usize,
    /// Its segment id in that row, from 1.
    pub segment: usize,
    /// Its place in the source, from 0. Where the infeed makes an example out of each row of raw
    /// text, this counts those rows.
    pub index: u64,
    /// The right answers. Only evaluation splits keep any.
    pub references: Vec<String>,
    /// What ties it to others that are scored with it.
    pub group: Option<u64>,
}

impl Batch {
    /// The step that it is for, counting from 0.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// How many rows each feature has.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Which of [`super::Dataset::buckets`] it has the lengths of.
    pub fn bucket(&self) -> usize {
        self.bucket
    }

    /// How many input and target tokens are real, not padding.
    pub fn tokens(&self) -> usize {
        self.encoder_tokens() + self.decoder_tokens()
    }

    /// How many input tokens, or frames of speech, are real.
    pub fn encoder_tokens(&self) -> usize {
        self.tokens[0]
    }

    /// How many target tokens are real.
    pub fn decoder_tokens(&self) -> usize {
        self.tokens[1]
    }

    /// Every feature: `encoder_input_tokens`, `encoder_segment_ids` and `encoder_positions` if there
    /// are inputs, then `decoder_target_tokens`, `decoder_input_tokens`, `decoder_segment_ids`,
    /// `decoder_positions` and `decoder_loss_weights`. Speech has `encoder_input_features`,
    /// `encoder_segment_ids`, `decoder_target_tokens` and `decoder_segment_ids`.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// The feature of this name.
    pub fn feature(&self, name: &str) -> Option<&Feature> {
        self.features.iter().find(|feature| feature.name == name)
    }

    /// Its examples, row by row. Only [`super::Infeed::once`] lists them.
    pub fn examples(&self) -> &[Example] {
        &self.examples
    }
}

impl Feature {
    /// Its name in seqio.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The type of its values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The number of rows, their length, and for frames their width.
    pub fn dims(&self) -> &[usize] {
        &self.dims[..self.rank]
    }

    /// All values, row after row. Panics unless they are [`Dtype::F32`].
    pub fn floats(&self) -> &[f32] {
        assert_eq!(self.dtype, Dtype::F32, "the type of {}", self.name);
        bytemuck::cast_slice(&self.bytes)
    }

    /// All values, row after row. Panics unless they are [`Dtype::I32`].
    pub fn values(&self) -> &[i32] {
        assert_eq!(self.dtype, Dtype::I32, "the type of {}", self.name);
        bytemuck::cast_slice(&self.bytes)
    }

    /// One row of [`Self::values`].
    pub fn row(&self, row: usize) -> &[i32] {
        &self.values()[row * self.dims[1]..][..self.dims[1]]
    }

    /// The memory of its values, which a clone shares. The infeed reuses it once every clone
    /// from the batch is dropped.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}
