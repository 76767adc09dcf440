//! Dense layers, norms, embeddings and activations.

use super::Scope;
use crate::array::DType;
use crate::graph::Tensor;

/// Multiplies `[rows, length, in]` by a weight stored as `[out, in]`, with no bias.
pub(crate) fn linear<'g>(scope: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
    x.einsum("bli,oi->blo", scope.weight().cast(x.dtype()))
}

/// Scales the last axis to unit root mean square, and then by a weight.
pub(crate) fn rms_norm<'g>(scope: &Scope<'g>, x: Tensor<'g>, epsilon: f64) -> Tensor<'g> {
    let (wide, last) = (x.cast(DType::F32), x.rank() - 1);
    let scale = (wide.square().mean(last) + epsilon).rsqrt().unsqueeze(last);
    (wide * scale * scope.weight()).cast(x.dtype())
}

/// Looks tokens up in a `[vocabulary, width]` weight.
pub(crate) fn embed<'g>(scope: &Scope<'g>, tokens: Tensor<'g>) -> Tensor<'g> {
    // Cast after the lookup, so that the gradient of a common token is summed in f32.
    scope.weight().gather(tokens).cast(scope.dtype())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activation {
    Relu,
    /// GELU by its tanh approximation, which Hugging Face calls `gelu_new`.
    GeluTanh,
}

impl Activation {
    pub(crate) fn apply(self, x: Tensor) -> Tensor {
        match self {
            Self::Relu => x.maximum(0),
            Self::GeluTanh => {
                let wide = x.cast(DType::F32);
                let inner =
                    wide * (wide.square() * 0.044715 + 1) * std::f64::consts::FRAC_2_PI.sqrt();
                (wide * 0.5 * (inner.tanh() + 1)).cast(x.dtype())
            }
        }
    }
}
