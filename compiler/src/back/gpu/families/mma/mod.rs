//! The kernels on `mma.sync`, which every NVIDIA GPU has.

mod choice;
mod cost;
pub(in crate::back::gpu) mod patch;
mod problem;
mod tiling;

pub(super) use choice::{Candidate, Problems};
use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;
use problem::{Problem, Right, Source};
pub(in crate::back::gpu) use problem::{multiplies, piece, tap_bytes, unusable_factors};
use tiling::Tiling;

use super::hopper::{BAND, add_moments};
use super::product::Sizes;
use crate::back::gpu::instance::{Instance, Kernel, Placed};
use crate::back::gpu::output::Output;
use crate::ir::{DType, Layout, Tensor};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Task, View};

/// The bytes that one copy moves, and that the cores read from a row at once.
const CHUNK: usize = 16;
/// The bytes of each row that one instruction multiplies.
const STEP: usize = 32;

fn instantiate(
    instance: &mut Instance<'_>,
    choice: Choice,
    problem: &Problem,
    tiling: Tiling,
) -> Kernel {
    let (task, Sizes { batch, m, n, .. }) = (instance.task, problem.sizes);
    instance.sizes(&[("BATCH", batch), ("M", m)]);
    for (source, name) in problem.sources.iter().zip(["First", "Second"]) {
        add_source(instance, source, name);
    }
    if let Some((prologue, task)) = problem.prologue.zip(instance.fitting.prologue.as_ref()) {
        prologue.add_to(instance, task);
    }
    add_shared(instance, n);
    instance.settings(&[
        ("TILE_M", tiling.m),
        ("TILE_N", tiling.n),
        ("WARPS_M", tiling.warps[0]),
        ("WARPS_N", tiling.warps[1]),
        ("SLICES", tiling.slices),
        ("DEPTH", tiling.depth),
        ("STAGES", tiling.stages),
        ("RING_BYTES", tiling.ring_bytes(problem)),
    ]);
    instance.flags(&[
        ("PREPARED", problem.prologue.is_some()),
        ("GROUPED", task.kind != Kind::MatMul),
        ("WEIGHTS", matches!(problem.sources[0].right, Right::Weights(_))),
        ("TRANSPOSED", problem.is_transposed()),
    ]);
    let (threads, blocks) = (tiling.threads(), tiling.blocks(problem));
    Kernel {
        shared_bytes: tiling.shared_bytes(problem),
        resident: tiling.resident(problem, instance.machine),
        ..Kernel::new(kernel::mma_product, choice, blocks * threads, threads)
    }
}

/// The type in which the cores take the right factor.
fn right_type(task: &Task) -> DType {
    if task.zeros.is_some() { task.inputs[1].dtype() } else { task.dtype }
}

/// The products on the cores that make up each one.
pub(super) fn terms(task: &Task) -> usize {
    if task.dtype == DType::F32 && !task.config.takes_tf32 { 3 } else { 1 }
}

/// Adds what both kernels need after their sources, for groups of this many columns.
fn add_shared(instance: &mut Instance<'_>, columns: usize) {
    /// The most words of a norm's sums that a lane has in flight.
    const HELD_WORDS: usize = 16;
    let (task, is_joined) = (instance.task, instance.fitting.joined.is_some());
    let other = if is_joined { "second" } else { "first" };
    instance.alias("Second", format_args!("decltype({other})"));
    instance.member(format_args!("DEVICE const Second& other() const {{ return {other}; }}"));
    // Early workgroups of this family would crowd onto whichever multiprocessors are idle.
    let admits = instance.machine.has_warpgroups || instance.fitting.beside.is_some();
    instance.flags(&[("JOINED", is_joined), ("ADMITS", admits)]);
    instance.sizes(&[("N", columns)]);
    add_moments(instance, HELD_WORDS, columns.div_ceil(BAND));
    Output::new(instance).add_to(instance);
    if task.inputs[1].as_constant().is_some() && !instance.machine.has_warpgroups {
        instance.member("Ahead ahead;");
        instance.look_ahead();
    } else {
        instance.member("NothingAhead ahead;");
    }
    instance.alias("Left", task.dtype);
    instance.alias("Right", right_type(task));
    instance.alias("Sum", task.sum_type());
    instance.settings(&[("TERMS", terms(task))]);
}

/// Adds the distances between the neighbours in an image `[n, d, h, w, c]`.
fn add_steps(instance: &mut Instance<'_>, image: &View) {
    let names = ["IMAGE_STEP", "PLANE_STEP", "LINE_STEP", "PIXEL_STEP", "CHANNEL_STEP"];
    instance.constants("Offset", &Vec::from_iter(names.into_iter().zip(&image.layout.strides)));
}

/// Adds a member whose type has this name, and which holds both factors of a product.
fn add_source(instance: &mut Instance<'_>, source: &Source, name: &str) {
    instance.member(format_args!("struct {name} {{"));
    instance.matrix("a", &source.left.clone().into());
    match &source.right {
        Right::Rows(view) | Right::Columns(view) => instance.matrix("b", &view.clone().into()),
        Right::Weights(weights) => {
            let (dtype, row) = (right_type(instance.task), source.row_bytes());
            let layout = Layout::dense(&[source.columns, row / dtype.size()]);
            let fill = |place: &mut [u8]| in_chunks(weights, dtype, source.columns, row, place);
            let offset = instance.weights.add_with(source.columns * row, fill);
            let placed = Placed { address: Argument::Weights { offset }, dtype, layout };
            instance.member(format_args!("{} b;", placed.matrix()));
            instance.pointer(dtype, placed.address);
        }
    }
    instance.sizes(&[("TAP_BYTES", source.tap_bytes), ("ROW_BYTES", source.row_bytes())]);
    instance.settings(&[("LEFT_PIECE", source.pieces[0]), ("RIGHT_PIECE", source.pieces[1])]);
    instance.flags(&[("WINDOWS", source.window.is_some())]);
    if let Some(window) = &source.window {
        instance.window(window, &source.left.layout.shape);
        add_steps(instance, &source.left);
    }
    instance.member(format_args!("}} {};", name.to_lowercase()));
}

/// Writes `[columns.., taps.., channels]` to zeros, as rows of these bytes in which each tap starts
/// a chunk.
fn in_chunks(weights: &Tensor, dtype: DType, columns: usize, row_bytes: usize, place: &mut [u8]) {
    let shape = weights.shape();
    let mut layout = Layout::dense(shape);
    let channels = shape[shape.len() - 1];
    let (row, tap) =
        (weights.elements() / columns, channels.next_multiple_of(CHUNK / dtype.size()));
    for stride in layout.strides.iter_mut().rev().skip(1) {
        let (rows, taps) = (*stride as usize / row, *stride as usize % row / channels);
        *stride = (rows * row_bytes / dtype.size() + taps * tap) as isize;
    }
    weights.copy_into(dtype, place, &layout);
}
