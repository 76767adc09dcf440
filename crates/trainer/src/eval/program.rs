//! The evaluation program: a batch's loss and, if wanted, its greedy predictions.

use crate::graph::{Graph, Program, ProgramBuilder, Tensor};
use crate::mesh::Sharding;
pub(crate) use crate::models::Decoding;
use crate::models::{Feature, Model, declare_batch};
use crate::nn::{Parameter, Scope};
use crate::placement::Layout;

/// Everything that shapes the program.
pub(crate) struct Scoring<'a> {
    pub model: &'a dyn Model,
    /// The model's parameters, in the order in which the caller holds them.
    pub parameters: &'a [Parameter],
    pub features: &'a [Feature],
    pub layout: Layout,
    pub batch_size: usize,
    pub decoding: Option<Decoding>,
}

impl Scoring<'_> {
    /// The arguments are the parameters and the features. The results, which every host gets
    /// whole, are the loss's sum and weight, and with decoding the predicted tokens.
    pub(crate) fn trace(&self) -> Program {
        let graph = Graph::new(self.layout.is_accelerator);
        let mut program = ProgramBuilder::new(&graph);
        let scope = Scope::for_inference(&mut program, self.parameters, self.layout.precision);
        let batch = declare_batch(&mut program, self.features, self.batch_size);

        let pass = self.model.read(&scope, &batch);
        let loss = pass.loss(0.0);
        program.result(Tensor::stack(&[loss.sum, loss.weight]), Sharding::replicated());
        if let Some(decoding) = self.decoding {
            program.result(pass.greedy(decoding), Sharding::replicated());
        }
        program.finish(self.layout.mesh)
    }
}
