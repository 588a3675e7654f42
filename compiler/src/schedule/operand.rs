//! What tasks read and write.

use crate::ir::{DType, Layout, Tensor, TensorType, terms};

/// A stretch of the arena that is placed as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(pub usize);

impl BufferId {
    /// Every state. It is always live, and starts the arena.
    pub const STATES: Self = Self(0);
    /// Every input. No task writes it.
    pub const INPUTS: Self = Self(1);
    /// Every output.
    pub const OUTPUTS: Self = Self(2);

    pub fn holds_ports(self) -> bool {
        self <= Self::OUTPUTS
    }
}

/// Elements of a buffer. A buffer is well aligned, but a view's offset may be any element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub buffer: BufferId,
    /// How the elements are stored, which may be narrower than the type that they are computed in.
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, &self.layout.shape[..])
    }

    /// Other elements of the same buffer.
    pub fn with(&self, layout: Layout) -> Self {
        Self { buffer: self.buffer, dtype: self.dtype, layout }
    }

    /// Whether both name the same elements. The stride of a dimension of size 1 means nothing.
    pub fn is_same(&self, other: &Self) -> bool {
        let agree = |(a, b): ((usize, isize), (usize, isize))| a == b || (a.0, b.0) == (1, 1);
        (self.buffer, self.dtype, self.layout.offset)
            == (other.buffer, other.dtype, other.layout.offset)
            && self.layout.shape == other.layout.shape
            && self.layout.axes().zip(other.layout.axes()).all(agree)
    }

    /// This dense view under another shape.
    pub fn reshaped_dense(&self, shape: &[usize]) -> Self {
        debug_assert!(self.layout.is_dense());
        self.with(Layout { offset: self.layout.offset, ..Layout::dense(shape) })
    }
}

/// Something that a task reads. Any operand may be of either kind, with any strides.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operand {
    View(View),
    Constant(Tensor),
}

impl Operand {
    pub fn dtype(&self) -> DType {
        match self {
            Self::View(view) => view.dtype,
            Self::Constant(tensor) => tensor.dtype(),
        }
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::View(view) => &view.layout.shape,
            Self::Constant(tensor) => tensor.shape(),
        }
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype(), self.shape())
    }

    pub fn as_view(&self) -> Option<&View> {
        match self {
            Self::View(view) => Some(view),
            Self::Constant(_) => None,
        }
    }

    pub fn as_constant(&self) -> Option<&Tensor> {
        match self {
            Self::View(_) => None,
            Self::Constant(tensor) => Some(tensor),
        }
    }

    /// The shape with each dimension that only repeats shrunk to 1.
    pub fn distinct_shape(&self) -> Vec<usize> {
        match self {
            Self::View(view) => view.layout.unbroadcast().shape,
            Self::Constant(tensor) => tensor.unbroadcast().shape().to_vec(),
        }
    }

    /// Whether every row has the same elements.
    pub fn has_one_row(&self) -> bool {
        self.distinct_shape().iter().rev().skip(1).all(|&size| size == 1)
    }

    /// Whether it is a constant, the same in every row, that may be added ahead of its turn.
    pub fn is_bias(&self) -> bool {
        let Some(distinct) = self.as_constant().map(Tensor::unbroadcast) else { return false };
        self.has_one_row() && terms::is_modest(terms::largest(&distinct.to_f64s()))
    }

    /// Applies a change of view, such as [`Layout::transposed`].
    pub fn viewed(&self, change: impl Fn(&Layout) -> Layout) -> Self {
        match self {
            Self::View(view) => Self::View(view.with(change(&view.layout))),
            Self::Constant(tensor) => Self::Constant(tensor.viewed(change)),
        }
    }

    /// See [`Layout::broadcast`].
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        self.viewed(|layout| layout.broadcast(shape))
    }

    /// The same elements under another shape, if that takes no copy.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        match self {
            Self::View(view) => Some(Self::View(view.with(view.layout.reshaped(shape)?))),
            Self::Constant(tensor) => tensor.try_reshaped(shape).map(Self::Constant),
        }
    }
}

impl From<View> for Operand {
    fn from(view: View) -> Self {
        Self::View(view)
    }
}
