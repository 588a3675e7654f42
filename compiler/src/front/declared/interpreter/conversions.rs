//! From what the user wrote to what an operation needs.

use syn::Expr;

use super::{At, Flow, Interpreter};
use crate::declared::problems::refusal;
use crate::declared::value::Val;
use crate::declared::weights::{Spread, Weights};
use crate::ir::{DType, Scalar, Tensor, Value};
use crate::limits::{MAX_RANK, MAX_UNROLLED};
use crate::{Error, Result};

/// A Rust type that a value of the declaration can be read as.
pub trait Convert: Sized {
    fn convert(interpreter: &mut Interpreter, at: At, value: Val) -> Flow<Self>;
}

macro_rules! conversions {
    ($($type:ty: $wanted:literal, $pattern:pat => $result:expr;)*) => {$(
        impl Convert for $type {
            fn convert(interpreter: &mut Interpreter, at: At, value: Val) -> Flow<Self> {
                let result = if let $pattern = &value { $result } else { None };
                result.ok_or_else(|| interpreter.mismatch(at, $wanted, &value))
            }
        }
    )*};
}

conversions! {
    i64: "an integer", Val::Int(number) => Some(*number);
    isize: "an integer", Val::Int(number) => (*number).try_into().ok();
    usize: "an integer of 0 or more", Val::Int(number) => (*number).try_into().ok();
    f64: "a number", number @ (Val::Int(_) | Val::Float(_)) => number.as_number().map(Scalar::to_f64);
    bool: "`true` or `false`", Val::Bool(flag) => Some(*flag);
    String: "text in quotes", Val::Text(text) => Some(text.to_string());
    DType: "an element type, such as `f32`", Val::Type(dtype) => Some(*dtype);
}

impl Convert for Val {
    fn convert(_: &mut Interpreter, _: At, value: Val) -> Flow<Self> {
        Ok(value)
    }
}

impl Convert for Value {
    fn convert(interpreter: &mut Interpreter, at: At, value: Val) -> Flow<Self> {
        interpreter.tensor(at, value, None)
    }
}

/// A list, or one item by itself.
impl<T: Convert> Convert for Vec<T> {
    fn convert(interpreter: &mut Interpreter, at: At, value: Val) -> Flow<Self> {
        let items = match value {
            Val::List(_) | Val::Range(_) => interpreter.items(at, value)?,
            single => vec![single],
        };
        items.into_iter().map(|item| T::convert(interpreter, at, item)).collect()
    }
}

impl Interpreter<'_> {
    pub fn convert<T: Convert>(&mut self, at: At, value: Val) -> Flow<T> {
        T::convert(self, at, value)
    }

    pub fn evaluate_as<T: Convert>(&mut self, expr: &Expr) -> Flow<T> {
        let value = self.evaluate(expr)?;
        self.convert(expr, value)
    }

    /// The items of a list or a range.
    pub fn items(&mut self, at: At, value: Val) -> Flow<Vec<Val>> {
        match value {
            Val::List(items) => Ok(items.to_vec()),
            Val::Range(range) => {
                let (Some(start), Some(end)) = (range.start, range.end) else {
                    return Err(self.fail(at, Error::new("this range needs both its ends")));
                };
                let (first, count) = range.between(start, end);
                self.check_unrolling(at, count.try_into().unwrap_or(usize::MAX))?;
                let item = |at: i64| Val::Int(first.wrapping_add(at.wrapping_mul(range.step)));
                Ok((0..count as i64).map(item).collect())
            }
            other => Err(self.mismatch(at, "a list or a range", &other)),
        }
    }

    /// A tensor, a weight or numbers as a value of the graph. The last two become `like`, if it
    /// can hold them.
    pub fn tensor(&mut self, at: At, value: Val, like: Option<DType>) -> Flow<Value> {
        let tensor = match value {
            Val::Tensor(value) => return Ok(value),
            Val::Weights(name) => {
                let weight = self.weight(at, &name, None)?;
                let widened = if weight.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
                let dtype = like.filter(|dtype| dtype.is_float()).unwrap_or(widened);
                if weight.dtype().is_float() { weight.cast(dtype) } else { weight }
            }
            Val::Int(_) | Val::Float(_) | Val::Bool(_) | Val::List(_) => {
                self.check(at, literal(&value, like))?
            }
            other => return Err(self.mismatch(at, "a tensor", &other)),
        };
        Ok(self.graph.constant(tensor))
    }

    /// Two values as tensors. Numbers and weights take the element type of the other side.
    pub fn pair(&mut self, (left, a): (At, Val), (right, b): (At, Val)) -> Flow<(Value, Value)> {
        let firmness = |value: &Val| match value {
            Val::Tensor(_) => 3,
            Val::Weights(_) => 2,
            Val::Int(_) => 0,
            _ => 1,
        };
        if firmness(&a) < firmness(&b) {
            return self.pair((right, b), (left, a)).map(|(b, a)| (a, b));
        }
        let a = self.tensor(left, a, None)?;
        Ok((a, self.tensor(right, b, Some(self.graph.dtype(a)))?))
    }

    pub fn weights(&mut self, at: At) -> Flow<&mut Weights> {
        if self.sources.weights.is_none() {
            let help =
                "add `weights = \"file.safetensors\"` or `weights = random(1)` to the attribute";
            return Err(self.fail(at, refusal("this model has no weights", help)));
        }
        Ok(self.sources.weights.as_mut().expect("checked above"))
    }

    /// The weight of this name. A seeded one is made as `wanted` says.
    pub fn weight(
        &mut self,
        at: At,
        name: &str,
        wanted: Option<(&[usize], Spread)>,
    ) -> Flow<Tensor> {
        let weight = self.weights(at)?.get(name, wanted);
        self.check(at, weight)
    }
}

/// A number, or lists of numbers, as a tensor of `dtype` or else of the numbers' own kind.
pub fn literal(value: &Val, dtype: Option<DType>) -> Result<Tensor> {
    let (mut shape, mut level) = (Vec::new(), vec![value]);
    while let Some(Val::List(first)) = level.first() {
        let fits = shape.len() < MAX_RANK && level.len() * first.len() <= MAX_UNROLLED;
        crate::error::ensure!(fits, "this list is too large for a literal; put it in the weights");
        shape.push(first.len());
        let rows = level.iter().map(|row| match row {
            Val::List(row) if row.len() == first.len() => Ok(row.iter()),
            _ => Err(Error::new("the rows of this list differ in length")),
        });
        level = rows.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    }
    let not_numbers =
        || refusal("expected a tensor, found a list", "join it with `concat` or `stack`");
    let numbers: Vec<Scalar> =
        level.iter().map(|item| item.as_number()).collect::<Option<_>>().ok_or_else(not_numbers)?;
    let dtype = dtype.unwrap_or(match level.first() {
        _ if level.iter().any(|item| matches!(item, Val::Float(_))) => DType::F32,
        Some(Val::Bool(_)) => DType::Bool,
        _ => DType::I64,
    });
    let changes = |number: &&Scalar| match number {
        Scalar::Float(_) => !dtype.is_float(),
        Scalar::Int(_) => !dtype.is_float() && number.cast(dtype) != **number,
    };
    if let Some(number) = numbers.iter().find(changes) {
        let message = format!("{number} is not a value of `{dtype}`");
        return Err(refusal(message, "convert the tensor first, as in `x as f32`"));
    }
    Ok(Tensor::from_scalars(dtype, &shape, numbers))
}
