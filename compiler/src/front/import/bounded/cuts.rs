//! Slicing, padding and joining along axes whose sizes vary.

use super::{Bounded, Padder, Size, Span};
use crate::error::ensure;
use crate::import::formula::formula;
use crate::ir::{BinaryOp, Op, Value};
use crate::{PadMode, Result};

impl Padder<'_> {
    /// `x[start:end:step]` along an axis, where a bound below zero counts from the end.
    pub fn slice(
        &mut self,
        x: &Bounded,
        axis: usize,
        bounds: [&Size; 2],
        step: i64,
    ) -> Result<Bounded> {
        let (size, room) = (&x.shape[axis], self.g.shape(x.value)[axis]);
        let [start, end] = bounds.map(|bound| self.counted_from_start(bound, size, room));
        let (start, end, last) = (start?, end?, size - &1.into());
        let (start, distance) = if step > 0 {
            let (start, end) = (self.sizes.positive(&start), self.sizes.positive(&end));
            // In this form a slice of a short length has a short bound, wherever it starts.
            (start.clone(), self.sizes.min(&(&end - &start), &(size - &start)))
        } else {
            let start = self.sizes.positive(&start);
            let (start, end) = (self.sizes.min(&start, &last), self.sizes.max(&end, &(-1).into()));
            (start.clone(), &start - &end)
        };
        let count = self.sizes.steps(&distance, step.unsigned_abs().into());
        self.take(x, axis, &start, count, step)
    }

    fn counted_from_start(&mut self, bound: &Size, size: &Size, room: usize) -> Result<Size> {
        let Span { least, most } = self.sizes.span(bound);
        Ok(match () {
            _ if least >= room as i128 => size.clone(),
            _ if most < -(room as i128) => (-1).into(),
            _ if self.sizes.is_at_most(&0.into(), bound) => bound.clone(),
            _ if most < 0 => bound + size,
            _ => {
                let operands = [self.value(bound)?, self.value(size)?];
                let value = formula(self.g, operands, |[at, size]| {
                    (at + size).when(at.lt(0.0), at).clamp(-1.0, room as f64)
                })?;
                let top = self.sizes.top(bound).zip(self.sizes.top(size));
                let top = top.map(|(at, size)| if at < 0 { at + size } else { at });
                let top = top.map(|at| at.clamp(-1, room as i128));
                self.sizes.of_element((value, 0), Span::new(-1, room as i128), top)
            }
        })
    }

    /// `count` elements along an axis, from `start` and `step` apart, all of which are real.
    pub fn take(
        &mut self,
        x: &Bounded,
        axis: usize,
        start: &Size,
        count: Size,
        step: i64,
    ) -> Result<Bounded> {
        let (own, stride) = (self.g.shape(x.value)[axis], step.unsigned_abs() as usize);
        let value = match start.known().map(|start| start.clamp(0, own as i128) as usize) {
            Some(start) if step > 0 || start < own => {
                let reach = if step > 0 { own - start } else { start + 1 };
                self.g.slice(
                    x.value,
                    axis as isize,
                    start,
                    reach.div_ceil(stride),
                    step as isize,
                )?
            }
            _ => {
                let room = self.room(&count).min(own.div_ceil(stride));
                let (counts, start) = (self.g.iota(&[room], 0)?, self.value(start)?);
                let offsets = self.g.binary_scalar(BinaryOp::Mul, counts, step)?;
                let positions = self.g.add(start, offsets)?;
                self.g.push(Op::Gather { axis }, &[x.value, positions])?
            }
        };
        let mut shape = x.shape.clone();
        shape[axis] = count;
        self.fit(value, shape)
    }

    /// Extends both ends of an axis, with `fill` unless there is a mode. A negative pad crops.
    pub fn pad(
        &mut self,
        x: &Bounded,
        axis: usize,
        pads: [&Size; 2],
        mode: Option<PadMode>,
        fill: Value,
    ) -> Result<Option<Bounded>> {
        let total = &(&x.shape[axis] + pads[0]) + pads[1];
        let Some(total) = self.bounded(&total)? else { return Ok(None) };
        let (mut shape, room) = (x.shape.clone(), self.room(&total));
        let size = std::mem::replace(&mut shape[axis], total);
        let fill = self.g.reshape(fill, &[])?;
        let value = match (pads[0].known(), pads[1].known(), mode) {
            (Some(0), Some(0), _) => x.value,
            (Some(before @ 0..), after, None) => {
                let real = self.real(x, [axis])?.filter(|_| after.is_none_or(|it| it > 0));
                let x = real.map_or(Ok(x.value), |real| self.g.select(real, x.value, fill))?;
                let after = room.saturating_sub(before as usize + self.g.shape(x)[axis]);
                self.g.pad_constant(x, axis as isize, before as usize, after, fill)?
            }
            _ => {
                let crops = pads.iter().any(|pad| self.sizes.span(pad).least < 0);
                ensure!(mode.is_none() || !crops, "only a constant pad may turn out negative");
                let (counts, before) = (self.g.iota(&[room], 0)?, self.value(pads[0])?);
                let operands = [self.g.sub(counts, before)?, self.value(&size)?];
                let sources = formula(self.g, operands, |[at, size]| match mode {
                    Some(PadMode::Reflect) => {
                        let last = size - 1.0;
                        last - (at.abs().rem((last * 2.0).max(1.0)) - last).abs()
                    }
                    Some(PadMode::Wrap) => (at.rem(size.max(1.0)) + size).rem(size.max(1.0)),
                    _ => at.min(size - 1.0).max(0.0),
                })?;
                let held = self.resized(x.value, axis, self.g.shape(x.value)[axis].max(1))?;
                let moved = self.g.push(Op::Gather { axis }, &[held, sources])?;
                let is_inside = formula(self.g, operands, |[at, size]| at.ge(0.0) & at.lt(size))?;
                let line = [&[room][..], &vec![1; shape.len() - axis - 1]].concat();
                let is_inside = self.g.reshape(is_inside, &line)?;
                if mode.is_some() { moved } else { self.g.select(is_inside, moved, fill)? }
            }
        };
        self.fit(value, shape).map(Some)
    }

    /// Joins tensors along an axis. A cache that comes first grows in place, within its own room.
    pub fn concat(&mut self, mut parts: Vec<Bounded>, axis: usize) -> Result<Bounded> {
        let rank = parts[0].shape.len();
        ensure!(parts.iter().all(|part| part.shape.len() == rank), "the parts differ in rank");
        for other in (0..rank).filter(|&other| other != axis) {
            let axes = Vec::from_iter((0..parts.len()).map(|at| (at, other)));
            self.agree(&mut parts, &axes)?;
        }
        let first = parts[0].value;
        let is_cache = self.g.states().iter().any(|state| state.value == first);
        let fixed = parts.iter().take_while(|part| !part.shape[axis].varies()).count();
        let (head, rest) = parts.split_at((fixed + 1).min(parts.len()));
        let mut value =
            self.g.concat(&Vec::from_iter(head.iter().map(|x| x.value)), axis as isize)?;
        let mut size = head.iter().fold(Size::from(0), |sum, part| &sum + &part.shape[axis]);
        let grows = is_cache && fixed == 0;
        if !grows {
            let room = parts.iter().map(|part| self.g.shape(part.value)[axis]).sum();
            value = self.resized(value, axis, room)?;
        }
        for part in rest {
            let (start, count) = (self.value(&size)?, self.value(&part.shape[axis])?);
            let count = Some(count).filter(|_| grows && part.shape[axis].varies());
            value = self.g.write(value, part.value, axis as isize, start, count)?;
            size = &size + &part.shape[axis];
        }
        let mut shape = parts[0].shape.clone();
        shape[axis] = size;
        self.fit(value, shape)
    }
}
