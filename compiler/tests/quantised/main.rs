//! Eight-bit models: the kernels against the evaluator, and files against ONNX's reference.

mod kernels;
mod support;
