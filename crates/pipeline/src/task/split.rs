//! The files of one split, their digest, and the form in which another process gets them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::clips::Census;
use super::file::Definition;
use super::mapper::Mapper;
use super::{Reader, Task};
use crate::progress::{Silent, Sink, Unit};
use crate::source::{Input, Source, Surveyed, clues, spread};
use crate::{Error, Result};

/// The files of one split of a task.
#[derive(Clone, Debug)]
pub struct Split {
    pub(super) saved: SavedSplit,
    pub(super) mapper: Arc<Mapper>,
}

/// A split as a worker gets it. Opening it reads nothing, and reading checks that each file is
/// still of the size, and in a bucket of the version, that was hashed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedSplit {
    pub(super) name: String,
    pub(super) definition: Definition,
    inputs: Vec<Input>,
    /// How many records the metadata promises.
    pub(super) records: Option<u64>,
    /// Whether the files are a seqio cache's.
    pub(super) seqio: bool,
    /// The share of these files that is held out. `train` is the rest, and another split is that.
    pub(super) held_out: Option<f64>,
    /// Where a manifest's relative paths start, if not beside it.
    pub(super) working_folder: PathBuf,
    /// A hash of the audio files that the records name.
    clips: Option<String>,
    /// Those of the transcripts.
    pub(super) characters: BTreeSet<char>,
}

impl SavedSplit {
    /// The split again, for [`Split::reader`].
    pub fn open(&self) -> Result<Split> {
        let mapper = if self.seqio { Mapper::for_seqio } else { Mapper::new };
        Ok(Split { saved: self.clone(), mapper: Arc::new(mapper(&self.definition)?) })
    }
}

impl Split {
    pub(super) fn new(task: &Task, name: &str, inputs: Vec<Input>) -> Self {
        let saved = SavedSplit {
            name: name.into(),
            definition: task.definition.clone(),
            inputs,
            records: None,
            seqio: false,
            held_out: None,
            working_folder: std::env::current_dir().unwrap_or_default(),
            clips: None,
            characters: BTreeSet::new(),
        };
        Self { saved, mapper: task.mapper.clone() }
    }

    /// Its name, such as `train`.
    pub fn name(&self) -> &str {
        &self.saved.name
    }

    /// Whether its examples carry references to score against.
    pub fn is_evaluation(&self) -> bool {
        self.name() != "train" && self.saved.definition.inputs.is_some()
    }

    fn surveyed(&self) -> impl Iterator<Item = &Surveyed> {
        self.saved.inputs.iter().flat_map(|input| [&input.file].into_iter().chain(&input.beside))
    }

    /// The size of its files in bytes, with about that of the audio files that they name.
    pub fn size(&self) -> u64 {
        self.surveyed().map(|file| file.blob.size * file.weight).sum()
    }

    /// A hash of the content of its files, in order, of the formats that their names suggest, and of
    /// the audio files that they name. Otherwise their names and places play no part.
    pub fn digest(&self) -> String {
        let mut hasher = Xxh3::new();
        for input in &self.saved.inputs {
            hasher.update(&input.file.digest().to_le_bytes());
            hasher.update(&input.beside.as_ref().map_or(0, Surveyed::digest).to_le_bytes());
            hasher.update(clues(&input.file.blob).as_bytes());
        }
        hasher.update(self.saved.clips.as_deref().unwrap_or_default().as_bytes());
        format!("{:032x}", hasher.digest128())
    }

    /// The name and the hash of each file.
    pub fn files(&self) -> impl Iterator<Item = (&str, String)> {
        self.surveyed().map(|file| (file.blob.name.as_str(), format!("{:032x}", file.digest())))
    }

    /// What a worker needs to read this split, wherever it can reach the files.
    pub fn save(&self) -> SavedSplit {
        self.saved.clone()
    }

    fn source(&self) -> Source {
        let wanted = self.mapper.wanted(self.is_evaluation());
        Source::new(&self.saved.inputs, wanted, self.saved.definition.read.clone())
    }

    /// Detects the format of each file, says what it found, and cuts the files into units.
    pub fn plan(&self, sink: &dyn Sink) -> Result<Reader> {
        let (mut source, name) = (self.source(), self.name());
        let records = spread(source.is_remote(), || source.cut())?;
        if let Some((found, promised)) = records.zip(self.saved.records).filter(|(a, b)| a != b) {
            return Err(Error::new(format!(
                "the shards of {name} hold {found} records, but stats.{name}.json counts {promised}"
            ))
            .with_hint("a shard is cut short; copy the cache again"));
        }
        if self.saved.held_out.is_none() || name == "train" {
            source.report(sink)?;
        }
        if let Some(share) = self.saved.held_out {
            source.divide_text(share, name != "train")?;
        }
        Ok(Reader::new(self, source))
    }

    /// A reader for the units of an earlier [`Self::plan`]. It has none of its own, and looks at a
    /// file only when it gets one of that file's.
    pub fn reader(&self) -> Reader {
        Reader::new(self, self.source())
    }

    /// Reads the records of a speech split, to hash the clips that they name.
    pub(super) fn take_census(&mut self, sink: &dyn Sink) -> Result<()> {
        let bar = sink.bar("checking clips", Unit::Count, None);
        let Census { digest, bytes, characters } = Census::take(&self.plan(&Silent)?, &*bar)?;
        for (index, bytes) in bytes {
            let file = &mut self.saved.inputs[index].file;
            file.weight = 1 + bytes / file.blob.size.max(1);
        }
        (self.saved.clips, self.saved.characters) = (Some(format!("{digest:032x}")), characters);
        Ok(())
    }
}
