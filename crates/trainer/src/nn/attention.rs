//! Multi-head attention over packed rows.

use super::Scope;
use crate::array::DType;
use crate::graph::Tensor;

/// The score of a hidden key. It is finite, so that a query which sees no key at all, as padding
/// may, gets an average and not a NaN.
const HIDDEN: f64 = -1e30;

/// What queries attend to. Both are `[rows, length, heads, head width]`.
#[derive(Clone, Copy)]
pub(crate) struct KeysAndValues<'g> {
    pub keys: Tensor<'g>,
    pub values: Tensor<'g>,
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
pub(crate) fn attend<'g>(
    scope: &Scope<'g>,
    queries: Tensor<'g>,
    memory: KeysAndValues<'g>,
    bias: Option<Tensor<'g>>,
    mask: Tensor<'g>,
) -> Tensor<'g> {
    let dtype = queries.dtype();
    let scores = queries.einsum("bqhd,bkhd->bhqk", memory.keys).cast(DType::F32);
    let scores = mask.unsqueeze(1).select(bias.map_or(scores, |bias| scores + bias), HIDDEN);
    let weights = exp_as(dtype, scores - scores.max(3).stop_gradient().unsqueeze(3));
    // Dividing the small result, and not the weights, saves a pass over them in each direction.
    let scale = (weights.cast(DType::F32).sum(&[3]) * scope.keep_rate()).unsqueeze(3);
    let weights = scope.drop_unscaled("weights", weights);
    let total = weights.einsum("bhqk,bkhd->bhqd", memory.values);
    (total.cast(DType::F32) / scale).cast(dtype).transpose(&[0, 2, 1, 3])
}

/// `x.exp()`, rounded to `dtype`. The gradient uses the rounded result too, so that this is what is
/// kept for it: attention's weights are the largest activations by far.
fn exp_as(dtype: DType, x: Tensor) -> Tensor {
    let result = x.exp().cast(dtype);
    x.graph().custom_gradient(result, &[x], |gradient| vec![(gradient * result).cast(x.dtype())])
}
