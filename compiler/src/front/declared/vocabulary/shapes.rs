//! Asking for shapes, and rearranging elements.

use super::{Call, Operation};
use crate::declared::interpreter::{Flow, position};
use crate::declared::problems::unknown;
use crate::declared::value::Val;
use crate::error::ensure;
use crate::ir::{Graph, Value};
use crate::limits::MAX_UNROLLED;
use crate::{Error, PadMode, Result};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation("shape|size|dim", "x axis|dim", shape),
    Operation("numel", "x", |call| call.x().map(|x| Val::size(call.graph().ty(x).elements()))),
    Operation("reshape|view", "x shape", |call| {
        let shape: Vec<i64> = call.get("shape")?;
        call.map(|graph, x| graph.reshape_inferring(x, &shape))
    }),
    Operation("flatten", "x start|start_dim end|end_dim", flatten),
    Operation("squeeze", "x axis|dim", squeeze),
    Operation("unsqueeze", "x axis|dim", |call| {
        let axes: Vec<isize> = call.get("axis")?;
        call.map(|graph, x| graph.unsqueeze(x, &axes))
    }),
    Operation("transpose|t", "x a|dim0 b|dim1", transpose),
    Operation("permute", "x order|dims", permute),
    Operation("contiguous", "x", |call| call.x().map(Val::Tensor)),
    Operation("expand|broadcast_to", "x shape", expand),
    Operation("repeat|tile", "x times", repeat),
    Operation("repeat_interleave", "x times|repeats axis|dim", |call| {
        let (times, axis) = (call.get("times")?, call.get("axis")?);
        call.map(|graph, x| graph.repeat_each(x, axis, times))
    }),
    Operation("flip", "x axis|dims", |call| {
        let axes: Vec<isize> = call.get("axis")?;
        call.map(|graph, x| axes.iter().try_fold(x, |x, &axis| graph.flip(x, axis)))
    }),
    Operation("roll", "x shift|shifts axis|dims", roll),
    Operation("narrow", "x axis|dim start length", |call| {
        let (x, axis, length) = (call.x()?, call.get("axis")?, call.get::<usize>("length")?);
        let (start, size) = (call.get("start")?, call.size(x, axis)?);
        call.give(|graph| {
            let start = position(start, size)?;
            graph.narrow(x, axis, start..start + length)
        })
    }),
    Operation("concat|cat", "parts|tensors axis|dim", |call| join(call, Graph::concat)),
    Operation("stack", "parts|tensors axis|dim", |call| join(call, Graph::stack)),
    Operation("split", "x sizes axis|dim", |call| {
        let sizes: Vec<usize> = call.get("sizes")?;
        let is_one = matches!(call.get("sizes")?, Val::Int(_));
        split(call, |size| if is_one { pieces(size, sizes[0]) } else { sizes })
    }),
    Operation("chunk", "x chunks axis|dim", |call| {
        let chunks: usize = call.get("chunks")?;
        split(call, |size| pieces(size, if chunks == 0 { 0 } else { size.div_ceil(chunks) }))
    }),
    Operation("pad", "x pad mode value", pad),
    Operation("gather", "x axis|dim indices|index", |call| {
        let (axis, indices) = (call.get("axis")?, call.get("indices")?);
        call.map(|graph, x| graph.gather_elements(x, indices, axis))
    }),
    Operation("index_select", "x axis|dim indices|index", |call| {
        let (axis, indices) = (call.get("axis")?, call.get("indices")?);
        call.map(|graph, x| graph.gather(x, indices, axis))
    }),
    Operation("pixel_shuffle", "x factor|upscale_factor", pixel_shuffle),
];

/// The sizes, or one of them. `dim()` is their number, as in PyTorch.
fn shape(call: &mut Call) -> Flow<Val> {
    let x = call.x()?;
    match call.optional("axis")? {
        Some(axis) => call.size(x, axis).map(Val::size),
        None if call.callee == "dim" => Ok(Val::size(call.shape(x).len())),
        None => Ok(Val::list(call.shape(x).into_iter().map(Val::size))),
    }
}

/// By default the batch stays, as with `nn.Flatten`.
fn flatten(call: &mut Call) -> Flow<Val> {
    let (start, end) = (call.or("start", 1)?, call.or("end", -1)?);
    call.map(|graph, x| {
        let (start, end) = (graph.axis(x, start)?, graph.axis(x, end)?);
        ensure!(start <= end, "axis {start} comes after axis {end}");
        let shape = graph.shape(x);
        let size = shape[start..=end].iter().product();
        let shape = [&shape[..start], &[size], &shape[end + 1..]].concat();
        graph.reshape(x, &shape)
    })
}

fn squeeze(call: &mut Call) -> Flow<Val> {
    let x = call.x()?;
    let ones = (0..).zip(call.shape(x)).filter(|&(_, size)| size == 1).map(|(axis, _)| axis);
    let axes: Vec<isize> = call.or("axis", ones.collect())?;
    call.give(|graph| graph.squeeze(x, &axes))
}

fn transpose(call: &mut Call) -> Flow<Val> {
    let (a, b) = match call.optional("a")? {
        None if call.argument("b").is_none() => (-2, -1),
        Some(Val::List(_)) => {
            let error = Error::new("`transpose` exchanges two axes");
            return Err(call.reject("a", error.with_help("`permute` takes an order of them all")));
        }
        _ => (call.get("a")?, call.get("b")?),
    };
    call.map(|graph, x| graph.swap_axes(x, a, b))
}

fn permute(call: &mut Call) -> Flow<Val> {
    let order: Vec<isize> = call.get("order")?;
    call.map(|graph, x| {
        let order = order.iter().map(|&axis| graph.axis(x, axis)).collect::<Result<Vec<_>>>()?;
        graph.transpose(x, &order)
    })
}

/// A size of -1 stays as it is.
fn expand(call: &mut Call) -> Flow<Val> {
    let sizes: Vec<i64> = call.get("shape")?;
    call.map(|graph, x| {
        let x = graph.with_rank(x, sizes.len())?;
        let fits = graph.rank(x) == sizes.len() && sizes.iter().all(|&size| size >= -1);
        ensure!(fits, "cannot expand {:?} to {sizes:?}", graph.shape(x));
        let size = |(&wanted, &size): (&i64, &usize)| wanted.try_into().unwrap_or(size);
        let shape: Vec<usize> = sizes.iter().zip(graph.shape(x)).map(size).collect();
        graph.broadcast(x, &shape)
    })
}

fn repeat(call: &mut Call) -> Flow<Val> {
    let times: Vec<usize> = call.get("times")?;
    call.map(|graph, x| {
        let x = graph.with_rank(x, times.len())?;
        (1..).zip(times.iter().rev()).try_fold(x, |x, (back, &times)| graph.tile(x, -back, times))
    })
}

fn roll(call: &mut Call) -> Flow<Val> {
    let (shifts, axes): (Vec<i64>, Vec<isize>) = (call.get("shift")?, call.get("axis")?);
    call.map(|graph, x| {
        ensure!(shifts.len() == axes.len(), "`roll` needs one shift for each axis");
        shifts.iter().zip(&axes).try_fold(x, |x, (shift, &axis)| {
            let size = graph.shape(x)[graph.axis(x, axis)?];
            let cut = size - shift.rem_euclid(size.max(1) as i64) as usize;
            let parts = [graph.narrow(x, axis, cut..size)?, graph.narrow(x, axis, 0..cut)?];
            graph.concat(&parts, axis)
        })
    })
}

fn join(call: &mut Call, join: fn(&mut Graph, &[Value], isize) -> Result<Value>) -> Flow<Val> {
    let (parts, axis): (Vec<Value>, _) = (call.get("parts")?, call.or("axis", 0)?);
    call.give(|graph| join(graph, &parts, axis))
}

/// Lengths of `each` that make up `size`, and a shorter last one if need be.
fn pieces(size: usize, each: usize) -> Vec<usize> {
    let starts = (0..size).step_by(each.max(1)).take(MAX_UNROLLED);
    starts.map(|start| each.min(size - start)).collect()
}

fn split(call: &mut Call, lengths: impl FnOnce(usize) -> Vec<usize>) -> Flow<Val> {
    let (x, axis) = (call.x()?, call.or("axis", 0)?);
    let size = call.size(x, axis)?;
    let lengths = lengths(size);
    call.build(|graph| {
        let total = lengths.iter().fold(0, |total: usize, &length| total.saturating_add(length));
        ensure!(total == size, "the pieces take {total} of axis {axis} of {:?}", graph.shape(x));
        let mut end = 0;
        let piece = |&length: &usize| {
            end += length;
            graph.narrow(x, axis, end - length..end).map(Val::Tensor)
        };
        lengths.iter().map(piece).collect::<Result<_>>().map(Val::List)
    })
}

/// Pairs of sizes, from the last axis backwards, as `torch.nn.functional.pad` takes them.
fn pad(call: &mut Call) -> Flow<Val> {
    const MODES: &[&str] = &["constant", "reflect", "replicate", "circular"];
    let (x, sizes): (_, Vec<usize>) = (call.x()?, call.get("pad")?);
    let mode = match call.or("mode", MODES[0].to_owned())?.as_str() {
        "constant" => None,
        "reflect" => Some(PadMode::Reflect),
        "replicate" => Some(PadMode::Edge),
        "circular" => Some(PadMode::Wrap),
        other => {
            return Err(
                call.reject("mode", unknown(format!("there is no mode `{other}`"), other, MODES))
            );
        }
    };
    let value = match call.argument("value") {
        Some(_) => call.like("value", x)?,
        None => call.graph().scalar_like(x, 0),
    };
    call.give(|graph| {
        let (pairs, rest) = sizes.as_chunks();
        ensure!(rest.is_empty(), "`pad` takes two sizes for each axis, from the last backwards");
        (1..).zip(pairs).try_fold(x, |x, (back, &[before, after])| match mode {
            None => graph.pad_constant(x, -back, before, after, value),
            Some(mode) => graph.pad(x, -back, before, after, mode),
        })
    })
}

fn pixel_shuffle(call: &mut Call) -> Flow<Val> {
    let factor: usize = call.get("factor")?;
    call.map(|graph, x| {
        let (shape, area) = (graph.shape(x).to_vec(), factor.saturating_mul(factor));
        let fits = shape.len() == 4 && shape[1] > 0 && shape[1].checked_rem(area) == Some(0);
        ensure!(
            fits,
            "`pixel_shuffle({factor})` needs a multiple of {area} channels, not {shape:?}"
        );
        let [batch, channels, height, width] = [shape[0], shape[1] / area, shape[2], shape[3]];
        let x = graph.reshape(x, &[batch, channels, factor, factor, height, width])?;
        let x = graph.transpose(x, &[0, 1, 4, 2, 5, 3])?;
        graph.reshape(x, &[batch, channels, height * factor, width * factor])
    })
}
