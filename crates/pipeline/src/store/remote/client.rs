//! The one place where a store is built, and so where credentials are chosen.
//!
//! Given no credentials, `object_store` asks a metadata server, whatever the endpoint. Here that
//! happens only on a machine that is known to have one.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ObjectStore, RetryConfig};
use tokio::runtime::{self, Runtime};

use super::transport::Transport;
use super::url::{Service, Url};
use super::{retry, variable};
use crate::store::sink;
use crate::{Error, Result};

pub(super) trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

/// A client for one bucket. It lives as long as the process.
pub(super) struct Bucket {
    pub(super) store: Box<dyn Store>,
    /// Whose credentials are sent, in words, or `None` for anonymous requests.
    pub(super) identity: Option<String>,
    /// For GCS's JSON API: its endpoint, and the source of tokens.
    pub(super) google: Option<(String, GcpCredentialProvider)>,
    pub(super) patience: Duration,
    pub(super) transport: &'static Transport,
    pub(super) runtime: &'static Runtime,
}

impl Bucket {
    /// The client for the bucket that `url` is in. This makes no request.
    pub(super) fn of(url: &Url) -> Result<&'static Self> {
        static BUCKETS: Mutex<BTreeMap<Url, &Bucket>> = Mutex::new(BTreeMap::new());
        let mut buckets = BUCKETS.lock().unwrap_or_else(PoisonError::into_inner);
        let root = url.root();
        if let Some(bucket) = buckets.get(&root) {
            return Ok(bucket);
        }
        let bucket = Box::leak(Box::new(Self::build(&root)?));
        if bucket.identity.is_none() {
            sink().note(&format!("found no credentials for {root}; using it as a public bucket"));
        }
        buckets.insert(root, bucket);
        Ok(bucket)
    }

    fn build(url: &Url) -> Result<Self> {
        let patience = retry::patience()?;
        let (runtime, transport) = shared(patience)?;
        // Retries are ours, in `retry`.
        let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        let unusable = |cause| {
            Error::new(format!("cannot use the credentials for {url}")).with_cause(cause).with_hint(
                match url.service {
                    Service::Gcs => {
                        "set GOOGLE_APPLICATION_CREDENTIALS to a service account's key, or run \
                         `gcloud auth application-default login`"
                    }
                    Service::S3 => "set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                },
            )
        };
        match url.service {
            Service::Gcs => {
                let (builder, identity) = google()?;
                let endpoint = builder.get_config_value(&GoogleConfigKey::BaseUrl);
                let endpoint = endpoint.unwrap_or_else(|| "https://storage.googleapis.com".into());
                let builder = builder.with_bucket_name(&url.bucket).with_retry(once);
                let store = builder.with_http_connector(transport.clone()).build();
                let store = store.map_err(unusable)?;
                let google = Some((endpoint, store.credentials().clone()));
                Ok(Self { store: Box::new(store), identity, google, patience, transport, runtime })
            }
            Service::S3 => {
                let (builder, identity) = amazon()?;
                let builder = builder.with_bucket_name(&url.bucket).with_retry(once);
                let store = builder.with_http_connector(transport.clone()).build();
                let store = Box::new(store.map_err(unusable)?);
                Ok(Self { store, identity, google: None, patience, transport, runtime })
            }
        }
    }
}

/// The threads that drive all connections, and the connections.
fn shared(patience: Duration) -> Result<&'static (Runtime, Transport)> {
    static SHARED: OnceLock<Result<(Runtime, Transport)>> = OnceLock::new();
    let start = || {
        let failed = || Error::new("cannot start the client for buckets");
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads).thread_name("store").enable_all().build();
        let stall = (patience / 6).clamp(Duration::from_secs(1), Duration::from_secs(30));
        let transport = Transport::new(stall).map_err(|cause| {
            failed().with_cause(cause).with_hint("install the system's CA certificates")
        });
        Ok((runtime.map_err(|cause| failed().with_cause(cause))?, transport?))
    };
    SHARED.get_or_init(start).as_ref().map_err(Error::clone)
}

/// Google's order: a token or key in the environment, gcloud's login, the machine's account.
fn google() -> Result<(GoogleCloudStorageBuilder, Option<String>)> {
    use GoogleConfigKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};

    if let Some(endpoint) = endpoint("STORAGE_EMULATOR_HOST")? {
        let builder = GoogleCloudStorageBuilder::new().with_base_url(&endpoint);
        return Ok((builder.with_bearer_token("emulator"), Some("the emulator's user".into())));
    }
    let mut builder = GoogleCloudStorageBuilder::from_env();
    if let Some(endpoint) = endpoint("GOOGLE_BASE_URL")? {
        builder = builder.with_base_url(&endpoint);
    }
    let setting = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
    let gcloud = variable("CLOUDSDK_CONFIG")
        .or_else(|| Some(format!("{}/.config/gcloud", variable("HOME")?)))
        .map(|folder| format!("{folder}/application_default_credentials.json"));
    let identity = if setting(BearerToken).or_else(|| setting(ServiceAccountKey)).is_some() {
        "the account given in the environment".into()
    } else if let Some(file) = setting(ServiceAccount).or_else(|| setting(ApplicationCredentials)) {
        format!("the account in {file}")
    } else if let Some(file) = gcloud.filter(|file| Path::new(file).exists()) {
        builder = builder.with_application_credentials(&file);
        format!("the account in {file}")
    } else if metadata_host().is_some() {
        "this machine's service account".into()
    } else {
        // Skipping the signature does not keep a write from asking for a token.
        return Ok((builder.with_skip_signature(true).with_bearer_token(""), None));
    };
    Ok((builder, Some(identity)))
}

fn amazon() -> Result<(AmazonS3Builder, Option<String>)> {
    use AmazonS3ConfigKey as Key;

    // Not every service that speaks S3's protocol deletes in bulk.
    let mut builder = AmazonS3Builder::from_env().with_disable_bulk_delete(true);
    let names = [("AWS_ENDPOINT_URL", Key::Endpoint), ("AWS_ENDPOINT_URL_S3", Key::S3Endpoint)];
    for (name, key) in names {
        if let Some(endpoint) = endpoint(name)? {
            builder = builder.with_config(key, endpoint);
        }
    }
    let has_any = |keys: &[Key]| keys.iter().any(|key| builder.get_config_value(key).is_some());
    let roles = [
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
    ];
    let identity = if has_any(&[Key::AccessKeyId, Key::SecretAccessKey]) {
        "the user of AWS_ACCESS_KEY_ID"
    } else if has_any(&roles) {
        "this container's role"
    } else if !has_any(&[Key::Endpoint, Key::S3Endpoint]) && is_made_by("Amazon") {
        "this machine's role"
    } else {
        return Ok((builder.with_skip_signature(true), None));
    };
    Ok((builder, Some(identity.into())))
}

/// The URL in the variable `name`, which may be given as a bare `HOST:PORT`.
fn endpoint(name: &str) -> Result<Option<String>> {
    let Some(text) = variable(name) else { return Ok(None) };
    let full = if text.contains("://") { text.clone() } else { format!("http://{text}") };
    match reqwest::Url::parse(&full) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => {
            Ok(Some(url.as_str().trim_end_matches('/').into()))
        }
        _ => Err(Error::usage(format!("{name} is `{text}`, which is not a URL"))
            .with_hint("set it to something like http://localhost:9000, or unset it")),
    }
}

/// Google's metadata server, on a machine that has one.
pub(super) fn metadata_host() -> Option<String> {
    let is_ruled_out = variable("STORAGE_EMULATOR_HOST").is_some()
        || variable("NO_GCE_CHECK").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    variable("GCE_METADATA_HOST").or_else(|| {
        (!is_ruled_out && is_made_by("Google")).then(|| "metadata.google.internal".into())
    })
}

fn is_made_by(cloud: &str) -> bool {
    let says = |file| std::fs::read_to_string(format!("/sys/class/dmi/id/{file}"));
    ["sys_vendor", "product_name"].map(says).iter().flatten().any(|name| name.starts_with(cloud))
}
