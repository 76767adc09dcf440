//! What a build keeps between its passes, and a later build resumes from.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sealed;
use crate::store::{Location, Object};
use crate::{Error, Result};

/// How many requests wait on a bucket at once.
const LANES: usize = 16;

/// How often bytes that fail their checksum are read, before they count as damaged where they lie.
const READS: usize = 6;

/// A folder of intermediate objects, of which the first few may be held in memory.
pub(super) struct Work {
    folder: Location,
    held: Mutex<Held>,
}

struct Held {
    objects: HashMap<String, Bytes>,
    budget: usize,
}

/// An intermediate object, open for reading.
pub(super) enum Kept {
    Held(Bytes),
    Stored(Object),
}

impl Work {
    /// Up to `budget` bytes stay in memory. Workers in separate processes need a budget of zero.
    pub(super) fn new(folder: Location, budget: usize) -> Self {
        Self { folder, held: Mutex::new(Held { objects: HashMap::new(), budget }) }
    }

    pub(super) fn location(&self, name: &str) -> Location {
        self.folder.join(name)
    }

    /// How many threads it pays to read with.
    pub(super) fn lanes(&self) -> usize {
        if self.folder.as_local().is_some() { 1 } else { LANES }
    }

    /// Stores a value for other processes.
    pub(super) fn save(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.location(name).put(&sealed::seal(value))
    }

    /// What [`Self::save`] stored. A damaged value is as good as none.
    pub(super) fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.location(name).try_read()?.and_then(|bytes| sealed::open(&bytes)))
    }

    pub(super) fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(rest) = held.budget.checked_sub(bytes.len()) {
            held.budget = rest;
            held.objects.insert(name.into(), bytes.into());
            return Ok(());
        }
        drop(held);
        self.location(name).put(&bytes)
    }

    pub(super) fn try_open(&self, name: &str) -> Result<Option<Kept>> {
        let held =
            self.held.lock().unwrap_or_else(PoisonError::into_inner).objects.get(name).cloned();
        match held {
            Some(bytes) => Ok(Some(Kept::Held(bytes))),
            None => Ok(self.location(name).try_open()?.map(Kept::Stored)),
        }
    }

    pub(super) fn open(&self, name: &str) -> Result<Kept> {
        self.try_open(name)?.ok_or_else(|| {
            Error::new(format!("{}: the file was deleted during the build", self.location(name)))
                .with_hint("run the command again, and prune only when no build is running")
        })
    }
}

impl Kept {
    /// Repeats `read` until it finds the bytes sound, since nothing else checks a ranged read of a
    /// bucket. Gives `None` if they never are.
    pub(super) fn checked<T>(
        &self,
        read: impl Fn(&Self) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        (0..READS).find_map(|_| read(self).transpose()).transpose()
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Self::Held(bytes) => bytes.len(),
            Self::Stored(object) => object.size() as usize,
        }
    }

    pub(super) fn read(&self, range: Range<usize>) -> Result<Bytes> {
        match self {
            Self::Held(bytes) => Ok(bytes.slice(range)),
            Self::Stored(object) => object.read(range.start as u64..range.end as u64),
        }
    }
}
