//! The evaluation program: a batch's loss and, if wanted, its greedy predictions.

use crate::array::{DType, Shape};
use crate::graph::{Graph, Program, ProgramBuilder, Tensor};
use crate::mesh::Sharding;
use crate::models::{Decoder, Feature, Model, declare_batch};
use crate::nn::{Mode, Parameter, Remat, Scope};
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Decoding {
    /// The most examples in one row.
    pub slots: usize,
    /// The most tokens in one prediction, with its end id.
    pub length: usize,
    pub end_id: u32,
}

impl Scoring<'_> {
    /// The arguments are the parameters and the features. The results, which every host gets
    /// whole, are the loss's sum and weight, and with decoding the tokens `[rows, slots, length]`,
    /// each sequence padded with the end id.
    pub(crate) fn trace(&self) -> Program {
        let graph = Graph::new(self.layout.is_accelerator);
        let mut program = ProgramBuilder::new(&graph);
        let declare =
            |p: &Parameter| (p.name.clone(), program.argument(p.shape(), p.sharding.clone()));
        let parameters = self.parameters.iter().map(declare).collect();
        let batch = declare_batch(&mut program, self.features, self.batch_size);
        let mode = Mode { precision: self.layout.precision, remat: Remat::None, dropout: None };

        let pass = self.model.read(&Scope::new(parameters, mode), &batch);
        let loss = pass.loss(0.0);
        program.result(Tensor::stack(&[loss.sum, loss.weight]), Sharding::replicated());
        if let Some(decoding @ Decoding { slots, length, .. }) = self.decoding {
            let tokens = greedy(pass.decoder(slots, length), decoding);
            program
                .result(tokens.reshape(&[self.batch_size, slots, length]), Sharding::replicated());
        }
        program.finish(self.layout.mesh)
    }
}

/// Takes the likeliest token at each position, until every sequence has ended.
fn greedy(decoder: Decoder, Decoding { length, end_id, .. }: Decoding) -> Tensor {
    let graph = decoder.occupied.graph();
    let [sequences] = decoder.occupied.sizes();
    let filled = |dims: &[usize], id: u32| graph.zeros(&Shape::new(DType::I32, dims)) + id;
    let start = [
        graph.scalar(DType::I32, 0.0),
        decoder.occupied,
        filled(&[sequences], decoder.start_id),
        filled(&[sequences, length], end_id),
    ];
    let end = graph.loop_while(
        &[&start[..], &decoder.cache].concat(),
        |state| state[0].less(length as f64) & state[1].max(0),
        |state| {
            let (position, open, last, written) = (state[0], state[1], state[2], state[3]);
            let mut cache = state[4..].to_vec();
            let next = open.select((decoder.step)(last, position, &mut cache).argmax(1), end_id);
            let open = open ^ (open & next.equal(end_id));
            [vec![position + 1, open, next, written.with_index(1, position, next)], cache].concat()
        },
    );
    end[3]
}
