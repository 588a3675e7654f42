//! Going from window to window.
//!
//! A table at the start of the scratch space says how far each tap lies from the window's corner.
//! A tap in the padding leads to a pixel of zeros in the weights instead, so the loops that read
//! taps test nothing. The table changes only at the borders.

use super::argument;
use crate::back::micro::asm::*;
use crate::back::micro::windows::Windows;
use crate::ir::DType;

/// The arguments of a routine on windows, in the order that [`crate::back::micro::filter`] gives them.
pub(super) const CORNER: Slot = argument(0);
pub(super) const OUTPUT: Slot = argument(1);
pub(super) const WEIGHTS: Slot = argument(2);
pub(super) const PIXELS: Slot = argument(3);
pub(super) const SCRATCH: Slot = argument(4);
/// The row of the corner, which is negative in the padding.
const TOP: Slot = argument(5);
const PADDING: Slot = argument(6);
/// The words in which a routine keeps the multiplier and the shift that all its channels have.
pub(super) const COMMON_FACTOR: [Slot; 2] = [argument(7), argument(8)];
pub(super) const ARGUMENTS: usize = 9;

pub(super) struct Walker<'a> {
    windows: &'a Windows,
    /// The row and the column of the corner.
    corner: [Slot; 2],
    /// Whether the table is not that of a window inside the input.
    is_stale: Slot,
}

impl<'a> Walker<'a> {
    /// Starts at the first window of a row.
    pub fn start(asm: &mut Asm, windows: &'a Windows) -> Self {
        let walker = Self { windows, corner: [TOP, asm.slot()], is_stale: asm.slot() };
        if walker.counts_columns() {
            asm.put(walker.corner[1], walker.first_column());
        }
        if windows.is_padded() {
            asm.put(walker.is_stale, 1);
        }
        walker
    }

    fn first_column(&self) -> isize {
        -(self.windows.axes[1].window.before as isize)
    }

    /// What the end of a row adds to the usual step of the corner.
    fn row_jump(&self) -> isize {
        let [down, across] = self.windows.axes;
        down.step() - across.outputs as isize * across.step()
    }

    fn counts_columns(&self) -> bool {
        self.windows.is_padded() || self.row_jump() != 0
    }

    /// Makes the table that of this window. It overwrites the low registers.
    pub fn locate(&self, asm: &mut Asm) {
        if !self.windows.is_padded() {
            return;
        }
        let (border, fill, ready) = (asm.label(), asm.label(), asm.label());
        for (axis, corner) in self.windows.axes.iter().zip(self.corner) {
            if axis.is_padded() {
                let corners_inside = (axis.size + 1).saturating_sub(axis.window.reach());
                asm.get(R0, corner);
                asm.branch(R0, Test::NotBelow, corners_inside, border);
            }
        }
        asm.get(R0, self.is_stale);
        asm.branch(R0, Test::Equal, 0, ready);
        asm.set(R0, 0);
        asm.jump(fill);
        asm.place(border);
        asm.set(R0, 1);
        asm.place(fill);
        asm.put(self.is_stale, R0);
        self.fill_table(asm);
        asm.place(ready);
    }

    /// Windows with no padding all have one table, so for them this is done once, if at all.
    pub fn fill_table(&self, asm: &mut Asm) {
        let (table, position, offset, outside) = (R0, [R1, R2], R3, R4);
        let axes @ [down, across] = self.windows.axes;
        if self.windows.is_padded() {
            asm.get(outside, PADDING);
            asm.get(R0, CORNER);
            asm.apply(Op::Sub, outside, R0);
            asm.get(position[0], TOP);
        }
        asm.get(table, SCRATCH);
        asm.set(offset, 0);
        asm.repeat(R5, down.window.size, [1, 1], |asm, _| {
            if across.is_padded() {
                asm.get(position[1], self.corner[1]);
            }
            asm.repeat(R6, across.window.size, [1, 1], |asm, _| {
                let next = asm.label();
                if self.windows.is_padded() {
                    asm.store(DType::I32, outside, table, 0);
                }
                for (axis, at) in axes.iter().zip(position).filter(|(axis, _)| axis.is_padded()) {
                    asm.branch(at, Test::NotBelow, axis.size, next);
                }
                asm.store(DType::I32, offset, table, 0);
                asm.place(next);
                asm.add(table, 4);
                asm.add(offset, across.tap_step());
                asm.add(position[1], if across.is_padded() { across.window.dilation } else { 0 });
            });
            asm.add(offset, down.tap_step() - across.window.size as isize * across.tap_step());
            asm.add(position[0], if down.is_padded() { down.window.dilation } else { 0 });
        });
    }

    /// Goes on to the next window. It overwrites `R0` to `R2`.
    pub fn advance(&self, asm: &mut Asm) {
        let [down, across] = self.windows.axes;
        asm.get(R0, CORNER);
        asm.add(R0, across.step());
        if self.counts_columns() {
            let end = self.first_column() + (across.outputs * across.window.stride) as isize;
            asm.get(R1, self.corner[1]);
            asm.add(R1, across.window.stride);
            asm.when(R1, Test::Equal, end, |asm| {
                asm.set(R1, self.first_column());
                asm.add(R0, self.row_jump());
                if down.is_padded() {
                    asm.advance(TOP, down.window.stride, R2);
                }
            });
            asm.put(self.corner[1], R1);
        }
        asm.put(CORNER, R0);
    }
}
