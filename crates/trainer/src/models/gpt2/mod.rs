//! GPT-2: a decoder of pre-norm blocks with learned positions, over packed rows.

mod config;

use tpuft_pipeline::{Error, Result};

pub(super) use self::config::Gpt2;
use self::config::{BODY, HEAD};
use super::{Decoding, Feature, Features, Lengths, Memory, Model, Pass, Prompt, Recipe, TextModel};
use crate::array::{DType, Shape};
use crate::graph::Tensor;
use crate::mesh::{Axis, Sharding};
use crate::nn::{
    Cached, Init, KeysAndValues, Loss, Orientation, Parameter, Remat, Scope, attend,
    attend_causally, causal, cross_entropy_by_table, dense, embed, layer_norm, same_segment,
};
use crate::optim::Optimizer;

const INPUTS: &str = "decoder_input_tokens";
const POSITIONS: &str = "decoder_positions";
const SEGMENTS: &str = "decoder_segment_ids";
const TARGETS: &str = "decoder_target_tokens";
const LOSS_WEIGHTS: &str = "decoder_loss_weights";

impl Model for Gpt2 {
    fn parameters(&self) -> Vec<Parameter> {
        self.declare()
    }

    fn init(&self, parameter: &Parameter) -> Init {
        self.distribution(parameter)
    }

    fn aliases(&self, name: &str) -> Vec<String> {
        let bare = name.strip_prefix(BODY);
        let head = (self.tied && bare == Some("wte.weight")).then_some(HEAD);
        bare.into_iter().chain(head).map(String::from).collect()
    }

    /// Older files hold each layer's causal mask.
    fn is_redundant(&self, name: &str) -> bool {
        name == HEAD || name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")
    }

    fn adaptable(&self, name: &str) -> Option<Orientation> {
        (name.contains(".c_") && name.ends_with(".weight")).then_some(Orientation::InOut)
    }

    fn features(&self, Lengths { inputs, targets }: Lengths) -> Result<Vec<Feature>> {
        if inputs.is_some() {
            return Err(Error::usage("GPT-2 has no encoder, and these rows have inputs for one")
                .with_hint("use --task lm for text, or --task completion for pairs"));
        }
        if targets > self.positions {
            let most = self.positions;
            return Err(Error::usage(format!(
                "rows of {targets} tokens are longer than this model's {most} positions"
            ))
            .with_hint(format!("pass --targets-length {most}, or less")));
        }
        let names = [INPUTS, POSITIONS, SEGMENTS, TARGETS, LOSS_WEIGHTS];
        Ok(names.map(|name| Feature::ids(name, targets)).into())
    }

    fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// At 1,024 tokens attention's weights are most of the activations, so whole layers run again.
    /// As a loop they compile once, however many there are.
    fn recipe(&self) -> Recipe {
        Recipe { remat: Remat::Loop, ..Recipe::new(Optimizer::AdamW) }
    }

    fn longest_prediction(&self, _: Lengths) -> Result<usize> {
        Err(Error::usage("a language model is scored by its perplexity, and has no predictions")
            .with_hint("to see what it writes, run `tpuft generate`"))
    }

    fn text(&self) -> Option<&dyn TextModel> {
        Some(self)
    }

    fn read<'g>(&'g self, scope: &Scope<'g>, batch: &Features<'g>) -> Box<dyn Pass<'g> + 'g> {
        let body = scope.at("transformer");
        let mask = causal(same_segment(batch[SEGMENTS], batch[SEGMENTS]));
        let x = self.embed(&body, batch[INPUTS], batch[POSITIONS]);
        let x = body.at("h").layers(self.layers, x, |block, x| {
            self.block(block, x, |scope, queries, own| attend_causally(scope, queries, own, mask))
        });
        Box::new(Read { head: self.head(scope, x), batch: batch.clone() })
    }
}

impl Gpt2 {
    fn embed<'g>(&self, body: &Scope<'g>, tokens: Tensor<'g>, positions: Tensor<'g>) -> Tensor<'g> {
        body.dropout("embedded", embed(&body.at("wte"), tokens) + embed(&body.at("wpe"), positions))
    }

    /// `look_back` attends, given this input's queries, keys and values.
    fn block<'g>(
        &self,
        scope: &Scope<'g>,
        x: Tensor<'g>,
        look_back: impl FnOnce(&Scope<'g>, Tensor<'g>, KeysAndValues<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let norm = |name, x| layer_norm(&scope.at(name), x, self.epsilon);
        let (attention, [rows, length, width]) = (scope.at("attn"), x.sizes());
        let linear = |name, x| {
            let y = dense(&scope.at(name), Orientation::InOut, by_token(x));
            y.reshape(&[rows, length, y.dim(1)])
        };

        let joined = linear("attn.c_attn", norm("ln_1", x));
        let [queries, keys, values] = [0, 1, 2].map(|part| {
            let part = joined.slice(2, part * width..(part + 1) * width);
            part.reshape(&[rows, length, self.heads, width / self.heads])
        });
        let h = look_back(&attention, queries * self.score_scale, KeysAndValues { keys, values });
        let x = x + attention.dropout("output", linear("attn.c_proj", h.reshape(&x.dims())));

        scope.feed_forward(x, |x| {
            let h = self.activation.apply(linear("mlp.c_fc", norm("ln_2", x)));
            x + scope.dropout("output", linear("mlp.c_proj", h))
        })
    }

    /// `x` is the last block's output.
    fn head<'g>(&self, root: &Scope<'g>, x: Tensor<'g>) -> Head<'g> {
        Head {
            x: layer_norm(&root.at("transformer.ln_f"), x, self.epsilon),
            table: root.at(if self.tied { "transformer.wte" } else { "lm_head" }).weight(),
        }
    }
}

/// Merges the axes of rows and positions. The CPU plugin transposes an operand of a weight's
/// gradient unless both are matrices.
fn by_token(x: Tensor) -> Tensor {
    x.reshape(&[&[x.dim(0) * x.dim(1)], &x.dims()[2..]].concat())
}

/// The two factors of the logits.
struct Head<'g> {
    x: Tensor<'g>,
    table: Tensor<'g>,
}

impl<'g> Head<'g> {
    fn logits(&self) -> Tensor<'g> {
        self.x.einsum_as(DType::F32, "bld,vd->blv", self.table.cast(self.x.dtype()))
    }
}

struct Read<'g> {
    head: Head<'g>,
    batch: Features<'g>,
}

impl<'g> Pass<'g> for Read<'g> {
    #[cfg(test)]
    fn logits(&self) -> Tensor<'g> {
        self.head.logits()
    }

    /// The vocabulary cannot be split, so the devices along `model` share out the tokens too.
    fn loss(&self, z_loss: f64) -> Loss<'g> {
        let [x, targets, weights] = [self.head.x, self.batch[TARGETS], self.batch[LOSS_WEIGHTS]]
            .map(|x| by_token(x).shard(Sharding::new(&[&Axis::ALL])));
        cross_entropy_by_table(x, self.head.table, targets, weights, z_loss)
    }

    fn greedy(&self, _: Decoding) -> Tensor<'g> {
        unreachable!("`longest_prediction` refuses")
    }
}

/// The cache holds the padded context and then the new tokens, so that every sequence writes to
/// the same place. What is fixed is each context's length, and that place.
impl TextModel for Gpt2 {
    fn prompt(&self, mut ids: Vec<u32>, end_id: u32) -> Prompt {
        Prompt { first: ids.pop().unwrap_or(end_id), context: ids }
    }

    fn continues(&self) -> bool {
        true
    }

    fn positions(&self) -> Option<usize> {
        Some(self.positions)
    }

    fn begin<'g>(
        &self,
        scope: &Scope<'g>,
        tokens: Tensor<'g>,
        segments: Tensor<'g>,
        copies: usize,
        length: usize,
    ) -> Memory<'g> {
        let (graph, body, [rows, context]) =
            (tokens.graph(), scope.at("transformer"), tokens.sizes());
        let repeat = |x: Tensor<'g>| {
            let rest = &x.dims()[1..];
            x.spread(&[1], &[&[rows, copies], rest].concat())
                .reshape(&[&[rows * copies], rest].concat())
        };
        let room = [rows, self.heads, length, self.width / self.heads];
        let room = graph.zeros(&Shape::new(scope.dtype(), &room));
        let mask = causal(same_segment(segments, segments));

        let mut cache = Vec::new();
        let mut x = self.embed(&body, tokens, graph.iota(&[rows, context], 1) * segments);
        for layer in 0..self.layers {
            x = self.block(&body.at("h").at(layer), x, |scope, queries, own| {
                let Cached(parts) = own.into();
                cache.extend(parts.map(|part| repeat(Tensor::concatenate(&[part, room], 2))));
                attend_causally(scope, queries, own, mask)
            });
        }
        let lengths = repeat(segments.sum(&[1]));
        let start = graph.zeros(&lengths.shape()) + context as f64;
        Memory { fixed: vec![lengths, start], cache }
    }

    fn step<'g>(
        &self,
        scope: &Scope<'g>,
        Memory { fixed, cache }: &mut Memory<'g>,
        tokens: Tensor<'g>,
        index: Tensor<'g>,
    ) -> Tensor<'g> {
        let (body, lengths, start) =
            (scope.at("transformer"), fixed[0].unsqueeze(1), fixed[1].max(0));
        let place = tokens.graph().iota(&[1, 1, cache[0].dim(2)], 2);
        let is_new = start.less_or_equal(place) & place.less_or_equal(start + index);
        let mask = place.less(lengths.unsqueeze(2)) | is_new;

        let mut x = self.embed(&body, tokens.unsqueeze(1), lengths + index);
        for (layer, cache) in cache.chunks_mut(2).enumerate() {
            x = self.block(&body.at("h").at(layer), x, |scope, queries, own| {
                attend(scope, queries, Cached::write(cache, start + index, own), None, mask)
            });
        }
        self.head(scope, x).logits().squeeze(1)
    }
}
