//! Left factors that Hopper's product splits into TF32, rounds to it, or computes as it loads.

use hardwire_compiler::Precision::{self, BF16, F16, F32, Tf32};
use hardwire_compiler::ir::{BinaryOp, ReduceOp, UnaryOp, WindowAxis};
use hardwire_compiler::{Config, Graph, Instance, Result, Tensor, Value, evaluate};

use crate::cases::{axis, case, conv, linear, weight};
use crate::harness::{Case, check_on_device, device, has_compiler};
use crate::hopper::{SAME, convolved, kernels, shortcuts};
use crate::support::{Random, input};

fn wide(precision: Precision) -> Vec<Case> {
    let plain = |(m, k, n)| {
        case(format!("linear {m}x{k}x{n}"), precision, &[m, k], |graph, x| linear(graph, x, n))
    };
    let mut cases = Vec::from([(130, 520, 200), (20, 2052, 37), (40_000, 12, 8)].map(plain));
    cases.extend([
        conv(precision, &[3, 72, 7, 7], 40, &[SAME; 2], 1),
        conv(precision, &[2, 16, 9, 30], 72, &[axis(2, 2, 1, 1, 0), axis(3, 1, 2, 1, 4)], 1),
        conv(precision, &[2, 3, 37, 60], 64, &[axis(7, 2, 1, 3, 3); 2], 1),
        Case { precision, ..shortcuts().swap_remove(0) },
    ]);
    cases
}

type Map = fn(&mut Graph, Value) -> Result<Value>;

/// A map between two pointwise convolutions, whose input is needed again.
fn mapped(precision: Precision, shape: [usize; 4], name: &str, map: Map) -> Case {
    case(format!("{name} of {shape:?}"), precision, &shape, |graph, x| {
        let x = convolved(graph, x, shape[1], WindowAxis::new(1))?;
        let y = map(graph, x)?;
        let y = convolved(graph, y, shape[1], WindowAxis::new(1))?;
        graph.mul(x, y)
    })
}

fn normalised(graph: &mut Graph, x: Value) -> Result<Value> {
    let channels = [graph.shape(x)[1], 1, 1];
    let (scale, shift) = (weight(graph, &channels), weight(graph, &channels));
    let scaled = graph.mul(x, scale)?;
    let shifted = graph.add(scaled, shift)?;
    graph.relu(shifted)
}

fn gated(graph: &mut Graph, x: Value) -> Result<Value> {
    let peaks = graph.reduce(ReduceOp::Max, x, &[2, 3], true)?;
    let gate = graph.unary(UnaryOp::Tanh, peaks)?;
    graph.mul(x, gate)
}

/// Undefined at zero, which is what the copy engine gives past the last channel.
fn unit_sign(graph: &mut Graph, x: Value) -> Result<Value> {
    let size = graph.unary(UnaryOp::Abs, x)?;
    graph.binary(BinaryOp::Div, size, size)
}

pub fn prologues() -> Vec<Case> {
    vec![
        mapped(F16, [2, 200, 9, 10], "batch norm", normalised),
        mapped(F16, [1, 520, 7, 7], "gate", gated),
        mapped(F16, [3, 24, 9, 11], "gate", gated),
        mapped(F16, [1, 16, 150, 160], "batch norm", normalised),
        mapped(F16, [1, 40, 5, 5], "quotient", unit_sign),
        mapped(BF16, [1, 96, 9, 10], "batch norm", normalised),
        mapped(F32, [1, 132, 9, 10], "batch norm", normalised),
        mapped(F32, [3, 36, 9, 10], "gate", gated),
    ]
}

#[test]
fn a_product_runs_the_map_before_it() {
    for case in prologues() {
        let compiled = case.compile(&"sm_90".parse().unwrap(), Config::default());
        let mut steps = compiled.plans[0].steps.iter();
        assert!(steps.any(|step| step.operation.contains("then conv")), "{}", case.name);
    }
}

#[test]
fn f32_takes_the_warpgroup_product_and_compiles() {
    let (target, folder) = ("sm_90".parse().unwrap(), tempfile::tempdir().unwrap());
    for case in [wide(F32).swap_remove(3), wide(Tf32).swap_remove(0), prologues().swap_remove(0)] {
        assert!(kernels(&case, Config::default()).iter().all(|it| it == "hopper_product"));
        if has_compiler(&target) {
            let built = case.compile(&target, Config::default()).build_objects(folder.path());
            built.unwrap_or_else(|error| panic!("{}: {error}", case.name));
        }
    }
}

/// The product of two matrices, the second a constant, on the device and by the evaluator.
fn both_products(x: Tensor, weights: Tensor) -> [Vec<f64>; 2] {
    let mut graph = Graph::new();
    let (left, right) = (input(&mut graph, "x", x.shape()), graph.constant(weights));
    let y = graph.matmul(left, right).unwrap();
    graph.output("y", y);
    let case = Case { name: "product".into(), graph, inputs: vec![x], precision: F32 };
    let compiled = case.compile(&device(), Config::default());
    let found = Instance::new(&compiled).unwrap().run(&case.inputs).unwrap();
    [found, evaluate(&case.graph, &case.inputs).unwrap()].map(|outputs| outputs[0].to_f64s())
}

/// Positive numbers under `scale(row, column)`, so that no error hides in a cancellation.
fn positive(shape: [usize; 2], scale: impl Fn(usize, usize) -> f64) -> Vec<f32> {
    let values = Random(shape[0] as u64).tensor(&shape, 1.0).to_f64s().into_iter().enumerate();
    values.map(|(at, x)| (x.abs() * scale(at / shape[1], at % shape[1])) as f32).collect()
}

mod run {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn split_and_rounded_factors() {
        check_on_device(wide(F32), 4);
        check_on_device(wide(Tf32), 1);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn computed_factors() {
        check_on_device(prologues(), 4);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn long_sums_of_any_magnitude_keep_the_digits_of_f32() {
        let [m, k, n] = [40, 8192, 48];
        let magnitude = |at: usize| 10_f64.powi(at as i32 % 61 - 30);
        let x = Tensor::new(&[m, k], &positive([m, k], |_, at| magnitude(at)));
        let weights = Tensor::new(&[k, n], &positive([k, n], |at, _| magnitude(at).recip()));
        let [found, exact] = both_products(x, weights);
        let worst = found.iter().zip(&exact).map(|(a, b)| (a / b - 1.0).abs()).fold(0.0, f64::max);
        assert!(worst < 4e-6, "{worst:e}");
    }

    /// A loss of one last place in each layer grows to 1e-4 in a deep network.
    #[test]
    #[ignore = "needs a GPU"]
    fn sums_lean_to_neither_side_and_whole_numbers_stay_exact() {
        let (x, weights) = (Random(1).tensor(&[256, 256], 1.0), Random(2).tensor(&[256, 256], 1.0));
        let whole = |x: &Tensor, most: f64| {
            let rounded = x.to_f64s().into_iter().map(|x| (x * most).round());
            Tensor::from_scalars(x.dtype(), x.shape(), rounded)
        };
        let [found, exact] = both_products(whole(&x, 3.0), whole(&weights, 9000.0));
        assert!(found == exact);
        let thirds = |x: Tensor| {
            Tensor::from_scalars(x.dtype(), x.shape(), x.to_f64s().into_iter().map(|x| x / 3.0))
        };
        let [found, exact] = both_products(thirds(x), thirds(weights));
        let dot = |a: &[f64]| a.iter().zip(&exact).map(|(a, b)| a * b).sum::<f64>();
        let lean = dot(&found) / dot(&exact) - 1.0;
        println!("lean {lean:e}");
        assert!(lean.abs() < 4e-8, "{lean:e}");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_ends_of_the_range_come_out_as_in_f32() {
        let [m, k, n] = [40, 64, 32];
        let (mut x, mut weights) = (positive([m, k], |_, _| 1.0), positive([k, n], |_, _| 0.5));
        let ends = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN, 0.0, 1.0];
        for (at, end) in ends.into_iter().enumerate() {
            (x[at * k + 3], weights[3 * n + at]) = (end, end);
        }
        let [found, exact] =
            both_products(Tensor::new(&[m, k], &x), Tensor::new(&[k, n], &weights));
        for (at, (a, b)) in found.iter().zip(&exact).enumerate() {
            // A sum within rounding of the greatest number may fall on either side of it.
            let is_borderline = b.abs() == f64::from(f32::MAX);
            let agree = a == b || (a / b - 1.0).abs() < 4e-6 || a.is_nan() && b.is_nan();
            assert!(agree || is_borderline, "row {}, column {}: {a}, not {b}", at / n, at % n);
        }
    }
}
