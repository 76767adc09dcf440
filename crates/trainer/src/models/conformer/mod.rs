//! The Conformer transducer: an encoder of audio frames, an LSTM over the labels written so far,
//! and a joint network that gives the next label, or the blank, for each pair of the two.

mod config;
mod decoder;
mod encoder;
pub(crate) mod lattice;

use tpuft_pipeline::cache::Speech;
use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::{Error, Result};

use self::config::{Config, Sizes};
use self::decoder::{Encoded, MOST_LABELS_PER_FRAME};
use self::encoder::{Clips, subsampled};
use super::{FRAME_SEGMENTS, FRAMES, Feature, Features, Lengths, Model, Pass, Recipe, parse};
use crate::array::DType;
use crate::graph::Tensor;
use crate::nn::{Init, Parameter, Remat, Scope, linear};
use crate::optim::{Optimizer, Schedule};

pub(super) const PRESETS: &[&str] = &["conformer-small", "conformer-tiny"];

pub(crate) const LABELS: &str = "decoder_target_tokens";
const LABEL_SEGMENTS: &str = "decoder_segment_ids";

/// Of every layer norm.
const EPSILON: f64 = 1e-5;

/// The vocabulary of a preset that is compiled with no cache: about that of English characters.
const USUAL_VOCABULARY: usize = 32;

/// The `config.json` of one of the [`PRESETS`], for `dataset`.
pub(super) fn preset(name: &str, dataset: Option<&Dataset>) -> Result<Vec<u8>> {
    let sizes = if name == PRESETS[0] { Sizes::SMALL } else { Sizes::TINY };
    let mut config = Config { vocab_size: USUAL_VOCABULARY, sizes, speech: None };
    if let Some(dataset) = dataset {
        config.speech = Some(speech_of(dataset)?.clone());
        config.vocab_size = dataset.tokenizer()?.vocab_size() as usize;
    }
    Ok(serde_json::to_vec_pretty(&config).expect("it is plain data"))
}

pub(super) fn from_config(config: &[u8]) -> Result<Box<dyn Model>> {
    Ok(Box::new(Conformer::new(config)?))
}

fn speech_of(dataset: &Dataset) -> Result<&Speech> {
    dataset.speech().ok_or_else(|| {
        Error::usage(format!(
            "a Conformer reads audio, and the cache `{}` holds text",
            dataset.name()
        ))
        .with_hint("build one with `tpuft cache-tasks --task speech`, or use a text model")
    })
}

pub(crate) struct Conformer {
    config: Config,
    /// The scale and the shift of each bin that turn frames which were normalised by another cache's
    /// statistics into what the model was trained on.
    correction: Option<[Vec<f32>; 2]>,
}

impl Conformer {
    pub(crate) fn new(config: &[u8]) -> Result<Self> {
        let config: Config = parse(config)?;
        config.check().map(|()| Self { config, correction: None })
    }

    /// Takes frames as `other` makes them from now on.
    pub(crate) fn expect_frames_of(&mut self, other: &Speech) -> Result<()> {
        let own = self.config.speech()?;
        if own.front_end != other.front_end {
            let (own, other) = (own.front_end, other.front_end);
            return Err(Error::new(format!(
                "the model needs {own:?}, but the cache has {other:?}"
            ))
            .with_hint("train a preset, such as conformer-small, on this cache"));
        }
        let bins = || 0..own.std.len();
        let scale = bins().map(|bin| other.std[bin] / own.std[bin]).collect();
        let shift = bins().map(|bin| (other.mean[bin] - own.mean[bin]) / own.std[bin]).collect();
        self.correction = (own != other).then_some([scale, shift]);
        Ok(())
    }
}

impl Model for Conformer {
    fn parameters(&self) -> Vec<Parameter> {
        self.config.parameters()
    }

    fn init(&self, parameter: &Parameter) -> Init {
        config::init(parameter)
    }

    fn features(&self, lengths: Lengths) -> Result<Vec<Feature>> {
        let frames = frames_of(lengths)?;
        Ok(vec![
            Feature::frames(FRAMES, frames, self.config.front_end().bins),
            Feature::ids(FRAME_SEGMENTS, frames),
            Feature::ids(LABELS, lengths.targets),
            Feature::ids(LABEL_SEGMENTS, lengths.targets),
        ])
    }

    fn vocab_size(&self) -> usize {
        self.config.vocab_size
    }

    /// The step compiles for each length bucket, which takes libtpu minutes even as a loop.
    fn recipe(&self) -> Recipe {
        let (schedule, remat) = (Schedule::InverseSqrt, Remat::Loop);
        Recipe { schedule, remat, dropout: 0.1, ..Recipe::new(Optimizer::Adam) }
    }

    fn adapt(&mut self, dataset: &Dataset) -> Result<()> {
        self.expect_frames_of(speech_of(dataset)?)
    }

    fn speech(&self) -> Option<Result<&Speech>> {
        Some(self.config.speech())
    }

    fn longest_prediction(&self, lengths: Lengths) -> Result<usize> {
        Ok(subsampled(frames_of(lengths)?) * MOST_LABELS_PER_FRAME)
    }

    fn read<'g>(&'g self, root: &Scope<'g>, batch: &Features<'g>) -> Box<dyn Pass<'g> + 'g> {
        let (mut frames, graph) = (batch[FRAMES], batch[FRAMES].graph());
        if let Some([scale, shift]) = self.correction.clone() {
            frames = frames * graph.vector(scale) + graph.vector(shift);
        }
        let count = |segments: Tensor<'g>| segments.equal(1).cast(DType::I32).sum(&[1]);
        let sizes = self.config.sizes;
        let clips =
            encoder::encode(sizes, root, Clips { frames, lengths: count(batch[FRAME_SEGMENTS]) });
        let frames = linear(&root.at("joint.encoder"), clips.frames).cast(DType::F32);
        Box::new(Encoded {
            sizes,
            root: root.clone(),
            clips: Clips { frames, ..clips },
            labels: batch[LABEL_SEGMENTS].equal(1).select(batch[LABELS], lattice::BLANK),
            label_counts: count(batch[LABEL_SEGMENTS]),
        })
    }
}

fn frames_of(lengths: Lengths) -> Result<usize> {
    lengths.inputs.ok_or_else(|| {
        Error::usage("a Conformer needs the length of its clips")
            .with_hint("pass --inputs-length in frames, of which a second has 100")
    })
}
