//! Depthwise convolutions and pools, which read each tap where it lies.

use hardwire_kernels::targets::Instructions;

use super::finish::{Finisher, each_tile, tiles};
use super::product::Method;
use super::walk::{self, CORNER, OUTPUT, PIXELS, SCRATCH, Walker};
use super::{Needs, Places, Routine, Style, pad_to_words};
use crate::back::micro::asm::*;
use crate::back::micro::filter::{Combine, Filter};
use crate::ir::DType;

const TABLE: Reg = R1;
/// A tap's offset, and then its address or its codes.
const TAP: Reg = R2;
const WEIGHTS: Reg = R4;
/// Two halves of 1.
const ONES: i32 = 0x0001_0001;

/// The channels whose results stay in registers.
struct Tile<'a> {
    filter: &'a Filter,
    finisher: Finisher<'a>,
    method: Method,
    width: usize,
    /// Whether any weight is not 1.
    has_weights: bool,
}

pub(super) fn needs(filter: &Filter) -> Needs {
    let scratch = if filter.windows.is_padded() { filter.windows.table_bytes() } else { 0 };
    Needs { scratch, ..Needs::default() }
}

pub(super) fn routine(filter: &Filter, style: Style) -> Routine {
    let (tile, windows) = (Tile::of(filter, style.instructions), &filter.windows);
    let asm = super::routine(style, walk::ARGUMENTS, |asm| {
        let sums =
            &asm.high_registers()[..if tile.method == Method::Vectors { 0 } else { tile.width }];
        let mut places = Places(asm.high_registers()[sums.len()..].to_vec());
        let output = if tile.method == Method::Vectors { R5.into() } else { places.take(asm) };
        let input = if asm.has_dsp() { R0.into() } else { places.take(asm) };
        let counter = places.take(asm);
        tile.finisher.start(asm, tile.method == Method::Vectors);
        let (walker, pixel) = (Walker::start(asm, windows), asm.here());
        walker.locate(asm);
        for (place, first) in [(output, OUTPUT), (input, CORNER), (WEIGHTS.into(), walk::WEIGHTS)] {
            let register = asm.register_for(place, R1);
            asm.get(register, first);
            asm.put(place, register);
        }
        let pointers = [(output, filter.output_type.size()), (input, windows.dtype.size())];
        each_tile(asm, [windows.channels, tile.width], counter, &pointers, |asm| {
            let corner = asm.fetch(input, R0);
            tile.start(asm, sums);
            tile.each_tap(asm, corner, sums, style.unroll);
            tile.finish(asm, sums, output);
            asm.advance(input, tile.width * windows.dtype.size(), R1);
        });
        asm.advance(OUTPUT, filter.output_pitch(), R0);
        walker.advance(asm);
        asm.count_down(PIXELS, pixel);
    });
    Routine { asm, constants: vec![windows.padding(filter.zero, 0), tile.pack()] }
}

impl<'a> Tile<'a> {
    fn of(filter: &'a Filter, instructions: Instructions) -> Self {
        let (channels, is_greatest) =
            (filter.windows.channels, filter.combine == Combine::Greatest);
        let lanes = if is_greatest { 16 } else { 8 };
        let (method, width) = match instructions {
            _ if channels < 4 || is_greatest && filter.windows.dtype != DType::I8 => {
                (Method::Scalars, 1)
            }
            Instructions::Helium if channels >= lanes && filter.output_type.size() < 4 => {
                (Method::Vectors, lanes)
            }
            Instructions::Helium | Instructions::Dsp => (Method::Pairs, 4),
            Instructions::RiscV => (Method::Scalars, 4),
            Instructions::Thumb => (Method::Scalars, 1),
        };
        let has_weights = filter.channels.iter().flat_map(|it| &it.weights).any(|&it| it != 1);
        Self { filter, finisher: Finisher::new(filter), method, width, has_weights }
    }

    fn is_greatest(&self) -> bool {
        self.filter.combine == Combine::Greatest
    }

    /// The channels whose codes come as the two halves of a word, for each of the two words.
    fn pairs(&self) -> [[usize; 2]; 2] {
        if self.filter.windows.dtype == DType::I8 { [[0, 2], [1, 3]] } else { [[0, 1], [2, 3]] }
    }

    /// For each tile: its biases, the weights of each tap, and its factors.
    fn pack(&self) -> Vec<u8> {
        let (filter, mut bytes) = (self.filter, Vec::new());
        self.finisher.pack_common(self.method == Method::Vectors, &mut bytes);
        for channels in tiles(filter.windows.channels, self.width).filter(|_| !self.is_greatest()) {
            let is_vectors = self.method == Method::Vectors;
            let every_other = |first| Vec::from_iter(channels[first..].iter().copied().step_by(2));
            let parts = if is_vectors {
                vec![every_other(0), every_other(1)]
            } else {
                vec![channels.clone()]
            };
            let biases =
                parts.iter().flatten().map(|&at| filter.channels[at].bias_with(filter.zero));
            bytes.extend(biases.flat_map(i32::to_le_bytes));
            for tap in (0..filter.windows.taps()).filter(|_| self.has_weights) {
                let weight = |lane: usize| filter.channels[channels[lane]].weights[tap];
                if self.method == Method::Pairs {
                    let halves =
                        self.pairs().into_iter().flatten().map(|lane| i16::from(weight(lane)));
                    bytes.extend(halves.flat_map(i16::to_le_bytes));
                } else {
                    bytes.extend((0..self.width).map(|lane| weight(lane) as u8));
                }
            }
            pad_to_words(&mut bytes);
            parts.iter().for_each(|part| self.finisher.pack(part, is_vectors, &mut bytes));
        }
        bytes
    }

    fn start(&self, asm: &mut Asm, sums: &[Reg]) {
        let lowest_bytes = i32::from_le_bytes([0x80; 4]);
        match (self.method, self.is_greatest()) {
            (Method::Vectors, true) => asm.fill_vector(Q(0), lowest_bytes),
            (Method::Pairs, true) => asm.set(sums[0], lowest_bytes),
            (Method::Scalars, true) => sums.iter().for_each(|&it| asm.set(it, self.filter.zero)),
            (Method::Vectors, false) => {
                (0..2).for_each(|q| asm.load_vector(DType::I32, Lanes::Words, Q(q), WEIGHTS, true));
                if !self.has_weights {
                    asm.fill_vector(Q(3), ONES);
                }
            }
            _ if !asm.is_general(sums[0]) => {
                asm.load_words(&[R3], WEIGHTS);
                asm.set(sums[0], R3);
            }
            (method, false) => {
                asm.load_words(sums, WEIGHTS);
                if method == Method::Pairs && !self.has_weights {
                    [R5, R6].into_iter().for_each(|weights| asm.set(weights, ONES));
                }
            }
        }
    }

    fn each_tap(&self, asm: &mut Asm, corner: Reg, sums: &[Reg], unroll: usize) {
        let (windows, is_scalars) = (&self.filter.windows, self.method == Method::Scalars);
        let weight_bytes = if is_scalars && self.has_weights { self.width } else { 0 };
        let most = if unroll > 1 { 9 } else { 1 };
        // `TABLE` moves by `step` for each tap, unless these are all.
        let some_taps = |asm: &mut Asm, taps: usize, step: isize| {
            for tap in 0..taps {
                match windows.is_padded() {
                    true => asm.load(DType::I32, TAP, TABLE, tap as isize * step),
                    false => asm.op(Op::Add, TAP, TABLE, tap as isize * step),
                }
                match self.method {
                    Method::Scalars => self.tap_in_scalars(asm, corner, sums, tap),
                    Method::Pairs => self.tap_in_pairs(asm, corner, sums),
                    Method::Vectors => self.tap_in_vectors(asm, corner),
                }
            }
            asm.add(TABLE, if taps < windows.taps() { taps as isize * step } else { 0 });
            asm.add(WEIGHTS, taps * weight_bytes);
        };
        if windows.is_padded() {
            asm.get(TABLE, SCRATCH);
            let counter = if is_scalars { R6 } else { SPARE };
            asm.repeat(counter, windows.taps(), [1, most], |asm, taps| some_taps(asm, taps, 4));
        } else {
            // With no padding there is no table, and the register holds the offset itself.
            let ([down, across], counters) = (windows.axes, [asm.slot(), asm.slot()]);
            let (width, step) = (across.window.size, across.tap_step());
            asm.set(TABLE, 0);
            asm.repeat(counters[0], down.window.size, [1, (most / width).max(1)], |asm, rows| {
                for _ in 0..rows {
                    asm.repeat(counters[1], width, [1, most], |asm, taps| {
                        some_taps(asm, taps, step)
                    });
                    asm.add(TABLE, down.tap_step() - width as isize * step);
                }
            });
        }
        let bytes = windows.taps() * weight_bytes;
        asm.add(WEIGHTS, bytes.next_multiple_of(4) - bytes);
    }

    fn tap_in_scalars(&self, asm: &mut Asm, corner: Reg, sums: &[Reg], tap: usize) {
        let dtype = self.filter.windows.dtype;
        if sums.len() > 1 {
            asm.add(TAP, corner);
        }
        for (lane, &sum) in sums.iter().enumerate() {
            match sums.len() {
                1 => asm.load(dtype, R3, corner, TAP),
                _ => asm.load(dtype, R3, TAP, lane * dtype.size()),
            }
            if self.has_weights {
                asm.load(DType::I8, R5, WEIGHTS, tap * self.width + lane);
                asm.apply(Op::Mul, R3, R5);
            }
            if self.is_greatest() { asm.limit(sum, Test::Less, R3) } else { asm.add(sum, R3) }
        }
    }

    fn tap_in_pairs(&self, asm: &mut Asm, corner: Reg, sums: &[Reg]) {
        if self.filter.windows.dtype == DType::I8 {
            asm.load(DType::I32, TAP, corner, TAP);
            if self.is_greatest() {
                return asm.greater_bytes(sums[0], TAP, R3);
            }
            asm.sxtb16(R3, TAP, true, None);
            asm.sxtb16(TAP, TAP, false, None);
        } else {
            asm.add(TAP, corner);
            asm.load(DType::I32, R3, TAP, 4);
            asm.load(DType::I32, TAP, TAP, 0);
        }
        if self.has_weights {
            asm.load_words(&[R5, R6], WEIGHTS);
        }
        for ([bottom, top], (x, weights)) in self.pairs().into_iter().zip([(TAP, R5), (R3, R6)]) {
            asm.smla(Half::Bottom, sums[bottom], x, weights);
            asm.smla(Half::Top, sums[top], x, weights);
        }
    }

    fn tap_in_vectors(&self, asm: &mut Asm, corner: Reg) {
        asm.add(TAP, corner);
        if self.is_greatest() {
            asm.load_vector(DType::I8, Lanes::Bytes, Q(2), TAP, false);
            return asm.vector(VectorOp::MaxOfBytes, Q(0), Q(0), Q(2));
        }
        asm.load_vector(self.filter.windows.dtype, Lanes::Halves, Q(2), TAP, false);
        if self.has_weights {
            asm.load_vector(DType::I8, Lanes::Halves, Q(3), WEIGHTS, true);
        }
        for (sums, odd) in [(Q(0), false), (Q(1), true)] {
            asm.vector(VectorOp::LongProduct { odd }, Q(4), Q(2), Q(3));
            asm.vector(VectorOp::Add, sums, sums, Q(4));
        }
    }

    fn finish(&self, asm: &mut Asm, sums: &[Reg], output: Place) {
        let pointer = asm.register_for(output, R5);
        match (self.method, self.is_greatest()) {
            (Method::Vectors, true) => {
                asm.store_vector(DType::I8, Lanes::Bytes, Q(0), pointer, true)
            }
            (Method::Pairs, true) => asm.store_next(DType::I32, sums[0], pointer, 4),
            (Method::Vectors, false) => {
                (0..2).for_each(|q| self.finisher.vectors(asm, &[Q(q)], WEIGHTS));
                asm.interleave(Q(0), Q(1));
                asm.store_vector(self.filter.output_type, Lanes::Halves, Q(0), pointer, true);
            }
            _ => {
                let sums = Vec::from_iter(sums.iter().map(|&sum| vec![sum]));
                self.finisher.scalars(asm, &sums, [WEIGHTS.into(), output], &[]);
            }
        }
    }
}
