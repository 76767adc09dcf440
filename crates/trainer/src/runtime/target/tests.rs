//! Compiling with the real libtpu, and no TPU.

use tpuft_pipeline::progress::Silent;

use super::*;
use crate::runtime::test_plugins;

fn fit(target: &str, program: impl Fn(&Mesh) -> String) -> Fit {
    test_plugins::tpu();
    let target = Target::parse(target).unwrap();
    let mesh = Mesh::data_parallel(target.devices());
    target.compile(&program(&mesh), &mesh, &Silent).unwrap()
}

/// Sums the rows of a matrix that has 8 on each device.
fn sum_of_rows(mesh: &Mesh) -> String {
    let (devices, matrix) = (mesh.devices(), format!("tensor<{}x256xf32>", mesh.devices() * 8));
    format!(
        r#"sdy.mesh @mesh = <["data"={devices}]>
func.func @main(%x: {matrix} {{sdy.sharding = #sdy.sharding<@mesh, [{{"data"}}, {{}}]>}})
    -> (tensor<256xf32> {{sdy.sharding = #sdy.sharding<@mesh, [{{}}]>}}) {{
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
      : ({matrix}, tensor<f32>) -> tensor<256xf32>
  return %sum : tensor<256xf32>
}}"#
    )
}

#[test]
fn every_generation_compiles_from_one_chip_to_a_pod() {
    for name in ["v2-8", "v3-8", "v4-8", "v5e-1", "v5e-256", "v5p-8", "v6e-8", "tpu7x-8"] {
        let fit = fit(name, sum_of_rows);
        assert!(fit.fits && (8 << 10..1 << 20).contains(&fit.peak_bytes), "{fit:?}");
        assert!(fit.estimated_step_seconds.unwrap() > 0.0, "{fit:?}");
        let talks = fit.kernels.iter().any(|kernel| kernel.kind.starts_with("all-reduce"));
        assert!(talks == (fit.devices > 1) || name == "tpu7x-8", "{fit:?}");
    }
}

const MATRICES: &str = "tensor<4x256x256xbf16>";

/// A loop whose `body` makes `%{name}_out` from `%{name}_in`, counting from `start` to `limit`.
fn repeat(name: &str, input: &str, (start, limit): (i32, &str), body: &str) -> String {
    format!(
        "%{name}_start = stablehlo.constant dense<{start}> : tensor<i32>
         %{name}:2 = stablehlo.while(%{name}_i = %{name}_start, %{name}_in = {input})
             : tensor<i32>, {MATRICES}
         cond {{
           %go = stablehlo.compare LT, %{name}_i, {limit} : (tensor<i32>, tensor<i32>) -> tensor<i1>
           stablehlo.return %go : tensor<i1>
         }} do {{
           {body}
           %next = stablehlo.add %{name}_i, %one : tensor<i32>
           stablehlo.return %next, %{name}_out : tensor<i32>, {MATRICES}
         }}"
    )
}

fn nested_loops(outer_limit: &str) -> Fit {
    let product = format!(
        "%inner_out = stablehlo.dot_general %inner_in, %inner_in, batching_dims = [0] x [0],
             contracting_dims = [2] x [1] : ({MATRICES}, {MATRICES}) -> {MATRICES} loc(\"square\")"
    );
    let inner = repeat("inner", "%outer_in", (2, "%seven"), &product);
    let body = format!("{inner}\n %outer_out = stablehlo.tanh %inner#1 : {MATRICES}");
    let outer = repeat("outer", "%x", (0, outer_limit), &body);
    fit("v5e-1", |_| {
        format!(
            "func.func @main(%x: {MATRICES}, %given: tensor<i32>) -> {MATRICES} {{
               %one = stablehlo.constant dense<1> : tensor<i32>
               %seven = stablehlo.constant dense<7> : tensor<i32>
               {outer}
               return %outer#1 : {MATRICES}
             }}"
        )
    })
}

#[test]
fn a_loop_counts_once_for_each_trip() {
    for (limit, runs, unknown) in [("%seven", 35, 0), ("%given", 5, 1)] {
        let fit = nested_loops(limit);
        let square = fit.kernels.iter().find(|kernel| kernel.origin == "square").unwrap();
        assert_eq!((square.runs, fit.loops_counted_once), (runs, unknown), "{fit:?}");
        assert!(fit.estimated_cycles.unwrap() >= runs * square.cycles.unwrap());
        let expected = (runs * 4 * 2 * 256 * 256 * 256) as f64;
        assert!((fit.flops.unwrap() / expected - 1.0).abs() < 0.01, "{fit:?}");
    }
}

#[test]
fn a_program_that_is_too_large_reports_what_it_wanted() {
    let matrix = "tensor<65536x131072xf32>";
    let fit = fit("v5e-1", |_| {
        format!(
            "func.func @main(%x: {matrix} {{tf.aliasing_output = 0 : i32}}) -> {matrix} {{
               %y = stablehlo.add %x, %x : {matrix}
               return %y : {matrix}
             }}"
        )
    });
    assert_eq!((fit.fits, fit.peak_bytes, fit.hbm_bytes), (false, 32 << 30, 16 << 30));
    assert_eq!(fit.estimated_cycles, None);
}

#[test]
fn other_wordings_of_a_refusal_are_understood() {
    let older = "Ran out of memory in memory space hbm. Used 20.50G of 15.75G hbm.";
    assert_eq!(wanted_bytes(older), Some(41 << 29));
    let single =
        "Allocation (size=34359738368) would exceed memory (size=17179869184) :: space=hbm";
    assert_eq!(wanted_bytes(single), Some(32 << 30));
    assert_eq!(wanted_bytes("Ran out of memory in memory space vmem. Used 20M of 16M vmem."), None);
}
