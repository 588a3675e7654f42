//! The GPU back end. Every machine compiles the kernels for both vendors; one with a GPU runs them.

mod api;
mod build;
mod cases;
mod control;
mod cores;
mod coverage;
mod device;
mod flags;
#[path = "../graphs/generator.rs"]
mod generator;
mod harness;
mod hopper;
mod injected;
mod machine_code;
mod scalars;
mod simulator;
#[expect(dead_code, reason = "its checks on the CPU are for the tests of graphs")]
#[path = "../graphs/support.rs"]
mod support;
mod ways;
