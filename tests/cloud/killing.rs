//! `kill -9`, again and again, changes no bit of a run's result.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::Bucket;
use super::running::{Job, TRAIN};
use crate::support::Sandbox;
use crate::toy::{self, losses, saved_steps, saved_tensors};

const KILLS: u64 = 20;

fn train(run: &str, steps: u64) -> String {
    format!("{TRAIN} --schedule constant --save-every 3 --keep 2 --steps {steps} --run-dir {run}")
}

/// A seeded number below `bound`.
fn draw(kill: u64, bound: u64) -> u64 {
    ((kill + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d) >> 32)
        % bound
}

/// Kills a job once `is_due`, which must come before the job ends by itself.
fn kill_when(mut job: Job, pause: Duration, is_due: impl Fn() -> bool) {
    while !is_due() {
        assert!(job.child.try_wait().unwrap().is_none(), "{}", job.end().stderr);
        sleep(pause);
    }
    job.child.kill().unwrap();
    let stderr = job.end().stderr;
    assert!(!stderr.contains("damaged") && !stderr.contains("checking that"), "{stderr}");
}

fn last_saved(sandbox: &Sandbox) -> u64 {
    saved_steps(sandbox, "run").pop().unwrap_or(0)
}

fn has_unfinished_save(sandbox: &Sandbox) -> bool {
    let folders = fs::read_dir(sandbox.path("run/checkpoints")).map_or(0, Iterator::count);
    folders > saved_steps(sandbox, "run").len()
}

/// Compares `run` with an unbroken run, every loss and every bit of the weights and slots.
fn check_unharmed(sandbox: &Sandbox, steps: u64) {
    sandbox.run(&format!("{TRAIN} --schedule constant --steps {steps} --run-dir whole"));
    assert_eq!(losses(sandbox, "run"), losses(sandbox, "whole"));
    assert!(saved_tensors(sandbox, "run", steps) == saved_tensors(sandbox, "whole", steps));
    assert!(saved_steps(sandbox, "run").len() == 2 && !has_unfinished_save(sandbox));
}

#[test]
fn twenty_kills_on_disk_change_nothing() {
    let (sandbox, mut during_saves) = (toy::sandbox(), 0);
    for kill in 0..KILLS {
        let (done, in_a_save) = (last_saved(&sandbox), kill % 2 == 1);
        let step = done + if in_a_save { 3 * (1 + draw(kill, 2)) } else { 1 + draw(kill, 7) };
        // What the last job left must not pass for this one's progress.
        let read = || fs::read_to_string(sandbox.path("run/metrics.jsonl")).unwrap_or_default();
        let (before, folder) = (read(), sandbox.path(&format!("run/checkpoints/step-{step:08}")));
        let is_due = || {
            let now = read();
            let is_there = !before.starts_with(&now) && now.contains(&format!(r#""step":{step},"#));
            is_there && (!in_a_save || folder.exists() || last_saved(&sandbox) > step)
        };
        let job = Job::start(sandbox.command(&train("run", 1_000_000)));
        kill_when(job, Duration::from_micros(500), is_due);
        during_saves += u64::from(has_unfinished_save(&sandbox));
    }
    // How many fall inside a save is up to the scheduler. In a bucket it is certain.
    println!("{during_saves} of {KILLS} kills left a save unfinished");
    let steps = last_saved(&sandbox) + 4;
    sandbox.run(&train("run", steps));
    check_unharmed(&sandbox, steps);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn twenty_kills_in_a_bucket_change_nothing() {
    // The job is killed while it waits for one of these, which is then dropped or carried out.
    let points = [
        ("create", "manifest.json"),
        ("create", "slots-"),
        ("create", "metrics.jsonl"),
        ("create", "parameters-"),
        ("delete", "manifest.json"),
        ("delete", ".safetensors"),
        ("create", "tfevents"),
        ("create", "manifest.json"),
        ("get", ".safetensors"),
        ("create", "jobs/"),
    ];
    let (bucket, sandbox, mut during_saves) = (Bucket::new(), toy::sandbox(), 0);
    for kill in 0..KILLS {
        let (operation, path) = points[kill as usize % points.len()];
        let (effect, skip) = (["stall", "hold"][kill as usize / points.len()], draw(kill, 2));
        let rule = json!({"effect": effect, "operation": operation, "path": path, "skip": skip});
        bucket.set(json!({"rules": [rule]}));
        let job = Job::start(bucket.command(&sandbox, &train("gs://$BUCKET/run", 1_000_000)));
        let is_held = |request: &Value| request["effect"] == effect;
        kill_when(job, Duration::from_millis(100), || bucket.requests().iter().any(is_held));
        bucket.download("run", &sandbox);
        during_saves += u64::from(has_unfinished_save(&sandbox));
    }
    println!("{during_saves} of {KILLS} kills left a save unfinished");
    assert!(during_saves >= 6);
    bucket.set(json!({}));
    let steps = last_saved(&sandbox) + 4;
    bucket.run(&sandbox, &train("gs://$BUCKET/run", steps));
    bucket.download("run", &sandbox);
    check_unharmed(&sandbox, steps);
}
