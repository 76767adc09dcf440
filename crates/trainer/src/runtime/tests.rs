//! The runtime on the real CPU plugin.

use std::fs;

use tpuft_pipeline::progress::{Recorder, Silent};

use super::*;
use crate::array::{DType, HostArray, Shape};
use crate::graph::{Graph, ProgramBuilder};
use crate::mesh::Axis;

/// Doubles a 4 x 6 matrix in place, and sums the original.
pub(super) fn double_and_sum(mesh: &Mesh) -> String {
    let [data, fsdp, model] = Axis::ALL.map(|axis| mesh.size(axis));
    let tiled = r#"sdy.sharding = #sdy.sharding<@mesh, [{"data", "fsdp"}, {"model"}]>"#;
    format!(
        r#"sdy.mesh @mesh = <["data"={data}, "fsdp"={fsdp}, "model"={model}]>
func.func @main(%x: tensor<4x6xf32> {{{tiled}, tf.aliasing_output = 0 : i32}})
    -> (tensor<4x6xf32> {{{tiled}}}, tensor<f32> {{sdy.sharding = #sdy.sharding<@mesh, []>}}) {{
  %twice = stablehlo.add %x, %x : tensor<4x6xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0, 1]
      : (tensor<4x6xf32>, tensor<f32>) -> tensor<f32>
  return %twice, %sum : tensor<4x6xf32>, tensor<f32>
}}"#
    )
}

fn matrix(scale: f32) -> HostArray {
    HostArray::new(&[4, 6], (0..24).map(|value| value as f32 * scale).collect())
}

fn tiled() -> Sharding {
    Sharding::new(&[&[Axis::Data, Axis::Fsdp], &[Axis::Model]])
}

fn check_runs(runtime: &Runtime, mesh: &Mesh) {
    let program = runtime.compile(&double_and_sum(mesh), mesh).unwrap();
    let scalar = (Shape::new(DType::F32, &[]), Sharding::replicated());
    let outputs = [(matrix(1.0).shape().clone(), tiled()), scalar];
    let input = runtime.upload(&matrix(1.0), mesh, &tiled()).unwrap();
    let doubled = program.run(vec![Arg::Keep(&input)], &outputs).unwrap().remove(0);
    let results = program.run(vec![Arg::Donate(doubled)], &outputs).unwrap();
    results[0].wait().unwrap();
    assert_eq!(results[0].to_host().unwrap(), matrix(4.0), "{mesh}");
    assert_eq!(results[1].to_host().unwrap().to_vec::<f32>(), [552.0], "{mesh}");
    assert_eq!(input.to_host().unwrap(), matrix(1.0), "a kept argument changed on {mesh}");
}

#[test]
fn one_program_gives_the_same_results_on_every_mesh() {
    let (one, eight) = (Runtime::cpu(1), Runtime::cpu(8));
    check_runs(&one, &Mesh::data_parallel(1));
    for mesh in ["data=4", "model=3", "data=2,fsdp=2,model=2"] {
        check_runs(&eight, &mesh.parse().unwrap());
    }
    assert_eq!((one.compilations(), eight.compilations()), (1, 3));
    assert!(one.local_positions(&Mesh::data_parallel(2)).unwrap_err().is_usage());
}

/// The CPU plugin hands only large products to the library that would remember an operand.
#[test]
fn a_large_product_reads_what_its_argument_holds_now() {
    const SIZE: usize = 1024;
    let (runtime, mesh, whole) = (Runtime::cpu(1), Mesh::data_parallel(1), Sharding::replicated());
    let ones = HostArray::new(&[SIZE, SIZE], vec![1_f32; SIZE * SIZE]);
    let graph = Graph::default();
    let mut program = ProgramBuilder::new(&graph);
    let [x, w] = [(); 2].map(|()| program.argument(ones.shape().clone(), whole.clone()));
    program.update(w, w + x.einsum("ab,bc->ac", w) / SIZE as f64);
    let program = program.finish(mesh);
    let double = runtime.compile(&program.text, &mesh).unwrap();

    let [x, mut w] = [(); 2].map(|()| runtime.upload(&ones, &mesh, &whole).unwrap());
    for expected in [2.0, 4.0, 8.0, 16.0] {
        w = double.run(vec![Arg::Keep(&x), Arg::Donate(w)], &program.results).unwrap().remove(0);
        assert_eq!(w.to_host().unwrap().to_vec::<f32>()[0], expected);
    }
}

#[test]
fn every_element_type_and_odd_size_survives_the_round_trip() {
    let (runtime, mesh) = (Runtime::cpu(2), Mesh::data_parallel(2));
    for dtype in [DType::Bool, DType::I32, DType::U32, DType::BF16, DType::F32, DType::F64] {
        for dims in [&[2][..], &[2, 0], &[6, 5, 3], &[2, 70_000]] {
            let shape = Shape::new(dtype, dims);
            let bytes: Vec<_> = (0..=shape.bytes()).map(|index| u8::from(index % 7 < 3)).collect();
            let unaligned = HostArray::from_bytes(shape, bytes::Bytes::from(bytes).slice(1..));
            let array = runtime.upload_rows(&unaligned, dims[0], &mesh).unwrap();
            assert!(array.to_host().unwrap() == unaligned, "{array:?}");
        }
    }
}

#[test]
fn hosts_feed_contiguous_rows_even_when_device_ids_interleave() {
    let devices: Vec<_> =
        (0..8).map(|id| Device { id, process: id as usize / 2 % 2, kind: "TPU".into() }).collect();
    let arranged = |host, count| arrange(&devices, |device| device.process == host, count);
    let (order, local) = arranged(1, None).unwrap();
    assert_eq!(order.iter().map(|device| device.id).collect::<Vec<_>>(), [0, 1, 4, 5, 2, 3, 6, 7]);
    assert_eq!(rows_of(&"data=2,fsdp=2,model=2".parse().unwrap(), 16, local.clone()), 8..16);
    assert_eq!(rows_of(&"model=8".parse().unwrap(), 16, local), 0..16);
    assert!(arranged(0, Some(4)).unwrap_err().to_string().contains("used whole"));
}

#[test]
fn hosts_own_each_tile_exactly_once() {
    let (runtime, mesh) = (Runtime::cpu(4), "data=2,model=2".parse().unwrap());
    for (axis, owned) in [(Axis::Data, [1, 1]), (Axis::Model, [2, 0])] {
        let mut first = runtime.upload(&matrix(1.0), &mesh, &Sharding::new(&[&[axis]])).unwrap();
        let (shape, sharding) = (first.shape.clone(), first.sharding.clone());
        let buffers = first.buffers.split_off(2);
        let second = DeviceArray { shape, mesh, sharding, first: 2, buffers };
        let tiles = [first.own_tiles().unwrap(), second.own_tiles().unwrap()];
        assert_eq!([tiles[0].len(), tiles[1].len()], owned);
        assert_eq!(tile::join(first.shape(), &tiles.concat()), matrix(1.0));
        assert_eq!(second.to_host().is_ok(), axis == Axis::Model);
    }
}

#[test]
fn a_cached_program_runs_and_a_damaged_one_is_compiled_again() {
    let (folder, mesh) = (tempfile::tempdir().unwrap(), "data=2,model=2".parse().unwrap());
    let run = || {
        let (mut runtime, sink) = (Runtime::cpu(4), Arc::new(Recorder::default()));
        let inner = Arc::get_mut(&mut runtime.0).unwrap();
        inner.cache = Some(ExecutableCache::new(folder.path().into(), u64::MAX, String::new()));
        inner.sink = sink.clone();
        check_runs(&runtime, &mesh);
        let entry = fs::read_dir(&folder).unwrap().next().unwrap().unwrap();
        (sink.text(), entry.path(), std::os::unix::fs::DirEntryExt::ino(&entry))
    };
    let (said, entry, inode) = run();
    assert_eq!(said, "");
    assert_eq!(run(), (said, entry.clone(), inode), "the entry was written again");
    let mut bytes = fs::read(&entry).unwrap();
    bytes[100] ^= 1;
    fs::write(&entry, bytes).unwrap();
    assert!(run().0.contains("is damaged"));
    assert_eq!(run().0, "");
}

#[test]
fn running_out_of_memory_is_told_from_other_failures() {
    let (runtime, mesh) = (Runtime::cpu(1), Mesh::data_parallel(1));
    let error = runtime.compile("not a program", &mesh).err().unwrap();
    assert!(!is_out_of_memory(&error) && error.hint().is_some(), "{error}");
    // More than the address space, so it fails whatever the kernel would overcommit.
    let huge = "tensor<16777216x16777216xf32>";
    let text = format!(
        "func.func @main(%x: tensor<f32>) -> {huge} {{
           %y = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> {huge}
           return %y : {huge}
         }}"
    );
    let input = runtime.upload(&HostArray::scalar(1f32), &mesh, &Sharding::replicated()).unwrap();
    let outputs = [(Shape::new(DType::F32, &[1 << 24, 1 << 24]), Sharding::replicated())];
    let run = runtime.compile(&text, &mesh).unwrap().run(vec![Arg::Keep(&input)], &outputs);
    let error = run.and_then(|results| results[0].wait()).unwrap_err();
    assert!(is_out_of_memory(&error), "{error}");
}

#[test]
fn an_accelerator_that_cannot_be_used_is_an_error_with_the_fix() {
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("broken.so");
    fs::write(&broken, "not a library").unwrap();
    let open = |hardware, kind, plugin: &std::path::Path| {
        let options = DeviceOptions { kind, ..DeviceOptions::default() };
        let find = |_, _: &dyn Sink| PluginFile::given(plugin, "a test");
        Runtime::open_on(&hardware, find, &options, Arc::new(Silent)).err().unwrap()
    };
    let (tpus, gpu) = (Hardware { tpus: 4, gpus: 0 }, Hardware { tpus: 0, gpus: 1 });
    for (hardware, said) in [(tpus, "the TPU (found 4 TPU chips)"), (gpu, "the GPU (found 1")] {
        let error = open(hardware, None, &broken);
        assert!(error.to_string().contains(said) && error.to_string().contains("broken.so"));
        let hint = error.hint().unwrap();
        assert!(hint.contains("tpuft plugin install") && hint.contains("--device cpu"), "{hint}");
    }
    assert!(open(tpus, None, &test_plugins::cpu()).to_string().contains("for cpu, not tpu"));
    assert!(open(gpu, Some(DeviceKind::Tpu), &broken).hint().unwrap().contains("tpuft compile"));
}
