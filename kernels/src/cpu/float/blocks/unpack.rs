//! Turns the codes of a panel into floats.

use super::{Codes, Dots, Job, Panel, STEP, Vector};

/// Where the weights of a panel go.
pub(super) trait Sink<V, const VECTORS: usize> {
    /// Announces the step that starts here.
    ///
    /// # Safety
    /// It starts within the depth.
    #[inline(always)]
    unsafe fn begin(&mut self, _: usize) {}

    /// Takes the weights at `start + at`.
    ///
    /// # Safety
    /// `at` lies in the step that has begun at `start`.
    unsafe fn take(&mut self, start: usize, at: usize, weights: [V; VECTORS]);
}

/// Gives the sink each step that starts within `depth`.
///
/// # Safety
/// That is the panel's depth and the sink's, and its codes have `BITS`.
#[inline(always)]
unsafe fn unpack<D: Dots, const BITS: usize, const VECTORS: usize>(
    panel: &Panel<VECTORS>,
    depth: usize,
    sink: &mut impl Sink<D::Floats, VECTORS>,
) {
    let (mut codes, mut start) = (Codes::<D, BITS, VECTORS>::new(panel.codes), 0);
    for block in 0..panel.blocks {
        // SAFETY: the rule gives each block its parameters, and codes for all its steps.
        unsafe {
            let [scales, shifts] = panel.parameters::<D>(block, 0.0);
            let end = depth.min(start + panel.block);
            codes.begin_block();
            while start < end {
                sink.begin(start);
                let halves = match BITS {
                    4 => [codes.words(0); 2],
                    _ => [codes.half(0), codes.half(1)],
                };
                macro_rules! each {
                    ($($at:literal)*) => {$(
                        let mut weights = scales;
                        for (vector, weight) in weights.iter_mut().enumerate() {
                            let code = match BITS {
                                4 => D::nibble(halves[0][vector], $at % 4 * 8 + $at / 4 * 4),
                                _ => D::byte(halves[$at / 4][vector], $at % 4 * 8),
                            };
                            *weight = code.mul_add(*weight, shifts[vector]);
                        }
                        sink.take(start, $at, weights);
                    )*};
                }
                each!(0 1 2 3 4 5 6 7);
                codes.end_step();
                start += STEP;
            }
        }
    }
}

impl Job<'_> {
    /// # Safety
    /// The panel is one of the product's, and the sink has its depth.
    #[inline(always)]
    pub(super) unsafe fn unpack<D: Dots, const VECTORS: usize>(
        &self,
        panel: &Panel<VECTORS>,
        sink: &mut impl Sink<D::Floats, VECTORS>,
    ) {
        let depth = self.product.a.shape[1];
        // SAFETY: the caller's promise, and the rule allows only these widths on these vectors.
        unsafe {
            match self.product.b.bits {
                4 => unpack::<D, 4, VECTORS>(panel, depth, sink),
                5 if D::IS_FAST => unpack::<D, 5, VECTORS>(panel, depth, sink),
                6 if D::IS_FAST => unpack::<D, 6, VECTORS>(panel, depth, sink),
                _ => unpack::<D, 8, VECTORS>(panel, depth, sink),
            }
        }
    }
}
