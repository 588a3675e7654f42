//! Matrix products, and convolutions as products.

use hardwire_kernels::params::{self, List, MatMul, Patches, Product, Run};

use super::blocking::{Blocking, Problem};
use super::encode::Encoder;
use super::fit::{Fitted, Selector, dimensions, make_adjacent, reshape};
use super::machine::general;
use super::{epilogue, panels, sliding, winograd};
use crate::Result;
use crate::ir::{DType, Layout, WindowAxis};
use crate::schedule::{Kind, Operand, Rewriter, Task};

pub(super) fn fit_matmul(
    selector: &mut Selector<'_>,
    task: &mut Task,
    vectorised: bool,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let original = task.clone();
    let (batch, &[mut rows, mut columns]) =
        task.output.layout.shape.split_last_chunk().expect("it is a matrix");
    let (batches, depth) = (batch.iter().product(), task.inputs[0].shape()[batch.len() + 1]);
    reshape(task, 0, &[batches, rows, depth], rewriter);
    reshape(task, 1, &[batches, depth, columns], rewriter);
    if !vectorised {
        let split =
            selector.split(&original, batches * rows * columns, 4.0 * task.macs() as f64)?;
        return Ok(Fitted::new(&original, general("matmul"), split, move |task, encoder| {
            let output = encoder.locate(&task.output.reshaped_dense(&[batches, rows, columns]));
            let (a, b) = (encoder.input(task, 0), encoder.input(task, 1));
            encoder.finish(MatMul { a, b, output: output.view() });
        }));
    }
    let transposed = |matrix: &Operand| matrix.viewed(|layout| layout.transposed(&[0, 2, 1]));
    if columns == 1 && task.inputs[0].as_constant().is_some() {
        // A constant matrix times a vector: the matrix is better packed, along the vector's lanes.
        task.inputs = vec![transposed(&task.inputs[1]), transposed(&task.inputs[0])];
        (rows, columns) = (1, rows);
        let mut order: Vec<usize> = (0..task.output.layout.shape.len()).collect();
        let rank = order.len();
        order.swap(rank - 2, rank - 1);
        task.program =
            task.program.as_ref().map(|all| all.viewed(|layout| layout.transposed(&order)));
        task.output.layout = task.output.layout.transposed(&order);
    }
    make_adjacent(task, 0, 2, rewriter);
    let problem = Problem { batches, rows, depth, columns, run: None, image: None };
    let id = format!("matmul f32 {} n{columns}", dimensions(&[batches, rows, depth]));
    let (choice, blocking) = selector.choose_blocking(task, id, &problem)?;
    let width = blocking.tile.1 * selector.machine.lanes;
    panels::prepare(task, transposed(&task.inputs[1]), width, rewriter);
    let kernel = selector.machine.kernel(blocking.kernel());
    Ok(Fitted::new(&original, kernel, (choice, blocking.parts()), move |task, encoder| {
        let output = encoder.locate(&task.output.reshaped_dense(&[batches, rows, columns])).view();
        let left = (encoder.input(task, 0), no_patches());
        encode(task, left, output, 1, (&blocking, width), encoder);
    }))
}

pub(super) fn fit_conv(
    selector: &mut Selector<'_>,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let Kind::Conv { window, groups } = task.kind else { unreachable!("it is a convolution") };
    let original = task.clone();
    let planar = is_planar(task, &window);
    if !planar {
        make_adjacent(task, 0, 4, rewriter);
    }
    let (x, filter) = (input_layout(task), task.inputs[1].shape().to_vec());
    let (columns, depth) = (filter[0] / groups, filter[1..].iter().product());
    let rows = task.output.layout.elements() / filter[0];
    let runs = Runs::new(&x, &window, filter[4], planar);
    let matrix = runs.as_matrix(&x, &window, &task.output.layout.shape, groups);
    let run = matrix.is_none().then_some(runs.pixels * runs.channels);
    let image = winograd::image(task).filter(|_| !planar);
    let problem = Problem { batches: groups, rows, depth, columns, run, image };
    let (choice, blocking) = selector.choose_blocking(task, conv_id(task, &problem), &problem)?;
    let (kernel, split) = (selector.machine.kernel(blocking.kernel()), (choice, blocking.parts()));
    let (lanes, width) = (selector.machine.lanes, blocking.tile.1 * selector.machine.lanes);
    if blocking.winograd.is_some() {
        return Ok(Fitted::new(
            &original,
            kernel,
            split,
            winograd::prepare(task, blocking, width, rewriter),
        ));
    }

    let weights = task.inputs[1].reshaped(&[&[groups, columns], &filter[1..]].concat());
    let order = if planar { [0, 1, 2, 3, 5, 4] } else { [0, 1, 2, 3, 4, 5] };
    let weights =
        weights.expect("an axis can always be split").viewed(|all| all.transposed(&order));
    panels::prepare(task, weights, width, rewriter);
    let scratch =
        [blocking.parts(), blocking.rows, (blocking.depth + lanes).next_multiple_of(lanes)];
    if matrix.is_none() {
        rewriter.scratch(task, 4 * scratch.iter().product::<usize>());
    }
    Ok(Fitted::new(&original, kernel, split, move |task, encoder| {
        let mut x = encoder.place(&task.inputs[0]);
        let left = match matrix {
            Some(matrix) => {
                x.layout = matrix;
                (x.view(), no_patches())
            }
            None => {
                let patches = Patches {
                    x: x.view(),
                    window: sliding::encode_window(&window),
                    outputs: [1, 2, 3].map(|axis| task.output.layout.shape[axis]),
                    runs: encoder.list(&runs.list),
                    run_pixels: runs.pixels,
                    run_channels: runs.channels,
                    scratch: encoder.scratch(task, DType::F32, scratch),
                };
                (params::View::none(), patches)
            }
        };
        let output = task.output.reshaped_dense(&[rows, groups, columns]);
        let output = encoder.locate(&output.with(output.layout.transposed(&[1, 0, 2]))).view();
        encode(task, left, output, groups, (&blocking, width), encoder);
    }))
}

fn encode(
    task: &Task,
    (a, patches): (params::View<3>, Patches),
    output: params::View<3>,
    groups: usize,
    (blocking, width): (&Blocking, usize),
    encoder: &mut Encoder<'_>,
) {
    let b = panels::encode(task, output.shape[0], width, encoder);
    let finish = epilogue::encode(task, groups, encoder);
    let Blocking { rows: row_block, depth: depth_block, grid: [_, column_parts], .. } = *blocking;
    encoder.finish(Product { a, patches, b, output, finish, row_block, depth_block, column_parts });
}

fn no_patches() -> Patches {
    Patches {
        x: params::View::none(),
        window: sliding::encode_window(&[WindowAxis::new(1); 3]),
        outputs: [0; 3],
        runs: List::EMPTY,
        run_pixels: 0,
        run_channels: 0,
        scratch: params::View::none(),
    }
}

/// Such as `conv f32 1x1x56x56x64 k1x3x3 s1x1x1 to 1x56x56 o64 in runs of 64`.
fn conv_id(task: &Task, problem: &Problem) -> String {
    let Kind::Conv { window, groups } = task.kind else { unreachable!("it is a convolution") };
    let (x, output) = (dimensions(task.inputs[0].shape()), &task.output.layout.shape);
    let [sizes, strides] = [window.map(|axis| axis.size), window.map(|axis| axis.stride)];
    let mut id = format!("conv f32 {x} k{} s{}", dimensions(&sizes), dimensions(&strides));
    id += &format!(" to {} o{}", dimensions(&output[1..4]), output[4]);
    id.extend((groups > 1).then(|| format!(" g{groups}")));
    id.extend(problem.run.map(|run| format!(" runs of {run}")));
    id.extend(problem.image.map(|_| " or tiles"));
    id
}

/// How the first input will lie in memory.
fn input_layout(task: &Task) -> Layout {
    match &task.inputs[0] {
        Operand::View(view) => view.layout.clone(),
        constant => Layout::dense(&constant.distinct_shape()).broadcast(constant.shape()),
    }
}

/// Whether the input is a picture with a plane for each colour, which is best read where it lies.
fn is_planar(task: &Task, [.., along]: &[WindowAxis; 3]) -> bool {
    const MOST_PLANES: usize = 4;
    let x = input_layout(task);
    (x.strides[3], along.dilation) == (1, 1)
        && along.size > 1
        && x.strides[4] != 1
        && task.inputs[1].shape()[4] <= MOST_PLANES
}

/// A window, as stretches of adjacent elements that are all equally long.
struct Runs {
    list: Vec<Run>,
    pixels: usize,
    channels: usize,
}

impl Runs {
    fn new(x: &Layout, window: &[WindowAxis; 3], channels: usize, planar: bool) -> Self {
        /// A block of the depth is whole runs, so long ones are cut if they divide evenly.
        const LENGTHS: std::ops::RangeInclusive<usize> = 64..=256;
        let joins = window[2].dilation == 1 && x.strides[3] == channels as isize;
        let (pixels, taken) = match LENGTHS.rev().find(|length| channels.is_multiple_of(*length)) {
            _ if planar => (window[2].size, 1),
            Some(length) => (1, length),
            None => (if joins { window[2].size } else { 1 }, channels),
        };
        let counts = [window[0].size, window[1].size, window[2].size / pixels, channels / taken];
        let run = |index: usize| {
            let at =
                |axis: usize| index / counts[axis + 1..].iter().product::<usize>() % counts[axis];
            let displacement @ [d, h, w] = [0, 1, 2].map(|axis| at(axis) * window[axis].dilation);
            let offset = x.position(&[0, d, h, w, at(3) * taken]).wrapping_sub(x.offset);
            Run { displacement, offset: offset as isize }
        };
        Self { list: (0..counts.iter().product()).map(run).collect(), pixels, channels: taken }
    }

    /// The input as `[group, row, depth]`, if the windows are evenly spaced and need no gathering.
    fn as_matrix(
        &self,
        x: &Layout,
        window: &[WindowAxis; 3],
        output: &[usize],
        groups: usize,
    ) -> Option<Layout> {
        let length = self.pixels * self.channels;
        let adjacent = |(index, run): (usize, &Run)| run.offset == (index * length) as isize;
        let padded = window.iter().any(|axis| axis.before + axis.after > 0);
        if padded || !self.list.iter().enumerate().all(adjacent) {
            return None;
        }
        let steps = [1, window[0].stride, window[1].stride, window[2].stride];
        let strides = x.strides.iter().zip(steps).map(|(stride, step)| stride * step as isize);
        let corners = Layout { shape: output[..4].to_vec(), strides: strides.collect(), offset: 0 };
        let rows = corners.reshaped(&[corners.elements()])?;
        Some(Layout {
            shape: vec![groups, rows.shape[0], self.list.len() * length],
            strides: vec![(x.shape[4] / groups) as isize * x.strides[4], rows.strides[0], 1],
            offset: 0,
        })
    }
}
