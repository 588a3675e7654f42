//! The test of a range, which a CPU's executor makes itself.

use crate::DType;

/// Elements of the arena that must lie in a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    /// The byte offset of the first. They are dense.
    pub start: usize,
    /// `bool`, `i32` or `i64`.
    pub dtype: DType,
    /// How many there are.
    pub count: usize,
    /// The least and the greatest that pass.
    pub range: [i64; 2],
    /// The plan's failure that ends the run otherwise.
    pub failure: usize,
}

impl Check {
    /// The first element that does not pass.
    ///
    /// # Safety
    /// The elements lie in the arena, aligned and initialised.
    pub unsafe fn offender(&self, arena: *const u8) -> Option<i64> {
        let (start, [least, most]) = (arena.wrapping_add(self.start), self.range);
        // SAFETY: `at` is below the count.
        let element = |at: usize| unsafe {
            match self.dtype {
                DType::I64 => *start.cast::<i64>().add(at),
                DType::I32 => (*start.cast::<i32>().add(at)).into(),
                _ => (*start.add(at)).into(),
            }
        };
        (0..self.count).map(element).find(|&value| value < least || value > most)
    }
}
