//! The integer instructions that go with each vector of floats.

/// Implements methods of [`Dots`] whose bodies call intrinsics that touch no memory.
#[cfg(any(x86, arm))]
macro_rules! arithmetic {
    ($(fn $name:ident $(<$bits:ident>)? ($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[cfg_attr(not(unoptimised), inline(always))]
        fn $name $(<const $bits: usize>)? ($($argument: $type),*) -> $result {
            // SAFETY: the instructions are present wherever this type is used.
            unsafe { $body }
        }
    )*};
}

#[cfg(arm)]
mod neon;
mod portable;
#[cfg(x86)]
mod x86;

use crate::cpu::isa::Vector;

/// Only the catalogue names the types, in entry points that require the instructions, so the
/// arithmetic is safe to call.
pub trait Dots {
    type Floats: Vector;
    /// As many lanes of 32 bits.
    type Words: Copy;
    /// What [`Self::dot`] adds to each code of 8 bits.
    const BIAS: f32 = 0.0;
    /// Whether more copies of a loop are worth their room: for speed, and for codes of 5 or 6 bits.
    const IS_FAST: bool = true;

    fn splat(word: i32) -> Self::Words;
    /// # Safety
    /// `from` has a whole vector.
    unsafe fn load(from: *const u8) -> Self::Words;
    /// # Safety
    /// `from` has a signed byte for each lane.
    unsafe fn load_signed(from: *const u8) -> Self::Floats;

    /// The four bits of each lane from this one up, as an unsigned number.
    fn nibble(words: Self::Words, bit: i32) -> Self::Floats;
    /// The eight bits of each lane from this one up, as a signed number.
    fn byte(words: Self::Words, bit: i32) -> Self::Floats;
    /// The low and the high half of each byte, as bytes.
    fn nibbles(words: Self::Words) -> [Self::Words; 2];
    /// Puts the lowest `bits` of each byte of `high` above a nibble, and moves the rest down.
    fn widen(nibbles: Self::Words, high: Self::Words, bits: i32) -> [Self::Words; 2];

    /// Adds to each lane the products of its four codes of `BITS` and its four signed bytes of `x`,
    /// none of which is -128. The sums start at 0, and take at most eight turns.
    fn dot<const BITS: usize>(sums: Self::Words, codes: Self::Words, x: Self::Words)
    -> Self::Words;
    /// The same sums, which the optimiser then cannot regroup. It would hold every product in memory.
    #[inline(always)]
    fn in_order(sums: Self::Words) -> Self::Words {
        sums
    }
    /// What [`Self::dot`] has summed.
    fn total<const BITS: usize>(sums: Self::Words) -> Self::Floats;
}
