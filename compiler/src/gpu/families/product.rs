//! Matrix products and convolutions: the choice of kernel, and the portable one of `product.hip`.

use super::hopper::{self, Problem};
use super::hopper_cost::Tiling;
use super::{crossed, window_id};
use crate::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::gpu::machine::Machine;
use crate::gpu::output::{Finish, Output};
use crate::ir::DType;
use crate::plan::Choice;
use crate::schedule::{Kind, Operand, Task};
use crate::{Config, Result};

/// `batch` products of `[m, k]` by `[k, n]`. A convolution has one for each group.
#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    m: usize,
    n: usize,
    k: usize,
}

#[derive(Clone, Copy)]
struct Portable {
    m: usize,
    n: usize,
    depth: usize,
    stages: usize,
}

enum Algorithm {
    Portable(Portable),
    Hopper(Tiling),
}

pub(super) fn product(instance: &mut Instance<'_>) -> Result<Kernel> {
    /// Puts every portable candidate after Hopper's own.
    const LAST_RESORT: f64 = 1e12;
    let (task, machine) = (instance.task, instance.machine);
    let (sizes, finish) = (Sizes::of(task), Finish::of(task));
    let problem = Problem::of(task).filter(|_| machine.hopper);
    let mut candidates = Vec::new();
    for tile in Portable::all(task.dtype) {
        let cycles = tile.cycles(sizes, task.dtype, machine) + LAST_RESORT;
        candidates.push((cycles, tile.config(), Algorithm::Portable(tile)));
    }
    if let Some(problem) = &problem {
        for tiling in Tiling::all(problem, machine) {
            let cycles = tiling.cycles(problem, &finish, machine);
            candidates.push((cycles, tiling.config(), Algorithm::Hopper(tiling)));
        }
    }
    let (dtype, Sizes { batch, m, n, k }) = (task.dtype, sizes);
    let id = match &task.kind {
        Kind::Conv { window, .. } => {
            let groups = if batch > 1 { format!(" g{batch}") } else { String::new() };
            format!(
                "conv {dtype} {} o{}{groups}",
                window_id(task.inputs[0].shape(), window),
                batch * n
            )
        }
        _ => format!(
            "matmul {dtype} {}",
            crossed([batch, m, k, n].into_iter().skip((batch == 1).into()))
        ),
    };
    let layout = match &problem {
        None if machine.hopper && dtype == DType::F16 => " irregular",
        _ => "",
    };
    match instance.choose(format!("{id}{layout}{}", finish.id), candidates)? {
        (choice, Algorithm::Portable(tile)) => Ok(portable(instance, choice, sizes, tile)),
        (choice, Algorithm::Hopper(tiling)) => {
            let problem = problem.expect("Hopper's candidates come from its problem");
            Ok(hopper::instantiate(instance, choice, &problem, tiling))
        }
    }
}

impl Sizes {
    fn of(task: &Task) -> Self {
        let (output, right) = (&task.output.layout, task.inputs[1].shape());
        let columns = output.shape[output.shape.len() - 1];
        let rows = output.elements() / columns;
        if let Kind::Conv { groups, .. } = task.kind {
            return Self {
                batch: groups,
                m: rows,
                n: columns / groups,
                k: right[1..].iter().product(),
            };
        }
        let m = output.shape[output.shape.len() - 2];
        Self { batch: rows / m, m, n: columns, k: right[right.len() - 2] }
    }
}

/// The right factor with the summed dimension last: `[batch.., n, k]`, or a convolution's `[n, k]`.
pub(super) fn right_factor(task: &Task) -> Operand {
    let (right, rank) = (&task.inputs[1], task.inputs[1].shape().len());
    if task.kind == Kind::MatMul {
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        return right.viewed(|layout| layout.transposed(&order));
    }
    right.clone()
}

fn portable(instance: &mut Instance<'_>, choice: Choice, sizes: Sizes, tile: Portable) -> Kernel {
    let (task, Sizes { batch, m, n, k }) = (instance.task, sizes);
    let (left, mut right) = (&task.inputs[0], right_factor(task));
    if let Operand::Constant(weights) = &right {
        // The cast also makes them dense.
        let ty = crate::ir::TensorType::new(task.dtype, weights.shape());
        let mut bytes = vec![0; ty.bytes()];
        weights.copy_into(task.dtype, &mut bytes, &crate::ir::Layout::dense(&ty.shape));
        right = Operand::Constant(crate::Tensor::from_bytes(ty, bytes).expect("the sizes agree"));
    }
    let mut run = k;
    if let Kind::Conv { window, .. } = &task.kind {
        run = right.shape()[4];
        right = right.reshaped(&[batch * n, k]).expect("a convolution's weights are dense");
        instance.sizes(&[("CHANNELS", run)]);
        instance.window(window, left.shape());
    }
    let vector = dividing(run, WIDEST.min(16 / staged_bytes(task.dtype)));
    instance.sizes(&[("M", m), ("N", n), ("K", k)]);
    instance.settings(&[("TILE_M", tile.m), ("TILE_N", tile.n), ("DEPTH", tile.depth)]);
    instance.settings(&[("STAGES", tile.stages), ("VECTOR", vector)]);
    instance.flags(&[("CONVOLUTION", task.kind != Kind::MatMul)]);
    instance.alias("Factor", task.dtype);
    instance.matrix("a", left);
    instance.matrix("b", &right);
    Output::new(instance).add_to(instance);
    let threads = 4 * instance.machine.wave;
    Kernel::new("product", &["atom", "product"], choice, tile.blocks(sizes) * threads, threads)
}

/// The size of a factor's element in shared memory.
fn staged_bytes(dtype: DType) -> usize {
    if dtype == DType::F16 { 2 } else { dtype.size().max(4) }
}

impl Portable {
    fn all(dtype: DType) -> impl Iterator<Item = Self> {
        let tiles = [(32, 32, 256), (64, 64, 128), (128, 64, 64)];
        tiles.into_iter().flat_map(move |(m, n, row_bytes)| {
            [2, 1].map(|stages| Self { m, n, depth: row_bytes / staged_bytes(dtype), stages })
        })
    }

    fn config(self) -> Config {
        let config = Config::default().with("algorithm", "portable").with("stages", self.stages);
        config.with("tile", crossed([self.m, self.n]))
    }

    fn blocks(self, sizes: Sizes) -> usize {
        sizes.batch * sizes.m.div_ceil(self.m) * sizes.n.div_ceil(self.n)
    }

    fn cycles(self, sizes: Sizes, dtype: DType, machine: &Machine) -> f64 {
        const LATENCY: f64 = 600.0;
        let (threads, turns) = (4 * machine.wave, sizes.k.div_ceil(self.depth));
        let products_at_once = if dtype == DType::F16 { 16 } else { 1 };
        let multiplying = self.m * self.n * self.depth / threads / products_at_once;
        let staging = (self.m + self.n) * self.depth / threads * 3 + 20 / self.stages;
        let issuing = machine.issue_cycles(self.blocks(sizes) * threads, multiplying + staging);
        turns as f64 * issuing.max(LATENCY + staging as f64)
    }
}
