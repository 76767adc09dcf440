//! Every primitive's gradient against central differences, in `f64`.

use super::tiny::run;
use super::{assert_close, compile};
use crate::array::{DType, HostArray};
use crate::graph::{Graph, ProgramBuilder, Tensor};
use crate::mesh::{Mesh, Sharding};

const DELTA: f64 = 1e-4;

/// Values from 0.5 to 1.5, no two of them close, so that no difference straddles a kink.
fn values(count: usize, offset: usize) -> Vec<f64> {
    (offset..offset + count).map(|index| 0.5 + (index as f64 * 0.618_033_988_75).fract()).collect()
}

#[track_caller]
fn check(dims: &[&[usize]], body: impl for<'g> Fn(&'g Graph, &[Tensor<'g>]) -> Tensor<'g>) {
    let start = |(i, dims): (usize, &&[usize])| values(dims.iter().product(), 100 * i);
    let point: Vec<_> = dims.iter().enumerate().map(start).collect();
    let arrays = |point: &[Vec<f64>]| -> Vec<_> {
        dims.iter().zip(point).map(|(dims, values)| HostArray::new(dims, values.clone())).collect()
    };
    let inputs = arrays(&point);
    let function = compile(&inputs, |graph, inputs| {
        let result = body(graph, inputs);
        // Unequal weights, so that a gradient in the wrong place shows.
        let weights = graph.vector(values(result.shape().elements(), 7)).reshape(&result.dims());
        let total = (result * weights).sum_all();
        [vec![total], total.gradients(inputs)].concat()
    });

    for (input, gradient) in function(&inputs)[1..].iter().enumerate() {
        for (index, actual) in gradient.to_vec::<f64>().into_iter().enumerate() {
            let nudged = |by: f64| {
                let mut point = point.clone();
                point[input][index] += by;
                function(&arrays(&point))[0].to_vec::<f64>()[0]
            };
            let expected = (nudged(DELTA) - nudged(-DELTA)) / (2.0 * DELTA);
            let close = (actual - expected).abs() <= 1e-5 * expected.abs().max(1.0);
            assert!(close, "input {input}, element {index}: {actual}, not {expected}");
        }
    }
}

#[test]
fn unary() {
    check(&[&[2, 3]], |_, x| -x[0]);
    check(&[&[2, 3]], |_, x| x[0].exp());
    check(&[&[2, 3]], |_, x| x[0].log());
    check(&[&[2, 3]], |_, x| x[0].tanh());
    check(&[&[2, 3]], |_, x| x[0].sigmoid() + x[0].sin() * x[0].cos());
    check(&[&[2, 3]], |_, x| x[0].sqrt());
    check(&[&[2, 3]], |_, x| x[0].rsqrt());
}

#[test]
fn binary_with_broadcasting() {
    let dims: &[&[usize]] = &[&[2, 1, 3], &[4, 1]];
    check(dims, |_, x| x[0] + x[1]);
    check(dims, |_, x| x[0] - x[1]);
    check(dims, |_, x| x[0] * x[1]);
    check(dims, |_, x| x[0] / x[1]);
    check(dims, |_, x| x[0].maximum(x[1]));
    check(dims, |_, x| x[0].less(1).select(x[0].square(), x[1]));
}

#[test]
fn layout() {
    check(&[&[2, 3, 4]], |_, x| x[0].reshape(&[6, 4]));
    check(&[&[2, 3, 4]], |_, x| x[0].transpose(&[1, 2, 0]));
    check(&[&[2, 3]], |_, x| x[0].spread(&[1], &[2, 4, 3]));
    check(&[&[2, 5]], |_, x| x[0].slice(1, 1..3));
    check(&[&[2, 5]], |_, x| x[0].slice(1, 0..3));
    check(&[&[2, 3]], |_, x| x[0].pad(1, [2, 1], 7.0));
    check(&[&[2, 1], &[2, 3]], |_, x| Tensor::concatenate(&[x[0], x[1], x[0]], 1));
    check(&[&[2, 3]], |_, x| x[0].shard(Sharding::batch()));
    check(&[&[2], &[2]], |graph, x| graph.barrier(x).into_iter().reduce(|a, b| a / b).unwrap());
}

#[test]
fn indexing() {
    check(&[&[2, 3]], |graph, x| x[0].index(1, graph.scalar(DType::I32, 2.0)));
    check(&[&[2, 3], &[2]], |graph, x| x[0].with_index(1, graph.scalar(DType::I32, 1.0), x[1]));
    check(&[&[4, 2]], |graph, x| x[0].gather(graph.vector(vec![3, 0, 3, 1]).reshape(&[2, 2])));
    check(&[&[4, 2], &[3, 2]], |graph, x| x[0].scatter_add(graph.vector(vec![3, 0, 3]), x[1]));
}

#[test]
fn reductions_and_products() {
    check(&[&[2, 3, 4]], |_, x| x[0].sum(&[0, 2]));
    check(&[&[2, 3, 4]], |_, x| x[0].max(1));
    check(&[&[2, 3]], |_, x| Tensor::concatenate(&[x[0], x[0]], 1).max(1));
    check(&[&[2, 3], &[4, 3]], |_, x| x[0].einsum("ai,oi->ao", x[1]));
    // The gradients of the second inputs take the CPU's two detours.
    check(&[&[2, 4, 2], &[8, 2]], |_, x| x[0].einsum("bli,oi->blo", x[1]));
    check(&[&[3, 2, 2], &[3, 2]], |_, x| x[1].einsum("nh,nqk->hqk", x[0]));
    check(&[&[2, 3, 2, 2], &[2, 4, 2, 2]], |_, x| x[0].einsum("bqhd,bkhd->khbq", x[1]));
}

/// Too large for differences: the CPU's detour for a few rows and a large matrix.
#[test]
fn a_product_of_few_rows_equals_the_plain_one() {
    let inputs = [&[2, 3, 512][..], &[512, 512]]
        .map(|dims| HostArray::new(dims, values(dims.iter().product(), 0)));
    let function = compile(&inputs, |_, x| {
        let plain = x[0].reshape(&[6, 512]).einsum("bi,oi->bo", x[1]);
        [x[0].einsum("bli,oi->blo", x[1]), plain].map(|y| y.cast(DType::F32)).to_vec()
    });
    let results = function(&inputs);
    assert_close("product", &results[0].to_vec(), &results[1].to_vec(), 1e-6);
}

/// A dense one in two dimensions, over an odd size and an even one, and one with a filter per channel.
const CONVOLUTIONS: [([&[usize]; 2], usize); 2] =
    [([&[2, 5, 4, 2], &[3, 2, 3, 3]], 2), ([&[2, 4, 3], &[3, 1, 5]], 1)];

#[test]
fn convolutions() {
    for (dims, stride) in CONVOLUTIONS {
        check(&dims, |_, x| x[0].convolve(x[1], stride));
    }
}

/// The CPU plugin can run the primitive that accelerators get, only slowly.
#[test]
fn an_accelerators_convolutions_equal_the_cpus() {
    for (dims, stride) in CONVOLUTIONS {
        let [cpu, accelerator] = [false, true].map(|is_accelerator| {
            let graph = Graph::new(is_accelerator);
            let constant = |dims: &[usize]| {
                graph.vector(values(dims.iter().product(), 0)).reshape(dims).cast(DType::F32)
            };
            let mut program = ProgramBuilder::new(&graph);
            let x = dims.map(constant);
            let result = x[0].convolve(x[1], stride);
            let total = (result * constant(&result.dims())).sum_all();
            for result in [vec![result], total.gradients(&x)].concat() {
                program.result(result, Sharding::replicated());
            }
            let program = program.finish(Mesh::data_parallel(1));
            assert_eq!(program.text.contains("convolution"), is_accelerator);
            run(&program, &[])
        });
        for (cpu, accelerator) in cpu.iter().zip(accelerator) {
            assert_close("convolution", &accelerator.to_vec(), &cpu.to_vec(), 1e-5);
        }
    }
}

#[test]
fn scans_and_rematerialization_reach_captured_values() {
    // `derived` depends on another captured value, whose gradient must not be counted twice.
    check(&[&[2], &[3, 2], &[2]], |graph, x| {
        let derived = x[2].square();
        graph.scan(x[0], &[x[1]], |index, carry, slices| {
            (carry * slices[0] * derived + index.cast(DType::F64)).log() + x[2]
        })
    });
    check(&[&[2], &[3, 2], &[2]], |graph, x| {
        graph.scan_all(x[0], &[x[1]], |_, carry, slices| (carry * slices[0] - x[2]).tanh())
    });
    check(&[&[2], &[2]], |graph, x| {
        let derived = x[1] * x[0];
        graph.rematerialize(x[0], |y| (y * derived).tanh() * x[1])
    });
    check(&[&[2], &[2, 3, 2]], |graph, x| {
        graph.scan(x[0], &[x[1]], |_, carry, outer| {
            graph.scan(carry, outer, |_, y, inner| graph.rematerialize(y, |y| y.tanh() * inner[0]))
        })
    });
}

/// Differences cannot see these: a cast rounds, and the others depart from the value on purpose.
#[test]
fn casts_stops_and_custom_rules() {
    let input = [HostArray::new(&[2], vec![3.0_f32, -1.0])];
    let function = compile(&input, |graph, x| {
        let custom = graph.custom_gradient(x[0].exp(), x, |gradient| vec![gradient * 5]);
        let results = [x[0].cast(DType::F64).square(), x[0] * x[0].stop_gradient(), custom];
        results.map(|result| result.sum_all().gradients(x)[0]).to_vec()
    });
    let gradients: Vec<_> = function(&input).iter().map(HostArray::to_vec::<f32>).collect();
    assert_eq!(gradients, [[6.0, -2.0], [3.0, -1.0], [5.0, 5.0]]);
}
