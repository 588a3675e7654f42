//! A max pool on 16 bits, so that the products on both sides of it can keep to that type.

use super::{Context, Lines, Vector};
use crate::cpu::context::{segments, unravel};
use crate::cpu::float::math::max;
use crate::params::{CodePool, Tiling, Windows};

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn max_pool<U: Lines>(context: &Context<'_>, pool: &CodePool) {
    let CodePool { left: Windows { x, window, outputs }, output } = pool;
    U::outline(
        #[inline(always)]
        || {
            let ([pixels, channels], lowest) = (output.shape, U::V::splat(f32::NEG_INFINITY));
            let steps = [0, 1, 2].map(|at| 2 * window[at].dilation as isize * x.strides[at + 2]);
            for (line, columns) in segments(context.share(pixels), outputs[2]) {
                let [image, d, h] = unravel(line, [x.shape[1], outputs[0], outputs[1]]);
                let (deep, high) = (window[0].taps(d, x.shape[2]), window[1].taps(h, x.shape[3]));
                let corner =
                    window[0].corner(d) * x.strides[2] + window[1].corner(h) * x.strides[3];
                for w in columns {
                    let (wide, to) = (
                        window[2].taps(w, x.shape[4]),
                        context.element(output, [line * outputs[2] + w]),
                    );
                    let corner = corner + window[2].corner(w) * x.strides[4];
                    let corner = context.element(x, [0, image]).wrapping_offset(2 * corner);
                    for at in (0..2 * channels).step_by(Tiling::SLICE) {
                        let (mut best, bytes) = ([lowest; 2], 2 * channels - at);
                        for d in deep.clone() {
                            for h in high.clone() {
                                for w in wide.clone() {
                                    let by = d as isize * steps[0] + h as isize * steps[1];
                                    let from = corner.wrapping_offset(by + w as isize * steps[2]);
                                    // SAFETY: `taps` keeps the pixel in the input, and the rule
                                    // makes its channels adjacent.
                                    let x = U::widen(unsafe { U::load_bytes(from.add(at), bytes) });
                                    best = [max(best[0], x[0]), max(best[1], x[1])];
                                }
                            }
                        }
                        // SAFETY: the rule gives the output these channels of this part's pixel.
                        unsafe { U::store_bytes(U::narrow(best), to.add(at), bytes) };
                    }
                }
            }
        },
    );
}
