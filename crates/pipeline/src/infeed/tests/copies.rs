//! The local copy. Any cache may have one, so these need no bucket.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::*;

const ROWS: usize = 600;

/// Uncompressed blocks of about 8 KiB, in three shards.
fn wide(folder: &Folder, name: &str) -> Dataset {
    let row = |number: u32| vec![stored(number.into(), &[&[number; 400], &[7, 1]])];
    let rows: Vec<_> = (0..ROWS as u32).map(row).collect();
    let mut draft =
        draft(&[("inputs", 400), ("targets", 2)], rows.chunks(200).map(Vec::from).collect());
    (draft.compression, draft.rows_per_block) = (crate::cache::Compression::None, 10);
    Dataset::new(folder.write(name, &draft)).unwrap()
}

/// Checks an epoch's batches, and gives the bytes that were read from the cache itself.
fn epoch(dataset: &Dataset, copies: &Path, limit: u64) -> u64 {
    let options = Options { local_copy: Some(LocalCopy::new(copies.into(), limit)), ..inline(20) };
    let infeed = Infeed::train(dataset, "train", options).unwrap();
    let meter = infeed.meter();
    let found: Vec<_> = infeed.take(ROWS / 20).map(Result::unwrap).collect();
    assert_eq!(found, batches(dataset, inline(20), ROWS / 20));
    meter.read().bytes
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn disk_use(folder: &Path) -> u64 {
    files(folder).iter().map(|path| 512 * fs::metadata(path).unwrap().blocks()).sum()
}

#[test]
fn a_later_run_reads_only_what_the_copy_lacks() {
    let folder = Folder::new();
    let (dataset, copies) = (wide(&folder, "a"), folder.0.path().join("copies"));
    let split = dataset.caches()[0].split("train").unwrap();
    let block = split.blocks()[0].bytes() as u64;
    assert_eq!(epoch(&dataset, &copies, 1 << 30), 60 * block);
    assert_eq!(epoch(&dataset, &copies, 1 << 30), 0);

    // A flipped bit in one file, and another cut within its last block, as a kill might leave it.
    let [first, second, _] = &files(&copies)[..] else { panic!("not a file for each shard") };
    let mut bytes = fs::read(first).unwrap();
    bytes[50_000] ^= 1;
    fs::write(first, &bytes).unwrap();
    let bytes = fs::read(second).unwrap();
    fs::write(second, &bytes[..bytes.len() - 100]).unwrap();
    assert_eq!(epoch(&dataset, &copies, 1 << 30), 2 * block);
    assert_eq!(epoch(&dataset, &copies, 1 << 30), 0);
}

#[test]
fn the_copy_keeps_to_its_limit_and_makes_room_among_its_own_files_alone() {
    let folder = Folder::new();
    let (copies, limit) = (folder.0.path().join("copies"), 300_000);
    let (first, second) = (wide(&folder, "a"), wide(&folder, "b"));
    for dataset in [&first, &second] {
        let all = epoch(dataset, &copies, limit);
        let again = epoch(dataset, &copies, limit);
        assert!((all - limit..all - limit / 2).contains(&again), "{again} of {all}");
        assert!(disk_use(&copies) <= limit);
    }
    fs::write(copies.join("notes.txt"), "mine").unwrap();
    epoch(&second, &copies, 0);
    assert_eq!(files(&copies), [copies.join("notes.txt")]);
}

#[test]
fn reading_far_ahead_changes_no_batch() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[500, 300, 7]));
    let expected = batches(&dataset, inline(6), 300);
    for (requests, limit) in [(1, 0), (8, 100_000)] {
        let local_copy = Some(LocalCopy::new(folder.0.path().join("copies"), limit));
        let options = Options { requests, local_copy, threads: 2, ..Options::new(6) };
        assert_eq!(batches(&dataset, options, 300), expected);
    }
}

#[test]
fn a_folder_that_cannot_hold_a_copy_is_refused_at_the_start() {
    let folder = Folder::new();
    let dataset = folder.dataset(&numbered(0, &[4]));
    let file = folder.0.path().join("file");
    fs::write(&file, "").unwrap();
    let options = Options { local_copy: Some(LocalCopy::new(file, 1 << 20)), ..inline(2) };
    let error = Infeed::train(&dataset, "train", options).unwrap_err().to_string();
    assert!(error.contains("cannot keep a local copy in"), "{error}");
}
