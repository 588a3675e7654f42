//! The inner loops of a product, and the order in which they read the weights.

use super::finish::{Finisher, tiles};
use super::pad_to_words;
use super::product::{Method, Tile};
use crate::back::micro::asm::*;
use crate::back::micro::filter::Channel;
use crate::ir::DType;

const ROWS: Reg = R0;

pub(super) struct Sums<'a> {
    tile: &'a Tile<'a>,
    finisher: &'a Finisher<'a>,
    /// Whether a half holds `a + 256 * b` for the weights of two channels. Its products then need
    /// no widening, and give `b`'s sum once `a`'s is taken away, if that fits 24 bits.
    is_stacked: bool,
    /// Whether biases are stored as halves. The input's zero is then taken off as it is widened.
    has_short_biases: bool,
}

impl Tile<'_> {
    pub fn sums<'a>(&'a self, finisher: &'a Finisher<'a>) -> Sums<'a> {
        let (mut channels, is_pairs) = (self.filter.channels.iter(), self.method == Method::Pairs);
        let stacks = |channel: &Channel| {
            self.filter.sum_range(channel).iter().all(|sum| sum.abs() < 1 << 23)
                && !channel.weights.contains(&i8::MIN)
        };
        Sums {
            tile: self,
            finisher,
            is_stacked: is_pairs && channels.clone().all(stacks),
            has_short_biases: self.pixels == 1
                && self.widens_words()
                && channels.all(|channel| i16::try_from(channel.bias).is_ok()),
        }
    }
}

impl Sums<'_> {
    /// The register that points to the weights.
    pub fn weights(&self) -> Reg {
        if self.tile.method == Method::Vectors { R1 } else { R4 }
    }

    /// The weights, biases and factors of one group, as the tiles read them.
    pub fn pack(&self, group: usize) -> Vec<u8> {
        let (tile, filter, mut bytes) = (self.tile, self.tile.filter, Vec::new());
        let outputs = filter.outputs_per_group();
        self.finisher.pack_common(tile.method == Method::Vectors, &mut bytes);
        for indices in tiles(outputs, tile.channels) {
            let indices = Vec::from_iter(indices.iter().map(|at| group * outputs + at));
            let channels = Vec::from_iter(indices.iter().map(|&at| &filter.channels[at]));
            let zero = filter.zero + tile.shift_of_codes();
            let mut biases = Vec::from_iter(channels.iter().map(|it| it.bias_with(zero)));
            if tile.method == Method::Vectors {
                // One window's sums start as their biases. Those of two add them afterwards.
                let (before, after) =
                    biases.split_at(if tile.pixels == 1 { biases.len() } else { 0 });
                bytes.extend(before.iter().flat_map(|bias| bias.to_le_bytes()));
                self.pack_weights(&channels, &mut bytes);
                bytes.extend(after.iter().flat_map(|bias| bias.to_le_bytes()));
                indices.chunks(4).for_each(|four| self.finisher.pack(four, true, &mut bytes));
                continue;
            }
            for pair in biases.chunks_mut(2).filter(|_| self.is_stacked) {
                pair[1] = (pair[1] << 8).wrapping_add(pair[0]);
            }
            match self.has_short_biases {
                true => bytes.extend(channels.iter().flat_map(|it| (it.bias as i16).to_le_bytes())),
                false => bytes.extend(biases.iter().flat_map(|bias| bias.to_le_bytes())),
            }
            self.pack_weights(&channels, &mut bytes);
            self.finisher.pack(&indices, false, &mut bytes);
        }
        bytes
    }

    fn pack_weights(&self, channels: &[&Channel], to: &mut Vec<u8>) {
        let (tile, swaps) = (self.tile, self.tile.widens_words());
        let weight = |channel: &Channel, at: usize| {
            let at = if swaps && matches!(at % 4, 1 | 2) { at ^ 3 } else { at };
            channel.weights.get(at).copied().unwrap_or(0)
        };
        if tile.method == Method::Pairs {
            for (first, two) in (0..tile.depth() / 2)
                .flat_map(|it| channels.chunks(2).map(move |two| (2 * it, two)))
            {
                for at in first..first + 2 {
                    let [a, b] = [weight(two[0], at), weight(two[1], at)];
                    to.extend([a as u8, (b - i8::from(self.is_stacked && a < 0)) as u8]);
                }
            }
        } else {
            for first in (0..tile.depth()).step_by(tile.step()) {
                for channel in channels {
                    to.extend((first..first + tile.step()).map(|at| weight(channel, at) as u8));
                }
            }
        }
        pad_to_words(to);
    }

    /// Computes and stores one tile from the windows that `rows` points to.
    pub fn emit(&self, asm: &mut Asm, rows: Slot, output: Place, offsets: &[Slot], unroll: usize) {
        let tile = self.tile;
        if tile.method == Method::Vectors {
            return self.in_vectors(asm, rows, offsets, unroll);
        }
        let registers = asm.high_registers().chunks(tile.pixels).take(tile.channels);
        let sums = Vec::from_iter(registers.map(<[Reg]>::to_vec));
        self.start(asm, &sums);
        asm.get(ROWS, rows);
        match tile.method {
            Method::Pairs => self.in_pairs(asm, &sums, unroll),
            _ => self.in_scalars(asm, &sums, unroll),
        }
        self.finisher.scalars(asm, &sums, [self.weights().into(), output], offsets);
    }

    /// Gives each sum its bias.
    fn start(&self, asm: &mut Asm, sums: &[Vec<Reg>]) {
        let firsts = Vec::from_iter(sums.iter().map(|sums| sums[0]));
        if self.has_short_biases {
            firsts.iter().for_each(|&sum| asm.load_next(DType::I16, sum, self.weights(), 2));
            for pair in firsts.chunks(2).filter(|_| self.is_stacked) {
                asm.apply(Op::Left, pair[1], 8);
                asm.add(pair[1], pair[0]);
            }
            return;
        }
        let biases =
            if asm.is_general(firsts[0]) { &firsts[..] } else { &[R0, R1, R2, R3][..sums.len()] };
        asm.load_words(biases, self.weights());
        for (sums, &bias) in sums.iter().zip(biases) {
            sums.iter().for_each(|&sum| asm.set(sum, bias));
        }
    }

    fn in_scalars(&self, asm: &mut Asm, sums: &[Vec<Reg>], unroll: usize) {
        let (tile, weights, held) = (self.tile, self.weights(), [R1, R2]);
        asm.repeat(R6, tile.depth(), [1, 2 * unroll], |asm, steps| {
            for step in 0..steps {
                let weight = |asm: &mut Asm, to, channel| {
                    asm.load(DType::I8, to, weights, step * tile.channels + channel)
                };
                if tile.pixels == 1 {
                    asm.load(tile.windows.dtype, R1, ROWS, step * tile.size());
                    for (channel, sums) in sums.iter().enumerate() {
                        weight(asm, R3, channel);
                        asm.apply(Op::Mul, R3, R1);
                        asm.add(sums[0], R3);
                    }
                    continue;
                }
                (0..tile.channels).for_each(|channel| weight(asm, held[channel], channel));
                for pixel in 0..tile.pixels {
                    asm.load(
                        tile.unsigned_type(),
                        R3,
                        ROWS,
                        (step * tile.pixels + pixel) * tile.size(),
                    );
                    for (channel, sums) in sums.iter().enumerate().rev() {
                        let product = [R3, R5][channel];
                        asm.op(Op::Mul, product, R3, held[channel]);
                        asm.add(sums[pixel], product);
                    }
                }
            }
            asm.add(ROWS, steps * tile.pixels * tile.size());
            asm.add(weights, steps * tile.channels);
        });
        let bytes = tile.depth() * tile.channels;
        asm.add(weights, bytes.next_multiple_of(4) - bytes);
    }

    fn in_pairs(&self, asm: &mut Asm, sums: &[Vec<Reg>], unroll: usize) {
        let tile = self.tile;
        let (inputs, words): (&[Reg], &[Reg]) = match tile.pixels {
            1 => (&[R5, R6], &[R1, R2, R3, Reg(12)]),
            _ => (&[R1, R2, R3], &[R5, R6]),
        };
        let (widened, zeros) = (words[words.len() - 1], self.has_short_biases.then_some(LINK));
        let words = if self.is_stacked { words } else { &words[..words.len() / 2] };
        if let Some(zeros) = zeros {
            asm.set(zeros, (-tile.filter.zero & 0xffff).wrapping_mul(0x0001_0001));
        }
        let step = |asm: &mut Asm| {
            if tile.pixels == 1 && tile.widens_words() {
                asm.load_next(DType::I32, R6, ROWS, 4);
                asm.sxtb16(R5, R6, false, zeros);
                asm.sxtb16(R6, R6, true, zeros);
            } else if tile.pixels == 1 {
                inputs.iter().for_each(|&pair| asm.load_next(DType::I32, pair, ROWS, 4));
            }
            let work = (0..2).flat_map(|pair| sums.chunks(2).map(move |two| (pair, two)));
            for (at, (pair, two)) in work.enumerate() {
                let inputs = if tile.pixels == 1 { &inputs[pair..=pair] } else { inputs };
                if at % words.len() == 0 {
                    asm.load_words(words, self.weights());
                }
                if tile.pixels > 1 {
                    asm.load_words(inputs, ROWS);
                }
                let word = words[at % words.len()];
                if !self.is_stacked {
                    asm.sxtb16(widened, word, true, None);
                }
                let second = if self.is_stacked { word } else { widened };
                two[1].iter().zip(inputs).for_each(|(&sum, &x)| asm.smlad(sum, x, second));
                asm.sxtb16(word, word, false, None);
                two[0].iter().zip(inputs).for_each(|(&sum, &x)| asm.smlad(sum, x, word));
            }
        };
        asm.repeat(SPARE, tile.depth() / 4, [1, unroll], |asm, steps| {
            (0..steps).for_each(|_| step(asm))
        });
        for two in sums.chunks(2).filter(|_| self.is_stacked) {
            for (&first, &second) in two[0].iter().zip(&two[1]) {
                asm.apply(Op::Sub, second, first);
                asm.apply(Op::Right, second, 8);
            }
        }
    }

    /// A dot product goes to an even register, so the pointers are in the odd ones.
    fn in_vectors(&self, asm: &mut Asm, rows: Slot, offsets: &[Slot], unroll: usize) {
        let (tile, weights, output) = (self.tile, self.weights(), R3);
        let (pointers, dtype) = (&[R5, Reg(9)][..tile.pixels], tile.windows.dtype);
        let lanes = if tile.step() == 16 { Lanes::Bytes } else { Lanes::Halves };
        let sum = |pixel: usize, channel: usize| Reg(2 * (pixel * tile.channels + channel) as u8);
        let vectors = &[Q(0), Q(1)][..tile.pixels];
        asm.get(R5, rows);
        if let [first, second] = *pointers {
            asm.op(Op::Add, second, first, tile.depth() * tile.size());
        }
        // Loads and products alternate where they can, since the core overlaps the two.
        let step = |asm: &mut Asm, adds: bool| {
            for channel in 0..tile.channels {
                let weight = Q(2 + channel as u32 % 2);
                asm.load_vector(DType::I8, lanes, weight, weights, true);
                for (pixel, (&x, &pointer)) in vectors.iter().zip(pointers).enumerate() {
                    if channel == 0 {
                        asm.load_vector(dtype, lanes, x, pointer, true);
                    }
                    asm.vmladav(lanes, sum(pixel, channel), [x, weight], adds);
                }
            }
        };
        let (steps, unroll) = if tile.pixels == 1 {
            asm.load_words(&Vec::from_iter((0..tile.channels).map(|it| sum(0, it))), weights);
            (tile.depth() / tile.step(), unroll.div_ceil(2))
        } else {
            step(asm, false);
            (tile.depth() / tile.step() - 1, unroll)
        };
        asm.repeat(SPARE, steps, [1, unroll], |asm, steps| {
            (0..steps).for_each(|_| step(asm, true))
        });
        for first in (0..tile.channels).step_by(4) {
            for (pixel, &x) in vectors.iter().enumerate() {
                asm.vector_of(x, &[0, 1, 2, 3].map(|lane| sum(pixel, first + lane)));
            }
            if tile.pixels > 1 {
                asm.load_vector(DType::I32, Lanes::Words, Q(4), weights, true);
                vectors.iter().for_each(|&x| asm.vector(VectorOp::Add, x, x, Q(4)));
            }
            self.finisher.vectors(asm, vectors, weights);
            if let [offset] = *offsets {
                asm.get(R5, offset);
                asm.add(R5, output);
                asm.store_vector(tile.filter.output_type, Lanes::Words, vectors[1], R5, false);
            }
            asm.store_vector(tile.filter.output_type, Lanes::Words, vectors[0], output, true);
        }
    }
}
