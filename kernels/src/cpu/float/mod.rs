//! The `f32` kernels, over any vector.
//!
//! Everything here is inlined into a function that has the vector's instructions enabled: an entry
//! point, or one that [`Vector::outline`] makes.

mod attention;
mod depthwise;
mod finish;
mod map;
mod math;
mod patches;
mod product;
mod rows;
mod sliding;
mod tile;
mod winograd;

pub(super) use attention::attention;
pub(super) use depthwise::depthwise_rows;
pub(super) use map::map;
pub(super) use product::product;
pub(super) use rows::{norm, reduce, softmax};
pub(super) use sliding::{depthwise, pool};
pub(super) use winograd::winograd;

use super::Context;
use super::isa::{FlushDenormals, Vector};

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
