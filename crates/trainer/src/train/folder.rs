//! Makes sure that a run may write to its folder.

use std::fs::{self, File, TryLockError};

use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use crate::checkpoint::RUN_MARKER;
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

/// Keeps other jobs out for as long as the result is held. The system lets go if this one dies.
pub(super) fn lock(run: &Location) -> Result<Option<File>> {
    let Some(folder) = run.as_local() else { return Ok(None) };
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
        Err(TryLockError::WouldBlock) => {
            Err(Error::new(format!("another job is training in {run}"))
                .with_hint("stop that job, or pass another --run-dir"))
        }
        // Some mounted file systems have no locks. Checkpoints are still never overwritten.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(file)),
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
    let agrees = note.try_read().is_ok_and(|seen| seen.is_some_and(|seen| seen == text));
    let differs = runtime.on_any_host(!agrees)?;
    if is_first {
        note.delete()?;
    }
    if unwritten || differs {
        return Err(Error::new(format!("the hosts do not all see the same {run}"))
            .with_hint("pass a --run-dir on a file system that every host has mounted"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_job_at_a_time_has_a_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let run = Location::from(scratch.path()).join("run");
        let held = lock(&run).unwrap();
        assert!(lock(&run).unwrap_err().to_string().contains("another job"));
        assert!(held.is_some());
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
