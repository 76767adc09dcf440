//! Which files a task reads.

use std::sync::Arc;

use rayon::prelude::*;

use super::file::{Definition, Places};
use super::mapper::Mapper;
use super::{Overrides, Split, Task, builtin};
use crate::progress::{Sink, Unit};
use crate::source::find::{self, Files};
use crate::source::{Blob, CHUNK_BYTES, Input, folder, is_binary, librispeech, spread};
use crate::{Error, Result};

/// The size of a chunk of a manifest: a few dozen clips.
const MANIFEST_CHUNK_BYTES: usize = 4 << 10;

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
        let resolve = |path: &String| definition.resolve(path);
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
    let librispeech = |folder: &str, split: Option<&str>| match task.is_speech() {
        true => librispeech::splits(folder, split, sink),
        false => Ok(None),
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
        let splits = librispeech(path, split.as_ref().map(|_| name))?.map_or_else(find, Ok);
        for files in splits.map_err(|error| other_ways(error, path))? {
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
        let splits = librispeech(folder, None)?.map_or_else(|| in_folder(folder), Ok);
        let mut splits = splits.map_err(|error| other_ways(error, folder))?;
        splits.retain(|files| found.iter().all(|given| given.split != files.split));
        found.extend(splits);
    }
    found.sort_by_key(|files| (files.split != "train", files.split.clone()));
    Ok(found)
}

pub(super) fn open(task: &Task, sink: &dyn Sink) -> Result<Vec<Split>> {
    let found = find_files(task, sink)?;
    let share = task.definition.validation_share;
    let has = |split: &str| found.iter().any(|files| files.split == split);
    if share.is_some() && (has("validation") || !has("train")) {
        return Err(Error::usage(
            "a validation share is for data with a train split and no validation",
        )
        .with_hint("leave out --validation-share, or name only the files to train on"));
    }
    let inputs = found.iter().flat_map(|files| &files.inputs);
    let blobs = inputs.flat_map(|input| input.beside.iter().chain([&input.file]));
    let is_remote = blobs.clone().any(Blob::is_remote);
    let bar = sink.bar("checking sources", Unit::Bytes, Some(blobs.map(|blob| blob.size).sum()));
    let survey = |blob: Blob| {
        let is_manifest = task.is_speech() && !is_binary(&blob)?;
        let block_bytes = if is_manifest { MANIFEST_CHUNK_BYTES } else { CHUNK_BYTES };
        blob.survey_once(block_bytes, task.notes.as_ref(), &*bar)
    };
    let split = |files: Files| {
        let inputs = files.inputs.into_par_iter().map(|Input { file, beside }| {
            Ok(Input { file: survey(file)?, beside: beside.map(survey).transpose()? })
        });
        let inputs = spread(is_remote, || inputs.collect::<Result<_>>())?;
        let mut split = Split::new(task, &files.split, inputs);
        (split.saved.records, split.saved.seqio) = (files.records, files.seqio);
        if files.seqio {
            split.mapper = Arc::new(Mapper::for_seqio(&task.definition)?);
        }
        Ok(split)
    };
    let mut splits = found.into_iter().map(split).collect::<Result<Vec<_>>>()?;
    drop(bar);
    if task.is_speech() {
        splits.iter_mut().try_for_each(|split| split.take_census(sink))?;
    }
    if share.is_some() {
        splits[0].saved.held_out = share;
        let mut validation = splits[0].clone();
        validation.saved.name = "validation".into();
        splits.push(validation);
    }
    Ok(splits)
}
