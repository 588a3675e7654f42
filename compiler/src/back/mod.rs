//! The back ends, which choose a kernel for each task, pack its weights and place its buffers.

pub(crate) mod budget;
pub(crate) mod choose;
pub(crate) mod cpu;
pub(crate) mod draft;
pub mod gpu;
pub(crate) mod micro;
pub(crate) mod weights;
