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

/// Packed `f32` weights as TF32. With two `planes`, each block is followed by what rounding left.
///
/// The cores cut off each sum toward zero, by one last place of `f32` on average, and that would add up
/// over the layers of a network. So each weight gains one last place, unless it is so short, as a whole
/// number is, that its sums may be exact.
pub(super) fn as_tf32(packed: &[u8], block_bytes: usize, planes: usize) -> Vec<u8> {
    const SIGN: u32 = 1 << 31;
    const KEPT: u32 = !0x1fff;
    const LAST_DIGITS: u32 = 0xff;
    const INFINITY: u32 = 0x7f80_0000;
    const GREATEST: u32 = 0x7f7f_e000;
    let mut split = vec![0; planes * packed.len()];
    for (from, to) in packed.chunks(block_bytes).zip(split.chunks_mut(planes * block_bytes)) {
        let (from, to, mut at) = (from.as_chunks::<4>().0, to.as_chunks_mut::<4>().0, 0);
        let count = from.len();
        // An iterator would be many times slower in an unoptimised macro.
        while at < count {
            let bits = u32::from_le_bytes(from[at]);
            let high = match bits & !SIGN {
                ..GREATEST => (bits + 0x1000) & KEPT,
                GREATEST..INFINITY => bits & KEPT,
                // The other factor's low part may be zero, and so must not meet an infinity.
                INFINITY if planes == 2 => bits & SIGN | 1_f32.to_bits(),
                INFINITY => bits,
                _ => f32::NAN.to_bits(),
            };
            to[at] = high.to_le_bytes();
            if planes == 2 {
                let raised = bits + u32::from(bits & LAST_DIGITS != 0 && bits & !SIGN < GREATEST);
                let low = (f32::from_bits(raised) - f32::from_bits(high)).to_bits();
                let is_finite = low & INFINITY != INFINITY;
                to[count + at] =
                    (if is_finite { (low + 0x1000) & KEPT } else { low }).to_le_bytes();
            }
            at += 1;
        }
    }
    split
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
