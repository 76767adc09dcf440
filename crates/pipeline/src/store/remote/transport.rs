//! The HTTP layer under `object_store`: timeouts, and failures that keep their meaning.
//!
//! Left to itself, `object_store` reports a 403 on a listing as a generic error, a missing bucket as
//! a missing object, and no `Retry-After` at all. So every failure is turned into a [`Fault`] here,
//! which comes out at the other end as the error's cause.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use reqwest::header::{self, HeaderMap, HeaderValue};
use tokio::time::timeout;

/// An upload that is slower than this, in bytes a second, counts as stalled.
const SLOWEST_UPLOAD: f64 = 64e3;

/// Why one request failed.
#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// The server said no.
    Refused {
        status: u16,
        /// Such as `NoSuchBucket`, or empty.
        code: String,
        message: String,
        retry_after: Option<Duration>,
    },
    /// No whole answer came. The request may have been carried out.
    Broken(String),
    /// The object is stored with `Content-Encoding: gzip`, so it has no ranges.
    Gzipped { tag: Option<String> },
    /// No further try can help.
    Lasting(String),
}

impl Fault {
    pub(super) fn is(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }

    /// Whether the bucket is there and what was asked for is not.
    pub(super) fn is_absence(&self) -> bool {
        matches!(self, Self::Refused { status: 404, code, .. } if code != "NoSuchBucket")
    }

    fn refusal(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let element = |name: &str| {
            let (_, rest) = body.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0.to_owned())
        };
        let said = element("Details").or_else(|| element("Message"));
        let said = said.as_deref().unwrap_or(if body.starts_with('<') { "" } else { body });
        let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let seconds = text(headers, "retry-after").and_then(|seconds| seconds.parse().ok());
        Self::Refused {
            status,
            code: element("Code").unwrap_or_default(),
            message: words.chars().take(400).collect(),
            retry_after: seconds.map(Duration::from_secs),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { status, code, message, .. } => {
                write!(f, "{}", format!("HTTP {status} {code}").trim_end())?;
                if message.is_empty() { Ok(()) } else { write!(f, ": {message}") }
            }
            Self::Broken(reason) | Self::Lasting(reason) => f.write_str(reason),
            Self::Gzipped { .. } => f.write_str("it is stored with Content-Encoding: gzip"),
        }
    }
}

impl std::error::Error for Fault {}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::InvalidPath { .. } => Self::Lasting(error.to_string()),
            _ => behind(&error),
        }
    }
}

impl From<HttpError> for Fault {
    fn from(error: HttpError) -> Self {
        behind(&error)
    }
}

/// The fault among an error's causes, or else its last cause, which says the most.
fn behind(mut error: &(dyn std::error::Error + 'static)) -> Fault {
    loop {
        match (error.downcast_ref::<Fault>(), error.source()) {
            (Some(fault), _) => return fault.clone(),
            (None, Some(cause)) => error = cause,
            (None, None) => return Fault::Broken(error.to_string()),
        }
    }
}

/// On a request: hand over the body as it arrives, and as it is stored.
#[derive(Clone, Copy)]
pub(super) struct Streamed;

/// On an answer: the CRC-32C that GCS keeps of the whole object.
#[derive(Clone, Copy)]
pub(super) struct Crc32c(pub(super) u32);

/// One pool of connections for all buckets.
#[derive(Clone, Debug)]
pub(super) struct Transport {
    client: HttpClient,
    /// How long the server may stay silent.
    stall: Duration,
}

impl Transport {
    pub(super) fn new(stall: Duration) -> object_store::Result<Self> {
        // The provider that rustls prefers is a large C build. This fails if one is set already.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let agent = HeaderValue::from_static(concat!("tpuft/", env!("CARGO_PKG_VERSION")));
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let client = ReqwestConnector::default().connect(&options.with_user_agent(agent))?;
        Ok(Self { client, stall })
    }

    /// Sends a request once. Only a success comes back as an answer.
    pub(super) async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, Fault> {
        let is_streamed = request.extensions().get::<Streamed>().is_some();
        let is_ranged = request.headers().contains_key(header::RANGE);
        if is_streamed {
            request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        // Nothing comes back during an upload, however healthy it is.
        let sending = request.body().content_length() as f64 / SLOWEST_UPLOAD;
        let limit = self.stall + Duration::from_secs_f64(sending);
        let answer = timeout(limit, self.client.execute(request)).await;
        let (mut head, body) = answer.map_err(|_| silence(limit))??.into_parts();
        if head.status.is_success() {
            let encodings = ["content-encoding", "x-goog-stored-content-encoding"];
            if is_ranged && encodings.iter().any(|name| text(&head.headers, name) == Some("gzip")) {
                return Err(Fault::Gzipped { tag: text(&head.headers, "etag").map(Into::into) });
            }
            if let Some(crc) = crc32c(&head.headers) {
                head.extensions.insert(crc);
            }
            if is_streamed {
                // `object_store` insists on a length, which a transcoded answer lacks.
                head.headers.entry(header::CONTENT_LENGTH).or_insert(0.into());
                return Ok(HttpResponse::from_parts(head, body));
            }
        }
        let length = text(&head.headers, "content-length").and_then(|length| length.parse().ok());
        let mut bytes = Vec::with_capacity(length.unwrap_or(0).min(super::read::CHUNK) as usize);
        let mut stream = body.bytes_stream();
        while let Some(piece) = self.next(&mut stream).await? {
            bytes.extend_from_slice(&piece);
        }
        if !head.status.is_success() {
            let body = String::from_utf8_lossy(&bytes);
            return Err(Fault::refusal(head.status.as_u16(), &head.headers, &body));
        }
        Ok(HttpResponse::from_parts(head, bytes.into()))
    }

    /// The next piece of a body, unless the server has fallen silent.
    pub(super) async fn next<E: Into<Fault>>(
        &self,
        body: &mut BoxStream<'static, Result<Bytes, E>>,
    ) -> Result<Option<Bytes>, Fault> {
        let piece = timeout(self.stall, body.next()).await.map_err(|_| silence(self.stall))?;
        piece.transpose().map_err(Into::into)
    }
}

fn silence(limit: Duration) -> Fault {
    Fault::Broken(format!("no answer for {:.0} s", limit.as_secs_f64()))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn crc32c(headers: &HeaderMap) -> Option<Crc32c> {
    let values = headers.get_all("x-goog-hash").into_iter().filter_map(|value| value.to_str().ok());
    let mut hashes = values.flat_map(|value| value.split(','));
    let encoded = hashes.find_map(|hash| hash.trim().strip_prefix("crc32c="))?;
    Some(Crc32c(u32::from_be_bytes(BASE64.decode(encoded).ok()?.try_into().ok()?)))
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.send(request).await.map_err(|fault| HttpError::new(HttpErrorKind::Unknown, fault))
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
