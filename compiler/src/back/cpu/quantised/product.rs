//! Matrix products and convolutions whose right side is codes.

use hardwire_kernels::cpu::family;
use hardwire_kernels::params::{self, BoundedProduct, CodeProduct, List};

use super::blocking::{Blocking, Method, Problem, keep_common_layout};
use super::epilogue::{Epilogue, Frame, stored};
use super::packing::Columns;
use super::pairing::Paired;
use super::right::Right;
use super::windows::{Windows, make_readable};
use super::{Kernels, Taken, bounds, groups, tiled};
use crate::Result;
use crate::back::choose::choose;
use crate::back::cpu::encode::Encoder;
use crate::back::cpu::fit::{Fitted, Selector, dimensions, reshape};
use crate::ir::{DType, Layout};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Rewriter, Task, View};

pub(super) fn fit(
    selector: &Selector<'_>,
    kernels: Kernels,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Taken> {
    let original = task.clone();
    if !kernels.is_scalar {
        // The narrowest panel that is filled well.
        let has_unit = selector.machine.isa.tiles.is_some_and(|set| set.is_matrix);
        groups::join_narrow(task, if has_unit { params::MATRIX_SIDE } else { 16 });
    }
    let (frame @ Frame { shape, .. }, depth) = arrange(task, rewriter);
    let dtype = if task.zeros.is_some() { kernels.code } else { DType::F32 };
    make_readable(task, dtype, false, rewriter);
    let (right, zeros, seed) = Right::of(task, [shape[0], shape[2], depth], kernels, rewriter);
    let (epilogue, after) = Epilogue::take(task, &seed, (kernels, frame), rewriter);
    let windows = Windows::of(task);
    let (runs, left) = windows.as_matrix().map_or((Some(windows.runs()), windows), |x| (None, x));
    let ready = Ready { kernels, left, runs, right, zeros, shape, depth, epilogue };
    let fitted = match kernels.is_scalar {
        true => ready.fit_scalar(selector, &original)?,
        false => ready.fit_vectors(selector, &original, task, rewriter)?,
    };
    Ok((fitted, after))
}

/// Gives the right side a batch, columns and then its depth, and the left side of a matrix product
/// one batch dimension. Returns the output's frame and the depth.
fn arrange(task: &mut Task, rewriter: &mut Rewriter<'_>) -> (Frame, usize) {
    let output = task.output.layout.shape.clone();
    if let Kind::Conv { groups, .. } = task.kind {
        let filter = task.inputs[1].shape().to_vec();
        let shape = [groups, output[..4].iter().product(), output[4] / groups];
        reshape(task, 1, &[&[groups, shape[2]], &filter[1..]].concat(), rewriter);
        return (Frame { shape, grouped: true }, filter[1..].iter().product());
    }
    let (batch, &[rows, columns]) = output.split_last_chunk().expect("it is a matrix");
    let (batches, depth) = (batch.iter().product(), task.inputs[0].shape()[batch.len() + 1]);
    reshape(task, 0, &[batches, rows, depth], rewriter);
    reshape(task, 1, &[batches, depth, columns], rewriter);
    task.inputs[1] = task.inputs[1].viewed(|all| all.transposed(&[0, 2, 1]));
    (Frame { shape: [batches, rows, columns], grouped: false }, depth)
}

/// A product that is ready for any of its kernels.
struct Ready {
    kernels: Kernels,
    left: Windows,
    /// See [`Problem::runs`].
    runs: Option<usize>,
    right: Right,
    zeros: [i32; 2],
    shape: [usize; 3],
    depth: usize,
    epilogue: Epilogue,
}

impl Ready {
    fn fit_scalar(self, selector: &Selector<'_>, task: &Task) -> Result<Fitted> {
        let family = match self.right {
            Right::Bytes(_) => family::code_product_bytes,
            Right::Nibbles(..) => family::code_product_nibbles,
            _ => self.epilogue.family([family::code_product, family::code_product_with_floats]),
        };
        let split =
            selector.split(task, self.shape[0] * self.shape[1], task.macs() as f64 / 2.0)?;
        Ok(Fitted::new(task, family.on(self.kernels.set), split, move |task, encoder| {
            let panels = self.right.panels(1, |_| None, encoder).unwrap_or_else(params::View::none);
            let rest = self.parameters(task, encoder);
            CodeProduct { panels, ..rest }
        }))
    }

    fn fit_vectors(
        self,
        selector: &Selector<'_>,
        original: &Task,
        task: &mut Task,
        rewriter: &mut Rewriter<'_>,
    ) -> Result<Fitted> {
        let (kernels, (id, problem)) = (self.kernels, self.problem(None));
        let rival = (&id[..], || problem.cycles_alone(selector, kernels));
        let unarranged = Task {
            inputs: vec![task.inputs[0].clone(), original.inputs[1].clone()],
            kind: task.kind.clone(),
            ..original.clone()
        };
        if self.zeros[1] == 0
            && (self.shape[0] == 1 || task.kind != Kind::MatMul)
            && matches!(self.right, Right::Codes(_))
            && let Some(shape) = tiled::shape(selector, &unarranged, problem.finishing, rival)
            && let Right::Codes(weights) = self.right
        {
            let factors = (shape, weights, self.zeros[0]);
            return tiled::fit(selector, (original, task), factors, self.epilogue, rewriter);
        }
        let paired = match &self.right {
            Right::Codes(all) if kernels.dots.saturates && !original.config.shares_weights => {
                Paired::if_better(all, self.zeros, self.shape[1])
            }
            _ => None,
        };
        let (mut id, problem) = self.problem(paired.as_ref());
        let mut ranking = problem.rank(selector, kernels);
        if original.config.shares_weights {
            id += " shared";
            keep_common_layout(&mut ranking);
        } else {
            problem.prefer_agreed(selector, &mut ranking);
        }
        let candidates = ranking.iter().map(|blocking| blocking.config(kernels)).collect();
        let choice = choose(selector.options, original, id, candidates)?;
        let blocking = ranking[choice.chosen];
        let (depth, tile_depth) = problem.padded_depth(blocking.method, kernels);
        let scratch = self.scratch(&blocking, depth, task, rewriter);
        if blocking.method == Method::Bounded {
            return Ok(self.fit_bounded(original, (blocking, choice), scratch, task, rewriter));
        }
        let paired = paired.filter(|_| blocking.method == Method::Paired);
        let encode = move |task: &Task, encoder: &mut Encoder<'_>| {
            let locate = |view: View| encoder.locate(&view).view();
            let [gathered, widened, packed] =
                scratch.map(|view| view.map_or_else(params::View::none, locate));
            let (width, group) =
                (blocking.tile.1 * kernels.lanes, blocking.kernel(kernels).set.group);
            let (panels, pairings) = if let Some(Paired { bytes, pairings }) = paired {
                let shape = [self.shape[0], self.shape[2].div_ceil(width), bytes.len()];
                (stored(&bytes, DType::I8, shape, [0, 0, 1], encoder), encoder.list(&pairings))
            } else {
                let dots = |all: &Columns| Some(all.for_dots(self.zeros, group, width, depth));
                (self.right.panels(width, dots, encoder).unwrap_or(packed), List::EMPTY)
            };
            let mut parameters = self.parameters(task, encoder);
            (parameters.row_block, parameters.column_parts) = (blocking.rows, blocking.grid[1]);
            (parameters.depth, parameters.tile_depth) = (depth, tile_depth);
            CodeProduct { panels, pairings, gathered, widened, ..parameters }
        };
        Ok(Fitted::new(original, blocking.kernel(kernels), (choice, blocking.parts()), encode))
    }

    fn fit_bounded(
        self,
        original: &Task,
        (blocking, choice): (Blocking, Choice),
        [gathered, _, packed]: [Option<View>; 3],
        task: &mut Task,
        rewriter: &mut Rewriter<'_>,
    ) -> Fitted {
        let (depth, parts) = (BoundedProduct::depth(self.depth), blocking.parts());
        let [.., room] = BoundedProduct::room(blocking.rows, blocking.tile.0, depth);
        let buffer = rewriter.scratch(task, parts * room);
        let mut all = family::code_product_bounded.all(self.kernels.dots);
        let kernel = all.find(|it| it.sizes[0] == blocking.tile.0).expect("it was ranked");
        Fitted::new(original, kernel, (choice, parts), move |task, encoder| {
            let (width, dots) =
                (BoundedProduct::COLUMNS, |all: &_| Some(bounds::panels(all, depth)));
            let [gathered, packed] = [gathered, packed]
                .map(|view| view.map_or_else(params::View::none, |it| encoder.locate(&it).view()));
            let product = CodeProduct {
                panels: self.right.panels(width, dots, encoder).unwrap_or(packed),
                gathered,
                depth,
                row_block: blocking.rows,
                column_parts: blocking.grid[1],
                ..self.parameters(task, encoder)
            };
            BoundedProduct { product, scratch: encoder.dense(buffer, DType::U8, [parts, room]) }
        })
    }

    /// What the cost model needs, and its id, such as `product i8 1x3136x64 k576 in 3 runs`.
    fn problem(&self, paired: Option<&Paired>) -> (String, Problem) {
        let Self { shape, depth, runs, .. } = *self;
        let (weight_only, types) = match self.right {
            Right::Bytes(_) => (Some(Method::Bytes), "f32 by i8"),
            Right::Nibbles(..) => (Some(Method::Nibbles), "f32 by i4"),
            Right::Late(_) => (None, "i8 unpacked"),
            Right::Codes(_) => (None, if paired.is_some() { "i8 paired" } else { "i8" }),
        };
        let mut id = format!("product {types} {} k{depth}", dimensions(&shape));
        id.extend(runs.map(|runs| format!(" in {runs} runs")));
        let problem = Problem {
            shape,
            depth,
            weight_only,
            runs,
            paired: paired.map(Paired::instructions),
            packs_at_run_time: matches!(self.right, Right::Late(_)),
            finishing: self.epilogue.instructions(),
        };
        (id, problem)
    }

    /// Space for the gathered rows, the widened rows and a packed panel, as far as they are needed.
    fn scratch(
        &self,
        blocking: &Blocking,
        depth: usize,
        task: &mut Task,
        rewriter: &mut Rewriter<'_>,
    ) -> [Option<View>; 3] {
        let widens = blocking.method == Method::Dots && self.kernels.dots.saturates;
        let pads = widens || blocking.method == Method::Bounded;
        let gathers = self.runs.is_some() || (depth > self.depth && !pads);
        let (size, width) = (task.inputs[0].dtype().size(), blocking.tile.1 * self.kernels.lanes);
        let panel = match blocking.method {
            Method::Bounded => BoundedProduct::panel(depth),
            _ => width * (4 + depth),
        };
        let needs = [
            gathers.then_some((blocking.rows, size * depth + CodeProduct::OVERRUN)),
            widens.then_some((blocking.rows, 2 * depth)),
            matches!(self.right, Right::Late(_)).then_some((1, panel)),
        ];
        needs.map(|need| {
            let (rows, bytes) = need?;
            // An odd number of cache lines keeps the rows in different sets.
            let layout = Layout::dense(&[blocking.parts(), rows, bytes.next_multiple_of(64) | 64]);
            Some(View {
                buffer: rewriter.scratch(task, layout.elements()),
                dtype: DType::U8,
                layout,
            })
        })
    }

    /// What every kernel takes, with no panels or scratch space.
    fn parameters(&self, task: &Task, encoder: &mut Encoder<'_>) -> CodeProduct {
        CodeProduct {
            left: self.left.encode(encoder),
            right: self.right.unpacked(self.kernels.is_scalar, encoder),
            panels: params::View::none(),
            pairings: List::EMPTY,
            zeros: self.zeros.map(|zero| zero as isize),
            depth: self.depth,
            tile_depth: 0,
            gathered: params::View::none(),
            widened: params::View::none(),
            row_block: 0,
            column_parts: 1,
            rescaling: self.epilogue.encode(&task.output, encoder),
        }
    }
}
