//! Who has taken which pieces of the latest step.

use std::boxed::Box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hardwire_kernels::cpu::Claims;

use super::pool::Apart;

/// For each part, a step's tag, and the pieces that have been taken from the back and the front. An
/// older tag means none, so nothing is cleared between steps. The results are published when their
/// thread finishes its part, so these need no ordering.
pub(super) struct Ledger {
    parts: Box<[Apart<AtomicU64>]>,
    /// The latest step that was closed.
    closed: Apart<AtomicU64>,
}

/// The ledger during one step.
pub(super) struct Page<'a> {
    ledger: &'a Ledger,
    step: u64,
}

impl Ledger {
    pub fn new(parts: usize) -> Self {
        Self { parts: (0..parts).map(|_| Apart::default()).collect(), closed: Apart::default() }
    }

    /// Comes before each step, while no part runs.
    pub fn open(&self, step: u64) {
        // The tags are about to repeat.
        if step as u32 == 0 {
            self.parts.iter().for_each(|part| part.0.store(0, Relaxed));
        }
    }

    /// `None` if the step has more parts than the ledger.
    pub fn page(&self, step: u64, parts: usize) -> Option<Page<'_>> {
        (parts <= self.parts.len()).then_some(Page { ledger: self, step })
    }
}

impl Page<'_> {
    /// Adds `one` unless no more than `spare` are left. Returns the earlier counts: front and back.
    fn take(&self, part: usize, [count, spare]: [u16; 2], one: u64) -> Option<[u16; 2]> {
        let current = |word: u64| {
            if (word >> 32) as u32 == self.step as u32 { word } else { self.step << 32 }
        };
        let counts = |word: u64| [current(word) as u16, (current(word) >> 16) as u16];
        let is_left = |[front, back]: [u16; 2]| count.saturating_sub(front + back) > spare;
        let next = |word| is_left(counts(word)).then(|| current(word) + one);
        self.ledger.parts[part].0.fetch_update(Relaxed, Relaxed, next).ok().map(counts)
    }
}

impl Claims for Page<'_> {
    fn first(&self, part: usize, count: u16) -> Option<u16> {
        self.take(part, [count, 0], 1).map(|[front, _]| front)
    }

    fn last(&self, part: usize, count: u16, spare: u16) -> Option<u16> {
        self.take(part, [count, spare], 1 << 16).map(|[_, back]| count - 1 - back)
    }

    fn close(&self) {
        self.ledger.closed.0.store(self.step, Relaxed);
    }

    fn is_closed(&self) -> bool {
        self.ledger.closed.0.load(Relaxed) == self.step
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    #[test]
    fn each_piece_is_given_once_in_each_step_and_when_the_tags_repeat() {
        let ledger = Ledger::new(2);
        for step in [5, 6, 1 << 32, (1 << 32) + 6] {
            ledger.open(step);
            let page = ledger.page(step, 2).unwrap();
            if step == 1 << 32 {
                continue;
            }
            let stolen = Vec::from_iter(core::iter::from_fn(|| page.last(1, 6, 4)));
            let own = Vec::from_iter(core::iter::from_fn(|| page.first(1, 6)));
            assert_eq!((stolen, own), (std::vec![5, 4], std::vec![0, 1, 2, 3]));
            assert!(!page.is_closed());
            page.close();
            assert!(page.is_closed());
        }
        assert!(ledger.page(1, 3).is_none());
    }
}
