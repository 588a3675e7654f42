//! Matrix products and convolutions whose right side is codes.

use hardwire_kernels::params::{self, CodeProduct, List};

use super::blocking::{Blocking, Method, Problem};
use super::epilogue::{Epilogue, Frame, Seed, stored};
use super::packing::Columns;
use super::pairing::{self, Paired};
use super::windows::{Windows, make_readable};
use super::{Kernels, Taken};
use crate::Result;
use crate::choose::choose;
use crate::cpu::encode::Encoder;
use crate::cpu::fit::{Fitted, Selector, dimensions, reshape};
use crate::cpu::sliding::is_depthwise;
use crate::ir::{DType, Grid, Layout, Tensor, TensorType};
use crate::schedule::{Kind, Operand, Program, Rewriter, Task, View};

/// The right side, as `[batch, column, depth]`.
enum Right {
    Codes(Columns),
    /// For `f32` rows, with a step for each column.
    Bytes(Columns),
    /// For `f32` rows, with the step of each code.
    Nibbles(Columns, Tensor),
    Late(View),
}

/// Whether an `f32` product has weights that a kernel can read as codes.
pub(in crate::cpu) fn has_narrow_weights(task: &Task) -> bool {
    let weights = task.inputs.get(1).and_then(Operand::as_constant);
    let Some((codes, steps)) = weights.and_then(Tensor::as_quantised) else {
        return false;
    };
    let (steps, rank) = (steps.unbroadcast(), codes.shape().len());
    // A depthwise convolution has too few weights to matter.
    let axis = match task.kind {
        Kind::MatMul if rank == 2 => 1,
        Kind::Conv { .. } if !is_depthwise(task) => 0,
        _ => return false,
    };
    // Only this compiler makes 4-bit weights, and it makes them in the kernels' blocks.
    let fits = codes.dtype() == DType::I4
        || (codes.dtype() == DType::I8 && steps.elements() == steps.shape()[axis]);
    fits && task.dtype == DType::F32
}

pub(super) fn fit(
    selector: &Selector<'_>,
    kernels: &'static Kernels,
    task: &mut Task,
    rewriter: &mut Rewriter<'_>,
) -> Result<Taken> {
    let original = task.clone();
    let (frame, depth) = arrange(task, rewriter);
    make_readable(
        task,
        if task.zeros.is_some() { kernels.code } else { DType::F32 },
        false,
        rewriter,
    );
    let (right, zeros, seed) =
        right_side(task, [frame.shape[0], frame.shape[2], depth], kernels, rewriter);
    let (epilogue, after) = Epilogue::take(task, &seed, (kernels, frame), rewriter);
    let windows = Windows::of(task);
    let (matrix, runs) = (windows.as_matrix(), windows.runs());
    let runs = matrix.is_none().then_some(runs);
    let step = Step {
        left: matrix.unwrap_or(windows),
        right,
        zeros,
        depth,
        batches: frame.shape[0],
        epilogue,
    };
    let fitted = match kernels.is_portable() {
        true => step.fit_portable(selector, kernels, &original)?,
        false => step.fit_vectors(selector, kernels, (&original, task), (frame, runs), rewriter)?,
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

/// The right side in this shape, both zeros once it is `i8`, and what the product computes.
fn right_side(
    task: &mut Task,
    shape: [usize; 3],
    kernels: &Kernels,
    rewriter: &mut Rewriter<'_>,
) -> (Right, [i32; 2], Seed) {
    let Some([left, right]) = task.zeros else {
        let quantised = task.inputs[1].as_constant().and_then(Tensor::as_quantised);
        let (codes, steps) = quantised.expect("it has narrow weights");
        let (columns, is_narrow) = (Columns::new(&codes, shape), codes.dtype() == DType::I4);
        let each_column =
            (2..steps.shape().len()).fold(steps.clone(), |all, axis| all.narrowed(axis, 0..1));
        let scale = if is_narrow { vec![1.0] } else { each_column.to_f64s() };
        let right = if is_narrow { Right::Nibbles(columns, steps) } else { Right::Bytes(columns) };
        return (right, [0; 2], Seed { dtype: DType::F32, scale, reach: f64::INFINITY });
    };
    let grid = Grid { dtype: task.inputs[1].dtype(), step: 1.0, zero: right };
    let (zeros, seed) = ([left, grid.recoded(DType::I8).zero], Seed::sums(shape[2]));
    if let Operand::Constant(codes) = &task.inputs[1] {
        return (Right::Codes(Columns::new(codes, shape)), zeros, seed);
    }
    reshape(task, 1, &shape, rewriter);
    let mut view = task.inputs[1].as_view().expect("it is not constant").clone();
    if kernels.is_portable() && (view.dtype != DType::I8 || view.layout.strides[2] != 1) {
        let copy = rewriter.buffer(&TensorType::new(DType::I8, shape));
        rewriter.push(Task::map(
            task.name.clone(),
            Program::recoding(view.into(), DType::I8),
            copy.clone(),
        ));
        (task.inputs[1], view) = (copy.clone().into(), copy);
    }
    (Right::Late(view), zeros, seed)
}

/// A product that is ready for any of its kernels.
struct Step {
    left: Windows,
    right: Right,
    zeros: [i32; 2],
    depth: usize,
    batches: usize,
    epilogue: Epilogue,
}

impl Step {
    fn fit_portable(
        self,
        selector: &Selector<'_>,
        kernels: &Kernels,
        task: &Task,
    ) -> Result<Fitted> {
        let name = match self.right {
            Right::Bytes(_) => "code_product_bytes".to_owned(),
            Right::Nibbles(..) => "code_product_nibbles".to_owned(),
            _ => self.epilogue.kernel("code_product"),
        };
        let rows = task.output.layout.elements() / task.output.layout.shape.last().unwrap_or(&1);
        let split = selector.split(task, rows, task.macs() as f64 / 2.0)?;
        Ok(Fitted::new(task, kernels.named(name), split, move |task, encoder| {
            let mut parameters = self.parameters(task, encoder);
            match &self.right {
                Right::Codes(all) => {
                    parameters.right = self.panels(all.bytes(), all.shape[1], encoder)
                }
                Right::Bytes(all) => {
                    parameters.panels = self.panels(all.bytes(), all.shape[1], encoder)
                }
                Right::Nibbles(all, steps) => {
                    parameters.panels =
                        self.panels(&all.for_nibbles(&steps.to_bytes(), 1), all.shape[1], encoder);
                }
                Right::Late(_) => {}
            }
            encoder.finish(parameters);
        }))
    }

    fn fit_vectors(
        self,
        selector: &Selector<'_>,
        kernels: &'static Kernels,
        (original, task): (&Task, &mut Task),
        (frame, runs): (Frame, Option<usize>),
        rewriter: &mut Rewriter<'_>,
    ) -> Result<Fitted> {
        let paired = self.paired(kernels, frame.shape[1]);
        let (weight_only, types) = match self.right {
            Right::Bytes(_) => (Some(Method::Bytes), "f32 by i8"),
            Right::Nibbles(..) => (Some(Method::Nibbles), "f32 by i4"),
            Right::Late(_) => (None, "i8 unpacked"),
            Right::Codes(_) => (None, if paired.is_some() { "i8 paired" } else { "i8" }),
        };
        let problem = Problem {
            shape: frame.shape,
            depth: self.depth,
            weight_only,
            runs,
            paired: paired.as_ref().map(Paired::instructions),
            packs_at_run_time: matches!(self.right, Right::Late(_)),
            finishing: self.epilogue.instructions(),
        };
        let mut id = format!("product {types} {} k{}", dimensions(&frame.shape), self.depth);
        id.extend(runs.map(|runs| format!(" in {runs} runs")));
        let ranking = problem.rank(selector, kernels);
        let candidates = ranking.iter().map(|blocking| blocking.config(kernels)).collect();
        let choice = choose(selector.options, original, id, candidates)?;
        let blocking @ Blocking { method, rows, .. } = ranking[choice.chosen];
        let (parts, width) = (blocking.parts(), blocking.tile.1 * kernels.lanes);
        let (depth, tile_depth) = problem.padded_depth(method, kernels);

        // An odd number of cache lines keeps the rows in different sets.
        let lines = |bytes: usize| bytes.next_multiple_of(64) | 64;
        let widens = method == Method::Dots && kernels.saturates();
        let row_bytes = depth * task.inputs[0].dtype().size() + CodeProduct::OVERRUN;
        let scratch = [
            (runs.is_some() || (depth > self.depth && !widens)).then_some([
                parts,
                rows,
                lines(row_bytes),
            ]),
            widens.then_some([parts, rows, lines(2 * depth)]),
            problem.packs_at_run_time.then_some([parts, 1, lines(width * (4 + depth))]),
        ];
        let scratch = scratch.map(|shape| {
            let (buffer, layout) =
                (rewriter.scratch(task, shape?.iter().product()), Layout::dense(&shape?));
            Some(View { buffer, dtype: DType::U8, layout })
        });
        Ok(Fitted::new(
            original,
            blocking.kernel(kernels),
            (choice, parts),
            move |task, encoder| {
                let locate = |view: Option<View>| {
                    view.map_or_else(params::View::none, |view| encoder.locate(&view).view())
                };
                let ([gathered, widened, mut panels], mut pairings) =
                    (scratch.map(locate), List::EMPTY);
                let count = frame.shape[2].div_ceil(width);
                match (&self.right, paired.filter(|_| method == Method::Paired)) {
                    (_, Some(Paired { bytes, pairings: list })) => {
                        panels = stored(
                            &bytes,
                            DType::U8,
                            [self.batches, count, bytes.len()],
                            [0, 0, 1],
                            encoder,
                        );
                        pairings = encoder.list(&list);
                    }
                    (Right::Codes(all), _) => {
                        panels = self.panels(
                            &all.for_dots(self.zeros, kernels.group, width, depth),
                            count,
                            encoder,
                        );
                    }
                    (Right::Bytes(all), _) => {
                        panels = self.panels(&all.for_bytes(width), count, encoder)
                    }
                    (Right::Nibbles(all, steps), _) => {
                        panels =
                            self.panels(&all.for_nibbles(&steps.to_bytes(), width), count, encoder);
                    }
                    (Right::Late(_), _) => {}
                }
                let (row_block, column_parts, rest) =
                    (rows, blocking.grid[1], self.parameters(task, encoder));
                encoder.finish(CodeProduct {
                    panels,
                    pairings,
                    depth,
                    tile_depth,
                    gathered,
                    widened,
                    row_block,
                    column_parts,
                    ..rest
                });
            },
        ))
    }

    /// The weights in pairs, where that takes fewer instructions than the nine for a group in 16 bits.
    fn paired(&self, kernels: &Kernels, rows: usize) -> Option<Paired> {
        /// With fewer rows, reading the weights takes longer than multiplying them.
        const FEWEST_ROWS: usize = 4;
        let Right::Codes(columns) = &self.right else { return None };
        let suits = kernels.saturates() && rows >= FEWEST_ROWS && self.depth <= pairing::DEEPEST;
        let paired = suits.then(|| Paired::new(columns, self.zeros))?;
        let groups = paired.pairings.len() * self.depth.div_ceil(4);
        let stored = paired.bytes.len() / pairing::GROUP_BYTES - paired.pairings.len();
        let growth = stored as f64 / groups as f64;
        // Split groups take room, which pays only as far as many rows use them.
        let is_compact = growth < 1.06 + rows as f64 / 1500.0;
        (is_compact && paired.instructions() < 9 * groups).then_some(paired)
    }

    /// Stores `count` panels of equal length for each batch.
    fn panels(&self, bytes: &[u8], count: usize, encoder: &mut Encoder<'_>) -> params::View<3> {
        let length = bytes.len() / self.batches / count;
        let strides = [(count * length) as isize, length as isize, 1];
        stored(bytes, DType::I8, [self.batches, count, length], strides, encoder)
    }

    /// What every kernel takes, with no weights or scratch space.
    fn parameters(&self, task: &Task, encoder: &mut Encoder<'_>) -> CodeProduct {
        CodeProduct {
            left: self.left.encode(encoder),
            right: match &self.right {
                Right::Late(view) => encoder.locate(view).view(),
                _ => params::View::none(),
            },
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
