//! `tpuft transcribe`

use clap::Args;
use serde_json::json;
use tpuft_pipeline::{Error, Result};
use tpuft_trainer::Precision;
use tpuft_trainer::runtime::Runtime;
use tpuft_trainer::transcribe::{Options, transcribe};

use super::Context;
use crate::device_args::DeviceArgs;
use crate::run_args::one_of;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft transcribe --model runs/digits 7_theo_0.wav
  tpuft transcribe --model runs/libri --json chapter/*.flac")]
pub(crate) struct TranscribeArgs {
    /// WAV, FLAC, MP3 or Ogg files, each of up to 163 seconds
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,

    /// The run folder of a speech model, or one of its checkpoints
    #[arg(long, value_name = "DIR")]
    model: String,

    #[command(flatten, next_help_heading = "Devices")]
    device: DeviceArgs,

    /// The type of activations [default: bf16 on accelerators, f32 on the CPU]
    #[arg(long, value_parser = one_of::<Precision>(Precision::NAMES))]
    dtype: Option<Precision>,
}

impl TranscribeArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let mut options = Options::new(&self.model);
        options.precision = self.dtype;
        let runtime = Runtime::open(&self.device.options(), context.sink.clone())?;
        let texts = transcribe(&self.files, &options, &runtime, context.sink.clone())?;

        // A file that failed keeps its line, so that lines and files still pair up.
        let line = |text: &Result<String>| text.as_deref().unwrap_or("").replace(['\n', '\r'], " ");
        let entry = |(file, text): (_, &Result<String>)| match text {
            Ok(text) => json!({ "file": file, "text": text }),
            Err(error) => json!({ "file": file, "error": error.to_string() }),
        };
        let entries: Vec<_> = self.files.iter().zip(&texts).map(entry).collect();
        let lines: Vec<_> = texts.iter().map(line).collect();
        context.output.result(&json!({ "transcripts": entries }), lines.join("\n"))?;

        match &Vec::from_iter(texts.into_iter().filter_map(Result::err))[..] {
            [] => Ok(()),
            [only] => Err(only.clone()),
            errors => {
                errors.iter().for_each(|error| context.sink.warn(&error.to_string()));
                let (failed, all) = (errors.len(), self.files.len());
                Err(Error::new(format!("{failed} of {all} files were not transcribed"))
                    .with_hint("fix the files named above, and transcribe only those again"))
            }
        }
    }
}
