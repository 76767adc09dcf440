//! SpecAugment: stretches of time and bands of frequency are hidden, anew each time a clip is read.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::random::Random;
use crate::{Error, Result};

/// More masks than this of either kind would hide everything, slowly.
const MAX_MASKS: usize = 1000;

/// How much of each clip is hidden in training. The default is TensorFlowASR's.
///
/// As text, and in settings files, it is `off` or the four numbers as in `10x0.05,1x27`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub struct SpecAugment {
    /// How many stretches of time are hidden.
    pub time_masks: usize,
    /// The longest that one may be, as a share of the clip.
    pub time_share: f64,
    /// How many bands of frequency are hidden.
    pub frequency_masks: usize,
    /// The most bins that one may have.
    pub frequency_bins: usize,
}

impl Default for SpecAugment {
    fn default() -> Self {
        Self { time_masks: 10, time_share: 0.05, frequency_masks: 1, frequency_bins: 27 }
    }
}

impl SpecAugment {
    /// Hides nothing.
    pub const OFF: Self =
        Self { time_masks: 0, time_share: 0.0, frequency_masks: 0, frequency_bins: 0 };

    pub(super) fn check(self) -> Result<Self> {
        let few = self.time_masks.max(self.frequency_masks) <= MAX_MASKS;
        if few && (0.0..=1.0).contains(&self.time_share) {
            return Ok(self);
        }
        Err(Error::usage(format!(
            "SpecAugment {self} needs a share from 0 to 1, and at most {MAX_MASKS} masks of a kind"
        )))
    }

    /// Sets the hidden values of a normalised clip to 0, which is their mean. Each mask's size is
    /// uniform from 0 to its limit, and its place uniform among those where it fits.
    pub(super) fn mask(&self, clip: &mut [f32], width: usize, mut random: Random) {
        let frames = clip.len() / width;
        let mut draw = |most: usize, all: usize| {
            let size = random.below(most.min(all) + 1);
            let start = random.below(all - size + 1);
            start..start + size
        };
        for _ in 0..self.time_masks {
            let hidden = draw((self.time_share * frames as f64) as usize, frames);
            clip[hidden.start * width..hidden.end * width].fill(0.0);
        }
        for _ in 0..self.frequency_masks {
            let hidden = draw(self.frequency_bins, width);
            clip.chunks_exact_mut(width).for_each(|frame| frame[hidden.clone()].fill(0.0));
        }
    }
}

impl fmt::Display for SpecAugment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time_masks, time_share, frequency_masks, frequency_bins } = self;
        if *self == Self::OFF {
            return f.write_str("off");
        }
        write!(f, "{time_masks}x{time_share},{frequency_masks}x{frequency_bins}")
    }
}

impl FromStr for SpecAugment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = || {
            let (time, frequency) = text.split_once(',')?;
            let (time, frequency) = (time.split_once('x')?, frequency.split_once('x')?);
            Some(Self {
                time_masks: time.0.parse().ok()?,
                time_share: time.1.parse().ok()?,
                frequency_masks: frequency.0.parse().ok()?,
                frequency_bins: frequency.1.parse().ok()?,
            })
        };
        let parsed = if text == "off" { Some(Self::OFF) } else { numbers() };
        let expected = "expected `off`, or time and frequency masks as in 10x0.05,1x27: ten of up \
                        to 5% of the clip, and one of up to 27 bins";
        parsed.ok_or_else(|| Error::usage(expected))?.check()
    }
}

impl TryFrom<String> for SpecAugment {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<SpecAugment> for String {
    fn from(augment: SpecAugment) -> Self {
        augment.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn reads_what_it_writes_and_refuses_the_rest() {
        for (text, augment) in [("10x0.05,1x27", SpecAugment::default()), ("off", SpecAugment::OFF)]
        {
            assert_eq!(
                (text.parse::<SpecAugment>().unwrap(), &*augment.to_string()),
                (augment, text)
            );
        }
        for text in ["", "on", "10x0.05", "1x2,1x2", "1xNaN,1x2", "-1x0.1,1x2", "1x0.1,9999x2"] {
            assert!(text.parse::<SpecAugment>().unwrap_err().is_usage(), "{text}");
        }
    }

    #[test]
    fn masks_take_every_size_and_place_up_to_their_limits() {
        let (frames, width) = (10, 6);
        let hidden = |text: &str, seed| -> Vec<usize> {
            let mut clip = vec![1.0; frames * width];
            text.parse::<SpecAugment>().unwrap().mask(&mut clip, width, Random::new(seed));
            (0..clip.len()).filter(|&at| clip[at] == 0.0).collect()
        };
        let all = |text| (0..600).map(|seed| hidden(text, seed)).collect::<BTreeSet<_>>();
        let runs = |most, all: usize| {
            (0..=most).flat_map(move |n| (0..=all - n).map(move |at| at..at + n))
        };
        let times = runs(3, frames).map(|run| (run.start * width..run.end * width).collect());
        assert_eq!(all("1x0.35,0x0"), times.collect());
        let bands = runs(width, width)
            .map(|run| (0..frames * width).filter(|at| run.contains(&(at % width))).collect());
        assert_eq!(all("0x0,1x99"), bands.collect());
    }
}
