//! The manifest: what a build holds, and where each block lies. `docs/cache-format.md` is the
//! promise that these types keep.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::audio::FrontEnd;
use crate::schema::{Feature, Objective};
use crate::store::Location;
use crate::{Error, Result};

/// The newest version of the format that this code reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;

/// The name of the manifest within a build's folder.
pub(super) const MANIFEST: &str = "manifest.json";

/// The longest row that a cache may have, in positions.
pub(super) const MAX_LENGTH: usize = 1 << 20;

/// What to do about any damage to a cache.
pub(super) const REBUILD: &str =
    "the cache is damaged: restore it, or run its `tpuft cache-tasks` again with --overwrite";

/// How the blocks of a shard are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// About two thirds of the size.
    #[default]
    Zstd,
    /// Read straight from the mapped file.
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format_version: u32,
    pub fingerprint: String,
    /// All that the fingerprint is a hash of, so that a later build can say what changed.
    pub recipe: BTreeMap<String, String>,
    /// Whether the data is a task's built-in sample.
    pub sample: bool,
    pub model: String,
    pub tokenizer: TokenizerFile,
    pub objective: Objective,
    pub features: Vec<Feature>,
    pub compression: Compression,
    pub metrics: Vec<String>,
    pub labels: Vec<String>,
    /// Present if the inputs are frames of audio.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speech: Option<Speech>,
    pub splits: Vec<SplitEntry>,
}

/// What turns audio into a model's input. Frames are stored raw, and normalised when they are read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speech {
    /// How the frames are computed.
    pub front_end: FrontEnd,
    /// The mean of each bin over the training split.
    pub mean: Vec<f32>,
    /// What to divide each bin by: its standard deviation, raised to a floor above zero.
    pub std: Vec<f32>,
}

impl Speech {
    /// Whether it can normalise frames.
    pub fn is_valid(&self) -> bool {
        [self.mean.len(), self.std.len()] == [self.front_end.bins; 2]
            && self.mean.iter().all(|mean| mean.is_finite())
            && self.std.iter().all(|&std| std.is_normal() && std > 0.0)
    }
}

/// The copy of the tokenizer that lies beside the manifest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenizerFile {
    pub file: String,
    pub checksum: Checksum,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SplitEntry {
    pub name: String,
    pub examples: u64,
    pub skipped: u64,
    /// One for each feature, in their order.
    pub statistics: Vec<Statistics>,
    /// For each column, the position of its first buffer in a record batch. With this a block is
    /// read without its file's schema, and columns that a reader does not know cost it nothing.
    pub columns: BTreeMap<String, usize>,
    /// The shapes that rows come in, each a length per feature. Text has one.
    pub buckets: Vec<Vec<usize>>,
    pub shards: Vec<ShardEntry>,
}

/// What one feature of one split holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// Real positions, without padding.
    pub tokens: u64,
    /// Examples that were shortened.
    pub truncated: u64,
    /// Positions that shortening took away.
    pub truncated_tokens: u64,
    /// Examples with a character that the tokenizer cannot spell.
    pub unknown: u64,
    /// The commonest such characters and how often each occurs, commonest first.
    pub unknown_characters: Vec<(char, u64)>,
    /// How many segments have each length.
    pub histogram: BTreeMap<u32, u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardEntry {
    pub file: String,
    pub bytes: u64,
    pub bucket: usize,
    /// Where the first block starts. The others follow with no gaps.
    pub start: u64,
    pub blocks: Vec<BlockEntry>,
}

/// Rows, bytes and checksum. An array in JSON, since a large cache has very many.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BlockEntry(pub u32, pub u32, pub Checksum);

/// XXH3-64. Hexadecimal in JSON, whose numbers many tools round to 53 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Checksum(u64);

impl Checksum {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(bytes))
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for Checksum {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Checksum {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digits = <&str>::deserialize(deserializer)?;
        u64::from_str_radix(digits, 16).map(Self).map_err(serde::de::Error::custom)
    }
}

impl Manifest {
    /// Reads the manifest of the build in `folder`, if that build was finished.
    pub(super) fn read(folder: &Location) -> Result<Option<Self>> {
        let place = folder.join(MANIFEST);
        let bytes = place.try_read()?;
        bytes.map(|bytes| Self::parse(&bytes).map_err(|error| error.at(&place))).transpose()
    }

    pub(super) fn write(&self, folder: &Location) -> Result<()> {
        folder.join(MANIFEST).put(&to_json(self))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u64,
        }
        // A newer manifest may have any shape, so its version is looked at before its faults.
        let parsed = serde_json::from_slice::<Self>(bytes);
        let version = match &parsed {
            Ok(manifest) => manifest.format_version.into(),
            Err(_) => serde_json::from_slice(bytes).map_or(0, |v: Versioned| v.format_version),
        };
        if version > FORMAT_VERSION.into() {
            return Err(Error::new(format!(
                "the cache has format version {version}, and this tpuft reads up to version \
                 {FORMAT_VERSION}"
            ))
            .with_hint("upgrade tpuft, or build the cache in another folder with this one"));
        }
        let unreadable = || Error::new("cannot read the manifest").with_hint(REBUILD);
        let manifest = parsed.map_err(|error| unreadable().with_cause(error))?;
        match manifest.fault() {
            Some(fault) => Err(unreadable().with_cause(Error::new(fault))),
            None => Ok(manifest),
        }
    }

    /// The first thing that readers rely on and that does not hold.
    fn fault(&self) -> Option<String> {
        let sound = |feature: &Feature| {
            let width = feature.shape.iter().try_fold(1_usize, |all, &dim| all.checked_mul(dim));
            [Some(feature.length), width].iter().all(|n| matches!(n, Some(1..=MAX_LENGTH)))
        };
        let names: BTreeSet<_> = self.features.iter().map(|feature| &feature.name).collect();
        if names.is_empty() || names.len() < self.features.len() || !self.features.iter().all(sound)
        {
            return Some("its features are not valid".into());
        }
        let describes_inputs =
            |speech: &Speech| speech.is_valid() && self.features[0].shape == [speech.mean.len()];
        if !self.speech.as_ref().is_none_or(describes_inputs) {
            return Some("its statistics of speech do not fit its frames".into());
        }
        if !is_file_name(&self.tokenizer.file) {
            return Some("its tokenizer is not a file of the cache".into());
        }
        let split = self.splits.iter().find(|split| !split.agrees_with(&self.features))?;
        Some(format!("the entry of split {} contradicts itself", split.name))
    }
}

impl SplitEntry {
    fn agrees_with(&self, features: &[Feature]) -> bool {
        let bucket_fits = |lengths: &Vec<usize>| {
            lengths.len() == features.len()
                && lengths.iter().zip(features).all(|(n, feature)| (1..=feature.length).contains(n))
        };
        let shard_is_whole = |shard: &ShardEntry| {
            let blocks: u64 = shard.blocks.iter().map(|block| u64::from(block.1)).sum();
            is_file_name(&shard.file)
                && shard.bucket < self.buckets.len()
                && shard.start.checked_add(blocks).is_some_and(|end| end <= shard.bytes)
                && shard.blocks.iter().all(|block| block.0 > 0)
        };
        self.statistics.len() == features.len()
            && self.columns.contains_key(super::columns::INDEX)
            && features.iter().all(|feature| self.columns.contains_key(&feature.name))
            && self.buckets.iter().all(bucket_fits)
            && self.shards.iter().all(shard_is_whole)
    }
}

/// The file, beside the manifest, that lists the records which were left out of a split.
pub(super) fn rejects_file(split: &str) -> String {
    format!("{split}-rejects.jsonl")
}

/// Whether `name` can only mean a child of the folder that it is joined to.
pub(super) fn is_file_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\\', '\0'])
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(value).expect("the cache's records have only plain keys");
    json.push(b'\n');
    json
}
