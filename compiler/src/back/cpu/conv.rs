//! Convolutions as products.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, Band, List, Patches, Product};

use super::blocking::{Blocking, Method, Problem, Windows};
use super::encode::Encoder;
use super::fit::{Fitted, Selector, dimensions, make_adjacent};
use super::machine::Machine;
use super::panels::Packing;
use super::product::{self, Left};
use super::windows::Geometry;
use super::winograd_line::Line;
use super::{panels, sliding, winograd};
use crate::Result;
use crate::ir::DType;
use crate::schedule::records::Choice;
use crate::schedule::{Rewriter, Task, View};

pub(super) fn fit(
    selector: &mut Selector<'_>,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Fitted> {
    let (original, inlet) = (task.clone(), std::mem::take(&mut selector.inlet));
    let geometry = read_in_place(task, rewriter);
    let (problem, choice, blocking) = choose(selector, task)?;
    let machine = problem.machine;
    let split = (choice, blocking.parts());
    let packing = Packing::new(&problem, &blocking);
    if geometry.groups == 1 {
        selector.column_splits.insert(task.output.buffer, (blocking.grid, packing.whole));
    }
    if let (Method::Winograd(_), Some(line)) = (blocking.method, problem.line) {
        let encode = line.prepare(task, inlet, blocking, packing, rewriter);
        return Ok(Fitted::new(&original, family::winograd_line.on(machine.set), split, encode));
    }
    assert!(inlet.is_empty(), "an inlet leaves the choice as it was");
    if let Method::Winograd(side) = blocking.method {
        let encode = winograd::prepare(task, side, blocking, packing, rewriter);
        return Ok(Fitted::new(&original, family::winograd.on(machine.set), split, encode));
    }
    let encode = prepare(task, geometry, problem, blocking, rewriter);
    Ok(Fitted::new(&original, blocking.kernel(&machine), split, encode))
}

fn choose(selector: &mut Selector<'_>, task: &Task) -> Result<(Problem, Choice, Blocking)> {
    let (id, problem) = named_problem(task, selector.machine);
    let (choice, blocking) = selector.choose_blocking(task, id, &problem)?;
    Ok((problem, choice, blocking))
}

pub(super) fn named_problem(task: &Task, machine: Machine) -> (String, Problem) {
    let geometry = Geometry::of(task);
    let machine = machine.for_columns(task.inputs[1].shape()[0] / geometry.groups);
    let problem = problem(task, &geometry, machine);
    (id(task, &geometry, &problem), problem)
}

/// Whether the task will get a kernel that has an inlet, as long as its input is dense.
pub(super) fn takes_inlet(selector: &mut Selector<'_>, task: &Task) -> bool {
    let is_dense = |x: &View| x.dtype == DType::F32 && x.layout.is_dense();
    Line::of(task).is_some()
        && task.inputs[0].as_view().is_some_and(is_dense)
        && task.zeros.is_none()
        && !super::quantised::has_narrow_weights(task)
        && choose(selector, task)
            .is_ok_and(|(.., blocking)| matches!(blocking.method, Method::Winograd(_)))
}

/// Copies the input only if its windows cannot be read where they lie.
pub(super) fn read_in_place(task: &mut Task, rewriter: &mut Rewriter<'_>) -> Geometry {
    if !Geometry::of(task).planar {
        make_adjacent(task, 0, 4, rewriter);
    }
    Geometry::of(task)
}

pub(super) fn problem(task: &Task, geometry: &Geometry, machine: Machine) -> Problem {
    let (filter, output, groups) =
        (task.inputs[1].shape(), &task.output.layout.shape, geometry.groups);
    let (rows, depth) = (output[..4].iter().product(), filter[1..].iter().product());
    let windows = geometry.as_matrix().is_none().then(|| {
        let [first, many] = [1, 257].map(|rows| geometry.band_elements(rows) * geometry.planes());
        Windows {
            runs: [geometry.runs(&geometry.x).length(), geometry.runs(&geometry.band(1)).length()],
            fresh: (geometry.x.elements() / groups).div_ceil(rows).min(depth),
            plane: output[2] * output[3],
            band: geometry.is_padded().then_some([first, (many - first) / 256]),
        }
    });
    let image = winograd::image(task).filter(|_| !geometry.planar);
    Problem {
        machine,
        storage: panels::storage(task),
        batches: 1,
        groups,
        rows,
        depth,
        columns: filter[0] / groups,
        windows,
        image,
        line: Line::of(task).filter(|_| !geometry.planar),
    }
}

/// Packs the weights and gives the task its scratch space. Returns what writes its parameters.
pub(super) fn prepare(
    task: &mut Task,
    geometry: Geometry,
    problem: Problem,
    blocking: Blocking,
    rewriter: &mut Rewriter<'_>,
) -> impl FnOnce(&Task, &mut Encoder<'_>) -> Product + use<> {
    let Problem { machine, groups, rows, depth, columns, .. } = problem;
    let weights =
        task.inputs[1].reshaped(&[&[groups, columns], &task.inputs[1].shape()[1..]].concat());
    let order = if geometry.planar { [0, 1, 2, 3, 5, 4] } else { [0, 1, 2, 3, 4, 5] };
    let weights =
        weights.expect("an axis can always be split").viewed(|all| all.transposed(&order));

    let room = |elements: usize| (elements + machine.lanes).next_multiple_of(machine.lanes);
    let matrix = geometry.as_matrix();
    let scratch = match blocking.method {
        Method::Gathered => Some([blocking.parts(), blocking.rows, room(blocking.depth)]),
        _ if matrix.is_some() || !geometry.is_padded() => None,
        _ => {
            Some([blocking.parts(), geometry.planes(), room(geometry.band_elements(blocking.rows))])
        }
    };
    if let Some(shape) = scratch {
        rewriter.scratch(task, 4 * shape.iter().product::<usize>());
    }
    product::prepare(task, weights, &problem, &blocking, rewriter);
    move |task, encoder| {
        let mut x = encoder.place(&task.inputs[0]);
        let a = params::View { shape: [1, groups, rows, depth], ..params::View::none() };
        let mut left = Left { a, band: List::EMPTY, patches: List::EMPTY };
        let (window, outputs) = (sliding::encode_window(&geometry.window), geometry.outputs());
        let scratch = scratch
            .map_or_else(params::View::none, |shape| encoder.scratch(task, DType::F32, shape));
        if let Some(matrix) = matrix {
            x.layout = matrix;
            left.a = x.view();
        } else if blocking.method == Method::Gathered {
            let runs = geometry.runs(&geometry.x);
            let (run_pixels, run_channels, runs) =
                (runs.pixels, runs.channels, encoder.list(&runs.list));
            let patches =
                Patches { x: x.view(), window, outputs, runs, run_pixels, run_channels, scratch };
            left.patches = encoder.list(&[patches]);
        } else {
            let layout = geometry.band(scratch.shape[2]);
            let runs = geometry.runs(&layout);
            let offsets: Vec<isize> = runs.list.iter().map(|run| run.offset).collect();
            let &[_, d, h, w, channel] = &layout.strides[..] else {
                unreachable!("it is an image")
            };
            let band = Band {
                x: x.view(),
                window,
                outputs,
                padded: geometry.padded(),
                steps: [d, h, w, channel * geometry.channels as isize],
                runs: encoder.list(&offsets),
                run_length: runs.length(),
                scratch,
            };
            left.band = encoder.list(&[band]);
            let plane = outputs[1] * outputs[2];
            left.a.shape = [rows / plane, groups, plane, depth];
        }
        product::encode(task, left, &problem, &blocking, encoder)
    }
}

/// Such as `conv f32 1x1x56x56x64 k1x3x3 s1x1x1 to 1x56x56 o64 runs of 64`.
fn id(task: &Task, Geometry { window, groups, .. }: &Geometry, problem: &Problem) -> String {
    let (x, output) = (dimensions(task.inputs[0].shape()), &task.output.layout.shape);
    let [sizes, strides] = [window.map(|axis| axis.size), window.map(|axis| axis.stride)];
    let mut id =
        format!("conv {} {x} k{} s{}", problem.storage, dimensions(&sizes), dimensions(&strides));
    id += &format!(" to {} o{}", dimensions(&output[1..4]), output[4]);
    id.extend((*groups > 1).then(|| format!(" g{groups}")));
    if let Some(windows) = &problem.windows {
        id += &format!(" runs of {}", dimensions(&windows.runs));
        id.extend(windows.band.map(|[first, _]| format!(" in {first}")));
    }
    id.extend(problem.image.map(|_| " or tiles"));
    id.extend(problem.line.map(|line| format!(" or tiles by {}", line.window.dilation)));
    id
}
