//! `cache-tasks --runner ray`: plans and commits here, and has a Python driver run the workers.

use std::io;
use std::process::{Command, Stdio};

use tpuft_pipeline::cache::{Built, Request, Steps};
use tpuft_pipeline::{Error, Result};

use super::CacheTasksArgs;
use crate::commands::Context;

const DRIVER: &str = include_str!("ray_driver.py");

pub(super) fn build(request: &Request, args: &CacheTasksArgs, context: &Context) -> Result<Built> {
    // Hashing the sources may take long, and must not come before the news that Ray is missing.
    drive(args, &["check".into()])?;
    let sink = &*context.sink;
    let steps = Steps::plan(request, sink)?;
    if steps.jobs() > 0 {
        let mut words = vec![
            "run".into(),
            format!("--plan={}", steps.save(&steps.scratch())?),
            format!("--jobs={}", steps.jobs()),
            format!("--command={}", args.worker_command.as_deref().unwrap_or("tpuft")),
        ];
        words.extend(request.threads.map(|threads| format!("--threads={threads}")));
        // A twin that finishes first deletes the plan, and its cache is the same.
        if let Err(error) = drive(args, &words)
            && !steps.is_committed()?
        {
            return Err(error);
        }
    }
    steps.commit(sink)
}

fn drive(args: &CacheTasksArgs, words: &[String]) -> Result<()> {
    let python = args.python.as_deref().unwrap_or("python3");
    let mut driver = Command::new(python);
    // Ray prints to stdout, which is for the result alone.
    driver.args(["-c", DRIVER]).args(words).stdin(Stdio::null()).stdout(io::stderr());
    let status = driver.status().map_err(|error| {
        Error::new(format!("cannot run {python}"))
            .with_cause(error)
            .with_hint("pass --python with an interpreter that has the cluster's version of Ray")
    })?;
    if status.success() {
        return Ok(());
    }
    Err(Error::new(format!("the build on Ray stopped ({status})"))
        .with_hint("mend what is named above; the same command then goes on from what is finished"))
}
