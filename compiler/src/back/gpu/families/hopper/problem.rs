//! The products that `hopper_product.hip` can take, and where their rows come from.

use hardwire_program::{Sweep, Tiles};

use super::prologue::Prologue;
use super::{ROW_BYTES, STEP_BYTES};
use crate::back::gpu::families::product::right_factor;
use crate::back::gpu::fit::{Fitting, has_aligned_rows};
use crate::ir::{DType, Tensor, WindowAxis};
use crate::schedule::{Kind, Task, View};

/// Whether this is a plain product or a flat convolution, with constant weights that the matrix
/// cores take. Its rows may need a copy first.
pub(in crate::back::gpu) fn could_take(task: &Task) -> bool {
    let shape = task.inputs.first().map_or(&[][..], |left| left.shape());
    let regular = match &task.kind {
        Kind::Conv { window: [deep, ..], groups } => {
            *groups == 1 && shape[1] == 1 && *deep == WindowAxis::new(1)
        }
        Kind::MatMul => shape.len() == 2,
        _ => false,
    };
    let Some(weights) = task.inputs.get(1).and_then(|right| right.as_constant()) else {
        return false;
    };
    let takes = match (task.zeros, task.dtype, weights.dtype()) {
        (None, DType::F16 | DType::BF16, _) => true,
        // Packed weights are unpacked to the layouts of 16 bits, or else to plain rows.
        (None, DType::F32, _) => !weights.is_packed(),
        (Some([_, 0]), DType::I8 | DType::U8, DType::I8 | DType::U8) => true,
        (Some(_), DType::F8E4M3FN | DType::F8E5M2, other) => other == task.dtype,
        _ => false,
    };
    regular && takes
}

/// A product that the kernel can run, or the sum of two.
pub(in crate::back::gpu) struct Problem {
    pub m: usize,
    pub n: usize,
    pub sources: Vec<Source>,
    /// Whether its weights must lie as those of a product of few rows do.
    pub shares: bool,
    /// The products that make up each one, or 0 if the left factor stays in shared memory.
    pub terms: usize,
    pub prologue: Option<Prologue>,
}

/// The factors of one product.
pub(in crate::back::gpu) struct Source {
    /// A matrix, or else an image `[n, 1, h, w, c]` whose windows are the rows.
    pub rows: View,
    pub window: Option<[WindowAxis; 3]>,
    /// `[n, taps.., channels]`.
    pub weights: Tensor,
    pub dtypes: [DType; 2],
}

impl Problem {
    pub fn of(task: &Task, fitting: &Fitting) -> Option<Self> {
        let tasks = [task].into_iter().chain(&fitting.joined);
        // A product of few rows keeps its `f32` weights whole.
        let is_whole = task.dtype == DType::F32 && task.kind == Kind::MatMul && fitting.shares;
        let sources = tasks.map(Source::of).collect::<Option<_>>();
        let sources = sources.filter(|_| !fitting.stem && !is_whole)?;
        let prologue = fitting.prologue.as_ref().map(Prologue::of);
        let terms = match task.dtype {
            DType::F32 if task.config.takes_tf32 => 1,
            DType::F32 => 3,
            _ => prologue.is_some().into(),
        };
        let n = *task.output.layout.shape.last()?;
        let m = task.output.layout.elements() / n;
        Some(Self { m, n, sources, shares: fitting.shares, terms, prologue })
    }

    /// The parts that each weight is stored in.
    pub fn planes(&self) -> usize {
        if self.terms == 3 { 2 } else { 1 }
    }

    /// The bytes of a row that one turn fetches: fewer than it has room for if the channels are few.
    pub fn row_bytes(&self) -> usize {
        self.sources.iter().map(Source::bytes).max().unwrap_or(0).min(ROW_BYTES)
    }

    /// The instructions that multiply those.
    pub fn steps(&self) -> usize {
        self.row_bytes().div_ceil(STEP_BYTES)
    }

    /// The horizontal taps, if one fetch of a line can serve them all.
    pub fn shifts(&self) -> Option<usize> {
        /// Each has its own weights in a stage.
        const MOST: usize = 7;
        let [Source { window: Some([.., wide]), .. }] = &self.sources[..] else { return None };
        (wide.stride == 1 && (2..=MOST).contains(&wide.size)).then_some(wide.size)
    }
}

impl Source {
    fn of(task: &Task) -> Option<Self> {
        /// The limits of the copy engine's fields.
        fn sweeps(axis: &WindowAxis) -> bool {
            axis.stride <= 8 && axis.before.max(axis.after).max(axis.reach()) < 120
        }
        let left = task.inputs.first().filter(|_| could_take(task))?;
        let ready = has_aligned_rows(left, task.dtype) && task.zeros.is_none_or(|z| z == [0, 0]);
        let (view, channels) = (left.as_view().filter(|_| ready)?, *left.shape().last()?);
        // Rows are fetched in pairs of bytes, and a stray one might be a NaN.
        if task.dtype.is_float() && channels * task.dtype.size() % 2 == 1 {
            return None;
        }
        let weights = right_factor(task).as_constant()?.clone();
        let dtypes = [task.dtype, if task.zeros.is_some() { weights.dtype() } else { task.dtype }];
        let matrix = view.layout.reshaped(&[view.layout.elements() / channels, channels]);
        match (&task.kind, matrix) {
            (&Kind::Conv { window, .. }, matrix)
                if window != [WindowAxis::new(1); 3] || matrix.is_none() =>
            {
                let source = Self { rows: view.clone(), window: Some(window), weights, dtypes };
                window.iter().all(sweeps).then_some(source)
            }
            (_, matrix) => Some(Self { rows: view.with(matrix?), window: None, weights, dtypes }),
        }
    }

    /// The bytes of one pixel, or of one row of a matrix.
    pub fn bytes(&self) -> usize {
        self.rows.layout.shape.last().map_or(0, |channels| channels * self.rows.dtype.size())
    }

    pub fn tap_turns(&self) -> usize {
        self.bytes().div_ceil(ROW_BYTES)
    }

    /// The rows of 128 bytes that each column's weights take.
    pub fn blocks(&self) -> usize {
        self.window.iter().flatten().map(|axis| axis.size).product::<usize>() * self.tap_turns()
    }

    /// The rows that the kernel counts for each line of outputs.
    ///
    /// With shifts, they are the line's pixels and its padding. The padding that starts the next
    /// line also ends this one.
    pub fn pitch(&self, shifts: usize) -> usize {
        let Some([.., wide]) = self.window else { return 1 };
        let width = self.rows.layout.shape[3];
        let outputs = wide.outputs(width).expect("the graph checked its windows");
        if shifts == 1 { outputs } else { outputs.max(width + wide.before.max(wide.after)) }
    }

    pub fn tiles(&self, offset: usize, rows: usize, pitch: usize) -> Tiles {
        let Some([_, high, wide]) = self.window else { return tiles(&self.rows, offset, rows) };
        let mut image = self.rows.clone();
        image.layout.shape.remove(1);
        image.layout.strides.remove(1);
        let last_start = ((pitch - 1) * wide.stride) as isize - wide.before as isize;
        let sweep = Sweep {
            start: [wide, high].map(|axis| -(axis.before as isize)),
            end: [
                last_start + 1 - image.layout.shape[2] as isize,
                high.after as isize + 1 - high.reach() as isize,
            ],
            stride: [wide, high].map(|axis| axis.stride),
        };
        Tiles { sweep, ..tiles(&image, offset, rows) }
    }
}

/// Describes up to four dimensions to the copy engine, which fetches `rows` of the last but one.
pub(super) fn tiles(view: &View, offset: usize, rows: usize) -> Tiles {
    let (mut sizes, mut strides, element) = ([1; 4], [16; 3], view.dtype.size());
    for (at, (size, stride)) in view.layout.axes().rev().enumerate() {
        sizes[at] = if at == 0 { (size * element).div_ceil(2) } else { size };
        if at > 0 && size > 1 {
            strides[at - 1] = stride as usize * element;
        }
    }
    Tiles { offset, sizes, strides, rows, sweep: Sweep::default() }
}
