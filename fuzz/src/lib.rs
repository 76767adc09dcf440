//! What the fuzz targets share. Any error is a fine outcome; a panic, a hang or a broken promise of
//! the reader is not.

use std::sync::LazyLock;

use tpuft_pipeline::Result;
use tpuft_pipeline::progress::Silent;
use tpuft_pipeline::task::{Content, Item, Overrides, Task};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    // On one thread, the same input always gives the same coverage.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    tempfile::tempdir().unwrap()
});

/// The path of a scratch file.
pub fn path(name: &str) -> String {
    format!("{}/{name}", FOLDER.path().display())
}

/// Writes a scratch file.
pub fn write(name: &str, bytes: &[u8]) {
    std::fs::write(path(name), bytes).unwrap();
}

/// A task over one scratch file.
pub fn task(spec: &str, split: &str, file: &str, mut overrides: Overrides) -> Result<Task> {
    overrides.data = vec![format!("{split}={}", path(file))];
    Task::load(spec, &overrides)
}

/// Reads everything, as a build that skips bad records does.
pub fn read(task: &Task) -> Result<()> {
    for split in task.open(&Silent)? {
        let reader = split.plan(&Silent)?;
        for unit in reader.units() {
            for chunk in reader.chunks(unit)? {
                reader.read(&chunk?, &mut |item| {
                    check(item, task);
                    Ok(())
                })?;
            }
        }
        reader.finish(&Silent);
    }
    Ok(())
}

fn check(item: Item<'_>, task: &Task) {
    match item {
        Item::Bad(bad) => assert!(bad.error.hint().is_some() && !bad.place.is_empty()),
        Item::Example(example) => {
            assert_eq!(example.clip.is_some(), task.is_speech());
            assert_eq!(example.inputs.is_some(), task.has_inputs() && !task.is_speech());
            if let Some(Content::Text { text, shorten: Some(range) }) = example.inputs {
                assert!(text.get(range).is_some());
            }
            if let (Content::Text { text, .. }, [_, ..]) = (example.targets, task.labels()) {
                assert!(task.labels().iter().any(|label| label == text));
            }
        }
    }
}
