//! Parameters by name, and the settings that every layer reads.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;

use super::Keys;
use crate::array::{DType, Shape};
use crate::choice::choice;
use crate::graph::{ProgramBuilder, Tensor};
use crate::mesh::Sharding;

choice! {
    /// The type of activations. Parameters, softmax, norms and the loss are always `f32`.
    pub enum Precision {
        /// 32-bit floats, with exact products.
        F32 = "f32",
        /// bfloat16, the native type of a TPU's matrix units.
        Bf16 = "bf16",
    }
}

choice! {
    /// Whether layers run again in the backward pass, to save the memory of their activations.
    pub enum Remat {
        /// Every activation is kept. This is the fastest step.
        None = "none",
        /// Feed-forward blocks keep only their input, which saves the most for the least work.
        FeedForward = "feed-forward",
        /// Only each layer's input is kept.
        Layers = "layers",
        /// The same, with the layers as one loop, so that compile time does not grow with depth.
        Loop = "loop",
    }
}

/// A weight that a model declares. It is `f32`, and has Hugging Face's name and layout.
#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub name: String,
    pub dims: Vec<usize>,
    pub sharding: Sharding,
}

impl Parameter {
    pub(crate) fn shape(&self) -> Shape {
        Shape::new(DType::F32, &self.dims)
    }
}

/// How a model is traced.
#[derive(Clone, Copy)]
pub(crate) struct Mode<'g> {
    pub precision: Precision,
    pub remat: Remat,
    pub dropout: Option<Dropout<'g>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Dropout<'g> {
    pub rate: f64,
    pub keys: Keys<'g>,
}

/// A place in a model's tree of parameters, such as `encoder.block.0`.
#[derive(Clone)]
pub(crate) struct Scope<'g> {
    parameters: Rc<BTreeMap<String, Tensor<'g>>>,
    /// Empty, or ending in a dot.
    path: String,
    mode: Mode<'g>,
}

impl<'g> Scope<'g> {
    pub(crate) fn new(parameters: BTreeMap<String, Tensor<'g>>, mode: Mode<'g>) -> Self {
        Self { parameters: Rc::new(parameters), path: String::new(), mode }
    }

    /// Adds `parameters` as a program's next arguments, for a model that is used and not trained.
    pub(crate) fn for_inference(
        program: &mut ProgramBuilder<'g>,
        parameters: &[Parameter],
        precision: Precision,
    ) -> Self {
        let declare =
            |p: &Parameter| (p.name.clone(), program.argument(p.shape(), p.sharding.clone()));
        let mode = Mode { precision, remat: Remat::None, dropout: None };
        Self::new(parameters.iter().map(declare).collect(), mode)
    }

    pub(crate) fn at(&self, name: impl Display) -> Self {
        Self { path: format!("{}{name}.", self.path), ..self.clone() }
    }

    /// The `f32` parameter of this name here, if the model declares one.
    pub(crate) fn optional(&self, name: &str) -> Option<Tensor<'g>> {
        self.parameters.get(&format!("{}{name}", self.path)).copied()
    }

    pub(crate) fn parameter(&self, name: &str) -> Tensor<'g> {
        self.optional(name).unwrap_or_else(|| panic!("`{}{name}` was not declared", self.path))
    }

    pub(crate) fn weight(&self) -> Tensor<'g> {
        self.parameter("weight")
    }

    /// The type of activations.
    pub(crate) fn dtype(&self) -> DType {
        match self.mode.precision {
            Precision::F32 => DType::F32,
            Precision::Bf16 => DType::BF16,
        }
    }

    /// Zeroes elements at random while training, and scales up the rest. `site` tells the
    /// dropouts of one scope apart.
    pub(crate) fn dropout(&self, site: &str, x: Tensor<'g>) -> Tensor<'g> {
        if self.mode.dropout.is_none() {
            return x;
        }
        // In bf16 the factor itself would be off by up to 0.4%, always in one direction.
        self.drop_unscaled(site, (x.cast(DType::F32) / self.keep_rate()).cast(x.dtype()))
    }

    /// Dropout for a caller that can divide by [`Self::keep_rate`] more cheaply elsewhere.
    pub(crate) fn drop_unscaled(&self, site: &str, x: Tensor<'g>) -> Tensor<'g> {
        let Some(Dropout { rate, keys }) = self.mode.dropout else { return x };
        keys.named(&format!("{}{site}", self.path)).keep(&x.dims(), rate).select(x, 0)
    }

    pub(crate) fn keep_rate(&self) -> f64 {
        1.0 - self.mode.dropout.map_or(0.0, |dropout| dropout.rate)
    }

    /// Gives `block(x)` for a feed-forward block, as [`Remat`] says.
    pub(crate) fn feed_forward(
        &self,
        x: Tensor<'g>,
        block: impl FnOnce(Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        if self.mode.remat == Remat::FeedForward {
            x.graph().rematerialize(x, block)
        } else {
            block(x)
        }
    }

    /// Passes `x` through `layer` at each of the scopes `0` to `count - 1`, as [`Remat`] says.
    /// The results, dropout masks included, are the same in each case.
    ///
    /// A layer sees the parameters that the last layer has, so the first may hold extra ones.
    pub(crate) fn layers(
        &self,
        count: usize,
        x: Tensor<'g>,
        layer: impl Fn(&Self, Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let graph = x.graph();
        let last = self.at(count - 1).path;
        let names: Vec<_> = self.parameters.keys().filter_map(|n| n.strip_prefix(&last)).collect();
        let weight = |index: usize, name| self.parameters[&format!("{}{index}.{name}", self.path)];
        let apply = |index: Tensor<'g>, x: Tensor<'g>, weights: &[Tensor<'g>]| {
            let dropout = self.mode.dropout.map(|Dropout { rate, keys }| Dropout {
                rate,
                keys: keys.named(&self.path).indexed(index),
            });
            let parameters = names.iter().map(|&name| name.into()).zip(weights.iter().copied());
            let scope = Self::new(parameters.collect(), Mode { dropout, ..self.mode });
            layer(&scope, x).shard(Sharding::batch())
        };

        let x = x.shard(Sharding::batch());
        if self.mode.remat == Remat::Loop {
            let stack = |name| Tensor::stack(&Vec::from_iter((0..count).map(|i| weight(i, name))));
            return graph.scan(x, &Vec::from_iter(names.iter().map(stack)), apply);
        }
        (0..count).fold(x, |x, index| {
            let weights: Vec<_> = names.iter().map(|name| weight(index, name)).collect();
            let apply = |x| apply(graph.scalar(DType::I32, index as f64), x, &weights);
            if self.mode.remat == Remat::Layers { graph.rematerialize(x, apply) } else { apply(x) }
        })
    }
}
