//! The task files and the sample that are built into the binary.

use super::file::{Definition, is_path};
use crate::source::same_name;
use crate::{Error, Result};

/// A built-in task file.
#[derive(Clone, Copy, Debug)]
pub struct Builtin {
    name: &'static str,
    text: &'static str,
}

macro_rules! files {
    ($($name:literal)*) => {
        &[$(Builtin { name: $name, text: include_str!(concat!("builtin/", $name, ".toml")) }),*]
    };
}

const BUILTINS: &[Builtin] = files!(
    "text2text" "lm" "completion" "speech" "span-corruption" "prefix-lm"
    "translation" "translation-en-fr" "translation-en-ro"
    "summarization" "squad" "trivia_qa" "nq_open"
    "boolq" "cb" "copa" "multirc" "record" "rte" "wic" "wsc"
    "cola" "sst2" "mrpc" "qqp" "stsb" "mnli" "qnli" "glue-rte" "wnli"
);

/// The name and the JSON Lines of each split of a sample.
pub(super) type Sample = &'static [(&'static str, &'static str)];

pub(super) fn sample(task: &str) -> Option<Sample> {
    const BOOLQ: Sample = &[
        ("train", include_str!("sample/boolq-train.jsonl")),
        ("validation", include_str!("sample/boolq-validation.jsonl")),
    ];
    (task == "boolq").then_some(BOOLQ)
}

/// Every built-in task.
pub fn builtins() -> &'static [Builtin] {
    BUILTINS
}

impl Builtin {
    /// The task with this name or alias.
    pub fn find(name: &str) -> Result<Self> {
        find(name)
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its TOML file.
    pub fn text(&self) -> &'static str {
        self.text
    }

    /// What it is, in a line.
    pub fn description(&self) -> String {
        self.own().description
    }

    /// Its other names, such as those in the t5 library.
    pub fn aliases(&self) -> Vec<String> {
        self.own().aliases
    }

    fn own(&self) -> Definition {
        Definition::alone(self.name, self.text).expect("a test loads every built-in task")
    }
}

pub(super) fn find(name: &str) -> Result<Builtin> {
    let by_alias = |task: &&Builtin| task.aliases().iter().any(|alias| same_name(alias, name));
    let found = BUILTINS.iter().find(|task| same_name(task.name, name));
    found.or_else(|| BUILTINS.iter().find(by_alias)).copied().ok_or_else(|| {
        let names =
            BUILTINS.iter().flat_map(|task| task.aliases().into_iter().chain([task.name.into()]));
        let scored =
            names.map(|known| (strsim::normalized_damerau_levenshtein(&known, name), known));
        let near = scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0));
        let near = near.map(|(_, known)| format!("did you mean `{known}`? ")).unwrap_or_default();
        Error::usage(format!("no task is called `{name}`")).with_hint(format!(
            "{near}`tpuft tasks` lists them; for your own data, pass --task text2text --data FILE, \
             or --task FILE.toml"
        ))
    })
}

/// The name that the cache of a task takes by default: a built-in task's own name for any of its
/// aliases, and a file's name without `.toml`. Any other name stays as it is.
pub fn cache_name(spec: &str) -> String {
    if is_path(spec) {
        let name = spec.rsplit('/').next().unwrap_or(spec);
        return name.rsplit_once('.').map_or(name, |(stem, _)| stem).into();
    }
    find(spec).map_or(spec, |task| task.name).into()
}
