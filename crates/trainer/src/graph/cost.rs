//! Which nodes a program needs, and how much arithmetic they do.

use super::convolution::Form;
use super::op::Op;
use super::{Node, Value};

/// Which nodes the results need.
pub(super) fn liveness(nodes: &[Node], results: &[Value]) -> Vec<bool> {
    let mut live = vec![false; nodes.len()];
    results.iter().for_each(|value| live[value.node] = true);
    for (id, node) in nodes.iter().enumerate().rev() {
        let needed = match &node.op {
            _ if !live[id] => continue,
            Op::CustomGradient(_) => node.inputs[..node.shapes.len()].to_vec(),
            Op::While { condition, body, .. } => {
                [&node.inputs[..], &condition.results, &body.results].concat()
            }
            _ => node.inputs.clone(),
        };
        needed.iter().for_each(|value| live[value.node] = true);
    }
    live
}

/// Twice the multiplications in the `live` matrix products and ungrouped convolutions.
pub(super) fn flops(nodes: &[Node], live: &[bool]) -> f64 {
    let mut runs: Vec<f64> = live.iter().map(|&live| u8::from(live).into()).collect();
    for node in nodes {
        if let Op::While { body, trips: Some(trips), .. } = &node.op {
            runs[body.nodes.clone()].iter_mut().for_each(|runs| *runs *= *trips as f64);
        }
    }
    let multiplications = |node: &Node| {
        let input = |i: usize| &nodes[node.inputs[i].node].shapes[node.inputs[i].index];
        let (sums, terms): (_, usize) = match &node.op {
            Op::Einsum(letters) => {
                let summed = letters.shared_axes(false).0;
                (&node.shapes[0], summed.iter().map(|&axis| input(0).dims[axis]).product())
            }
            Op::Convolution(convolution) if convolution.groups == 1 => {
                let result = match convolution.form {
                    Form::Forward => &node.shapes[0],
                    Form::InputGradient => input(0),
                    Form::KernelGradient => input(1),
                };
                (result, convolution.kernel[1..].iter().product())
            }
            _ => return 0.0,
        };
        sums.elements() as f64 * terms as f64
    };
    nodes.iter().zip(runs).map(|(node, runs)| 2.0 * runs * multiplications(node)).sum()
}

#[cfg(test)]
mod tests {
    use crate::array::{DType, Shape};
    use crate::graph::{Graph, ProgramBuilder, Tensor};
    use crate::mesh::{Mesh, Sharding};

    /// Of `body` and the gradients of both its inputs, on the CPU and on an accelerator alike.
    fn flops(dims: [&[usize]; 2], body: impl for<'g> Fn([Tensor<'g>; 2]) -> Tensor<'g>) -> f64 {
        let [cpu, accelerator] = [false, true].map(|is_accelerator| {
            let graph = Graph::new(is_accelerator);
            let mut program = ProgramBuilder::new(&graph);
            let x = dims.map(|d| program.argument(Shape::new(DType::F32, d), Sharding::default()));
            let total = body(x).sum_all();
            for result in [vec![total], total.gradients(&x)].concat() {
                program.result(result, Sharding::replicated());
            }
            program.finish(Mesh::data_parallel(1)).flops
        });
        assert_eq!(cpu, accelerator);
        cpu
    }

    #[test]
    fn products_count_once_for_each_time_that_they_run() {
        let product = 2.0 * 3.0 * 5.0 * 5.0;
        let unused = flops([&[3, 5], &[5, 5]], |[x, w]| {
            x.einsum("ai,oi->ao", w);
            x.einsum("ai,oi->ao", w)
        });
        assert_eq!(unused, 3.0 * product);
        // The backward loop runs each step again.
        let looped = flops([&[3, 5], &[7, 5, 5]], |[x, w]| {
            x.graph().scan(x, &[w], |_, x, w| x.einsum("ai,oi->ao", w[0]).tanh())
        });
        assert_eq!(looped, 7.0 * 4.0 * product);
        let convolved = flops([&[2, 9, 3], &[4, 3, 5]], |[x, w]| x.convolve(w, 2));
        assert_eq!(convolved, 3.0 * 2.0 * (2.0 * 5.0 * 4.0) * (3.0 * 5.0));
    }
}
