//! Tensors whose values are known: weights, literals, inputs and results.

mod packed;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};

use super::copy::{self, Strided};
use super::{Blocks, DType, Layout, Scalar, TensorType};
use crate::Result;
use crate::error::ensure;

/// A Rust type that a [`Tensor`] can be made from.
pub trait Element: Copy + Into<Scalar> {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {
        $(impl Element for $type { const DTYPE: DType = DType::$dtype; })*
    };
}

elements!(bool: Bool, u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64);
elements!(f16: F16, bf16: BF16, f32: F32, f64: F64);

/// An immutable array that is cheap to clone.
///
/// It is a recipe: a strided view of little-endian bytes, often a mapped file, times an optional
/// broadcast factor. Transposing a weight or folding a batch norm into it edits the recipe, and
/// [`Tensor::copy_into`] touches the bytes once. Weights in blocks of a few bits stay packed.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    data: Strided,
    /// The type of `data`, which differs from `dtype` only in a quantised weight.
    stored: DType,
    /// `f32` factors of the same shape as `data`. With them, `dtype` is `f32`.
    scale: Option<Strided>,
    /// Packed weights. `data` then has no bytes, and is a view of the matrix that these stand for.
    blocks: Option<Arc<Blocks>>,
}

impl Tensor {
    /// Wraps densely stored little-endian elements without a copy.
    pub fn from_bytes(ty: TensorType, bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        ty.check()?;
        let (needed, found) = (ty.bytes(), bytes.len());
        ensure!(needed == found, "a tensor of type {ty} takes {needed} bytes, but has {found}");
        if ty.dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Ok(Self::from_scalars(ty.dtype, &ty.shape, bytes.iter().copied()));
        }
        Ok(Self::dense(ty.dtype, &ty.shape, bytes))
    }

    /// A tensor of these elements, in row-major order.
    ///
    /// # Panics
    /// If their number does not match the shape.
    pub fn new<T: Element>(shape: &[usize], elements: &[T]) -> Self {
        Self::from_scalars(T::DTYPE, shape, elements.iter().copied())
    }

    /// A tensor of these values, each cast to `dtype`, in row-major order.
    ///
    /// # Panics
    /// If their number does not match the shape.
    pub fn from_scalars<S: Into<Scalar>>(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = S>,
    ) -> Self {
        let expected = shape.iter().product::<usize>() * dtype.size();
        let mut bytes = Vec::with_capacity(expected);
        for value in values {
            bytes.extend_from_slice(&value.into().to_bits(dtype).to_le_bytes()[..dtype.size()]);
        }
        assert_eq!(bytes.len(), expected, "the elements do not fill {shape:?}");
        Self::dense(dtype, shape, bytes.into())
    }

    /// A tensor with one value everywhere, stored once.
    pub fn splat(dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Self {
        Self::from_scalars(dtype, &[], [value]).broadcast(shape)
    }

    fn dense(dtype: DType, shape: &[usize], bytes: Bytes) -> Self {
        let data = Strided { bytes, layout: Layout::dense(shape) };
        Self { dtype, stored: dtype, data, scale: None, blocks: None }
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.data.layout.shape
    }

    /// The element type and the shape.
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape())
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.data.layout.elements()
    }

    /// The elements, in row-major order.
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> + use<> {
        let (dtype, bytes) = (self.dtype, self.to_bytes());
        (0..self.elements()).map(move |position| copy::read(dtype, &bytes, position))
    }

    /// The elements as `f64`, in row-major order.
    pub fn to_f64s(&self) -> Vec<f64> {
        self.scalars().map(Scalar::to_f64).collect()
    }

    /// The elements as `i64`, in row-major order.
    pub fn to_i64s(&self) -> Vec<i64> {
        self.scalars().map(Scalar::to_i64).collect()
    }

    /// The one value, if the tensor has a single element or repeats one.
    pub fn as_splat(&self) -> Option<Scalar> {
        let distinct = self.unbroadcast();
        if distinct.elements() == 1 { distinct.scalars().next() } else { None }
    }

    /// Whether its elements lie in memory as they are, in row-major order.
    pub(super) fn is_dense(&self) -> bool {
        self.scale.is_none() && self.blocks.is_none() && self.data.layout.is_dense()
    }

    /// The elements, dense and little-endian. This copies only if it must.
    pub fn to_bytes(&self) -> Bytes {
        if !self.is_dense() {
            return self.copied(self.dtype).data.bytes;
        }
        let (span, size) = (self.data.layout.span(), self.dtype.size());
        self.data.bytes.slice(span.start * size..span.end * size)
    }

    /// Casts each element to `dtype`, and writes it where `layout` puts it in `destination`.
    ///
    /// # Panics
    /// If `layout` has another shape, or does not fit in `destination`.
    pub fn copy_into(&self, dtype: DType, destination: &mut [u8], layout: &Layout) {
        let Self { stored, data, scale, .. } = &self.unpacked();
        copy::copy(*stored, data, scale.as_ref(), dtype, destination, layout);
    }

    fn copied(&self, dtype: DType) -> Self {
        let mut bytes = vec![0; self.elements() * dtype.size()];
        self.copy_into(dtype, &mut bytes, &Layout::dense(self.shape()));
        Self::dense(dtype, self.shape(), bytes.into())
    }

    /// Every element cast to `dtype`.
    #[must_use]
    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        } else if self.is_packed()
            && self.dtype == DType::F32
            && matches!(dtype, DType::F16 | DType::BF16)
        {
            return Self { dtype, ..self.clone() };
        }
        self.unbroadcast().copied(dtype).broadcast(self.shape())
    }

    /// The same elements under another shape. This copies only if strides cannot express it.
    #[must_use]
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        self.try_reshaped(shape).unwrap_or_else(|| Self::dense(self.dtype, shape, self.to_bytes()))
    }

    /// The same elements under another shape, if that takes no copy.
    pub fn try_reshaped(&self, shape: &[usize]) -> Option<Self> {
        assert_eq!(shape.iter().product::<usize>(), self.elements(), "reshape to {shape:?}");
        let reshape = |part: &Strided| Some(part.with(part.layout.reshaped(shape)?));
        let scale = match &self.scale {
            Some(scale) => Some(reshape(scale)?),
            None => None,
        };
        Some(Self { data: reshape(&self.data)?, scale, blocks: self.blocks.clone(), ..*self })
    }

    /// Applies a change of view, such as [`Layout::sliced`], without a copy.
    #[must_use]
    pub fn viewed(&self, change: impl Fn(&Layout) -> Layout) -> Self {
        let view = |part: &Strided| part.with(change(&part.layout));
        let (data, scale) = (view(&self.data), self.scale.as_ref().map(view));
        Self { data, scale, blocks: self.blocks.clone(), ..*self }
    }

    /// See [`Layout::transposed`].
    #[must_use]
    pub fn transposed(&self, order: &[usize]) -> Self {
        self.viewed(|layout| layout.transposed(order))
    }

    /// See [`Layout::narrowed`].
    #[must_use]
    pub fn narrowed(&self, axis: usize, range: Range<usize>) -> Self {
        self.viewed(|layout| layout.narrowed(axis, range.clone()))
    }

    /// The first elements, as a tensor that is only this long along one axis.
    pub(crate) fn counted(&self, axis: usize, length: i64) -> Self {
        let mut shape = self.shape().to_vec();
        shape[axis] = shape[axis].min(length.try_into().unwrap_or(0));
        self.reshaped(&[self.elements()]).narrowed(0, 0..shape.iter().product()).reshaped(&shape)
    }

    /// See [`Layout::broadcast`].
    #[must_use]
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        self.viewed(|layout| layout.broadcast(shape))
    }

    /// Shrinks each dimension that only repeats to size 1.
    #[must_use]
    pub fn unbroadcast(&self) -> Self {
        let mut shape = self.data.layout.unbroadcast().shape;
        if let Some(scale) = &self.scale {
            let sizes = shape.iter_mut().zip(scale.layout.unbroadcast().shape);
            sizes.for_each(|(size, other)| *size = other.max(*size));
        }
        self.viewed(|layout| Layout { shape: shape.clone(), ..layout.clone() })
    }

    /// This tensor times a broadcast `f32` factor, in `f32`, left for the final copy to apply.
    ///
    /// Of codes, less any zero, this makes a quantised weight: to the passes it is an `f32` constant like
    /// any other, and [`Self::as_quantised`] gives the codes back after them.
    pub(crate) fn scaled(&self, factor: &Self) -> Self {
        if let Some((codes, steps)) = self.as_quantised() {
            let (steps, factor) =
                (steps.unbroadcast(), factor.broadcast(self.shape()).unbroadcast());
            let sizes = steps.shape().iter().zip(factor.shape());
            let shape: Vec<usize> = sizes.map(|(&a, &b)| a.max(b)).collect();
            return codes.scaled(&steps.broadcast(&shape).scaled(&factor).copied(DType::F32));
        }
        let plain = |tensor: &Self| match tensor.scale {
            Some(_) => tensor.copied(DType::F32).data,
            None => tensor.unpacked().data,
        };
        let factor = plain(factor);
        let scale = Some(factor.with(factor.layout.broadcast(self.shape())));
        Self { dtype: DType::F32, stored: self.dtype, data: plain(self), scale, blocks: None }
    }

    /// The codes of a quantised weight, and the step of each.
    pub(crate) fn as_quantised(&self) -> Option<(Self, Self)> {
        let plain = |dtype, data| Self { dtype, stored: dtype, data, scale: None, blocks: None };
        let steps = self.scale.clone().filter(|_| self.stored != DType::F32)?;
        Some((plain(self.stored, self.data.clone()), plain(DType::F32, steps)))
    }

    /// The greatest finite magnitude in this `f32` tensor.
    pub(crate) fn largest_finite(&self) -> f32 {
        let distinct = self.unbroadcast().unpacked();
        let distinct =
            if self.stored == DType::F32 { distinct } else { distinct.copied(DType::F32) };
        let mut largest = 0.0;
        copy::all(&distinct.data, distinct.scale.as_ref(), |value| {
            if (value > largest || value < -largest) && value.is_finite() {
                largest = value.abs();
            }
            true
        });
        largest
    }

    /// A 16-bit type that holds every element of this `f32` tensor exactly, as it does those of a
    /// network that was trained in that type.
    pub(crate) fn exact_half(&self) -> Option<DType> {
        let Self { stored, data, scale, .. } = &self.unbroadcast();
        let is_bf16 = |value: f32| value.to_bits() & 0xffff == 0;
        // Eleven bits, of which the last is worth 2^-24 or more.
        let is_f16 = |value: f32| match value.to_bits() & 0x7fff_ffff {
            bits @ 0x3880_0000..0x4780_0000 => bits & 0x1fff == 0,
            bits @ 0x3380_0000..0x3880_0000 => bits << ((bits >> 23) - 94) == 0,
            bits => bits == 0,
        };
        match stored {
            _ if self.is_packed() => None,
            DType::F16 | DType::BF16 => scale.is_none().then_some(*stored),
            DType::F32 if copy::all(data, scale.as_ref(), is_bf16) => Some(DType::BF16),
            DType::F32 if copy::all(data, scale.as_ref(), is_f16) => Some(DType::F16),
            _ => None,
        }
    }

    /// The same bits read as another type of the same size.
    pub(crate) fn bitcast(&self, dtype: DType) -> Self {
        Self::dense(dtype, self.shape(), self.to_bytes())
    }
}

/// Tensors are equal when their types are, and their elements bit for bit.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        // Two views of one weight need no copy to be compared.
        let is_same_view = |a: &Strided, b: &Strided| {
            a.layout == b.layout && (std::ptr::eq(&*a.bytes, &*b.bytes) || a.bytes == b.bytes)
        };
        let same_recipe = self.stored == other.stored
            && is_same_view(&self.data, &other.data)
            && self.blocks == other.blocks
            && match (&self.scale, &other.scale) {
                (Some(a), Some(b)) => is_same_view(a, b),
                (a, b) => a.is_none() && b.is_none(),
            };
        self.dtype == other.dtype
            && self.shape() == other.shape()
            && (same_recipe || self.to_bytes() == other.to_bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 16;
        write!(f, "{}", self.ty())?;
        if let Some(value) = self.as_splat() {
            write!(f, " {value}")
        } else if self.elements() <= MOST_SHOWN {
            let values: Vec<String> = self.scalars().map(|value| value.to_string()).collect();
            write!(f, " {{{}}}", values.join(", "))
        } else {
            Ok(())
        }
    }
}
