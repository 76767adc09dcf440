//! A source file in a bucket, where a request costs far more than a byte.
//!
//! Readers ask for what they like, and the file is fetched in large, aligned windows, of which the
//! latest stay in memory. A source that fits there is downloaded once, however often it is read.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use bytes::Bytes;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::blob::changed;
use crate::store::{AT_ONCE, Location, Object};
use crate::{Error, Result};

pub(super) const WINDOW_BYTES: u64 = 8 << 20;

/// What the windows of all files may take together.
const KEPT_BYTES: u64 = 128 << 20;

/// How often a window is fetched in the hope that two copies agree.
const READS: usize = 6;

/// A window's checksum, which later copies must have, and its bytes while they are kept.
#[derive(Debug, Default)]
struct Window {
    checksum: Option<u32>,
    bytes: Option<Bytes>,
}

type Shared = Arc<Mutex<Window>>;

/// The windows that hold bytes, oldest first, with their lengths; and the sum of those.
static KEPT: Mutex<(VecDeque<(Shared, u64)>, u64)> = Mutex::new((VecDeque::new(), 0));

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`. If it is `remote`, its parallel iterators get threads enough to wait on many
/// requests, however few cores there are.
pub(crate) fn spread<T: Send>(remote: bool, work: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<Option<ThreadPool>> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(AT_ONCE).build().ok());
    match remote.then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

#[derive(Debug)]
pub(super) struct Remote {
    pub location: Location,
    pub version: Option<String>,
    size: u64,
    object: OnceLock<Object>,
    windows: Vec<Shared>,
}

impl Remote {
    pub(super) fn new(object: Object) -> Self {
        let version = object.version().map(String::from);
        let remote = Self::unopened(object.location().clone(), object.size(), version);
        remote.object.get_or_init(|| object);
        remote
    }

    /// A file that is opened when it is first read, and must then be of this size and version.
    pub(super) fn unopened(location: Location, size: u64, version: Option<String>) -> Self {
        let windows = (0..size.div_ceil(WINDOW_BYTES)).map(|_| Shared::default()).collect();
        Self { location, version, size, object: OnceLock::new(), windows }
    }

    fn object(&self) -> Result<&Object> {
        if let Some(object) = self.object.get() {
            return Ok(object);
        }
        let object = self.location.open()?;
        if (object.size(), object.version()) != (self.size, self.version.as_deref()) {
            return Err(changed(&self.location));
        }
        Ok(self.object.get_or_init(|| object))
    }

    fn range(&self, index: usize) -> Range<u64> {
        let start = index as u64 * WINDOW_BYTES;
        start..self.size.min(start + WINDOW_BYTES)
    }

    fn window(&self, index: usize) -> Result<Bytes> {
        // Others who want this window wait here, and then find it.
        let mut window = lock(&self.windows[index]);
        if let Some(bytes) = &window.bytes {
            return Ok(bytes.clone());
        }
        let _span = tracing::info_span!("fetch source").entered();
        let (checksum, bytes) = self.object()?.map_verified(self.range(index), |bytes| {
            let checksum = crc32c::crc32c(&bytes);
            let is_same = window.checksum.is_none_or(|known| known == checksum);
            is_same.then_some((checksum, bytes)).ok_or_else(|| self.damaged())
        })?;
        *window = Window { checksum: Some(checksum), bytes: Some(bytes.clone()) };
        drop(window);
        keep(self.windows[index].clone(), bytes.len() as u64);
        Ok(bytes)
    }

    fn damaged(&self) -> Error {
        Error::new(format!("{}: the bytes arrived damaged", self.location))
            .with_hint("check the network, and any proxy between this machine and the bucket")
    }

    /// The bytes from `offset` to the end of its window.
    pub(super) fn read_from(&self, offset: u64) -> Result<Bytes> {
        let window = self.window((offset / WINDOW_BYTES) as usize)?;
        Ok(window.slice((offset % WINDOW_BYTES) as usize..))
    }

    /// Reads a range that lies within the file.
    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let (length, mut joined) = ((range.end - range.start) as usize, Vec::new());
        while joined.len() < length {
            let part = self.read_from(range.start + joined.len() as u64)?;
            if joined.is_empty() && part.len() >= length {
                return Ok(part.slice(..length));
            }
            joined.extend_from_slice(&part[..part.len().min(length - joined.len())]);
        }
        Ok(joined.into())
    }

    /// The checksum of each window that has been read.
    pub(super) fn checksums(&self) -> Vec<Option<u32>> {
        self.windows.iter().map(|window| lock(window).checksum).collect()
    }

    /// Takes the checksums that an earlier reading of this version found.
    pub(super) fn expect(&self, checksums: &[Option<u32>]) {
        self.windows.iter().zip(checksums).for_each(|(window, &sum)| lock(window).checksum = sum);
    }

    /// Whether the windows, which must all have been read, add up to the bucket's own checksum.
    fn is_intact(&self) -> Result<bool> {
        let add = |whole, (index, checksum): (usize, Option<u32>)| {
            let Range { start, end } = self.range(index);
            crc32c::crc32c_combine(whole, checksum.unwrap_or(0), (end - start) as usize)
        };
        let ours = self.checksums().into_iter().enumerate().fold(0, add);
        Ok(self.object()?.crc32c().is_none_or(|theirs| theirs == ours))
    }

    /// After a first reading of the whole file, says whether any of it was damaged on the way. If
    /// so, the next reading is right.
    pub(super) fn mend(&self) -> Result<bool> {
        if self.is_intact()? {
            return Ok(false);
        }
        // The bucket has no checksum of a range, so each is fetched until two copies agree.
        self.windows.par_iter().enumerate().try_for_each(|(index, window)| {
            let mut seen = vec![lock(window).checksum];
            while seen.len() < READS {
                let checksum = Some(crc32c::crc32c(&self.object()?.read(self.range(index))?));
                if seen.contains(&checksum) {
                    *lock(window) = Window { checksum, bytes: None };
                    return Ok(());
                }
                seen.push(checksum);
            }
            Err(self.damaged())
        })?;
        if self.is_intact()? { Ok(true) } else { Err(self.damaged()) }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.windows.iter().for_each(|window| lock(window).bytes = None);
    }
}

/// Counts a window as kept, and lets the oldest go if that makes too many.
fn keep(window: Shared, length: u64) {
    let (windows, total) = &mut *lock(&KEPT);
    windows.push_back((window, length));
    *total += length;
    while *total > KEPT_BYTES
        && let Some((oldest, length)) = windows.pop_front()
    {
        *total -= length;
        lock(&oldest).bytes = None;
    }
}
