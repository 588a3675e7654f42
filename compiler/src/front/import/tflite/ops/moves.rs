//! Shape arithmetic, and operators that only rearrange, take or join elements.

use super::activations::real_input;
use super::tables::of_bytes;
use super::{Call, Multiple, Single};
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::tensorflow::Setting;
use crate::ir::{Combine, DType, Op, Tensor, Value};
use crate::{Error, Result};

pub const OPERATORS: &[(&str, Single)] = &[
    ("BROADCAST_ARGS", broadcast_shapes),
    ("BROADCAST_TO", |call| call.same_as("BroadcastTo", &[])),
    ("CONCATENATION", concat),
    ("DYNAMIC_UPDATE_SLICE", update_slice),
    ("EMBEDDING_LOOKUP", embedding),
    ("EXPAND_DIMS", |call| call.same_as("ExpandDims", &[])),
    ("FILL", |call| call.same_as("Fill", &[])),
    ("GATHER", gather),
    ("GATHER_ND", |call| call.same_as("GatherNd", &[])),
    ("MIRROR_PAD", mirror_pad),
    ("ONE_HOT", |call| call.same_as("OneHot", &[("axis", call.integer_setting(0)?)])),
    ("PACK", |call| call.same_as("Pack", &[("axis", call.integer_setting(1)?)])),
    ("PAD", pad),
    ("PADV2", pad),
    ("RANGE", |call| call.same_as("Range", &[])),
    ("RANK", |call| call.same_as("Rank", &[])),
    ("RESHAPE", reshape),
    ("REVERSE_V2", |call| call.same_as("ReverseV2", &[])),
    ("SCATTER_ND", scatter),
    ("SHAPE", |call| {
        call.same_as("Shape", &[]).and_then(|it| call.graph.cast(it, call.output()?.dtype()?))
    }),
    ("SLICE", |call| call.same_as("Slice", &[])),
    ("SQUEEZE", |call| {
        call.same_as("Squeeze", &[("squeeze_dims", Setting::List(call.integers_option(0)?))])
    }),
    ("STRIDED_SLICE", strided_slice),
    ("TILE", |call| call.same_as("Tile", &[])),
    ("TRANSPOSE", |call| call.same_as("Transpose", &[])),
    ("ZEROS_LIKE", |call| call.same_as("ZerosLike", &[])),
];

pub const SPLITS: &[(&str, Multiple)] = &[
    ("SPLIT", |call| {
        call.all_as("Split", &call.given(), &[("num_split", call.integer_setting(0)?)])
    }),
    ("SPLIT_V", |call| {
        call.all_as("SplitV", &call.given(), &[("num_split", call.integer_setting(0)?)])
    }),
    ("TOPK_V2", top_k),
    ("UNPACK", |call| {
        let settings = [("num", call.integer_setting(0)?), ("axis", call.integer_setting(1)?)];
        call.all_as("Unpack", &call.given(), &settings)
    }),
];

impl Call<'_> {
    /// What stands for 0 in its output.
    pub fn zero(&mut self) -> Result<Value> {
        let info = self.output()?;
        Ok(self.graph.scalar(info.dtype()?, if info.is_quantised() { info.zero()? } else { 0 }))
    }
}

fn reshape(call: &mut Call<'_>) -> Result<Value> {
    let is_list = |it: &Value| call.graph.rank(*it) == 1 && call.graph.dtype(*it).is_integer();
    let shape = match (call.optional(1).filter(is_list), call.integers_option(0)?) {
        (Some(_), _) => call.integers(1)?,
        // Old files write a scalar's shape so.
        (None, stated) if stated == [0] => Vec::new(),
        (None, stated) => stated,
    };
    call.graph.reshape_inferring(call.input(0)?, &shape)
}

fn broadcast_shapes(call: &mut Call<'_>) -> Result<Value> {
    let (mut long, mut short) = (call.integers(0)?, call.integers(1)?);
    if long.len() < short.len() {
        std::mem::swap(&mut long, &mut short);
    }
    for (size, &other) in long.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(*size == other || *size == 1 || other == 1, "cannot broadcast {size} with {other}");
        *size = if *size == 1 { other } else { *size };
    }
    let dtype = call.output()?.dtype()?;
    Ok(call.graph.constant(Tensor::from_scalars(dtype, &[long.len()], long)))
}

fn concat(call: &mut Call<'_>) -> Result<Value> {
    let mut parts = (0..call.inputs.len()).map(|at| call.input(at)).collect::<Result<Vec<_>>>()?;
    // Only codes of `u8` may differ in their scales.
    if call.is_quantised() && call.output()?.dtype()? == DType::U8 {
        let to = call.output()?.scaling()?;
        for (at, part) in parts.iter_mut().enumerate() {
            let from = call.scaling(at)?;
            let factor = from.scale * to.scale.recip();
            let entry = |code: i32| {
                (code as f32 * factor - from.zero as f32 * factor).round() + to.zero as f32
            };
            *part = if from == to { *part } else { of_bytes(call.graph, *part, to.dtype, entry)? };
        }
    }
    ensure!(call.option(1, 0u8)? == 0, "it cannot have a fused activation");
    call.graph.concat(&parts, call.option(0, 0i32)? as isize)
}

fn gather(call: &mut Call<'_>) -> Result<Value> {
    let ([x, indices], axis) =
        (call.operands()?, call.graph.scalar(DType::I32, call.option(0, 0i32)?));
    call.with_as("GatherV2", &[x, indices, axis], &[("batch_dims", call.integer_setting(1)?)])
}

fn embedding(call: &mut Call<'_>) -> Result<Value> {
    let [indices, mut table] = call.operands()?;
    if call.output()?.dtype()?.is_float() && call.info(1)?.is_quantised() {
        let (scales, mut shape) = (call.info(1)?.scales()?, vec![1; call.graph.rank(table)]);
        // Old files call signed codes `u8`.
        let codes = call.graph.push(Op::Bitcast(DType::I8), &[table])?;
        table = match (call.graph.constant_of(codes), shape.first_mut()) {
            (Some(known), Some(rows)) if [1, known.shape()[0]].contains(&scales.len()) => {
                *rows = scales.len();
                let weights = known.scaled(&Tensor::new(&shape, scales));
                call.graph.constant(weights)
            }
            _ => real_input(call, 1)?,
        };
    }
    call.graph.embedding(table, indices)
}

fn pad(call: &mut Call<'_>) -> Result<Value> {
    let ([x, amounts], value) =
        (call.operands()?, call.optional(2).map_or_else(|| call.zero(), Ok)?);
    call.with_as("PadV2", &[x, amounts, value], &[])
}

fn mirror_pad(call: &mut Call<'_>) -> Result<Value> {
    call.same_as(
        "MirrorPad",
        &[("mode", Setting::Text(if call.flag(0)? { "SYMMETRIC" } else { "REFLECT" }))],
    )
}

fn strided_slice(call: &mut Call<'_>) -> Result<Value> {
    let [x, begins, mut ends, steps] = call.operands()?;
    if call.flag(5)? {
        ends = call.graph.add(begins, ends)?;
    }
    let masks =
        (0..).zip(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]);
    let masks = masks
        .map(|(field, name)| Ok((name, call.integer_setting(field)?)))
        .collect::<Result<Vec<_>>>()?;
    call.with_as("StridedSlice", &[x, begins, ends, steps], &masks)
}

fn top_k(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let mut results = call.all_as("TopKV2", &call.given(), &[])?;
    let indices = call.operator.outputs.get(1).ok_or_else(|| Error::new("it has two results"))?;
    results[1] = call.graph.cast(results[1], call.tensors[*indices].dtype()?)?;
    Ok(results)
}

fn scatter(call: &mut Call<'_>) -> Result<Value> {
    let [indices, updates, shape] = call.operands()?;
    let zero = call.graph.scalar_like(updates, 0);
    let zeros = call.with_as("Fill", &[shape, zero], &[])?;
    let op = if call.graph.dtype(updates) == DType::Bool { Combine::Max } else { Combine::Add };
    call.graph.scatter_nd(zeros, indices, updates, Some(op))
}

/// A start that would leave the update outside is moved until it does not.
fn update_slice(call: &mut Call<'_>) -> Result<Value> {
    let [target, mut update, starts] = call.operands()?;
    let graph = &mut *call.graph;
    let (whole, part) = (graph.shape(target).to_vec(), graph.shape(update).to_vec());
    let fits =
        whole.len() == part.len() && whole.iter().zip(&part).all(|(whole, part)| part <= whole);
    if !fits || graph.shape(starts) != [whole.len()] {
        bail!("cannot write {part:?} into {whole:?} at {}", graph.ty(starts));
    }
    // The block that is replaced is read one axis at a time, and then each level is written back.
    let (mut levels, mut block) = (Vec::new(), target);
    for axis in (0..whole.len()).filter(|&axis| part[axis] < whole[axis]) {
        let start = graph.index(starts, 0, axis).and_then(|it| graph.cast(it, DType::I64))?;
        let start = graph.clamp(start, 0, whole[axis] - part[axis])?;
        let counts = graph.iota(&[part[axis]], 0)?;
        let rows = formula(graph, [counts, start], |[counts, start]| counts + start)?;
        levels.push((block, axis as isize, start));
        block = graph.push(Op::Gather { axis }, &[block, rows])?;
    }
    for (block, axis, start) in levels.into_iter().rev() {
        update = graph.write(block, update, axis, start, None)?;
    }
    Ok(update)
}
