//! Fused elementwise operations.

use std::fmt;

use super::Operand;
use crate::ir::{BinaryOp, DType, Grid, Layout, Op, Rescale, Scalar, Tensor, UnaryOp};

/// A function that gives each element of a task's output.
///
/// Arithmetic on `f16` and `bf16` is done in `f32`, and need not round in between; only
/// [`Expr::Cast`] must. Loads and the final store convert between float types as needed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Elementwise {
    /// Each has the shape of the task's output, with a stride of 0 where it is broadcast.
    pub operands: Vec<Operand>,
    /// Each refers to earlier ones by index, and the last is the result.
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Instruction {
    pub expr: Expr,
    pub dtype: DType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expr {
    /// In an epilogue, what the task itself computed for this element.
    Computed,
    /// The element of this operand.
    Load(usize),
    /// The element of an operand that lies further on by the `i32` that `offset` gives. That is a
    /// multiple of each power of two that divides `strides`. Only a GPU's maps have this.
    Lookup {
        operand: usize,
        offset: usize,
        strides: usize,
    },
    Literal(Scalar),
    Unary(UnaryOp, usize),
    Binary(BinaryOp, usize, usize),
    Select(usize, usize, usize),
    Cast(usize),
    /// See [`Op::Quantise`], and [`Elementwise::without_grids`].
    Quantise(Grid, usize),
    Dequantise(Grid, usize),
    /// Of `x`, the multiplier and the shift.
    Rescale(Rescale, usize, usize, usize),
}

impl Expr {
    /// That of an elementwise operation, whose arguments are numbered as its operands are.
    pub fn of(op: &Op) -> Option<Self> {
        Some(match *op {
            Op::Unary(op) => Self::Unary(op, 0),
            Op::Binary(op) => Self::Binary(op, 0, 1),
            Op::Select => Self::Select(0, 1, 2),
            Op::Cast(_) => Self::Cast(0),
            Op::Quantise(grid) => Self::Quantise(grid, 0),
            Op::Dequantise(grid) => Self::Dequantise(grid, 0),
            Op::Rescale(rescale) => Self::Rescale(rescale, 0, 1, 2),
            _ => return None,
        })
    }

    /// The same operation on other instructions.
    pub fn renumbered(self, mut new: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Computed | Self::Load(_) | Self::Literal(_) => self,
            Self::Lookup { operand, offset, strides } => {
                Self::Lookup { operand, offset: new(offset), strides }
            }
            Self::Unary(op, x) => Self::Unary(op, new(x)),
            Self::Binary(op, a, b) => Self::Binary(op, new(a), new(b)),
            Self::Select(condition, a, b) => Self::Select(new(condition), new(a), new(b)),
            Self::Cast(x) => Self::Cast(new(x)),
            Self::Quantise(grid, x) => Self::Quantise(grid, new(x)),
            Self::Dequantise(grid, x) => Self::Dequantise(grid, new(x)),
            Self::Rescale(it, x, by, shift) => Self::Rescale(it, new(x), new(by), new(shift)),
        }
    }
}

impl Elementwise {
    /// Fusion keeps every program without lookups within this many operands.
    pub const MAX_OPERANDS: usize = 8;
    /// Fusion keeps every such program within this many instructions.
    pub const MAX_INSTRUCTIONS: usize = 48;

    /// Gives the elements of `source`, cast to `dtype`.
    pub fn copy(source: Operand, dtype: DType) -> Self {
        let mut program = Self::default();
        let loaded = program.load(source);
        if dtype != program.dtype() {
            program.instructions.push(Instruction { expr: Expr::Cast(loaded), dtype });
        }
        program
    }

    /// The index of an instruction that gives the elements of `operand`, added if there is none.
    pub fn load(&mut self, operand: Operand) -> usize {
        let dtype = operand.dtype();
        if let Some(value) = operand.as_constant().and_then(Tensor::as_splat) {
            return self.then(Expr::Literal(value), dtype);
        }
        let expr = Expr::Load(self.operand(operand));
        let known = self.instructions.iter().position(|loaded| loaded.expr == expr);
        known.unwrap_or_else(|| self.then(expr, dtype))
    }

    /// The index of an operand, added if it is new. Only the tables of lookups are worth comparing
    /// among constants.
    pub fn operand(&mut self, operand: Operand) -> usize {
        let has_tables = self.has_lookups();
        let is_same = |other: &Operand| match (other, &operand) {
            (Operand::View(a), Operand::View(b)) => a.is_same(b),
            (Operand::Constant(a), Operand::Constant(b)) => {
                has_tables && a.unbroadcast() == b.unbroadcast()
            }
            _ => false,
        };
        self.operands.iter().position(is_same).unwrap_or_else(|| {
            self.operands.push(operand);
            self.operands.len() - 1
        })
    }

    /// Adds an instruction, and gives its index.
    pub fn then(&mut self, expr: Expr, dtype: DType) -> usize {
        self.instructions.push(Instruction { expr, dtype });
        self.instructions.len() - 1
    }

    pub fn has_lookups(&self) -> bool {
        self.looked_up().next().is_some()
    }

    /// The operand of each [`Expr::Lookup`].
    pub fn looked_up(&self) -> impl Iterator<Item = &Operand> {
        self.instructions.iter().filter_map(|step| match step.expr {
            Expr::Lookup { operand, .. } => Some(&self.operands[operand]),
            _ => None,
        })
    }

    /// Applies a change of view to every operand.
    pub fn viewed(&self, change: impl Fn(&Layout) -> Layout) -> Self {
        let operands = self.operands.iter().map(|operand| operand.viewed(&change)).collect();
        Self { operands, instructions: self.instructions.clone() }
    }

    /// The same program over another shape, if no operand needs a copy for that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let operands = self.operands.iter().map(|operand| operand.reshaped(shape));
        Some(Self {
            operands: operands.collect::<Option<_>>()?,
            instructions: self.instructions.clone(),
        })
    }

    /// The constants that it adds, multiplies by or selects: those that can enlarge its result.
    pub fn enlarging_constants(&self) -> impl Iterator<Item = Tensor> {
        let arguments = self.instructions.iter().filter_map(|step| match step.expr {
            Expr::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, a, b) => Some([a, b]),
            Expr::Select(_, a, b) => Some([a, b]),
            _ => None,
        });
        arguments.flatten().filter_map(|at| match self.instructions[at] {
            Instruction { expr: Expr::Literal(value), dtype } => {
                Some(Tensor::splat(dtype, &[], value))
            }
            Instruction { expr: Expr::Load(x), .. } => self.operands[x].as_constant().cloned(),
            _ => None,
        })
    }

    /// The one instruction that reads the result of another.
    pub fn only_reader(&self, at: usize) -> Option<usize> {
        let mut readers = (at..self.instructions.len()).filter(|&reader| {
            let mut reads = false;
            self.instructions[reader].expr.renumbered(|argument| {
                reads |= argument == at;
                argument
            });
            reads
        });
        readers.next().filter(|_| readers.next().is_none())
    }

    /// The result of an instruction, if it is known, finite and the same in every row.
    pub fn columns(&self, at: usize) -> Option<Vec<f64>> {
        let numbers = match self.instructions[at].expr {
            Expr::Literal(number) => vec![number.to_f64()],
            Expr::Load(index) => {
                let distinct = self.operands[index].as_constant()?.unbroadcast();
                let is_row = distinct.elements() == distinct.shape().last().copied().unwrap_or(1);
                is_row.then(|| distinct.to_f64s())?
            }
            _ => return None,
        };
        numbers.iter().all(|number| number.is_finite()).then_some(numbers)
    }

    /// The type of the result.
    pub fn dtype(&self) -> DType {
        self.instructions[self.instructions.len() - 1].dtype
    }

    /// The same program, reading `source` where it read [`Expr::Computed`].
    pub fn reading(mut self, source: Operand) -> Self {
        for instruction in &mut self.instructions {
            if instruction.expr == Expr::Computed {
                instruction.expr = Expr::Load(self.operands.len());
            }
        }
        self.operands.push(source);
        self
    }
}

/// Lists the operations, such as `add, max`.
impl fmt::Display for Elementwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |instruction: &Instruction| match instruction.expr {
            Expr::Computed | Expr::Load(_) | Expr::Literal(_) => None,
            Expr::Lookup { .. } => Some("gather".to_owned()),
            Expr::Unary(op, _) => Some(Op::Unary(op).name()),
            Expr::Binary(op, ..) => Some(Op::Binary(op).name()),
            Expr::Select(..) => Some(Op::Select.name()),
            Expr::Cast(_) => Some(format!("as {}", instruction.dtype)),
            Expr::Quantise(grid, _) => Some(Op::Quantise(grid).name()),
            Expr::Dequantise(grid, _) => Some(Op::Dequantise(grid).name()),
            Expr::Rescale(rescale, ..) => Some(Op::Rescale(rescale).name()),
        };
        let names: Vec<String> = self.instructions.iter().filter_map(name).collect();
        if names.is_empty() { f.write_str("copy") } else { f.write_str(&names.join(", ")) }
    }
}
