//! What the trainer needs from a model, and the one place that picks a model by its type.

mod pretrained;
mod t5;

use std::collections::BTreeMap;

use serde::Deserialize;
use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::{Error, Result};

pub(crate) use self::pretrained::{Pretrained, architecture};
use crate::array::{DType, Shape};
use crate::checkpoint::Tensors;
use crate::graph::{ProgramBuilder, Tensor};
use crate::mesh::Sharding;
use crate::nn::{Loss, Parameter, Scope};

/// The lengths of a batch's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lengths {
    pub inputs: Option<usize>,
    pub targets: usize,
}

impl Lengths {
    pub(crate) fn of(dataset: &Dataset) -> Self {
        let lengths = dataset.lengths();
        Self { inputs: lengths.inputs, targets: lengths.targets }
    }

    pub(crate) fn longest(self) -> usize {
        self.targets.max(self.inputs.unwrap_or(0))
    }
}

/// A feature that a model reads from each batch: `I32` `[rows, length]`, under seqio's name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feature {
    pub name: &'static str,
    pub length: usize,
}

/// A batch while it is traced, by feature name.
pub(crate) type Features<'g> = BTreeMap<&'static str, Tensor<'g>>;

/// Adds a batch's features as the program's next arguments.
pub(crate) fn declare_batch<'g>(
    program: &mut ProgramBuilder<'g>,
    features: &[Feature],
    rows: usize,
) -> Features<'g> {
    let declare = |feature: &Feature| {
        let shape = Shape::new(DType::I32, &[rows, feature.length]);
        (feature.name, program.argument(shape, Sharding::batch()))
    };
    features.iter().map(declare).collect()
}

/// What a family of models is usually fine-tuned with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipe {
    pub optimizer: crate::optim::Optimizer,
    pub dropout: f64,
    pub z_loss: f64,
}

pub(crate) trait Model: Send + Sync {
    fn parameters(&self) -> Vec<Parameter>;

    /// Other names that a file of weights may have a parameter under.
    fn aliases(&self, name: &str) -> &'static [&'static str];

    /// Whether files of weights are known to hold a tensor of this name that adds nothing.
    fn is_redundant(&self, name: &str) -> bool;

    /// The features that it reads, or why it cannot train on rows of this kind.
    fn features(&self, lengths: Lengths) -> Result<Vec<Feature>>;

    /// How many ids it has embeddings for.
    fn vocab_size(&self) -> usize;

    fn recipe(&self) -> Recipe;

    /// Traces the work on a batch that its loss and its decoding share, such as an encoder.
    fn read<'g>(&'g self, scope: &Scope<'g>, batch: &Features<'g>) -> Box<dyn Pass<'g> + 'g>;
}

/// A model that has read a batch.
pub(crate) trait Pass<'g> {
    /// `f32` logits `[rows, length, vocabulary]` for each target, given the targets before it.
    fn logits(&self) -> Tensor<'g>;

    fn loss(&self, z_loss: f64) -> Loss<'g>;

    /// Prepares to write up to `length` tokens for each of the first `slots` examples of each row.
    fn decoder(&self, slots: usize, length: usize) -> Decoder<'g>;
}

/// Decoding one token at a time, for `rows * slots` sequences.
pub(crate) struct Decoder<'g> {
    /// Which sequences belong to an example.
    pub occupied: Tensor<'g>,
    pub start_id: u32,
    /// The cache of keys and values before the first token.
    pub cache: Vec<Tensor<'g>>,
    pub step: DecoderStep<'g>,
}

/// From each sequence's last token, its position and the cache: `f32` logits for the next token.
/// The cache is updated.
pub(crate) type DecoderStep<'g> =
    Box<dyn Fn(Tensor<'g>, Tensor<'g>, &mut [Tensor<'g>]) -> Tensor<'g> + 'g>;

/// Builds the model that a `config.json` describes. Some configurations leave it to the `weights`
/// to show which tensors are shared.
pub(crate) fn from_config(config: &[u8], weights: Option<&Tensors>) -> Result<Box<dyn Model>> {
    #[derive(Deserialize)]
    struct Header {
        model_type: String,
    }
    match parse::<Header>(config)?.model_type.as_str() {
        "t5" | "mt5" => Ok(Box::new(t5::T5::new(parse(config)?, weights)?)),
        other => Err(Error::new(format!("models of type `{other}` are not supported"))
            .with_hint("use a T5 model, such as google-t5/t5-small or google/flan-t5-small")),
    }
}

fn parse<'a, T: Deserialize<'a>>(config: &'a [u8]) -> Result<T> {
    serde_json::from_slice(config).map_err(|error| {
        Error::new("not a valid model configuration")
            .with_cause(error)
            .with_hint("use the config.json that transformers saved with the weights")
    })
}
