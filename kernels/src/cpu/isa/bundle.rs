//! Several vectors as one.
//!
//! An elementary function is one long chain of operations, each of which waits for the last. A
//! processor looks too short a way ahead to overlap many such chains, so here they take turns.

use half::{bf16, f16};

use super::Vector;

const COUNT: usize = 4;

#[derive(Clone, Copy)]
pub struct Bundle<V>(pub [V; COUNT]);

macro_rules! each {
    ($at:ident => $value:expr) => {
        each!($at in 0 1 2 3 => $value)
    };
    ($at:ident in $($index:literal)* => $value:expr) => {
        Self([$({
            let $at: usize = $index;
            $value
        }),*])
    };
}

macro_rules! in_turns {
    ($($name:ident($($argument:ident),*);)*) => {$(
        #[cfg_attr(not(unoptimised), inline(always))]
        fn $name(self $(, $argument: Self)*) -> Self {
            each!(at => self.0[at].$name($($argument.0[at]),*))
        }
    )*};
}

impl<V: Vector> Bundle<V> {
    /// The start of a row of this length that is worth taking in bundles.
    #[inline(always)]
    pub fn covers(length: usize) -> usize {
        if V::FAVOURS_SPEED { length / Self::LANES * Self::LANES } else { 0 }
    }

    /// The sum of its vectors.
    #[inline(always)]
    pub fn total(self) -> V {
        let [a, b, c, d] = self.0;
        a.add(b).add(c.add(d))
    }

    /// How many of the first `count` lanes this vector has.
    #[inline(always)]
    fn share(at: usize, count: usize) -> usize {
        count.saturating_sub(at * V::LANES).min(V::LANES)
    }
}

impl<V: Vector> Vector for Bundle<V> {
    const LANES: usize = COUNT * V::LANES;
    const TILES: &[usize] = &[];
    const FAVOURS_SPEED: bool = false;

    #[inline(always)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        V::outline(body)
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([V::splat(value); COUNT])
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: by the contract `from` has all the vectors.
        each!(at => unsafe { V::load(from.add(at * V::LANES)) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store(self, to: *mut f32) {
        for at in 0..COUNT {
            // SAFETY: by the contract `to` has all the vectors.
            unsafe { self.0[at].store(to.add(at * V::LANES)) }
        }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        if count >= Self::LANES {
            // SAFETY: `from` has all the vectors.
            return unsafe { Self::load(from) };
        }
        let start = |at: usize| from.wrapping_add(count.min(at * V::LANES));
        // SAFETY: the shares add up to `count`, which `from` has by the contract.
        each!(at => unsafe { V::load_first(start(at), Self::share(at, count)) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        if count >= Self::LANES {
            // SAFETY: `to` has all the vectors.
            return unsafe { self.store(to) };
        }
        for at in (0..COUNT).filter(|at| at * V::LANES < count) {
            // SAFETY: the shares add up to `count`, which `to` has by the contract.
            unsafe { self.0[at].store_first(to.add(at * V::LANES), Self::share(at, count)) }
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: by the contract `from` has all the vectors.
        each!(at => unsafe { V::load_f16(from.add(at * V::LANES)) })
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: by the contract `from` has all the vectors.
        each!(at => unsafe { V::load_bf16(from.add(at * V::LANES)) })
    }

    in_turns! {
        add(other);
        sub(other);
        mul(other);
        div(other);
        mul_add(factor, addend);
        sqrt();
        abs();
        at_least(bound);
        at_most(bound);
        if_less(other, then, otherwise);
        if_equal(other, then, otherwise);
        low_bits_as_exponent();
        high_bits_as_number();
        capped_power();
        times_power(whole);
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn split_power(self) -> [Self; 2] {
        let [a, b, c, d] = self.0;
        let parts = [a.split_power(), b.split_power(), c.split_power(), d.split_power()];
        [each!(at => parts[at][0]), each!(at => parts[at][1])]
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        let pair = |at: usize| self.0[at].interleave(other.0[at]);
        [0, COUNT / 2].map(|half| each!(at => pair(half + at / 2)[at % 2]))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn fold(self, merge: impl Fn(Self, Self) -> Self) -> f32 {
        let halves = merge(self, each!(at => self.0[at ^ 2]));
        merge(halves, each!(at => halves.0[at ^ 1])).0[0].fold(
            #[inline(always)]
            |a, b| merge(Self([a; COUNT]), Self([b; COUNT])).0[0],
        )
    }

    #[inline(always)]
    fn opaque(number: isize) -> isize {
        V::opaque(number)
    }

    #[inline(always)]
    fn prefetch(line: *const f32) {
        V::prefetch(line);
    }
}
