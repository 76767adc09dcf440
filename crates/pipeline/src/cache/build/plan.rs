//! The plan: all that the later steps of a build need to know, settled before any of them runs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::request::Request;
use super::settings::{Recipe, Settings};
use crate::cache::manifest::{Checksum, TokenizerFile, to_json};
use crate::cache::writer::Extras;
use crate::source::Unit;
use crate::store::Location;
use crate::task::Split;
use crate::tokenize::Tokenizer;

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub recipe: Recipe,
    pub settings: Settings,
    pub tokenizer: TokenizerFile,
    pub model: String,
    pub sample: bool,
    pub metrics: Vec<String>,
    pub labels: Vec<String>,
    pub splits: Vec<SplitPlan>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SplitPlan {
    pub name: String,
    /// What messages call its files.
    pub files: String,
    /// Whether any of them is in a bucket.
    pub is_remote: bool,
    pub extras: Extras,
    pub units: Vec<Unit>,
    /// The units of each job of the first pass.
    pub jobs: Vec<Range<usize>>,
}

impl Plan {
    pub(super) fn new(
        request: &Request,
        recipe: Recipe,
        settings: Settings,
        tokenizer: &Tokenizer,
        splits: Vec<SplitPlan>,
    ) -> Self {
        let (task, (file, bytes)) = (request.task, tokenizer.file());
        Self {
            recipe,
            settings,
            tokenizer: TokenizerFile { file: file.into(), checksum: Checksum::of(bytes) },
            model: request.model.name().into(),
            sample: task.is_sample(),
            metrics: task.metrics().to_vec(),
            labels: task.labels().to_vec(),
            splits,
        }
    }

    /// Work is picked up only by a build that would cut it up in the very same way, and so has the
    /// same key.
    pub(super) fn key(&self) -> String {
        let units: Vec<_> = self.splits.iter().map(|split| &split.units).collect();
        let sizes = self.settings.sizes;
        let key = (env!("CARGO_PKG_VERSION"), sizes.job, sizes.part, sizes.group, units);
        Checksum::of(&to_json(&key)).to_string()
    }
}

impl SplitPlan {
    pub(super) fn new(split: &Split, units: &[Unit], settings: &Settings) -> Self {
        let is_remote = |name| Location::parse(name).is_ok_and(|place| place.as_local().is_none());
        let mut files: Vec<_> = split.files().map(|file| file.0).take(4).collect();
        if let Some(fourth) = files.get_mut(3) {
            *fourth = "...";
        }
        Self {
            name: split.name().into(),
            files: files.join(", "),
            is_remote: split.files().any(|file| is_remote(file.0)),
            extras: settings.extras(split),
            units: units.to_vec(),
            jobs: jobs(units, settings.sizes.job),
        }
    }

    pub(super) fn units_of(&self, job: usize) -> &[Unit] {
        &self.units[self.jobs[job].clone()]
    }

    pub(super) fn part_name(&self, job: usize, part: usize) -> String {
        format!("{}-{job:05}-{part:05}.part", self.name)
    }
}

/// Groups a source's units into jobs of about `bytes` each. A longer stream is one job.
fn jobs(units: &[Unit], bytes: u64) -> Vec<Range<usize>> {
    let (mut jobs, mut start, mut size) = (Vec::new(), 0, 0);
    for (number, unit) in units.iter().enumerate() {
        size += unit.bytes();
        if size >= bytes || number + 1 == units.len() {
            jobs.push(start..number + 1);
            (start, size) = (number + 1, 0);
        }
    }
    jobs
}
