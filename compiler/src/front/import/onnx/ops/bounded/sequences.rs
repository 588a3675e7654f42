//! Operators that slide or step along an axis whose size varies.

use super::{Call, Rule};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::bounded::{Bounded, Size, Span};
use crate::import::formula::formula;
use crate::import::onnx::node::Item;
use crate::import::onnx::ops::chosen_axes;
use crate::import::onnx::ops::convolutions::{Padding, padding};
use crate::ir::{BinaryOp, DType, Op, Tensor};

pub(super) fn find(name: &str) -> Option<Rule> {
    Some(match name {
        "Conv" | "ConvInteger" | "QLinearConv" | "FusedConv" | "MaxPool" | "LpPool" => window,
        "AveragePool" => |call| {
            let pads = call.node.get::<Vec<usize>>("pads", Vec::new())?;
            let has_pads = pads.iter().any(|&pad| pad > 0)
                || matches!(padding(call.node)?, Padding::Same { .. });
            let counts_all = call.node.get("count_include_pad", false)? || !has_pads;
            ensure!(counts_all || !is_stretched(call)?, "{VARIES} `count_include_pad`");
            window(call)
        },
        "ConvTranspose" => transposed,
        "Resize" | "Upsample" => resize,
        "STFT" => frames,
        "Attention" | "MultiHeadAttention" | "QAttention" => attention,
        "RNN" | "GRU" | "LSTM" | "DynamicQuantizeLSTM" => recurrent,
        _ => return None,
    })
}

const VARIES: &str = "a size that is only known at run time does not go with this";

/// Whether a spatial axis of the first operand varies.
fn is_stretched(call: &Call) -> Result<bool> {
    Ok(call.input(0)?.shape.iter().skip(2).any(Size::varies))
}

fn window(call: &mut Call) -> Result<Vec<Bounded>> {
    ensure!(!call.node.wanted.iter().skip(1).any(|&it| it), "{VARIES} second output");
    if is_stretched(call)? {
        // With these, the pads depend on the size.
        let skips = call.node.get::<Vec<usize>>("strides", Vec::new())?.iter().any(|&it| it > 1);
        let is_same = matches!(padding(call.node)?, Padding::Same { .. });
        ensure!(!(skips && is_same), "{VARIES} `auto_pad`");
        ensure!(!(skips && call.node.get("ceil_mode", false)?), "{VARIES} `ceil_mode`");
    }
    call.replay()
}

/// The lowering's result, in which each of the first operand's axes that varies has changed.
fn stretched(
    call: &mut Call,
    x: &Bounded,
    size: impl Fn(&mut Call, usize, [usize; 2]) -> Result<Size>,
) -> Result<Vec<Bounded>> {
    let value = call.whole()?[0];
    let mut shape = Bounded::whole(call.p.g, value).shape;
    for axis in (0..x.shape.len()).filter(|&axis| x.shape[axis].varies()) {
        shape[axis] = size(call, axis, [x.value, value].map(|it| call.p.g.shape(it)[axis]))?;
    }
    Ok(vec![call.p.fit(value, shape)?])
}

fn transposed(call: &mut Call) -> Result<Vec<Bounded>> {
    let x = call.input(0)?;
    let is_stated = call.node.attribute::<Vec<i64>>("output_shape")?.is_some();
    ensure!(!(is_stated && is_stretched(call)?), "{VARIES} `output_shape`");
    let is_fixed = !call.input(1)?.varies() && !x.shape.get(1).is_some_and(Size::varies);
    ensure!(is_fixed, "the number of channels and the kernel cannot vary");
    let cleared = call.p.filled(&x, 2..x.shape.len(), 0)?;
    call.set(0, cleared);
    let strides = call.node.get::<Vec<usize>>("strides", Vec::new())?;
    stretched(call, &x, |call, axis, [before, after]| {
        let stride = axis.checked_sub(2).and_then(|at| strides.get(at)).copied().unwrap_or(1);
        let missing = &(&Size::from(before) - &x.shape[axis]) * &stride.into();
        Ok(call.p.sizes.positive(&(&Size::from(after) - &missing)))
    })
}

fn resize(call: &mut Call) -> Result<Vec<Bounded>> {
    let x = call.input(0)?;
    let axes = chosen_axes(call.p.g, x.value, call.node.attribute("axes")?)?;
    let mut scales = vec![1.0; x.shape.len()];
    if let Some(sizes) = call.list("", 3)?.filter(|sizes| !sizes.is_empty()) {
        let is_free = call.node.get("keep_aspect_ratio_policy", "stretch")? == "stretch";
        ensure!(is_free && sizes.len() == axes.len(), "{VARIES} list of sizes");
        let mut rooms = Vec::new();
        for (&axis, size) in axes.iter().zip(&sizes) {
            let (own, room) = (&x.shape[axis], call.p.g.shape(x.value)[axis] as i64);
            rooms.push(match (size.known(), call.p.sizes.quotient(size, own).known()) {
                (Some(size), _) if !own.varies() => size as i64,
                (None, Some(times @ 1..)) if &Size::from(times) * own == *size => {
                    scales[axis] = times as f64;
                    room * times as i64
                }
                _ => bail!("a size that varies can only become a whole multiple of itself"),
            });
        }
        let rooms = call.p.g.constant(Tensor::new(&[rooms.len()], &rooms));
        call.set(3, rooms);
    } else {
        let is_old = call.node.opset < 11 || call.node.proto.op_type == "Upsample";
        let Some(given) = call.node.known(call.p.g, if is_old { 1 } else { 2 })? else {
            bail!("{VARIES} form, which has no operand of scales")
        };
        axes.iter().zip(given.to_f64s()).for_each(|(&axis, scale)| scales[axis] = scale);
    }
    let mut value = x.value;
    for axis in (0..scales.len()).filter(|&axis| x.shape[axis].varies() && scales[axis] != 1.0) {
        let mapping = call.node.get("coordinate_transformation_mode", "half_pixel")?;
        let is_local = ["half_pixel", "asymmetric", "pytorch_half_pixel"].contains(&mapping);
        ensure!(is_local, "{VARIES} `coordinate_transformation_mode`");
        ensure!(!call.node.get("exclude_outside", false)?, "{VARIES} `exclude_outside`");
        ensure!(!call.node.get("antialias", false)?, "{VARIES} `antialias`");
        if mapping == "pytorch_half_pixel" && scales[axis] < 2.0 {
            // It maps a lone output to the first input.
            let least = Size::from((2.0 / scales[axis]).ceil() as usize);
            call.p.require_at_most(
                &least,
                &x.shape[axis],
                "the result needs two or more elements",
            )?;
        }
        // A tap past the end reads the last element.
        let positions = call.p.g.iota(&[call.p.g.shape(value)[axis]], 0)?;
        let last = call.p.value(&(&x.shape[axis] - &1.into()))?;
        let positions = formula(call.p.g, [positions, last], |[at, last]| at.min(last).max(0.0))?;
        value = call.p.g.push(Op::Gather { axis }, &[value, positions])?;
    }
    call.set(0, value);
    stretched(call, &x, |call, axis, [_, room]| {
        let (size, scale) = (&x.shape[axis], scales[axis]);
        if scale.fract() == 0.0 {
            return Ok(size * &(scale as usize).into());
        }
        let count = call.p.value(size)?;
        let count = call.p.g.cast(count, DType::F32)?;
        let count = call.p.g.binary_scalar(BinaryOp::Mul, count, scale)?;
        let count = call.p.g.cast(count, DType::I64)?;
        let scaled = |size: i128| (size as f32 * scale as f32) as i128;
        Ok(call.p.sizes.following(count, size, scaled, Span::new(0, room as i128)))
    })
}

fn frames(call: &mut Call) -> Result<Vec<Bounded>> {
    let (x, step) = (call.input(0)?, call.node.size(call.p.g, 1)?);
    let length = match (call.node.optional(3)?, call.node.optional(2)?) {
        (Some(_), _) => call.node.size(call.p.g, 3)?,
        (None, Some(window)) => call.p.g.ty(window).elements(),
        (None, None) => bail!("{VARIES} form, which has no length of a frame"),
    };
    ensure!(!x.shape.iter().skip(2).any(Size::varies), "a sample is one number, or two");
    stretched(call, &x, |call, axis, _| {
        if axis == 0 {
            return Ok(x.shape[0].clone());
        }
        call.p.require_at_most(
            &length.into(),
            &x.shape[1],
            "the signal is shorter than a frame",
        )?;
        Ok(call.p.sizes.steps(&(&(&x.shape[1] + &1.into()) - &length.into()), step as i128))
    })
}

fn recurrent(call: &mut Call) -> Result<Vec<Bounded>> {
    let is_batch_first = call.node.get("layout", false)?;
    let (time, batch) = if is_batch_first { (1, 0) } else { (0, 1) };
    let mut axes = vec![(0, batch)];
    for (index, axis) in [(4, 0), (5, batch), (6, batch)] {
        axes.extend(call.optional(index)?.map(|_| (index, axis)));
    }
    let (indices, along): (Vec<usize>, Vec<usize>) = axes.into_iter().unzip();
    call.adjusted(&indices, |p, all| {
        let fits = all.iter().zip(&along).all(|(x, &axis)| axis < x.shape.len());
        ensure!(fits && all[0].shape.len() == 3, "an operand has too few dimensions");
        p.agree(all, &Vec::from_iter(along.iter().copied().enumerate()))
    })?;
    let x = call.input(0)?;
    let is_fixed = [1, 2].iter().all(|&at| call.input(at).is_ok_and(|it| !it.varies()));
    ensure!(is_fixed && !x.shape[2].varies(), "the number of features cannot vary");
    let steps = call.p.value(&x.shape[time])?;
    let lengths = match call.optional(4)? {
        Some(given) => {
            let given = call.p.cleared(&given)?;
            let given = call.p.g.cast(given, DType::I64)?;
            let fits = call.p.g.less_or_equal(given, steps)?;
            call.p.g.require(fits, "a sequence's length is past the end of its axis")?;
            given
        }
        None => call.p.g.broadcast(steps, &[call.p.g.shape(x.value)[batch]])?,
    };
    call.set(4, lengths);
    let values = call.whole()?;
    let result = |(index, value): (usize, _)| {
        let mut y = Bounded::whole(call.p.g, value);
        let own = if index == 0 && !is_batch_first { 2 } else { batch };
        y.shape[own] = x.shape[batch].clone();
        if index == 0 {
            y.shape[time] = x.shape[time].clone();
        }
        y
    };
    Ok(values.into_iter().enumerate().map(result).collect())
}

fn attention(call: &mut Call) -> Result<Vec<Bounded>> {
    // Past keys, and a causal mask over other keys than the queries, are placed by their number.
    let is_packed = call.node.proto.domain == "com.microsoft"
        && call.node.proto.op_type != "MultiHeadAttention";
    let pasts = match call.node.proto.op_type.as_str() {
        "MultiHeadAttention" => 6..10,
        "QAttention" => 8..9,
        _ if is_packed => 4..5,
        _ => 4..7,
    };
    let has = |at: usize| call.node.operands.get(at).is_some_and(|it| !matches!(it, Item::Absent));
    ensure!(!pasts.into_iter().any(has), "{VARIES} operator's past keys");
    if !is_packed && has(1) && call.node.get("unidirectional", false)? {
        let [queries, keys] = [call.input(0)?, call.input(1)?].map(|x| x.shape.get(1).cloned());
        ensure!(queries == keys, "{VARIES} causal mask over other positions");
    }
    call.replay()
}
