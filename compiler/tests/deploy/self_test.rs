//! A sound model passes its self-test at every precision, and one with a faulty kernel fails.

use hardwire_compiler::ir::{BinaryOp, Grid, Loop, Op, ReduceOp, UnaryOp};
use hardwire_compiler::quantise::{Method, calibrate};
use hardwire_compiler::{DType, Graph, Isa, Precision, Result, Tensor, TensorType, Value};
use hardwire_program::self_test::checksum;
use serde_json::json;

use crate::opened::Opened;
use crate::support::{Case, Source, options, window};
use crate::{file, instance};

const PRECISIONS: [Precision; 6] = {
    use Precision::*;
    [F32, F16, BF16, I8, Fp8, I4Weights]
};

/// `HARDWIRE_SEEDS=200` searches further.
fn seeds() -> std::ops::Range<usize> {
    0..std::env::var("HARDWIRE_SEEDS").map_or(1, |count| count.parse().unwrap())
}

/// What a broken kernel does to the second layer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    DroppedTail,
    WrongLane,
    MissingBias,
    WrongZero,
}

/// Makes the outputs from the scores, which are `[pixels, 10]`.
type Head = fn(&mut Graph, Value) -> Result<()>;

const HEADS: [(&str, Head); 8] = [
    ("scores", |graph, x| output(graph, |graph| graph.softmax(x, 1))),
    ("labels", |graph, x| output(graph, |graph| graph.reduce(ReduceOp::ArgMax, x, &[1], false))),
    ("class", |graph, x| {
        let means = graph.reduce(ReduceOp::Mean, x, &[0], false)?;
        output(graph, |graph| graph.reduce(ReduceOp::ArgMax, means, &[0], false))
    }),
    ("ranked", |graph, x| {
        let all = graph.reshape_inferring(x, &[-1])?;
        let (best, places) = graph.top_k(all, 0, 40, true)?;
        let table = (0..graph.ty(all).elements()).map(|at| (at * 37 % 101) as f64);
        let table = graph.constant(Tensor::from_scalars(DType::F32, graph.shape(all), table));
        graph.output("best", best);
        graph.output("places", places);
        output(graph, |graph| graph.gather(table, places, 0))
    }),
    ("flags", |graph, x| {
        let lit = graph.binary_scalar(BinaryOp::Lt, x, 0.1)?;
        let [a, b] = [0, 1].map(|column| graph.index(lit, 1, column).unwrap());
        output(graph, |graph| graph.binary(BinaryOp::Xor, a, b))?;
        let ones = graph.cast(lit, DType::I32)?;
        output(graph, |graph| graph.reduce(ReduceOp::Sum, ones, &[0], false))
    }),
    ("codes", |graph, x| {
        let grid = Grid { dtype: DType::U8, scale: 0.01, zero: 128 };
        output(graph, |graph| graph.push(Op::Quantise(grid), &[x]))
    }),
    ("branch", |graph, x| {
        let (tie, first) = (tie(graph, x)?, graph.index(x, 0, 0)?);
        let [then, otherwise] = [UnaryOp::Exp, UnaryOp::Neg].map(|op| {
            let mut body = Graph::new();
            let x = body.input("x", graph.ty(first).clone()).unwrap();
            output(&mut body, |body| body.unary(op, x)).map(|()| body).unwrap()
        });
        output(graph, |graph| Ok(graph.branch(tie, &[first], then, otherwise)?[0]))
    }),
    ("loop", |graph, x| {
        let (tie, first, mut body) = (tie(graph, x)?, graph.index(x, 0, 0)?, Graph::new());
        let iteration = body.input("iteration", TensorType::new(DType::I64, []))?;
        body.input("going", graph.ty(tie).clone())?;
        let row = body.input("row", graph.ty(first).clone())?;
        let again = body.input("again", graph.ty(tie).clone())?;
        let is_first = body.binary_scalar(BinaryOp::Lt, iteration, 1)?;
        output(&mut body, |body| body.binary(BinaryOp::Or, is_first, again))?;
        output(&mut body, |body| body.unary(UnaryOp::Tanh, row))?;
        let (trips, going) = (graph.scalar(DType::I64, 4), graph.scalar(DType::Bool, true));
        let repeat = Loop { body, carried: 0, capacity: 4 };
        let results = graph.repeat(repeat, &[trips, going, first, tie])?;
        graph.stacked_output("rows", results[0], results[1]);
        Ok(())
    }),
];

fn output(graph: &mut Graph, make: impl FnOnce(&mut Graph) -> Result<Value>) -> Result<()> {
    make(graph).map(|value| graph.output(format!("y{}", graph.outputs().len()), value))
}

/// Compares two sums of the same scores, which only rounding tells apart.
fn tie(graph: &mut Graph, x: Value) -> Result<Value> {
    let [by_rows, by_columns] = [0, 1].map(|axis| {
        let sums = graph.reduce(ReduceOp::Sum, x, &[axis], false)?;
        graph.reduce(ReduceOp::Sum, sums, &[0], false)
    });
    graph.binary(BinaryOp::Lt, by_rows?, by_columns?)
}

/// The saved plan of two layers and a head, with its self-test.
fn plan(seed: usize, head: Head, precision: Precision, fault: Option<Fault>) -> Opened {
    const HIDDEN: usize = 12;
    let mut case = Case::default();
    case.random(DType::F32, &[seed]);
    let x = case.floats(&[1, 8, 8, 2], Source::Dense);
    let filters = case.floats(&[HIDDEN, 3, 3, 2], Source::Constant);
    let mut weights = case.random(DType::F32, &[10, HIDDEN]).to_f64s();
    let mut bias = case.random(DType::F32, &[10]).to_f64s();
    for (lane, row) in weights.chunks_mut(HIDDEN).enumerate() {
        match fault {
            Some(Fault::DroppedTail) => row[HIDDEN - 1] = 0.0,
            Some(Fault::WrongLane) if lane == 0 => row.reverse(),
            Some(Fault::MissingBias) => bias[lane] = 0.0,
            // Eight codes of 255, over activations that reach about 4.
            Some(Fault::WrongZero) => bias[lane] += row.iter().sum::<f64>() / 8.0,
            _ => {}
        }
    }
    let graph = &mut case.graph;
    let [weights, bias] = [(weights, &[10, HIDDEN][..]), (bias, &[10])].map(|(values, shape)| {
        graph.constant(Tensor::from_scalars(DType::F32, shape, values.iter().map(|x| x / 4.0)))
    });
    let conv = Op::Conv { window: vec![window([3, 1, 1, 1, 1]); 2], groups: 1 };
    let x = graph.push(conv, &[x, filters]).and_then(|x| graph.relu(x)).unwrap();
    let x = graph.reshape(x, &[64, HIDDEN]).and_then(|x| graph.linear(x, weights, Some(bias)));
    head(graph, x.unwrap()).unwrap();

    let mut options = options([Isa::named("portable"), Isa::host()][seed % 2], 1);
    (options.self_test, options.precision) = (true, precision);
    options.fast_math = precision == Precision::F32 && seed % 4 < 2;
    if matches!(precision, Precision::I8 | Precision::Fp8) {
        options.ranges = Some(calibrate(graph, &[case.inputs], Method::MinMax).unwrap());
    }
    Opened::of(graph, &options)
}

/// Whether a model passes the self-test of its twin, as if its own kernels had gone wrong.
fn passes_as(mut faulty: Opened, sound: &Opened) -> bool {
    let (test, answers) = (&mut faulty.program["self_test"][0], &sound.program["self_test"][0]);
    let moved = |at: usize| faulty.weights.len() as u64 + answers["bounds"][at].as_u64().unwrap();
    (test["bounds"], test["elements"]) = (json!([0, 1].map(moved)), answers["elements"].clone());
    faulty.weights.extend_from_slice(&sound.weights);
    test["checksum"] = checksum(&faulty.weights).into();
    instance(&faulty.file()).self_test().is_ok()
}

#[test]
fn a_sound_model_passes_whatever_its_outputs() {
    for round in seeds() {
        for (at, (name, head)) in HEADS.into_iter().enumerate() {
            for (step, precision) in PRECISIONS.into_iter().enumerate() {
                let seed = 48 * round + at + step;
                let verdict = instance(&plan(seed, head, precision, None).file()).self_test();
                assert_eq!(verdict, Ok(()), "{name} in {precision}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_faulty_kernel_fails() {
    use Fault::*;
    let mut missed = Vec::new();
    for (at, (name, head)) in HEADS[..5].iter().enumerate() {
        for (step, precision) in PRECISIONS[..4].iter().copied().enumerate() {
            let seed = at + step;
            let sound = plan(seed, *head, precision, None);
            assert!(passes_as(sound.clone(), &sound));
            for fault in [DroppedTail, WrongLane, MissingBias, WrongZero] {
                if passes_as(plan(seed, *head, precision, Some(fault)), &sound) {
                    missed.push(format!("{fault:?} in {name}, {precision}, seed {seed}"));
                }
            }
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn an_index_with_one_place_to_point_at_is_seeded_as_zero() {
    let (mut case, mut options) = (Case::default(), options(Isa::named("portable"), 1));
    let (table, index) =
        (case.floats(&[1, 4], Source::Dense), case.input(Tensor::new(&[1], &[0i64])));
    output(&mut case.graph, |graph| graph.gather(table, index, 0)).unwrap();
    options.self_test = true;
    assert_eq!(instance(&file(&case.graph, &options)).self_test(), Ok(()));
}
