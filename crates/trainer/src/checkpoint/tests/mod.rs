//! Saving, finding, pruning and reading checkpoints.

mod killed;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tpuft_pipeline::progress::{Recorder, Silent};

use super::pieces::Share;
use super::writer::Job;
use super::*;
use crate::array::HostArray;
use crate::mesh::{Axis, Mesh, Sharding};
use crate::runtime::{Runtime, tile};

fn state(step: u64) -> State {
    State {
        step,
        seed: u64::MAX,
        batch_size: 8,
        cache_name: "qa".into(),
        cache_fingerprint: "0123456789abcdef".into(),
        order_version: 1,
        model: "tiny".into(),
        optimizer: "adafactor".into(),
        validation: Some(Score { metric: "accuracy".into(), value: 0.1, higher_is_better: true }),
        ..State::default()
    }
}

fn matrix() -> HostArray {
    HostArray::new(&[4, 6], (0..24).map(|value| value as f32 / 4.0).collect())
}

fn job(run: &Path, host: usize, hosts: usize) -> Job {
    let (run, patience, sink) = (run.into(), Duration::from_secs(60), Arc::new(Silent));
    let (lock, logs) = (None, None);
    Job { run, keep: 0, host, hosts, launch: 0xa1, piece_bytes: 32, patience, sink, lock, logs }
}

/// Saves the job's share of the matrix's columns, and on the first host a scalar slot.
fn save(job: &Job, state: State) -> Result<()> {
    let width = 6 / job.hosts;
    let region = vec![0..4, job.host * width..(job.host + 1) * width];
    let tiles = vec![(region.clone(), tile::cut(&matrix(), &region))];
    let weights = Share { name: "layer.0.weight".into(), shape: matrix().shape().clone(), tiles };
    let count = HostArray::scalar(7);
    let tiles = if job.host == 0 { vec![(vec![], count.clone())] } else { vec![] };
    let slot = Share { name: "count".into(), shape: count.shape().clone(), tiles };
    job.save(state, vec![weights], vec![slot])
}

fn latest(run: &Path) -> Result<Option<Checkpoint>> {
    Checkpoint::latest(&run.into(), &Silent)
}

fn read_matrix(checkpoint: &Checkpoint) -> Result<HostArray> {
    checkpoint.parameters().read("layer.0.weight", matrix().shape())
}

fn file(run: &Path, step: u64, name: &str) -> PathBuf {
    step_folder(&run.into(), step).join(name).as_local().unwrap().into()
}

const FIRST_PIECE: &str = "parameters-000000a1-00000-00000.safetensors";

#[test]
fn arrays_saved_from_any_mesh_come_back_whole() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), Runtime::cpu(8));
    let mut writer = Writer::new(&folder.path().into(), 1, &runtime, Arc::new(Silent)).unwrap();
    for (step, mesh) in (1..).zip(["data=1", "data=8", "data=2,fsdp=2,model=2"]) {
        let mesh: Mesh = mesh.parse().unwrap();
        let sharding = Sharding::new(&[&[Axis::Fsdp], &[Axis::Model]]);
        let array = runtime.upload(&matrix(), &mesh, &sharding).unwrap();
        writer.save(state(step), [("layer.0.weight", &array)], [("v", &array)]).unwrap();
        writer.finish().unwrap();
        let checkpoint = latest(folder.path()).unwrap().unwrap();
        assert_eq!(*checkpoint.state(), state(step));
        assert_eq!(read_matrix(&checkpoint).unwrap(), matrix());
        assert_eq!(checkpoint.slots().read("v", matrix().shape()).unwrap(), matrix());
    }
    let mesh = Mesh::data_parallel(2);
    let bad = runtime.upload_rows(&HostArray::new(&[2], vec![1.0, f32::NAN]), 2, &mesh).unwrap();
    writer.save(state(4), [("bias", &bad)], []).unwrap();
    let error = writer.finish().unwrap_err().to_string();
    assert_eq!(error, "cannot save step 4: `bias` holds a NaN or an infinity");
    assert_eq!(latest(folder.path()).unwrap().unwrap().state().step, 3);
}

#[test]
fn a_pod_commits_only_when_every_host_of_this_launch_has_written() {
    let folder = tempfile::tempdir().unwrap();
    let run = folder.path();
    save(&Job { launch: 0xdead, ..job(run, 2, 3) }, state(5)).unwrap();
    save(&job(run, 1, 3), state(5)).unwrap();
    let error = save(&Job { patience: Duration::ZERO, ..job(run, 0, 3) }, state(5)).unwrap_err();
    assert!(error.to_string().contains("host 2 did not write"), "{error}");
    assert!(latest(run).unwrap().is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| save(&job(run, 0, 3), state(5)).unwrap());
        save(&job(run, 2, 3), state(5)).unwrap();
    });
    let checkpoint = latest(run).unwrap().unwrap();
    assert_eq!(read_matrix(&checkpoint).unwrap(), matrix());
    let files = &checkpoint.manifest.contents.files;
    assert_eq!(checkpoint.location().list().unwrap().len(), files.len() + 1, "leftovers remain");
    for name in files.keys() {
        let bytes = fs::read(file(run, 5, name)).unwrap();
        let piece = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        assert!(piece.iter().map(|(_, view)| view.data().len()).sum::<usize>() <= 32, "{name}");
    }
}

#[test]
fn a_resume_passes_over_unfinished_and_damaged_saves_and_can_redo_them() {
    let folder = tempfile::tempdir().unwrap();
    let (run, sink) = (folder.path(), Recorder::default());
    (1..=4).for_each(|step| save(&job(run, 0, 1), state(step)).unwrap());
    fs::remove_file(file(run, 4, MANIFEST)).unwrap();
    fs::write(file(run, 3, FIRST_PIECE), "cut").unwrap();
    let edited = fs::read_to_string(file(run, 2, MANIFEST)).unwrap().replace("\"qa\"", "\"qb\"");
    fs::write(file(run, 2, MANIFEST), edited).unwrap();
    assert_eq!(Checkpoint::latest(&run.into(), &sink).unwrap().unwrap().state().step, 1);
    assert!(sink.text().contains("has 3 bytes") && sink.text().contains("checksum"));

    let error = save(&job(run, 0, 1), state(1)).unwrap_err();
    assert!(error.hint().unwrap().contains("another job"), "{error}");
    fs::remove_file(file(run, 1, FIRST_PIECE)).unwrap();
    assert!(latest(run).unwrap_err().hint().unwrap().contains("no earlier checkpoint"));
    for step in 2..=4 {
        save(&Job { launch: 2, ..job(run, 0, 1) }, state(step)).unwrap();
        assert_eq!(latest(run).unwrap().unwrap().state().step, step);
    }
}

#[test]
fn no_flipped_bit_changes_what_is_read() {
    let folder = tempfile::tempdir().unwrap();
    save(&job(folder.path(), 0, 1), state(1)).unwrap();
    for name in [MANIFEST, FIRST_PIECE] {
        let path = file(folder.path(), 1, name);
        let (original, mut caught) = (fs::read(&path).unwrap(), 0);
        for index in 0..original.len() {
            let mut bytes = original.clone();
            bytes[index] ^= 1 << (index % 8);
            fs::write(&path, bytes).unwrap();
            let read = |found: Checkpoint| Ok((read_matrix(&found)?, found.manifest.state));
            match latest(folder.path()).and_then(|found| read(found.unwrap())) {
                Ok(read) => assert_eq!(read, (matrix(), state(1)), "byte {index} of {name}"),
                Err(_) => caught += 1,
            }
        }
        // The manifest gives the byte ranges, so a piece's own header is never read.
        assert_eq!(caught, if name == MANIFEST { original.len() } else { 24 });
        fs::write(&path, original).unwrap();
    }
}

#[test]
fn pruning_keeps_the_newest_and_the_best() {
    for (higher_is_better, kept) in [(true, [2, 5, 6]), (false, [3, 5, 6])] {
        let folder = tempfile::tempdir().unwrap();
        let job = Job { keep: 2, ..job(folder.path(), 0, 1) };
        step_folder(&job.run, 0).join(FIRST_PIECE).put(b"from a killed save").unwrap();
        for (step, value) in (1..).zip([0.5, 0.9, 0.2, f64::NAN, 0.9, 0.4]) {
            let validation = Some(Score { metric: "score".into(), value, higher_is_better });
            save(&job, State { validation, ..state(step) }).unwrap();
        }
        assert_eq!(steps(&job.run).unwrap(), kept);
    }
}

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/checkpoint-v1")
}

/// If the fixture is missing, this writes it and fails. Never do that to make a change pass.
#[test]
fn version_1_still_opens_and_a_newer_version_is_refused() {
    if !fixture().exists() {
        [1, 0].into_iter().for_each(|host| save(&job(&fixture(), host, 2), state(3)).unwrap());
        panic!("wrote a new fixture");
    }
    let checkpoint = Checkpoint::open(&step_folder(&fixture().into(), 3)).unwrap().unwrap();
    assert_eq!((checkpoint.state(), read_matrix(&checkpoint).unwrap()), (&state(3), matrix()));
    let count = HostArray::scalar(7);
    assert_eq!(checkpoint.slots().read("count", count.shape()).unwrap(), count);

    let folder = tempfile::tempdir().unwrap();
    save(&job(folder.path(), 0, 1), state(1)).unwrap();
    let newer = br#"{"format": "tpuft-checkpoint", "version": 2}"#;
    step_folder(&folder.path().into(), 2).join(MANIFEST).put(newer).unwrap();
    let error = latest(folder.path()).unwrap_err();
    assert!(error.to_string().contains("format version 2"), "{error}");
}
