//! A copy on local disk of the blocks that were read from a bucket.
//!
//! Each shard has a sparse file, with blocks at their own offsets. There is no index: a block is
//! there if it passes its checksum, so a kill or a second writer can never leave a wrong copy.
//! A full copy stays as it is. Each epoch reads every block once, so none is worth more than another.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;

use crate::cache::Split;
use crate::store::{self, Location};
use crate::{Error, Result};

/// Ends the name of every copy. Nothing else in the folder is counted or deleted.
const SUFFIX: &str = ".tpuft-copy";
/// What a disk allots at a time.
const PAGE: u64 = 4096;

/// Where to keep the blocks that were read, for later epochs and later runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalCopy {
    folder: PathBuf,
    limit: u64,
}

impl LocalCopy {
    /// Copies in `folder` that take at most `limit` bytes together. Those of other caches are
    /// deleted, oldest first, if the room is needed.
    pub fn new(folder: PathBuf, limit: u64) -> Self {
        Self { folder, limit }
    }
}

/// A [`LocalCopy`] in use.
pub(super) struct Copies {
    folder: PathBuf,
    room: AtomicU64,
    has_failed: AtomicBool,
}

impl Copies {
    /// Makes what room the limit allows for `splits`.
    pub(super) fn open(LocalCopy { folder, limit }: &LocalCopy, splits: &[Split]) -> Result<Self> {
        let prepare = || -> io::Result<u64> {
            fs::create_dir_all(folder)?;
            tempfile::tempfile_in(folder)?;
            let shards = splits.iter().flat_map(Split::shards);
            let own: HashSet<_> = shards.map(name).collect();
            let mut files = Vec::new();
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                // Another run may be deleting files too.
                if let Some(file) = entry.metadata().ok().filter(|_| name.ends_with(SUFFIX)) {
                    files.push((own.contains(&name), file.mtime(), 512 * file.blocks(), name));
                }
            }
            files.sort();
            let blocks =
                splits.iter().flat_map(|split| (0..split.blocks().len()).map(|n| cost(split, n)));
            let held: u64 = files.iter().filter(|file| file.0).map(|file| file.2).sum();
            let wanted = blocks.sum::<u64>().saturating_sub(held);
            let mut used: u64 = files.iter().map(|file| file.2).sum();
            for (is_own, _, bytes, name) in files {
                if used + if is_own { 0 } else { wanted } > *limit {
                    fs::remove_file(folder.join(name)).or_else(unless_gone)?;
                    used -= bytes;
                }
            }
            Ok(limit.saturating_sub(used))
        };
        let room = prepare().map_err(|cause| {
            Error::new(format!("cannot keep a local copy in {}", folder.display()))
                .with_cause(cause)
                .with_hint("name a folder that you can write to")
        })?;
        Ok(Self { folder: folder.clone(), room: room.into(), has_failed: false.into() })
    }

    /// A block, if there is a sound copy of it.
    pub(super) fn get(&self, split: &Split, block: usize, map: bool) -> Option<Bytes> {
        let (shard, range) = split.place(block);
        let file = Location::from(self.folder.join(name(shard))).try_open().ok()??;
        // No block starts with a zero, and mapping a hole would fill it on some file systems.
        file.read(range.start..range.start + 1).ok().filter(|first| first[0] != 0)?;
        let bytes = if map { file.map(range) } else { file.read(range) }.ok()?;
        split.check(block, &bytes).is_ok().then_some(bytes)
    }

    /// Keeps a block if there is room. A disk that fails costs only the copy.
    pub(super) fn put(&self, split: &Split, block: usize, bytes: &[u8]) {
        let take = |room: u64| room.checked_sub(cost(split, block));
        if self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            return;
        }
        let (shard, range) = split.place(block);
        let path = self.folder.join(name(shard));
        let file = OpenOptions::new().create(true).truncate(false).write(true).open(&path);
        if let Err(error) = file.and_then(|file| file.write_all_at(bytes, range.start)) {
            self.room.store(0, Ordering::Relaxed);
            if !self.has_failed.swap(true, Ordering::Relaxed) {
                store::sink().warn(&format!(
                    "cannot write {}: {error}; the local copy will grow no further",
                    path.display()
                ));
            }
        }
    }
}

/// A shard's folder is named by the fingerprint of its build.
fn name(shard: &Location) -> String {
    format!("{}-{}{SUFFIX}", shard.parent().name(), shard.name())
}

/// The most disk that a block takes: every page that it touches.
fn cost(split: &Split, block: usize) -> u64 {
    let range = split.place(block).1;
    (range.end.div_ceil(PAGE) - range.start / PAGE) * PAGE
}

fn unless_gone(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}
