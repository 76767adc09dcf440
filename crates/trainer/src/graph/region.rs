//! Regions: traced functions that can be a loop's body, or be copied into the graph again.
//!
//! Copying is what lets loops and custom gradients be plain data, with no closure kept in a node.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::op::Op;
use super::{Graph, Tensor, Value, shapes_of};
use crate::array::Shape;

#[derive(Clone, Debug)]
pub(super) struct Region {
    pub parameters: Vec<Value>,
    pub results: Vec<Value>,
    /// Holds its own nodes, which are at `depth`, and those of regions within it.
    pub nodes: Range<usize>,
    pub depth: usize,
}

/// What each value of a region becomes in a copy. A value that is not listed stays itself.
pub(super) type Substitution = HashMap<Value, Value>;

impl Graph {
    /// Traces `body` as a function of parameters with these shapes.
    pub(super) fn region<'g>(
        &'g self,
        parameters: &[Shape],
        body: impl FnOnce(&[Tensor<'g>]) -> Vec<Tensor<'g>>,
    ) -> Region {
        let (start, depth) = (self.len(), self.depth.get() + 1);
        self.depth.set(depth);
        let parameters = self.push(Op::Parameter, &[], parameters.to_vec());
        let results = body(&parameters);
        self.depth.set(depth - 1);
        let values = |tensors: Vec<Tensor>| tensors.iter().map(|tensor| tensor.value).collect();
        let (parameters, results) = (values(parameters), values(results));
        Region { parameters, results, nodes: start..self.len(), depth }
    }

    /// The values from outside that a region uses, in the order in which they were made.
    pub(super) fn captures(&self, region: &Region) -> Vec<Tensor<'_>> {
        let mut used: BTreeSet<Value> = region.results.iter().copied().collect();
        for node in &self.nodes.borrow()[region.nodes.clone()] {
            used.extend(&node.inputs);
            used.extend(node.op.regions().into_iter().flat_map(|inner| &inner.results));
        }
        let outside = used.into_iter().filter(|value| value.node < region.nodes.start);
        outside.map(|value| self.tensor(value)).collect()
    }

    /// Copies a region to the end of the graph, applied to `arguments`, and gives its results.
    pub(super) fn replay<'g>(
        &'g self,
        region: &Region,
        arguments: &[Tensor<'g>],
        map: &mut Substitution,
    ) -> Vec<Tensor<'g>> {
        assert_eq!(shapes_of(arguments), shapes_of(&self.tensors(&region.parameters)));
        map.extend(region.parameters.iter().zip(arguments).map(|(&old, new)| (old, new.value)));
        let look_up = |values: &[Value], map: &Substitution| -> Vec<_> {
            values.iter().map(|value| self.tensor(*map.get(value).unwrap_or(value))).collect()
        };
        for id in region.nodes.clone() {
            let mut node = self.node(id);
            if node.depth != region.depth || matches!(node.op, Op::Parameter) {
                continue;
            }
            for inner in node.op.regions_mut() {
                let shapes = shapes_of(&self.tensors(&inner.parameters));
                *inner = self.region(&shapes, |parameters| self.replay(inner, parameters, map));
            }
            for copy in self.push(node.op, &look_up(&node.inputs, map), node.shapes) {
                map.insert(Value { node: id, ..copy.value }, copy.value);
            }
        }
        look_up(&region.results, map)
    }
}
