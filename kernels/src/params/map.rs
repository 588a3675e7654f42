//! Elementwise programs and copies.

use super::*;
use crate::targets::Set;
use crate::targets::sets::{GENERAL, INTEGER};
use crate::{BinaryOp, UnaryOp};

/// What an [`Instruction`] does with its arguments, which are registers unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    /// Reads the operand whose index is the first argument.
    Load,
    /// See [`Instruction::literal`].
    Literal,
    Unary,
    Binary,
    Select,
    Cast,
    /// These two take one register, and then [`Instruction::grid`].
    Quantise,
    Dequantise,
    /// [`crate::fixed::rescale`] of `[x, multiplier, shift]`, rounded once.
    RescaleOnce,
    /// The same, rounded twice.
    RescaleTwice,
}

bytes!(Opcode: Load Literal Unary Binary Select Cast Quantise Dequantise RescaleOnce RescaleTwice;);

words! {
    /// One operation on a strip of elements.
    struct Instruction {
        opcode: Tag<Opcode>,
        unary: Tag<UnaryOp>,
        binary: Tag<BinaryOp>,
        /// The type of the result.
        dtype: Tag<DType>,
        /// The type of the first argument.
        source: Tag<DType>,
        /// The register of the result, which is none of the arguments.
        target: usize,
        arguments: [usize; 3],
    }

    /// Fills `output` with the result of the last instruction, a strip at a time.
    struct Map {
        operands: List<Strided>,
        instructions: List<Instruction>,
        output: Strided = written,
        elements: usize,
        /// The elements in a register: a multiple of 16.
        strip: usize,
        fast_math: Tag<bool>,
    }

    /// Copies `f32` matrices from adjacent columns to adjacent rows.
    struct Transposition {
        /// `[outer, inner, row, column]`.
        from: View<4>,
        to: View<4> = written,
    }

    /// Copies between tensors whose axes have the same sizes.
    struct Transfer {
        from: Strided,
        to: Strided = written,
        elements: usize,
    }
}

impl Instruction {
    /// Each argument holds this much of a literal, so that it fits the words of any target.
    const LITERAL_BITS: usize = 22;

    /// The arguments of a literal with these bits.
    pub fn literal_arguments(bits: u64) -> [usize; 3] {
        let mask = (1 << Self::LITERAL_BITS) - 1;
        [0, 1, 2].map(|piece| (bits >> (piece * Self::LITERAL_BITS) & mask) as usize)
    }

    /// The arguments that quantise or dequantise a register, by a positive factor and a zero.
    pub fn grid_arguments(register: usize, factor: f32, zero: i32) -> [usize; 3] {
        [register, factor.to_bits() as usize, (zero + 128) as usize]
    }

    /// That factor and that zero.
    #[inline(always)]
    pub fn grid(&self) -> (f32, f32) {
        (f32::from_bits(self.arguments[1] as u32), self.arguments[2] as u16 as f32 - 128.0)
    }

    /// The bits of a literal, as its interpreter keeps them in a register.
    #[inline(always)]
    pub fn literal(&self) -> u64 {
        let [low, middle, high] = self.arguments;
        low as u64 | (middle as u64 | (high as u64) << Self::LITERAL_BITS) << Self::LITERAL_BITS
    }
}

impl Map {
    /// The stack space that the registers share.
    pub const REGISTER_BYTES: usize = 8 << 10;
    /// The same for the kernel without floats, which is for small stacks.
    pub const FEW_REGISTER_BYTES: usize = 512;
    pub const MAX_REGISTERS: usize = 64;

    /// The elements that the registers of a set's kernel hold in all.
    pub fn room(set: &Set) -> usize {
        let bytes = if *set == INTEGER { Self::FEW_REGISTER_BYTES } else { Self::REGISTER_BYTES };
        bytes / if set.is_scalar { 8 } else { 4 }
    }

    /// The rule of the interpreter for every type, where it is built for wider vectors.
    pub fn check_wide(&self, call: &Call<'_>) -> Verdict {
        self.check(&Call { set: &GENERAL, ..*call })
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let (operands, strip) = (call.table.list(self.operands), self.strip);
        let tensors = || operands.iter().chain([&self.output]);
        require!(tensors().all(|tensor| has_elements(call, tensor, self.elements)));
        require!(strip > 0, call.set.is_scalar || strip.is_multiple_of(16));
        let room = Self::room(call.set) / strip;
        let is_set = &mut [false; Self::MAX_REGISTERS][..room.min(Self::MAX_REGISTERS)];
        for instruction in call.table.list(self.instructions) {
            let arguments = &instruction.arguments;
            let were_set = |registers: &[usize]| {
                registers.iter().all(|&register| is_set.get(register) == Some(&true))
            };
            match instruction.opcode.get() {
                Opcode::Load => require!(arguments[0] < operands.len()),
                Opcode::Literal => {}
                Opcode::Quantise | Opcode::Dequantise => {
                    require!(!call.set.is_scalar, were_set(&arguments[..1]))
                }
                Opcode::RescaleOnce | Opcode::RescaleTwice => {
                    require!(call.set.is_scalar, were_set(arguments))
                }
                _ => require!(were_set(arguments)),
            }
            require!(instruction.target < is_set.len());
            is_set[instruction.target] = true;
        }
        require!(!self.instructions.is_empty());
        Ok(())
    }
}

fn sizes<'a>(call: &Call<'a>, tensor: &Strided) -> impl Iterator<Item = usize> + use<'a> {
    call.table.list(tensor.axes).iter().map(|axis| axis.size)
}

fn has_elements(call: &Call<'_>, tensor: &Strided, elements: usize) -> bool {
    let whole = sizes(call, tensor).count() >= 2 && product(sizes(call, tensor)) == elements;
    !tensor.address.is_none() && sized(&[elements]) && whole
}

impl Transfer {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { from, to, elements } = self;
        require!(has_elements(call, from, *elements), has_elements(call, to, *elements));
        require!(sizes(call, from).eq(sizes(call, to)));
        require!(from.dtype.get().size() == to.dtype.get().size());
        Ok(())
    }
}

impl Transposition {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { from, to } = self;
        require!(rows(from), floats(to), steps_by(to, 2, 1), from.shape == to.shape);
        Ok(())
    }
}
