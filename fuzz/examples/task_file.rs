//! Task files, templates and filters. The input is a task file; if it loads, it reads a few records
//! that have a field of every kind. The file's own data is overridden, so no other path is opened.

#![no_main]

use std::sync::Once;

use tpuft_fuzz::{path, read, task, write};
use tpuft_pipeline::task::Overrides;

const RECORDS: &str = r#"
{"a": "Où is it? <b>Here</b>, it is.", "b": "it", "n": 2, "l": [0, 3], "label": true}
{"a": ["x", "", "x"], "b": {"c": [{"d": "e"}, {"d": null}]}, "n": 3.5, "l": [], "label": "1"}
{"a": "", "b": null, "n": -1, "l": [99999999999], "label": "no"}
"#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    static DATA: Once = Once::new();
    DATA.call_once(|| write("data.jsonl", RECORDS.as_bytes()));
    write("task.toml", input);
    for split in ["train", "validation"] {
        let Ok(task) = task(&path("task.toml"), split, "data.jsonl", Overrides::default()) else {
            return;
        };
        task.description();
        let _ = read(&task);
    }
});
