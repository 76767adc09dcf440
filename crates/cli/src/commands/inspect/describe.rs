//! Plain `inspect`: a cache's figures, the lengths of its examples, and a few rows as text.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::json;
use tpuft_pipeline::Result;
use tpuft_pipeline::cache::{Cache, Summary};
use tpuft_pipeline::infeed::{Batch, Dataset, Infeed};
use tpuft_pipeline::tokenize::Tokenizer;

use crate::output::Output;

const ROWS: usize = 3;
/// Of a row's examples, and of an example's characters, the text form shows this many.
const SHOWN_EXAMPLES: usize = 4;
const SHOWN_CHARACTERS: usize = 200;
const MOST_BINS: u32 = 8;
const BAR_WIDTH: u64 = 40;

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    summary: Summary,
    split: &'a str,
    histograms: BTreeMap<&'a str, Vec<Bin>>,
    decoded_rows: Vec<Vec<Decoded>>,
}

/// How many segments have a length from `from` to `to`, inclusive.
#[derive(Serialize)]
struct Bin {
    from: u32,
    to: u32,
    count: u64,
}

#[derive(Serialize)]
struct Decoded {
    index: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    inputs: Option<String>,
    /// The length of a clip of speech.
    #[serde(skip_serializing_if = "Option::is_none")]
    frames: Option<usize>,
    targets: String,
}

pub(super) fn print(dataset: &Dataset, split: &str, output: &Output) -> Result<()> {
    let tokenizer = dataset.tokenizer()?;
    let describe = |cache| Description::of(cache, split, &tokenizer);
    let members = dataset.caches().iter().map(describe).collect::<Result<Vec<_>>>()?;
    if let [only] = &members[..] {
        return output.result(only, only);
    }
    let (name, fingerprint) = (dataset.name(), dataset.fingerprint());
    let mut text: String = members.iter().map(|member| format!("{member}\n\n")).collect();
    text += &format!("the mixture {name} draws from {split} in these shares:");
    let mut shares = serde_json::Map::new();
    for (cache, share) in dataset.caches().iter().zip(dataset.shares(split)?) {
        let (examples, rows) = (100.0 * share.examples, 100.0 * share.rows);
        text += &format!("\n  {examples:5.1}% of examples  {rows:5.1}% of rows  {}", cache.name());
        shares.insert(cache.name().into(), json!({"examples": share.examples, "rows": share.rows}));
    }
    let document =
        json!({"task": name, "fingerprint": fingerprint, "shares": shares, "members": members});
    output.result(&document, text)
}

impl<'a> Description<'a> {
    fn of(cache: &'a Cache, name: &'a str, tokenizer: &Tokenizer) -> Result<Self> {
        let split = cache.split(name)?;
        let features = split.features().iter().zip(split.statistics());
        let histograms =
            features.map(|(feature, counts)| (&*feature.name, bins(&counts.histogram)));
        let batch = Infeed::once(cache, name, ROWS)?.next().transpose()?;
        Ok(Self {
            summary: Summary::of(cache),
            split: name,
            histograms: histograms.collect(),
            decoded_rows: batch.map_or_else(Vec::new, |batch| decode(&batch, tokenizer)),
        })
    }
}

/// Bins of equal width, a power of two, from length 1 to the longest.
fn bins(histogram: &BTreeMap<u32, u64>) -> Vec<Bin> {
    let longest = histogram.keys().next_back().copied().unwrap_or(0);
    let width = longest.div_ceil(MOST_BINS).next_power_of_two();
    let bin = |number: u32| {
        let (from, to) = (number * width + 1, (number + 1).saturating_mul(width));
        Bin { from, to, count: histogram.range(from..=to).map(|(_, count)| count).sum() }
    };
    (0..longest.div_ceil(width)).map(bin).collect()
}

fn decode(batch: &Batch, tokenizer: &Tokenizer) -> Vec<Vec<Decoded>> {
    let text = |tokens, segments, row, segment: usize| {
        let pairs = batch.feature(tokens)?.row(row).iter().zip(batch.feature(segments)?.row(row));
        let own = pairs.filter(|(_, id)| **id as usize == segment).map(|(&token, _)| token as u32);
        Some(tokenizer.decode(&own.collect::<Vec<_>>()))
    };
    let frames = |row| {
        let real =
            batch.feature("encoder_input_features").and(batch.feature("encoder_segment_ids"))?;
        Some(real.row(row).iter().filter(|&&id| id != 0).count())
    };
    let rows = batch.examples().chunk_by(|a, b| a.row == b.row);
    rows.map(|examples| {
        let decoded = examples.iter().map(|example| {
            let side = |tokens, segments| text(tokens, segments, example.row, example.segment);
            Decoded {
                index: example.index,
                inputs: side("encoder_input_tokens", "encoder_segment_ids"),
                frames: frames(example.row),
                targets: side("decoder_target_tokens", "decoder_segment_ids").unwrap_or_default(),
            }
        });
        decoded.collect()
    })
    .collect()
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { summary, split, histograms, decoded_rows } = self;
        write!(f, "{summary}")?;
        for (feature, bins) in histograms {
            write!(f, "\n\nlengths of {feature} in {split}")?;
            let most = bins.iter().map(|bin| bin.count).max().unwrap_or(0).max(1);
            for Bin { from, to, count } in bins {
                let range = if from == to { to.to_string() } else { format!("{from}-{to}") };
                let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
                write!(f, "\n{}", format!("  {range:>11} {count:>9} {bar}").trim_end())?;
            }
        }
        for (row, examples) in decoded_rows.iter().enumerate() {
            write!(f, "\n\nrow {row} of {split}")?;
            for Decoded { index, inputs, frames, targets } in examples.iter().take(SHOWN_EXAMPLES) {
                write!(f, "\n  example {index}")?;
                if let Some(inputs) = inputs {
                    write!(f, "\n    inputs:  {}", shortened(inputs))?;
                }
                if let Some(frames) = frames {
                    write!(f, "\n    inputs:  {frames} frames")?;
                }
                write!(f, "\n    targets: {}", shortened(targets))?;
            }
            if examples.len() > SHOWN_EXAMPLES {
                write!(f, "\n  and {} more", examples.len() - SHOWN_EXAMPLES)?;
            }
        }
        Ok(())
    }
}

/// The two ends of a text, on one line and with nothing in it that a terminal would act on.
fn shortened(text: &str) -> String {
    let shown = |characters: &[char]| -> String {
        let escaped =
            |&c: &char| if c.is_control() { c.escape_debug().to_string() } else { c.into() };
        characters.iter().map(escaped).collect()
    };
    let all: Vec<char> = text.chars().collect();
    if all.len() <= SHOWN_CHARACTERS {
        return shown(&all);
    }
    let half = SHOWN_CHARACTERS / 2;
    format!("{} [...] {}", shown(&all[..half]), shown(&all[all.len() - half..]))
}
