//! The builder, the optimiser and lowering, on graphs made in code.

mod builder;
mod caches;
mod checks;
mod control;
mod extremes;
mod generator;
mod moves;
mod networks;
mod passes;
mod precision;
mod random;
mod specials;
mod support;
