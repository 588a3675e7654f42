//! Turning a tile's sums into outputs, and going from tile to tile along the channels.

use super::pad_to_words;
use super::rescale::Scaling;
use super::walk::{COMMON_FACTOR, WEIGHTS};
use crate::back::micro::asm::*;
use crate::back::micro::filter::{Factor, Filter};
use crate::ir::DType;

/// The vectors that hold the output's zero and its bounds throughout a routine.
const BOUNDS: [Q; 3] = [Q(5), Q(6), Q(7)];

pub(super) struct Finisher<'a> {
    filter: &'a Filter,
    scaling: Option<Scaling>,
    /// The factor of every channel, if they have one. It then starts the weights.
    common: Option<Factor>,
    shifts_left: bool,
}

impl<'a> Finisher<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let mut factors = filter.channels.iter().map(|channel| channel.factor);
        let first = filter.channels[0].factor;
        let is_common = filter.rescale.is_some() && factors.clone().all(|factor| factor == first);
        let common = is_common.then_some(first);
        let scaling = filter.rescale.map(|rescale| Scaling {
            rescale,
            keeps_negatives: rescale.low < rescale.zero,
            may_not_shift: factors.clone().any(|factor| factor.right == 0),
            is_normal: factors.clone().all(|factor| factor.multiplier >= 1 << 30),
        });
        Self { filter, scaling, common, shifts_left: factors.any(|factor| factor.left > 0) }
    }

    /// Adds what [`Self::start`] reads.
    pub fn pack_common(&self, for_vectors: bool, to: &mut Vec<u8>) {
        let words = self.common.map(|Factor { multiplier, right, .. }| {
            if for_vectors { [multiplier, -right] } else { [multiplier << 1, right] }
        });
        to.extend(words.into_iter().flatten().flat_map(i32::to_le_bytes));
    }

    /// Adds what [`Self::scalars`], or [`Self::vectors`], reads for these channels.
    pub fn pack(&self, channels: &[usize], for_vectors: bool, to: &mut Vec<u8>) {
        if self.scaling.is_none() || self.common.is_some() {
            return;
        }
        let factors = channels.iter().map(|&channel| self.filter.channels[channel].factor);
        let doubling = u32::from(!for_vectors);
        to.extend(factors.clone().flat_map(|it| (it.multiplier << doubling).to_le_bytes()));
        to.extend(factors.clone().map(|it| if for_vectors { -it.right } else { it.right } as u8));
        to.extend(factors.filter(|_| self.shifts_left).map(|it| it.left as u8));
        pad_to_words(to);
    }

    /// Stores the sums of each channel and pixel, and moves both pointers past them. `offsets` say
    /// how far each later pixel lies from the first. An absent one has 0, and is overwritten.
    pub fn scalars(
        &self,
        asm: &mut Asm,
        sums: &[Vec<Reg>],
        [factors, output]: [Place; 2],
        offsets: &[Slot],
    ) {
        let (dtype, count) = (self.filter.output_type, sums.len());
        let (pointer, factors) = (asm.fetch(output, R0), asm.fetch(factors, R4));
        if self.common.is_some() {
            [R1, R2].into_iter().zip(COMMON_FACTOR).for_each(|(to, slot)| asm.get(to, slot));
        }
        for (channel, sums) in sums.iter().enumerate().take(self.filter.outputs_per_group()) {
            if self.scaling.is_some() && self.common.is_none() {
                asm.load(DType::I32, R1, factors, 4 * channel);
                asm.load(DType::U8, R2, factors, 4 * count + channel);
            }
            for (pixel, &sum) in sums.iter().enumerate().rev() {
                let x = asm.fetch(sum, R3);
                if let Some(scaling) = self.scaling {
                    if let Some(factor) = self.common {
                        asm.apply(Op::Left, x, factor.left);
                    } else if self.shifts_left {
                        asm.load(DType::U8, SPARE, factors, 5 * count + channel);
                        asm.apply(Op::Left, x, SPARE);
                    }
                    scaling.scale(asm, x, R1, R2.into());
                    scaling.clamp(asm, x);
                }
                if pixel == 0 {
                    asm.store_next(dtype, x, pointer, dtype.size() as isize);
                } else {
                    asm.get(SPARE, offsets[pixel - 1]);
                    asm.store(dtype, x, pointer, SPARE);
                }
            }
        }
        asm.put(output, pointer);
        let mut packed = Vec::new();
        self.pack(&vec![0; count], false, &mut packed);
        asm.add(factors, packed.len());
    }

    /// What a routine does once.
    pub fn start(&self, asm: &mut Asm, for_vectors: bool) {
        if self.common.is_some() {
            asm.get(R0, WEIGHTS);
            asm.load_words(&[R1, R2], R0);
            asm.put(WEIGHTS, R0);
            COMMON_FACTOR.into_iter().zip([R1, R2]).for_each(|(slot, word)| asm.put(slot, word));
        }
        if let Some(Scaling { rescale, .. }) = self.scaling.filter(|_| for_vectors) {
            let numbers = [rescale.zero, rescale.low, rescale.high];
            BOUNDS.into_iter().zip(numbers).for_each(|(q, number)| asm.fill_vector(q, number));
        }
    }

    /// Rescales vectors of the same four channels in place, and moves the pointer past their
    /// factors. It overwrites `Q(2)` to `Q(4)`.
    pub fn vectors(&self, asm: &mut Asm, sums: &[Q], factors: Reg) {
        let Some(scaling) = self.scaling else { return };
        let work @ [multipliers, shifts, lefts] = [Q(2), Q(3), Q(4)];
        if let Some(factor) = self.common {
            for (to, slot) in [multipliers, shifts].into_iter().zip(COMMON_FACTOR) {
                asm.get(SPARE, slot);
                asm.vdup(to, SPARE);
            }
            if factor.left > 0 {
                sums.iter().for_each(|&x| asm.vector_shift(x, x, factor.left, false));
            }
        } else {
            asm.load_vector(DType::I32, Lanes::Words, multipliers, factors, true);
            asm.load_vector(DType::I8, Lanes::Words, shifts, factors, true);
            if self.shifts_left {
                asm.load_vector(DType::I8, Lanes::Words, lefts, factors, true);
                sums.iter()
                    .for_each(|&x| asm.vector(VectorOp::Shift { rounds: false }, x, x, lefts));
            }
        }
        for &x in sums {
            scaling.scale_lanes(asm, x, work);
            let steps = [VectorOp::Add, VectorOp::Max, VectorOp::Min].into_iter().zip(BOUNDS);
            steps.for_each(|(op, bound)| asm.vector(op, x, x, bound));
        }
    }
}

/// The channels of each tile. The last overlaps the one before it, so that all are whole; only
/// where there are too few for one tile does a channel repeat.
pub(super) fn tiles(channels: usize, width: usize) -> impl Iterator<Item = Vec<usize>> {
    let starts = (0..channels).step_by(width).map(move |at| at.min(channels.saturating_sub(width)));
    starts.map(move |start| (start..start + width).map(|at| at.min(channels - 1)).collect())
}

/// Runs `body` for each of [`tiles`]. It moves the pointers, each to elements of some size, on.
pub(super) fn each_tile(
    asm: &mut Asm,
    [channels, width]: [usize; 2],
    counter: Place,
    pointers: &[(Place, usize)],
    body: impl FnOnce(&mut Asm),
) {
    if channels <= width {
        return body(asm);
    }
    asm.put(counter, channels.div_ceil(width));
    let top = asm.here();
    body(asm);
    let overlap = (channels.next_multiple_of(width) - channels) as isize;
    if overlap > 0 {
        let left = asm.fetch(counter, R2);
        asm.when(left, Test::Equal, 2, |asm| {
            pointers
                .iter()
                .for_each(|&(it, size)| _ = asm.advance(it, -overlap * size as isize, R2));
        });
    }
    asm.count_down(counter, top);
}
