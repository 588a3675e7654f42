//! The ONNX importer, against the ONNX test suite, ONNX Runtime and files that are wrong.

mod conformance;
mod folder;
mod kinds;
mod python;
