//! Trying again, saying so, and what to tell the user when that does not help.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::client::Bucket;
use super::transport::Fault;
use super::url::{Service, Url};
use crate::store::{Permission, sink};
use crate::{Error, Result};

const PATIENCE: &str = "TPUFT_RETRY_SECONDS";
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Tries that are made however long they take.
const FEWEST_TRIES: u32 = 3;
/// After one warning, further retries are only counted for this long.
const QUIET: Duration = Duration::from_secs(10);

/// How long a request may go on failing.
pub(super) fn patience() -> Result<Duration> {
    let Some(text) = super::variable(PATIENCE) else { return Ok(Duration::from_secs(60)) };
    text.parse::<u32>().map(|seconds| Duration::from_secs(seconds.into())).map_err(|_| {
        Error::usage(format!("{PATIENCE} is `{text}`"))
            .with_hint("set it to a whole number of seconds")
    })
}

impl Fault {
    fn may_pass(&self) -> bool {
        match self {
            // 409 is S3's answer while another create of the same name is under way.
            Self::Refused { status, code, .. } => {
                matches!(status, 408 | 409 | 429 | 500..) || code == "RequestTimeout"
            }
            Self::Broken(_) => true,
            Self::Gzipped { .. } | Self::Lasting(_) => false,
        }
    }
}

impl Bucket {
    /// Calls `attempt`, with the number of failures so far, until it succeeds or cannot.
    pub(super) async fn retrying<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        needs: Permission,
        url: &Url,
        attempt: impl Fn(u32) -> F,
    ) -> Result<T> {
        let start = Instant::now();
        let mut failures = 0;
        loop {
            let fault = match attempt(failures).await {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            let what = format!("cannot {} {url}", needs.verb());
            if !fault.may_pass() {
                let hint = self.advice(needs, url, &fault);
                return Err(Error::new(what).with_cause(fault).with_hint(hint));
            }
            let pause = pause(failures, &fault).min(self.patience);
            failures += 1;
            if failures >= FEWEST_TRIES && start.elapsed() + pause > self.patience {
                let seconds = start.elapsed().as_secs_f64();
                return Err(Error::new(format!("{what} in {failures} tries over {seconds:.0} s"))
                    .with_cause(fault)
                    .with_hint(format!(
                        "check the network and the bucket's quotas, and run the command again; \
                         {PATIENCE} sets how long tpuft keeps trying"
                    )));
            }
            announce(&format!("{what}: {fault}; retrying in {:.1} s", pause.as_secs_f64()));
            tokio::time::sleep(pause).await;
        }
    }

    fn advice(&self, needs: Permission, url: &Url, fault: &Fault) -> String {
        let (bucket, identity) = (url.root(), &self.identity);
        let log_in = match url.service {
            Service::Gcs => {
                "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
            }
            Service::S3 => "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        };
        let permission = match (url.service, needs) {
            (Service::Gcs, Permission::List) => "storage.objects.list",
            (Service::Gcs, Permission::Get) => "storage.objects.get",
            (Service::Gcs, Permission::Create) => "storage.objects.create",
            (Service::Gcs, Permission::Delete) => "storage.objects.delete",
            (Service::S3, Permission::List) => "s3:ListBucket",
            (Service::S3, Permission::Get) => "s3:GetObject",
            (Service::S3, Permission::Create) => "s3:PutObject",
            (Service::S3, Permission::Delete) => "s3:DeleteObject",
        };
        let Fault::Refused { status, message, .. } = fault else {
            return "check the path, and run the command again".into();
        };
        match (status, identity) {
            (401 | 403, None) => {
                format!("this needs {permission}, and tpuft found no credentials: {log_in}")
            }
            (400, Some(identity)) if message.contains("invalid_grant") => {
                format!("the login of {identity} has expired: {log_in}")
            }
            (401, Some(identity)) => format!("{identity} was not accepted: {log_in}"),
            (403, Some(identity)) if (url.service, needs) == (Service::Gcs, Permission::Create) => {
                format!(
                    "grant {permission} on {bucket} to {identity}, and storage.objects.delete to \
                     replace an object"
                )
            }
            (403, Some(identity)) => format!("grant {permission} on {bucket} to {identity}"),
            (404, _) if !fault.is_absence() => {
                format!("there is no bucket {bucket}: check its name, or create it")
            }
            (301 | 307 | 400, _) if url.service == Service::S3 => {
                "check that AWS_REGION is the bucket's region".into()
            }
            _ => "check the path, and run the command again".into(),
        }
    }
}

/// Doubles with each failure. The jitter keeps the hosts of a pod from coming back together.
fn pause(failures: u32, fault: &Fault) -> Duration {
    let longest = (FIRST_PAUSE * (1 << failures.min(10))).min(LONGEST_PAUSE);
    let jitter = (RandomState::new().hash_one(()) % 512) as f64 / 1024.0;
    let asked = match fault {
        Fault::Refused { retry_after, .. } => *retry_after,
        _ => None,
    };
    longest.mul_f64(0.5 + jitter).max(asked.unwrap_or_default())
}

/// Warns of a retry, but not of each one: during an outage every reader has its own.
pub(in crate::store) fn announce(message: &str) {
    static SAID: Mutex<(Option<Instant>, u64)> = Mutex::new((None, 0));
    let (last, unsaid) = &mut *SAID.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_some_and(|last| last.elapsed() < QUIET) {
        *unsaid += 1;
        return;
    }
    *last = Some(Instant::now());
    match std::mem::take(unsaid) {
        0 => sink().warn(message),
        more => sink().warn(&format!("{message} ({more} more retries since the last warning)")),
    }
}
