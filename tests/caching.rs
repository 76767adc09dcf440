//! `tpuft cache-tasks`: when a cache is built, reused and replaced, and what it survives.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tpuft_pipeline::cache::Cache;

use crate::support::{Outcome, Sandbox, fixtures};

const BUILD: &str = "cache-tasks --task text2text --name qa --data qa.tsv";
const MODEL: &str = "--model $FIXTURES/tokenizer";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("qa.tsv", lines(300));
    sandbox
}

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("what comes after {n} in the list\t{}\n", n + 1)).collect()
}

fn build(flags: &str) -> String {
    format!("{BUILD} {MODEL} {flags}")
}

fn current(sandbox: &Sandbox) -> Cache {
    Cache::open(&[sandbox.path("tpuft-cache").into()], "qa").unwrap()
}

/// Every file under a folder, by its path from there.
pub(crate) fn tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(tree(&entry.path()).into_iter().map(|(path, b)| (name.join(path), b)));
        } else {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

fn first_shard(cache: &Cache) -> PathBuf {
    cache.location().as_local().unwrap().join("train-00000-of-00001.arrow")
}

#[test]
fn other_threads_and_a_moved_folder_give_the_same_bytes_and_no_work() {
    let (here, there) = (sandbox(), sandbox());
    let first = here.json(&build("--threads 1"));
    let second = there.json(&build("--threads 7"));
    assert_eq!((&first["reused"], &first["fingerprint"]), (&false.into(), &second["fingerprint"]));
    let files = tree(&here.path("tpuft-cache"));
    assert!(files == tree(&there.path("tpuft-cache")));

    let written = |path: PathBuf| fs::metadata(path).unwrap().modified().unwrap();
    let before = written(first_shard(&current(&here)));
    let moved = sandbox();
    fs::rename(here.path("tpuft-cache"), moved.path("tpuft-cache")).unwrap();
    let third = moved.json(&build(""));
    assert_eq!((&third["reused"], &third["splits"]), (&true.into(), &first["splits"]));
    assert_eq!(written(first_shard(&current(&moved))), before);
    assert!(files == tree(&moved.path("tpuft-cache")));
    assert_eq!(moved.json(&build("--overwrite"))["reused"], false);
    assert!(files == tree(&moved.path("tpuft-cache")));
}

#[test]
fn a_change_rebuilds_and_says_what_it_was() {
    let sandbox = sandbox();
    sandbox.write(
        "other/spiece.model",
        fs::read(fixtures().join("tokenizer/variants/bytes.model")).unwrap(),
    );
    let changes = [
        (format!("{BUILD} --model other"), "the tokenizer changed"),
        (build("--inputs-length 48"), r#"the inputs length changed from "auto up to 512" to "48""#),
        (build("--inputs-template 'ask: {inputs}'"), "the inputs template changed"),
        (build("--truncate tail"), "the truncation changed"),
        (build("--compression none"), "the compression changed"),
    ];
    sandbox.run(&build(""));
    for (line, reason) in changes {
        let outcome = sandbox.run(&line).says(&[&format!("rebuilding qa: {reason}")]);
        assert!(outcome.stdout.starts_with("built qa"), "{}", outcome.stdout);
        let outcome = sandbox.run(&build("")).says(&["going back to an earlier build"]);
        assert!(outcome.stdout.starts_with("reused qa"), "{}", outcome.stdout);
    }

    // An edit that keeps the file's size and time.
    let time = fs::metadata(sandbox.path("qa.tsv")).unwrap().modified().unwrap();
    sandbox.write("qa.tsv", lines(300).replacen("after 150", "after 151", 1));
    fs::File::open(sandbox.path("qa.tsv")).unwrap().set_modified(time).unwrap();
    sandbox.run(&build("")).says(&["rebuilding qa: the source data of split train changed"]);
}

#[test]
fn a_model_with_the_same_tokenizer_reuses_the_cache_and_becomes_its_model() {
    let sandbox = sandbox();
    sandbox
        .write("twin/spiece.model", fs::read(fixtures().join("tokenizer/spiece.model")).unwrap());
    sandbox.run(&build(""));
    assert_eq!(sandbox.json(&format!("{BUILD} --model twin"))["reused"], true);
    assert!(current(&sandbox).model().ends_with("twin"));
}

#[test]
fn earlier_builds_stay_until_pruned() {
    let sandbox = sandbox();
    let dirs = [sandbox.path("tpuft-cache").into()];
    let exists = |built: &Value| {
        Cache::open_pinned(&dirs, "qa", built["fingerprint"].as_str().unwrap()).is_ok()
    };
    let [a, b] = ["", "--inputs-length 40"].map(|flags| sandbox.json(&build(flags)));
    assert!(exists(&a) && exists(&b));
    sandbox.write("tpuft-cache/qa/notes/mine.txt", "not a build");
    sandbox.run("cache-tasks --prune --name other");
    sandbox.fails("cache-tasks --prune --task qa", 2, &["qa is the name of a cache"]);
    assert!(exists(&a));
    assert_eq!(sandbox.json("cache-tasks --prune")["deleted"][0], a["location"]);
    assert!(!exists(&a) && exists(&b));
    let c = sandbox.json(&build("--inputs-length 41 --prune"));
    assert!(!exists(&b) && exists(&c) && sandbox.path("tpuft-cache/qa/notes/mine.txt").exists());
}

#[test]
fn a_damaged_cache_is_rebuilt_rather_than_reused() {
    let sandbox = sandbox();
    sandbox.run(&build(""));
    let (whole, shard) = (tree(&sandbox.path("tpuft-cache")), first_shard(&current(&sandbox)));
    let mut flipped = fs::read(&shard).unwrap();
    let middle = flipped.len() / 2;
    flipped[middle] ^= 1;
    let spoilt = [
        (shard.clone(), flipped, "fails its checksum"),
        (shard.clone(), b"short".into(), "has 5 bytes"),
        (shard.with_file_name("manifest.json"), b"{".into(), "cannot read the manifest"),
        (shard.with_file_name("spiece.model"), b"".into(), "spiece.model"),
    ];
    for (path, bytes, words) in spoilt {
        fs::write(path, bytes).unwrap();
        sandbox.run(&build("")).says(&["rebuilding qa, which is damaged", words]);
        assert!(tree(&sandbox.path("tpuft-cache")) == whole);
    }
}

#[test]
fn a_bad_record_or_a_full_disk_leaves_the_earlier_cache_whole() {
    let sandbox = sandbox();
    sandbox.run(&build(""));
    let (earlier, files) = (current(&sandbox), tree(&sandbox.path("tpuft-cache")));
    sandbox.write("qa.tsv", lines(699) + "no tab\n" + &lines(9));
    sandbox.fails(&build(""), 1, &["qa.tsv:700", "--on-bad-record skip"]);
    assert!(tree(&sandbox.path("tpuft-cache")) == files);

    // A limit on the size of files stands in for the end of the disk.
    sandbox.write("qa.tsv", lines(5000));
    let tpuft = sandbox.command(&build(""));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 16; exec "$@""#, "sh"]).arg(tpuft.get_program());
    limited.args(tpuft.get_args()).current_dir(sandbox.path("")).env_remove("TPUFT_CACHE_DIR");
    Outcome::of(&mut limited).expect(1).says(&["cannot write", "the disk is full"]);
    assert_eq!(current(&sandbox).fingerprint(), earlier.fingerprint());
    assert_eq!(sandbox.json(&build(""))["splits"]["train"]["examples"], 5000);
}

#[test]
fn a_killed_build_resumes_from_its_finished_shards() {
    let sandbox = sandbox();
    sandbox.run(&build(""));
    let earlier = current(&sandbox);
    // Enough examples for several shards.
    sandbox.write("qa.tsv", "a\tb\nc\td\n".repeat(130_000));
    let mut child = sandbox.command(&build("--threads 1")).stderr(Stdio::null()).spawn().unwrap();
    let has_receipt = |folder: PathBuf| {
        let work = fs::read_dir(folder.join("work")).into_iter().flatten().flatten();
        let mut files = work.flat_map(|attempt| fs::read_dir(attempt.path())).flatten().flatten();
        files.any(|file| file.file_name().to_string_lossy().ends_with("-00000.json"))
    };
    let builds = || fs::read_dir(sandbox.path("tpuft-cache/qa")).unwrap().flatten();
    while !builds().any(|entry| has_receipt(entry.path())) {
        assert!(child.try_wait().unwrap().is_none(), "the build ended before it could be killed");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(current(&sandbox).fingerprint(), earlier.fingerprint());

    sandbox.run(&build("--prune")).says(&["resumed", "shards of train"]);
    let unbroken = sandbox.json(&build("--cache-dir unbroken"));
    let unbroken = tree(&sandbox.path(unbroken["location"].as_str().unwrap()));
    assert!(tree(current(&sandbox).location().as_local().unwrap()) == unbroken);
}

#[test]
fn builds_of_one_cache_at_once_do_no_harm() {
    let sandbox = sandbox();
    let alone = sandbox.json(&build("--cache-dir alone"));
    let expected = tree(&sandbox.path(alone["location"].as_str().unwrap()));
    for flags in ["", "--overwrite", "--overwrite"] {
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| sandbox.run(&build(flags)))));
        });
        assert!(tree(current(&sandbox).location().as_local().unwrap()) == expected);
    }
}

#[test]
fn several_tasks_and_the_flags_of_t5_work() {
    let sandbox = sandbox();
    let task = "extends = 'text2text'\n[data]\ntrain = 'qa.tsv'\n";
    sandbox.write("a.toml", task);
    sandbox.write("b.toml", task);
    let both = sandbox
        .json(&format!("cache-tasks --tasks a.toml,b.toml --output_cache_dir shared {MODEL}"));
    assert_eq!([&both["tasks"][0]["task"], &both["tasks"][1]["task"]], ["a", "b"]);

    sandbox.write("mix.toml", "[[member]]\ntask = 'a.toml'\n[[member]]\ntask = 'b.toml'");
    let mix = sandbox.json(&format!("cache-tasks --task mix.toml --cache-dir shared {MODEL}"));
    assert_eq!([&mix["tasks"][0]["reused"], &mix["tasks"][1]["reused"]], [true, true]);

    let line =
        format!("cache-tasks --task b.toml --additional_task_cache_dirs none,shared {MODEL}");
    let found = sandbox.json(&line);
    assert_eq!(
        (&found["reused"], &found["location"]),
        (&true.into(), &both["tasks"][1]["location"])
    );
    assert!(!sandbox.path("tpuft-cache").exists());
    let shared = tree(&sandbox.path("shared"));
    assert_eq!(sandbox.json(&format!("{line} --targets-length 8"))["reused"], false);
    assert!(tree(&sandbox.path("shared")) == shared);
}

#[test]
fn wrong_calls_exit_2_and_write_nothing() {
    let sandbox = sandbox();
    sandbox.fails("cache-tasks", 2, &["no task", "tpuft tasks"]);
    sandbox.fails(&build("--inputs-length 0"), 2, &["--inputs-length", "from 2 to"]);
    sandbox.fails(&build("--threads 0"), 2, &["--threads"]);
    sandbox.fails(&build("--task squad"), 2, &["two caches would be named qa"]);
    let line = |flags| format!("cache-tasks --data qa.tsv {MODEL} {flags}");
    sandbox.fails(&line("--task text2text --name ../up"), 2, &["cannot be the name"]);
    sandbox.write("lm.toml", "objective = 'lm'\ntargets = '{text}'");
    sandbox.fails(&line("--task lm.toml --inputs-length 8"), 2, &["no inputs", "--targets-length"]);
    sandbox.fails(
        &line("--task span-corruption --inputs-length 4096 --targets-length 1024"),
        2,
        &["sentinel"],
    );
    assert!(!sandbox.path("tpuft-cache").exists());
}
