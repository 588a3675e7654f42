//! The ONNX importer, against the ONNX test suite, ONNX Runtime and files that are wrong.

mod conformance;
mod folder;
mod fuzz;
mod kinds;
mod options;
mod python;
mod quantised;
mod random;
mod refusals;
mod simulated;
mod writer;
