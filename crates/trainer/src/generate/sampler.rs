//! Takes prompts through the devices in batches, and chooses each token on the host.

use tpuft_pipeline::progress::{Bar, Silent};
use tpuft_pipeline::{Error, Result};

use super::beam::Search;
use super::draft::{Display, Draft, Limits, Listener};
use super::options::{MOST_TOKENS, Method};
use super::program::{Programs, Sizes};
use super::sample::{Sampling, likeliest, uniform};
use super::session::{Machine, Session};
use super::{Options, Output};
use crate::models::{Pretrained, Prompt, TextModel};
use crate::nn::Parameter;
use crate::placement::Devices;
use crate::runtime::DeviceArray;

const DEFAULT_NEW_TOKENS: usize = 128;

/// Prompts that are ready to be written from any number of times, with any weights. Its programs
/// compile on first use.
pub(crate) struct Sampler {
    prompts: Vec<Prompt>,
    samples: usize,
    method: Method,
    top_tokens: Option<usize>,
    limits: Limits,
    continues: bool,
    sizes: Sizes,
    programs: Programs,
}

/// Whoever waits for a run of a [`Sampler`].
pub(super) struct Audience<'a> {
    /// Counts outputs.
    pub bar: &'a dyn Bar,
    pub stop: &'a dyn Fn() -> bool,
}

impl Sampler {
    /// `parameters` gives the order of the weights that [`Self::run`] will get. With no prompts, a
    /// model that goes on from its prompt starts a document.
    pub(crate) fn new(
        devices: &Devices,
        pretrained: &Pretrained,
        parameters: &[Parameter],
        prompts: &[String],
        options: &Options,
    ) -> Result<Self> {
        options.validate()?;
        let model = pretrained.model.text().ok_or_else(|| {
            Error::usage("this model does not write text from a prompt")
                .with_hint("to turn audio into text, run `tpuft transcribe`")
        })?;
        let prompts = arrange(model, pretrained, prompts, options.start_document)?;
        let (longest, most_tokens) = room(model, &prompts, options.max_new_tokens)?;
        let (method, samples) = (options.method(model.continues()), options.samples.unwrap_or(1));
        let (beams, wanted_rows) = match method {
            Method::Draw(_) => (1, prompts.len() * samples),
            Method::Search { beams, .. } => (beams, prompts.len()),
        };

        // Sizes are rounded, so that later calls mostly find their programs compiled.
        let rounded =
            |size: usize| size.next_power_of_two().max(16).min(size.next_multiple_of(128));
        let (context, length) = (rounded(longest.max(1)), rounded(most_tokens));
        let layout = devices.layout;
        let rows = layout.batch_size(options.batch_size, 1, beams * (context + length))?;
        let rows = rows.min(wanted_rows.next_multiple_of(layout.mesh.batch_ways()));
        let sizes = Sizes { rows, beams, context, length };
        let (tokenizer, stop) = (pretrained.tokenizer.clone(), options.stop.clone());
        Ok(Self {
            prompts,
            samples,
            method,
            top_tokens: options.top_tokens,
            limits: Limits { tokenizer, most_tokens, stop },
            continues: model.continues(),
            sizes,
            programs: Programs::trace(model, parameters, layout, sizes),
        })
    }

    /// Each prompt's outputs in turn. If `stop` turns true, only those that were finished.
    pub(crate) fn run(
        &self,
        devices: &Devices,
        weights: &[DeviceArray],
        seed: u64,
        stop: &dyn Fn() -> bool,
    ) -> Result<Vec<Output>> {
        self.run_on(&self.machine(devices, weights)?, seed, Audience { bar: &Silent, stop }, None)
    }

    /// How many outputs a run gives.
    pub(super) fn outputs(&self) -> usize {
        self.prompts.len() * self.samples
    }

    /// Compiles the programs.
    pub(super) fn machine<'a>(
        &self,
        devices: &'a Devices,
        weights: &'a [DeviceArray],
    ) -> Result<Machine<'a>> {
        Machine::new(devices, weights, &self.programs, self.sizes)
    }

    pub(super) fn run_on(
        &self,
        machine: &Machine,
        seed: u64,
        Audience { bar, stop }: Audience,
        listener: Option<Listener>,
    ) -> Result<Vec<Output>> {
        let mut display = Display::new(listener, self.continues);
        let per_row = if self.sizes.beams > 1 { self.samples } else { 1 };
        let mut outputs = Vec::new();
        for first in (0..self.outputs()).step_by(self.sizes.rows * per_row) {
            let numbers = (first..self.outputs()).step_by(per_row).take(self.sizes.rows);
            let prompts: Vec<_> = numbers.map(|n| &self.prompts[n / self.samples]).collect();
            let batch = Batch { session: machine.start(&prompts)?, rows: prompts.len(), stop };
            let drafts = match self.method {
                Method::Draw(sampling) => self.draw(batch, sampling, seed, first, &mut display)?,
                Method::Search { beams, length_penalty } => {
                    self.search(batch, beams, length_penalty)?
                }
            };
            if stop() {
                break;
            }
            display.update(first, &drafts)?;
            bar.advance(drafts.len() as u64);
            outputs.extend((first..).zip(drafts).map(|(n, draft)| draft.finish(n / self.samples)));
        }
        Ok(outputs)
    }

    /// Writes the outputs from number `first` on, one in each row.
    fn draw(
        &self,
        Batch { mut session, rows, stop }: Batch,
        sampling: Sampling,
        seed: u64,
        first: usize,
        display: &mut Display,
    ) -> Result<Vec<Draft<'_>>> {
        let mut drafts: Vec<_> = (0..rows).map(|_| self.limits.draft(&[])).collect();
        let mut index = 0;
        while !drafts.iter().all(Draft::has_ended) && !stop() {
            let logits = session.step()?;
            let lines = logits.chunks(logits.len() / self.sizes.rows);
            for (row, (draft, logits)) in drafts.iter_mut().zip(lines).enumerate() {
                if !draft.has_ended() {
                    let id = sampling.pick(logits, uniform([seed, (first + row) as u64, index]));
                    session.moves[row].1 = id;
                    draft.push(id);
                    draft.top_tokens.extend(self.top_tokens.map(|count| likeliest(logits, count)));
                }
            }
            display.update(first, &drafts)?;
            index += 1;
        }
        Ok(drafts)
    }

    fn search(
        &self,
        Batch { mut session, rows, stop }: Batch,
        beams: usize,
        length_penalty: f64,
    ) -> Result<Vec<Draft<'_>>> {
        let mut searches: Vec<_> = (0..rows).map(|_| Search::new(beams, length_penalty)).collect();
        while !searches.iter().all(Search::is_over) && !stop() {
            let scores = session.step()?;
            let lines = scores.chunks(scores.len() / self.sizes.rows);
            let moves = session.moves.chunks_mut(beams);
            for ((search, scores), moves) in searches.iter_mut().zip(lines).zip(moves) {
                moves.copy_from_slice(&search.advance(scores, |ids| self.limits.ends(ids)));
            }
        }
        let best = searches.iter().flat_map(|search| search.results().take(self.samples));
        let drafts: Vec<_> = best.map(|ids| self.limits.draft(ids)).collect();
        if drafts.len() < rows * self.samples && !stop() {
            return Err(Error::usage(format!("there are fewer than {} outputs", self.samples))
                .with_hint("pass fewer --samples, or a larger --max-new-tokens"));
        }
        Ok(drafts)
    }
}

/// The prompts that are on the devices together.
struct Batch<'a> {
    session: Session<'a>,
    /// How many rows are not mere filling.
    rows: usize,
    stop: &'a dyn Fn() -> bool,
}

fn arrange(
    model: &dyn TextModel,
    Pretrained { tokenizer, .. }: &Pretrained,
    prompts: &[String],
    start_document: bool,
) -> Result<Vec<Prompt>> {
    if !model.continues() && (prompts.is_empty() || start_document) {
        return Err(Error::usage("this model answers a prompt, and cannot start a document")
            .with_hint("give it a prompt, and no --start-document"));
    }
    let (mut encoder, end_id) = (tokenizer.encoder(), tokenizer.eos_id());
    let arrange = |text: &String| {
        let mut ids = Vec::from_iter(start_document.then_some(end_id));
        encoder.encode(text, &mut ids).map(|()| model.prompt(ids, end_id))
    };
    let nothing = [String::new()];
    if prompts.is_empty() { &nothing } else { prompts }.iter().map(arrange).collect()
}

/// The longest context, and how many tokens may be written after it.
fn room(
    model: &dyn TextModel,
    prompts: &[Prompt],
    wanted: Option<usize>,
) -> Result<(usize, usize)> {
    let lengths = prompts.iter().map(|prompt| prompt.context.len());
    let (number, longest) = (1..).zip(lengths).max_by_key(|&(_, n)| n).unwrap_or((1, 0));
    // A prompt's last token is not in the context of a model that goes on from it.
    let tokens = longest + usize::from(model.continues());
    let most = model.positions().unwrap_or(MOST_TOKENS).min(MOST_TOKENS);
    if tokens > most {
        return Err(Error::usage(format!(
            "prompt {number} has {tokens} tokens, and the model reads at most {most}"
        ))
        .with_hint("shorten it"));
    }
    let room = model.positions().map_or(MOST_TOKENS, |positions| positions - longest);
    match wanted {
        Some(wanted) if wanted > room => Err(Error::usage(format!(
            "prompt {number} has {tokens} tokens, after which the model has no positions for \
             {wanted} more"
        ))
        .with_hint(format!("pass --max-new-tokens {room}, or shorten it"))),
        _ => Ok((longest, wanted.unwrap_or(DEFAULT_NEW_TOKENS.min(room)))),
    }
}
