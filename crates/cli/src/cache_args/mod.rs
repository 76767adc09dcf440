//! The flags that find a cache, and those that build one.

mod choice;

use std::num::NonZeroUsize;

use clap::{Args, ValueEnum};
use tpuft_pipeline::cache::{
    self, Built, Cache, Compression, Length, Model, Request, Summary, Truncate,
};
use tpuft_pipeline::infeed::{Dataset, Mixture};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::{Error, Result, task};

pub(crate) use self::choice::CacheChoice;
use crate::commands::Context;
use crate::source_args::SourceArgs;

pub(crate) const DEFAULT_MODEL: &str = "google-t5/t5-small";
const DEFAULT_SPEECH_MODEL: &str = "conformer-tiny";

#[derive(Clone, Copy, ValueEnum)]
enum TruncateFlag {
    /// Shorten the field that the task names, such as a passage
    Field,
    /// Cut off the end, as t5 does
    Tail,
}

#[derive(Clone, Copy, ValueEnum)]
enum CompressionFlag {
    /// About two thirds of the size
    Zstd,
    /// Read with no decoding
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnBadRecord {
    /// Stop, and say where the record is
    Fail,
    /// Leave it out, count it, and write it to a rejects file
    Skip,
}

/// What to build.
#[derive(Args)]
pub(crate) struct CacheArgs {
    #[command(flatten)]
    pub choice: CacheChoice,

    /// The name of the cache [default: the task's]
    #[arg(long)]
    pub name: Option<String>,

    /// A hub id or a folder. A cache uses the model's tokenizer [default: google-t5/t5-small;
    /// for speech, conformer-tiny]
    #[arg(long, value_name = "ID|DIR")]
    pub model: Option<String>,

    /// Tokens of inputs in a row, or frames in the longest clip [default: the task's, or auto]
    #[arg(long, value_name = "N|auto")]
    pub inputs_length: Option<Length>,

    /// Tokens of targets in a row [default: the task's, or auto]
    #[arg(long, value_name = "N|auto")]
    pub targets_length: Option<Length>,

    /// How many lengths clips of speech are padded to [default: the fewest that pad under 20%]
    #[arg(long, value_name = "N")]
    length_buckets: Option<NonZeroUsize>,

    /// Where an over-long example is cut [default: field]
    #[arg(long)]
    truncate: Option<TruncateFlag>,

    /// How shards are stored [default: zstd]
    #[arg(long)]
    compression: Option<CompressionFlag>,

    /// What to do about a malformed record [default: fail]
    #[arg(long)]
    on_bad_record: Option<OnBadRecord>,

    /// Threads for the data [default: one per core, up to 24]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// Build again even if the cache is up to date
    #[arg(long)]
    overwrite: bool,

    /// Delete the cache's earlier builds. A run that uses one of them cannot go on
    #[arg(long)]
    pub prune: bool,

    #[command(flatten)]
    source: SourceArgs,
}

impl CacheArgs {
    /// Has `build` bring the cache of each task up to date.
    pub(crate) fn build_by(
        &self,
        context: &Context,
        build: impl Fn(&Request) -> Result<Built>,
    ) -> Result<Vec<Built>> {
        self.each_request(context, |request| {
            let built = build(&request)?;
            if self.prune {
                self.prune_builds(&request.name, context)?;
            }
            Ok(built)
        })
    }

    /// Runs `work` on what the flags ask for each task.
    pub(crate) fn each_request<T>(
        &self,
        context: &Context,
        work: impl Fn(Request) -> Result<T>,
    ) -> Result<Vec<T>> {
        // A mistake in the last task must not wait for the first to be built.
        let specs = self.choice.tasks()?;
        let tasks = specs.iter().map(|spec| self.task(spec));
        let tasks = tasks.collect::<Result<Vec<_>>>()?;
        let names: Vec<_> =
            tasks.iter().map(|task| self.name.as_deref().unwrap_or(task.name())).collect();
        if let Some(twice) = (1..names.len()).find(|&n| names[..n].contains(&names[n])) {
            return Err(Error::usage(format!("two caches would be named {}", names[twice]))
                .with_hint("build them one at a time, each with its own --name"));
        }
        // Speech needs none of a model's files, and a preset has none.
        let locate = || {
            ModelFiles::locate(self.model.as_deref().unwrap_or(DEFAULT_MODEL), context.sink.clone())
        };
        let files = tasks.iter().any(|task| !task.is_speech()).then(locate).transpose()?;
        let model = |task: &task::Task| match &files {
            Some(files) if !task.is_speech() => Model::Files(files),
            _ => Model::Named(self.model.as_deref().unwrap_or(DEFAULT_SPEECH_MODEL)),
        };
        let run = |(task, name): (_, &&str)| work(self.request(task, name, model(task))?);
        tasks.iter().zip(&names).map(run).collect()
    }

    /// Builds the caches with `change` made to each request, for a caller that throws them away.
    pub(crate) fn build_scratch(
        &self,
        context: &Context,
        change: impl Fn(&mut Request),
    ) -> Result<Dataset> {
        let caches = self.each_request(context, |mut request| {
            change(&mut request);
            Ok(cache::build(&request, &*context.sink)?.cache)
        })?;
        Dataset::mix(&Mixture::select(&self.choice.tasks)?, caches)
    }

    fn task(&self, spec: &str) -> Result<task::Task> {
        let is_cache = || self.choice.dirs().and_then(|dirs| Cache::open(&dirs, spec)).is_ok();
        self.source.task(spec).map_err(|error| {
            if task::Builtin::find(spec).is_ok() || !is_cache() {
                return error;
            }
            error.with_hint(format!(
                "{spec} is the name of a cache: read it with `tpuft train --cached --task {spec}`, or \
                 build it again with its own --task and --name {spec}"
            ))
        })
    }

    fn request<'a>(
        &self,
        task: &'a task::Task,
        name: &str,
        model: Model<'a>,
    ) -> Result<Request<'a>> {
        let mut dirs = self.choice.dirs()?;
        let mut request = Request::new(task, model, dirs.remove(0));
        request.additional_dirs = dirs;
        request.name = name.into();
        request.inputs_length = self.inputs_length;
        request.targets_length = self.targets_length;
        request.buckets = self.length_buckets;
        request.truncate = match self.truncate {
            None | Some(TruncateFlag::Field) => Truncate::Field,
            Some(TruncateFlag::Tail) => Truncate::Tail,
        };
        request.compression = match self.compression {
            None | Some(CompressionFlag::Zstd) => Compression::Zstd,
            Some(CompressionFlag::None) => Compression::None,
        };
        request.skip_bad_records = matches!(self.on_bad_record, Some(OnBadRecord::Skip));
        request.threads = self.threads;
        request.overwrite = self.overwrite;
        Ok(request)
    }

    /// Deletes the earlier builds of a cache, and gives their folders.
    pub(crate) fn prune_builds(&self, name: &str, context: &Context) -> Result<Vec<Location>> {
        let deleted = cache::prune(&self.choice.dirs()?[0], name)?;
        deleted.iter().for_each(|folder| context.sink.note(&format!("deleted {folder}")));
        Ok(deleted)
    }

    /// What to train on: the caches as they stand if `cached`, and otherwise brought up to date.
    pub(crate) fn dataset(&self, cached: bool, context: &Context) -> Result<Dataset> {
        let dataset = if cached {
            self.warn_of_unused_flags(context);
            self.open()?
        } else {
            let built = self.build_by(context, |request| cache::build(request, &*context.sink))?;
            built.iter().for_each(|built| context.sink.note(&describe(built)));
            let caches = built.into_iter().map(|built| built.cache).collect();
            Dataset::mix(&Mixture::select(&self.choice.tasks)?, caches)?
        };
        // A missing shard must not wait for the step that needs it.
        dataset.caches().iter().try_for_each(Cache::check_files)?;
        warn_of_short_members(&dataset, context)?;
        Ok(dataset)
    }

    /// Whether a flag was given that only a build uses.
    pub(crate) fn names_data(&self) -> bool {
        self.source.sample || self.build_flags().next().is_some()
    }

    fn warn_of_unused_flags(&self, context: &Context) {
        for flag in self.build_flags() {
            context.sink.warn(&format!("{flag} has no effect: --cached reads the cache as it is"));
        }
    }

    /// Those of the given flags that say how to build.
    fn build_flags(&self) -> impl Iterator<Item = &'static str> {
        let mut plain = SourceArgs::default();
        plain.sample = self.source.sample;
        let flags = [
            ("--data, or a flag on how to read it,", self.source != plain),
            ("--inputs-length", self.inputs_length.is_some()),
            ("--targets-length", self.targets_length.is_some()),
            ("--length-buckets", self.length_buckets.is_some()),
            ("--truncate", self.truncate.is_some()),
            ("--compression", self.compression.is_some()),
            ("--on-bad-record", self.on_bad_record.is_some()),
            ("--overwrite", self.overwrite),
            ("--prune", self.prune),
        ];
        flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0)
    }

    /// Opens the caches that these flags name, as they are.
    pub(crate) fn open(&self) -> Result<Dataset> {
        let name = match (&self.name, &self.choice.tasks[..]) {
            (Some(name), _) => name.clone(),
            (None, [spec]) if self.source.sample => self.source.task(spec)?.name().into(),
            (None, _) => return self.choice.dataset(),
        };
        Dataset::new(Cache::open(&self.choice.dirs()?, &name)?)
    }
}

/// A mixture's batches take the longest of its members' lengths, so shorter rows are padded.
fn warn_of_short_members(dataset: &Dataset, context: &Context) -> Result<()> {
    let (inputs, targets) = (dataset.lengths().inputs, dataset.lengths().targets);
    let mut short = Vec::new();
    for cache in dataset.caches() {
        let own = Dataset::new(cache.clone())?.lengths();
        if 4 * (own.inputs.unwrap_or(0) + own.targets) < 3 * (inputs.unwrap_or(0) + targets) {
            short.push(cache.name());
        }
    }
    if !short.is_empty() {
        let inputs = inputs.map(|n| format!("--inputs-length {n} ")).unwrap_or_default();
        context.sink.warn(&format!(
            "the rows of {} are shorter than the mixture's, and will be padded; to fill them, \
             build with {inputs}--targets-length {targets}",
            short.join(", ")
        ));
    }
    Ok(())
}

/// A cache's figures as a table, and whether it had to be built.
pub(crate) fn describe(built: &Built) -> String {
    format!("{} {}", if built.reused { "reused" } else { "built" }, Summary::of(&built.cache))
}
