//! NEON's way to write a tile, which is quickest for one stage from sums to codes.
//!
//! That is most layers. Their bounds and their zero are applied after narrowing, to several vectors
//! at once. Any other tile goes through memory, since all of it and a stage do not fit the registers.

use super::{Lanes, Writer, each_row};
use crate::params::{FloatStage, Rescaling};

impl<V: Lanes> Writer<V> {
    /// The zero and the least and greatest codes, if one stage with no residual makes them.
    #[inline(always)]
    pub(super) fn single_stage(rescaling: &Rescaling, stages: &[FloatStage]) -> Option<[i8; 3]> {
        let ([stage], Rescaling { output, exact_stages, .. }) = (stages, rescaling) else {
            return None;
        };
        let suits =
            stage.residual.is_none() && exact_stages.is_empty() && output.dtype.get().size() == 1;
        let zero = i8::try_from(rescaling.zero).ok().filter(|_| suits)?;
        let code = |bound: f32| {
            let mut code = [0; 4];
            let whole = V::splat_float(bound).to_integers();
            // SAFETY: `code` has four bytes.
            unsafe { V::store_clamped([whole], [zero, i8::MIN, i8::MAX], code.as_mut_ptr(), 4) };
            code[0] as i8
        };
        Some([zero, code(stage.low.get()), code(stage.high.get())])
    }

    /// # Safety
    /// As for [`Self::write_sums`].
    #[inline(always)]
    pub(super) unsafe fn write_on_neon<const ROWS: usize, const VECTORS: usize>(
        &self,
        mut tile: [[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) {
        let Some(codes) = self.single else {
            let copy = tile;
            // SAFETY: the contract is the same.
            return unsafe { self.write_in_parts(&copy, first, count) };
        };
        // SAFETY: `single_stage` found this stage. `Rescaling::check` lets 64 floats be read from
        // any column of its scale and its bias, and `count` and `columns` end the stores.
        unsafe {
            let stage = self.stages[0].assume_init_ref();
            for at in 0..VECTORS {
                let scale = V::load(stage.scale.add(at * size_of::<V>()));
                let bias = V::load(stage.bias.add(at * size_of::<V>()));
                for row in &mut tile {
                    row[at] = row[at].to_floats().mul_add(scale, bias).to_integers();
                }
            }
            let (stride, columns) = (self.stride, self.columns);
            let output = self.output.wrapping_offset(first as isize * stride);
            if columns >= VECTORS * V::LANES {
                each_row!(tile, output, stride, count, |row, to| {
                    V::store_clamped(*row, codes, to, usize::MAX);
                });
            } else {
                each_row!(tile, output, stride, count, |row, to| {
                    V::store_clamped(*row, codes, to, columns);
                });
            }
        }
    }

    /// # Safety
    /// As for [`Self::write_sums`].
    #[inline(never)]
    unsafe fn write_in_parts<const ROWS: usize, const VECTORS: usize>(
        &self,
        tile: &[[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) {
        const HALF: usize = 3;
        // SAFETY: each part has its own rows of the contract's, and then repeats of the last.
        unsafe {
            if ROWS != 2 * HALF {
                return self.write(self.ready(*tile, first, count), first, count);
            }
            for (half, start) in tile.as_chunks::<HALF>().0.iter().zip((0..count).step_by(HALF)) {
                let (first, count) = (first + start, HALF.min(count - start));
                self.write(self.ready(*half, first, count), first, count);
            }
        }
    }
}
