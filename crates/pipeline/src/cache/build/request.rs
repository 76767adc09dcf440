//! What to build.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::cache::Compression;
use crate::cache::manifest::MAX_LENGTH;
use crate::store::Location;
use crate::store::hub::ModelFiles;
use crate::task::Task;
use crate::{Error, Result};

/// A cache to build, or to reuse if it is up to date.
#[non_exhaustive]
pub struct Request<'a> {
    /// Where its examples come from.
    pub task: &'a Task,
    /// The model that it is for.
    pub model: Model<'a>,
    /// The folder to build in.
    pub cache_dir: Location,
    /// More folders, only read, in which an up-to-date cache saves the build.
    pub additional_dirs: Vec<Location>,
    /// The cache's name.
    pub name: String,
    /// Overrides the task's length for the inputs.
    pub inputs_length: Option<Length>,
    /// Overrides the task's length for the targets.
    pub targets_length: Option<Length>,
    /// How many lengths the clips of speech are padded to, in place of as few as the data allows.
    pub buckets: Option<NonZeroUsize>,
    /// Where an over-long example is cut.
    pub truncate: Truncate,
    /// How blocks are stored.
    pub compression: Compression,
    /// Whether bad records are left out and counted, rather than ending the build.
    pub skip_bad_records: bool,
    /// How many threads to use. The cache's bytes do not depend on it.
    pub threads: Option<NonZeroUsize>,
    /// Whether to build even if the cache is up to date.
    pub overwrite: bool,
}

impl<'a> Request<'a> {
    /// A request with the task's own name and lengths, and every default.
    pub fn new(task: &'a Task, model: impl Into<Model<'a>>, cache_dir: Location) -> Self {
        Self {
            task,
            model: model.into(),
            cache_dir,
            additional_dirs: Vec::new(),
            name: task.name().into(),
            inputs_length: None,
            targets_length: None,
            buckets: None,
            truncate: Truncate::default(),
            compression: Compression::default(),
            skip_bad_records: false,
            threads: None,
            overwrite: false,
        }
    }
}

/// The model that a cache is for.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Model<'a> {
    /// One whose tokenizer and longest length the cache uses.
    Files(&'a ModelFiles),
    /// Only a name, which is enough for speech: that brings its own vocabulary.
    Named(&'a str),
}

impl<'a> From<&'a ModelFiles> for Model<'a> {
    fn from(files: &'a ModelFiles) -> Self {
        Self::Files(files)
    }
}

impl<'a> Model<'a> {
    pub(super) fn name(self) -> &'a str {
        match self {
            Self::Files(files) => files.name(),
            Self::Named(name) => name,
        }
    }

    pub(super) fn files(self) -> Result<&'a ModelFiles> {
        match self {
            Self::Files(files) => Ok(files),
            Self::Named(name) => Err(Error::usage(format!("{name} has no tokenizer for text"))
                .with_hint("name a hub id or a folder as the model")),
        }
    }
}

/// One worker's share of a step, written `I/N` for worker I, from 0, of N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    index: usize,
    count: usize,
}

impl Share {
    /// The whole step.
    pub const ALL: Self = Self { index: 0, count: 1 };

    /// Its own among a split's `count` pieces of work. They are dealt in turn, going on from the
    /// `dealt` pieces of earlier splits.
    pub(super) fn take(self, dealt: &mut usize, count: usize) -> Vec<usize> {
        let first = std::mem::replace(dealt, *dealt + count);
        (0..count).filter(|piece| (first + piece) % self.count == self.index).collect()
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Share {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index), Ok(count))) if index < count => Ok(Self { index, count }),
            _ => Err(Error::usage("expected I/N with I from 0 and below N, as in 0/8")),
        }
    }
}

/// The length of a feature's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Length {
    /// The size that suits a TPU and leaves the least padding, up to the model's own length.
    Auto,
    /// This many positions.
    Exactly(usize),
}

impl FromStr for Length {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(length @ 2..=MAX_LENGTH) => Ok(Self::Exactly(length)),
            _ if text == "auto" => Ok(Self::Auto),
            _ => Err(Error::usage(format!("expected auto, or a number from 2 to {MAX_LENGTH}"))),
        }
    }
}

/// Where an over-long example is cut. It keeps its EOS either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Truncate {
    /// At the end of the field that the task names, and at the tail only if that is not enough.
    #[default]
    Field,
    /// At the tail, as t5 does.
    Tail,
}
