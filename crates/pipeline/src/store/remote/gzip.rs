//! Objects stored with `Content-Encoding: gzip`, for which GCS ignores ranges.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::sync::{Arc, Mutex, PoisonError};

use flate2::read::MultiGzDecoder;
use object_store::{Attribute, GetOptions};

use super::client::Bucket;
use super::path;
use super::transport::{Fault, Streamed};
use super::url::Url;
use crate::Result;
use crate::store::{Permission, local, sink};

impl Bucket {
    /// The object's content, in a temporary file. Each version is downloaded once.
    pub(super) fn unzipped(&self, url: &Url, tag: Option<String>) -> Result<Arc<local::File>> {
        type Copies = BTreeMap<(Url, Option<String>), Arc<local::File>>;
        static COPIES: Mutex<Copies> = Mutex::new(BTreeMap::new());
        let mut copies = COPIES.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (url.clone(), tag);
        if let Some(copy) = copies.get(&key) {
            return Ok(copy.clone());
        }
        sink().note(&format!("{url} is stored with Content-Encoding: gzip; downloading all of it"));
        let download = self.retrying(Permission::Get, url, |_| self.download(url));
        let copy = Arc::new(self.runtime.block_on(download)?);
        copies.insert(key, copy.clone());
        Ok(copy)
    }

    async fn download(&self, url: &Url) -> Result<local::File, Fault> {
        let disk = |error| Fault::Lasting(format!("cannot keep a temporary copy: {error}"));
        let mut options = GetOptions::new();
        options.extensions.insert(Streamed);
        let got = self.store.get_opts(&path(url)?, options).await?;
        let is_gzip =
            got.attributes.get(&Attribute::ContentEncoding).is_some_and(|e| &**e == "gzip");
        let (mut body, mut file) = (got.into_stream(), tempfile::tempfile().map_err(disk)?);
        while let Some(piece) = self.transport.next(&mut body).await? {
            file.write_all(&piece).map_err(disk)?;
        }
        if is_gzip {
            file.rewind().map_err(disk)?;
            let mut decoder = MultiGzDecoder::new(file);
            file = tempfile::tempfile().map_err(disk)?;
            io::copy(&mut decoder, &mut file).map_err(|error| match error.raw_os_error() {
                Some(_) => disk(error),
                None => Fault::Broken(format!("its gzip encoding is damaged: {error}")),
            })?;
        }
        local::File::new(file).map_err(disk)
    }
}
