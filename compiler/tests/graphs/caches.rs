//! Caches that are written in place and read to a length, on whichever target.

use hardwire_compiler::ir::BinaryOp;
use hardwire_compiler::{
    AttentionOptions, DType, Graph, Instance, Options, Precision, Result, Tensor, TensorType,
    Value, compile, evaluate,
};

use crate::support::{Random, agree, floats, input};

const CAPACITY: usize = 41;
/// The heads of the queries, those of the cache, and the features of each.
const HEADS: [usize; 3] = [4, 2, 16];

pub fn assert_all(options: &Options) {
    for (chunk, heads_first, behind) in [(1, true, None), (12, false, None), (12, true, Some(5))] {
        chunks_give_what_the_whole_sequence_gives(options, chunk, heads_first, behind).unwrap();
    }
    a_target_that_is_read_later_keeps_its_rows(options).unwrap();
    a_late_failure_leaves_the_cache(options).unwrap();
    a_ring_wraps_around(options).unwrap();
}

fn number(value: usize) -> Tensor {
    Tensor::new(&[], &[value as i64])
}

fn index(graph: &mut Graph, name: &str) -> Result<Value> {
    graph.input(name, TensorType::new(DType::I64, []))
}

/// Takes `count` real rows of a chunk. Its caches start full of NaN.
fn decoder(chunk: usize, heads_first: bool, behind: Option<usize>) -> Result<Graph> {
    let (mut graph, [heads, shared, width]) = (Graph::new(), HEADS);
    let q = input(&mut graph, "q", &[1, chunk, heads, width]);
    let new = ["k", "v"].map(|name| input(&mut graph, name, &[1, chunk, shared, width]));
    let (count, start) = (index(&mut graph, "count")?, graph.state("position", number(0))?);
    let (axis, mut shape) = (if heads_first { 2 } else { 1 }, [1, shared, shared, width]);
    shape[axis as usize] = CAPACITY;
    let mut held = Vec::new();
    for (name, rows) in ["keys", "values"].into_iter().zip(new) {
        let cache = graph.state(name, Tensor::splat(DType::F32, &shape, f64::NAN))?;
        let by_position = graph.swap_axes(cache, 1, axis)?;
        held.push(graph.write(by_position, rows, 1, start, Some(count))?);
        let next = graph.swap_axes(held[held.len() - 1], 1, axis)?;
        graph.set_state(cache, next)?;
    }
    let end = graph.add(start, count)?;
    graph.set_state(start, end)?;
    let (length, offset) = (Some(end), Some(start));
    let options = AttentionOptions { causal: true, length, offset, behind, ..Default::default() };
    let y = graph.attention(q, held[0], held[1], options)?;
    graph.output("y", y);
    Ok(graph)
}

/// The same for all positions at once, with a mask and repeated heads.
fn whole(operands: &[Tensor; 3], behind: Option<usize>) -> Result<Tensor> {
    let mut graph = Graph::new();
    let [q, k, v] = operands.each_ref().map(|x| graph.constant(x.clone()));
    let [k, v] = [k, v].map(|x| graph.repeat_each(x, 2, HEADS[0] / HEADS[1]));
    let pairs =
        (0..CAPACITY).flat_map(|query| (0..CAPACITY).map(move |key| query.checked_sub(key)));
    let sees = pairs.map(|back| i64::from(back.is_some_and(|back| back <= behind.unwrap_or(back))));
    let mask = Some(graph.constant(Tensor::from_scalars(DType::Bool, &[CAPACITY; 2], sees)));
    let y = graph.attention(q, k?, v?, AttentionOptions { mask, ..Default::default() })?;
    graph.output("y", y);
    Ok(evaluate(&graph, &[])?.remove(0))
}

fn chunks_give_what_the_whole_sequence_gives(
    options: &Options,
    chunk: usize,
    heads_first: bool,
    behind: Option<usize>,
) -> Result<()> {
    let (mut random, [heads, shared, width]) = (Random(7), HEADS);
    let all = [heads, shared, shared].map(|heads| random.tensor(&[1, CAPACITY, heads, width], 1.0));
    let expected = whole(&all, behind)?;
    let compiled = compile(&decoder(chunk, heads_first, behind)?, options)?;
    let (plan, is_half) = (&compiled.plans[0], options.precision == Precision::F16);
    for step in plan.steps.iter().filter(|step| step.output.shape.contains(&CAPACITY)) {
        assert_eq!(step.operation, "write");
    }
    assert_eq!(plan.states.ports[1].ty.dtype, if is_half { DType::F16 } else { DType::F32 });

    let inputs = |start: usize, count: usize| {
        let padded = |x: &Tensor| {
            let rows = x.narrowed(1, start..CAPACITY.min(start + count)).to_f64s();
            let (shape, padding) = ([1, chunk, x.shape()[2], width], std::iter::repeat(f64::NAN));
            let values = rows.into_iter().chain(padding).take(shape.iter().product());
            Tensor::from_scalars(DType::F32, &shape, values)
        };
        Vec::from_iter(all.iter().map(padded).chain([number(count)]))
    };
    let (mut model, mut start) = (Instance::new(&compiled)?, 0);
    while start < CAPACITY {
        if start + chunk > CAPACITY {
            let error = model.run(&inputs(start, chunk)).unwrap_err().to_string();
            assert!(error.contains(&format!("to {CAPACITY}, but is {}", start + chunk)), "{error}");
        }
        let count = random.between(chunk.div_ceil(2), chunk).min(CAPACITY - start);
        let found = model.run(&inputs(start, count))?[0].narrowed(1, 0..count);
        let wanted = expected.narrowed(1, start..start + count);
        assert!(agree(&[found], &[wanted], if is_half { 5e-3 } else { 1e-5 }), "from {start}");
        start += count;
    }
    assert!(model.run(&inputs(start, 1)).is_err());
    Ok(())
}

fn a_target_that_is_read_later_keeps_its_rows(options: &Options) -> Result<()> {
    let mut graph = Graph::new();
    let (x, at) =
        (input(&mut graph, "x", &[2, 3]), graph.input("at", TensorType::new(DType::I32, [2]))?);
    let (state, doubled) = (graph.state("s", floats(&[2, 3], &[0.0; 6]))?, graph.add(x, x)?);
    let (column, flipped) = (graph.narrow(x, 1, 0..1)?, graph.flip(doubled, 1)?);
    for target in [x, doubled, state] {
        let written = graph.write(target, column, 1, at, None)?;
        graph.output(format!("y{}", target.index()), written);
    }
    graph.output("flipped", flipped);
    let inputs = [floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Tensor::new(&[2], &[2i32, 1])];
    let expected = [
        [1.0, 2.0, 1.0, 4.0, 4.0, 6.0],
        [2.0, 4.0, 1.0, 8.0, 4.0, 12.0],
        [0.0, 0.0, 1.0, 0.0, 4.0, 0.0],
        [6.0, 4.0, 2.0, 12.0, 10.0, 8.0],
    ];
    let expected = expected.map(|values| floats(&[2, 3], &values));
    assert_eq!(evaluate(&graph, &inputs)?, expected);
    let compiled = compile(&graph, options)?;
    let mut model = Instance::new(&compiled)?;
    model.run(&[inputs[0].clone(), Tensor::new(&[2], &[0i32, 0])])?;
    assert_eq!(model.run(&inputs)?, expected);
    Ok(())
}

/// The requirement comes after the write, and either depends on it or does not.
fn a_late_failure_leaves_the_cache(options: &Options) -> Result<()> {
    for depends in [false, true] {
        let mut graph = Graph::new();
        let (row, at) = (input(&mut graph, "row", &[1]), index(&mut graph, "at")?);
        let cache = graph.state("cache", floats(&[3], &[1.0; 3]))?;
        let written = graph.write(cache, row, 0, at, None)?;
        graph.set_state(cache, written)?;
        let is_small = graph.binary_scalar(BinaryOp::Lt, if depends { written } else { row }, 9)?;
        graph.require(is_small, "too large")?;
        graph.output("y", written);
        let compiled = compile(&graph, options)?;
        assert_eq!(compiled.warnings.iter().any(|it| it.contains("copies a whole state")), depends);
        let mut model = Instance::new(&compiled)?;
        assert!(model.run(&[floats(&[1], &[10.0]), number(0)]).is_err());
        let found = model.run(&[floats(&[1], &[2.0]), number(2)])?;
        assert_eq!(found, [floats(&[3], &[1.0, 1.0, 2.0])]);
    }
    Ok(())
}

fn a_ring_wraps_around(options: &Options) -> Result<()> {
    let mut graph = Graph::new();
    let (rows, at) = (input(&mut graph, "rows", &[3]), index(&mut graph, "at")?);
    let ring = graph.state("ring", floats(&[4], &[0.0; 4]))?;
    let written = graph.write_around(ring, rows, 0, at)?;
    graph.set_state(ring, written)?;
    graph.output("y", written);
    let compiled = compile(&graph, options)?;
    let mut model = Instance::new(&compiled)?;
    for (rows, at, expected) in
        [([1.0, 2.0, 3.0], 0, [1.0, 2.0, 3.0, 0.0]), ([4.0, 5.0, 6.0], 7, [5.0, 6.0, 3.0, 4.0])]
    {
        assert_eq!(model.run(&[floats(&[3], &rows), number(at)])?, [floats(&[4], &expected)]);
    }
    Ok(())
}
