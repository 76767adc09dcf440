//! The audio of a speech task's examples: finding it, hashing it and fetching it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bytes::Bytes;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::reader::bad;
use super::{BadRecord, Content, Item, Reader};
use crate::audio::Extractor;
use crate::progress::Bar;
use crate::source::{CHUNK_BYTES, Chunk, Place, spread};
use crate::store::{Location, Object};
use crate::{Error, Result};

/// How many clips are fetched from a bucket together.
const AHEAD: usize = 32;

/// What a record has for its audio.
#[derive(Clone, Copy, Debug)]
pub(super) enum Audio<'a> {
    Path(&'a str),
    File(&'a [u8]),
}

/// The recording of one example. Nothing is read until [`Clip::log_mel`].
#[derive(Clone, Copy)]
pub struct Clip<'a> {
    pub(super) audio: Audio<'a>,
    pub(super) place: Place<'a>,
    pub(super) raw: &'a [u8],
    pub(super) fetcher: &'a Fetcher<'a>,
}

impl std::fmt::Debug for Clip<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Clip").field(&self.place).field(&self.path()).finish()
    }
}

impl Clip<'_> {
    /// The file as the record names it, or `None` if the record holds the file itself.
    pub fn path(&self) -> Option<&str> {
        if let Audio::Path(path) = self.audio { Some(path) } else { None }
    }

    /// Fetches the audio and does [`Extractor::log_mel`]. A clip that is missing, damaged or too long
    /// is a bad record. The outer error is a bucket's failure, which says nothing about the clip.
    pub fn log_mel(
        &self,
        extractor: &mut Extractor,
        max_frames: usize,
        out: &mut Vec<f32>,
    ) -> Result<Result<usize, BadRecord>> {
        let file = match self.audio {
            Audio::File(bytes) => Ok(Bytes::copy_from_slice(bytes)),
            Audio::Path(path) => self.fetcher.fetch(path).map_err(|error| error.at(self.place))?,
        };
        let frames = file.and_then(|file| extractor.log_mel(file, max_frames, out));
        Ok(frames.map_err(|error| match error.hint() {
            Some(hint @ crate::audio::TOO_LONG) => {
                self.reject(error.clone().with_hint(format!("{hint}, or raise --inputs-length")))
            }
            _ => self.reject(error),
        }))
    }

    /// This example as a bad record, named by its place and its file.
    pub fn reject(&self, error: Error) -> BadRecord {
        let error = self.path().into_iter().fold(error, Error::at);
        bad(error, self.place, self.raw)
    }
}

/// Where the relative paths of one manifest start.
#[derive(Clone, Debug)]
pub(super) struct Roots(Vec<Location>);

/// A file's content, or why it has none. The outer error is a bucket's.
type Found<T> = Result<Result<T>>;

impl Roots {
    /// The manifest's folder, and after that the working folder unless the manifest is in a bucket.
    pub(super) fn new(manifest: Option<&Location>, working: &Path) -> Self {
        let is_local = manifest.is_none_or(|manifest| manifest.as_local().is_some());
        let working = is_local.then(|| Location::from(working));
        Self(manifest.map(Location::parent).into_iter().chain(working).collect())
    }

    fn candidates(&self, path: &str) -> Result<Vec<Location>> {
        match path {
            "" => Err(Error::new("the record names no audio").with_hint("fix the record")),
            _ if path.starts_with('/') || path.contains("://") => Ok(vec![Location::parse(path)?]),
            _ => Ok(self.0.iter().map(|root| root.join(path)).collect()),
        }
    }

    fn is_remote(&self, path: &str) -> bool {
        self.candidates(path).is_ok_and(|places| places[0].as_local().is_none())
    }

    /// What `read` gives for the first place that has the file.
    fn find<T>(&self, path: &str, read: impl Fn(&Location) -> Result<Option<T>>) -> Found<T> {
        let places = match self.candidates(path) {
            Ok(places) => places,
            Err(error) => return Ok(Err(error)),
        };
        for place in &places {
            match read(place) {
                Ok(None) => {}
                Ok(Some(found)) => return Ok(Ok(found)),
                Err(error) if place.as_local().is_some() => return Ok(Err(error)),
                Err(error) => return Err(error),
            }
        }
        let hint = format!("put the file at {}, or fix the record", places[0]);
        Ok(Err(Error::new("no such audio file").with_hint(hint)))
    }
}

/// Fetches the clips of one chunk, and from a bucket several at a time.
pub(super) struct Fetcher<'a> {
    roots: Roots,
    /// Lists the chunk's paths in order.
    list: &'a dyn Fn() -> Result<Vec<String>>,
    /// The paths that have not been fetched, once they are known.
    waiting: RefCell<Option<Vec<String>>>,
    ready: RefCell<HashMap<String, Found<Bytes>>>,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(roots: Roots, list: &'a dyn Fn() -> Result<Vec<String>>) -> Self {
        Self { roots, list, waiting: RefCell::default(), ready: RefCell::default() }
    }

    fn fetch(&self, path: &str) -> Found<Bytes> {
        let roots = &self.roots;
        let read = |path: &str| roots.find(path, Location::try_read);
        let mut ready = self.ready.borrow_mut();
        if roots.is_remote(path) && !ready.contains_key(path) {
            let _span = tracing::info_span!("fetch source").entered();
            let mut waiting = self.waiting.take().map_or_else(self.list, Ok)?;
            let start = waiting.iter().position(|other| other == path).unwrap_or(0);
            let next: Vec<_> =
                waiting.drain(..waiting.len().min(start + AHEAD)).skip(start).collect();
            *ready =
                spread(true, || next.into_par_iter().map(|at| (at.clone(), read(&at))).collect());
            self.waiting.replace(Some(waiting));
        }
        ready.get(path).cloned().unwrap_or_else(|| read(path))
    }
}

/// What the records of a speech split show, before any audio is decoded.
#[derive(Default)]
pub(super) struct Census {
    /// A hash of the files that they name, in order.
    pub digest: u128,
    /// For each manifest, the size of those files.
    pub bytes: HashMap<usize, u64>,
    pub characters: BTreeSet<char>,
}

/// A file's size and CRC-32C. GCS keeps that of every object, so there it costs no download.
fn checksum(object: &Object) -> Result<(u64, u32)> {
    let size = object.size();
    let step = if object.location().as_local().is_some() { CHUNK_BYTES } else { 64 << 20 };
    let add = |sum, start: u64| {
        Ok(crc32c::crc32c_append(sum, &object.read(start..size.min(start + step as u64))?))
    };
    Ok((size, object.crc32c().map_or_else(|| (0..size).step_by(step).try_fold(0, add), Ok)?))
}

impl Census {
    pub(super) fn take(reader: &Reader, bar: &dyn Bar) -> Result<Self> {
        let of_unit = |unit| -> Result<Vec<Self>> {
            reader.chunks(unit)?.map(|chunk| Self::of_chunk(reader, &chunk?, bar)).collect()
        };
        let units: Vec<_> =
            spread(reader.is_remote(), || reader.units().par_iter().map(of_unit).collect());
        let (mut all, mut hasher) = (Self::default(), Xxh3::new());
        for unit in units {
            for Self { digest, bytes, characters } in unit? {
                hasher.update(&digest.to_le_bytes());
                bytes
                    .into_iter()
                    .for_each(|(file, size)| *all.bytes.entry(file).or_default() += size);
                all.characters.extend(characters);
            }
        }
        Ok(Self { digest: hasher.digest128(), ..all })
    }

    fn of_chunk(reader: &Reader, chunk: &Chunk, bar: &dyn Bar) -> Result<Self> {
        let (mut characters, mut paths) = (BTreeSet::new(), Vec::new());
        reader.visit(chunk, &mut |item| {
            if let Item::Example(example) = item {
                paths.extend(example.clip.and_then(|clip| clip.path().map(String::from)));
                if let Content::Text { text, .. } = example.targets {
                    characters.extend(text.chars());
                }
            }
            Ok(())
        })?;
        let roots = reader.roots(chunk);
        // A clip that is missing now counts as empty, so that its arrival makes a new cache.
        let check = |path: &String| {
            let found = roots.find(path, |at| at.try_open()?.as_ref().map(checksum).transpose());
            bar.advance(1);
            Ok(found?.unwrap_or_default())
        };
        let sums: Vec<(u64, u32)> = spread(paths.iter().any(|path| roots.is_remote(path)), || {
            paths.par_iter().map(check).collect::<Result<_>>()
        })?;
        let digest = xxh3_128(&serde_json::to_vec(&sums).expect("it is only numbers"));
        let bytes = [(chunk.file, sums.iter().map(|(size, _)| size).sum())].into();
        Ok(Self { digest, bytes, characters })
    }
}
