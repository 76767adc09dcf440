//! Building a cache.
//!
//! The first pass ([`scatter`]) tokenizes stretches of the source into parts. The second
//! ([`gather`]) takes a thin slice of every part, packs it, and writes a shard. That is the global
//! shuffle, and it bounds the memory. A job of either pass depends only on the request and on what
//! is in the store, and always writes the same bytes: so a build resumes by skipping what is there,
//! twins do no harm, and the number of threads or machines leaves no trace.
//!
//! [`passes`] holds the steps. [`local`] runs them all in one process, and [`steps`] one at a time.

mod buckets;
mod collect;
mod encode;
mod frames;
mod gather;
mod layout;
mod lengths;
mod local;
mod parallel;
mod part;
mod passes;
mod plan;
mod record;
mod request;
mod scatter;
mod sealed;
mod settings;
mod steps;
mod tally;
#[cfg(test)]
mod tests;
mod work;

use std::num::NonZeroUsize;
use std::slice;

use rayon::ThreadPool;
pub use request::{Length, Model, Request, Share, Truncate};
pub use steps::Steps;

use self::plan::{Plan, SplitPlan};
use self::settings::{Recipe, Settings, Sizes};
use super::manifest::{MANIFEST, is_file_name};
use super::{Cache, current};
use crate::progress::Sink;
use crate::store::{Location, Permission};
use crate::task::{Reader, Split};
use crate::tokenize::Tokenizer;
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
    let pool = thread_pool(request.threads)?;
    let planned = match start(request, sizes, &pool, sink)? {
        Start::Done(cache) => return Ok(Built { cache, reused: true }),
        Start::Planned(planned) => planned,
    };
    local::run(&planned, &pool, sink)?;
    let cache =
        put_in_use(&request.cache_dir, &request.name, &planned.folder, request.model.name())?;
    Ok(Built { cache, reused: false })
}

enum Start {
    /// The cache is up to date, and in use.
    Done(Cache),
    Planned(Box<Planned>),
}

/// A plan, and what was opened to make it.
struct Planned {
    plan: Plan,
    folder: Location,
    tokenizer: Tokenizer,
    splits: Vec<Split>,
    readers: Vec<Reader>,
}

fn start(request: &Request, sizes: Sizes, pool: &ThreadPool, sink: &dyn Sink) -> Result<Start> {
    let _span = tracing::info_span!("plan").entered();
    let (name, task, model) = (&request.name, request.task, request.model.name());
    check_name("a cache", name)?;
    // Hashing the sources is long work. A folder that may only be read will do if it has the cache.
    let root = request.cache_dir.join(name);
    let may_reuse = !request.additional_dirs.is_empty() || current::highest(&root)?.is_some();
    if !may_reuse {
        root.check(Permission::ALL)?;
    }
    // The tokenizer loads while the sources are hashed. That of speech is made from them.
    let load = || (!task.is_speech()).then(|| ready_tokenizer(request.model)).transpose();
    let (tokenizer, splits) = pool.join(load, || task.open(sink));
    let (splits, tokenizer) = (splits?, tokenizer?);
    splits.iter().try_for_each(|split| check_name("a split", split.name()))?;
    let own = task.vocabulary(&splits)?;
    let tokenizer = own.or(tokenizer).expect("a task of speech has a vocabulary");
    let settings = Settings::resolve(request, &tokenizer, sizes)?;
    let recipe = settings.recipe(request, &tokenizer, &splits);
    let fingerprint = settings::fingerprint(&recipe);
    let folder = root.join(&fingerprint);

    if !request.overwrite
        && let Some(cache) = find_elsewhere(request, &fingerprint)?
    {
        return Ok(Start::Done(cache.for_model(model)));
    }
    let found = if request.overwrite { None } else { pool.install(|| find(&folder, name, sink))? };
    explain(request, &recipe, found.is_some(), sink);
    if let Some(cache) = found {
        current::select(&root, &fingerprint, model)?;
        return Ok(Start::Done(cache.for_model(model)));
    }
    if may_reuse {
        root.check(Permission::ALL)?;
    }
    let readers = splits.iter().map(|split| pool.install(|| split.plan(sink)));
    let readers = readers.collect::<Result<Vec<_>>>()?;
    let cut = |(split, reader): (_, &Reader)| SplitPlan::new(split, reader.units(), &settings);
    let cuts = splits.iter().zip(&readers).map(cut).collect();
    let plan = Plan::new(request, recipe, settings, &tokenizer, cuts);
    Ok(Start::Planned(Box::new(Planned { plan, folder, tokenizer, splits, readers })))
}

/// A model's tokenizer with its tables built, which all threads would otherwise wait for.
fn ready_tokenizer(model: Model) -> Result<Tokenizer> {
    let tokenizer = Tokenizer::load(model.files()?)?;
    tokenizer.encoder().encode("", &mut Vec::new())?;
    Ok(tokenizer)
}

/// Makes the finished build in `folder` the one that readers find.
fn put_in_use(cache_dir: &Location, name: &str, folder: &Location, model: &str) -> Result<Cache> {
    let cache = Cache::at(folder, name)?.ok_or_else(|| {
        Error::new(format!("{folder}: the folder was deleted during the build"))
            .with_hint("run the command again, and prune only when no build is running")
    })?;
    cache.check_files()?;
    current::select(&cache_dir.join(name), cache.fingerprint(), model)?;
    Ok(cache.for_model(model))
}

fn check_name(what: &str, name: &str) -> Result<()> {
    if is_file_name(name) {
        return Ok(());
    }
    Err(Error::usage(format!("{name:?} cannot be the name of {what}"))
        .with_hint("choose a name that has no slash and does not start with a dot"))
}

fn thread_count(threads: Option<NonZeroUsize>) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    threads.map_or(cores.min(DEFAULT_THREADS), |n| n.get().min(cores.max(DEFAULT_THREADS)))
}

fn thread_pool(threads: Option<NonZeroUsize>) -> Result<ThreadPool> {
    rayon::ThreadPoolBuilder::new().num_threads(thread_count(threads)).build().map_err(|error| {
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
