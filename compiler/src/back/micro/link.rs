//! A model's routines, each stored once, and the lists of calls that its steps are.

use std::collections::HashMap;

use hardwire_kernels::targets::Instructions;

use super::arena::Move;
use super::asm::Asm;
use super::bands::{Call, Member};
use super::grouping::Item;
use super::layer::{Argument, Layer};
use super::regions::Addresses;
use super::routines::{self, BASE_BITS, BLOCK, COUNT_BITS, Style};
use crate::back::weights::Weights;
use crate::schedule::BufferId;

/// No arena and no weights are as large, so the sum of two offsets fits an argument.
pub(super) const MOST_BYTES: usize = 1 << 28;

/// What an argument is added to, in the order that the runtime lists them.
#[derive(Clone, Copy)]
enum Base {
    Zero,
    Arena,
    Weights,
    Fast,
}

/// One step of machine code.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Native {
    /// Where the weights hold its calls.
    pub calls: usize,
    /// Whether the run needs the fast RAM from here on.
    pub takes: bool,
    /// Whether it leaves that free.
    pub releases: bool,
}

/// The code of one model.
#[derive(Debug)]
pub(crate) struct MachineCode {
    instructions: Instructions,
    unroll: usize,
    routines: Vec<u8>,
    offsets: HashMap<Vec<u8>, usize>,
    /// The words of the frame that the routines share.
    slots: usize,
    pub fast_bytes: usize,
}

impl MachineCode {
    /// Its loops are unrolled, unless it must be `compact`.
    pub fn new(instructions: Instructions, compact: bool) -> Self {
        let (unroll, routines, offsets) = (if compact { 1 } else { 4 }, Vec::new(), HashMap::new());
        Self { instructions, unroll, routines, offsets, slots: 0, fast_bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.routines.is_empty()
    }

    /// All the code, in whole words.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = self.routines.clone();
        if !self.is_empty() {
            bytes.extend(routines::dispatcher(self.instructions, self.slots).0);
        }
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    /// What is added to the code's address to call it.
    pub fn entry(&self) -> usize {
        self.routines.len() + Asm::mode_bit(self.instructions)
    }

    pub fn stack(&self) -> usize {
        if self.is_empty() { 0 } else { routines::dispatcher(self.instructions, self.slots).1 }
    }

    fn style(&self) -> Style {
        Style { instructions: self.instructions, unroll: self.unroll }
    }

    fn add(&mut self, asm: Asm) -> usize {
        self.slots = self.slots.max(asm.slots);
        *self.offsets.entry(asm.finish()).or_insert_with_key(|code| {
            self.routines.extend(code);
            self.routines.len() - code.len()
        })
    }

    /// Adds a layer's routine, and packs its constants.
    pub(super) fn member(&mut self, layer: Layer, weights: &mut Weights) -> Member {
        let routines::Routine { asm, constants } = routines::of(&layer.work, self.style());
        let constants = constants
            .iter()
            .map(|bytes| if bytes.is_empty() { 0 } else { weights.add_bytes(bytes) });
        let (needs, constants) =
            (routines::needs(&layer.work, self.instructions), constants.collect());
        Member { layer, needs, routine: self.add(asm), constants }
    }

    /// Stores the calls of a step that makes these moves and then does an item. Gives their offset.
    pub(super) fn calls(
        &mut self,
        moves: &[Move],
        item: Option<&Item<'_>>,
        addresses: &mut Addresses,
        weights: &mut Weights,
    ) -> usize {
        let locate = |addresses: &Addresses, buffer: BufferId, offset: isize| {
            let base = if addresses.is_fast(buffer) { Base::Fast } else { Base::Arena };
            (base, addresses.start(buffer) as isize + offset)
        };
        let mut words = Vec::new();
        for &Move { buffer, to, .. } in moves {
            let from = locate(addresses, buffer, 0);
            addresses.starts[buffer.0] = to;
            words.extend(self.block_move(
                from,
                locate(addresses, buffer, 0),
                addresses.sizes[buffer.0],
            ));
        }
        for (item, call) in
            item.iter().flat_map(|item| item.bands.calls.iter().map(move |call| (item, call)))
        {
            let scratch = |offset: isize| {
                item.scratch.map_or((Base::Zero, 0), |it| locate(addresses, it, offset))
            };
            words.extend(match *call {
                Call::Slide { from, to, bytes } => {
                    self.block_move(scratch(from as isize), scratch(to as isize), bytes)
                }
                Call::Layer(member, ref arguments) => {
                    let Member { routine, constants, .. } = item.members[member];
                    let resolve = |argument: &Argument| match *argument {
                        Argument::Number(number) => (Base::Zero, number),
                        Argument::In(buffer, offset) => locate(addresses, buffer, offset),
                        Argument::Constant(index, offset) => {
                            (Base::Weights, (constants[index] + offset) as isize)
                        }
                        Argument::Scratch(offset) => scratch(offset),
                    };
                    self.call(*routine, &Vec::from_iter(arguments.iter().map(resolve)))
                }
            });
        }
        weights.add_bytes(&Vec::from_iter(words.into_iter().chain([0]).flat_map(u32::to_le_bytes)))
    }

    fn block_move(&mut self, from: (Base, isize), to: (Base, isize), bytes: usize) -> Vec<u32> {
        let (blocks, upward) = (bytes.div_ceil(BLOCK), to.1 > from.1);
        let routine = self.add(routines::block_move(self.style(), upward));
        let first = if upward { (blocks - 1) * BLOCK } else { 0 } as isize;
        self.call(
            routine,
            &[(from.0, from.1 + first), (to.0, to.1 + first), (Base::Zero, blocks as isize)],
        )
    }

    fn call(&self, routine: usize, arguments: &[(Base, isize)]) -> Vec<u32> {
        let head = (routine + Asm::mode_bit(self.instructions)) << COUNT_BITS | arguments.len();
        let arguments =
            arguments.iter().map(|&(base, offset)| (offset << BASE_BITS) as u32 | base as u32);
        [head as u32].into_iter().chain(arguments).collect()
    }
}
