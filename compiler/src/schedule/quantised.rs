//! Quantised tasks, spelled out for a back end that has no kernel for them.

use super::{Elementwise, Expr, Instruction, Operand, Rewriter, Task};
use crate::ir::{BinaryOp, DType, Grid, Rescale, Scalar, Tensor, TensorType, UnaryOp, sum_type};

impl Task {
    /// The type of a quantised product's sums: `i32`, `i64` for `i16`, or `f32` for 8-bit floats.
    pub fn sum_type(&self) -> DType {
        sum_type(self.dtype)
    }
}

impl Rewriter<'_> {
    /// Makes a quantised product an ordinary one, by copying its factors, less their zeros, to the
    /// type of its sums. Other tasks stay as they are.
    pub fn widen_quantised(&mut self, task: &mut Task) {
        let Some(zeros) = task.zeros.take() else { return };
        task.dtype = task.sum_type();
        for (input, zero) in task.inputs.iter_mut().zip(zeros) {
            let widened = match &*input {
                Operand::Constant(codes) => {
                    let distinct = codes.unbroadcast();
                    let centred = distinct.scalars().map(|code| code.to_f64() - f64::from(zero));
                    Operand::Constant(Tensor::from_scalars(task.dtype, distinct.shape(), centred))
                }
                Operand::View(codes) => {
                    let distinct = codes.with(codes.layout.unbroadcast());
                    let copy =
                        self.buffer(&TensorType::new(task.dtype, &distinct.layout.shape[..]));
                    let mut program = Elementwise::copy(distinct.into(), task.dtype);
                    if zero != 0 {
                        program.then_with(BinaryOp::Sub, program.instructions.len() - 1, zero);
                    }
                    self.push(Task::map(task.name.clone(), program, copy.clone()));
                    copy.into()
                }
            };
            *input = widened.broadcast(input.shape());
        }
    }
}

impl Elementwise {
    /// Gives `u8` codes as `i8` or the reverse, in the same order.
    pub fn recoding(codes: Operand, dtype: DType) -> Self {
        let (grid, from) = (Grid { dtype: DType::I8, scale: 1.0, zero: 0 }, codes.dtype());
        let mut program = Self::copy(codes, from);
        if from != dtype {
            let units = program.then(Expr::Dequantise(grid.recoded(from), 0), DType::F32);
            program.then(Expr::Quantise(grid.recoded(dtype), units), dtype);
        }
        program
    }

    /// The program that gives the result of one instruction, with only what that needs.
    #[must_use]
    pub fn up_to(&self, last: usize) -> Self {
        let mut needed = vec![false; last + 1];
        needed[last] = true;
        for at in (0..=last).rev() {
            let is_needed = needed[at];
            self.instructions[at].expr.renumbered(|argument| {
                needed[argument] |= is_needed;
                argument
            });
        }
        let (mut part, mut numbers) = (Self::default(), vec![0; last + 1]);
        for at in (0..=last).filter(|&at| needed[at]) {
            let Instruction { mut expr, dtype } = self.instructions[at];
            if let Expr::Load(operand) | Expr::Lookup { operand, .. } = &mut expr {
                part.operands.push(self.operands[*operand].clone());
                *operand = part.operands.len() - 1;
            }
            numbers[at] = part.then(expr.renumbered(|argument| numbers[argument]), dtype);
        }
        part
    }

    /// The same program, with plain arithmetic for [`Expr::Quantise`] and [`Expr::Dequantise`],
    /// and for all of an [`Expr::Rescale`] but its product and shift.
    #[must_use]
    pub fn without_grids(&self) -> Self {
        let mut plain = Self { operands: self.operands.clone(), instructions: Vec::new() };
        let mut numbers: Vec<usize> = Vec::new();
        for &Instruction { expr, dtype } in &self.instructions {
            numbers.push(match expr.renumbered(|argument| numbers[argument]) {
                Expr::Quantise(grid, x) => plain.quantise(grid, x),
                Expr::Dequantise(grid, code) => plain.dequantise(grid, code),
                Expr::Rescale(it, x, by, shift) => plain.rescale(it, [x, by, shift]),
                expr => plain.then(expr, dtype),
            });
        }
        plain
    }

    fn quantise(&mut self, grid: Grid, x: usize) -> usize {
        let mut code = self.then_with(BinaryOp::Mul, x, grid.scale.recip());
        if grid.dtype.is_float() {
            let codes = Grid::codes(grid.dtype);
            code = self.then_with(BinaryOp::Max, code, *codes.start());
            code = self.then_with(BinaryOp::Min, code, *codes.end());
        } else {
            code = self.then(Expr::Unary(UnaryOp::Round, code), DType::F32);
        }
        if grid.zero != 0 {
            code = self.then_with(BinaryOp::Add, code, grid.zero);
        }
        self.then(Expr::Cast(code), grid.dtype)
    }

    fn dequantise(&mut self, grid: Grid, code: usize) -> usize {
        let mut units = self.then(Expr::Cast(code), DType::F32);
        if grid.zero != 0 {
            units = self.then_with(BinaryOp::Sub, units, grid.zero);
        }
        self.then_with(BinaryOp::Mul, units, grid.scale)
    }

    fn rescale(&mut self, rescale: Rescale, [mut x, by, shift]: [usize; 3]) -> usize {
        let Rescale { from_zero, lift, rounding, dtype, zero, low, high } = rescale;
        let width = Rescale::width(self.instructions[x].dtype);
        if self.instructions[x].dtype != width {
            x = self.then(Expr::Cast(x), width);
        }
        for (op, number) in [(BinaryOp::Sub, from_zero), (BinaryOp::Shl, lift.into())] {
            x = if number == 0 { x } else { self.then_with(op, x, number) };
        }
        x = self.then(Expr::Rescale(Rescale::to(DType::I32, rounding), x, by, shift), width);
        x = if zero == 0 { x } else { self.then_with(BinaryOp::Add, x, zero) };
        if rescale.clamps() || width != DType::I32 {
            x = self.then_with(BinaryOp::Max, x, low);
            x = self.then_with(BinaryOp::Min, x, high);
        }
        if dtype == width { x } else { self.then(Expr::Cast(x), dtype) }
    }

    fn then_with(&mut self, op: BinaryOp, x: usize, number: impl Into<Scalar>) -> usize {
        let dtype = self.instructions[x].dtype;
        let number = self.then(Expr::Literal(number.into().cast(dtype)), dtype);
        self.then(Expr::Binary(op, x, number), dtype)
    }
}
