//! Low-rank adaptation: a model whose weights stay as they are, beside small ones that train.
//!
//! A dense layer's weight `W` acts as `W + B A`. There is no factor in front of the product, which
//! in PEFT's terms is `lora_alpha = r`.

use tpuft_pipeline::infeed::Dataset;
use tpuft_pipeline::{Error, Result};

use super::{Feature, Features, Lengths, Model, Pass, Recipe, TextModel};
use crate::array::HostArray;
use crate::mesh::Sharding;
use crate::nn::{ADAPTERS, Init, Orientation, Parameter, Scope};
use crate::optim::Optimizer;

/// Adapters start at zero and are few, so they need a higher rate than whole weights.
const LEARNING_RATE: f64 = 1e-3;

pub(super) struct Lora {
    base: Box<dyn Model>,
    adapters: Vec<Parameter>,
}

impl Lora {
    pub(super) fn new(base: Box<dyn Model>, rank: usize) -> Result<Self> {
        let parameters = base.parameters();
        let adapted = || parameters.iter().filter_map(|p| Some((p, base.adaptable(&p.name)?)));
        let Some(most) = adapted().flat_map(|(weight, _)| weight.dims.iter().copied()).min() else {
            return Err(Error::usage("this model has no layers that LoRA can adapt")
                .with_hint("leave out --lora-rank"));
        };
        if !(1..=most).contains(&rank) {
            return Err(Error::usage(format!("--lora-rank cannot be {rank} for this model"))
                .with_hint(format!("give it a number from 1 to {most}; 8 is usual")));
        }
        let adapters = adapted().flat_map(|(weight, way)| adapters(weight, way, rank)).collect();
        Ok(Self { base, adapters })
    }
}

/// `A` and `B` for a weight.
pub(super) fn adapters(weight: &Parameter, way: Orientation, rank: usize) -> [Parameter; 2] {
    let (inputs, outputs) = match way {
        Orientation::OutIn => (weight.dims[1], weight.dims[0]),
        Orientation::InOut => (weight.dims[0], weight.dims[1]),
    };
    let layer = weight.name.trim_end_matches("weight");
    [(ADAPTERS[0], [rank, inputs]), (ADAPTERS[1], [outputs, rank])].map(|(name, dims)| Parameter {
        name: format!("{layer}{name}"),
        dims: dims.into(),
        sharding: Sharding::replicated(),
    })
}

/// `W + B A`, laid out as `W` is.
pub(super) fn merge(weight: &HostArray, way: Orientation, [a, b]: [HostArray; 2]) -> HostArray {
    let (dims, rank) = (&weight.shape().dims, a.shape().dims[0]);
    let (a, b) = (a.to_vec::<f32>(), b.to_vec::<f32>());
    let b: Vec<f32> = (0..rank).flat_map(|r| b.iter().skip(r).step_by(rank).copied()).collect();
    // Both now have the rank first.
    let (by_row, by_column) = if way == Orientation::OutIn { (b, a) } else { (a, b) };
    let mut values = weight.to_vec::<f32>();
    for (row, values) in values.chunks_mut(dims[1]).enumerate() {
        for (factors, line) in by_row.chunks(dims[0]).zip(by_column.chunks(dims[1])) {
            values.iter_mut().zip(line).for_each(|(value, x)| *value += factors[row] * x);
        }
    }
    HostArray::new(dims, values)
}

impl Model for Lora {
    fn parameters(&self) -> Vec<Parameter> {
        [self.base.parameters(), self.adapters.clone()].concat()
    }

    /// As in PEFT. With `B` at zero, a run starts as exactly its base.
    fn init(&self, parameter: &Parameter) -> Init {
        match &parameter.name {
            name if self.is_frozen(name) => self.base.init(parameter),
            name if name.ends_with(ADAPTERS[1]) => Init::Constant(0.0),
            _ => Init::Uniform((parameter.dims[1] as f64).sqrt().recip()),
        }
    }

    fn is_frozen(&self, name: &str) -> bool {
        !ADAPTERS.iter().any(|adapter| name.ends_with(adapter))
    }

    /// Adafactor scales an update by the size of its weight, so `B` would hardly leave zero.
    fn recipe(&self) -> Recipe {
        Recipe { optimizer: Optimizer::AdamW, learning_rate: LEARNING_RATE, ..self.base.recipe() }
    }

    fn aliases(&self, name: &str) -> Vec<String> {
        self.base.aliases(name)
    }

    fn adaptable(&self, name: &str) -> Option<Orientation> {
        self.base.adaptable(name).filter(|_| self.is_frozen(name))
    }

    fn adapt(&mut self, dataset: &Dataset) -> Result<()> {
        self.base.adapt(dataset)
    }

    fn features(&self, lengths: Lengths) -> Result<Vec<Feature>> {
        self.base.features(lengths)
    }

    fn vocab_size(&self) -> usize {
        self.base.vocab_size()
    }

    fn longest_prediction(&self, lengths: Lengths) -> Result<usize> {
        self.base.longest_prediction(lengths)
    }

    fn text(&self) -> Option<&dyn TextModel> {
        self.base.text()
    }

    /// Dense layers find their adapters in the scope.
    fn read<'g>(&'g self, scope: &Scope<'g>, batch: &Features<'g>) -> Box<dyn Pass<'g> + 'g> {
        self.base.read(scope, batch)
    }
}
