//! The stages of a compilation.

use crate::ir::Graph;
use crate::{Compiled, Error, Options, Result};

/// Compiles a graph into a plan and its packed weights.
pub fn compile(graph: &Graph, options: &Options) -> Result<Compiled> {
    compile_all(std::slice::from_ref(graph), options)
}

/// Compiles one model at several sizes, with a plan for each graph and their weights shared.
pub fn compile_all(_: &[Graph], _: &Options) -> Result<Compiled> {
    Err(Error::new("graphs cannot be lowered"))
}
