//! A request with every default resolved, and the recipe that its fingerprint is a hash of.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::buckets::{self, Clips};
use super::lengths::{self, Wanted};
use super::request::{Length, Request, Truncate};
use super::tally::Tally;
use crate::audio::FrontEnd;
use crate::cache::manifest::{MAX_LENGTH, to_json};
use crate::cache::writer::Extras;
use crate::cache::{Compression, FORMAT_VERSION};
use crate::schema::{Element, Feature, INPUTS, Noise, Objective, TARGETS};
use crate::store::hub::ModelFiles;
use crate::task::{self, Split};
use crate::tokenize::Tokenizer;
use crate::{Error, Result};

/// Goes up whenever the same data and settings would give other rows.
const PACKING_VERSION: u32 = 1;

/// T5's length, for the later T5 models whose configuration gives none.
const DEFAULT_MODEL_LENGTH: usize = 512;

/// The frames of the longest clip, and the labels of the longest transcript, unless they are given.
/// LibriSpeech's longest clip takes 35 of these 36 seconds.
const CLIP_LIMITS: [usize; 2] = [3600, 1024];

const FINGERPRINT_DIGITS: usize = 16;

/// How the work is cut up. These bound the memory of a build, and tests make them tiny.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Sizes {
    /// Bytes of source in a job of the first pass.
    pub job: u64,
    /// The weight at which a part ends, and the most that a partition is meant to have.
    pub part: u64,
    /// Partitions in a group.
    pub group: u64,
    /// Sources of up to this many bytes have their parts held in memory, up to as many bytes.
    pub in_memory: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { job: 24 << 20, part: 16 << 20, group: 512, in_memory: 112 << 20 }
    }
}

/// How an example is stored.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Shape {
    /// As inputs and targets.
    Pairs,
    /// As targets alone: a prompt, and then the completion that the loss is taken on.
    Completions,
    /// As targets alone, split over rows rather than shortened.
    Documents,
    /// As frames and a transcript, in a row of their own. Neither is ever shortened.
    Clips,
}

/// The shapes of a cache's rows.
pub(super) struct Rows {
    pub features: Vec<Feature>,
    /// A length for each feature. The last bucket has the features' own.
    pub buckets: Vec<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Settings {
    /// The type of ids.
    pub element: Element,
    pub objective: Objective,
    pub shape: Shape,
    /// The longest inputs and targets that are stored.
    pub limits: [usize; 2],
    /// Whether rows may be shorter than `limits`, if the data allows.
    pub auto: [bool; 2],
    /// Present for speech.
    pub front_end: Option<FrontEnd>,
    pub buckets: Option<usize>,
    pub truncate: Truncate,
    pub compression: Compression,
    pub skip_bad_records: bool,
    pub sizes: Sizes,
}

/// Each thing that decides a cache's content, by a name that reads well in a sentence.
pub(super) type Recipe = BTreeMap<String, String>;

impl Settings {
    pub(super) fn resolve(request: &Request, tokenizer: &Tokenizer, sizes: Sizes) -> Result<Self> {
        let task = request.task;
        let given = |flag, own| match flag {
            Some(Length::Exactly(length)) => Some(length),
            Some(Length::Auto) => None,
            None => own,
        };
        let inputs = given(request.inputs_length, task.inputs_length());
        let targets = given(request.targets_length, task.targets_length());
        let longest = match task.is_speech() {
            true => CLIP_LIMITS,
            false if request.buckets.is_some() => {
                return Err(Error::usage(
                    "only speech has buckets: text is packed into rows of one shape",
                )
                .with_hint("leave out --length-buckets"));
            }
            false => [model_length(request.model.files()?)?; 2],
        };
        let limits = [inputs.unwrap_or(longest[0]), targets.unwrap_or(longest[1])];
        limits.into_iter().try_for_each(check_length)?;

        let [inputs_length, targets_length] = limits;
        let (objective, row) = match task.objective() {
            task::Objective::Seq2Seq => (Objective::Plain, None),
            task::Objective::Lm if inputs.is_some() => {
                return Err(Error::usage("a language model's rows have no inputs")
                    .with_hint("set their length with --targets-length"));
            }
            task::Objective::Lm => (Objective::Plain, Some(targets_length)),
            task::Objective::PrefixLm => {
                let raw = inputs_length + targets_length - 2;
                (Objective::PrefixLm { inputs_length, targets_length }, Some(raw))
            }
            task::Objective::SpanCorruption => {
                let (objective, raw) = span_corruption(limits, [inputs, targets], tokenizer)?;
                (objective, Some(raw))
            }
        };
        row.map(check_length).transpose()?;
        let (shape, auto) = match (row, task.has_inputs()) {
            (None, _) if task.is_speech() => (Shape::Clips, [inputs.is_none(), targets.is_none()]),
            (None, _) => (Shape::Pairs, [inputs.is_none(), targets.is_none()]),
            (Some(_), true) => (Shape::Completions, [false, targets.is_none()]),
            (Some(_), false) => (Shape::Documents, [false; 2]),
        };
        Ok(Self {
            element: Element::for_vocabulary(tokenizer.vocab_size() as usize),
            objective,
            shape,
            limits: row.map_or(limits, |row| [0, row]),
            auto,
            front_end: task.is_speech().then(FrontEnd::default),
            buckets: request.buckets.map(usize::from),
            truncate: request.truncate,
            compression: request.compression,
            skip_bad_records: request.skip_bad_records,
            sizes,
        })
    }

    /// Bytes per position of the inputs and of the targets.
    pub(super) fn strides(&self) -> [usize; 2] {
        let ids = self.element.size();
        [self.front_end.map_or(ids, |end| end.bins * Element::F16.size()), ids]
    }

    /// The shapes of rows, given what the first pass counted in all splits.
    pub(super) fn rows(&self, tally: &Tally) -> Rows {
        if let Some(front_end) = self.front_end {
            let buckets = buckets::choose(&Clips {
                histogram: &tally.features[0].histogram,
                labels: &tally.frames.labels,
                exactly: [0, 1].map(|n| (!self.auto[n]).then_some(self.limits[n])),
                count: self.buckets,
            });
            let last = &buckets[buckets.len() - 1];
            let frames = Feature::new(INPUTS, Element::F16, last[0]);
            let frames = Feature { shape: vec![front_end.bins], ..frames };
            return Rows {
                features: vec![frames, Feature::new(TARGETS, self.element, last[1])],
                buckets,
            };
        }
        let wanted = [0, 1].map(|n| Wanted {
            histogram: &tally.features[n].histogram,
            limit: self.limits[n],
            auto: self.auto[n],
        });
        let named = [INPUTS, TARGETS].into_iter().zip(lengths::choose(&wanted));
        let stored = named.skip(usize::from(self.shape != Shape::Pairs));
        let (features, lengths) =
            stored.map(|(name, length)| (Feature::new(name, self.element, length), length)).unzip();
        Rows { features, buckets: vec![lengths] }
    }

    pub(super) fn extras(&self, split: &Split) -> Extras {
        let offset = self.shape == Shape::Documents;
        let answers = split.is_evaluation() && !offset;
        Extras { loss_start: self.shape == Shape::Completions, offset, answers }
    }

    /// Paths and the model's name are left out: data that moves, and models that share a
    /// tokenizer, keep their cache.
    pub(super) fn recipe(
        &self,
        request: &Request,
        tokenizer: &Tokenizer,
        splits: &[Split],
    ) -> Recipe {
        let mut recipe = request.task.description();
        let mut set = |key: &str, value: String| recipe.insert(key.into(), value);
        let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
        let (lengths, auto) = match self.objective {
            Objective::Plain => (self.limits, self.auto),
            Objective::SpanCorruption { inputs_length, targets_length, .. }
            | Objective::PrefixLm { inputs_length, targets_length } => {
                ([inputs_length, targets_length], [false; 2])
            }
        };
        for (n, name) in [INPUTS, TARGETS].into_iter().enumerate().filter(|f| lengths[f.0] > 0) {
            let prefix = if auto[n] { "auto up to " } else { "" };
            set(&format!("{name} length"), format!("{prefix}{}", lengths[n]));
        }
        if let Some(front_end) = self.front_end {
            set("front end", String::from_utf8_lossy(to_json(&front_end).trim_ascii()).into());
            set("number of buckets", self.buckets.map_or("auto".into(), |n| n.to_string()));
        } else if self.shape != Shape::Documents {
            set("truncation", word(&self.truncate));
        }
        for split in splits {
            set(&format!("source data of split {}", split.name()), split.digest());
        }
        set("tokenizer", tokenizer.digest().into());
        set("compression", word(&self.compression));
        set("handling of bad records", if self.skip_bad_records { "skip" } else { "fail" }.into());
        set("packing version", format!("{FORMAT_VERSION}.{PACKING_VERSION}"));
        recipe
    }
}

fn check_length(length: usize) -> Result<()> {
    if (2..=MAX_LENGTH).contains(&length) {
        return Ok(());
    }
    Err(Error::usage(format!("a row cannot be {length} tokens long")).with_hint(format!(
        "give --inputs-length and --targets-length that make rows of 2 to {MAX_LENGTH} tokens"
    )))
}

/// The objective, and the raw tokens in a row, that come nearest to `limits`.
fn span_corruption(
    limits: [usize; 2],
    given: [Option<usize>; 2],
    tokenizer: &Tokenizer,
) -> Result<(Objective, usize)> {
    let noise = Noise::default();
    let raw = noise.raw_length(limits[0], limits[1]);
    let (spans, sentinels) = (noise.counts(raw).1, tokenizer.sentinels().len());
    if spans > sentinels {
        let hint = match sentinels {
            0 => "pass the --model of a T5, whose tokenizer has <extra_id_0> and the rest",
            _ => "pass a shorter --inputs-length",
        };
        return Err(Error::usage(format!(
            "span corruption at this length takes {spans} sentinel tokens, and the tokenizer has \
             {sentinels}"
        ))
        .with_hint(hint));
    }
    let needed: [usize; 2] = noise.lengths(raw).into();
    let [inputs_length, targets_length] =
        [0, 1].map(|n| given[n].unwrap_or_else(|| lengths::round_up(needed[n]).min(limits[n])));
    Ok((Objective::SpanCorruption { noise, inputs_length, targets_length }, raw))
}

/// The longest sequence that a model was made for.
fn model_length(model: &ModelFiles) -> Result<usize> {
    let Some(place) = model.try_get("config.json")? else { return Ok(DEFAULT_MODEL_LENGTH) };
    let config: serde_json::Value = serde_json::from_slice(&place.read()?).map_err(|error| {
        Error::new(format!("{place}: cannot read it as JSON"))
            .with_cause(error)
            .with_hint("restore the file, or delete it and fetch it again")
    })?;
    let length = ["n_positions", "max_position_embeddings"].iter().find_map(|k| config[k].as_u64());
    Ok(length.map_or(DEFAULT_MODEL_LENGTH, |length| length.min(MAX_LENGTH as u64) as usize))
}

pub(super) fn fingerprint(recipe: &Recipe) -> String {
    format!("{:x}", Sha256::digest(to_json(recipe)))[..FINGERPRINT_DIGITS].into()
}

pub(super) fn is_fingerprint(name: &str) -> bool {
    name.len() == FINGERPRINT_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What differs between two recipes, in words.
pub(super) fn changes(old: &Recipe, new: &Recipe) -> String {
    let is_digest = |value: &str| value.len() >= 16 && value.bytes().all(|b| b.is_ascii_hexdigit());
    let describe = |key: &String| match (old.get(key), new.get(key)) {
        (old, new) if old == new => None,
        (None, _) => Some(format!("the {key} is new")),
        (_, None) => Some(format!("the {key} is gone")),
        (Some(old), Some(new)) if is_digest(new) || old.len() + new.len() > 200 => {
            Some(format!("the {key} changed"))
        }
        (Some(old), Some(new)) => Some(format!("the {key} changed from {old:?} to {new:?}")),
    };
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter().filter_map(describe).collect::<Vec<_>>().join("; ")
}
