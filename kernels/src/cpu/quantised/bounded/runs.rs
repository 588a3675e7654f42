//! Multiplies a block that is ready by one panel.

use core::arch::asm;
use core::arch::x86_64::*;
use core::sync::atomic::{Ordering, compiler_fence};

use super::corrections::{add_outliers, add_up_levels};
use super::{Block, CHUNK, Lanes, Measures, PIECE, Pair, STEP, STRIP, Ymm};
use crate::cpu::quantised::lanes::avx2::pinned;

pub(super) struct Job {
    pub weights: *const u8,
    /// The panel that comes next.
    pub next: *const u8,
    /// Which half of the strip gets the sums.
    pub half: usize,
    /// The activations' zero.
    pub zero: i32,
    /// What the two zeros add to each sum.
    pub both: i32,
    /// Null, or what the right side's zero adds to each row.
    pub terms: *const i32,
}

/// # Safety
/// `rows::prepare` filled the block for this tile. The panel has its depth, and the terms its rows.
#[inline(always)]
pub(super) unsafe fn multiply<const ROWS: usize>(block: &Block, job: &Job) {
    <Ymm>::outline(
        #[inline(always)]
        // SAFETY: by the contract the block has whole tiles, whose runs and outliers lie in the panel.
        move || unsafe {
            let (weights, tiles) = (job.weights.add(STEP), block.count.div_ceil(ROWS));
            let totals = job.weights.cast::<[Ymm; 2]>().read_unaligned();
            let nothing = [Ymm::splat(0); 2];
            let levels = if block.is_centred { add_up_levels(block, weights) } else { nothing };
            let all = block.sums.cast::<Pair>().add(job.half);
            // Each tile fetches its share of the next panel: a few lines first, and the rest in long runs.
            let lines = (block.depth / 4 + 1).div_ceil(tiles);
            let burst = lines.min(12);
            let pace = (lines - burst) * STEP * 21 / block.depth;
            let mut ahead = Ahead { line: job.next, pace };
            // Each row has what a tile starts from, and then what one in nibbles does.
            let mut starts = [[totals; 2]; ROWS];
            for (at, floor, levels) in [(0, i32::from(block.floor), levels), (1, 0, nothing)] {
                let (factor, both) = (Ymm::splat(floor - job.zero), Ymm::splat(job.both));
                let mut start = levels;
                for (sum, total) in start.iter_mut().zip(&totals) {
                    *sum = sum.add(total.low_product(factor)).add(both);
                }
                starts.iter_mut().for_each(|row| row[at] = start);
            }
            let limits = weights.add(block.depth / 4 * STEP).cast::<Measures>();
            let (mut measures, chunks) = (block.measures, block.depth.div_ceil(CHUNK));
            for first in (0..tiles).map(|tile| tile * ROWS) {
                let (sums, in_nibbles) =
                    (all.add(first * STRIP / 2), measures.read_unaligned() != 0);
                for _ in 0..burst {
                    ahead.fetch(STEP);
                }
                let is_centred = block.is_centred && !in_nibbles;
                let mut start = starts.as_mut_ptr().cast::<Pair>().add(in_nibbles.into());
                if !job.terms.is_null() {
                    let [low, high] = starts[0][usize::from(in_nibbles)];
                    for row in 0..ROWS {
                        let term = Ymm::splat(*job.terms.add((first + row).min(block.count - 1)));
                        sums.add(row * STRIP / 2)
                            .write_unaligned([low.add(term).0, high.add(term).0]);
                    }
                    start = sums;
                }
                let tile = |plane: usize| Tile {
                    rows: block.planes[plane].add(first * chunks * CHUNK),
                    measures: measures.add(1),
                    limits: limits.add(if is_centred { chunks } else { 0 }),
                    first: if plane == 0 { start } else { sums },
                    factor: 1 << (4 * plane),
                    steps: block.depth / 4,
                    offsets: block.offsets.cast(),
                    weights: weights.cast(),
                    sums,
                };
                if is_centred {
                    tile(0).add_runs::<ROWS, true>(&mut ahead);
                } else {
                    for plane in 0..1 + usize::from(in_nibbles) {
                        tile(plane).add_runs::<ROWS, false>(&mut ahead);
                    }
                }
                measures = measures.add(1 + chunks);
            }
            add_outliers(block, weights, all.cast());
        },
    )
}

/// How far the next panel has been fetched, and the bytes to fetch for four steps of a long run.
struct Ahead {
    line: *const u8,
    pace: usize,
}

impl Ahead {
    #[inline(always)]
    fn fetch(&mut self, bytes: usize) {
        <Ymm>::prefetch(self.line);
        self.line = self.line.wrapping_add(bytes);
    }
}

struct Tile {
    rows: *const u8,
    measures: *const Measures,
    limits: *const Measures,
    /// What the first run is added to, laid out as the sums are.
    first: *const Pair,
    /// What a code of these rows is worth.
    factor: i16,
    steps: usize,
    offsets: *const Pair,
    weights: *const Pair,
    sums: *mut Pair,
}

impl Tile {
    /// # Safety
    /// The tile is one of a block's. If it is `CENTRED`, the offsets are those of its weights.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn add_runs<const ROWS: usize, const CENTRED: bool>(&self, ahead: &mut Ahead) {
        let (mut step, mut rows, mut from) = (0, self.rows, self.first);
        // SAFETY: a run of 4 steps or more starts at a multiple of 4, and each ends within the depth.
        unsafe {
            macro_rules! add_four {
                ($words:ident, $starts:literal) => {
                    let weights = self.weights.add(step);
                    add_step::<ROWS>(&mut $words, rows, weights, $starts);
                    add_step::<ROWS>(&mut $words, rows.add(4), weights.add(1), false);
                    add_step::<ROWS>(&mut $words, rows.add(8), weights.add(2), false);
                    add_step::<ROWS>(&mut $words, rows.add(12), weights.add(3), false);
                    (step, rows) = (step + 4, rows.add(ROWS * PIECE));
                };
            }
            while step < self.steps {
                let length = self.longest_run(step / (CHUNK / 4)).min(self.steps - step);
                if length == 4 {
                    // The other half of the chunk has the same limit.
                    let end = (step / 8 * 8 + 8).min(self.steps / 4 * 4);
                    while step != end {
                        let mut words = [self.start::<CENTRED>(step, step + 4); ROWS];
                        add_four!(words, true);
                        self.widen(words, &mut from);
                    }
                    continue;
                }
                if length > 4 {
                    let end = step + length / 4 * 4;
                    let mut words = [self.start::<CENTRED>(step, end); ROWS];
                    add_four!(words, true);
                    while step != end {
                        ahead.fetch(ahead.pace);
                        add_four!(words, false);
                    }
                    self.widen(words, &mut from);
                    continue;
                }
                let (mut at, end) = (step, self.steps.min(step + 4));
                macro_rules! add_short {
                    ($length:literal) => {
                        let (rows, weights) = (rows.add(4 * (at - step)), self.weights.add(at));
                        let mut words = [self.start::<CENTRED>(at, at + $length); ROWS];
                        add_step(&mut words, rows, weights, true);
                        if $length == 2 {
                            add_step(&mut words, rows.add(4), weights.add(1), false);
                        }
                        self.widen(words, &mut from);
                        at += $length;
                    };
                }
                while length > 1 && at + 1 < end {
                    add_short!(2);
                }
                while at < end {
                    add_short!(1);
                }
                (step, rows) = (step + 4, rows.add(ROWS * PIECE));
            }
        }
    }

    /// The steps in a run of a chunk.
    ///
    /// # Safety
    /// The tile has that chunk.
    #[inline(always)]
    unsafe fn longest_run(&self, chunk: usize) -> usize {
        // SAFETY: the limits and the measures have each chunk.
        let [limits, measures] =
            [self.limits, self.measures].map(|all| unsafe { all.add(chunk).read_unaligned() });
        // A field keeps its top bit if it fits, and none borrows.
        let fits = |field: u32| limits.wrapping_sub(measures) >> (16 * field + 15) & 1 == 1;
        (0..4).rfind(|&field| fits(field)).map_or(1, |field| 2 << field)
    }

    /// What takes the block's levels out of a run.
    ///
    /// # Safety
    /// As for [`Self::add_runs`], and the run lies within the depth.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn start<const CENTRED: bool>(&self, first: usize, end: usize) -> Pair {
        // SAFETY: the offsets have one more step than the weights.
        unsafe {
            if !CENTRED {
                return [_mm256_setzero_si256(); 2];
            }
            let from = self.offsets.add(first).read_unaligned();
            let to = self.offsets.add(end).read_unaligned();
            [_mm256_sub_epi16(from[0], to[0]), _mm256_sub_epi16(from[1], to[1])]
        }
    }

    /// Adds a run to the sums so far, which are then the tile's own.
    ///
    /// # Safety
    /// The tile is one of a block's.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn widen<const ROWS: usize>(&self, words: [Pair; ROWS], from: &mut *const Pair) {
        // SAFETY: a block has sums for whole tiles.
        unsafe {
            let factor = Ymm::<false>(_mm256_set1_epi16(self.factor));
            for (row, words) in words.iter().enumerate() {
                for (at, word) in words.iter().enumerate() {
                    let sum = from.cast::<Ymm>().add(row * STRIP + at).read_unaligned();
                    let to = self.sums.cast::<Ymm>().add(row * STRIP + at);
                    to.write_unaligned(sum.dot(Ymm(*word), factor));
                }
            }
        }
        *from = self.sums;
        compiler_fence(Ordering::SeqCst);
    }
}

/// # Safety
/// Each row's piece has four bytes from there, and the weights a step.
#[cfg_attr(not(unoptimised), inline(always))]
unsafe fn add_step<const ROWS: usize>(
    words: &mut [Pair; ROWS],
    rows: *const u8,
    weights: *const Pair,
    is_first: bool,
) {
    // SAFETY: it reads what the contract names.
    unsafe {
        let weights = weights.read_unaligned();
        for (row, words) in words.iter_mut().enumerate() {
            let codes = _mm256_set1_epi32(rows.add(row * PIECE).cast::<i32>().read_unaligned());
            if is_first {
                for (word, weights) in words.iter_mut().zip(weights) {
                    *word = pinned(_mm256_add_epi16(*word, _mm256_maddubs_epi16(codes, weights)));
                }
            } else {
                *words = add_products(*words, codes, weights);
            }
        }
    }
}

/// With intrinsics the sums wander between registers, and no register is spare.
#[target_feature(enable = "avx2")]
#[inline]
fn add_products([mut low, mut high]: Pair, codes: __m256i, weights: Pair) -> Pair {
    // SAFETY: these are AVX2's instructions, on registers alone.
    unsafe {
        asm!(
            "vpmaddubsw {spare}, {codes}, {first}",
            "vpmaddubsw {codes}, {codes}, {second}",
            "vpaddw {low}, {low}, {spare}",
            "vpaddw {high}, {high}, {codes}",
            low = inout(ymm_reg) low,
            high = inout(ymm_reg) high,
            codes = inout(ymm_reg) codes => _,
            first = in(ymm_reg) weights[0],
            second = in(ymm_reg) weights[1],
            spare = out(ymm_reg) _,
            options(nostack, preserves_flags),
        )
    };
    [low, high]
}
