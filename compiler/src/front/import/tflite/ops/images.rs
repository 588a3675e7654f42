//! Resizing images, and moving blocks of pixels between dimensions.

use super::{Call, Single};
use crate::Result;
use crate::error::bail;
use crate::import::formula::formula;
use crate::import::tensorflow::Setting;
use crate::import::tflite::scales::Multiplier;
use crate::ir::{DType, Op, Rescale, Rounding, Tensor, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("BATCH_TO_SPACE_ND", |call| call.same_as("BatchToSpaceND", &[])),
    ("DEPTH_TO_SPACE", |call| {
        call.same_as("DepthToSpace", &[("block_size", call.integer_setting(0)?)])
    }),
    ("RESIZE_BILINEAR", bilinear),
    ("RESIZE_NEAREST_NEIGHBOR", |call| call.same_as("ResizeNearestNeighbor", &sampling(call, 0)?)),
    ("SPACE_TO_BATCH_ND", space_to_batch),
    ("SPACE_TO_DEPTH", |call| {
        call.same_as("SpaceToDepth", &[("block_size", call.integer_setting(0)?)])
    }),
];

fn sampling(call: &Call<'_>, first: u16) -> Result<[(&'static str, Setting); 2]> {
    Ok([
        ("align_corners", call.flag_setting(first)?),
        ("half_pixel_centers", call.flag_setting(first + 1)?),
    ])
}

fn space_to_batch(call: &mut Call<'_>) -> Result<Value> {
    let ([mut x, blocks, pads], amounts) = (call.operands()?, call.integers(2)?);
    let zero = call.zero()?;
    for (axis, pair) in (1..).zip(amounts.chunks_exact(2)) {
        let (Ok(before), Ok(after)) = (u32::try_from(pair[0]), u32::try_from(pair[1])) else {
            bail!("it cannot pad by {pair:?}");
        };
        x = call.graph.pad_constant(x, axis, before as usize, after as usize, zero)?;
    }
    let none = call.with_as("ZerosLike", &[pads], &[])?;
    call.with_as("SpaceToBatchND", &[x, blocks, none], &[])
}

fn bilinear(call: &mut Call<'_>) -> Result<Value> {
    /// The longest side, each of whose positions takes an entry in a table.
    const MAX_SIDE: i64 = 1 << 20;
    /// A position counts so many parts of a pixel.
    const PARTS: i64 = 1 << 10;
    let (mut x, shape) = (call.input(0)?, call.shape::<4>(0)?);
    let dtype = call.graph.dtype(x);
    if dtype.is_float() {
        return call.same_as("ResizeBilinear", &sampling(call, 2)?);
    }
    let sizes = call.integers(1)?;
    let [1..=MAX_SIDE, 1..=MAX_SIDE] = sizes[..] else {
        bail!("cannot resize {shape:?} to {sizes:?}")
    };
    if dtype == DType::U8 {
        return in_floats(call, x, shape, [sizes[0], sizes[1]]);
    }
    let wide = if dtype.size() == 1 { DType::I32 } else { DType::I64 };
    for (axis, to) in (1..).zip(sizes) {
        let (from, corner) = (shape[axis] as i64, i64::from(call.flag(2)? && to > 1));
        let step = (PARTS * (from - corner) + (to - corner) / 2) / (to - corner);
        let first = if call.flag(3)? { step / 2 - PARTS / 2 } else { 0 };
        let positions = (0..to).map(|at| at * step + first);
        let below = |at: i64| (at / PARTS).clamp(0, from - 1);
        let low = take(call, x, axis, positions.clone().map(below))?;
        let high = take(call, x, axis, positions.clone().map(|at| below(at + PARTS - 1)))?;
        let parts = along(call, axis, wide, positions.map(|at| (at - PARTS * below(at)) as f64));
        let [low, high] = [low, high].map(|it| call.graph.cast(it, wide));
        x = formula(call.graph, [low?, high?, parts], |[low, high, parts]| {
            low.shl(10) + (high - low) * parts
        })?;
    }
    let rounded = formula(call.graph, [x], |[x]| x.halved(20).cast(DType::I32))?;
    Multiplier::ONE.apply(call.graph, rounded, Rescale::to(dtype, Rounding::Twice))
}

fn take(
    call: &mut Call<'_>,
    x: Value,
    axis: usize,
    at: impl Iterator<Item = i64>,
) -> Result<Value> {
    let at = Vec::from_iter(at);
    let at = call.graph.constant(Tensor::from_scalars(DType::I32, &[at.len()], at));
    call.graph.push(Op::Gather { axis }, &[x, at])
}

/// A number for each position along an axis of an image.
fn along(
    call: &mut Call<'_>,
    axis: usize,
    dtype: DType,
    numbers: impl Iterator<Item = f64>,
) -> Value {
    let (numbers, mut shape) = (Vec::from_iter(numbers), [1; 4]);
    shape[axis] = numbers.len();
    call.graph.constant(Tensor::from_scalars(dtype, &shape, numbers))
}

/// LiteRT resizes `u8` in `f32`, and the order of its operations decides the ties.
fn in_floats(call: &mut Call<'_>, x: Value, shape: [usize; 4], sizes: [i64; 2]) -> Result<Value> {
    let (mut corners, mut weights) = (vec![x], Vec::new());
    for (axis, to) in (1..).zip(sizes) {
        let (from, corner) = (shape[axis] as i64, i64::from(call.flag(2)? && to > 1));
        let (step, centre) =
            ((from - corner) as f32 / (to - corner) as f32, if call.flag(3)? { 0.5 } else { 0.0 });
        let positions = (0..to).map(|at| (at as f32 + centre) * step - centre);
        let inside = |at: f32| (at as i64).clamp(0, from - 1);
        for round in [f32::floor, f32::ceil] {
            for at in 0..axis {
                corners.push(take(
                    call,
                    corners[axis - 1 + at],
                    axis,
                    positions.clone().map(|it| inside(round(it))),
                )?);
            }
        }
        weights.push(along(
            call,
            axis,
            DType::F32,
            positions.map(|at| (at - inside(at.floor()) as f32).into()),
        ));
    }
    let [a, b, c, d] = [3, 4, 5, 6].map(|at| call.graph.cast(corners[at], DType::F32));
    formula(call.graph, [a?, b?, c?, d?, weights[0], weights[1]], |[a, b, c, d, y, x]| {
        let (up, left) = (1.0 - y, 1.0 - x);
        (a * up * left + b * y * left + c * up * x + d * y * x + 0.5).cast(DType::U8)
    })
}
