//! Rescales sums that lie in the first-level cache, in one short loop for each stage.

use super::{Lanes, Ready, Writer};
use crate::cpu::context::blocks;

/// The vectors in a row of a strip.
pub const STRIP: usize = 4;

/// What a stage adds, and where its results go.
mod kind {
    pub const NOTHING: u8 = 0;
    pub const SUMS: u8 = 1;
    pub const FLOATS: u8 = 2;
    pub const CODES: u8 = 3;
    /// Codes that need no clamp and no zero.
    pub const PLAIN_CODES: u8 = 4;
}

impl<V: Lanes> Writer<V> {
    /// Writes `count` rows from row `first` from their sums, which it overwrites.
    ///
    /// # Safety
    /// This part writes those rows of the panel, and `sums` has that many.
    #[inline(always)]
    pub unsafe fn write_strip(&self, sums: *mut [V; STRIP], first: usize, count: usize) {
        V::outline(
            #[inline(always)]
            // SAFETY: the contract is that of each call, whose vectors the panel has whole.
            move || unsafe {
                let columns = self.columns.min(STRIP * V::LANES);
                if self.stage_count == 0 || !columns.is_multiple_of(V::LANES) {
                    for rows in blocks(0..count, 2) {
                        let tile =
                            [rows.start, rows.end - 1].map(|row| sums.add(row).read_unaligned());
                        self.write_sums(tile, first + rows.start, rows.len());
                    }
                    return;
                }
                let (vectors, rows) = (columns / V::LANES, [first, count]);
                if vectors == STRIP {
                    return self.stages::<STRIP>(sums, 0, rows);
                }
                if vectors >= 2 {
                    self.stages::<2>(sums, 0, rows);
                }
                if vectors % 2 == 1 {
                    self.stages::<1>(sums, vectors - 1, rows);
                }
            },
        )
    }

    /// # Safety
    /// As for [`Self::write_strip`]. The panel has `N` whole vectors from `vector`.
    #[inline(always)]
    unsafe fn stages<const N: usize>(
        &self,
        sums: *mut [V; STRIP],
        vector: usize,
        rows: [usize; 2],
    ) {
        use kind::*;
        for index in 0..self.stage_count {
            // SAFETY: `new` wrote `stage_count` stages, and each arm suits this one and the output.
            unsafe {
                let stage = self.stages.get_unchecked(index).assume_init_ref();
                let clamps = stage.low != f32::NEG_INFINITY || stage.high != f32::INFINITY;
                macro_rules! to {
                    ($to:ident) => {
                        match (stage.residual.is_null(), stage.residual_is_float) {
                            (true, _) => self.stage::<N, NOTHING, $to>(stage, sums, vector, rows),
                            (_, true) => self.stage::<N, FLOATS, $to>(stage, sums, vector, rows),
                            _ => self.stage::<N, CODES, $to>(stage, sums, vector, rows),
                        }
                    };
                }
                match () {
                    _ if index + 1 < self.stage_count => to!(SUMS),
                    _ if !self.writes_codes => to!(FLOATS),
                    _ if clamps || self.zero != 0 => to!(CODES),
                    _ => to!(PLAIN_CODES),
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::stages`]. The stage's residual and the output are of these kinds.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn stage<const N: usize, const RESIDUAL: u8, const TO: u8>(
        &self,
        &stage: &Ready,
        sums: *mut [V; STRIP],
        vector: usize,
        [first, count]: [usize; 2],
    ) {
        let bytes = |kind: u8| if kind == kind::FLOATS { size_of::<V>() } else { V::LANES };
        let mut residual = stage.residual.wrapping_add(vector * bytes(RESIDUAL));
        let (mut output, stride) = (self.output.wrapping_add(vector * bytes(TO)), self.stride);
        residual = residual.wrapping_offset(first as isize * stage.residual_stride);
        output = output.wrapping_offset(first as isize * stride);
        let (low, high) = (V::splat_float(stage.low), V::splat_float(stage.high));
        let (factor, zero) = (V::splat_float(stage.residual_scale), V::splat(self.zero));
        // SAFETY: `Rescaling::check` lets 64 floats be read from any column of the scale and the
        // bias, and gives a residual the output's shape. The rest is the contract.
        unsafe {
            let scales = stage.scale.cast::<V>().add(vector).cast::<[V; N]>().read_unaligned();
            let biases = stage.bias.cast::<V>().add(vector).cast::<[V; N]>().read_unaligned();
            for row in 0..count {
                let sums = sums.add(row).cast::<V>().add(vector).cast::<[V; N]>();
                let mut values = sums.read_unaligned();
                for (at, value) in values.iter_mut().enumerate() {
                    let x = value.to_floats().mul_add(scales[at], biases[at]);
                    let from = residual.wrapping_add(at * bytes(RESIDUAL));
                    let x = match RESIDUAL {
                        kind::FLOATS => V::load(from).mul_add(factor, x),
                        kind::CODES => V::load_codes(from, V::LANES).to_floats().mul_add(factor, x),
                        _ => x,
                    };
                    *value = match TO {
                        // In this order a NaN becomes the least code, as it does when it is stored.
                        kind::SUMS => low.at_least(x).at_most(high).to_integers(),
                        kind::FLOATS => x.at_least(low).at_most(high),
                        kind::CODES => x.at_least(low).at_most(high).to_integers().add(zero),
                        _ => x.to_integers(),
                    };
                }
                match TO {
                    kind::SUMS => sums.write_unaligned(values),
                    kind::FLOATS => output.cast::<[V; N]>().write_unaligned(values),
                    _ => V::store_codes(values, output, N * V::LANES),
                }
                residual = residual.wrapping_offset(stage.residual_stride);
                output = output.wrapping_offset(stride);
            }
        }
    }
}
