//! The operators that prepare features.

use super::super::as_matrix;
use super::{floats, has_length, ints};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::onnx::node::Node;
use crate::import::onnx::tensor::strings;
use crate::ir::{BinaryOp, DType, Graph, Op, ReduceOp, Scalar, Tensor, Value};

/// Some of the columns.
pub(super) fn extract(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, columns] = node.inputs()?;
    let count = g.shape(x)[g.axis(x, -1)?] as i64;
    let columns = g.reshape(columns, &[g.ty(columns).elements()])?;
    let columns = g.within(columns, 0..=count - 1, "a column")?;
    let x = g.with_rank(x, g.rank(x).max(2))?;
    g.push(Op::Gather { axis: g.rank(x) - 1 }, &[x, columns])
}

pub(super) fn binarise(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (dtype, threshold) = (g.dtype(x), node.get("threshold", 0.0)?);
    let x = if dtype.is_float() { x } else { g.cast(x, DType::F64)? };
    formula(g, [x], |[x]| x.gt(threshold)).and_then(|flags| g.cast(flags, dtype))
}

/// Each operand cut or filled up to its width, side by side.
pub(super) fn join(g: &mut Graph, node: &Node) -> Result<Value> {
    let (operands, widths) = (node.inputs_from(0)?, node.require::<Vec<usize>>("inputdimensions")?);
    has_length("inputdimensions", widths.len(), operands.len())?;
    let (zero, mut parts) = (g.scalar(DType::F32, 0), Vec::new());
    for (x, width) in operands.into_iter().zip(widths) {
        let x = as_matrix(g, x, usize::from(g.rank(x) > 1))?;
        let kept = width.min(g.shape(x)[1]);
        let x = g.narrow(x, 1, 0..kept).and_then(|x| g.cast(x, DType::F32))?;
        parts.push(g.pad_constant(x, 1, 0, width - kept, zero)?);
    }
    g.concat(&parts, 1)
}

/// A list with one entry, or one for each feature of `x`, in a shape that broadcasts with it.
fn per_feature(g: &mut Graph, x: Value, name: &str, list: &Tensor) -> Result<Value> {
    let (list, rank) = (list.cast(g.dtype(x)), g.rank(x));
    if list.elements() == 1 {
        return Ok(g.constant(list.reshaped(&[])));
    }
    let features = &g.shape(x)[usize::from(rank > 1)..];
    has_length(name, list.elements(), features.iter().product())?;
    let list = list.reshaped(features);
    Ok(g.constant(list))
}

fn list<T: crate::ir::Element>(entries: &[T]) -> Tensor {
    Tensor::new(&[entries.len()], entries)
}

pub(super) fn impute(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (reals, wholes) =
        (floats(node, "imputed_value_floats")?, ints(node, "imputed_value_int64s")?);
    let real: f64 = node.get("replaced_value_float", 0.0)?;
    let whole: i64 = node.get("replaced_value_int64", 0)?;
    let (name, values, missing) = match g.dtype(x).is_float() {
        true => ("imputed_value_floats", list(reals), Scalar::from(real)),
        false => ("imputed_value_int64s", list(wholes), whole.into()),
    };
    let values = per_feature(g, x, name, &values)?;
    if missing.to_f64().is_nan() {
        return g.equal(x, x).and_then(|is_number| g.select(is_number, x, values));
    }
    g.binary_scalar(BinaryOp::Eq, x, missing).and_then(|is_missing| g.select(is_missing, values, x))
}

pub(super) fn scale(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut x = node.input(0)?;
    if g.dtype(x) != DType::F64 {
        x = g.cast(x, DType::F32)?;
    }
    for (name, op) in [("offset", BinaryOp::Sub), ("scale", BinaryOp::Mul)] {
        if let numbers @ [_, ..] = floats(node, name)? {
            x = per_feature(g, x, name, &list(numbers)).and_then(|by| g.binary(op, x, by))?;
        }
    }
    g.cast(x, DType::F32)
}

/// Each row over its norm, unless that is 0.
pub(super) fn normalise(g: &mut Graph, node: &Node) -> Result<Value> {
    let power = node.choice("norm", &[("MAX", 0), ("L1", 1), ("L2", 2)])?;
    let x = node.input(0).and_then(|x| g.cast(x, DType::F32))?;
    ensure!(matches!(g.rank(x), 1 | 2), "it takes rows of features, not {:?}", g.shape(x));
    let terms = formula(g, [x], |[x]| [x, x.abs(), x * x][power])?;
    let total =
        g.reduce(if power == 0 { ReduceOp::Max } else { ReduceOp::Sum }, terms, &[-1], true)?;
    formula(g, [x, total], |[x, total]| {
        x / total.number(1.0).when(total.eq(0.0), if power == 2 { total.sqrt() } else { total })
    })
}

pub(super) fn one_hot(g: &mut Graph, node: &Node) -> Result<Value> {
    if !node.get::<&[bytes::Bytes]>("cats_strings", &[])?.is_empty() {
        return Err(strings());
    }
    let (x, categories) =
        (node.input(0)?, g.constant(list(node.require::<&[i64]>("cats_int64s")?)));
    // The cast makes 0 of a NaN, which is in no category.
    let x = g.unsqueeze(x, &[-1])?;
    let (whole, is_number) = (g.cast(x, DType::I64)?, g.equal(x, x)?);
    let flags = g.equal(whole, categories).and_then(|it| g.binary(BinaryOp::And, it, is_number))?;
    if !node.get("zeros", true)? {
        let is_known = g.reduce(ReduceOp::Max, flags, &[-1], false)?;
        g.require(is_known, "a value is in none of the categories")?;
    }
    g.cast(flags, DType::F32)
}

/// The keys or the values of a `LabelEncoder`, from whichever attribute holds them.
fn side(node: &Node, side: &str) -> Result<Tensor> {
    let name = |form: &str| format!("{side}_{form}");
    let (reals, wholes) = (floats(node, &name("floats"))?, ints(node, &name("int64s"))?);
    let stored = node.tensor(&name("tensor"))?.map(|it| it.reshaped(&[it.elements()]));
    if node.find(&name("strings")).is_some() {
        return Err(strings());
    }
    let mut given =
        [list(reals), list(wholes)].into_iter().chain(stored).filter(|it| it.elements() > 0);
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(only),
        _ => bail!("it needs one list of {side}"),
    }
}

/// Looks each element up by a binary search among the sorted keys.
pub(super) fn encode(g: &mut Graph, node: &Node) -> Result<Value> {
    if node.opset < 2 {
        return Err(strings());
    }
    let (x, keys, values) = (node.input(0)?, side(node, "keys")?, side(node, "values")?);
    let (dtype, result) = (keys.dtype(), values.dtype());
    ensure!(g.dtype(x) == dtype, "its keys are {dtype}, but it is given {}", g.ty(x));
    ensure!(keys.elements() == values.elements(), "it needs as many values as keys");
    // Only the default of the values' type is used.
    node.ignore("default_string");
    let (real, whole): (f64, i64) =
        (node.get("default_float", -0.0)?, node.get("default_int64", -1)?);
    let stored = node.tensor("default_tensor")?.and_then(|it| it.scalars().next());
    let default = stored.unwrap_or(if result.is_float() { real.into() } else { whole.into() });

    let (mut entries, nan): (Vec<_>, Vec<_>) =
        keys.scalars().zip(values.scalars()).partition(|(key, _)| !key.to_f64().is_nan());
    entries.sort_by(|a, b| a.0.partial_cmp(&b.0).expect("neither is NaN"));
    entries.dedup_by_key(|entry| entry.0);
    let mut otherwise = g.scalar(result, default);
    if let Some(&(_, value)) = nan.first().filter(|_| node.opset >= 4) {
        let (is_number, value) = (g.equal(x, x)?, g.scalar(result, value));
        otherwise = g.select(is_number, otherwise, value)?;
    }
    let Some(last) = entries.len().checked_sub(1) else {
        let shape = g.shape(x).to_vec();
        return g.broadcast(otherwise, &shape);
    };
    // After each level, `at` counts the stretches of that length that start at `x` or below.
    let entry = |at: usize| entries[at.min(last)];
    let (mut at, length) = (g.scalar(DType::I32, 0), entries.len().next_power_of_two());
    let look_up = |g: &mut Graph, at, dtype, count, entry: &dyn Fn(usize) -> Scalar| {
        let table = node.table(g, dtype, &[count], entry)?;
        g.push(Op::Gather { axis: 0 }, &[table, at])
    };
    for count in (0..length.ilog2()).map(|level| 1 << level) {
        let middle =
            look_up(g, at, dtype, count, &|at| entry((2 * at + 1) * (length / count / 2)).0)?;
        let is_past = g.less_or_equal(middle, x)?;
        at = formula(g, [at, is_past], |[at, is_past]| at + at + is_past.cast(DType::I32))?;
    }
    let key = look_up(g, at, dtype, length, &|at| entry(at).0)?;
    let value = look_up(g, at, result, length, &|at| entry(at).1)?;
    g.equal(key, x).and_then(|is_found| g.select(is_found, value, otherwise))
}
