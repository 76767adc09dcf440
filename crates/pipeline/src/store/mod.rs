//! Blocking access to bytes, wherever they are kept.
//!
//! The operations are those that a bucket offers: whole objects appear at once or not at all, and
//! there is no rename and no append. Code written against them works on any backend.

pub mod hub;
mod local;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Error, Result};

/// The name of an object, or of a folder of objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location(PathBuf);

/// One child of a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The last part of its name.
    pub name: String,
    /// Whether it holds other objects.
    pub is_folder: bool,
}

impl Location {
    /// Reads a local path or a URL.
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            None => Ok(Self(text.into())),
            Some(("file", path)) => Ok(Self(path.into())),
            Some((scheme, _)) => {
                Err(Error::usage(format!("{text}: tpuft cannot open {scheme}:// locations"))
                    .with_hint("copy the files to a local folder, and name that"))
            }
        }
    }

    /// The child `name`, which may hold slashes.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// The last part of the name.
    pub fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// The path, if this is on the local disk.
    pub fn as_local(&self) -> Option<&Path> {
        Some(&self.0)
    }

    /// Opens an object for ranged reads, or gives `None` if there is none of this name.
    pub fn try_open(&self) -> Result<Option<Object>> {
        Ok(local::File::open(&self.0)?.map(|file| Object { location: self.clone(), file }))
    }

    /// Opens an object for ranged reads.
    pub fn open(&self) -> Result<Object> {
        self.try_open()?.ok_or_else(|| {
            Error::new(format!("{self}: no such file")).with_hint("check the path and its spelling")
        })
    }

    /// Reads a whole object, or gives `None` if there is none of this name.
    pub fn try_read(&self) -> Result<Option<Bytes>> {
        self.try_open()?.map(|object| object.read(0..object.size())).transpose()
    }

    /// Reads a whole object.
    pub fn read(&self) -> Result<Bytes> {
        let object = self.open()?;
        object.read(0..object.size())
    }

    /// Writes an object durably, replacing any of the same name. Readers see all of it or none.
    pub fn put(&self, bytes: &[u8]) -> Result<()> {
        self.put_all([Ok(bytes)])
    }

    /// Like [`Self::put`], for an object too large to hold in memory. If a piece fails, nothing is
    /// written.
    pub fn put_all(
        &self,
        pieces: impl IntoIterator<Item = Result<impl AsRef<[u8]>>>,
    ) -> Result<()> {
        local::write(&self.0, pieces, local::IfExists::Replace).map(drop)
    }

    /// Writes an object only if there is none of this name, and says whether it did. Of several
    /// writers that race, exactly one gets `true`.
    pub fn create(&self, bytes: &[u8]) -> Result<bool> {
        local::write(&self.0, [Ok(bytes)], local::IfExists::Keep)
    }

    /// The children of a folder, sorted by name. A missing folder has none.
    pub fn list(&self) -> Result<Vec<Entry>> {
        local::list(&self.0)
    }

    /// Frees what killed writers left behind in a folder. A write that is under way there fails.
    pub fn sweep(&self) -> Result<()> {
        local::sweep(&self.0)
    }

    /// Deletes an object, or a folder with all that it holds. Deleting nothing succeeds.
    pub fn delete(&self) -> Result<()> {
        local::delete(&self.0)
    }
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

/// An open object. Any number of threads may read it at once.
#[derive(Debug)]
pub struct Object {
    location: Location,
    file: local::File,
}

impl Object {
    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its length in bytes when it was opened.
    pub fn size(&self) -> u64 {
        self.file.size()
    }

    /// Copies a range into memory.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        self.file.read(range).map_err(|error| error.at(&self.location))
    }

    /// Gives a range without copying it, where the backend can. The pages are released when the
    /// result is dropped.
    ///
    /// Use it only on objects that are never rewritten in place, such as shards and weights: a
    /// mapped file that shrinks kills the process.
    pub fn map(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        self.file.map(range).map_err(|error| error.at(&self.location))
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.start <= range.end && range.end <= self.size() {
            return Ok(());
        }
        let (place, size) = (&self.location, self.size());
        Err(Error::new(format!("{place}: wanted bytes {range:?}, but the file has {size}"))
            .with_hint("the file is cut short or damaged; restore it or make it again"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_round_trip_and_only_the_first_create_wins() {
        let folder = tempfile::tempdir().unwrap();
        let root = Location::parse(&format!("file://{}", folder.path().display())).unwrap();
        let object = root.join("a/b.bin");
        assert_eq!(object.try_read().unwrap(), None);
        assert!(object.create(b"first").unwrap());
        assert!(!object.create(b"second").unwrap());
        assert_eq!(object.open().unwrap().map(1..4).unwrap(), "irs");
        object.put(b"third").unwrap();
        assert_eq!(object.read().unwrap(), "third");
        let names: Vec<_> = root.join("a").list().unwrap().into_iter().map(|e| e.name).collect();
        assert_eq!(names, ["b.bin"]);
        root.join("a").delete().unwrap();
        assert_eq!(root.list().unwrap(), []);
    }

    #[test]
    fn a_range_past_the_end_names_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let object = Location::from(folder.path()).join("short.bin");
        object.put(b"abc").unwrap();
        let error = object.open().unwrap().map(2..9).unwrap_err().to_string();
        assert!(error.contains("short.bin") && error.contains("has 3"), "{error}");
    }
}
