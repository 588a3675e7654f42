//! Kernels that work along one axis.

use hardwire_compiler::ir::{Combine, NormKind, Op, ReduceOp};
use hardwire_compiler::{DType, Tensor};

use crate::support::Source::{Constant, Dense, Sliced, Transposed};
use crate::support::{Case, SOURCES, with_elements};

const TYPES: [DType; 6] = [DType::F32, DType::F16, DType::F64, DType::U8, DType::I32, DType::U64];

fn reductions(case: &mut Case, x: hardwire_compiler::Value, axis: usize) {
    use ReduceOp::*;
    let mean = case.graph.dtype(x).is_float().then_some(Mean);
    for op in [Sum, Min, Max, ArgMin, ArgMax].into_iter().chain(mean) {
        case.apply(Op::Reduce { op, axes: vec![axis] }, &[x]);
    }
}

#[test]
fn reductions_along_each_axis() {
    for dtype in TYPES {
        for (shape, source) in [([2, 35, 19], Dense), ([3, 2, 70], Transposed), ([2, 3, 5], Sliced)]
        {
            let mut case = Case::default();
            let x = case.operand(dtype, &shape, source);
            (0..3).for_each(|axis| reductions(&mut case, x, axis));
            case.apply(Op::Reduce { op: ReduceOp::Product, axes: vec![0] }, &[x]);
            case.check();
        }
    }
}

fn normalisations(case: &mut Case, x: hardwire_compiler::Value, source: crate::support::Source) {
    let (dtype, length) = (case.graph.dtype(x), case.graph.shape(x)[1]);
    let (scale, bias) =
        (case.operand(dtype, &[length], source), case.operand(dtype, &[length], Constant));
    let one = case.graph.constant(Tensor::splat(dtype, &[length], 1.0));
    case.apply(Op::Norm { kind: NormKind::Layer, epsilon: 1e-5 }, &[x, scale, bias]);
    case.apply(Op::Norm { kind: NormKind::Rms, epsilon: 1e-2 }, &[x, one, scale]);
    case.apply(Op::Softmax { log: false }, &[x]);
    case.apply(Op::Softmax { log: true }, &[x]);
}

#[test]
fn softmax_and_norms_of_any_length() {
    for dtype in [DType::F32, DType::BF16, DType::F64] {
        for (index, length) in [1, 7, 16, 67, 130].into_iter().enumerate() {
            let mut case = Case::default();
            let x = case.operand(dtype, &[19, length], SOURCES[1 + index % 3]);
            normalisations(&mut case, x, SOURCES[index % 4]);
            case.check();
        }
    }
}

#[test]
fn nan_and_infinity_stay_in_their_rows() {
    let mut case = Case::default();
    let changes = [
        (3, f64::NAN),
        (37 + 36, f64::INFINITY),
        (74 + 9, f64::NEG_INFINITY),
        (111 + 36, f64::NAN),
    ];
    let x = with_elements(&case.random(DType::F32, &[5, 37]), &changes);
    let x = case.input(x);
    normalisations(&mut case, x, Constant);
    (0..2).for_each(|axis| reductions(&mut case, x, axis));
    case.apply(Op::Sort { descending: true, keep: 4 }, &[x]);
    case.apply(Op::Scan(Combine::Max), &[x]);
    case.check();
}

#[test]
fn scans_and_sorts() {
    for dtype in TYPES {
        let mut case = Case::default();
        let x = case.operand(dtype, &[4, 45], Transposed);
        for op in [Combine::Add, Combine::Mul, Combine::Min, Combine::Max] {
            case.apply(Op::Scan(op), &[x]);
        }
        for (descending, keep) in [(false, 45), (true, 45), (false, 1), (true, 7)] {
            case.apply(Op::Sort { descending, keep }, &[x]);
        }
        case.check();
    }
}

#[test]
fn the_first_few_of_long_rows_with_ties() {
    const SPECIAL: [f64; 5] = [f64::NAN, 0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY];
    for dtype in [DType::F32, DType::F64] {
        let mut case = Case::default();
        let tied = (0..700).map(|at| f64::from(at * 37 % 101 - 50));
        let special = (0..700).map(|at| SPECIAL[at * at % 11 % 5]);
        let rows = (0..700).map(f64::from).chain(tied).chain(special);
        let x = case.input(Tensor::from_scalars(dtype, &[3, 700], rows));
        for keep in [1, 40, 350, 699] {
            for descending in [false, true] {
                case.apply(Op::Sort { descending, keep }, &[x]);
            }
        }
        case.check();
    }
}

#[test]
fn the_primitives_stay_in_their_memory_whatever_the_indices() {
    for (index, dtype) in TYPES.into_iter().enumerate() {
        let mut case = Case::default();
        let indices = case.input(Tensor::new(&[8], &[2, -1, 0, 5, -6, i64::MAX, i64::MIN, 2]));
        let data = case.operand(dtype, &[5, 37], SOURCES[index % 4]);
        (0..2).for_each(|axis| case.apply(Op::Gather { axis }, &[data, indices]));
        let updates = case.operand(dtype, &[8, 37], Sliced);
        for combine in [None, Some(Combine::Add), Some(Combine::Max)] {
            case.apply(Op::Scatter(combine), &[data, indices, updates]);
        }
        case.check();
    }
}
