//! `tpuft generate`

use clap::Args;
use serde_json::Value;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};
use tpuft_trainer::generate::{self, Listener};
use tpuft_trainer::runtime::Runtime;

use super::Context;
use crate::device_args::DeviceArgs;
use crate::run_args::LayoutArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft generate --model runs/bard --prompt 'ROMEO:' --samples 3 --top-p 0.9
  tpuft generate --model google-t5/t5-small --prompts lines.txt --beams 4")]
#[command(mut_arg("batch_size", |arg| {
    arg.help("Outputs to write at once; with --beams, prompts [default: 8 per device]")
}))]
pub(crate) struct GenerateArgs {
    /// A hub id, a model folder, a run folder or one of its checkpoints
    #[arg(long, value_name = "ID|DIR")]
    model: String,

    /// The text to go on from, or to answer [default: a language model starts a document]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// A prompt on each line. In a .jsonl file a line is a string, or has the field `prompt`
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompts: Option<String>,

    /// Put the end-of-text id before each prompt, as training does before each document
    #[arg(long)]
    start_document: bool,

    /// The most tokens in an output [default: 128, or as many as fit]
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,

    /// End an output before this text. May be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,

    /// Outputs for each prompt: that many draws, or the best beams [default: 1]
    #[arg(long, value_name = "N", alias = "num-samples")]
    samples: Option<usize>,

    /// With --json, give the K likeliest tokens at each place, with logits and probabilities
    #[arg(long, value_name = "K")]
    top_tokens: Option<usize>,

    /// 0 takes the likeliest token [default: 0.7 for a language model, and otherwise 0]
    #[arg(long, value_name = "T", help_heading = "Sampling")]
    temperature: Option<f64>,

    /// Draw among the K likeliest tokens [default: all]
    #[arg(long, value_name = "K", help_heading = "Sampling")]
    top_k: Option<usize>,

    /// Draw among the fewest tokens that have this much probability [default: 1]
    #[arg(long, value_name = "P", help_heading = "Sampling")]
    top_p: Option<f64>,

    /// Another seed gives other samples
    #[arg(long, default_value_t = 0, help_heading = "Sampling")]
    seed: u64,

    /// Search with this many beams, instead of drawing
    #[arg(long, value_name = "N", alias = "num-beams", help_heading = "Beam search")]
    beams: Option<usize>,

    /// Divide a beam's score by its length to this power; more favours longer text [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true, help_heading = "Beam search")]
    length_penalty: Option<f64>,

    #[command(flatten, next_help_heading = "Devices")]
    device: DeviceArgs,

    #[command(flatten)]
    layout: LayoutArgs,
}

impl GenerateArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let mut options = generate::Options::default();
        options.max_new_tokens = self.max_new_tokens;
        options.temperature = self.temperature;
        options.top_k = self.top_k;
        options.top_p = self.top_p;
        options.beams = self.beams;
        options.length_penalty = self.length_penalty;
        options.samples = self.samples;
        options.top_tokens = self.top_tokens;
        options.seed = self.seed;
        options.stop = self.stop;
        options.start_document = self.start_document;
        options.batch_size = self.layout.batch_size;
        options.mesh = self.layout.mesh()?;
        options.precision = self.layout.dtype;
        options.validate()?;
        if options.top_tokens.is_some() && !context.output.is_json() {
            return Err(Error::usage("--top-tokens is part of the JSON").with_hint("pass --json"));
        }
        let prompts = match &self.prompts {
            Some(file) => read_prompts(&Location::parse(file)?)?,
            None => Vec::from_iter(self.prompt),
        };

        let runtime = Runtime::open(&self.device.options(), context.sink.clone())?;
        let (output, sink) = (&context.output, context.sink.clone());
        let mut print = |text: &str| output.stream(text);
        let listener = (!output.is_json()).then_some(&mut print as Listener);
        let generation =
            generate::generate(&self.model, &prompts, &options, &runtime, sink, listener)?;
        if output.is_json() { output.json_line(&generation) } else { Ok(()) }
    }
}

/// A blank line of plain text is an empty prompt, so that outputs keep in step with lines.
fn read_prompts(file: &Location) -> Result<Vec<String>> {
    let bytes = file.read()?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let is_json = file.name().ends_with(".jsonl");
    let line_end = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut prompts = Vec::new();
    for (number, line) in (1..).zip(bytes.split_inclusive(|&byte| byte == line_end)) {
        let wrong = |what: &str, hint: &str| {
            Error::new(format!("{file}, line {number}: {what}")).with_hint(hint)
        };
        let line = str::from_utf8(line).ok().filter(|line| !line.contains('\0'));
        let line = line.ok_or_else(|| wrong("it is not UTF-8 text", "save the file as UTF-8"))?;
        if !is_json {
            prompts.push(line.trim_end_matches(['\r', '\n']).to_owned());
        } else if !line.trim().is_empty() {
            let value: Value = serde_json::from_str(line).unwrap_or_default();
            let prompt = value.as_str().or(value["prompt"].as_str()).ok_or_else(|| {
                wrong("it holds no prompt", r#"write each line as "text" or {"prompt": "text"}"#)
            })?;
            prompts.push(prompt.to_owned());
        }
    }
    if prompts.is_empty() {
        return Err(
            Error::new(format!("{file} has no prompts")).with_hint("write one on each line")
        );
    }
    Ok(prompts)
}
