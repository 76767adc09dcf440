//! What the trainer needs from a model, and the one place that picks a model by its type.

pub(crate) mod conformer;
mod gpt2;
mod lora;
mod pretrained;
mod recipe;
mod t5;
mod text;
mod weights;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use tpuft_pipeline::cache::Speech;
use tpuft_pipeline::infeed::{self, Dataset};
use tpuft_pipeline::{Error, Result};

pub(crate) use self::pretrained::{Fresh, Pretrained, architecture, architecture_for, with_lora};
pub(crate) use self::recipe::Recipe;
pub(crate) use self::text::{Memory, Prompt, TextModel};
pub(crate) use self::weights::ancestor;
use crate::array::{DType, Shape};
use crate::checkpoint::Tensors;
use crate::graph::{ProgramBuilder, Tensor};
use crate::mesh::Sharding;
use crate::nn::{Init, Loss, Orientation, Parameter, Scope};

/// The file that describes a model.
pub(crate) const CONFIG: &str = "config.json";

/// The features in which a model of speech gets its audio.
pub(crate) const FRAMES: &str = "encoder_input_features";
pub(crate) const FRAME_SEGMENTS: &str = "encoder_segment_ids";

/// What fills a prediction after its end.
pub(crate) const NO_TOKEN: i32 = -1;

/// The lengths of a batch's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lengths {
    pub inputs: Option<usize>,
    pub targets: usize,
}

impl Lengths {
    pub(crate) fn of(dataset: &Dataset) -> Self {
        dataset.lengths().into()
    }

    pub(crate) fn longest(self) -> usize {
        self.targets.max(self.inputs.unwrap_or(0))
    }
}

impl From<infeed::Lengths> for Lengths {
    fn from(lengths: infeed::Lengths) -> Self {
        Self { inputs: lengths.inputs, targets: lengths.targets }
    }
}

/// A feature that a model reads from each batch, under the infeed's name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feature {
    pub name: &'static str,
    pub length: usize,
    pub dtype: DType,
    /// The size of a last axis, if each position has several values.
    pub width: Option<usize>,
}

impl Feature {
    pub(crate) fn ids(name: &'static str, length: usize) -> Self {
        Self { name, length, dtype: DType::I32, width: None }
    }

    pub(crate) fn frames(name: &'static str, length: usize, width: usize) -> Self {
        Self { name, length, dtype: DType::F32, width: Some(width) }
    }

    pub(crate) fn shape(&self, rows: usize) -> Shape {
        Shape::new(self.dtype, &[&[rows, self.length], self.width.as_slice()].concat())
    }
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
        (feature.name, program.argument(feature.shape(rows), Sharding::batch()))
    };
    features.iter().map(declare).collect()
}

pub(crate) trait Model: Send + Sync {
    fn parameters(&self) -> Vec<Parameter>;

    /// What a parameter is drawn from when training starts from nothing.
    fn init(&self, parameter: &Parameter) -> Init;

    /// The features that it reads, or why it cannot train on rows of this kind.
    fn features(&self, lengths: Lengths) -> Result<Vec<Feature>>;

    /// How many ids it has embeddings for.
    fn vocab_size(&self) -> usize;

    fn recipe(&self) -> Recipe;

    /// Traces the work on a batch that its loss and its decoding share, such as an encoder.
    fn read<'g>(&'g self, scope: &Scope<'g>, batch: &Features<'g>) -> Box<dyn Pass<'g> + 'g>;

    /// Other names that a file of weights may have a parameter under.
    fn aliases(&self, _name: &str) -> Vec<String> {
        Vec::new()
    }

    /// Whether files of weights are known to hold a tensor of this name that adds nothing.
    fn is_redundant(&self, _name: &str) -> bool {
        false
    }

    /// Whether a parameter never trains, and so is left out of checkpoints.
    fn is_frozen(&self, _name: &str) -> bool {
        false
    }

    /// How a parameter is stored, if it is the weight of a dense layer that LoRA adapts.
    fn adaptable(&self, _name: &str) -> Option<Orientation> {
        None
    }

    /// Prepares for the batches of `dataset`, or says why it cannot read them.
    fn adapt(&mut self, _dataset: &Dataset) -> Result<()> {
        Ok(())
    }

    /// The most tokens that it predicts for one example, or why it makes no predictions.
    fn longest_prediction(&self, lengths: Lengths) -> Result<usize> {
        Ok(lengths.targets)
    }

    /// The same model, if it writes text from a prompt.
    fn text(&self) -> Option<&dyn TextModel> {
        None
    }

    /// How its frames are computed and normalised, if it reads audio.
    fn speech(&self) -> Option<Result<&Speech>> {
        None
    }
}

/// A model that has read a batch.
pub(crate) trait Pass<'g> {
    /// `f32` logits `[rows, length, vocabulary]` for each target, given the targets before it.
    #[cfg(test)]
    fn logits(&self) -> Tensor<'g> {
        panic!("only a text model has logits for each target")
    }

    fn loss(&self, z_loss: f64) -> Loss<'g>;

    /// The likeliest ids `[rows, slots, length]` for each example, without an end id, and then
    /// [`NO_TOKEN`].
    fn greedy(&self, decoding: Decoding) -> Tensor<'g>;
}

/// The sizes of a batch's predictions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Decoding {
    /// The most examples in one row.
    pub slots: usize,
    /// From [`Model::longest_prediction`].
    pub length: usize,
    pub end_id: u32,
}

/// The `config.json` of a preset, completed from `dataset`, or `None` if `name` is no preset.
fn preset(name: &str, dataset: Option<&Dataset>) -> Option<Result<Vec<u8>>> {
    conformer::PRESETS.contains(&name).then(|| conformer::preset(name, dataset))
}

/// Builds the model that a `config.json` describes. Some configurations leave it to the `weights`
/// to show which tensors are shared.
pub(crate) fn from_config(config: &[u8], weights: Option<&Tensors>) -> Result<Box<dyn Model>> {
    #[derive(Deserialize)]
    struct Header {
        model_type: String,
    }
    match parse::<Header>(config)?.model_type.as_str() {
        "t5" | "mt5" => Ok(Box::new(t5::T5::new(parse(config)?, weights)?)),
        "gpt2" => Ok(Box::new(gpt2::Gpt2::new(parse(config)?)?)),
        "conformer" => conformer::from_config(config),
        other => Err(Error::new(format!("models of type `{other}` are not supported"))
            .with_hint("use a T5 or a GPT-2, such as google-t5/t5-small or openai-community/gpt2")),
    }
}

/// Fails on the first field of a configuration that is outside its range.
fn check_sizes<const N: usize>(fields: [(&str, usize, RangeInclusive<usize>); N]) -> Result<()> {
    let Some((field, value, range)) =
        fields.iter().find(|(_, value, range)| !range.contains(value))
    else {
        return Ok(());
    };
    Err(Error::new(format!("{field} is {value}, but must be {} to {}", range.start(), range.end())))
}

fn parse<'a, T: Deserialize<'a>>(config: &'a [u8]) -> Result<T> {
    serde_json::from_slice(config).map_err(|error| {
        Error::new("not a valid model configuration")
            .with_cause(error)
            .with_hint("use the config.json that transformers saved with the weights")
    })
}
