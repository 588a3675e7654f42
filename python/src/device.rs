//! The GPUs that sessions have asked for.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use hardwire_runtime::gpu::{Gpu, Wait};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::Failure;

/// Opening a GPU takes a large part of a second, so it stays open.
pub fn open(index: usize) -> Result<Gpu, Failure> {
    static OPEN: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = open.get(&index) {
        return Ok(gpu.clone());
    }
    let gpu = Gpu::open(index, Wait::Auto).map_err(Failure::device)?;
    Ok(open.entry(index).or_insert(gpu).clone())
}

/// The target that suits the GPU of this number.
pub fn describe(arguments: &Bound<'_, PyTuple>) -> PyResult<&'static str> {
    let (index,) = arguments.extract()?;
    let gpu = arguments.py().detach(|| open(index))?;
    let unknown = || Failure::device(format_args!("no target runs on {gpu:?}"));
    Ok(gpu.target().ok_or_else(unknown)?)
}
