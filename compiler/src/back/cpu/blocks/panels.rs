//! Interleaves the lines of [`Blocks`] into the panels that kernels read.

use hardwire_kernels::cpu::Typed;
use hardwire_kernels::params::{self, Address, BlockProduct, Real};

use super::ways;
use crate::back::cpu::encode::{Encoder, Placed};
use crate::ir::{BlockFormat, Blocks, DType, Layout, Shift};

/// The weights as this kernel reads them. Only the first schedule that has them packs them.
pub(super) fn store(
    blocks: &Blocks,
    kernel: Typed<BlockProduct>,
    encoder: &mut Encoder<'_>,
) -> params::Blocks {
    let mut known = encoder.weights.panels.iter();
    if let Some(&(_, panels)) = known.find(|(source, _)| source.is_copy_of(blocks)) {
        return panels;
    }
    let BlockFormat { bits, used_bits, .. } = blocks.format;
    let bits = if params::Blocks::takes_any_bits(kernel.set) { used_bits } else { bits };
    let panels = pack(blocks, bits, ways::width(kernel), encoder);
    encoder.weights.panels.push((blocks.clone(), panels));
    panels
}

fn pack(blocks: &Blocks, bits: usize, width: usize, encoder: &mut Encoder<'_>) -> params::Blocks {
    let (format, count, mut line) = (blocks.format, blocks.count(), blocks.blank_line());
    let panels = blocks.lines().div_ceil(width);
    let room = |of_line: &[u8]| vec![0; panels * width * of_line.len()];
    let [mut scales, mut shifts, mut factors] =
        [&line.scales, &line.shifts, &line.factors].map(|bytes| room(bytes));
    let block_bytes = format.block / 8 * bits * width;
    let codes = encoder.weights.add_with(panels * count * block_bytes, |codes| {
        for index in 0..blocks.lines() {
            blocks.read(index, &mut line);
            let (panel, column) = (index / width, index % width);
            let words = codes[panel * count * block_bytes..].as_chunks_mut().0;
            spread_codes(&line.codes, bits, &mut words[column..], width);
            for (from, to, size) in [
                (&line.scales, &mut scales, format.scales.size()),
                (&line.shifts, &mut shifts, format.shift_bytes()),
                (&line.factors, &mut factors, 2),
            ] {
                if !from.is_empty() {
                    spread(
                        from,
                        size,
                        &mut to[panel * width * from.len() + column * size..],
                        width,
                    );
                }
            }
        }
    });
    let view = |offset, dtype, shape: [usize; 3]| {
        Placed { address: Address::weights(offset), dtype, layout: Layout::dense(&shape) }.view()
    };
    let mut stored = |bytes: &[u8], dtype: DType, length: usize| match bytes.len() / dtype.size() {
        0 => params::View::none(),
        all => {
            view(encoder.weights.add_bytes(bytes), dtype, [panels, all / panels / length, length])
        }
    };
    let (zero, zeros, offsets) = match format.shift {
        Shift::Fixed(zero) => (zero, &[][..], &[][..]),
        Shift::Zero => (0, &shifts[..], &[][..]),
        Shift::Offset => (0, &[][..], &shifts[..]),
    };
    params::Blocks {
        bits,
        block: format.block,
        codes: view(codes, DType::U8, [panels, count, block_bytes]),
        scales: stored(&scales, format.scales, width),
        offsets: stored(offsets, format.scales, width),
        factors: stored(&factors, DType::F16, 2 * width),
        zeros: stored(zeros, DType::I8, width),
        zero: Real::new(zero.into()),
    }
}

// These two touch every weight, and so avoid calls: see `ir/copy.rs`.

/// Writes a column's words, `width` apart.
fn spread_codes(codes: &[u64], bits: usize, words: &mut [[u8; 4]], width: usize) {
    let (mut at, count) = (0, codes.len());
    while at < count {
        let (low, high) = (codes[at] as u32, (codes[at] >> 32) as u32);
        if bits == 4 {
            words[at * width] = (low | high << 4).to_le_bytes();
        } else if bits < 8 {
            let (more, nibbles) = (bits - 4, 0x0f0f_0f0f);
            let (steps, mask) = (4 / more, ((1 << more) - 1) * 0x0101_0101);
            let (first, step) = (at / steps * (steps + 1), at % steps);
            words[(first + 1 + step) * width] =
                (low & nibbles | (high & nibbles) << 4).to_le_bytes();
            let above = (low >> 4 & mask | (high >> 4 & mask) << more) << (2 * more * step);
            words[first * width] = (u32::from_le_bytes(words[first * width]) | above).to_le_bytes();
        } else {
            words[2 * at * width] = low.to_le_bytes();
            words[(2 * at + 1) * width] = high.to_le_bytes();
        }
        at += 1;
    }
}

/// Writes a column's numbers of `size` bytes, `width` numbers apart.
fn spread(from: &[u8], size: usize, to: &mut [u8], width: usize) {
    let (mut at, count) = (0, from.len());
    while at < count {
        to[at / size * size * width + at % size] = from[at];
        at += 1;
    }
}
