//! T5's `config.json`, and the parameters that it implies.

use serde::Deserialize;
use tpuft_pipeline::{Error, Result};

use crate::array::{DType, Shape};
use crate::checkpoint::Tensors;
use crate::mesh::Axis::{Fsdp, Model};
use crate::mesh::Sharding;
use crate::models::check_sizes;
use crate::nn::{Activation, Init, Parameter};

pub(super) const EMBEDDING: &str = "shared.weight";
/// A file keeps one of the names of a shared tensor, and not always the first.
pub(super) const EMBEDDING_ALIASES: &[&str] =
    &["encoder.embed_tokens.weight", "decoder.embed_tokens.weight"];
pub(super) const HEAD: &str = "lm_head.weight";

/// The file's fields. The optional ones are missing from older models.
#[derive(Deserialize)]
pub(crate) struct ConfigFile {
    model_type: String,
    vocab_size: usize,
    d_model: usize,
    d_kv: usize,
    d_ff: usize,
    num_heads: usize,
    num_layers: usize,
    num_decoder_layers: Option<usize>,
    relative_attention_num_buckets: Option<usize>,
    relative_attention_max_distance: Option<usize>,
    layer_norm_epsilon: Option<f64>,
    feed_forward_proj: Option<String>,
    tie_word_embeddings: Option<bool>,
    scale_decoder_outputs: Option<bool>,
    decoder_start_token_id: Option<u32>,
}

/// A T5 of version 1.0 or 1.1, which Flan-T5 and mT5 are.
#[derive(Clone, Debug)]
pub(crate) struct T5 {
    pub(super) vocab_size: usize,
    pub(super) d_model: usize,
    pub(super) d_kv: usize,
    d_ff: usize,
    pub(super) heads: usize,
    pub(super) encoder_layers: usize,
    pub(super) decoder_layers: usize,
    pub(super) buckets: usize,
    pub(super) max_distance: usize,
    pub(super) epsilon: f64,
    pub(super) activation: Activation,
    pub(super) gated: bool,
    /// Whether the embedding also gives the logits.
    pub(super) tied: bool,
    /// Whether the decoder's output is divided by the root of its width before that.
    pub(super) scaled: bool,
    pub(super) start_id: u32,
}

impl T5 {
    pub(crate) fn new(file: ConfigFile, weights: Option<&Tensors>) -> Result<Self> {
        const HINT: &str = "use the configuration of a T5, Flan-T5 or mT5 model";
        let wrong = |message: String| Error::new(message).with_hint(HINT);
        let original = file.model_type == "t5";
        let default = if original { "relu" } else { "gated-gelu" };
        let (activation, gated) = match file.feed_forward_proj.as_deref().unwrap_or(default) {
            "relu" => (Activation::Relu, false),
            "gated-relu" => (Activation::Relu, true),
            "gated-gelu" => (Activation::GeluTanh, true),
            other => return Err(wrong(format!("feed_forward_proj `{other}` is not supported"))),
        };

        // transformers 5 saves every T5 as tied and records the version in a field of its own, so
        // there only the weights show whether the head is a tensor apart.
        let claims_tied = file.tie_word_embeddings.unwrap_or(original);
        let scaled = original && file.scale_decoder_outputs.unwrap_or(claims_tied);
        let tied = match weights {
            Some(weights) if claims_tied => !has_own_head(weights)?,
            _ => claims_tied && scaled,
        };

        let model = Self {
            vocab_size: file.vocab_size,
            d_model: file.d_model,
            d_kv: file.d_kv,
            d_ff: file.d_ff,
            heads: file.num_heads,
            encoder_layers: file.num_layers,
            decoder_layers: file.num_decoder_layers.unwrap_or(file.num_layers),
            buckets: file.relative_attention_num_buckets.unwrap_or(32),
            max_distance: file.relative_attention_max_distance.unwrap_or(128),
            epsilon: file.layer_norm_epsilon.unwrap_or(1e-6),
            activation,
            gated,
            tied,
            scaled,
            start_id: file.decoder_start_token_id.unwrap_or(0),
        };
        check_sizes([
            ("vocab_size", model.vocab_size, model.start_id as usize + 1..=1 << 24),
            ("d_model", model.d_model, 1..=1 << 18),
            ("d_kv", model.d_kv, 1..=1 << 12),
            ("d_ff", model.d_ff, 1..=1 << 20),
            ("num_heads", model.heads, 1..=1 << 12),
            ("num_layers", model.encoder_layers, 1..=1 << 10),
            ("num_decoder_layers", model.decoder_layers, 1..=1 << 10),
            ("relative_attention_num_buckets", model.buckets, 4..=1 << 12),
            (
                "relative_attention_max_distance",
                model.max_distance,
                model.buckets / 2 + 1..=1 << 20,
            ),
        ])
        .map_err(|error| error.with_hint(HINT))?;
        Ok(model)
    }

    /// `model` splits heads, feed-forward units and the vocabulary; `fsdp` splits the other axis.
    pub(super) fn declare(&self) -> Vec<Parameter> {
        let (width, inner) = (self.d_model, self.heads * self.d_kv);
        let widening = |size| (vec![size, width], Sharding::new(&[&[Model], &[Fsdp]]));
        let narrowing = |size| (vec![width, size], Sharding::new(&[&[Fsdp], &[Model]]));
        let norm = || (vec![width], Sharding::replicated());
        let mut all = Vec::new();
        let mut add = |name: String, (dims, sharding)| all.push(Parameter { name, dims, sharding });

        add(EMBEDDING.into(), widening(self.vocab_size));
        for (stack, layers, attentions) in [
            ("encoder", self.encoder_layers, &["SelfAttention"][..]),
            ("decoder", self.decoder_layers, &["SelfAttention", "EncDecAttention"]),
        ] {
            add(
                format!("{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"),
                (vec![self.buckets, self.heads], Sharding::replicated()),
            );
            for block in 0..layers {
                for (layer, attention) in attentions.iter().enumerate() {
                    let path = format!("{stack}.block.{block}.layer.{layer}");
                    add(format!("{path}.layer_norm.weight"), norm());
                    for name in ["q", "k", "v"] {
                        add(format!("{path}.{attention}.{name}.weight"), widening(inner));
                    }
                    add(format!("{path}.{attention}.o.weight"), narrowing(inner));
                }
                let path = format!("{stack}.block.{block}.layer.{}", attentions.len());
                add(format!("{path}.layer_norm.weight"), norm());
                for name in if self.gated { &["wi_0", "wi_1"][..] } else { &["wi"] } {
                    add(format!("{path}.DenseReluDense.{name}.weight"), widening(self.d_ff));
                }
                add(format!("{path}.DenseReluDense.wo.weight"), narrowing(self.d_ff));
            }
            add(format!("{stack}.final_layer_norm.weight"), norm());
        }
        if !self.tied {
            add(HEAD.into(), widening(self.vocab_size));
        }
        all
    }

    /// As in T5X. Scores are not scaled, so the queries start smaller instead.
    pub(super) fn distribution(&self, parameter: &Parameter) -> Init {
        let fan_in = match (parameter.name.as_str(), &parameter.dims[..]) {
            (EMBEDDING, _) => 1,
            (name, _) if name.ends_with("relative_attention_bias.weight") => self.d_model,
            (name, _) if name.ends_with(".q.weight") => self.d_model * self.d_kv,
            (_, &[_, inputs]) => inputs,
            _ => return Init::Constant(1.0),
        };
        Init::Normal((fan_in as f64).sqrt().recip())
    }
}

/// Whether the weights hold a head that is not merely a copy of the embedding.
fn has_own_head(weights: &Tensors) -> Result<bool> {
    let mut names = [EMBEDDING].into_iter().chain(EMBEDDING_ALIASES.iter().copied());
    let Some(dims) = weights.dims(HEAD) else { return Ok(false) };
    let read = |name| weights.read(name, &Shape::new(DType::F32, dims));
    match names.find(|name| weights.dims(name).is_some()) {
        Some(embedding) => Ok(read(HEAD)? != read(embedding)?),
        None => Ok(false),
    }
}
