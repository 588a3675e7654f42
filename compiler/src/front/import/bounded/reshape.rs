//! Reshaping, which has to move the real elements unless all the padding comes after them.

use super::{Bounded, Padder, Size};
use crate::Result;
use crate::import::formula::formula;
use crate::ir::{Op, Value};

/// The axis that varies, if it is the only one and nothing but axes of 1 come before it.
fn leading(sizes: &[Size]) -> Option<usize> {
    let first = sizes.iter().position(|size| *size != 1.into()).unwrap_or(0);
    (!sizes.iter().skip(first + 1).any(Size::varies)).then_some(first)
}

impl Padder<'_> {
    /// The size of the one axis that `known` lacks to hold the elements of `x`.
    pub fn inferred(&mut self, x: &Bounded, known: &[Size]) -> Size {
        let (mut above, mut below) = (x.shape.clone(), Vec::new());
        for size in known {
            match above.iter().position(|own| own == size) {
                Some(at) => _ = above.remove(at),
                None => below.push(size.clone()),
            }
        }
        let (above, below) = (Size::product(&above), Size::product(&below));
        above.exactly_over(&below).unwrap_or_else(|| {
            let below = self.sizes.max(&below, &1.into());
            self.sizes.quotient(&above, &below)
        })
    }

    /// The real elements of `x` under another shape.
    pub fn reshape(&mut self, x: &Bounded, shape: Vec<Size>) -> Result<Bounded> {
        self.same(&Size::product(&x.shape), &Size::product(&shape))?;
        let (mut value, mut rooms) = (x.value, Vec::new());
        let mut sizes = self.g.shape(value).to_vec();
        // Each group of axes has as many elements before as after. The last is done first.
        let (mut from, mut to) = (x.shape.len(), shape.len());
        while from + to > 0 {
            let starts = (0..from).rev().flat_map(|a| (0..to).rev().map(move |b| (a, b)));
            let is_group = |&(a, b): &(usize, usize)| {
                Size::product(&x.shape[a..from]) == Size::product(&shape[b..to])
            };
            let (a, b) = starts.into_iter().find(is_group).unwrap_or((0, 0));
            let own = sizes.split_off(a);
            let flat = [&sizes[..], &[own.iter().product()], &rooms].concat();
            value = self.g.reshape(value, &flat)?;
            let new;
            (value, new) = self.regroup(value, a, (&x.shape[a..from], &own), &shape[b..to])?;
            (from, to, rooms) = (a, b, [new, rooms].concat());
        }
        let value = self.g.reshape(value, &rooms)?;
        self.fit(value, shape)
    }

    /// Rearranges an axis that joins several, of these sizes and rooms, as one that joins others.
    /// Gives the rooms of those too.
    fn regroup(
        &mut self,
        x: Value,
        axis: usize,
        (sizes, rooms): (&[Size], &[usize]),
        shape: &[Size],
    ) -> Result<(Value, Vec<usize>)> {
        let mut new = Vec::from_iter(shape.iter().map(|size| self.room(size)));
        let held: usize = rooms.iter().product();
        let fixed =
            shape.iter().zip(&new).filter(|(size, _)| !size.varies()).map(|(_, &room)| room);
        let most = held / fixed.fold(1, usize::saturating_mul).max(1);
        for (room, _) in new.iter_mut().zip(shape).filter(|(_, size)| size.varies()) {
            *room = (*room).min(most.max(2));
        }
        let count = new.iter().copied().fold(1, usize::saturating_mul);
        crate::ir::TensorType::new(self.g.dtype(x), &new[..]).check()?;
        if sizes == shape || leading(sizes).and(leading(shape)).is_some() {
            let new = if sizes == shape { rooms.to_vec() } else { new };
            return Ok((self.resized(x, axis, new.iter().product())?, new));
        }
        let mut dense = self.g.iota(&[count], 0)?;
        if leading(shape).is_none() {
            dense = self.g.scalar_like(dense, 0);
            for (at, (size, &room)) in shape.iter().zip(&new).enumerate() {
                let (size, along) = (self.value(size)?, self.positions(shape.len(), at, room)?);
                dense =
                    formula(self.g, [dense, size, along], |[outer, size, at]| outer * size + at)?;
            }
            dense = self.g.reshape(dense, &[count])?;
        }
        // Each whole row that comes before a position puts that row's padding before it too.
        let (mut source, mut stride) = (dense, 1);
        for at in (1..sizes.len()).rev() {
            if sizes[at].varies() {
                let row = self.sizes.max(&Size::product(&sizes[at..]), &1.into());
                let padding = &(&Size::from(rooms[at]) - &sizes[at]) * &Size::from(stride);
                let operands = [source, dense, self.value(&row)?, self.value(&padding)?];
                source = formula(self.g, operands, |[source, dense, row, padding]| {
                    source + dense / row * padding
                })?;
            }
            stride *= rooms[at];
        }
        Ok((self.g.push(Op::Gather { axis }, &[x, source])?, new))
    }
}
