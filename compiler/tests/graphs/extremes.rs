//! Indices out of range, NaN, infinity and exact answers, on a processor.

use hardwire_compiler::ir::{BinaryOp, Loop, ReduceOp};
use hardwire_compiler::{
    DType, Graph, Instance, Isa, Options, Result, Target, Tensor, TensorType, Value, compile,
    evaluate,
};

use crate::support::{assert_gives, input};
use crate::{checks, specials};

fn each_way() -> impl Iterator<Item = Options> {
    let ways = [
        (true, Options::default().target),
        (false, Options::default().target),
        (true, Target::Cpu(Isa::named("portable"))),
    ];
    ways.into_iter().map(|(optimise, target)| {
        let mut options = Options::default();
        (options.optimise, options.target) = (optimise, target);
        options
    })
}

#[test]
fn an_index_out_of_range_fails_the_run_and_keeps_the_state() {
    each_way().for_each(|options| checks::assert_all(&options));
}

#[test]
fn caches_are_written_in_place_and_read_to_their_length() {
    each_way().for_each(|options| crate::caches::assert_all(&options));
}

#[test]
fn a_known_index_out_of_range_is_refused_at_once() {
    let mut graph = Graph::new();
    let (table, at) = (input(&mut graph, "table", &[5]), graph.scalar(DType::I64, 5));
    let error = graph.gather(table, at, 0).unwrap_err();
    assert_eq!(error.message(), "an index must be from -5 to 4, but is 5");
}

#[test]
fn only_an_index_that_cannot_be_bounded_is_checked() {
    type Index = fn(&mut Graph, Value, Value) -> Result<Value>;
    let cases: [(Index, bool); 13] = [
        (|graph, _, at| graph.clamp(at, 0, 4), false),
        (|graph, _, at| graph.clamp(at, 0, 5), true),
        (|graph, _, at| graph.binary_scalar(BinaryOp::Min, at, 4), true),
        (|graph, _, at| graph.binary_scalar(BinaryOp::And, at, 3), false),
        (|graph, _, at| graph.binary_scalar(BinaryOp::Rem, at, 5), true),
        (|graph, _, at| floored_remainder(graph, at, 5), false),
        (|graph, _, at| floored_remainder(graph, at, 6), true),
        (|graph, x, _| graph.reduce(ReduceOp::ArgMax, x, &[0], false), false),
        (|graph, x, _| Ok(graph.top_k(x, 0, 2, true)?.1), false),
        (|graph, x, _| graph.clamp(x, 0, 4.5).and_then(|x| graph.cast(x, DType::I32)), false),
        // NaN becomes 0, and so then -1.
        (
            |graph, x, _| {
                graph
                    .clamp(x, 1, 4)
                    .and_then(|x| graph.cast(x, DType::I32))
                    .and_then(|at| graph.binary_scalar(BinaryOp::Sub, at, 1))
            },
            true,
        ),
        // The sum wraps round before it is halved.
        (
            |graph, _, at| {
                let at = graph.clamp(at, 126, 127).and_then(|at| graph.cast(at, DType::I8))?;
                graph.add(at, at).and_then(|sum| graph.binary_scalar(BinaryOp::Div, sum, 64))
            },
            true,
        ),
        (
            |graph, _, at| {
                graph
                    .binary_scalar(BinaryOp::Lt, at, 0)
                    .and_then(|flag| graph.cast(flag, DType::U8))
            },
            false,
        ),
    ];
    for (case, (index, can_fail)) in cases.into_iter().enumerate() {
        let mut graph = Graph::new();
        let table = input(&mut graph, "table", &[5]);
        let at = graph.input("at", TensorType::new(DType::I64, [2])).unwrap();
        let at = index(&mut graph, table, at).unwrap();
        let y = graph.embedding(table, at).unwrap();
        graph.output("y", y);
        for options in each_way() {
            assert_eq!(
                compile(&graph, &options).unwrap().plans[0].failures.len(),
                usize::from(can_fail),
                "case {case}"
            );
        }
    }
}

fn floored_remainder(graph: &mut Graph, x: Value, by: i64) -> Result<Value> {
    let rest = graph.binary_scalar(BinaryOp::Rem, x, by)?;
    let (is_negative, raised) = (
        graph.binary_scalar(BinaryOp::Lt, rest, 0)?,
        graph.binary_scalar(BinaryOp::Add, rest, by)?,
    );
    graph.select(is_negative, raised, rest)
}

#[test]
fn a_loops_counter_is_bounded_by_its_trips() -> Result<()> {
    for (trips, can_fail) in [(5, false), (6, true)] {
        let mut body = Graph::new();
        let iteration = body.input("iteration", TensorType::new(DType::I64, []))?;
        let condition = body.input("condition", TensorType::new(DType::Bool, []))?;
        let table = input(&mut body, "table", &[5]);
        let row = body.gather(table, iteration, 0)?;
        body.output("condition", condition);
        body.output("row", row);
        let mut graph = Graph::new();
        let operands = [
            graph.scalar(DType::I64, trips),
            graph.scalar(DType::Bool, true),
            input(&mut graph, "table", &[5]),
        ];
        let rows = graph.repeat(Loop { body, carried: 0, capacity: 8 }, &operands)?[0];
        graph.output("rows", rows);
        assert_eq!(
            compile(&graph, &Options::default())?.plans[0].failures.len(),
            usize::from(can_fail)
        );
    }
    Ok(())
}

#[test]
fn rewrites_keep_nan_infinity_and_rounding() {
    each_way().for_each(|options| specials::assert_known_answers(&options));
}

#[test]
fn fused_attention_hides_and_spreads_a_nan_as_its_parts_do() {
    for (graph, inputs) in specials::masked_attentions() {
        assert!(graph.optimised().unwrap().to_string().contains("attention("), "{graph}");
        let expected = evaluate(&graph, &inputs).unwrap();
        let values = expected[0].to_f64s();
        assert!(values.iter().any(|x| x.is_nan()) && values.iter().any(|x| x.is_finite()));
        assert_gives(&graph, &inputs, &expected, 1);
    }
}

#[test]
fn changing_a_compiled_model_changes_nothing_that_runs() {
    let (mut graph, input) = checks::lookup(&checks::LOOKUPS[0]);
    let inputs = [input, Tensor::new(&[4], &[0i64, 4, 2, 1])];
    let table = graph.constant(Tensor::new(&[2], &[1.0f32, 2.0]));
    graph.output("table", table);
    let changes: [fn(&mut hardwire_compiler::Compiled); 5] = [
        |compiled| compiled.weights.clear(),
        |compiled| compiled.weights = vec![0; compiled.weights.len()].into(),
        |compiled| compiled.plans[0].arena_bytes = 8,
        |compiled| compiled.plans[0].outputs.block.end += 1 << 20,
        |compiled| compiled.plans[0].failures.clear(),
    ];
    for change in changes {
        let mut compiled = compile(&graph, &Options::default()).unwrap();
        change(&mut compiled);
        assert_eq!(Instance::new(&compiled).unwrap().run(&inputs), evaluate(&graph, &inputs));
    }
}
