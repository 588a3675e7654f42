//! Tasks that work along one axis.

use hardwire_kernels::cpu::{Family, family};
use hardwire_kernels::params::{
    Blend, CodeSoftmax, Gather, LookUp, Norm, Real, Reduce, Scan, Scatter, Softmax, Sort, Suppress,
    Write,
};
use hardwire_kernels::targets::sets;
use hardwire_kernels::words::Words;

use super::encode::Encoder;
use super::fit::{Fitted, Selector, make_adjacent};
use crate::Result;
use crate::ir::{Combine, DType, NormKind, ReduceOp};
use crate::schedule::records::Choice;
use crate::schedule::{Rewriter, Task, View};

/// A task on its way to a kernel.
pub(super) struct Rows<'a, 'b> {
    pub selector: &'a Selector<'a>,
    pub task: &'a mut Task,
    pub vectorised: bool,
    pub rewriter: &'a mut Rewriter<'b>,
}

impl Rows<'_, '_> {
    /// Divides `items` between threads, given the elements in all and the cycles for a vector of them.
    fn split(&self, items: usize, elements: usize, cycles: f64) -> Result<(Choice, usize)> {
        let lanes = self.selector.set(self.vectorised).lanes;
        self.selector.split(self.task, items, cycles * elements as f64 / lanes as f64)
    }

    /// The same for a kernel that takes whole rows of its first input.
    fn split_rows(&mut self, cycles: f64) -> Result<(Choice, usize)> {
        let x = self.task.inputs[0].shape();
        let split = self.split(x[0], x.iter().product(), cycles);
        for (input, axis) in [(0, 1), (1, 0), (2, 0)].into_iter().filter(|_| self.vectorised) {
            make_adjacent(self.task, input, axis, self.rewriter);
        }
        split
    }

    fn fitted<P: Words + Copy>(
        self,
        family: Family<P>,
        split: (Choice, usize),
        encode: impl FnOnce(&Task, &mut Encoder<'_>) -> P + 'static,
    ) -> Result<Fitted> {
        let kernel = self.selector.kernel(family, self.task, self.vectorised);
        Ok(Fitted::new(self.task, kernel, split, encode))
    }

    pub fn reduce(self, op: ReduceOp) -> Result<Fitted> {
        if self.vectorised {
            prefer_adjacent_results(self.task);
        }
        let x = self.task.inputs[0].shape().to_vec();
        let split = self.split(self.task.output.layout.elements(), x.iter().product(), 3.0)?;
        if self.vectorised {
            make_adjacent(self.task, 0, if x[2] == 1 { 1 } else { 2 }, self.rewriter);
        }
        self.fitted(family::reduce, split, move |task, encoder| Reduce {
            x: encoder.input(task, 0),
            output: encoder.output(task),
            op: op.into(),
        })
    }

    pub fn softmax(mut self, log: bool) -> Result<Fitted> {
        let split = self.split_rows(15.0)?;
        self.fitted(family::softmax, split, move |task, encoder| Softmax {
            x: encoder.input(task, 0),
            output: encoder.output(task),
            log: log.into(),
            fast_math: encoder.fast_math.into(),
        })
    }

    pub fn code_softmax(mut self) -> Result<Fitted> {
        let (split, kernel) = (self.split_rows(15.0)?, family::code_softmax.on(&sets::INTEGER));
        Ok(Fitted::new(self.task, kernel, split, |task, encoder| CodeSoftmax {
            x: encoder.input(task, 0),
            exponentials: encoder.input(task, 1),
            output: encoder.output(task),
        }))
    }

    pub fn norm(mut self, kind: NormKind, epsilon: f32) -> Result<Fitted> {
        let split = self.split_rows(8.0)?;
        self.fitted(family::norm, split, move |task, encoder| Norm {
            x: encoder.input(task, 0),
            scale: encoder.input(task, 1),
            bias: encoder.input(task, 2),
            output: encoder.output(task),
            centred: (kind == NormKind::Layer).into(),
            epsilon: Real::new(epsilon),
        })
    }

    pub fn scan(mut self, op: Combine) -> Result<Fitted> {
        let split = self.split_rows(5.0)?;
        self.fitted(family::scan, split, move |task, encoder| Scan {
            x: encoder.input(task, 0),
            output: encoder.output(task),
            op: op.into(),
        })
    }

    pub fn sort(mut self, descending: bool) -> Result<Fitted> {
        let split = self.split_rows(50.0)?;
        let scratch = [split.1, self.task.inputs[0].shape()[1]];
        self.rewriter.scratch(self.task, 8 * scratch[0] * scratch[1]);
        self.fitted(family::sort, split, move |task, encoder| Sort {
            x: encoder.input(task, 0),
            output: encoder.output(task),
            descending: descending.into(),
            scratch: encoder.scratch(task, DType::U64, scratch),
        })
    }

    pub fn suppress(self) -> Result<Fitted> {
        let (scores, keep) = (self.task.inputs[1].shape(), self.task.output.layout.shape[2]);
        let split = self.split(scores[0] * scores[1], scores.iter().product(), 10.0)?;
        let scratch = [split.1, Suppress::room(scores[2], keep)];
        self.rewriter.scratch(self.task, 8 * scratch[0] * scratch[1]);
        self.fitted(family::suppress, split, move |task, encoder| {
            let [overlap, least_score] =
                [2, 3].map(|at| encoder.place(&task.inputs[at].reshaped(&[1]).expect("it is one")));
            Suppress {
                boxes: encoder.input(task, 0),
                scores: encoder.input(task, 1),
                overlap: overlap.view(),
                least_score: least_score.view(),
                output: encoder.output(task),
                scratch: encoder.scratch(task, DType::U64, scratch),
            }
        })
    }

    pub fn gather(self) -> Result<Fitted> {
        let output = &self.task.output.layout;
        let split = self.split(output.shape[0] * output.shape[1], output.elements(), 0.5)?;
        let (data, codes) = (&self.task.inputs[0], self.task.inputs[1].as_view());
        let is_table = data.as_constant().is_some() && data.distinct_shape() == [1, 256, 1];
        let is_codes =
            |it: &View| matches!(it.dtype, DType::U8 | DType::I8) && it.layout.is_dense();
        if is_table && data.ty().bytes() == 256 && codes.is_some_and(is_codes) {
            let (kernel, count) = (family::look_up.on(&sets::INTEGER), output.elements());
            return Ok(Fitted::new(self.task, kernel, split, move |task, encoder| LookUp {
                x: encoder.input(task, 1),
                table: encoder.place(&task.inputs[0].reshaped(&[256]).expect("it is a row")).view(),
                output: encoder.locate(&task.output.reshaped_dense(&[count])).view(),
            }));
        }
        self.fitted(family::gather, split, |task, encoder| Gather {
            data: encoder.input(task, 0),
            indices: encoder.input(task, 1),
            output: encoder.output(task),
        })
    }

    pub fn blend(self, skips_zeros: bool) -> Result<Fitted> {
        let output = &self.task.output.layout.shape;
        let split = self.split(output[0] * output[1], self.task.macs() as usize, 2.0)?;
        make_adjacent(self.task, 0, 2, self.rewriter);
        self.fitted(family::blend, split, move |task, encoder| Blend {
            data: encoder.input(task, 0),
            indices: encoder.input(task, 1),
            weights: encoder.input(task, 2),
            output: encoder.output(task),
            skips_zeros: skips_zeros.into(),
        })
    }

    pub fn scatter(self, op: Option<Combine>) -> Result<Fitted> {
        let (updates, columns) = (self.task.inputs[0].shape()[0], self.task.output.layout.shape[1]);
        let split = self.split(columns.div_ceil(16), updates * columns, 5.0)?;
        self.fitted(family::scatter, split, move |task, encoder| Scatter {
            indices: encoder.input(task, 0),
            updates: encoder.input(task, 1),
            output: encoder.output(task),
            merges: op.is_some().into(),
            op: op.unwrap_or(Combine::Add).into(),
        })
    }

    pub fn write(self) -> Result<Fitted> {
        let update = self.task.inputs[0].shape();
        let split = self.split(update[..3].iter().product(), update.iter().product(), 0.25)?;
        self.fitted(family::write, split, |task, encoder| Write {
            update: encoder.input(task, 0),
            spans: encoder.input(task, 1),
            output: encoder.output(task),
        })
    }
}

/// Where the outer axis of a reduction is the adjacent one, makes it the inner axis.
fn prefer_adjacent_results(task: &mut Task) {
    let Some(x) = task.inputs[0].as_view() else { return };
    if let (&[outer @ (2..), _, 1], 1) = (&x.layout.shape[..], x.layout.strides[0]) {
        task.inputs[0] = task.inputs[0].viewed(|layout| layout.transposed(&[2, 1, 0]));
        task.output = task.output.reshaped_dense(&[1, outer]);
    }
}
