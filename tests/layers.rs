//! The direction of imports between the modules of each library.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may use those in earlier layers, and no others.
const PIPELINE: &[&[&str]] = &[
    &["error", "progress", "random"],
    &["schema", "store"],
    &["audio", "pack", "tokenize"],
    &["source"],
    &["metrics"],
    &["task"],
    &["cache"],
    &["infeed"],
];

const TRAINER: &[&[&str]] = &[
    &["array", "choice", "mesh"],
    &["diagnosis", "graph", "pjrt", "report"],
    &["nn", "runtime"],
    &["checkpoint", "optim"],
    &["models"],
    &["placement"],
    &["generate"],
    &["eval", "export"],
    &["train", "transcribe"],
    &["bench"],
    &["checks"],
];

/// What the layers alone would allow: devices and files know no graph, and only `runtime` sees PJRT.
fn is_forbidden(user: &str, used: &str) -> bool {
    match used {
        "pjrt" => user != "runtime",
        "graph" | "nn" => matches!(user, "runtime" | "checkpoint"),
        "runtime" => matches!(user, "optim" | "models"),
        _ => false,
    }
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The first name of each path that starts at `crate::`, outside comments and test modules.
fn roots(source: &str) -> Vec<String> {
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let mut code = lines.collect::<Vec<_>>().join("\n");
    let is_inline_module = |rest: &str| {
        rest.lines().nth(1).is_some_and(|line| line.contains("mod ") && line.ends_with('{'))
    };
    let tests = code.match_indices("#[cfg(test)]").find(|(at, _)| is_inline_module(&code[*at..]));
    code.truncate(tests.map_or(code.len(), |(at, _)| at));
    let word = |text: &str| {
        text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
    };
    let mut roots = Vec::new();
    for path in code.split("crate::").skip(1) {
        let mut depth = 0;
        roots.push(word(path));
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => roots.push(word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    roots.retain(|root: &String| !root.is_empty());
    roots
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "use crate::a::{x, y};\nuse crate::{b::{x, y},\n c};\n// crate::no\nfn f() { crate::d::g() }\n\
                  #[cfg(test)]\nmod tests {\nuse crate::no;\n}";
    assert_eq!(roots(source), ["a", "b", "c", "d"]);
}

#[test]
fn modules_use_only_the_layers_below_them() {
    let mut faults = Vec::new();
    for (library, layers) in [("pipeline", PIPELINE), ("trainer", TRAINER)] {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{library}/src"));
        let layer = |name: &str| layers.iter().position(|layer| layer.contains(&name));
        for file in rust_files(&root) {
            let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
            let user = path.split(['/', '.']).next().unwrap();
            if user == "lib" || path.contains("test") {
                continue;
            }
            let Some(own) = layer(user) else {
                faults.push(format!("{library}/{path}: `{user}` has no layer in this test"));
                continue;
            };
            for used in roots(&fs::read_to_string(&file).unwrap()) {
                if used != user
                    && layer(&used).is_some_and(|l| l >= own || is_forbidden(user, &used))
                {
                    faults.push(format!("{library}/{path} uses `{used}`"));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
