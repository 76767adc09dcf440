//! A Conformer's sizes, its presets and its parameters.

use serde::{Deserialize, Serialize};
use tpuft_pipeline::audio::FrontEnd;
use tpuft_pipeline::cache::Speech;
use tpuft_pipeline::{Error, Result};

use super::encoder::subsampled;
use crate::mesh::Axis::{Fsdp, Model};
use crate::mesh::Sharding;
use crate::models::check_sizes;
use crate::nn::{Init, Parameter};

const HINT: &str = "start from the config.json of a run of conformer-tiny or conformer-small";

/// The contents of `config.json`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "model_type", rename = "conformer")]
pub(super) struct Config {
    /// Labels, and the blank.
    pub vocab_size: usize,
    #[serde(flatten)]
    pub sizes: Sizes,
    /// How its input is computed and normalised. Only a model that is merely compiled has none.
    pub speech: Option<Speech>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sizes {
    /// Of the two subsampling convolutions.
    pub channels: usize,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    /// Frames under each block's convolution.
    pub kernel: usize,
    /// Of the labels' embedding and the LSTM.
    pub prediction_width: usize,
    pub joint_width: usize,
    /// How many frames go through the joint network at once. It changes memory, and no result.
    pub joint_frames: usize,
}

impl Sizes {
    /// Those of TensorFlowASR's small model.
    pub(super) const SMALL: Self = Self {
        channels: 144,
        layers: 16,
        width: 144,
        heads: 4,
        kernel: 31,
        prediction_width: 320,
        joint_width: 320,
        joint_frames: 16,
    };

    /// Enough for a few words, and quick on a CPU.
    pub(super) const TINY: Self = Self {
        channels: 16,
        layers: 2,
        width: 80,
        heads: 4,
        kernel: 15,
        prediction_width: 64,
        joint_width: 96,
        joint_frames: 64,
    };
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        let Sizes { channels, layers, width, heads, kernel, .. } = self.sizes;
        let check = || {
            check_sizes([
                ("vocab_size", self.vocab_size, 2..=1 << 20),
                ("channels", channels, 2..=1 << 12),
                ("layers", layers, 1..=1 << 10),
                ("width", width, 2..=1 << 14),
                ("heads", heads, 1..=width),
                ("kernel", kernel, 1..=255),
                ("prediction_width", self.sizes.prediction_width, 1..=1 << 14),
                ("joint_width", self.sizes.joint_width, 1..=1 << 14),
                ("joint_frames", self.sizes.joint_frames, 1..=1 << 14),
            ])?;
            let fault = if width % 2 == 1 || !width.is_multiple_of(heads) {
                format!("width is {width}, but must be even and a multiple of its {heads} heads")
            } else if kernel % 2 == 0 {
                format!("kernel is {kernel}, but must be odd")
            } else if self.speech.as_ref().is_some_and(|speech| !speech.is_valid()) {
                "speech needs a mean and a std above 0 for each of its front end's bins".into()
            } else {
                return self.front_end().extractor().map(drop);
            };
            Err(Error::new(fault))
        };
        check().map_err(|error| error.with_hint(HINT))
    }

    pub(super) fn speech(&self) -> Result<&Speech> {
        let missing = || Error::new("the model's config.json has no `speech`").with_hint(HINT);
        self.speech.as_ref().ok_or_else(missing)
    }

    pub(super) fn front_end(&self) -> FrontEnd {
        self.speech.as_ref().map_or_else(FrontEnd::default, |speech| speech.front_end)
    }

    /// `model` splits heads and feed-forward units; `fsdp` splits a matrix's
    /// other axis. Nothing splits the vocabulary, whose size may be anything.
    pub(super) fn parameters(&self) -> Vec<Parameter> {
        let Sizes { channels, layers, width, heads, kernel, .. } = self.sizes;
        let (state, joint) = (self.sizes.prediction_width, self.sizes.joint_width);
        let widening = Sharding::new(&[&[Model], &[Fsdp]]);
        let narrowing = Sharding::new(&[&[Fsdp], &[Model]]);
        let (by_input, whole) = (Sharding::new(&[&[], &[Fsdp]]), Sharding::replicated());
        let mut all = Declared(Vec::new());

        for (stage, inputs) in [1, channels].into_iter().enumerate() {
            all.biased(&format!("subsampling.{stage}.filters"), &[channels, inputs, 3, 3], &whole);
            all.norm(&format!("subsampling.{stage}.norm"), channels);
        }
        let flat = subsampled(self.front_end().bins) * channels;
        all.biased("subsampling.output", &[width, flat], &by_input);
        for block in 0..layers {
            let at = |name: &str| format!("encoder.{block}.{name}");
            for part in ["first_feed_forward", "second_feed_forward"] {
                all.norm(&at(&format!("{part}.norm")), width);
                all.biased(&at(&format!("{part}.input")), &[4 * width, width], &widening);
                all.biased(&at(&format!("{part}.output")), &[width, 4 * width], &narrowing);
            }
            all.norm(&at("attention.norm"), width);
            all.biased(&at("attention.query"), &[width, width], &widening);
            // A bias on the keys would add the same to all of a query's scores.
            all.weight(&at("attention.key"), &[width, width], &widening);
            all.biased(&at("attention.value"), &[width, width], &widening);
            all.weight(&at("attention.position"), &[width, width], &widening);
            all.add(at("attention.content_bias"), &[heads, width / heads], &whole);
            all.add(at("attention.position_bias"), &[heads, width / heads], &whole);
            all.biased(&at("attention.output"), &[width, width], &narrowing);
            all.norm(&at("convolution.norm"), width);
            all.weight(&at("convolution.input"), &[2 * width, width], &by_input);
            all.weight(&at("convolution.filters"), &[width, 1, kernel], &whole);
            all.norm(&at("convolution.filters_norm"), width);
            all.weight(&at("convolution.output"), &[width, width], &by_input);
            all.norm(&at("norm"), width);
        }
        // What loops use is whole on every device, so that no turn of a loop waits for a gather.
        all.weight("prediction.embedding", &[self.vocab_size, state], &whole);
        all.biased("prediction.input", &[4 * state, state], &by_input);
        all.weight("prediction.recurrent", &[4 * state, state], &whole);
        all.norm("prediction.norm", state);
        all.biased("joint.encoder", &[joint, width], &by_input);
        all.weight("joint.prediction", &[joint, state], &by_input);
        all.biased("joint.output", &[self.vocab_size, joint], &whole);
        all.0
    }
}

/// Weights keep the variance of their input.
pub(super) fn init(Parameter { name, dims, .. }: &Parameter) -> Init {
    match name {
        // SpecAugment's masks are zeros, and the norm of a constant has no useful gradient.
        _ if name.ends_with("filters.bias") => Init::Normal(0.5),
        _ if name.ends_with("bias") => Init::Constant(0.0),
        _ if name.ends_with("norm.weight") => Init::Constant(1.0),
        _ if name.ends_with("embedding.weight") => Init::Normal(1.0),
        _ => Init::Normal((dims[1..].iter().product::<usize>() as f64).sqrt().recip()),
    }
}

struct Declared(Vec<Parameter>);

impl Declared {
    fn add(&mut self, name: String, dims: &[usize], sharding: &Sharding) {
        self.0.push(Parameter { name, dims: dims.to_vec(), sharding: sharding.clone() });
    }

    fn weight(&mut self, path: &str, dims: &[usize], sharding: &Sharding) {
        self.add(format!("{path}.weight"), dims, sharding);
    }

    fn biased(&mut self, path: &str, dims: &[usize], sharding: &Sharding) {
        self.weight(path, dims, sharding);
        self.add(format!("{path}.bias"), &dims[..1], &Sharding::replicated());
    }

    fn norm(&mut self, path: &str, width: usize) {
        self.biased(path, &[width], &Sharding::replicated());
    }
}
