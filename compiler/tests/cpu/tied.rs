//! A table that is also the weights of a product.

use hardwire_compiler::ir::{BinaryOp, Op};
use hardwire_compiler::{DType, Isa, Precision, Tensor, compile, compile_all, evaluate};

use crate::support::Source::{Constant, Dense};
use crate::support::{Case, isas, options};

/// The rows of the table, which leave the last panel narrow, and their length, which is odd.
const SHAPE: [usize; 2] = [1061, 63];

/// Looks up some tokens, and gives this many rows of logits.
fn decoder(dtype: DType, rows: usize) -> Case {
    let mut case = Case::default();
    let table = case.operand(dtype, &SHAPE, Constant);
    let indices = case.input(Tensor::new(&[4], &[1060i64, 0, 1025, 33]));
    case.apply(Op::Gather { axis: 0 }, &[table, indices]);
    if rows > 0 {
        let x = case.operand(dtype, &[1, rows, SHAPE[1]], Dense);
        let logits = case.graph.linear(x, table, None).unwrap();
        let scaled = case.graph.binary_scalar(BinaryOp::Mul, logits, 0.3).unwrap();
        case.output(scaled);
    }
    case
}

/// The model's type and its precision, the bytes of a weight, and the error allowed.
const WAYS: [(DType, Precision, usize, f64); 8] = [
    (DType::F32, Precision::F32, 4, 2e-5),
    (DType::F16, Precision::F32, 2, 4e-3),
    (DType::F32, Precision::F16, 2, 4e-3),
    (DType::F32, Precision::BF16, 2, 2e-2),
    (DType::F32, Precision::I8Weights, 1, 1e-2),
    (DType::F32, Precision::I4Weights, 1, 1e-2),
    (DType::F32, Precision::I8Dynamic, 1, 2e-2),
    (DType::F32, Precision::I4Dynamic, 1, 2e-2),
];

#[test]
fn it_is_stored_once_for_all_schedules() {
    for (dtype, precision, size, _) in WAYS {
        let graphs = [0, 1, 20].map(|rows| decoder(dtype, rows).graph);
        for name in ["portable", "neon", "avx2", "avx512", "amx"] {
            let mut options = options(Isa::named(name), 1);
            options.precision = precision;
            let bytes = compile_all(&graphs, &options).unwrap().weights.len();
            let once = size * SHAPE[0] * SHAPE[1];
            assert!((once..once * 5 / 4).contains(&bytes), "{dtype} {precision} {name}: {bytes}");
        }
    }
}

#[test]
fn both_uses_are_right() {
    for (index, (dtype, precision, _, tolerance)) in WAYS.into_iter().enumerate() {
        let case = decoder(dtype, 1 + index % 2 * 4);
        let expected = evaluate(&case.graph, &case.inputs).unwrap();
        for isa in isas().chain([Isa::named("amx")].into_iter().filter(|isa| isa.is_present())) {
            let mut options = options(isa, 1);
            options.precision = precision;
            case.compare(&options, &expected, Some(tolerance));
        }
    }
}

#[test]
fn one_that_loses_nothing_in_16_bits_is_stored_so_for_both() {
    let mut case = Case::default();
    let table = case.random(DType::F32, &SHAPE).cast(DType::F16).cast(DType::F32);
    let (table, x) = (case.graph.constant(table), case.floats(&[20, SHAPE[1]], Dense));
    let indices = case.input(Tensor::new(&[2], &[1060i64, 33]));
    case.apply(Op::Gather { axis: 0 }, &[table, indices]);
    let logits = case.graph.linear(x, table, None).unwrap();
    case.output(logits);
    let bytes = compile(&case.graph, &options(Isa::named("avx2"), 1)).unwrap().weights.len();
    assert!(bytes < 3 * SHAPE[0] * SHAPE[1], "{bytes}");
    case.check();
}
