//! The `f32` kernels, over any vector.
//!
//! Everything here is inlined into a function that has the vector's instructions enabled: an entry
//! point, or one that [`Vector::outline`] makes.

mod activation;
mod affine;
mod attention;
mod band;
mod chain;
mod codes;
mod depthwise;
mod finish;
mod halves;
mod map;
mod math;
#[cfg_attr(
    not(all(target_arch = "x86_64", target_feature = "sse2")),
    expect(dead_code, reason = "no unit")
)]
mod matrix;
mod matrix_vector;
mod patches;
mod product;
mod rows;
mod sliding;
mod tile;
mod transforms;
mod transpose;
mod winograd;

pub(super) use affine::affine;
pub(super) use attention::attention;
pub(super) use chain::chain;
pub(super) use depthwise::depthwise_rows;
pub(super) use map::map;
pub(super) use matrix_vector::matrix_vector;
pub(super) use product::product;
pub(super) use rows::{norm, reduce, softmax};
pub(super) use sliding::{depthwise, pool};
pub(super) use transpose::transpose_copy;
pub(super) use winograd::winograd;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub(super) use {chain::matrix_chain, matrix::Tiles, product::matrix_product};

use super::Context;
use super::isa::{FlushDenormals, Vector};
use crate::params::Address;

/// Where a layer's input and output would start, if a chain holds them. Otherwise they are null.
#[derive(Clone, Copy)]
struct Held {
    input: *const f32,
    output: *mut f32,
}

impl Held {
    const NEITHER: Self = Self { input: core::ptr::null(), output: core::ptr::null_mut() };

    #[inline(always)]
    fn input(self, context: &Context<'_>, address: Address) -> *const f32 {
        if address.is_none() { self.input } else { context.pointer(address) }
    }

    #[inline(always)]
    fn output(self, context: &Context<'_>, address: Address) -> *mut f32 {
        if address.is_none() { self.output } else { context.pointer(address) }
    }
}

/// A whole vector, or the first `count` lanes if that is fewer.
///
/// # Safety
/// `from` has that many elements.
#[inline(always)]
unsafe fn load_up_to<V: Vector>(from: *const f32, count: usize) -> V {
    // SAFETY: the caller's promise.
    unsafe { if count >= V::LANES { V::load(from) } else { V::load_first(from, count) } }
}

/// See [`load_up_to`].
///
/// # Safety
/// `to` has that many elements.
#[inline(always)]
unsafe fn store_up_to<V: Vector>(value: V, to: *mut f32, count: usize) {
    // SAFETY: the caller's promise.
    unsafe { if count >= V::LANES { value.store(to) } else { value.store_first(to, count) } }
}

/// Runs `$body` on the position and the lanes of each vector in a row. Whole ones get their own loop.
macro_rules! each_vector {
    ($length:expr, |$at:ident, $lanes:ident| $body:block) => {{
        let (length, mut $at): (usize, usize) = ($length, 0);
        while $at + V::LANES <= length {
            let $lanes = V::LANES;
            $body
            $at += V::LANES;
        }
        if $at < length {
            let $lanes = length - $at;
            $body
        }
    }};
}

use each_vector;
