//! The layouts of `panels.hip`, in which one copy of some weights serves any number of rows.

use half::f16;
use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;

use super::hopper;
use super::moves::only;
use crate::Result;
use crate::back::gpu::instance::{Instance, Kernel, dividing};
use crate::back::gpu::machine::Machine;
use crate::back::weights::Weights;
use crate::ir::{BlockFormat, Blocks, DType, Layout, Line, Shift, Tensor};

/// The columns of a panel.
pub(in crate::back::gpu) const LINES: usize = 16;
/// The weights of each column in a piece.
pub(in crate::back::gpu) const PIECE: usize = 64;
/// The weights that a lane takes from a piece's line. They must have one scale.
const RUN: usize = 16;

/// A product's weights, and the layout that they have on a machine.
#[derive(Clone)]
pub(in crate::back::gpu) struct Panels {
    /// `[columns, depth]`.
    weights: Tensor,
    form: Form,
}

#[derive(Clone, PartialEq)]
enum Form {
    Plain(DType),
    Swizzled(DType),
    /// With the type of the scales, and of what else a group of codes has.
    Blocks(BlockFormat, DType),
}

impl Panels {
    /// For weights `[columns, depth]` that are factors of type `dtype`.
    pub fn of(weights: &Tensor, dtype: DType, machine: &Machine) -> Option<Self> {
        let (&[_, depth], DType::F32 | DType::F16 | DType::BF16) = (weights.shape(), dtype) else {
            return None;
        };
        let format = weights.as_blocks().map(|blocks| blocks.format);
        let form = match format.filter(|format| format.block.is_multiple_of(RUN)) {
            Some(format) if dtype == DType::F16 || format.scales == DType::F16 => {
                Form::Blocks(format, DType::F16)
            }
            Some(format) => Form::Blocks(format, DType::F32),
            None if machine.has_warpgroups && dtype.size() == 2 => Form::Swizzled(dtype),
            None if (depth * dtype.size()).is_multiple_of(16) => Form::Plain(dtype),
            None => return None,
        };
        Some(Self { weights: weights.clone(), form })
    }

    pub fn columns(&self) -> usize {
        self.weights.shape()[0]
    }

    pub fn depth(&self) -> usize {
        self.weights.shape()[1]
    }

    pub fn is_packed(&self) -> bool {
        matches!(self.form, Form::Blocks(..))
    }

    /// Whether each turn is one stretch of memory.
    pub fn is_contiguous(&self) -> bool {
        !matches!(self.form, Form::Plain(_))
    }

    /// Whether one type describes both.
    pub fn is_like(&self, other: &Self) -> bool {
        self.form == other.form && self.weights.shape() == other.weights.shape()
    }

    /// The panels that hold the first so many columns.
    pub fn holding(&self, columns: usize) -> usize {
        match self.form {
            Form::Swizzled(_) => columns.next_multiple_of(hopper::BAND) / LINES,
            _ => columns.div_ceil(LINES),
        }
    }

    /// The pieces of a panel.
    pub fn pieces(&self) -> usize {
        self.depth().div_ceil(PIECE)
    }

    /// The numbers of pieces that a turn can have, the greatest first.
    pub fn turns(&self) -> impl Iterator<Item = usize> {
        let most = if let Form::Blocks(format, _) = self.form { 16 / format.bits } else { 1 };
        (1..=most).rev().filter(|&pieces| self.pieces().is_multiple_of(pieces))
    }

    pub fn piece_bytes(&self) -> usize {
        match self.form {
            Form::Plain(dtype) | Form::Swizzled(dtype) => LINES * PIECE * dtype.size(),
            Form::Blocks(format, number) => {
                let numbers = PIECE / group(format) * numbers(format) * number.size();
                LINES * (PIECE * format.bits / 8 + numbers)
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.holding(self.columns()) * self.pieces() * self.piece_bytes()
    }

    /// What sets a problem apart from one with dense weights, as the end of an id.
    pub fn id(&self) -> String {
        match self.form {
            Form::Blocks(format, _) => {
                format!(" in {} bits of {}", format.bits, self.piece_bytes())
            }
            _ => String::new(),
        }
    }

    /// Its type in a kernel, with turns of so many pieces.
    pub fn ty(&self, pieces: usize) -> String {
        let sizes = format!("{}, {}", self.columns(), self.depth());
        match self.form {
            Form::Plain(dtype) => format!("PlainPanels<{dtype}, {sizes}>"),
            Form::Swizzled(dtype) => format!("SwizzledPanels<{dtype}, {sizes}>"),
            Form::Blocks(format, number) => {
                let (shift, zero) = match format.shift {
                    Shift::Fixed(zero) => ("FIXED_ZERO", i32::from(zero)),
                    Shift::Zero => ("OWN_ZERO", 0),
                    Shift::Offset => ("OWN_OFFSET", 0),
                };
                let (bits, group, zero) = (format.bits, group(format), zero + lift(format));
                format!(
                    "BlockPanels<{number}, {sizes}, {bits}, {group}, {shift}, {zero}, {pieces}>"
                )
            }
        }
    }

    /// Adds the weights, and the argument that points at them.
    pub fn add_to(&self, instance: &mut Instance<'_>) {
        let offset = self.store(instance.weights);
        instance.pointer(DType::U8, Argument::Weights { offset });
    }

    fn store(&self, weights: &mut Weights) -> usize {
        match self.form {
            Form::Plain(dtype) => {
                let dense = Layout::dense(self.weights.shape());
                let fill = |place: &mut [u8]| self.weights.copy_into(dtype, place, &dense);
                weights.add_with(dense.elements() * dtype.size(), fill)
            }
            Form::Swizzled(dtype) => weights.add_bytes(&hopper::pack(&self.weights, dtype, 8)),
            Form::Blocks(_, number) => {
                let blocks = self.weights.as_blocks().expect("the form came from them");
                let mut known = weights.pieces.iter();
                if let Some(twin) = known.find(|it| it.1 == number && it.0.is_copy_of(&blocks)) {
                    return twin.2;
                }
                let fill = |place: &mut [u8]| self.pack(&blocks, number, place);
                let offset = weights.add_with(self.bytes(), fill);
                weights.pieces.push((blocks, number, offset));
                offset
            }
        }
    }

    /// Threads share a large matrix, which would take long in an unoptimised macro.
    fn pack(&self, blocks: &Blocks, number: DType, place: &mut [u8]) {
        const LEAST_BYTES: usize = 1 << 18;
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let panel_bytes = self.pieces() * self.piece_bytes();
        let panels = (place.len() / threads).max(LEAST_BYTES).div_ceil(panel_bytes);
        std::thread::scope(|scope| {
            for (at, part) in place.chunks_mut(panels * panel_bytes).enumerate() {
                let own = blocks.narrowed(at * panels * LINES..(at + 1) * panels * LINES);
                scope.spawn(move || self.pack_panels(&own, number, part));
            }
        });
    }

    /// This touches every weight, and so avoids calls: see `copy.rs`.
    fn pack_panels(&self, blocks: &Blocks, number: DType, place: &mut [u8]) {
        let (format, mut line) = (blocks.format, blocks.blank_line());
        let (piece_bytes, line_bytes) = (self.piece_bytes(), PIECE * format.bits / 8);
        let (group, entry) = (group(format), numbers(format) * number.size());
        let panel_bytes = self.pieces() * piece_bytes;
        for column in 0..blocks.lines() {
            blocks.read(column, &mut line);
            let (panel, own) = (&mut place[column / LINES * panel_bytes..], column % LINES);
            let (words, codes) = (panel.as_chunks_mut::<4>().0, &line.codes[..]);
            let (mut at, end) = (0, self.depth().div_ceil(8));
            while at < end {
                let to = (at / 8 * piece_bytes + own * line_bytes + at % 8 * format.bits) / 4;
                let eight = codes[at];
                if format.bits == 4 {
                    let (even, odd) = (eight & NIBBLES, eight >> 8 & NIBBLES);
                    let (even, odd) = (even | even >> 12, odd | odd >> 12);
                    let (even, odd) = ((even | even >> 24) as u16, (odd | odd >> 24) as u16);
                    words[to] = (even as u32 | (odd as u32) << 16).to_le_bytes();
                } else {
                    words[to] = (eight as u32 ^ SIGNS).to_le_bytes();
                    words[to + 1] = ((eight >> 32) as u32 ^ SIGNS).to_le_bytes();
                }
                at += 1;
            }
            for first in (0..self.depth()).step_by(group) {
                let start = first / PIECE * piece_bytes + LINES * line_bytes;
                let to = start + (first % PIECE / group * LINES + own) * entry;
                write_numbers(format, &line, first, number, &mut panel[to..to + entry]);
            }
        }
    }
}

/// The low half of every other byte.
const NIBBLES: u64 = 0x000f_000f_000f_000f;
const SIGNS: u32 = 0x8080_8080;

/// The weights that share their numbers. A longer block repeats them in each piece.
fn group(format: BlockFormat) -> usize {
    dividing(format.block, PIECE)
}

fn numbers(format: BlockFormat) -> usize {
    if matches!(format.shift, Shift::Fixed(_)) { 1 } else { 2 }
}

/// What makes the codes unsigned.
fn lift(format: BlockFormat) -> i32 {
    if format.bits == 8 { 128 } else { 0 }
}

/// Writes the scale of the weight at `first`, and any zero or offset.
fn write_numbers(format: BlockFormat, line: &Line, first: usize, number: DType, to: &mut [u8]) {
    let index = first / format.block;
    if number == format.scales && format.shift != Shift::Zero {
        let (size, (scale, offset)) = (number.size(), to.split_at_mut(number.size()));
        scale.copy_from_slice(&line.scales[index * size..][..size]);
        return offset.copy_from_slice(&line.shifts[index * offset.len()..][..offset.len()]);
    }
    let [scale, zero, offset] = format.parameters(line, index);
    let shift = if format.shift == Shift::Zero { zero + lift(format) as f32 } else { offset };
    for (value, to) in [scale, shift].into_iter().zip(to.chunks_mut(number.size())) {
        match number {
            DType::F16 => to.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            _ => to.copy_from_slice(&value.to_le_bytes()),
        }
    }
}

/// Some columns of packed weights, which a step writes out for a product of many rows.
#[derive(Clone)]
pub(in crate::back::gpu) struct Unpacking {
    pub panels: Panels,
    pub first: usize,
    /// Whether they are for Hopper's product, or else a plain matrix.
    pub swizzled: bool,
}

/// The task's output is `[columns, depth]`, padded as its layout needs.
pub(super) fn unpack(instance: &mut Instance<'_>, unpacking: &Unpacking) -> Result<Kernel> {
    const THREADS: usize = 256;
    let (Unpacking { panels, first, swizzled }, output) = (unpacking, &instance.task.output);
    let (dtype, columns, depth) = (output.dtype, output.layout.shape[0], output.layout.shape[1]);
    let choice = only(instance, "unpack", [columns, depth])?;
    instance.settings(&[("FIRST", *first)]);
    instance.member(format_args!("{} from;", panels.ty(1)));
    panels.add_to(instance);
    let layout = if *swizzled { "SwizzledPanels" } else { "PlainPanels" };
    instance.member(format_args!("{layout}<{dtype}, {columns}, {depth}> to;"));
    instance.pointer(DType::U8, Argument::Arena { offset: instance.address(output) });
    Ok(Kernel::new(kernel::unpack, choice, columns.next_multiple_of(LINES) * depth / RUN, THREADS))
}
