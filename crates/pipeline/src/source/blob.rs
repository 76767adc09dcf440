//! The raw bytes of one input file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::remote::Remote;
use crate::store::Location;
use crate::{Error, Result};

/// How much a stream reads at a time from a disk.
const READ_BYTES: u64 = 128 << 10;

/// A file, or bytes that stand for one. It holds no descriptor, since a split may have more files
/// than a process may keep open.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Saved", try_from = "Saved")]
pub(crate) struct Blob {
    /// What messages call it.
    pub name: String,
    pub size: u64,
    /// How many records the metadata beside it promises.
    pub records: Option<u64>,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Local(Location),
    Remote(Arc<Remote>),
    Memory(Bytes),
}

pub(super) fn changed(location: &Location) -> Error {
    Error::new(format!("{location}: changed while it was being read"))
        .with_hint("wait until the file is complete, and run the command again")
}

impl Blob {
    pub(crate) fn stored(location: Location) -> Result<Self> {
        let object = location.open()?;
        let (name, size) = (location.to_string(), object.size());
        let content = match location.as_local() {
            Some(_) => Content::Local(location),
            None => Content::Remote(Arc::new(Remote::new(object))),
        };
        Ok(Self { name, size, records: None, content })
    }

    pub(crate) fn memory(name: &str, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let size = bytes.len() as u64;
        Self { name: name.into(), size, records: None, content: Content::Memory(bytes) }
    }

    /// Where it is, unless it is in memory.
    pub(crate) fn location(&self) -> Option<&Location> {
        match &self.content {
            Content::Local(location) => Some(location),
            Content::Remote(remote) => Some(&remote.location),
            Content::Memory(_) => None,
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote().is_some()
    }

    pub(super) fn remote(&self) -> Option<&Remote> {
        if let Content::Remote(remote) = &self.content { Some(remote) } else { None }
    }

    /// Reads as much of `range` as lies within the file.
    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let range = range.start.min(self.size)..range.end.min(self.size);
        match &self.content {
            Content::Memory(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Content::Remote(remote) => remote.read(range),
            Content::Local(location) => match location.open()? {
                object if object.size() == self.size => object.read(range),
                _ => Err(changed(location)),
            },
        }
    }

    /// Reads a convenient amount from an offset within the file.
    pub(super) fn read_from(&self, offset: u64) -> Result<Bytes> {
        match self.remote() {
            Some(remote) => remote.read_from(offset),
            None => self.read(offset..offset + READ_BYTES),
        }
    }
}

/// A blob as another process can find it, from any working folder.
#[derive(Serialize, Deserialize)]
struct Saved {
    name: String,
    size: u64,
    records: Option<u64>,
    content: SavedContent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SavedContent {
    Local(std::path::PathBuf),
    Remote { url: String, version: Option<String>, checksums: Vec<Option<u32>> },
    Memory(Vec<u8>),
}

impl From<Blob> for Saved {
    fn from(Blob { name, size, records, content }: Blob) -> Self {
        let content = match content {
            Content::Local(location) => {
                let path = location.as_local().expect("it was checked to be local");
                SavedContent::Local(std::path::absolute(path).unwrap_or_else(|_| path.into()))
            }
            Content::Remote(remote) => SavedContent::Remote {
                url: remote.location.to_string(),
                version: remote.version.clone(),
                checksums: remote.checksums(),
            },
            Content::Memory(bytes) => SavedContent::Memory(bytes.into()),
        };
        Self { name, size, records, content }
    }
}

impl TryFrom<Saved> for Blob {
    type Error = Error;

    fn try_from(Saved { name, size, records, content }: Saved) -> Result<Self> {
        let content = match content {
            SavedContent::Local(path) => Content::Local(path.into()),
            SavedContent::Remote { url, version, checksums } => {
                let remote = Remote::unopened(Location::parse(&url)?, size, version);
                remote.expect(&checksums);
                Content::Remote(Arc::new(remote))
            }
            SavedContent::Memory(bytes) => return Ok(Self::memory(&name, bytes)),
        };
        Ok(Self { name, size, records, content })
    }
}
