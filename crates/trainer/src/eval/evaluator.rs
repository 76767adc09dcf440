//! Runs the evaluation program over every row of a split, and scores what it wrote.

use tpuft_pipeline::cache::Cache;
use tpuft_pipeline::infeed::{Batch, Dataset, Infeed};
use tpuft_pipeline::metrics::{self, Answer};
use tpuft_pipeline::progress::{Sink, Unit};
use tpuft_pipeline::tokenize::Tokenizer;
use tpuft_pipeline::{Error, Result};

use super::program::Scoring;
use super::{Evaluation, Prediction};
use crate::graph::Program;
use crate::models::{Decoding, Feature, Lengths, Pretrained};
use crate::nn::Parameter;
use crate::placement::Devices;
use crate::runtime::{Arg, DeviceArray};

/// One split, ready to be scored any number of times. Its programs compile on first use.
pub(crate) struct Evaluator {
    cache: Cache,
    split: String,
    tokenizer: Tokenizer,
    batch_size: usize,
    buckets: Vec<Bucket>,
    /// Whether the rows are a language model's, which is scored by its perplexity.
    has_perplexity: bool,
}

/// How the rows of one length are scored.
struct Bucket {
    features: Vec<Feature>,
    decoding: Option<Decoding>,
    program: Program,
}

/// What has been scored so far.
#[derive(Default)]
struct Tally {
    loss: f64,
    weight: f64,
    answers: Vec<(Prediction, Answer)>,
}

impl Evaluator {
    /// `parameters` gives the order of the weights that [`Self::run`] will get.
    pub(crate) fn new(
        devices: &Devices,
        pretrained: &Pretrained,
        parameters: &[Parameter],
        cache: &Cache,
        split: &str,
        batch_size: Option<usize>,
        always_decode: bool,
    ) -> Result<Self> {
        let (model, layout) = (pretrained.model.as_ref(), devices.layout);
        let dataset = Dataset::new(cache.clone())?;
        let batch_size = layout.batch_size(batch_size, 1, Lengths::of(&dataset).longest())?;
        let decodes = always_decode || !cache.metrics().is_empty();
        let slots = decodes.then(|| most_examples_in_a_row(cache, split)).transpose()?;
        let end_id = pretrained.tokenizer.eos_id();
        let prepare = |lengths: Lengths| {
            let features = model.features(lengths)?;
            let decoding = slots.map(|slots| {
                model.longest_prediction(lengths).map(|length| Decoding { slots, length, end_id })
            });
            let decoding = decoding.transpose()?;
            let scoring =
                Scoring { model, parameters, features: &features, layout, batch_size, decoding };
            Ok(Bucket { program: scoring.trace(), features, decoding })
        };
        Ok(Self {
            buckets: dataset
                .buckets()
                .into_iter()
                .map(|l| prepare(l.into()))
                .collect::<Result<_>>()?,
            cache: cache.clone(),
            split: split.into(),
            tokenizer: pretrained.tokenizer.clone(),
            batch_size,
            has_perplexity: dataset.lengths().inputs.is_none(),
        })
    }

    /// Gives `None` if `stop` turned true before the end.
    pub(crate) fn run(
        &self,
        devices: &Devices,
        weights: &[DeviceArray],
        sink: &dyn Sink,
        stop: &dyn Fn() -> bool,
    ) -> Result<Option<Evaluation>> {
        let mut compiled = vec![None; self.buckets.len()];
        let split = self.cache.split(&self.split)?;
        let label = format!("{} {}", self.cache.name(), self.split);
        // Rows, since one example of a language model may fill any number of them.
        let bar = sink.bar(&label, Unit::Count, Some(split.rows()));
        let mut tally = Tally::default();
        let mut record = |(batch, _, results): (Batch, Vec<DeviceArray>, Vec<DeviceArray>)| {
            bar.advance(batch.examples().last().map_or(0, |last| last.row as u64 + 1));
            self.record(&batch, &results, &mut tally)
        };

        // A batch is read back while the next one runs. Its features are held until then, since
        // freeing an array waits for the programs that read it.
        let mut running = None;
        for batch in Infeed::once(&self.cache, &self.split, self.batch_size)? {
            if stop() {
                return Ok(None);
            }
            let batch = batch?;
            let bucket = &self.buckets[batch.bucket()];
            let compiled = match &mut compiled[batch.bucket()] {
                Some(compiled) => compiled,
                empty => empty.insert(devices.compile(bucket.program.clone())?),
            };
            let features = devices.upload_batch(&batch, &bucket.features, self.batch_size)?;
            let results = compiled.run(weights.iter().chain(&features).map(Arg::Keep))?;
            running.replace((batch, features, results)).map_or(Ok(()), &mut record)?;
        }
        running.map_or(Ok(()), record)?;

        let loss = tally.loss / tally.weight.max(1.0);
        if !loss.is_finite() {
            return Err(Error::new(format!("the loss on {label} is {loss}"))
                .with_hint("the weights hold or produce non-finite values; use other weights"));
        }
        tally.answers.sort_by_key(|(prediction, _)| prediction.index);
        let (predictions, answers): (Vec<_>, Vec<_>) = tally.answers.into_iter().unzip();
        let mut metrics = match self.cache.metrics() {
            [] => Vec::new(),
            names => metrics::score(names, self.cache.labels(), &answers)?,
        };
        metrics.extend(self.has_perplexity.then(|| ("perplexity".into(), loss.exp())));
        Ok(Some(Evaluation {
            task: self.cache.name().into(),
            split: self.split.clone(),
            examples: split.examples(),
            loss,
            metrics,
            predictions,
        }))
    }

    fn record(&self, batch: &Batch, results: &[DeviceArray], tally: &mut Tally) -> Result<()> {
        let sums = results[0].to_host()?.to_vec::<f32>();
        tally.loss += f64::from(sums[0]);
        tally.weight += f64::from(sums[1]);
        let decoding = self.buckets[batch.bucket()].decoding;
        let Some(Decoding { slots, length, .. }) = decoding else { return Ok(()) };

        let text = |ids: &mut dyn Iterator<Item = &i32>| {
            let ids: Vec<_> = ids.map_while(|&id| u32::try_from(id).ok()).collect();
            self.tokenizer.decode(&ids)
        };
        let written = results[1].to_host()?.to_vec::<i32>();
        for example in batch.examples() {
            let start = (example.row * slots + example.segment - 1) * length;
            let prediction = text(&mut written[start..start + length].iter());
            // Only evaluation splits keep their answers as text.
            let mut references = example.references.clone();
            if references.is_empty() {
                let row =
                    |name| batch.feature(name).expect("every batch has targets").row(example.row);
                let pairs = row("decoder_target_tokens").iter().zip(row("decoder_segment_ids"));
                let own = pairs.filter(|&(_, &segment)| segment as usize == example.segment);
                references.push(text(&mut own.map(|(id, _)| id)));
            }
            let (index, target) = (example.index, references[0].clone());
            let answer = Answer::new(prediction.clone(), references, example.group);
            tally.answers.push((Prediction { index, prediction, target }, answer));
        }
        Ok(())
    }
}

fn most_examples_in_a_row(cache: &Cache, split: &str) -> Result<usize> {
    Infeed::once(cache, split, 64)?.try_fold(1, |most, batch| {
        Ok(batch?.examples().iter().map(|example| example.segment).fold(most, usize::max))
    })
}
