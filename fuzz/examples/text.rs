//! Detection, and the TSV, CSV, JSON and plain-text readers. The first byte chooses the task and
//! the second the file's name; the rest is the file.

#![no_main]

use std::sync::LazyLock;

use tpuft_fuzz::{read, task, write};
use tpuft_pipeline::task::{Overrides, Task};

const TASKS: [&str; 8] =
    ["text2text", "boolq", "squad", "multirc", "record", "wsc", "stsb", "span-corruption"];
const FILES: [&str; 5] = ["data.tsv", "data.csv", "data.json", "data.jsonl", "data.txt"];

/// For each file, each task over each kind of split.
static LOADED: LazyLock<[Vec<Task>; 5]> = LazyLock::new(|| {
    FILES.map(|file| {
        let over = |split| TASKS.map(|name| task(name, split, file, Overrides::default()).unwrap());
        ["train", "validation"].map(over).concat()
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [task, file, bytes @ ..] = input else { return };
    let file = usize::from(*file) % FILES.len();
    write(FILES[file], bytes);
    let _ = read(&LOADED[file][usize::from(*task) % (2 * TASKS.len())]);
});
