//! What to build.

use std::num::NonZeroUsize;
use std::str::FromStr;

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
    /// Whose tokenizer and longest length to use.
    pub model: &'a ModelFiles,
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
    pub fn new(task: &'a Task, model: &'a ModelFiles, cache_dir: Location) -> Self {
        Self {
            task,
            model,
            cache_dir,
            additional_dirs: Vec::new(),
            name: task.name().into(),
            inputs_length: None,
            targets_length: None,
            truncate: Truncate::default(),
            compression: Compression::default(),
            skip_bad_records: false,
            threads: None,
            overwrite: false,
        }
    }
}

/// The length of a feature's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Truncate {
    /// At the end of the field that the task names, and at the tail only if that is not enough.
    #[default]
    Field,
    /// At the tail, as t5 does.
    Tail,
}
