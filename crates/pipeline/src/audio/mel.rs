//! Samples to log-mel frames.

use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::num_complex::Complex;
use realfft::{RealFftPlanner, RealToComplex};

use super::FrontEnd;

/// Weights are summed this many at a time, which the compiler turns into vector instructions.
const LANES: usize = 4;

/// One triangle of the filter bank, without the zeros on either side.
struct Filter {
    first: usize,
    weights: Vec<[f32; LANES]>,
}

pub(super) struct Mel {
    hop: usize,
    floor: f32,
    window: Vec<f32>,
    filters: Vec<Filter>,
    fft: Arc<dyn RealToComplex<f32>>,
    frame: Vec<f32>,
    spectrum: Vec<Complex<f32>>,
    scratch: Vec<Complex<f32>>,
    power: Vec<f32>,
}

impl Mel {
    pub(super) fn new(front_end: &FrontEnd) -> Self {
        let &FrontEnd { window, hop, floor, .. } = front_end;
        let fft = RealFftPlanner::new().plan_fft_forward(front_end.fft);
        let hann = |at| (0.5 - 0.5 * (TAU * at as f64 / window as f64).cos()) as f32;
        Self {
            hop,
            floor,
            window: (0..window).map(hann).collect(),
            filters: filters(front_end),
            frame: fft.make_input_vec(),
            spectrum: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            power: vec![0.0; fft.complex_len() + LANES],
            fft,
        }
    }

    /// Replaces `out` with a frame centred on every hop of `samples`, which have silence around them.
    pub(super) fn frames(&mut self, samples: &[f32], out: &mut Vec<f32>) {
        out.clear();
        out.resize((1 + samples.len() / self.hop) * self.filters.len(), 0.0);
        let half = self.window.len().div_ceil(2);
        for (index, bins) in out.chunks_exact_mut(self.filters.len()).enumerate() {
            let centre = index * self.hop;
            let (skipped, start) = (half.saturating_sub(centre), centre.saturating_sub(half));
            // Where the window lies within the transform changes only phases.
            self.frame.fill(0.0);
            let weighted = self.window[skipped..].iter().zip(&samples[start..]);
            for (value, (weight, sample)) in self.frame.iter_mut().zip(weighted) {
                *value = weight * sample;
            }
            self.fft
                .process_with_scratch(&mut self.frame, &mut self.spectrum, &mut self.scratch)
                .expect("the plan made these buffers");
            for (power, value) in self.power.iter_mut().zip(&self.spectrum) {
                *power = value.norm_sqr();
            }
            for (bin, filter) in bins.iter_mut().zip(&self.filters) {
                *bin = filter.apply(&self.power);
            }
            bins.iter_mut().for_each(|bin| *bin = ln(*bin + self.floor));
        }
    }
}

impl Filter {
    #[inline]
    fn apply(&self, power: &[f32]) -> f32 {
        let mut sums = [0.0; LANES];
        for (weights, power) in self.weights.iter().zip(power[self.first..].as_chunks::<LANES>().0)
        {
            for lane in 0..LANES {
                sums[lane] += weights[lane] * power[lane];
            }
        }
        (sums[0] + sums[2]) + (sums[1] + sums[3])
    }
}

/// Triangles of equal area, evenly spaced from 0 to half the rate on Slaney's mel scale, which is
/// linear up to 1 kHz and logarithmic above.
fn filters(&FrontEnd { sample_rate, fft, bins, .. }: &FrontEnd) -> Vec<Filter> {
    const KNEE_HERTZ: f64 = 1000.0;
    const KNEE_MELS: f64 = 15.0;
    let (rate, step) = (f64::from(sample_rate), 6.4_f64.ln() / 27.0);
    let top = match rate / 2.0 / KNEE_HERTZ {
        ratio if ratio < 1.0 => ratio * KNEE_MELS,
        ratio => KNEE_MELS + ratio.ln() / step,
    };
    let edge = |index: usize| match top * index as f64 / (bins + 1) as f64 {
        mels if mels < KNEE_MELS => KNEE_HERTZ * mels / KNEE_MELS,
        mels => KNEE_HERTZ * (step * (mels - KNEE_MELS)).exp(),
    };
    let filter = |bin: usize| {
        let [low, peak, high] = [bin, bin + 1, bin + 2].map(edge);
        let weight = |point: usize| {
            let hertz = point as f64 * rate / fft as f64;
            let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        };
        let [first, last] = [low, high].map(|hertz| (hertz * fft as f64 / rate) as usize);
        let lanes = |start: usize| std::array::from_fn(|lane| weight(start + lane));
        Filter { first: first + 1, weights: (first + 1..=last).step_by(LANES).map(lanes).collect() }
    };
    (0..bins).map(filter).collect()
}

/// The logarithm of a positive, normal number. The library's takes longer than the Fourier
/// transform, because a loop cannot vectorise a call.
#[inline]
pub(super) fn ln(value: f32) -> f32 {
    // value = 2^exponent * m with m near 1, and ln(m) = 2 atanh((m - 1) / (m + 1)).
    let bits = value.to_bits() as i32;
    let exponent = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let m = f32::from_bits((bits - (exponent << 23)) as u32);
    let s = (m - 1.0) / (m + 1.0);
    let z = s * s;
    let series = 2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0)));
    exponent as f32 * std::f32::consts::LN_2 + s * series
}
