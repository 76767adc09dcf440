//! Any sample rate to the front end's, through `rubato`.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};

/// The least length of the filter, in samples at the lower rate. It passes 97% of that rate's band.
const TAPS: usize = 512;

/// A corpus has a few rates, and a resampler for an odd one takes megabytes.
const KEPT: usize = 8;

/// How many samples at the rate `to` cover `samples` at the rate `from`.
pub(super) fn length(samples: usize, from: u32, to: u32) -> usize {
    (samples as u64 * u64::from(to)).div_ceil(from.into()) as usize
}

pub(super) struct Resamplers {
    to: u32,
    planned: Vec<(u32, Fft<f32>)>,
    out: Vec<f32>,
}

impl Resamplers {
    pub(super) fn new(to: u32) -> Self {
        Self { to, planned: Vec::new(), out: Vec::new() }
    }

    /// Gives `samples` at the front end's rate, with no delay.
    pub(super) fn convert<'a>(&'a mut self, samples: &'a [f32], from: u32) -> &'a [f32] {
        if from == self.to {
            return samples;
        }
        let known = self.planned.iter().position(|(rate, _)| *rate == from);
        let at = known.unwrap_or_else(|| {
            self.planned.truncate(KEPT - 1);
            self.planned.push((from, plan(from as usize, self.to as usize)));
            self.planned.len() - 1
        });
        let resampler = &mut self.planned[at].1;
        resampler.reset();
        let room = resampler.process_all_needed_output_len(samples.len());
        self.out.clear();
        self.out.resize(room, 0.0);
        let input = InterleavedSlice::new(samples, 1, samples.len()).expect("one whole channel");
        let mut out = InterleavedSlice::new_mut(&mut self.out, 1, room).expect("one whole channel");
        resampler
            .process_all_into_buffer(&input, &mut out, samples.len(), None)
            .expect("the output is as long as the resampler asked");
        &self.out[..length(samples.len(), from, self.to)]
    }
}

fn plan(from: usize, to: usize) -> Fft<f32> {
    let (mut common, mut rest) = (from, to);
    while rest > 0 {
        (common, rest) = (rest, common % rest);
    }
    // The delay is half a chunk, and with an even number of periods that is whole at both rates.
    let periods = TAPS.div_ceil(from.min(to) / common).next_power_of_two().max(2);
    Fft::new(from, to, periods * from / common, 1, FixedSync::Both).expect("the rates are not 0")
}
