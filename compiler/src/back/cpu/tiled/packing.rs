//! Packs weights into the panels that [`Tiling::panels`] describes.
//!
//! The inner loops touch every weight, and so use plain addresses: a macro is not optimised.

use hardwire_kernels::params::{MATRIX_SIDE, Tiling};

use super::Shape;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// Each term is `[column, tap down, tap across, channel]`, and the panels start as zeros. `group` is
/// the bytes of a column that lie together in a tile.
pub(super) fn pack(
    (shape, group): (&Shape, usize),
    terms: &[&[u8]],
    firsts: &[i32],
    panels: &mut [u8],
) {
    let ([down, across], size) = (shape.tap_counts(), shape.factors.size());
    let (taps, pixel, length) = (down * across, shape.channels() * size, shape.panel_bytes());
    let head = length - shape.steps() * terms.len() * Tiling::STEP;
    // A column's panel, and its place there.
    let place = |column: usize| {
        let (group, column) = (column / shape.columns, column % shape.columns);
        (group * shape.columns.div_ceil(MATRIX_SIDE) + column / MATRIX_SIDE, column % MATRIX_SIDE)
    };
    for ((panel, within), first) in (0..).map(place).zip(firsts) {
        panels[panel * length + 4 * within..][..4].copy_from_slice(&first.to_le_bytes());
    }
    let (mut planar, slice_stride) = (vec![0; pixel], taps * terms.len() * Tiling::STEP);
    for (term, weights) in terms.iter().enumerate() {
        for (index, mut weights) in weights.chunks(pixel).enumerate() {
            let (column, tap) = (index / taps, index % taps);
            if shape.is_planar() {
                let (channels, width) = (shape.x.layout.shape[3], shape.window[1].size);
                for (at, weight) in weights.chunks(size).enumerate() {
                    let to = at % channels * width + at / channels;
                    planar[to * size..][..size].copy_from_slice(weight);
                }
                weights = &planar;
            }
            let (panel, within) = place(column);
            let step = head + (tap * terms.len() + term) * Tiling::STEP;
            let tile = within / Tiling::HEIGHT * Tiling::STEP / 2;
            let to = &mut panels[panel * length..]
                [step + tile + within % Tiling::HEIGHT * group..length];
            match group {
                2 => spread::<u16>(weights, to, slice_stride),
                4 => spread::<u32>(weights, to, slice_stride),
                _ => spread::<u64>(weights, to, slice_stride),
            }
        }
    }
}

/// Puts each group in a row of a tile, and each slice in a tile of its own.
fn spread<Group: Copy>(column: &[u8], to: &mut [u8], slice_stride: usize) {
    const SLICE: usize = Tiling::SLICE;
    let (group, row) = (size_of::<Group>(), Tiling::HEIGHT * size_of::<Group>());
    let place = |at: usize| at / SLICE * slice_stride + at % SLICE / group * row + at % group;
    let whole = column.len() / group * group;
    assert!(place(column.len() - 1) < to.len());
    (whole..column.len()).for_each(|at| to[place(at)] = column[at]);
    let (from, mut to, mut at) = (column.as_ptr() as usize, to.as_mut_ptr() as usize, 0);
    while at < whole {
        // SAFETY: `at` starts a whole group, `to` is its place, and the last place was asserted.
        unsafe { *(to as *mut Unaligned<Group>) = *((from + at) as *const Unaligned<Group>) };
        at += group;
        to += if at % SLICE == 0 { slice_stride + row - Tiling::HEIGHT * SLICE } else { row };
    }
}

/// Three `bf16` that add up to each `f32`, and whether all are finite. They are rounded to nearest, so
/// that the products which a kernel leaves out have no bias.
pub(super) fn thirds(floats: &[u8]) -> ([Vec<u8>; 3], bool) {
    const EXPONENT: u32 = 0x7f80_0000;
    let count = floats.len() / 4;
    let (mut terms, mut is_finite) = ([(); 3].map(|()| vec![0; 2 * count]), true);
    let [first, second, third] = terms.each_mut().map(|term| term.as_mut_ptr() as usize);
    let (from, mut at) = (floats.as_ptr() as usize, 0);
    while at < 2 * count {
        let (whole, mut rest) = (from + 2 * at, 0u32);
        // SAFETY: `at` is twice an index below `count`, so the float and each term's half exist.
        unsafe {
            let (bits, number) = ((*(whole as *const Unaligned<u32>)).0, &raw mut rest as *mut f32);
            let mut high = (bits as u64 + 0x8000) as u32 & 0xffff_0000;
            if bits & EXPONENT == EXPONENT {
                is_finite = false;
                let quiet = if bits << 9 == 0 { 0 } else { 0x40 };
                (*((first + at) as *mut Unaligned<u16>)).0 = (bits >> 16) as u16 | quiet;
            } else {
                if high & EXPONENT == EXPONENT {
                    high = bits & 0xffff_0000;
                }
                *number = (*(whole as *const Unaligned<f32>)).0 - *(&raw const high as *const f32);
                let middle = (rest + 0x8000) & 0xffff_0000;
                *number -= *(&raw const middle as *const f32);
                (*((first + at) as *mut Unaligned<u16>)).0 = (high >> 16) as u16;
                (*((second + at) as *mut Unaligned<u16>)).0 = (middle >> 16) as u16;
                (*((third + at) as *mut Unaligned<u16>)).0 = (rest >> 16) as u16;
            }
        }
        at += 2;
    }
    (terms, is_finite)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thirds_add_up_exactly() {
        let patterns = (0..100_000u32).map(|at| at.wrapping_mul(0x9e37_79b9));
        // Below these, the last term is denormal.
        let is_normal = |x: &f32| x.is_finite() && x.abs() > 1e-30;
        let numbers =
            patterns.map(f32::from_bits).filter(is_normal).chain([0.0, f32::MAX, f32::MIN]);
        let numbers = Vec::from_iter(numbers);
        let (terms, is_finite) =
            thirds(&Vec::from_iter(numbers.iter().flat_map(|x| x.to_le_bytes())));
        assert!(is_finite);
        for (at, number) in numbers.into_iter().enumerate() {
            let term = |all: &Vec<u8>| f32::from_le_bytes([0, 0, all[2 * at], all[2 * at + 1]]);
            assert_eq!(
                terms.iter().map(|all| f64::from(term(all))).sum::<f64>(),
                f64::from(number)
            );
        }
    }
}
