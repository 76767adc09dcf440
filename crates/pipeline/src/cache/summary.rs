//! A cache's figures, as a table and as JSON.

use std::fmt;

use serde::{Serialize, Serializer};

use super::manifest::rejects_file;
use super::{Cache, Speech, Split, Statistics};
use crate::progress::Sink;
use crate::schema::{Feature, Objective, TARGETS};

/// The figures that `cache-tasks` prints. It displays as a table, and serialises as the documented
/// JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    task: String,
    location: String,
    fingerprint: String,
    model: String,
    objective: Objective,
    #[serde(serialize_with = "as_map")]
    splits: Vec<(String, SplitSummary)>,
}

#[derive(Clone, Debug, Serialize)]
struct SplitSummary {
    examples: u64,
    rows: u64,
    bytes: u64,
    skipped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejects: Option<String>,
    /// Only for speech.
    #[serde(skip_serializing_if = "Option::is_none")]
    audio: Option<AudioSummary>,
    #[serde(serialize_with = "as_map")]
    features: Vec<(String, FeatureSummary)>,
}

#[derive(Clone, Debug, Serialize)]
struct AudioSummary {
    seconds: f64,
    buckets: Vec<BucketSummary>,
}

#[derive(Clone, Debug, Serialize)]
struct BucketSummary {
    frames: usize,
    labels: usize,
    clips: u64,
}

#[derive(Clone, Debug, Serialize)]
struct FeatureSummary {
    length: usize,
    tokens: u64,
    fill: f64,
    truncated: u64,
    truncated_tokens: u64,
    unknown: u64,
    #[serde(serialize_with = "as_map")]
    unknown_characters: Vec<(char, u64)>,
}

fn as_map<S: Serializer>(
    entries: &[(impl Serialize, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

impl Summary {
    /// The figures of a cache, from its manifest alone.
    pub fn of(cache: &Cache) -> Self {
        let split = |split: &Split| (split.name().into(), SplitSummary::of(cache, split));
        Self {
            task: cache.name().into(),
            location: cache.location().to_string(),
            fingerprint: cache.fingerprint().into(),
            model: cache.model().into(),
            objective: cache.objective(),
            splits: cache.splits().iter().map(split).collect(),
        }
    }
}

impl SplitSummary {
    fn of(cache: &Cache, split: &Split) -> Self {
        let feature = |(n, (feature, counts)): (usize, (&Feature, &Statistics))| {
            let blocks = split.blocks().iter();
            let positions: usize = blocks.map(|b| b.rows() * split.buckets()[b.bucket()][n]).sum();
            let summary = FeatureSummary {
                length: feature.length,
                tokens: counts.tokens,
                fill: counts.tokens as f64 / positions.max(1) as f64,
                truncated: counts.truncated,
                truncated_tokens: counts.truncated_tokens,
                unknown: counts.unknown,
                unknown_characters: counts.unknown_characters.clone(),
            };
            (feature.name.clone(), summary)
        };
        let rejects = cache.location().join(&rejects_file(split.name()));
        let features = split.features().iter().zip(split.statistics());
        Self {
            examples: split.examples(),
            rows: split.rows(),
            bytes: split.bytes(),
            skipped: split.skipped(),
            rejects: (split.skipped() > 0).then(|| rejects.to_string()),
            audio: cache.speech().map(|speech| AudioSummary::of(speech, split)),
            features: features.enumerate().map(feature).collect(),
        }
    }

    fn cells(&self, name: &str) -> impl Iterator<Item = Vec<String>> {
        let counts = [self.examples, self.skipped, self.rows].map(grouped);
        let mut lead = [&[name.into()][..], &counts, &[size(self.bytes)]].concat();
        self.features.iter().map(move |(name, feature)| {
            let FeatureSummary { length, tokens, fill, truncated, unknown, .. } = *feature;
            let mut row: Vec<_> = lead.iter_mut().map(std::mem::take).collect();
            row.extend([name.clone(), length.to_string(), grouped(tokens)]);
            row.extend([format!("{:.2}%", 100.0 * fill), grouped(truncated), grouped(unknown)]);
            row
        })
    }
}

impl AudioSummary {
    fn of(speech: &Speech, split: &Split) -> Self {
        let bucket = |(number, lengths): (usize, &Vec<usize>)| {
            let blocks = split.blocks().iter().filter(|block| block.bucket() == number);
            let clips = blocks.map(|block| block.rows() as u64).sum();
            BucketSummary { frames: lengths[0], labels: lengths[lengths.len() - 1], clips }
        };
        Self {
            seconds: speech.front_end.seconds(split.statistics()[0].tokens as usize),
            buckets: split.buckets().iter().enumerate().map(bucket).collect(),
        }
    }
}

impl fmt::Display for AudioSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (amount, unit) = match self.seconds {
            ..120.0 => (self.seconds, "seconds"),
            ..7200.0 => (self.seconds / 60.0, "minutes"),
            _ => (self.seconds / 3600.0, "hours"),
        };
        let bucket =
            |b: &BucketSummary| format!("{} x ({}, {})", grouped(b.clips), b.frames, b.labels);
        let buckets = self.buckets.iter().map(bucket).collect::<Vec<_>>().join(", ");
        write!(f, "{amount:.1} {unit}; clips x (frames, labels): {buckets}")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEADER: &str =
            "split examples skipped rows bytes feature length tokens fill truncated unknown";
        let mut rows = vec![HEADER.split(' ').map(String::from).collect::<Vec<_>>()];
        rows.extend(self.splits.iter().flat_map(|(name, split)| split.cells(name)));
        let width = |n: usize| rows.iter().map(|row| row[n].chars().count()).max().unwrap_or(0);
        write!(f, "{}: {}, for {}", self.task, self.location, self.model)?;
        for row in &rows {
            for (n, cell) in row.iter().enumerate() {
                match rows[0][n].as_str() {
                    "split" => write!(f, "\n{cell:<0$}", width(n))?,
                    "feature" => write!(f, "  {cell:<0$}", width(n))?,
                    _ => write!(f, "  {cell:>0$}", width(n))?,
                }
            }
        }
        if let Objective::SpanCorruption { inputs_length, targets_length, .. }
        | Objective::PrefixLm { inputs_length, targets_length } = self.objective
        {
            write!(
                f,
                "\neach row is raw text, which the infeed makes into {inputs_length} inputs and \
                 {targets_length} targets"
            )?;
        }
        for (split, summary) in &self.splits {
            if let Some(audio) = &summary.audio {
                write!(f, "\naudio in {split}: {audio}")?;
            }
            for (name, feature) in &summary.features {
                if !feature.unknown_characters.is_empty() {
                    let characters = listed(&feature.unknown_characters);
                    write!(f, "\nunknown characters in {split} {name}: {characters}")?;
                }
            }
        }
        Ok(())
    }
}

/// Warns of what will keep a model from learning what the user means it to.
pub(super) fn warn(cache: &Cache, sink: &dyn Sink) {
    for (split, summary) in &Summary::of(cache).splits {
        let of_all = |count| format!("{} of {}", grouped(count), grouped(summary.examples));
        if let Some(rejects) = &summary.rejects {
            let skipped = grouped(summary.skipped);
            sink.warn(&format!("bad records skipped in {split}: {skipped}, listed in {rejects}"));
        }
        for (name, feature) in &summary.features {
            if name == TARGETS && feature.unknown > 0 {
                let mut message = format!(
                    "{} targets in {split} hold unknown characters, which the tokenizer cannot \
                     spell and the model will never write",
                    of_all(feature.unknown)
                );
                if !feature.unknown_characters.is_empty() {
                    message += &format!(": {}", listed(&feature.unknown_characters));
                }
                sink.warn(&message);
            }
            // A few long inputs are normal, and the table shows them.
            let tolerated = if name == TARGETS { 0 } else { summary.examples / 10 };
            if feature.truncated > tolerated {
                sink.warn(&format!(
                    "{} {name} in {split} were truncated to {} tokens; a longer --{name}-length \
                     keeps more",
                    of_all(feature.truncated),
                    feature.length
                ));
            }
        }
    }
}

fn listed(characters: &[(char, u64)]) -> String {
    let entry = |&(character, count): &(char, u64)| format!("{character:?} {}", grouped(count));
    characters.iter().map(entry).collect::<Vec<_>>().join(", ")
}

fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub(super) fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4) as usize;
    let (value, unit) =
        (bytes as f64 / (1_u64 << (10 * power)) as f64, ["B", "KiB", "MiB", "GiB", "TiB"][power]);
    format!("{value:.0$} {unit}", power.min(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_at_a_glance() {
        assert_eq!([0, 999, 1000, 1_002_030].map(grouped), ["0", "999", "1,000", "1,002,030"]);
        assert_eq!([0, 1023, 1536, 5 << 30].map(size), ["0 B", "1023 B", "1.5 KiB", "5.0 GiB"]);
    }
}
