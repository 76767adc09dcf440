//! Multi-head attention over packed rows.

use super::Scope;
use crate::array::DType;
use crate::graph::Tensor;

/// The score of a hidden key. It is finite, so that a query which sees no key at all, as padding
/// may, gets an average and not a NaN.
const HIDDEN: f64 = -1e30;

/// Four pieces do five eighths of the work. More would save little, and take longer to compile.
const CAUSAL_PIECES: usize = 4;

/// A TPU pads an array's last axis to a multiple of this.
const TILE: usize = 128;

/// What queries attend to. Both are `[rows, length, heads, head width]`.
#[derive(Clone, Copy)]
pub(crate) struct KeysAndValues<'g> {
    pub keys: Tensor<'g>,
    pub values: Tensor<'g>,
}

/// Keys and then values, as decoding keeps them: `[rows, heads, length, head width]`. In that
/// order a product reads them in place, where it would otherwise transpose them for every token.
#[derive(Clone, Copy)]
pub(crate) struct Cached<'g>(pub [Tensor<'g>; 2]);

impl<'g> Cached<'g> {
    /// Puts one token's keys and values at `place` in the two tensors of `cache`.
    pub(crate) fn write(
        cache: &mut [Tensor<'g>],
        place: Tensor<'g>,
        new: KeysAndValues<'g>,
    ) -> Self {
        cache[0] = cache[0].with_index(2, place, new.keys.squeeze(1));
        cache[1] = cache[1].with_index(2, place, new.values.squeeze(1));
        Self([cache[0], cache[1]])
    }
}

impl<'g> From<KeysAndValues<'g>> for Cached<'g> {
    fn from(KeysAndValues { keys, values }: KeysAndValues<'g>) -> Self {
        Self([keys, values].map(|part| part.transpose(&[0, 2, 1, 3])))
    }
}

/// Keys and values in either order of axes.
pub(crate) trait Attended<'g> {
    /// A letter for each axis.
    const AXES: &'static str;

    fn parts(self) -> [Tensor<'g>; 2];
}

impl<'g> Attended<'g> for KeysAndValues<'g> {
    const AXES: &'static str = "bkhd";

    fn parts(self) -> [Tensor<'g>; 2] {
        [self.keys, self.values]
    }
}

impl<'g> Attended<'g> for Cached<'g> {
    const AXES: &'static str = "bhkd";

    fn parts(self) -> [Tensor<'g>; 2] {
        self.0
    }
}

/// Whether each query is in the same example as each key: `[rows, queries, keys]`, from the
/// segment ids of both.
pub(crate) fn same_segment<'g>(queries: Tensor<'g>, keys: Tensor<'g>) -> Tensor<'g> {
    queries.unsqueeze(2).equal(keys.unsqueeze(1))
}

/// Narrows a `[rows, queries, keys]` mask so that no query sees a later key.
pub(crate) fn causal(mask: Tensor) -> Tensor {
    let (graph, dims) = (mask.graph(), mask.dims());
    mask & graph.iota(&dims, 2).less_or_equal(graph.iota(&dims, 1))
}

/// Averages the values by the softmax of unscaled scores, with dropout on the weights.
///
/// `queries` and the result are `[rows, queries, heads, head width]`, `bias` is `f32`
/// `[heads, queries, keys]`, and `mask` is `[rows, queries, keys]`.
pub(crate) fn attend<'g, M: Attended<'g>>(
    scope: &Scope<'g>,
    queries: Tensor<'g>,
    memory: M,
    bias: Option<Tensor<'g>>,
    mask: Tensor<'g>,
) -> Tensor<'g> {
    let (dtype, [keys, values]) = (queries.dtype(), memory.parts());
    let scores = queries.einsum(&format!("bqhd,{}->bhqk", M::AXES), keys).cast(DType::F32);
    let scores = mask.unsqueeze(1).select(bias.map_or(scores, |bias| scores + bias), HIDDEN);
    let weights = exp_as(dtype, scores - scores.max(3).stop_gradient().unsqueeze(3));
    // Dividing the small result, and not the weights, saves a pass over them in each direction.
    let scale = (weights.cast(DType::F32).sum(&[3]) * scope.keep_rate()).unsqueeze(3);
    let weights = scope.drop_unscaled("weights", weights);
    let total = weights.einsum(&format!("bhqk,{}->bhqd", M::AXES), values);
    (total.cast(DType::F32) / scale).cast(dtype).transpose(&[0, 2, 1, 3])
}

/// [`attend`] under a [`causal`] mask, without most of the work that the mask would throw away.
///
/// The queries go in up to [`CAUSAL_PIECES`] pieces, and each gets the keys only up to its own end.
pub(crate) fn attend_causally<'g>(
    scope: &Scope<'g>,
    queries: Tensor<'g>,
    KeysAndValues { keys, values }: KeysAndValues<'g>,
    mask: Tensor<'g>,
) -> Tensor<'g> {
    let length = queries.dim(1);
    let size = length.div_ceil(CAUSAL_PIECES).next_multiple_of(TILE);
    let piece = |start: usize| {
        let end = length.min(start + size);
        let [keys, values] = [keys, values].map(|part| part.slice(1, 0..end));
        let (queries, mask) = (queries.slice(1, start..end), mask.slice(1, start..end));
        let memory = KeysAndValues { keys, values };
        attend(&scope.at(start), queries, memory, None, mask.slice(2, 0..end))
    };
    Tensor::concatenate(&Vec::from_iter((0..length).step_by(size).map(piece)), 1)
}

/// `x.exp()`, rounded to `dtype`. The gradient uses the rounded result too, so that this is what is
/// kept for it: attention's weights are the largest activations by far.
fn exp_as(dtype: DType, x: Tensor) -> Tensor {
    let result = x.exp().cast(dtype);
    x.graph().custom_gradient(result, &[x], |gradient| vec![(gradient * result).cast(x.dtype())])
}
