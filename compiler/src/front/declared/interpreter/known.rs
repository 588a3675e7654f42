//! Methods of numbers, lists and ranges, as Rust has them.

use syn::Ident;

use super::{Argument, Flow, Interpreter, Operator};
use crate::declared::value::{Range, Val};
use crate::ir::BinaryOp;

impl Interpreter<'_> {
    /// The result of a method whose receiver is known at compile time, if there is such a method.
    pub(super) fn known_method(
        &mut self,
        method: &Ident,
        arguments: &[Argument],
    ) -> Flow<Option<Val>> {
        let name = method.to_string();
        let values: Vec<&Val> = arguments.iter().map(|argument| &argument.value).collect();
        Ok(Some(match (name.as_str(), &values[..]) {
            ("clone" | "iter" | "into_iter" | "copied" | "collect", &[value]) => value.clone(),
            ("rev", &[&Val::Range(range)]) if range.step.abs() == 1 => {
                Val::Range(Range { step: -range.step, ..range })
            }
            ("step_by", &[&Val::Range(range), &Val::Int(by @ 1..)]) => {
                Val::Range(Range { step: range.step.saturating_mul(by), ..range })
            }
            (_, &[list @ (Val::List(_) | Val::Range(_)), ref rest @ ..]) => {
                let items = self.items(arguments[0].expr, list.clone())?;
                return self.list_method(method, items, rest);
            }
            ("abs", [Val::Int(number)]) => Val::Int(number.saturating_abs()),
            ("div_ceil", &[&Val::Int(a @ 0..), &Val::Int(b @ 1..)]) => {
                Val::Int(a.unsigned_abs().div_ceil(b.unsigned_abs()) as i64)
            }
            (_, &[&Val::Float(x)]) => return Ok(float_function(&name).map(|f| Val::Float(f(x)))),
            (_, &[a @ (Val::Int(_) | Val::Float(_)), b]) => {
                let op = match name.as_str() {
                    "min" => BinaryOp::Min,
                    "max" => BinaryOp::Max,
                    "pow" | "powi" | "powf" => BinaryOp::Pow,
                    _ => return Ok(None),
                };
                self.apply(method, Operator::Plain(op), (method, a.clone()), (method, b.clone()))?
            }
            _ => return Ok(None),
        }))
    }

    fn list_method(&mut self, method: &Ident, items: Vec<Val>, rest: &[&Val]) -> Flow<Option<Val>> {
        let pair = |(a, b): (Val, Val)| Val::list([a, b]);
        let (name, items) = (method.to_string(), items.into_iter());
        Ok(Some(match (name.as_str(), rest) {
            ("len", []) => Val::size(items.len()),
            ("is_empty", []) => Val::Bool(items.len() == 0),
            ("rev", []) => Val::list(items.rev()),
            ("enumerate", []) => Val::list((0..).map(Val::Int).zip(items).map(pair)),
            ("step_by", &[&Val::Int(by @ 1..)]) => Val::list(items.step_by(by as usize)),
            ("skip", &[&Val::Int(count @ 0..)]) => Val::list(items.skip(count as usize)),
            ("take", &[&Val::Int(count @ 0..)]) => Val::list(items.take(count as usize)),
            ("contains", &[item]) => Val::Bool(items.as_slice().contains(item)),
            ("zip", &[other]) => Val::list(items.zip(self.items(method, other.clone())?).map(pair)),
            _ => return Ok(None),
        }))
    }
}

/// libm gives every machine the same bits, which the standard library does not promise.
fn float_function(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "abs" => f64::abs,
        "sqrt" => f64::sqrt,
        "recip" => f64::recip,
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        "round" => f64::round,
        "exp" => libm::exp,
        "ln" => libm::log,
        "sin" => libm::sin,
        "cos" => libm::cos,
        _ => return None,
    })
}
