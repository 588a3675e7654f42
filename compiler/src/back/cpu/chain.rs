//! Runs successive layers on strips of an image, so that what passes between them stays in cache.

use std::ops::Range;

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, Chain, List, Stage};

use super::cost::ramp;
use super::encode::Encoder;
use super::fit::{Fitted, Selector, dimensions, make_adjacent};
use super::machine::Machine;
use super::winograd_line::Line;
use super::{conv, epilogue, sliding, tiled, winograd};
use crate::back::choose::choose;
use crate::ir::{DType, WindowAxis};
use crate::schedule::{Kind, Operand, Rewriter, Schedule, Task};
use crate::{Config, Result};

/// The lines of the last layer that a strip may have.
const STRIPS: [usize; 7] = [1, 2, 3, 4, 7, 14, 28];
/// Cycles to start a layer on a strip.
const TURN_CYCLES: f64 = 600.0;

/// The tasks that are to be chained, by index and in order.
pub(super) fn find(selector: &Selector<'_>, schedule: &Schedule) -> Vec<Range<usize>> {
    let mut uses = vec![0; schedule.buffers.len()];
    schedule.tasks.iter().flat_map(Task::buffers).for_each(|buffer| uses[buffer.0] += 1);
    let tasks = &schedule.tasks;
    let linked = |[first, second]: [&Task; 2]| {
        // Between two such products, narrow activations gain more.
        let is_tiled =
            |task: &Task| task.dtype == DType::BF16 && tiled::cycles(selector, task).is_some();
        let (made, read) = (&first.output, second.inputs.first().and_then(Operand::as_view));
        [first, second]
            .iter()
            .all(|task| is_layer(task) && tiled::depthwise::input(selector, task).is_none())
            && !(is_tiled(first) && is_tiled(second))
            && read.is_some_and(|read| read.is_same(made) && read.layout.is_dense())
            && uses[made.buffer.0] == 2
            && !made.buffer.holds_ports()
    };
    // Asking for a strip asks for chains.
    let forced = selector.options.config.get("strip").is_some();
    if selector.machine.isa.is_small && !forced {
        return Vec::new();
    }
    // The least time for the first tasks, and where the last of their steps starts.
    let mut best = vec![(0.0, 0); tasks.len() + 1];
    let mut run = 0;
    for end in 1..=tasks.len() {
        if end == 1 || !linked([&tasks[end - 2], &tasks[end - 1]]) {
            run = end - 1;
        }
        let time = |start: usize| match &tasks[start..end] {
            _ if forced => 1.0,
            [task] if !is_layer(task) => 0.0,
            [task] => alone(selector, task),
            layers => plans(selector, layers)[0].0,
        };
        let starts = run.max(end.saturating_sub(Chain::MAX_STAGES))..end;
        let options = starts.rev().map(|start| (best[start].0 + time(start), start));
        best[end] = options.min_by(|a, b| a.0.total_cmp(&b.0)).expect("a task can stand alone");
    }
    let ends = std::iter::successors(Some(tasks.len()), |&end| (end > 0).then(|| best[end].1));
    let mut chains: Vec<_> =
        ends.map(|end| best[end].1..end).filter(|chain| chain.len() > 1).collect();
    chains.reverse();
    chains
}

/// Whether it is a window on one plane that takes no other step, that has no better kernel of its
/// own, and that the user has left alone.
fn is_layer(task: &Task) -> bool {
    let (Kind::Conv { window, .. } | Kind::Pool { window, .. }) = &task.kind else { return false };
    matches!(task.dtype, DType::F16 | DType::BF16 | DType::F32)
        && task.operands().all(|operand| operand.dtype() == DType::F32)
        && task.inputs[1..].iter().all(|weights| weights.as_constant().is_some())
        && task.inputs[0].shape()[..2] == [1, 1]
        && window[0] == WindowAxis::new(1)
        && epilogue::is_finished_by_kernel(task)
        && task.config.is_empty()
        && !super::quantised::has_narrow_weights(task)
        && winograd::image(task).is_none()
        && Line::of(task).is_none()
        && !matches!(task.kind, Kind::Conv { groups: 2.., .. } if is_product(task))
}

fn down(task: &Task) -> params::Window {
    let (Kind::Conv { window, .. } | Kind::Pool { window, .. }) = &task.kind else {
        unreachable!("it is a layer")
    };
    sliding::encode_window(window)[1]
}

fn is_product(task: &Task) -> bool {
    matches!(task.kind, Kind::Conv { .. }) && !sliding::is_depthwise(task)
}

fn lines(task: &Task) -> usize {
    task.output.layout.shape[2]
}

/// The most lines of each layer that this many of the last one need.
fn needs(layers: &[Task], mut count: usize) -> Vec<usize> {
    let mut counts = vec![0; layers.len()];
    for (layer, needed) in layers.iter().zip(&mut counts).rev() {
        *needed = count.min(lines(layer));
        count = (*needed - 1) * down(layer).stride + down(layer).extent();
    }
    counts
}

/// The cycles of a layer on one thread, with everything in cache.
fn work(machine: &Machine, task: &Task) -> f64 {
    let (output, lanes) = (&task.output.layout, machine.lanes);
    let vectors = (output.elements() / output.shape[4] * output.shape[4].div_ceil(lanes)) as f64;
    let each = match is_product(task) {
        true if task.dtype == DType::BF16 && machine.matrix.is_some() => {
            // Its windows are gathered as they are narrowed.
            if down(task).size > 1 { 0.35 } else { 0.1 }
        }
        true => 0.55,
        false => 1.0,
    };
    match &task.kind {
        Kind::Pool { window, .. } => vectors * (window[1].size * window[2].size) as f64,
        _ => vectors * (1.0 + task.macs() as f64 / output.elements() as f64 * each),
    }
}

/// The cycles for a part to hand its share of an output to the next step.
fn handover(selector: &Selector<'_>, task: &Task, parts: usize) -> f64 {
    let (bytes, cache) =
        (task.output.ty().bytes() as f64 / parts as f64, selector.machine.caches[1] as f64);
    let (fork, far) = if parts > 1 { (Machine::FORK_CYCLES, 0.7) } else { (0.0, 0.0) };
    fork + 2.0 * bytes / Machine::BANDWIDTHS[1] * ramp(bytes, 0.3 * cache, 1.2 * cache).max(far)
}

fn weight_bytes(task: &Task) -> f64 {
    task.inputs[1..].iter().map(|weights| weights.ty().bytes() as f64).sum()
}

fn alone(selector: &Selector<'_>, task: &Task) -> f64 {
    let work = tiled::cycles(selector, task).unwrap_or_else(|| work(&selector.machine, task));
    let time = |parts: usize| work / parts as f64 + handover(selector, task, parts);
    time(1).min(time(selector.options.threads))
}

/// The cycles, the strip and the parts of each way to run a chain, the fastest first.
fn plans(selector: &Selector<'_>, layers: &[Task]) -> Vec<(f64, usize, usize)> {
    let (last, cache) = (&layers[layers.len() - 1], selector.machine.caches[1] as f64);
    let weights: f64 = layers.iter().map(weight_bytes).sum();
    let mut plans = Vec::new();
    for parts in selector.part_counts(lines(last)) {
        let share = lines(last).div_ceil(parts);
        let mut strips = STRIPS.map(|strip| strip.min(share)).to_vec();
        strips.dedup();
        for strip in strips {
            let (turns, held) = (share.div_ceil(strip) as f64, needs(layers, strip));
            let (mut cycles, mut bytes) = (handover(selector, last, parts), weights);
            for (at, (layer, needed)) in layers.iter().zip(needs(layers, share)).enumerate() {
                let line = (layer.output.ty().bytes() / lines(layer)) as f64;
                let moved = layers
                    .get(at + 1)
                    .map_or(0, |next| down(next).extent().saturating_sub(down(next).stride));
                cycles += work(&selector.machine, layer) * needed as f64 / lines(layer) as f64;
                cycles += turns * TURN_CYCLES + (turns - 1.0) * moved as f64 * line / 16.0;
                bytes += held[at] as f64 * line;
            }
            // Every part reads all the weights, and again in each turn if they have left the cache.
            let others = if parts > 1 { 0.5 * weights / Machine::BANDWIDTHS[2] } else { 0.0 };
            let spilled =
                turns * bytes / Machine::BANDWIDTHS[1] * ramp(bytes, 0.45 * cache, 1.5 * cache);
            plans.push((cycles + others + spilled + turns * weights / 100.0, strip, parts));
        }
    }
    plans.sort_by(|a, b| a.0.total_cmp(&b.0));
    plans
}

type EncodeStage = Box<dyn FnOnce(&Task, &mut Encoder<'_>, &mut Stage)>;

/// Pushes one task that does the work of these.
pub(super) fn fit(
    selector: &Selector<'_>,
    mut layers: Vec<Task>,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let plans = plans(selector, &layers);
    let config = |&(_, strip, parts): &(f64, usize, usize)| {
        Config::default().with("strip", strip).with("split", parts)
    };
    let choice =
        choose(selector.options, &layers[0], id(&layers), plans.iter().map(config).collect())?;
    let (_, strip, parts) = plans[choice.chosen];
    let (held, originals) = (needs(&layers, strip), layers.clone());

    let mut stages: Vec<EncodeStage> = Vec::new();
    for (layer, &held) in layers.iter_mut().zip(&held) {
        stages.push(prepare(selector, layer, [parts, held], rewriter));
    }
    let (last, inner) = layers.split_last().expect("a chain has layers");
    let mut whole = Task { inputs: Vec::new(), program: None, scratch: Vec::new(), ..last.clone() };
    let mut recent = Vec::new();
    for (layer, &held) in inner.iter().zip(&held) {
        let shape = [parts, held, layer.output.layout.elements() / lines(layer)];
        recent.push((rewriter.scratch(&mut whole, 4 * shape.iter().product::<usize>()), shape));
    }
    let between: Vec<_> = inner.iter().map(|layer| layer.output.buffer).collect();
    let is_outer =
        |operand: &&Operand| operand.as_view().is_some_and(|view| !between.contains(&view.buffer));
    whole.inputs.extend(layers.iter().flat_map(Task::operands).filter(is_outer).cloned());
    whole.scratch.extend(layers.iter().flat_map(|layer| &layer.scratch));
    rewriter.push(whole);

    let needs_matrix = originals.iter().any(|layer| layer.dtype == DType::BF16);
    let kernel = family::chain.on(selector.machine.set_for(needs_matrix));
    let mut fitted =
        Fitted::new(&originals[originals.len() - 1], kernel, (choice, parts), move |_, encoder| {
            encoder.unplaced = between;
            let mut list = Vec::new();
            for (at, (layer, encode)) in layers.iter().zip(stages).enumerate() {
                let mut stage = Stage {
                    product: List::EMPTY,
                    sliding: List::EMPTY,
                    window: down(layer),
                    outputs: [lines(layer), layer.output.layout.shape[3]],
                    recent: recent.get(at).map_or_else(params::View::none, |&(buffer, shape)| {
                        encoder.dense(buffer, DType::F32, shape)
                    }),
                };
                encode(layer, encoder, &mut stage);
                list.push(stage);
            }
            let stages = encoder.list(&list);
            Chain { stages, strip }
        });
    let inner_bytes: usize =
        originals.iter().rev().skip(1).map(|layer| layer.output.ty().bytes()).sum();
    fitted.info.name = originals[0].name.to_string();
    fitted.info.operation = originals.iter().map(Task::to_string).collect::<Vec<_>>().join("; ");
    fitted.info.macs = originals.iter().map(Task::macs).sum();
    fitted.info.bytes =
        originals.iter().map(Task::bytes).sum::<u64>().saturating_sub(2 * inner_bytes as u64);
    Ok(fitted)
}

/// Fits a layer to run on each of `parts`, at most `held` lines at a time.
fn prepare(
    selector: &Selector<'_>,
    layer: &mut Task,
    [parts, held]: [usize; 2],
    rewriter: &mut Rewriter<'_>,
) -> EncodeStage {
    let machine = selector.machine;
    if !is_product(layer) {
        make_adjacent(layer, 0, 4, rewriter);
        return Box::new(move |layer, encoder, stage| {
            let sliding = sliding::encode(layer, Some(machine.lanes), None, encoder);
            stage.sliding = encoder.list(&[sliding]);
        });
    }
    let geometry = conv::read_in_place(layer, rewriter);
    let problem = conv::problem(layer, &geometry, machine);
    let strip =
        super::blocking::Problem { rows: held * layer.output.layout.shape[3], ..problem.clone() };
    let blocking =
        super::blocking::Blocking { grid: [parts, 1], ..selector.chained(layer, &problem, &strip) };
    let encode = conv::prepare(layer, geometry, problem, blocking, rewriter);
    Box::new(move |layer, encoder, stage| {
        let product = encode(layer, encoder);
        stage.product = encoder.list(&[product]);
    })
}

/// Such as `chain f32 56x56x24 conv k1 s1 to 56x56x144 depthwise k3 s2 to 28x28x144`.
fn id(layers: &[Task]) -> String {
    let mut id =
        format!("chain {} {}", layers[0].dtype, dimensions(&layers[0].inputs[0].shape()[2..]));
    for layer in layers {
        let kind = match layer.kind {
            Kind::Pool { .. } => "pool",
            _ if is_product(layer) => "conv",
            _ => "depthwise",
        };
        let (window, output) = (down(layer), dimensions(&layer.output.layout.shape[2..]));
        id += &format!(" {kind} k{} s{} to {output}", window.extent(), window.stride);
    }
    id
}
