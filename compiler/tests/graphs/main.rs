//! The builder, the optimiser and lowering, on graphs made in code.

mod builder;
mod control;
mod generator;
mod passes;
mod precision;
mod random;
mod support;
