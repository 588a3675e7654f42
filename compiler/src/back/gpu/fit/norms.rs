//! Folds a norm into the products around it.
//!
//! The product that writes `x` also leaves sums from which a row's `factor` and `shift` follow, so
//! that the norm is `(x * factor + shift) * scale + bias`. A product that adds the norm to its own
//! result computes that. One that multiplies it by `w` multiplies `x` by `scale * w` instead, and
//! finishes with `sum * factor + shift * (scale . w) + bias . w`.
//!
//! A quantised product needs the norm's codes. The norm then keeps its kernel, which writes only
//! those, and each row's factor and shift for the other readers.

use super::edit::{Editor, Uses, edit, take_bias};
use super::{Fitted, can_absorb, remove};
use crate::back::gpu::families::hopper::{BAND, Problem};
use crate::ir::{DType, Layout, NormKind, Scalar, Tensor, TensorType};
use crate::schedule::{Elementwise, Expr, Instruction, Kind, Operand, Schedule, Task, View};

/// A norm that its readers compute.
#[derive(Clone)]
pub(in crate::back::gpu) struct FoldedNorm {
    /// The sum and the sum of squares of each part of each row, or else its moments.
    pub sums: View,
    pub columns: usize,
    pub centred: bool,
    pub epsilon: f32,
}

/// An operand that stands for one of these values, which the kernel holds, is a view of a scratch
/// buffer that starts at its index.
pub(in crate::back::gpu) const MOMENTS: [&str; 3] = ["factor", "shift", "partner"];

/// The operand that stands for one of [`MOMENTS`].
pub(super) fn register(scratch: &View, name: &str) -> View {
    let offset = MOMENTS.iter().position(|it| *it == name).expect("it is one of them");
    scratch.with(Layout { offset, ..Layout::dense(&[]) })
}

struct Fold {
    norm: FoldedNorm,
    x: View,
    y: View,
    scale: Tensor,
    bias: Tensor,
}

pub(super) fn fold_norms(tasks: &mut Vec<Fitted>, schedule: &mut Schedule) {
    let uses = Uses::of(tasks.iter().map(|(task, _)| task), schedule.buffers.len());
    let idle = Vec::from_iter((0..tasks.len()).filter_map(|at| fold(tasks, at, &uses, schedule)));
    remove(tasks, &idle);
}

/// If the task `at` is a norm whose readers can do its work, has them do it. Gives the task that
/// is then left with nothing to do: the norm, or else the map that quantised its result.
fn fold(tasks: &mut [Fitted], at: usize, uses: &Uses, schedule: &mut Schedule) -> Option<usize> {
    let task = &tasks[at].0;
    let (&Kind::Norm { kind, epsilon }, [Operand::View(x), scale, bias], None) =
        (&task.kind, &task.inputs[..], &task.program)
    else {
        return None;
    };
    let (y, writer) = (&task.output, uses.writer(x.buffer)?);
    let (rows, columns) = (x.layout.shape[0], x.layout.shape[1]);
    let mut readers = uses.readers(y.buffer).to_vec();
    readers.dedup();
    let follows = |&reader: &usize| reader > at && uses.lasts(x.buffer, writer, reader);
    let fits = task.config.is_empty()
        && x.dtype != DType::F64
        && x.layout.is_dense()
        && uses.writer(y.buffer) == Some(at)
        && readers.iter().all(follows);
    let (scale, bias) = (scale.as_constant().filter(|_| fits)?, bias.as_constant()?);
    let quantiser = |&reader: &usize| Some((reader, quantising(task, &tasks[reader].0, uses)?));
    let quantiser = readers.iter().find_map(quantiser);
    readers.retain(|&reader| quantiser.as_ref().is_none_or(|(map, _)| *map != reader));
    let measurable = can_absorb(&tasks[writer])
        && tasks[writer].0.dtype != DType::F32
        && tasks[writer].1.measures.is_none()
        && has_rows_of(&tasks[writer].0.output, x);
    if quantiser.is_none() && !measurable {
        return None;
    }

    let parts = if quantiser.is_some() { 1 } else { columns.div_ceil(BAND) };
    let sums = schedule.buffer(&TensorType::new(DType::F32, [rows, parts, 2]));
    let centred = kind == NormKind::Layer;
    let norm = FoldedNorm { sums: sums.clone(), columns, centred, epsilon };
    let (scale, bias) = (scale.cast(DType::F32), bias.cast(DType::F32));
    let fold = Fold { norm, x: x.clone(), y: y.clone(), scale, bias };
    let changed = readers.iter().map(|&reader| fold.changed_reader(&tasks[reader]));
    for (reader, changed) in readers.iter().zip(changed.collect::<Option<Vec<_>>>()?) {
        tasks[*reader] = changed;
    }
    let (measurer, idle) = quantiser.as_ref().map_or((writer, at), |(map, _)| (at, *map));
    if let Some((_, both)) = quantiser {
        tasks[at].0 = both;
    }
    tasks[measurer].0.scratch.push(sums.buffer);
    tasks[measurer].1.measures = Some(sums);
    Some(idle)
}

/// If `map` only quantises the result of `norm`, the task that does both.
fn quantising(norm: &Task, map: &Task, uses: &Uses) -> Option<Task> {
    let (Kind::Map, Some(Elementwise { operands, instructions })) = (&map.kind, &map.program)
    else {
        return None;
    };
    let (&[loaded, quantised], [Operand::View(y)]) = (&instructions[..], &operands[..]) else {
        return None;
    };
    let fits = matches!(quantised.expr, Expr::Quantise(..))
        && uses.writer(map.output.buffer).is_some()
        && [y, &map.output].iter().all(|view| view.layout.is_dense())
        && y.layout.elements() == norm.output.layout.elements();
    let instructions = vec![Instruction { expr: Expr::Computed, ..loaded }, quantised];
    fits.then(|| Task {
        program: Some(Elementwise { operands: Vec::new(), instructions }),
        output: map.output.reshaped_dense(&norm.output.layout.shape),
        ..norm.clone()
    })
}

/// Whether `view` is the dense matrix `of`, with its rows under any shape.
pub(super) fn has_rows_of(view: &View, of: &View) -> bool {
    let same_size = view.layout.elements() == of.layout.elements()
        && view.layout.shape.last() == of.layout.shape.last();
    same_size && view.layout.is_dense() && view.reshaped_dense(&of.layout.shape).is_same(of)
}

impl Fold {
    /// The reader, changed to read `x`.
    fn changed_reader(&self, fitted: &Fitted) -> Option<Fitted> {
        let reads =
            |operand: &Operand| operand.as_view().is_some_and(|v| v.buffer == self.y.buffer);
        let mut views = fitted.0.operands().filter(|x| reads(x)).filter_map(Operand::as_view);
        // A folded norm subtracts large sums, which costs digits that only `f32` would miss.
        let is_free = can_absorb(fitted) && fitted.0.dtype != DType::F32 && fitted.1.norm.is_none();
        if !is_free || !views.all(|view| has_rows_of(view, &self.y)) {
            return None;
        }
        let (mut task, mut fitting) = fitted.clone();
        let operands = task.program.iter().flat_map(|program| program.operands.clone());
        let operands: Vec<Operand> = operands.collect();
        let shape = task.output.layout.shape.clone();
        edit(&mut task, |editor, _, step| {
            matches!(step.expr, Expr::Load(operand) if reads(&operands[operand])).then(|| {
                let x = editor.load(self.x.reshaped_dense(&shape));
                let [factor, shift] = self.moments(editor);
                let standard = editor.multiply_add(x, factor, shift);
                let [scale, bias] = [&self.scale, &self.bias].map(|x| editor.constant(x.clone()));
                editor.multiply_add(standard, scale, bias)
            })
        });
        if task.inputs.iter().any(reads) {
            let problem = Problem::of(&task, &fitting)?;
            let plain = matches!(&problem.sources[..], [only] if only.window.is_none());
            if !plain || fitting.shares || task.zeros.is_some() || self.x.dtype != self.y.dtype {
                return None;
            }
            self.change_factors(&mut task)?;
        }
        task.scratch.push(self.norm.sums.buffer);
        fitting.norm = Some(self.norm.clone());
        Some((task, fitting))
    }

    fn moments(&self, editor: &mut Editor) -> [usize; 2] {
        ["factor", "shift"].map(|name| editor.load(register(&self.norm.sums, name)))
    }

    /// Gives `None` if the scaled weights would overflow.
    fn change_factors(&self, task: &mut Task) -> Option<()> {
        let weights = task.inputs[1].as_constant()?.cast(DType::F32);
        let (matrix, scale) = match task.kind {
            Kind::MatMul => (weights.clone(), self.scale.reshaped(&[self.norm.columns, 1])),
            _ => {
                let shape = [weights.shape()[0], self.norm.columns];
                (weights.reshaped(&shape).transposed(&[1, 0]), self.scale.clone())
            }
        };
        let scaled = weights.scaled(&scale);
        if Scalar::from(scaled.largest_finite()).cast(task.dtype).to_f64().is_infinite() {
            return None;
        }
        let columns = matrix.shape()[1];
        let mut sums = [vec![0.0; columns], take_bias(task).unwrap_or(vec![0.0; columns])];
        add_rows(&mut sums, [&self.scale, &self.bias], &matrix);
        let [slope, bias] = sums.map(|sums| Tensor::new(&[columns], &sums));
        edit(task, |editor, _, step| {
            (step.expr == Expr::Computed).then(|| {
                let computed = editor.push(step.expr, step.dtype);
                let ([factor, shift], mut term) =
                    (self.moments(editor), editor.constant(bias.clone()));
                if self.norm.centred {
                    let slope = editor.constant(slope.clone());
                    term = editor.multiply_add(shift, slope, term);
                }
                editor.multiply_add(computed, factor, term)
            })
        });
        task.inputs[0] = self.x.reshaped_dense(task.inputs[0].shape()).into();
        task.inputs[1] = Operand::Constant(scaled);
        Some(())
    }
}

/// Adds the products of two vectors with a matrix of `f32`.
fn add_rows([first, second]: &mut [Vec<f32>; 2], vectors: [&Tensor; 2], matrix: &Tensor) {
    let (bytes, columns) = (matrix.to_bytes(), first.len());
    let (first, second) = (&mut first[..], &mut second[..]);
    let factors = vectors[0].scalars().zip(vectors[1].scalars());
    for ((a, b), row) in factors.zip(bytes.as_chunks::<4>().0.chunks(columns)) {
        let (a, b, mut at) = (a.to_f64() as f32, b.to_f64() as f32, 0);
        // An iterator would be many times slower in an unoptimised macro.
        while at < columns {
            let weight = f32::from_le_bytes(row[at]);
            first[at] += a * weight;
            second[at] += b * weight;
            at += 1;
        }
    }
}
