//! The caches of `GroupQueryAttention`, which grow, are filled in place, or slide with a window.
//!
//! Positions and counts are `i64`, with a row for each entry of the batch.

use super::blocks::unpacked;
use super::slicing::pad_or_crop;
use super::{chunks, dims, size_of};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::{formula, wide};
use crate::import::onnx::node::{Node, unsupported};
use crate::ir::{BinaryOp, DType, Graph, Scalar, Value};

/// Which tokens one call adds to a cache.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The position of the first query.
    pub start: Value,
    /// The number of tokens after the call.
    pub end: Value,
    /// The number of new rows that are stored.
    pub written: Value,
    /// Whether it is a first prompt, which starts at 0 however it is padded.
    pub is_first: Value,
    /// The window, if the cache only holds about that much.
    pub slides: Option<usize>,
    /// Whether the past is a state, which then is the present too.
    lasts: bool,
    /// The rows of the past, of the new keys, and of the cache after the call.
    held: usize,
    fresh: usize,
    capacity: usize,
}

impl Step {
    pub fn of(
        g: &mut Graph,
        node: &Node,
        [q, k]: [Value; 2],
        window: Option<usize>,
    ) -> Result<Self> {
        let ([batch, queries, _, _], fresh) = (dims(g, q)?, size_of(g, k, 1)?);
        ensure!(fresh == queries || fresh == 0, "{queries} queries cannot have {fresh} new keys");
        let held = node.optional(3)?.map_or(Ok(0), |past| size_of(g, past, 2))?;
        let counts = node.optional(16)?;
        let slides = match (node.get("sliding_window_cache", false)?, window) {
            (false, _) => None,
            _ if fresh == 0 => return Err(unsupported("another layer's sliding cache")),
            (true, Some(window)) if (1..=held).contains(&window) => Some(window),
            _ => bail!("a sliding cache of {held} rows needs a `local_window_size` of 1 to {held}"),
        };
        // Only a cache that can grow needs the total for its size.
        let lasts = held > 0 && node.lasts(g, 3) && node.lasts(g, 4);
        let grows = slides.is_none() && fresh > 0 && !lasts;
        let capacity = if grows { node.size(g, 6)?.max(held) } else { held };
        ensure!(
            capacity == held || capacity == held + fresh || counts.is_some(),
            "{held} past and {fresh} new positions cannot make a total of {capacity}"
        );
        let column =
            |g: &mut Graph, x| g.cast(x, DType::I64).and_then(|x| g.reshape(x, &[batch, 1]));
        let most = if slides.is_some() { i32::MAX.into() } else { capacity as i64 - 1 };
        let last = column(g, node.input(5)?)?;
        let last = g.within(last, 0..=most, "the last position in `seqlens_k`")?;
        let end = g.binary_scalar(BinaryOp::Add, last, 1)?;
        let total = g.reshape(node.input(6)?, &[])?;
        let (start, written, is_first) = match counts {
            Some(counts) => {
                ensure!(fresh > 0, "it cannot count new tokens without new keys");
                let counts = column(g, counts)?;
                let counts = g.within(counts, 0..=fresh as i64, "a count in `query_seqlens`")?;
                (g.sub(end, counts)?, counts, g.scalar(DType::Bool, false))
            }
            None => {
                let is_first = g.binary_scalar(BinaryOp::Eq, total, queries)?;
                let start = formula(g, [end, is_first], |[end, is_first]| {
                    (end - queries as f64).when(!is_first, 0.0)
                })?;
                (start, g.scalar(DType::I64, fresh), is_first)
            }
        };
        let most = if slides.is_some() { most + 1 } else { held as i64 };
        let start = g.within(start, 0..=most, "the number of past tokens")?;
        Ok(Self { start, end, written, is_first, slides, lasts, held, fresh, capacity })
    }
}

/// How the rows of a cache come from the past, then the new rows, then a row of zeros.
pub(super) struct Cache {
    /// The position of each key that the queries are given. An unused one is past every token.
    pub positions: Value,
    /// For each row after the call, the row that it is a copy of.
    sources: Value,
    step: Step,
}

impl Cache {
    pub fn after(g: &mut Graph, step: &Step) -> Result<Self> {
        let (held, blank) = (step.held as f64, (step.held + step.fresh) as f64);
        let row = g.iota(&[1, step.capacity], 1)?;
        let Some(window) = step.slides else {
            // Without new keys, the past is another layer's, and holds the queries' own tokens too.
            let kept = if step.fresh == 0 { step.end } else { step.start };
            let sources = formula(g, [row, kept, step.written], |[row, kept, written]| {
                let new = row - kept;
                row.when(new.lt(0.0), (new + held).when(new.lt(written), blank))
            })?;
            return Ok(Self { positions: row, sources, step: *step });
        };
        // Once a cache is full, all that lies before the window is dropped at once.
        let stride = (step.held - window + 1) as f64;
        let dropped = |g: &mut Graph, tokens| {
            formula(g, [tokens], |[tokens]| {
                ((tokens - held).max(0.0) + (stride - 1.0)) / stride * stride
            })
        };
        let (before, after) = (dropped(g, step.start)?, dropped(g, step.end)?);
        let operands = [row, before, after, step.start, step.end];
        let sources = formula(g, operands, |[row, before, after, start, end]| {
            let at = row + after;
            (at - before).when(at.lt(start), (at - start + held).when(at.lt(end), row))
        })?;
        // A long step may drop keys that its first queries need, so they get the past itself.
        let operands = [g.iota(&[1, step.held + step.fresh], 1)?, before, step.start, step.end];
        let positions = formula(g, operands, |[row, before, start, end]| {
            let old = row + before;
            old.when(old.lt(start), end).when(row.lt(held), row - held + start)
        })?;
        Ok(Self { positions, sources, step: *step })
    }

    /// The cache after the call, and the keys or values at [`Self::positions`] as heads.
    pub fn update(
        &self,
        g: &mut Graph,
        past: Option<Value>,
        new: Value,
        coding: Option<Coding>,
    ) -> Result<[Value; 2]> {
        let past = past.map(|past| g.swap_axes(past, 1, 2)).transpose()?;
        let stored = match (coding, past) {
            (Some(coding), Some(past)) => coding.encode(g, new, g.dtype(past))?,
            (Some(_), None) => bail!("a quantised cache needs a past"),
            (None, _) => new,
        };
        let Step { slides, held, capacity, .. } = self.step;
        let [present, read] = match past.filter(|_| slides.is_none() && held == capacity) {
            Some(past) => self.written(g, past, stored)?,
            None => self.gathered(g, past, stored)?,
        };
        let read = coding.map_or(Ok(read), |coding| coding.decode(g, read, g.dtype(new)))?;
        Ok([g.swap_axes(present, 1, 2)?, read])
    }

    /// A cache of fixed size. Unless it is a state, its unused rows come back as zeros.
    fn written(&self, g: &mut Graph, past: Value, new: Value) -> Result<[Value; 2]> {
        let Step { start, written, held, fresh, lasts, .. } = self.step;
        let rows = if fresh > 0 { g.write(past, new, 1, start, Some(written))? } else { past };
        if lasts {
            return Ok([rows; 2]);
        }
        let is_kept = g.binary_scalar(BinaryOp::Lt, self.sources, held + fresh)?;
        let (is_kept, zero) = (g.unsqueeze(is_kept, &[2, 3])?, g.scalar_like(rows, 0));
        Ok([g.select(is_kept, rows, zero)?, rows])
    }

    /// A cache that grows or slides.
    fn gathered(&self, g: &mut Graph, past: Option<Value>, new: Value) -> Result<[Value; 2]> {
        let [batch, _, heads, width] = dims(g, new)?;
        let blank = g.full(g.dtype(new), &[batch, 1, heads, width], 0)?;
        let rows = g.concat(&Vec::from_iter(past.into_iter().chain([new, blank])), 1)?;
        let count = size_of(g, rows, 1)?;
        let operands = [self.sources, g.iota(&[batch, 1], 0)?];
        let sources = formula(g, operands, |[source, entry]| {
            source.clamp(0.0, (count - 1) as f64) + entry * count as f64
        })?;
        let flat = g.reshape(rows, &[batch * count, heads, width])?;
        let present = g.gather(flat, sources, 0)?;
        let slides = self.step.slides.is_some();
        Ok([present, if slides { g.narrow(rows, 1, 0..count - 1)? } else { present }])
    }

    /// A bias that has a column for each token, with one for each of [`Self::positions`] instead.
    pub fn columns(&self, g: &mut Graph, bias: Value, used: Value) -> Result<Value> {
        let ([_, heads, queries, tokens], [batch, keys]) = (dims(g, bias)?, dims(g, used)?);
        if self.step.slides.is_none() {
            let zero = g.scalar_like(bias, 0);
            return pad_or_crop(g, bias, 3, [0, keys as i64 - tokens as i64], None, zero);
        }
        let at = formula(g, [self.positions, used], |[at, used]| at.when(used, 0.0))?;
        let at = g.unsqueeze(at, &[1, 2])?;
        let at = g.broadcast(at, &[batch, heads, queries, keys])?;
        let bias = g.broadcast(bias, &[batch, heads, queries, tokens])?;
        g.gather_elements(bias, at, 3)
    }
}

/// How a quantised cache stores its numbers.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    /// One step for all, or one for each feature of each head.
    scale: Value,
    /// Whether a byte holds two codes, each 8 more than its number.
    is_packed: bool,
}

impl Coding {
    /// The coding that an attribute names, with its scale at an operand.
    pub fn of(node: &Node, name: &str, scale: usize) -> Result<Option<Self>> {
        let (kind, bits) = (node.get(name, "NONE")?, node.get("kv_cache_bit_width", 0i64)?);
        node.optional(scale)?;
        match (kind.to_ascii_uppercase().as_str(), bits) {
            ("NONE", _) => Ok(None),
            ("PER_TENSOR" | "PER_CHANNEL", 4 | 8) => {
                Ok(Some(Self { scale: node.input(scale)?, is_packed: bits == 4 }))
            }
            ("PER_TENSOR" | "PER_CHANNEL", _) => {
                bail!("the attribute `kv_cache_bit_width` must be 4 or 8, not {bits}")
            }
            _ => bail!("the attribute `{name}` cannot be `{}`", kind.escape_debug()),
        }
    }

    fn steps(self, g: &mut Graph, like: Value) -> Result<Value> {
        let [_, _, heads, width] = dims(g, like)?;
        let shape = if g.ty(self.scale).elements() == 1 { [1, 1] } else { [heads, width] };
        g.reshape(self.scale, &shape).and_then(|steps| g.cast(steps, g.dtype(like)))
    }

    fn encode(self, g: &mut Graph, x: Value, to: DType) -> Result<Value> {
        let x = g.cast(x, wide(g.dtype(x)))?;
        let steps = self.steps(g, x)?;
        let steps = formula(g, [x, steps], |[x, step]| (x / step).when(!step.eq(0.0), 0.0))?;
        let largest = Scalar::highest(to).to_f64();
        match (to, self.is_packed) {
            (DType::I8, false) => formula(g, [steps], |[x]| x.round().cast(to)),
            (DType::F8E4M3FN, false) => {
                formula(g, [steps], |[x]| x.clamp(-largest, largest).cast(to))
            }
            (DType::U8, true) => {
                let codes = formula(g, [steps], |[x]| (x.round().clamp(-8.0, 7.0) + 8.0).cast(to))?;
                let [batch, length, heads, width] = dims(g, codes)?;
                let pairs = g.reshape(codes, &[batch, length, heads, width / 2, 2])?;
                let halves: [Value; 2] = chunks(g, pairs, -1)?;
                let bytes = formula(g, halves, |[low, high]| low + high * 16.0)?;
                g.flatten(bytes, 3)
            }
            _ => bail!("a cache of {to} does not fit the attribute `kv_cache_bit_width`"),
        }
    }

    fn decode(self, g: &mut Graph, codes: Value, to: DType) -> Result<Value> {
        let codes = unpacked(g, codes, if self.is_packed { 4 } else { 8 })?;
        let mut numbers = g.cast(codes, wide(to))?;
        if self.is_packed {
            numbers = g.binary_scalar(BinaryOp::Sub, numbers, 8)?;
        }
        let y = self.steps(g, numbers).and_then(|steps| g.mul(numbers, steps))?;
        g.cast(y, to)
    }
}
