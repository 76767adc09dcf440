//! The training step, as one program: loss, gradients and update over the global batch.

use std::collections::BTreeMap;

use tpuft_pipeline::{Error, Result};

use crate::array::{DType, HostArray};
use crate::graph::{Graph, Program, ProgramBuilder, Tensor};
use crate::mesh::{Axis, Mesh, Sharding};
use crate::models::{Feature, Features, Lengths, Model, declare_batch};
use crate::nn::{Dropout, Keys, Mode, Parameter, Precision, Remat, Scope, row_keys};
use crate::optim::{Optimizer, Rule};

/// Everything that shapes the step's program.
pub(crate) struct Step<'a> {
    pub model: &'a dyn Model,
    pub rule: Box<dyn Rule>,
    /// The parameters that train, and those that do not.
    pub trained: Vec<Parameter>,
    pub frozen: Vec<Parameter>,
    pub features: Vec<Feature>,
    pub mesh: Mesh,
    pub is_accelerator: bool,
    pub batch_size: usize,
    pub microbatches: usize,
    pub precision: Precision,
    pub remat: Remat,
    pub dropout: f64,
    pub z_loss: f64,
    pub weight_decay: f64,
    pub clip_norm: Option<f64>,
}

/// What a step says about itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    /// The mean per unit of weight, without the penalty.
    pub loss: f64,
    /// Before clipping.
    pub gradient_norm: f64,
    /// After the update.
    parameter_norm: f64,
    /// Whether any host asked to stop.
    pub stop: bool,
}

impl Outcome {
    pub(crate) fn read(array: &HostArray) -> Self {
        let values = array.to_vec::<f32>();
        let [loss, gradient_norm, parameter_norm, stop] =
            std::array::from_fn(|i| f64::from(values[i]));
        Self { loss, gradient_norm, parameter_norm, stop: stop > 0.0 }
    }

    /// Fails unless the step, and the state that it left, are finite.
    pub(crate) fn check(&self, step: u64) -> Result<()> {
        let values = [
            ("loss", self.loss),
            ("gradient's norm", self.gradient_norm),
            ("norm of the updated weights", self.parameter_norm),
        ];
        let Some((name, value)) = values.into_iter().find(|(_, value)| !value.is_finite()) else {
            return Ok(());
        };
        Err(Error::new(format!("step {step} is not finite: the {name} is {value}")).with_hint(
            "it was not saved; run again with a lower --learning-rate, or with --clip-norm 1",
        ))
    }
}

impl Step<'_> {
    /// All parameters, in the order in which the program takes them.
    pub(crate) fn parameters(&self) -> Vec<Parameter> {
        [&self.trained[..], &self.frozen].concat()
    }

    /// The optimizer's slots, parameter by parameter.
    pub(crate) fn slots(&self) -> Vec<Parameter> {
        self.trained.iter().flat_map(|parameter| self.rule.slots(parameter)).collect()
    }

    /// The arguments that follow the batch, for update number `step`, counting from 1. Hosts may
    /// differ in `stop`: each device gets its own host's, and the step combines them.
    pub(crate) fn controls(
        &self,
        seed: u64,
        step: u64,
        rate: f64,
        stop: bool,
    ) -> [(HostArray, Sharding); 3] {
        let coefficients = [vec![rate], self.rule.coefficients(step - 1)].concat();
        let coefficients: Vec<_> = coefficients.into_iter().map(|value| value as f32).collect();
        let stop = vec![i32::from(stop); self.mesh.devices()];
        [
            (row_keys(seed, step, self.batch_size), Sharding::batch()),
            (HostArray::new(&[coefficients.len()], coefficients), Sharding::replicated()),
            (HostArray::new(&[stop.len()], stop), Sharding::new(&[&Axis::ALL])),
        ]
    }

    /// The FLOPs that the model needs for a step on rows of these lengths, with nothing recomputed.
    pub(crate) fn flops_at(&self, inputs: Option<usize>, targets: usize) -> Result<f64> {
        let step = Step {
            rule: Optimizer::Sgd.rule(),
            trained: self.trained.clone(),
            frozen: self.frozen.clone(),
            features: self.model.features(Lengths { inputs, targets })?,
            remat: Remat::None,
            ..*self
        };
        Ok(step.trace().flops)
    }

    /// The arguments are the trained parameters, the frozen ones, the slots, the features and the
    /// controls. The results are the first three again, in the same memory, and an [`Outcome`].
    pub(crate) fn trace(&self) -> Program {
        let graph = Graph::new(self.is_accelerator);
        let mut program = ProgramBuilder::new(&graph);
        let mut declare = |list: &[Parameter]| -> Vec<_> {
            list.iter().map(|p| program.argument(p.shape(), p.sharding.clone())).collect()
        };
        let (trained, frozen) = (declare(&self.trained), declare(&self.frozen));
        let slots = declare(&self.slots());
        let batch = declare_batch(&mut program, &self.features, self.batch_size);
        let [keys, coefficients, stop] = self
            .controls(0, 1, 0.0, false)
            .map(|(example, sharding)| program.argument(example.shape().clone(), sharding));

        let names = self.parameters().into_iter().map(|parameter| parameter.name);
        let parameters = names.zip(trained.iter().chain(&frozen).copied()).collect();
        let (loss, gradients) = self.mean_gradients(&parameters, &trained, &batch, keys);
        let gradient_norm = norm(&gradients);
        let clipping = self.clip_norm.map(|limit| (gradient_norm / limit).maximum(1));

        let coefficients: Vec<_> =
            (0..coefficients.dim(0)).map(|i| coefficients.slice(0, i..i + 1).squeeze(0)).collect();
        let (mut next, mut next_slots) = (Vec::new(), slots.clone());
        let mut remaining = &mut next_slots[..];
        for ((declared, &parameter), gradient) in self.trained.iter().zip(&trained).zip(gradients) {
            let own = remaining.split_off_mut(..self.rule.slots(declared).len());
            let gradient = clipping.map_or(gradient, |divisor| gradient / divisor);
            let own = own.expect("each parameter's slots were declared");
            let mut direction = self.rule.direction(parameter, gradient, own, &coefficients[1..]);
            if self.weight_decay > 0.0 && parameter.rank() > 1 {
                direction = direction + parameter * self.weight_decay;
            }
            next.push(parameter - direction * coefficients[0]);
        }

        let outcome =
            Tensor::stack(&[loss, gradient_norm, norm(&next), stop.max(0).cast(DType::F32)]);
        let before = [trained, frozen.clone(), slots].concat();
        for (old, new) in before.into_iter().zip([next, frozen, next_slots].concat()) {
            program.update(old, new);
        }
        program.result(outcome, Sharding::replicated());
        program.finish(self.mesh)
    }

    /// The mean loss and its gradients. Sums are divided once, at the end, so that a token counts
    /// the same whichever microbatch or device it falls in.
    pub(crate) fn mean_gradients<'g>(
        &'g self,
        parameters: &BTreeMap<String, Tensor<'g>>,
        trained: &[Tensor<'g>],
        batch: &Features<'g>,
        keys: Tensor<'g>,
    ) -> (Tensor<'g>, Vec<Tensor<'g>>) {
        let graph = keys.graph();
        // The loss, the weight, and then the gradients.
        let sums = |batch: &Features<'g>, keys| -> Vec<_> {
            let keys = Keys::new(keys);
            let dropout = (self.dropout > 0.0).then_some(Dropout { rate: self.dropout, keys });
            let mode = Mode { precision: self.precision, remat: self.remat, dropout };
            let scope = Scope::new(parameters.clone(), mode);
            let loss = self.model.read(&scope, batch).loss(self.z_loss);
            let gradients = (loss.sum + loss.penalty).gradients(trained).into_iter();
            let gradients = gradients.zip(&self.trained).map(|(g, p)| g.shard(p.sharding.clone()));
            [loss.sum, loss.weight].into_iter().chain(gradients).collect()
        };

        let totals = if self.microbatches == 1 {
            sums(batch, keys)
        } else {
            let mut zeros = vec![graph.scalar(DType::F32, 0.0); 2];
            zeros.extend(trained.iter().map(|parameter| graph.zeros(&parameter.shape())));
            graph.repeat(self.microbatches, &zeros, |index, totals| {
                // Every n-th row, so that each device works through rows that it already holds.
                let part = |x: Tensor<'g>| {
                    let mut dims = x.dims();
                    dims.splice(..1, [self.batch_size / self.microbatches, self.microbatches]);
                    x.reshape(&dims).index(1, index).shard(Sharding::batch())
                };
                let batch = batch.iter().map(|(&name, &feature)| (name, part(feature))).collect();
                let sums = sums(&batch, part(keys));
                totals.iter().zip(sums).map(|(&total, sum)| total + sum).collect()
            })
        };
        let share = graph.scalar(DType::F32, 1.0) / totals[1].maximum(1);
        (totals[0] * share, totals[2..].iter().map(|&total| total * share).collect())
    }
}

/// The Euclidean norm of all elements together.
fn norm<'g>(tensors: &[Tensor<'g>]) -> Tensor<'g> {
    let squares = tensors.iter().map(|tensor| tensor.square().sum_all());
    squares.reduce(|a, b| a + b).expect("at least one parameter trains").sqrt()
}
