//! Builds with tiny parts and partitions, so that small files take the paths of huge ones.

mod speech;
mod steps;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::*;
use crate::cache::testing::{Example, read_rows};
use crate::progress::{Recorder, Silent};
use crate::random::Random;
use crate::store::hub::ModelFiles;
use crate::task::{Overrides, Task};

/// A job and a part for each chunk of the source, and nothing held in memory.
const TINY: Sizes = Sizes { job: 1, part: 300_000, group: 512, in_memory: 0 };

struct Site {
    folder: TempDir,
    model: ModelFiles,
}

impl Site {
    fn new() -> Self {
        let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tokenizer");
        let model = ModelFiles::locate(model, Arc::new(Silent)).unwrap();
        Self { folder: tempfile::tempdir().unwrap(), model }
    }

    fn task(&self, task: &str, file: &str, content: &[u8]) -> Task {
        let path = self.folder.path().join(file);
        fs::write(&path, content).unwrap();
        let overrides = Overrides { data: vec![path.display().to_string()], ..Default::default() };
        Task::load(task, &overrides).unwrap()
    }

    fn request<'a>(&'a self, task: &'a Task, dir: &str, threads: usize) -> Request<'a> {
        let mut request = Request::new(task, &self.model, self.folder.path().join(dir).into());
        request.threads = NonZeroUsize::new(threads);
        request
    }
}

/// Lines with their own number for a target, a little over three chunks of them. Most of a line is
/// spaces, which cost a debug build little time.
fn lines() -> String {
    let mut random = Random::new(3);
    let line = |n| format!("{}{:400}\t{n}\n", "the ".repeat(1 + random.below(20)), "x");
    (0..7500).map(line).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn folder(cache: &Cache) -> &Path {
    cache.location().as_local().unwrap()
}

fn shards(cache: &Cache) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder(cache)).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|ending| ending == "arrow"));
    paths.map(|path| (path.file_name().unwrap().into(), fs::read(&path).unwrap())).collect()
}

fn examples(cache: &Cache) -> Vec<Example> {
    let mut examples = read_rows(cache.split("train").unwrap()).unwrap().concat();
    examples.sort_by_key(|example| (example.index, example.offset));
    examples
}

#[test]
fn shards_owe_nothing_to_threads_or_to_how_the_source_was_cut() {
    let (site, text) = (Site::new(), lines());
    let build = |file: &str, content: &[u8], threads, sizes| {
        let task = site.task("text2text", file, content);
        let request = site.request(&task, &format!("{file}-{threads}"), threads);
        build_with(&request, sizes, &Silent).unwrap().cache
    };
    let first = build("a.tsv", text.as_bytes(), 1, TINY);
    let expected = shards(&first);
    assert!(expected.len() > 5);
    let crlf = text.replace('\n', "\r\n");
    assert!(shards(&build("b.tsv", crlf.as_bytes(), 5, TINY)) == expected);
    assert!(shards(&build("c.tsv.gz", &gzip(&text), 3, TINY)) == expected);
    let held = Sizes { job: 1 << 30, in_memory: 1 << 30, ..TINY };
    assert!(shards(&build("a.tsv", text.as_bytes(), 2, held)) == expected);

    // A huge split's partitions draw on some of the parts, and still every example is there once.
    let grouped = build("a.tsv", text.as_bytes(), 4, Sizes { group: 4, ..TINY });
    assert!(shards(&grouped) != expected && examples(&grouped) == examples(&first));
    let tokenizer = first.tokenizer().unwrap();
    for (number, example) in examples(&first).iter().enumerate() {
        assert_eq!(example.index, number as u64);
        assert_eq!(tokenizer.decode(&example.ids[1]), number.to_string());
    }
    assert_eq!(first.splits()[0].examples(), 7500);
}

#[test]
fn a_stopped_build_resumes_in_either_pass_with_the_same_bytes() {
    let site = Site::new();
    let task = site.task("text2text", "a.tsv.gz", &gzip(&lines()));
    let whole = build_with(&site.request(&task, "whole", 1), TINY, &Silent).unwrap().cache;
    let request = site.request(&task, "stopped", 1);
    let build = site.folder.path().join("stopped/text2text").join(whole.fingerprint());

    // A folder where the third shard belongs stops the second pass.
    let third = build.join(shards(&whole).keys().nth(2).unwrap());
    fs::create_dir_all(&third).unwrap();
    build_with(&request, TINY, &Silent).unwrap_err();
    assert!(Cache::try_open(slice::from_ref(&request.cache_dir), "text2text").unwrap().is_none());
    fs::remove_dir(&third).unwrap();
    // The first shard is spoilt, and the stream's later parts are lost.
    fs::write(build.join(shards(&whole).keys().next().unwrap()), "spoilt").unwrap();
    let work = fs::read_dir(build.join("work")).unwrap().next().unwrap().unwrap().path();
    fs::write(work.join("train-00000-00001.part"), "cut short").unwrap();
    fs::write(build.join(".partial-abc"), "left by a kill").unwrap();

    let said = Recorder::default();
    let resumed = build_with(&request, TINY, &said).unwrap().cache;
    assert!(
        said.text().contains("had tokenized") && said.text().contains("finished 1 of the"),
        "{}",
        said.text()
    );
    assert!(shards(&resumed) == shards(&whole));
    let files = |cache| fs::read_dir(folder(cache)).unwrap().count();
    assert_eq!(files(&resumed), files(&whole));
}

#[test]
fn a_document_that_spans_parts_keeps_every_token_in_place() {
    let site = Site::new();
    let text = format!("{{ {}{{ end", lines().replace('\t', " "));
    let task = site.task("prefix-lm", "a.txt", text.as_bytes());
    let mut request = site.request(&task, "c", 2);
    request.targets_length = Some(Length::Exactly(100));
    let cache = build_with(&request, TINY, &Silent).unwrap().cache;

    let mut ids: Vec<u32> = Vec::new();
    for piece in examples(&cache) {
        assert_eq!((piece.index, piece.offset), (0, ids.len() as u64));
        ids.extend(&piece.ids[0]);
    }
    let (tokenizer, mut expected) = (cache.tokenizer().unwrap(), Vec::new());
    tokenizer.encoder().encode(&text, &mut expected).unwrap();
    expected.push(tokenizer.eos_id());
    assert!(ids == expected);
    let split = &cache.splits()[0];
    let counts = &split.statistics()[0];
    assert_eq!((split.examples(), counts.tokens, counts.unknown), (1, ids.len() as u64, 1));
    assert_eq!(counts.unknown_characters, [('{', 2)]);
}

#[test]
fn the_first_bad_line_is_the_one_named_and_nothing_is_left_behind() {
    let site = Site::new();
    let text =
        lines().replace("\t2300\n", "\n").replace("\t2500\n", "\n").replace("\t5000\n", "\n");
    let task = site.task("text2text", "a.tsv", text.as_bytes());
    let mut request = site.request(&task, "c", 4);
    let error = build_with(&request, TINY, &Silent).unwrap_err().to_string();
    assert!(error.contains("a.tsv:2301:"), "{error}");
    assert_eq!(request.cache_dir.join("text2text").list().unwrap(), []);

    request.skip_bad_records = true;
    let cache = build_with(&request, TINY, &Silent).unwrap().cache;
    assert_eq!((cache.splits()[0].examples(), cache.splits()[0].skipped()), (7497, 3));
    let rejects = fs::read_to_string(folder(&cache).join("train-rejects.jsonl")).unwrap();
    let lines: Vec<_> = rejects.lines().collect();
    assert_eq!(lines.len(), 3);
    for (line, number) in lines.iter().zip([2301, 2501, 5001]) {
        assert!(line.contains(&format!("a.tsv:{number}\"")), "{line}");
    }
}
