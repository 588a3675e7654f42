//! The catalogue of CPU kernels.
//!
//! A kernel is its file, and its line below. A binary links only those that its programs call.
#![cfg_attr(not(feature = "cpu"), allow(dead_code, unused_imports))]

/// Implements a vector type's `outline` with these target features.
#[cfg(x86)]
macro_rules! outline {
    ($($public:ident)? $features:literal) => {
        #[inline(always)]
        $($public)? fn outline<R>(body: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn enabled<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
            // Optimisers ignore `inline(never)` beside `target_feature`, but cannot see through this.
            let enabled: unsafe fn(_) -> R = core::hint::black_box(enabled);
            // SAFETY: `Machine::new` found the instructions of the set that names this type.
            unsafe { enabled(body) }
        }
    };
}

mod context;
#[macro_use]
mod entry;
mod isa;
mod pieces;
mod spans;
#[cfg(all(feature = "cpu", any(x86, arm)))]
#[cfg_attr(arm, expect(dead_code, reason = "only AMX reads every field"))]
mod tiled;
mod walk;

/// Kernels on `f32`, over any vector. All of a kernel is inlined into a function that has the
/// vector's instructions enabled: its entry point, or one that `Vector::outline` makes.
#[cfg(feature = "cpu")]
mod float {
    mod activation;
    pub mod affine;
    pub mod attention;
    mod band;
    #[cfg_attr(not(any(x86, arm)), allow(dead_code, unused_imports, reason = "no set has it"))]
    pub mod blend;
    pub mod blocks;
    pub mod chain;
    mod codes;
    pub mod decode;
    pub mod depthwise;
    mod few_rows;
    mod finish;
    mod halves;
    pub mod map;
    pub mod math;
    #[cfg_attr(not(x86), expect(dead_code, reason = "no unit"))]
    pub mod matrix;
    pub mod matrix_vector;
    mod patches;
    pub mod product;
    #[cfg_attr(not(any(x86, arm)), allow(dead_code, unused_imports, reason = "no set has it"))]
    pub mod recurrence;
    pub mod rows;
    mod scores;
    mod shared;
    pub mod sliding;
    pub mod softmax;
    mod tile;
    #[cfg(any(x86, arm))]
    pub mod tiled;
    mod transforms;
    pub mod transpose;
    pub mod winograd;
    pub mod winograd_line;

    use shared::*;

    use super::Context;
    use super::isa::bundle::Bundle;
    use super::isa::{FlushDenormals, Vector};
}

/// Kernels for every element type and any strides, on every processor. Floats are summed in `f64`.
/// Those that take `FLOATS` have a copy for integers alone, which links no floating-point code.
#[cfg(feature = "cpu")]
mod general {
    pub mod blocks;
    pub mod forest;
    pub mod indexing;
    pub mod map;
    mod number;
    pub mod products;
    pub mod ranking;
    pub mod rows;
    pub mod suppress;

    use number::Number;

    use super::Context;
}

/// Small kernels on `i8` codes in plain Rust, for microcontrollers. They need no scratch space, and
/// give the same bits on every processor. Only those `with_floats` link floating-point code.
#[cfg(feature = "cpu")]
mod integer {
    pub mod finish;
    pub mod rescale;
    pub mod softmax;
    pub mod windows;
}

/// Kernels on 8-bit codes, over any vector of 32-bit lanes. Sums are exact in `i32`, and are then
/// rescaled in `f32` while they are still in registers.
#[cfg(all(feature = "cpu", any(x86, arm)))]
mod quantised {
    #[cfg(x86)]
    pub mod bounded;
    pub mod depthwise;
    pub mod elementwise;
    mod exact;
    pub mod lanes;
    #[cfg(x86)]
    pub mod matrix;
    mod packing;
    mod patches;
    pub mod product;
    #[cfg(x86)]
    pub mod ring;
    pub mod tile;
    #[cfg(x86)]
    pub mod tiled;
    pub mod weight_only;
    mod writer;

    use lanes::Lanes;

    use super::Context;
}

pub use context::Context;
pub use entry::{Family, Function, Kernel, Typed};
pub use pieces::Claims;

use crate::params::*;

// A line is `family: Parameters::rule = body => sets; ..`. In a body, `V` is the set's vector, and `A`
// and `B` are the sizes in brackets. `floats` stands for every set of `f32` vectors.
catalogue! {
    product: Product::check = float::product::product::<V> => floats;
        float::product::matrix_product::<V, Unit> => amx_bf16, amx_bf16_emulated.
    matrix_vector: Product::check_one_row = float::matrix_vector::matrix_vector::<V> => floats.
    tiled: TiledProduct::check_halves = float::tiled::product::<Unit, 1> =>
        neonfp16, neonbf16, avx512bf16, tiles, tiles_emulated.
    tiled_thirds: TiledProduct::check_thirds = float::tiled::product::<Unit, { Tiling::THIRDS }> =>
        tiles, tiles_emulated.
    tiled_codes: TiledCodes::check = quantised::tiled::product::<Unit, V, { MATRIX_SIDE / V::LANES }> =>
        tiles, tiles_emulated.
    pool_halves: CodePool::check_halves = tiled::pool::max_pool::<Unit> =>
        neonfp16, neonbf16, avx512bf16, tiles, tiles_emulated.
    depthwise_halves: HalfDepthwise::check = float::tiled::depthwise::<Unit> => tiles, tiles_emulated.
    winograd: Winograd::check = float::winograd::winograd::<V> => floats.
    winograd_line: WinogradLine::check = float::winograd_line::winograd_line::<V> => floats.
    chain: Chain::check = float::chain::chain::<V> => floats;
        float::chain::matrix_chain::<V, Unit> => amx_bf16, amx_bf16_emulated.
    attention: Attention::check = float::attention::attention::<V> => floats;
        general::products::attention => general.
    decode: Decode::check = float::decode::decode::<V, f32> => floats.
    decode_f16: Decode::check_f16 = float::decode::decode::<V, half::f16> => floats.
    decode_bf16: Decode::check_bf16 = float::decode::decode::<V, half::bf16> => floats.
    merge: Merge::check = float::decode::merge::<V> => floats.
    depthwise: Sliding::check_depthwise = float::sliding::depthwise::<V> => floats;
        float::depthwise::depthwise_rows::<V, A, B> => floats [3 s 1, 3 s 2, 5 s 1, 5 s 2, 7 s 1].
    pool: Sliding::check_pool = float::sliding::pool::<V> => floats.
    sliding: Sliding::check = general::products::sliding::<true> => general;
        general::products::sliding::<false> => integer.
    matmul: MatMul::check = general::products::matmul::<true> => general;
        general::products::matmul::<false> => integer.
    recurrence: Recurrence::check = float::recurrence::recurrence::<V, float::recurrence::Floats> =>
        portable16, neon, avx2, avx512.
    code_recurrence: Recurrence::check_codes =
        float::recurrence::recurrence::<_, float::recurrence::Codes<V>> =>
        portable16, avx2, avx512vnni, neon_i8, neondot.

    map: Map::check = float::map::map::<V> => floats; general::map::map => general;
        general::map::integer_map => integer.
    wide_map: Map::check_wide = general::map::map => avx2.
    affine: Affine::check = float::affine::affine::<V> => floats.
    transpose: Transposition::check = float::transpose::transpose_copy::<V> => floats.
    copy: Transfer::check = general::indexing::copy => general.
    gather: Gather::check = general::indexing::gather => general.
    blend: Blend::check = float::blend::blend::<V> => portable16, neon, avx2, avx512.
    scatter: Scatter::check = general::indexing::scatter::<true> => general;
        general::indexing::scatter::<false> => integer.
    write: Write::check = general::indexing::write::<true> => general;
        general::indexing::write::<false> => integer.

    reduce: Reduce::check = float::rows::reduce::<V> => floats; general::rows::reduce::<true> => general;
        general::rows::reduce::<false> => integer.
    softmax: Softmax::check = float::softmax::softmax::<V> => floats; general::rows::softmax => general.
    norm: Norm::check = float::rows::norm::<V> => floats; general::rows::norm => general.
    scan: Scan::check = general::rows::scan::<true> => general; general::rows::scan::<false> => integer.
    sort: Sort::check = general::ranking::sort::<true> => general;
        general::ranking::sort::<false> => integer.
    suppress: Suppress::check = general::suppress::suppress => general.
    forest: Forest::check = general::forest::forest => general.
    forest_keyed: Forest::check_keyed = general::forest::keyed => general.

    block_product: BlockProduct::check = float::blocks::exact::product::<V, A, B> =>
        portable [4 x 2, 1 x 2], portable16 [4 x 2, 1 x 2], avx2 [6 x 2, 1 x 2],
        avx512vnni [8 x 2, 1 x 2], neon_i8 [5 x 4, 1 x 4].
    block_product_rounded: BlockProduct::check_rounded = float::blocks::rounded::product::<V, A, B> =>
        portable [1 x 2], portable16 [2 x 2, 1 x 2], avx2 [5 x 2, 1 x 2], avx512vnni [6 x 2, 1 x 2],
        neon_i8 [2 x 4, 1 x 4], neondot [4 x 4, 1 x 4].
    block_product_narrowed: BlockProduct::check_matrix =
        float::blocks::matrix::product::<quantised::lanes::vnni::Zmm, Unit> =>
        amx_bf16 [32 x 2], amx_bf16_emulated [32 x 2].
    block_gather: BlockGather::check = general::blocks::gather => general.
    panel_gather: PanelGather::check = general::blocks::gather_floats => general.

    code_product: CodeProduct::check = quantised::product::product::<V, Dots<A, B>> =>
            avx2_i8 [6 x 2, 5 x 2, 1 x 4, 1 x 2], avx512vnni [6 x 4, 7 x 3, 8 x 2, 8 x 1, 1 x 4],
            avxvnni [6 x 2, 5 x 2, 1 x 4];
        quantised::product::product::<V, quantised::lanes::long::Long<{ A.div_ceil(2) }>> =>
            neon_i8 [4 x 4, 1 x 4];
        quantised::product::product::<V, quantised::lanes::by_lane::ByLane<A, B>> =>
            neondot [6 x 4, 8 x 2, 1 x 4];
        quantised::product::product::<V, quantised::lanes::squares::Squares> => neoni8mm [6 x 4];
        quantised::product::product::<V, quantised::matrix::Matrix<Unit, { 16 / B }, B>> =>
            amx [32 x 2, 32 x 4], amx_emulated [32 x 2, 32 x 4];
        |c, p| integer::windows::product(c, p, in_integers) => integer.
    code_product_with_floats: CodeProduct::check =
        |c, p| integer::windows::product(c, p, with_floats) => integer.
    code_product_paired: CodeProduct::check_paired =
        quantised::product::product::<V, quantised::lanes::paired::Paired> => avx2_i8 [4 x 2].
    code_product_bounded: BoundedProduct::check = quantised::bounded::product::<A> => avx2_i8 [6 x 2, 5 x 2].
    code_product_bytes: CodeProduct::check_bytes = quantised::product::product::<V, Bytes<A, B>> =>
            avx2_i8 [5 x 2, 1 x 4, 1 x 2], avx512vnni [8 x 2, 1 x 4, 1 x 2], neon_i8 [5 x 4, 1 x 4];
        integer::windows::weight_only::<8> => integer.
    code_product_nibbles: CodeProduct::check_nibbles = quantised::product::product::<V, Nibbles<A, B>> =>
            avx2_i8 [4 x 2, 1 x 4, 1 x 2], avx512vnni [8 x 2, 1 x 4, 1 x 2], neon_i8 [4 x 4, 1 x 4];
        integer::windows::weight_only::<4> => integer.
    code_depthwise: CodeDepthwise::check = quantised::depthwise::depthwise::<V, A, B> =>
            avx2_i8 [4 x 2, 2 x 4], avxvnni [5 x 2], avx512vnni [4 x 4, 7 x 3, 7 x 2],
            neon_i8 [4 x 4], neondot [4 x 4];
        |c, p| integer::windows::depthwise(c, p, in_integers) => integer.
    code_depthwise_ring: CodeDepthwise::check_ring = quantised::ring::depthwise::<A> => avx2_i8 [7 x 2, 4 x 2].
    code_depthwise_with_floats: CodeDepthwise::check =
        |c, p| integer::windows::depthwise(c, p, with_floats) => integer.
    code_pool: CodePool::check = quantised::elementwise::max_pool::<V, { 4 * V::LANES }> =>
            avx2_i8, avx512vnni, neon_i8;
        integer::windows::max_pool => integer.
    rescale: Rescale::check = quantised::elementwise::rescale::<V, 2, 4> => avx2_i8;
        quantised::elementwise::rescale::<V, 4, 4> => avx512vnni, neon_i8;
        |c, p| integer::rescale::rescale_codes(c, p, in_integers) => integer.
    rescale_with_floats: Rescale::check = integer::rescale::rescale_any => integer.
    quantise: Quantise::check = quantised::elementwise::quantise => avx2_i8, avx512vnni, neon_i8.
    look_up: LookUp::check = integer::rescale::look_up => integer.
    code_softmax: CodeSoftmax::check = integer::softmax::softmax => integer.
    planes: Planes::check = quantised::elementwise::planes => avx2_i8, avx512vnni, neon_i8.
}

#[cfg(all(feature = "cpu", x86))]
use quantised::tile::Dots;
#[cfg(all(feature = "cpu", any(x86, arm)))]
use quantised::{lanes::Lanes as _, weight_only::Bytes, weight_only::Nibbles};
#[cfg(feature = "cpu")]
use {
    integer::finish::{in_integers, with_floats},
    isa::Vector as _,
};
