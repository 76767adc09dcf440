//! Compiling a program for a mesh, and running it.

use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use tpuft_pipeline::progress::Unit;
use tpuft_pipeline::{Error, Result};

use super::{DeviceArray, Runtime, failed, tile};
use crate::array::Shape;
use crate::mesh::{Mesh, Sharding};
use crate::pjrt::{CompileOptions, LoadedExecutable};

/// One argument of a run.
pub(crate) enum Arg<'a> {
    /// Stays usable, even if the program would like to overwrite it.
    Keep(&'a DeviceArray),
    /// Its memory goes to the result that `tf.aliasing_output` names, or is freed after the run.
    Donate(DeviceArray),
}

impl Arg<'_> {
    fn array(&self) -> &DeviceArray {
        match self {
            Self::Keep(array) => array,
            Self::Donate(array) => array,
        }
    }
}

/// A program that is ready to run on a mesh.
pub(crate) struct Executable {
    loaded: LoadedExecutable,
    runtime: Runtime,
    mesh: Mesh,
    positions: Range<usize>,
    reaper: Reaper,
}

/// Drops donated arrays on a thread of its own. The CPU plugin makes whoever drops one wait for the
/// run that took it, and on any device a step's hundreds of handles would delay the next dispatch.
struct Reaper(Option<(Sender<Vec<DeviceArray>>, JoinHandle<()>)>);

impl Reaper {
    fn start() -> Self {
        let (sender, arrays) = mpsc::channel();
        Self(Some((sender, thread::spawn(move || arrays.into_iter().for_each(drop)))))
    }

    fn take(&self, arrays: Vec<DeviceArray>) {
        let _ = self.0.as_ref().map(|(sender, _)| sender.send(arrays));
    }
}

impl Drop for Reaper {
    /// Joined, so that no call into the plugin races with the end of the process.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

impl Runtime {
    /// Compiles StableHLO with Shardy annotations, or loads the result of an earlier process.
    pub(crate) fn compile(&self, stablehlo: &str, mesh: &Mesh) -> Result<Executable> {
        let positions = self.local_positions(mesh)?;
        let (client, sink) = (&self.0.client, self.0.sink.as_ref());
        let options = CompileOptions::spmd(self.0.devices[..mesh.devices()].iter().map(|d| d.id));
        // The CPU plugin packs the right side of a large product only once if that is an argument,
        // and from then on knows it by its address, whatever has been written there since. It does
        // not take an element of a tuple for an argument.
        let options = options.tupled(!self.is_accelerator());
        self.0.compilations.fetch_add(1, Ordering::Relaxed);
        let entry = self.0.cache.as_ref().map(|cache| cache.entry(stablehlo, &options.to_bytes()));
        let load = |bytes: &[u8]| LoadedExecutable::deserialize(client, bytes);
        let loaded = match entry.as_ref().and_then(|entry| entry.load(load, sink)) {
            Some(loaded) => loaded,
            None => {
                let _bar = sink.bar("compiling", Unit::Count, None);
                let loaded = LoadedExecutable::compile(client, stablehlo, &options);
                let loaded = loaded.map_err(failed("compile the program"))?;
                entry.inspect(|entry| entry.store(loaded.serialize(), sink));
                loaded
            }
        };
        let devices = &self.0.devices[positions.clone()];
        if !loaded.runs_on(devices).map_err(failed("load the program"))? {
            return Err(Error::new("the plugin placed the program on other devices than asked"));
        }
        Ok(Executable {
            loaded,
            runtime: self.clone(),
            mesh: *mesh,
            positions,
            reaper: Reaper::start(),
        })
    }

    /// How many programs were asked for, whether they were compiled or found on disk.
    pub(crate) fn compilations(&self) -> usize {
        self.0.compilations.load(Ordering::Relaxed)
    }
}

impl Executable {
    /// Starts a run, and returns without waiting for it. `outputs` repeats what the program's
    /// signature says of its results.
    pub(crate) fn run(
        &self,
        args: Vec<Arg>,
        outputs: &[(Shape, Sharding)],
    ) -> Result<Vec<DeviceArray>> {
        assert!(args.iter().all(|arg| arg.array().mesh == self.mesh), "an argument's mesh differs");
        let tiles = |device: usize| args.iter().map(|arg| &arg.array().buffers[device]).collect();
        let lists: Vec<_> = (0..self.positions.len()).map(tiles).collect();
        let kept = (0..).zip(&args).filter(|(_, arg)| matches!(arg, Arg::Keep(_)));
        let kept: Vec<i64> = kept.map(|(index, _)| index).collect();
        let results = {
            let _turn = self.runtime.0.launch.lock().unwrap_or_else(PoisonError::into_inner);
            self.loaded.execute(&lists, &kept).map_err(failed("run the program"))?
        };
        let donated = |arg| if let Arg::Donate(array) = arg { Some(array) } else { None };
        self.reaper.take(args.into_iter().filter_map(donated).collect());
        assert_eq!(results[0].len(), outputs.len(), "the program has another number of results");
        let mut results: Vec<_> = results.into_iter().map(Vec::into_iter).collect();
        let (mesh, first) = (self.mesh, self.positions.start);
        let gather = |(shape, sharding): &(Shape, Sharding)| {
            let buffers: Vec<_> = results.iter_mut().filter_map(Iterator::next).collect();
            let actual = buffers[0].shape().map_err(failed("run the program"))?;
            let expected = tile::shape_of(shape, &sharding.tile(&mesh, &shape.dims, first));
            assert_eq!(actual, expected, "a result is not {shape:?} as {sharding:?} on {mesh}");
            Ok(DeviceArray {
                shape: shape.clone(),
                mesh,
                sharding: sharding.clone(),
                first,
                buffers,
            })
        };
        outputs.iter().map(gather).collect()
    }
}
