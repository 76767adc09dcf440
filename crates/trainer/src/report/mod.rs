//! A run's figures over time, in `metrics.jsonl` and as TensorBoard events.
//!
//! `metrics.jsonl` is the record. The events are made from it again at each start, so the two agree
//! wherever the last process was killed.

mod events;
mod logs;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::{Error, Result};

use self::logs::Logs;
pub(crate) use self::logs::{Permit, Uploads};

const METRICS: &str = "metrics.jsonl";
const EVENTS_PREFIX: &str = "events.out.tfevents.";
const EVENTS_SUFFIX: &str = ".tpuft";

/// The open logs of a run folder. Only one host may have them.
pub(crate) struct Report {
    /// The metrics, and the events.
    logs: Logs,
    /// The last step logged for training (`None`), and for each evaluated split.
    last_steps: HashMap<Option<String>, u64>,
}

/// One line of `metrics.jsonl`. An evaluation's names start with its split, as in
/// `validation/loss`, so a reader that looks for `loss` sees only training.
#[derive(serde::Serialize, serde::Deserialize)]
struct Line {
    step: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    split: Option<String>,
    #[serde(flatten)]
    scalars: Map<String, Value>,
    /// Seconds since 1970.
    #[serde(default)]
    time: f64,
}

impl Report {
    /// Opens the logs of a run that resumes from the checkpoint of step `resumed`, or starts afresh.
    /// Lines of later steps are dropped, since those steps will be taken again.
    pub(crate) fn open(
        run: &Location,
        resumed: Option<u64>,
        permit: Permit,
        sink: Arc<dyn Sink>,
    ) -> Result<Self> {
        let file = run.join(METRICS);
        let old = file.try_read()?.unwrap_or_default();
        let (mut metrics, mut events) = (Vec::new(), events::header(now()));
        let mut last_steps = HashMap::new();
        // A last line with no newline is a write that a kill cut short.
        let lines = old.split_inclusive(|&byte| byte == b'\n').filter(|text| text.ends_with(b"\n"));
        for (number, text) in (1..).zip(lines).filter(|(_, text)| !text.trim_ascii().is_empty()) {
            let line: Line = serde_json::from_slice(text).map_err(|cause| {
                Error::new(format!("{file}:{number}: expected a JSON object with a step"))
                    .with_cause(cause)
                    .with_hint("delete the line, or move the file away to start a new log")
            })?;
            if resumed.is_some_and(|step| line.step <= step) {
                metrics.extend_from_slice(text);
                events.extend(line.event());
                last_steps.insert(line.split, line.step);
            }
        }
        // TensorBoard reads files in the order of their names, and never goes back to one.
        let name = format!("{EVENTS_PREFIX}{:.3}{EVENTS_SUFFIX}", now());
        let logs = Logs::create([(file, metrics), (run.join(&name), events)], permit, sink)?;
        for old in run.list()?.into_iter().map(|entry| entry.name) {
            if old.starts_with(EVENTS_PREFIX) && old.ends_with(EVENTS_SUFFIX) && old != name {
                run.join(&old).delete()?;
            }
        }
        Ok(Self { logs, last_steps })
    }

    /// In a bucket, the way to send what has been logged without waiting for its turn.
    pub(crate) fn uploads(&self) -> Option<Arc<Uploads>> {
        self.logs.uploads()
    }

    /// Logs a training step, or with a `split` an evaluation. One that was logged before a resume
    /// is not logged again. A non-finite value is `null` in JSON.
    pub(crate) fn log(
        &mut self,
        step: u64,
        split: Option<&str>,
        scalars: &[(impl AsRef<str>, f64)],
    ) -> Result<()> {
        let prefix = split.map(|split| format!("{split}/")).unwrap_or_default();
        let named =
            |(name, value): &(_, f64)| (prefix.clone() + AsRef::as_ref(name), (*value).into());
        let scalars = scalars.iter().map(named).collect();
        let line = Line { step, split: split.map(String::from), scalars, time: now() };
        if self.last_steps.insert(line.split.clone(), step) == Some(step) {
            return Ok(());
        }
        let mut text = serde_json::to_vec(&line).expect("a line has only string keys");
        text.push(b'\n');
        self.logs.append([&text, &line.event()])
    }
}

impl Line {
    fn event(&self) -> Vec<u8> {
        let prefix = if self.split.is_some() { "" } else { "train/" };
        let scalar = |(name, value): (&String, &Value)| {
            (format!("{prefix}{name}"), value.as_f64().unwrap_or(f64::NAN))
        };
        events::scalars(self.time, self.step, self.scalars.iter().map(scalar))
    }
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use serde_json::json;
    use tpuft_pipeline::progress::Silent;

    use super::*;

    /// Logs five steps, is killed in the sixth, and resumes from step 2 with other losses.
    fn interrupted_run() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let run = Location::from(folder.path());
        let open = |step| Report::open(&run, step, Box::new(|| Ok(())), Arc::new(Silent)).unwrap();
        let mut report = open(None);
        for step in 1..=5 {
            report.log(step, None, &[("loss", 8.0 / step as f64)]).unwrap();
            if step % 2 == 0 {
                report.log(step, Some("validation"), &[("recall/True", 0.25)]).unwrap();
            }
        }
        report.logs.append([br#"{"step":6,"lo"#, b""]).unwrap();
        let mut report = open(Some(2));
        report.log(2, Some("validation"), &[("recall/True", 0.25)]).unwrap();
        report.log(3, None, &[("loss", 0.0)]).unwrap();
        report.log(4, None, &[("loss", f64::NAN)]).unwrap();
        folder
    }

    #[test]
    fn a_resume_repeats_no_step() {
        let folder = interrupted_run();
        let text = std::fs::read_to_string(folder.path().join(METRICS)).unwrap();
        let lines: Vec<_> =
            text.lines().map(|line| line.split_once(r#","time":"#).unwrap().0).collect();
        let expected = [
            r#"{"step":1,"loss":8.0"#,
            r#"{"step":2,"loss":4.0"#,
            r#"{"step":2,"split":"validation","validation/recall/True":0.25"#,
            r#"{"step":3,"loss":0.0"#,
            r#"{"step":4,"loss":null"#,
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    #[ignore = "needs TPUFT_TEST_PYTHON"]
    fn tensorboard_reads_the_same_steps() {
        let script = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
run = EventAccumulator(sys.argv[1], purge_orphaned_data=False).Reload()
tags = run.Tags()['scalars']
print(json.dumps({tag: [[e.step, str(e.value)] for e in run.Scalars(tag)] for tag in tags}))";
        let python = std::env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must be set");
        let folder = interrupted_run();
        let output = Command::new(python).args(["-c", script]).arg(folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let expected = json!({
            "train/loss": [[1, "8.0"], [2, "4.0"], [3, "0.0"], [4, "nan"]],
            "validation/recall/True": [[2, "0.25"]],
        });
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
    }
}
