//! The kernels that use Hopper's copy engine and warpgroup products.

pub(super) mod attention;
mod cost;
mod instruction;
mod pack;
mod problem;
mod prologue;
pub(in crate::back::gpu) mod stem;
mod tiling;

use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;
use instruction::Manner;
pub(super) use pack::pack;
pub(in crate::back::gpu) use problem::{Problem, could_take};
pub(in crate::back::gpu) use prologue::Prologue;
pub(super) use tiling::Tiling;

use super::float;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::output::Output;
use crate::ir::{DType, WindowAxis};
use crate::schedule::records::Choice;

/// The bytes of a swizzled row in shared memory.
const ROW_BYTES: usize = 128;
/// The bytes of each row that one instruction multiplies.
const STEP_BYTES: usize = 32;
/// The columns within which the weights are reordered, for units of eight.
pub(in crate::back::gpu) const BAND: usize = 32;

pub(super) fn instantiate(
    instance: &mut Instance<'_>,
    choice: Choice,
    problem: &Problem,
    tiling: Tiling,
) -> Kernel {
    let (task, finish) = (instance.task, Finish::of(instance.task));
    instance.member("const u8* weights;");
    let (unit, unpacked) = (tiling.unit(problem, &finish), &instance.fitting.unpacked);
    let weights = match unpacked {
        Some(view) => Argument::Arena { offset: instance.address(view) },
        None => {
            let packed = problem.sources.iter().map(|x| pack(&x.weights, x.dtypes[1], unit));
            let mut packed = packed.collect::<Vec<_>>().concat();
            if task.dtype == DType::F32 {
                let block_bytes = problem.n.next_multiple_of(4 * unit) * ROW_BYTES;
                packed = pack::as_tf32(&packed, block_bytes, problem.planes());
            }
            Argument::Weights { offset: instance.weights.add_bytes(&packed) }
        }
    };
    instance.pointer(DType::U8, weights);
    add_sources(instance, problem, tiling);
    let measured = if tiling.split == 1 { tiling.n } else { BAND };
    add_moments(instance, tiling.held_words(), problem.n.div_ceil(measured));
    Output::new(instance).add_to(instance);
    if let Some((prologue, task)) = problem.prologue.zip(instance.fitting.prologue.as_ref()) {
        prologue.add_to(instance, task);
    }

    let (dtypes, blocks) = (problem.sources[0].dtypes, tiling.blocks(problem, instance.machine));
    instance.alias("Sum", task.sum_type());
    if problem.terms == 0 {
        instance.member(instruction::from_shared("multiply", dtypes, tiling.n, Manner::Adding));
    } else {
        instance.alias("Element", task.dtype);
        for (name, manner) in [("multiply", Manner::Adding), ("restart", Manner::Replacing)] {
            instance.member(instruction::from_registers(name, task.dtype, tiling.n, manner));
        }
    }
    instance.sizes(&[("M", tiling.rows(problem)), ("N", problem.n)]);
    instance.settings(&[
        ("TILE_M", tiling.m),
        ("TILE_N", tiling.n),
        ("UNIT", unit),
        ("GROUPS", tiling.groups),
        ("SPLIT", tiling.split),
        ("STAGES", tiling.stages),
        ("BLOCKS", blocks),
        ("SHIFTS", tiling.shifts),
        ("TURNS", tiling.turns(problem)),
        ("STEPS", problem.steps()),
        ("TERMS", problem.terms),
        ("PANTRY", tiling.pantry(problem, &finish)),
        ("GATES", tiling.gates(problem, &finish)),
        ("UNITS_AHEAD", tiling.sums_ahead(problem, &finish) / unit),
    ]);
    instance.flags(&[
        ("PREPARED", problem.prologue.is_some()),
        ("UNPACKED", unpacked.is_some()),
        ("SHELF", finish.constant_bytes > 0),
        ("BORROWS_REGISTERS", tiling.borrows_registers()),
        ("BACKWARDS", instance.fitting.backwards && tiling.tiles(problem) > blocks),
    ]);
    Kernel {
        function: kernel::hopper_product,
        choice,
        blocks,
        threads: tiling.threads(),
        cluster: tiling.split,
        shared_bytes: tiling.shared_bytes(problem, &finish),
        resident: tiling.resident,
    }
}

/// Adds `First` and `Second`, which say where the rows come from, and their descriptors.
fn add_sources(instance: &mut Instance<'_>, problem: &Problem, tiling: Tiling) {
    for (name, source) in ["First", "Second"].iter().zip(&problem.sources) {
        let pitch = source.pitch(tiling.shifts);
        let offset = instance.address(&source.rows);
        instance.tiles(source.tiles(offset, tiling.fetched_rows(problem), pitch));
        instance.member(format_args!("struct {name} {{"));
        instance.flags(&[("WINDOWS", source.window.is_some())]);
        instance.settings(&[
            ("TAP_TURNS", source.tap_turns()),
            ("TURNS", source.blocks() / tiling.shifts),
            ("PITCH", pitch),
        ]);
        match &source.window {
            Some(window) => instance.window(window, &source.rows.layout.shape),
            None => instance.window(&[WindowAxis::new(1); 3], &[1; 5]),
        }
        instance.member("};");
    }
    if problem.sources.len() == 1 {
        instance.alias("Second", "First");
    }
}

/// Adds the sums that stand in for a norm before this layer, and for one after it, to which it
/// leaves this many parts of each row.
pub(super) fn add_moments(instance: &mut Instance<'_>, held_words: usize, own_parts: usize) {
    let (before, after) = (&instance.fitting.norm, &instance.fitting.measures);
    instance.flags(&[("NORMED", before.is_some()), ("MEASURED", after.is_some())]);
    if let Some(norm) = before {
        let parts = instance.parts.get(&norm.sums.buffer).copied();
        instance.sizes(&[("NORM_COLUMNS", norm.columns), ("NORM_PARTS", parts.unwrap_or(1))]);
        instance.settings(&[("HELD_WORDS", held_words)]);
        instance.flags(&[("CENTRED", norm.centred), ("READY", parts.is_none())]);
        instance.constants("f32", &[("EPSILON", float(norm.epsilon))]);
        instance.member("const f32* norm_sums;");
        instance.pointer(DType::F32, Argument::Arena { offset: instance.address(&norm.sums) });
    }
    if let Some(sums) = after {
        instance.parts.insert(sums.buffer, own_parts);
        instance.member("f32* own_sums;");
        instance.pointer(DType::F32, Argument::Arena { offset: instance.address(sums) });
    }
}

/// The adjacent outputs of one thread, where tiles have this many columns and results this size.
/// Stores are slow unless four threads fill 64 bytes.
fn unit(columns: [usize; 2], bytes: usize) -> usize {
    let [all, tile] = columns;
    if bytes == 1 && all.is_multiple_of(16) && tile.is_multiple_of(2 * BAND) { 16 } else { 8 }
}
