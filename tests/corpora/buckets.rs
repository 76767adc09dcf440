//! Sources in a bucket give what they give on disk, for few requests.

use std::fs;

use serde_json::json;

use crate::cloud::Bucket;
use crate::recordings::{example, tone};
use crate::support::{Outcome, Sandbox, fixtures};

/// Runs a command that has noted nothing but what earlier ones in this sandbox did.
fn run(bucket: &Bucket, sandbox: &Sandbox, line: &str) -> Outcome {
    Outcome::of(bucket.command(sandbox, line).env("TPUFT_HOME", sandbox.path("home"))).expect(0)
}

/// How many requests read an object since the conditions were last set, and how many bytes.
fn reads(bucket: &Bucket, key: &str) -> (usize, u64) {
    let mut requests = bucket.requests();
    requests.retain(|request| request["operation"] == "get" && request["key"] == key);
    (requests.len(), requests.iter().filter_map(|request| request["bytes"].as_u64()).sum())
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn every_way_of_naming_sources_works_in_a_bucket() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    let boolq = fs::read(fixtures().join("sources/boolq.jsonl")).unwrap();
    sandbox.write("data/boolq.jsonl.zst", zstd::encode_all(&boolq[..], 1).unwrap());
    sandbox
        .write("data/boolq.parquet", fs::read(fixtures().join("sources/boolq.parquet")).unwrap());
    sandbox.write("data/set/qa.tsv-00000-of-00002", "a\tb\n");
    sandbox.write("data/set/qa.tsv-00001-of-00002", "c\t\"d\"\"\"\n");
    sandbox.write("data/splits/train/one é.txt", "One.\n");
    sandbox.write("data/splits/dev.txt", "Two.");
    sandbox.write("data/libri/dev-clean/1/2/1-2.trans.txt", "1-2-0 HELLO\n");
    bucket.upload(&sandbox.path("data"), "data");
    bucket.upload(&fixtures().join("sources/tfds"), "data/tfds");
    std::os::unix::fs::symlink(fixtures().join("sources/tfds"), sandbox.path("data/tfds")).unwrap();
    for flags in [
        "boolq --data @/boolq.jsonl.zst --data dev=@/boolq.parquet",
        "boolq --data-dir @/tfds",
        "text2text --data @/set/qa.tsv --data dev=@/set/qa.* --data test=@/set/",
        "text2text --parallel @/splits/dev.txt,@/splits/dev.txt",
        "lm --data @/splits --data test=@/**/*.txt",
        "speech --data @/libri",
    ] {
        let line = |root: &str| format!("tasks --preview all {}", flags.replace('@', root));
        let on_disk = sandbox.run(&line("data")).stdout;
        assert!(!on_disk.is_empty());
        assert_eq!(run(&bucket, &sandbox, &line("gs://$BUCKET/data")).stdout, on_disk, "{flags}");
    }
    // One object needs no listing, and a refusal is never taken for a missing file.
    bucket.set(json!({"rules": [{"effect": "403", "operation": "list"}]}));
    run(&bucket, &sandbox, "tasks boolq --preview --data gs://$BUCKET/data/boolq.parquet");
    bucket.fails(&sandbox, "tasks lm --preview --data gs://$BUCKET/data/splits", 1, &["list"]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_large_file_is_downloaded_once_in_large_ranges_and_checked() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    let row = |n| format!("q{n},\"a, {n}\",{}\n", "x".repeat(100_000));
    let table = "input,target,unread\n".to_owned() + &(0..180).map(row).collect::<String>();
    sandbox.write("a.csv", &table);
    bucket.put("a.csv", &table);
    let build = "cache-tasks --model $FIXTURES/tokenizer --task text2text --json --data";
    let fingerprint = |outcome: Outcome| {
        serde_json::from_str::<serde_json::Value>(&outcome.stdout).unwrap()["fingerprint"].clone()
    };
    let remote = |flags: &str| {
        fingerprint(run(&bucket, &sandbox, &format!("{build} gs://$BUCKET/a.csv {flags}")))
    };
    let on_disk = fingerprint(sandbox.run(&format!("{build} a.csv --name disk")));

    bucket.set(json!({}));
    assert_eq!(remote(""), on_disk);
    let (requests, bytes) = reads(&bucket, "a.csv");
    assert!(requests <= 6 && bytes < table.len() as u64 + 100, "{requests} reads, {bytes} bytes");
    bucket.set(json!({}));
    assert_eq!(remote(""), on_disk);
    assert!(reads(&bucket, "a.csv").1 < 100, "a known version was downloaded again");

    // A bit flips in a range of a file that has been hashed, and then of one that has not.
    let flip = json!({"rules": [{"effect": "flip", "path": "a.csv", "skip": 4, "count": 1}]});
    for name in ["known", "unknown"] {
        bucket.set(flip.clone());
        assert_eq!(remote(&format!("--name {name}")), on_disk);
        assert!(reads(&bucket, "a.csv").0 > requests, "the flipped bit went unnoticed");
        fs::remove_dir_all(sandbox.path("home")).unwrap();
    }
    bucket.set(json!({}));
    remote("");
    bucket.put("a.csv", table.replace("q7,", "q8,"));
    assert_ne!(remote(""), on_disk);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn clips_in_a_bucket_are_downloaded_once_and_a_refusal_is_not_skipped() {
    let (bucket, sandbox) = (Bucket::new(), Sandbox::new());
    let mut manifest = "PATH\tDURATION\tTRANSCRIPT\n".to_owned();
    for n in 0..35 {
        sandbox.write(&format!("data/clips/{n}.wav"), tone(200 + 10 * n));
        manifest += &format!("clips/{n}.wav\t1\tclip {n}\n");
    }
    sandbox.write("data/a.tsv", manifest + "clips/gone.wav\t1\tgone\n");
    sandbox.write("data/a.tfrecord", example(&[("audio", &tone(500)), ("transcript", b"held")]));
    bucket.upload(&sandbox.path("data"), "data");
    let build = |root: &str, name: &str| {
        format!(
            "cache-tasks --task speech --name {name} --data {root}/a.tsv --data dev={root}/a.tfrecord \
             --on-bad-record skip --json"
        )
    };
    let shards = |outcome: Outcome| {
        let built: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(
            [&built["splits"]["train"]["examples"], &built["splits"]["train"]["skipped"]],
            [35, 1]
        );
        let mut files = crate::caching::tree(&sandbox.path(built["location"].as_str().unwrap()));
        files.retain(|path, _| path.extension().is_some_and(|ending| ending == "arrow"));
        (built["fingerprint"].clone(), files)
    };
    bucket.set(json!({}));
    let remote = shards(run(&bucket, &sandbox, &build("gs://$BUCKET/data", "remote")));
    assert!(remote == shards(sandbox.run(&build("data", "disk"))));
    assert_eq!(reads(&bucket, "data/clips/34.wav"), (2, tone(540).len() as u64 + 1));
    bucket.set(json!({"rules": [{"effect": "403", "path": "clips/7.wav", "skip": 1}]}));
    let refused = build("gs://$BUCKET/data", "refused");
    Outcome::of(bucket.command(&sandbox, &refused).env("TPUFT_HOME", sandbox.path("home")))
        .expect(1)
        .says(&["a.tsv:9", "clips/7.wav", "get"]);
}
