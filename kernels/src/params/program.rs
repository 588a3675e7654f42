//! Elementwise programs and copies.

use super::words::words;
use super::{Footprint, List, Parameters, Strided, Tag, View};
use crate::{BinaryOp, DType, UnaryOp};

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
}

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
    struct Program {
        operands: List<Strided>,
        instructions: List<Instruction>,
        output: Strided,
        elements: usize,
        /// The elements in a register: a multiple of 16.
        strip: usize,
        fast_math: Tag<bool>,
    }

    /// Copies `f32` matrices from adjacent columns to adjacent rows.
    struct Transposition {
        /// `[outer, inner, row, column]`.
        from: View<4>,
        to: View<4>,
    }

    /// Copies between tensors whose axes have the same sizes.
    struct Transfer {
        from: Strided,
        to: Strided,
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

impl Program {
    /// The stack space that the registers share.
    pub const REGISTER_BYTES: usize = 8 << 10;
    pub const MAX_REGISTERS: usize = 64;
}

impl Parameters for Program {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        for operand in footprint.table.list(self.operands) {
            footprint.walks(operand, false);
        }
        footprint.walks(&self.output, true);
    }
}

impl Parameters for Transposition {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.reads(&self.from).writes(&self.to);
    }
}

impl Parameters for Transfer {
    fn touch(&self, footprint: &mut Footprint<'_>) {
        footprint.walks(&self.from, false).walks(&self.to, true);
    }
}
