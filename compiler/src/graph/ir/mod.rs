//! The graph that every front end builds and every pass rewrites.

mod attributes;
pub(crate) mod blocks;
mod cell;
mod copy;
mod forest;
mod graph;
mod grid;
mod infer;
mod layout;
mod op;
pub(crate) mod planes;
mod print;
mod rescale;
mod scalar;
mod tensor;
pub(crate) mod terms;
mod types;
mod window;

pub(crate) use attributes::mask_and_spans;
pub use attributes::{Check, Custom, CustomKernel, Loop, NormKind, PoolKind, Scoring, ZeroRows};
pub(crate) use blocks::{BlockFormat, Blocks, Line, Shift};
pub(crate) use cell::{Cell, CellKind};
pub use forest::Forest;
pub use graph::{Graph, Input, Node, Output, State, Value};
pub use grid::Grid;
pub(crate) use grid::sum_type;
pub use hardwire_kernels::{BinaryOp, Combine, DType, ReduceOp, UnaryOp};
pub use layout::Layout;
pub use op::Op;
pub use rescale::{Rescale, Rounding};
pub use scalar::Scalar;
pub use tensor::{Element, Tensor};
pub use types::TensorType;
pub use window::{Window, WindowAxis};
