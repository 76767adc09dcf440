//! From the bytes of an audio file to log-mel frames: decode, mix down, resample, transform.
//!
//! The frames are those of librosa's `melspectrogram` with the same settings: centred, under a
//! periodic Hann window, as power through Slaney's filters. Their logarithm is natural.

mod decode;
mod mel;
mod resample;
#[cfg(test)]
pub(crate) mod tests;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::mel::Mel;
use self::resample::Resamplers;
use crate::{Error, Result};

/// The hint of the error for a clip that is too long.
pub(crate) const TOO_LONG: &str = "split the recording";

/// How sound becomes frames. A model works only with the settings that it was trained with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrontEnd {
    /// What every file is resampled to, in hertz.
    pub sample_rate: u32,
    /// Samples in a frame.
    pub window: usize,
    /// Samples from one frame to the next.
    pub hop: usize,
    /// Points of the Fourier transform.
    pub fft: usize,
    /// Values in a frame.
    pub bins: usize,
    /// What is added to each bin's power, so that silence has a logarithm.
    pub floor: f32,
}

impl Default for FrontEnd {
    fn default() -> Self {
        Self { sample_rate: 16_000, window: 400, hop: 160, fft: 512, bins: 80, floor: 1e-6 }
    }
}

impl FrontEnd {
    /// The frames of a clip of this length.
    pub fn frames(&self, seconds: f64) -> usize {
        ((seconds * f64::from(self.sample_rate)).round() as usize / self.hop).saturating_add(1)
    }

    /// The time that so many frames step over.
    pub fn seconds(&self, frames: usize) -> f64 {
        frames as f64 * self.hop as f64 / f64::from(self.sample_rate)
    }

    /// Makes an extractor. Keep one for each thread, since it holds its plans and buffers.
    pub fn extractor(&self) -> Result<Extractor> {
        let is_sound = decode::RATES.contains(&self.sample_rate)
            && (16..=1 << 16).contains(&self.fft)
            && self.fft.is_multiple_of(2)
            && (1..=self.fft).contains(&self.window)
            && (1..=self.window).contains(&self.hop)
            && (1..=self.fft / 2).contains(&self.bins)
            && self.floor.is_normal()
            && self.floor > 0.0;
        if !is_sound {
            return Err(Error::new(format!("cannot compute frames with {self:?}"))
                .with_hint("restore the file that these settings came from"));
        }
        Ok(Extractor {
            front_end: *self,
            samples: Vec::new(),
            resamplers: Resamplers::new(self.sample_rate),
            mel: Mel::new(self),
        })
    }
}

/// One thread's state for turning files into frames.
pub struct Extractor {
    front_end: FrontEnd,
    samples: Vec<f32>,
    resamplers: Resamplers,
    mel: Mel,
}

impl Extractor {
    /// Replaces `out` with the `[frames, bins]` log-mel values of a WAV, FLAC, MP3 or Ogg Vorbis
    /// file, and gives the number of frames. A clip of more than `max_frames` is refused, and is
    /// never held in memory.
    pub fn log_mel(&mut self, file: Bytes, max_frames: usize, out: &mut Vec<f32>) -> Result<usize> {
        let FrontEnd { sample_rate, hop, .. } = self.front_end;
        let limit = self.front_end.seconds(max_frames);
        let sound = tracing::info_span!("decode")
            .in_scope(|| decode::decode(file, limit, &mut self.samples))?;
        let length = resample::length(sound.samples, sound.rate, sample_rate);
        let frames = 1 + length / hop;
        if frames > max_frames {
            let seconds = sound.samples as f64 / f64::from(sound.rate);
            return Err(Error::new(format!(
                "the clip is {seconds:.2} s long, or {frames} frames, and the limit is {max_frames}"
            ))
            .with_hint(TOO_LONG));
        }
        let _span = tracing::info_span!("log-mel").entered();
        self.mel.frames(self.resamplers.convert(&self.samples, sound.rate), out);
        Ok(frames)
    }
}
