//! Saved weights and training state: our checkpoints, and Hugging Face's safetensors.
//!
//! `docs/checkpoint-format.md` describes the files. A checkpoint exists once its manifest does, so
//! a save that was killed is invisible, on a disk or in a bucket.

mod hugging_face;
mod lock;
mod manifest;
mod pieces;
mod tensors;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;

use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::{Location, concurrently};
use tpuft_pipeline::{Error, Result};

pub(crate) use self::lock::{Lock, RUN_MARKER};
use self::manifest::{MANIFEST, Manifest, Record, Unreadable};
pub(crate) use self::manifest::{Score, State};
use self::tensors::File;
pub(crate) use self::tensors::Tensors;
pub(crate) use self::writer::Writer;

/// One whole checkpoint in a run folder.
#[derive(Debug)]
pub(crate) struct Checkpoint {
    folder: Location,
    manifest: Manifest,
}

/// What a step's folder turns out to hold.
enum Found {
    /// No manifest: a save that is under way, or was killed.
    Unfinished,
    Damaged(Error),
    Whole(Box<Checkpoint>),
}

impl Checkpoint {
    /// The whole checkpoint with the highest step, or `None` if the run has never finished a save.
    /// Damaged ones are passed over with a warning, but it is an error if there is no other.
    pub(crate) fn latest(run: &Location, sink: &dyn Sink) -> Result<Option<Self>> {
        let mut damaged = Vec::new();
        for step in steps(run)?.into_iter().rev() {
            match Self::inspect(step_folder(run, step))? {
                Found::Unfinished => {}
                Found::Damaged(error) => damaged.push(error),
                Found::Whole(checkpoint) => {
                    for error in damaged {
                        sink.warn(&format!("{error}; using the checkpoint of step {step}"));
                    }
                    return Ok(Some(*checkpoint));
                }
            }
        }
        let hint = "no earlier checkpoint is whole: restore this one, or use another run folder";
        damaged.into_iter().next().map_or(Ok(None), |error| Err(error.with_hint(hint)))
    }

    /// The checkpoint in one step's folder, or `None` if `folder` is not such a folder.
    pub(crate) fn open(folder: &Location) -> Result<Option<Self>> {
        if step_of(folder.name()).is_none() {
            return Ok(None);
        }
        match Self::inspect(folder.clone())? {
            Found::Unfinished => Ok(None),
            Found::Damaged(error) => Err(error.with_hint("restore it, or name another step")),
            Found::Whole(checkpoint) => Ok(Some(*checkpoint)),
        }
    }

    /// A failure to read is an error, and never taken for absence or damage.
    fn inspect(folder: Location) -> Result<Found> {
        let file = folder.join(MANIFEST);
        let Some(bytes) = file.try_read()? else { return Ok(Found::Unfinished) };
        let manifest = match Manifest::decode(&bytes) {
            Ok(manifest) => manifest,
            Err(Unreadable::Newer(error)) => return Err(error.at(file)),
            Err(Unreadable::Damaged(why)) => {
                return Ok(Found::Damaged(Error::new(format!("{file} is damaged: {why}"))));
            }
        };
        // A pod leaves hundreds of pieces, and one listing of a bucket gives all their sizes.
        let listed = folder.list()?.into_iter().map(|entry| (entry.name, entry.size));
        let listed: BTreeMap<_, _> = listed.collect();
        for (name, &size) in &manifest.contents.files {
            let piece = folder.join(name);
            let actual = match listed.get(name) {
                Some(&Some(actual)) if actual == size => continue,
                _ => piece.try_open()?.map(|object| object.size()),
            };
            let why = match actual {
                Some(actual) if actual == size => continue,
                Some(actual) => format!("{piece} has {actual} bytes instead of {size}"),
                None => format!("{piece} is missing"),
            };
            return Ok(Found::Damaged(Error::new(why)));
        }
        Ok(Found::Whole(Box::new(Self { folder, manifest })))
    }

    pub(crate) fn location(&self) -> &Location {
        &self.folder
    }

    pub(crate) fn state(&self) -> &State {
        &self.manifest.state
    }

    pub(crate) fn parameters(&self) -> Tensors {
        self.tensors(&self.manifest.contents.parameters)
    }

    /// The optimizer's slots.
    pub(crate) fn slots(&self) -> Tensors {
        self.tensors(&self.manifest.contents.slots)
    }

    fn tensors(&self, records: &BTreeMap<String, Record>) -> Tensors {
        let piece = |(name, &size): (&String, _)| {
            (name.clone(), File::Piece { place: self.folder.join(name), size })
        };
        let files = self.manifest.contents.files.iter().map(piece);
        Tensors {
            origin: self.folder.to_string(),
            files: files.collect(),
            records: records.clone(),
        }
    }
}

fn step_folder(run: &Location, step: u64) -> Location {
    run.join(&format!("checkpoints/step-{step:08}"))
}

fn step_of(folder_name: &str) -> Option<u64> {
    let step = folder_name.strip_prefix("step-")?.parse().ok()?;
    (folder_name == format!("step-{step:08}")).then_some(step)
}

/// The steps that have a folder, lowest first. There is no "latest" pointer to keep up to date,
/// because a bucket limits how often one name is rewritten.
fn steps(run: &Location) -> Result<Vec<u64>> {
    let entries = run.join("checkpoints").list()?;
    let mut steps: Vec<_> = entries.iter().filter_map(|entry| step_of(&entry.name)).collect();
    steps.sort_unstable();
    Ok(steps)
}

/// Deletes what precedes the whole checkpoint of step `newest`, except the `keep - 1` before it and
/// the best by validation. Damaged checkpoints are left for the user to look at.
fn prune(run: &Location, newest: u64, keep: usize) -> Result<()> {
    let mut whole = Vec::new();
    let earlier = steps(run)?.into_iter().filter(|&step| step <= newest);
    let folders: Vec<_> = earlier.map(|step| step_folder(run, step)).collect();
    let found = concurrently(&folders, |folder| Checkpoint::inspect(folder.clone()))?;
    for (folder, found) in folders.iter().zip(found) {
        match found {
            Found::Unfinished => folder.delete()?,
            Found::Damaged(_) => {}
            Found::Whole(checkpoint) => whole.push(checkpoint),
        }
    }
    // Scores of different metrics cannot be compared, so each metric has a best of its own.
    let mut best: BTreeMap<&str, (&Score, &Location)> = BTreeMap::new();
    for checkpoint in &whole {
        if let Some(score) = &checkpoint.state().validation
            && best.get(&*score.metric).is_none_or(|(other, _)| score.beats(other))
        {
            best.insert(&score.metric, (score, &checkpoint.folder));
        }
    }
    for old in &whole[..whole.len().saturating_sub(keep)] {
        if best.values().all(|(_, folder)| **folder != old.folder) {
            // Manifest first, so that a kill here leaves an unfinished save and not a damaged one.
            old.folder.join(MANIFEST).delete()?;
            old.folder.delete()?;
        }
    }
    Ok(())
}
