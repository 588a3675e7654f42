//! Reads a program as a few stages that each scale, shift, clamp and round.

use hardwire_kernels::params;

use super::exact::{self, Exact};
use crate::ir::terms::{can_merge, largest};
use crate::ir::{BinaryOp, DType, Grid};
use crate::schedule::{Elementwise, Expr, Operand};

/// `clamp(x * scale + bias + residual * factor)`. A list has one number, or one for each column.
#[derive(Clone)]
pub(crate) struct Stage {
    pub scale: Vec<f64>,
    pub bias: Vec<f64>,
    pub residual: Option<(Operand, f64)>,
    pub low: f64,
    pub high: f64,
}

/// The stages that give the result of one instruction. All are rounded but a last that gives `f32`.
#[derive(Clone)]
pub(super) struct Cut {
    pub at: usize,
    pub stages: Vec<Stage>,
    /// If the result is codes, what is added to the last stage's.
    pub zero: i32,
    /// With these, there are no others.
    pub exact: Vec<Exact>,
}

/// What the stages can take.
pub(super) struct Limits<'a> {
    /// The type of the codes that can be read and written.
    pub code: DType,
    /// Whether exact stages take integers of any type.
    pub is_scalar: bool,
    /// An operand as `[batch, row, column]`, if the kernel can read it so.
    pub frame: &'a dyn Fn(&Operand) -> Option<Operand>,
}

/// Every place at which the stages could end, in order. They start from the instruction `seed`
/// times `scale`.
pub(super) fn cuts(
    program: &Elementwise,
    seed: usize,
    scale: Vec<f64>,
    limits: &Limits<'_>,
) -> Vec<Cut> {
    let exact = exact::cuts(program, seed, limits.code, limits.is_scalar, limits.frame);
    if !exact.is_empty() {
        let cut = |(at, exact)| Cut { at, stages: Vec::new(), zero: 0, exact };
        return exact.into_iter().map(cut).collect();
    }
    let (mut closed, mut open) = (Vec::new(), Stage { scale, ..Stage::shift(0) });
    let (mut cuts, mut at, mut zero) = (Vec::new(), seed, 0);
    loop {
        let dtype = program.instructions[at].dtype;
        let mut stages = closed.clone();
        stages.extend((dtype == DType::F32).then(|| open.clone()));
        if stages.len() > params::FloatStage::MOST {
            return cuts;
        }
        cuts.push(Cut { at, stages, zero, exact: Vec::new() });
        let Some(reader) = program.only_reader(at) else { return cuts };
        let instruction = program.instructions[reader];
        let taken = match instruction.expr {
            Expr::Quantise(grid, _) if grid.dtype == limits.code => {
                open.quantise(grid);
                closed.push(std::mem::replace(&mut open, Stage::shift(grid.zero)));
                zero = grid.zero;
                true
            }
            _ if instruction.dtype != DType::F32 => false,
            Expr::Cast(_) => true,
            Expr::Dequantise(grid, _) => {
                open.add(&[-f64::from(grid.zero)]) && open.multiply(&[grid.scale.into()])
            }
            Expr::Binary(op, a, b) if a != b && (a == at || op.is_commutative()) => {
                open.take(op, program, if a == at { b } else { a }, limits)
            }
            _ => false,
        };
        if !taken {
            return cuts;
        }
        at = reader;
    }
}

/// The one stage from the instruction `seed` to `i8` codes, its last instruction, and their zero.
pub(crate) fn first_stage(program: &Elementwise, seed: usize) -> Option<(Stage, usize, i32)> {
    let limits =
        Limits { code: DType::I8, is_scalar: true, frame: &|operand| Some(operand.clone()) };
    let rounds = |cut: &Cut| matches!(program.instructions[cut.at].expr, Expr::Quantise(..));
    let mut cut = cuts(program, seed, vec![1.0], &limits).into_iter().find(rounds)?;
    Some((cut.stages.pop()?, cut.at, cut.zero))
}

impl Stage {
    fn shift(amount: i32) -> Self {
        let (low, high) = (f64::NEG_INFINITY, f64::INFINITY);
        Self { scale: vec![1.0], bias: vec![amount.into()], residual: None, low, high }
    }

    fn clamps(&self) -> bool {
        self.low.is_finite() || self.high.is_finite()
    }

    /// Follows the stage by `op` with the result of the instruction `other`, if it can hold that.
    fn take(
        &mut self,
        op: BinaryOp,
        program: &Elementwise,
        other: usize,
        limits: &Limits<'_>,
    ) -> bool {
        let each = |numbers: &[f64], change: fn(f64) -> f64| -> Vec<f64> {
            numbers.iter().copied().map(change).collect()
        };
        let is_literal = matches!(program.instructions[other].expr, Expr::Literal(_));
        match (op, program.columns(other).as_deref()) {
            (BinaryOp::Add, Some(terms)) => self.merge(terms),
            (BinaryOp::Sub, Some(terms)) => self.merge(&each(terms, |term| -term)),
            (BinaryOp::Mul, Some(factors)) => self.multiply(factors),
            (BinaryOp::Div, Some(divisors)) if is_literal && !divisors.contains(&0.0) => {
                self.multiply(&each(divisors, f64::recip))
            }
            (BinaryOp::Max, Some(&[bound])) => {
                (self.low, self.high) = (self.low.max(bound), self.high.max(bound));
                true
            }
            (BinaryOp::Min, Some(&[bound])) => {
                (self.low, self.high) = (self.low.min(bound), self.high.min(bound));
                true
            }
            (BinaryOp::Add, None) if self.residual.is_none() && !self.clamps() => {
                let Some((operand, grid)) = residual(program, other, limits) else { return false };
                self.residual = Some((operand, grid.scale.into()));
                self.add(&[-f64::from(grid.zero) * f64::from(grid.scale)])
            }
            _ => false,
        }
    }

    fn merge(&mut self, terms: &[f64]) -> bool {
        let sums = combined(&self.bias, terms, |bias, term| bias + term);
        can_merge(largest(&self.bias), largest(terms), largest(&sums)) && self.add(terms)
    }

    pub fn add(&mut self, terms: &[f64]) -> bool {
        match terms {
            [term] => (self.low, self.high) = (self.low + term, self.high + term),
            _ if self.clamps() => return false,
            _ => {}
        }
        self.bias = combined(&self.bias, terms, |bias, term| bias + term);
        true
    }

    fn multiply(&mut self, factors: &[f64]) -> bool {
        match *factors {
            [factor] if factor > 0.0 => {
                (self.low, self.high) = (self.low * factor, self.high * factor);
                self.residual.iter_mut().for_each(|(_, own)| *own *= factor);
            }
            _ if self.clamps() || self.residual.is_some() => return false,
            _ => {}
        }
        self.scale = combined(&self.scale, factors, |scale, factor| scale * factor);
        self.bias = combined(&self.bias, factors, |bias, factor| bias * factor);
        true
    }

    /// Makes it give a code less the zero, which must wait until ties are rounded.
    fn quantise(&mut self, grid: Grid) {
        self.multiply(&[f64::from(grid.scale).recip()]);
        let (codes, zero) = (Grid::codes(grid.dtype), grid.zero as f32);
        let (least, most) = (f64::from(codes.start() - zero), f64::from(codes.end() - zero));
        (self.low, self.high) = (self.low.clamp(least, most), self.high.clamp(least, most));
    }

    /// The most that it can give before its clamp, from an input of this size.
    pub fn reach(&self, input: f64) -> f64 {
        let residual = self.residual.as_ref().map_or(0.0, |(operand, factor)| {
            if operand.dtype().is_float() { f64::INFINITY } else { 255.0 * factor.abs() }
        });
        (input * largest(&self.scale).max(f64::MIN_POSITIVE)) + largest(&self.bias) + residual
    }
}

/// The number for a column, from a list of one or of all.
pub(super) fn of_column(numbers: &[f64], column: usize) -> f64 {
    numbers[column.min(numbers.len() - 1)]
}

fn combined(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    (0..a.len().max(b.len())).map(|at| combine(of_column(a, at), of_column(b, at))).collect()
}

/// The operand that an instruction loads or dequantises, and its grid.
fn residual(program: &Elementwise, at: usize, limits: &Limits<'_>) -> Option<(Operand, Grid)> {
    let (load, grid) = match program.instructions[at].expr {
        Expr::Dequantise(grid, codes) if grid.dtype == limits.code => (codes, grid),
        _ => (at, Grid { dtype: DType::F32, scale: 1.0, zero: 0 }),
    };
    let Expr::Load(index) = program.instructions[load].expr else { return None };
    let operand = (limits.frame)(&program.operands[index])?;
    (operand.dtype() == grid.dtype).then_some((operand, grid))
}
