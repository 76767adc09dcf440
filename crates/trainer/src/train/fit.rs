//! Compiles a run's programs for a TPU slice, with no hardware, weights or data.

use std::sync::Arc;

use serde::Serialize;
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};

use super::{StepOptions, advice};
use crate::choice::choice;
use crate::eval::{self, program::Scoring};
use crate::models::{self, Lengths, Model};
use crate::placement::Layout;
use crate::runtime::{Fit, Target};

choice! {
    /// Which of a run's programs to compile.
    pub enum Program {
        /// The training step.
        Train = "train",
        /// The loss on a batch.
        Eval = "eval",
        /// The loss, and greedy decoding.
        Decode = "decode",
    }
}

/// What to compile.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// A hub id or a folder. Only its `config.json` is read.
    pub model: String,
    /// The length of a row's inputs. The default is 512, for a model that has inputs.
    pub inputs_length: Option<usize>,
    /// The length of a row's targets. The default is 32, or all of a language model's positions.
    pub targets_length: Option<usize>,
    /// As for training.
    pub step: StepOptions,
    /// The default is the training step.
    pub program: Program,
}

impl Options {
    /// The training step of `model`, with every default.
    pub fn new(model: &str) -> Self {
        let (model, step) = (model.into(), StepOptions::default());
        Self { model, inputs_length: None, targets_length: None, step, program: Program::Train }
    }
}

/// What the compiler made of a program.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Memory and time, per device.
    #[serde(flatten)]
    pub fit: Fit,
    /// The model that it is for.
    pub model: String,
    /// The length of a row's inputs, if it has any.
    pub inputs_length: Option<usize>,
    /// The length of a row's targets.
    pub targets_length: usize,
    /// Rows in the global batch.
    pub batch_size: usize,
    /// The mesh, as `--mesh` takes it.
    pub mesh: String,
    /// What to change, if it does not fit.
    pub advice: Option<String>,
    /// The program that was compiled.
    #[serde(skip)]
    pub stablehlo: String,
}

/// The lengths that are asked for, and for the others, the model's usual ones.
fn lengths(options: &Options, model: &dyn Model, sink: &dyn Sink) -> Lengths {
    let usual = match model.text().filter(|model| model.continues()) {
        Some(model) => Lengths { inputs: None, targets: model.positions().unwrap_or(1024) },
        None => Lengths { inputs: Some(512), targets: 32 },
    };
    let inputs = options.inputs_length.or(usual.inputs);
    let targets = options.targets_length.unwrap_or(usual.targets);
    if let (None, Some(inputs)) = (options.inputs_length, inputs) {
        sink.note(&format!("assuming --inputs-length {inputs}"));
    }
    if options.targets_length.is_none() {
        sink.note(&format!("assuming --targets-length {targets}"));
    }
    Lengths { inputs, targets }
}

/// Traces the program exactly as a run on `target` would, and compiles it with libtpu.
pub fn compile(target: &Target, options: &Options, sink: Arc<dyn Sink>) -> Result<Verdict> {
    options.step.validate()?;
    if [options.inputs_length, options.targets_length].contains(&Some(0)) {
        return Err(Error::usage("a length cannot be 0").with_hint("pass lengths from 1 up"));
    }
    let layout = Layout::new(target.devices(), true, options.step.mesh, options.step.precision)?;
    let model = models::architecture(&options.model, sink.clone())?;
    let model = models::with_lora(model, options.step.lora_rank)?;
    let lengths = lengths(options, model.as_ref(), sink.as_ref());
    let step = options.step.resolve(model.as_ref(), lengths, layout)?;

    let (model, parameters) = (step.model, &step.parameters());
    let (features, batch_size) = (&step.features, step.batch_size / step.microbatches);
    let program = match options.program {
        Program::Train => step.trace(),
        Program::Eval => {
            Scoring { model, parameters, features, layout, batch_size, decoding: None }.trace()
        }
        Program::Decode => eval::decoder(model, parameters, layout, batch_size, lengths)?,
    };
    let fit = target.compile(&program.text, &program.mesh, sink.as_ref())?;
    Ok(Verdict {
        advice: (!fit.fits).then(|| advice::to_fit(&step, Some(fit.hbm_bytes))),
        fit,
        model: options.model.clone(),
        inputs_length: lengths.inputs,
        targets_length: lengths.targets,
        batch_size: step.batch_size,
        mesh: step.mesh.to_string(),
        stablehlo: program.text,
    })
}
