//! The task file's format.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Objective, Overrides, builtin};
use crate::source::Options;
use crate::store::Location;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Raise this when the same files and settings start to give other examples.
const READER_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Definition {
    pub description: String,
    pub aliases: Vec<String>,
    pub extends: Option<String>,
    pub objective: Objective,
    pub speech: bool,
    pub vocabulary: Option<String>,
    pub inputs: Option<String>,
    pub targets: Option<String>,
    pub references: Vec<String>,
    pub group: Option<String>,
    pub train_if: Option<String>,
    pub train_on_every_target: bool,
    pub labels: Vec<String>,
    pub shorten: Option<String>,
    pub inputs_length: Option<Length>,
    pub targets_length: Option<Length>,
    pub metrics: Vec<String>,
    pub tokenized: bool,
    pub columns: Vec<String>,
    pub each: Option<String>,
    pub fields: BTreeMap<String, Choices>,
    pub read: Options,
    pub validation_share: Option<f64>,
    pub data_dir: Option<String>,
    #[serde(skip_serializing)]
    pub data: BTreeMap<String, Places>,
    /// The built-in task that this is, or that it extends.
    #[serde(skip)]
    pub base: Option<&'static str>,
    /// What relative paths start from.
    #[serde(skip)]
    pub folder: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number above 0, or \"auto\"")]
pub(super) enum Length {
    Tokens(NonZeroUsize),
    Auto(Auto),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Auto {
    Auto,
}

impl Length {
    pub(super) fn tokens(self) -> Option<usize> {
        match self {
            Self::Tokens(tokens) => Some(tokens.get()),
            Self::Auto(Auto::Auto) => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a template, or a list of them")]
pub(super) enum Choices {
    One(String),
    Many(Vec<String>),
}

impl Choices {
    pub(super) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a path, a list of paths, or { parallel = [INPUTS, TARGETS] }"
)]
pub(super) enum Places {
    Paths(Choices),
    Parallel { parallel: [String; 2] },
}

pub(super) fn is_path(spec: &str) -> bool {
    spec.contains('/') || spec.to_lowercase().ends_with(".toml")
}

fn text_of(path: &str) -> Result<String> {
    let object = Location::parse(path)?.open()?;
    if object.size() > MAX_FILE_BYTES {
        return Err(Error::usage(format!("{path}: too large for a task file"))
            .with_hint("data goes after --data, as in --task text2text --data FILE"));
    }
    let bytes = object.read(0..object.size())?;
    // This follows a byte-order mark, which Windows editors write.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::usage(format!("{path}: not UTF-8 text")).with_hint("save it as UTF-8")),
    }
}

fn invalid(name: &str, text: &str, error: &toml::de::Error) -> Error {
    let before = error.span().and_then(|span| text.get(..span.start));
    let line = before.map(|before| format!(":{}", before.matches('\n').count() + 1));
    Error::usage(format!("{name}{}: {}", line.unwrap_or_default(), error.message().trim_end()))
        .with_hint("`tpuft tasks boolq` prints a task file to start from")
}

impl Definition {
    pub(super) fn load(spec: &str) -> Result<Self> {
        if !is_path(spec) {
            let builtin = builtin::find(spec)?;
            return Ok(Self { base: Some(builtin.name()), ..Self::parse(spec, builtin.text())? });
        }
        let folder = spec[..spec.rfind('/').map_or(0, |slash| slash + 1)].into();
        Ok(Self { folder, ..Self::parse(spec, &text_of(spec)?)? })
    }

    /// Reads a file without what it extends.
    pub(super) fn alone(name: &str, text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| invalid(name, text, &error))
    }

    pub(super) fn parse(name: &str, text: &str) -> Result<Self> {
        let own = Self::alone(name, text)?;
        let Some(base) = &own.extends else { return Ok(own) };
        let base = builtin::find(base).map_err(|error| error.at(name))?.name();
        let merged = Self::merged(text).and_then(|table| Ok(table.try_into::<Self>()?));
        let merged = merged.map_err(|error| Error::usage(format!("{name}: {error}")))?;
        Ok(Self { base: Some(base), ..merged })
    }

    /// The keys of a file over those of the task that it extends.
    fn merged(text: &str) -> Result<toml::Table, Box<dyn std::error::Error>> {
        let own: toml::Table = text.parse()?;
        let Some(base) = own.get("extends").and_then(toml::Value::as_str) else { return Ok(own) };
        let mut table = Self::merged(builtin::find(base)?.text())?;
        if own.contains_key("data_dir") {
            table.remove("data");
        }
        for (key, value) in own {
            match (table.get_mut(&key), value) {
                (Some(toml::Value::Table(fields)), toml::Value::Table(own)) if key == "fields" => {
                    fields.extend(own);
                }
                (_, value) => drop(table.insert(key, value)),
            }
        }
        Ok(table)
    }

    /// A path of the task file's, as it reads from the working folder.
    pub(super) fn resolve(&self, path: &str) -> String {
        match path.starts_with('/') || path.contains("://") {
            true => path.into(),
            false => format!("{}{path}", self.folder),
        }
    }

    pub(super) fn apply(&mut self, overrides: &Overrides) {
        let own = self.vocabulary.as_deref().map(|path| self.resolve(path));
        self.vocabulary = overrides.vocabulary.clone().or(own);
        self.validation_share = overrides.validation_share.or(self.validation_share);
        if let Some(inputs) = &overrides.inputs_template {
            self.inputs = Some(inputs.clone());
            self.shorten.take_if(|field| !inputs.contains(&format!("{{{field}")));
        }
        if let Some(targets) = &overrides.targets_template {
            self.targets = Some(targets.clone());
            self.references.clear();
        }
        self.shorten = overrides.shorten.clone().or(self.shorten.take());
        for (own, given) in [
            (&mut self.labels, &overrides.labels),
            (&mut self.metrics, &overrides.metrics),
            (&mut self.columns, &overrides.columns),
        ] {
            given.iter().for_each(|given| own.clone_from(given));
        }
        self.tokenized |= overrides.tokenized;
        self.read = overrides.read.or(self.read.clone());
    }

    /// Refuses settings that contradict each other.
    pub(super) fn check(&self) -> Result<()> {
        let usage = |message: &str, hint: &str| Err(Error::usage(message).with_hint(hint));
        match self.validation_share {
            Some(share) if !(share > 0.0 && share < 1.0) => usage(
                &format!("cannot hold out a share of {share}"),
                "give a number between 0 and 1, as in --validation-share 0.05",
            ),
            _ if self.vocabulary.is_some() && !self.speech => {
                usage("only speech takes a vocabulary", "text has the tokenizer of its --model")
            }
            _ if self.speech && (self.tokenized || self.objective != Objective::Seq2Seq) => usage(
                "speech goes from audio to the text of a transcript",
                "leave out `objective` and --tokenized",
            ),
            _ => self.read.check(),
        }
    }

    /// Whether running text is kept to the byte. A language model learns to write whitespace too.
    pub(super) fn is_verbatim(&self) -> bool {
        self.objective == Objective::Lm && self.inputs.is_none()
    }

    pub(super) fn describe(&self) -> BTreeMap<String, String> {
        let settings = json!({
            "reader version": READER_VERSION,
            "objective": self.objective,
            "kind of inputs": self.speech.then_some("audio"),
            "whitespace": self.is_verbatim().then_some("kept"),
            "validation share": self.validation_share,
            "inputs template": self.inputs,
            "targets template": self.targets,
            "references template": self.references,
            "group template": self.group,
            "training filter": self.train_if,
            "training on every target": self.train_on_every_target,
            "label words": self.labels,
            "field to shorten": self.shorten,
            "metrics": self.metrics,
            "tokenized": self.tokenized,
            "column names": self.columns,
            "nesting": self.each,
            "field templates": self.fields,
            "format": self.read.format,
            "encoding": self.read.encoding,
            "delimiter": self.read.delimiter,
            "quotes": self.read.quotes,
            "header": self.read.header,
        });
        let settings = settings.as_object().into_iter().flatten();
        let set =
            settings.filter(|(_, value)| ![json!(null), json!([]), json!({})].contains(value));
        set.map(|(key, value)| {
            (key.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into))
        })
        .collect()
    }
}
