//! One download: resumed where it breaks, checked, and only then given its name.

use std::fs;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};
use tempfile::NamedTempFile;

use super::http::{Client, Failure, Found, Reply};
use super::is_hex;
use crate::progress::{Bar, Sink, Unit};
use crate::{Error, Result};

pub(super) struct Fetched {
    /// The commit that the hub answered from, if it said.
    pub(super) commit: Option<String>,
    /// The content's name among the blobs, or `None` if there is no such file.
    pub(super) blob: Option<String>,
}

/// What has arrived of one version of a file.
struct Partial {
    file: NamedTempFile,
    tag: Option<String>,
    length: u64,
    bar: Box<dyn Bar>,
}

/// Downloads `path` into the folder `blobs`, unless its content is there already.
pub(super) fn fetch(
    client: &Client,
    path: &str,
    blobs: &Path,
    what: &str,
    sink: &dyn Sink,
) -> Result<Fetched> {
    let disk = |cause| Failure::Lasting(disk_failure(blobs, cause));
    let mut kept: Option<Partial> = None;
    let mut furthest = 0;
    client.retrying(what, |advanced| {
        let Found { mut commit, tag, size, offset, body } =
            match client.get(path, kept.as_ref().map_or(0, |partial| partial.length))? {
                Reply::Found(found) => *found,
                Reply::Missing { commit } => return Ok(Fetched { commit, blob: None }),
            };
        let is_hash = |tag: &String| is_hex(tag, 40) || is_hex(tag, 64);
        let mut hash = tag.clone().filter(is_hash);
        if hash.as_ref().is_some_and(|hash| blobs.join(hash).is_file()) {
            return Ok(Fetched { commit, blob: hash });
        }
        let mut partial = match kept.take().filter(|_| offset > 0) {
            Some(partial) if partial.tag == tag => partial,
            Some(_) => return Err(Failure::passing("the file changed during the download")),
            None => {
                let bar = sink.bar(&format!("downloading {what}"), Unit::Bytes, size);
                Partial { file: scratch_file(blobs).map_err(disk)?, tag, length: 0, bar }
            }
        };
        if let Some(reason) = partial.receive(body.into_reader(), size).map_err(disk)? {
            // Without a tag, nothing would show that the rest is of the same version.
            if partial.tag.is_some() && size.is_some_and(|size| partial.length < size) {
                *advanced = partial.length > furthest;
                furthest = furthest.max(partial.length);
                kept = Some(partial);
            }
            return Err(Failure::passing(reason));
        }
        // Some mirrors name the commit and the hash only in answer to HEAD.
        if commit.is_none()
            && let Some(head) = client.head(path)
        {
            (commit, hash) = (head.commit, hash.or(head.tag.filter(is_hash)));
        }
        let name = match hash {
            Some(hash) if partial.has_hash(&hash).map_err(disk)? => hash,
            Some(hash) => {
                return Err(Failure::passing(format!("the bytes do not have the hash {hash}")));
            }
            None => partial.digest(&SHA256, "").map_err(disk)?,
        };
        partial.file.as_file().sync_data().map_err(disk)?;
        partial.file.persist(blobs.join(&name)).map_err(|failed| disk(failed.error))?;
        Ok(Fetched { commit, blob: Some(name) })
    })
}

impl Partial {
    /// Appends a body. An error is the disk's; `Some` says why the transfer fell short.
    fn receive(&mut self, mut body: impl Read, size: Option<u64>) -> io::Result<Option<String>> {
        let mut buffer = vec![0; 256 << 10];
        while size.is_none_or(|size| self.length <= size) {
            let count = match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Ok(Some(format!("after {} bytes: {error}", self.length))),
            };
            self.file.as_file_mut().write_all(&buffer[..count])?;
            self.length += count as u64;
            self.bar.advance(count as u64);
        }
        let expected = size.filter(|&size| size != self.length);
        Ok(expected.map(|size| format!("expected {size} bytes, got {}", self.length)))
    }

    /// The hub tags large files with their SHA-256 and small ones with their git object id. Some
    /// mirrors use the plain SHA-1.
    fn has_hash(&mut self, hash: &str) -> io::Result<bool> {
        if hash.len() == 64 {
            return Ok(self.digest(&SHA256, "")? == hash);
        }
        let git_header = format!("blob {}\0", self.length);
        Ok(self.digest(&SHA1, &git_header)? == hash || self.digest(&SHA1, "")? == hash)
    }

    fn digest(&mut self, algorithm: &'static Algorithm, prefix: &str) -> io::Result<String> {
        let mut context = Context::new(algorithm);
        context.update(prefix.as_bytes());
        self.file.rewind()?;
        let mut buffer = vec![0; 256 << 10];
        while let count @ 1.. = self.file.read(&mut buffer)? {
            context.update(&buffer[..count]);
        }
        Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

fn scratch_file(folder: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    let readable = fs::Permissions::from_mode(0o666);
    tempfile::Builder::new().suffix(".incomplete").permissions(readable).tempfile_in(folder)
}

/// Makes `link` point at `target`, which is relative to it. Safe to race with itself.
pub(super) fn link(target: &Path, link: &Path) -> Result<()> {
    let folder = link.parent().unwrap_or(link);
    let attempt = || {
        fs::create_dir_all(folder)?;
        let made = tempfile::Builder::new().make_in(folder, |path| {
            // Some mounted file systems have no links.
            std::os::unix::fs::symlink(target, path)
                .or_else(|_| fs::copy(folder.join(target), path).map(drop))
        })?;
        made.persist(link).map_err(|failed| failed.error)
    };
    attempt().map_err(|cause| disk_failure(folder, cause))
}

fn disk_failure(folder: &Path, cause: io::Error) -> Error {
    Error::new(format!("cannot write in {}", folder.display()))
        .with_cause(cause)
        .with_hint("free some space there, or set HF_HOME to a folder that you can write to")
}
