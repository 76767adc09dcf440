//! Which files a task reads, and their digests.

use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::file::{Definition, Places};
use super::mapper::Mapper;
use super::{Overrides, Reader, Task, builtin};
use crate::progress::{Sink, Unit};
use crate::source::find::{self, Files};
use crate::source::{Blob, CHUNK_BYTES, Input, Options, Source, Surveyed, clues, folder};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(super) enum Data {
    Sample(builtin::Sample),
    /// A folder of splits, and files that replace those of some splits.
    Given {
        folder: Option<String>,
        entries: Vec<Entry>,
        by_default: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    split: Option<String>,
    path: String,
    beside: Option<String>,
}

fn is_split_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
}

impl Entry {
    fn parse(argument: &str) -> Result<Self> {
        let (split, path) = match argument.split_once('=').filter(|(split, _)| is_split_name(split))
        {
            Some((split, path)) => (Some(split.to_lowercase()), path),
            None => (None, argument),
        };
        if path.is_empty() {
            return Err(
                Error::usage(format!("`{argument}` names no file")).with_hint("write [SPLIT=]PATH")
            );
        }
        // A shell leaves the tilde in `train=~/qa.tsv` as it is.
        let path = match (path.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => format!("{}/{rest}", home.display()),
            _ => path.into(),
        };
        Ok(Self { split, path, beside: None })
    }

    fn parse_pair(argument: &str) -> Result<Self> {
        let Some((first, second)) = argument.split_once(',') else {
            return Err(Error::usage(format!("--parallel {argument}: expected two files"))
                .with_hint("write --parallel [SPLIT=]INPUTS,TARGETS"));
        };
        Ok(Self { beside: Some(Self::parse(second)?.path), ..Self::parse(first)? })
    }
}

impl Data {
    /// The data on the command line if there is any, and otherwise the task's own.
    pub(super) fn choose(definition: &Definition, overrides: &Overrides) -> Result<Self> {
        let files = overrides.data.iter().map(|argument| Entry::parse(argument));
        let pairs = overrides.parallel.iter().map(|argument| Entry::parse_pair(argument));
        let mut entries = files.chain(pairs).collect::<Result<Vec<_>>>()?;
        let given = !entries.is_empty() || overrides.data_dir.is_some();
        match (overrides.sample, definition.base.and_then(builtin::sample)) {
            (true, _) if given => {
                return Err(Error::usage("--sample cannot be used with other data")
                    .with_hint("pass either --sample or the files"));
            }
            (true, Some(sample)) => return Ok(Self::Sample(sample)),
            (true, None) => {
                return Err(Error::usage("this task has no built-in sample")
                    .with_hint("--sample goes with --task boolq"));
            }
            _ if given => {
                return Ok(Self::Given {
                    folder: overrides.data_dir.clone(),
                    entries,
                    by_default: false,
                });
            }
            _ => {}
        }
        let resolve = |path: &String| match path.starts_with('/') || path.contains("://") {
            true => path.clone(),
            false => format!("{}{path}", definition.folder),
        };
        for (split, places) in &definition.data {
            if !is_split_name(split) {
                return Err(Error::usage(format!("`{split}` cannot be the name of a split"))
                    .with_hint("use letters, digits, `_` and `-`"));
            }
            let entry =
                |path, beside| Entry { split: Some(split.clone()), path: resolve(path), beside };
            match places {
                Places::Paths(paths) => {
                    entries.extend(paths.as_slice().iter().map(|path| entry(path, None)))
                }
                Places::Parallel { parallel: [first, second] } => {
                    entries.push(entry(first, Some(resolve(second))))
                }
            }
        }
        if entries.is_empty() && definition.data_dir.is_none() {
            return Err(Error::usage("the task has no data")
                .with_hint("pass --data [SPLIT=]PATH, or --data-dir DIR for a folder of splits"));
        }
        Ok(Self::Given {
            folder: definition.data_dir.as_ref().map(resolve),
            entries,
            by_default: true,
        })
    }
}

fn find_files(task: &Task, sink: &dyn Sink) -> Result<Vec<Files>> {
    let (folder, entries, by_default) = match &task.data {
        Data::Given { folder, entries, by_default } => (folder, entries, *by_default),
        Data::Sample(sample) => {
            sink.note("the sample is model-written and model-labelled, and only for trying tpuft");
            let files = |&(split, text): &(&str, &'static str)| {
                Files::new(split, vec![Blob::memory(&format!("{}/{split}.jsonl", task.name), text)])
            };
            return Ok(sample.iter().map(files).collect());
        }
    };
    let name = task.definition.base.unwrap_or(&task.name);
    let other_ways = |error: Error, path: &str| {
        if !by_default || !path.starts_with("hf://") {
            return error;
        }
        let sample =
            builtin::sample(name).map_or("", |_| ", or --sample for the small built-in sample");
        let own = error.hint().map(|hint| format!("{hint}; or ")).unwrap_or_default();
        error.with_hint(format!("{own}pass --data-dir DIR for a copy of your own{sample}"))
    };
    // GLUE's own download calls `glue-rte` RTE, and seqio names a folder by an alias.
    let aliases = task.definition.aliases.iter().map(String::as_str);
    let names: Vec<_> =
        [name].into_iter().chain(aliases).chain(name.strip_prefix("glue-")).collect();
    let in_folder = |folder: &str| match folder::splits(folder, &names, sink)? {
        splits if splits.is_empty() => {
            Err(Error::new(format!("{folder}: not a folder with train.* or validation.* files"))
                .with_hint("check the path, or name the files with --data train=PATH"))
        }
        splits => Ok(splits),
    };
    let mut found: Vec<Files> = Vec::new();
    for Entry { split, path, beside } in entries {
        let name = find::split_name(split.as_deref().unwrap_or("train"));
        let find = || match beside {
            Some(other) => {
                let input =
                    Input { file: find::file(path, sink)?, beside: Some(find::file(other, sink)?) };
                Ok(vec![Files { inputs: vec![input], ..Files::new(name, Vec::new()) }])
            }
            None if folder::holds_splits(path, split.is_some(), sink)? => {
                let mut splits = in_folder(path)?;
                splits.retain(|files| split.is_none() || files.split == name);
                match splits.is_empty() {
                    true => {
                        Err(Error::new(format!("{path}: has splits of its own, but no {name}"))
                            .with_hint("name the files with a pattern"))
                    }
                    false => Ok(splits),
                }
            }
            None => Ok(vec![Files::new(name, find::files(path, sink)?)]),
        };
        for files in find().map_err(|error| other_ways(error, path))? {
            match found.iter_mut().find(|known| known.split == files.split) {
                Some(known) => {
                    known.records = None;
                    known.inputs.extend(files.inputs);
                }
                None => found.push(files),
            }
        }
    }
    if let Some(folder) = folder {
        let mut splits = in_folder(folder).map_err(|error| other_ways(error, folder))?;
        splits.retain(|files| found.iter().all(|given| given.split != files.split));
        found.extend(splits);
    }
    found.sort_by_key(|files| (files.split != "train", files.split.clone()));
    Ok(found)
}

pub(super) fn open(task: &Task, sink: &dyn Sink) -> Result<Vec<Split>> {
    let found = find_files(task, sink)?;
    let inputs = found.iter().flat_map(|files| &files.inputs);
    let total =
        inputs.flat_map(|input| input.beside.iter().chain([&input.file])).map(|blob| blob.size);
    let bar = sink.bar("checking sources", Unit::Bytes, Some(total.sum()));
    let survey = |blob: Blob| blob.survey(CHUNK_BYTES, &*bar);
    let split = |files: Files| {
        let inputs = files.inputs.into_par_iter().map(|Input { file, beside }| {
            Ok(Input { file: survey(file)?, beside: beside.map(survey).transpose()? })
        });
        let mut split = Split::new(task, &files.split, inputs.collect::<Result<_>>()?);
        split.records = files.records;
        if files.seqio {
            split.mapper = Arc::new(Mapper::for_seqio(&task.definition)?);
        }
        Ok(split)
    };
    found.into_iter().map(split).collect()
}

/// The files of one split of a task.
#[derive(Clone, Debug)]
pub struct Split {
    name: String,
    is_evaluation: bool,
    inputs: Vec<Input>,
    records: Option<u64>,
    mapper: Arc<Mapper>,
    options: Options,
}

impl Split {
    pub(super) fn new(task: &Task, name: &str, inputs: Vec<Input>) -> Self {
        let is_evaluation = name != "train" && task.has_inputs();
        let (mapper, options) = (task.mapper.clone(), task.definition.read.clone());
        Self { name: name.into(), is_evaluation, inputs, records: None, mapper, options }
    }

    /// Its name, such as `train`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its examples carry references to score against.
    pub fn is_evaluation(&self) -> bool {
        self.is_evaluation
    }

    fn surveyed(&self) -> impl Iterator<Item = &Surveyed> {
        self.inputs.iter().flat_map(|input| [&input.file].into_iter().chain(&input.beside))
    }

    /// The size of its files in bytes.
    pub fn size(&self) -> u64 {
        self.surveyed().map(|file| file.blob.size).sum()
    }

    /// A hash of the content of its files, in order, and of the formats that their names suggest.
    /// Otherwise their names and places play no part.
    pub fn digest(&self) -> String {
        let mut hasher = Xxh3::new();
        for input in &self.inputs {
            hasher.update(&input.file.digest().to_le_bytes());
            hasher.update(&input.beside.as_ref().map_or(0, Surveyed::digest).to_le_bytes());
            hasher.update(clues(&input.file.blob).as_bytes());
        }
        format!("{:032x}", hasher.digest128())
    }

    /// The name and the hash of each file.
    pub fn files(&self) -> impl Iterator<Item = (&str, String)> {
        self.surveyed().map(|file| (file.blob.name.as_str(), format!("{:032x}", file.digest())))
    }

    /// Detects the format of each file, says what it found, and cuts the files into units.
    pub fn plan(&self, sink: &dyn Sink) -> Result<Reader> {
        let wanted = self.mapper.wanted(self.is_evaluation);
        let source = Source::plan(&self.inputs, &wanted, &self.options, sink)?;
        if let Some((found, promised)) = source.records.zip(self.records).filter(|(a, b)| a != b) {
            let name = &self.name;
            return Err(Error::new(format!(
                "the shards of {name} hold {found} records, but stats.{name}.json counts {promised}"
            ))
            .with_hint("a shard is cut short; copy the cache again"));
        }
        Ok(Reader::new(&self.name, source, self.mapper.clone(), self.is_evaluation))
    }
}
