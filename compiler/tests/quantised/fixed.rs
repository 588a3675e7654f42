//! Rescaling in integers gives the evaluator's bits on every kernel.

use hardwire_compiler::ir::{BinaryOp, Op, Rescale, Rounding};
use hardwire_compiler::{DType, Tensor, Value};

use crate::support::{Case, window};

/// Rescales by a seeded multiplier for each of `columns`, and shifts that take turns.
fn rescaled(case: &mut Case, x: Value, columns: usize, shifts: &[i32], it: Rescale) -> Value {
    let bits = case.random(DType::I32, &[columns]).to_i64s();
    // Every third is a half, which makes ties.
    let multipliers =
        (0..columns).map(|at| (1 << 30) + if at % 3 == 1 { 0 } else { bits[at] << 6 });
    let shifts = shifts.iter().copied().cycle().take(columns);
    let by = [
        Tensor::from_scalars(DType::I32, &[columns], multipliers),
        Tensor::from_scalars(DType::I32, &[columns], shifts),
    ];
    let by = by.map(|it| case.graph.constant(it));
    case.graph.rescale(x, by, it).unwrap()
}

#[test]
fn layers_and_sums_rescale_inside_their_kernels() {
    for (rounding, dtype, op, groups) in [
        (Rounding::Twice, DType::I8, BinaryOp::Add, 1),
        (Rounding::Once, DType::I8, BinaryOp::Sub, 21),
        (Rounding::Twice, DType::U8, BinaryOp::Mul, 3),
    ] {
        let mut case = Case::default();
        let to = Rescale { zero: 5, ..Rescale::to(dtype, rounding) };
        let lift = if op == BinaryOp::Mul { 8 } else { 20 };
        let term = Rescale { from_zero: 5, lift, ..Rescale::to(DType::I32, Rounding::Twice) };
        let mut x = case.input(dtype, &[1, 3, 5, 21]);
        let layer = |case: &mut Case, x| {
            let (weights, window) =
                (case.weights(&[21, 3, 3, 21 / groups]), vec![window([3, 1, 1, 1, 1]); 2]);
            let sums =
                case.push(Op::QuantisedConv { window, groups, zeros: [5, 0] }, &[x, weights]);
            let bias = (0..21).map(|at| if at == 4 { i32::MAX - (1 << 22) } else { 40 * at - 400 });
            let bias = case.graph.constant(Tensor::from_scalars(DType::I32, &[21], bias));
            let sums = case.graph.add(sums, bias).unwrap();
            rescaled(case, sums, 21, &[-8, -6, -9, 0, -31, -7, 1], Rescale { low: 2, ..to })
        };
        for has_projection in [false, true] {
            let y = layer(&mut case, x);
            let shortcut = if has_projection { layer(&mut case, x) } else { x };
            let [a, b] = [y, shortcut].map(|codes| rescaled(&mut case, codes, 1, &[-1], term));
            let sum = case.graph.binary(op, a, b).unwrap();
            x = rescaled(&mut case, sum, 1, &[-19], to);
        }
        case.output(x);
        let used = case.check();
        assert!(!used.contains("general::map") && !used.contains("integer::map"), "{used:?}");
    }
}

#[test]
fn any_integers_rescale_in_a_map() {
    use DType::*;
    let mut case = Case::default();
    for (from, to, shifts) in [
        (I8, I8, [0, -1]),
        (I8, I16, [7, 0]),
        (I16, U8, [-7, -8]),
        (I32, I32, [-3, 2]),
        (I64, I16, [-9, -31]),
    ] {
        for rounding in
            [Rounding::Once, Rounding::Twice].into_iter().take(2 - usize::from(from == I64))
        {
            for columns in [1, 19] {
                let x = case.input(from, &[3, 19]);
                let it = Rescale { from_zero: -3, zero: 7, ..Rescale::to(to, rounding) };
                let y = rescaled(&mut case, x, columns, &shifts, it);
                case.output(y);
            }
        }
    }
    case.check();
}

#[test]
fn a_softmax_takes_rows_of_any_length() {
    let mut case = Case::default();
    let falling =
        (0..200).map(|below| (f64::from(i32::MAX) * (-0.07 * f64::from(below)).exp()) as i32);
    let table = case.graph.constant(Tensor::from_scalars(DType::I32, &[200], falling));
    for (from, to, length) in [
        (DType::I8, DType::I8, 12),
        (DType::U8, DType::U8, 1),
        (DType::I8, DType::I16, 300),
        (DType::I8, DType::I8, 9000),
    ] {
        let x = case.input(from, &[1 + 300 / length.max(10), length]);
        let y = case.push(Op::CodeSoftmax(to), &[x, table]);
        case.output(y);
    }
    case.check();
}
