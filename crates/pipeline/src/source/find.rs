//! From what a user names (a file, a folder, a glob, a set of shards, a hub data set) to files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use globset::GlobBuilder;
use rayon::prelude::*;

use super::{Blob, Input, counted, listed, prepared, spread};
use crate::progress::Sink;
use crate::store::hub::Hub;
use crate::store::{Entry, Location};
use crate::{Error, Result};

const HUB: &str = "hf://datasets/";

/// Deeper than any data set, and an end to links that loop.
pub(super) const MAX_DEPTH: usize = 12;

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
pub(super) enum Tree<'a> {
    Store,
    Hub { repo: String, revision: &'a str },
}

impl<'a> Tree<'a> {
    /// The tree that `name` is in, and its path there.
    pub(super) fn of(name: &'a str) -> Result<(Self, &'a str)> {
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
    pub(super) fn list(&self, folder: &str, depth: usize, sink: &dyn Sink) -> Result<Vec<String>> {
        let mut files = Vec::new();
        match self {
            Self::Store => {
                let folder = if folder.is_empty() { "." } else { folder };
                let folder = Location::parse(folder)?;
                files = spread(folder.as_local().is_none(), || walk(&folder, "", depth))?;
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

    pub(super) fn blobs(
        &self,
        folder: &str,
        paths: &[String],
        sink: &dyn Sink,
    ) -> Result<Vec<Blob>> {
        let blob = |path: &String| match (self, join(folder, path)) {
            (Self::Store, path) => Blob::stored(Location::parse(&path)?),
            (Self::Hub { repo, revision }, path) => {
                let mut blob =
                    Blob::stored(Hub::from_env().dataset_file(repo, revision, &path, sink)?)?;
                blob.name = format!("{HUB}{repo}/{path}");
                Ok(blob)
            }
        };
        let blobs: Vec<_> = match self {
            Self::Store => spread(folder.contains("://"), || paths.par_iter().map(blob).collect()),
            Self::Hub { .. } => {
                paths.iter().map(|path| blob(path).map(Ok)).collect::<Result<_>>()?
            }
        };
        let mut blobs = blobs.into_iter().collect::<Result<Vec<_>>>()?;
        if let Self::Store = self {
            prepared::note_shard_lengths(&mut blobs)?;
        }
        warn_of_missing_shards(&blobs, sink);
        warn_of_copies(&blobs, sink);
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

/// Whether `name` is an object in a bucket, which a user may be allowed to read but not to list.
pub(super) fn is_object(name: &str) -> Result<bool> {
    let location = (!name.starts_with("hf://")).then(|| Location::parse(name)).transpose()?;
    let remote = location.filter(|location| location.as_local().is_none());
    remote.map_or(Ok(false), |location| Ok(location.try_open()?.is_some()))
}

/// Tells a file on the hub from a folder without asking. Folders have dots too, as in `3.0.0`.
pub(super) fn has_extension(path: &str) -> bool {
    let known = ["parquet", "jsonl", "json", "csv", "tsv", "txt", "tfrecord", "gz", "zst"];
    path.rsplit_once('.').is_some_and(|(_, extension)| known.contains(&extension))
}

fn walk(folder: &Location, prefix: &str, depth: usize) -> Result<Vec<String>> {
    let entries = folder.list()?;
    if !prefix.is_empty() && is_own_output(folder.name(), &entries) {
        return Ok(Vec::new());
    }
    let shown = entries.into_par_iter().filter(|entry| !entry.name.starts_with('.'));
    let files = shown.map(|entry| match (entry.is_folder, join(prefix, &entry.name)) {
        (true, path) if depth > 1 => walk(&folder.join(&entry.name), &path, depth - 1),
        (true, _) => Ok(Vec::new()),
        (false, path) => Ok(vec![path]),
    });
    Ok(files.collect::<Result<Vec<_>>>()?.concat())
}

/// Whether tpuft wrote this folder: a cache, a build of one that may be unfinished, or a run.
fn is_own_output(name: &str, entries: &[Entry]) -> bool {
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    let is_hex = |name: &str| name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_pointer =
        |entry: &Entry| entry.name.starts_with("current-") && entry.name.ends_with(".json");
    let is_log =
        |entry: &Entry| entry.name.starts_with("events.") && entry.name.ends_with(".tpuft");
    name == "tpuft-cache"
        || entries.iter().any(is_pointer) && entries.iter().any(|entry| is_hex(&entry.name))
        || is_hex(name) && has("work")
        || entries.iter().any(is_log)
        || has("metrics.jsonl") && has("checkpoints")
}

/// Whether an editor left this file beside the real one.
fn is_backup(path: &str) -> bool {
    ["~", ".bak", ".orig", ".swp"].iter().any(|ending| path.ends_with(ending))
}

pub(super) fn is_audio(path: &str) -> bool {
    let endings = ["wav", "flac", "mp3", "ogg"];
    path.rsplit_once('.')
        .is_some_and(|(_, own)| endings.iter().any(|e| own.eq_ignore_ascii_case(e)))
}

/// Whether a file in a folder of data holds no records: it describes the data, is left over from it,
/// or is a clip that a manifest names.
pub(super) fn is_paperwork(path: &str) -> bool {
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
    known.contains(&stem)
        || is_backup(&name)
        || is_audio(&name)
        || name == "thumbs.db"
        || name.starts_with("~$")
        || name.ends_with(".crc")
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

/// Browsers and file managers call a second `a.tsv` `a (1).tsv`, `a copy.tsv` or `a - Copy.tsv`.
fn warn_of_copies(blobs: &[Blob], sink: &dyn Sink) {
    let names: BTreeSet<_> = blobs.iter().map(|blob| blob.name.as_str()).collect();
    let is_copy = |path: &&str| {
        let (folder, name) = parent(path);
        let marks = [" (", " copy", " - Copy"].into_iter();
        marks.filter_map(|mark| name.split_once(mark)).any(|(stem, rest)| {
            let ending = &rest[rest.find('.').unwrap_or(rest.len())..];
            names.contains(format!("{folder}{stem}{ending}").as_str())
        })
    };
    let copies: Vec<_> = names.iter().copied().filter(is_copy).collect();
    if !copies.is_empty() {
        sink.warn(&format!("reading both a file and what may be a copy of it: {}", listed(copies)));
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
        let is_unasked = |path: &mut String| is_backup(path) && !is_backup(pattern);
        let backups: Vec<_> = found.extract_if(.., is_unasked).collect();
        if !backups.is_empty() {
            sink.note(&format!("{name}: leaving out {}", listed(&backups)));
        }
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
