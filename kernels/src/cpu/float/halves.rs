//! Weights that are stored in 16 bits, and widened as they are read.

use half::{bf16, f16};

use super::Vector;
use crate::DType;

/// How a weight is stored.
pub trait Weight: Copy + Default {
    /// # Safety
    /// `from` has a whole vector of them.
    unsafe fn load<V: Vector>(from: *const Self) -> V;

    /// A whole vector, or the first `count` lanes and then zeros.
    ///
    /// # Safety
    /// `from` has that many.
    #[inline(always)]
    unsafe fn load_up_to<V: Vector>(from: *const Self, count: usize) -> V {
        // SAFETY: each path reads the lesser of `count` and `LANES`, and no vector has over 16.
        unsafe {
            if count >= V::LANES {
                return Self::load(from);
            } else if size_of::<Self>() == size_of::<f32>() {
                return V::load_first(from.cast(), count);
            }
            let mut padded = [Self::default(); 16];
            padded.as_mut_ptr().copy_from_nonoverlapping(from, count);
            Self::load(padded.as_ptr())
        }
    }
}

macro_rules! weights {
    ($($type:ty = $load:ident),*) => {$(
        impl Weight for $type {
            #[inline(always)]
            unsafe fn load<V: Vector>(from: *const Self) -> V {
                // SAFETY: `from` has `LANES` weights by the contract, which is all that this load
                // reads.
                unsafe { V::$load(from) }
            }
        }
    )*};
}

weights!(f32 = load, f16 = load_f16, bf16 = load_bf16);

/// Widens `count` weights of a 16-bit type, which are whole vectors.
///
/// # Safety
/// `from` has them, and `to` has room for them.
#[inline(never)]
pub(super) unsafe fn widen<V: Vector>(dtype: DType, from: *const u8, to: *mut f32, count: usize) {
    V::outline(
        #[inline(always)]
        move || {
            for at in (0..count).step_by(V::LANES) {
                // SAFETY: `count` is whole vectors, so by the contract both sides have one from
                // `at`.
                unsafe {
                    let weights = match dtype {
                        DType::F16 => V::load_f16(from.cast::<f16>().add(at)),
                        _ => V::load_bf16(from.cast::<bf16>().add(at)),
                    };
                    weights.store(to.add(at));
                }
            }
        },
    );
}
