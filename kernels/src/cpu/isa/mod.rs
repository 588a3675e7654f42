//! The vector of each instruction set, and the kernels instantiated on it.

use super::{InstructionSet, Kernel};

/// Declares the entry points for one vector type. Names end in a product's rows and vectors, or in
/// a window's width and stride.
macro_rules! kernels {
    ($vector:ty, registers = 16) => {
        kernels! { $vector: attention<6, 2>,
            product_6x2 = product<6, 2>, product_3x3 = product<3, 3>,
            product_8x1 = product<8, 1>, product_1x8 = product<1, 8>,
            winograd_6x2 = winograd<6, 2>
        }
    };
    ($vector:ty, registers = 32) => {
        kernels! { $vector: attention<8, 2>,
            product_6x4 = product<6, 4>, product_8x3 = product<8, 3>, product_8x2 = product<8, 2>,
            product_8x1 = product<8, 1>, product_2x8 = product<2, 8>,
            winograd_6x4 = winograd<6, 4>, winograd_8x2 = winograd<8, 2>
        }
    };
    ($vector:ty: attention<$rows:literal, $vectors:literal>, $($name:ident = $family:ident<$($size:literal),*>),*) => {
        kernels! { @ $vector:
            $($name = $family<$($size),*>,)*
            attention = attention<$rows, $vectors>, depthwise = depthwise<>, pool = pool<>,
            depthwise_3s1 = depthwise_rows<3, 1>, depthwise_3s2 = depthwise_rows<3, 2>,
            depthwise_5s1 = depthwise_rows<5, 1>, depthwise_5s2 = depthwise_rows<5, 2>,
            depthwise_7s1 = depthwise_rows<7, 1>,
            map = map<>, reduce = reduce<>, softmax = softmax<>, norm = norm<>
        }
    };
    (@ $vector:ty: $($name:ident = $family:ident<$($size:literal),*>),*) => {
        $(
            #[doc = concat!("An `f32` ", stringify!($family), ".")]
            ///
            /// # Safety
            /// The processor has [`ISA`]. See also [`crate::cpu::Context`].
            pub unsafe fn $name(context: &crate::cpu::Context<'_>) {
                <$vector as super::Vector>::outline(
                    #[inline(always)]
                    // SAFETY: the caller's promise.
                    || unsafe { crate::cpu::float::$family::<$vector, $($size),*>(context) },
                );
            }
        )*

        pub(super) const KERNELS: &[(&str, crate::cpu::Kernel)] = kernel_table![$($name),*];
    };
}

/// Implements methods of [`Vector`] by intrinsics.
#[cfg(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
))]
macro_rules! intrinsics {
    ($($name:ident($this:ident $(, $argument:ident)*) = $value:expr;)*) => {$(
        #[inline(always)]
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
mod x86;

/// Kernels in plain Rust, for any processor.
pub mod portable {
    /// Every processor has it.
    pub const ISA: super::InstructionSet =
        super::InstructionSet { name: "portable", is_present: || true };

    kernels!(super::array::Array<4>, registers = 16);
}

/// AVX-512's lanes and tiles in plain Rust, so that they can be tested anywhere.
#[cfg(feature = "portable16")]
pub mod portable16 {
    /// Every processor has it.
    pub const ISA: super::InstructionSet =
        super::InstructionSet { name: "portable16", is_present: || true };

    kernels!(super::array::Array<16>, registers = 32);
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
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    (neon::ISA, neon::KERNELS),
];

/// A register of `f32` lanes.
///
/// The types are private to their modules, where only entry points that require the instruction
/// set name them. That is why the arithmetic here is safe to call.
pub(super) trait Vector: Copy {
    const LANES: usize;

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
    /// Merges the lanes pairwise.
    fn fold(self, merge: impl Fn(Self, Self) -> Self) -> f32;

    /// Asks for a cache line that will be needed soon. Any address will do.
    #[inline(always)]
    fn prefetch(_: *const f32) {}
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
