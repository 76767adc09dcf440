//! Dense layers, norms, embeddings and activations.

use super::Scope;
use crate::array::DType;
use crate::graph::Tensor;

/// The names of a dense layer's low-rank adapters, `[rank, in]` and `[out, rank]`, as in PEFT.
pub(crate) const ADAPTERS: [&str; 2] = ["lora_A.weight", "lora_B.weight"];

/// How a dense layer's weight is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Orientation {
    OutIn,
    InOut,
}

/// A [`dense`] layer whose weight is `[out, in]`, as most are.
pub(crate) fn linear<'g>(scope: &Scope<'g>, x: Tensor<'g>) -> Tensor<'g> {
    dense(scope, Orientation::OutIn, x)
}

/// Multiplies the last axis by `weight`, and adds the `bias` and the adapters that are declared.
pub(crate) fn dense<'g>(scope: &Scope<'g>, way: Orientation, x: Tensor<'g>) -> Tensor<'g> {
    let times = |x: Tensor<'g>, way, weight: Tensor<'g>| {
        let (outer, own) =
            (&"abcde"[..x.rank() - 1], if way == Orientation::OutIn { "oi" } else { "io" });
        x.einsum(&format!("{outer}i,{own}->{outer}o"), weight.cast(x.dtype()))
    };
    let mut y = times(x, way, scope.weight());
    if let [Some(a), Some(b)] = ADAPTERS.map(|name| scope.optional(name)) {
        y = y + times(times(x, Orientation::OutIn, a), Orientation::OutIn, b);
    }
    scope.optional("bias").map_or(y, |bias| y + bias.cast(y.dtype()))
}

/// Gives the last axis a mean of 0 and a variance of 1, and then applies `weight` and `bias`.
pub(crate) fn layer_norm<'g>(scope: &Scope<'g>, x: Tensor<'g>, epsilon: f64) -> Tensor<'g> {
    let (wide, last) = (x.cast(DType::F32), x.rank() - 1);
    let centred = wide - wide.mean(last).unsqueeze(last);
    (rms_norm(scope, centred, epsilon) + scope.parameter("bias")).cast(x.dtype())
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
