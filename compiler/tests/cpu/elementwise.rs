//! Programs and copies.

use hardwire_compiler::ir::{BinaryOp, Op, Scalar, UnaryOp};
use hardwire_compiler::{DType, Tensor, evaluate};

use crate::support::Source::{Dense, Sliced};
use crate::support::{Case, SOURCES, isas, options};

const UNARY: &[UnaryOp] = {
    use UnaryOp::*;
    &[
        Neg, Abs, Sign, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin,
        Acos, Atan, Tanh, Erf, Sigmoid, Gelu, GeluTanh,
    ]
};

const BINARY: &[BinaryOp] = {
    use BinaryOp::*;
    &[Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Shr, Eq, Lt, Le]
};

/// The values of a type where operations have their special cases.
fn edges(dtype: DType, shape: &[usize]) -> Tensor {
    let small = [0.0, 1.0, -1.0, 2.0, -3.0, 7.0, 64.0, 0.5, -2.5, 1.5, -0.3, f64::NAN, 300.0];
    let ends = [Scalar::lowest(dtype), Scalar::highest(dtype)];
    Tensor::from_scalars(dtype, shape, small.map(Scalar::Float).into_iter().chain(ends))
}

/// Checks each element on its own scale.
pub fn check_each_element(case: &Case, fast_math: bool, allowed: impl Fn(DType, f64) -> f64) {
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for isa in isas() {
        let mut options = options(isa, 1);
        options.fast_math = fast_math;
        for (index, (found, expected)) in case.run(&options).iter().zip(&expected).enumerate() {
            for (at, pair) in found.scalars().zip(expected.scalars()).enumerate() {
                let agree = match pair {
                    (Scalar::Float(a), Scalar::Float(b)) if b.is_finite() => {
                        (a - b).abs() <= allowed(found.dtype(), b)
                    }
                    (Scalar::Float(a), Scalar::Float(b)) if b.is_nan() => a.is_nan(),
                    (a, b) => a == b,
                };
                assert!(agree, "{pair:?} at {at} of output {index} on {isa:?} in\n{}", case.graph);
            }
        }
    }
}

#[test]
fn every_operation_on_the_edge_values_of_every_type() {
    for &dtype in DType::ALL {
        let mut case = Case::default();
        let (a, b) = (case.input(edges(dtype, &[15, 1])), case.input(edges(dtype, &[1, 15])));
        let unary = UNARY.iter().map(|&op| (Op::Unary(op), vec![a]));
        let casts = DType::ALL.iter().map(|&to| (Op::Cast(to), vec![a]));
        let binary = BINARY.iter().map(|&op| (Op::Binary(op), vec![a, b]));
        let flags = case.operand(DType::Bool, &[15, 15], Dense);
        for (op, operands) in
            unary.chain(casts).chain(binary).chain([(Op::Select, vec![flags, a, b])])
        {
            // The graph refuses an operation that the type lacks.
            if let Ok(value) = case.graph.push(op, &operands) {
                case.output(value);
            }
        }
        assert!(case.graph.outputs().len() > 16, "{dtype}");
        check_each_element(&case, false, |dtype, value| match dtype {
            DType::F16 => 1e-3 * value.abs() + 1e-6,
            DType::BF16 => 8e-3 * value.abs() + 1e-6,
            DType::F32 => 1e-6 * value.abs().max(1.0),
            _ => 1e-14 * value.abs(),
        });
    }
}

#[test]
fn approximations_keep_their_stated_errors() {
    let near = (-4000..4000).map(|step| f64::from(step) * 0.002_003);
    let far = (-1000..1000).map(|step| f64::from(step) * 0.0903);
    let small = (1..400).map(|step| (-0.9f64).powi(step));
    let x = Tensor::from_scalars(DType::F32, &[10_399], near.chain(far).chain(small));
    // The errors without and with `fast_math`, and the size of result below which they are absolute.
    for (op, errors, floor) in [
        (UnaryOp::Exp, [4e-7, 2e-4], 1e-37),
        (UnaryOp::Sigmoid, [4e-7, 2e-4], 1e-31),
        (UnaryOp::Tanh, [5e-7, 2e-4], 0.0),
        (UnaryOp::Erf, [5e-7, 5e-7], 0.0),
        (UnaryOp::Expm1, [5e-7, 5e-7], 0.0),
        (UnaryOp::Log, [5e-7, 5e-7], 0.0),
        (UnaryOp::Log1p, [5e-7, 5e-7], 0.0),
        (UnaryOp::Gelu, [1e-6, 3e-4], 1.0),
        (UnaryOp::GeluTanh, [1e-6, 3e-4], 1.0),
    ] {
        let mut case = Case::default();
        let input = case.input(x.clone());
        case.apply(Op::Unary(op), &[input]);
        for (fast_math, error) in [false, true].into_iter().zip(errors) {
            check_each_element(&case, fast_math, |_, value| error * value.abs().max(floor));
        }
    }
}

#[test]
fn a_long_program_on_broadcast_and_strided_operands() {
    for dtype in [DType::F32, DType::F16, DType::I32] {
        let mut case = Case::default();
        let shapes: [&[usize]; 5] = [&[3, 19, 23], &[23], &[19, 1], &[3, 1, 23], &[1]];
        let operands: Vec<_> =
            (0..7).map(|at| case.operand(dtype, shapes[at % 5], SOURCES[(at + 1) % 4])).collect();
        // Every product is made before the first is used, so each needs a register of its own.
        let products: Vec<_> =
            (0..18).map(|at| case.graph.mul(operands[at % 7], operands[at / 3]).unwrap()).collect();
        let sum = products.into_iter().rev().reduce(|a, b| case.graph.add(a, b).unwrap());
        case.output(sum.unwrap());
        case.check();
    }
}

#[test]
fn copies_of_each_size_of_element() {
    for dtype in [DType::U8, DType::F16, DType::F32, DType::I64] {
        let mut case = Case::default();
        let (x, y) =
            (case.operand(dtype, &[3, 40, 18], Dense), case.operand(dtype, &[3, 2, 18], Sliced));
        for order in [[0, 1, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            case.apply(Op::Transpose(order.to_vec()), &[x]);
        }
        case.apply(Op::Concat(1), &[y, x, y]);
        case.check();
    }
}
