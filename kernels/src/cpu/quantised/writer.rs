//! Rescales a tile of sums in registers, and stores it.

#[cfg(arm)]
mod single;
#[cfg(x86)]
mod strips;

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

#[cfg(x86)]
pub(super) use strips::STRIP;

use super::{Context, Lanes, exact};
use crate::DType;
use crate::params::{FloatStage, Rescaling};

/// A stage, with its addresses worked out for one panel.
#[derive(Clone, Copy)]
struct Ready {
    scale: *const u8,
    bias: *const u8,
    /// Null if there is none.
    residual: *const u8,
    residual_stride: isize,
    residual_is_float: bool,
    residual_scale: f32,
    low: f32,
    high: f32,
}

/// Writes the rows of one panel of the output.
pub(super) struct Writer<V> {
    stages: [MaybeUninit<Ready>; FloatStage::MOST],
    stage_count: usize,
    output: *mut u8,
    stride: isize,
    writes_codes: bool,
    zero: i32,
    /// The columns that exist, from the panel's first.
    columns: usize,
    /// With exact stages, what they need: [`Self::new`]'s arguments.
    exact: Option<(NonNull<Context<'static>>, NonNull<Rescaling>, [usize; 3])>,
    /// See [`Self::single_stage`].
    #[cfg(arm)]
    single: Option<[i8; 3]>,
    lanes: PhantomData<V>,
}

/// Runs `$body` for each row of a tile with its address. Rows past `$count` repeat the last one.
macro_rules! each_row {
    ($tile:ident, $start:expr, $stride:expr, $count:expr, |$row:ident, $address:ident| $body:expr) => {{
        let mut $address = $start;
        for (index, $row) in $tile.iter_mut().enumerate() {
            $body;
            $address = $address.wrapping_offset(if index + 1 < $count { $stride } else { 0 });
        }
    }};
}

pub(super) use each_row;

impl<V: Lanes> Writer<V> {
    /// For the panel whose first element has this batch, row and column.
    #[inline(always)]
    pub fn new(context: &Context<'_>, rescaling: &Rescaling, corner: [usize; 3]) -> Self {
        let ([batch, _, column], output) = (corner, &rescaling.output);
        let (list, mut stages) = (context.table.list(rescaling.stages), [MaybeUninit::uninit(); _]);
        for (ready, stage) in stages.iter_mut().zip(list) {
            let (residual, dtype) = (&stage.residual, stage.residual.dtype.get());
            ready.write(Ready {
                scale: context.floats(&stage.scale, [batch, column]).cast(),
                bias: context.floats(&stage.bias, [batch, column]).cast(),
                residual: context.element(residual, corner),
                residual_stride: residual.strides[1] * dtype.size() as isize,
                residual_is_float: dtype == DType::F32,
                residual_scale: stage.residual_scale.get(),
                low: stage.low.get(),
                high: stage.high.get(),
            });
        }
        let size = output.dtype.get().size();
        Self {
            stages,
            stage_count: list.len().min(FloatStage::MOST),
            output: context.element(output, corner),
            stride: output.strides[1] * size as isize,
            writes_codes: size == 1,
            zero: rescaling.zero as i32,
            columns: output.shape[2] - column,
            exact: (!rescaling.exact_stages.is_empty())
                .then(|| (NonNull::from(context).cast(), rescaling.into(), corner)),
            #[cfg(arm)]
            single: Self::single_stage(rescaling, list),
            lanes: PhantomData,
        }
    }

    /// Writes `count` rows from row `first`. The tile's other rows must repeat the last of them.
    ///
    /// # Safety
    /// This part writes those rows of the panel.
    #[inline(always)]
    pub unsafe fn write_sums<const ROWS: usize, const VECTORS: usize>(
        &self,
        tile: [[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) {
        // SAFETY: the contract is that of both: this part writes `count` rows from `first`.
        unsafe {
            cfg_select! {
                arm => self.write_on_neon(tile, first, count),
                _ => self.write(self.ready(tile, first, count), first, count),
            }
        }
    }

    /// Makes a tile of integers what [`Self::write`] takes.
    ///
    /// # Safety
    /// The output has those rows of the panel.
    #[inline(always)]
    pub unsafe fn ready<const ROWS: usize, const VECTORS: usize>(
        &self,
        mut tile: [[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) -> [[V; VECTORS]; ROWS] {
        if let Some((context, rescaling, [batch, row, column])) = self.exact {
            // A copy goes to memory, so that the tile itself can stay in registers.
            let mut copy = tile;
            let rows = (copy[..count].as_flattened_mut(), VECTORS);
            // SAFETY: a writer lives inside the kernel whose context and parameters these are, and
            // the contract gives the output these rows.
            unsafe {
                exact::apply(
                    context.as_ref(),
                    rescaling.as_ref(),
                    [batch, row + first, column],
                    rows,
                )
            };
            for (at, row) in tile.iter_mut().enumerate() {
                *row = copy[at.min(count - 1)];
            }
        }
        if self.stage_count > 0 {
            for x in tile.as_flattened_mut() {
                *x = x.to_floats();
            }
        }
        tile
    }

    /// [`Self::write_sums`] for floats.
    ///
    /// # Safety
    /// This part writes those rows of the panel.
    #[inline(always)]
    pub unsafe fn write<const ROWS: usize, const VECTORS: usize>(
        &self,
        mut tile: [[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) {
        let output = self.output.wrapping_offset(first as isize * self.stride);
        // SAFETY: `new` wrote `stage_count` stages. `Rescaling::check` makes the output's columns
        // adjacent, and `count` and `lanes` end the stores at its last row and column.
        unsafe {
            for index in 0..self.stage_count {
                if index > 0 {
                    for x in tile.as_flattened_mut() {
                        *x = x.round();
                    }
                }
                self.apply(
                    self.stages.get_unchecked(index).assume_init_ref(),
                    &mut tile,
                    first,
                    count,
                );
            }
            if !self.writes_codes {
                return each_row!(tile, output, self.stride, count, |row, to| {
                    for (at, x) in row.iter().enumerate() {
                        x.store_first(to.wrapping_add(at * size_of::<V>()), self.lanes(at));
                    }
                });
            }
            if self.stage_count > 0 {
                for x in tile.as_flattened_mut() {
                    *x = x.to_integers();
                }
            }
            if self.zero != 0 {
                for x in tile.as_flattened_mut() {
                    *x = x.add(V::splat(self.zero));
                }
            }
            let columns = self.columns;
            each_row!(tile, output, self.stride, count, |row, to| V::store_codes(
                *row, to, columns
            ));
        }
    }

    /// The columns that exist from one of a row's vectors on.
    #[inline(always)]
    pub fn lanes(&self, vector: usize) -> usize {
        self.columns.saturating_sub(vector * V::LANES)
    }

    /// # Safety
    /// The stage is this panel's, which has those rows.
    #[inline(always)]
    unsafe fn apply<const ROWS: usize, const VECTORS: usize>(
        &self,
        stage: &Ready,
        tile: &mut [[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) {
        let Ready { residual_stride: stride, low, high, .. } = *stage;
        // SAFETY: `Rescaling::check` lets 64 floats be read from any column of the scale and the
        // bias. A residual has the output's shape, or else no strides, so that it stays null.
        unsafe {
            for at in 0..VECTORS {
                let scale = V::load(stage.scale.add(at * size_of::<V>()));
                let bias = V::load(stage.bias.add(at * size_of::<V>()));
                for row in tile.iter_mut() {
                    row[at] = row[at].mul_add(scale, bias);
                }
            }
            let residual = stage.residual.wrapping_offset(first as isize * stride);
            macro_rules! add_residual {
                (|$from:ident, $at:ident| $load:expr) => {
                    each_row!(tile, residual, stride, count, |row, $from| {
                        for ($at, x) in row.iter_mut().enumerate() {
                            *x = $load.mul_add(V::splat_float(stage.residual_scale), *x);
                        }
                    })
                };
            }
            match (stage.residual.is_null(), stage.residual_is_float) {
                (true, _) => {}
                (false, true) => add_residual!(|from, at| {
                    V::load_first(from.wrapping_add(at * size_of::<V>()), self.lanes(at))
                }),
                (false, false) => add_residual!(|from, at| {
                    V::load_codes(from.wrapping_add(at * V::LANES), self.lanes(at)).to_floats()
                }),
            }
        }
        if low != f32::NEG_INFINITY {
            for x in tile.as_flattened_mut() {
                *x = x.at_least(V::splat_float(low));
            }
        }
        if high != f32::INFINITY {
            for x in tile.as_flattened_mut() {
                *x = x.at_most(V::splat_float(high));
            }
        }
    }
}

/// Passes some of the output through the table, if there is one.
///
/// # Safety
/// This part has just written that many rows and columns from `corner`.
#[inline(always)]
pub(super) unsafe fn look_up<V: Lanes>(
    context: &Context<'_>,
    Rescaling { table, output, .. }: &Rescaling,
    corner: [usize; 3],
    [rows, columns]: [usize; 2],
) {
    if table.is_none() {
        return;
    }
    let (start, table) = (context.element(output, corner), context.element(table, []));
    let stride = output.strides[1];
    let (rows, length) =
        if stride == columns as isize { (1, rows * columns) } else { (rows, columns) };
    V::outline(
        #[inline(always)]
        move || {
            for row in 0..rows {
                // SAFETY: `Rescaling::check` makes the output adjacent bytes, and the table 256.
                unsafe { V::look_up(start.offset(row as isize * stride), length, table) }
            }
        },
    );
}
