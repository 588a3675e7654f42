//! The attention of `thin_attention.hip`, for so few queries that reading the keys takes all the time.

use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;

use super::attention::{self, by_head};
use super::moves::{add_guard, only};
use crate::Result;
use crate::back::gpu::flags;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST};
use crate::back::gpu::machine::Machine;
use crate::back::gpu::output::Output;
use crate::ir::{DType, Scoring, ZeroRows};
use crate::schedule::{Kind, Operand, Task, View};

const THREADS: usize = 256;
/// The bytes of one feature's mix over some keys, with their highest score and total share.
const PART_BYTES: usize = 16;

/// An operand, and the map that would have written its buffer if the kernel did not compute it.
#[derive(Clone)]
pub(in crate::back::gpu) struct Source {
    pub operand: Operand,
    pub map: Option<Task>,
}

/// A write of one row to a cache, which the kernel does.
#[derive(Clone)]
pub(in crate::back::gpu) struct Append {
    /// `[images, key heads, width]`.
    pub row: Source,
    pub place: Operand,
}

/// An attention that the kernel can run, and how workgroups divide it.
#[derive(Clone)]
pub(in crate::back::gpu) struct ThinAttention {
    /// The heads that a workgroup takes together.
    bunch: usize,
    jobs: usize,
    /// The workgroups that divide the keys of a job.
    split: usize,
    on_cores: bool,
    /// The map of the queries, if the kernel computes them.
    pub queries: Option<Task>,
    /// For the keys and the values.
    pub appends: Option<[Append; 2]>,
    /// Where workgroups leave their parts, if they cannot merge them themselves.
    pub parts: Option<View>,
    /// Whether this is the step that merges those.
    pub merges: bool,
}

impl ThinAttention {
    /// Only if the queries are few enough for this to be the best kernel.
    pub fn of(task: &Task, machine: &Machine) -> Option<Self> {
        const MOST_QUERIES: usize = 4;
        let Kind::Attention(Scoring { zero_rows, .. }) = task.kind else { return None };
        let [images, queries, heads, depth, keys, shared, features] = attention::sizes(task);
        let suits = |width: usize| width.is_multiple_of(WIDEST) && width <= THREADS;
        let is_spanned = task.mask_and_spans()[1].is_some();
        if !(queries == 1 || is_spanned && queries <= MOST_QUERIES)
            || !(suits(depth) && suits(features))
            || task.dtype == DType::F64
            || zero_rows == ZeroRows::Undefined
            || i32::try_from(2 * keys).is_err()
        {
            return None;
        }
        let on_cores = machine.has_warpgroups
            && task.dtype.size() == 2
            && task.inputs[1..3].iter().all(|x| x.dtype() == task.dtype);
        // A core has eight rows for heads, and a lane the registers for four.
        let (group, most) = (heads / shared, if on_cores && features <= 128 { 8 } else { 4 });
        let bunch = group.div_ceil(group.div_ceil(most));
        let jobs = images * queries * shared * group.div_ceil(bunch);
        let (queries, appends, parts, merges) = Default::default();
        let lone = Self { bunch, jobs, split: 1, on_cores, queries, appends, parts, merges };
        // A length that only a run knows takes the same time under any bound.
        let passes = keys.div_ceil(lone.tile(task, machine) * THREADS / machine.wave);
        let wanted = if is_spanned && passes > 1 { usize::MAX } else { passes / 2 };
        let most = if machine.has_warpgroups { 8 } else { 16 };
        let split = 1 << wanted.min(machine.processors / jobs).clamp(1, most).ilog2();
        Some(Self { split, ..lone })
    }

    /// The bytes of [`Self::parts`], if it needs them.
    pub fn part_bytes(&self, task: &Task, machine: &Machine) -> Option<usize> {
        let bytes = self.jobs * self.split * self.items(task) * PART_BYTES;
        (self.split > 1 && !machine.has_warpgroups).then_some(bytes)
    }

    /// The results of a job.
    fn items(&self, task: &Task) -> usize {
        self.bunch * task.inputs[2].shape()[3]
    }

    /// The keys that a wave takes at a time.
    fn tile(&self, task: &Task, machine: &Machine) -> usize {
        if self.on_cores { 16 } else { 2 * machine.wave / key_lanes(task) }
    }

    fn shared_bytes(&self, task: &Task, machine: &Machine) -> usize {
        let [depth, features] = [1, 2].map(|at| task.inputs[at].shape()[3]);
        let rows = 4 * (self.bunch * (depth + 8) + depth + features);
        let waves = 4 * THREADS / machine.wave * self.bunch * (features + 6);
        rows + waves + PART_BYTES * (self.items(task) + 2)
    }

    pub(super) fn instantiate(
        &self,
        instance: &mut Instance<'_>,
        scoring: Scoring,
    ) -> Result<Kernel> {
        let (task, machine) = (instance.task, instance.machine);
        let choice = if self.merges {
            only(instance, "merge", [self.jobs, self.items(task), self.split])?
        } else {
            let id = format!("{} thin", attention::id(task, scoring));
            instance.choose(id, vec![(0.0, flags::thin_config(machine), ())])?.0
        };
        attention::add_problem(instance, scoring);
        instance.alias("Element", task.dtype);
        let shared_bytes = self.shared_bytes(task, machine);
        instance
            .constants("u32", &[("BUNCH", self.bunch), ("JOBS", self.jobs), ("SPLIT", self.split)]);
        instance
            .constants("u32", &[("KEY_LANES", key_lanes(task)), ("SHARED_BYTES", shared_bytes)]);
        instance.flags(&[("ON_CORES", self.on_cores), ("APPENDS", self.appends.is_some())]);
        Source { operand: by_head(&task.inputs[0]), map: self.queries.clone() }
            .add_to(instance, "q");
        instance.matrix("k", &by_head(&task.inputs[1]));
        instance.matrix("v", &by_head(&task.inputs[2]));
        if let Some(appends) = &self.appends {
            for (name, Append { row, place }) in ["key", "value"].iter().zip(appends) {
                row.add_to(instance, &format!("new_{name}"));
                instance.matrix(&format!("{name}_place"), place);
            }
            add_guard(instance);
        }
        instance.member("u8* parts;");
        let offset = self.parts.as_ref().map_or(0, |parts| instance.address(parts));
        instance.pointer(DType::U8, Argument::Arena { offset });
        if self.merges {
            let items = self.jobs * self.items(task);
            return Ok(Kernel::new(kernel::merge_attention, choice, items, THREADS));
        }
        let (function, cluster) = match machine.has_warpgroups {
            true => (kernel::hopper_thin_attention, self.split),
            false => (kernel::thin_attention, 1),
        };
        let kernel = Kernel::new(function, choice, self.jobs * self.split * THREADS, THREADS);
        // It then leaves the registers for the products on both sides of it.
        let resident = if self.on_cores && key_lanes(task) <= 16 { 2 } else { 1 };
        Ok(Kernel { cluster, shared_bytes, resident, ..kernel })
    }
}

/// The lanes that share a key, each with eight of its features.
fn key_lanes(task: &Task) -> usize {
    (task.inputs[1].shape()[3].max(task.inputs[2].shape()[3]) / WIDEST).next_power_of_two()
}

impl Source {
    /// Adds a member that gives an element for a row and a column.
    fn add_to(&self, instance: &mut Instance<'_>, name: &str) {
        let (Some(map), Some(view)) = (&self.map, self.operand.as_view()) else {
            return instance.matrix(name, &self.operand);
        };
        let program = Output::of(map, instance);
        program.add_program(instance, map, &format!("Program_{name}"));
        instance.member(";");
        let (matrix, (_, columns)) = (instance.place(&self.operand).matrix(), program.shape());
        let first = view.layout.offset - map.output.layout.offset;
        instance
            .member(format_args!("Computed<Program_{name}, {matrix}, {first}, {columns}> {name};"));
    }
}
