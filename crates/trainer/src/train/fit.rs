//! Compiles a run's programs for a TPU slice, with no hardware, weights or data.

use std::sync::Arc;

use serde::Serialize;
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};

use super::{StepOptions, advice};
use crate::choice::choice;
use crate::eval::program::{Decoding, Scoring};
use crate::models::{self, Lengths};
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
    /// The length of a row's inputs, for a model that has them.
    pub inputs_length: Option<usize>,
    /// The length of a row's targets.
    pub targets_length: usize,
    /// As for training.
    pub step: StepOptions,
    /// The default is the training step.
    pub program: Program,
}

impl Options {
    /// The training step of `model`, with every default.
    pub fn new(model: &str, inputs_length: Option<usize>, targets_length: usize) -> Self {
        let (model, step) = (model.into(), StepOptions::default());
        Self { model, inputs_length, targets_length, step, program: Program::Train }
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

/// The real number depends on the data; this many short examples share a row of most tasks.
const DECODED_PER_ROW: usize = 8;

/// Traces the program exactly as a run on `target` would, and compiles it with libtpu.
pub fn compile(target: &Target, options: &Options, sink: Arc<dyn Sink>) -> Result<Verdict> {
    options.step.validate()?;
    let lengths = Lengths { inputs: options.inputs_length, targets: options.targets_length };
    if lengths.targets == 0 || lengths.inputs == Some(0) {
        return Err(Error::usage("a length cannot be 0").with_hint("pass lengths from 1 up"));
    }
    let layout = Layout::new(target.devices(), true, options.step.mesh, options.step.precision)?;
    let model = models::architecture(&options.model, sink.clone())?;
    let model = models::with_lora(model, options.step.lora_rank)?;
    let step = options.step.resolve(model.as_ref(), lengths, layout)?;

    let program = match options.program {
        Program::Train => step.trace(),
        Program::Eval | Program::Decode => Scoring {
            model: step.model,
            parameters: &step.parameters(),
            features: &step.features,
            layout,
            batch_size: step.batch_size / step.microbatches,
            decoding: (options.program == Program::Decode).then_some(Decoding {
                slots: DECODED_PER_ROW.min(lengths.targets),
                length: lengths.targets,
                end_id: 1,
            }),
        }
        .trace(),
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
