//! The infeed and `inspect` on a cache in a bucket, which may be faulty.

use std::sync::Arc;

use serde_json::{Value, json};
use tpuft_pipeline::cache::Cache;
use tpuft_pipeline::infeed::{Batch, Dataset, Infeed, LocalCopy, Options};
use tpuft_pipeline::progress::Recorder;
use tpuft_pipeline::store::{self, Location};

use crate::cloud::Bucket;
use crate::support::Sandbox;

const REMOTE: &str = "--cache-dir gs://$BUCKET/caches";

/// Builds the cache `text` from so many lines of 200 bytes, and copies it to the bucket.
fn build(bucket: &Bucket, lines: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    // The tokenizer takes a digit at a time, so little text makes many blocks.
    let line = |number: u64| {
        let word = |at: u64| format!("{:04} ", (number * 7919 + at * at * 31) % 997);
        format!("{{\"text\": \"{}\"}}\n", (0..40).map(word).collect::<String>())
    };
    sandbox.write("text.jsonl", (0..lines).map(line).collect::<String>());
    sandbox.run(
        "cache-tasks --task span-corruption --name text --data text.jsonl --model $FIXTURES/tokenizer \
         --inputs-length 512 --compression none",
    );
    bucket.upload(&sandbox.path("tpuft-cache"), "caches");
    sandbox
}

/// The cache on disk and in the bucket.
fn open(bucket: &Bucket, sandbox: &Sandbox) -> [Dataset; 2] {
    let remote = Location::parse(&format!("gs://{}/caches", bucket.name)).unwrap();
    [sandbox.path("tpuft-cache").into(), remote]
        .map(|dir| Dataset::open(&[dir], &["text"]).unwrap())
}

fn batches(dataset: &Dataset, options: &Options, steps: usize) -> Vec<Batch> {
    let infeed = Infeed::train(dataset, "train", options.clone()).unwrap();
    infeed.take(steps).map(Result::unwrap).collect()
}

fn one_pass(cache: &Cache) -> Vec<Batch> {
    Infeed::once(cache, "train", 50).unwrap().map(Result::unwrap).collect()
}

/// How many reads of shards there were since the conditions were set, and of how many bytes.
fn shard_reads(bucket: &Bucket) -> (usize, u64) {
    let is_shard = |request: &Value| request["key"].as_str().unwrap().ends_with(".arrow");
    let reads: Vec<_> = bucket.requests().into_iter().filter(is_shard).collect();
    (reads.len(), reads.iter().map(|request| request["bytes"].as_u64().unwrap()).sum())
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn batches_are_the_same_when_one_request_in_twenty_fails() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let recorder = Arc::new(Recorder::default());
    store::report_to(recorder.clone());
    let sandbox = build(&bucket, 4000);
    let effects = ["429", "503", "reset", "flip"];
    bucket.set(json!({"seed": 1, "rules": effects.map(|effect| json!({"effect": effect, "rate": 0.0125}))}));
    let has_met =
        |effect: &&str| bucket.requests().iter().any(|request| request["effect"] == *effect);
    let mut round = 0;
    while round < 8 || !effects.iter().all(has_met) {
        let [local, remote] = open(&bucket, &sandbox);
        let mut options = Options::new(4);
        (options.seed, options.first_step) = (round, 1000 * round);
        options.threads = round as usize % 2;
        assert_eq!(batches(&remote, &options, 20), batches(&local, &options, 20));
        round += 1;
    }
    let [local, remote] = open(&bucket, &sandbox);
    assert_eq!(one_pass(&remote.caches()[0]), one_pass(&local.caches()[0]));
    assert!(recorder.text().contains("retrying"), "{}", recorder.text());
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn reads_overlap_join_their_neighbours_and_are_spared_by_a_local_copy() {
    let Some(bucket) = Bucket::enter(&[]) else { return };
    let sandbox = build(&bucket, 4000);
    let [local, remote] = open(&bucket, &sandbox);
    let split = local.caches()[0].split("train").unwrap();
    let (blocks, steps) = (split.blocks().len(), 2 * split.rows() as usize / 32);
    let mut options = Options::new(32);
    options.local_copy = Some(LocalCopy::new(sandbox.path("copies"), 1 << 30));
    let expected = batches(&local, &Options::new(32), steps);

    // No read is answered until several are waiting.
    bucket.set(json!({"rules": [{"effect": "hold", "path": ".arrow"}]}));
    let infeed = Infeed::train(&remote, "train", options.clone()).unwrap();
    bucket.wait_for(|requests| requests.len() >= 3);
    bucket.set(json!({}));
    let meter = infeed.meter();
    assert_eq!(infeed.take(steps).map(Result::unwrap).collect::<Vec<_>>(), expected);
    let read = meter.read();
    assert_eq!(read.bytes, split.blocks().iter().map(|block| block.bytes() as u64).sum::<u64>());
    assert!(2 * read.requests < blocks as u64, "{} requests for {blocks} blocks", read.requests);

    bucket.set(json!({"rules": [{"effect": "403", "path": ".arrow"}]}));
    assert_eq!(batches(&remote, &options, steps), expected);
    assert_eq!(shard_reads(&bucket), (0, 0));
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn inspect_prints_the_same_from_a_bucket_and_reads_only_what_it_prints() {
    let bucket = Bucket::new();
    let sandbox = build(&bucket, 2000);
    for flags in ["--examples", "--verify", "--batches 1000000..1000003 --batch-size 6 --host 1/2"]
    {
        let remote = bucket.run(&sandbox, &format!("inspect {flags} {REMOTE}")).stdout;
        assert!(remote == sandbox.run(&format!("inspect {flags}")).stdout, "{flags}");
    }
    let (mut remote, local) =
        (bucket.json(&sandbox, &format!("inspect {REMOTE}")), sandbox.json("inspect"));
    assert!(remote["location"].as_str().unwrap().starts_with("gs://"));
    remote["location"] = local["location"].clone();
    assert_eq!(remote, local);

    bucket.set(json!({}));
    bucket.run(&sandbox, &format!("inspect --batches 7..8 --batch-size 1 {REMOTE}"));
    let (reads, bytes) = shard_reads(&bucket);
    assert!(reads == 1 && bytes < local["splits"]["train"]["bytes"].as_u64().unwrap() / 5);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_block_is_read_again_until_its_damage_proves_lasting() {
    let bucket = Bucket::new();
    let sandbox = build(&bucket, 500);
    let line = "inspect --batches 0..1 --batch-size 1";
    bucket.set(json!({"rules": [{"effect": "flip", "path": ".arrow", "count": 2}]}));
    let outcome = bucket.run(&sandbox, &format!("{line} {REMOTE}"));
    let outcome = outcome.says(&[".arrow: block", "fails its checksum", "retrying"]);
    assert_eq!((outcome.stdout, shard_reads(&bucket).0), (sandbox.run(line).stdout, 3));

    let key = bucket.keys("caches").into_iter().find(|key| key.ends_with(".arrow")).unwrap();
    let mut shard = bucket.get(&key).unwrap();
    shard[100_000] ^= 1;
    bucket.put(&key, &shard);
    for flags in ["--verify", "--batches 0..9 --batch-size 64"] {
        let words = ["error: gs://", "block 1, at byte", "fails its checksum", "--overwrite"];
        bucket.fails(&sandbox, &format!("inspect {flags} {REMOTE}"), 1, &words);
    }
    bucket.put(&key, &shard[..100_000]);
    let words = ["the shard has 100000 bytes"];
    bucket.fails(&sandbox, &format!("train --cached {REMOTE}"), 1, &words);
    bucket.set(json!({"rules": [{"effect": "403", "path": ".arrow"}]}));
    bucket.fails(&sandbox, &format!("{line} {REMOTE}"), 1, &["cannot get gs://", ".arrow"]);
}
