//! The kernel of `hopper_stem.hip`: a convolution of an image with few channels.

use hardwire_kernels::hip::kernel;
use hardwire_program::Argument;

use super::instruction::Manner;
use super::{BAND, instruction, pack, unit};
use crate::back::gpu::families::window_id;
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel};
use crate::back::gpu::machine::Machine;
use crate::back::gpu::output::Output;
use crate::ir::{DType, Layout, Tensor, TensorType, WindowAxis};
use crate::schedule::{Kind, Task};
use crate::{Config, Result};

/// The elements that hold one stride's pixels.
const CHUNK: usize = 8;
/// The outputs of a line that one workgroup has.
const STRIP: usize = 64;
/// Holds the gate. compute-sanitizer also takes the last windows to be this much longer, as they
/// would be if they did not overlap.
const SLACK_BYTES: usize = 16 * STRIP;
const THREADS: usize = 128;
/// What one thread can hold while its loads are in flight.
const MOST_CHUNKS: usize = 12;

/// Whether the kernel can take this, which is one of the convolutions that Hopper could.
pub(in crate::back::gpu) fn suits(task: &Task) -> bool {
    const MOST_FILTERS: usize = 128;
    const MOST_WINDOW_CHUNKS: usize = 64;
    let Kind::Conv { window, .. } = &task.kind else { return false };
    let ([_, high, wide], filters) = (window, task.output.layout.shape[4]);
    task.inputs[0].as_view().is_some()
        && task.dtype != DType::F32
        && wide.stride * task.inputs[0].shape()[4] <= CHUNK
        && wide.dilation == 1
        && filters <= MOST_FILTERS
        && filters.is_multiple_of(CHUNK)
        && high.size * across(wide) <= MOST_WINDOW_CHUNKS
        && patch(window, 1) <= MOST_CHUNKS * THREADS
}

/// The chunks in one line of a window.
fn across(wide: &WindowAxis) -> usize {
    wide.size.div_ceil(wide.stride)
}

/// The chunks that a workgroup reads for this many lines of outputs.
fn patch([_, high, wide]: &[WindowAxis; 3], lines: usize) -> usize {
    ((lines - 1) * high.stride + high.reach()) * (STRIP + across(wide) - 1)
}

/// The same with the trimmed copies of the last chunks, and a strip of zeros.
fn stored_patch(window @ [_, high, wide]: &[WindowAxis; 3], lines: usize) -> usize {
    let rows = (lines - 1) * high.stride + high.reach();
    let trimmed = if wide.size.is_multiple_of(wide.stride) { 0 } else { rows * STRIP };
    patch(window, lines) + trimmed + STRIP
}

/// Whether the kernel should also take this max pool of its result. That saves a step, but leaves
/// room for fewer workgroups, which costs more than it gains on a large image or batch.
pub(in crate::back::gpu) fn suits_pool(
    task: &Task,
    pool: &[WindowAxis; 3],
    machine: &Machine,
) -> bool {
    const MOST_TAPS: usize = 3;
    let Kind::Conv { window, .. } = &task.kind else { return false };
    // Every window then holds a pixel.
    let is_small = |axis: &WindowAxis| {
        (2..=MOST_TAPS).contains(&axis.size)
            && (axis.stride, axis.dilation) == (2, 1)
            && axis.before.max(axis.after) < axis.size
    };
    let shape = &task.output.layout.shape;
    pool[0] == WindowAxis::new(1)
        && shape[0] * shape[2] * shape[3].div_ceil(STRIP) <= 4 * machine.processors
        && pool[1..].iter().all(is_small)
        && patch(window, pool[1].size) <= MOST_CHUNKS * THREADS
}

pub(in crate::back::gpu) fn instantiate(instance: &mut Instance<'_>) -> Result<Kernel> {
    let (task, machine) = (instance.task, instance.machine);
    let (Kind::Conv { window, .. }, Some(x), Some(weights)) =
        (&task.kind, task.inputs[0].as_view(), task.inputs[1].as_constant())
    else {
        unreachable!("a stem is a convolution of a buffer with constant weights");
    };
    let (&[images, _, height, width, filters], strides) =
        (&task.output.layout.shape[..], &x.layout.strides)
    else {
        unreachable!("a convolution has five dimensions");
    };
    let pooling = instance.fitting.pooling.as_ref();
    let [_, high, wide] = pooling.map_or([WindowAxis::new(1); 3], |it| it.window);
    let strips = width.div_ceil((STRIP - wide.size) / wide.stride + 1);
    let blocks = |lines: usize| images * height.div_ceil(lines) * strips;
    let summed = |lines: usize| (lines - 1) * high.stride + high.size;
    let candidate = |lines: usize| {
        // Loading a chunk takes about a third as long as multiplying and finishing an output.
        let work = patch(window, summed(lines)) + 3 * summed(lines) * STRIP;
        let cost = work * (blocks(lines).div_ceil(machine.processors) + 1);
        (cost as f64, Config::default().with("algorithm", "stem").with("lines", lines), lines)
    };
    let fits =
        |&lines: &usize| lines <= height && patch(window, summed(lines)) <= MOST_CHUNKS * THREADS;
    let candidates = [1, 2, 3, 4, 7].into_iter().filter(fits).map(candidate).collect();
    let (image, finish) = (window_id(&x.layout.shape, window), Finish::of(task).id);
    let pool = pooling.map(|it| format!(" pooled {}", window_id(&it.input, &it.window)));
    let pool = pool.unwrap_or_default();
    let id = format!("stem {} from {} {image} o{filters}{pool}{finish}", task.dtype, x.dtype);
    let (choice, lines) = instance.choose(id, candidates)?;

    let columns = filters.next_multiple_of(BAND);
    let unit =
        if pooling.is_some() { 8 } else { unit([filters, columns], task.output.dtype.size()) };
    let packed = pack::pack(&in_chunks(weights, &window[2], task.dtype), task.dtype, unit);
    let offset = instance.weights.add_bytes(&packed);
    instance.member("const u8* weights;");
    instance.pointer(DType::U8, Argument::Weights { offset });
    instance.matrix("x", &task.inputs[0]);
    Output::new(instance).add_to(instance);
    let steps = ["IMAGE_STEP", "LINE_STEP", "PIXEL_STEP", "CHANNEL_STEP"];
    let steps: Vec<_> = steps.into_iter().zip([0, 2, 3, 4].map(|axis| strides[axis])).collect();
    instance.constants("Offset", &steps);
    instance.member(instance.fitting.pixel_function(x.layout.shape[4]));
    instance.settings(&[("N", filters), ("CHANNELS", x.layout.shape[4]), ("LINES", lines)]);
    instance.window(window, &x.layout.shape);
    instance.alias("Element", task.dtype);
    instance.settings(&[("UNIT", unit)]);
    let sums = pooling.map_or(&task.output.layout.shape, |it| &it.input);
    instance.slide("PoolH", &high, sums[2]);
    instance.slide("PoolW", &wide, sums[3]);
    for (name, manner) in [("multiply", Manner::Adding), ("restart", Manner::Replacing)] {
        instance.member(instruction::from_shared(name, [task.dtype; 2], columns, manner));
    }
    let strip_bytes = pooling.map_or(0, |_| STRIP * (columns + 4) * DType::F32.size());
    Ok(Kernel {
        shared_bytes: packed.len()
            + 16 * stored_patch(window, summed(lines))
            + SLACK_BYTES
            + strip_bytes,
        resident: if columns <= 64 { 3 } else { 2 },
        ..Kernel::new(kernel::hopper_stem, choice, blocks(lines) * THREADS, THREADS)
    })
}

/// `[o, 1, kh, kw, c]` as a matrix `[o, k]` whose rows are laid out like a window's chunks.
fn in_chunks(weights: &Tensor, wide: &WindowAxis, dtype: DType) -> Tensor {
    let &[filters, _, height, _, channels] = weights.shape() else {
        unreachable!("a convolution has five dimensions");
    };
    let line = across(wide) * CHUNK;
    let ty = TensorType::new(dtype, [filters, height * line]);
    let mut bytes = vec![0; ty.bytes()];
    for (chunk, first) in (0..wide.size).step_by(wide.stride).enumerate() {
        let part = weights.narrowed(3, first..wide.size.min(first + wide.stride));
        let strides = [height * line, 0, line, channels, 1].map(|stride| stride as isize).into();
        let places = Layout { shape: part.shape().to_vec(), strides, offset: chunk * CHUNK };
        part.copy_into(dtype, &mut bytes, &places);
    }
    Tensor::from_bytes(ty, bytes).expect("the bytes were made for this type")
}
