//! Reads the codes of a panel in order, as a byte each.

use super::{AHEAD, Dots, Vector};

/// A place among codes of `BITS`.
pub(super) struct Codes<D: Dots, const BITS: usize, const VECTORS: usize> {
    step: *const u8,
    /// What the block's later codes have above their four low bits.
    high: [D::Words; VECTORS],
}

impl<D: Dots, const BITS: usize, const VECTORS: usize> Codes<D, BITS, VECTORS> {
    /// The bytes of a word of each column.
    const WORDS: usize = 4 * VECTORS * D::Floats::LANES;
    const HAS_HIGH: bool = matches!(BITS, 5 | 6);

    #[inline(always)]
    pub fn new(first: *const u8) -> Self {
        Self { step: first, high: [D::splat(0); VECTORS] }
    }

    /// # Safety
    /// The panel has this word, counted from the current step.
    #[inline(always)]
    pub unsafe fn words(&self, index: usize) -> [D::Words; VECTORS] {
        let mut words = self.high;
        for (vector, word) in words.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *word = unsafe {
                D::load(self.step.add(index * Self::WORDS + vector * 4 * D::Floats::LANES))
            };
        }
        words
    }

    /// Moves past some words, and asks for those that lie [`AHEAD`] of them.
    #[inline(always)]
    fn pass(&mut self, words: usize) {
        for line in (0..words * Self::WORDS).step_by(64) {
            D::Floats::prefetch(self.step.wrapping_add(AHEAD + line).cast());
            D::Floats::prefetch_near(self.step.wrapping_add(AHEAD / 8 + line).cast());
        }
        self.step = self.step.wrapping_add(words * Self::WORDS);
    }

    /// Codes of 5 or 6 bits have one group to a block, so this may be called for each group.
    ///
    /// # Safety
    /// One of those starts here.
    #[inline(always)]
    pub unsafe fn begin_block(&mut self) {
        if Self::HAS_HIGH {
            // SAFETY: the caller's promise.
            self.high = unsafe { self.words(0) };
            self.pass(1);
        }
    }

    /// Four codes of each column. Each half of a step is taken once, in order.
    ///
    /// # Safety
    /// The panel has the current step.
    #[inline(always)]
    pub unsafe fn half(&mut self, half: usize) -> [D::Words; VECTORS] {
        // SAFETY: the caller's promise.
        let mut words = unsafe { self.words(if BITS == 8 { half } else { 0 }) };
        for (word, high) in words.iter_mut().zip(&mut self.high).filter(|_| BITS < 8) {
            *word = D::nibbles(*word)[half];
            if Self::HAS_HIGH {
                [*word, *high] = D::widen(*word, *high, BITS as i32 - 4);
            }
        }
        words
    }

    #[inline(always)]
    pub fn end_step(&mut self) {
        self.pass(BITS / 4);
    }
}
