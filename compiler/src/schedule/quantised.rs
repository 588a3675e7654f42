//! Quantised tasks, spelled out for a back end that has no kernel for them.

use super::{Expr, Instruction, Operand, Program, Rewriter, Task};
use crate::ir::{BinaryOp, DType, Grid, Scalar, Tensor, TensorType, UnaryOp};

impl Task {
    /// The type of a quantised product's sums: `i32`, or `f32` for 8-bit floats.
    pub fn sum_type(&self) -> DType {
        if self.dtype.is_float() { DType::F32 } else { DType::I32 }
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
                    let mut program = Program::copy(distinct.into(), task.dtype);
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

impl Program {
    /// The same program, with plain arithmetic for [`Expr::Quantise`] and [`Expr::Dequantise`].
    #[must_use]
    pub fn without_grids(&self) -> Self {
        let mut plain = Self { operands: self.operands.clone(), instructions: Vec::new() };
        let mut numbers: Vec<usize> = Vec::new();
        for &Instruction { expr, dtype } in &self.instructions {
            numbers.push(match expr.renumbered(|argument| numbers[argument]) {
                Expr::Quantise(grid, x) => plain.quantise(grid, x),
                Expr::Dequantise(grid, code) => plain.dequantise(grid, code),
                expr => plain.then(expr, dtype),
            });
        }
        plain
    }

    fn quantise(&mut self, grid: Grid, x: usize) -> usize {
        let mut code = self.then_with(BinaryOp::Mul, x, grid.step.recip());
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
        self.then_with(BinaryOp::Mul, units, grid.step)
    }

    fn then(&mut self, expr: Expr, dtype: DType) -> usize {
        self.instructions.push(Instruction { expr, dtype });
        self.instructions.len() - 1
    }

    fn then_with(&mut self, op: BinaryOp, x: usize, number: impl Into<Scalar>) -> usize {
        let dtype = self.instructions[x].dtype;
        let number = self.then(Expr::Literal(number.into().cast(dtype)), dtype);
        self.then(Expr::Binary(op, x, number), dtype)
    }
}
