//! Saving in the background. Each host writes its own pieces; the first commits them all.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::{Location, concurrently};
use tpuft_pipeline::{Error, Result};

use super::manifest::{Contents, MANIFEST, Manifest};
use super::pieces::{self, Pieces, Share};
use super::{Checkpoint, Found, Lock, State, prune, step_folder};
use crate::report::Uploads;
use crate::runtime::{DeviceArray, Runtime};

/// A wait for the previous save that is worth a warning.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// Saves one run's checkpoints, one at a time. Dropping it waits for the save under way.
pub(crate) struct Writer {
    job: Job,
    running: Option<JoinHandle<Result<()>>>,
    has_warned: bool,
}

/// What a host needs to know to do its part of a save.
#[derive(Clone)]
pub(super) struct Job {
    pub run: Location,
    pub keep: usize,
    pub host: usize,
    pub hosts: usize,
    /// The same on every host, and new at each launch. It is in every file's name, so that nothing
    /// that a killed job left in a step's folder is taken for this one's.
    pub launch: u32,
    pub piece_bytes: usize,
    /// How long the first host waits for another.
    pub patience: Duration,
    pub sink: Arc<dyn Sink>,
    /// Nothing is committed by a job that has lost the folder.
    pub lock: Option<Arc<Lock>>,
    /// These are sent before each commit, since a resume takes no earlier step again.
    pub logs: Option<Arc<Uploads>>,
}

impl Writer {
    /// After each save, all but the last `keep` checkpoints and the best are deleted; 0 keeps all.
    /// On a pod, every host must make this call, and each later one, at the same point.
    pub(crate) fn new(
        run: &Location,
        keep: usize,
        runtime: &Runtime,
        sink: Arc<dyn Sink>,
    ) -> Result<Self> {
        let job = Job {
            run: run.clone(),
            keep,
            host: runtime.process_index(),
            hosts: runtime.process_count(),
            launch: runtime.launch_id()?,
            piece_bytes: 128 << 20,
            patience: Duration::from_secs(20 * 60),
            sink,
            lock: None,
            logs: None,
        };
        Ok(Self { job, running: None, has_warned: false })
    }

    /// Ties the first host's commits to its hold on the folder, and to its logs in a bucket.
    pub(crate) fn guarded(mut self, lock: Option<Arc<Lock>>, logs: Option<Arc<Uploads>>) -> Self {
        (self.job.lock, self.job.logs) = (lock, logs);
        self
    }

    /// Waits for the last save, copies the arrays off the devices, and returns while they are
    /// written. They may then be donated. Non-finite values fail the save.
    pub(crate) fn save<'a, Name: Into<String>>(
        &mut self,
        state: State,
        parameters: impl IntoIterator<Item = (Name, &'a DeviceArray)>,
        slots: impl IntoIterator<Item = (Name, &'a DeviceArray)>,
    ) -> Result<()> {
        let start = Instant::now();
        self.finish()?;
        if start.elapsed() > LONG_WAIT && !std::mem::replace(&mut self.has_warned, true) {
            self.job.sink.warn(&format!(
                "step {} waited {:.1} s for the previous save to end; a larger --save-every \
                 avoids that",
                state.step,
                start.elapsed().as_secs_f64()
            ));
        }
        let copy = |(name, array): (Name, &DeviceArray)| {
            Ok(Share { name: name.into(), shape: array.shape().clone(), tiles: array.own_tiles()? })
        };
        let parameters = parameters.into_iter().map(copy).collect::<Result<_>>()?;
        let slots = slots.into_iter().map(copy).collect::<Result<_>>()?;
        let job = self.job.clone();
        self.running = Some(thread::spawn(move || job.save(state, parameters, slots)));
        Ok(())
    }

    /// Fails if a save has, or if the folder is lost. It waits for nothing.
    pub(crate) fn poll(&mut self) -> Result<()> {
        self.job.lock.iter().try_for_each(|lock| lock.poll())?;
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish()
        } else {
            Ok(())
        }
    }

    /// Waits until the last save is committed.
    pub(crate) fn finish(&mut self) -> Result<()> {
        let outcome = self.running.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(Ok(Err(error))) = self.running.take().map(JoinHandle::join) {
            self.job.sink.warn(&error.to_string());
        }
    }
}

impl Job {
    pub(super) fn save(
        &self,
        state: State,
        parameters: Vec<Share>,
        slots: Vec<Share>,
    ) -> Result<()> {
        let step = state.step;
        let folder = step_folder(&self.run, step);
        let _span = tracing::info_span!("write", step).entered();
        let (written, logged) = thread::scope(|scope| {
            let logging = self.logs.as_ref().map(|logs| scope.spawn(|| logs.send()));
            let written = self.write_pieces(&folder, parameters, slots);
            (written, logging.map_or(Ok(()), |thread| thread.join().expect("it does not panic")))
        });
        let saved = written.and_then(|contents| {
            if self.host == 0 {
                return self.commit(&folder, Manifest { state, contents });
            }
            let receipt = serde_json::to_vec(&contents).expect("contents have only string keys");
            folder.join(&self.receipt_name(self.host)).put(&receipt)
        });
        saved.map_err(|error| error.at(format!("cannot save step {step}")))?;
        if self.host == 0
            && self.keep > 0
            && let Err(error) = prune(&self.run, step, self.keep)
        {
            self.sink.warn(&format!("old checkpoints were not deleted: {error}"));
        }
        logged
    }

    fn write_pieces(
        &self,
        folder: &Location,
        parameters: Vec<Share>,
        slots: Vec<Share>,
    ) -> Result<Contents> {
        let is_bad = |share: &&Share| !share.tiles.iter().all(|(_, tile)| pieces::is_finite(tile));
        if let Some(share) = parameters.iter().chain(&slots).find(is_bad) {
            return Err(Error::new(format!("`{}` holds a NaN or an infinity", share.name))
                .with_hint(
                    "earlier checkpoints are untouched; resume with a lower learning rate",
                ));
        }
        match Checkpoint::inspect(folder.clone())? {
            Found::Whole(_) => return Err(taken(folder)),
            Found::Damaged(_) if self.host == 0 => folder.join(MANIFEST).delete()?,
            Found::Damaged(_) | Found::Unfinished => {}
        }
        let mut files = Default::default();
        let mut write = |group: &str, shares| {
            let prefix = format!("{group}-{:08x}-{:05}", self.launch, self.host);
            Pieces { folder, prefix, limit: self.piece_bytes, files: &mut files }.write(shares)
        };
        let (parameters, slots) = (write("parameters", parameters)?, write("slots", slots)?);
        Ok(Contents { files, parameters, slots })
    }

    fn receipt_name(&self, host: usize) -> String {
        format!("receipt-{:08x}-{host:05}.json", self.launch)
    }

    fn commit(&self, folder: &Location, mut manifest: Manifest) -> Result<()> {
        let others = Vec::from_iter(1..self.hosts);
        for contents in concurrently(&others, |&host| self.await_receipt(folder, host))? {
            manifest.contents.merge(contents);
        }
        manifest.contents.check().map_err(Error::new)?;
        // JSON cannot hold a non-finite score, and one could never be the best.
        manifest.state.validation.take_if(|score| !score.value.is_finite());
        self.lock.iter().try_for_each(|lock| lock.confirm())?;
        if !folder.join(MANIFEST).create(&manifest.encode())? {
            return Err(taken(folder));
        }
        // What is left over only wastes space, and goes when the step is pruned.
        let mut left = folder.list().unwrap_or_default();
        left.retain(|e| e.name != MANIFEST && !manifest.contents.files.contains_key(&e.name));
        let _ = concurrently(&left, |entry| folder.join(&entry.name).delete());
        let _ = folder.sweep();
        Ok(())
    }

    /// A host writes its receipt after its pieces, so the receipts are the barrier.
    fn await_receipt(&self, folder: &Location, host: usize) -> Result<Contents> {
        let receipt = folder.join(&self.receipt_name(host));
        let (start, mut next_note) = (Instant::now(), Duration::from_secs(30));
        loop {
            if let Some(bytes) = receipt.try_read()? {
                let damaged = |cause| Error::new(format!("{receipt} is damaged")).with_cause(cause);
                return serde_json::from_slice(&bytes).map_err(damaged);
            }
            let waited = start.elapsed();
            if waited >= self.patience {
                return Err(Error::new(format!("host {host} did not write its part of {folder}"))
                    .with_hint(
                        "read that host's log, and check that all hosts share the run folder",
                    ));
            }
            if waited >= next_note {
                self.sink.note(&format!("waiting for host {host} to write its part of {folder}"));
                next_note *= 2;
            }
            thread::sleep((waited / 4).clamp(Duration::from_millis(5), Duration::from_secs(1)));
        }
    }
}

fn taken(folder: &Location) -> Error {
    Error::new(format!("{folder} already holds a checkpoint"))
        .with_hint("another job is using this run folder; stop it, or pass another --run-dir")
}
