//! Works out a seeded input, and the answers to it that count as right.

use hardwire_kernels::words::Wide;
use hardwire_program::SelfTest;
use hardwire_program::self_test::{checksum, rank};

use crate::back::draft::Draft;
use crate::error::ensure;
use crate::ir::{DType, Graph, Scalar, Tensor, TensorType};
use crate::limits::MAX_SELF_TEST_MACS;
use crate::options::precision;
use crate::passes::quantise;
use crate::reference::{Allowance, Engine, Reference, hidden_scores};
use crate::schedule::records::Ports;
use crate::{Config, Error, Options, Plan, Result};

/// What a float may be off by besides rounding, over its output's largest magnitude.
const TOLERANCE: f64 = 1e-3;

/// A label can stay right though the kernels are wrong, so a model with a self-test also leaves
/// some of the scores behind its labels. They end the block of outputs, and are no port. An
/// entry with no outputs leaves some of the states that it writes.
///
/// Only lengths come after the outputs, so they pass for the length of one that is empty.
pub(crate) fn with_scores(mut graph: Graph, options: &Options) -> Result<Graph> {
    const MOST_TENSORS: usize = 4;
    const MOST_OF_EACH: usize = 128;
    if !options.self_test {
        return Ok(graph);
    }
    graph.set_name("self-test");
    graph.set_config(Config::default());
    let mut parts = Vec::new();
    let written = graph.states().iter().filter(|it| it.next != it.value).map(|it| it.next);
    let hidden = match graph.outputs() {
        [] => written.filter(|&next| graph.ty(next).elements() > 0).collect(),
        _ => hidden_scores(&graph),
    };
    for scores in hidden.into_iter().take(MOST_TENSORS) {
        // A step with no factor of any size meets every column and lane. The last element is a tail's.
        let count = graph.ty(scores).elements();
        let mut step = count.div_ceil(MOST_OF_EACH);
        while (2..=step).any(|it| step.is_multiple_of(it) && (2 * count).is_multiple_of(it)) {
            step += 1;
        }
        let all = graph.reshape(scores, &[count])?;
        let some = graph.slice(all, 0, (count - 1) % step, count.div_ceil(step), step as isize)?;
        parts.push(graph.cast(some, DType::F32)?);
    }
    let nothing = graph.constant(Tensor::splat(DType::U8, &[0], 0));
    let scores = if parts.is_empty() { nothing } else { graph.concat(&parts, 0)? };
    graph.stacked_output("self-test", nothing, scores);
    Ok(graph)
}

/// Takes the two ports that [`with_scores`] added out of the list.
pub(crate) fn without_scores(mut outputs: Ports, options: &Options) -> Ports {
    if let Some(scores) = outputs.ports.pop_if(|_| options.self_test) {
        outputs.ports.remove(scores.length_of.expect("they pass for a length"));
    }
    outputs
}

/// Adds the test of each plan to the weights, which must not change afterwards.
pub(crate) fn prepare<'a>(
    plans: impl Iterator<Item = (&'a Graph, &'a Plan)>,
    options: &Options,
    draft: &mut Draft,
) -> Result<Vec<SelfTest>> {
    let tests = plans.map(|(graph, plan)| prepare_one(graph, plan, options, draft));
    let mut tests = tests.collect::<Result<Vec<_>>>()?;
    if let Some(first) = tests.first_mut() {
        first.checksum = Wide::new(checksum(draft.weights.bytes()).into());
    }
    Ok(tests)
}

/// The answer comes from the evaluator, so it owes nothing to the kernels that it checks.
fn prepare_one(
    graph: &Graph,
    plan: &Plan,
    options: &Options,
    Draft { weights, assembler, .. }: &mut Draft,
) -> Result<SelfTest> {
    let refuse = |error: Error| error.at("no self-test can be made").with_help("leave it out");
    // The answer is that of the quantised model, which may be far from the original's on noise.
    let graph = precision::mark_kept(graph, options)?;
    let graph = with_scores(quantise::prepare(&graph, options, &mut Vec::new())?, options)?;
    let (inputs, allowed) = question(graph, plan, options).map_err(refuse)?;
    let ranges = ranges(&allowed).map_err(refuse)?;
    let mut blocks = [(); 2].map(|()| vec![0; plan.outputs.block.len()]);
    let mut outputs = Vec::new();
    let ends = plan.outputs.ports.iter().map(|port| port.offset + port.ty.bytes());
    let scores = (ends.max().unwrap_or(0).next_multiple_of(DType::F32.size()), DType::F32);
    let places = plan.outputs.ports.iter().map(|port| (port.offset, port.ty.dtype));
    for ((offset, dtype), ranges) in places.chain([scores]).zip(ranges) {
        let size = dtype.size();
        outputs.push((offset, dtype, ranges.len()));
        for (at, range) in ranges.into_iter().enumerate() {
            for (block, code) in blocks.iter_mut().zip(encoded(range, dtype)) {
                block[offset + at * size..][..size].copy_from_slice(&code.to_le_bytes()[..size]);
            }
        }
    }
    let input = weights.add_bytes(&block(&plan.inputs, &inputs));
    let bounds = blocks.map(|block| weights.add_bytes(&block));
    let scores = outputs.pop().filter(|it| it.2 > 0).map_or([0; 2], |(at, _, count)| [at, count]);
    let elements = assembler.list(&Vec::from_iter(outputs.iter().map(|&(_, _, count)| count)));
    Ok(SelfTest { checksum: Wide::default(), input, bounds, elements, scores })
}

/// Seeded inputs, and what each output may then be. A near tie makes a test vague, so a small model
/// tries a few seeds.
fn question(graph: Graph, plan: &Plan, options: &Options) -> Result<(Vec<Tensor>, Vec<Allowance>)> {
    const MOST_SEEDS: u64 = 6;
    const MACS_TO_SPEND: u64 = 2_000_000;
    const SHARP: f64 = 0.05;
    let macs = plan.macs();
    ensure!(
        macs <= MAX_SELF_TEST_MACS,
        "the model has {macs} multiply-adds, and the limit is {MAX_SELF_TEST_MACS}"
    );
    let work = macs + (plan.arena_bytes * plan.steps.len()) as u64;
    let mut reference = Reference::of_prepared(graph, options, Engine(None));
    let mut ask = |round: u64, whole| {
        let ports = plan.inputs.ports.iter().zip(1 + (round << 32)..);
        let inputs: Vec<Tensor> = ports.map(|(port, seed)| seeded(&port.ty, seed, whole)).collect();
        reference.reset();
        let allowed = reference.run(&inputs)?;
        let all = allowed.iter().chain(allowed.iter().filter_map(Allowance::rows));
        Ok((all.map(Allowance::looseness).fold(0.0, f64::max), inputs, allowed))
    };
    // Ones suit indices, counts and masks, unless an index has only one place to point at.
    let mut ask = |round| -> Result<_> { ask(round, 1).or_else(|it| ask(round, 0).or(Err(it))) };
    let mut best = ask(0)?;
    for round in 1..(MACS_TO_SPEND / work.max(1)).min(MOST_SEEDS) {
        if best.0 > SHARP
            && let Ok(other) = ask(round)
            && other.0 < best.0
            && ranges(&other.2).is_ok()
        {
            best = other;
        }
    }
    Ok((best.1, best.2))
}

/// The least and the greatest right value of an element, unless anything goes.
type Range = Option<[Scalar; 2]>;

/// The ranges of each of the plan's outputs, the lengths of stacked ones included, and then
/// those of the scores.
fn ranges(allowed: &[Allowance]) -> Result<Vec<Vec<Range>>> {
    let outputs = &allowed[..allowed.len() - 1];
    let all = outputs.iter().chain(allowed.iter().filter_map(Allowance::rows));
    let ranges: Vec<Vec<Range>> = all.map(|allowance| allowance.bounds(TOLERANCE)).collect();
    ensure!(
        ranges[..outputs.len()].iter().chain(ranges.last()).flatten().any(Option::is_some),
        "the seeded input gives no finite output"
    );
    Ok(ranges)
}

/// Floats from -1 to 1, any bytes, and otherwise the `whole` number.
fn seeded(ty: &TensorType, mut state: u64, whole: i128) -> Tensor {
    let draw = |_| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        match ty.dtype {
            DType::U8 | DType::I8 => Scalar::from(state >> 56),
            dtype if dtype.is_float() => Scalar::Float((state >> 40) as f64 / 8_388_608.0 - 1.0),
            _ => Scalar::Int(whole),
        }
    };
    Tensor::from_scalars(ty.dtype, &ty.shape, (0..ty.elements()).map(draw))
}

/// The codes of least and of greatest [`rank`] in a range.
fn encoded(range: Range, dtype: DType) -> [u64; 2] {
    let (lowest, highest) = (Scalar::lowest(dtype), Scalar::highest(dtype));
    let mut codes = match range {
        // Ranks follow the values only in a type that fills its bytes, and has one zero.
        Some([low, high]) if dtype.is_narrow() => {
            let within = low.to_f64()..=high.to_f64();
            let codes = 0..1 << dtype.bits();
            codes
                .filter(|&code| within.contains(&Scalar::from_bits(dtype, code).to_f64()))
                .collect()
        }
        Some(ends) => Vec::from(ends.map(|end| {
            let clamped = end.to_f64().clamp(lowest.to_f64(), highest.to_f64());
            if let Scalar::Int(_) = end { end } else { clamped.into() }.to_bits(dtype)
        })),
        None => Vec::new(),
    };
    if codes.is_empty() {
        let all_but_sign = u64::MAX >> (65 - 8 * dtype.size());
        codes = vec![0, u64::MAX, all_but_sign, !all_but_sign];
    }
    codes.sort_by_key(|code| rank(dtype, &code.to_le_bytes()));
    [codes[0], codes[codes.len() - 1]]
}

fn block(ports: &Ports, tensors: &[Tensor]) -> Vec<u8> {
    let mut block = vec![0; ports.block.len()];
    for (port, tensor) in ports.ports.iter().zip(tensors) {
        let bytes = tensor.to_bytes();
        block[port.offset..][..bytes.len()].copy_from_slice(&bytes);
    }
    block
}
