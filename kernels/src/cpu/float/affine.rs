//! The maps that are common between layers, in one pass: gates, batch norms and residuals.

use super::finish::Writer;
use super::{Context, FlushDenormals, Held, Vector, each_vector, load_up_to};
use crate::cpu::context::{blocks, segments};
use crate::params::Affine;

/// The elements that are written before an activation revisits them.
const BLOCK: usize = 2048;
/// Rows of up to this many vectors are taken a column at a time.
const SHORT_ROW: usize = 4;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn affine<V: Vector>(context: &Context<'_>, parameters: &Affine) {
    let _flush = FlushDenormals::new();
    let Affine { x, factors, finish } = parameters;
    let [tables, height, width] = x.shape;
    let writer = Writer::<V>::new(context, finish, Held::NEITHER);
    // Minus zero is what leaves every sum as it was.
    let (biased, nothing) = (!finish.bias.is_none(), V::splat(-0.0));
    for (table, rows) in segments(context.share(tables * height), height) {
        let factors = context.floats(factors, [table]);
        for rows in blocks(rows, BLOCK.div_ceil(width)) {
            // SAFETY: `Affine::check` gives `x`, the factors and the output rows of `width`
            // adjacent floats, and these rows are this part's share.
            unsafe {
                let (from, below) = (context.floats(x, [table]), writer.below(table * height));
                macro_rules! finish {
                    ($rows:expr) => {
                        each_vector!(width, |at, lanes| {
                            let factor = match factors.is_null() {
                                true => V::splat(1.0),
                                false => load_up_to(factors.add(at), lanes),
                            };
                            let bias = if biased { writer.bias(at) } else { nothing };
                            for row in $rows {
                                let from = from.offset(row as isize * x.strides[1]).add(at);
                                let y = load_up_to::<V>(from, lanes).mul_add(factor, bias);
                                below.write(y, [row, at], lanes);
                            }
                        })
                    };
                }
                // Starting a short row would cost more than all of it.
                if V::FAVOURS_SPEED && width <= SHORT_ROW * V::LANES {
                    finish!(rows.clone());
                } else {
                    for row in rows.clone() {
                        finish!([row]);
                    }
                }
                writer.complete(table * height + rows.start..table * height + rows.end, 0..width);
            }
        }
    }
}
