//! GCS and S3 as stores. Everything asynchronous stays inside this module.

mod client;
mod gzip;
mod read;
mod region;
mod retry;
mod transport;
mod url;
mod write;

use std::hash::{BuildHasher, RandomState};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStoreExt};

use self::client::Bucket;
pub(super) use self::read::{Opened, Reader, open, read};
pub(super) use self::retry::announce;
use self::transport::Fault;
pub(super) use self::url::Url;
pub(super) use self::write::{create, put};
use super::{Entry, Permission};
use crate::Result;

/// Starts the name of the empty object that tests a permission. Listings leave it out.
const PROBE: &str = ".tpuft-check-";
const DELETES_AT_ONCE: usize = 16;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn path(url: &Url) -> Result<Path, Fault> {
    if url.key.is_empty() {
        return Err(Fault::Lasting("this is a whole bucket, not an object in it".into()));
    }
    Path::parse(&url.key).map_err(|error| Fault::Lasting(error.to_string()))
}

/// Gives `None` for what is not there, and keeps every other failure.
fn present<T>(result: Result<T, impl Into<Fault>>) -> Result<Option<T>, Fault> {
    match result.map_err(Into::into) {
        Err(fault) if fault.is_absence() => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn list(folder: &Url) -> Result<Vec<Entry>> {
    let bucket = Bucket::of(folder)?;
    let mut entries = bucket.runtime.block_on(bucket.entries(folder, Some("/")))?;
    entries.retain(|entry| !entry.name.starts_with(PROBE));
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

pub(super) fn delete(url: &Url) -> Result<()> {
    let bucket = Bucket::of(url)?;
    bucket.runtime.block_on(async {
        bucket.remove(url.clone()).await?;
        let inside = stream::iter(bucket.entries(url, None).await?);
        let deletes = inside.map(|entry| bucket.remove(url.join(&entry.name)));
        deletes.buffer_unordered(DELETES_AT_ONCE).try_collect().await
    })
}

/// Tries each operation in `folder`, on a name that nothing else uses.
pub(super) fn check(folder: &Url, needs: &[Permission]) -> Result<()> {
    let bucket = Bucket::of(folder)?;
    let probe = &folder.join(&format!("{PROBE}{:016x}", RandomState::new().hash_one(())));
    let attempt = |permission| async move {
        let (store, path) = (&bucket.store, path(probe)?);
        match permission {
            Permission::List => {
                let one = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
                bucket.page(folder, one).await.map(drop)
            }
            Permission::Get => present(store.get_opts(&path, GetOptions::new()).await).map(drop),
            Permission::Delete => present(store.delete(&path).await).map(drop),
            Permission::Create => Ok(store.put(&path, "".into()).await.map(drop)?),
        }
    };
    bucket.runtime.block_on(async {
        // Creating comes last, so that a check that fails leaves nothing behind.
        let order = [Permission::List, Permission::Get, Permission::Delete, Permission::Create];
        for permission in order.into_iter().filter(|permission| needs.contains(permission)) {
            bucket.retrying(permission, folder, |_| attempt(permission)).await?;
        }
        if needs.contains(&Permission::Create) {
            // A caller that does not need to delete may not be allowed to.
            let _ = bucket.remove(probe.clone()).await;
        }
        region::warn_if_far(bucket, folder).await;
        Ok(())
    })
}

fn prefix(folder: &Url) -> String {
    if folder.key.is_empty() { String::new() } else { format!("{}/", folder.key) }
}

impl Bucket {
    /// What lies below `folder`: its children, or without a delimiter every object.
    async fn entries(&self, folder: &Url, delimiter: Option<&'static str>) -> Result<Vec<Entry>> {
        let delimiter = delimiter.map(Into::into);
        let mut options = PaginatedListOptions { delimiter, ..Default::default() };
        let (mut entries, prefix) = (Vec::new(), prefix(folder));
        loop {
            let ask = |_| self.page(folder, options.clone());
            let page = self.retrying(Permission::List, folder, ask).await?;
            let folders = page.result.common_prefixes.into_iter().map(|path| (path, None));
            let objects =
                page.result.objects.into_iter().map(|meta| (meta.location, Some(meta.size)));
            // The object that a web console makes to stand for this folder has no name below it.
            entries.extend(folders.chain(objects).filter_map(|(path, size)| {
                let name = path.as_ref().strip_prefix(&prefix)?.into();
                Some(Entry { name, is_folder: size.is_none(), size })
            }));
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if options.page_token.is_none() {
                return Ok(entries);
            }
        }
    }

    async fn page(
        &self,
        folder: &Url,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult, Fault> {
        let prefix = Some(prefix(folder)).filter(|prefix| !prefix.is_empty());
        Ok(self.store.list_paginated(prefix.as_deref(), options).await?)
    }

    async fn remove(&self, url: Url) -> Result<()> {
        let url = &url;
        let attempt = |_| async move { present(self.store.delete(&path(url)?).await) };
        self.retrying(Permission::Delete, url, attempt).await.map(drop)
    }
}
