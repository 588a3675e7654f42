//! Activations, gates and concats, which must need no step of their own.

use hardwire_compiler::ir::{BinaryOp, Op, UnaryOp};
use hardwire_compiler::{DType, Graph, Isa, Result, Tensor, Value};

use crate::elementwise::check_each_element;
use crate::support::Source::{Constant, Dense};
use crate::support::{Case, kernels, options, window};

type Spelling = fn(&mut Graph, Value) -> Result<Value>;

fn with(g: &mut Graph, op: BinaryOp, x: Value, number: f64) -> Result<Value> {
    let number = g.scalar_like(x, number);
    g.binary(op, x, number)
}

const SPELLINGS: &[Spelling] = &[
    Graph::silu,
    Graph::hard_swish,
    Graph::mish,
    // A PReLU.
    |g, x| {
        let columns = g.shape(x)[1];
        let slopes = (0..columns).map(|column| (column % 23) as f64 / 8.0 - 1.125);
        let slopes = g.constant(Tensor::from_scalars(DType::F32, &[columns], slopes));
        g.leaky_relu(x, slopes)
    },
    |g, x| g.hard_sigmoid(x, 0.2, 0.5),
    |g, x| g.elu(x, 1.5),
    |g, x| g.unary(UnaryOp::Sigmoid, x),
    |g, x| g.unary(UnaryOp::Tanh, x),
    |g, x| g.unary(UnaryOp::Gelu, x),
    |g, x| g.unary(UnaryOp::GeluTanh, x),
    |g, x| {
        let slope = g.scalar_like(x, 0.1);
        g.leaky_relu(x, slope)
    },
    |g, x| with(g, BinaryOp::Mul, x, 0.2).and_then(|scaled| g.binary(BinaryOp::Max, x, scaled)),
    // PaddlePaddle's hard swish, and then a learned scale and shift.
    |g, x| {
        let gate = with(g, BinaryOp::Add, x, 3.0).and_then(|sum| g.clamp(sum, 0, 6))?;
        let y = g.mul(x, gate).and_then(|y| with(g, BinaryOp::Div, y, 6.0))?;
        g.affine(y, -0.7, 0.3)
    },
    // CLIP's quick GELU.
    |g, x| {
        let gate = with(g, BinaryOp::Mul, x, 1.702).and_then(|x| g.unary(UnaryOp::Sigmoid, x))?;
        g.mul(gate, x)
    },
];

#[test]
fn each_spelling_takes_one_pass_and_keeps_its_error() {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -1e30, 200.0, -200.0, 0.0];
    let values = (-1000..1000).map(|step| f64::from(step) * 0.0201).chain(special);
    let x = Tensor::from_scalars(DType::F32, &[8, 251], values);
    for (index, spelling) in SPELLINGS.iter().enumerate() {
        let mut case = Case::default();
        let x = case.input(x.clone());
        let y = spelling(&mut case.graph, x).unwrap();
        case.output(y);
        assert_eq!(kernels(&case), ["avx2::affine"], "spelling {index}");
        for (fast_math, error) in [(false, 1e-6), (true, 3e-4)] {
            check_each_element(&case, fast_math, |_, value| error * value.abs().max(1.0));
        }
    }
}

#[test]
fn an_activation_may_be_followed_by_anything() {
    for (index, spelling) in SPELLINGS.iter().enumerate() {
        let mut case = Case::default();
        let (a, b) = (case.floats(&[5, 9], Dense), case.floats(&[9, 37], Constant));
        let x = case.graph.matmul(a, b).unwrap();
        let y = spelling(&mut case.graph, x).unwrap();
        // Every other one needs the value from before the activation.
        let other = if index % 2 == 0 { x } else { case.floats(&[5, 37], Dense) };
        case.apply(Op::Binary(BinaryOp::Sub), &[y, other]);
        case.check();
    }
}

#[test]
fn each_kind_of_layer_gives_a_channel_its_own_slope() {
    for (size, groups, outputs) in [(3, 1, 75), (1, 1, 75), (3, 2, 18), (3, 38, 38), (2, 38, 38)] {
        let mut case = Case::default();
        let x = case.floats(&[1, 9, 16, 38], Dense);
        let weights = case.floats(&[outputs, size, size, 38 / groups], Constant);
        let conv = Op::Conv { window: vec![window([size, 1, 1, size / 2, size / 2]); 2], groups };
        let (y, slopes) = (case.graph.push(conv, &[x, weights]), case.floats(&[outputs], Constant));
        let y = case.graph.leaky_relu(y.unwrap(), slopes).unwrap();
        case.output(y);
        assert_eq!(kernels(&case).len(), 1);
        case.check();
    }
}

#[test]
fn sines_and_cosines_keep_their_error_at_any_angle() {
    let special = [f64::NAN, f64::INFINITY, 1e30, -8192.0, 8193.0, 1e-20, 0.0];
    let zeros = (-5215..5216).step_by(7).map(|turn| f64::from(turn) * std::f64::consts::FRAC_PI_2);
    let angles =
        Vec::from_iter((-999..999).map(|at| f64::from(at) / 97.0).chain(zeros).chain(special));
    let mut case = Case::default();
    let x = case.input(Tensor::from_scalars(DType::F32, &[angles.len()], angles.iter().copied()));
    [UnaryOp::Sin, UnaryOp::Cos].into_iter().for_each(|op| case.apply(Op::Unary(op), &[x]));
    check_each_element(&case, false, |_, value| 5e-7 * value.abs());
    assert_eq!(case.run(&options(Isa::host(), 1))[1].to_f64s().last(), Some(&1.0));
}

#[test]
fn rounding_by_a_large_addend_is_not_simplified_away() {
    let mut case = Case::default();
    let x = case.input(Tensor::new(&[8], &[0.25f32, 0.75, 1.25, -2.6, 3.1, 9.9, 100.4, -0.1]));
    let shifted = with(&mut case.graph, BinaryOp::Add, x, 12_582_912.0).unwrap();
    let rounded = with(&mut case.graph, BinaryOp::Sub, shifted, 12_582_912.0).unwrap();
    case.output(rounded);
    let found = case.run(&options(Isa::host(), 1)).remove(0);
    assert_eq!(found.to_f64s(), [0.0, 1.0, 1.0, -3.0, 3.0, 10.0, 100.0, 0.0]);
}

#[test]
fn gates_and_batch_norms_need_no_interpreter() {
    for (factors, source) in [([2, 1, 1, 19], Dense), ([1, 1, 1, 19], Constant)] {
        let mut case = Case::default();
        let (x, factors) = (case.floats(&[2, 5, 3, 19], Dense), case.floats(&factors, source));
        let y = case.graph.mul(factors, x).unwrap();
        case.finish(y, 1);
        assert_eq!(kernels(&case), ["avx2::affine"]);
        case.check();
    }
}

#[test]
fn products_write_their_part_of_a_concat() {
    for epilogue in [Graph::relu, Graph::silu, Graph::hard_swish] {
        let mut case = Case::default();
        let x = case.floats(&[13, 9], Dense);
        let parts = [21, 2, 70].map(|columns| {
            let weights = case.floats(&[9, columns], Constant);
            let residual = case.floats(&[13, columns], Dense);
            let product = case.graph.matmul(x, weights).unwrap();
            let sum = case.graph.add(product, residual).unwrap();
            epilogue(&mut case.graph, sum).unwrap()
        });
        let joined = case.graph.push(Op::Concat(1), &parts).unwrap();
        case.apply(Op::Softmax { log: true }, &[joined]);
        assert_eq!(
            kernels(&case),
            ["avx2::product", "avx2::product", "avx2::product", "avx2::softmax"]
        );
        case.check();
    }
}
