//! Operators that take sizes as operands, or give them.

use super::{Call, Rule};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::bounded::{Bounded, Size};
use crate::import::formula::formula;
use crate::import::onnx::ops::shapes::asked_axes;
use crate::import::onnx::ops::{chosen_axes, slicing};
use crate::ir::{DType, Tensor};

pub(super) fn find(name: &str) -> Option<Rule> {
    Some(match name {
        "Shape" => shape,
        "Size" => |call| {
            let size = call.p.value(&Size::product(&call.input(0)?.shape))?;
            Ok(vec![Bounded::whole(call.p.g, size)])
        },
        "Reshape" => reshape,
        "Squeeze" => squeeze,
        "Expand" => |call| {
            let (x, shape) = (call.input(0)?, sizes(call, 1)?);
            Ok(vec![call.p.expand(&x, &shape)?])
        },
        "ConstantOfShape" => filled,
        "Range" => range,
        "Tile" => tile,
        "Slice" => slice,
        "Split" => split,
        "Pad" => pad,
        "Concat" => concat,
        _ => return None,
    })
}

fn sizes(call: &mut Call, index: usize) -> Result<Vec<Size>> {
    let given = call.required_list("", index)?;
    given.iter().map(|size| call.bounded(size, index)).collect()
}

fn shape(call: &mut Call) -> Result<Vec<Bounded>> {
    let x = call.input(0)?;
    let list = call.p.list(&x.shape[asked_axes(call.node, x.shape.len())?])?;
    Ok(vec![Bounded::whole(call.p.g, list)])
}

fn reshape(call: &mut Call) -> Result<Vec<Bounded>> {
    let (x, mut shape) = (call.input(0)?, call.required_list("shape", 1)?);
    let keeps_zeros = call.node.get("allowzero", false)?;
    let open = shape.iter().position(|size| *size == (-1).into());
    for (axis, size) in shape.iter_mut().enumerate().filter(|&(axis, _)| Some(axis) != open) {
        if *size == 0.into() && !keeps_zeros {
            call.p.g.axis(x.value, axis as isize)?;
            *size = x.shape[axis].clone();
        }
        ensure!(size.known().is_none_or(|it| it >= 0), "a size cannot be below 0");
        *size = call.bounded(size, 1)?;
    }
    if let Some(open) = open {
        shape.remove(open);
        let rest = call.p.inferred(&x, &shape);
        shape.insert(open, rest);
    }
    Ok(vec![call.p.reshape(&x, shape)?])
}

fn squeeze(call: &mut Call) -> Result<Vec<Bounded>> {
    let mut x = call.input(0)?;
    let Some(axes) = call.node.list(call.p.g, "axes", 1)?.filter(|axes| !axes.is_empty()) else {
        bail!("without `axes`, its rank would depend on a size that is only known at run time");
    };
    for axis in chosen_axes(call.p.g, x.value, Some(axes))? {
        call.p.same(&x.shape[axis], &1.into())?;
        x.shape[axis] = 1.into();
    }
    call.node.operands[0] = call.p.fit(x.value, x.shape)?.into();
    call.replay()
}

fn filled(call: &mut Call) -> Result<Vec<Bounded>> {
    let shape = sizes(call, 0)?;
    let rooms = Vec::from_iter(shape.iter().map(|size| call.p.room(size) as i64));
    let rooms = call.p.g.constant(Tensor::new(&[rooms.len()], &rooms));
    call.set(0, rooms);
    call.shaped(shape)
}

fn range(call: &mut Call) -> Result<Vec<Bounded>> {
    call.node.precision("stash_type")?;
    let mut given = call.node.inputs::<3>()?;
    for value in &mut given {
        *value = call.p.g.reshape(*value, &[])?;
    }
    let (dtype, exact) = (call.p.g.dtype(given[0]), given.map(|it| call.p.elements(it)));
    let count = match exact.each_ref().map(|it| it.as_ref().map(|all| &all[0])) {
        [Some(start), Some(limit), Some(step)] if step.known().is_some_and(|step| step != 0) => {
            let step = step.known().unwrap_or(1);
            call.p.sizes.steps(&(&(limit - start) * &step.signum().into()), step.abs())
        }
        _ => {
            let count = formula(call.p.g, given, |all| {
                let [start, limit, step] = all.map(|it| it.cast(DType::F64));
                (-((start - limit) / step).floor()).max(0.0)
            })?;
            let count = call.p.g.cast(count, DType::I64)?;
            call.p.elements(count).map_or(0.into(), |mut all| all.remove(0))
        }
    };
    let unknown = given.iter().position(|&it| call.p.g.constant_of(it).is_none());
    let count = call.bounded(&count, unknown.unwrap_or(1))?;
    let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let steps = call.p.g.iota(&[call.p.room(&count)], 0)?;
    let values = formula(call.p.g, [steps, given[0], given[2]], |all| {
        let [steps, start, step] = all.map(|it| it.cast(wide));
        steps * step + start
    })?;
    let values = call.p.g.cast(values, dtype)?;
    Ok(vec![call.p.fit(values, vec![count])?])
}

fn tile(call: &mut Call) -> Result<Vec<Bounded>> {
    let (mut x, repeats) = (call.input(0)?, sizes(call, 1)?);
    ensure!(repeats.len() == x.shape.len(), "it needs one number of repeats for each axis");
    for (axis, times) in repeats.iter().enumerate().filter(|(_, times)| **times != 1.into()) {
        let (mut apart, mut joined) = (x.shape.clone(), x.shape.clone());
        apart.insert(axis, 1.into());
        let value = call.p.g.unsqueeze(x.value, &[axis as isize])?;
        let one = Bounded { value, shape: apart.clone() };
        (apart[axis], joined[axis]) = (times.clone(), times * &x.shape[axis]);
        let all = call.p.expand(&one, &apart)?;
        x = call.p.reshape(&all, joined)?;
    }
    Ok(vec![x])
}

fn slice(call: &mut Call) -> Result<Vec<Bounded>> {
    let mut x = call.input(0)?;
    let (starts, ends) = (call.required_list("starts", 1)?, call.required_list("ends", 2)?);
    let (axes, steps) =
        slicing::sliced_axes(call.p.g, call.node, x.value, [starts.len(), ends.len()])?;
    for (at, axis) in axes.into_iter().enumerate() {
        x = call.p.slice(&x, axis, [&starts[at], &ends[at]], steps[at])?;
    }
    Ok(vec![x])
}

fn split(call: &mut Call) -> Result<Vec<Bounded>> {
    let x = call.input(0)?;
    let (axis, count) = (call.axis(&x, 0)?, call.node.proto.output.len());
    let lengths = call.list("split", 1)?.filter(|lengths| !lengths.is_empty());
    if !x.shape[axis].varies() && !lengths.iter().flatten().any(Size::varies) {
        return call.replay();
    }
    let (size, stated) = (&x.shape[axis], call.node.get("num_outputs", count)?);
    let lengths = lengths.unwrap_or_else(|| {
        let each = call.p.sizes.steps(size, count as i128);
        let last = size - &(&each * &(count - 1).into());
        [vec![each; count - 1], vec![last]].concat()
    });
    ensure!([lengths.len(), stated] == [count; 2], "the lengths do not give {count} outputs");
    let (mut start, mut parts) = (Size::from(0), Vec::new());
    for length in lengths {
        call.p.require_at_most(&0.into(), &length, "the length of a part is negative")?;
        let held = call.p.sizes.min(&length, size);
        parts.push(call.p.take(&x, axis, &start, held, 1)?);
        start = &start + &length;
    }
    call.p.same(&start, size).map(|_| parts)
}

fn pad(call: &mut Call) -> Result<Vec<Bounded>> {
    let mut x = call.input(0)?;
    let pads = call.required_list(if call.node.opset < 2 { "paddings" } else { "pads" }, 1)?;
    let (axes, mode, fill) = slicing::padding(call.p.g, call.node, x.value, pads.len())?;
    for (at, &axis) in axes.iter().enumerate() {
        let Some(padded) = call.p.pad(&x, axis, [&pads[at], &pads[axes.len() + at]], mode, fill)?
        else {
            return Err(call.unbounded(call.node.input(1)?, 1));
        };
        x = padded;
    }
    Ok(vec![x])
}

fn concat(call: &mut Call) -> Result<Vec<Bounded>> {
    let parts = (0..call.node.operands.len()).map(|at| call.input(at));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    // Exporters give an empty cache any sizes along the other axes.
    if parts.iter().any(|part| call.p.g.ty(part.value).elements() > 0) {
        parts.retain(|part| call.p.g.ty(part.value).elements() > 0);
    }
    let axis = call.axis(&parts[0], 1)?;
    Ok(vec![call.p.concat(parts, axis)?])
}
