//! `GroupQueryAttention`, whose own lowering already obeys a count of new tokens and of past ones.

use super::Call;
use crate::Result;
use crate::error::{ensure, refusal};
use crate::import::bounded::Bounded;
use crate::import::formula::formula;
use crate::ir::DType;

const TOTAL: usize = 6;
const COUNTS: usize = 16;

pub(super) fn attention(call: &mut Call) -> Result<Vec<Bounded>> {
    let mut fresh = vec![0];
    for at in [1, 2] {
        fresh.extend(call.optional(at)?.is_some_and(|x| x.varies()).then_some(at));
    }
    ensure!(call.input(0)?.shape.len() == 3, "its queries must be [batch, position, features]");
    call.adjusted(&fresh, |p, all| {
        let axes = |axis| Vec::from_iter((0..all.len()).map(|at| (at, axis)));
        [axes(0), axes(1)].iter().try_for_each(|axes| p.agree(all, axes))
    })?;
    let (queries, past) = (call.input(0)?, call.optional(3)?);
    let (batch, tokens) = (&queries.shape[0], &queries.shape[1]);
    let is_plain =
        !batch.varies() && !call.node.wants(3) && !call.node.get("sliding_window_cache", false)?;
    ensure!(
        is_plain,
        "a size that varies does not go with its batch, `qk_output` or a sliding cache"
    );
    if past.is_some() && !call.node.lasts(call.p.g, 3) {
        return Err(refusal(
            "with a size that varies, its past must be a state",
            "add `--cache`, or `cache`",
        ));
    }
    if tokens.varies() && call.optional(COUNTS)?.is_none() {
        let (real, [last, total]) =
            (call.p.value(tokens)?, [5, TOTAL].map(|at| call.node.input(at)));
        let g = &mut *call.p.g;
        let (last, total) = (g.cast(last?, DType::I64)?, g.cast(total?, DType::I64)?);
        let last = g.reshape(last, &[g.ty(last).elements()])?;
        // Each entry of a first prompt starts at 0, however long it is.
        let counts = formula(g, [last, total, real], |[last, total, real]| {
            (last + 1.0).when(total.eq(real), real)
        })?;
        call.set(COUNTS, counts);
    }
    if past.is_none() {
        let room = call.p.g.shape(queries.value)[1];
        let total = call.p.g.scalar(DType::I32, room);
        call.set(TOTAL, total);
    }
    let adds = call.optional(1)?.is_none_or(|keys| keys.shape.get(1) != Some(&0.into()));
    let held = past.and_then(|past| past.shape.get(2).cloned());
    let rows = match held {
        Some(held) if held.varies() && adds => &held + tokens,
        held => held.unwrap_or(tokens.clone()),
    };
    let mut results = Vec::new();
    for (at, value) in call.whole()?.into_iter().enumerate() {
        let mut shape = Bounded::whole(call.p.g, value).shape;
        if at == 0 {
            shape[1] = tokens.clone()
        } else {
            shape[2] = rows.clone()
        }
        results.push(call.p.fit(value, shape)?);
    }
    Ok(results)
}
