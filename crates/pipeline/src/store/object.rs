//! Ranged reads of one object.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{Location, READS, local, remote};
use crate::{Error, Result};

/// An open object. Any number of threads may read it at once.
///
/// In a bucket, all reads are of one version of the object: if it changes, they fail.
#[derive(Debug)]
pub struct Object {
    location: Location,
    backing: Backing,
}

#[derive(Debug)]
pub(super) enum Backing {
    File(Arc<local::File>),
    Remote(remote::Reader),
}

impl Object {
    pub(super) fn new(location: &Location, backing: Backing) -> Self {
        Self { location: location.clone(), backing }
    }

    /// Where it is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its length in bytes when it was opened.
    pub fn size(&self) -> u64 {
        match &self.backing {
            Backing::File(file) => file.size(),
            Backing::Remote(reader) => reader.size(),
        }
    }

    /// In a bucket, once a request has been made, a tag that changes whenever the content does.
    pub fn version(&self) -> Option<&str> {
        match &self.backing {
            Backing::File(_) => None,
            Backing::Remote(reader) => reader.tag(),
        }
    }

    /// In GCS, once a request has been made, the CRC-32C of the whole object.
    pub fn crc32c(&self) -> Option<u32> {
        match &self.backing {
            Backing::File(_) => None,
            Backing::Remote(reader) => reader.crc32c(),
        }
    }

    /// Copies a range into memory. In a bucket that takes a request per 8 MiB, eight at a time.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        match &self.backing {
            Backing::File(file) => file.read(range).map_err(|error| error.at(&self.location)),
            Backing::Remote(reader) => reader.read(range),
        }
    }

    /// Gives a range without copying it, where the backend can. The pages are released when the
    /// result is dropped.
    ///
    /// Use it only on objects that are never rewritten in place, such as shards and weights: a
    /// mapped file that shrinks kills the process.
    pub fn map(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        match &self.backing {
            Backing::File(file) => file.map(range).map_err(|error| error.at(&self.location)),
            Backing::Remote(reader) => reader.read(range),
        }
    }

    /// Maps a range and hands it to `verify`. Bytes from a bucket that it rejects may have been
    /// damaged on the way, so they are fetched a few times more, with a warning.
    pub fn map_verified<T>(
        &self,
        range: Range<u64>,
        mut verify: impl FnMut(Bytes) -> Result<T>,
    ) -> Result<T> {
        let mut reads = if matches!(self.backing, Backing::Remote(_)) { READS } else { 1 };
        loop {
            reads -= 1;
            match verify(self.map(range.clone())?) {
                Err(error) if reads > 0 => remote::announce(&format!("{error}; retrying the read")),
                outcome => return outcome,
            }
        }
    }

    /// The same bytes on this machine. An object in a bucket is downloaded to a temporary file and
    /// held against the bucket's checksum, which no range by itself can be.
    pub fn into_local(self) -> Result<Self> {
        let Backing::Remote(reader) = &self.backing else { return Ok(self) };
        Ok(Self { backing: Backing::File(reader.copy()?.into()), ..self })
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
