//! Joins the groups of a convolution that are too narrow to fill a panel.

use crate::ir::Tensor;
use crate::schedule::{Kind, Operand, Task};

/// Makes one group of several neighbours, of up to `widest` columns, with weights of 0 between them.
pub(super) fn join_narrow(task: &mut Task, widest: usize) {
    let (Kind::Conv { groups, .. }, Some([_, zero]), Operand::Constant(filter)) =
        (&mut task.kind, task.zeros, &task.inputs[1])
    else {
        return;
    };
    let mut shape = filter.shape().to_vec();
    let (columns, inputs) = (shape[0] / *groups, shape[4]);
    let Some(joined) = (2..=widest / columns).rfind(|&count| groups.is_multiple_of(count)) else {
        return;
    };
    let (codes, taps) = (filter.to_i64s(), shape[1..4].iter().product::<usize>());
    shape[4] *= joined;
    let code = |at: usize| {
        let (tap, input) = (at / shape[4], at % shape[4]);
        let is_own = input / inputs == tap / taps / columns % joined;
        if is_own { codes[tap * inputs + input % inputs] } else { zero.into() }
    };
    let all = (0..shape.iter().product()).map(code);
    task.inputs[1] = Operand::Constant(Tensor::from_scalars(filter.dtype(), &shape, all));
    *groups /= joined;
}
