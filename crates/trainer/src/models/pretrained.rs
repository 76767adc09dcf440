//! A model as `--model` names it: a configuration, weights and a tokenizer that fit together.

use std::sync::Arc;

use bytes::Bytes;
use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::Location;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::tokenize::Tokenizer;
use tpuft_pipeline::{Error, Result};

use super::{Model, from_config};
use crate::array::HostArray;
use crate::checkpoint::{Checkpoint, RUN_MARKER, Tensors};
use crate::nn::Parameter;

const CONFIG: &str = "config.json";

pub(crate) struct Pretrained {
    pub model: Box<dyn Model>,
    pub tokenizer: Tokenizer,
    config: Bytes,
    weights: Tensors,
}

/// The model of a hub id or folder, from its configuration alone.
pub(crate) fn architecture(spec: &str, sink: Arc<dyn Sink>) -> Result<Box<dyn Model>> {
    let config = ModelFiles::locate(spec, sink)?.get(CONFIG)?;
    from_config(&config.read()?, None).map_err(|error| error.at(config))
}

impl Pretrained {
    /// Opens a hub model, a folder of weights, a run folder or one of its checkpoints, and makes
    /// sure that the ids in `dataset` mean to it what they meant to its tokenizer.
    pub(crate) fn open(
        files: &ModelFiles,
        dataset: &Dataset,
        sink: &Arc<dyn Sink>,
    ) -> Result<Self> {
        let folder = Location::parse(files.name())?;
        let (files, checkpoint) = match Checkpoint::open(&folder)? {
            Some(checkpoint) => {
                let run = files.name().rsplitn(3, '/').last().unwrap_or_default();
                (ModelFiles::locate(run, sink.clone())?, Some(checkpoint))
            }
            None => (files.clone(), Checkpoint::latest(&folder, sink.as_ref())?),
        };
        match &checkpoint {
            Some(checkpoint) => sink.note(&format!("weights: {}", checkpoint.location())),
            None if folder.join(RUN_MARKER).try_open()?.is_some() => {
                return Err(Error::new(format!("the run {folder} has no checkpoint yet"))
                    .with_hint("let it train until its first save, or stop it with Ctrl-C"));
            }
            None => sink.note(&format!("weights: {}", files.name())),
        }
        Self::with_checkpoint(&files, checkpoint.as_ref(), dataset, sink.as_ref())
    }

    /// The same, with the weights of `checkpoint` if there is one.
    pub(crate) fn with_checkpoint(
        files: &ModelFiles,
        checkpoint: Option<&Checkpoint>,
        dataset: &Dataset,
        sink: &dyn Sink,
    ) -> Result<Self> {
        let place = files.get(CONFIG)?;
        let config = place.read()?;
        let tokenizer = shared_tokenizer(files, dataset, sink)?;
        // Whatever the configuration alone can rule out is ruled out before a large download.
        let embeddings = from_config(&config, None).map_err(|error| error.at(&place))?.vocab_size();
        if tokenizer.vocab_size() as usize > embeddings {
            let (model, ids) = (files.name(), tokenizer.vocab_size());
            return Err(Error::new(format!(
                "the tokenizer has {ids} ids, but {model} has embeddings for only {embeddings}"
            ))
            .with_hint("use the tokenizer that the model was trained with"));
        }
        let weights = match checkpoint {
            Some(checkpoint) => checkpoint.parameters(),
            None => Tensors::from_hugging_face(files)?,
        };
        let model = from_config(&config, Some(&weights))?;
        let pretrained = Self { model, tokenizer, config, weights };
        pretrained.check_weights(files.name(), sink)?;
        Ok(pretrained)
    }

    /// One parameter's values.
    pub(crate) fn weight(&self, parameter: &Parameter) -> Result<HostArray> {
        self.weights.read(self.stored_name(&parameter.name), &parameter.shape())
    }

    /// Puts the configuration and the tokenizer in a run folder, which makes it a model folder.
    pub(crate) fn describe_in(&self, folder: &Location) -> Result<()> {
        let (tokenizer_name, tokenizer) = self.tokenizer.file();
        folder.join(tokenizer_name).put(tokenizer)?;
        folder.join(CONFIG).put(&self.config)
    }

    fn stored_name<'a>(&self, name: &'a str) -> &'a str {
        let mut names = [name].into_iter().chain(self.model.aliases(name).iter().copied());
        names.find(|name| self.weights.dims(name).is_some()).unwrap_or(name)
    }

    /// Fails on a tensor that is missing or of another size, and warns of those left unused.
    fn check_weights(&self, model_name: &str, sink: &dyn Sink) -> Result<()> {
        let parameters = self.model.parameters();
        for parameter in &parameters {
            if self.weights.dims(self.stored_name(&parameter.name)) != Some(&parameter.dims) {
                self.weight(parameter)?;
            }
        }
        let declared = |name: &str| parameters.iter().any(|parameter| parameter.name == name);
        let unused = self.weights.names().filter(|n| !declared(n) && !self.model.is_redundant(n));
        if let [first, rest @ ..] = &unused.collect::<Vec<_>>()[..] {
            sink.warn(&format!(
                "{model_name} has {} tensors that its {CONFIG} has no place for, such as {first}; \
                 they are left out",
                rest.len() + 1
            ));
        }
        Ok(())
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
