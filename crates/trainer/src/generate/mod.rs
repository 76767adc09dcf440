//! Writing text from prompts: by the likeliest token, by drawing, or by beam search.

mod beam;
mod draft;
mod options;
pub(crate) mod program;
mod sample;
mod sampler;
mod session;

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use tpuft_pipeline::Result;
use tpuft_pipeline::progress::{Silent, Sink, Unit};

pub use self::draft::Listener;
pub use self::options::Options;
use self::sampler::Audience;
pub(crate) use self::sampler::Sampler;
use crate::models::Pretrained;
use crate::placement::Devices;
use crate::runtime::{self, Runtime};

/// All that a call wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Generation {
    /// Each prompt's, in turn.
    pub outputs: Vec<Output>,
    /// The time from the first prompt to the last token, without loading and compiling.
    pub seconds: f64,
    /// How many programs were compiled, or loaded already compiled.
    pub compilations: usize,
}

/// What a model wrote after one prompt.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Output {
    /// The prompt's place, from 0.
    pub prompt: usize,
    /// The new text, without a stop string.
    pub text: String,
    /// Every new token, with the end id or those of a stop string.
    pub ids: Vec<u32>,
    /// Why it is no longer.
    pub ending: Ending,
    /// For each of `ids`, the likeliest tokens at that place, if [`Options::top_tokens`] is set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top_tokens: Vec<Vec<Candidate>>,
}

/// A token that might have come next, as the model scored it, before any temperature or cut.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its id.
    pub id: u32,
    /// Its logit.
    pub logit: f32,
    /// The softmax of that over the whole vocabulary.
    pub probability: f32,
}

/// What ended an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Ending {
    /// The model wrote its end id.
    End,
    /// It came to a stop string.
    Stop,
    /// It has as many tokens as were allowed.
    Length,
}

/// Writes from each prompt with `model`, which is a hub id, a model folder or a run folder.
///
/// A `listener` gets the outputs' text while it is written, in order, each ending in a newline.
/// Where an output may have several lines, a rule stands between them.
pub fn generate(
    model: &str,
    prompts: &[String],
    options: &Options,
    runtime: &Runtime,
    sink: Arc<dyn Sink>,
    listener: Option<Listener>,
) -> Result<Generation> {
    options.validate()?;
    let devices = Devices::new(runtime, options.mesh, options.precision)?;
    let pretrained = Pretrained::load(model, &sink)?;
    let parameters = pretrained.model.parameters();
    devices.layout.check(&parameters)?;
    let sampler = Sampler::new(&devices, &pretrained, &parameters, prompts, options)?;

    let run = || -> Result<_> {
        let weights = devices.load(&parameters, |parameter| pretrained.weight(parameter))?;
        let machine = sampler.machine(&devices, &weights)?;
        let bar = match listener {
            None => sink.bar("outputs", Unit::Count, Some(sampler.outputs() as u64)),
            Some(_) => Box::new(Silent),
        };
        let (start, audience) = (Instant::now(), Audience { bar: &*bar, stop: &|| false });
        let outputs = sampler.run_on(&machine, options.seed, audience, listener)?;
        let (seconds, compilations) = (start.elapsed().as_secs_f64(), runtime.compilations());
        Ok(Generation { outputs, seconds, compilations })
    };
    run().map_err(|error| match runtime::is_out_of_memory(&error) {
        true => error.with_hint("pass a smaller --batch-size, or split the weights with --mesh"),
        false => error,
    })
}
