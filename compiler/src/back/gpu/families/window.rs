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

/// The outputs of one thread. With no `pixels`, it takes one pixel's taps one at a time.
#[derive(Clone, Copy)]
struct Share {
    vector: usize,
    pixels: Option<usize>,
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
    instance.settings(&[("VECTOR", share.vector), ("PIXELS", share.pixels.unwrap_or(1))]);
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
    let function = if share.pixels.is_some() { kernel::small_window } else { kernel::window };
    Ok(Kernel::new(function, choice, share.threads(task), THREADS))
}

impl Share {
    fn threads(self, task: &Task) -> usize {
        let shape = &task.output.layout.shape;
        let strips = shape[3].div_ceil(self.pixels.unwrap_or(1));
        shape[..3].iter().product::<usize>() * strips * shape[4] / self.vector
    }
}

fn candidates(
    instance: &Instance<'_>,
    window: &[WindowAxis; 3],
    finish: &Finish,
) -> Vec<(f64, Config, Share)> {
    const SETUP: usize = 50;
    const MOST_REGISTERS: usize = 150;
    let (task, [deep, high, wide]) = (instance.task, window);
    let (x, taps) = (&task.inputs[0], deep.size * high.size * wide.size);
    let (element, weighted) = (x.dtype().size(), usize::from(task.inputs.len() > 1));
    let flat = x.shape()[1] == 1 && *deep == WindowAxis::new(1);
    let holds = flat && task.inputs[1..].iter().all(|weights| weights.as_constant().is_some());
    let mut candidates = Vec::new();
    let mut add = |share: Share, instructions: usize| {
        let config = Config::default().with("vector", share.vector);
        let config = match share.pixels {
            Some(pixels) => config.with("algorithm", "held").with("pixels", pixels),
            None => config.with("algorithm", "streamed"),
        };
        let cycles = issue_cycles(instance.machine, share.threads(task), SETUP + instructions);
        candidates.push((cycles, config, share));
    };
    let widest = dividing(x.shape()[4], WIDEST.min(16 / element));
    for vector in powers_to(widest).take(3) {
        for pixels in [1, 2, 4, 7].into_iter().filter(|&p| p <= task.output.layout.shape[3]) {
            let loads = high.size * ((pixels - 1) * wide.stride + wide.reach());
            let registers = loads * (vector * element).div_ceil(4) + weighted * taps * vector;
            if holds && registers <= MOST_REGISTERS {
                let fetching = loads * (6 + vector) + weighted * taps * (2 + vector / 2);
                let computing = pixels * (10 + vector * (taps + finish.instructions));
                // The more registers a thread has, the fewer others hide its waits.
                let crowded = (SETUP + fetching + computing) * (50 + registers) / 50;
                add(Share { vector, pixels: Some(pixels) }, crowded - SETUP);
            }
        }
    }
    add(Share { vector: widest, pixels: None }, taps * (200 + 4 * widest));
    candidates
}
