//! Requests to the hub: redirects, the token, timeouts and retries.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::is_commit;
use crate::{Error, Result};

/// Tries in a row that may fail without getting any further.
const TRIES: u32 = 4;
const MAX_REDIRECTS: usize = 8;
const MAX_PAUSE: Duration = Duration::from_secs(20);
const MAX_LISTING_BYTES: u64 = 64 << 20;

type Method = fn(&Agent, String) -> RequestBuilder<WithoutBody>;

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    /// The pause after a first failure. It doubles with each further one.
    pub(super) pause: Duration,
}

/// Why one try failed.
pub(super) enum Failure {
    /// Another try may succeed, not before `wait` if the server named one.
    Passing {
        reason: String,
        wait: Option<Duration>,
    },
    Lasting(Error),
}

pub(super) enum Reply {
    Found(Box<Found>),
    Missing { commit: Option<String> },
}

/// A file whose body is still to be read.
pub(super) struct Found {
    pub(super) commit: Option<String>,
    /// The hub's own tag for the content, which is usually a hash of it.
    pub(super) tag: Option<String>,
    /// The length of the whole file.
    pub(super) size: Option<u64>,
    /// Where in the file the body starts.
    pub(super) offset: u64,
    pub(super) body: Body,
}

impl Failure {
    pub(super) fn passing(reason: impl fmt::Display) -> Self {
        Self::Passing { reason: reason.to_string(), wait: None }
    }
}

impl Found {
    pub(super) fn into_bytes(self) -> Result<Vec<u8>, Failure> {
        let body = self.body.into_with_config().limit(MAX_LISTING_BYTES);
        body.read_to_vec().map_err(Failure::passing)
    }
}

impl Client {
    /// `patience` bounds each wait for the server, not the whole transfer.
    pub(super) fn new(endpoint: &str, token: Option<String>, patience: Duration) -> Self {
        // The provider that rustls prefers, for its post-quantum key exchange, is a large C build.
        #[allow(deprecated)]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let to_connect = Some(patience.min(Duration::from_secs(10)));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tpuft/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(to_connect)
            .timeout_connect(to_connect)
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        let endpoint = endpoint.trim().trim_end_matches('/').to_owned();
        Self { agent: config.build().into(), endpoint, token, pause: Duration::from_millis(300) }
    }

    /// Calls `attempt` until it succeeds or has failed too often. An attempt that sets its argument
    /// has kept some of its work, and starts the count again.
    pub(super) fn retrying<T>(
        &self,
        what: &str,
        mut attempt: impl FnMut(&mut bool) -> Result<T, Failure>,
    ) -> Result<T> {
        let mut failures = 0;
        loop {
            let mut advanced = false;
            let (reason, wait) = match attempt(&mut advanced) {
                Ok(value) => return Ok(value),
                Err(Failure::Lasting(error)) => return Err(error.at(format!("cannot get {what}"))),
                Err(Failure::Passing { reason, wait }) => (reason, wait),
            };
            failures = if advanced { 1 } else { failures + 1 };
            if failures == TRIES {
                let endpoint = &self.endpoint;
                return Err(Error::new(format!(
                    "cannot get {what} from the hub at {endpoint} in {TRIES} tries: {reason}"
                ))
                .with_hint("check the network and HF_ENDPOINT, or name a local folder instead"));
            }
            std::thread::sleep(wait.unwrap_or(self.pause * (1 << (failures - 1))).min(MAX_PAUSE));
        }
    }

    /// Asks for `path` from byte `offset` on. The server may send the whole file instead.
    pub(super) fn get(&self, path: &str, offset: u64) -> Result<Reply, Failure> {
        self.ask(Agent::get, path, offset)
    }

    /// What the server says of a file in answer to HEAD, if it answers that at all.
    pub(super) fn head(&self, path: &str) -> Option<Box<Found>> {
        match self.ask(Agent::head, path, 0) {
            Ok(Reply::Found(found)) => Some(found),
            _ => None,
        }
    }

    fn ask(&self, method: Method, path: &str, offset: u64) -> Result<Reply, Failure> {
        let hub = origin(&self.endpoint).ok_or_else(|| {
            let error = Error::usage(format!("HF_ENDPOINT is `{}`, not a URL", self.endpoint));
            Failure::Lasting(error.with_hint("set it to something like https://huggingface.co"))
        })?;
        let mut url = format!("{}{path}", self.endpoint);
        let (mut commit, mut tag, mut size) = (None, None, None);
        for _ in 0..=MAX_REDIRECTS {
            let at_hub = origin(&url).as_ref() == Some(&hub);
            let mut request =
                method(&self.agent, url.clone()).header("accept-encoding", "identity");
            if let Some(token) = self.token.as_ref().filter(|_| at_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let response = request.call().map_err(Failure::passing)?;
            let get = |name| header(&response, name);
            let status = response.status().as_u16();
            // Large files are served by another host, whose tags are not hashes of the content.
            if at_hub {
                let own_tag = get("etag").filter(|_| response.status().is_success());
                let named = get("x-linked-etag").or(own_tag);
                tag = tag.or(named.map(|t| t.trim_start_matches("W/").trim_matches('"').into()));
                commit = commit.or(get("x-repo-commit").filter(|c| is_commit(c)).map(Into::into));
                size = size.or(get("x-linked-size").and_then(|text| text.parse().ok()));
            }
            match (status, get("location")) {
                (200 | 206, _) => {
                    let offset = if status == 206 { offset } else { 0 };
                    let length = get("content-length").and_then(|text| text.parse::<u64>().ok());
                    let size = size.or(length.map(|length| length.saturating_add(offset)));
                    let body = response.into_body();
                    return Ok(Reply::Found(Box::new(Found { commit, tag, size, offset, body })));
                }
                (301..=308, Some(next)) => url = follow(&url, next),
                (404, _) if at_hub => return Ok(Reply::Missing { commit }),
                _ => return Err(self.refusal(&response)),
            }
        }
        let error = Error::new(format!("the hub redirected more than {MAX_REDIRECTS} times"));
        Err(Failure::Lasting(error.with_hint("check HF_ENDPOINT")))
    }

    fn refusal(&self, response: &Response<Body>) -> Failure {
        let mut reason = format!("the server answered {}", response.status());
        if let Some(message) = header(response, "x-error-message") {
            let _ = write!(reason, " ({message})");
        }
        let hint = match response.status().as_u16() {
            408 | 429 | 500.. => {
                let seconds = header(response, "retry-after").and_then(|text| text.parse().ok());
                return Failure::Passing { reason, wait: seconds.map(Duration::from_secs) };
            }
            401 | 403 if self.token.is_some() => "check the name, and that HF_TOKEN may read it",
            401 | 403 => "check the name; for a private or gated repository, set HF_TOKEN",
            _ => "check the name and HF_ENDPOINT",
        };
        Failure::Lasting(Error::new(reason).with_hint(hint))
    }
}

/// Leaves the token out.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port of a URL.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme_str()?, uri.authority()?).to_lowercase())
}

/// Where a redirect from `url` to `next` leads.
fn follow(url: &str, next: &str) -> String {
    let before = |separator| url.split_once(separator).map_or(url, |(head, _)| head);
    if next.starts_with("//") {
        format!("{}:{next}", before(':'))
    } else if next.starts_with('/') {
        format!("{}{next}", origin(url).unwrap_or_default())
    } else if origin(next).is_some() {
        next.to_owned()
    } else {
        format!("{}/{next}", before('?').rsplit_once('/').map_or(url, |(folder, _)| folder))
    }
}

/// Percent-encodes a path, keeping its slashes.
pub(super) fn escape(path: &str) -> String {
    path.bytes().fold(String::new(), |mut text, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
        text
    })
}
