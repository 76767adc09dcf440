//! Adding up libtpu's estimates for a program's kernels.
//!
//! The compiler prices each kernel once and records no trip counts, so they are worked out here
//! from each loop's counter.

use serde::Serialize;

use super::hlo::{Computation, Instruction, Module};

/// One kernel of a compiled program.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The compiler's name for it, such as `fusion.12`.
    pub name: String,
    /// Its operation, such as `fusion`, `copy` or `all-reduce`.
    pub kind: String,
    /// The location of the StableHLO operation that it mainly came from, if that had one.
    pub origin: String,
    /// The shape of its result.
    pub shape: String,
    /// How often one step runs it.
    pub runs: u64,
    /// The compiler's estimate for one run.
    pub cycles: Option<u64>,
}

impl Kernel {
    /// The estimate for all its runs, or 0 if it has none.
    pub fn total_cycles(&self) -> u64 {
        self.cycles.unwrap_or(0) * self.runs
    }
}

#[derive(Default)]
pub(super) struct Estimate {
    pub kernels: Vec<Kernel>,
    /// The matrix products of every trip but the first, which XLA's own count leaves out.
    pub repeated_flops: f64,
    pub loops_counted_once: usize,
}

/// Operations that only name memory.
const FREE: &[&str] = &[
    "ConcatBitcast",
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "opt-barrier",
    "after-all",
];

impl Estimate {
    pub(super) fn of(module: &Module) -> Option<Self> {
        let mut estimate = Self::default();
        estimate.walk(module, &Scope { computation: module.entry()?, enclosing: None }, 1);
        Some(estimate)
    }

    fn walk(&mut self, module: &Module, scope: &Scope, runs: u64) {
        for instruction in &scope.computation.instructions {
            let callees = |key| module.callees(instruction, key);
            let plain = |computation| Scope { computation, enclosing: None };
            match instruction.opcode {
                "while" => {
                    let (bodies, conditions) = (callees("body"), callees("condition"));
                    for (body, condition) in bodies.into_iter().zip(conditions) {
                        let this = Loop { outer: scope, instruction, body };
                        let trips = this.trips(condition);
                        self.loops_counted_once += usize::from(trips.is_none());
                        self.walk(module, &this.scope(body), runs * trips.unwrap_or(1));
                    }
                }
                "call" => {
                    callees("to_apply").iter().for_each(|c| self.walk(module, &plain(c), runs))
                }
                "conditional" => {
                    let keys = ["branch_computations", "true_computation", "false_computation"];
                    let branches = keys.into_iter().flat_map(callees).map(|branch| {
                        let mut estimate = Self::default();
                        estimate.walk(module, &plain(branch), runs);
                        estimate
                    });
                    let cycles = |e: &Self| e.kernels.iter().map(Kernel::total_cycles).sum::<u64>();
                    let heaviest = branches.max_by_key(cycles).unwrap_or_default();
                    self.kernels.extend(heaviest.kernels);
                    self.repeated_flops += heaviest.repeated_flops;
                    self.loops_counted_once += heaviest.loops_counted_once;
                }
                _ => {
                    let flops = || product_flops(module, scope.computation, instruction);
                    self.repeated_flops += if runs > 1 { (runs - 1) as f64 * flops() } else { 0.0 };
                    self.kernels.extend(kernel(module, instruction, runs));
                }
            }
        }
    }
}

fn kernel(module: &Module, instruction: &Instruction, runs: u64) -> Option<Kernel> {
    if let ("async-start", [wrapped]) =
        (instruction.opcode, &module.callees(instruction, "calls")[..])
    {
        let inner = kernel(module, wrapped.root(), runs)?;
        return Some(Kernel { kind: format!("{}-start", inner.kind), ..inner });
    }
    let Instruction { name, shape, opcode, .. } = *instruction;
    let kind = instruction.quoted_after("custom_call_target=").unwrap_or(opcode);
    let cycles = instruction.quoted_after("\"estimated_cycles\":").and_then(|n| n.parse().ok());
    // 0 and the largest integer are placeholders, not estimates.
    let cycles = cycles.filter(|cycles| (1..i64::MAX as u64).contains(cycles));
    // An asynchronous operation counts once, at its start, and the scalar unit runs no kernels.
    let is_scalar = opcode != "fusion" && instruction.dims().is_some_and(|dims| dims.is_empty());
    let is_scalar = is_scalar && !shape.starts_with('(') && !opcode.starts_with("all-");
    if cycles.is_none() && (FREE.contains(&kind) || opcode.ends_with("-done") || is_scalar) {
        return None;
    }
    let layouts = shape.split(['{', '}']);
    Some(Kernel {
        name: name.into(),
        kind: kind.into(),
        origin: instruction.quoted_after("op_name=").unwrap_or_default().into(),
        shape: layouts.step_by(2).collect(),
        runs,
        cycles,
    })
}

/// A computation, and the loop that it is the body or the condition of.
struct Scope<'a> {
    computation: &'a Computation<'a>,
    enclosing: Option<&'a Loop<'a>>,
}

struct Loop<'a> {
    outer: &'a Scope<'a>,
    instruction: &'a Instruction<'a>,
    body: &'a Computation<'a>,
}

/// Where a scalar comes from, once copies are seen through.
#[derive(Clone, Copy)]
enum Source<'a> {
    /// An element of the tuple that the computation takes.
    Carried(usize),
    Made(&'a Instruction<'a>),
}

fn source<'a>(computation: &'a Computation, operand: &str) -> Option<Source<'a>> {
    let element = |tuple: &str, index: &str| {
        let (tuple, index) = (computation.get(tuple)?, index.parse().ok()?);
        match tuple.opcode {
            "parameter" => Some(Source::Carried(index)),
            "tuple" => source(computation, tuple.operand(index)?),
            "opt-barrier" => source(computation, &format!("{}#{index}", tuple.operand(0)?)),
            _ => None,
        }
    };
    if let Some((tuple, index)) = operand.split_once('#') {
        return element(tuple, index);
    }
    let made = computation.get(operand)?;
    match made.opcode {
        "copy" | "bitcast" => source(computation, made.operand(0)?),
        "get-tuple-element" => element(made.operand(0)?, made.attribute("index")?),
        _ => Some(Source::Made(made)),
    }
}

impl Scope<'_> {
    /// The value of an integer that is the same whenever it is read.
    fn constant(&self, operand: &str) -> Option<i64> {
        match source(self.computation, operand)? {
            Source::Made(made) => made.arguments.parse().ok().filter(|_| made.opcode == "constant"),
            Source::Carried(index) => {
                let enclosing = self.enclosing?;
                let unchanged = matches!(enclosing.next(index)?, Source::Carried(i) if i == index);
                enclosing.first(index).filter(|_| unchanged)
            }
        }
    }
}

impl<'a> Loop<'a> {
    fn scope(&'a self, computation: &'a Computation) -> Scope<'a> {
        Scope { computation, enclosing: Some(self) }
    }

    /// What an element of the loop's tuple starts as.
    fn first(&self, index: usize) -> Option<i64> {
        self.outer.constant(&format!("{}#{index}", self.instruction.operand(0)?))
    }

    /// What the body makes of an element of the loop's tuple.
    fn next(&self, index: usize) -> Option<Source<'a>> {
        source(self.body, &format!("{}#{index}", self.body.root().name))
    }

    fn trips(&self, condition: &Computation) -> Option<u64> {
        self.bound(condition, condition.root().name)
    }

    /// The most trips that `test` allows. A loop that may also stop early is taken at its longest.
    fn bound(&self, condition: &Computation, test: &str) -> Option<u64> {
        let Source::Made(test) = source(condition, test)? else { return None };
        let (left, right) = (test.operand(0)?, test.operand(1)?);
        if test.opcode == "and" {
            return [left, right].into_iter().filter_map(|side| self.bound(condition, side)).min();
        }
        let Source::Carried(counter) = source(condition, left)? else { return None };
        let Source::Made(update) = self.next(counter)? else { return None };
        let is_counter =
            matches!(source(self.body, update.operand(0)?)?, Source::Carried(i) if i == counter);
        let amount = self.scope(self.body).constant(update.operand(1)?).filter(|_| is_counter)?;
        let distance = self.scope(condition).constant(right)? - self.first(counter)?;
        let (distance, step) = match (test.attribute("direction")?, update.opcode) {
            ("LT", "add") => (distance, amount),
            ("LE", "add") => (distance + 1, amount),
            ("GT", "add") => (-distance, -amount),
            ("GE", "add") => (1 - distance, -amount),
            _ => return None,
        };
        (step > 0).then(|| (distance.max(0) as u64).div_ceil(step as u64))
    }
}

/// The operations of the matrix products in a kernel. On a TPU they are all convolutions.
fn product_flops(module: &Module, computation: &Computation, instruction: &Instruction) -> f64 {
    if instruction.opcode == "convolution" {
        return convolution_flops(computation, instruction).unwrap_or(0.0);
    }
    let within = |fused: &Computation| -> f64 {
        fused.instructions.iter().map(|inner| product_flops(module, fused, inner)).sum()
    };
    module.callees(instruction, "calls").into_iter().map(within).sum()
}

fn convolution_flops(computation: &Computation, convolution: &Instruction) -> Option<f64> {
    let operand = |index| computation.get(convolution.operand(index)?)?.dims();
    let dims = [operand(0)?, operand(1)?, convolution.dims()?];
    let labels = convolution.attribute("dim_labels")?.replace("->", "_");
    let labels: Vec<_> = labels.split('_').collect();
    let size = |which: usize, label| dims[which].get(labels.get(which)?.find(label)?).copied();
    let window = convolution.attribute("window").unwrap_or_default();
    let mut products = (size(1, 'i')? * size(2, 'f')? * size(2, 'b')?) as f64;
    // A batched product is a window that meets one real input at each position, so only the pairs
    // of output and kernel positions that land on an input count.
    for (index, label) in ('0'..='9').enumerate().take(dims[0].len().checked_sub(2)?) {
        let setting = |key: &str, default| {
            let value = window.split(['{', ' ', '}']).find_map(|part| part.strip_prefix(key));
            let value = value.and_then(|value| value.split('x').nth(index)?.split('_').next());
            value.and_then(|value| value.parse::<i64>().ok()).unwrap_or(default)
        };
        let (stride, padding) = (setting("stride=", 1), setting("pad=", 0));
        let (spread, kernel_spread) = (setting("lhs_dilate=", 1), setting("rhs_dilate=", 1));
        let (inputs, taps, outputs) = (size(0, label)?, size(1, label)?, size(2, label)?);
        let places = (0..outputs)
            .flat_map(|out| (0..taps).map(move |tap| out * stride - padding + tap * kernel_spread));
        let real = |place: &i64| place % spread == 0 && (0..inputs).contains(&(place / spread));
        products *= places.filter(real).count() as f64;
    }
    Some(2.0 * products)
}
