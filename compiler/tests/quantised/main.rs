//! Eight-bit models: the kernels against the evaluator, calibration and the accuracy report.

mod calibrated;
mod kernels;
mod ranges;
mod support;
