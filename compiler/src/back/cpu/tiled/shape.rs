//! Where the taps of a product lie in the copy that a matrix unit reads.

use hardwire_kernels::params::{Phase, TiledCodes, Tiling};

use crate::back::cpu::epilogue::half_of;
use crate::back::cpu::fit::dimensions;
use crate::back::cpu::sliding::is_depthwise;
use crate::ir::{DType, Layout, WindowAxis};
use crate::schedule::{Kind, Operand, Task, View};

#[derive(Clone, Copy, PartialEq)]
pub(in crate::back::cpu) enum Factors {
    Codes,
    Halves,
    /// Each `f32` is the sum of three `bf16`.
    Thirds,
}

impl Factors {
    pub fn terms(self) -> usize {
        if self == Self::Thirds { Tiling::THIRDS } else { 1 }
    }

    /// The bytes of a term.
    pub fn size(self) -> usize {
        if self == Self::Codes { 1 } else { 2 }
    }
}

#[derive(Clone)]
pub(in crate::back::cpu) struct Shape {
    pub factors: Factors,
    /// The type of [`Factors::Halves`].
    pub half: DType,
    /// `[n, h, w, c]`, for the first group. A matrix is one line.
    pub x: View,
    pub groups: usize,
    /// The elements from one group's first channel to the next one's.
    pub group_stride: isize,
    pub window: [WindowAxis; 2],
    pub outputs: [usize; 2],
    /// Those of a group.
    pub columns: usize,
    /// See [`Tiling::folds`].
    pub folds: bool,
    /// The vector instructions that finish each vector of results.
    pub finishing: usize,
}

impl Shape {
    /// That of a product on one plane, with one stored matrix and an input that can be read.
    pub fn of(task: &Task, factors: Factors, finishing: usize) -> Option<Self> {
        let [Operand::View(x), right @ Operand::Constant(_)] = &task.inputs[..] else {
            return None;
        };
        let groups = match task.kind {
            Kind::Conv { groups, .. } if !is_depthwise(task) => groups,
            Kind::MatMul => 1,
            _ => return None,
        };
        let (output, last) = (&task.output.layout.shape, x.layout.shape.len() - 1);
        let (columns, channels) = (output.last()? / groups, x.layout.shape[last] / groups);
        let (layout, group_stride) =
            (&x.layout.narrowed(last, 0..channels), channels as isize * x.layout.strides[last]);
        let matrix = |rows: &Layout| {
            let rows = rows.reshaped(&[1, 1, rows.elements() / channels, channels])?;
            Some(([1, rows.shape[2]], rows, [WindowAxis::new(1); 2]))
        };
        let (outputs, layout, window) = match task.kind {
            Kind::MatMul if right.distinct_shape().iter().rev().skip(2).all(|&size| size == 1) => {
                matrix(layout)?
            }
            Kind::Conv { window: [deep, high, wide], .. }
                if deep == WindowAxis::new(1) && layout.shape[1] == 1 =>
            {
                let is_point = [high, wide] == [WindowAxis::new(1); 2];
                let mut image = layout.clone();
                image.shape.remove(1);
                image.strides.remove(1);
                let whole = ([output[2], output[3]], image, [high, wide]);
                matrix(layout).filter(|_| is_point).unwrap_or(whole)
            }
            _ => return None,
        };
        let (wide, strides) = (window[1], &layout.strides);
        let is_adjacent = strides[3] == 1 || channels == 1;
        let slices = |elements: usize| (elements * factors.size()).div_ceil(Tiling::SLICE);
        let folds = (wide.dilation == 1 && layout.shape[2] > 1 && x.dtype.size() != 2)
            && (strides[2] == 1 || is_adjacent && strides[2] == channels as isize)
            && wide.size * channels <= Tiling::MOST_FOLDED
            && slices(wide.size * channels) < wide.size * slices(channels);
        let x = x.with(layout);
        (folds || is_adjacent).then_some(Self {
            factors,
            half: half_of(task),
            x,
            groups,
            group_stride,
            window,
            outputs,
            columns,
            folds,
            finishing,
        })
    }

    /// The elements in a pixel of the copy.
    pub fn channels(&self) -> usize {
        self.x.layout.shape[3] * if self.folds { self.window[1].size } else { 1 }
    }

    pub fn slices(&self) -> usize {
        (self.channels() * self.factors.size()).div_ceil(Tiling::SLICE)
    }

    /// Whether a folded pixel has the taps of each channel in turn.
    pub fn is_planar(&self) -> bool {
        self.folds && self.x.layout.strides[2] == 1
    }

    /// The taps down and across that the copy leaves apart.
    pub fn tap_counts(&self) -> [usize; 2] {
        [self.window[0].size, if self.folds { 1 } else { self.window[1].size }]
    }

    pub fn steps(&self) -> usize {
        self.slices() * self.tap_counts()[0] * self.tap_counts()[1]
    }

    pub fn panel_bytes(&self) -> usize {
        let head = if self.factors == Factors::Codes { TiledCodes::HEAD } else { 0 };
        head + self.steps() * self.factors.terms() * Tiling::STEP
    }

    /// The pixels of a phase from a window's first tap to its last, along an axis.
    fn reach(&self, axis: usize) -> usize {
        (self.tap_counts()[axis] - 1) * self.window[axis].dilation / self.window[axis].stride
    }

    pub fn pitch(&self) -> usize {
        let (wide, width) = (self.window[1], self.outputs[1]);
        match wide.stride {
            // The padding after a line can be that before the next.
            1 if !self.folds => width.max(self.x.layout.shape[2] + wide.before.max(wide.after)),
            _ => width + self.reach(1),
        }
    }

    /// The rows of the product for one image.
    pub fn rows(&self) -> usize {
        (self.outputs[0] - 1) * self.pitch() + self.outputs[1]
    }

    pub fn halo(&self) -> usize {
        self.reach(0) * self.pitch() + self.reach(1)
    }

    /// Each tap's phase, and its distance there from the window's corner.
    fn places(&self) -> impl Iterator<Item = (Phase, usize)> {
        let ([high, wide], [down, across]) = (self.window, self.tap_counts());
        (0..down * across).map(move |tap| {
            let [down, across] = [tap / across * high.dilation, tap % across * wide.dilation];
            let phase = Phase { down: down % high.stride, across: across % wide.stride };
            (phase, down / high.stride * self.pitch() + across / wide.stride)
        })
    }

    pub fn phases(&self) -> Vec<Phase> {
        let mut phases = Vec::from_iter(self.places().map(|(phase, _)| phase));
        phases.sort_by_key(|phase| (phase.down, phase.across));
        phases.dedup();
        phases
    }

    /// [`Tiling::taps`], where each phase has so many pixels.
    pub fn taps(&self, pixels: usize) -> Vec<usize> {
        let phases = self.phases();
        let index = |phase| phases.iter().position(|&it| it == phase).expect("they are all there");
        self.places().map(|(phase, distance)| index(phase) * pixels + distance).collect()
    }

    pub fn is_matrix(&self) -> bool {
        self.window == [WindowAxis::new(1); 2] && self.x.layout.shape[..2] == [1, 1]
    }

    /// Whether the unit can read the input where it lies.
    pub fn is_ready(&self) -> bool {
        let bytes = self.x.layout.shape[3] * self.x.dtype.size();
        self.is_matrix()
            && self.x.dtype.size() == self.factors.size()
            && bytes.is_multiple_of(Tiling::SLICE)
    }

    /// Such as `tiles bf16 from f32 1x56x56x64 k3x3 s1x1 to 56x56 by 57 o64 g1`.
    pub fn id(&self) -> String {
        let factors = [DType::I8, self.half, DType::F32][self.factors as usize];
        let [sizes, strides] = [self.window.map(|axis| axis.size), self.window.map(|it| it.stride)];
        let [x, sizes, strides, outputs] =
            [&self.x.layout.shape[..], &sizes, &strides, &self.outputs].map(dimensions);
        let (from, pitch, Self { columns, groups, .. }) = (self.x.dtype, self.pitch(), self);
        format!(
            "tiles {factors} from {from} {x} k{sizes} s{strides} to {outputs} by {pitch} o{columns} g{groups}"
        )
    }
}
