//! Scoring a model on a split: its loss, its greedy predictions and the task's metrics.

mod evaluator;
pub(crate) mod program;

use std::sync::Arc;

use serde::{Serialize, Serializer};
use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::{Result, metrics};

pub(crate) use self::evaluator::Evaluator;
pub(crate) use self::program::decoder;
use crate::checkpoint::Score;
use crate::mesh::Mesh;
use crate::models::Pretrained;
use crate::nn::Precision;
use crate::placement::Devices;
use crate::runtime::{self, Runtime};

/// How to evaluate. What is left as `None` gets a default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// A hub id, a model folder or a run folder. The default is the model the cache was made for.
    pub model: Option<String>,
    /// The default is `validation`.
    pub split: Option<String>,
    /// Packed rows per batch. The result does not depend on it.
    pub batch_size: Option<usize>,
    /// The default is all devices, data-parallel.
    pub mesh: Option<Mesh>,
    /// The default is bf16 on an accelerator, and f32 on the CPU.
    pub precision: Option<Precision>,
    /// Decodes even if the task has no metric that needs it.
    pub predictions: bool,
}

/// How a model did on a split.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The cache's name.
    pub task: String,
    /// The split's name.
    pub split: String,
    /// How many examples were scored: each of the split's, once.
    pub examples: u64,
    /// The mean cross-entropy per target token.
    pub loss: f64,
    /// The task's metrics, the main one first.
    #[serde(serialize_with = "as_map")]
    pub metrics: Vec<(String, f64)>,
    /// In source order. Empty if nothing was decoded.
    #[serde(skip)]
    pub predictions: Vec<Prediction>,
}

/// What a model wrote for one example.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The example's place in the source, from 0.
    pub index: u64,
    /// The model's text.
    pub prediction: String,
    /// The first of the right answers.
    pub target: String,
}

fn as_map<S: Serializer>(pairs: &[(String, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Evaluation {
    /// The main metric, if the task has one.
    pub(crate) fn score(&self) -> Option<Score> {
        let (metric, value) = self.metrics.first()?.clone();
        let higher_is_better = !metrics::lower_is_better(&metric);
        Some(Score { metric, value, higher_is_better })
    }
}

impl std::fmt::Display for Evaluation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { task, split, examples, loss, .. } = self;
        write!(f, "{task} {split}: {examples} examples, loss {loss:.4}")?;
        self.metrics.iter().try_for_each(|(name, value)| write!(f, ", {name} {value:.4}"))
    }
}

/// Scores a model on one split of each of a data set's caches.
pub fn evaluate(
    dataset: &Dataset,
    options: &Options,
    runtime: &Runtime,
    sink: Arc<dyn Sink>,
) -> Result<Vec<Evaluation>> {
    let split = options.split.as_deref().unwrap_or("validation");
    dataset.caches().iter().try_for_each(|cache| cache.split(split).map(drop))?;
    let devices = Devices::new(runtime, options.mesh, options.precision)?;
    let model = options.model.as_deref().unwrap_or(dataset.model());
    let files = ModelFiles::locate(model, sink.clone())?;
    let pretrained = Pretrained::open(&files, dataset, &sink)?;
    let parameters = pretrained.model.parameters();
    devices.layout.check(&parameters)?;

    let (rows, decode) = (options.batch_size, options.predictions);
    let prepare =
        |cache| Evaluator::new(&devices, &pretrained, &parameters, cache, split, rows, decode);
    let evaluators = dataset.caches().iter().map(prepare).collect::<Result<Vec<_>>>()?;
    let run = || -> Result<_> {
        let weights = devices.load(&parameters, |parameter| pretrained.weight(parameter))?;
        let run = |evaluator: &Evaluator| evaluator.run(&devices, &weights, &*sink, &|| false);
        evaluators.iter().filter_map(|evaluator| run(evaluator).transpose()).collect()
    };
    run().map_err(|error| match runtime::is_out_of_memory(&error) {
        true => error.with_hint("pass a smaller --batch-size, or split the weights with --mesh"),
        false => error,
    })
}
