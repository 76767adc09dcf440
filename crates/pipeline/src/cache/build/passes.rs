//! Runs both passes on this machine, and writes the manifest.

use std::sync::atomic::Ordering::Relaxed;

use rayon::ThreadPool;

use super::gather::{Gather, Layout};
use super::parallel;
use super::request::Request;
use super::scatter::{Scatter, Source};
use super::settings::{Recipe, Settings, fingerprint};
use super::tally::Tally;
use super::work::Work;
use crate::cache::manifest::{
    Checksum, FORMAT_VERSION, MANIFEST, Manifest, ShardEntry, SplitEntry, TokenizerFile,
    rejects_file, to_json,
};
use crate::cache::writer::column_positions;
use crate::progress::{Sink, Unit};
use crate::schema::Feature;
use crate::store::Location;
use crate::task::{Reader, Split};
use crate::{Error, Result};

/// The folder, within a build's, of all that is deleted when the build is done.
const WORK: &str = "work";

/// How often a build that replaces a finished one is tried.
const ATTEMPTS: usize = 5;

/// One build, from the plan to the manifest.
pub(super) struct Passes<'a> {
    pub request: &'a Request<'a>,
    pub settings: &'a Settings,
    pub recipe: &'a Recipe,
    pub splits: &'a [Split],
    pub folder: &'a Location,
    pub pool: &'a ThreadPool,
    pub sink: &'a dyn Sink,
}

/// A split after the first pass.
struct Scattered<'a> {
    split: &'a Split,
    layout: Layout,
    tally: Tally,
}

impl Passes<'_> {
    /// Leaves a whole build in the folder. After a failure, what was finished stays for next time.
    pub(super) fn run(&self) -> Result<()> {
        let plan = |split: &Split| split.plan(self.sink);
        let readers =
            self.pool.install(|| self.splits.iter().map(plan).collect::<Result<Vec<_>>>())?;

        // Work is picked up only by a build that would cut it up in the very same way.
        let units: Vec<_> = readers.iter().map(Reader::units).collect();
        let sizes = self.settings.sizes;
        let key = (env!("CARGO_PKG_VERSION"), sizes.job, sizes.part, sizes.group, units);
        let work = self.folder.join(WORK).join(&Checksum::of(&to_json(&key)).to_string());
        let small = self.splits.iter().map(Split::size).sum::<u64>() <= sizes.in_memory;
        let work = Work::new(work, if small { sizes.in_memory as usize } else { 0 });

        // A twin that finishes first deletes the work that the two share, and this build then fails.
        // The twin's manifest is the one that it would have written. If there was a manifest all
        // along, that cannot be told from a failure of its own, so it tries again.
        let has_manifest = || self.folder.join(MANIFEST).try_open().is_ok_and(|m| m.is_some());
        let rebuilding = has_manifest();
        for attempt in 1.. {
            match self.build(&readers, &work, rebuilding) {
                Err(_) if rebuilding && attempt < ATTEMPTS => {}
                Err(error) if rebuilding || !has_manifest() => return Err(error),
                _ => break,
            }
        }
        // These fail while a twin still writes there, and the twin then does them.
        let _ = self.folder.join(WORK).delete();
        let _ = self.folder.sweep();
        Ok(())
    }

    fn build(&self, readers: &[Reader], work: &Work, rebuilding: bool) -> Result<()> {
        // Written first, this finds out at once whether the folder can be written at all.
        work.location("recipe.json").put(&to_json(self.recipe))?;
        let scatter = Scatter::new(self.settings, work, self.pool);
        let splits = self.splits.iter().zip(readers);
        let splits = splits.map(|(split, reader)| self.scatter(&scatter, split, reader, work));
        let splits = splits.collect::<Result<Vec<_>>>().inspect_err(|_| {
            // Mending the data changes the fingerprint, so nothing would ever resume from this.
            if scatter.refused.load(Relaxed) && !rebuilding {
                let _ = self.folder.delete();
            }
        })?;
        let resumed = scatter.resumed.load(Relaxed);
        if resumed > 0 {
            let size = crate::cache::summary::size(resumed);
            self.sink
                .note(&format!("resumed: an earlier build had tokenized {size} of the source"));
        }
        drop(scatter);

        let mut all = Tally::default();
        splits.iter().for_each(|split| all.add(&split.tally));
        let features = self.settings.features(&all);
        let entries = splits.iter().map(|split| self.gather(split, &features, work));
        let splits = entries.collect::<Result<_>>()?;
        self.commit(features, splits)
    }

    fn scatter<'a>(
        &self,
        scatter: &Scatter,
        split: &'a Split,
        reader: &Reader,
        work: &Work,
    ) -> Result<Scattered<'a>> {
        let (name, answers) = (split.name(), self.settings.extras(split).answers);
        let source = Source { name, answers, reader };
        let bytes = reader.units().iter().map(|unit| unit.bytes()).sum();
        let bar = self.sink.bar(&format!("tokenizing {name}"), Unit::Bytes, Some(bytes));
        let (parts, mut tally) = scatter.split(&source, &*bar)?;
        drop(bar);
        reader.finish(self.sink);
        let layout = Layout::new(parts, self.settings.sizes);
        tally.features[1].unknown += layout.unknown_earlier;
        if layout.examples == 0 {
            let error = no_examples(split, &layout, tally.skipped, work)?;
            scatter.refused.store(true, Relaxed);
            return Err(error);
        }
        Ok(Scattered { split, layout, tally })
    }

    fn gather(&self, split: &Scattered, features: &[Feature], work: &Work) -> Result<SplitEntry> {
        let Scattered { split, layout, tally } = split;
        let (name, extras) = (split.name(), self.settings.extras(split));
        let compression = self.settings.compression;
        let folder = self.folder;
        let gather = Gather { split: name, layout, features, extras, compression, work, folder };
        let shards = self.write_shards(&gather)?;
        if tally.skipped > 0 {
            let rejects = layout.parts().map(|part| part.rejects(work));
            folder.join(&rejects_file(name)).put_all(rejects)?;
        }
        let stored = tally.features.iter().skip(2 - features.len());
        Ok(SplitEntry {
            name: name.into(),
            examples: layout.examples,
            skipped: tally.skipped,
            statistics: stored.map(|feature| feature.statistics()).collect(),
            columns: column_positions(features, extras),
            buckets: vec![features.iter().map(|feature| feature.length).collect()],
            shards,
        })
    }

    fn write_shards(&self, gather: &Gather) -> Result<Vec<ShardEntry>> {
        let (split, count) = (gather.split, gather.layout.shards());
        let bar = self.sink.bar(&format!("packing {split}"), Unit::Count, Some(count as u64));
        // A shard takes twice a partition's weight in memory, and a fraction of the first pass's time.
        let threads = self.pool.current_num_threads();
        let threads = threads.min(4 + threads / 8);
        let shards = parallel::each(count, threads, |shard, _| match gather.find(shard)? {
            Some(entry) => {
                bar.skip(1);
                Ok((entry, true))
            }
            None => gather.run(shard).map(|entry| (entry, false)).inspect(|_| bar.advance(1)),
        })?;
        let kept = shards.iter().filter(|shard| shard.1).count();
        if kept > 0 {
            self.sink.note(&format!(
                "resumed: an earlier build had finished {kept} of the {count} shards of {split}"
            ));
        }
        Ok(shards.into_iter().map(|shard| shard.0).collect())
    }

    fn commit(&self, features: Vec<Feature>, splits: Vec<SplitEntry>) -> Result<()> {
        let (file, bytes) = self.settings.tokenizer.file();
        self.folder.join(file).put(bytes)?;
        let task = self.request.task;
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            fingerprint: fingerprint(self.recipe),
            recipe: self.recipe.clone(),
            sample: task.is_sample(),
            model: self.request.model.name().into(),
            tokenizer: TokenizerFile { file: file.into(), checksum: Checksum::of(bytes) },
            objective: self.settings.objective,
            features,
            compression: self.settings.compression,
            metrics: task.metrics().to_vec(),
            labels: task.labels().to_vec(),
            speech: None,
            splits,
        };
        manifest.write(self.folder)
    }
}

fn no_examples(split: &Split, layout: &Layout, skipped: u64, work: &Work) -> Result<Error> {
    let mut files: Vec<_> = split.files().map(|file| file.0).take(4).collect();
    if let Some(fourth) = files.get_mut(3) {
        *fourth = "...";
    }
    let message = format!("{}: split {} has no examples", files.join(", "), split.name());
    let Some(part) = layout.parts().find(|part| part.reject_bytes > 0) else {
        return Ok(Error::new(message).with_hint("check that the data has rows below its header"));
    };
    let rejects = part.rejects(work)?;
    let first = serde_json::Deserializer::from_slice(&rejects).into_iter().next();
    let first: serde_json::Value = first.and_then(Result::ok).unwrap_or_default();
    let [place, reason] = ["place", "reason"].map(|key| first[key].as_str().unwrap_or_default());
    Ok(Error::new(format!(
        "{message}: all {skipped} records are bad, starting with {place}: {reason}"
    ))
    .with_hint("run the command without --on-bad-record skip to see what to do about it"))
}
