//! Writes the parameters of one step.

use hardwire_kernels::params::{self, Address, Axis, List, Strided};
use hardwire_kernels::words::Words;
use hardwire_program::Assembler;

use crate::Options;
use crate::back::weights::Weights;
use crate::ir::{DType, Layout};
use crate::schedule::memory::Placement;
use crate::schedule::{BufferId, Operand, Task, View};

pub(super) struct Encoder<'a> {
    placement: &'a Placement,
    pub weights: &'a mut Weights,
    pub fast_math: bool,
    /// Buffers that never exist as a whole, and so have no address.
    pub unplaced: Vec<BufferId>,
    table: Assembler,
}

/// An operand in the arena or the weights. The layout's offset is already in the address.
pub(super) struct Placed {
    pub address: Address,
    pub dtype: DType,
    pub layout: Layout,
}

impl Placed {
    /// Dense `f32` elements at this offset in the weights.
    pub fn packed(offset: usize, shape: &[usize]) -> Self {
        Self { address: Address::weights(offset), dtype: DType::F32, layout: Layout::dense(shape) }
    }

    pub fn view<const RANK: usize>(&self) -> params::View<RANK> {
        params::View {
            address: self.address,
            dtype: self.dtype.into(),
            shape: self.layout.shape[..].try_into().expect("each kind has a fixed rank"),
            strides: self.layout.strides[..].try_into().expect("each kind has a fixed rank"),
        }
    }
}

impl<'a> Encoder<'a> {
    pub fn new(placement: &'a Placement, weights: &'a mut Weights, options: &Options) -> Self {
        Self {
            placement,
            weights,
            fast_math: options.fast_math,
            unplaced: Vec::new(),
            table: Assembler::default(),
        }
    }

    /// Finds a view, or stores a constant densely and without its repeats.
    pub fn place(&mut self, operand: &Operand) -> Placed {
        match operand {
            Operand::View(view) => self.locate(view),
            Operand::Constant(tensor) => {
                let (offset, layout) = self.weights.add_tensor(tensor, tensor.dtype());
                Placed { address: Address::weights(offset), dtype: tensor.dtype(), layout }
            }
        }
    }

    pub fn locate(&self, view: &View) -> Placed {
        let address = match self.unplaced.contains(&view.buffer) {
            true => Address::default(),
            false => Address::arena(self.placement.address(view)),
        };
        Placed { address, dtype: view.dtype, layout: view.layout.clone() }
    }

    pub fn input<const RANK: usize>(&mut self, task: &Task, index: usize) -> params::View<RANK> {
        task.inputs.get(index).map_or_else(params::View::none, |input| self.place(input).view())
    }

    pub fn output<const RANK: usize>(&self, task: &Task) -> params::View<RANK> {
        self.locate(&task.output).view()
    }

    /// The task's scratch buffer, as a dense tensor.
    pub fn scratch<const RANK: usize>(
        &self,
        task: &Task,
        dtype: DType,
        shape: [usize; RANK],
    ) -> params::View<RANK> {
        self.dense(task.scratch[0], dtype, shape)
    }

    /// A buffer as a dense tensor.
    pub fn dense<const RANK: usize>(
        &self,
        buffer: BufferId,
        dtype: DType,
        shape: [usize; RANK],
    ) -> params::View<RANK> {
        self.locate(&View { buffer, dtype, layout: Layout::dense(&shape) }).view()
    }

    /// The operand with its axes as they are, but at least two.
    pub fn strided(&mut self, placed: &Placed) -> Strided {
        let padding = (placed.layout.shape.len()..2).map(|_| (1, 1));
        let axes = padding.chain(placed.layout.axes()).map(|(size, stride)| Axis { size, stride });
        let axes = self.list(&axes.collect::<Vec<_>>());
        Strided { address: placed.address, dtype: placed.dtype.into(), axes }
    }

    pub fn list<T: Words>(&mut self, items: &[T]) -> List<T> {
        self.table.list(items)
    }

    /// The step's words, which end in its struct.
    pub fn finish(mut self, parameters: impl Words) -> Vec<isize> {
        self.table.one(parameters);
        self.table.words
    }
}
