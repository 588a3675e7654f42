//! The kernel of `mma_patch.hip`: a convolution that reads each patch of its image once.

mod problem;

use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;
pub(in crate::back::gpu) use problem::{Problem, is_at_home};

use super::cost::Work;
use super::{CHUNK, add_shared, add_steps};
use crate::Config;
use crate::back::gpu::families::crossed;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::{Machine, resident};
use crate::ir::DType;
use crate::schedule::records::Choice;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::back::gpu) struct Tiling {
    /// A workgroup's lines and pixels of outputs, its groups, and its blocks of filters in each.
    outputs: [usize; 2],
    span: usize,
    share: usize,
    /// A warp's blocks of filters.
    strip: usize,
    /// The warps that divide a strip's channels, and its outputs.
    slices: usize,
    parts: usize,
}

/// The size of as many parts as ones of at most this size would be, if they are even.
fn even(all: usize, most: usize) -> usize {
    all.div_ceil(all.div_ceil(most.max(1)))
}

impl Tiling {
    pub fn all(problem: &Problem, machine: &Machine) -> Vec<Self> {
        let ([_, height, width], mut all) = (problem.outputs, Vec::new());
        let tile = |outputs: usize| {
            let pixels = even(width, (outputs / height).max(if outputs > 64 { 16 } else { 8 }));
            [even(height, outputs / pixels), pixels]
        };
        for [span, share, strip, slices] in Self::divisions(problem) {
            for outputs in [16, 32, 64, 128, 256].map(tile) {
                let (rows, abreast) =
                    ((outputs[0] * outputs[1]).div_ceil(16), span * share / strip * slices);
                for parts in [4, 8].map(|warps| even(rows, warps / abreast)) {
                    all.push(Self { outputs, span, share, strip, slices, parts });
                }
            }
        }
        all.sort_unstable();
        all.dedup();
        all.retain(|it| {
            it.shared_bytes(problem) <= machine.shared_bytes
                && problem.sources.iter().all(|source| it.span * source.chunks <= it.threads())
                && resident(machine, it.threads(), it.registers(problem), 0) > 0
        });
        all
    }

    /// The spans, shares, strips and slices whose weights fit in registers.
    fn divisions(problem: &Problem) -> Vec<[usize; 4]> {
        const MOST_WARPS: usize = 12;
        const MOST_REGISTERS: usize = 168;
        /// Fewer would not be worth a slice.
        const LEAST_STEPS: usize = 9;
        let (blocks, mut all) = (problem.blocks(), Vec::new());
        let divides = |&slices: &usize| {
            let is_whole = problem.sources.iter().all(|it| it.chunks.is_multiple_of(slices));
            is_whole && (slices == 1 || problem.steps(slices) >= LEAST_STEPS)
        };
        for slices in [1, 2, 4, 8].into_iter().filter(divides) {
            for strip in (1..=4).filter(|&strip| blocks.is_multiple_of(strip)) {
                let shares = [1, 2, 4, 8].map(|most| (1, strip * even(blocks / strip, most)));
                let spans = [2, 4, 8].map(|most| (even(problem.groups, most), blocks));
                all.extend(
                    shares
                        .into_iter()
                        .chain(spans)
                        .map(|(span, share)| [span, share, strip, slices]),
                );
            }
        }
        all.sort_unstable();
        all.dedup();
        all.retain(|&[span, share, strip, slices]| {
            span * share / strip * slices <= MOST_WARPS
                && weight_registers(problem, strip, slices) <= MOST_REGISTERS
        });
        all
    }

    pub(super) fn tile(self) -> [usize; 3] {
        [self.outputs[0], self.outputs[1], 8 * self.span * self.share]
    }

    pub fn config(self) -> Config {
        let config = Config::default().with("algorithm", "patch").with("span", self.span);
        let config = config.with("tile", crossed(self.tile()));
        config
            .with("filters", 8 * self.strip)
            .with("split", self.slices)
            .with("warps", self.threads() / 32)
    }

    fn threads(self) -> usize {
        32 * self.span * self.share / self.strip * self.slices * self.parts
    }

    fn blocks(self, problem: &Problem) -> usize {
        let [images, height, width] = problem.outputs;
        let tiles = images * height.div_ceil(self.outputs[0]) * width.div_ceil(self.outputs[1]);
        tiles * problem.groups.div_ceil(self.span) * problem.blocks().div_ceil(self.share)
    }

    fn rows(self) -> usize {
        (self.outputs[0] * self.outputs[1]).next_multiple_of(16)
    }

    /// The blocks of 16 outputs that a warp takes at once.
    fn abreast(self, problem: &Problem) -> usize {
        let is_even = self.rows().is_multiple_of(32 * self.parts);
        if is_even && self.strip * problem.terms <= 3 { 2 } else { 1 }
    }

    fn shared_bytes(self, problem: &Problem) -> usize {
        let pitch = (8 * self.span * self.share).next_multiple_of(16) + 8;
        let patches =
            problem.sources.iter().map(|it| it.patch(self.outputs) * ((self.span * it.chunks) | 1));
        CHUNK * patches.sum::<usize>() + 4 * self.slices * self.rows() * pitch
    }

    fn registers(self, problem: &Problem) -> usize {
        weight_registers(problem, self.strip, self.slices) + 64
    }

    fn resident(self, problem: &Problem, machine: &Machine) -> usize {
        let (registers, shared) = (self.registers(problem), self.shared_bytes(problem));
        let rounds = self.blocks(problem).div_ceil(machine.processors);
        resident(machine, self.threads(), registers, shared).min(rounds)
    }

    pub fn work(self, problem: &Problem, finish: &Finish, machine: &Machine) -> Work {
        let (blocks, steps) = (self.span * self.share, self.slices * problem.steps(self.slices));
        let (mut work, rows) =
            (Work::default(), self.rows().next_multiple_of(16 * self.parts) / 16);
        for source in &problem.sources {
            let (pixels, chunks) = (source.patch(self.outputs), self.span * source.chunks);
            let loads = CHUNK
                .checked_div(source.piece)
                .unwrap_or(source.fold * source.channels.div_ceil(source.chunks));
            // Each pixel is a request of its own, however short.
            work.fetched += pixels * CHUNK * (chunks + if source.piece == 0 { 0 } else { 3 });
            work.copies += (pixels * chunks * (2 + loads)).div_ceil(32);
        }
        Work {
            blocks: self.blocks(problem),
            resident: self.resident(problem, machine),
            warps: self.threads() / 32,
            held: 256 * blocks * steps * self.parts,
            fetched: work.fetched + 256 * blocks * steps,
            products: blocks * steps * rows * problem.terms,
            fragments: blocks / self.strip * steps * rows,
            is_patch: true,
            ..work.finishing([self.rows(), 8 * blocks, self.slices], problem.terms, finish)
        }
    }

    pub fn instantiate(
        self,
        instance: &mut Instance<'_>,
        choice: Choice,
        problem: &Problem,
    ) -> Kernel {
        for (source, name) in problem.sources.iter().zip(["First", "Second"]) {
            instance.member(format_args!("struct {name} {{ const u32* weights;"));
            let weights = problem.fragments(source, instance.task, self.slices);
            let offset = instance.weights.add_bytes(&weights);
            instance.pointer(DType::U32, Argument::Weights { offset });
            instance.matrix("x", &source.image.clone().into());
            instance.window(&source.window, &source.image.layout.shape);
            add_steps(instance, &source.image);
            let scales = instance.fitting.pixels.is_some();
            if scales {
                instance.member(instance.fitting.pixel_function(source.channels));
            }
            instance.flags(&[("SCALES", scales)]);
            let piece = if scales { 0 } else { source.piece };
            instance.settings(&[("CHANNELS", source.channels), ("PIECE", piece)]);
            instance.settings(&[("FOLD", source.fold)]);
            instance.member(format_args!("}} {};", name.to_lowercase()));
        }
        add_shared(instance, problem.filters);
        instance.sizes(&[("GROUPS", problem.groups)]);
        instance.settings(&[("LINES", self.outputs[0]), ("PIXELS", self.outputs[1])]);
        instance.settings(&[("SPAN", self.span), ("SHARE", self.share), ("STRIP", self.strip)]);
        instance.settings(&[("SLICES", self.slices), ("ABREAST", self.abreast(problem))]);
        instance.flags(&[("PAIRED", problem.is_paired)]);
        let threads = self.threads();
        Kernel {
            shared_bytes: self.shared_bytes(problem),
            resident: self.resident(problem, instance.machine),
            ..Kernel::new(kernel::mma_patch, choice, self.blocks(problem) * threads, threads)
        }
    }
}

/// Those of a lane. The compiler keeps both terms of a split weight.
fn weight_registers(problem: &Problem, strip: usize, slices: usize) -> usize {
    2 * strip * problem.terms.min(2) * (problem.steps(slices) + 2)
}
