//! Weights in the order in which the matrix cores read them.

use super::ROW_BYTES;
use crate::ir::{DType, Layout, Tensor};

/// `[n, taps.., channels]` as `[blocks][n][128 bytes]`, padded with zeros, for threads that each
/// finish `unit` adjacent columns.
pub(in crate::back::gpu) fn pack(weights: &Tensor, dtype: DType, unit: usize) -> Vec<u8> {
    let weights = weights.unpacked();
    let (shape, depth) = (weights.shape(), ROW_BYTES / dtype.size());
    let (last, block) = (shape.len() - 1, shape[0].next_multiple_of(4 * unit) * depth);
    let (taps, tap_blocks) = (Layout::dense(&shape[1..last]), shape[last].div_ceil(depth));
    let mut plain = vec![0; taps.elements() * tap_blocks * block * dtype.size()];
    for at in 0..tap_blocks {
        let part = weights.narrowed(last, at * depth..shape[last].min((at + 1) * depth));
        let taps = taps.strides.iter().map(|stride| stride * (tap_blocks * block) as isize);
        let strides = [depth as isize].into_iter().chain(taps).chain([1]).collect();
        let places = Layout { shape: part.shape().to_vec(), strides, offset: at * block };
        part.copy_into(dtype, &mut plain, &places);
    }
    reorder(&plain, unit)
}

/// Moves each column's row to where a thread's sums are adjacent outputs, and swizzles its bytes.
fn reorder(plain: &[u8], unit: usize) -> Vec<u8> {
    // A thread has the same pair of each eight rows.
    let place = |column: usize| column % unit / 2 * 8 + column / unit * 2 + column % 2;
    let (places, band): ([usize; 64], _) = (std::array::from_fn(place), 4 * unit - 1);
    let mut packed = vec![0; plain.len()];
    let (from, to) = (plain.as_chunks::<16>().0, packed.as_chunks_mut::<16>().0);
    let mut at = 0;
    // An iterator would be many times slower in an unoptimised macro.
    while at < from.len() {
        let column = at / 8;
        let row = column & !band | places[column & band];
        to[row * 8 + ((at ^ row) & 7)] = from[at];
        at += 1;
    }
    packed
}
