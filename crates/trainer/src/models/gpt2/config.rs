//! GPT-2's `config.json`, and the parameters that it implies.

use serde::Deserialize;
use tpuft_pipeline::{Error, Result};

use crate::mesh::Axis::{Fsdp, Model};
use crate::mesh::Sharding;
use crate::models::check_sizes;
use crate::nn::{Activation, Init, Parameter};

/// The first files on the hub name their tensors without this.
pub(super) const BODY: &str = "transformer.";
pub(super) const HEAD: &str = "lm_head.weight";

/// The file's fields. What it leaves out is as in the model of 124M parameters.
#[derive(Deserialize)]
#[serde(default)]
pub(crate) struct ConfigFile {
    vocab_size: usize,
    n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    n_inner: Option<usize>,
    activation_function: String,
    layer_norm_epsilon: f64,
    initializer_range: f64,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    add_cross_attention: bool,
    tie_word_embeddings: bool,
}

impl Default for ConfigFile {
    fn default() -> Self {
        Self {
            vocab_size: 50_257,
            n_positions: 1024,
            n_embd: 768,
            n_layer: 12,
            n_head: 12,
            n_inner: None,
            activation_function: "gelu_new".into(),
            layer_norm_epsilon: 1e-5,
            initializer_range: 0.02,
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            add_cross_attention: false,
            tie_word_embeddings: true,
        }
    }
}

/// A GPT-2 of any size.
#[derive(Clone, Debug)]
pub(crate) struct Gpt2 {
    pub(super) vocab_size: usize,
    pub(super) positions: usize,
    pub(super) width: usize,
    inner: usize,
    pub(super) layers: usize,
    pub(super) heads: usize,
    pub(super) activation: Activation,
    pub(super) epsilon: f64,
    /// What attention's scores are multiplied by.
    pub(super) score_scale: f64,
    deviation: f64,
    /// Whether the embedding also gives the logits.
    pub(super) tied: bool,
}

impl Gpt2 {
    pub(crate) fn new(file: ConfigFile) -> Result<Self> {
        const HINT: &str = "use the configuration of a GPT-2, such as openai-community/gpt2";
        let wrong = |message: String| Err(Error::new(message).with_hint(HINT));
        let inner = file.n_inner.unwrap_or(file.n_embd.saturating_mul(4));
        check_sizes([
            ("vocab_size", file.vocab_size, 1..=1 << 24),
            ("n_positions", file.n_positions, 1..=1 << 20),
            ("n_embd", file.n_embd, 1..=1 << 18),
            ("n_inner", inner, 1..=1 << 20),
            ("n_layer", file.n_layer, 1..=1 << 10),
            ("n_head", file.n_head, 1..=1 << 12),
        ])
        .map_err(|error| error.with_hint(HINT))?;
        if !file.n_embd.is_multiple_of(file.n_head) {
            return wrong(format!(
                "n_head, {}, does not divide n_embd, {}",
                file.n_head, file.n_embd
            ));
        }
        let activation = match file.activation_function.as_str() {
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
            "relu" => Activation::Relu,
            other => return wrong(format!("activation_function `{other}` is not supported")),
        };
        for (field, is_set) in [
            ("scale_attn_by_inverse_layer_idx", file.scale_attn_by_inverse_layer_idx),
            ("add_cross_attention", file.add_cross_attention),
        ] {
            if is_set {
                return wrong(format!("{field} is not supported"));
            }
        }
        let head_width = (file.n_embd / file.n_head) as f64;
        Ok(Self {
            vocab_size: file.vocab_size,
            positions: file.n_positions,
            width: file.n_embd,
            inner,
            layers: file.n_layer,
            heads: file.n_head,
            activation,
            epsilon: file.layer_norm_epsilon,
            score_scale: if file.scale_attn_weights { head_width.sqrt().recip() } else { 1.0 },
            deviation: file.initializer_range,
            tied: file.tie_word_embeddings,
        })
    }

    /// `model` splits heads and feed-forward units, and `fsdp` the other axis. No mesh divides
    /// GPT-2's 50,257 ids, so tables are split by their width alone.
    pub(super) fn declare(&self) -> Vec<Parameter> {
        let width = self.width;
        let mut all = Vec::new();
        let mut add = |name: String, dims: &[usize], axes: &[&[_]]| {
            all.push(Parameter { name, dims: dims.into(), sharding: Sharding::new(axes) });
        };

        add(format!("{BODY}wte.weight"), &[self.vocab_size, width], &[&[], &[Fsdp]]);
        add(format!("{BODY}wpe.weight"), &[self.positions, width], &[&[], &[Fsdp]]);
        for layer in 0..self.layers {
            for (norm, widening, wide, narrowing, inner) in [
                ("ln_1", "attn.c_attn", 3 * width, "attn.c_proj", width),
                ("ln_2", "mlp.c_fc", self.inner, "mlp.c_proj", self.inner),
            ] {
                let name = |part: &str, leaf: &str| format!("{BODY}h.{layer}.{part}.{leaf}");
                add(name(norm, "weight"), &[width], &[]);
                add(name(norm, "bias"), &[width], &[]);
                add(name(widening, "weight"), &[width, wide], &[&[Fsdp], &[Model]]);
                add(name(widening, "bias"), &[wide], &[&[Model]]);
                add(name(narrowing, "weight"), &[inner, width], &[&[Model], &[Fsdp]]);
                add(name(narrowing, "bias"), &[width], &[]);
            }
        }
        add(format!("{BODY}ln_f.weight"), &[width], &[]);
        add(format!("{BODY}ln_f.bias"), &[width], &[]);
        if !self.tied {
            add(HEAD.into(), &[self.vocab_size, width], &[&[], &[Fsdp]]);
        }
        all
    }

    /// As in transformers: what adds to the residual stream starts smaller in a deeper model.
    pub(super) fn distribution(&self, parameter: &Parameter) -> Init {
        match &parameter.name {
            name if name.ends_with("bias") => Init::Constant(0.0),
            _ if parameter.dims.len() == 1 => Init::Constant(1.0),
            name if name.ends_with("c_proj.weight") => {
                Init::Normal(self.deviation / (2.0 * self.layers as f64).sqrt())
            }
            _ => Init::Normal(self.deviation),
        }
    }
}
