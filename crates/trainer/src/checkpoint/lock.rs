//! One job at a time in a run folder.
//!
//! On disk the system holds a file lock, and lets go if the job dies. In a bucket a job creates
//! `jobs/N.json` with the next number, which only one can, and keeps rewriting it. The highest
//! number has the folder. A newcomer takes the next once that file stands still, which needs no
//! agreement between clocks; a job that was only slow then finds that it has lost, and stops.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use serde::{Deserialize, Serialize};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

/// The file that marks a run folder. On disk, it is locked while a job trains there.
pub(crate) const RUN_MARKER: &str = "tpuft.lock";

const BEAT: Duration = Duration::from_secs(3);
/// How long a job's file must stand still before the job is taken for dead.
const SILENCE: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_millis(500);

/// Keeps other jobs out of a run folder until it is dropped.
pub(crate) struct Lock {
    _file: Option<File>,
    lease: Option<(Arc<Lease>, Sender<()>, JoinHandle<()>)>,
}

impl Lock {
    pub(crate) fn take(run: &Location, sink: Arc<dyn Sink>) -> Result<Self> {
        let Some(folder) = run.as_local() else {
            let lease = Arc::new(Lease::take(run, sink.as_ref())?);
            let (shared, (stop, stopped)) = (lease.clone(), crossbeam_channel::bounded(0));
            let thread = thread::spawn(move || {
                let is_due = || stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout);
                shared.keep_alive(is_due, sink.as_ref());
            });
            return Ok(Self { _file: None, lease: Some((lease, stop, thread)) });
        };
        let open = || {
            fs::create_dir_all(folder)?;
            File::options().create(true).append(true).open(folder.join(RUN_MARKER))
        };
        let file = open().map_err(|cause| {
            Error::new(format!("cannot write to {run}"))
                .with_cause(cause)
                .with_hint("check the path and its permissions, or pass another --run-dir")
        })?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(busy(run, None)),
            // Some mounted file systems have no locks. Checkpoints are still never overwritten.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self { _file: Some(file), lease: None }),
        }
    }

    /// Fails if another job is known to have taken the folder over. It makes no request.
    pub(crate) fn poll(&self) -> Result<()> {
        self.lease.iter().try_for_each(|(lease, ..)| lease.poll())
    }

    /// Asks the bucket whether the folder is still this job's.
    pub(crate) fn confirm(&self) -> Result<()> {
        self.lease.iter().try_for_each(|(lease, ..)| lease.confirm())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((_, stop, thread)) = self.lease.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// What a job says of itself in its file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Job {
    id: String,
    host: String,
    pid: u32,
    /// With these, a newcomer on the same machine can see at once that the process has ended.
    machine: Option<String>,
    started: Option<String>,
    /// Makes each rewrite differ.
    beat: u64,
}

impl Job {
    fn this() -> Self {
        let (pid, host) = (std::process::id(), fs::read_to_string("/proc/sys/kernel/hostname"));
        let id = format!("{:016x}", RandomState::new().hash_one(pid));
        let host = host.unwrap_or_default().trim().into();
        Self { id, host, pid, machine: machine(), started: start_time(pid), beat: 0 }
    }

    fn has_ended(&self, here: &Self) -> bool {
        let is_here = (&self.host, &self.machine) == (&here.host, &here.machine);
        is_here && self.machine.is_some() && start_time(self.pid) != self.started
    }

    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a job has only string keys")
    }
}

/// What is equal for processes that mean the same by a process id.
fn machine() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// Tells a living process from an earlier one with its id.
fn start_time(pid: u32) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = status.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18).map(String::from)
}

struct Lease {
    run: Location,
    number: u64,
    job: Job,
    lost: OnceLock<Error>,
}

impl Lease {
    fn take(run: &Location, sink: &dyn Sink) -> Result<Self> {
        let (job, before) = (Job::this(), holder(run)?);
        if let Some(last) = before.as_ref().filter(|(_, last)| !last.has_ended(&job)) {
            let seconds = SILENCE.as_secs();
            sink.note(&format!(
                "checking that the last job in {run} has ended; this takes {seconds} s"
            ));
            let start = Instant::now();
            while start.elapsed() < SILENCE {
                thread::sleep(GLANCE);
                match holder(run)? {
                    None => break,
                    Some(now) if now == *last => {}
                    Some((_, other)) => return Err(busy(run, Some(&other))),
                }
            }
        }
        run.join(RUN_MARKER).create(b"")?;
        let number = before.map_or(1, |(number, _)| number.saturating_add(1));
        let lease = Self { run: run.clone(), number, job, lost: OnceLock::new() };
        if !file(run, number).create(&lease.job.encode())? {
            return Err(busy(run, None));
        }
        lease.confirm()?;
        let mut earlier = numbers(run)?.into_iter().filter(|&other| other < number);
        earlier.try_for_each(|other| file(run, other).delete()).map(|()| lease)
    }

    fn poll(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    fn confirm(&self) -> Result<()> {
        self.poll()?;
        if holder(&self.run)?.is_none_or(|(_, job)| job.id != self.job.id) {
            let error = Error::new(format!("another job has taken over {}", self.run));
            let _ = self.lost.set(error.with_hint("run one job at a time, each in its own folder"));
        }
        self.poll()
    }

    /// Rewrites the job's file whenever `is_due` returns true, and deletes it in the end.
    fn keep_alive(&self, is_due: impl Fn() -> bool, sink: &dyn Sink) {
        let (file, mut job) = (file(&self.run, self.number), self.job.clone());
        while is_due() && self.poll().is_ok() {
            job.beat += 1;
            if let Err(error) = self.confirm().and_then(|()| file.put(&job.encode()))
                && self.poll().is_ok()
            {
                sink.warn(&format!("another job could now take the run folder: {error}"));
            }
        }
        // If this fails, the next job waits a little, as it does after a kill.
        let _ = self.confirm().and_then(|()| file.delete());
    }
}

fn file(run: &Location, number: u64) -> Location {
    run.join(&format!("jobs/{number}.json"))
}

fn numbers(run: &Location) -> Result<Vec<u64>> {
    let entries = run.join("jobs").list()?;
    Ok(entries.iter().filter_map(|entry| entry.name.strip_suffix(".json")?.parse().ok()).collect())
}

/// The job with the highest number. A file that makes no sense is a job that nothing is known of.
fn holder(run: &Location) -> Result<Option<(u64, Job)>> {
    let Some(number) = numbers(run)?.into_iter().max() else { return Ok(None) };
    let bytes = file(run, number).try_read()?;
    Ok(bytes.map(|bytes| (number, serde_json::from_slice(&bytes).unwrap_or_default())))
}

fn busy(run: &Location, job: Option<&Job>) -> Error {
    let who = job.map(|job| format!(": process {} on {}", job.pid, job.host)).unwrap_or_default();
    Error::new(format!("another job is training in {run}{who}"))
        .with_hint("stop that job, or pass another --run-dir")
}
