//! Recurrent layers. A part takes its rows through every step, so threads never wait for each other.

mod recall;

use core::ops::Range;

pub use recall::{Codes, Floats};

use self::recall::Method;
use super::{Bundle, Context, FlushDenormals, Vector, load_up_to, math, store_up_to};
use crate::params::{CellKind, Recurrence};

/// # Safety
/// See [`Context`]. The rule is that of `M`.
#[inline(always)]
pub unsafe fn recurrence<V: Vector, M: Method<V>>(context: &Context<'_>, layer: &Recurrence) {
    let _flush = FlushDenormals::new();
    let Recurrence { sums, live, first, weights, output, scratch, .. } = layer;
    let (kind, [steps, height, _], width) = (layer.kind.get(), sums.shape, output.shape[2]);
    let (rows, [reset, ..]) = (context.share(height), Recurrence::room(kind, width, V::LANES));
    let bundled = Bundle::<V>::covers(width);
    // SAFETY: `Recurrence::check_for` gives each view these steps, rows and columns, and the rows
    // are this part's.
    unsafe {
        for (state, first) in first[..kind.states()].iter().enumerate() {
            for (row, at) in rows.clone().flat_map(|row| (0..width).map(move |at| (row, at))) {
                *context.floats(output, [steps + state, row, at]) =
                    *context.floats(first, [row, at]);
            }
        }
        for step in 0..steps {
            let is_live = |row: usize| live.is_none() || *context.element(live, [step, row]) != 0;
            for row in rows.clone().filter(|&row| !is_live(row)) {
                context.floats(output, [step, row]).write_bytes(0, width);
            }
            if !rows.clone().any(is_live) {
                continue;
            }
            for (turn, weights) in weights.iter().enumerate().take(1 + kind.gates()[1]) {
                let states = match turn {
                    0 => (context.floats(output, [steps]), output.strides[1]),
                    _ => (context.floats(scratch, [0, reset]), scratch.strides[0]),
                };
                // Each step starts with the weights that the last one left in cache.
                let job =
                    Job { context, layer, rows: rows.clone(), states, is_backward: step % 2 == 1 };
                M::multiply(&job, weights);
                for row in rows.clone().filter(|&row| is_live(row)) {
                    let cells = Cells { context, layer, step, row, turn, reset };
                    if bundled > 0 {
                        cells.advance::<Bundle<V>, true>(0..bundled);
                    }
                    if bundled < width {
                        cells.advance::<V, false>(bundled..width);
                    }
                }
            }
        }
    }
}

/// One product of some rows' states, which goes to the start of their scratch space.
pub struct Job<'a> {
    context: &'a Context<'a>,
    layer: &'a Recurrence,
    rows: Range<usize>,
    /// Where row 0 has its state, and the floats from each row to the next.
    states: (*mut f32, isize),
    is_backward: bool,
}

/// One row at one turn of one step.
#[derive(Clone, Copy)]
struct Cells<'a> {
    context: &'a Context<'a>,
    layer: &'a Recurrence,
    step: usize,
    row: usize,
    turn: usize,
    /// Where its scratch space has its state after the reset.
    reset: usize,
}

impl Cells<'_> {
    /// # Safety
    /// As for [`gates`].
    #[inline(always)]
    unsafe fn advance<V: Vector, const WHOLE: bool>(self, columns: Range<usize>) {
        V::outline(
            #[inline(always)]
            // SAFETY: the contract is the same.
            move || unsafe {
                match self.layer.fast_math.get() {
                    true => gates::<V, true, WHOLE>(self, columns),
                    false => gates::<V, false, WHOLE>(self, columns),
                }
            },
        );
    }
}

/// Takes some columns of a row from their products to their next states, or in the first of two
/// turns to their reset.
///
/// # Safety
/// The layer passed its rule and has this step and these columns, and the row is this part's. With
/// `WHOLE`, the columns are whole vectors.
#[inline(always)]
unsafe fn gates<V: Vector, const FAST: bool, const WHOLE: bool>(
    Cells { context, layer, step, row, turn, reset }: Cells<'_>,
    columns: Range<usize>,
) {
    let Recurrence { sums, bias, output, scratch, .. } = layer;
    let (kind, steps, width) = (layer.kind.get(), sums.shape[0], output.shape[2]);
    let (inputs, products) = (context.floats(sums, [step, row]), context.floats(scratch, [row]));
    let [result, hidden, cell] =
        [step, steps, steps + 1].map(|at| context.floats(output, [at, row]));
    let (bias, one) = (context.floats(bias, [0]), V::splat(1.0));
    let reset = products.wrapping_add(reset);
    // SAFETY: a row of `inputs` and of `products` has `width` for each of its gates, as a GRU's bias
    // does. `reset` has room for two states, and only an LSTM, which has one, touches `cell`.
    unsafe {
        macro_rules! each {
            (|$read:ident, $write:ident| $body:block) => {
                for at in columns.clone().step_by(V::LANES) {
                    let lanes = if WHOLE { V::LANES } else { columns.end - at };
                    macro_rules! $read {
                        ($from:expr, $gate:expr) => {
                            load_up_to::<V>($from.add($gate * width + at), lanes)
                        };
                    }
                    macro_rules! $write {
                        ($to:expr, $value:expr) => {
                            store_up_to::<V>($value, $to.add(at), lanes)
                        };
                    }
                    $body
                }
            };
        }
        // Short loops let the processor overlap the long chains of several vectors.
        let squashed = if turn == 0 {
            kind.gates()[0] - usize::from(kind != CellKind::GruResettingFirst)
        } else {
            0
        };
        for gate in 0..V::opaque(squashed as isize) as usize {
            each!(|read, write| {
                let mut sum = read!(products, gate);
                if kind == CellKind::Gru {
                    sum = sum.add(read!(bias, gate));
                }
                let sum = sum.add(read!(inputs, gate));
                write!(products.add(gate * width), math::sigmoid::<V, FAST>(sum));
            });
        }
        let update = reset.add(width);
        match (kind, turn) {
            (CellKind::Plain, _) => each!(|read, write| {
                write!(hidden, math::tanh::<V, FAST>(read!(products, 0).add(read!(inputs, 0))));
            }),
            (CellKind::Lstm, _) => {
                each!(|read, write| {
                    let new = math::tanh::<V, FAST>(read!(products, 3).add(read!(inputs, 3)));
                    write!(
                        cell,
                        new.mul_add(read!(products, 0), read!(cell, 0).mul(read!(products, 2)))
                    );
                });
                each!(|read, write| {
                    write!(hidden, math::tanh::<V, FAST>(read!(cell, 0)).mul(read!(products, 1)))
                });
            }
            (CellKind::GruResettingFirst, 0) => {
                return each!(|read, write| {
                    write!(update, read!(products, 0));
                    write!(reset, read!(products, 1).mul(read!(hidden, 0)));
                });
            }
            (CellKind::Gru | CellKind::GruResettingFirst, _) => each!(|read, write| {
                let (recalled, kept) = match kind {
                    CellKind::Gru => {
                        let product = read!(products, 2).add(read!(bias, 2));
                        (product.mul(read!(products, 1)), read!(products, 0))
                    }
                    _ => (read!(products, 0), read!(update, 0)),
                };
                let new = math::tanh::<V, FAST>(recalled.add(read!(inputs, 2)));
                write!(hidden, one.sub(kept).mul_add(new, kept.mul(read!(hidden, 0))));
            }),
        }
        each!(|read, write| { write!(result, read!(hidden, 0)) });
    }
}
