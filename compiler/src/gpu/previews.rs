//! Has each of Hopper's products bring the next one's weights from memory to the cache.
//!
//! A kernel starts on its own weights one step ahead, which is too late if that step is short.

use std::ops::Range;

use hardwire_kernels::hip::Argument;

/// For each product, the index of its first argument and where its weights lie.
#[derive(Default)]
pub(super) struct Previews(Vec<(usize, Range<usize>)>);

impl Previews {
    pub fn add(&mut self, first_argument: usize, weights: Range<usize>) {
        self.0.push((first_argument, weights));
    }

    pub fn fill(&self, arguments: &mut [Argument]) {
        /// Weights up to this size stay in the cache from run to run.
        const CACHED_BYTES: usize = 16 << 20;
        /// More would push out what the steps between need.
        const MOST_BYTES: usize = 8 << 20;
        const LINE_BYTES: usize = 128;
        if self.0.iter().map(|(_, weights)| weights.len()).sum::<usize>() <= CACHED_BYTES {
            return;
        }
        for ((at, _), (_, later)) in self.0.iter().zip(self.0.iter().skip(1)) {
            let bounds = [later.start, later.end.min(later.start + MOST_BYTES)];
            let bounds = bounds.map(|offset| Argument::Weights(offset / LINE_BYTES * LINE_BYTES));
            arguments[*at..][..2].copy_from_slice(&bounds);
        }
    }
}
