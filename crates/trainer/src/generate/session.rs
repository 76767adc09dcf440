//! One batch of prompts on the devices, from token to token.

use std::sync::Arc;

use tpuft_pipeline::{Error, Result};

use super::program::{Programs, Sizes};
use crate::array::HostArray;
use crate::mesh::Sharding;
use crate::models::Prompt;
use crate::placement::{Compiled, Devices};
use crate::runtime::{Arg, DeviceArray};

/// The compiled [`Programs`], with the weights that they run on.
pub(super) struct Machine<'a> {
    devices: &'a Devices,
    weights: &'a [DeviceArray],
    sizes: Sizes,
    begin: Arc<Compiled>,
    step: Arc<Compiled>,
    fixed: usize,
}

pub(super) struct Session<'a> {
    machine: &'a Machine<'a>,
    fixed: Vec<DeviceArray>,
    cache: Vec<DeviceArray>,
    index: i32,
    /// For each sequence, the one in its row that it goes on from, and its last token.
    pub moves: Vec<(usize, u32)>,
}

impl<'a> Machine<'a> {
    pub(super) fn new(
        devices: &'a Devices,
        weights: &'a [DeviceArray],
        programs: &Programs,
        sizes: Sizes,
    ) -> Result<Self> {
        let begin = devices.compile(programs.begin.clone())?;
        let step = devices.compile(programs.step.clone())?;
        Ok(Self { devices, weights, sizes, begin, step, fixed: programs.fixed })
    }

    /// Reads a prompt for each row. The rows that are left over get the first again.
    pub(super) fn start(&self, prompts: &[&Prompt]) -> Result<Session<'_>> {
        let Sizes { rows, beams, context, .. } = self.sizes;
        let prompts = || (0..rows).map(|row| prompts.get(row).unwrap_or(&prompts[0]));
        let upload = |value: fn(u32) -> i32| {
            let row = |prompt: &&Prompt| {
                let mut row: Vec<_> = prompt.context.iter().copied().map(value).collect();
                row.resize(context, 0);
                row
            };
            let array = HostArray::new(&[rows, context], prompts().flat_map(row).collect());
            self.devices.upload(&array, &Sharding::batch())
        };
        let batch = [upload(|id| id as i32)?, upload(|_| 1)?];
        let mut fixed = self.begin.run(self.weights.iter().chain(&batch).map(Arg::Keep))?;
        let moves = prompts().flat_map(|prompt| vec![(0, prompt.first); beams]).collect();
        Ok(Session { machine: self, cache: fixed.split_off(self.fixed), fixed, index: 0, moves })
    }
}

impl Session<'_> {
    /// Makes the [`Self::moves`], and gives each sequence's scores for the next token.
    pub(super) fn step(&mut self) -> Result<Vec<f32>> {
        let Machine { devices, weights, sizes, step, .. } = self.machine;
        let column = |value: fn(&(usize, u32)) -> i32| {
            let values = self.moves.iter().map(value).collect();
            devices.upload(&HostArray::new(&[self.moves.len()], values), &Sharding::batch())
        };
        let index = devices.upload(&HostArray::new(&[], vec![self.index]), &Sharding::replicated());
        let mut inputs = vec![index?, column(|&(_, id)| id as i32)?];
        if sizes.beams > 1 {
            inputs.push(column(|&(parent, _)| parent as i32)?);
        }
        let kept = weights.iter().chain(&self.fixed).map(Arg::Keep);
        let cache = std::mem::take(&mut self.cache).into_iter().map(Arg::Donate);
        self.cache = step.run(kept.chain(cache).chain(inputs.iter().map(Arg::Keep)))?;
        self.index += 1;

        let scores = self.cache.pop().expect("the scores are the last result").to_host()?;
        let scores: Vec<f32> = scores.to_vec();
        // No early exit, so that the loop is vectorised.
        if !scores.iter().fold(true, |all, score| all & score.is_finite()) {
            return Err(Error::new("the model's logits are not finite")
                .with_hint("the weights hold or produce non-finite values; use other weights"));
        }
        Ok(scores)
    }
}
