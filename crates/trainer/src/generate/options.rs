//! What a user can ask of generation, and the defaults for the rest.

use tpuft_pipeline::{Error, Result};

use super::sample::Sampling;
use crate::mesh::Mesh;
use crate::nn::Precision;

const DEFAULT_TEMPERATURE: f64 = 0.7;

/// The longest prompt, and the longest output. Attention's memory grows with the square of it.
pub(super) const MOST_TOKENS: usize = 1 << 14;

/// How to write. What is left as `None` gets a default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The default is 128, or as many as the model has positions for after the longest prompt.
    pub max_new_tokens: Option<usize>,
    /// 0 takes the likeliest token. That is the default for a model that answers its prompt,
    /// unless another option asks for sampling; otherwise the default is 0.7.
    pub temperature: Option<f64>,
    /// Draws among this many of the likeliest tokens. 0 is all of them.
    pub top_k: Option<usize>,
    /// Draws among the fewest tokens that have this much probability together.
    pub top_p: Option<f64>,
    /// More than 1 searches instead of drawing.
    pub beams: Option<usize>,
    /// A beam's score is its log probability over its length to this power. The default is 1.
    pub length_penalty: Option<f64>,
    /// Outputs for each prompt: that many draws, or the best beams. The default is 1.
    pub samples: Option<usize>,
    /// An output depends on this, its prompt's place and its own, and not on the batches.
    pub seed: u64,
    /// An output ends before the first of these that it would hold.
    pub stop: Vec<String>,
    /// Records this many of the likeliest tokens at each place of an output. Not for beams.
    pub top_tokens: Option<usize>,
    /// Puts the end-of-text id before each prompt, as training does before each document.
    pub start_document: bool,
    /// Outputs that are written at once, or with beams, prompts. The default is 8 for each device.
    pub batch_size: Option<usize>,
    /// The default is all devices, data-parallel.
    pub mesh: Option<Mesh>,
    /// The default is bf16 on an accelerator, and f32 on the CPU.
    pub precision: Option<Precision>,
}

/// How the next token is chosen.
#[derive(Clone, Copy, Debug)]
pub(super) enum Method {
    Draw(Sampling),
    Search { beams: usize, length_penalty: f64 },
}

impl Options {
    /// Fails on values that are wrong whatever the model.
    pub fn validate(&self) -> Result<()> {
        let count = |value: Option<usize>| value.map(|value| value as f64);
        let beams = self.beams.unwrap_or(1);
        let most_samples = if beams > 1 { beams } else { 10_000 };
        for (flag, value, range) in [
            ("max-new-tokens", count(self.max_new_tokens), 1.0..=MOST_TOKENS as f64),
            ("temperature", self.temperature, 0.0..=100.0),
            ("top-p", self.top_p, 0.0..=1.0),
            ("top-tokens", count(self.top_tokens), 1.0..=u32::MAX.into()),
            ("beams", count(self.beams), 1.0..=256.0),
            ("length-penalty", self.length_penalty, -8.0..=8.0),
            ("samples", count(self.samples), 1.0..=most_samples as f64),
        ] {
            if let Some(value) = value.filter(|value| !range.contains(value)) {
                return Err(Error::usage(format!("--{flag} cannot be {value}")).with_hint(
                    format!("give it a number from {} to {}", range.start(), range.end()),
                ));
            }
        }
        let draws = self.temperature.is_some_and(|t| t > 0.0) || self.narrows();
        let (fault, hint) = if beams > 1 && draws {
            (
                "beam search draws nothing",
                "leave out --temperature, --top-k and --top-p, or --beams",
            )
        } else if beams > 1 && self.top_tokens.is_some() {
            ("beam search records no tokens", "leave out --top-tokens, or --beams")
        } else if beams == 1 && self.length_penalty.is_some() {
            ("--length-penalty is for beam search", "pass --beams 4, or leave it out")
        } else if self.stop.iter().any(String::is_empty) {
            ("--stop cannot be empty", "give it the text that should end an output")
        } else {
            return Ok(());
        };
        Err(Error::usage(fault).with_hint(hint))
    }

    fn narrows(&self) -> bool {
        self.top_k.is_some() || self.top_p.is_some()
    }

    /// `continues` is whether the model goes on from its prompt.
    pub(super) fn method(&self, continues: bool) -> Method {
        if let Some(beams) = self.beams.filter(|&beams| beams > 1) {
            return Method::Search { beams, length_penalty: self.length_penalty.unwrap_or(1.0) };
        }
        let draws = continues || self.narrows() || self.samples > Some(1);
        Method::Draw(Sampling {
            temperature: self.temperature.unwrap_or(if draws { DEFAULT_TEMPERATURE } else { 0.0 }),
            top_k: self.top_k.filter(|&k| k > 0),
            top_p: self.top_p.filter(|&p| p < 1.0),
        })
    }
}
