//! Tensors whose sizes only a run knows, in a graph of fixed shapes.
//!
//! Such a tensor has room for the greatest size of each axis, and its real elements come first
//! along each. The padding may hold anything, NaN included, so whatever would mix it with real
//! elements fills it first. The answer is then exactly that of the model without padding.

mod cuts;
mod elements;
mod indices;
mod ladder;
mod ports;
mod replay;
mod reshape;
mod size;
mod sizes;

pub(crate) use self::elements::LONGEST_LIST;
pub(crate) use self::ladder::with_rungs;
pub(crate) use self::ports::{Dimensions, cache_extent};
pub(crate) use self::size::{Size, Span};
pub(crate) use self::sizes::{Room, Sizes};
use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, Graph, Scalar, Value};

/// A tensor and its true shape. An axis that varies has room for two or more, so that nothing
/// takes it for one that broadcasts.
#[derive(Clone)]
pub(crate) struct Bounded {
    pub value: Value,
    pub shape: Vec<Size>,
}

impl Bounded {
    /// A tensor with no padding.
    pub fn whole(g: &Graph, value: Value) -> Self {
        Self { value, shape: g.shape(value).iter().map(|&size| size.into()).collect() }
    }

    pub fn varies(&self) -> bool {
        self.shape.iter().any(Size::varies)
    }

    /// Other elements under the same shape.
    pub fn with(&self, value: Value) -> Self {
        Self { value, shape: self.shape.clone() }
    }
}

/// Builds operations on [`Bounded`] tensors.
pub(crate) struct Padder<'a> {
    pub g: &'a mut Graph,
    pub sizes: &'a mut Sizes,
}

impl Padder<'_> {
    /// The room that an axis of this size needs.
    pub fn room(&self, size: &Size) -> usize {
        let most = self.sizes.span(size).most.clamp(0, i64::MAX.into()) as usize;
        if size.varies() { most.max(2) } else { most }
    }

    /// A tensor of this true shape, with no more room than that needs.
    pub fn fit(&mut self, mut value: Value, shape: Vec<Size>) -> Result<Bounded> {
        for (axis, size) in shape.iter().enumerate() {
            let own = self.g.shape(value)[axis];
            let room = self.room(size).min(if size.varies() { own.max(2) } else { usize::MAX });
            value = self.resized(value, axis, room)?;
        }
        Ok(Bounded { value, shape })
    }

    /// `x` with this much room along an axis.
    pub fn resized(&mut self, x: Value, axis: usize, room: usize) -> Result<Value> {
        let zero = self.g.scalar_like(x, 0);
        match room.checked_sub(self.g.shape(x)[axis]) {
            Some(more @ 1..) => self.g.pad_constant(x, axis as isize, 0, more, zero),
            _ => self.g.narrow(x, axis as isize, 0..room),
        }
    }

    /// The positions along one axis of a tensor of this rank.
    pub fn positions(&mut self, rank: usize, axis: usize, room: usize) -> Result<Value> {
        let shape = Vec::from_iter((0..rank).map(|other| if other == axis { room } else { 1 }));
        self.g.iota(&shape, axis)
    }

    /// Which elements are real along some axes, as flags that broadcast. Nothing, if all are.
    pub fn real(
        &mut self,
        x: &Bounded,
        axes: impl IntoIterator<Item = usize>,
    ) -> Result<Option<Value>> {
        let mut all = None;
        for axis in axes.into_iter().filter(|&axis| x.shape[axis].varies()) {
            let positions = self.positions(x.shape.len(), axis, self.g.shape(x.value)[axis])?;
            let mut size = self.value(&x.shape[axis])?;
            if self.sizes.span(&x.shape[axis]).least > 0 {
                // It changes nothing, and lets the optimiser see that a softmax has a term.
                size = self.g.binary_scalar(BinaryOp::Max, size, 1)?;
            }
            let real = self.g.less(positions, size)?;
            all = Some(all.map_or(Ok(real), |all| self.g.binary(BinaryOp::And, all, real))?);
        }
        Ok(all)
    }

    /// `x`, with a number in the padding of some axes.
    pub fn filled(
        &mut self,
        x: &Bounded,
        axes: impl IntoIterator<Item = usize>,
        number: impl Into<Scalar>,
    ) -> Result<Value> {
        let Some(real) = self.real(x, axes)? else { return Ok(x.value) };
        let fill = self.g.scalar_like(x.value, number);
        self.g.select(real, x.value, fill)
    }

    /// `x`, with zeros in all of its padding.
    pub fn cleared(&mut self, x: &Bounded) -> Result<Value> {
        self.filled(x, 0..x.shape.len(), 0)
    }

    /// Gives one size and one room to an axis of each of some tensors, which must be equally long.
    pub fn agree(&mut self, all: &mut [Bounded], axes: &[(usize, usize)]) -> Result<()> {
        let sizes = Vec::from_iter(axes.iter().map(|&(at, axis)| all[at].shape[axis].clone()));
        if !sizes.iter().any(Size::varies) {
            return Ok(());
        }
        let size = sizes[1..].iter().try_fold(sizes[0].clone(), |a, b| self.same(&a, b))?;
        let rooms = axes.iter().map(|&(at, axis)| self.g.shape(all[at].value)[axis]);
        let room = rooms.min().filter(|_| size.varies()).unwrap_or_else(|| self.room(&size));
        for &(at, axis) in axes {
            all[at].value = self.resized(all[at].value, axis, room)?;
            all[at].shape[axis] = size.clone();
        }
        Ok(())
    }

    /// Makes tensors fit to broadcast, but for their last `kept` axes. Gives the shape before those.
    pub fn broadcast(&mut self, all: &mut [Bounded], kept: usize) -> Result<Vec<Size>> {
        let (rank, mut shape) = (all.iter().map(|x| x.shape.len()).max().unwrap_or(0), Vec::new());
        for back in (kept + 1..=rank).rev() {
            let place = |(at, x): (usize, &Bounded)| {
                let axis = x.shape.len().checked_sub(back)?;
                (x.shape[axis] != 1.into()).then_some((at, axis))
            };
            let axes = Vec::from_iter(all.iter().enumerate().filter_map(place));
            self.agree(all, &axes)?;
            shape.push(axes.first().map_or(1.into(), |&(at, axis)| all[at].shape[axis].clone()));
        }
        Ok(shape)
    }

    /// One of two tensors, with its own shape.
    pub fn select(&mut self, condition: Value, a: Bounded, b: Bounded) -> Result<Bounded> {
        ensure!(a.shape.len() == b.shape.len(), "its branches give tensors of different ranks");
        let (mut values, lists) =
            ([a.value, b.value], [self.list(&a.shape)?, self.list(&b.shape)?]);
        for axis in 0..a.shape.len() {
            let room = self.g.shape(values[0])[axis].max(self.g.shape(values[1])[axis]);
            values = [self.resized(values[0], axis, room)?, self.resized(values[1], axis, room)?];
        }
        let sizes = self.g.select(condition, lists[0], lists[1])?;
        let value = self.g.select(condition, values[0], values[1])?;
        let shape = self.elements(sizes).unwrap_or(a.shape);
        self.fit(value, shape)
    }

    /// `x`, repeated along new leading axes and those of size 1 to fill a shape.
    pub fn expand(&mut self, x: &Bounded, shape: &[Size]) -> Result<Bounded> {
        let zero = self.g.scalar_like(x.value, 0);
        let rooms = Vec::from_iter(shape.iter().map(|size| self.room(size)));
        let like = Bounded { value: self.g.broadcast(zero, &rooms)?, shape: shape.to_vec() };
        let mut both = [x.clone(), like];
        let shape = self.broadcast(&mut both, 0)?;
        let [x, like] = both.map(|it| self.g.with_rank(it.value, shape.len()));
        let (x, like) = (x?, like?);
        let (own, other) = (self.g.shape(x), self.g.shape(like));
        let pairs = || own.iter().zip(other);
        let fits = pairs().all(|(&a, &b)| a == b || a == 1 || b == 1);
        ensure!(fits, "cannot broadcast {own:?} with {other:?}");
        let rooms = Vec::from_iter(pairs().map(|(&a, &b)| if a == 1 { b } else { a }));
        Ok(Bounded { value: self.g.broadcast(x, &rooms)?, shape })
    }
}
