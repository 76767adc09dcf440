//! A model's files, whether they are on the hub or in a folder.

use std::fmt;
use std::sync::Arc;

use super::{Cached, Hub, Repo};
use crate::progress::Sink;
use crate::store::Location;
use crate::{Error, Result};

/// The configuration, weights and tokenizer of one model. Each is fetched when it is asked for.
#[derive(Clone)]
pub struct ModelFiles {
    name: String,
    place: Place,
    sink: Arc<dyn Sink>,
}

#[derive(Clone)]
enum Place {
    Folder(Location),
    Hub(Hub, Repo),
}

impl ModelFiles {
    /// Finds a model by its folder, URL or hub id, in that order. An id may end in `@REVISION`.
    /// This makes no request.
    pub fn locate(spec: &str, sink: Arc<dyn Sink>) -> Result<Self> {
        Self::locate_on(Hub::from_env(), spec, sink)
    }

    pub(super) fn locate_on(hub: Hub, spec: &str, sink: Arc<dyn Sink>) -> Result<Self> {
        let last = spec.trim_end_matches('/').rsplit('/').next().unwrap_or(spec);
        if spec.starts_with("gs://t5-data/pretrained_models") || last.starts_with("model.ckpt") {
            return Err(tensorflow_checkpoint(spec));
        }
        let location = Location::parse(spec)?;
        let local = location.as_local();
        if local.is_none_or(|path| path.is_dir()) {
            let entries = location.list()?;
            let has = |prefix| entries.iter().any(|entry| entry.name.starts_with(prefix));
            if has("model.ckpt") && !has("model.safetensors") {
                return Err(tensorflow_checkpoint(spec));
            }
            // A cache records this name, and may be used from another working folder.
            let absolute = local.and_then(|path| path.canonicalize().ok());
            let location = absolute.map_or(location.clone(), Location::from);
            return Ok(Self { name: location.to_string(), place: Place::Folder(location), sink });
        }
        if local.is_some_and(|path| path.exists()) {
            return Err(Error::usage(format!("{spec}: a model is a folder, but this is a file"))
                .with_hint("name the folder that holds it"));
        }
        let name = match spec {
            "t5-small" | "t5-base" | "t5-large" | "t5-3b" | "t5-11b" => format!("google-t5/{spec}"),
            "gpt2" | "gpt2-medium" | "gpt2-large" | "gpt2-xl" => format!("openai-community/{spec}"),
            "distilgpt2" => format!("distilbert/{spec}"),
            _ => spec.to_owned(),
        };
        let (id, revision) = name.split_once('@').unwrap_or((&name, "main"));
        let repo = Repo::new(false, id, revision).map_err(|_| {
            Error::new(format!("{spec}: no such model folder"))
                .with_hint("check the path, or give a hub id such as google-t5/t5-small")
        })?;
        Ok(Self { name, place: Place::Hub(hub, repo), sink })
    }

    /// The hub id or the absolute folder. It locates the same model again from anywhere.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn sink(&self) -> &dyn Sink {
        &*self.sink
    }

    /// One of the model's files, or `None` if it has none of this name.
    pub fn try_get(&self, file: &str) -> Result<Option<Location>> {
        match &self.place {
            Place::Folder(folder) => {
                let location = folder.join(file);
                Ok(location.try_open()?.map(|_| location))
            }
            Place::Hub(hub, repo) => hub.file(repo, file, self.sink()).map_err(|error| {
                // A mistyped folder, such as `runs/bolq`, has the form of a hub id.
                if hub.root(repo).join("refs").exists() {
                    error
                } else {
                    error.at(format!("{} is not a folder here", self.name))
                }
            }),
        }
    }

    /// One of the model's files, which it must have.
    pub fn get(&self, file: &str) -> Result<Location> {
        self.try_get(file)?.ok_or_else(|| self.lacks(file))
    }

    /// The first of `files` that the model has. When the hub cannot be asked about one of them, a
    /// later one that is already on disk is used, with a warning.
    pub fn first_of<'a>(&self, files: &[&'a str]) -> Result<Option<(&'a str, Location)>> {
        for (index, &file) in files.iter().enumerate() {
            match (self.try_get(file), &self.place) {
                (Ok(None), _) => {}
                (Ok(Some(location)), Place::Folder(_)) => return Ok(Some((file, location))),
                (Ok(Some(location)), Place::Hub(hub, repo)) => {
                    // The commit may not have been known yet when these were found missing.
                    for missing in &files[..index] {
                        if matches!(hub.cached(repo, missing)?, Cached::Unknown) {
                            hub.mark_absent(repo, missing)?;
                        }
                    }
                    return Ok(Some((file, location)));
                }
                (Err(error), Place::Folder(_)) => return Err(error),
                (Err(error), Place::Hub(hub, repo)) => {
                    for &later in &files[index + 1..] {
                        if let Cached::Present(location) = hub.cached(repo, later)? {
                            self.sink.warn(&format!("{error}; using its {later}"));
                            return Ok(Some((later, location)));
                        }
                    }
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    /// The error for a model that has no `what`.
    pub fn lacks(&self, what: &str) -> Error {
        let name = &self.name;
        match self.place {
            Place::Folder(_) => Error::new(format!("the folder {name} has no {what}"))
                .with_hint("name a folder in Hugging Face's layout, a run folder or a hub id"),
            Place::Hub(..) => {
                Error::new(format!("{name} is not a folder, and the hub has no {what} for it"))
                    .with_hint("check the spelling of the folder or the hub id")
            }
        }
    }
}

impl fmt::Debug for ModelFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ModelFiles").field(&self.name).finish()
    }
}

fn tensorflow_checkpoint(spec: &str) -> Error {
    let what = format!("{spec} is a TensorFlow checkpoint, which tpuft does not read");
    match spec.to_lowercase().split('/').collect::<Vec<_>>().windows(2).rev().find_map(twin) {
        Some(id) => Error::usage(format!("{what}; the hub has the same weights as {id}"))
            .with_hint(format!("pass --model {id}")),
        None => Error::usage(what).with_hint(
            "convert it to safetensors with transformers, or pass the hub id of the same weights, \
             such as --model google-t5/t5-small",
        ),
    }
}

/// The hub id of the published checkpoint in the folder `parent/name`.
fn twin(path: &[&str]) -> Option<String> {
    let [parent, name] = *path else { return None };
    let name = name.replace(['.', '_'], "-");
    let is_size = |part: &&str| ["small", "base", "large", "xl", "xxl", "3b", "11b"].contains(part);
    let Some(size) = name.split('-').find(is_size) else {
        let suffix = [("124m", ""), ("355m", "-medium"), ("774m", "-large"), ("1558m", "-xl")];
        let (_, suffix) = suffix.into_iter().find(|(folder, _)| *folder == name)?;
        return Some(format!("openai-community/gpt2{suffix}"));
    };
    Some(match (parent, name.strip_suffix(size)) {
        ("mt5" | "byt5", Some("")) => format!("google/{parent}-{size}"),
        (_, Some("" | "t5-")) => format!("google-t5/t5-{size}"),
        (_, Some("t5-1-1-")) => format!("google/t5-v1_1-{size}"),
        (_, Some("t5-1-1-lm100k-")) => format!("google/t5-{size}-lm-adapt"),
        (_, Some("flan-t5-" | "mt5-" | "byt5-")) => format!("google/{name}"),
        ("cbqa", None) => format!("google/t5-{}", name.trim_start_matches("t5-1-1-")),
        _ => return None,
    })
}
