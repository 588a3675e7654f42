//! What a run does with an index out of range, on whichever target.

use hardwire_compiler::ir::{Combine, Loop};
use hardwire_compiler::{
    DType, Graph, Instance, Options, Result, Tensor, TensorType, Value, compile, evaluate,
};

use crate::support::{floats, input};

/// A way to index a `[5, 2]` table with four indices, and the least index that it takes.
type Lookup = (fn(&mut Graph, Value, Value) -> Result<Value>, i64);

pub const LOOKUPS: [Lookup; 6] = [
    (|graph, table, at| graph.gather(table, at, 0), -5),
    (|graph, table, at| graph.embedding(table, at), 0),
    (
        |graph, table, at| {
            graph.reshape(at, &[2, 2]).and_then(|at| graph.gather_elements(table, at, 0))
        },
        -5,
    ),
    (
        |graph, table, at| graph.reshape(at, &[4, 1]).and_then(|at| graph.gather_nd(table, at, 0)),
        -5,
    ),
    (
        |graph, table, at| {
            let (at, updates) = (graph.reshape(at, &[4, 1])?, graph.narrow(table, 0, 1..5)?);
            graph.scatter_nd(table, at, updates, Some(Combine::Add))
        },
        -5,
    ),
    (
        |graph, table, at| {
            let (at, updates) = (graph.reshape(at, &[2, 2])?, graph.narrow(table, 0, 0..2)?);
            graph.scatter_elements(table, at, updates, 0, None)
        },
        -5,
    ),
];

fn lookup_by((index, _): &Lookup, dtype: DType) -> (Graph, Tensor) {
    let mut graph = Graph::new();
    let table = input(&mut graph, "table", &[5, 2]);
    let at = graph.input("at", TensorType::new(dtype, [4])).unwrap();
    graph.set_name("words");
    let y = index(&mut graph, table, at).unwrap();
    graph.output("y", y);
    (graph, Tensor::from_scalars(DType::F32, &[5, 2], 10..20))
}

pub fn lookup(way: &Lookup) -> (Graph, Tensor) {
    lookup_by(way, DType::I64)
}

pub fn assert_all(options: &Options) {
    each_lookup_names_its_first_offender(options);
    a_failed_run_keeps_the_state(options).unwrap();
    a_loop_and_a_requirement_fail_only_when_they_are_reached(options).unwrap();
}

fn each_lookup_names_its_first_offender(options: &Options) {
    let types = [DType::I64, DType::I32, DType::I8];
    let cases = LOOKUPS.iter().zip(types.into_iter().cycle()).chain([(&LOOKUPS[0], DType::U64)]);
    for (way, dtype) in cases {
        let (graph, table) = lookup_by(way, dtype);
        let compiled = compile(&graph, options).unwrap();
        let mut instance = Instance::new(&compiled).unwrap();
        let least = if dtype.is_signed() { way.1 } else { 0 };
        let inputs = |at: [i64; 4]| [table.clone(), Tensor::from_scalars(dtype, &[4], at)];
        for (at, offender) in [([0, 5, 9, 7], 5), ([1, 2, 3, least - 1], least - 1)] {
            let offender = if dtype == DType::U64 && offender < 0 { i64::MAX } else { offender };
            let expected = format!("words: an index must be from {least} to 4, but is {offender}");
            assert_eq!(instance.run(&inputs(at)).unwrap_err().message(), expected);
            assert_eq!(evaluate(&graph, &inputs(at)).unwrap_err().message(), expected);
            let valid = inputs([least, 4, 2, 1]);
            assert_eq!(instance.run(&valid).unwrap(), evaluate(&graph, &valid).unwrap());
        }
    }
}

/// The product could write the state itself, and does not depend on the index.
fn a_failed_run_keeps_the_state(options: &Options) -> Result<()> {
    let mut graph = Graph::new();
    let (x, at) =
        (input(&mut graph, "x", &[1, 2]), graph.input("at", TensorType::new(DType::I64, []))?);
    let last = graph.state("last", floats(&[1, 2], &[7.0, 8.0]))?;
    let weights = graph.constant(floats(&[2, 2], &[1.0, 0.0, 0.0, 2.0]));
    let product = graph.matmul(x, weights)?;
    graph.set_state(last, product)?;
    let picked = graph.gather(last, at, 1)?;
    graph.output("picked", picked);
    let compiled = compile(&graph, options)?;
    let mut instance = Instance::new(&compiled)?;
    let mut run =
        |x: f32, at: i64| instance.run(&[floats(&[1, 2], &[x, x]), Tensor::new(&[], &[at])]);
    assert!(run(1.0, 2).is_err());
    assert_eq!(run(3.0, 1)?, [floats(&[1], &[8.0])]);
    assert!(run(5.0, -3).is_err());
    assert_eq!(run(0.0, 1)?, [floats(&[1], &[6.0])]);
    Ok(())
}

/// Follows `next` from 0 for some steps. Nothing reads the loop, which runs for its requirement.
fn a_loop_and_a_requirement_fail_only_when_they_are_reached(options: &Options) -> Result<()> {
    let (count, links) = (TensorType::new(DType::I64, []), TensorType::new(DType::I64, [3]));
    let mut body = Graph::new();
    body.input("iteration", count.clone())?;
    let condition = body.input("condition", TensorType::new(DType::Bool, []))?;
    let (at, next) = (body.input("at", count.clone())?, body.input("next", links.clone())?);
    body.set_name("walk");
    let moved = body.gather(next, at, 0)?;
    let goes_on = body.less(at, moved)?;
    body.require(goes_on, "a link must lead forward")?;
    body.output("condition", condition);
    body.output("at", moved);
    let mut graph = Graph::new();
    let (trips, next) = (graph.input("trips", count)?, graph.input("next", links)?);
    let (always, start) = (graph.scalar(DType::Bool, true), graph.scalar(DType::I64, 0));
    graph.repeat(Loop { body, carried: 1, capacity: 3 }, &[trips, always, start, next])?;
    graph.output("trips", trips);
    let compiled = compile(&graph, options)?;
    let mut instance = Instance::new(&compiled)?;
    let mut run = |trips: i64, next: [i64; 3]| {
        instance.run(&[Tensor::new(&[], &[trips]), Tensor::new(&[3], &next)])
    };
    assert_eq!(
        run(9, [2, 0, 6]).unwrap_err().message(),
        "walk: an index must be from -3 to 2, but is 6"
    );
    assert!(run(2, [2, 0, 6]).is_ok());
    assert_eq!(run(2, [1, 0, 6]).unwrap_err().message(), "walk: a link must lead forward");
    assert!(run(1, [1, 0, 6]).is_ok());
    Ok(())
}
