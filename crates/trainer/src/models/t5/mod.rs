//! T5: an encoder and a decoder of pre-norm blocks, over packed rows.

mod config;
mod decode;
mod position;

use tpuft_pipeline::{Error, Result};

pub(super) use self::config::T5;
use self::position::Reach;
use super::{Decoding, Feature, Features, Lengths, Model, Pass, Recipe, TextModel, text};
use crate::array::{DType, Shape};
use crate::graph::Tensor;
use crate::nn::{
    Attended, Init, KeysAndValues, Loss, Orientation, Parameter, Scope, attend, causal,
    cross_entropy, embed, linear, rms_norm, same_segment,
};
use crate::optim::Optimizer;

const INPUTS: &str = "encoder_input_tokens";
const INPUT_SEGMENTS: &str = "encoder_segment_ids";
const TARGETS: &str = "decoder_target_tokens";
const TARGET_SEGMENTS: &str = "decoder_segment_ids";
const LOSS_WEIGHTS: &str = "decoder_loss_weights";

impl Model for T5 {
    fn parameters(&self) -> Vec<Parameter> {
        self.declare()
    }

    fn init(&self, parameter: &Parameter) -> Init {
        self.distribution(parameter)
    }

    fn aliases(&self, name: &str) -> Vec<String> {
        let aliases = if name == config::EMBEDDING { config::EMBEDDING_ALIASES } else { &[] };
        aliases.iter().map(|&alias| alias.into()).collect()
    }

    fn adaptable(&self, name: &str) -> Option<Orientation> {
        let layer = name.rsplit('.').nth(1)?;
        let is_dense = ["q", "k", "v", "o", "wi", "wi_0", "wi_1", "wo"].contains(&layer);
        is_dense.then_some(Orientation::OutIn)
    }

    fn is_redundant(&self, name: &str) -> bool {
        config::EMBEDDING_ALIASES.contains(&name)
            || name == config::HEAD
            || name.ends_with("EncDecAttention.relative_attention_bias.weight")
    }

    fn features(&self, lengths: Lengths) -> Result<Vec<Feature>> {
        let inputs = lengths.inputs.ok_or_else(|| {
            Error::usage("T5 needs rows with inputs and targets, and these have targets alone")
                .with_hint("to train T5 on plain text, use --task span-corruption or prefix-lm")
        })?;
        let encoder = [INPUTS, INPUT_SEGMENTS].map(|name| Feature::ids(name, inputs));
        let decoder = [TARGETS, TARGET_SEGMENTS, LOSS_WEIGHTS]
            .map(|name| Feature::ids(name, lengths.targets));
        Ok([&encoder[..], &decoder].concat())
    }

    fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    fn recipe(&self) -> Recipe {
        Recipe { dropout: 0.1, z_loss: 1e-4, ..Recipe::new(Optimizer::Adafactor) }
    }

    fn text(&self) -> Option<&dyn TextModel> {
        Some(self)
    }

    fn read<'g>(&'g self, scope: &Scope<'g>, batch: &Features<'g>) -> Box<dyn Pass<'g> + 'g> {
        let encoded = self.encode(scope, batch[INPUTS], batch[INPUT_SEGMENTS]);
        Box::new(Encoded { model: self, scope: scope.clone(), batch: batch.clone(), encoded })
    }
}

impl T5 {
    fn encode<'g>(&self, root: &Scope<'g>, tokens: Tensor<'g>, segments: Tensor<'g>) -> Tensor<'g> {
        let stack = root.at("encoder");
        let zero = tokens.graph().scalar(DType::I32, 0.0);
        let bias = self.position_bias(&stack, Reach::BothWays, zero, [tokens.dim(1); 2]);
        let mask = same_segment(segments, segments);

        let x = stack.dropout("embedded", embed(&root.at("shared"), tokens));
        let x = stack.at("block").layers(self.encoder_layers, x, |block, x| {
            let x = self.self_attention(&block.at("layer.0"), x, bias, mask, |own| own);
            self.feed_forward(&block.at("layer.1"), x)
        });
        self.finish(&stack, x)
    }

    /// `remember` turns this input's keys and values into those to attend to. While decoding, it
    /// adds them to the cache.
    fn self_attention<'g, M: Attended<'g>>(
        &self,
        scope: &Scope<'g>,
        x: Tensor<'g>,
        bias: Tensor<'g>,
        mask: Tensor<'g>,
        remember: impl FnOnce(KeysAndValues<'g>) -> M,
    ) -> Tensor<'g> {
        let attention = scope.at("SelfAttention");
        let h = rms_norm(&scope.at("layer_norm"), x, self.epsilon);
        let memory = remember(self.keys_and_values(&attention, h));
        x + scope.dropout("output", self.attention(&attention, h, memory, Some(bias), mask))
    }

    fn cross_attention<'g>(
        &self,
        scope: &Scope<'g>,
        x: Tensor<'g>,
        memory: impl Attended<'g>,
        mask: Tensor<'g>,
    ) -> Tensor<'g> {
        let h = rms_norm(&scope.at("layer_norm"), x, self.epsilon);
        let h = self.attention(&scope.at("EncDecAttention"), h, memory, None, mask);
        x + scope.dropout("output", h)
    }

    fn feed_forward<'g>(&self, scope: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let dense = scope.at("DenseReluDense");
        scope.feed_forward(x, |x| {
            let h = rms_norm(&scope.at("layer_norm"), x, self.epsilon);
            let h = if self.gated {
                self.activation.apply(linear(&dense.at("wi_0"), h)) * linear(&dense.at("wi_1"), h)
            } else {
                self.activation.apply(linear(&dense.at("wi"), h))
            };
            x + scope.dropout("output", linear(&dense.at("wo"), scope.dropout("hidden", h)))
        })
    }

    fn attention<'g>(
        &self,
        scope: &Scope<'g>,
        x: Tensor<'g>,
        memory: impl Attended<'g>,
        bias: Option<Tensor<'g>>,
        mask: Tensor<'g>,
    ) -> Tensor<'g> {
        let h = attend(scope, self.per_head(&scope.at("q"), x), memory, bias, mask);
        linear(&scope.at("o"), h.reshape(&[x.dim(0), x.dim(1), self.heads * self.d_kv]))
    }

    fn keys_and_values<'g>(&self, scope: &Scope<'g>, x: Tensor<'g>) -> KeysAndValues<'g> {
        let [keys, values] = ["k", "v"].map(|name| self.per_head(&scope.at(name), x));
        KeysAndValues { keys, values }
    }

    /// The keys and values that a decoder block's cross-attention reads.
    fn memory<'g>(&self, block: &Scope<'g>, encoded: Tensor<'g>) -> KeysAndValues<'g> {
        self.keys_and_values(&block.at("layer.1.EncDecAttention"), encoded)
    }

    fn per_head<'g>(&self, scope: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
        linear(scope, x).reshape(&[x.dim(0), x.dim(1), self.heads, self.d_kv])
    }

    fn finish<'g>(&self, stack: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
        stack.dropout("output", rms_norm(&stack.at("final_layer_norm"), x, self.epsilon))
    }

    /// From the last decoder block's output to `f32` logits.
    fn head<'g>(&self, root: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let x = self.finish(&root.at("decoder"), x);
        let table = root.at(if self.tied { "shared" } else { "lm_head" }).weight();
        let logits = x.einsum_as(DType::F32, "bld,vd->blv", table.cast(x.dtype()));
        if self.scaled { logits * (self.d_model as f64).sqrt().recip() } else { logits }
    }
}

/// A batch whose inputs have been through the encoder.
struct Encoded<'g> {
    model: &'g T5,
    scope: Scope<'g>,
    batch: Features<'g>,
    encoded: Tensor<'g>,
}

impl<'g> Encoded<'g> {
    /// The token before each target, or the start id where an example begins.
    fn decoder_inputs(&self) -> Tensor<'g> {
        let shifted = |x: Tensor<'g>| {
            let first = x.graph().zeros(&Shape::new(DType::I32, &[x.dim(0), 1]));
            Tensor::concatenate(&[first, x], 1).slice(1, 0..x.dim(1))
        };
        let segments = self.batch[TARGET_SEGMENTS];
        segments.equal(shifted(segments)).select(shifted(self.batch[TARGETS]), self.model.start_id)
    }

    fn target_logits(&self) -> Tensor<'g> {
        let (model, stack) = (self.model, self.scope.at("decoder"));
        let segments = self.batch[TARGET_SEGMENTS];
        let zero = segments.graph().scalar(DType::I32, 0.0);
        let bias = model.position_bias(&stack, Reach::Backward, zero, [segments.dim(1); 2]);
        let own_mask = causal(same_segment(segments, segments));
        let cross_mask = same_segment(segments, self.batch[INPUT_SEGMENTS]);

        let x = stack.dropout("embedded", embed(&self.scope.at("shared"), self.decoder_inputs()));
        let x = stack.at("block").layers(model.decoder_layers, x, |block, x| {
            let x = model.self_attention(&block.at("layer.0"), x, bias, own_mask, |own| own);
            let memory = model.memory(block, self.encoded);
            let x = model.cross_attention(&block.at("layer.1"), x, memory, cross_mask);
            model.feed_forward(&block.at("layer.2"), x)
        });
        model.head(&self.scope, x)
    }
}

impl<'g> Pass<'g> for Encoded<'g> {
    #[cfg(test)]
    fn logits(&self) -> Tensor<'g> {
        self.target_logits()
    }

    fn loss(&self, z_loss: f64) -> Loss<'g> {
        cross_entropy(self.target_logits(), self.batch[TARGETS], self.batch[LOSS_WEIGHTS], z_loss)
    }

    /// The inputs stay packed, and a row has a sequence for each of its examples.
    fn greedy(&self, decoding @ Decoding { slots, length, .. }: Decoding) -> Tensor<'g> {
        let (model, rows) = (self.model, self.encoded.dim(0));
        let segments = self.encoded.graph().iota(&[rows, slots], 1) + 1;
        let mask = same_segment(segments, self.batch[INPUT_SEGMENTS]);
        let memory = model.remember(&self.scope, self.encoded, mask, length);
        let occupied = segments.less_or_equal(self.batch[TARGET_SEGMENTS].max(1).unsqueeze(1));
        let start = (occupied.reshape(&[rows * slots]), model.start_id);
        text::greedy(model, &self.scope, memory, start, decoding).reshape(&[rows, slots, length])
    }
}
