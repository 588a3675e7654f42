//! The errors of a product that rounds its rows to 8 bits, with a scale for each block.

use hardwire_kernels::params::Blocks;

use super::elements::{Random, largest, numbers, tensor};
use crate::ir::{Graph, Node, Op, Tensor};

/// If the node is such a product, the size of a kernel's blocks, and that of any other engine's.
pub(super) fn sizes(graph: &Graph, node: &Node) -> Option<[usize; 2]> {
    let (Op::MatMul, &[_, weights]) = (&node.op, &node.inputs[..]) else { return None };
    let weights = graph.constant_of(weights).filter(|it| it.shape().len() == 2)?;
    let blocks = weights.transposed(&[1, 0]).as_blocks()?;
    Some([Blocks::group(blocks.format.block), blocks.rounding?])
}

/// `x` with the errors of rounding in blocks of each size, and as much again at random.
///
/// Chance alone would miss errors that all lean one way, as those of equal elements do. The real
/// ones alone would miss the other side of a near tie.
pub(super) fn with_errors(x: &Tensor, sizes: [usize; 2], random: &mut Random) -> Tensor {
    let (values, depth) = (numbers(x), x.shape()[x.shape().len() - 1]);
    let mut noisy = values.clone();
    for (row, noisy) in values.chunks(depth).zip(noisy.chunks_mut(depth)) {
        for size in sizes.into_iter().skip(usize::from(sizes[0] == sizes[1])) {
            for (block, noisy) in row.chunks(size).zip(noisy.chunks_mut(size)) {
                let step = largest(block) / 127.0;
                let moved = block.iter().zip(noisy).filter(|(x, _)| x.is_finite() && **x != 0.0);
                for (x, noisy) in moved {
                    let chance = if size == sizes[1] { random.signed() / 2.0 } else { 0.0 };
                    *noisy += ((x / step).round_ties_even() + chance) * step - x;
                }
            }
        }
    }
    tensor(&x.ty(), noisy.into_iter())
}
