//! Writing an object: at once, in parts, or only if it is new.

use std::collections::VecDeque;

use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::{MultipartId, ObjectStoreExt, PutMode};
use tokio::task::JoinHandle;
use xxhash_rust::xxh3::Xxh3;

use super::client::Bucket;
use super::url::Url;
use super::{path, present, read};
use crate::store::{Location, Permission, Place};
use crate::{Error, Result};

/// Buckets take up to 10,000 parts of at least 5 MiB.
const PART: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 4;

pub(in crate::store) fn put(
    url: &Url,
    pieces: impl IntoIterator<Item = Result<impl AsRef<[u8]>>>,
) -> Result<()> {
    let bucket = Bucket::of(url)?;
    let (mut upload, mut pending) = (None, Vec::new());
    for piece in pieces {
        let piece = piece?;
        let mut rest = piece.as_ref();
        while pending.len() + rest.len() > PART {
            let (fitting, later) = rest.split_at(PART - pending.len());
            pending.extend_from_slice(fitting);
            rest = later;
            let upload = match &mut upload {
                Some(upload) => upload,
                None => upload.insert(Upload::start(bucket, url)?),
            };
            upload.send(std::mem::take(&mut pending).into())?;
        }
        pending.extend_from_slice(rest);
    }
    let last = Bytes::from(pending);
    if let Some(mut upload) = upload {
        upload.send(last)?;
        return upload.finish();
    }
    let attempt = |_| async { Ok(bucket.store.put(&path(url)?, last.clone().into()).await?) };
    bucket.runtime.block_on(bucket.retrying(Permission::Create, url, attempt)).map(drop)
}

pub(in crate::store) fn create(url: &Url, bytes: &[u8]) -> Result<bool> {
    let (bucket, bytes) = (Bucket::of(url)?, &Bytes::copy_from_slice(bytes));
    let attempt = |failures| async move {
        let (path, payload) = (path(url)?, bytes.clone().into());
        match bucket.store.put_opts(&path, payload, PutMode::Create.into()).await {
            Ok(_) => Ok(Some(true)),
            Err(error) => match super::Fault::from(error) {
                // After a failed try, what is in the way may be that very try.
                fault if fault.is(412) => Ok((failures == 0).then_some(false)),
                fault => Err(fault),
            },
        }
    };
    match bucket.runtime.block_on(bucket.retrying(Permission::Create, url, attempt))? {
        Some(is_ours) => Ok(is_ours),
        None => Ok(read(url)?.as_ref() == Some(bytes)),
    }
}

/// A multipart upload. Unless it finishes it is cancelled, since its parts would be billed.
struct Upload {
    bucket: &'static Bucket,
    url: Url,
    id: MultipartId,
    sending: VecDeque<JoinHandle<Result<PartId>>>,
    sent: Vec<PartId>,
    digest: Xxh3,
    is_open: bool,
}

impl Upload {
    fn start(bucket: &'static Bucket, url: &Url) -> Result<Self> {
        let attempt = |_| async { Ok(bucket.store.create_multipart(&path(url)?).await?) };
        let id = bucket.runtime.block_on(bucket.retrying(Permission::Create, url, attempt))?;
        let (sending, sent, digest) = Default::default();
        Ok(Self { bucket, url: url.clone(), id, sending, sent, digest, is_open: true })
    }

    fn send(&mut self, part: Bytes) -> Result<()> {
        self.digest.update(&part);
        self.wait_until(PARTS_AT_ONCE - 1)?;
        let (bucket, url, id) = (self.bucket, self.url.clone(), self.id.clone());
        let index = self.sent.len() + self.sending.len();
        self.sending.push_back(bucket.runtime.spawn(async move {
            let attempt = |_| async {
                Ok(bucket.store.put_part(&path(&url)?, &id, index, part.clone().into()).await?)
            };
            bucket.retrying(Permission::Create, &url, attempt).await
        }));
        Ok(())
    }

    fn wait_until(&mut self, under_way: usize) -> Result<()> {
        while self.sending.len() > under_way
            && let Some(oldest) = self.sending.pop_front()
        {
            let stopped =
                |cause| Error::new(format!("cannot create {}", self.url)).with_cause(cause);
            self.sent.push(self.bucket.runtime.block_on(oldest).map_err(stopped)??);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.wait_until(0)?;
        let Self { bucket, url, id, sent, .. } = &self;
        let attempt = |_| async {
            present(bucket.store.complete_multipart(&path(url)?, id, sent.clone()).await)
        };
        let answer = bucket.runtime.block_on(bucket.retrying(Permission::Create, url, attempt))?;
        self.is_open = false;
        // The upload is unknown too if a try completed it and the answer was lost.
        if answer.is_some() || self.is_stored()? {
            return Ok(());
        }
        Err(Error::new(format!("cannot create {}: the upload was cancelled", self.url))
            .with_hint("check the bucket's lifecycle rules, and run the command again"))
    }

    fn is_stored(&self) -> Result<bool> {
        let Some(object) = Location(Place::Remote(self.url.clone())).try_open()? else {
            return Ok(false);
        };
        let mut digest = Xxh3::new();
        for start in (0..object.size()).step_by(PART) {
            digest.update(&object.read(start..object.size().min(start + PART as u64))?);
        }
        Ok(digest.digest128() == self.digest.digest128())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
        if let Some(path) = path(&self.url).ok().filter(|_| self.is_open) {
            // The failure that led here is the one to report.
            let _ =
                self.bucket.runtime.block_on(self.bucket.store.abort_multipart(&path, &self.id));
        }
    }
}
