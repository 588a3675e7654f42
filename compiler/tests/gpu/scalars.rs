//! Every scalar operation on every type, at the edges of its range.

use hardwire_compiler::ir::{BinaryOp, Scalar, UnaryOp};
use hardwire_compiler::{
    DType, Graph, Instance, Precision, Target, Tensor, TensorType, compile, evaluate,
};

use crate::harness::{device, options};

fn edges(dtype: DType) -> Vec<Scalar> {
    let floats =
        [0.0, 1e-7, 0.01, 0.24, 0.49, 0.5, 0.9, 1.0, 1.5, 2.0, 2.5, 3.0, 5.9, 9.0, 77.7, 4e4];
    let integers = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100];
    let mut values = vec![Scalar::lowest(dtype), Scalar::highest(dtype)];
    if dtype.is_float() {
        values.extend(floats.iter().flat_map(|&x| [x, -x]).chain([f64::NAN]).map(Scalar::Float));
    } else {
        values.extend(integers.iter().flat_map(|&x| [x, -x]).map(Scalar::Int));
    }
    values
}

/// A graph with an output for each operation that the type has, on a column `a` and a row `b`.
pub fn operations(dtype: DType) -> (Graph, Vec<Tensor>) {
    use BinaryOp::*;
    use UnaryOp::*;
    let (mut graph, values) = (Graph::new(), edges(dtype));
    let shapes = [[values.len(), 1], [1, values.len()]];
    let [a, b] = shapes.map(|shape| graph.input("x", TensorType::new(dtype, shape)).unwrap());
    let unary = [
        Neg, Abs, Sign, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Asin,
        Acos, Atan, Tanh, Erf, Sigmoid, Gelu, GeluTanh,
    ];
    let binary = [Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Shr, Eq, Lt, Le];
    let mut results = Vec::new();
    if dtype.is_narrow() {
        // All its arithmetic is that of a wider type.
        results.push(("Add".to_owned(), graph.binary(Add, a, b)));
    } else {
        results.extend(unary.map(|op| (format!("{op:?}"), graph.unary(op, a))));
        results.extend(binary.map(|op| (format!("{op:?}"), graph.binary(op, a, b))));
    }
    results.extend(DType::ALL.iter().map(|&to| (format!("as {to}"), graph.cast(a, to))));
    // The graph refuses what the type lacks.
    for (name, value) in results.into_iter().filter_map(|(name, y)| Some((name, y.ok()?))) {
        graph.output(name, value);
    }
    (graph, shapes.map(|shape| Tensor::from_scalars(dtype, &shape, values.clone())).into())
}

fn close(name: &str, dtype: DType, found: Scalar, expected: Scalar) -> bool {
    let (Scalar::Float(a), Scalar::Float(b)) = (found, expected) else { return found == expected };
    let epsilon = match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 2e-6,
        DType::F16 => 1e-3,
        _ => 8e-3,
    };
    // Both GELUs cancel below zero, where the limit of minus infinity may be 0 or NaN.
    let gelu = name.starts_with("Gelu");
    let floor = if gelu { 1.0 } else { f32::MIN_POSITIVE.into() };
    a == b || (a - b).abs() <= epsilon * b.abs().max(floor) || b.is_nan() && (a.is_nan() || gelu)
}

fn faults(target: &Target, dtype: DType) -> Vec<String> {
    let (graph, inputs) = operations(dtype);
    let compiled = compile(&graph, &options(target, Precision::F32)).unwrap();
    let found = Instance::new(&compiled).unwrap().run(&inputs).unwrap();
    let expected = evaluate(&graph, &inputs).unwrap();
    let mut faults = Vec::new();
    for ((output, found), expected) in graph.outputs().iter().zip(found).zip(expected) {
        let mut pairs = found.scalars().zip(expected.scalars()).enumerate();
        let wrong = pairs.find(|(_, (a, b))| !close(&output.name, found.dtype(), *a, *b));
        let name = &output.name;
        faults.extend(wrong.map(|(at, (a, b))| format!("{dtype} {name}[{at}] is {a}, not {b}")));
    }
    faults
}

#[test]
#[ignore = "needs a GPU"]
fn every_operation_on_every_type_agrees_with_the_evaluator() {
    let target = device();
    let faults: Vec<String> = DType::ALL.iter().flat_map(|&dtype| faults(&target, dtype)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}
