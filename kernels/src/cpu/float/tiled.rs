//! Takes a matrix unit's sums of floats through a [`Finish`].

use super::{Context, FlushDenormals, Vector, activation};
use crate::cpu::tiled::{self, Lines, Sink, Stripe, Sums, Unit, floats, lanes};
use crate::params::{Activation, Finish, MATRIX_SIDE as SIDE, TiledProduct};

/// # Safety
/// See [`Context`]. The product passed its rule for `TERMS`.
#[inline(always)]
pub unsafe fn product<U: Unit, const TERMS: usize>(context: &Context<'_>, product: &TiledProduct) {
    let _flush = FlushDenormals::new();
    let TiledProduct { tiling, finish, finite } = product;
    let width = finish.output.shape[1] / tiling.x.shape[0];
    macro_rules! through {
        ($activates:literal) => {
            U::outline(
                #[inline(always)]
                // SAFETY: the rule checked the tiling for this output, which the sinks write.
                || unsafe {
                    tiled::product::<U, _, TERMS>(
                        context,
                        (tiling, width),
                        (0, finite.get()),
                        #[inline(always)]
                        |group, column| {
                            let count = SIDE.min(width - column);
                            Columns::<U, $activates>::new(
                                context,
                                finish,
                                group * width + column,
                                count,
                            )
                        },
                    );
                },
            )
        };
    }
    if finish.activation.is_empty() { through!(false) } else { through!(true) }
}

/// # Safety
/// See [`Context`].
#[cfg(x86)]
#[inline(always)]
pub unsafe fn depthwise<U: tiled::depthwise::Unzip>(
    context: &Context<'_>,
    layer: &crate::params::HalfDepthwise,
) {
    let (_flush, finish) = (FlushDenormals::new(), &layer.finish);
    macro_rules! through {
        ($activates:literal) => {
            U::outline(
                #[inline(always)]
                // SAFETY: the rule matched the output to the layer, and each sink has its channels.
                || unsafe {
                    tiled::depthwise::depthwise::<U, _>(
                        context,
                        layer,
                        #[inline(always)]
                        |column| {
                            let count = SIDE.min(finish.output.shape[1] - column);
                            Columns::<U, $activates>::new(context, finish, column, count)
                        },
                    );
                },
            )
        };
    }
    if finish.activation.is_empty() { through!(false) } else { through!(true) }
}

/// The columns of one panel.
#[derive(Clone, Copy)]
struct Columns<'a, U: Lines, const ACTIVATES: bool> {
    output: Stripe,
    residual: Stripe,
    count: usize,
    bias: [U::V; 2],
    bounds: [U::V; 2],
    /// With its slopes, which may be null.
    activation: Option<(&'a Activation, *const f32)>,
}

impl<'a, U: Lines, const ACTIVATES: bool> Columns<'a, U, ACTIVATES> {
    /// # Safety
    /// The output has `count` columns from that one.
    #[inline(always)]
    unsafe fn new(context: &Context<'a>, finish: &Finish, column: usize, count: usize) -> Self {
        let activation = context.table.list(finish.activation).first();
        Self {
            output: Stripe::of(context, &finish.output, [0, column]),
            residual: Stripe::of(context, &finish.residual, [0, column]),
            count,
            bias: match finish.bias.is_none() {
                true => [U::V::splat(0.0); 2],
                // SAFETY: the rule gives the bias every column.
                false => unsafe { floats(context.floats(&finish.bias, [column]), count) },
            },
            bounds: [U::V::splat(finish.low.get()), U::V::splat(finish.high.get())],
            activation: activation
                .map(|it| (it, context.floats(&it.slopes, [column]).cast_const())),
        }
    }

    /// One row of sums with its bias and its residual, clamped.
    ///
    /// # Safety
    /// The output has `count` columns of that row, from the next.
    #[inline(always)]
    unsafe fn clamped(&self, sums: *const Sums, row: usize, count: usize) -> [U::V; 2] {
        let Self { residual, bias, bounds: [low, high], .. } = *self;
        // SAFETY: the rule gives a residual the output's shape, and `count` ends each read of it.
        let (sums, addend) = unsafe {
            let addend = match (residual.first.is_null(), residual.is_wide) {
                (true, _) => None,
                (_, true) => Some(floats::<U::V>(residual.row(row).cast(), count)),
                _ => Some(U::widen(U::load_bytes(residual.row(row), 2 * count))),
            };
            (floats::<U::V>(sums.cast(), SIDE), addend)
        };
        let (mut x, mut y) = (sums[0].add(bias[0]), sums[1].add(bias[1]));
        if let Some(addend) = addend {
            (x, y) = (x.add(addend[0]), y.add(addend[1]));
        }
        [x.at_least(low).at_most(high), y.at_least(low).at_most(high)]
    }

    /// # Safety
    /// This part writes `count` columns of that row, from the next.
    #[inline(always)]
    unsafe fn store(&self, x: [U::V; 2], row: usize, count: usize) {
        let (to, [low, high]) = (self.output.row(row), lanes::<U::V>(count));
        // SAFETY: the row has `count` columns, which are all that each arm writes.
        unsafe {
            if self.output.is_wide {
                x[0].store_first(to.cast(), low);
                x[1].store_first(to.cast::<f32>().wrapping_add(U::V::LANES), high);
            } else {
                U::store_bytes(U::narrow(x), to, 2 * count);
            }
        }
    }
}

impl<U: Lines, const ACTIVATES: bool> Sink for Columns<'_, U, ACTIVATES> {
    const CODES: bool = false;
    const GRAIN: usize = if ACTIVATES { 4 } else { 1 };

    #[inline(always)]
    fn stripes(&self) -> [Stripe; 2] {
        [self.output, self.residual]
    }

    #[inline(always)]
    fn skip(&mut self, rows: usize) {
        self.output.skip(rows);
        self.residual.skip(rows);
    }

    #[inline(always)]
    unsafe fn write(&self, sums: *mut Sums, rows: usize) {
        let count = self.count;
        let Some((activation, slopes)) = self.activation.filter(|_| ACTIVATES) else {
            // SAFETY: by the contract this part writes the row, and a grain is just one.
            return unsafe {
                match count {
                    // These need no masks.
                    SIDE => self.store(self.clamped(sums, 0, SIDE), 0, SIDE),
                    _ => self.store(self.clamped(sums, 0, count), 0, count),
                }
            };
        };
        U::outline(
            #[inline(always)]
            // SAFETY: by the contract the sums and the output have these rows.
            move || unsafe {
                for row in 0..rows {
                    sums.add(row).cast::<[U::V; 2]>().write(self.clamped(
                        sums.add(row),
                        row,
                        count,
                    ));
                }
                let block =
                    if slopes.is_null() { [1, rows * SIDE, 0] } else { [rows, count, SIDE] };
                activation::activate::<U::V>(activation, slopes, sums.cast(), block);
                for row in 0..rows {
                    self.store(floats(sums.add(row).cast(), SIDE), row, count);
                }
            },
        );
    }
}
