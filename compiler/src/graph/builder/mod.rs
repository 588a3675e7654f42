//! The methods that front ends build graphs with. They follow NumPy and PyTorch: operands
//! broadcast, a negative axis counts from the end, and images are `[batch, channels, spatial..]`.

mod attention;
mod caches;
mod checks;
mod control;
mod elementwise;
mod fixed;
mod indexing;
mod products;
mod random;
mod rows;
mod strided;
mod trees;
mod views;
mod windows;

pub use attention::AttentionOptions;
pub use indexing::PadMode;
pub(crate) use random::RANDOM_STATE;
pub use rows::BatchNorm;
pub(crate) use trees::{Subtree, Test, Trees};
pub use windows::Rounding;

use crate::Result;
use crate::error::ensure;
use crate::ir::{Graph, Value};

impl Graph {
    /// The position of one of `x`'s axes, counting from the end if negative.
    pub fn axis(&self, x: Value, axis: isize) -> Result<usize> {
        resolve_axis(axis, self.rank(x)).map_err(|error| error.at(format!("{:?}", self.shape(x))))
    }
}

fn resolve_axis(axis: isize, rank: usize) -> Result<usize> {
    let rank = rank as isize;
    ensure!((-rank..rank).contains(&axis), "there is no axis {axis} among {rank} dimensions");
    Ok(axis.rem_euclid(rank) as usize)
}

/// The positions of distinct axes, ascending.
fn resolve_axes(axes: &[isize], rank: usize) -> Result<Vec<usize>> {
    let mut resolved =
        axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    resolved.sort_unstable();
    ensure!(resolved.is_sorted_by(|a, b| a < b), "the axes {axes:?} name one dimension twice");
    Ok(resolved)
}
