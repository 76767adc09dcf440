//! Reading an object: in bounded ranges, several at once, and all of one version.

use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use md5::{Digest, Md5};
use object_store::{GetOptions, GetRange};

use super::client::Bucket;
use super::transport::{Crc32c, Fault};
use super::url::Url;
use super::{announce, path, present};
use crate::progress::Unit;
use crate::store::{Permission, READS, local, sink};
use crate::{Error, Result};

/// The most that one request asks for, and so the most that a failure costs.
pub(super) const CHUNK: u64 = 8 << 20;
const CHUNKS_AT_ONCE: usize = 8;

/// An object, or a local copy of one that has no ranges.
pub(in crate::store) enum Opened {
    Reader(Reader),
    Copy(Arc<local::File>),
}

#[derive(Debug)]
pub(in crate::store) struct Reader {
    url: Url,
    size: u64,
    /// The version that was seen first. Every later answer must be of the same one.
    version: OnceLock<Version>,
}

/// Told by content rather than by generation, so that writing the same bytes again, as a worker
/// that runs twice does, disturbs no reader.
#[derive(Clone, Debug, PartialEq)]
struct Version {
    size: u64,
    tag: Option<String>,
    crc32c: Option<u32>,
}

enum Answer {
    Bytes(Version, Bytes),
    Gzipped { tag: Option<String> },
}

pub(in crate::store) fn open(url: &Url) -> Result<Option<Opened>> {
    // The answer to a HEAD has no body, and would not tell a missing bucket from a missing object.
    Ok(start(url, 1)?.map(|(opened, _)| opened))
}

/// Reads a whole object, with one request if it is small.
pub(in crate::store) fn read(url: &Url) -> Result<Option<Bytes>> {
    let whole = |(opened, head)| match opened {
        Opened::Reader(reader) => reader.whole(head),
        Opened::Copy(file) => file.read(0..file.size()).map_err(|error| error.at(url)),
    };
    start(url, CHUNK)?.map(whole).transpose()
}

/// Opens an object by asking for its first `length` bytes.
fn start(url: &Url, length: u64) -> Result<Option<(Opened, Bytes)>> {
    let bucket = Bucket::of(url)?;
    if url.key.is_empty() {
        return Ok(None);
    }
    Ok(match bucket.runtime.block_on(bucket.fetch(url, 0..length))? {
        None => None,
        Some(Answer::Bytes(version, head)) => {
            let reader = Reader { url: url.clone(), size: version.size, version: version.into() };
            Some((Opened::Reader(reader), head))
        }
        Some(Answer::Gzipped { tag }) => {
            Some((Opened::Copy(bucket.unzipped(url, tag)?), Bytes::new()))
        }
    })
}

impl Reader {
    pub(in crate::store) fn sized(url: &Url, size: u64) -> Self {
        Self { url: url.clone(), size, version: OnceLock::new() }
    }

    pub(in crate::store) fn size(&self) -> u64 {
        self.size
    }

    pub(in crate::store) fn tag(&self) -> Option<&str> {
        self.version.get()?.tag.as_deref()
    }

    pub(in crate::store) fn crc32c(&self) -> Option<u32> {
        self.version.get()?.crc32c
    }

    pub(in crate::store) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range == (0..self.size) { self.whole(Bytes::new()) } else { self.extend(&[], range) }
    }

    /// Reads what follows `head`, and checks the whole.
    fn whole(&self, head: Bytes) -> Result<Bytes> {
        let rest = head.len() as u64..self.size;
        let first = if rest.is_empty() { head } else { self.extend(&head, rest)? };
        self.checked(first, || self.extend(&[], 0..self.size), |bytes| Ok(bytes.clone()))
    }

    /// Downloads all of it to a file without a name, and checks that.
    pub(in crate::store) fn copy(&self) -> Result<local::File> {
        let disk = |cause| {
            Error::new(format!("cannot keep a temporary copy of {}", self.url))
                .with_cause(cause)
                .with_hint("set TMPDIR to a folder with more free space")
        };
        let download = || {
            let bar =
                sink().bar(&format!("downloading {}", self.url), Unit::Bytes, Some(self.size));
            let mut file = tempfile::tempfile().map_err(disk)?;
            self.each_chunk(0..self.size, |chunk| {
                bar.advance(chunk.len() as u64);
                file.write_all(chunk).map_err(disk)
            })?;
            local::File::new(file).map_err(disk)
        };
        self.checked(download()?, download, |file| file.map(0..self.size))
    }

    /// Holds a copy of the whole object against the checksum that the bucket keeps, and gets
    /// another while they differ.
    fn checked<T>(
        &self,
        mut copy: T,
        another: impl Fn() -> Result<T>,
        bytes: impl Fn(&T) -> Result<Bytes>,
    ) -> Result<T> {
        let Some(version) = self.version.get() else { return Ok(copy) };
        for _ in 1..READS {
            if version.matches(&bytes(&copy)?) {
                return Ok(copy);
            }
            let next = another()?;
            // The tag of an encrypted object looks like an MD5 and is none.
            if version.crc32c.is_none() && bytes(&next)? == bytes(&copy)? {
                return Ok(copy);
            }
            announce(&format!("{}: the bytes arrived damaged; retrying", self.url));
            copy = next;
        }
        version.matches(&bytes(&copy)?).then_some(copy).ok_or_else(|| {
            Error::new(format!("{}: the bytes failed their checksum {READS} times", self.url))
                .with_hint("check the network, and any proxy between this machine and the bucket")
        })
    }

    /// `head`, followed by the bytes in `range`.
    fn extend(&self, head: &[u8], range: Range<u64>) -> Result<Bytes> {
        let length = range.end - range.start;
        if head.is_empty() && (1..=CHUNK).contains(&length) {
            let bucket = Bucket::of(&self.url)?;
            return bucket.runtime.block_on(self.chunk(bucket, range));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(head.len() + length as usize).map_err(|cause| {
            Error::new(format!("{}: cannot hold {length} bytes", self.url)).with_cause(cause)
        })?;
        bytes.extend_from_slice(head);
        self.each_chunk(range, |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(bytes.into())
    }

    fn each_chunk(
        &self,
        range: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let bucket = Bucket::of(&self.url)?;
        let starts = stream::iter(range.clone().step_by(CHUNK as usize));
        let chunks = starts.map(|start| self.chunk(bucket, start..range.end.min(start + CHUNK)));
        let chunks = chunks.buffered(CHUNKS_AT_ONCE);
        bucket.runtime.block_on(chunks.try_for_each(|chunk| future::ready(take(&chunk))))
    }

    async fn chunk(&self, bucket: &Bucket, range: Range<u64>) -> Result<Bytes> {
        let (url, size) = (&self.url, self.size);
        let is_first = self.version.get().is_none();
        let changed = |how| {
            Error::new(format!("{url}: the object was {how} while tpuft read it"))
                .with_hint("make sure that nothing changes it, and run the command again")
        };
        match bucket.fetch(url, range).await? {
            None if is_first => Err(crate::store::missing(url)),
            None => Err(changed("deleted")),
            Some(Answer::Bytes(version, _)) if is_first && version.size != size => {
                Err(crate::store::wrong_size(url, version.size, size))
            }
            Some(Answer::Bytes(version, bytes)) => {
                let first = self.version.get_or_init(|| version.clone());
                first.is_same(&version).then_some(bytes).ok_or_else(|| changed("changed"))
            }
            Some(Answer::Gzipped { .. }) => {
                Err(Error::new(format!("{url} is stored with Content-Encoding: gzip"))
                    .with_hint("upload it again without compression, so that it has ranges"))
            }
        }
    }
}

impl Version {
    fn is_same(&self, other: &Self) -> bool {
        let crcs = self.crc32c.zip(other.crc32c);
        self.size == other.size && crcs.map_or(self.tag == other.tag, |(a, b)| a == b)
    }

    /// Whether these are the object's bytes, as far as the bucket gives a way to tell.
    fn matches(&self, bytes: &[u8]) -> bool {
        if let Some(crc) = self.crc32c {
            return crc32c::crc32c(bytes) == crc;
        }
        let tag = self.tag.as_deref().unwrap_or_default().trim_matches('"');
        match u128::from_str_radix(tag, 16) {
            Ok(md5) if tag.len() == 32 => Md5::digest(bytes)[..] == md5.to_be_bytes(),
            _ => true,
        }
    }
}

impl Bucket {
    /// One range, which may reach past the end, or `None` if there is no such object.
    async fn fetch(&self, url: &Url, range: Range<u64>) -> Result<Option<Answer>> {
        let get = async |range: Option<GetRange>| -> Result<Answer, Fault> {
            let options = GetOptions { range, ..GetOptions::new() };
            let got = self.store.get_opts(&path(url)?, options).await?;
            let crc32c = got.extensions.get::<Crc32c>().map(|crc| crc.0);
            let version = Version { size: got.meta.size, tag: got.meta.e_tag.clone(), crc32c };
            let expected = got.range.end - got.range.start;
            match got.bytes().await? {
                bytes if bytes.len() as u64 == expected => Ok(Answer::Bytes(version, bytes)),
                bytes => Err(Fault::Broken(format!("got {} of {expected} bytes", bytes.len()))),
            }
        };
        let attempt = |_| async {
            present(match get(Some(range.clone().into())).await {
                // The range starts past the end: of a shorter object, or else of an empty one.
                Err(fault) if fault.is(416) => match get(Some((0..1).into())).await {
                    Err(fault) if fault.is(416) => get(None).await,
                    short => short,
                },
                Err(Fault::Gzipped { tag }) => Ok(Answer::Gzipped { tag }),
                answer => answer,
            })
        };
        self.retrying(Permission::Get, url, attempt).await
    }
}
