//! Blocking access to bytes, on disk or in a bucket.
//!
//! The operations are those that a bucket offers: whole objects appear at once or not at all, and
//! there is no rename and no append. Code written against them works on any backend. In a bucket
//! each call costs a round trip or more, and is retried for as long as that may help.

pub mod hub;
mod local;
mod many;
mod object;
mod remote;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

pub use self::many::{AT_ONCE, concurrently};
use self::object::Backing;
pub use self::object::Object;
use self::remote::{Opened, Reader, Url};
use crate::progress::{Silent, Sink};
use crate::{Error, Result};

/// How often bytes are fetched from a bucket before a failed checksum is believed.
const READS: u32 = 5;

static SINK: OnceLock<Arc<dyn Sink>> = OnceLock::new();

/// Says where retries and advice about buckets go, for the whole process. The first call counts.
pub fn report_to(sink: Arc<dyn Sink>) {
    let _ = SINK.set(sink);
}

pub(crate) fn sink() -> &'static dyn Sink {
    SINK.get().map_or(&Silent, |sink| &**sink)
}

/// The name of an object, or of a folder of objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location(Place);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place {
    Local(PathBuf),
    Remote(Url),
}

/// One child of a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The last part of its name.
    pub name: String,
    /// Whether it holds other objects.
    pub is_folder: bool,
    /// The bytes that it takes, where the listing says so: for an object in a bucket.
    pub size: Option<u64>,
}

/// An operation that a bucket allows or denies apart from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// Listing a folder.
    List,
    /// Reading an object.
    Get,
    /// Writing a new object.
    Create,
    /// Deleting an object, or replacing it.
    Delete,
}

impl Permission {
    /// What finding and reading objects takes.
    pub const READ: &[Self] = &[Self::List, Self::Get];
    /// What keeping a folder of one's own takes.
    pub const ALL: &[Self] = &[Self::List, Self::Get, Self::Create, Self::Delete];

    fn verb(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Get => "get",
            Self::Create => "create",
            Self::Delete => "delete",
        }
    }
}

impl Location {
    /// Reads a local path, or a `gs://`, `s3://` or `file://` URL.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(match text.split_once("://") {
            None => Place::Local(text.into()),
            Some(("file", path)) => Place::Local(path.into()),
            Some((scheme, rest)) => {
                Place::Remote(Url::parse(scheme, rest).map_err(|e| e.at(text))?)
            }
        }))
    }

    /// The child `name`, which may hold slashes.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        Self(match &self.0 {
            Place::Local(path) => Place::Local(path.join(name)),
            Place::Remote(url) => Place::Remote(url.join(name)),
        })
    }

    /// The folder that this is in. A root is its own parent.
    #[must_use]
    pub fn parent(&self) -> Self {
        match &self.0 {
            Place::Local(path) => path.parent().unwrap_or(path).into(),
            Place::Remote(_) => self.join(".."),
        }
    }

    /// The last part of the name.
    pub fn name(&self) -> &str {
        match &self.0 {
            Place::Local(path) => path.file_name().and_then(|n| n.to_str()).unwrap_or_default(),
            Place::Remote(url) => url.name(),
        }
    }

    /// The path, if this is on the local disk.
    pub fn as_local(&self) -> Option<&Path> {
        match &self.0 {
            Place::Local(path) => Some(path),
            Place::Remote(_) => None,
        }
    }

    /// Before long work in a folder of a bucket: fails, naming the permission and the folder, unless
    /// each of `needs` is granted, and warns if the bucket is in another region than this machine.
    /// It takes a request per permission, and does nothing on disk.
    pub fn check(&self, needs: &[Permission]) -> Result<()> {
        match &self.0 {
            Place::Local(_) => Ok(()),
            Place::Remote(url) => remote::check(url, needs),
        }
    }

    /// Opens an object for ranged reads, or gives `None` if there is none of this name.
    pub fn try_open(&self) -> Result<Option<Object>> {
        let backing = match &self.0 {
            Place::Local(path) => local::File::open(path)?.map(|file| Backing::File(file.into())),
            Place::Remote(url) => remote::open(url)?.map(|opened| match opened {
                Opened::Reader(reader) => Backing::Remote(reader),
                Opened::Copy(file) => Backing::File(file),
            }),
        };
        Ok(backing.map(|backing| Object::new(self, backing)))
    }

    /// Opens an object for ranged reads.
    pub fn open(&self) -> Result<Object> {
        self.try_open()?.ok_or_else(|| missing(self))
    }

    /// Opens an object that tpuft wrote, and that must have `size` bytes. In a bucket this makes no
    /// request, and it is the first read that fails if the object is missing or of another size.
    pub fn open_sized(&self, size: u64) -> Result<Object> {
        let object = match &self.0 {
            Place::Local(_) => self.open()?,
            Place::Remote(url) => Object::new(self, Backing::Remote(Reader::sized(url, size))),
        };
        if object.size() == size { Ok(object) } else { Err(wrong_size(self, object.size(), size)) }
    }

    /// Reads a whole object, or gives `None` if there is none of this name. What comes from a
    /// bucket is held against the checksum that the bucket keeps.
    pub fn try_read(&self) -> Result<Option<Bytes>> {
        match &self.0 {
            Place::Local(_) => self.try_open()?.map(|file| file.read(0..file.size())).transpose(),
            Place::Remote(url) => remote::read(url),
        }
    }

    /// Reads a whole object.
    pub fn read(&self) -> Result<Bytes> {
        self.try_read()?.ok_or_else(|| missing(self))
    }

    /// Writes an object durably, replacing any of the same name. Readers see all of it or none.
    /// GCS takes one write a second to a name; faster ones wait.
    pub fn put(&self, bytes: &[u8]) -> Result<()> {
        self.put_all([Ok(bytes)])
    }

    /// Like [`Self::put`], for an object too large to hold in memory: at most 80 MiB of it are held
    /// at once. If a piece fails, nothing is written.
    pub fn put_all(
        &self,
        pieces: impl IntoIterator<Item = Result<impl AsRef<[u8]>>>,
    ) -> Result<()> {
        match &self.0 {
            Place::Local(path) => local::write(path, pieces, local::IfExists::Replace).map(drop),
            Place::Remote(url) => remote::put(url, pieces),
        }
    }

    /// Writes an object only if there is none of this name, and says whether it did. Of several
    /// writers that race with different bytes, exactly one gets `true`.
    pub fn create(&self, bytes: &[u8]) -> Result<bool> {
        match &self.0 {
            Place::Local(path) => local::write(path, [Ok(bytes)], local::IfExists::Keep),
            Place::Remote(url) => remote::create(url, bytes),
        }
    }

    /// The children of a folder, sorted by name. A missing folder has none.
    pub fn list(&self) -> Result<Vec<Entry>> {
        match &self.0 {
            Place::Local(path) => local::list(path),
            Place::Remote(url) => remote::list(url),
        }
    }

    /// Frees what killed writers left behind in a folder on disk. A write that is under way there
    /// fails. In a bucket, that is the job of a lifecycle rule.
    pub fn sweep(&self) -> Result<()> {
        self.as_local().map_or(Ok(()), local::sweep)
    }

    /// Deletes an object, or a folder with all that it holds. Deleting nothing succeeds.
    pub fn delete(&self) -> Result<()> {
        match &self.0 {
            Place::Local(path) => local::delete(path),
            Place::Remote(url) => remote::delete(url),
        }
    }
}

fn missing(place: &impl fmt::Display) -> Error {
    Error::new(format!("{place}: no such file")).with_hint("check the path and its spelling")
}

fn wrong_size(place: &impl fmt::Display, found: u64, expected: u64) -> Error {
    Error::new(format!("{place}: expected {expected} bytes, but the file has {found}"))
        .with_hint("the file is cut short or damaged; restore it or make it again")
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self(Place::Local(path))
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Local(path) => path.display().fmt(f),
            Place::Remote(url) => url.fmt(f),
        }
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
