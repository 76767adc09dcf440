//! The flags that find a cache.

use clap::Args;
use tpuft_pipeline::cache::{self, Cache};
use tpuft_pipeline::infeed::{Dataset, Mixture};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

/// Which cache to read.
#[derive(Args)]
pub(crate) struct CacheChoice {
    /// A built-in task, a task's or a mixture's file, or a cache's name; several with commas
    #[arg(long = "task", visible_alias = "tasks", value_name = "NAME", value_delimiter = ',')]
    pub(super) tasks: Vec<String>,

    /// The folder of caches
    #[arg(
        long,
        visible_alias = "output_cache_dir",
        env = "TPUFT_CACHE_DIR",
        value_name = "DIR",
        default_value = "tpuft-cache"
    )]
    cache_dir: String,

    /// More folders to look for caches in. Nothing is written to them
    #[arg(
        long,
        visible_alias = "additional_task_cache_dirs",
        alias = "tasks_additional_cache_dirs",
        value_name = "DIRS",
        value_delimiter = ','
    )]
    additional_cache_dirs: Vec<String>,
}

impl CacheChoice {
    /// The folders to look in, in order. Builds go in the first.
    pub(crate) fn dirs(&self) -> Result<Vec<Location>> {
        let dirs = [&self.cache_dir].into_iter().chain(&self.additional_cache_dirs);
        dirs.map(|dir| Location::parse(dir)).collect()
    }

    /// Whether `--task` was given.
    pub(crate) fn is_given(&self) -> bool {
        !self.tasks.is_empty()
    }

    /// The tasks to build: those named, or the members of a mixture.
    pub(crate) fn tasks(&self) -> Result<Vec<String>> {
        if !self.is_given() {
            return Err(Error::usage("no task was named")
                .with_hint("pass one, as in --task boolq; `tpuft tasks` lists them"));
        }
        Ok(Mixture::select(&self.tasks)?.tasks().to_vec())
    }

    /// The flags, and their values, that would find `dataset` again.
    pub(crate) fn record(&self, dataset: &Dataset) -> Vec<(String, String)> {
        let task = if dataset.caches().len() > 1 {
            self.tasks.join(",")
        } else {
            dataset.caches()[0].name().into()
        };
        let more = self.additional_cache_dirs.join(",");
        let flags = [
            ("task", task),
            ("cache_dir", self.cache_dir.clone()),
            ("additional_cache_dirs", more),
        ];
        let given = flags.into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(flag, value)| (flag.into(), value)).collect()
    }

    /// Opens what `--task` names: a cache, several, or a mixture's members. Without it, opens the
    /// only cache that there is.
    pub(crate) fn dataset(&self) -> Result<Dataset> {
        let dirs = self.dirs()?;
        if !self.is_given() {
            return Dataset::new(only_cache(&dirs)?);
        }
        Dataset::open(&dirs, &self.tasks)
    }
}

/// The one cache in `dirs`. A sample counts only when there is nothing else.
fn only_cache(dirs: &[Location]) -> Result<Cache> {
    let mut names = dirs.iter().map(cache::list).collect::<Result<Vec<_>>>()?.concat();
    names.sort();
    names.dedup();
    let is_real = |name: &&String| !Cache::open(dirs, name).is_ok_and(|cache| cache.is_sample());
    let real: Vec<_> = names.iter().filter(|name| names.len() == 1 || is_real(name)).collect();
    match (&real[..], names.first()) {
        ([name], _) => Cache::open(dirs, name),
        (_, None) => Err(Error::new(format!("there is no cache in {}", dirs[0])).with_hint(
            "build one with `tpuft cache-tasks --task boolq`, or pass the --cache-dir that has one",
        )),
        (_, Some(first)) => {
            Err(Error::usage(format!("there are several caches: {}", names.join(", ")))
                .with_hint(format!("choose one, as in --task {first}")))
        }
    }
}
