//! Files that grow by whole records: appended to on disk, and rewritten in a bucket.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::{Location, concurrently};
use tpuft_pipeline::{Error, Result};

/// GCS takes one write a second to a name.
const SHORTEST_GAP: Duration = Duration::from_millis(1050);
/// How far a bucket lags behind the run. Long logs lag more, so as to stay within `UPLOAD_RATE`.
const INTERVAL: Duration = Duration::from_secs(10);
/// In bytes a second.
const UPLOAD_RATE: f64 = 100e3;

/// Asked before each upload, which its error prevents.
pub(crate) type Permit = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// Two logs that grow together.
pub(super) enum Logs {
    Disk(Vec<(Location, File)>),
    Bucket(Uploader),
}

impl Logs {
    /// Replaces each file by its first bytes.
    pub(super) fn create(
        files: [(Location, Vec<u8>); 2],
        permit: Permit,
        sink: Arc<dyn Sink>,
    ) -> Result<Self> {
        concurrently(&files, |(place, start)| place.put(start))?;
        let open = |(place, _): &(Location, _)| {
            let file = File::options().append(true).open(place.as_local()?);
            Some(file.map(|file| (place.clone(), file)).map_err(|cause| cannot_write(place, cause)))
        };
        if let Some(opened) = files.iter().map(open).collect::<Option<Result<_>>>() {
            return opened.map(Self::Disk);
        }
        let contents = Mutex::new(Contents { files, is_sent: true, last_try: Instant::now() });
        Ok(Self::Bucket(Uploader::start(
            Uploads { fresh: Mutex::default(), contents, permit },
            sink,
        )))
    }

    /// Adds a record to each. This never waits for a bucket.
    pub(super) fn append(&mut self, records: [&[u8]; 2]) -> Result<()> {
        match self {
            Self::Disk(files) => {
                files.iter_mut().zip(records).try_for_each(|((place, file), new)| {
                    file.write_all(new).map_err(|cause| cannot_write(place, cause))
                })
            }
            Self::Bucket(Uploader { uploads, .. }) => {
                lock(&uploads.fresh).iter_mut().zip(records).for_each(|(all, new)| all.extend(new));
                Ok(())
            }
        }
    }

    pub(super) fn uploads(&self) -> Option<Arc<Uploads>> {
        match self {
            Self::Disk(_) => None,
            Self::Bucket(uploader) => Some(uploader.uploads.clone()),
        }
    }
}

/// The logs of a run in a bucket, where nothing can be appended to.
pub(crate) struct Uploads {
    /// Records that are not in `contents` yet. Only this is locked to add one.
    fresh: Mutex<[Vec<u8>; 2]>,
    contents: Mutex<Contents>,
    permit: Permit,
}

struct Contents {
    files: [(Location, Vec<u8>); 2],
    is_sent: bool,
    last_try: Instant,
}

impl Uploads {
    /// Returns once the bucket has every record so far.
    pub(crate) fn send(&self) -> Result<()> {
        let mut contents = lock(&self.contents);
        let fresh = std::mem::take(&mut *lock(&self.fresh));
        contents.is_sent &= fresh.iter().all(Vec::is_empty);
        if contents.is_sent {
            return Ok(());
        }
        contents.files.iter_mut().zip(fresh).for_each(|((_, all), new)| all.extend(new));
        thread::sleep(SHORTEST_GAP.saturating_sub(contents.last_try.elapsed()));
        (self.permit)()?;
        let sent = concurrently(&contents.files, |(place, bytes)| place.put(bytes));
        (contents.is_sent, contents.last_try) = (sent.is_ok(), Instant::now());
        sent.map(drop)
    }

    fn interval(&self) -> Duration {
        let bytes: usize = lock(&self.contents).files.iter().map(|(_, bytes)| bytes.len()).sum();
        INTERVAL.max(Duration::from_secs_f64(bytes as f64 / UPLOAD_RATE))
    }
}

/// A thread that sends the logs at intervals, and once more when this is dropped.
pub(super) struct Uploader {
    uploads: Arc<Uploads>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Uploader {
    fn start(uploads: Uploads, sink: Arc<dyn Sink>) -> Self {
        let (uploads, (stop, stopped)) = (Arc::new(uploads), crossbeam_channel::bounded(0));
        let shared = uploads.clone();
        let thread = thread::spawn(move || {
            let mut goes_on = true;
            while goes_on {
                goes_on = stopped.recv_timeout(shared.interval()) == Err(RecvTimeoutError::Timeout);
                // Nothing is lost yet: the next upload has it all, and a save reports a failure.
                if let Err(error) = shared.send() {
                    sink.warn(&format!("the run's logs are not up to date: {error}"));
                }
            }
        });
        Self { uploads, thread: Some((stop, thread)) }
    }
}

impl Drop for Uploader {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cannot_write(location: &Location, cause: io::Error) -> Error {
    Error::new(format!("cannot write {location}"))
        .with_cause(cause)
        .with_hint("check the disk's free space and permissions; the same command resumes the run")
}
