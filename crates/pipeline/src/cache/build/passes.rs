//! The steps that follow a plan. Each knows of the one before only what it finds in the store.

use std::borrow::Borrow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::gather::Gather;
use super::layout::Layout;
use super::parallel;
use super::part::{Part, Receipt};
use super::plan::{Plan, SplitPlan};
use super::request::Share;
use super::scatter::{Scatter, Source};
use super::settings::{Rows, fingerprint};
use super::tally::Tally;
use super::work::Work;
use crate::cache::manifest::{
    FORMAT_VERSION, MANIFEST, Manifest, ShardEntry, SplitEntry, rejects_file, to_json,
};
use crate::cache::summary::size;
use crate::cache::writer::column_positions;
use crate::progress::{Sink, Unit};
use crate::store::Location;
use crate::task::Reader;
use crate::tokenize::Tokenizer;
use crate::{Error, Result};

/// The folder, within a build's, of all that is deleted when the build is done.
const WORK: &str = "work";

/// Lies in the work folder from the start of a build to its end.
const MARKER: &str = "recipe.json";

/// The sum of the first pass's receipts, which saves later workers from reading them all.
const COUNTS: &str = "counts.json";

/// One build, from the plan to the manifest.
pub(super) struct Passes<'a> {
    pub plan: &'a Plan,
    pub folder: &'a Location,
    pub work: Work,
    pub sink: &'a dyn Sink,
}

/// What the first pass made of a split.
#[derive(Serialize, Deserialize)]
struct Counted {
    parts: Vec<Part>,
    tally: Tally,
}

/// How the second pass is cut up, and the shapes that it packs to.
pub(super) struct Packing {
    splits: Vec<(Layout, Tally)>,
    rows: Rows,
}

impl<'a> Passes<'a> {
    /// Up to `budget` bytes of parts stay in memory, where no other process can find them.
    pub(super) fn new(
        plan: &'a Plan,
        folder: &'a Location,
        budget: u64,
        sink: &'a dyn Sink,
    ) -> Self {
        let work = Work::new(folder.join(WORK).join(&plan.key()), budget as usize);
        Self { plan, folder, work, sink }
    }

    pub(super) fn begin(&self, tokenizer: &Tokenizer) -> Result<()> {
        self.work.location(MARKER).put(&to_json(&self.plan.recipe))?;
        self.work.location(COUNTS).delete()?;
        let (file, bytes) = tokenizer.file();
        self.folder.join(file).put(bytes)
    }

    pub(super) fn has_manifest(&self) -> Result<bool> {
        Ok(self.folder.join(MANIFEST).try_open()?.is_some())
    }

    /// Whether the build has begun, and has been neither committed nor deleted.
    pub(super) fn is_under_way(&self) -> Result<bool> {
        Ok(self.work.location(MARKER).try_open()?.is_some())
    }

    /// The first pass, for a share of the jobs of all splits. `reader` opens a split by its number.
    pub(super) fn tokenize<R: Borrow<Reader>>(
        &self,
        scatter: &Scatter,
        share: Share,
        reader: impl Fn(usize) -> Result<R>,
    ) -> Result<()> {
        let (mut first, earlier) = (0, scatter.resumed.load(Relaxed));
        for (number, split) in self.plan.splits.iter().enumerate() {
            let jobs = share.take(&mut first, split.jobs.len());
            if jobs.is_empty() {
                continue;
            }
            let reader = reader(number)?;
            let bytes = jobs.iter().flat_map(|&job| split.units_of(job)).map(|unit| unit.bytes());
            let label = format!("tokenizing {}", split.name);
            let bar = self.sink.bar(&label, Unit::Bytes, Some(bytes.sum()));
            scatter.split(&Source { split, reader: reader.borrow() }, &jobs, &*bar)?;
            drop(bar);
            reader.borrow().finish(self.sink);
        }
        let resumed = scatter.resumed.load(Relaxed) - earlier;
        if resumed > 0 {
            let size = size(resumed);
            self.sink
                .note(&format!("resumed: an earlier build had tokenized {size} of the source"));
        }
        Ok(())
    }

    /// Adds up the first pass, which must be finished. With `keep`, the sums are left for others.
    pub(super) fn packing(&self, keep: bool) -> Result<Packing> {
        let kept = if keep { self.work.load::<Vec<Counted>>(COUNTS)? } else { None };
        let counted = match kept {
            Some(counted) => counted,
            None => {
                let counted = self.plan.splits.iter().map(|split| self.count(split));
                let counted = counted.collect::<Result<Vec<_>>>()?;
                if keep && self.work.load::<Vec<Counted>>(COUNTS)?.is_none() {
                    self.work.save(COUNTS, &counted)?;
                }
                counted
            }
        };
        let settings = &self.plan.settings;
        let mut all = Tally::default();
        let lay_out = |Counted { parts, mut tally }| {
            let layout = Layout::new(parts, settings.sizes);
            tally.features[1].unknown += layout.unknown_earlier;
            all.add(&tally);
            (layout, tally)
        };
        let splits = counted.into_iter().map(lay_out).collect();
        Ok(Packing { splits, rows: settings.rows(&all) })
    }

    fn count(&self, split: &SplitPlan) -> Result<Counted> {
        let tally = Mutex::new(Tally::default());
        let parts = parallel::each(split.jobs.len(), self.work.lanes(), |job, _| {
            let mut parts: Vec<Part> = Vec::new();
            while !parts.last().is_some_and(|part| part.last) {
                let name = split.part_name(job, parts.len());
                let receipt = Receipt::find(&self.work, &name)?;
                let receipt =
                    receipt.ok_or_else(|| unfinished(&self.work.location(&name), "tokenize"))?;
                tally.lock().unwrap_or_else(PoisonError::into_inner).add(&receipt.tally);
                parts.push(receipt.part);
            }
            Ok(parts)
        })?;
        let tally = tally.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(Counted { parts: parts.concat(), tally })
    }

    /// Fails if a split has no examples.
    pub(super) fn check(&self, packing: &Packing) -> Result<()> {
        let mut splits = self.plan.splits.iter().zip(&packing.splits);
        match splits.find(|(_, (layout, _))| layout.examples == 0) {
            Some((split, (layout, tally))) => Err(no_examples(split, layout, tally, &self.work)?),
            None => Ok(()),
        }
    }

    fn gathers<'s>(&'s self, packing: &'s Packing) -> impl Iterator<Item = Gather<'s>> {
        self.plan.splits.iter().zip(&packing.splits).map(|(split, (layout, _))| Gather {
            split,
            layout,
            rows: &packing.rows,
            settings: &self.plan.settings,
            work: &self.work,
            folder: self.folder,
        })
    }

    /// The second pass, for a share of the partitions of all splits. Gives the shards of each split.
    pub(super) fn pack(
        &self,
        packing: &Packing,
        share: Share,
        threads: usize,
    ) -> Result<Vec<Vec<ShardEntry>>> {
        // A shard takes twice a partition's weight in memory, and a fraction of the first pass's
        // time. Spare threads pack while others wait on the store.
        let spare = if self.work.lanes() > 1 { 3 } else { usize::from(threads > 1) };
        let threads = (threads + spare).min(4 + threads / 8);
        let mut first = 0;
        let pack = |gather: Gather| {
            let (split, all) = (&gather.split.name, gather.layout.partitions());
            let mine = share.take(&mut first, all);
            let count = mine.len();
            let bar = self.sink.bar(&format!("packing {split}"), Unit::Count, Some(count as u64));
            let shards = parallel::each(count, threads, |n, _| match gather.find(mine[n])? {
                Some(shards) => {
                    bar.skip(1);
                    Ok((shards, true))
                }
                None => {
                    gather.run(mine[n]).map(|shards| (shards, false)).inspect(|_| bar.advance(1))
                }
            })?;
            let kept = shards.iter().filter(|shard| shard.1).count();
            if kept > 0 {
                self.sink.note(&format!(
                    "resumed: an earlier build had finished {kept} of the {count} shards of {split}"
                ));
            }
            Ok(shards.into_iter().flat_map(|shards| shards.0).collect())
        };
        self.gathers(packing).map(pack).collect()
    }

    /// The shards of each split, as the workers of the second pass left them.
    pub(super) fn packed(&self, packing: &Packing) -> Result<Vec<Vec<ShardEntry>>> {
        let find = |gather: Gather| {
            let shards = parallel::each(gather.layout.partitions(), self.work.lanes(), |n, _| {
                gather
                    .find(n)?
                    .ok_or_else(|| unfinished(&self.folder.join(&gather.file(n, 0)), "pack"))
            })?;
            Ok(shards.concat())
        };
        self.gathers(packing).map(find).collect()
    }

    /// Writes the lists of rejected records, and last the manifest.
    pub(super) fn commit(&self, packing: &Packing, shards: Vec<Vec<ShardEntry>>) -> Result<()> {
        let _span = tracing::info_span!("commit").entered();
        let (plan, Rows { features, buckets }) = (self.plan, &packing.rows);
        let mut splits = Vec::new();
        for ((split, (layout, tally)), shards) in
            plan.splits.iter().zip(&packing.splits).zip(shards)
        {
            if tally.skipped > 0 {
                let parts = layout.parts().filter(|part| part.reject_bytes > 0);
                let rejects = parts.map(|part| part.rejects(&self.work));
                self.folder.join(&rejects_file(&split.name)).put_all(rejects)?;
            }
            let stored = tally.features.iter().skip(2 - features.len());
            splits.push(SplitEntry {
                name: split.name.clone(),
                examples: layout.examples,
                skipped: tally.skipped,
                statistics: stored.map(|feature| feature.statistics()).collect(),
                columns: column_positions(features, split.extras),
                buckets: buckets.clone(),
                shards,
            });
        }
        // `train` comes first, if there is such a split.
        let first = packing.splits.first().map(|split| &split.1.frames);
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            fingerprint: fingerprint(&plan.recipe),
            recipe: plan.recipe.clone(),
            sample: plan.sample,
            model: plan.model.clone(),
            tokenizer: plan.tokenizer.clone(),
            objective: plan.settings.objective,
            features: features.clone(),
            compression: plan.settings.compression,
            metrics: plan.metrics.clone(),
            labels: plan.labels.clone(),
            speech: plan.settings.front_end.zip(first).map(|(end, frames)| frames.speech(end)),
            splits,
        };
        manifest.write(self.folder)
    }

    /// Deletes the work of a build that has its manifest.
    pub(super) fn clear(&self) {
        // The marker goes first, so that no step takes the rest for a build that is under way.
        // These fail while a twin still writes there, and the twin then does them.
        let _ = self.work.location(MARKER).delete();
        let _ = self.folder.join(WORK).delete();
        let _ = self.folder.sweep();
    }
}

fn unfinished(place: &Location, step: &str) -> Error {
    Error::new(format!("{place} is missing or damaged, so the {step} step is not finished"))
        .with_hint(format!(
            "run `--step {step}` for every worker, or on one machine the same command again"
        ))
}

fn no_examples(split: &SplitPlan, layout: &Layout, tally: &Tally, work: &Work) -> Result<Error> {
    let message = format!("{}: split {} has no examples", split.files, split.name);
    let Some(part) = layout.parts().find(|part| part.reject_bytes > 0) else {
        return Ok(Error::new(message).with_hint("check that the data has rows below its header"));
    };
    let rejects = part.rejects(work)?;
    let first = serde_json::Deserializer::from_slice(&rejects).into_iter().next();
    let first: serde_json::Value = first.and_then(Result::ok).unwrap_or_default();
    let [place, reason] = ["place", "reason"].map(|key| first[key].as_str().unwrap_or_default());
    Ok(Error::new(format!(
        "{message}: all {} records are bad, starting with {place}: {reason}",
        tally.skipped
    ))
    .with_hint("run the command without --on-bad-record skip to see what to do about it"))
}
