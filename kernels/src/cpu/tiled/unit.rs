//! What a matrix unit can do, and the vector unit beside it.

use super::{Sums, Vector};
use crate::params::Tiling;

/// A vector of 16 lanes, which may also hold any 64 bytes.
pub trait Lines: Copy {
    type V: Vector;

    /// As [`Vector::outline`], with all the instructions of the unit.
    fn outline<R>(body: impl FnOnce() -> R) -> R;
    /// The other bytes are 0.
    ///
    /// # Safety
    /// `from` has `count` bytes, or 64 if that is fewer.
    unsafe fn load_bytes(from: *const u8, count: usize) -> Self::V;
    /// # Safety
    /// `to` has `count` bytes, or 64 if that is fewer.
    unsafe fn store_bytes(line: Self::V, to: *mut u8, count: usize);
    /// Rounds 32 numbers to the set's 16-bit type.
    fn narrow(numbers: [Self::V; 2]) -> Self::V;
    fn widen(line: Self::V) -> [Self::V; 2];
    /// The high 16 bits of each of 32 numbers.
    fn high_halves(numbers: [Self::V; 2]) -> Self::V;
    /// Each number with its low 16 bits cleared.
    fn truncate(numbers: Self::V) -> Self::V;
}

/// Two tiles of rows, and two of weights that follow one another.
#[derive(Clone, Copy)]
pub struct Operands {
    pub rows: [*const u8; 2],
    /// Bytes from one row to the next.
    pub stride: isize,
    pub weights: *const u8,
    /// See [`Tiling::near`].
    pub near: [bool; 2],
}

impl Operands {
    /// The same with the rows some bytes on, and the weights some pairs of tiles.
    #[inline(always)]
    pub fn moved(self, bytes: isize, pairs: usize) -> Self {
        let [upper, lower] = self.rows;
        Self {
            rows: [upper.wrapping_offset(bytes), lower.wrapping_offset(bytes)],
            weights: self.weights.wrapping_add(pairs * Tiling::STEP),
            ..self
        }
    }
}

/// Two by two tiles of sums. All but `new` and `shape` need the unit to have a shape.
pub trait Unit: Lines {
    fn new() -> Self;
    /// # Safety
    /// The height is from 1 to 16.
    unsafe fn shape(&mut self, height: usize);
    /// # Safety
    /// `first` has the 32 sums that each row starts from, if they are not 0.
    unsafe fn start(&mut self, first: Option<*const u8>);
    /// Adds products of `u8` and `i8`, or else of halves. It calls `between` whenever the unit has work
    /// in hand, up to four times.
    ///
    /// # Safety
    /// The operands are whole tiles. The rows, and the weights, are those of the last call unless new.
    unsafe fn accumulate<const CODES: bool>(
        &mut self,
        operands: Operands,
        is_new: [bool; 2],
        between: impl FnMut(),
    );
    /// Stores one tile of sums in its columns: the upper left and right, and then the lower.
    ///
    /// # Safety
    /// `to` has room for the rows of a tile.
    unsafe fn store<const TILE: usize>(&mut self, to: *mut Sums);
}
