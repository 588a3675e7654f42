//! The native half of the Python package. `hardwire/_native.pyi` gives each function's signature.
//!
//! A model, a plan and an instance are each a function that owns it, and that makes the next.
//! Whatever takes time runs without the GIL.

mod device;
mod errors;
mod model;
mod plan;

use std::ffi::CStr;

use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyTuple};
use pyo3::{IntoPyObjectExt, ffi};

/// A Python function of positional arguments.
fn function<R: for<'py> IntoPyObject<'py>>(
    py: Python<'_>,
    name: &'static CStr,
    body: impl Fn(&Bound<'_, PyTuple>) -> PyResult<R> + Send + Sync + 'static,
) -> PyResult<Py<PyCFunction>> {
    let call = PyCFunction::new_closure(py, Some(name), None, move |arguments, _| {
        body(arguments)?.into_py_any(arguments.py())
    });
    call.map(Bound::unbind)
}

fn fill(module: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = module.py();
    module.setattr("version", env!("CARGO_PKG_VERSION"))?;
    module.setattr("read", function(py, c"read", model::read)?)?;
    module.setattr("gpu", function(py, c"gpu", device::describe)?)
}

/// What Python calls to import `hardwire._native`.
///
/// # Safety
/// The calling thread holds the GIL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PyInit__native() -> *mut ffi::PyObject {
    let definition = Box::leak(Box::new(ffi::PyModuleDef {
        m_base: ffi::PyModuleDef_HEAD_INIT,
        m_name: c"_native".as_ptr(),
        m_doc: std::ptr::null(),
        m_size: -1,
        m_methods: std::ptr::null_mut(),
        m_slots: std::ptr::null_mut(),
        m_traverse: None,
        m_clear: None,
        m_free: None,
    }));
    Python::attach(|py| {
        // SAFETY: the definition is never freed, and the call gives a new reference or an error.
        let module = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyModule_Create(definition)) };
        let filled = module.and_then(|module| fill(&module).map(|()| module.into_ptr()));
        filled.unwrap_or_else(|error| {
            error.restore(py);
            std::ptr::null_mut()
        })
    })
}
