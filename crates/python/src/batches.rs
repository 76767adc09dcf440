//! The infeed's batches as dictionaries of NumPy arrays.

use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, PoisonError};

use numpy::ndarray::ArrayViewD;
use numpy::{Element, PyArray};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use tpuft_pipeline::infeed::{self, Dtype, Infeed};
use tpuft_pipeline::progress::Sink;
use tpuft_pipeline::store::{self, Location};
use tpuft_pipeline::{Error, Result};

use crate::raise;

/// Says when a bucket makes trouble. Any thread may call it, so it leaves Python's logging alone.
struct Stderr;

impl Sink for Stderr {
    fn warn(&self, message: &str) {
        writeln!(io::stderr(), "tpuft: warning: {message}").ok();
    }
}

/// An open cache or mixture.
#[pyclass(frozen)]
pub(crate) struct Dataset(infeed::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    fn open(py: Python, cache_dir: &str, tasks: Vec<String>) -> PyResult<Self> {
        store::report_to(Arc::new(Stderr));
        let open = || -> Result<_> {
            let dataset = infeed::Dataset::open(&[Location::parse(cache_dir)?], &tasks)?;
            dataset.caches().iter().try_for_each(|cache| cache.check_files())?;
            Ok(Self(dataset))
        };
        py.detach(open).map_err(raise)
    }

    fn fingerprint(&self) -> &str {
        self.0.fingerprint()
    }

    fn rows(&self, split: &str) -> PyResult<u64> {
        self.0.rows_per_epoch(split).map_err(raise)
    }

    /// Shuffled batches without end. `order` is the batch size, the seed and the first step, and
    /// `rows` is the start and the end of this host's share.
    fn shuffled(
        &self,
        py: Python,
        split: &str,
        order: (usize, u64, u64),
        rows: (usize, usize),
        threads: Option<usize>,
    ) -> PyResult<Batches> {
        let (batch_size, seed, step) = order;
        let mut options = infeed::Options::new(batch_size);
        (options.seed, options.first_step, options.rows) = (seed, step, rows.0..rows.1);
        options.threads = threads.unwrap_or(options.threads);
        py.detach(|| Infeed::train(&self.0, split, options)).map(Batches::new).map_err(raise)
    }

    /// Every row of a split once.
    fn once(&self, py: Python, split: &str, batch_size: usize) -> PyResult<Batches> {
        let start = || match self.0.caches() {
            [cache] => Infeed::once(cache, split, batch_size),
            _ => Err(Error::usage(format!("{} is a mixture", self.0.name()))
                .with_hint("read its tasks one at a time")),
        };
        py.detach(start).map(Batches::new).map_err(raise)
    }
}

/// A running infeed.
#[pyclass(frozen)]
pub(crate) struct Batches {
    /// A forked child has none of its threads, so it may neither read it nor drop it.
    infeed: ManuallyDrop<Mutex<Option<Infeed>>>,
    process: u32,
}

impl Batches {
    fn new(infeed: Infeed) -> Self {
        Self { infeed: ManuallyDrop::new(Mutex::new(Some(infeed))), process: std::process::id() }
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.infeed.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        }
    }
}

#[pymethods]
impl Batches {
    fn __iter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        if self.process != std::process::id() {
            let error = Error::usage("this infeed was started by another process")
                .with_hint("it has threads of its own: give a DataLoader num_workers=0");
            return Err(raise(error));
        }
        let next = || self.infeed.lock().unwrap_or_else(PoisonError::into_inner).as_mut()?.next();
        let Some(batch) = py.detach(next).transpose().map_err(raise)? else { return Ok(None) };
        let arrays = PyDict::new(py);
        for feature in batch.features() {
            let array = match feature.dtype() {
                Dtype::I32 => copy(py, feature.dims(), feature.values()),
                Dtype::F32 => copy(py, feature.dims(), feature.floats()),
            };
            arrays.set_item(PyString::intern(py, feature.name()), array)?;
        }
        Ok(Some(arrays))
    }
}

/// A copy is the caller's to change, as PyTorch demands, and lets the infeed reuse its memory.
fn copy<'py, T: Element>(py: Python<'py>, dims: &[usize], values: &[T]) -> Bound<'py, PyAny> {
    let view = ArrayViewD::from_shape(dims, values).expect("a feature's values fill its shape");
    PyArray::from_array(py, &view).into_any()
}
