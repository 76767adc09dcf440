//! `tpuft train`

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::{Error, Result};
use tpuft_trainer::runtime::Runtime;
use tpuft_trainer::train::{self, Control, Summary};

use super::Context;
use crate::cache_args::CacheArgs;
use crate::device_args::DeviceArgs;
use crate::run_args::RunArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft train --cached
  tpuft train --task boolq --sample --steps 10
  tpuft train --task text2text --name qa --data qa.tsv --model google/flan-t5-small --epochs 3")]
pub(crate) struct TrainArgs {
    /// Read the cache as it is, and never the sources
    #[arg(long)]
    cached: bool,

    #[command(flatten)]
    cache: CacheArgs,

    #[command(flatten, next_help_heading = "Devices")]
    device: DeviceArgs,

    #[command(flatten)]
    run: RunArgs,
}

impl TrainArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let control = Signals { launched: Instant::now(), sink: context.sink.as_ref() };
        let mut options = self.run.options()?;
        // The data comes first, so that a bad record is found before any device is taken.
        let dataset = self.cache.dataset(self.cached, context)?;
        options.model = self.cache.model.clone();
        options.threads = self.cache.threads.map(usize::from);
        options.recorded = self.cache.choice.record(&dataset);
        let device = self.device.options();
        options.recorded.extend(device.count.map(|count| ("devices".into(), count.to_string())));
        if self.cached {
            options.pinned_in = self.cache.choice.dirs()?;
        }

        let runtime = Runtime::open(&device, context.sink.clone())?;
        let summary = train::train(&dataset, &options, &runtime, context.sink.clone(), &control)?;
        context.output.result(&summary, describe(&summary))?;
        if summary.interrupted {
            return Err(Error::new(format!(
                "stopped by a signal, and saved step {}",
                summary.step
            ))
            .with_hint("run the same command to go on, or `tpuft eval` to score it"));
        }
        Ok(())
    }
}

fn describe(summary: &Summary) -> String {
    let Summary { run_dir, device, step, tokens_per_second, infeed_wait, .. } = summary;
    let mut lines = vec![format!("{run_dir} is at step {step}")];
    lines.extend(summary.loss.map(|loss| {
        let wait = 100.0 * infeed_wait;
        format!(
            "loss {loss:.4}; {tokens_per_second:.0} tokens/s on {device}; infeed wait {wait:.2}%"
        )
    }));
    lines.extend(summary.evaluations.iter().map(ToString::to_string));
    lines.extend(summary.loss.map(|_| summary.seconds.to_string()));
    lines.join("\n")
}

/// Turns Ctrl-C, SIGTERM and a closed terminal into a request to save and stop.
struct Signals<'a> {
    launched: Instant,
    sink: &'a dyn Sink,
}

impl Control for Signals<'_> {
    fn stop_flag(&self) -> Result<Arc<AtomicBool>> {
        let flag = Arc::<AtomicBool>::default();
        // A second Ctrl-C ends the process at once. Schedulers repeat SIGTERM, so it never does.
        let mut signals =
            [SIGINT, SIGTERM].into_iter().chain((!ignores_hang_up()).then_some(SIGHUP));
        let register = |signal| signal_hook::flag::register(signal, flag.clone()).map(drop);
        signal_hook::flag::register_conditional_default(SIGINT, flag.clone())
            .and_then(|_| signals.try_for_each(register))
            .map_err(|cause| Error::new("cannot listen for signals").with_cause(cause))?;
        Ok(flag)
    }

    fn first_step_dispatched(&self) {
        let seconds = self.launched.elapsed().as_secs_f64();
        self.sink.note(&format!("first step dispatched after {seconds:.2} s"));
    }
}

/// Whether the process was started to outlive its terminal, as by `nohup`.
fn ignores_hang_up() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_none_or(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
