//! The evaluation program: a batch's loss and, if wanted, its greedy predictions.

use tpuft_pipeline::Result;

use crate::generate::program::{Programs, Sizes};
use crate::graph::{Graph, Program, ProgramBuilder, Tensor};
use crate::mesh::Sharding;
use crate::models::{Decoding, Feature, Lengths, Model, declare_batch};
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

/// The real number depends on the data; this many short examples share a row of most tasks.
const DECODED_PER_ROW: usize = 8;

/// The program with which `model` decodes `rows` of these lengths, to be compiled without data.
/// For a language model that is a step of generation, with the cache as long as a row.
pub(crate) fn decoder(
    model: &dyn Model,
    parameters: &[Parameter],
    layout: Layout,
    rows: usize,
    lengths: Lengths,
) -> Result<Program> {
    let features = model.features(lengths)?;
    if let Some(model) = model.text().filter(|model| model.continues()) {
        let (context, length) = (lengths.targets.div_ceil(2), (lengths.targets / 2).max(1));
        let sizes = Sizes { rows, beams: 1, context, length };
        return Ok(Programs::trace(model, parameters, layout, sizes).step);
    }
    let slots = if model.text().is_some() { DECODED_PER_ROW.min(lengths.targets) } else { 1 };
    let decoding = Some(Decoding { slots, length: model.longest_prediction(lengths)?, end_id: 1 });
    Ok(Scoring { model, parameters, features: &features, layout, batch_size: rows, decoding }
        .trace())
}
