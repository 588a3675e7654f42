//! Makes the sum of two products one product, over both their summed dimensions.
//!
//! This is a residual block whose shortcut has weights. It saves a step, and a result that would be
//! written only to be read.

use super::edit::{Uses, edit, take_bias, take_term};
use super::{Fitted, Merged, can_absorb, merge_pairs};
use crate::ir::{BinaryOp, DType, Tensor};
use crate::schedule::Expr;

pub(super) fn join_products(tasks: &mut Vec<Fitted>, buffers: usize) {
    merge_pairs(tasks, buffers, joined);
}

/// An earlier product that the one `at` adds to its own, and the task that does the work of both.
fn joined(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<Merged> {
    let single = |fitted: &&Fitted| {
        can_absorb(fitted)
            && fitted.0.zeros.is_none()
            && fitted.1.joined.is_none()
            && !fitted.1.shares
    };
    let (mut task, mut fitting) = tasks.get(at).filter(single)?.clone();
    let own_bias = take_bias(&mut task);
    let term = take_term(&mut task, |operand| operand.as_view().is_some())?;
    let term = term.as_view()?;
    let earlier = uses.writer(term.buffer)?;
    let mut other = tasks.get(earlier).filter(single)?.0.clone();
    let other_bias = take_bias(&mut other);
    let fits = other.program.is_none()
        && (other.dtype, other.config.takes_tf32) == (task.dtype, task.config.takes_tf32)
        && other.output.is_same(term)
        && uses.readers(term.buffer) == [at]
        && uses.lasts(other.inputs[0].as_view()?.buffer, earlier, at);
    if !fits {
        return None;
    }
    let sum = |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).map(|(a, b)| a + b).collect();
    if let Some(bias) = own_bias.into_iter().chain(other_bias).reduce(sum) {
        edit(&mut task, |editor, _, step| {
            (step.expr == Expr::Computed).then(|| {
                let computed = editor.push(step.expr, step.dtype);
                let bias = editor.constant(Tensor::new(&[bias.len()], &bias));
                editor.push(Expr::Binary(BinaryOp::Add, computed, bias), DType::F32)
            })
        });
    }
    task.inputs.push(other.inputs[0].clone());
    fitting.joined = Some(other);
    Some(Merged { idle: earlier, kept: at, both: (task, fitting) })
}
