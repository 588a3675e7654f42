//! What a task's elementwise program costs.

use std::fmt::Write;

use crate::ir::{BinaryOp, UnaryOp};
use crate::schedule::{Expr, Operand, Task};

/// Where an operand of a program comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The weights, and it is the same for every row.
    Column,
    /// The sums of a folded norm.
    Moment,
    Element,
    /// Wherever an offset from its element leads.
    Lookup,
}

impl Origin {
    pub fn of(operand: &Operand, task: &Task) -> Self {
        let looked_up = || task.program.iter().flat_map(|program| program.looked_up());
        match operand {
            _ if looked_up().any(|other| std::ptr::eq(other, operand)) => Self::Lookup,
            Operand::View(view) if task.scratch.contains(&view.buffer) => Self::Moment,
            Operand::Constant(_) if operand.has_one_row() => Self::Column,
            _ => Self::Element,
        }
    }
}

/// The cost for each element.
#[derive(Default)]
pub(super) struct Finish {
    /// Says all that the other fields depend on, as the end of a kernel's id.
    pub id: String,
    pub instructions: usize,
    /// The bytes of the operands that are the same for every row, in whole words.
    pub constant_bytes: usize,
    /// The bytes of the others.
    pub read_bytes: usize,
    pub written_bytes: usize,
    /// Whether it computes a folded norm.
    pub normed: bool,
}

impl Finish {
    pub fn of(task: &Task) -> Self {
        let written_bytes = task.output.dtype.size();
        let mut finish = Self { instructions: 1, written_bytes, ..Self::default() };
        if let Some(program) = &task.program {
            let names = program.to_string().replace(", ", "+").replace(' ', "_");
            finish.id = format!(" then {}", names.replace("mul+add", "fma"));
            finish.instructions += program.instructions.iter().map(|x| cost(x.expr)).sum::<usize>();
            program.operands.iter().for_each(|operand| finish.add(operand, task));
        }
        match finish.constant_bytes / 4 {
            0 => {}
            1 => finish.id += " with 1 row",
            rows => _ = write!(finish.id, " with {rows} rows"),
        }
        finish.id += if finish.normed { " normed" } else { "" };
        _ = write!(finish.id, " to {}", task.output.dtype);
        finish
    }

    fn add(&mut self, operand: &Operand, task: &Task) {
        match Origin::of(operand, task) {
            Origin::Column => self.constant_bytes += operand.dtype().size().max(4),
            Origin::Moment => self.normed = true,
            Origin::Element | Origin::Lookup => {
                _ = write!(self.id, " with {}", operand.dtype());
                self.read_bytes += operand.dtype().size();
            }
        }
    }
}

/// Roughly, the machine instructions of an operation.
fn cost(expr: Expr) -> usize {
    use UnaryOp::*;
    match expr {
        Expr::Computed | Expr::Load(_) | Expr::Literal(_) => 0,
        Expr::Unary(Neg | Abs | Sign | Not | Floor | Ceil | Round, _) => 1,
        Expr::Unary(Sqrt | Exp | Sigmoid | Gelu, _) | Expr::Binary(BinaryOp::Div, ..) => 10,
        Expr::Unary(Tanh | Erf | GeluTanh, _) => 18,
        Expr::Unary(..) | Expr::Binary(BinaryOp::Pow | BinaryOp::Rem, ..) => 100,
        Expr::Quantise(..) | Expr::Dequantise(..) | Expr::Lookup { .. } => 2,
        _ => 1,
    }
}
