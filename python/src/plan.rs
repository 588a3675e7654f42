//! Running a compiled model on Python's buffers.

use std::sync::Mutex;

use hardwire_loader::{Input, Instance, Plan};
use hardwire_runtime::gpu::Gpu;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCFunction, PyTuple};

use crate::errors::Failure;
use crate::function;

/// An element type, a shape, and the elements.
type Output = (&'static str, Vec<usize>, Py<PyByteArray>);

/// A function that runs a new instance, for one caller at a time.
pub fn load(py: Python<'_>, plan: &Plan, gpu: Option<&Gpu>) -> PyResult<Py<PyCFunction>> {
    // SAFETY: this process compiled the plan.
    let instance = py.detach(|| unsafe {
        gpu.map_or_else(|| Instance::new(plan), |gpu| Instance::on_gpu(plan, gpu))
    });
    let instance = Mutex::new(instance.map_err(Failure::from)?);
    function(py, c"run", move |arguments| {
        let busy = |_| Failure::argument("this instance is in use, or a run of it panicked");
        run(&mut *instance.try_lock().map_err(busy)?, arguments)
    })
}

/// Takes the bytes of each input, and the number of each output that is wanted.
fn run(instance: &mut Instance, arguments: &Bound<'_, PyTuple>) -> PyResult<Vec<Output>> {
    let (py, plan) = (arguments.py(), instance.plan().clone());
    let (buffers, wanted): (Vec<PyBuffer<u8>>, Vec<usize>) = arguments.extract()?;
    let inputs = buffers.iter().map(input).collect::<Result<Vec<_>, _>>()?;
    let outputs = py.detach(|| instance.run(&inputs)).map_err(Failure::from)?;
    let output = |at: usize| {
        let (shape, bytes) = (outputs.shape(at)?.collect(), outputs.bytes(at)?);
        Ok((plan.outputs()[at].dtype.name(), shape, PyByteArray::new(py, bytes).unbind()))
    };
    Ok(wanted.into_iter().map(output).collect::<Result<_, Failure>>()?)
}

fn input(buffer: &PyBuffer<u8>) -> Result<Input<'_>, Failure> {
    let bytes = match buffer.len_bytes() {
        0 => &[],
        _ if !buffer.is_c_contiguous() => return Err(Failure::argument("an input has gaps")),
        // SAFETY: the buffer keeps this many bytes in place. As with any function of NumPy's that
        // releases the GIL, no other thread may write them meanwhile.
        length => unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast(), length) },
    };
    Ok(Input::from_bytes(bytes))
}
