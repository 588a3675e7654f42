//! Pools, depthwise convolutions and unfolding: the kernels of `window.hip`.

use hardwire_kernels::hip::kernel;

use super::{moves, powers_to, window_id};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::back::gpu::machine::issue_cycles;
use crate::back::gpu::output::Output;
use crate::ir::{DType, PoolKind, WindowAxis};
use crate::schedule::{Operand, Task};
use crate::{Config, Result};

const THREADS: usize = 128;

/// How an image of few channels is laid out again, so that each window is one run of memory.
#[derive(Clone, Copy)]
pub(in crate::back::gpu) struct Unfolding {
    pub window: [WindowAxis; 3],
    /// The elements of one pixel: its vertical taps, and padding.
    pub depth: usize,
    /// The fewest pixels that make a multiple of 16 bytes.
    pub pixels: usize,
}

pub(super) fn unfold(instance: &mut Instance<'_>, unfolding: &Unfolding) -> Result<Kernel> {
    let Unfolding { window, depth, pixels } = *unfolding;
    let (x, output) = (&instance.task.inputs[0], Output::new(instance));
    let (rows, columns) = output.shape();
    let choice = moves::only(instance, "unfold", [rows, columns])?;
    instance.sizes(&[("ROWS", rows), ("COLUMNS", columns)]);
    instance.settings(&[("CHANNELS", x.shape()[4]), ("DEPTH", depth), ("PIXELS", pixels)]);
    instance.window(&window, x.shape());
    instance.matrix("x", x);
    output.add_to(instance);
    Ok(Kernel::new(kernel::unfold, choice, rows * columns / (pixels * depth), THREADS))
}

pub(in crate::back::gpu) fn is_depthwise(task: &Task, groups: usize) -> bool {
    groups > 1 && groups == task.inputs[0].shape()[4] && groups == task.output.layout.shape[4]
}

/// The outputs of one thread. With no `tile`, it takes one pixel's taps one at a time.
#[derive(Clone, Copy)]
struct Share {
    vector: usize,
    /// The lines, and the pixels of each.
    tile: Option<[usize; 2]>,
    /// The lines of input that are in flight.
    ahead: usize,
}

/// A pool of this kind, or else a depthwise convolution.
pub(super) fn slide(
    instance: &mut Instance<'_>,
    window: &[WindowAxis; 3],
    pool: Option<PoolKind>,
) -> Result<Kernel> {
    let task = instance.task;
    let (x, weights) = (&task.inputs[0], task.inputs.get(1));
    let name = match (pool, weights) {
        (Some(kind), _) => format!("{kind:?} pool").to_lowercase(),
        (None, Some(Operand::Constant(_))) => "depthwise".to_owned(),
        (None, _) => "computed depthwise".to_owned(),
    };
    let finish = Finish::of(task);
    let id = format!("{name} {} {}{}", x.dtype(), window_id(x.shape(), window), finish.id);
    let (choice, share) = instance.choose(id, candidates(instance, window, &finish))?;

    let output = Output::new(instance);
    let (rows, columns) = output.shape();
    instance.sizes(&[("ROWS", rows), ("COLUMNS", columns)]);
    instance.settings(&[("VECTOR", share.vector)]);
    if let Some([lines, pixels]) = share.tile {
        instance.settings(&[("LINES", lines), ("PIXELS", pixels), ("AHEAD", share.ahead)]);
        let strides = instance.place(x).layout.strides;
        let steps = [("IMAGE_STEP", 0), ("LINE_STEP", 2), ("PIXEL_STEP", 3)];
        instance.constants("Offset", &steps.map(|(name, axis)| (name, strides[axis])));
    }
    instance.constants("int", &[("ZERO", instance.fitting.zero)]);
    instance.flags(&[("WEIGHTED", weights.is_some())]);
    instance.alias("Op", if pool == Some(PoolKind::Max) { "Max" } else { "Add" });
    instance.value_type();
    instance.window(window, x.shape());
    instance.matrix("x", x);
    match weights.map(|weights| weights.viewed(|all| all.transposed(&[4, 1, 2, 3, 0]))) {
        // They are few, and each thread would otherwise convert them.
        Some(Operand::Constant(weights)) if weights.dtype() == DType::F16 => {
            instance.matrix("weights", &Operand::Constant(weights.cast(DType::F32)));
        }
        Some(weights) => instance.matrix("weights", &weights),
        None => {}
    }
    output.add_to(instance);
    let function = if share.tile.is_some() { kernel::small_window } else { kernel::window };
    Ok(Kernel::new(function, choice, share.threads(task, window), THREADS))
}

impl Share {
    fn threads(self, task: &Task, [_, high, wide]: &[WindowAxis; 3]) -> usize {
        let shape = &task.output.layout.shape;
        let [lines, pixels] = self.tile.unwrap_or([1, 1]);
        let tiles =
            Strip::of(high, lines).count(shape[2]) * Strip::of(wide, pixels).count(shape[3]);
        shape[0] * shape[1] * tiles * shape[4] / self.vector
    }
}

/// The outputs along one dimension that share their inputs, as in `window.hip`.
struct Strip {
    outputs: usize,
    gap: usize,
    /// The inputs from the first that any of them reads to the last.
    inputs: usize,
}

impl Strip {
    fn of(axis: &WindowAxis, outputs: usize) -> Self {
        let gap = if axis.stride == 1 || outputs == 1 { axis.dilation } else { 1 };
        Self { outputs, gap, inputs: (outputs - 1) * axis.stride + (axis.reach() - 1) / gap + 1 }
    }

    fn count(&self, all: usize) -> usize {
        if self.outputs == 1 { all } else { all.div_ceil(self.outputs * self.gap) * self.gap }
    }
}

fn candidates(
    instance: &Instance<'_>,
    window: &[WindowAxis; 3],
    finish: &Finish,
) -> Vec<(f64, Config, Share)> {
    const SETUP: usize = 50;
    const MOST_REGISTERS: usize = 200;
    /// One line of outputs is always a candidate if its inputs and weights take no more.
    const SMALL_PATCH: usize = 150;
    /// Loops are unrolled, and longer ones take long to compile.
    const MOST_INSTRUCTIONS: usize = 4000;
    let (task, [deep, high, wide]) = (instance.task, window);
    let (x, taps) = (&task.inputs[0], deep.size * high.size * wide.size);
    let (element, weighted) = (x.dtype().size(), usize::from(task.inputs.len() > 1));
    let holds = x.shape()[1] == 1
        && *deep == WindowAxis::new(1)
        && task.inputs[1..].iter().all(|weights| weights.as_constant().is_some());
    let mut candidates = Vec::new();
    let mut add = |share: Share, cycles: f64| {
        let config = Config::default().with("vector", share.vector);
        let config = match share.tile {
            Some([lines, pixels]) => {
                config.with("algorithm", "held").with("lines", lines).with("pixels", pixels)
            }
            None => config.with("algorithm", "streamed"),
        };
        candidates.push((cycles, config, share));
    };
    let issue = |threads, instructions| issue_cycles(instance.machine, threads, instructions);
    let widest = dividing(x.shape()[4], WIDEST.min(16 / element));
    let counts = |axis: usize| {
        [1, 2, 4, 7].into_iter().filter(move |&it| it <= task.output.layout.shape[axis])
    };
    let tiles = counts(2).flat_map(|lines| counts(3).map(move |pixels| [lines, pixels]));
    for (vector, [lines, pixels]) in
        powers_to(widest).flat_map(|it| tiles.clone().map(move |tile| (it, tile)))
    {
        let (down, across) = (Strip::of(high, lines).inputs, Strip::of(wide, pixels).inputs);
        let line = across * (vector * element).div_ceil(4);
        let sums = lines.min(high.size.div_ceil(high.stride)) * pixels;
        let fixed = (weighted * taps + sums + across) * vector;
        let ahead = (MOST_REGISTERS.saturating_sub(fixed) / line).min(down);
        let fetching = down * across * (1 + vector) + weighted * taps * (2 + vector / 2);
        let computing = lines * pixels * (6 + vector * (taps + finish.instructions));
        let is_small = lines == 1 && down * line + weighted * taps * vector <= SMALL_PATCH;
        let fits = ahead >= down.min(2) && fetching + computing <= MOST_INSTRUCTIONS;
        if holds && (fits || is_small) {
            let share = Share { vector, tile: Some([lines, pixels]), ahead: ahead.max(1) };
            // A lone wave loads its weights while the step before it still runs.
            let early = 8 * weighted * taps;
            let all = issue(share.threads(task, window), SETUP + fetching + computing + early);
            // The more registers a thread has, the fewer others hide its waits.
            add(share, (all - issue(1, early)) * (100 + fixed + ahead * line) as f64 / 100.0);
        }
    }
    let streamed = Share { vector: widest, tile: None, ahead: 0 };
    add(streamed, issue(streamed.threads(task, window), SETUP + taps * (200 + 4 * widest)));
    candidates
}
