//! Fits quantised products to kernels that know nothing of zero points.

use super::Fitting;
use super::edit::edit;
use crate::ir::{BinaryOp, DType, Tensor, WindowAxis};
use crate::schedule::{Expr, Kind, Operand, Task};

/// Has a convolution sum its codes in `f32`, as floats of `dtype`, if that is exact. The kernel
/// takes the input's zero away as it loads.
pub(super) fn sum_as_floats(task: &mut Task, fitting: &mut Fitting, dtype: DType) {
    const EXACT: f64 = (1 << 24) as f64;
    const WIDEST_CODE: f64 = 255.0;
    let (Some([zero, 0]), Some(weights)) = (task.zeros, task.inputs[1].as_constant()) else {
        return;
    };
    let (sum, taps) = (task.sum_type(), weights.elements() / weights.shape()[0]);
    let largest = weights.unbroadcast().scalars().map(|x| x.to_f64().abs()).fold(0.0, f64::max);
    if sum == DType::I32 && taps as f64 * largest * WIDEST_CODE > EXACT {
        return;
    }
    task.inputs[1] = Operand::Constant(weights.cast(DType::F32));
    let mut sums = None;
    edit(task, |editor, _, step| match (step.expr, sums) {
        (Expr::Computed, _) => {
            let computed = editor.push(Expr::Computed, DType::F32);
            let typed = editor.push(Expr::Cast(computed), sum);
            sums = Some((computed, typed));
            Some(typed)
        }
        (Expr::Cast(x), Some((computed, typed))) if x == typed && step.dtype == DType::F32 => {
            Some(computed)
        }
        _ => None,
    });
    (task.zeros, task.dtype, fitting.zero) = (None, dtype, zero);
}

/// Has a product with constant weights multiply its input's codes as they are, with codes of 0 for
/// padding, and take from each sum what the input's zero added to it.
pub(super) fn subtract_zero_later(task: &mut Task) {
    let (Some([zero, 0]), Some(weights)) = (task.zeros, task.inputs[1].as_constant()) else {
        return;
    };
    if zero == 0 {
        return;
    }
    let excess = match &task.kind {
        Kind::Conv { window: [_, high, wide], .. } => {
            let image = task.inputs[0].shape();
            excess(weights, zero, [(high, image[2]), (wide, image[3])])
        }
        _ => {
            let excess = excess(&weights.transposed(&[1, 0]), zero, [(&WindowAxis::new(1), 1); 2]);
            excess.reshaped(&[excess.elements()])
        }
    };
    edit(task, |editor, _, step| {
        (step.expr == Expr::Computed).then(|| {
            let (computed, excess) =
                (editor.push(step.expr, step.dtype), editor.constant(excess.clone()));
            editor.push(Expr::Binary(BinaryOp::Sub, computed, excess), DType::I32)
        })
    });
    task.zeros = Some([0, 0]);
}

/// `[h, w, n]`: `zero` times the weights of the taps that lie in the image. An axis without
/// padding has one element.
fn excess(weights: &Tensor, zero: i32, axes: [(&WindowAxis, usize); 2]) -> Tensor {
    let (filters, taps) = (weights.shape()[0], axes[0].0.size * axes[1].0.size);
    let (codes, signed) = (weights.to_bytes(), weights.dtype().is_signed());
    let value = |&code: &u8| if signed { i32::from(code as i8) } else { i32::from(code) };
    let total = |run: &[u8]| run.iter().map(value).fold(0, i32::wrapping_add).wrapping_mul(zero);
    let totals: Vec<i32> = codes.chunks(codes.len() / filters / taps).map(total).collect();
    let [lines, columns] = axes.map(|(axis, length)| {
        let padded = axis.before + axis.after > 0;
        let outputs = axis.outputs(length).ok().filter(|_| padded).unwrap_or(1);
        let inside =
            |at| (0..axis.size).filter(|&tap| axis.source(at, tap, length).is_some()).collect();
        (0..outputs).map(inside).collect::<Vec<Vec<usize>>>()
    });
    let mut all = Vec::new();
    for (ys, xs) in lines.iter().flat_map(|ys| columns.iter().map(move |xs| (ys, xs))) {
        let inside: Vec<usize> =
            ys.iter().flat_map(|y| xs.iter().map(move |x| y * axes[1].0.size + x)).collect();
        let sum = |filter: &[i32]| inside.iter().map(|&tap| filter[tap]).fold(0, i32::wrapping_add);
        all.extend(totals.chunks(taps).map(sum));
    }
    Tensor::new(&[lines.len(), columns.len(), filters], &all)
}
