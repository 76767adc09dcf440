//! The commands with their paths in a bucket.

use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::{Value, json};

use super::Bucket;
use crate::support::{Outcome, Sandbox, fixtures};
use crate::toy::{self, losses, saved_steps, saved_tensors};

pub(super) const TRAIN: &str = "train --cached --eval-every 0 --log-every 1 --learning-rate 0.01";
const ENDLESS: &str = "--steps 1000000 --save-every 0 --run-dir gs://$BUCKET/run";

/// A command that is under way. It does not outlive a test that fails.
pub(super) struct Job {
    pub child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    said: String,
}

impl Job {
    pub(super) fn start(mut command: Command) -> Self {
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, lines, said: String::new() }
    }

    #[track_caller]
    fn wait_for(&mut self, words: &str) {
        while !self.said.contains(words) {
            let Some(line) = self.lines.next() else { panic!("no `{words}` in:\n{}", self.said) };
            self.said += &(line.unwrap() + "\n");
        }
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(super) fn end(&mut self) -> Outcome {
        self.said.extend(self.lines.by_ref().map(|line| line.unwrap() + "\n"));
        let status = self.child.wait().unwrap().code();
        Outcome { status, stdout: String::new(), stderr: self.said.clone() }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn every_path_may_be_in_a_bucket_that_fails_now_and_then() {
    let (bucket, disk, empty) = (Bucket::new(), toy::sandbox(), Sandbox::new());
    bucket.upload(&fixtures().join("t5/tiny"), "model");
    for file in ["train.tsv", "validation.tsv"] {
        bucket.upload(&disk.path(file), &format!("data/{file}"));
    }
    let caches = "--cache-dir gs://$BUCKET/caches";
    let build = toy::CACHE.replace("$FIXTURES/t5/tiny", "s3://$BUCKET/model");
    let build = format!("{} {caches}", build.replace('=', "=gs://$BUCKET/data/"));
    let (there, here) = (bucket.json(&empty, &build), disk.json(toy::CACHE));
    assert_eq!((&there["fingerprint"], &there["splits"]), (&here["fingerprint"], &here["splits"]));
    let mut shards = bucket.keys("caches/");
    shards.retain(|key| key.ends_with(".arrow"));
    assert_eq!(shards.len(), 2);
    for key in shards {
        let twin = fs::read(disk.path(&key.replace("caches", "tpuft-cache")));
        assert!(bucket.get(&key).unwrap() == twin.unwrap(), "{key}");
    }

    let rules = ["429", "503", "reset", "lost", "flip"].map(|e| json!({"effect": e, "rate": 0.02}));
    bucket.set(json!({"seed": 5, "rules": rules}));
    let inspect = "inspect --task toy --batches 0..3 --batch-size 8";
    assert_eq!(bucket.run(&empty, &format!("{inspect} {caches}")).stdout, disk.run(inspect).stdout);

    let train = format!("{TRAIN} --save-every 2 --keep 2");
    disk.run(&format!("{train} --steps 7 --run-dir whole"));
    bucket.run(&empty, &format!("{train} {caches} --steps 3 --run-dir gs://$BUCKET/run"));
    let resume = format!("train --config gs://$BUCKET/run/config.toml {caches} --steps 7");
    bucket.run(&empty, &resume).says(&["from step 3"]);
    let eval = format!("eval {caches} --model gs://$BUCKET/run --predictions s3://$BUCKET/p.jsonl");
    let scores = disk.json("eval --model whole --predictions p.jsonl");
    assert_eq!(bucket.json(&empty, &eval), scores);
    assert_eq!(bucket.get("p.jsonl").unwrap(), fs::read(disk.path("p.jsonl")).unwrap());
    assert!(bucket.requests().iter().filter(|request| request["effect"] != "").count() > 5);
    assert_eq!(fs::read_dir(empty.path("")).unwrap().count(), 0, "something was kept on disk");

    bucket.download("run", &disk);
    assert_eq!(losses(&disk, "run"), losses(&disk, "whole"));
    assert!(saved_tensors(&disk, "run", 7) == saved_tensors(&disk, "whole", 7));
    assert_eq!(saved_steps(&disk, "run"), [6, 7]);
    // The events are those of the same lines, so they take as many bytes.
    let events = |run| -> Vec<_> {
        let files = fs::read_dir(disk.path(run)).unwrap().map(Result::unwrap);
        let events = files.filter(|file| file.file_name().to_string_lossy().contains("tfevents"));
        events.map(|file| file.metadata().unwrap().len()).collect()
    };
    assert_eq!(events("run"), events("whole"));
    assert_eq!(bucket.keys("run/jobs/"), [""; 0]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_missing_permission_is_named_before_anything_is_compiled() {
    let (bucket, sandbox) = (Bucket::new(), toy::sandbox());
    for operation in ["list", "get", "create", "delete"] {
        bucket.set(json!({"rules": [{"effect": "403", "operation": operation}]}));
        let place = format!("cannot {operation} gs://{}/run", bucket.name);
        let words = [&place, &format!("storage.objects.{operation}")].map(String::from);
        let mut train = bucket.command(&sandbox, &format!("{TRAIN} {ENDLESS}"));
        let outcome = Outcome::of(&mut train).expect(1).says(&[&words[0], &words[1]]);
        assert!(!outcome.stderr.contains("compil") && !outcome.stderr.contains("first step"));
        assert_eq!(bucket.keys(""), [""; 0]);
    }
    let doctor = "doctor --run-dir gs://$BUCKET/run";
    let outcome =
        Outcome::of(&mut bucket.command(&sandbox, doctor)).expect(1).says(&["run folder"]);
    assert!(outcome.stdout.contains("grant storage.objects.delete"), "{}", outcome.stdout);
    bucket.set(json!({}));
    assert_eq!(bucket.json(&sandbox, doctor)["ok"], true);
    assert_eq!(bucket.keys(""), [""; 0]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_second_job_is_refused_and_a_job_that_was_only_asleep_gives_way() {
    let (bucket, sandbox) = (Bucket::new(), toy::sandbox());
    // The first job is held at its first save, so that it takes no processor time.
    bucket.set(json!({"rules": [{"effect": "hold", "operation": "create", "path": "slots-"}]}));
    let line = format!("{TRAIN} --steps 1000000 --save-every 2 --run-dir gs://$BUCKET/run");
    let mut first = Job::start(bucket.command(&sandbox, &line));
    bucket.wait_for(|requests| requests.iter().any(|request| request["effect"] == "hold"));
    let second = format!("{TRAIN} --steps 3 --run-dir gs://$BUCKET/run");
    let named = format!("/run: process {}", first.child.id());
    bucket.fails(&sandbox, &second, 1, &["another job is training", &named]);

    first.signal("STOP");
    bucket.set(json!({}));
    bucket.run(&sandbox, &second).says(&["checking that the last job"]);
    let logged = bucket.get("run/metrics.jsonl");
    first.signal("CONT");
    first.end().expect(1).says(&["another job has taken over"]);
    assert_eq!(bucket.get("run/metrics.jsonl"), logged);
    bucket.download("run", &sandbox);
    assert_eq!(saved_steps(&sandbox, "run"), [3]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_preempted_job_saves_and_leaves_the_folder_free() {
    let (bucket, sandbox) = (Bucket::new(), toy::sandbox());
    let mut job = Job::start(bucket.command(&sandbox, &format!("{TRAIN} {ENDLESS}")));
    job.wait_for("first step dispatched");
    job.signal("TERM");
    job.end().expect(1).says(&["stopped by a signal"]);
    bucket.download("run", &sandbox);
    let [saved] = saved_steps(&sandbox, "run")[..] else { panic!("one checkpoint") };
    assert!(losses(&sandbox, "run").iter().map(|line| line.0).eq(1..=saved));
    assert_eq!(bucket.keys("run/jobs/"), [""; 0]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn training_goes_on_while_a_save_and_the_logs_are_stuck() {
    let (bucket, sandbox) = (Bucket::new(), toy::sandbox());
    let hold =
        |path, skip| json!({"effect": "hold", "operation": "create", "path": path, "skip": skip});
    bucket.set(json!({"rules": [hold("checkpoints/", 0), hold("metrics.jsonl", 1)]}));
    let line = "train --cached --log-every 1 --steps 8 --save-every 4 --eval-every 7 \
        --run-dir gs://$BUCKET/run";
    let mut job = Job::start(bucket.command(&sandbox, line));
    let is_held =
        |request: &Value| request["effect"] == "hold" && request["key"] == "run/metrics.jsonl";
    bucket.wait_for(|requests| requests.iter().any(is_held));
    job.wait_for("step 7, ");
    assert_eq!(bucket.keys("run/checkpoints/"), [""; 0]);
    bucket.set(json!({}));
    job.end().expect(0);
    bucket.download("run", &sandbox);
    assert_eq!((saved_steps(&sandbox, "run"), losses(&sandbox, "run").len()), (vec![4, 8], 8));
}
