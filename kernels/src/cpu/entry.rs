//! What a line of the catalogue makes.

use core::marker::PhantomData;

use super::{Context, KERNELS};
use crate::params::Call;
use crate::targets::Set;
use crate::words::{Form, Verdict};

/// A kernel's entry point. [`Context`] states its contract.
pub type Function = unsafe fn(&Context<'_>);

/// One kernel, for one instruction set and one pair of sizes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// What a program calls it by: a hash of its set, its name and the layout of its parameters.
    pub id: usize,
    /// The instructions that it uses.
    pub set: &'static Set,
    /// Its line of the catalogue.
    pub family: &'static str,
    /// Its family, and then its sizes if it has any: `code_product_6x2`.
    pub name: &'static str,
    /// A tile's rows and vectors, a window's width and stride, or zeros.
    pub sizes: [usize; 2],
    /// The layout of its parameters.
    pub form: &'static Form,
    /// Checks parameters that have passed an inspection by that form.
    pub rule: fn(&Call<'_>) -> Verdict,
    /// Its code, if that is built and this architecture has it.
    pub function: Option<Function>,
}

impl Kernel {
    /// The one with this id. In a constant, this links no other.
    pub const fn find(id: usize) -> Option<&'static Self> {
        let mut rest = KERNELS.as_slice();
        while let [first, others @ ..] = rest {
            if first.id == id {
                return Some(first);
            }
            rest = others;
        }
        None
    }

    /// Whether this is the name of its instruction set, or its own as it prints.
    pub const fn is_named(&self, name: &str) -> bool {
        let Some((set, rest)) = name.split_at_checked(self.set.name.len()) else { return false };
        let is_own = matches!(rest.as_bytes(), [b':', b':', own @ ..] if own.eq_ignore_ascii_case(self.name.as_bytes()));
        set.eq_ignore_ascii_case(self.set.name) && (rest.is_empty() || is_own)
    }
}

impl core::fmt::Display for Kernel {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{}::{}", self.set.name, self.name)
    }
}

/// The kernels of one line, which take a `P`.
#[derive(Clone, Copy)]
pub struct Family<P>(pub(super) &'static [&'static [Kernel]], pub(super) PhantomData<P>);

/// A kernel that takes a `P`.
#[derive(Clone, Copy)]
pub struct Typed<P>(&'static Kernel, PhantomData<P>);

impl<P> core::ops::Deref for Typed<P> {
    type Target = &'static Kernel;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<P> Family<P> {
    /// Those for an instruction set, in the catalogue's order.
    pub fn all(self, set: &Set) -> impl Iterator<Item = Typed<P>> + Clone {
        let own =
            self.0.iter().copied().flatten().filter(move |kernel| kernel.set.name == set.name);
        own.map(|kernel| Typed(kernel, PhantomData))
    }

    /// The one that is made for these sizes, if there is one.
    pub fn sized(self, set: &Set, sizes: [usize; 2]) -> Option<Typed<P>> {
        self.all(set).find(|kernel| kernel.sizes == sizes)
    }

    /// The first for an instruction set.
    ///
    /// # Panics
    /// If the line does not list that set.
    pub fn on(self, set: &Set) -> Typed<P> {
        self.all(set).next().expect("the catalogue lists the instruction set")
    }
}

/// Makes a constant in `family` for each line, and `KERNELS` of them all.
macro_rules! catalogue {
    ($($family:ident: $parameters:ident::$rule:ident =
        $($body:expr => $($set:ident $([$($sizes:tt)*])?),+);+.)*) => {
        /// Each line of the catalogue.
        #[expect(non_upper_case_globals, missing_docs, reason = "each is named as its kernels are")]
        pub mod family {
            use super::*;

            $(pub static $family: Family<$parameters> = Family(
                &[$($(entries!($set ($family $parameters $rule $body) $([$($sizes)*])?)),+),+],
                core::marker::PhantomData,
            );)*
        }

        const LINES: &[&[&[Kernel]]] = &[$(family::$family.0),*];
        /// Every kernel. A program that reads this links them all.
        pub static KERNELS: [Kernel; entry::flatten::<0>(LINES).1] = entry::flatten(LINES).0;
    };
}

/// The first `N` kernels of the lines, and the number of them all.
pub(super) const fn flatten<const N: usize>(mut lines: &[&[&[Kernel]]]) -> ([Kernel; N], usize) {
    let (mut all, mut count) = ([lines[0][0][0]; N], 0);
    while let &[mut groups, ref later @ ..] = lines {
        while let &[mut kernels, ref later @ ..] = groups {
            while let [kernel, later @ ..] = kernels {
                if count < N {
                    all[count] = *kernel;
                }
                (count, kernels) = (count + 1, later);
            }
            groups = later;
        }
        lines = later;
    }
    (all, count)
}

/// The kernels of one body on one instruction set, for each pair of sizes.
macro_rules! entries {
    ($set:ident $line:tt) => { entries!($set $line [0 x 0]) };
    (floats $line:tt [$($a:tt $by:tt $b:tt),*]) => {
        &[$(
            on!(portable $line $a $by $b), on!(portable16 $line $a $by $b), on!(neon $line $a $by $b),
            on!(avx2 $line $a $by $b), on!(avx512 $line $a $by $b),
        )*]
    };
    ($set:ident $line:tt [$($a:tt $by:tt $b:tt),*]) => { &[$(on!($set $line $a $by $b)),*] };
}

/// Gives each instruction set its record, the condition for building it, its vector and its matrix unit.
macro_rules! on {
    (general $($rest:tt)*) => { entry!(GENERAL, all(), entry::Scalar; $($rest)*) };
    (integer $($rest:tt)*) => { entry!(INTEGER, all(), entry::Scalar; $($rest)*) };
    (portable $($rest:tt)*) => { entry!(PORTABLE, all(), isa::array::Array<4>; $($rest)*) };
    (portable16 $($rest:tt)*) => {
        entry!(PORTABLE16, feature = "emulated", isa::array::Array<16>; $($rest)*)
    };
    (neon $($rest:tt)*) => { entry!(NEON, arm, isa::neon::Quad; $($rest)*) };
    (neon_i8 $($rest:tt)*) => { entry!(NEON_I8, arm, quantised::lanes::neon::Quad<false>; $($rest)*) };
    (neondot $($rest:tt)*) => { entry!(NEONDOT, arm, quantised::lanes::neon::Quad<true>; $($rest)*) };
    (neoni8mm $($rest:tt)*) => { entry!(NEONI8MM, arm, quantised::lanes::neon::Quad<true>; $($rest)*) };
    (neonfp16 $($rest:tt)*) => {
        entry!(NEONFP16, arm, isa::neon::Quad, tiled::neon::Halves<false>; $($rest)*)
    };
    (neonbf16 $($rest:tt)*) => {
        entry!(NEONBF16, arm, isa::neon::Quad, tiled::neon::Halves<true>; $($rest)*)
    };
    (avx2 $($rest:tt)*) => { entry!(AVX2, x86, isa::avx2::Ymm; $($rest)*) };
    (avx2_i8 $($rest:tt)*) => { entry!(AVX2_I8, x86, quantised::lanes::avx2::Ymm; $($rest)*) };
    (avxvnni $($rest:tt)*) => { entry!(AVXVNNI, x86, quantised::lanes::avx2::Ymm<true>; $($rest)*) };
    (avx512 $($rest:tt)*) => { entry!(AVX512, x86, isa::avx512::Zmm; $($rest)*) };
    (avx512vnni $($rest:tt)*) => { entry!(AVX512VNNI, x86, quantised::lanes::vnni::Zmm; $($rest)*) };
    (amx $($rest:tt)*) => {
        entry!(AMX, x86, quantised::lanes::vnni::Zmm, quantised::lanes::amx::Registers; $($rest)*)
    };
    (amx_bf16 $($rest:tt)*) => {
        entry!(AMX_BF16, x86, isa::avx512::Zmm, isa::tiles::Registers; $($rest)*)
    };
    (avx512bf16 $($rest:tt)*) => {
        entry!(AVX512BF16, x86, quantised::lanes::vnni::Zmm, tiled::avx512::Dots; $($rest)*)
    };
    (tiles $($rest:tt)*) => {
        entry!(TILES, x86, quantised::lanes::vnni::Zmm, tiled::amx::Amx; $($rest)*)
    };
    (tiles_emulated $($rest:tt)*) => {
        entry!(TILES_EMULATED, all(x86, feature = "emulated"), quantised::lanes::avx2::Ymm,
            tiled::emulated::Emulated; $($rest)*)
    };
    (amx_emulated $($rest:tt)*) => {
        entry!(AMX_EMULATED, all(x86, feature = "emulated"), quantised::lanes::vnni::Zmm,
            quantised::lanes::amx::emulated::Emulated; $($rest)*)
    };
    (amx_bf16_emulated $($rest:tt)*) => {
        entry!(AMX_BF16_EMULATED, all(x86, feature = "emulated"), isa::avx512::Zmm,
            isa::tiles::emulated::Emulated; $($rest)*)
    };
}

/// Stands for the vector of kernels that have none.
pub(super) struct Scalar;

impl Scalar {
    #[inline(always)]
    pub fn outline(body: impl FnOnce()) {
        body();
    }
}

macro_rules! entry {
    ($set:ident, $is_built:meta, $vector:ty $(, $unit:ty)?;
        ($family:ident $parameters:ident $rule:ident $body:expr) $a:tt $by:tt $b:tt) => {{
        use crate::words::{Words, hash};

        const A: usize = $a;
        const B: usize = $b;
        #[cfg(all(feature = "cpu", $is_built))]
        const FUNCTION: Option<Function> = {
            type V = $vector;
            $(type Unit = $unit;)?

            #[allow(clippy::redundant_closure_call)]
            unsafe fn $family(context: &Context<'_>) {
                V::outline(
                    #[inline(always)]
                    // SAFETY: `Program::verify` inspected the table by the `form` below and applied
                    // the `rule`, which is what this line's body asks of a `Context`.
                    || unsafe { ($body)(context, context.table.root::<$parameters>()) },
                );
            }
            Some($family)
        };
        #[cfg(not(all(feature = "cpu", $is_built)))]
        const FUNCTION: Option<Function> = None;

        let (set, family) = (&crate::targets::sets::$set, stringify!($family));
        let name = if A == 0 { family } else { concat!(stringify!($family), "_", $a, stringify!($by), $b) };
        Kernel {
            id: hash(hash($parameters::LAYOUT, set.name), name) as usize,
            set,
            family,
            name,
            sizes: [A, B],
            form: &$parameters::FORM,
            rule: |call| call.table.root::<$parameters>().$rule(call),
            function: FUNCTION,
        }
    }};
}
