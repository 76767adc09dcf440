//! What the infeed gives: named arrays, as seqio's feature converters make them.

use bytes::Bytes;

/// One step's rows, or one host's share of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub(super) step: u64,
    pub(super) rows: usize,
    pub(super) tokens: usize,
    pub(super) features: Vec<Feature>,
    pub(super) examples: Vec<Example>,
}

/// One row-major array of a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    pub(super) name: &'static str,
    pub(super) dims: [usize; 2],
    pub(super) bytes: Bytes,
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

    /// How many input and target tokens are real, not padding.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Every feature: `encoder_input_tokens`, `encoder_segment_ids` and `encoder_positions` if there
    /// are inputs, then `decoder_target_tokens`, `decoder_input_tokens`, `decoder_segment_ids`,
    /// `decoder_positions` and `decoder_loss_weights`.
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

    /// The number of rows, and their length.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// All values, row after row.
    pub fn values(&self) -> &[i32] {
        bytemuck::cast_slice(&self.bytes)
    }

    /// The values of one row.
    pub fn row(&self, row: usize) -> &[i32] {
        &self.values()[row * self.dims[1]..][..self.dims[1]]
    }

    /// The memory of [`Self::values`], which a clone shares. The infeed reuses it once every clone
    /// from the batch is dropped.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}
