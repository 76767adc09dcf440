//! What a run trains on: one cache, or a mixture of caches.

use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};

use super::assemble::{Bucket, Layout};
use super::member::{Member, unsupported};
use super::{Meter, Mixture, Options};
use crate::cache::{Cache, Speech, Split};
use crate::schema::Objective;
use crate::store::Location;
use crate::tokenize::Tokenizer;
use crate::{Error, Result, task};

/// One cache, or several that share a tokenizer. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Dataset(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name: String,
    mixture: Mixture,
    fingerprint: String,
    caches: Vec<Cache>,
    members: Vec<Member>,
    lengths: Lengths,
    buckets: Vec<Lengths>,
    tokenizer: OnceLock<Result<Tokenizer>>,
}

/// The lengths of a batch's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lengths {
    /// The encoder's length, or `None` for a language model's text.
    pub inputs: Option<usize>,
    /// The decoder's length.
    pub targets: usize,
}

/// How much of a mixture's batches comes from one member, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// Its share of the examples, which is what the mixture sets.
    pub examples: f64,
    /// Its share of the packed rows.
    pub rows: f64,
}

impl Dataset {
    /// A single cache.
    pub fn new(cache: Cache) -> Result<Self> {
        Self::mix(&Mixture::of(&[cache.name()]), vec![cache])
    }

    /// The finished caches that the values of `--task` name: one, several, or a mixture's file. Each
    /// comes from the first of `cache_dirs` that has it.
    pub fn open(cache_dirs: &[Location], tasks: &[impl AsRef<str>]) -> Result<Self> {
        // A cache may have been given a name that is also the alias of a task.
        let open = |spec: &String| match Cache::try_open(cache_dirs, spec)? {
            Some(cache) => Ok(cache),
            None => Cache::open(cache_dirs, &task::cache_name(spec)),
        };
        let mixture = Mixture::select(tasks)?;
        Self::mix(&mixture, mixture.tasks().iter().map(open).collect::<Result<_>>()?)
    }

    /// A mixture, given a cache for each of [`Mixture::tasks`]. Batches take the longest of the
    /// members' lengths. A mixture of one is the same as its cache, but for the name.
    pub fn mix(mixture: &Mixture, caches: Vec<Cache>) -> Result<Self> {
        if caches.is_empty() || caches.len() != mixture.tasks().len() {
            let (tasks, caches) = (mixture.tasks().len(), caches.len());
            return Err(Error::usage(format!(
                "a mixture of {tasks} tasks was given {caches} caches"
            )));
        }
        let members = caches.iter().map(Member::new).collect::<Result<Vec<_>>>()?;
        let (first, mut lengths) = (&caches[0], members[0].lengths);
        for (index, (cache, member)) in caches.iter().zip(&members).enumerate().skip(1) {
            let names = format!("{} and {}", first.name(), cache.name());
            if caches[..index].iter().any(|earlier| earlier.name() == cache.name()) {
                return Err(Error::usage(format!("the mixture has {} twice", cache.name()))
                    .with_hint("list it once, with a greater weight"));
            }
            if first.speech().or(cache.speech()).is_some() {
                return Err(Error::usage(format!(
                    "cannot mix {names}: a cache of speech has buckets and statistics of its own"
                ))
                .with_hint(
                    "build one cache from all the recordings, with a --data for each source",
                ));
            }
            if cache.tokenizer_file()?.1 != first.tokenizer_file()?.1 {
                let (one, other) = (first.model(), cache.model());
                return Err(Error::new(format!(
                    "cannot mix {names}: they were made with different tokenizers, those of {one} \
                     and {other}"
                ))
                .with_hint("build every member with the same --model"));
            }
            if member.lengths.inputs.is_some() != lengths.inputs.is_some() {
                return Err(Error::usage(format!(
                    "cannot mix {names}: only one of them has inputs"
                ))
                .with_hint(
                    "to mix raw text with other tasks, cache it as span-corruption or prefix-lm",
                ));
            }
            lengths.inputs = lengths.inputs.max(member.lengths.inputs);
            lengths.targets = lengths.targets.max(member.lengths.targets);
        }
        let buckets =
            if first.speech().is_some() { members[0].buckets(first)? } else { vec![lengths] };
        let fingerprint = match &caches[..] {
            [only] => only.fingerprint().to_owned(),
            _ => {
                let parts: Vec<_> = caches.iter().map(Cache::fingerprint).collect();
                let digest = Sha256::digest(format!("{} {}", parts.join(" "), mixture.settings()));
                format!("{digest:.16x}")
            }
        };
        let joined = || caches.iter().map(Cache::name).collect::<Vec<_>>().join("+");
        let name = mixture.name().map_or_else(joined, String::from);
        let (mixture, tokenizer) = (mixture.clone(), OnceLock::new());
        Ok(Self(Arc::new(Inner {
            name,
            mixture,
            fingerprint,
            caches,
            members,
            lengths,
            buckets,
            tokenizer,
        })))
    }

    /// The name of the cache or of the mixture's file, or the names of the caches joined by `+`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A hash of all that its batches depend on, apart from the infeed's options.
    pub fn fingerprint(&self) -> &str {
        &self.0.fingerprint
    }

    /// Its caches, in the mixture's order.
    pub fn caches(&self) -> &[Cache] {
        &self.0.caches
    }

    /// The model that the first cache was made for.
    pub fn model(&self) -> &str {
        self.0.caches[0].model()
    }

    /// The tokenizer that made its caches. It is loaded on the first call.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        self.0.tokenizer.get_or_init(|| self.0.caches[0].tokenizer()).clone()
    }

    /// The shapes that its batches come in, each of which needs a program of its own. Text has one.
    pub fn buckets(&self) -> Vec<Lengths> {
        self.0.buckets.clone()
    }

    /// How many values a frame of its inputs has, if they are speech.
    pub fn frame_width(&self) -> Option<usize> {
        self.speech().map(|speech| speech.mean.len())
    }

    /// What turns audio into its batches' frames, if it is speech.
    pub fn speech(&self) -> Option<&Speech> {
        self.0.caches[0].speech()
    }

    /// The greatest lengths of its batches' rows.
    pub fn lengths(&self) -> Lengths {
        self.0.lengths
    }

    /// The id that each segment of `decoder_input_tokens` starts with: T5's padding id 0, or the
    /// EOS for the text of a language model that does not pad with 0.
    pub fn start_id(&self) -> Result<u32> {
        if self.0.lengths.inputs.is_some() {
            return Ok(0);
        }
        let tokenizer = self.tokenizer()?;
        Ok(if tokenizer.pads_with_zero() { 0 } else { tokenizer.eos_id() })
    }

    /// The rows of a split, summed over the members.
    pub fn rows_per_epoch(&self, split: &str) -> Result<u64> {
        Ok(self.splits(split)?.iter().map(Split::rows).sum())
    }

    /// Each member's share of the batches of a split.
    pub fn shares(&self, split: &str) -> Result<Vec<Share>> {
        let splits = self.splits(split)?;
        let count = |(split, member): (&Split, &Member)| match member.objective {
            Objective::Plain if member.inputs.is_some() => split.examples().max(1),
            // Documents come in any size, so raw text is counted in rows.
            _ => split.rows(),
        };
        let sizes: Vec<u64> = splits.iter().zip(&self.0.members).map(count).collect();
        let examples = self.0.mixture.rates(&sizes)?;
        let rows: Vec<f64> = (examples.iter().zip(&splits).zip(sizes))
            .map(|((rate, split), size)| rate * split.rows() as f64 / size as f64)
            .collect();
        let (all_examples, all_rows) = (examples.iter().sum::<f64>(), rows.iter().sum::<f64>());
        let share = |(examples, rows): (f64, f64)| Share {
            examples: examples / all_examples,
            rows: rows / all_rows,
        };
        Ok(examples.into_iter().zip(rows).map(share).collect())
    }

    fn splits(&self, name: &str) -> Result<Vec<Split>> {
        let split = |cache: &Cache| match cache.split(name)? {
            split if split.rows() == 0 => {
                Err(Error::new(format!("the split {name} of {} has no rows", cache.name()))
                    .with_hint("build the cache from a source that has examples"))
            }
            split if split.buckets().len() > self.0.buckets.len() => {
                Err(unsupported(cache, "rows of several lengths"))
            }
            split => Ok(split.clone()),
        };
        self.0.caches.iter().map(split).collect()
    }

    pub(super) fn layout(&self, split: &str, options: &Options) -> Result<Layout> {
        let Inner { caches, members, buckets, .. } = &*self.0;
        let mut specials = Default::default();
        for (cache, member) in caches.iter().zip(members) {
            if member.objective == Objective::Plain {
                continue;
            }
            let tokenizer = self.tokenizer()?;
            let (name, needs, has) = (cache.name(), member.sentinels, tokenizer.sentinels().len());
            if needs > has {
                return Err(Error::new(format!(
                    "a row of {name} needs {needs} sentinels, and its tokenizer has {has}"
                ))
                .with_hint("build it for a T5 model, with a smaller --inputs-length"));
            }
            specials = (tokenizer.eos_id() as i32, tokenizer.sentinels().to_vec());
        }
        Ok(Layout {
            members: members.clone(),
            splits: self.splits(split)?,
            buckets: buckets
                .iter()
                .map(|&lengths| Bucket::new(lengths, self.frame_width()))
                .collect(),
            rows: options.rows.len(),
            seed: options.seed,
            start_id: self.start_id()? as i32,
            specials,
            speech: self.speech().cloned(),
            augment: options.augment,
            lists_examples: false,
            meter: Meter::default(),
        })
    }
}
