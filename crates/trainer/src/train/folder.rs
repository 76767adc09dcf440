//! Makes sure that a run may write to its folder.

use std::sync::Arc;

use tpuft_pipeline::progress::{Silent, Sink};
use tpuft_pipeline::store::{Location, Permission};
use tpuft_pipeline::{Error, Result};

use crate::checkpoint::{Checkpoint, Lock, RUN_MARKER, Writer};
use crate::report::Report;
use crate::runtime::Runtime;

/// Refuses to start afresh among files that are not a run's, which the run would replace or shadow.
pub(super) fn check_unused(run: &Location, sink: &dyn Sink) -> Result<()> {
    let entries = run.list()?;
    let find = |wanted: fn(&str) -> bool| entries.iter().find(|entry| wanted(&entry.name));
    let clash = |name: &str| {
        name.ends_with(".safetensors")
            || ["config.json", "config.toml", "metrics.jsonl"].contains(&name)
    };
    if let (Some(file), None) = (find(clash), find(|name| name == RUN_MARKER)) {
        return Err(Error::usage(format!("{run} is not a run folder, and holds {}", file.name))
            .with_hint("pass a --run-dir of its own"));
    }
    if !run.join("checkpoints").list()?.is_empty() {
        sink.warn(&format!("no checkpoint in {run} has its manifest, so the run starts again"));
    }
    Ok(())
}

/// This job's right to write to its run folder. The first host holds the lock for all.
pub(super) struct Claim {
    run: Location,
    resumed: Option<u64>,
    lock: Option<Arc<Lock>>,
    sink: Arc<dyn Sink>,
}

impl Claim {
    /// For a run that goes on from the checkpoint of step `resumed`. Every host must make this call,
    /// and if it fails on one it fails on all.
    pub(super) fn take(
        run: &Location,
        resumed: Option<u64>,
        runtime: &Runtime,
        sink: &Arc<dyn Sink>,
    ) -> Result<Self> {
        let lock = run.check(Permission::ALL).and_then(|()| {
            let is_first = runtime.process_index() == 0;
            is_first.then(|| lock_at(run, resumed, sink)).transpose()
        });
        let failed = runtime.process_count() > 1 && runtime.on_any_host(lock.is_err())?;
        let lock = lock?.map(Arc::new);
        if failed {
            return Err(Error::new(format!("another host cannot train in {run}"))
                .with_hint("read the first host's log, and then the others'"));
        }
        Ok(Self { run: run.clone(), resumed, lock, sink: sink.clone() })
    }

    /// Opens the logs. Only the first host may.
    pub(super) fn report(&self) -> Result<Report> {
        let lock = self.lock.clone().expect("the first host has the lock");
        let permit = Box::new(move || lock.confirm());
        Report::open(&self.run, self.resumed, permit, self.sink.clone())
    }

    /// Every host must make this call.
    pub(super) fn writer(
        &self,
        keep: usize,
        runtime: &Runtime,
        report: Option<&Report>,
    ) -> Result<Writer> {
        let writer = Writer::new(&self.run, keep, runtime, self.sink.clone())?;
        Ok(writer.guarded(self.lock.clone(), report.and_then(Report::uploads)))
    }
}

/// The last job may have saved once more between the search for a checkpoint and its letting go.
fn lock_at(run: &Location, resumed: Option<u64>, sink: &Arc<dyn Sink>) -> Result<Lock> {
    let lock = Lock::take(run, sink.clone())?;
    match Checkpoint::latest(run, &Silent)?.map(|checkpoint| checkpoint.state().step) {
        Some(step) if Some(step) != resumed => {
            Err(Error::new(format!("another job saved step {step} in {run} as this one started"))
                .with_hint("that job has ended; run the same command to go on from there"))
        }
        _ => Ok(lock),
    }
}

/// Fails on every host unless all of them see one folder, and go on from the same `step`.
/// Otherwise that would show only at the first save.
pub(super) fn check_shared(run: &Location, step: u64, runtime: &Runtime) -> Result<()> {
    let note = run.join(&format!("launch-{:08x}", runtime.launch_id()?));
    let (is_first, text) = (runtime.process_index() == 0, step.to_string());
    let written = if is_first { note.put(text.as_bytes()) } else { Ok(()) };
    // This also waits for the write.
    let unwritten = runtime.on_any_host(written.is_err())?;
    written?;
    let seen = note.try_read();
    let agrees = matches!(&seen, Ok(Some(seen)) if *seen == text);
    let differs = runtime.on_any_host(!agrees)?;
    if is_first {
        note.delete()?;
    }
    seen?;
    if unwritten || differs {
        return Err(Error::new(format!("the hosts do not all see the same {run}")).with_hint(
            "pass a --run-dir in a bucket, or on a file system that every host has mounted",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::State;

    #[test]
    fn one_job_at_a_time_has_a_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let run = Location::from(scratch.path()).join("run");
        let (runtime, sink): (_, Arc<dyn Sink>) = (Runtime::cpu(2), Arc::new(Silent));
        let take = |resumed| Claim::take(&run, resumed, &runtime, &sink);
        let held = take(None).unwrap();
        assert!(take(None).err().unwrap().to_string().contains("another job is training"));
        let mut writer = held.writer(0, &runtime, None).unwrap();
        writer.save::<String>(State { step: 3, ..State::default() }, [], []).unwrap();
        drop((writer, held));
        // A process that another test is starting has a copy of the lock until it runs its program.
        let refusal = || take(None).err().unwrap().to_string();
        let late = std::iter::repeat_with(refusal).find(|error| !error.contains("is training"));
        assert!(late.unwrap().contains("another job saved step 3"));
    }

    #[test]
    fn hosts_that_share_a_folder_agree_and_leave_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let (run, runtime) = (Location::from(scratch.path()), Runtime::cpu(2));
        check_shared(&run, 7, &runtime).unwrap();
        assert_eq!(run.list().unwrap(), []);
        assert!(runtime.on_any_host(true).unwrap());
    }
}
