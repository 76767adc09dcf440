//! The warning for a bucket that is far from the machine.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use object_store::client::{HttpRequest, HttpRequestBody};
use serde_json::Value;

use super::client::{Bucket, metadata_host};
use super::url::Url;
use crate::store::sink;

/// Advice is not worth a longer wait.
const PATIENCE: Duration = Duration::from_secs(2);

/// Warns once per bucket, and says nothing where either region is not to be had.
pub(super) async fn warn_if_far(bucket: &Bucket, url: &Url) {
    static ASKED: Mutex<BTreeSet<Url>> = Mutex::new(BTreeSet::new());
    if !ASKED.lock().unwrap_or_else(PoisonError::into_inner).insert(url.root()) {
        return;
    }
    if let Ok(Some((here, there))) = tokio::time::timeout(PATIENCE, regions(bucket, url)).await
        && !there.iter().any(|location| covers(location, &here))
    {
        sink().warn(&format!(
            "this machine is in the region {here}, but {} is in {}: reading and writing it is \
             slower, and the transfer is billed; use a bucket in {here}",
            url.root(),
            there.join(" and ")
        ));
    }
}

/// The machine's region, and the bucket's locations.
async fn regions(bucket: &Bucket, url: &Url) -> Option<(String, Vec<String>)> {
    let ((endpoint, tokens), host) = bucket.google.as_ref().zip(metadata_host())?;
    let zone = format!("http://{host}/computeMetadata/v1/instance/zone");
    let zone = get(bucket, &zone, "metadata-flavor", "Google").await?;
    let (here, _) = str::from_utf8(&zone).ok()?.rsplit('/').next()?.rsplit_once('-')?;

    // Unlike the bucket's own metadata, this needs only the permission to list.
    let layout = format!("{endpoint}/storage/v1/b/{}/storageLayout", url.bucket);
    let token = format!("Bearer {}", tokens.get_credential().await.ok()?.bearer);
    let layout = get(bucket, &layout, "authorization", &token).await?;
    let layout: Value = serde_json::from_slice(&layout).ok()?;
    let chosen = layout["customPlacementConfig"]["dataLocations"].as_array();
    let there = chosen.map_or(std::slice::from_ref(&layout["location"]), Vec::as_slice).iter();
    let there = there.map(|name| Some(name.as_str()?.to_lowercase())).collect::<Option<_>>()?;
    Some((here.into(), there))
}

async fn get(bucket: &Bucket, url: &str, header: &'static str, value: &str) -> Option<Bytes> {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.uri_mut() = url.parse().ok()?;
    request.headers_mut().insert(header, value.parse().ok()?);
    bucket.transport.send(request).await.ok()?.into_body().bytes().await.ok()
}

/// Whether a bucket's location, which may be a pair of regions or a continent, includes `region`.
fn covers(location: &str, region: &str) -> bool {
    let pair = match location {
        "us" => return region.starts_with("us-"),
        "eu" => return region.starts_with("europe-"),
        "asia" => return region.starts_with("asia-"),
        "asia1" => ["asia-northeast1", "asia-northeast2"],
        "eur4" => ["europe-north1", "europe-west4"],
        "eur5" => ["europe-west1", "europe-west2"],
        "eur7" => ["europe-west2", "europe-west3"],
        "eur8" => ["europe-west3", "europe-west6"],
        "nam4" => ["us-central1", "us-east1"],
        _ => return location == region,
    };
    pair.contains(&region)
}
