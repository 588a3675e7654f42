//! Branches and loops, whose conditions may hang on a near tie.

use std::rc::Rc;

use super::estimate::Estimate;
use super::walk::{Estimates, Walk};
use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, DType, Graph, Loop, Op, Scalar, Tensor, TensorType};

/// Whether a condition holds, and whether rounding could reverse it.
fn verdict(flag: &Estimate) -> (bool, bool) {
    (flag.value.as_splat() == Some(Scalar::Int(1)), !flag.rivals.is_empty())
}

impl Walk<'_> {
    pub(super) fn branch(&mut self, pair: &[Graph; 2], operands: &Estimates) -> Result<Estimates> {
        let (holds, is_close) = verdict(&operands[0]);
        let mut results = self.body(&pair[usize::from(!holds)], operands[1..].to_vec())?;
        if is_close && let Ok(others) = self.body(&pair[usize::from(holds)], operands[1..].to_vec())
        {
            self.merge(&mut results, &others);
        }
        Ok(results)
    }

    /// Goes on for as long as the loop might, and admits the results of each place where it might end.
    pub(super) fn repeat(&mut self, repeat: &Loop, mut operands: Estimates) -> Result<Estimates> {
        /// A loop that could end anywhere is followed this many iterations past its exact end, and
        /// so many of its early ends are kept.
        const MOST_ENDS: usize = 16;
        let Loop { body, carried, capacity } = repeat;
        let (trips, flag) = (operands[0].clone(), TensorType::new(DType::Bool, []));
        let mut stacks = vec![Estimates::new(); body.outputs().len() - 1 - carried];
        let (mut exact, mut others) = (None, Vec::new());
        for iteration in 0..=*capacity {
            operands[0] = Estimate::exact(Tensor::splat(DType::I64, &[], iteration));
            let more = [operands[0].clone(), trips.clone()];
            let more = [self.exact(&Op::Binary(BinaryOp::Lt), &flag, &more)?, operands[1].clone()];
            let (goes_on, is_close) =
                verdict(&*self.exact(&Op::Binary(BinaryOp::And), &flag, &more)?);
            let is_exact_end = !goes_on && exact.is_none();
            let is_kept = others.len() < MOST_ENDS || exact.is_some();
            if is_exact_end || (is_close || !goes_on) && is_kept {
                let mut results = operands[2..2 + carried].to_vec();
                for (rows, port) in stacks.iter().zip(&body.outputs()[1 + carried..]) {
                    results.push(self.stack(rows, body.ty(port.value), *capacity)?);
                }
                results.push(operands[0].clone());
                if is_exact_end { exact = Some((iteration, results)) } else { others.push(results) }
            }
            let is_far = exact.as_ref().is_some_and(|(end, _)| iteration >= end + MOST_ENDS);
            if !goes_on && !is_close || is_far || iteration == *capacity {
                break;
            }
            let mut outputs = match self.body(body, operands.clone()) {
                Err(_) if exact.is_some() => break,
                outputs => outputs?,
            };
            let rows = outputs.split_off(1 + carried);
            stacks.iter_mut().zip(rows).for_each(|(stack, row)| stack.push(row));
            operands.splice(1..2 + carried, outputs);
        }
        ensure!(exact.is_some(), "the loop ran past its capacity of {capacity} iterations");
        let (_, mut results) = exact.unwrap_or_default();
        others.iter().for_each(|other| self.merge(&mut results, other));
        Ok(results)
    }

    /// The rows of the iterations so far, and zeros after them.
    fn stack(
        &mut self,
        rows: &Estimates,
        row: &TensorType,
        capacity: usize,
    ) -> Result<Rc<Estimate>> {
        let of_rows = |count| TensorType::new(row.dtype, [&[count], &row.shape[..]].concat());
        let (one, rest) = (of_rows(1), of_rows(capacity - rows.len()));
        let mut parts = Vec::new();
        for row in rows {
            parts.push(self.exact(
                &Op::Reshape(one.shape.clone()),
                &one,
                std::slice::from_ref(row),
            )?);
        }
        parts.push(Estimate::exact(Tensor::splat(row.dtype, &rest.shape, 0)));
        self.exact(&Op::Concat(0), &of_rows(capacity), &parts)
    }

    fn merge(&mut self, results: &mut Estimates, others: &Estimates) {
        for (result, other) in results.iter_mut().zip(others) {
            let outcomes = other.outcomes().chain(&other.trials).cloned().collect();
            Rc::make_mut(result).admit(outcomes, other.is_sample, &mut self.trials);
        }
    }
}
