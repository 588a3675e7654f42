//! Matrix products and determinants.

use super::Operator::{self, One};
use super::{dims, size_of};
use crate::Result;
use crate::error::ensure;
use crate::import::einsum::einsum;
use crate::import::formula::{formula, widened};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, DType, Graph, ReduceOp, UnaryOp, Value};

/// The side of a matrix whose elimination is still unrolled.
const MAX_DETERMINANT: usize = 256;

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name {
        "MatMul" => |g, node| g.matmul(node.input(0)?, node.input(1)?),
        "Gemm" => gemm,
        "Einsum" => |g, node| einsum(g, node.require("equation")?, &node.inputs_from(0)?),
        "Det" => determinant,
        _ => return None,
    }))
}

/// `x * factor`, which is `x` itself for a factor of 1.
pub(super) fn scaled(g: &mut Graph, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    if g.dtype(x).is_integer() && factor.fract() == 0.0 && factor.abs() < i32::MAX.into() {
        // A float would round a product of 64-bit integers.
        let whole = g.scalar(DType::I64, factor);
        return g.cast(whole, g.dtype(x)).and_then(|whole| g.mul(x, whole));
    }
    let real = if g.dtype(x).is_float() { x } else { g.cast(x, DType::F64)? };
    let product = g.binary_scalar(BinaryOp::Mul, real, factor)?;
    g.cast(product, g.dtype(x))
}

/// `a b * factor`.
pub(super) fn scaled_product(g: &mut Graph, [a, b]: [Value; 2], factor: f64) -> Result<Value> {
    // The product alone may overflow an `f16`. A power of two shrinks a factor without rounding it.
    let shrinks = g.dtype(a) == DType::F16 && factor != 0.0 && factor.abs() < 1.0;
    let early = if shrinks { factor.abs().log2().floor().max(-8.0).exp2() } else { 1.0 };
    let product = scaled(g, a, early).and_then(|a| g.matmul(a, b))?;
    scaled(g, product, factor / early)
}

/// A matrix, or a batch of them, transposed if the attribute `flag` says so.
pub(super) fn oriented(g: &mut Graph, node: &Node, x: Value, flag: &str) -> Result<Value> {
    if node.get(flag, 0i64)? != 0 && g.rank(x) > 1 { g.swap_axes(x, -1, -2) } else { Ok(x) }
}

pub(super) fn gemm(g: &mut Graph, node: &Node) -> Result<Value> {
    let [a, b] = node.inputs()?;
    if node.proto.op_type == "Gemm" && node.opset < 7 {
        // It only allows a smaller bias, which later opsets always do.
        node.ignore("broadcast");
    }
    dims::<2>(g, a).and(dims::<2>(g, b))?;
    let (a, b) = (oriented(g, node, a, "transA")?, oriented(g, node, b, "transB")?);
    let product = scaled_product(g, [a, b], node.get("alpha", 1.0)?)?;
    let beta = node.get("beta", 1.0)?;
    let Some(bias) = node.optional(2)?.filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = scaled(g, bias, beta)?;
    let sum = g.add(product, bias)?;
    ensure!(
        g.shape(sum) == g.shape(product),
        "a bias of {:?} does not fit a product of {:?}",
        g.shape(bias),
        g.shape(product)
    );
    Ok(sum)
}

/// Gaussian elimination with partial pivoting, one column at a time.
fn determinant(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let side = size_of(g, x, -1)?;
    ensure!(size_of(g, x, -2)? == side, "{:?} is not square", g.shape(x));
    ensure!(side <= MAX_DETERMINANT, "a side of {side} is over the limit of {MAX_DETERMINANT}");
    let batch = g.shape(x)[..g.rank(x) - 2].to_vec();
    let count = batch.iter().product();
    let matrix = widened(g, x)?;
    let mut matrix = g.reshape(matrix, &[count, side, side])?;
    let mut result = g.full(g.dtype(matrix), &[count, 1, 1], 1)?;
    for left in (1..=side).rev() {
        let column = g.narrow(matrix, 2, 0..1)?;
        let sizes = g.unary(UnaryOp::Abs, column)?;
        let chosen = g.reduce(ReduceOp::ArgMax, sizes, &[1], true)?;
        let pivot_row = g.gather_nd(matrix, chosen, 1)?;
        let pivot = g.narrow(pivot_row, 2, 0..1)?;
        result = formula(g, [result, pivot, chosen], |[result, pivot, chosen]| {
            result * pivot.when(chosen.eq(0.0), -pivot)
        })?;
        // The first row takes the place of the pivot's.
        let (rows, first) = (g.iota(&[1, left, 1], 1)?, g.narrow(matrix, 1, 0..1)?);
        let is_chosen = g.equal(rows, chosen)?;
        let swapped = g.select(is_chosen, first, matrix)?;
        let rest = g.narrow(swapped, 1, 1..left)?;
        let operands = [rest, g.narrow(rest, 2, 0..1)?, pivot_row, pivot];
        let cleared = formula(g, operands, |[rest, lead, row, pivot]| {
            rest - (lead / pivot).when(!pivot.eq(0.0), 0.0) * row
        })?;
        matrix = g.narrow(cleared, 2, 1..left)?;
    }
    let result = g.reshape(result, &batch)?;
    g.cast(result, g.dtype(x))
}
