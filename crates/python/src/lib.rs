//! `tpuft._native`: the command and the infeed, for the typed Python in `tpuft/` to wrap.

mod batches;

use std::ffi::OsString;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;

pyo3::create_exception!(tpuft, Error, PyException, "What went wrong and where, and then a hint.");

fn raise(error: tpuft_pipeline::Error) -> PyErr {
    let hint = error.hint().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    Error::new_err(format!("{error}{hint}"))
}

/// Runs a command line, and gives its exit status.
#[pyfunction]
fn run(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| tpuft::run(words))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<batches::Dataset>()?;
    module.add_class::<batches::Batches>()?;
    module.add_function(wrap_pyfunction!(run, module)?)
}
