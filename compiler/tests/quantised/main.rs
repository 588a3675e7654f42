//! Eight-bit models: the kernels against the evaluator, calibration and the accuracy report.

mod calibrated;
mod cores;
#[path = "../cpu/emulator.rs"]
mod emulator;
mod fixed;
mod kernels;
mod ranges;
mod support;
