//! Each routine, in each of its forms.

use hardwire_compiler::DType::{self, *};
use hardwire_compiler::ir::{BinaryOp, Grid, Op, PoolKind, ReduceOp, Rescale, Rounding, UnaryOp};
use hardwire_compiler::{Instance, Isa, Tensor, compile, evaluate};

use super::{Finish, cores};
use crate::support::{Case, options, window};

/// The ways to finish a layer on these codes.
fn finishes(dtype: DType) -> impl Iterator<Item = Finish> {
    let [once, twice] = [Rounding::Once, Rounding::Twice].map(|it| Finish::plain(dtype, it));
    let all = [
        twice,
        Finish::relu(),
        Finish { has_one_factor: true, ..once },
        Finish {
            rescale: Rescale { low: 3, high: 100, ..twice.rescale },
            has_one_factor: true,
            ..twice
        },
        Finish { shifts: if dtype == I8 { &[0, 9, -31, 8, 10] } else { &[0, -31] }, ..twice },
        Finish { shifts: if dtype == I8 { &[9, 0, 8, 10] } else { &[1] }, ..once },
        Finish::plain(I16, Rounding::Once),
        Finish::plain(I32, Rounding::Twice),
        Finish { rescale: Rescale { zero: 200, ..Rescale::to(U8, Rounding::Twice) }, ..twice },
    ];
    all.into_iter().cycle()
}

const POINT: [usize; 5] = [1, 1, 1, 0, 0];
const SAME: [usize; 5] = [3, 1, 1, 1, 1];

#[test]
fn convolutions_take_any_window_and_any_channels() {
    for dtype in [I8, I16] {
        let mut case = Case::default();
        let shapes = [
            ([1, 5, 4, 8], 8, 1, [POINT; 2]),
            ([1, 4, 4, 3], 7, 1, [[3, 2, 1, 0, 1]; 2]),
            ([1, 9, 4, 1], 6, 1, [[5, 2, 1, 2, 2], [2, 2, 1, 1, 0]]),
            ([2, 4, 3, 4], 5, 1, [SAME; 2]),
            ([1, 5, 6, 5], 1, 1, [[2, 1, 2, 0, 0], [3, 2, 1, 0, 0]]),
            ([1, 3, 3, 20], 9, 1, [[3, 1, 1, 0, 0]; 2]),
            ([1, 1, 11, 33], 4, 1, [POINT, [3, 1, 3, 3, 3]]),
            ([3, 2, 3, 6], 12, 3, [POINT, SAME]),
            ([1, 3, 2, 2], 6, 2, [[2, 1, 1, 3, 3], POINT]),
            ([1, 5, 5, 16], 3, 1, [[1, 2, 1, 0, 0]; 2]),
            ([1, 1, 2, 300], 4, 1, [POINT; 2]),
            ([1, 2, 2, 4], 2, 1, [[5, 1, 1, 2, 2]; 2]),
        ];
        for (at, ((shape, outputs, groups, axes), finish)) in
            shapes.into_iter().zip(finishes(dtype)).enumerate()
        {
            let (x, filter) =
                (case.input(dtype, &shape), [outputs, axes[0][0], axes[1][0], shape[3] / groups]);
            // A weight of -128 rules out stacking two in a half.
            let weights =
                if at % 5 == 0 { case.random(I8, &filter) } else { case.symmetric(&filter) };
            let y = case.filter(x, weights, axes, finish);
            case.output(y);
        }
        case.check_cores();
    }
}

#[test]
fn matrix_products_take_one_row_or_many() {
    let mut case = Case::default();
    let shapes = [
        [1, 64, 8],
        [1, 7, 3],
        [1, 130, 13],
        [1, 1, 1],
        [5, 12, 6],
        [1, 48, 4],
        [2, 9, 17],
        [1, 35, 5],
        [1, 16, 9],
    ];
    for (at, ([rows, depth, columns], finish)) in shapes.into_iter().zip(finishes(I8)).enumerate() {
        let (dtype, zero) = [(I8, -128), (I8, 9), (I16, 0), (U8, 131)][at % 4];
        let weights = if at % 3 == 2 {
            case.random(I8, &[depth, columns])
        } else {
            case.symmetric(&[depth, columns])
        };
        let (x, weights) = (case.input(dtype, &[rows, depth]), case.graph.constant(weights));
        let sums = case.push(Op::QuantisedMatMul { zeros: [zero, 0] }, &[x, weights]);
        let y = case.finish(sums, if dtype == I16 { -17 } else { -9 }, finish);
        case.output(y);
    }
    // Sums over 24 bits, and a bias over 16.
    let x = case.given(Tensor::splat(I8, &[1, 600], 127));
    let weights =
        case.graph.constant(Tensor::from_scalars(I8, &[600, 6], (0..3600).map(|at| 127 - at % 7)));
    let sums = case.push(Op::QuantisedMatMul { zeros: [-128, 0] }, &[x, weights]);
    let bias = case.integers(I32, (0..6).map(|at| at << 18));
    let sums = case.graph.add(sums, bias).unwrap();
    let y = case.finish(sums, -19, Finish::relu());
    case.output(y);
    case.check_cores();
}

#[test]
fn depthwise_layers_and_pools_take_any_window_and_any_channels() {
    for dtype in [I8, I16] {
        let mut case = Case::default();
        let shapes = [
            ([1, 4, 5, 16], [SAME; 2]),
            ([1, 5, 5, 8], [[3, 2, 1, 0, 1]; 2]),
            ([2, 3, 3, 13], [SAME, [2, 1, 2, 1, 1]]),
            ([1, 6, 3, 3], [[5, 1, 1, 2, 2], POINT]),
            ([1, 5, 4, 19], [[5, 1, 1, 0, 0], [4, 1, 1, 0, 0]]),
            ([1, 2, 3, 6], [POINT; 2]),
            ([1, 1, 14, 9], [POINT, [11, 2, 1, 5, 5]]),
            ([1, 3, 3, 8], [SAME; 2]),
            ([1, 4, 4, 32], [[2, 2, 1, 0, 0]; 2]),
        ];
        for ((shape, axes), finish) in shapes.into_iter().zip(finishes(dtype)) {
            let (x, filter) = (case.input(dtype, &shape), [shape[3], axes[0][0], axes[1][0], 1]);
            for weights in [case.random(I8, &filter), Tensor::splat(I8, &filter, 1)] {
                let y = case.filter(x, weights, axes, finish);
                case.output(y);
            }
            let y = case
                .push(Op::Pool { kind: PoolKind::Max, window: axes.map(window).to_vec() }, &[x]);
            case.output(y);
        }
        case.check_cores();
    }
}

#[test]
fn maps_take_any_integers() {
    use BinaryOp::*;
    let mut case = Case::default();
    for (op, dtype) in [Add, Sub, Mul, Min, Max, And, Or, Xor, Eq, Lt, Le]
        .into_iter()
        .zip([I32, I8, I16, U8].into_iter().cycle())
    {
        let [a, b] = [[3, 7], [1, 7]].map(|shape| case.input(dtype, &shape));
        let column = case.constant(dtype, &[3, 1]);
        let y =
            case.graph.binary(Sub, column, a).and_then(|a| case.graph.binary(op, a, b)).unwrap();
        let y = if op.is_comparison() { case.graph.select(y, a, b).unwrap() } else { y };
        let y = case.graph.transpose(y, &[1, 0]).unwrap();
        case.output(y);
    }
    let x = case.input(I32, &[2, 3, 5]);
    for (op, number) in
        [(Shl, 9), (Shr, 7), (Mul, -77_777), (Add, 1 << 20 | 5), (Min, 70_001), (Xor, -2)]
    {
        let y = case
            .graph
            .binary_scalar(op, x, number)
            .and_then(|y| case.graph.unary(UnaryOp::Abs, y))
            .unwrap();
        let y = case
            .graph
            .unary(UnaryOp::Neg, y)
            .and_then(|y| case.graph.cast(y, if number > 9 { I16 } else { I32 }))
            .unwrap();
        case.output(y);
    }
    for (from, finish) in [I8, I16, I32, U8, I32].into_iter().cycle().zip(finishes(I8)).take(10) {
        let x = case.input(from, &[2, 11]);
        let y = case.finish(x, -4 * from.size() as i32, finish);
        case.output(y);
    }
    let counts = case.given(Tensor::new(&[5], &[0, 31, 32, -1, 7]));
    for op in [Shl, Shr] {
        let y = case.graph.binary(op, x, counts).unwrap();
        let flags = case.graph.binary(Lt, y, x).and_then(|it| case.graph.unary(UnaryOp::Not, it));
        [y, flags.unwrap()].into_iter().for_each(|it| case.output(it));
    }
    let terms = [(); 2].map(|()| case.input(I8, &[3, 50]));
    let sum = case.sum(terms);
    let joined = case.graph.concat(&[terms[0], sum], 1).unwrap();
    case.output(joined);
    let words = [8, 12].map(|width| case.input(I8, &[3, width]));
    let joined = case.graph.concat(&words, 1).unwrap();
    case.output(joined);
    case.check_cores();
}

#[test]
fn tables_totals_and_softmaxes_have_routines() {
    let mut case = Case::default();
    for (dtype, length, indices) in [(I8, 256, U8), (I16, 513, I16), (I32, 100, I8)] {
        let (table, indices) = (case.constant(dtype, &[length]), case.input(indices, &[2, 21]));
        let y = case.push(Op::Gather { axis: 0 }, &[table, indices]);
        case.output(y);
    }
    for (op, dtype, axis) in
        [(ReduceOp::Sum, I32, 1), (ReduceOp::Max, I8, 2), (ReduceOp::Min, I16, 0)]
    {
        let x = case.input(dtype, &[3, 10, 5]);
        let y = case.graph.reduce(op, x, &[axis], false).unwrap();
        case.output(y);
    }
    let falling =
        (0..200).map(|below| (f64::from(i32::MAX) * (-0.07 * f64::from(below)).exp()) as i64);
    let table = case.integers(I32, falling);
    for (from, to, shape) in [(I8, I8, [9, 12]), (U8, U8, [2, 1]), (I8, I16, [3, 40])] {
        let x = case.input(from, &shape);
        let y = case.push(Op::CodeSoftmax(to), &[x, table]);
        case.output(y);
    }
    let level = case.given(Tensor::splat(I8, &[1, 600], 5));
    let y = case.push(Op::CodeSoftmax(I8), &[level, table]);
    case.output(y);
    case.check_cores();
}

#[test]
fn floats_between_roundings_become_integers_on_core_and_host_alike() {
    let mut case = Case::default();
    let grid = |scale, zero| Grid { dtype: I8, scale, zero };
    let codes = case.input(I8, &[1, 6, 6, 8]);
    let x = case.push(Op::Dequantise(grid(0.011, -5)), &[codes]);
    for kind in 0..4 {
        let (weights, bias) = (case.constant(I8, &[8, 3, 3, 8]), case.constant(F32, &[8]));
        let conv = Op::QuantisedConv { window: vec![window(SAME); 2], groups: 1, zeros: [-5, 0] };
        let sums = case.push(conv, &[codes, weights]);
        let y = case.graph.cast(sums, F32).and_then(|y| case.graph.affine(y, 2.2e-5, 0.0)).unwrap();
        let y = case.graph.add(y, bias).unwrap();
        let y = match kind {
            0 => case.graph.relu(y),
            1 => case.graph.add(y, x),
            2 => case.graph.reduce(ReduceOp::Mean, x, &[1, 2], true),
            _ => case.graph.unary(UnaryOp::Tanh, x),
        };
        let y = case.push(Op::Quantise(grid([0.02, 0.03, 0.004, 0.008][kind], 9)), &[y.unwrap()]);
        case.output(y);
    }
    let compiled = compile(&case.graph, &options(Isa::named("cortex-m4"))).unwrap();
    let on_host = Instance::new(&compiled).unwrap().run(&case.inputs).unwrap();
    for (found, exact) in on_host.iter().zip(evaluate(&case.graph, &case.inputs).unwrap()) {
        let errors = Vec::from_iter(
            found.to_i64s().into_iter().zip(exact.to_i64s()).map(|(a, b)| (a - b).abs()),
        );
        assert!(
            errors.iter().all(|&it| it <= 1)
                && errors.iter().sum::<i64>() * 50 < errors.len() as i64,
            "{errors:?}"
        );
    }
    cores().iter().for_each(|options| _ = case.emulate(options, &on_host));
}
