//! Prints a graph as StableHLO with Shardy annotations.
//!
//! The text form carries no promise of compatibility, so all of its syntax is in this file.

use std::fmt::Display;

use super::convolution::{Convolution, Form};
use super::op::{Binary, Comparison, Op, Unary};
use super::program::Port;
use super::region::Region;
use super::{Node, Value};
use crate::array::{DType, Shape};
use crate::mesh::{Axis, Mesh, Sharding};

/// The module whose `main` takes `arguments` and gives `results`. Only `live` nodes are printed.
pub(super) fn module(
    nodes: &[Node],
    live: &[bool],
    mesh: &Mesh,
    arguments: &[Port],
    results: &[Port],
) -> String {
    let values: Vec<_> = results.iter().map(|port| port.value).collect();
    let mut printer = Printer { nodes, mesh, live, text: String::new() };
    let port = |port: &Port| {
        let shape = printer.shape(port.value);
        let sharding = printer.sharding(&port.sharding, shape);
        let alias = port.donated_to.map(|result| format!(", tf.aliasing_output = {result} : i32"));
        let alias = alias.unwrap_or_default();
        format!("{} {{sdy.sharding = #sdy.sharding{sharding}{alias}}}", type_of(shape))
    };
    let arguments =
        list(arguments.iter().map(|a| format!("{}: {}", printer.name(a.value), port(a))));
    let results = list(results.iter().map(port));
    let axes = list(Axis::ALL.map(|axis| format!("\"{}\"={}", axis.name(), mesh.size(axis))));
    let partitions = mesh.devices();

    printer.line(format!(
        "module @tpuft attributes {{mhlo.num_partitions = {partitions} : i32, \
         mhlo.num_replicas = 1 : i32}} {{"
    ));
    printer.line(format!("sdy.mesh @mesh = <[{axes}]>"));
    printer.line(format!("func.func public @main({arguments}) -> ({results}) {{"));
    printer.nodes(0..nodes.len(), 0);
    printer.line(format!("return {} : {}\n}}\n}}", printer.names(&values), printer.types(&values)));
    printer.text
}

struct Printer<'a> {
    nodes: &'a [Node],
    mesh: &'a Mesh,
    live: &'a [bool],
    text: String,
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text.push_str(line.as_ref());
        self.text.push('\n');
    }

    fn shape(&self, value: Value) -> &Shape {
        &self.nodes[value.node].shapes[value.index]
    }

    fn name(&self, value: Value) -> String {
        let node = &self.nodes[value.node];
        match node.op {
            Op::StopGradient | Op::CustomGradient(_) => self.name(node.inputs[value.index]),
            Op::Shard(_) if self.mesh.devices() == 1 => self.name(node.inputs[0]),
            _ => format!("%v{}_{}", value.node, value.index),
        }
    }

    fn names(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| self.name(value)))
    }

    fn types(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| type_of(self.shape(value))))
    }

    fn sharding(&self, sharding: &Sharding, shape: &Shape) -> String {
        let dim = |dim| {
            let axes = sharding.axes(dim).iter().filter(|&&axis| self.mesh.size(axis) > 1);
            format!("{{{}}}", list(axes.map(|axis| format!("\"{}\"", axis.name()))))
        };
        format!("<@mesh, [{}]>", list((0..shape.dims.len()).map(dim)))
    }

    fn nodes(&mut self, ids: std::ops::Range<usize>, depth: usize) {
        for id in ids {
            if self.live[id] && self.nodes[id].depth == depth {
                self.node(id);
            }
        }
    }

    fn region(&mut self, region: &Region) {
        let declare = |&value: &Value| format!("{}: {}", self.name(value), self.types(&[value]));
        self.line(format!("^bb0({}):", list(region.parameters.iter().map(declare))));
        self.nodes(region.nodes.clone(), region.depth);
        let (names, types) = (self.names(&region.results), self.types(&region.results));
        self.line(format!("stablehlo.return {names} : {types}"));
    }

    fn node(&mut self, id: usize) {
        let Node { op, inputs, shapes, .. } = &self.nodes[id];
        let results = list((0..shapes.len()).map(|index| format!("%v{id}_{index}")));
        let (shape, out) = (&shapes[0], list(shapes.iter().map(type_of)));
        let (x, input_types) = (self.names(inputs), self.types(inputs));
        let signature = format!("({input_types}) -> ({out})");
        let scalar = type_of(&Shape::new(shape.dtype, &[]));

        let operation = match op {
            Op::Parameter | Op::StopGradient | Op::CustomGradient(_) => return,
            Op::Shard(_) if self.mesh.devices() == 1 => return,
            Op::Shard(sharding) => {
                let sharding = self.sharding(sharding, shape);
                return self
                    .line(format!("{results} = sdy.sharding_constraint {x} {sharding} : {out}"));
            }
            Op::While { condition, body, .. } => {
                self.line(format!("{results} = \"stablehlo.while\"({x}) ({{"));
                self.region(condition);
                self.line("}, {");
                self.region(body);
                return self.line(format!("}}) : {signature}"));
            }
            Op::ScatterAdd => {
                let rank = self.shape(inputs[1]).dims.len();
                return self.line(format!(
                    "{results} = \"stablehlo.scatter\"({x}) ({{\n\
                     ^bb0(%a{id}: {scalar}, %b{id}: {scalar}):\n\
                     %c{id} = stablehlo.add %a{id}, %b{id} : {scalar}\n\
                     stablehlo.return %c{id} : {scalar}\n\
                     }}) {{scatter_dimension_numbers = #stablehlo.scatter<\
                     update_window_dims = [{rank}], inserted_window_dims = [0], \
                     scatter_dims_to_operand_dims = [0], index_vector_dim = {rank}>}} : {signature}"
                ));
            }
            Op::Gather => {
                let (rank, width) = (shape.dims.len() - 1, self.shape(inputs[0]).dims[1]);
                return self.line(format!(
                    "{results} = \"stablehlo.gather\"({x}) {{dimension_numbers = #stablehlo.gather<\
                     offset_dims = [{rank}], collapsed_slice_dims = [0], start_index_map = [0], \
                     index_vector_dim = {rank}>, slice_sizes = array<i64: 1, {width}>}} : {signature}"
                ));
            }

            Op::Scalar(value) => {
                format!("constant dense<{}> : {out}", literal(shape.dtype, *value))
            }
            Op::Constant(array) => {
                let hex: String = array.bytes().iter().map(|byte| format!("{byte:02X}")).collect();
                format!("constant dense<\"0x{hex}\"> : {out}")
            }
            Op::Iota(axis) => format!("iota dim = {axis} : {out}"),
            Op::Unary(op) => format!("{} {x} : {out}", unary(*op)),
            Op::Binary(op) => format!("{} {x} : {out}", binary(*op)),
            Op::Compare(op) => format!("compare {}, {x} : {signature}", comparison(*op)),
            Op::Select => format!("select {x} : {signature}"),
            Op::Convert => format!("convert {x} : {signature}"),
            Op::Broadcast(dims) => format!("broadcast_in_dim {x}, dims = {dims:?} : {signature}"),
            Op::Reshape => format!("reshape {x} : {signature}"),
            Op::Transpose(order) => format!("transpose {x}, dims = {order:?} : {signature}"),
            Op::Concatenate(axis) => format!("concatenate {x}, dim = {axis} : {signature}"),
            Op::Barrier => format!("optimization_barrier {x} : {out}"),
            Op::Slice { axis, start } => {
                let bounds = shape.dims.iter().enumerate().map(|(dim, size)| {
                    let start = if dim == *axis { *start } else { 0 };
                    format!("{start}:{}", start + size)
                });
                format!("slice {x} [{}] : {signature}", list(bounds))
            }
            Op::Index(axis) | Op::Update(axis) => {
                let (&index, arrays) = inputs.split_last().expect("the index is the last input");
                self.line(format!("%z{id} = stablehlo.constant dense<0> : tensor<i32>"));
                let start = |dim| if dim == *axis { self.name(index) } else { format!("%z{id}") };
                let x =
                    format!("{}, {}", self.names(arrays), list((0..shape.dims.len()).map(start)));
                let starts = list(shape.dims.iter().map(|_| "tensor<i32>"));
                let signature = format!("({}, {starts}) -> {out}", self.types(arrays));
                match op {
                    Op::Index(_) => {
                        format!("dynamic_slice {x}, sizes = {:?} : {signature}", shape.dims)
                    }
                    _ => format!("dynamic_update_slice {x} : {signature}"),
                }
            }
            Op::Einsum(letters) => {
                let (batch, summed) = (letters.shared_axes(true), letters.shared_axes(false));
                let precision = precision(self.shape(inputs[0]).dtype);
                format!(
                    "dot_general {x}, batching_dims = {:?} x {:?}, contracting_dims = {:?} x {:?}, \
                     precision = [{precision}, {precision}] : {signature}",
                    batch.0, batch.1, summed.0, summed.1
                )
            }
            Op::Convolution(own) => {
                let attributes = convolution(own, [0, 1].map(|i| self.shape(inputs[i])), shape);
                format!("convolution({x}) {attributes} : {signature}")
            }
            Op::Sum(axes) | Op::Max(axes) => {
                let (combine, start) = match op {
                    Op::Sum(_) => ("add", 0.0),
                    _ => ("maximum", f64::NEG_INFINITY),
                };
                let start = literal(shape.dtype, start);
                self.line(format!("%z{id} = stablehlo.constant dense<{start}> : {scalar}"));
                format!(
                    "reduce({x} init: %z{id}) applies stablehlo.{combine} across \
                     dimensions = {axes:?} : ({input_types}, {scalar}) -> {out}"
                )
            }
        };
        self.line(format!("{results} = stablehlo.{operation}"));
    }
}

fn convolution(convolution: &Convolution, [left, right]: [&Shape; 2], result: &Shape) -> String {
    let &Convolution { form, ref kernel, stride, groups } = convolution;
    let space = 0..kernel.len() - 2;
    // The axes' roles, and where space starts among those of the right input and of the result.
    let (roles, [in_right, in_result]) = match form {
        Form::InputGradient if groups == 1 => ("[b, _, f]x[i, o, _]->[b, _, f]", [2, 1]),
        Form::Forward | Form::InputGradient => ("[b, _, f]x[o, i, _]->[b, _, f]", [2, 1]),
        Form::KernelGradient => ("[f, _, b]x[i, _, o]->[f, b, _]", [1, 2]),
    };
    let [step, left_gap, right_gap] = [Form::Forward, Form::InputGradient, Form::KernelGradient]
        .map(|strided| if form == strided { stride } else { 1 });
    let padding = list(space.clone().map(|axis| {
        let span = |size: usize, gap: usize| ((size - 1) * gap) as i64;
        let before = (kernel[2 + axis] / 2) as i64;
        let reached = span(result.dims[in_result + axis], step)
            + span(right.dims[in_right + axis], right_gap);
        format!("[{before}, {}]", reached - span(left.dims[1 + axis], left_gap) - before)
    }));
    let [step, left_gap, right_gap] = [step, left_gap, right_gap].map(|n| vec![n; space.len()]);
    let reverse = vec![form == Form::InputGradient; space.len()];
    let (batches, features) = if form == Form::KernelGradient { (groups, 1) } else { (1, groups) };
    let precision = format!("#stablehlo<precision {}>", precision(left.dtype));
    format!(
        "dim_numbers = {}, window = {{stride = {step:?}, pad = [{padding}], \
         lhs_dilate = {left_gap:?}, rhs_dilate = {right_gap:?}, reverse = {reverse:?}}} \
         {{batch_group_count = {batches} : i64, feature_group_count = {features} : i64, \
         precision_config = [{precision}, {precision}]}}",
        roles.replace('_', &list(space))
    )
}

/// By default a TPU rounds the `f32` inputs of a product to bf16, and a GPU to TF32.
fn precision(inputs: DType) -> &'static str {
    if inputs == DType::BF16 { "DEFAULT" } else { "HIGHEST" }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn type_of(shape: &Shape) -> String {
    let element = match shape.dtype {
        DType::Bool => "i1",
        DType::I32 => "i32",
        DType::U32 => "ui32",
        DType::BF16 => "bf16",
        DType::F32 => "f32",
        DType::F64 => "f64",
    };
    let dims: String = shape.dims.iter().map(|size| format!("{size}x")).collect();
    format!("tensor<{dims}{element}>")
}

/// Floats are printed as their bits, which is exact. Integers saturate.
fn literal(dtype: DType, value: f64) -> String {
    match dtype {
        DType::Bool => (value > 0.0).to_string(),
        DType::I32 => (value as i32).to_string(),
        DType::U32 => (value as u32).to_string(),
        DType::BF16 => format!("0x{:04X}", half::bf16::from_f64(value).to_bits()),
        DType::F32 => format!("0x{:08X}", (value as f32).to_bits()),
        DType::F64 => format!("0x{:016X}", value.to_bits()),
    }
}

fn unary(op: Unary) -> &'static str {
    match op {
        Unary::Negate => "negate",
        Unary::Exp => "exponential",
        Unary::Log => "log",
        Unary::Tanh => "tanh",
        Unary::Sigmoid => "logistic",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Sqrt => "sqrt",
        Unary::Rsqrt => "rsqrt",
    }
}

fn binary(op: Binary) -> &'static str {
    match op {
        Binary::Add => "add",
        Binary::Subtract => "subtract",
        Binary::Multiply => "multiply",
        Binary::Divide => "divide",
        Binary::Maximum => "maximum",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::Xor => "xor",
        Binary::ShiftRight => "shift_right_logical",
    }
}

fn comparison(op: Comparison) -> &'static str {
    match op {
        Comparison::Equal => "EQ",
        Comparison::Less => "LT",
        Comparison::LessOrEqual => "LE",
    }
}
