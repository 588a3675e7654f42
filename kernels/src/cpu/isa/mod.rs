//! The vector of each instruction set, and the kernels instantiated on it.

use half::{bf16, f16};

use super::{InstructionSet, Kernel};

/// Declares the entry points for one vector type. A depthwise kernel's name ends in its window's
/// width and stride.
macro_rules! kernels {
    ($vector:ty) => {
        kernels! { @ $vector:
            product = product[], matrix_vector = matrix_vector[], winograd = winograd[],
            chain = chain[], attention = attention[], depthwise = depthwise[], pool = pool[],
            depthwise_3s1 = depthwise_rows[3, 1], depthwise_3s2 = depthwise_rows[3, 2],
            depthwise_5s1 = depthwise_rows[5, 1], depthwise_5s2 = depthwise_rows[5, 2],
            depthwise_7s1 = depthwise_rows[7, 1],
            transpose = transpose_copy[],
            map = map[], affine = affine[], reduce = reduce[], softmax = softmax[], norm = norm[]
        }
    };
    (@ $vector:ty: $($name:ident = $family:ident[$($argument:tt)*]),*) => {
        $(
            #[doc = concat!("An `f32` ", stringify!($family), ".")]
            ///
            /// # Safety
            /// The processor has [`ISA`]. See also [`crate::cpu::Context`].
            pub unsafe fn $name(context: &crate::cpu::Context<'_>) {
                <$vector as crate::cpu::isa::Vector>::outline(
                    #[inline(always)]
                    // SAFETY: the caller's promise.
                    || unsafe { crate::cpu::float::$family::<$vector, $($argument)*>(context) },
                );
            }
        )*

        pub(in crate::cpu::isa) const KERNELS: &[(&str, crate::cpu::Kernel)] = kernel_table![$($name),*];
    };
}

/// Implements methods of [`Vector`] by intrinsics.
#[cfg(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
))]
macro_rules! intrinsics {
    ($($name:ident($this:ident $(, $argument:ident)*) = $value:expr;)*) => {$(
        #[cfg_attr(not(unoptimised), inline(always))]
        fn $name(self $(, Self($argument): Self)*) -> Self {
            let Self($this) = self;
            // SAFETY: the instructions are present wherever this type is used.
            Self(unsafe { $value })
        }
    )*};
}

mod array;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub mod avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub mod avx512;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub mod neon;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod tiles;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod x86;

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub use tiles::amx_bf16;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2", feature = "portable16"))]
pub use tiles::amx_bf16_emulated;

/// Kernels in plain Rust, for any processor.
pub mod portable {
    /// Every processor has it.
    pub const ISA: super::InstructionSet = super::InstructionSet::new("portable", || true);

    kernels!(super::array::Array<4>);
}

/// AVX-512's lanes and tiles in plain Rust, so that they can be tested anywhere.
#[cfg(feature = "portable16")]
pub mod portable16 {
    /// Every processor has it.
    pub const ISA: super::InstructionSet = super::InstructionSet::new("portable16", || true);

    kernels!(super::array::Array<16>);
}

type Module = (InstructionSet, &'static [(&'static str, Kernel)]);

pub(super) const MODULES: &[Module] = &[
    (portable::ISA, portable::KERNELS),
    #[cfg(feature = "portable16")]
    (portable16::ISA, portable16::KERNELS),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (avx2::ISA, avx2::KERNELS),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (avx512::ISA, avx512::KERNELS),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    (amx_bf16::ISA, amx_bf16::KERNELS),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2", feature = "portable16"))]
    (amx_bf16_emulated::ISA, amx_bf16_emulated::KERNELS),
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    (neon::ISA, neon::KERNELS),
];

/// Adding this to a small number rounds it, and leaves the biased exponent of 2 to that power in
/// the lowest bits.
pub(super) const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// A register of `f32` lanes.
///
/// The types are private to their modules, where only entry points that require the instruction
/// set name them. That is why the arithmetic here is safe to call.
pub(super) trait Vector: Copy {
    const LANES: usize;
    /// The most rows of a product's tile, for each number of vectors from 1.
    const TILES: &[usize];
    /// Steps along the depth in one pass of a product's inner loop.
    const UNROLL: usize = 2;

    /// Runs `body`, which must be `#[inline(always)]`, in a function of its own that is compiled
    /// with the instructions enabled.
    fn outline<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: f32) -> Self;
    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load(from: *const f32) -> Self;
    /// # Safety
    /// `to` has `LANES` elements.
    unsafe fn store(self, to: *mut f32);
    /// The other lanes are 0.
    ///
    /// # Safety
    /// `from` has `count` elements, which is at most `LANES`.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    /// # Safety
    /// `to` has `count` elements, which is at most `LANES`.
    unsafe fn store_first(self, to: *mut f32, count: usize);

    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load_f16(from: *const f16) -> Self;
    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load_bf16(from: *const bf16) -> Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self * factor + addend`, fused where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    /// Raises lanes to a bound. A NaN in `self` stays; one in the bound may or may not spread.
    fn at_least(self, bound: Self) -> Self;
    /// Lowers lanes to a bound, with NaN as in [`Self::at_least`].
    fn at_most(self, bound: Self) -> Self;
    /// `if self < other { then } else { otherwise }`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// `if self == other { then } else { otherwise }`.
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// The bits shifted left by 23, so that the lowest become the exponent.
    fn low_bits_as_exponent(self) -> Self;
    /// The bits shifted right by 23, as a number: a positive lane's biased exponent.
    fn high_bits_as_number(self) -> Self;
    /// `2^self`, given `2^x` for `x` within a half of zero. It may give 0 below -126, and infinity
    /// above 127.
    #[inline(always)]
    fn exp2(self, near_zero: impl Fn(Self) -> Self) -> Self {
        let (x, rounder) =
            (self.at_least(Self::splat(-127.0)).at_most(Self::splat(128.0)), Self::splat(ROUNDER));
        let rounded = x.add(rounder);
        near_zero(x.sub(rounded.sub(rounder))).mul(rounded.low_bits_as_exponent())
    }
    /// The lanes of the two in turn: those of their first halves, and then of their second.
    fn interleave(self, other: Self) -> [Self; 2];
    /// Merges the lanes pairwise.
    fn fold(self, merge: impl Fn(Self, Self) -> Self) -> f32;

    /// The same number, which the optimiser then knows nothing about. Left to itself, it unrolls
    /// loops that gain nothing, and keeps a pointer for each row of a tile.
    #[inline(always)]
    fn opaque(number: isize) -> isize {
        number
    }

    /// Asks for a cache line that will be needed soon. Any address will do.
    #[inline(always)]
    fn prefetch(_: *const f32) {}

    /// The same, for one that will be written: other cores give up their copies of it.
    #[inline(always)]
    fn prefetch_to_write(line: *const f32) {
        Self::prefetch(line);
    }

    /// The same, for one that will be needed at once: it goes to the first-level cache.
    #[inline(always)]
    fn prefetch_near(_: *const f32) {}
}

/// While this lives, denormal numbers count as zero: on x86 each can cost over a hundred cycles.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(super) use x86::FlushDenormals;

/// Other processors handle denormal numbers at full speed.
#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
pub(super) struct FlushDenormals;

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
impl FlushDenormals {
    pub fn new() -> Self {
        Self
    }
}
