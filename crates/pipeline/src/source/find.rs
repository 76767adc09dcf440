//! From what a user names (a file, a folder, a glob, a set of shards, a hub data set) to files.

use std::collections::BTreeMap;
use std::path::Path;

use globset::GlobBuilder;

use super::{Blob, Input, counted, listed, prepared, same_name};
use crate::progress::Sink;
use crate::store::Location;
use crate::store::hub::Hub;
use crate::{Error, Result};

const HUB: &str = "hf://datasets/";

/// Deeper than any data set, and an end to links that loop.
const MAX_DEPTH: usize = 12;

/// The files of one split.
#[derive(Debug, Default)]
pub(crate) struct Files {
    pub split: String,
    pub inputs: Vec<Input<Blob>>,
    /// Whether these are a seqio cache's, whose examples are ids already.
    pub seqio: bool,
    /// How many records the metadata promises over all the files.
    pub records: Option<u64>,
}

impl Files {
    pub(crate) fn new(split: &str, blobs: Vec<Blob>) -> Self {
        let inputs = blobs.into_iter().map(|file| Input { file, beside: None }).collect();
        Self { split: split.into(), inputs, ..Self::default() }
    }
}

/// The usual name of a split that people also call something else.
pub(crate) fn split_name(name: &str) -> &str {
    match name {
        "val" | "valid" | "dev" => "validation",
        other => other,
    }
}

/// Where paths lead: to the store, or into one data set on the hub.
enum Tree<'a> {
    Store,
    Hub { repo: String, revision: &'a str },
}

impl<'a> Tree<'a> {
    /// The tree that `name` is in, and its path there.
    fn of(name: &'a str) -> Result<(Self, &'a str)> {
        if !name.starts_with("hf://") {
            return Ok((Self::Store, name));
        }
        let mut parts = name.strip_prefix(HUB).unwrap_or_default().splitn(3, '/');
        let (Some(owner), Some(name)) = (parts.next(), parts.next()) else {
            return Err(Error::usage(format!("{name}: not the address of a data set"))
                .with_hint("write hf://datasets/OWNER/NAME[@REVISION][/PATH]"));
        };
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        Ok((Self::Hub { repo: format!("{owner}/{name}"), revision }, parts.next().unwrap_or("")))
    }

    /// The files at most `depth` levels under `folder`, by their paths from it, in order.
    fn list(&self, folder: &str, depth: usize, sink: &dyn Sink) -> Result<Vec<String>> {
        let mut files = Vec::new();
        match self {
            Self::Store => {
                let folder = if folder.is_empty() { "." } else { folder };
                walk(&Location::parse(folder)?, "", depth, &mut files)?;
            }
            Self::Hub { repo, revision } => {
                let (all, prefix) =
                    (Hub::from_env().dataset_files(repo, revision, sink)?, join(folder, ""));
                files.extend(
                    all.iter().filter_map(|path| Some(path.strip_prefix(&prefix)?.to_owned())),
                );
                files.retain(|path| !path.split('/').any(|part| part.starts_with('.')));
            }
        }
        Ok(files)
    }

    fn blobs(&self, folder: &str, paths: &[String], sink: &dyn Sink) -> Result<Vec<Blob>> {
        let blobs = paths.iter().map(|path| match (self, join(folder, path)) {
            (Self::Store, path) => Blob::stored(Location::parse(&path)?),
            (Self::Hub { repo, revision }, path) => {
                let mut blob =
                    Blob::stored(Hub::from_env().dataset_file(repo, revision, &path, sink)?)?;
                blob.name = format!("{HUB}{repo}/{path}");
                Ok(blob)
            }
        });
        let mut blobs = blobs.collect::<Result<Vec<_>>>()?;
        if let Self::Store = self {
            prepared::note_shard_lengths(&mut blobs)?;
        }
        warn_of_missing_shards(&blobs, sink);
        Ok(blobs)
    }
}

pub(super) fn join(folder: &str, name: &str) -> String {
    let bare = folder.is_empty() || folder.ends_with('/');
    format!("{folder}{}{name}", if bare { "" } else { "/" })
}

/// A path's folder, with its last slash, and its name.
pub(super) fn parent(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

/// Tells a file on the hub from a folder without asking. Folders have dots too, as in `3.0.0`.
fn has_extension(path: &str) -> bool {
    let known = ["parquet", "jsonl", "json", "csv", "tsv", "txt", "tfrecord", "gz", "zst"];
    path.rsplit_once('.').is_some_and(|(_, extension)| known.contains(&extension))
}

fn walk(folder: &Location, prefix: &str, depth: usize, files: &mut Vec<String>) -> Result<()> {
    for entry in folder.list()?.into_iter().filter(|entry| !entry.name.starts_with('.')) {
        let path = join(prefix, &entry.name);
        match entry.is_folder {
            true if depth > 1 => walk(&folder.join(&entry.name), &path, depth - 1, files)?,
            true => {}
            false => files.push(path),
        }
    }
    Ok(())
}

/// Whether a file in a folder of data is there to describe the data.
fn is_paperwork(path: &str) -> bool {
    let name = parent(path).1.to_lowercase();
    let stem = name.split('.').next().unwrap_or_default();
    let known = [
        "readme",
        "license",
        "licence",
        "notice",
        "_success",
        "completed",
        "dataset_info",
        "dataset_infos",
    ];
    known.contains(&stem) || name == "thumbs.db" || name.starts_with("~$") || name.ends_with(".crc")
}

/// Takes `name-00003-of-00064.ext` apart: what is before the numbers, the total, and what is after.
pub(super) fn shard_of(path: &str) -> Option<(&str, usize, &str)> {
    let (before, after) = path.rsplit_once("-of-")?;
    let prefix = before.trim_end_matches(|c: char| c.is_ascii_digit());
    let suffix = after.trim_start_matches(|c: char| c.is_ascii_digit());
    let total = after[..after.len() - suffix.len()].parse().ok()?;
    Some((prefix.strip_suffix('-')?, total, suffix)).filter(|_| !suffix.contains('/'))
}

fn warn_of_missing_shards(blobs: &[Blob], sink: &dyn Sink) {
    let mut sets = BTreeMap::new();
    for (prefix, total, _) in blobs.iter().filter_map(|blob| shard_of(&blob.name)) {
        *sets.entry((prefix, total)).or_insert(0) += 1;
    }
    for ((prefix, total), found) in sets.into_iter().filter(|((_, total), found)| found < total) {
        sink.warn(&format!("{prefix}: reading only {found} of the set's {total} shards"));
    }
}

/// The files that `name` stands for, in order.
pub(crate) fn files(name: &str, sink: &dyn Sink) -> Result<Vec<Blob>> {
    let (tree, path) = Tree::of(name)?;
    let wildcard = path.find(['*', '?', '[', '{']);
    let is_file = match tree {
        Tree::Store => {
            let location = Location::parse(path)?;
            !location.as_local().is_some_and(Path::is_dir) && location.try_open()?.is_some()
        }
        Tree::Hub { .. } => wildcard.is_none() && has_extension(path),
    };
    if is_file {
        return tree.blobs("", &[path.into()], sink);
    }
    let (inside, paperwork): (Vec<_>, Vec<_>) =
        tree.list(path, MAX_DEPTH, sink)?.into_iter().partition(|path| !is_paperwork(path));
    if !inside.is_empty() {
        if !paperwork.is_empty() {
            sink.note(&format!("{name}: leaving out {}", listed(&paperwork)));
        }
        return tree.blobs(path, &inside, sink);
    }
    let folder = parent(&path[..wildcard.unwrap_or(path.len())]).0;
    let pattern = &path[folder.len()..];
    let depth = if pattern.contains("**") { MAX_DEPTH } else { pattern.split('/').count() };
    let mut found = tree.list(folder, depth, sink)?;
    if wildcard.is_some() {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let glob =
            glob.map_err(|error| Error::usage(format!("{name}: a bad pattern")).with_cause(error))?;
        let glob = glob.compile_matcher();
        found.retain(|path| glob.is_match(path));
    } else {
        found = whole_set(pattern, found).map_err(|error| error.at(name))?;
    }
    if found.is_empty() {
        let what = if wildcard.is_some() {
            "no file matches"
        } else {
            "no such file, and no folder with data in it"
        };
        return Err(
            Error::new(format!("{name}: {what}")).with_hint("check the path and its spelling")
        );
    }
    tree.blobs(folder, &found, sink)
}

/// Of the files in a folder, the shards of the set called `name` or `name@64`. None may be missing.
fn whole_set(name: &str, mut files: Vec<String>) -> Result<Vec<String>> {
    let counted_name =
        name.rsplit_once('@').and_then(|(name, total)| Some((name, total.parse().ok()?)));
    let (name, asked) = counted_name.map_or((name, None), |(name, total)| (name, Some(total)));
    files.retain(|path| {
        shard_of(path).is_some_and(|(prefix, total, _)| {
            prefix == name && asked.is_none_or(|n: usize| n == total)
        })
    });
    match files.iter().filter_map(|path| shard_of(path)).find(|(_, total, _)| *total != files.len())
    {
        None => Ok(files),
        Some((_, total, _)) => Err(Error::new(format!(
            "found {} of a set of {total}",
            counted(files.len() as u64, "shard")
        ))
        .with_hint(format!("restore the set, or read what is there with the pattern '{name}-*'"))),
    }
}

/// The one file that `name` stands for.
pub(crate) fn file(name: &str, sink: &dyn Sink) -> Result<Blob> {
    let [blob] = files(name, sink)?.try_into().map_err(|_| {
        Error::usage(format!("{name}: stands for several files"))
            .with_hint("give each pair of parallel files on its own")
    })?;
    Ok(blob)
}

/// The split that a path's words name, and a rank: the lowest names it most plainly.
fn split_of(path: &str) -> Option<(&'static str, (usize, usize))> {
    const NAMES: [&str; 6] = ["train", "training", "validation", "val", "valid", "dev"];
    let words = words(path);
    let at = NAMES.iter().position(|name| words.iter().any(|word| word == name))?;
    let split = match at {
        0 | 1 => "train",
        // MNLI has two validation sets.
        _ if words.iter().any(|word| word == "mismatched") => "validation_mismatched",
        _ => "validation",
    };
    Some((split, (at, words.len())))
}

/// The words of a path. The shards of one set have the same ones.
fn words(path: &str) -> Vec<String> {
    // The hub puts a hash after the shard numbers.
    let path = match shard_of(path) {
        Some((prefix, _, suffix)) => {
            format!("{prefix}{}", &suffix[suffix.find('.').unwrap_or(suffix.len())..])
        }
        None => path.into(),
    };
    let words = path.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// The splits in a folder: those that TFDS or seqio prepared, or else the files whose names say
/// `train` or `validation`. If it has a subfolder called `task`, they are looked for there.
pub(crate) fn splits(name: &str, task: &str, sink: &dyn Sink) -> Result<Vec<Files>> {
    let (tree, folder) = Tree::of(name)?;
    let (mut folder, mut files) = (folder.to_owned(), tree.list(folder, 5, sink)?);
    let top = |path: &String| path.split_once('/').map(|(top, _)| top.to_owned());
    if let Some(own) = files.iter().filter_map(top).find(|top| same_name(top, task))
        && !files.iter().any(|path| !path.contains('/') && split_of(path).is_some())
    {
        files = files
            .iter()
            .filter_map(|path| Some(path.strip_prefix(&own)?.strip_prefix('/')?.into()))
            .collect();
        folder = join(&folder, &own);
    }
    if let (Tree::Store, Some(splits)) = (&tree, prepared::splits(&folder, &files, sink)?) {
        return Ok(splits);
    }
    let (mut candidates, mut left_out) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for path in files.iter().filter(|path| !is_paperwork(path)) {
        if let Some((split, (name, length))) = split_of(path) {
            let rank = (path.matches('/').count(), name, length);
            candidates.entry(split).or_default().push((rank, path.clone()));
        } else {
            left_out.push(path);
        }
    }
    if !left_out.is_empty() && !candidates.is_empty() {
        sink.note(&format!(
            "{name}: leaving out {}, not named train or validation",
            listed(left_out)
        ));
    }
    let mut splits = Vec::new();
    for (split, paths) in candidates {
        let best = paths.iter().map(|(rank, _)| *rank).min();
        let (chosen, others): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|(rank, _)| Some(*rank) == best);
        let [chosen, others] = [chosen, others]
            .map(|paths| paths.into_iter().map(|(_, path)| path).collect::<Vec<_>>());
        if let Some(rival) = chosen.iter().find(|path| words(path) != words(&chosen[0])) {
            return Err(Error::new(format!(
                "{name}: both {} and {rival} could be the {split} split",
                chosen[0]
            ))
            .with_hint(format!("name the files with --data {split}=PATH")));
        }
        if !others.is_empty() {
            sink.note(&format!(
                "{name}: {split} is {}, and not {}",
                listed(&chosen),
                listed(&others)
            ));
        }
        splits.push(Files::new(split, tree.blobs(&folder, &chosen, sink)?));
    }
    Ok(splits)
}

/// Whether `name` is a folder that holds splits of its own, and so is not all training data.
pub(crate) fn holds_splits(name: &str, sink: &dyn Sink) -> Result<bool> {
    let (tree, folder) = Tree::of(name)?;
    if matches!(tree, Tree::Hub { .. }) && has_extension(folder) {
        return Ok(false);
    }
    let files = tree.list(folder, 5, sink)?;
    // A book about a train, among others, makes no split.
    let is_train = |path: &String| {
        let plain =
            words(path).first().is_some_and(|word| word == "train") || shard_of(path).is_some();
        plain && split_of(path).is_some_and(|(split, _)| split == "train")
    };
    let has = |name| files.iter().filter_map(|path| split_of(path)).any(|(split, _)| split == name);
    let has_both = has("train") && has("validation");
    Ok(has_both || files.iter().any(|path| is_train(path) || prepared::is_metadata(path)))
}
