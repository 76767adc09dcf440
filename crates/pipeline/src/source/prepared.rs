//! Folders that other tools prepared, and the metadata that says what must be in them.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::find::{Files, join, parent, shard_of};
use super::{Blob, listed, spread};
use crate::progress::Sink;
use crate::store::Location;
use crate::{Error, Result};

const TFDS_INFO: &str = "dataset_info.json";
const MAX_METADATA_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tfds {
    name: String,
    file_format: Option<String>,
    splits: Vec<TfdsSplit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TfdsSplit {
    name: String,
    filepath_template: Option<String>,
    #[serde(default)]
    shard_lengths: Vec<Count>,
}

/// Protobuf's JSON writes 64-bit numbers as strings.
#[derive(Deserialize)]
#[serde(untagged)]
enum Count {
    Number(u64),
    Text(String),
}

fn read<T: DeserializeOwned>(path: &str) -> Result<Option<T>> {
    let Some(object) = Location::parse(path)?.try_open()? else { return Ok(None) };
    let bytes = object.read(0..object.size().min(MAX_METADATA_BYTES))?;
    serde_json::from_slice(&bytes).map(Some).map_err(|error| {
        Error::new(format!("{path}: damaged metadata"))
            .with_cause(error)
            .with_hint("copy or prepare the folder again")
    })
}

impl Tfds {
    /// Hugging Face's `datasets` writes a file of the same name, whose splits are no list.
    fn read(folder: &str) -> Result<Option<Self>> {
        let path = join(folder, TFDS_INFO);
        match read::<serde_json::Value>(&path)? {
            Some(info) if info["splits"].is_array() => read(&path),
            _ => Ok(None),
        }
    }

    /// The name of each shard of a split, and the number of records in it.
    fn shards<'a>(
        &'a self,
        split: &'a TfdsSplit,
    ) -> impl Iterator<Item = (String, Option<u64>)> + 'a {
        let total = split.shard_lengths.len();
        let format = self.file_format.as_deref().unwrap_or("tfrecord");
        let template = split.filepath_template.as_deref();
        let template = template
            .unwrap_or("{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}")
            .replace("{DATASET}", &self.name)
            .replace("{SPLIT}", &split.name)
            .replace("{FILEFORMAT}", format)
            .replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
            .replace("{NUM_SHARDS}", &format!("{total:05}"));
        split.shard_lengths.iter().enumerate().map(move |(index, count)| {
            let count = match count {
                Count::Number(count) => Some(*count),
                Count::Text(count) => count.parse().ok(),
            };
            let name = template.replace("{SHARD_INDEX}", &format!("{index:05}"));
            (name, count.filter(|_| format == "tfrecord"))
        })
    }
}

/// Gives shards that were named one by one the lengths that TFDS recorded beside them.
pub(super) fn note_shard_lengths(blobs: &mut [Blob]) -> Result<()> {
    let mut folders = HashMap::<String, HashMap<_, _>>::new();
    for blob in blobs.iter_mut().filter(|blob| blob.name.contains("tfrecord")) {
        let (folder, name) = parent(&blob.name);
        if !folders.contains_key(folder) {
            let info = Tfds::read(folder)?;
            let shards =
                info.iter().flat_map(|info| info.splits.iter().flat_map(|s| info.shards(s)));
            folders.insert(folder.into(), shards.collect());
        }
        blob.records = folders[folder].get(name).copied().flatten();
    }
    Ok(())
}

/// The split that a seqio cache's `info.SPLIT.json` describes.
fn seqio_split(path: &str) -> Option<&str> {
    parent(path).1.strip_prefix("info.")?.strip_suffix(".json")
}

pub(super) fn is_metadata(path: &str) -> bool {
    parent(path).1 == TFDS_INFO || seqio_split(path).is_some()
}

/// The splits of the prepared data set among `files`, which are paths under `root`.
pub(super) fn splits(root: &str, files: &[String], sink: &dyn Sink) -> Result<Option<Vec<Files>>> {
    let mut folders: Vec<_> =
        files.iter().filter(|p| is_metadata(p)).map(|p| parent(p).0).collect();
    folders.dedup();
    let inner = match folders[..] {
        [] => return Ok(None),
        [only] => only,
        _ if folders.contains(&"") => "",
        _ => {
            return Err(Error::new(format!(
                "{root}: holds several data sets: {}",
                listed(folders)
            ))
            .with_hint("name the folder of one of them"));
        }
    };
    let folder = join(root, inner);
    let names: Vec<_> = files.iter().filter_map(|path| path.strip_prefix(inner)).collect();
    match Tfds::read(&folder)? {
        Some(info) => tfds(&folder, &info, sink).map(Some),
        None if names.iter().any(|name| seqio_split(name).is_some()) => {
            seqio(&folder, &names, sink).map(Some)
        }
        None => Ok(None),
    }
}

fn shard(folder: &str, name: &str, metadata: &str) -> Result<Blob> {
    let location = Location::parse(&join(folder, name))?;
    if location.try_open()?.is_none() {
        return Err(Error::new(format!(
            "{location}: missing, though {metadata} counts this shard"
        ))
        .with_hint("copy or prepare the folder again"));
    }
    Blob::stored(location)
}

/// The shards of these names, each with the number of records that it must have.
fn shards(folder: &str, names: Vec<(String, Option<u64>)>, metadata: &str) -> Result<Vec<Blob>> {
    let open = |(name, records): (String, _)| {
        let mut blob = shard(folder, &name, metadata)?;
        blob.records = records;
        Ok(blob)
    };
    let blobs: Vec<_> =
        spread(folder.contains("://"), || names.into_par_iter().map(open).collect());
    blobs.into_iter().collect()
}

fn tfds(folder: &str, info: &Tfds, sink: &dyn Sink) -> Result<Vec<Files>> {
    // Test sets seldom have answers.
    let (tests, kept): (Vec<_>, Vec<_>) =
        info.splits.iter().partition(|s| s.name.starts_with("test"));
    let left = listed(tests.iter().map(|split| &split.name));
    let left = if tests.is_empty() { left } else { format!(", leaving out {left}") };
    sink.note(&format!("{folder}: the TFDS data set `{}`{left}", info.name));
    let files = |split: &TfdsSplit| {
        let name = super::find::split_name(split.name.trim_end_matches("_matched"));
        Ok(Files::new(name, shards(folder, info.shards(split).collect(), TFDS_INFO)?))
    };
    kept.into_iter().map(files).collect()
}

fn seqio(folder: &str, names: &[&str], sink: &dyn Sink) -> Result<Vec<Files>> {
    #[derive(Deserialize)]
    struct Info {
        num_shards: usize,
    }
    #[derive(Deserialize)]
    struct Stats {
        examples: Option<u64>,
    }
    if !names.contains(&"COMPLETED") {
        return Err(Error::new(format!("{folder}: a seqio cache without its COMPLETED file"))
            .with_hint("its build did not finish; run it again"));
    }
    sink.note(&format!("{folder}: a seqio cache, whose ids are taken as they are"));
    let files = |split: &str| {
        let metadata = format!("info.{split}.json");
        let total = read::<Info>(&join(folder, &metadata))?.map_or(0, |info| info.num_shards);
        let prefix = format!("{split}.tfrecord");
        // The names come from the count, so that a missing shard is named.
        let found = names.iter().filter_map(|name| shard_of(name)).find(|(p, ..)| *p == prefix);
        let suffix = found.map_or("", |(.., suffix)| suffix);
        let name = |index| (format!("{prefix}-{index:05}-of-{total:05}{suffix}"), None);
        // One more than the folder has files is enough to reach a missing one.
        let expected = (0..total).take(names.len() + 1).map(name).collect();
        let files = Files::new(split, shards(folder, expected, &metadata)?);
        let stats = read::<Stats>(&join(folder, &format!("stats.{split}.json")))?;
        Ok(Files { seqio: true, records: stats.and_then(|stats| stats.examples), ..files })
    };
    names
        .iter()
        .filter(|name| !name.contains('/'))
        .filter_map(|name| seqio_split(name))
        .map(files)
        .collect()
}
