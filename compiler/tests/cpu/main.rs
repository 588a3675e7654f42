//! The CPU kernels against the reference evaluator, on each instruction set and thread count.

mod activations;
mod blends;
mod caches;
mod chains;
mod elementwise;
mod emulator;
mod fellows;
mod halves;
mod products;
mod recurrent;
mod rows;
mod support;
mod suppress;
mod threads;
mod tied;
mod tiled;
mod windows;
