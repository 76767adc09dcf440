//! Text that the model writes while it trains, to judge it by eye.

use tpuft_pipeline::Result;
use tpuft_pipeline::progress::Sink;

use super::options::Options;
use super::step::Step;
use crate::generate::{self, Sampler};
use crate::models::Pretrained;
use crate::placement::Devices;
use crate::runtime::DeviceArray;

pub(super) struct Samples {
    /// Steps between them.
    pub every: u64,
    sampler: Sampler,
    prompts: Vec<String>,
}

impl Samples {
    /// Gives `None` if `options` ask for no samples.
    pub(super) fn new(
        devices: &Devices,
        pretrained: &Pretrained,
        step: &Step,
        options: &Options,
    ) -> Result<Option<Self>> {
        let Some(every) = options.sample_every.filter(|&every| every > 0) else { return Ok(None) };
        let prompts = options.sample_prompts.clone();
        let how = generate::Options { max_new_tokens: options.sample_tokens, ..Default::default() };
        let sampler = Sampler::new(devices, pretrained, &step.parameters(), &prompts, &how);
        let sampler = sampler.map_err(|error| {
            error.at("--sample-every").with_hint(
                "give a model that answers prompts a --sample-prompt, keep a prompt and its \
                 --sample-tokens within the model's positions, or leave out --sample-every",
            )
        })?;
        Ok(Some(Self { every, sampler, prompts }))
    }

    /// Writes with the `weights` after step `number`. Every host must call it.
    pub(super) fn show(
        &self,
        devices: &Devices,
        weights: &[DeviceArray],
        number: u64,
        stop: &dyn Fn() -> bool,
        sink: &dyn Sink,
    ) -> Result<()> {
        for (index, output) in self.sampler.run(devices, weights, number, stop)?.iter().enumerate()
        {
            let prompt = self.prompts.get(index).map(|prompt| format!(" for {prompt:?}"));
            sink.note(&format!(
                "step {number}, sample{}:\n{}",
                prompt.unwrap_or_default(),
                output.text
            ));
        }
        Ok(())
    }
}
