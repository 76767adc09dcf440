//! `tpuft bench`

mod page;
mod text;

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;
use tpuft_pipeline::cache::{Cache, Compression, Request, Split};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};
use tpuft_trainer::bench::{self, Comparison, Copies, Options, Pace, Part, Report};
use tpuft_trainer::runtime::{Runtime, Target};

use super::Context;
use crate::cache_args::CacheArgs;
use crate::device_args::DeviceArgs;
use crate::output;
use crate::run_args::{RunArgs, one_of};

#[derive(Args)]
#[command(after_help = "Examples:
  tpuft bench --task boolq --report bench.html
  tpuft bench --task boolq --step-time 5ms --batch-size 64
  tpuft bench --task boolq --target v6e-8
  tpuft bench --task text2text --name qa --data qa.tsv --only infeed --compare")]
pub(crate) struct BenchArgs {
    /// Measure one side alone [default: each, and then both together]
    #[arg(long, value_parser = one_of::<Part>(Part::NAMES))]
    only: Option<Part>,

    /// Open no device, and take a batch this often, as in 5ms
    #[arg(long, value_name = "TIME", value_parser = step_time)]
    step_time: Option<Duration>,

    /// Open no device, and take the step's time from libtpu's estimate for a slice such as v6e-8
    #[arg(long, conflicts_with = "step_time")]
    target: Option<String>,

    /// How long each measurement lasts
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,

    /// Also show what caching, packing, zstd and mapping buy. Reads the sources, so it needs the
    /// flags that built the cache
    #[arg(long, conflicts_with = "cached")]
    compare: bool,

    /// Also write the figures as a web page
    #[arg(long, value_name = "FILE.html")]
    report: Option<String>,

    /// Read the cache as it is [default, unless a flag names data or how to build it]
    #[arg(long)]
    cached: bool,

    #[command(flatten)]
    cache: CacheArgs,

    #[command(flatten, next_help_heading = "Devices")]
    device: DeviceArgs,

    #[command(flatten)]
    run: RunArgs,
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    comparisons: Vec<Comparison>,
}

impl BenchArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let target = self.target.as_deref().map(Target::parse).transpose()?;
        let device = self.device.options();
        let mut options = Options::new(self.run.options()?, self.seconds);
        (options.only, options.devices) = (self.only, device.count);
        options.run.model = self.cache.model.clone();
        options.run.threads = self.cache.threads.map(usize::from);
        self.report.as_deref().map(output::check_writable).transpose()?;

        let (cached, start) = (self.cached || !self.cache.names_data(), Instant::now());
        let dataset = self.cache.dataset(cached, context)?;
        options.opening = if cached { start.elapsed() } else { Duration::ZERO };
        let scratch = self.compare.then(scratch).transpose()?;
        let copies = scratch.as_ref().map(|folder| self.copies(folder.path().into(), context));
        let copies = copies.transpose()?;

        let runtime;
        let pace = match (self.step_time, &target, self.only) {
            (Some(time), ..) => Pace::Given(time),
            (_, Some(target), _) => Pace::Target(target),
            (.., Some(Part::Infeed)) => Pace::Unknown,
            _ => {
                runtime = Runtime::open(&device, context.sink.clone())?;
                Pace::Devices(&runtime)
            }
        };
        let report = bench::bench(&dataset, &options, pace, context.sink.clone())?;
        let comparisons = copies.map(|copies| bench::compare(&report, &copies, self.seconds));
        let document =
            Document { comparisons: comparisons.transpose()?.unwrap_or_default(), report };

        if let Some(file) = &self.report {
            output::write_file(file, page::draw(&document, &dataset)?.html().as_bytes())?;
            context.sink.note(&format!("wrote {file}"));
        }
        context.output.result(&document, text::describe(&document, &dataset))
    }

    fn copies(&self, folder: Location, context: &Context) -> Result<Copies> {
        let build = |name: &str, compression, threads| {
            let change = |request: &mut Request| {
                (request.cache_dir, request.additional_dirs) = (folder.join(name), Vec::new());
                (request.compression, request.threads) = (compression, threads);
            };
            self.cache.build_scratch(context, change).map_err(|error| {
                match self.cache.names_data() {
                    true => error,
                    false => error.at("--compare").with_hint("pass the flags that built the cache"),
                }
            })
        };
        // This one goes first, so that the timed build finds the sources fetched and in memory.
        let zstd = build("zstd", Compression::Zstd, None)?;
        let start = Instant::now();
        let plain = build("plain", Compression::None, Some(NonZeroUsize::MIN))?;
        let build_time = start.elapsed();
        if plain.caches().iter().flat_map(Cache::splits).map(Split::bytes).sum::<u64>() < 1 << 20 {
            context
                .sink
                .warn("with so little data, --compare mostly times how long starting takes");
        }
        Ok(Copies { zstd, plain, build_time })
    }
}

fn scratch() -> Result<tempfile::TempDir> {
    tempfile::tempdir().map_err(|cause| {
        let error = Error::new("cannot make a folder for the caches to compare");
        error.with_cause(cause).with_hint("set TMPDIR to a writable folder")
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    time(text, 1.0)
        .or_else(|| step_time(text).ok())
        .ok_or("expected seconds, above 0 and up to 3600")
}

fn step_time(text: &str) -> Result<Duration, &'static str> {
    let units = [("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    let parsed = units.iter().find_map(|(name, unit)| time(text.strip_suffix(name)?, *unit));
    parsed.ok_or("expected a number and its unit, as in 500us, 5ms or 1.2s, from 1us to 3600s")
}

fn time(number: &str, unit: f64) -> Option<Duration> {
    let seconds = number.trim().parse::<f64>().ok()? * unit;
    (1e-6..=3600.0).contains(&seconds).then(|| Duration::from_secs_f64(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_time_needs_its_unit_and_a_sane_size() {
        let micros = |text| step_time(text).map(|time| time.as_micros()).ok();
        assert_eq!(["5ms", "1.5 s", "250us"].map(micros), [5000, 1_500_000, 250].map(Some));
        assert_eq!(["5", "0ms", "-1s", "NaNs", "1e300s", "ms", "5m"].map(micros), [None; 7]);
    }
}
