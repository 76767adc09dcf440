//! Builds that are spread over processes and nodes, and that live in buckets.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::caching::tree;
use crate::cloud::Bucket;
use crate::support::{Outcome, Sandbox, fixtures};

const BUILD: &str = "cache-tasks --task text2text --name qa --model $FIXTURES/tokenizer";

/// A table with a column of `filler` bytes that no task reads, so that it is large and yet quick to
/// tokenize.
fn table(rows: usize, filler: usize) -> String {
    let filler = "x".repeat(filler);
    let row = |n| format!("what comes after {n} in the list\t{}\t{filler}\n", n + 1);
    format!("inputs\ttargets\tnotes\n{}", (0..rows).map(row).collect::<String>())
}

fn files_of(sandbox: &Sandbox, built: &Value) -> BTreeMap<PathBuf, Vec<u8>> {
    tree(&sandbox.path(built["location"].as_str().unwrap()))
}

fn files_in(bucket: &Bucket, built: &Value) -> BTreeMap<PathBuf, Vec<u8>> {
    let location = built["location"].as_str().unwrap();
    let prefix = format!("{}/", location.split_once(&format!("{}/", bucket.name)).unwrap().1);
    let file = |key: &String| (key[prefix.len()..].into(), bucket.get(key).unwrap());
    bucket.keys(&prefix).iter().map(file).collect()
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_build_on_two_ray_nodes_survives_the_loss_of_one() {
    let sandbox = Sandbox::new();
    // Three jobs for one split, and one for the other.
    sandbox.write("train.tsv", table(6000, 9000));
    sandbox.write("dev.tsv", table(50, 0));
    let build = format!("{BUILD} --data train=train.tsv --data validation=dev.tsv --json");
    let local = serde_json::from_str(&sandbox.run(&format!("{build} --cache-dir local")).stdout);

    // With its own process ids too, whatever the cluster leaves behind ends with the namespace.
    let tpuft = sandbox.command(&build);
    let mut command = Command::new("unshare");
    command.args(["-rn", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.arg(std::env::var_os("TPUFT_TEST_PYTHON").expect("TPUFT_TEST_PYTHON must have Ray"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cluster/two_nodes.py"));
    command.arg(tpuft.get_program()).args(tpuft.get_args());
    command.current_dir(sandbox.path("")).env_remove("TPUFT_CACHE_DIR");
    let outcome =
        Outcome::of(&mut command).expect(0).says(&["nodes 2, workers 4", "killed a node"]);

    let built: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert!(
        built["reused"] == false
            && files_of(&sandbox, &built) == files_of(&sandbox, &local.unwrap())
    );
    // The lost worker had got as far as writing, and the other node ran it again.
    let log = fs::read_to_string(sandbox.path("workers.log")).unwrap();
    let lost = log.lines().find_map(|line| line.strip_prefix("doomed hung ")).unwrap();
    assert!(log.lines().any(|line| line == format!("head finished {lost}")), "{log}");
    assert!(log.contains("doomed finished --step=tokenize"), "{log}");
}

#[test]
fn a_build_on_ray_says_what_it_lacks_before_any_work() {
    let sandbox = Sandbox::new();
    sandbox.write("qa.tsv", table(9, 0));
    let build = format!("{BUILD} --data qa.tsv --python ./absent");
    sandbox.fails(&build, 2, &["add --runner ray"]);
    sandbox.fails(&format!("{build} --runner ray"), 1, &["cannot run ./absent", "--python"]);
    assert!(!sandbox.path("tpuft-cache").exists());
}

/// The arguments of each Job in the manifest, and its number of completions.
fn kubernetes_jobs() -> Vec<(String, usize)> {
    let manifest = fs::read_to_string(fixtures().join("../deploy/cache-tasks.yaml")).unwrap();
    let job = |text: &str| {
        let after =
            |prefix| text.lines().filter_map(move |line: &str| line.trim().strip_prefix(prefix));
        let words: String = after("- --").map(|word| format!(" --{word}")).collect();
        let count = after("completions: ").find_map(|rest| rest.split(' ').next()?.parse().ok());
        (format!("cache-tasks{words}"), count.unwrap_or(1))
    };
    manifest.split("\n---\n").skip(1).map(job).collect()
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn the_kubernetes_jobs_build_in_a_bucket_what_one_process_builds_on_disk() {
    let (sandbox, bucket) = (Sandbox::new(), Bucket::new());
    let text: String =
        (0..3000).map(|n| format!("{{\"text\": \"page {n} of the web\"}}\n")).collect();
    sandbox.write("web.jsonl", &text);
    bucket.put("web/0.jsonl", &text);
    let local = sandbox
        .json("cache-tasks --task span-corruption --name web --data web.jsonl --model $FIXTURES/tokenizer");

    let variables = [
        ("$(DATA)", "gs://$BUCKET/web/*.jsonl"),
        ("$(CACHE_DIR)", "gs://$BUCKET/caches"),
        ("$(PLAN)", "gs://$BUCKET/plans/web.json"),
        ("$(MODEL)", "$FIXTURES/tokenizer"),
    ];
    bucket.set(json!({"rules": [
        {"effect": "flip", "operation": "get", "path": ".part", "skip": 1, "count": 2},
        {"effect": "flip", "operation": "get", "path": ".part", "rate": 0.2},
        {"effect": "503", "rate": 0.03},
    ], "seed": 1}));
    let mut last = Value::Null;
    for (line, completions) in kubernetes_jobs() {
        let line = variables.iter().fold(line, |line, (name, value)| line.replace(name, value));
        for index in 0..completions {
            // A pod has no file of another's.
            last = bucket.json(&Sandbox::new(), &line.replace("$(INDEX)", &index.to_string()));
        }
    }
    assert!(bucket.requests().iter().any(|request| request["effect"] == "flip"));
    assert!(files_in(&bucket, &last) == files_of(&sandbox, &local));
    assert_eq!(bucket.keys("caches/web/current"), ["caches/web/current-1.json"]);
}

#[test]
#[ignore = "needs TPUFT_TEST_PYTHON"]
fn a_bucket_is_read_by_range_and_must_be_writable_only_for_a_build() {
    let (sandbox, bucket) = (Sandbox::new(), Bucket::new());
    let text = table(1100, 9000);
    sandbox.write("qa.tsv", &text);
    bucket.put("qa.tsv", &text);
    let build = format!("{BUILD} --data gs://$BUCKET/qa.tsv --cache-dir gs://$BUCKET/caches");
    let of_source = || bucket.requests().into_iter().filter(|request| request["key"] == "qa.tsv");
    let refuse =
        |operation| bucket.set(json!({"rules": [{"effect": "403", "operation": operation}]}));

    for operation in ["create", "delete"] {
        refuse(operation);
        bucket.fails(&sandbox, &build, 1, &[operation, "/caches/qa"]);
        assert_eq!(of_source().count(), 0);
    }
    bucket.set(json!({}));
    let built = bucket.json(&sandbox, &build);
    assert!(of_source().all(|request| request["bytes"].as_u64() < Some(text.len() as u64)));
    let local = sandbox.json(&format!("{BUILD} --data qa.tsv"));
    assert!(files_in(&bucket, &built) == files_of(&sandbox, &local));
    refuse("create");
    assert_eq!(bucket.json(&sandbox, &build)["reused"], true);
}

#[test]
fn wrong_steps_are_refused_and_harm_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("qa.tsv", table(9, 0));
    let plan = format!("{BUILD} --data qa.tsv --step plan --plan");
    sandbox.fails(&format!("{plan} qa.tsv"), 2, &["qa.tsv: the file exists, and is not a plan"]);
    sandbox.fails(&format!("{plan} p.json --worker 0/2"), 2, &["--worker goes with"]);
    sandbox.fails("cache-tasks --step pack", 2, &["--plan"]);
    sandbox.fails("cache-tasks --step pack --plan p.json", 1, &["there is no plan"]);
    sandbox.fails("cache-tasks --step pack --plan qa.tsv", 1, &["not a plan"]);
    assert_eq!(sandbox.json(&format!("{plan} p.json"))["jobs"], 1);
    sandbox.fails("cache-tasks --step pack --plan p.json --worker 2/2", 2, &["below N"]);
    sandbox.fails("cache-tasks --step pack --plan p.json --data qa.tsv", 2, &["from the plan"]);
    sandbox.fails("cache-tasks --step commit --plan p.json", 1, &["--step tokenize"]);

    sandbox.write("qa.tsv", table(10, 0));
    sandbox.fails("cache-tasks --step tokenize --plan p.json", 1, &["qa.tsv", "changed"]);
}
