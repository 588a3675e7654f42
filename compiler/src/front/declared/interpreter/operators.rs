//! Arithmetic, comparisons and casts, on numbers and on tensors.

use syn::{BinOp, ExprBinary, ExprCast, ExprUnary, UnOp};

use super::{At, Flow, Interpreter};
use crate::declared::problems::refusal;
use crate::declared::types::type_name;
use crate::declared::value::Val;
use crate::ir::{BinaryOp, DType, Scalar, UnaryOp, Value};
use crate::{Error, Result};

/// A binary operator in terms of the graph's, which has no `>`, `>=` or `!=`.
#[derive(Clone, Copy)]
pub enum Operator {
    Plain(BinaryOp),
    Swapped(BinaryOp),
    NotEqual,
}

/// The operator, and whether it also assigns.
fn operator(op: &BinOp) -> Option<(Operator, bool)> {
    use BinaryOp::*;
    let (op, assigns) = match op {
        BinOp::Gt(_) => return Some((Operator::Swapped(Lt), false)),
        BinOp::Ge(_) => return Some((Operator::Swapped(Le), false)),
        BinOp::Ne(_) => return Some((Operator::NotEqual, false)),
        BinOp::Add(_) => (Add, false),
        BinOp::Sub(_) => (Sub, false),
        BinOp::Mul(_) => (Mul, false),
        BinOp::Div(_) => (Div, false),
        BinOp::Rem(_) => (Rem, false),
        BinOp::BitAnd(_) => (And, false),
        BinOp::BitOr(_) => (Or, false),
        BinOp::BitXor(_) => (Xor, false),
        BinOp::Shl(_) => (Shl, false),
        BinOp::Shr(_) => (Shr, false),
        BinOp::Eq(_) => (Eq, false),
        BinOp::Lt(_) => (Lt, false),
        BinOp::Le(_) => (Le, false),
        BinOp::AddAssign(_) => (Add, true),
        BinOp::SubAssign(_) => (Sub, true),
        BinOp::MulAssign(_) => (Mul, true),
        BinOp::DivAssign(_) => (Div, true),
        BinOp::RemAssign(_) => (Rem, true),
        BinOp::BitAndAssign(_) => (And, true),
        BinOp::BitOrAssign(_) => (Or, true),
        BinOp::BitXorAssign(_) => (Xor, true),
        BinOp::ShlAssign(_) => (Shl, true),
        BinOp::ShrAssign(_) => (Shr, true),
        _ => return None,
    };
    Some((Operator::Plain(op), assigns))
}

impl Interpreter<'_> {
    pub(super) fn binary(&mut self, expr: &ExprBinary) -> Flow<Val> {
        let (left, right) = (&*expr.left, &*expr.right);
        if let BinOp::And(_) | BinOp::Or(_) = expr.op {
            let decides = matches!(expr.op, BinOp::Or(_));
            let keyword = if decides { "||" } else { "&&" };
            let first = self.condition(keyword, left)?;
            return Ok(Val::Bool(if first == decides {
                first
            } else {
                self.condition(keyword, right)?
            }));
        }
        let (op, assigns) = operator(&expr.op).ok_or_else(|| self.unsupported(&expr.op))?;
        let result = self.evaluate(left).and_then(|a| {
            let b = self.evaluate(right)?;
            self.apply(&expr.op, op, (left, a), (right, b))
        });
        if assigns { self.assign(left, result) } else { result }
    }

    /// Applies an operator to two numbers at once, or adds it to the graph.
    pub fn apply(&mut self, at: At, op: Operator, a: (At, Val), b: (At, Val)) -> Flow<Val> {
        let op = match op {
            Operator::Plain(op) => op,
            Operator::Swapped(op) => return self.apply(at, Operator::Plain(op), b, a),
            Operator::NotEqual => {
                let equal = self.apply(at, Operator::Plain(BinaryOp::Eq), a, b)?;
                return self.negate(at, UnaryOp::Not, equal);
            }
        };
        let is_tensor = |value: &Val| matches!(value, Val::Tensor(_) | Val::Weights(_));
        if !is_tensor(&a.1) && !is_tensor(&b.1) {
            let result = known(op, &a.1, &b.1).unwrap_or_else(|| {
                let (a, b) = (a.1.describe(&self.graph), b.1.describe(&self.graph));
                Err(Error::new(format!("this operator does not apply to {a} and {b}")))
            });
            return self.check(at, result);
        }
        let (a, b) = self.pair(a, b)?;
        self.name_layer(&format!("{op:?}").to_lowercase());
        let result = self.graph.binary(op, a, b).map_err(|error| self.explain(error, a, b));
        self.check(at, result).map(Val::Tensor)
    }

    /// Adds the likely cause to an error about two operands.
    fn explain(&self, error: Error, left: Value, right: Value) -> Error {
        let (a, b) = (self.graph.ty(left), self.graph.ty(right));
        let mut sizes = a.shape.iter().rev().zip(b.shape.iter().rev());
        if sizes.all(|(&a, &b)| a == b || a == 1 || b == 1) {
            let help = format!("`x as {}` converts a tensor", a.dtype);
            return if a.dtype == b.dtype { error } else { error.with_help(help) };
        }
        let (left, right) = (self.ancestors(left), self.ancestors(right));
        let on_one_side =
            |(value, _): &&(Value, String)| left[value.index()] != right[value.index()];
        error.with_help(match self.shrunk.iter().rfind(on_one_side) {
            Some((value, cause)) => {
                let side = if left[value.index()] { "left" } else { "right" };
                format!("the {side} side was made smaller by {cause}")
            }
            None => "counting from the last dimension, each pair of sizes must be equal, or one \
                     of them 1"
                .to_owned(),
        })
    }

    /// For each value of the graph, whether `value` is it or is computed from it.
    fn ancestors(&self, value: Value) -> Vec<bool> {
        let mut needed = vec![false; self.graph.values().len()];
        needed[value.index()] = true;
        for value in self.graph.values().rev() {
            if needed[value.index()] {
                self.graph.node(value).inputs.iter().for_each(|input| needed[input.index()] = true);
            }
        }
        needed
    }

    pub(super) fn unary(&mut self, expr: &ExprUnary) -> Flow<Val> {
        let value = self.evaluate(&expr.expr)?;
        match expr.op {
            UnOp::Neg(_) => self.negate(expr, UnaryOp::Neg, value),
            UnOp::Not(_) => self.negate(expr, UnaryOp::Not, value),
            _ => Ok(value),
        }
    }

    fn negate(&mut self, at: At, op: UnaryOp, value: Val) -> Flow<Val> {
        match (op, value) {
            (UnaryOp::Neg, Val::Int(number)) => Ok(Val::Int(number.saturating_neg())),
            (UnaryOp::Neg, Val::Float(number)) => Ok(Val::Float(-number)),
            (UnaryOp::Not, Val::Bool(flag)) => Ok(Val::Bool(!flag)),
            (_, value) => {
                let x = self.tensor(at, value, None)?;
                self.name_layer(&format!("{op:?}").to_lowercase());
                let result = self.graph.unary(op, x);
                self.check(at, result).map(Val::Tensor)
            }
        }
    }

    pub(super) fn cast(&mut self, expr: &ExprCast) -> Flow<Val> {
        let value = self.evaluate(&expr.expr)?;
        let name = type_name(&expr.ty).unwrap_or_default();
        let dtype = match name.as_str() {
            "usize" | "isize" => DType::I64,
            other => DType::from_name(other).ok_or_else(|| self.unsupported(&expr.ty))?,
        };
        Ok(match value.as_number().map(|number| number.cast(dtype)) {
            Some(Scalar::Float(number)) => Val::Float(number),
            Some(number) if dtype == DType::Bool => Val::Bool(number.to_i64() != 0),
            Some(number) => Val::Int(number.to_i64()),
            None => {
                let x = self.tensor(&expr.expr, value, None)?;
                self.name_layer("cast");
                let result = self.graph.cast(x, dtype);
                Val::Tensor(self.check(expr, result)?)
            }
        })
    }
}

/// An operator on values that are known at compile time, if it applies to their kinds.
fn known(op: BinaryOp, a: &Val, b: &Val) -> Option<Result<Val>> {
    use BinaryOp::*;
    Some(Ok(match (a, b) {
        (&Val::Int(a), &Val::Int(b)) if !op.is_comparison() => return Some(integers(op, a, b)),
        (Val::Int(_) | Val::Float(_), Val::Int(_) | Val::Float(_)) => {
            let (a, b) = (a.as_number()?.to_f64(), b.as_number()?.to_f64());
            match op {
                Add => Val::Float(a + b),
                Sub => Val::Float(a - b),
                Mul => Val::Float(a * b),
                Div => Val::Float(a / b),
                Rem => Val::Float(a % b),
                Pow => Val::Float(libm::pow(a, b)),
                Min => Val::Float(a.min(b)),
                Max => Val::Float(a.max(b)),
                Eq => Val::Bool(a == b),
                Lt => Val::Bool(a < b),
                Le => Val::Bool(a <= b),
                _ => return None,
            }
        }
        (Val::Bool(a), Val::Bool(b)) if op == And => Val::Bool(a & b),
        (Val::Bool(a), Val::Bool(b)) if op == Or => Val::Bool(a | b),
        (Val::Bool(a), Val::Bool(b)) if op == Xor => Val::Bool(a ^ b),
        _ if op == Eq && same_kind(a, b) => Val::Bool(a == b),
        _ => return None,
    }))
}

fn same_kind(a: &Val, b: &Val) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}

fn integers(op: BinaryOp, a: i64, b: i64) -> Result<Val> {
    let power = u32::try_from(b).ok();
    let result = match op {
        BinaryOp::Div | BinaryOp::Rem if b == 0 => return Err(Error::new("this divides by zero")),
        BinaryOp::Add => a.checked_add(b),
        BinaryOp::Sub => a.checked_sub(b),
        BinaryOp::Mul => a.checked_mul(b),
        BinaryOp::Div => a.checked_div(b),
        BinaryOp::Rem => a.checked_rem(b),
        BinaryOp::Pow => power.and_then(|power| a.checked_pow(power)),
        BinaryOp::Shl => power.and_then(|power| a.checked_mul(2i64.checked_pow(power)?)),
        BinaryOp::Shr => power.and_then(|power| a.checked_shr(power)),
        BinaryOp::Min => Some(a.min(b)),
        BinaryOp::Max => Some(a.max(b)),
        BinaryOp::And => Some(a & b),
        BinaryOp::Or => Some(a | b),
        _ => Some(a ^ b),
    };
    let message = || format!("the result for {a} and {b} is not a 64-bit integer");
    result.map(Val::Int).ok_or_else(|| refusal(message(), "write one of them as a float"))
}
