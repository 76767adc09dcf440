//! A build as separate steps, for workers that share nothing but the store.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::passes::Passes;
use super::plan::Plan;
use super::request::{Request, Share};
use super::scatter::Scatter;
use super::settings::Sizes;
use super::{Built, Start, put_in_use, sealed, start, thread_pool};
use crate::cache::manifest::Checksum;
use crate::cache::{Cache, summary};
use crate::progress::{Silent, Sink};
use crate::store::{Location, Permission};
use crate::task::{SavedSplit, Split};
use crate::tokenize::Tokenizer;
use crate::{Error, Result};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A planned build. Every worker runs [`Self::tokenize`], then every worker [`Self::pack`], and then
/// one process [`Self::commit`]. Any step may be killed, or run again at any time.
pub struct Steps {
    saved: Saved,
    folder: Location,
}

/// What a plan's file holds.
#[derive(Serialize, Deserialize)]
struct Saved {
    name: String,
    model: String,
    folder: String,
    /// Absent if the cache was up to date.
    work: Option<Pending>,
}

#[derive(Serialize, Deserialize)]
struct Pending {
    cache_dir: String,
    plan: Plan,
    sources: Vec<SavedSplit>,
}

/// The version stands outside, since the rest may have any shape in another one.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    tpuft: String,
    build: T,
}

impl Steps {
    /// Hashes the sources and cuts them into jobs. If the cache is up to date, it is put in use, and
    /// the other steps have nothing to do.
    pub fn plan(request: &Request, sink: &dyn Sink) -> Result<Self> {
        Self::plan_with(request, Sizes::default(), sink)
    }

    pub(super) fn plan_with(request: &Request, sizes: Sizes, sink: &dyn Sink) -> Result<Self> {
        let (folder, work) = match start(request, sizes, &thread_pool(request.threads)?, sink)? {
            Start::Done(cache) => (cache.location().clone(), None),
            Start::Planned(planned) => {
                let sources = planned.splits.iter().map(Split::save).collect();
                Passes::new(&planned.plan, &planned.folder, 0, sink).begin(&planned.tokenizer)?;
                let cache_dir = absolute(&request.cache_dir);
                (planned.folder, Some(Pending { cache_dir, plan: planned.plan, sources }))
            }
        };
        let (name, model) = (request.name.clone(), request.model.name().into());
        Ok(Self { saved: Saved { name, model, folder: absolute(&folder), work }, folder })
    }

    /// Fails if [`Self::save`] would replace something other than a plan, or may not write there.
    pub fn check_place(place: &Location) -> Result<()> {
        if let Some(object) = place.try_open()?
            && !object.read(0..object.size().min(64))?.starts_with(sealed::START)
        {
            return Err(Error::usage(format!("{place}: the file exists, and is not a plan"))
                .with_hint("name a new file with --plan"));
        }
        place.parent().check(&[Permission::Create])
    }

    /// Writes the plan where workers will find it, and gives the name to pass to them.
    pub fn save(&self, place: &Location) -> Result<String> {
        place.put(&sealed::seal(&Versioned { tpuft: VERSION.into(), build: &self.saved }))?;
        Ok(absolute(place))
    }

    /// Reads what [`Self::save`] wrote.
    pub fn open(place: &Location) -> Result<Self> {
        let unusable = |why: &str| Error::new(format!("{place}: {why}"));
        let bytes = place.try_read()?.ok_or_else(|| {
            unusable("there is no plan").with_hint(
                "run `--step plan` first, with the plan in a bucket or a folder that every worker sees",
            )
        })?;
        let damaged =
            || unusable("not a plan, or a damaged one").with_hint("run `--step plan` again");
        let plan: Versioned<Box<RawValue>> = sealed::open(&bytes).ok_or_else(damaged)?;
        if plan.tpuft != VERSION {
            return Err(unusable(&format!(
                "planned by tpuft {}, and this is {VERSION}",
                plan.tpuft
            ))
            .with_hint("install one version on every machine"));
        }
        let saved: Saved = serde_json::from_str(plan.build.get()).map_err(|_| damaged())?;
        Ok(Self { folder: Location::parse(&saved.folder)?, saved })
    }

    /// The name of the cache.
    pub fn name(&self) -> &str {
        &self.saved.name
    }

    /// The folder of the build.
    pub fn location(&self) -> &Location {
        &self.folder
    }

    /// A place for the plan that is deleted with the rest of the work.
    pub fn scratch(&self) -> Location {
        self.folder.join("work/plan.json")
    }

    /// Whether the cache was up to date when it was planned.
    pub fn is_reused(&self) -> bool {
        self.saved.work.is_none()
    }

    /// How many jobs [`Self::tokenize`] has, and so how many workers it can keep busy.
    pub fn jobs(&self) -> usize {
        let splits = self.saved.work.iter().flat_map(|work| &work.plan.splits);
        splits.map(|split| split.jobs.len()).sum()
    }

    /// Whether some process has finished the build.
    pub fn is_committed(&self) -> Result<bool> {
        let Some(work) = &self.saved.work else { return Ok(true) };
        let passes = Passes::new(&work.plan, &self.folder, 0, &Silent);
        Ok(!passes.is_under_way()? && passes.has_manifest()?)
    }

    /// Tokenizes one worker's share of the source.
    pub fn tokenize(
        &self,
        share: Share,
        threads: Option<NonZeroUsize>,
        sink: &dyn Sink,
    ) -> Result<()> {
        self.step(sink, |passes, Pending { plan, sources, .. }| {
            let (pool, tokenizer) = (thread_pool(threads)?, self.tokenizer(plan)?);
            let scatter = Scatter::new(&plan.settings, &tokenizer, &passes.work, &pool);
            passes.tokenize(&scatter, share, |split| Ok(sources[split].open()?.reader()))
        })
    }

    /// Packs one worker's share of the shards. The number of workers may differ from the last step's.
    pub fn pack(&self, share: Share, threads: Option<NonZeroUsize>, sink: &dyn Sink) -> Result<()> {
        self.step(sink, |passes, _| {
            let packing = passes.packing(true)?;
            passes.check(&packing)?;
            passes.pack(&packing, share, super::thread_count(threads)).map(drop)
        })
    }

    /// Checks that every shard is there, writes the manifest, and puts the build in use.
    pub fn commit(&self, sink: &dyn Sink) -> Result<Built> {
        self.step(sink, |passes, _| {
            let packing = passes.packing(true)?;
            passes.check(&packing)?;
            passes.commit(&packing, passes.packed(&packing)?)?;
            passes.clear();
            Ok(())
        })?;
        let Saved { name, model, work, .. } = &self.saved;
        let cache = match work {
            Some(work) => {
                put_in_use(&Location::parse(&work.cache_dir)?, name, &self.folder, model)?
            }
            None => Cache::at(&self.folder, name)?.ok_or_else(|| self.gone())?.for_model(model),
        };
        summary::warn(&cache, sink);
        Ok(Built { cache, reused: work.is_none() })
    }

    /// Runs a step, unless the build is finished. A commit deletes the work from under a worker that
    /// is late, whose failure then counts for nothing.
    fn step(
        &self,
        sink: &dyn Sink,
        run: impl FnOnce(&Passes, &Pending) -> Result<()>,
    ) -> Result<()> {
        let Some(work) = &self.saved.work else { return Ok(()) };
        let passes = Passes::new(&work.plan, &self.folder, 0, sink);
        if passes.is_under_way()? {
            let result = run(&passes, work);
            if passes.is_under_way().unwrap_or(true) {
                return result;
            }
        }
        if !passes.has_manifest()? {
            return Err(self.gone());
        }
        passes.clear();
        Ok(())
    }

    fn gone(&self) -> Error {
        Error::new(format!("{}: the planned build is not there", self.folder)).with_hint(
            "run `--step plan` again, with a --cache-dir that every worker sees, and prune only when \
             no build is running",
        )
    }

    fn tokenizer(&self, plan: &Plan) -> Result<Tokenizer> {
        let place = self.folder.join(&plan.tokenizer.file);
        let bytes = place.read()?;
        if Checksum::of(&bytes) != plan.tokenizer.checksum {
            return Err(Error::new("the file fails its checksum")
                .at(&place)
                .with_hint("run `--step plan` again"));
        }
        Tokenizer::from_file(&plan.tokenizer.file, bytes)
    }
}

/// The name of a place for a process with another working folder.
fn absolute(place: &Location) -> String {
    let path = place.as_local().and_then(|path| std::path::absolute(path).ok());
    path.map_or_else(|| place.to_string(), |path| path.display().to_string())
}
