//! A model as `--model` names it: a configuration, weights and a tokenizer that fit together.

use std::sync::Arc;

use bytes::Bytes;
use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::tokenize::Tokenizer;
use tpuft_pipeline::{Error, Result};

use super::lora::Lora;
use super::weights::{self, PIN, Pin, Weights, origin};
use super::{CONFIG, Model, from_config, preset};
use crate::array::HostArray;
use crate::checkpoint::Checkpoint;
use crate::nn::Parameter;

pub(crate) struct Pretrained {
    pub model: Box<dyn Model>,
    pub tokenizer: Tokenizer,
    config: Bytes,
    weights: Weights,
    /// Whether `model` declares the adapters that `weights` has.
    trains_adapters: bool,
}

/// How a new run starts from its model.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fresh {
    /// Decides the values of whatever starts at random.
    pub seed: u64,
    /// Takes only the configuration and the tokenizer, and draws the weights.
    pub from_scratch: bool,
    /// Trains adapters of this rank, and leaves the weights as they are.
    pub lora_rank: Option<usize>,
}

/// The model of a hub id, folder or preset, from its configuration alone.
pub(crate) fn architecture(spec: &str, sink: Arc<dyn Sink>) -> Result<Box<dyn Model>> {
    let files = ModelFiles::locate(spec, sink)?;
    if let Some(config) = preset(files.name(), None) {
        return from_config(&config?, None);
    }
    let config = files.get(CONFIG)?;
    from_config(&config.read()?, None).map_err(|error| error.at(config))
}

/// The same, made ready for the batches of `dataset`, which also completes a preset.
pub(crate) fn architecture_for(
    spec: &str,
    dataset: &Dataset,
    sink: Arc<dyn Sink>,
) -> Result<Box<dyn Model>> {
    let mut model = match preset(spec, Some(dataset)) {
        Some(config) => from_config(&config?, None)?,
        None => architecture(spec, sink)?,
    };
    model.adapt(dataset).map(|()| model)
}

/// `model`, with adapters of `rank` if there is one.
pub(crate) fn with_lora(model: Box<dyn Model>, rank: Option<usize>) -> Result<Box<dyn Model>> {
    let Some(rank) = rank else { return Ok(model) };
    Ok(Box::new(Lora::new(model, rank)?))
}

impl Pretrained {
    /// Opens a hub model, a folder of weights, a run folder or one of its checkpoints, with its own
    /// tokenizer. A LoRA run's adapters are merged into their base.
    pub(crate) fn load(spec: &str, sink: &Arc<dyn Sink>) -> Result<Self> {
        let files = ModelFiles::locate(spec, sink.clone())?;
        if preset(files.name(), None).is_some() {
            return Err(Error::usage(format!("{spec} is a preset, which has no weights"))
                .with_hint("train it, and pass the run folder as --model"));
        }
        let (files, checkpoint) = weights::find(&files, sink)?;
        sink.note(&format!("weights: {}", origin(&files, checkpoint.as_ref())));
        Self::assemble(&files, None, || Weights::open(&files, checkpoint.as_ref()), sink.as_ref())
    }

    /// The same, or a preset, having made sure that the ids in `dataset` mean to it what they
    /// meant to the cache's tokenizer.
    pub(crate) fn open(
        files: &ModelFiles,
        dataset: &Dataset,
        sink: &Arc<dyn Sink>,
    ) -> Result<Self> {
        Self::start(files, dataset, Fresh::default(), sink)
    }

    /// The same, for a new run.
    pub(crate) fn start(
        files: &ModelFiles,
        dataset: &Dataset,
        Fresh { seed, from_scratch, lora_rank }: Fresh,
        sink: &Arc<dyn Sink>,
    ) -> Result<Self> {
        let (preset, random) = (preset(files.name(), Some(dataset)), Weights::Random { seed });
        if from_scratch || preset.is_some() {
            if lora_rank.is_some() {
                return Err(Error::usage("LoRA adapts trained weights, and these would be random")
                    .with_hint("leave out --lora-rank, or start from a trained model"));
            }
            sink.note(&format!("weights: random, from seed {seed}"));
            let Some(config) = preset.transpose()? else {
                return Self::assemble(files, Some(dataset), || Ok(random), sink.as_ref());
            };
            let (mut model, tokenizer) = (from_config(&config, None)?, dataset.tokenizer()?);
            model.adapt(dataset)?;
            let config = config.into();
            return Ok(Self { model, tokenizer, config, weights: random, trains_adapters: false });
        }

        let (files, checkpoint) = weights::find(files, sink)?;
        let base = origin(&files, checkpoint.as_ref());
        sink.note(&format!("weights: {base}"));
        let open = || Weights::open(&files, checkpoint.as_ref());
        let whole = Self::assemble(&files, Some(dataset), open, sink.as_ref())?;
        let Some(rank) = lora_rank else { return Ok(whole) };
        let pin = Pin { rank, base, xxh3: whole.weights.digest(whole.model.as_ref())? };
        let weights = Weights::Adapted { base: whole.weights.into(), adapters: random.into(), pin };
        Self { weights, ..whole }.training_adapters()
    }

    /// A run's model as it trains, with the weights of `checkpoint` if there is one.
    pub(crate) fn with_checkpoint(
        files: &ModelFiles,
        checkpoint: Option<&Checkpoint>,
        dataset: &Dataset,
        sink: &dyn Sink,
    ) -> Result<Self> {
        let open = || Weights::open(files, checkpoint);
        Self::assemble(files, Some(dataset), open, sink)?.training_adapters()
    }

    fn assemble(
        files: &ModelFiles,
        dataset: Option<&Dataset>,
        weights: impl FnOnce() -> Result<Weights>,
        sink: &dyn Sink,
    ) -> Result<Self> {
        let place = files.get(CONFIG)?;
        let config = place.read()?;
        let tokenizer = match dataset {
            Some(dataset) => shared_tokenizer(files, dataset, sink)?,
            None => Tokenizer::load(files)?,
        };
        // Whatever the configuration alone can rule out is ruled out before a large download.
        let embeddings = from_config(&config, None).map_err(|error| error.at(&place))?.vocab_size();
        if tokenizer.vocab_size() as usize > embeddings {
            let (model, ids) = (files.name(), tokenizer.vocab_size());
            return Err(Error::new(format!(
                "the tokenizer has {ids} ids, but {model} has embeddings for only {embeddings}"
            ))
            .with_hint("use the tokenizer that the model was trained with"));
        }
        let weights = weights()?;
        let mut model = from_config(&config, weights.tensors())?;
        dataset.map_or(Ok(()), |dataset| model.adapt(dataset))?;
        weights.check(model.as_ref(), files.name(), sink)?;
        Ok(Self { model, tokenizer, config, weights, trains_adapters: false })
    }

    fn training_adapters(self) -> Result<Self> {
        let Weights::Adapted { pin, .. } = &self.weights else { return Ok(self) };
        Ok(Self { model: with_lora(self.model, Some(pin.rank))?, trains_adapters: true, ..self })
    }

    /// The base, the adapters and their pin, if adapters are what trains.
    fn adapted(&self) -> Option<(&Weights, &Weights, &Pin)> {
        match &self.weights {
            Weights::Adapted { base, adapters, pin } if self.trains_adapters => {
                Some((base, adapters, pin))
            }
            _ => None,
        }
    }

    /// Whether `folder`, as an absolute name, holds any of its weights.
    pub(crate) fn is_read_from(&self, folder: &Location) -> bool {
        self.weights.is_read_from(&folder.to_string())
    }

    /// Its `config.json`.
    pub(crate) fn config(&self) -> &Bytes {
        &self.config
    }

    /// One parameter's values.
    pub(crate) fn weight(&self, parameter: &Parameter) -> Result<HostArray> {
        let weights = match self.adapted() {
            Some((base, ..)) if self.model.is_frozen(&parameter.name) => base,
            Some((_, adapters, _)) => adapters,
            None => &self.weights,
        };
        weights.read(self.model.as_ref(), parameter)
    }

    /// Puts all but the checkpoints in a run folder, which makes it a model folder.
    pub(crate) fn describe_in(&self, folder: &Location) -> Result<()> {
        let (tokenizer_name, tokenizer) = self.tokenizer.file();
        folder.join(tokenizer_name).put(tokenizer)?;
        match self.adapted() {
            Some((.., pin)) => {
                folder.join(PIN).put(&serde_json::to_vec_pretty(pin).expect("it is plain data"))?;
            }
            // An earlier start in this folder may have died before its first checkpoint.
            None if folder.join(PIN).try_open()?.is_some() => folder.join(PIN).delete()?,
            None => {}
        }
        folder.join(CONFIG).put(&self.config)
    }
}

/// The cache's tokenizer, unless the model has another.
fn shared_tokenizer(files: &ModelFiles, dataset: &Dataset, sink: &dyn Sink) -> Result<Tokenizer> {
    let (model, task) = (files.name(), dataset.name());
    let cached = dataset.tokenizer()?;
    let Some(own) = Tokenizer::try_load(files)? else {
        sink.warn(&format!(
            "{model} has no tokenizer; taking that of {} on trust",
            dataset.model()
        ));
        return Ok(cached);
    };
    if own.digest() == cached.digest() {
        return Ok(own);
    }
    let describe = |tokenizer: &Tokenizer| {
        let (file, digest) = (tokenizer.file().0, &tokenizer.digest()[..8]);
        format!("{file}, {} ids, {digest}", tokenizer.vocab_size())
    };
    Err(Error::new(format!(
        "the cache `{task}` was made with the tokenizer of {} ({}), but {model} has another ({})",
        dataset.model(),
        describe(&cached),
        describe(&own)
    ))
    .with_hint(format!("run `tpuft cache-tasks` again with --model {model}")))
}
