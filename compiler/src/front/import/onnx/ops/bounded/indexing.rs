//! Operators that work by index, and those whose data decides how much they give.

use super::{Call, Rule};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::bounded::{Bounded, Size};
use crate::import::formula::formula;
use crate::import::onnx::ops::{chunks, dims};
use crate::ir::{BinaryOp, DType, Op, Scalar, Tensor, Value};

pub(super) fn find(name: &str) -> Option<Rule> {
    Some(match name {
        "Gather" => gather,
        "GatherElements" => gather_elements,
        "GatherND" => gather_slices,
        "Scatter" | "ScatterElements" => scatter_elements,
        "ScatterND" => scatter_slices,
        "NonZero" => non_zero,
        "Compress" => compress,
        "TopK" => top_k,
        "NonMaxSuppression" => suppress,
        "RoiAlign" => align_regions,
        _ => return None,
    })
}

fn gather(call: &mut Call) -> Result<Vec<Bounded>> {
    let (data, indices) = (call.input(0)?, call.input(1)?);
    let axis = call.axis(&data, 0)?;
    let checked = call.p.indices(&indices, &data, axis..axis + 1)?;
    call.set(1, checked);
    call.shaped([&data.shape[..axis], &indices.shape, &data.shape[axis + 1..]].concat())
}

/// The data and the indices of an operator that pairs their elements off along all axes but one.
fn paired(call: &mut Call) -> Result<(Bounded, Bounded, usize)> {
    let (data, mut indices) = (call.input(0)?, call.input(1)?);
    let axis = call.axis(&data, 0)?;
    ensure!(data.shape.len() == indices.shape.len(), "the indices must have the data's rank");
    for other in (0..data.shape.len()).filter(|&other| other != axis) {
        let (own, most) = (&indices.shape[other], &data.shape[other]);
        call.p.require_at_most(own, most, "the indices reach past the data")?;
        let rooms = [indices.value, data.value].map(|x| call.p.g.shape(x)[other]);
        if own.varies() && rooms[1] < rooms[0] {
            indices.value = call.p.resized(indices.value, other, rooms[1])?;
        }
    }
    Ok((data, indices, axis))
}

fn gather_elements(call: &mut Call) -> Result<Vec<Bounded>> {
    let (data, indices, axis) = paired(call)?;
    let checked = call.p.indices(&indices, &data, axis..axis + 1)?;
    call.set(1, checked);
    call.shaped(indices.shape)
}

/// How many coordinates each index has.
fn depth(indices: &Bounded, most: usize) -> Result<usize> {
    match indices.shape.last().and_then(Size::known) {
        Some(depth) if (1..=most as i128).contains(&depth) => Ok(depth as usize),
        _ => bail!("the last axis of the indices must have one size, from 1 to {most}"),
    }
}

fn gather_slices(call: &mut Call) -> Result<Vec<Bounded>> {
    let batch: usize = call.node.get("batch_dims", 0)?;
    call.adjusted(&[0, 1], |p, both| {
        ensure!(both.iter().all(|x| batch < x.shape.len()), "it has too many batch dimensions");
        (0..batch).try_for_each(|axis| p.agree(both, &[(0, axis), (1, axis)]))
    })?;
    let (data, indices) = (call.input(0)?, call.input(1)?);
    let end = batch + depth(&indices, data.shape.len() - batch)?;
    let checked = call.p.indices(&indices, &data, batch..end)?;
    call.set(1, checked);
    call.shaped([&indices.shape[..indices.shape.len() - 1], &data.shape[end..]].concat())
}

/// Scatters with one more position along an axis of the data, where the padding's updates go.
/// `spare` is the index of that.
fn scatter(
    call: &mut Call,
    (data, axis): (Bounded, usize),
    (indices, sizes): (&Bounded, &[Size]),
    spare: Value,
) -> Result<Vec<Bounded>> {
    let room = call.p.g.shape(data.value)[axis];
    let mut checked = call.p.indices_from_start(indices, sizes)?;
    if let Some(real) = call.p.real(indices, 0..indices.shape.len())? {
        checked = call.p.g.select(real, checked, spare)?;
        let longer = call.p.resized(data.value, axis, room + 1)?;
        call.set(0, longer);
    }
    call.set(1, checked);
    let result = call.whole()?[0];
    Ok(vec![data.with(call.p.resized(result, axis, room)?)])
}

fn scatter_elements(call: &mut Call) -> Result<Vec<Bounded>> {
    let (data, indices, axis) = paired(call)?;
    call.node.operands[1] = indices.into();
    call.adjusted(&[1, 2], |p, both| {
        ensure!(
            both[0].shape.len() == both[1].shape.len(),
            "the updates must have the data's rank"
        );
        (0..both[0].shape.len()).try_for_each(|axis| p.agree(both, &[(0, axis), (1, axis)]))
    })?;
    let room = call.p.g.shape(data.value)[axis];
    let (indices, spare) = (call.input(1)?, call.p.g.scalar(DType::I64, room));
    let size = [data.shape[axis].clone()];
    scatter(call, (data, axis), (&indices, &size), spare)
}

fn scatter_slices(call: &mut Call) -> Result<Vec<Bounded>> {
    let depth = call.adjusted(&[0, 1, 2], |p, all| {
        let [rank, outer, given] = [0, 1, 2].map(|at| all[at].shape.len());
        let (depth, outer) = (depth(&all[1], rank)?, outer - 1);
        ensure!(given == outer + rank - depth, "the updates cannot have {given} dimensions");
        (0..outer).try_for_each(|axis| p.agree(all, &[(1, axis), (2, axis)]))?;
        (depth..rank).try_for_each(|axis| p.agree(all, &[(0, axis), (2, outer + axis - depth)]))?;
        Ok(depth)
    })?;
    let (data, indices) = (call.input(0)?, call.input(1)?);
    let mut spare = vec![0; depth];
    spare[0] = call.p.g.shape(data.value)[0] as i64;
    let (spare, sizes) = (call.p.g.constant(Tensor::new(&[depth], &spare)), data.shape.clone());
    scatter(call, (data, 0), (&indices, &sizes[..depth]), spare)
}

fn non_zero(call: &mut Call) -> Result<Vec<Bounded>> {
    let x = call.input(0)?;
    let (found, rooms) = (call.p.search(&x)?, call.p.g.shape(x.value).to_vec());
    let coordinates = call.p.coordinates(found.value, &rooms)?;
    let value = match &coordinates[..] {
        [] => call.p.g.full(DType::I64, &[0, call.p.g.shape(found.value)[0]], 0)?,
        all => call.p.g.stack(all, 0)?,
    };
    Ok(vec![Bounded { value, shape: vec![rooms.len().into(), found.shape[0].clone()] }])
}

fn compress(call: &mut Call) -> Result<Vec<Bounded>> {
    let (mut x, flags) = (call.input(0)?, call.input(1)?);
    ensure!(flags.shape.len() == 1, "the condition must have one dimension");
    let axis = match call.node.attribute::<isize>("axis")? {
        Some(axis) => call.p.g.axis(x.value, axis)?,
        None => {
            x = call.p.reshape(&x, vec![Size::product(&x.shape)])?;
            0
        }
    };
    let mut found = call.p.search(&flags)?;
    if !call.p.sizes.is_at_most(&flags.shape[0], &x.shape[axis]) {
        found.value = call.p.indices_from_start(&found, &x.shape[axis..=axis])?;
    }
    x.value = call.p.g.push(Op::Gather { axis }, &[x.value, found.value])?;
    x.shape[axis] = found.shape[0].clone();
    Ok(vec![x])
}

fn top_k(call: &mut Call) -> Result<Vec<Bounded>> {
    let x = call.input(0)?;
    let (axis, greatest) = (call.axis(&x, -1)?, call.node.get("largest", true)?);
    call.node.get("sorted", true)?;
    let count = match call.node.opset {
        ..10 => call.node.require::<usize>("k")?.into(),
        _ => match &call.required_list("", 1)?[..] {
            [count] => count.clone(),
            _ => bail!("{} must have one element", call.node.operand_name(1)),
        },
    };
    let (room, dtype) = (call.p.g.shape(x.value)[axis], call.p.g.dtype(x.value));
    let message = format!("`k` must be from 0 to the size of its axis, which has the bound {room}");
    call.p.require_at_most(&0.into(), &count, &message)?;
    call.p.require_at_most(&count, &x.shape[axis], &message)?;
    let count = call.p.sizes.clamped(&count, room);
    // Equal elements stay in order, so the padding comes after even the last of the real ones.
    let last = match greatest {
        true => Scalar::lowest(dtype),
        false if dtype.is_float() => f64::NAN.into(),
        false => Scalar::highest(dtype),
    };
    let (filled, kept) = (call.p.filled(&x, [axis], last)?, call.p.room(&count).min(room));
    let (values, indices) = call.p.g.top_k(filled, axis as isize, kept, greatest)?;
    let mut shape = x.shape;
    shape[axis] = count;
    [values, indices].into_iter().map(|value| call.p.fit(value, shape.clone())).collect()
}

fn suppress(call: &mut Call) -> Result<Vec<Bounded>> {
    call.adjusted(&[0, 1], |p, both| {
        ensure!(both.iter().all(|x| x.shape.len() == 3), "the boxes and scores need 3 dimensions");
        p.agree(both, &[(0, 0), (1, 0)]).and(p.agree(both, &[(0, 1), (1, 2)]))
    })?;
    let (boxes, mut scores) = (call.input(0)?, call.input(1)?);
    let [batch, classes, count] = dims(call.p.g, scores.value)?;
    ensure!(boxes.shape[2] == 4.into(), "a box must have 4 numbers");
    let mut corners = boxes.value;
    if call.node.get("center_point_box", false)? {
        let both = chunks(call.p.g, corners, 2)?;
        let low = formula(call.p.g, both, |[centre, size]| centre - size / 2.0)?;
        let high = formula(call.p.g, both, |[centre, size]| centre + size / 2.0)?;
        corners = call.p.g.concat(&[low, high], 2)?;
    }
    let most = call.list("", 2)?.and_then(|mut all| all.pop()).unwrap_or_default();
    let most = call.p.sizes.clamped(&most, count);
    let mut threshold = |index: usize, default: f64| match call.node.optional(index)? {
        Some(given) if call.p.g.ty(given).elements() > 0 => {
            call.p.g.reshape(given, &[]).map(|it| (it, true))
        }
        _ => Ok((call.p.g.scalar(DType::F32, default), false)),
    };
    let ((overlap, _), (least, is_given)) = (threshold(3, 0.0)?, threshold(4, f64::NEG_INFINITY)?);
    let is_fraction = formula(call.p.g, [overlap], |[it]| it.ge(0.0) & it.le(1.0))?;
    call.p.g.require(is_fraction, "`iou_threshold` must be from 0 to 1")?;
    if !is_given {
        scores.value = call.p.g.binary_scalar(BinaryOp::Max, scores.value, f32::MIN)?;
    }
    let candidates = call.p.filled(&scores, 0..3, f64::NEG_INFINITY)?;
    let keep = call.p.room(&most).min(count);
    let kept = call.p.g.suppress(corners, candidates, overlap, least, keep)?;
    let (slots, most) = (call.p.g.iota(&[keep], 0)?, call.p.value(&most)?);
    let is_kept =
        formula(call.p.g, [kept, slots, most], |[at, slot, most]| at.ge(0.0) & slot.lt(most))?;
    let found = call.p.search(&Bounded::whole(call.p.g, is_kept))?;
    let mut rows = call.p.coordinates(found.value, &[batch, classes, keep])?;
    let flat = call.p.g.reshape(kept, &[batch * classes * keep])?;
    rows[2] = call.p.g.push(Op::Gather { axis: 0 }, &[flat, found.value])?;
    let value = call.p.g.stack(&rows, 1)?;
    Ok(vec![Bounded { value, shape: vec![found.shape[0].clone(), 3.into()] }])
}

fn align_regions(call: &mut Call) -> Result<Vec<Bounded>> {
    ensure!(!call.input(0)?.varies(), "the size of the image cannot vary");
    call.adjusted(&[1, 2], |p, both| {
        ensure!(both.iter().all(|x| !x.shape.is_empty()), "the regions must be a list");
        p.agree(both, &[(0, 0), (1, 0)])?;
        both.iter_mut().try_for_each(|x| p.cleared(x).map(|value| x.value = value))
    })?;
    let count = call.input(1)?.shape[0].clone();
    let value = call.whole()?[0];
    let mut result = Bounded::whole(call.p.g, value);
    result.shape[0] = count;
    Ok(vec![result])
}
