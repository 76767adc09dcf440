//! Finding and opening caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;

use super::manifest::{Checksum, Compression, MANIFEST, Manifest, REBUILD, is_file_name};
use super::{Speech, Split, current};
use crate::schema::{Feature, Objective};
use crate::source::find::split_name;
use crate::store::Location;
use crate::tokenize::Tokenizer;
use crate::{Error, Result};

/// One finished build of a task. It never changes, and cloning is cheap.
#[derive(Clone, Debug)]
pub struct Cache(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    name: String,
    folder: Location,
    /// Without its splits, which have moved to `splits`.
    manifest: Manifest,
    splits: Vec<Split>,
}

/// The names of the caches in `cache_dir` that have a finished build, sorted.
pub fn list(cache_dir: &Location) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in cache_dir.list()? {
        if entry.is_folder && current::highest(&cache_dir.join(&entry.name))?.is_some() {
            names.push(entry.name);
        }
    }
    Ok(names)
}

impl Cache {
    /// Opens the current build of `name`, from the first of `cache_dirs` that has one.
    pub fn open(cache_dirs: &[Location], name: &str) -> Result<Self> {
        match Self::try_open(cache_dirs, name)? {
            Some(cache) => Ok(cache),
            None => Err(not_found(cache_dirs, name)?),
        }
    }

    /// Like [`Self::open`], but gives `None` if no folder has a cache of this name.
    pub fn try_open(cache_dirs: &[Location], name: &str) -> Result<Option<Self>> {
        for root in roots(cache_dirs, name) {
            if let Some(pointer) = current::read(&root)? {
                let folder = root.join(&pointer.fingerprint);
                let cache = Self::at(&folder, name)?.ok_or_else(|| {
                    Error::new(format!("{}: no such file", folder.join(MANIFEST)))
                        .with_hint(REBUILD)
                })?;
                return Ok(Some(cache.for_model(&pointer.model)));
            }
        }
        Ok(None)
    }

    /// Opens one particular build, whether or not it is still the current one.
    pub fn open_pinned(cache_dirs: &[Location], name: &str, fingerprint: &str) -> Result<Self> {
        for root in roots(cache_dirs, name).filter(|_| is_file_name(fingerprint)) {
            if let Some(cache) = Self::at(&root.join(fingerprint), name)? {
                return Ok(cache);
            }
        }
        Err(Error::new(format!("no build {fingerprint} of {name} in {}", joined(cache_dirs)))
            .with_hint(
                "pass the --cache-dir that holds it, or run `tpuft cache-tasks` with the data and \
                 flags that made it",
            ))
    }

    /// Opens the build in `folder`, if it was finished.
    pub(super) fn at(folder: &Location, name: &str) -> Result<Option<Self>> {
        Ok(Manifest::read(folder)?.map(|mut manifest| {
            let entries = std::mem::take(&mut manifest.splits).into_iter();
            let splits = entries.map(|entry| Split::new(folder, &manifest.features, entry));
            let (name, folder, splits) = (name.into(), folder.clone(), splits.collect());
            Self(Arc::new(Inner { name, folder, manifest, splits }))
        }))
    }

    pub(super) fn for_model(mut self, model: &str) -> Self {
        Arc::make_mut(&mut self.0).manifest.model = model.into();
        self
    }

    /// Its manifest, but for the splits.
    pub(super) fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    pub(super) fn recipe(&self) -> &BTreeMap<String, String> {
        &self.manifest().recipe
    }

    /// Checks that every shard is there at its full size, without reading any.
    pub fn check_files(&self) -> Result<()> {
        // In a bucket, one listing does for all shards.
        let is_local = self.location().as_local().is_some();
        let listed = if is_local { Vec::new() } else { self.location().list()? };
        let size_of = |shard: &Location| {
            if is_local {
                return Ok(shard.try_open()?.map(|object| object.size()));
            }
            let found = listed.binary_search_by(|entry| entry.name.as_str().cmp(shard.name()));
            Ok(found.ok().and_then(|at| listed[at].size))
        };
        self.splits().iter().try_for_each(|split| split.check_files(size_of))
    }

    /// Checks that no file is missing or cut short, and on a local disk that no block is damaged.
    pub(super) fn check(&self) -> Result<()> {
        self.tokenizer_file()?;
        self.check_files()?;
        for split in self.splits().iter().filter(|_| self.location().as_local().is_some()) {
            let blocks = (0..split.blocks().len()).into_par_iter();
            blocks.try_for_each(|block| split.check(block, &split.fetch(block)?))?;
        }
        Ok(())
    }

    /// The name that `--task` finds it by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The folder of this build.
    pub fn location(&self) -> &Location {
        &self.0.folder
    }

    /// A hash of all that went into it.
    pub fn fingerprint(&self) -> &str {
        &self.0.manifest.fingerprint
    }

    /// The model that it was made for: a hub id or a folder.
    pub fn model(&self) -> &str {
        &self.0.manifest.model
    }

    /// Whether it holds a task's built-in sample.
    pub fn is_sample(&self) -> bool {
        self.0.manifest.sample
    }

    /// The tokenizer that made it. Each call loads it anew, from the cache's own copy.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let (name, bytes) = self.tokenizer_file()?;
        Tokenizer::from_file(name, bytes)
    }

    /// The name and content of the tokenizer's file.
    pub fn tokenizer_file(&self) -> Result<(&str, Bytes)> {
        let entry = &self.0.manifest.tokenizer;
        let place = self.0.folder.join(&entry.file);
        match place.try_read()? {
            Some(bytes) if Checksum::of(&bytes) == entry.checksum => Ok((&entry.file, bytes)),
            Some(_) => Err(Error::new("the file fails its checksum").at(place).with_hint(REBUILD)),
            None => Err(Error::new("no such file").at(place).with_hint(REBUILD)),
        }
    }

    /// How its rows become the rows of a batch.
    pub fn objective(&self) -> Objective {
        self.0.manifest.objective
    }

    /// The features of its rows, as stored.
    pub fn features(&self) -> &[Feature] {
        &self.0.manifest.features
    }

    /// What turns audio into a model's input, if its inputs are speech.
    pub fn speech(&self) -> Option<&Speech> {
        self.0.manifest.speech.as_ref()
    }

    /// How its blocks are stored.
    pub fn compression(&self) -> Compression {
        self.0.manifest.compression
    }

    /// The names of the metrics that its task is scored by.
    pub fn metrics(&self) -> &[String] {
        &self.0.manifest.metrics
    }

    /// Its task's label words, in label order. Empty if the targets are free text.
    pub fn labels(&self) -> &[String] {
        &self.0.manifest.labels
    }

    /// All of its splits.
    pub fn splits(&self) -> &[Split] {
        &self.0.splits
    }

    /// The split called `name`, or the one that `--data name=FILE` makes.
    pub fn split(&self, name: &str) -> Result<&Split> {
        let find = |name: &str| self.splits().iter().find(|split| split.name() == name);
        find(name).or_else(|| find(split_name(&name.to_lowercase()))).ok_or_else(|| {
            let names: Vec<_> = self.splits().iter().map(Split::name).collect();
            let (cache, names) = (self.name(), names.join(", "));
            Error::usage(format!("the cache {cache} has no split {name}; it has {names}"))
                .with_hint(format!("name one of those, or build it with --data {name}=FILE"))
        })
    }
}

fn roots(cache_dirs: &[Location], name: &str) -> impl Iterator<Item = Location> {
    cache_dirs.iter().filter(|_| is_file_name(name)).map(|dir| dir.join(name))
}

fn joined(cache_dirs: &[Location]) -> String {
    cache_dirs.iter().map(Location::to_string).collect::<Vec<_>>().join(", ")
}

fn not_found(cache_dirs: &[Location], name: &str) -> Result<Error> {
    let others = cache_dirs.iter().map(list).collect::<Result<Vec<_>>>()?.concat();
    let mut message = format!("no cache named {name} in {}", joined(cache_dirs));
    if !others.is_empty() {
        message += &format!(", which holds {}", others.join(", "));
    }
    Ok(Error::new(message).with_hint(format!(
        "build it with `tpuft cache-tasks --task {name}`, or pass the --cache-dir that holds it"
    )))
}
