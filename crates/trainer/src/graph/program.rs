//! A whole program: the arguments and results around a traced graph.

use super::op::Op;
use super::{Graph, Tensor, Value, cost, stablehlo};
use crate::array::Shape;
use crate::mesh::{Mesh, Sharding};

/// A program that is ready to compile.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    /// The StableHLO module.
    pub text: String,
    pub mesh: Mesh,
    pub results: Vec<(Shape, Sharding)>,
    /// The floating-point operations in one run's matrix products, over all devices. What is
    /// recomputed counts again, and a loop that ends on a condition counts as one pass.
    pub flops: f64,
}

/// An argument or a result.
pub(super) struct Port {
    pub value: Value,
    pub sharding: Sharding,
    /// For an argument, the result that takes over its memory.
    pub donated_to: Option<usize>,
}

/// Collects a program's arguments and results, each in the order of the calls.
pub(crate) struct ProgramBuilder<'g> {
    graph: &'g Graph,
    arguments: Vec<Port>,
    results: Vec<Port>,
}

impl<'g> ProgramBuilder<'g> {
    pub(crate) fn new(graph: &'g Graph) -> Self {
        Self { graph, arguments: Vec::new(), results: Vec::new() }
    }

    pub(crate) fn argument(&mut self, shape: Shape, sharding: Sharding) -> Tensor<'g> {
        assert_eq!(self.graph.depth.get(), 0, "a program's argument cannot be made in a region");
        let tensor = self.graph.push_one(Op::Parameter, &[], shape);
        self.arguments.push(Port { value: tensor.value, sharding, donated_to: None });
        tensor
    }

    pub(crate) fn result(&mut self, tensor: Tensor<'g>, sharding: Sharding) {
        self.results.push(Port { value: tensor.value, sharding, donated_to: None });
    }

    /// Adds a result that is written over `argument`, which the caller must then donate.
    pub(crate) fn update(&mut self, argument: Tensor<'g>, next: Tensor<'g>) {
        assert_eq!(argument.shape(), next.shape(), "an update must keep the shape");
        let port = self.arguments.iter_mut().find(|port| port.value == argument.value);
        let port = port.expect("only an argument can be updated");
        port.donated_to = Some(self.results.len());
        let sharding = port.sharding.clone();
        self.result(next, sharding);
    }

    pub(crate) fn finish(self, mesh: Mesh) -> Program {
        let nodes = self.graph.nodes.borrow();
        let live = cost::liveness(&nodes, &Vec::from_iter(self.results.iter().map(|r| r.value)));
        let text = stablehlo::module(&nodes, &live, &mesh, &self.arguments, &self.results);
        let flops = cost::flops(&nodes, &live);
        let describe = |port: Port| (self.graph.tensor(port.value).shape(), port.sharding);
        Program { text, mesh, results: self.results.into_iter().map(describe).collect(), flops }
    }
}
