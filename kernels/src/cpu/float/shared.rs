//! What the `f32` kernels share.

use super::{Context, Vector};
use crate::params::Address;

/// Where a layer's input and output would start, if a chain holds them. Otherwise they are null.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Held {
    pub(in crate::cpu) input: *const f32,
    pub(in crate::cpu) output: *mut f32,
}

impl Held {
    pub(in crate::cpu) const NEITHER: Self =
        Self { input: core::ptr::null(), output: core::ptr::null_mut() };

    #[inline(always)]
    pub(in crate::cpu) fn input(self, context: &Context<'_>, address: Address) -> *const f32 {
        if address.is_none() { self.input } else { context.pointer(address) }
    }

    #[inline(always)]
    pub(in crate::cpu) fn output(self, context: &Context<'_>, address: Address) -> *mut f32 {
        if address.is_none() { self.output } else { context.pointer(address) }
    }
}

/// A whole vector, or the first `count` lanes if that is fewer.
///
/// # Safety
/// `from` has that many elements.
#[inline(always)]
pub(in crate::cpu) unsafe fn load_up_to<V: Vector>(from: *const f32, count: usize) -> V {
    // SAFETY: each arm reads the lesser of `count` and `LANES`, which `from` has by the contract.
    unsafe { if count >= V::LANES { V::load(from) } else { V::load_first(from, count) } }
}

/// See [`load_up_to`].
///
/// # Safety
/// `to` has that many elements.
#[inline(always)]
pub(in crate::cpu) unsafe fn store_up_to<V: Vector>(value: V, to: *mut f32, count: usize) {
    // SAFETY: each arm writes the lesser of `count` and `LANES`, which `to` has by the contract.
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

pub(in crate::cpu) use each_vector;
