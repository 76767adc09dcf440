//! Tasks: where the data is, and how each record becomes the text of an example.
//!
//! A task is a TOML file, and the built-in ones are such files. [`Task::load`] reads no data,
//! [`Task::open`] finds and hashes it, and [`Split::plan`] gives the [`Reader`] of its examples.

mod builtin;
mod clips;
mod data;
mod file;
mod filter;
mod labels;
mod mapper;
mod reader;
mod split;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use builtin::{Builtin, builtins, cache_name};
pub use clips::Clip;
pub use reader::{BadRecord, Content, Example, Item, Reader};
pub use split::{SavedSplit, Split};

use self::data::Data;
use self::file::{Definition, Length};
use self::mapper::Mapper;
use crate::progress::{Silent, Sink};
use crate::source::Options;
use crate::store::Location;
use crate::store::hub::ModelFiles;
use crate::tokenize::Tokenizer;
use crate::{Error, Result};

/// What a model learns from a task's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Objective {
    /// To write the targets, given the inputs.
    #[default]
    #[serde(rename = "seq2seq")]
    Seq2Seq,
    /// To fill in spans that were cut out of running text.
    SpanCorruption,
    /// To continue running text from a point chosen at random.
    PrefixLm,
    /// To predict each token from those before it.
    Lm,
}

/// Settings from the command line, which win over a task's own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Overrides {
    /// `[SPLIT=]PATH`: a file, a folder, a glob, a set of shards or a place on the hub.
    pub data: Vec<String>,
    /// `[SPLIT=]INPUTS,TARGETS`: two text files whose lines correspond.
    pub parallel: Vec<String>,
    /// A folder that holds the splits.
    pub data_dir: Option<String>,
    /// Whether to read the sample that is built in.
    pub sample: bool,
    /// The template of the inputs.
    pub inputs_template: Option<String>,
    /// The template of the targets.
    pub targets_template: Option<String>,
    /// The field to shorten when the inputs are too long.
    pub shorten: Option<String>,
    /// The words that the targets may be, in the order of their numbers.
    pub labels: Option<Vec<String>>,
    /// The metrics of an evaluation.
    pub metrics: Option<Vec<String>>,
    /// The names of the columns of a table that has no header.
    pub columns: Option<Vec<String>>,
    /// Whether the fields hold token ids.
    pub tokenized: bool,
    /// How to read the files.
    pub read: Options,
    /// The share of `train` to hold out as `validation`.
    pub validation_share: Option<f64>,
    /// For speech, a SentencePiece model, or the folder of a run whose vocabulary to use.
    pub vocabulary: Option<String>,
    /// A folder in which to note the hashes of files in buckets, so that each version of one is
    /// downloaded for that only once.
    pub notes: Option<Location>,
}

/// A task with its settings resolved.
#[derive(Clone, Debug)]
pub struct Task {
    name: String,
    definition: Definition,
    data: Data,
    mapper: Arc<Mapper>,
    notes: Option<Location>,
}

impl Task {
    /// Loads the built-in task or the TOML file that `spec` names.
    pub fn load(spec: &str, overrides: &Overrides) -> Result<Self> {
        let mut definition = Definition::load(spec)?;
        definition.apply(overrides);
        let in_file = |error: Error| if file::is_path(spec) { error.at(spec) } else { error };
        definition.check().map_err(in_file)?;
        crate::metrics::check(&definition.metrics, &definition.labels).map_err(in_file)?;
        let mapper = Arc::new(Mapper::new(&definition).map_err(in_file)?);
        let data = Data::choose(&definition, overrides)?;
        let name = cache_name(spec) + if overrides.sample { "-sample" } else { "" };
        Ok(Self { name, definition, data, mapper, notes: overrides.notes.clone() })
    }

    /// The name that its cache takes by default.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it reads a built-in sample.
    pub fn is_sample(&self) -> bool {
        matches!(self.data, Data::Sample(_))
    }

    /// What is learned from the text.
    pub fn objective(&self) -> Objective {
        self.definition.objective
    }

    /// Whether its examples have inputs as well as targets.
    pub fn has_inputs(&self) -> bool {
        self.definition.inputs.is_some()
    }

    /// Whether its inputs are audio, so that each example has a [`Clip`] in their place.
    pub fn is_speech(&self) -> bool {
        self.definition.speech
    }

    /// For speech, the vocabulary of the transcripts: the one that was given, or else the characters
    /// of the first of `splits`. Text has its model's tokenizer.
    pub fn vocabulary(&self, splits: &[Split]) -> Result<Option<Tokenizer>> {
        match (&self.definition.vocabulary, splits.first()) {
            (Some(path), _) => given_vocabulary(path).map(Some),
            (None, Some(split)) if self.is_speech() => {
                Tokenizer::of_characters(&split.saved.characters).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// The length of the inputs, or `None` for `auto`.
    pub fn inputs_length(&self) -> Option<usize> {
        self.definition.inputs_length.and_then(Length::tokens)
    }

    /// The length of the targets, or `None` for `auto`.
    pub fn targets_length(&self) -> Option<usize> {
        self.definition.targets_length.and_then(Length::tokens)
    }

    /// The words that its targets may be; none if they are free text.
    pub fn labels(&self) -> &[String] {
        &self.definition.labels
    }

    /// The metrics of an evaluation, as [`crate::metrics::score`] takes them.
    pub fn metrics(&self) -> &[String] {
        &self.definition.metrics
    }

    /// Every setting that bears on the examples or their scoring, under the words for it. With the
    /// digests of the splits, it tells whether a cache is still right.
    pub fn description(&self) -> BTreeMap<String, String> {
        self.definition.describe()
    }

    /// Finds, downloads if need be, and hashes the files of every split. `train` comes first.
    pub fn open(&self, sink: &dyn Sink) -> Result<Vec<Split>> {
        data::open(self, sink)
    }
}

fn given_vocabulary(path: &str) -> Result<Tokenizer> {
    let location = Location::parse(path)?;
    let is_folder = location.as_local().map_or(!path.ends_with(".model"), |path| path.is_dir());
    let tokenizer = match is_folder {
        true => Tokenizer::load(&ModelFiles::locate(path, Arc::new(Silent))?)?,
        false => return Tokenizer::of_pieces(location.read()?).map_err(|error| error.at(path)),
    };
    tokenizer.has_blank().then_some(tokenizer).ok_or_else(|| {
        Error::usage(format!("{path}: not the folder of a speech model"))
            .with_hint("name a run of --task speech, or a SentencePiece .model file")
    })
}
