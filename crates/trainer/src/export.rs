//! Writing a model as a folder in Hugging Face's layout.

use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tpuft_pipeline::progress::{Sink, Unit};
use tpuft_pipeline::store::Location;
use tpuft_pipeline::tokenize::Tokenizer;
use tpuft_pipeline::{Error, Result};

use crate::checkpoint::RUN_MARKER;
use crate::models::{CONFIG, Pretrained, ancestor};
use crate::nn::Parameter;

const WEIGHTS: &str = "model.safetensors";
const FAST_TOKENIZER: &str = "tokenizer.json";

/// What an earlier model may have left in a folder, and a loader would take for part of this one.
const MODEL_FILES: [&str; 12] = [
    CONFIG,
    WEIGHTS,
    "model.safetensors.index.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    FAST_TOKENIZER,
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "merges.txt",
];

/// What was written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Export {
    /// The folder.
    pub location: String,
    /// The names of its files.
    pub files: Vec<String>,
    /// How many values the weights have.
    pub parameters: usize,
}

/// Writes `model`, which is a run folder, a checkpoint, a model folder or a hub id, to `out`. A
/// LoRA run's adapters are merged into their base. `overwrite` lets it replace a model in `out`.
pub fn export(model: &str, out: &Location, overwrite: bool, sink: Arc<dyn Sink>) -> Result<Export> {
    let old = model_files_in(out, overwrite)?;
    let pretrained = Pretrained::load(model, &sink)?;
    let absolute = out.as_local().and_then(|path| path.canonicalize().ok());
    if pretrained.is_read_from(&absolute.map_or(out.clone(), Location::from)) {
        return Err(Error::usage(format!("{out} holds weights that {model} is made from"))
            .with_hint("pass another --out"));
    }
    let mut small_files = pretrained.tokenizer.export_files();
    if pretrained.model.text().is_none() {
        sink.warn("transformers has no class for this model, so only tpuft will load the folder");
    } else if pretrained.tokenizer.file().0 != FAST_TOKENIZER {
        match converted_tokenizer(model, &pretrained.tokenizer, sink.clone()) {
            Ok(bytes) => small_files.push((FAST_TOKENIZER.into(), bytes)),
            Err(error) => sink.note(&format!(
                "{error}; so to load the tokenizer, transformers needs the Python packages \
                 sentencepiece and protobuf"
            )),
        }
    }
    small_files.push((CONFIG.into(), config(&pretrained)?));

    // An old model stays whole until the new weights are written, which is all or nothing. After
    // that the folder has no configuration, and so is no model, until it is complete.
    let parameters = pretrained.model.parameters();
    let values = parameters.iter().map(|parameter| parameter.shape().elements()).sum();
    let bar = sink.bar(WEIGHTS, Unit::Bytes, Some((values * size_of::<f32>()) as u64));
    let tensors = parameters.iter().map(|parameter| {
        let bytes = pretrained.weight(parameter)?.bytes().clone();
        bar.advance(bytes.len() as u64);
        Ok(bytes)
    });
    out.join(WEIGHTS).put_all([Ok(header(&parameters))].into_iter().chain(tensors))?;
    for name in old.into_iter().filter(|&name| name != WEIGHTS) {
        out.join(name).delete()?;
    }
    let mut files = vec![WEIGHTS.to_owned()];
    for (name, bytes) in small_files {
        out.join(&name).put(&bytes)?;
        files.push(name);
    }
    Ok(Export { location: out.to_string(), files, parameters: values })
}

/// The conversion of a SentencePiece `tokenizer` that came with the weights that `model` began as.
/// A run does not keep it, but it is the only form that transformers reads by itself.
fn converted_tokenizer(model: &str, tokenizer: &Tokenizer, sink: Arc<dyn Sink>) -> Result<Bytes> {
    let files = ancestor(model, sink)?;
    if Tokenizer::load(&files)?.digest() != tokenizer.digest() {
        return Err(Error::new(format!("{} has another tokenizer now", files.name())));
    }
    files.get(FAST_TOKENIZER)?.read()
}

/// Which of [`MODEL_FILES`] are in `out`, if they may be replaced.
fn model_files_in(out: &Location, overwrite: bool) -> Result<Vec<&'static str>> {
    let entries = out.list()?;
    let has = |name: &&str| entries.iter().any(|entry| entry.name == *name);
    let old: Vec<_> = MODEL_FILES.into_iter().filter(has).collect();
    if has(&RUN_MARKER) || has(&"checkpoints") {
        return Err(Error::usage(format!("{out} is a run folder"))
            .with_hint(format!("pass an --out of its own, such as {}", out.join("export"))));
    }
    match old.first() {
        Some(name) if !overwrite => Err(Error::usage(format!("{out} already holds a {name}"))
            .with_hint("pass another --out, or --overwrite to replace the model there")),
        _ => Ok(old),
    }
}

/// The start of a safetensors file of `parameters`. The crate would want all their values at once.
fn header(parameters: &[Parameter]) -> Bytes {
    let (mut header, mut end) = (json!({"__metadata__": {"format": "pt"}}), 0);
    for parameter in parameters {
        let offsets = [end, end + parameter.shape().bytes()];
        header[&parameter.name] =
            json!({"dtype": "F32", "shape": parameter.dims, "data_offsets": offsets});
        end = offsets[1];
    }
    let mut text = header.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes()[..], &text].concat().into()
}

/// The model's own configuration, with the type of these weights and the ids that generating needs.
fn config(pretrained: &Pretrained) -> Result<Bytes> {
    let mut config: Map<String, Value> = serde_json::from_slice(pretrained.config())
        .map_err(|cause| Error::new(format!("{CONFIG} is not an object")).with_cause(cause))?;
    if let Some(model) = pretrained.model.text() {
        let end_id = pretrained.tokenizer.eos_id();
        let start = if model.continues() { "bos_token_id" } else { "decoder_start_token_id" };
        config.entry(start).or_insert(model.prompt(Vec::new(), end_id).first.into());
        config.entry("eos_token_id").or_insert(end_id.into());
        config.shift_remove("torch_dtype");
        config.insert("dtype".into(), "float32".into());
    }
    Ok(format!("{:#}\n", Value::Object(config)).into())
}
