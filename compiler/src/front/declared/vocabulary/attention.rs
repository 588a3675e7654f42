//! Scaled dot-product attention, with its rotary positions and its caches.

use super::{Call, Operation};
use crate::declared::interpreter::Flow;
use crate::declared::problems::refusal;
use crate::declared::value::Val;
use crate::error::{bail, ensure};
use crate::ir::{DType, Graph, Tensor, UnaryOp, Value};
use crate::{AttentionOptions, Result};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation(
        "attention|scaled_dot_product_attention",
        "q k v mask|attn_mask heads|num_heads key_mask causal|is_causal scale length offset window",
        attention,
    ),
    Operation(
        "rotary",
        "x positions theta|base heads|num_heads interleaved features frequencies",
        rotary,
    ),
    Operation("write", "x value at axis|dim count", write),
];

fn attention(call: &mut Call) -> Flow<Val> {
    let operands: [Value; 3] = [call.get("q")?, call.get("k")?, call.get("v")?];
    let (heads, shape) = (call.optional("heads")?, call.shape(operands[0]));
    let [q, k, v] = call.build(|graph| by_head(graph, operands, heads))?;
    let reach = call.optional::<usize>("window")?.map(|keys| keys.checked_sub(1));
    if reach == Some(None) {
        let error = refusal("a window of 0 holds no key", "it counts the query's own position");
        return Err(call.reject("window", error));
    }
    let options = AttentionOptions {
        mask: masks(call, q, k, shape.len() < 4)?,
        causal: call.or("causal", false)?,
        scale: call.optional::<f64>("scale")?.map(|scale| scale as f32),
        zero_masked_rows: true,
        length: call.optional("length")?,
        offset: call.optional("offset")?,
        behind: reach.flatten(),
        ahead: reach.flatten(),
    };
    call.give(|graph| {
        let y = graph.attention(q, k, v, options)?;
        if shape.len() == 4 {
            return graph.swap_axes(y, 1, 2);
        }
        let width = graph.shape(y)[2..].iter().product();
        graph.reshape(y, &[&shape[..shape.len() - 1], &[width]].concat())
    })
}

/// The queries, the keys and the values as `[batch, position, head, feature]`.
fn by_head(graph: &mut Graph, operands: [Value; 3], heads: Option<usize>) -> Result<[Value; 3]> {
    let [q, k, v] = operands.map(|x| graph.shape(x).to_vec());
    let alike = q.len() == k.len() && q.len() == v.len();
    if alike && q.len() == 4 && heads.is_none() {
        let [q, k, v] = operands.map(|x| graph.swap_axes(x, 1, 2));
        return Ok([q?, k?, v?]);
    }
    ensure!(
        alike && (2..=3).contains(&q.len()),
        "attention needs [batch, position, features] with `heads`, or [batch, head, position, \
         feature] without, not {q:?}, {k:?} and {v:?}"
    );
    let (heads, [query, key, value]) = (heads.unwrap_or(1), [q, k, v].map(|s| s[s.len() - 1]));
    let divides = query > 0 && query.checked_rem(heads) == Some(0);
    ensure!(divides, "{query} features do not divide into {heads} heads");
    // Narrower keys have fewer heads, each of which serves a group of the queries'.
    let width = query / heads;
    let shared = key / width;
    ensure!(
        shared > 0 && shared * width == key && value.is_multiple_of(shared),
        "keys of {key} features and values of {value} do not fit {heads} heads of {width}"
    );
    let mut split = |x: Value, heads: usize| {
        let x = graph.with_rank(x, 3)?;
        let shape = graph.shape(x).to_vec();
        graph.reshape(x, &[shape[0], shape[1], heads, shape[2] / heads])
    };
    Ok([split(operands[0], heads)?, split(operands[1], shared)?, split(operands[2], shared)?])
}

/// `mask` and `key_mask` as one mask. Integers are flags, as tokenisers give them.
fn masks(call: &mut Call, q: Value, k: Value, heads_are_joined: bool) -> Flow<Option<Value>> {
    let (query, keys) = (call.shape(q), call.shape(k)[1]);
    let scores = [query[0], query[2], query[1], keys];
    let mut mask: Option<Value> = call.optional("mask")?;
    if let Some(given) = mask {
        let (given_shape, dtype) = (call.shape(given), call.graph().dtype(given));
        let mut shape = given_shape.clone();
        if heads_are_joined && shape.len() == 3 {
            shape.insert(1, 1);
        }
        let mut sizes = shape.iter().rev().zip(scores.iter().rev());
        if shape.len() > 4 || !sizes.all(|(&size, &wanted)| size == wanted || size == 1) {
            let message = format!("a mask of {given_shape:?} does not fit scores of {scores:?}");
            let help = "a mask of [batch, keys] goes in `key_mask`";
            return Err(call.reject("mask", refusal(message, help)));
        }
        mask = Some(call.build(|graph| {
            let mask = graph.reshape(given, &shape)?;
            graph.cast(mask, if dtype.is_float() { dtype } else { DType::Bool })
        })?);
    }
    let Some(kept) = call.optional::<Value>("key_mask")? else { return Ok(mask) };
    if call.shape(kept) != [scores[0], keys] {
        let message = format!("`key_mask` is {:?}, not {:?}", call.shape(kept), [scores[0], keys]);
        return Err(call.reject("key_mask", refusal(message, "it has one flag for each key")));
    }
    call.build(|graph| {
        let kept = graph.cast(kept, DType::Bool)?;
        let kept = graph.unsqueeze(kept, &[1, 2])?;
        let Some(mask) = mask else { return Ok(Some(kept)) };
        let shut = if graph.dtype(mask).is_float() { f64::NEG_INFINITY } else { 0.0 };
        let shut = graph.scalar_like(mask, shut);
        graph.select(kept, mask, shut).map(Some)
    })
}

fn rotary(call: &mut Call) -> Flow<Val> {
    let (x, heads) = (call.x()?, call.optional("heads")?);
    let (dtype, shape) = (call.float_type(x)?, call.shape(x));
    let [split, ..] = call.build(|graph| by_head(graph, [x; 3], heads))?;
    let frequencies = match call.argument("frequencies").is_some() {
        true => call.like("frequencies", x)?,
        false => {
            let (theta, width) = (call.or("theta", 10_000.0)?, call.shape(split)[3]);
            let features = call.or("features", width)?;
            if features % 2 == 1 || features > width {
                let message = format!("{features} of a head's {width} features make no pairs");
                return Err(call.reject("features", refusal(message, "give an even number")));
            }
            // Rounded at each step, as the models were trained with.
            let power = |pair| libm::powf(theta as f32, (2 * pair) as f32 / features as f32);
            let table = Vec::from_iter((0..features / 2).map(|pair| 1.0 / power(pair)));
            call.graph().constant(Tensor::new(&[table.len()], &table))
        }
    };
    let (given, interleaved) = (call.optional("positions")?, call.or("interleaved", false)?);
    call.give(|graph| {
        let counts = graph.iota(&[graph.shape(split)[1]], 0)?;
        let positions = match given.map(|given| (given, graph.shape(given))) {
            None => counts,
            Some((first, [] | [1])) if graph.dtype(first).is_integer() => {
                graph.cast(first, DType::I64).and_then(|first| graph.add(first, counts))?
            }
            Some((each, [rows] | [_, rows])) if *rows == graph.shape(split)[1] => each,
            Some((other, _)) => bail!("{} are not the positions of {shape:?}", graph.ty(other)),
        };
        let [positions, frequencies] = [positions, frequencies].map(|x| graph.cast(x, DType::F32));
        let column = graph.unsqueeze(positions?, &[-1])?;
        let angles = graph.mul(column, frequencies?)?;
        let mut table = |op| graph.unary(op, angles).and_then(|table| graph.cast(table, dtype));
        let tables = [table(UnaryOp::Cos)?, table(UnaryOp::Sin)?];
        let turned = graph.rotary(split, tables, interleaved)?;
        if shape.len() == 4 { graph.swap_axes(turned, 1, 2) } else { graph.reshape(turned, &shape) }
    })
}

fn write(call: &mut Call) -> Flow<Val> {
    let target = call.x()?;
    let (update, at) = (call.like("value", target)?, call.get("at")?);
    let (axis, count) = (call.or("axis", 0)?, call.optional("count")?);
    if let Some(state) = call.graph().states().iter().find(|state| state.value == target).cloned() {
        call.graph().set_name(state.name);
    }
    call.give(|graph| graph.write(target, update, axis, at, count))
}
