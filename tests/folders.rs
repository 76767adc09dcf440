//! Which files of a folder are read, as which split, and when that makes a cache stale.

use std::fs;

use crate::sources::{BUILD, targets};
use crate::support::{Outcome, Sandbox};

/// Previews a folder `d` of files, whose targets are their numbers.
#[track_caller]
fn reads(files: &[&str], flags: &str, expected: &str) -> Outcome {
    let sandbox = Sandbox::new();
    for (number, name) in files.iter().enumerate() {
        sandbox.write(&format!("d/{name}"), format!("some text\t{number}\n"));
    }
    let outcome = sandbox.run(&format!("tasks text2text --preview {flags}"));
    assert_eq!(targets(&outcome), expected, "{files:?} {flags}");
    outcome
}

#[test]
fn held_out_files_never_join_the_training_data_unannounced() {
    reads(&["qa_train.tsv", "qa_test.tsv"], "--data d", "train:0").says(&["out `qa_test.tsv`"]);
    reads(&["train.tsv", "dev.tsv", "a", "b", "c"], "--data d", "train:0 validation:1");
    reads(&["a.tsv", "test.tsv"], "--data d", "train:0 train:1").says(&["warning", "`test.tsv`"]);
    let files = ["training_data/qa_train.tsv", "training_data/qa_dev.tsv", "training_data/labels"];
    reads(&files, "--data-dir d", "train:0 validation:1").says(&["not `training_data/labels`"]);
}

#[test]
fn a_page_about_training_makes_no_split() {
    let pages = ["dev-setup.md", "faq.md", "intro.md", "training.md"];
    for flags in ["--data d", "--data train=d"] {
        reads(&pages, flags, "train:0 train:1 train:2 train:3").says(&["--data-dir"]);
    }
    reads(&["dev-setup.md", "faq.md", "training.md"], "--data train=d", "train:0 train:1 train:2");
}

#[test]
fn a_folder_that_names_a_split_gives_it_all_its_files() {
    for files in [
        ["train/news.tsv", "train/wiki_talk.tsv"],
        ["train/news.tsv", "train/wiki.tsv"],
        ["train/a.tsv", "train/more/b.tsv"],
        ["qa_train/a.tsv", "qa_train/b.tsv"],
        ["train/part-00000-3fa9c2e1.tsv", "train/part-00001-7b22d0f4.tsv"],
        ["train-00000-of-00002-3fa9.tsv", "train-00001-of-00002-7b2d.tsv"],
    ] {
        assert!(!reads(&files, "--data-dir d", "train:0 train:1").stderr.contains("warning"));
    }
    reads(&["train/a.tsv", "train/dev.tsv"], "--data-dir d", "train:0 train:1")
        .says(&["warning", "takes in `train/dev.tsv`"]);
}

#[test]
fn backups_are_left_out_and_versions_are_joined_with_a_warning() {
    for flags in ["--data-dir d", "--data d", "--data 'd/train*'"] {
        reads(&["train (1).tsv", "train.tsv", "train.tsv~"], flags, "train:0 train:1")
            .says(&["warning", "train (1).tsv"]);
    }
    reads(&["train-v1.1.tsv", "train-v2.0.tsv"], "--data-dir d", "train:0 train:1")
        .says(&["warning", "joins `train-v1.1.tsv`, `train-v2.0.tsv`"]);
}

#[test]
fn a_task_finds_its_folder_in_glues_download() {
    let sandbox = Sandbox::new();
    sandbox.write("glue/RTE/train.tsv", "sentence1\tsentence2\tlabel\na\tb\tentailment\n");
    sandbox.write("glue/WNLI/train.tsv", "sentence1\tsentence2\tlabel\na\tb\t1\n");
    let outcome = sandbox.run("tasks glue_rte_v002 --preview --data-dir glue");
    assert_eq!(targets(&outcome), "train:entailment");
}

#[test]
fn caches_and_runs_are_not_data() {
    let sandbox = Sandbox::new();
    sandbox.write("a.tsv", "the river\tis long\n");
    let build = format!("{BUILD} text2text --data .");
    let first = sandbox.json(&build);
    sandbox.json(&format!("{build} --cache-dir elsewhere"));
    sandbox.write("runs/a/events.out.tfevents.1.tpuft", "");
    sandbox.write("runs/a/metrics.jsonl", "{}\n");
    assert_eq!(sandbox.json(&build)["location"], first["location"]);
}

#[test]
fn a_new_name_makes_a_new_cache_only_if_it_suggests_another_format() {
    let sandbox = Sandbox::new();
    sandbox.write("a/x.txt", "text\nthe river is long\nthe house is small\n");
    let build = |file: &str| sandbox.json(&format!("{BUILD} prefix-lm --data {file}"));
    let first = build("a/x.txt");
    fs::rename(sandbox.path("a"), sandbox.path("b")).unwrap();
    assert_eq!(build("b/x.txt")["location"], first["location"]);
    fs::rename(sandbox.path("b/x.txt"), sandbox.path("b/x.csv")).unwrap();
    assert_eq!(first["splits"]["train"]["examples"], 1);
    assert_eq!(build("b/x.csv")["splits"]["train"]["examples"], 2);
}
