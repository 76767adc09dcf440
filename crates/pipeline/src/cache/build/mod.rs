//! Building a cache.
//!
//! The first pass ([`scatter`]) tokenizes stretches of the source into parts. The second
//! ([`gather`]) takes a thin slice of every part, packs it, and writes a shard. That is the global
//! shuffle, and it bounds the memory. A job of either pass depends only on the request and on what
//! is in the store, and always writes the same bytes: so a build resumes by skipping what is there,
//! twins do no harm, and the number of threads leaves no trace.

mod collect;
mod encode;
mod gather;
mod lengths;
mod parallel;
mod part;
mod passes;
mod record;
mod request;
mod scatter;
mod settings;
mod tally;
#[cfg(test)]
mod tests;
mod work;

use std::num::NonZeroUsize;
use std::slice;

pub use request::{Length, Request, Truncate};

use self::passes::Passes;
use self::settings::{Recipe, Settings, Sizes};
use super::manifest::{MANIFEST, is_file_name};
use super::{Cache, current};
use crate::progress::Sink;
use crate::store::Location;
use crate::{Error, Result};

/// This many threads tokenize faster than a disk reads, and keep a build within 512 MiB.
const DEFAULT_THREADS: usize = 24;

/// A cache that is up to date.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// The cache.
    pub cache: Cache,
    /// Whether it was there already.
    pub reused: bool,
}

/// Builds a cache and puts it in use, unless it is up to date. Until the build is whole, the
/// earlier one stays in use.
pub fn build(request: &Request, sink: &dyn Sink) -> Result<Built> {
    let built = build_with(request, Sizes::default(), sink)?;
    super::summary::warn(&built.cache, sink);
    Ok(built)
}

fn build_with(request: &Request, sizes: Sizes, sink: &dyn Sink) -> Result<Built> {
    let name = &request.name;
    check_name("a cache", name)?;
    let pool = thread_pool(request.threads)?;
    // The tokenizer loads while the sources are hashed.
    let (splits, settings) =
        pool.join(|| request.task.open(sink), || Settings::resolve(request, sizes));
    let (splits, settings) = (splits?, settings?);
    splits.iter().try_for_each(|split| check_name("a split", split.name()))?;
    let recipe = settings.recipe(request, &splits);
    let fingerprint = settings::fingerprint(&recipe);
    let root = request.cache_dir.join(name);
    let folder = root.join(&fingerprint);
    let model = request.model.name();

    if !request.overwrite
        && let Some(cache) = find_elsewhere(request, &fingerprint)?
    {
        return Ok(Built { cache: cache.for_model(model), reused: true });
    }
    let found = if request.overwrite { None } else { pool.install(|| find(&folder, name, sink))? };
    explain(request, &recipe, found.is_some(), sink);
    let reused = found.is_some();
    let cache = match found {
        Some(cache) => cache,
        None => {
            let (settings, recipe, splits, folder, pool) =
                (&settings, &recipe, &splits, &folder, &pool);
            Passes { request, settings, recipe, splits, folder, pool, sink }.run()?;
            let cache = Cache::at(folder, name)?.ok_or_else(|| {
                Error::new(format!("{folder}: the folder was deleted during the build"))
                    .with_hint("run the command again, and prune only when no build is running")
            })?;
            cache.check_files()?;
            cache
        }
    };
    current::select(&root, &fingerprint, model)?;
    Ok(Built { cache: cache.for_model(model), reused })
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if is_file_name(name) {
        return Ok(());
    }
    Err(Error::usage(format!("{name:?} cannot be the name of {what}"))
        .with_hint("choose a name that has no slash and does not start with a dot"))
}

fn thread_pool(threads: Option<NonZeroUsize>) -> Result<rayon::ThreadPool> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let threads =
        threads.map_or(cores.min(DEFAULT_THREADS), |n| n.get().min(cores.max(DEFAULT_THREADS)));
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(|error| {
        Error::new("cannot start threads").with_cause(error).with_hint("pass a lower --threads")
    })
}

/// The cache in one of the additional folders, if that is the one that readers will find, and it
/// is up to date.
fn find_elsewhere(request: &Request, fingerprint: &str) -> Result<Option<Cache>> {
    if request.additional_dirs.is_empty()
        || current::highest(&request.cache_dir.join(&request.name))?.is_some()
    {
        return Ok(None);
    }
    let cache = Cache::try_open(&request.additional_dirs, &request.name)?;
    Ok(cache.filter(|cache| cache.fingerprint() == fingerprint))
}

/// The finished build in `folder`, unless it is damaged.
fn find(folder: &Location, name: &str, sink: &dyn Sink) -> Result<Option<Cache>> {
    if folder.join(MANIFEST).try_open()?.is_none() {
        return Ok(None);
    }
    let checked = Cache::at(folder, name).and_then(|cache| {
        cache.as_ref().map(Cache::check).transpose()?;
        Ok(cache)
    });
    Ok(checked.unwrap_or_else(|damage| {
        sink.warn(&format!("rebuilding {name}, which is damaged: {damage}"));
        None
    }))
}

/// Says why the build in use will not do, if there is one and it will not.
fn explain(request: &Request, recipe: &Recipe, found: bool, sink: &dyn Sink) {
    let name = &request.name;
    // One that cannot be opened is replaced like any other.
    let Ok(Some(old)) = Cache::try_open(slice::from_ref(&request.cache_dir), name) else { return };
    let changes = settings::changes(old.recipe(), recipe);
    if !changes.is_empty() {
        let action = if found { "going back to an earlier build of" } else { "rebuilding" };
        sink.note(&format!("{action} {name}: {changes}"));
    }
}

/// Deletes every build of a cache but the one in use, finished or not, and gives their folders.
pub fn prune(cache_dir: &Location, name: &str) -> Result<Vec<Location>> {
    check_name("a cache", name)?;
    let root = cache_dir.join(name);
    let keep = current::read(&root)?.map(|pointer| pointer.fingerprint);
    let mut deleted = Vec::new();
    for entry in root.list()? {
        let is_build = entry.is_folder && settings::is_fingerprint(&entry.name);
        if is_build && Some(&entry.name) != keep.as_ref() {
            let folder = root.join(&entry.name);
            // Without its manifest, a build that is half deleted is never taken for whole.
            folder.join(MANIFEST).delete()?;
            folder.delete()?;
            deleted.push(folder);
        }
    }
    Ok(deleted)
}
