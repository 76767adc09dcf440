//! Where a model's values come from: files, a seed, or a base model and adapters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tpuft_pipeline::progress::{Silent, Sink};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::store::hub::ModelFiles;
use tpuft_pipeline::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use super::{CONFIG, Model, lora};
use crate::array::HostArray;
use crate::checkpoint::{Checkpoint, RUN_MARKER, Tensors};
use crate::nn::Parameter;

/// The file in which the folder of a LoRA run keeps its [`Pin`].
pub(super) const PIN: &str = "lora.json";

/// A run may adapt a run that adapts another. A longer chain than this is taken for a loop.
const MOST_BASES: usize = 16;

/// What a LoRA run's checkpoints leave out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pin {
    pub rank: usize,
    /// As `--model` takes it.
    pub base: String,
    /// [`Weights::digest`] of the base.
    pub xxh3: String,
}

pub(super) enum Weights {
    Stored {
        tensors: Tensors,
        origin: String,
    },
    Random {
        seed: u64,
    },
    /// Reading gives the base with the adapters merged in.
    Adapted {
        base: Box<Self>,
        adapters: Box<Self>,
        pin: Pin,
    },
}

/// The folder that describes a model, and the checkpoint with its weights if it is a run's.
pub(super) fn find(
    files: &ModelFiles,
    sink: &Arc<dyn Sink>,
) -> Result<(ModelFiles, Option<Checkpoint>)> {
    let folder = Location::parse(files.name())?;
    if let Some(checkpoint) = Checkpoint::open(&folder)? {
        let run = files.name().rsplitn(3, '/').last().unwrap_or_default();
        return Ok((ModelFiles::locate(run, sink.clone())?, Some(checkpoint)));
    }
    let checkpoint = Checkpoint::latest(&folder, sink.as_ref())?;
    if checkpoint.is_none() && folder.join(RUN_MARKER).try_open()?.is_some() {
        return Err(Error::new(format!("the run {folder} has no checkpoint yet"))
            .with_hint("let it train until its first save, or stop it with Ctrl-C"));
    }
    Ok((files.clone(), checkpoint))
}

/// The model that the run `spec` started from, or `spec` itself if it is no run.
pub(crate) fn ancestor(spec: &str, sink: Arc<dyn Sink>) -> Result<ModelFiles> {
    let silent: Arc<dyn Sink> = Arc::new(Silent);
    match find(&ModelFiles::locate(spec, sink.clone())?, &silent)? {
        (_, Some(checkpoint)) => ModelFiles::locate(&checkpoint.state().model, sink),
        (files, None) => Ok(files),
    }
}

/// The name under which `--model` finds exactly these weights.
pub(super) fn origin(files: &ModelFiles, checkpoint: Option<&Checkpoint>) -> String {
    checkpoint.map_or(files.name().into(), |checkpoint| checkpoint.location().to_string())
}

impl Weights {
    /// Those of `checkpoint` if there is one, and otherwise Hugging Face's among `files`.
    pub(super) fn open(files: &ModelFiles, checkpoint: Option<&Checkpoint>) -> Result<Self> {
        Self::open_within(files, checkpoint, MOST_BASES)
    }

    fn open_within(
        files: &ModelFiles,
        checkpoint: Option<&Checkpoint>,
        bases: usize,
    ) -> Result<Self> {
        let origin = origin(files, checkpoint);
        let Some(checkpoint) = checkpoint else {
            return Ok(Self::Stored { tensors: Tensors::from_hugging_face(files)?, origin });
        };
        let own = Self::Stored { tensors: checkpoint.parameters(), origin };
        let Some(file) = files.try_get(PIN)? else { return Ok(own) };
        let pin: Pin = serde_json::from_slice(&file.read()?).map_err(|cause| {
            Error::new(format!("{file} is damaged"))
                .with_cause(cause)
                .with_hint("restore it: it names the model that the run's adapters belong to")
        })?;
        let open_base = || {
            let bases =
                bases.checked_sub(1).ok_or_else(|| Error::new("it leads back to itself"))?;
            let sink: Arc<dyn Sink> = Arc::new(Silent);
            let (files, checkpoint) = find(&ModelFiles::locate(&pin.base, sink.clone())?, &sink)?;
            Self::open_within(&files, checkpoint.as_ref(), bases)
        };
        let base = open_base().map_err(|error| {
            error
                .at(format!("the base model of {}", files.name()))
                .with_hint(format!("restore {}, or set `base` in {file} to a copy", pin.base))
        })?;
        Ok(Self::Adapted { base: Box::new(base), adapters: Box::new(own), pin })
    }

    /// The files that hold the whole weights, before any adapters.
    pub(super) fn tensors(&self) -> Option<&Tensors> {
        match self {
            Self::Stored { tensors, .. } => Some(tensors),
            Self::Random { .. } => None,
            Self::Adapted { base, .. } => base.tensors(),
        }
    }

    pub(super) fn is_read_from(&self, folder: &str) -> bool {
        match self {
            Self::Stored { origin, .. } => origin == folder,
            Self::Random { .. } => false,
            Self::Adapted { base, adapters, .. } => {
                base.is_read_from(folder) || adapters.is_read_from(folder)
            }
        }
    }

    pub(super) fn read(&self, model: &dyn Model, parameter: &Parameter) -> Result<HostArray> {
        let name = &parameter.name;
        match self {
            Self::Stored { tensors, .. } => {
                tensors.read(&stored_name(tensors, model, name), &parameter.shape())
            }
            Self::Random { seed } => Ok(model.init(parameter).draw(*seed, parameter)),
            Self::Adapted { base, adapters, pin } => {
                let weight = base.read(model, parameter)?;
                let Some(way) = model.adaptable(name) else { return Ok(weight) };
                let [a, b] =
                    lora::adapters(parameter, way, pin.rank).map(|p| adapters.read(model, &p));
                Ok(lora::merge(&weight, way, [a?, b?]))
            }
        }
    }

    /// A hash of every parameter's values.
    pub(super) fn digest(&self, model: &dyn Model) -> Result<String> {
        let (mut parameters, mut hash) = (model.parameters(), Xxh3::new());
        parameters.sort_by(|a, b| a.name.cmp(&b.name));
        for parameter in &parameters {
            hash.update(self.read(model, parameter)?.bytes());
        }
        Ok(format!("{:016x}", hash.digest()))
    }

    /// Fails on a tensor that is missing or of another size, and on a base that is not the one
    /// that adapters were trained on. Warns of tensors that are left unused.
    pub(super) fn check(&self, model: &dyn Model, origin: &str, sink: &dyn Sink) -> Result<()> {
        match self {
            Self::Random { .. } => Ok(()),
            Self::Stored { tensors, origin } => check_tensors(tensors, model, origin, sink),
            Self::Adapted { base, pin, .. } => {
                base.check(model, &pin.base, sink)?;
                if base.digest(model)? == pin.xxh3 {
                    return Ok(());
                }
                Err(Error::new(format!(
                    "{origin} holds adapters for {}, whose weights have changed since",
                    pin.base
                ))
                .with_hint(format!(
                    "set `base` in its {PIN} to a copy of the old weights; a hub id takes @REVISION"
                )))
            }
        }
    }
}

fn stored_name(tensors: &Tensors, model: &dyn Model, name: &str) -> String {
    let mut names = [name.to_owned()].into_iter().chain(model.aliases(name));
    names.find(|name| tensors.dims(name).is_some()).unwrap_or(name.into())
}

fn check_tensors(
    tensors: &Tensors,
    model: &dyn Model,
    origin: &str,
    sink: &dyn Sink,
) -> Result<()> {
    let mut unused: Vec<_> = tensors.names().filter(|name| !model.is_redundant(name)).collect();
    for parameter in model.parameters() {
        let name = stored_name(tensors, model, &parameter.name);
        if tensors.dims(&name) != Some(&parameter.dims) {
            tensors.read(&name, &parameter.shape())?;
        }
        unused.retain(|other| *other != name);
    }
    if let Some(first) = unused.first() {
        sink.warn(&format!(
            "{origin} has {} tensors that its {CONFIG} has no place for, such as {first}; they \
             are left out",
            unused.len()
        ));
    }
    Ok(())
}
