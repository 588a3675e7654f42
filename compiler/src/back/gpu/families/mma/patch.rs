//! The kernel of `mma_patch.hip`: a convolution whose groups have few channels.

use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;

use super::problem::{left, multiplies, tap_bytes};
use super::{CHUNK, STEP, add_steps, add_types, in_chunks, right_type, terms};
use crate::Config;
use crate::back::gpu::families::crossed;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::{Machine, resident, step_cycles};
use crate::back::gpu::output::Output;
use crate::ir::{DType, WindowAxis};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Task};

/// A convolution that the kernel can run.
#[derive(Clone, Copy)]
pub(in crate::back::gpu) struct Problem {
    window: [WindowAxis; 2],
    /// The images, lines and pixels of the output.
    outputs: [usize; 3],
    groups: usize,
    /// The chunks of a group's channels, and the blocks of 8 of its filters.
    chunks: usize,
    blocks: usize,
    terms: usize,
    /// The bytes that one instruction copies, or 0 if the elements come one by one.
    piece: usize,
}

/// A workgroup's lines, pixels and groups; a warp's blocks of filters; and the warps that have the
/// same ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::back::gpu) struct Tiling {
    lines: usize,
    pixels: usize,
    span: usize,
    strip: usize,
    parts: usize,
}

impl Problem {
    /// Only for a grouped convolution or one of an image with few channels, where this kernel gains.
    pub fn of(task: &Task, machine: &Machine) -> Option<Self> {
        let &Kind::Conv { window: [deep, high, wide], groups } = &task.kind else { return None };
        let &[images, _, lines, pixels, filters] = &task.output.layout.shape[..] else {
            return None;
        };
        let image = task.inputs[0]
            .as_view()
            .and(task.inputs[1].as_constant())
            .map(|_| task.inputs[0].shape())?;
        let is_narrow = tap_bytes(task) <= CHUNK && high.size * wide.size > 1;
        let problem = Self {
            window: [high, wide],
            outputs: [images, lines, pixels],
            groups,
            chunks: tap_bytes(task).div_ceil(CHUNK),
            blocks: (filters / groups).div_ceil(8),
            terms: terms(task),
            piece: left(task).map_or(0, |(_, piece)| piece),
        };
        let is_flat = image[1] == 1 && deep == WindowAxis::new(1);
        let suits = is_flat && (groups > 1 || is_narrow) && multiplies(task, machine);
        (suits && !problem.tilings(machine).is_empty()).then_some(problem)
    }

    /// The end of an id.
    pub fn id(self) -> String {
        if self.piece == CHUNK { " patch".into() } else { format!(" patch by {}", self.piece) }
    }

    fn steps(self) -> usize {
        (self.window[0].size * self.window[1].size * self.chunks).div_ceil(STEP / CHUNK)
    }

    /// The registers that hold a block of filters.
    fn block_registers(self) -> usize {
        2 * self.terms.min(2) * (self.steps() + 2)
    }

    pub fn tilings(self, machine: &Machine) -> Vec<Tiling> {
        const WEIGHT_REGISTERS: usize = 160;
        /// As many parts as ones of this size would be, but even.
        fn even(all: usize, most: usize) -> usize {
            all.div_ceil(all.div_ceil(most.max(1)))
        }
        let ([_, height, width], mut all) = (self.outputs, Vec::new());
        let fits = |&strip: &usize| {
            self.blocks.is_multiple_of(strip) && strip * self.block_registers() <= WEIGHT_REGISTERS
        };
        for strip in (1..=4).filter(fits) {
            for span in [1, 2, 4, 8].map(|most| even(self.groups, most)) {
                for outputs in [16, 32, 64, 128, 256] {
                    let pixels =
                        even(width, (outputs / height).max(if outputs > 64 { 16 } else { 8 }));
                    let (lines, strips) =
                        (even(height, outputs / pixels), span * self.blocks / strip);
                    let rows = (lines * pixels).div_ceil(16);
                    for parts in [4, 8].map(|warps| even(rows, warps / strips)) {
                        all.push(Tiling { lines, pixels, span, strip, parts });
                    }
                }
            }
        }
        all.sort_unstable();
        all.dedup();
        all.retain(|it| {
            it.shared_bytes(self) <= machine.shared_bytes
                && it.threads(self) >= it.span * self.chunks
                && resident(machine, it.threads(self), it.registers(self), 0) > 0
                && it.threads(self) <= 512
        });
        all
    }
}

impl Tiling {
    pub fn config(self, problem: Problem) -> Config {
        let config = Config::default().with("algorithm", "patch").with("span", self.span);
        let config = config.with("tile", crossed([self.lines, self.pixels]));
        config.with("filters", 8 * self.strip).with("warps", self.threads(problem) / 32)
    }

    fn threads(self, problem: Problem) -> usize {
        32 * self.span * problem.blocks / self.strip * self.parts
    }

    fn blocks(self, problem: Problem) -> usize {
        let [images, height, width] = problem.outputs;
        let tiles = images * height.div_ceil(self.lines) * width.div_ceil(self.pixels);
        tiles * problem.groups.div_ceil(self.span)
    }

    /// The pixels that a workgroup reads.
    fn patch(self, problem: Problem) -> usize {
        let reach =
            |(outputs, axis): (usize, WindowAxis)| (outputs - 1) * axis.stride + axis.reach();
        [self.lines, self.pixels].into_iter().zip(problem.window).map(reach).product()
    }

    fn rows(self) -> usize {
        (self.lines * self.pixels).next_multiple_of(16)
    }

    fn shared_bytes(self, problem: Problem) -> usize {
        let pitch = (8 * self.span * problem.blocks).next_multiple_of(16) + 8;
        self.patch(problem) * CHUNK * ((self.span * problem.chunks) | 1) + 4 * self.rows() * pitch
    }

    fn registers(self, problem: Problem) -> usize {
        self.strip * problem.block_registers() + 64
    }

    fn resident(self, problem: Problem, machine: &Machine) -> usize {
        let (registers, shared) = (self.registers(problem), self.shared_bytes(problem));
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        resident(machine, self.threads(problem), registers, shared).min(rounds)
    }

    pub fn cycles(self, problem: Problem, finish: &Finish, machine: &Machine) -> f64 {
        const LATENCY: f64 = 1200.0;
        const BYTES_A_CYCLE: f64 = 32.0;
        let warps = (self.threads(problem) / 32) as f64;
        let (blocks, steps) = ((self.span * problem.blocks) as f64, problem.steps() as f64);
        let products = blocks * steps * (self.rows() / 16 * problem.terms) as f64;
        let fragments = blocks / self.strip as f64 * steps * (self.rows() / 16) as f64;
        let chunks = (self.patch(problem) * self.span * problem.chunks) as f64;
        let copying = chunks / 32.0 * if problem.piece == 0 { 30.0 } else { 16.0 };
        let splitting = if problem.terms > 1 { 8.0 * fragments + 1.3 * products } else { 0.0 };
        let units = blocks * self.rows() as f64;
        let finishing = units / 32.0 * (8 * finish.instructions + 40) as f64;
        let instructions = products + fragments + splitting + copying + finishing + 100.0 * warps;
        // Memory moves sectors of 32 bytes.
        let read = self.patch(problem) * (CHUNK * self.span * problem.chunks).max(32);
        let written = self.rows() * (8 * self.span * problem.blocks * finish.written_bytes).max(32);
        let moving = ((read + written) as f64 + 256.0 * blocks * steps) / BYTES_A_CYCLE;
        let working =
            (products * step_cycles(machine)).max(5.0 * fragments).max(instructions / 4.0);
        let alone = LATENCY + moving + working.max(4.0 * instructions / warps);
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        let waves = rounds.div_ceil(self.resident(problem, machine)) as f64;
        let together = rounds as f64 * (working.max(moving) + 0.3 * working.min(moving));
        (waves * alone).max(LATENCY + together) + 0.2 * waves * alone
    }

    pub fn instantiate(
        self,
        instance: &mut Instance<'_>,
        choice: Choice,
        problem: Problem,
    ) -> Kernel {
        let task = instance.task;
        let (Kind::Conv { window, .. }, Some(image)) = (&task.kind, task.inputs[0].as_view())
        else {
            unreachable!("its problem is a convolution of a buffer");
        };
        add_types(instance);
        let offset = instance.weights.add_bytes(&fragments(task, problem));
        instance.member("const u32* weights;");
        instance.pointer(DType::U32, Argument::Weights { offset });
        instance.matrix("x", &task.inputs[0]);
        Output::new(instance).add_to(instance);
        instance.window(window, &image.layout.shape);
        add_steps(instance, image);
        let shape = task.inputs[1].shape();
        instance.sizes(&[("GROUPS", problem.groups), ("N", shape[0] / problem.groups)]);
        instance.settings(&[("CHANNELS", shape[4]), ("PIECE", problem.piece)]);
        instance.settings(&[("LINES", self.lines), ("PIXELS", self.pixels)]);
        instance.settings(&[("SPAN", self.span), ("STRIP", self.strip)]);
        instance.flags(&[("NORMED", false), ("MEASURED", false)]);
        let threads = self.threads(problem);
        Kernel {
            shared_bytes: self.shared_bytes(problem),
            resident: self.resident(problem, instance.machine),
            ..Kernel::new(kernel::mma_patch, choice, self.blocks(problem) * threads, threads)
        }
    }
}

/// The weights as `[group][block][pair of steps][lane][4 words]`, which are a lane's registers.
fn fragments(task: &Task, problem: Problem) -> Vec<u8> {
    let weights = task.inputs[1].as_constant().expect("its problem has constant weights");
    let (all, pairs) = (weights.shape()[0], problem.steps().div_ceil(2));
    let (filters, row_bytes) = (all / problem.groups, pairs * 2 * STEP);
    let mut rows = vec![0; all * row_bytes];
    in_chunks(weights, right_type(task), all, row_bytes, &mut rows);
    let mut packed = vec![[0; 4]; problem.groups * problem.blocks * pairs * 128];
    for (at, row) in rows.chunks(row_bytes).enumerate() {
        let filter = at / filters * problem.blocks * 8 + at % filters;
        let first = filter / 8 * pairs * 128 + filter % 8 * 16;
        for (k, word) in row.as_chunks().0.iter().enumerate() {
            packed[first + k / 16 * 128 + k % 4 * 4 + k / 4 % 4] = *word;
        }
    }
    packed.into_flattened()
}
