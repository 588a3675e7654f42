//! Reads a program as stages that rescale in integers, bit for bit.

use crate::ir::{BinaryOp, DType, Rescale};
use crate::schedule::{Elementwise, Expr, Operand};

/// `rescale((x + bias) * factor)`, of the value in hand or of a residual.
#[derive(Clone)]
pub(super) struct Exact {
    /// The bias, the factor, the multiplier and the shift: one of each, or one for each column.
    terms: [Vec<i32>; 4],
    pub rescale: Rescale,
    /// With a residual, how the result then meets the value in hand.
    pub residual: Option<(Operand, BinaryOp)>,
}

impl Exact {
    /// The one that alone reads instruction `at`, and its last instruction.
    fn after(program: &Elementwise, mut at: usize) -> Option<(Self, usize)> {
        let integers =
            |at| Some(Vec::from_iter(program.columns(at)?.into_iter().map(|x| x as i32)));
        let negated = |all: Vec<i32>| Vec::from_iter(all.into_iter().map(i32::wrapping_neg));
        let (mut reader, mut bias, mut factor) = (program.only_reader(at)?, vec![0], vec![1]);
        if let Expr::Binary(op, a, b) = program.instructions[reader].expr {
            let known = integers(if a == at { b } else { a })?;
            match (op, program.instructions[at].dtype) {
                (BinaryOp::Add, DType::I32) => bias = known,
                (BinaryOp::Sub, DType::I32) if a == at => bias = negated(known),
                (BinaryOp::Sub, DType::I32) => (bias, factor) = (negated(known), vec![-1]),
                (BinaryOp::Mul, DType::I32) => factor = known,
                _ => return None,
            }
            (at, reader) = (reader, program.only_reader(reader)?);
        }
        let Expr::Rescale(rescale, x, by, shift) = program.instructions[reader].expr else {
            return None;
        };
        // A program's words hold no more on a small processor.
        let bounds = [rescale.low, rescale.high].into_iter().filter(|_| rescale.clamps());
        let fits = bounds.chain([rescale.zero]).all(|it| it.unsigned_abs() < 1 << 24)
            && program.instructions[x].dtype != DType::I64
            && (factor == [1] || rescale.from_zero == 0);
        bias.iter_mut().for_each(|it| *it = it.wrapping_sub(rescale.from_zero));
        factor.iter_mut().for_each(|it| *it <<= rescale.lift);
        let terms = [bias, factor, integers(by)?, integers(shift)?];
        (x == at && fits).then_some((Self { terms, rescale, residual: None }, reader))
    }

    /// The one of a residual that meets instruction `at`, and the instruction where they meet.
    fn beside(
        program: &Elementwise,
        at: usize,
        read: &dyn Fn(&Operand) -> Option<Operand>,
    ) -> Option<(Self, usize)> {
        use BinaryOp::{Add, Mul, Sub};
        let reader =
            program.only_reader(at).filter(|_| program.instructions[at].dtype == DType::I32)?;
        let (op, other) = match program.instructions[reader].expr {
            Expr::Binary(op @ (Add | Sub | Mul), a, b) if a == at && b != at => (op, b),
            Expr::Binary(op @ (Add | Mul), a, _) if a != at => (op, a),
            _ => return None,
        };
        (0..other).find_map(|load| {
            let Expr::Load(operand) = program.instructions[load].expr else { return None };
            let (stage, _) = Self::after(program, load).filter(|(_, end)| *end == other)?;
            Some((
                Self { residual: Some((read(&program.operands[operand])?, op)), ..stage },
                reader,
            ))
        })
    }

    /// How many columns have terms of their own, and each term for those and `lanes - 1` more.
    pub fn terms(&self, lanes: usize) -> (usize, Vec<u8>) {
        let (columns, mut bytes) = (self.terms.iter().map(Vec::len).max().unwrap_or(1), Vec::new());
        for list in &self.terms {
            let padded = (0..columns + lanes - 1).map(|at| list[at.min(list.len() - 1)]);
            bytes.extend(padded.flat_map(i32::to_le_bytes));
        }
        (columns, bytes)
    }
}

/// Each instruction at which such stages could end, with the stages from the instruction `seed`.
/// Vector kernels write only codes of one type.
pub(super) fn cuts(
    program: &Elementwise,
    seed: usize,
    code: DType,
    is_scalar: bool,
    frame: &dyn Fn(&Operand) -> Option<Operand>,
) -> Vec<(usize, Vec<Exact>)> {
    let is_byte = |dtype| matches!(dtype, DType::U8 | DType::I8);
    let is_code = |dtype| dtype == code || is_scalar && is_byte(dtype);
    let read = |operand: &Operand| frame(operand).filter(|it| is_byte(it.dtype()));
    let (mut cuts, mut stages, mut at) = (Vec::new(), Vec::new(), seed);
    while let Some((stage, end)) =
        Exact::after(program, at).or_else(|| Exact::beside(program, at, &read))
    {
        stages.push(stage);
        at = end;
        let result = program.instructions[end].dtype;
        if is_code(result) || result == DType::I32 || is_scalar && result == DType::I16 {
            cuts.push((end, stages.clone()));
        }
    }
    cuts
}
