//! Convolutions and matrix products.
//!
//! A few windows at a time are copied to scratch space, in the form that the core multiplies
//! fastest, and then meet the weights of a few channels at a time. One lone window is read in place.

use hardwire_kernels::targets::Instructions;

use super::finish::{Finisher, each_tile};
use super::walk::{self, OUTPUT, PIXELS, SCRATCH, Walker};
use super::{Needs, Routine, Style};
use crate::back::micro::asm::*;
use crate::back::micro::filter::Filter;
use crate::back::micro::windows::Windows;
use crate::ir::DType;

/// How a core multiplies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Scalars,
    /// Two halves at a time.
    Pairs,
    Vectors,
}

/// The sums that stay in registers, and what they are made from.
pub(super) struct Tile<'a> {
    pub filter: &'a Filter,
    pub windows: Windows,
    pub method: Method,
    pub pixels: usize,
    pub channels: usize,
}

impl<'a> Tile<'a> {
    fn of(filter: &'a Filter, instructions: Instructions) -> Self {
        let (windows, outputs) = (filter.windows.joined(), filter.outputs_per_group());
        let is_alone = windows.pixels() == 1 && windows.table_bytes() == 0;
        let (method, [alone, together]) = match instructions {
            Instructions::Helium if outputs >= 8 => (Method::Vectors, [(1, 8), (2, 4)]),
            Instructions::Helium if outputs >= 4 => (Method::Vectors, [(1, 4), (2, 4)]),
            Instructions::Helium | Instructions::Dsp => (Method::Pairs, [(1, 4), (3, 2)]),
            Instructions::Thumb => (Method::Scalars, [(1, 4), (4, 1)]),
            Instructions::RiscV => (Method::Scalars, [(1, 4), (4, 2)]),
        };
        let (pixels, channels) = if is_alone { alone } else { together };
        Self { filter, windows, method, pixels, channels }
    }

    /// The size of an input's code.
    pub fn size(&self) -> usize {
        self.windows.dtype.size()
    }

    /// The terms of each sum that one step of the inner loop takes.
    pub fn step(&self) -> usize {
        match self.method {
            Method::Scalars => 1,
            Method::Pairs => 4,
            Method::Vectors if self.pixels == 1 && self.windows.channels <= 8 => 8,
            Method::Vectors => 16 / self.size(),
        }
    }

    /// The terms of a sum, with those of no weight that fill the last step.
    pub fn depth(&self) -> usize {
        (self.windows.taps() * self.windows.channels).next_multiple_of(self.step())
    }

    /// Whether bytes are widened four at a time, which swaps the middle two.
    pub fn widens_words(&self) -> bool {
        (self.method, self.windows.dtype) == (Method::Pairs, DType::I8)
            && (self.pixels == 1 || self.windows.channels.is_multiple_of(4))
    }
}

pub(super) fn needs(filter: &Filter, instructions: Instructions) -> Needs {
    let tile = Tile::of(filter, instructions);
    let run = tile.windows.channels;
    let reads_steps = tile.pixels == 1 || tile.method == Method::Vectors;
    let overrun =
        if reads_steps { (run.next_multiple_of(tile.step()) - run) * tile.size() } else { 0 };
    if tile.pixels == 1 {
        return Needs { overrun, ..Needs::default() };
    }
    let size = if tile.method == Method::Pairs { 2 } else { tile.size() };
    let scratch = tile.windows.table_bytes() + tile.pixels * tile.depth() * size + overrun;
    Needs { scratch, overrun, copies_windows: true }
}

pub(super) fn routine(filter: &Filter, style: Style) -> Routine {
    let (tile, finisher) = (Tile::of(filter, style.instructions), Finisher::new(filter));
    let sums = tile.sums(&finisher);
    let asm = super::routine(style, walk::ARGUMENTS, |asm| {
        finisher.start(asm, tile.method == Method::Vectors);
        let (output, counter) = match tile.method {
            Method::Vectors => (R3.into(), Reg(11).into()),
            _ => (asm.slot().into(), asm.slot().into()),
        };
        let multiply = |asm: &mut Asm, rows: Slot, offsets: &[Slot]| {
            asm.get(R0, OUTPUT);
            asm.put(output, R0);
            asm.get(sums.weights(), walk::WEIGHTS);
            let sizes = [filter.outputs_per_group(), tile.channels];
            each_tile(asm, sizes, counter, &[(output, filter.output_type.size())], |asm| {
                sums.emit(asm, rows, output, offsets, style.unroll)
            });
        };
        match tile.pixels {
            1 => multiply(asm, walk::CORNER, &[]),
            _ => each_block(asm, &tile, style, multiply),
        }
    });
    let padding = tile.windows.padding(filter.zero, needs(filter, style.instructions).overrun);
    let groups = (0..filter.groups).map(|group| sums.pack(group));
    Routine { asm, constants: [padding].into_iter().chain(groups).collect() }
}

/// Copies each block of windows, and has `multiply` take the copy and the outputs' offsets.
fn each_block(
    asm: &mut Asm,
    tile: &Tile<'_>,
    style: Style,
    multiply: impl FnOnce(&mut Asm, Slot, &[Slot]),
) {
    let (walker, pitch) = (Walker::start(asm, &tile.windows), tile.filter.output_pitch());
    let (rows, offsets) = (asm.slot(), Vec::from_iter((1..tile.pixels).map(|_| asm.slot())));
    let (row, left) = (asm.high_registers()[1], asm.high_registers()[2]);
    if tile.windows.table_bytes() > 0 && !tile.windows.is_padded() {
        walker.fill_table(asm);
    }
    asm.get(R0, SCRATCH);
    asm.add(R0, tile.windows.table_bytes());
    asm.put(rows, R0);
    (1..).zip(&offsets).for_each(|(pixel, &offset)| asm.put(offset, pixel * pitch));

    let block = asm.here();
    asm.get(R0, PIXELS);
    asm.set(R1, tile.pixels);
    asm.when(R0, Test::Less, R1, |asm| {
        asm.set(R1, R0);
        for (pixel, &offset) in (1..).zip(&offsets) {
            asm.when(R1, Test::NotGreater, pixel, |asm| asm.put(offset, 0));
        }
    });
    asm.apply(Op::Sub, R0, R1);
    asm.put(PIXELS, R0);
    asm.set(left, R1);
    asm.get(row, rows);
    let window = asm.here();
    walker.locate(asm);
    tile.gather(asm, row, style.unroll);
    walker.advance(asm);
    asm.count_down(left, window);

    multiply(asm, rows, &offsets);
    asm.advance(OUTPUT, tile.pixels * pitch, R0);
    asm.get(R0, PIXELS);
    asm.branch(R0, Test::Unequal, 0, block);
}
