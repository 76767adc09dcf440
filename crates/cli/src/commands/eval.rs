//! `tpuft eval`

use clap::Args;
use serde::Serialize;
use tpuft_pipeline::Result;
use tpuft_trainer::eval::{self, Evaluation, Prediction};
use tpuft_trainer::runtime::Runtime;

use super::Context;
use crate::cache_args::CacheChoice;
use crate::device_args::DeviceArgs;
use crate::output;
use crate::run_args::LayoutArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft eval --task boolq --model runs/boolq
  tpuft eval --task boolq --model google-t5/t5-small --predictions answers.jsonl")]
pub(crate) struct EvalArgs {
    #[command(flatten)]
    cache: CacheChoice,

    /// A hub id, a model folder, a run folder or one of its checkpoints [default: the cache's model]
    #[arg(long, value_name = "ID|DIR")]
    model: Option<String>,

    /// The split to score [default: validation]
    #[arg(long)]
    split: Option<String>,

    /// Write a JSON line for each example, in source order
    #[arg(long, value_name = "FILE")]
    predictions: Option<String>,

    #[command(flatten, next_help_heading = "Devices")]
    device: DeviceArgs,

    #[command(flatten)]
    layout: LayoutArgs,
}

/// A line of `--predictions`. It names its task when there are several.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    #[serde(flatten)]
    prediction: &'a Prediction,
}

impl EvalArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let mut options = eval::Options::default();
        options.model = self.model;
        options.split = self.split;
        options.batch_size = self.layout.batch_size;
        options.mesh = self.layout.mesh()?;
        options.precision = self.layout.dtype;
        options.predictions = self.predictions.is_some();
        let dataset = self.cache.dataset()?;

        let runtime = Runtime::open(&self.device.options(), context.sink.clone())?;
        let file = self.predictions.filter(|_| runtime.process_index() == 0);
        file.iter().try_for_each(|file| output::check_writable(file))?;
        let evaluations = eval::evaluate(&dataset, &options, &runtime, context.sink.clone())?;
        file.iter()
            .try_for_each(|file| output::write_file(file, &prediction_lines(&evaluations)))?;

        let text = evaluations.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
        match &evaluations[..] {
            [only] => context.output.result(only, text),
            tasks => context.output.result(&serde_json::json!({ "tasks": tasks }), text),
        }
    }
}

fn prediction_lines(evaluations: &[Evaluation]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for evaluation in evaluations {
        let task = (evaluations.len() > 1).then_some(evaluation.task.as_str());
        for prediction in &evaluation.predictions {
            serde_json::to_writer(&mut bytes, &Line { task, prediction })
                .expect("it is plain data");
            bytes.push(b'\n');
        }
    }
    bytes
}
