//! The GPU back end. Every machine compiles the kernels for both vendors, and runs AMD's in the
//! simulator. On one with a GPU, `-- --ignored --skip injected::` runs the rest.

mod api;
mod build;
#[path = "../graphs/caches.rs"]
mod caches;
mod cases;
#[path = "../graphs/checks.rs"]
mod checks;
mod control;
mod cores;
mod coverage;
mod decoding;
mod device;
mod extremes;
mod factors;
mod flags;
mod fusion;
mod generations;
#[path = "../graphs/generator.rs"]
mod generator;
mod harness;
mod hopper;
mod injected;
mod machine_code;
mod mma;
#[path = "../graphs/networks.rs"]
mod networks;
mod scalars;
mod simulator;
#[path = "../graphs/specials.rs"]
mod specials;
#[expect(dead_code, reason = "its checks on the CPU are for the tests of graphs")]
#[path = "../graphs/support.rs"]
mod support;
mod thin;
mod transfers;
#[path = "../cpu/trees.rs"]
mod trees;
mod ways;
