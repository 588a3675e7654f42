//! The product of `product.hip`, which takes any type and layout on either vendor's hardware.

use hardwire_kernels::hip::kernel;

use super::product::{Sizes, right_factor};
use super::staging::Block;
use super::{crossed, staging};
use crate::back::gpu::flags::{Abilities, Flags};
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::issue_cycles;
use crate::back::gpu::machine::{Machine, Vendor};
use crate::back::gpu::output::Output;
use crate::ir::{DType, Layout, TensorType};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Operand, Task};
use crate::{Config, Tensor};

/// The waves of a workgroup.
const WAVES: usize = 4;
/// Rows, columns, and the most bytes of the summed dimension. The last is for matrix cores alone.
const TILES: [(usize, usize, usize); 4] =
    [(32, 32, 256), (64, 64, 128), (128, 64, 64), (128, 128, 64)];
/// Composable Kernel's other shapes, for AMD's matrix cores. The last two need waves of 64.
const AMD_TILES: [(usize, usize, usize); 7] = [
    (64, 32, 128),
    (32, 64, 128),
    (128, 32, 128),
    (32, 128, 128),
    (64, 128, 64),
    (256, 128, 64),
    (128, 256, 64),
];

#[derive(Clone, Copy)]
pub(super) struct Portable {
    m: usize,
    n: usize,
    /// The elements of the summed dimension in a tile.
    depth: usize,
    stages: usize,
    /// The type of a factor's elements in shared memory.
    staged: DType,
    flags: Flags,
}

/// Each candidate with its cost and its settings, and the end of the problem's id.
///
/// The user's flags are part of the problem, so that each candidate need differ from them in only
/// one. All their combinations would be hundreds for each step.
pub(super) fn candidates(
    instance: &Instance<'_>,
    sizes: Sizes,
) -> (Vec<(f64, Config, Portable)>, String) {
    /// No flag has been timed, so the user's, or else the usual ones, come first with every tile.
    const VARIATION: f64 = 1e11;
    let (task, machine) = (instance.task, instance.machine);
    let (amd, for_cores) = (machine.vendor == Vendor::Amd, staging::for_cores(task, machine));
    let abilities = Abilities {
        vendor: machine.vendor,
        buffers: amd && task.inputs[..2].iter().all(|factor| staging::fits_buffer(factor, task)),
        cores: for_cores.is_some(),
        sums_in_f32: staging::for_lanes(task) == DType::F32,
    };
    let usual = Flags::usual(abilities);
    let asked = usual.with_config(&instance.options.config, abilities);
    let asked = asked.with_config(&task.config, abilities);
    let mut candidates = Vec::new();
    for flags in asked.variations(abilities) {
        let config = flags.config(machine.vendor).with("algorithm", "portable");
        let penalty = if flags == asked { 0.0 } else { VARIATION };
        let for_cores = for_cores.filter(|_| !flags.has("cores", "off"));
        let staged = for_cores.unwrap_or(staging::for_lanes(task));
        let tiles = &TILES[..TILES.len() - usize::from(for_cores.is_none())];
        let is_varied = amd && flags == asked && for_cores.is_some();
        let more = AMD_TILES.iter().filter(|(m, n, _)| is_varied && m * n <= 512 * machine.wave);
        for &(m, n, row_bytes) in tiles.iter().chain(more) {
            let depth = even_depth(sizes.k, row_bytes, vector(task, sizes, staged), staged);
            for &stages in flags.stages() {
                let tile = Portable { m, n, depth, stages, staged, flags };
                let config = config.clone().with("stages", stages).with("tile", crossed([m, n]));
                candidates.push((tile.cycles(task, sizes, machine) + penalty, config, tile));
            }
        }
    }
    let quantised = if task.zeros.is_some() { " quantised" } else { "" };
    let unbuffered = if amd && !abilities.buffers { " far" } else { "" };
    (candidates, format!("{quantised}{}{unbuffered}", asked.id(usual)))
}

/// The least depth that covers `k` in as few tiles as rows of these bytes would.
fn even_depth(k: usize, row_bytes: usize, vector: usize, staged: DType) -> usize {
    /// Every matrix core's depth divides this.
    const GRAIN_BYTES: usize = 64;
    /// Each takes registers for its address, so short vectors need shallow tiles.
    const VECTORS_IN_A_ROW: usize = 32;
    let tiles = k.div_ceil((row_bytes / staged.size()).min(VECTORS_IN_A_ROW * vector));
    k.div_ceil(tiles).next_multiple_of(GRAIN_BYTES / staged.size())
}

/// The elements that a thread carries together.
fn vector(task: &Task, sizes: Sizes, staged: DType) -> usize {
    let run = if task.kind == Kind::MatMul { sizes.k } else { task.inputs[1].shape()[4] };
    staging::vector(run, staged)
}

impl Portable {
    fn blocks(self, sizes: Sizes) -> usize {
        sizes.batch * sizes.m.div_ceil(self.m) * sizes.n.div_ceil(self.n)
    }

    /// The elements of each factor's tile that a thread may load across rows. The rows of a
    /// convolution are windows, which have no neighbours.
    fn shares(self, task: &Task, threads: usize) -> [usize; 2] {
        let share = |rows| if task.kind == Kind::MatMul { rows * self.depth / threads } else { 1 };
        [self.m, self.n].map(share)
    }

    /// The registers that a thread fills with one tile of the factors, and its loads for them.
    fn carried(self, task: &Task, sizes: Sizes, threads: usize) -> (usize, usize) {
        let vector = vector(task, sizes, self.staged);
        let factors = [(task.inputs[0].clone(), self.m), (right_factor(task), self.n)];
        let factors = factors.iter().zip(self.shares(task, threads));
        factors.fold((0, 0), |(registers, loads), ((factor, rows), share)| {
            let (piece, dtype) = match factor.as_view() {
                Some(view) => {
                    let block = Block::of(&view.layout, view.dtype, vector, share);
                    (block.rows * block.piece, view.dtype)
                }
                None => (vector, task.dtype),
            };
            let pieces = (rows * self.depth).div_ceil(threads * piece);
            (registers + pieces * (piece * dtype.size()).div_ceil(4), loads + pieces)
        })
    }

    fn cycles(self, task: &Task, sizes: Sizes, machine: &Machine) -> f64 {
        const LATENCY: f64 = 600.0;
        /// For sums, tiles in flight and their addresses. The rest of 256 hold the cores' operands.
        const REGISTERS: usize = 180;
        const SPILLING: f64 = 10.0;
        /// What one more tile in flight costs, in registers and in loads past the end.
        const STAGE: f64 = 0.05;
        /// What a multiprocessor gets from the second cache.
        const BYTES_A_CYCLE: f64 = 32.0;
        let threads = WAVES * machine.wave;
        let products_at_once = match self.staged.size() {
            _ if self.flags.has("cores", "off") => 1,
            4 => 2,
            size => 32 / size,
        };
        let (held, loads) = self.carried(task, sizes, threads);
        let multiplying = self.m * self.n * self.depth / threads / products_at_once;
        let staging = 12 * loads + 3 * held + 20 / self.stages.min(2);
        let issuing = issue_cycles(machine, self.blocks(sizes) * threads, multiplying + staging);
        let bytes = (self.m + self.n) * self.depth * task.dtype.size();
        let fetching =
            (self.blocks(sizes).div_ceil(machine.processors) * bytes) as f64 / BYTES_A_CYCLE;
        let sums = self.m * self.n / threads;
        let finishing = issue_cycles(machine, self.blocks(sizes) * threads, 8 * sums);
        let (tiles, in_flight) = (sizes.k.div_ceil(self.depth), self.stages.max(2) - 1);
        let registers = sums * self.staged.size().div_ceil(4) + held * in_flight + 2 * loads;
        let waiting = tiles.div_ceil(in_flight) as f64 * LATENCY + (tiles * staging) as f64;
        (waiting.max(tiles as f64 * issuing.max(fetching)) + finishing)
            * (1.0 + STAGE * (in_flight - 1) as f64)
            * if registers > REGISTERS { SPILLING } else { 1.0 }
    }

    pub fn instantiate(self, instance: &mut Instance<'_>, choice: Choice, sizes: Sizes) -> Kernel {
        let (task, Sizes { batch, m, n, k }) = (instance.task, sizes);
        let (left, right, threads) =
            (&task.inputs[0], right_factor(task), WAVES * instance.machine.wave);
        let (vector, shares) = (vector(task, sizes, self.staged), self.shares(task, threads));
        let (factor, stored) = match task.zeros {
            Some(_) => (task.sum_type(), right.dtype()),
            None => (task.dtype, task.dtype),
        };
        let mut right = dense_if_constant(right, stored);
        if let Kind::Conv { window, .. } = &task.kind {
            instance.sizes(&[("CHANNELS", right.shape()[4])]);
            right = right.reshaped(&[batch * n, k]).expect("a convolution's weights are dense");
            instance.window(window, left.shape());
        }
        instance.sizes(&[("M", m), ("N", n), ("K", k)]);
        instance.settings(&[("TILE_M", self.m), ("TILE_N", self.n), ("DEPTH", self.depth)]);
        // Each wave's part of the tile is as near to a square as can be.
        let across =
            [(4 * self.n <= self.m, 1), (4 * self.m <= self.n, 4)].into_iter().find(|it| it.0);
        instance.settings(&[("STAGES", self.stages), ("WAVES_N", across.map_or(2, |it| it.1))]);
        instance.flags(&[
            ("CONVOLUTION", task.kind != Kind::MatMul),
            ("ADVANCE", self.flags.has("offsets", "advanced")),
            ("PIPELINE", self.flags.has("pipeline", "true")),
            ("UNROLLED", self.flags.has("unroll", "true")),
        ]);
        instance.alias("Factor", factor);
        instance.alias("Staged", self.staged);
        instance.alias("Core", self.core());
        staging::add_factor(instance, 0, left, [vector, shares[0]], self.flags);
        staging::add_factor(instance, 1, &right, [vector, shares[1]], self.flags);
        Output::new(instance).add_to(instance);
        Kernel::new(kernel::product, choice, self.blocks(sizes) * threads, threads)
    }

    fn core(self) -> &'static str {
        match self.flags {
            flags if flags.has("cores", "intrinsic") => "MatrixCore<Staged>",
            flags if flags.has("cores", "asm") => "MatrixCore<Staged, true>",
            flags if flags.has("fma", "asm") => "LaneByLane<Staged, AssemblyFma>",
            _ => "LaneByLane<Staged>",
        }
    }
}

fn dense_if_constant(factor: Operand, dtype: DType) -> Operand {
    let Operand::Constant(weights) = &factor else { return factor };
    let ty = TensorType::new(dtype, weights.shape());
    let mut bytes = vec![0; ty.bytes()];
    weights.copy_into(dtype, &mut bytes, &Layout::dense(&ty.shape));
    Operand::Constant(Tensor::from_bytes(ty, bytes).expect("the sizes agree"))
}
