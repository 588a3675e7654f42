//! Models that the macro builds, as a user's crate has them.
#![forbid(unsafe_code)]

mod caches;
mod custom;
mod entries;
mod fellows;
mod field;
mod fuzz;
mod imported;
mod memory;
mod options;
mod processor;
mod quantised;
mod sizes;
mod state;
mod tensors;
mod vocabulary;
