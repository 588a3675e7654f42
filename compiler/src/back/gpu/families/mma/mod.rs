//! The kernels on `mma.sync`, which every NVIDIA GPU has.

mod cost;
pub(in crate::back::gpu) mod patch;
mod problem;
mod tiling;

use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;
pub(in crate::back::gpu) use problem::{Problem, multiplies, piece, tap_bytes, unusable_factors};
use problem::{Right, Source};
pub(super) use tiling::Tiling;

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

pub(super) fn instantiate(
    instance: &mut Instance<'_>,
    choice: Choice,
    problem: &Problem,
    tiling: Tiling,
) -> Kernel {
    /// The most words of a norm's sums that a lane has in flight.
    const HELD_WORDS: usize = 16;
    let (task, Sizes { batch, m, n, .. }) = (instance.task, problem.sizes);
    add_types(instance);
    instance.sizes(&[("BATCH", batch), ("M", m), ("N", n)]);
    for (source, name) in problem.sources.iter().zip(["First", "Second"]) {
        add_source(instance, source, name);
    }
    let other = if problem.sources.len() > 1 { "second" } else { "first" };
    instance.alias("Second", format_args!("decltype({other})"));
    instance.member(format_args!("DEVICE const Second& other() const {{ return {other}; }}"));
    add_moments(instance, HELD_WORDS, n.div_ceil(BAND));
    Output::new(instance).add_to(instance);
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
        ("JOINED", problem.sources.len() > 1),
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

fn add_types(instance: &mut Instance<'_>) {
    let task = instance.task;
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
