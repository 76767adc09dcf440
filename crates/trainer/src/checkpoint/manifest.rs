//! The manifest: what a checkpoint holds and where. Every later release must read what this writes.

use std::collections::BTreeMap;
use std::ops::Range;

use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tpuft_pipeline::Error;
use xxhash_rust::xxh3::xxh3_64;

use crate::runtime::tile::Region;

pub(super) const MANIFEST: &str = "manifest.json";
const FORMAT: &str = "tpuft-checkpoint";
/// Raised only when an older reader would misread the result. New fields alone do not raise it.
const VERSION: u32 = 1;

/// Where a run stands. The data order is a function of these fields, so they are its position too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// How many updates the weights have had.
    pub step: u64,
    pub seed: u64,
    /// Rows in a global batch.
    pub batch_size: usize,
    pub cache_name: String,
    pub cache_fingerprint: String,
    pub order_version: u32,
    /// The model that the run started from.
    pub model: String,
    /// The same, as `--model` named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_as_given: Option<String>,
    pub optimizer: String,
    /// The run's `config.toml` at the time.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// How these weights did on held-out data, if they were evaluated.
    pub validation: Option<Score>,
}

/// The figure by which the best checkpoint is chosen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Score {
    pub metric: String,
    pub value: f64,
    pub higher_is_better: bool,
}

impl Score {
    pub(super) fn beats(&self, other: &Self) -> bool {
        if self.higher_is_better { self.value > other.value } else { self.value < other.value }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub state: State,
    pub contents: Contents,
}

/// The tensors that one host wrote, or that all did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Contents {
    /// The size of each piece.
    pub files: BTreeMap<String, u64>,
    pub parameters: BTreeMap<String, Record>,
    pub slots: BTreeMap<String, Record>,
}

/// One tensor, as parts that cover it exactly once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub parts: Vec<Part>,
}

/// A box of a tensor, stored row-major.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Part {
    pub region: Region,
    pub file: String,
    pub bytes: Range<u64>,
    /// Hugging Face's files have none.
    pub xxh3: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

/// The checksum covers the text of `checkpoint` as it stands, so no canonical form is needed.
#[derive(Deserialize)]
struct Envelope<'a> {
    xxh3: String,
    #[serde(borrow)]
    checkpoint: &'a RawValue,
}

pub(super) enum Unreadable {
    Newer(Error),
    Damaged(String),
}

pub(super) fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

impl Manifest {
    pub(super) fn encode(&self) -> Vec<u8> {
        let body = serde_json::to_string(self).expect("a manifest has only string keys");
        let sum = checksum(body.as_bytes());
        format!(r#"{{"format":"{FORMAT}","version":{VERSION},"xxh3":"{sum}","checkpoint":{body}}}"#)
            .into_bytes()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
        let Header { format, version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if format != FORMAT || version == 0 {
            return Err(Unreadable::Damaged("it is not a checkpoint's manifest".into()));
        }
        if version > VERSION {
            let said =
                format!("has format version {version}, and this tpuft reads up to {VERSION}");
            let error = Error::new(format!("the checkpoint {said}")).with_hint("upgrade tpuft");
            return Err(Unreadable::Newer(error));
        }
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(damaged)?;
        if checksum(envelope.checkpoint.get().as_bytes()) != envelope.xxh3 {
            return Err(Unreadable::Damaged("its checksum does not match".into()));
        }
        let manifest: Self = serde_json::from_str(envelope.checkpoint.get()).map_err(damaged)?;
        manifest.contents.check().map_err(Unreadable::Damaged)?;
        Ok(manifest)
    }
}

impl Contents {
    /// Adds what another host wrote.
    pub(super) fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        for (ours, theirs) in
            [(&mut self.parameters, other.parameters), (&mut self.slots, other.slots)]
        {
            for (name, mut record) in theirs {
                let parts = std::mem::take(&mut record.parts);
                ours.entry(name).or_insert(record).parts.extend(parts);
            }
        }
    }

    /// Checks that every tensor's parts add up to it, and lie within the checkpoint's own pieces.
    pub(super) fn check(&self) -> Result<(), String> {
        if let Some(name) = self.files.keys().find(|name| name.contains('/')) {
            return Err(format!("the piece `{name}` is outside its folder"));
        }
        for (name, record) in self.parameters.iter().chain(&self.slots) {
            let bytes_in = |sizes: &mut dyn Iterator<Item = usize>| {
                sizes.fold(record.dtype.bitsize() as u64 / 8, |n, size| {
                    n.saturating_mul(size as u64)
                })
            };
            let fits = |Part { region, file, bytes, .. }: &Part| {
                region.len() == record.shape.len()
                    && region
                        .iter()
                        .zip(&record.shape)
                        .all(|(r, &n)| r.start <= r.end && r.end <= n)
                    && self.files.get(file).is_some_and(|&size| bytes.end <= size)
                    && bytes.end.checked_sub(bytes.start)
                        == Some(bytes_in(&mut region.iter().map(Range::len)))
            };
            let stored = || record.parts.iter().map(|part| part.bytes.end - part.bytes.start);
            if !record.parts.iter().all(fits)
                || stored().fold(0, u64::saturating_add)
                    != bytes_in(&mut record.shape.iter().copied())
            {
                return Err(format!("the parts of `{name}` do not add up to it"));
            }
        }
        Ok(())
    }
}
