//! The product of `product.hip`, which takes any type and layout on either vendor's hardware.

use super::crossed;
use super::product::{Sizes, right_factor};
use crate::gpu::flags::{Abilities, Flags};
use crate::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::gpu::machine::{Machine, Vendor};
use crate::gpu::output::Output;
use crate::ir::{DType, Layout, TensorType};
use crate::plan::Choice;
use crate::schedule::{Kind, Operand, Task};
use crate::{Config, Tensor};

/// The waves of a workgroup.
const WAVES: usize = 4;
/// Rows, columns, and the bytes of the summed dimension.
const TILES: [(usize, usize, usize); 3] = [(32, 32, 256), (64, 64, 128), (128, 64, 64)];

#[derive(Clone, Copy)]
pub(super) struct Portable {
    m: usize,
    n: usize,
    row_bytes: usize,
    stages: usize,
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
    let abilities = abilities(task, machine);
    let usual = Flags::usual(abilities);
    let asked = usual.with_config(&instance.options.config, abilities);
    let asked = asked.with_config(&task.config, abilities);
    let mut candidates = Vec::new();
    for flags in asked.variations(abilities) {
        let config = flags.config(machine.vendor).with("algorithm", "portable");
        let penalty = if flags == asked { 0.0 } else { VARIATION };
        for (m, n, row_bytes) in TILES {
            for stages in [2, 1] {
                let tile = Portable { m, n, row_bytes, stages, flags };
                let config = config.clone().with("stages", stages).with("tile", crossed([m, n]));
                candidates.push((tile.cycles(sizes, task.dtype, machine) + penalty, config, tile));
            }
        }
    }
    let unbuffered = if machine.vendor == Vendor::Amd && !abilities.buffers { " far" } else { "" };
    (candidates, asked.id(usual) + unbuffered)
}

fn abilities(task: &Task, machine: &Machine) -> Abilities {
    const LARGEST_BUFFER: usize = 1 << 31;
    let fits = |factor: &Operand| match factor.as_view() {
        Some(view) => {
            view.layout.strides.iter().all(|&stride| stride >= 0)
                && view.layout.span().len() * view.dtype.size() < LARGEST_BUFFER
        }
        None => {
            let element = factor.dtype().size().max(task.dtype.size());
            factor.shape().iter().product::<usize>() * element < LARGEST_BUFFER
        }
    };
    let amd = machine.vendor == Vendor::Amd;
    let sums_in_f32 = matches!(task.dtype, DType::F16 | DType::BF16 | DType::F32);
    Abilities {
        vendor: machine.vendor,
        buffers: amd && task.inputs[..2].iter().all(fits),
        // CDNA's, with its waves of 64, are the only cores that multiply `f32` exactly.
        cores: task.dtype == DType::F16 || sums_in_f32 && amd && machine.wave == 64,
        sums_in_f32,
    }
}

impl Portable {
    /// The type of a factor's elements in shared memory.
    fn staged(self, dtype: DType) -> DType {
        match dtype {
            DType::F16 if !self.flags.has("cores", "off") => dtype,
            DType::F16 | DType::BF16 | DType::F32 => DType::F32,
            DType::F64 => dtype,
            _ if dtype.size() == 8 => DType::U64,
            _ => DType::U32,
        }
    }

    fn depth(self, dtype: DType) -> usize {
        self.row_bytes / self.staged(dtype).size()
    }

    fn blocks(self, sizes: Sizes) -> usize {
        sizes.batch * sizes.m.div_ceil(self.m) * sizes.n.div_ceil(self.n)
    }

    fn cycles(self, sizes: Sizes, dtype: DType, machine: &Machine) -> f64 {
        const LATENCY: f64 = 600.0;
        let (threads, depth) = (WAVES * machine.wave, self.depth(dtype));
        let products_at_once = if self.staged(dtype) == DType::F16 { 16 } else { 1 };
        let multiplying = self.m * self.n * depth / threads / products_at_once;
        let staging = (self.m + self.n) * depth / threads * 3 + 20 / self.stages;
        let issuing = machine.issue_cycles(self.blocks(sizes) * threads, multiplying + staging);
        sizes.k.div_ceil(depth) as f64 * issuing.max(LATENCY + staging as f64)
    }

    pub fn instantiate(self, instance: &mut Instance<'_>, choice: Choice, sizes: Sizes) -> Kernel {
        let (task, Sizes { batch, m, n, k }) = (instance.task, sizes);
        let (left, mut right) =
            (&task.inputs[0], dense_if_constant(right_factor(task), task.dtype));
        let mut run = k;
        if let Kind::Conv { window, .. } = &task.kind {
            run = right.shape()[4];
            right = right.reshaped(&[batch * n, k]).expect("a convolution's weights are dense");
            instance.sizes(&[("CHANNELS", run)]);
            instance.window(window, left.shape());
        }
        let (staged, depth) = (self.staged(task.dtype), self.depth(task.dtype));
        let vector = dividing(run, WIDEST.min(16 / staged.size()));
        instance.sizes(&[("M", m), ("N", n), ("K", k)]);
        instance.settings(&[("TILE_M", self.m), ("TILE_N", self.n), ("DEPTH", depth)]);
        instance.settings(&[("STAGES", self.stages), ("VECTOR", vector)]);
        instance.flags(&[
            ("CONVOLUTION", task.kind != Kind::MatMul),
            ("ADVANCE", self.flags.has("offsets", "advanced")),
            ("PIPELINE", self.flags.has("pipeline", "true")),
            ("UNROLLED", self.flags.has("unroll", "true")),
        ]);
        instance.alias("Factor", task.dtype);
        instance.alias("Staged", staged);
        instance.alias("Core", self.core(instance.machine.vendor));
        self.add_factor(instance, "a", "ReadA", left);
        self.add_factor(instance, "b", "ReadB", &right);
        Output::new(instance).add_to(instance);
        let threads = WAVES * instance.machine.wave;
        Kernel::new("product", &["atom", "product"], choice, self.blocks(sizes) * threads, threads)
    }

    fn core(self, vendor: Vendor) -> &'static str {
        match vendor {
            Vendor::Nvidia => "Atom<Staged>",
            Vendor::Amd if self.flags.has("cores", "intrinsic") => "MatrixCore<Staged>",
            Vendor::Amd if self.flags.has("cores", "asm") => "MatrixCore<Staged, true>",
            Vendor::Amd if self.flags.has("fma", "asm") => "LaneByLane<Staged, AssemblyFma>",
            Vendor::Amd => "LaneByLane<Staged>",
        }
    }

    fn add_factor(self, instance: &mut Instance<'_>, name: &str, reader: &str, factor: &Operand) {
        let placed = instance.place(factor);
        instance.member(format_args!("{} {name};", placed.matrix()));
        instance.pointer(placed.dtype, placed.address);
        if self.flags.has("addressing", "pointer") {
            return instance.alias(reader, "Pointers");
        }
        let bytes = placed.layout.span().len() * placed.dtype.size();
        let assembly = self.flags.has("addressing", "buffer_asm");
        instance.alias(reader, format_args!("Buffers<{bytes}, {assembly}>"));
    }
}

fn dense_if_constant(factor: Operand, dtype: DType) -> Operand {
    let Operand::Constant(weights) = &factor else { return factor };
    let ty = TensorType::new(dtype, weights.shape());
    let mut bytes = vec![0; ty.bytes()];
    weights.copy_into(dtype, &mut bytes, &Layout::dense(&ty.shape));
    Operand::Constant(Tensor::from_bytes(ty, bytes).expect("the sizes agree"))
}
