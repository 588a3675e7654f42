//! Operators that remember their earlier inputs.

use super::{Call, MOST};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::tflite::flex;
use crate::ir::{DType, Value};

impl Call<'_> {
    /// `x` after the last `length` positions that earlier runs had along `axis`, or zeros.
    fn continued(&mut self, x: Value, axis: usize, length: usize) -> Result<Value> {
        let (dtype, mut shape) = (self.graph.dtype(x), self.graph.shape(x).to_vec());
        let given = std::mem::replace(&mut shape[axis], length);
        if length == 0 {
            return Ok(x);
        }
        let past = self.state("past", dtype, &shape)?;
        let joined = self.graph.concat(&[past, x], axis as isize)?;
        let next = self.graph.narrow(joined, axis as isize, given..given + length)?;
        self.graph.set_state(past, next).map(|()| joined)
    }
}

pub fn circular_buffer(call: &mut Call<'_>) -> Result<Value> {
    let (x, stated) = (call.input(0)?, call.output()?.ty()?);
    let slots = stated.shape.get(1).copied().filter(|it| (1..=MOST).contains(it)).unwrap_or(1);
    let options = flex::numbers(call.custom_options).unwrap_or_default();
    // Without the option, TensorFlow Lite Micro goes by the shapes in the models that it knows.
    let cycles = options.get("cycles_max").filter(|it| **it > 0.0);
    let is_steady = cycles.map_or([5, 13, 25].contains(&slots), |it| *it == 1.0);
    ensure!(is_steady, "it ends some runs early, to take a stride in time, which is not supported");
    ensure!(call.shape::<4>(0)?[1] == 1, "it takes one slot at a time");
    call.continued(x, 1, slots - 1)
}

pub fn delay(call: &mut Call<'_>) -> Result<Value> {
    let (x, length) = call.samples(0, &[DType::I16])?;
    let joined =
        call.continued(x, call.graph.rank(x) - 1, call.named("delay_length", 0..=MOST)?)?;
    call.graph.narrow(joined, -1, 0..length)
}

/// Gives overlapping frames, and whether enough has come to fill them all.
pub fn framer(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let ((x, length), size) =
        (call.samples(0, &[DType::I16])?, call.named("frame_size", 1..=MOST)?);
    let (step, prefills) =
        (call.named("frame_step", 1..=size)?, call.named("prefill", 0..=1)? == 1);
    let frames = length / step;
    ensure!(
        length == frames * step && frames * size <= MOST << 4,
        "it cannot frame {length} samples"
    );
    let past = if prefills { size } else { size.next_multiple_of(step) } - step;
    let axis = call.graph.rank(x) - 1;
    let joined = call.continued(x, axis, past)?;
    let frame = |at| call.graph.narrow(joined, -1, at * step..at * step + size);
    let frames = (0..frames).map(frame).collect::<Result<Vec<_>>>()?;
    let (seen, needed) =
        (call.state("seen", DType::I32, &[])?, if prefills { 0.0 } else { past as f64 });
    let next = formula(call.graph, [seen], |[seen]| (seen + length as f64).min(needed))?;
    call.graph.set_state(seen, next)?;
    let is_valid = formula(call.graph, [seen], |[seen]| seen.ge(needed))?;
    Ok(vec![call.graph.stack(&frames, axis as isize)?, is_valid])
}

/// Gives a frame with its neighbours, and whether this run is one that steps.
pub fn stacker(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let (x, channels) = call.samples(0, &[DType::I16])?;
    let [left, right] =
        ["stacker_left_context", "stacker_right_context"].map(|it| call.named(it, 0..=MOST));
    let (left, right) = (left?, right?);
    let (frames, full) = (left + right + 1, right as f64 + 1.0);
    let step = call.named("stacker_step", 1..=frames)? as f64;
    let (x, stack) = (
        call.graph.reshape(x, &[1, channels])?,
        call.state("past", DType::I16, &[frames, channels])?,
    );
    let seen = call.state("seen", DType::I32, &[])?;
    let next = formula(call.graph, [seen], |[seen]| {
        (seen + 1.0).when((seen + 1.0).lt(full + step), full)
    })?;
    // The first frame stands for those before it.
    let joined = call.graph.concat(&[stack, x], 0)?;
    let moved = call.graph.narrow(joined, 0, 1..frames + 1)?;
    let moved =
        formula(call.graph, [moved, x, seen], |[moved, x, seen]| moved.when(seen.gt(0.0), x))?;
    call.graph.set_state(stack, moved)?;
    call.graph.set_state(seen, next)?;
    Ok(vec![call.graph.flatten(moved, 0)?, formula(call.graph, [next], |[next]| next.eq(full))?])
}

pub fn overlap_add(call: &mut Call<'_>) -> Result<Value> {
    let (x, size) = call.samples(0, &[DType::I16, DType::F32])?;
    let (dtype, mut shape) = (call.graph.dtype(x), call.graph.shape(x).to_vec());
    ensure!(shape.len() > 1 && shape[shape.len() - 2] <= MOST, "{shape:?} are no frames");
    let (frames, step) = (shape.remove(shape.len() - 2), call.named("frame_step", 1..=size)?);
    let past = call.state("past", dtype, &shape)?;
    let (graph, mut held, mut parts) = (&mut *call.graph, past, Vec::new());
    let zero = graph.scalar(dtype, 0);
    for at in 0..frames {
        let frame = graph.index(x, -2, at)?;
        let sum = formula(graph, [held, frame], |[a, b]| match dtype {
            DType::F32 => a + b,
            _ => (a.cast(DType::I32) + b.cast(DType::I32)).saturated(),
        })?;
        parts.push(graph.narrow(sum, -1, 0..step)?);
        let padded = graph.pad_constant(sum, -1, 0, step, zero)?;
        held = graph.narrow(padded, -1, step..step + size)?;
    }
    graph.set_state(past, held)?;
    graph.concat(&parts, -1)
}
