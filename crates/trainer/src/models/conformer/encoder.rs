//! The encoder: two strided convolutions, and then Conformer blocks (Gulati et al., 2020).
//!
//! Only convolutions and attention look at other frames. The first read zeros in the padding, as
//! they do past the edge, and the second hides it, so padding never reaches a real frame.

use super::EPSILON;
use super::config::Sizes;
use crate::array::DType;
use crate::graph::Tensor;
use crate::nn::{KeysAndValues, Scope, attend, layer_norm, linear};

/// Each of the two convolutions halves both time and frequency.
const STRIDE: usize = 2;

/// What the subsampling makes of so many frames, or bins.
pub(super) fn subsampled(count: usize) -> usize {
    count.div_ceil(STRIDE * STRIDE)
}

/// A row of frames for each clip.
#[derive(Clone, Copy)]
pub(super) struct Clips<'g> {
    /// `[rows, frames, ...]`.
    pub frames: Tensor<'g>,
    /// How many of each row's frames are real.
    pub lengths: Tensor<'g>,
}

impl<'g> Clips<'g> {
    /// `[rows, frames]`.
    fn is_real(self) -> Tensor<'g> {
        self.frames.graph().iota(&self.frames.dims()[..2], 1).less(self.lengths.unsqueeze(1))
    }

    fn convolve(self, scope: &Scope<'g>, stride: usize) -> Self {
        let (dims, dtype) = (self.frames.dims(), self.frames.dtype());
        let is_real = self.is_real().spread(&Vec::from_iter(2..dims.len()), &dims);
        Self {
            frames: is_real.select(self.frames, 0).convolve(scope.weight().cast(dtype), stride),
            lengths: (self.lengths + (stride - 1) as f64) / stride as f64,
        }
    }
}

/// From normalised `[rows, frames, bins]` to `[rows, frames / 4, width]`.
pub(super) fn encode<'g>(sizes: Sizes, root: &Scope<'g>, clips: Clips<'g>) -> Clips<'g> {
    let clips = subsample(&root.at("subsampling"), clips);
    let (is_real, waves) = (clips.is_real(), Waves::along(clips.frames));
    let frames = root.at("encoder").layers(sizes.layers, clips.frames, |block, x| {
        let x = feed_forward(&block.at("first_feed_forward"), x);
        let x = self_attention(&block.at("attention"), x, sizes.heads, is_real, waves);
        let x = convolution(&block.at("convolution"), Clips { frames: x, ..clips });
        let x = feed_forward(&block.at("second_feed_forward"), x);
        layer_norm(&block.at("norm"), x, EPSILON)
    });
    Clips { frames, ..clips }
}

/// Attention with the relative positions of Transformer-XL.
///
/// The sinusoids of a distance are a rotation of those of the key's position. So the query is
/// rotated, and one product gives both terms of the score, with no `[queries, distances]` array
/// to shift into place.
fn self_attention<'g>(
    scope: &Scope<'g>,
    x: Tensor<'g>,
    heads: usize,
    is_real: Tensor<'g>,
    waves: Waves<'g>,
) -> Tensor<'g> {
    let ([rows, frames, width], dtype) = (x.sizes(), x.dtype());
    let h = layer_norm(&scope.at("norm"), x, EPSILON);
    let [queries, keys, values] = ["query", "key", "value"]
        .map(|name| linear(&scope.at(name), h).reshape(&[rows, frames, heads, width / heads]));
    let scale = ((width / heads) as f64).sqrt().recip();
    let [by_content, by_position] = ["content_bias", "position_bias"]
        .map(|bias| ((queries.cast(DType::F32) + scope.parameter(bias)) * scale).cast(dtype));
    let projection = scope.at("position").weight().reshape(&[heads, width / heads, width]);
    let by_position = by_position.einsum("bqhd,hdw->bqhw", projection.cast(dtype));

    let queries = Tensor::concatenate(&[by_content, waves.rotate(by_position)], 3);
    let positions = waves.keys().cast(dtype).broadcast_to(&by_position.dims());
    let keys = Tensor::concatenate(&[keys, positions], 3);
    let h = attend(scope, queries, KeysAndValues { keys, values }, None, is_real.unsqueeze(1));
    x + scope.dropout("output", linear(&scope.at("output"), h.reshape(&x.dims())))
}

/// The sine and cosine of each frame's position at each frequency: `[frames, 1, width / 2]`.
#[derive(Clone, Copy)]
struct Waves<'g> {
    sin: Tensor<'g>,
    cos: Tensor<'g>,
}

impl<'g> Waves<'g> {
    fn along(x: Tensor<'g>) -> Self {
        let (graph, [_, frames, width]) = (x.graph(), x.sizes());
        let frequency = |index: usize| 1e4_f64.powf(-2.0 * index as f64 / width as f64) as f32;
        let frequencies = graph.vector((0..width / 2).map(frequency).collect());
        let angles = graph.iota(&[frames, 1, 1], 0).cast(DType::F32) * frequencies;
        // Without the barrier they would be fused in, and so computed again for each row and head.
        let waves = graph.barrier(&[angles.sin(), angles.cos()]);
        Self { sin: waves[0], cos: waves[1] }
    }

    /// Turns weights for the sines and then the cosines of `query - key` into weights for
    /// [`Self::keys`].
    fn rotate(self, weights: Tensor<'g>) -> Tensor<'g> {
        let [of_sin, of_cos] = split(weights.cast(DType::F32));
        let parts = [of_cos * self.sin - of_sin * self.cos, of_sin * self.sin + of_cos * self.cos];
        Tensor::concatenate(&parts, 3).cast(weights.dtype())
    }

    fn keys(self) -> Tensor<'g> {
        Tensor::concatenate(&[self.sin, self.cos], 2)
    }
}

fn subsample<'g>(scope: &Scope<'g>, clips: Clips<'g>) -> Clips<'g> {
    let image = Clips { frames: clips.frames.cast(scope.dtype()).unsqueeze(3), ..clips };
    let Clips { frames, lengths } = (0..2).map(|i| scope.at(i)).fold(image, |clips, stage| {
        let Clips { frames, lengths } = clips.convolve(&stage.at("filters"), STRIDE);
        let frames = frames + stage.at("filters").parameter("bias").cast(frames.dtype());
        Clips { frames: swish(layer_norm(&stage.at("norm"), frames, EPSILON)), lengths }
    });
    let [rows, count, bins, channels] = frames.sizes();
    let frames = linear(&scope.at("output"), frames.reshape(&[rows, count, bins * channels]));
    Clips { frames: scope.dropout("output", frames), lengths }
}

/// Each block has two, which add half a step each.
fn feed_forward<'g>(scope: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
    scope.feed_forward(x, |x| {
        let h = swish(linear(&scope.at("input"), layer_norm(&scope.at("norm"), x, EPSILON)));
        let h = linear(&scope.at("output"), scope.dropout("hidden", h));
        x + scope.dropout("output", h) * 0.5
    })
}

/// The paper has batch norm after the filters. With layer norm, no clip depends on another.
fn convolution<'g>(scope: &Scope<'g>, clips: Clips<'g>) -> Tensor<'g> {
    let h = layer_norm(&scope.at("norm"), clips.frames, EPSILON);
    let [value, gate] = split(linear(&scope.at("input"), h));
    let h = Clips { frames: gated(value, gate), ..clips }.convolve(&scope.at("filters"), 1).frames;
    let h = swish(layer_norm(&scope.at("filters_norm"), h, EPSILON));
    clips.frames + scope.dropout("output", linear(&scope.at("output"), h))
}

fn gated<'g>(value: Tensor<'g>, gate: Tensor<'g>) -> Tensor<'g> {
    (value.cast(DType::F32) * gate.cast(DType::F32).sigmoid()).cast(value.dtype())
}

fn swish(x: Tensor) -> Tensor {
    gated(x, x)
}

/// Cuts the last axis into equal parts.
pub(super) fn split<const PARTS: usize>(x: Tensor<'_>) -> [Tensor<'_>; PARTS] {
    let last = x.rank() - 1;
    let size = x.dim(last) / PARTS;
    std::array::from_fn(|part| x.slice(last, part * size..(part + 1) * size))
}
