//! The convolutions that `mma_patch.hip` can take, and their weights as it holds them.

use super::super::problem::{multiplies, piece, tap_bytes};
use super::super::{CHUNK, STEP, in_chunks, right_type, terms};
use super::Tiling;
use crate::back::gpu::fit::Fitting;
use crate::back::gpu::instance::dividing;
use crate::back::gpu::machine::Machine;
use crate::ir::{DType, Layout, Tensor, TensorType, WindowAxis};
use crate::schedule::{Kind, Task, View};

/// A convolution that the kernel can run, or the sum of two.
pub(in crate::back::gpu) struct Problem {
    pub(super) sources: Vec<Source>,
    /// The images, lines and pixels of the output.
    pub(super) outputs: [usize; 3],
    /// A pair counts as one.
    pub(super) groups: usize,
    /// Those of a group.
    pub(super) filters: usize,
    /// Whether two groups share each chunk.
    pub(super) is_paired: bool,
    pub(super) terms: usize,
}

pub(super) struct Source {
    pub image: View,
    pub window: [WindowAxis; 3],
    weights: Tensor,
    /// Those of a group, and the chunks that they take.
    pub channels: usize,
    pub chunks: usize,
    /// The neighbouring pixels that share a chunk.
    pub fold: usize,
    /// The bytes that one instruction copies, or 0 if the elements come one by one.
    pub piece: usize,
}

/// Whether this has groups or an image of few channels, and the kernel takes it as it lies.
pub(in crate::back::gpu) fn is_at_home(task: &Task, machine: &Machine) -> bool {
    /// Past these, several workgroups would each gather the same pixels, and unfolding them pays.
    const MOST_STEPS: usize = 40;
    const MOST_PRODUCTS: usize = 400;
    let is_small = |it: &Problem| it.steps(1) <= MOST_STEPS.min(MOST_PRODUCTS / it.blocks());
    let is_narrow =
        |it: &Problem| it.groups > 1 || it.is_paired || it.sources[0].chunks == 1 && is_small(it);
    let problem = Problem::of(task, &Fitting::default(), machine).filter(is_narrow);
    problem.is_some_and(|problem| !Tiling::all(&problem, machine).is_empty())
}

impl Problem {
    pub fn of(task: &Task, fitting: &Fitting, machine: &Machine) -> Option<Self> {
        let (&Kind::Conv { groups, .. }, &[images, _, lines, pixels, filters]) =
            (&task.kind, &task.output.layout.shape[..])
        else {
            return None;
        };
        let is_paired = groups.is_multiple_of(2) && 2 * tap_bytes(task) == CHUNK;
        let groups = if is_paired { groups / 2 } else { groups };
        let sources = [task].into_iter().chain(&fitting.joined).map(|it| Source::of(it, groups));
        let sources: Vec<Source> = sources.collect::<Option<_>>()?;
        let is_plain =
            fitting.norm.is_none() && fitting.measures.is_none() && fitting.prologue.is_none();
        let gains = groups > 1 || is_paired || sources.iter().any(|it| it.taps() * it.fold > 1);
        let (outputs, filters, terms) = ([images, lines, pixels], filters / groups, terms(task));
        let problem = Self { sources, outputs, groups, filters, is_paired, terms };
        (is_plain && gains && multiplies(task, machine)).then_some(problem)
    }

    /// The end of an id, which says how the image lies unless that is as usual.
    pub fn id(&self) -> String {
        match self.sources[0].piece {
            CHUNK => String::new(),
            piece => format!(" in pieces of {piece}"),
        }
    }

    /// The blocks of 8 of a group's filters.
    pub(super) fn blocks(&self) -> usize {
        self.filters.div_ceil(8)
    }

    /// The instructions that multiply one block by one slice of 16 windows.
    pub(super) fn steps(&self, slices: usize) -> usize {
        self.sources.iter().map(|source| source.steps(slices)).sum()
    }

    /// A source's weights as `[group][block][slice][pair of steps][lane][4 words]`.
    pub(super) fn fragments(&self, source: &Source, task: &Task, slices: usize) -> Vec<u8> {
        let (dtype, all, taps) = (right_type(task), self.groups * self.filters, source.taps());
        let (row_bytes, pairs) = (taps * source.chunks * CHUNK, source.steps(slices).div_ceil(2));
        let weights = match (self.is_paired, source.fold) {
            (true, _) => self.in_pairs(source, dtype),
            (_, 1) => source.weights.clone(),
            _ => source.folded(dtype),
        };
        let mut rows = vec![0; all * row_bytes];
        in_chunks(&weights, dtype, all, row_bytes, &mut rows);
        let share = source.chunks / slices;
        // Where each word of a row goes, after the place of the row's first.
        let place = |word: usize| {
            let (tap, chunk) = (word / 4 / source.chunks, word / 4 % source.chunks);
            let own = tap * share + chunk % share;
            (chunk / share * pairs + own / 4) * 128 + word % 4 * 4 + own % 4
        };
        let places = Vec::from_iter((0..row_bytes / 4).map(place));
        let mut packed = vec![[0; 4]; self.groups * self.blocks() * slices * pairs * 128];
        for (at, row) in rows.chunks(row_bytes).enumerate() {
            let filter = at / self.filters * self.blocks() * 8 + at % self.filters;
            let to = &mut packed[filter / 8 * slices * pairs * 128 + filter % 8 * 16..];
            let (words, places, mut word) = (row.as_chunks().0, &places[..], 0);
            // An iterator would be many times slower in an unoptimised macro.
            while word < places.len() {
                to[places[word]] = words[word];
                word += 1;
            }
        }
        packed.into_flattened()
    }

    /// The weights of groups that are twice as wide, with zeros between the two in each.
    fn in_pairs(&self, source: &Source, dtype: DType) -> Tensor {
        let (half, taps) = (self.filters / 2, source.taps());
        let shape = [self.groups, 2, half, taps, source.channels / 2];
        let ty = TensorType::new(dtype, [self.groups * self.filters, taps, source.channels]);
        let mut places = Layout::dense(&[self.groups, 2, half, taps, source.channels]);
        places.strides[1] += shape[4] as isize;
        places.shape = shape.to_vec();
        moved(&source.weights.reshaped(&shape), ty, &places)
    }
}

impl Source {
    fn of(task: &Task, groups: usize) -> Option<Self> {
        let Kind::Conv { window, .. } = task.kind else { return None };
        let (image, weights) =
            (task.inputs[0].as_view()?.clone(), task.inputs[1].as_constant()?.clone());
        let channels = image.layout.shape[4] / groups;
        let bytes = channels * task.dtype.size();
        let piece = piece(&image, task.dtype)
            .map(|most| dividing(if groups > 1 { bytes } else { 0 }, most));
        let [.., wide] = window;
        let folds = |&fold: &usize| {
            wide.stride.is_multiple_of(fold) && fold <= wide.size && wide.dilation == 1
        };
        let fold = (2..=CHUNK / bytes).rfind(folds).filter(|_| groups == 1).unwrap_or(1);
        let (chunks, piece) =
            (bytes.div_ceil(CHUNK), piece.filter(|&it| it >= 4 && fold == 1).unwrap_or(0));
        let is_flat = image.layout.shape[1] == 1 && window[0] == WindowAxis::new(1);
        is_flat.then_some(Self { image, window, weights, channels, chunks, fold, piece })
    }

    fn taps(&self) -> usize {
        self.window[1].size * self.window[2].size.div_ceil(self.fold)
    }

    /// The weights with each fold of taps as one, and zeros for those that the last lacks.
    fn folded(&self, dtype: DType) -> Tensor {
        let mut shape = self.weights.shape().to_vec();
        let taps = shape[3];
        shape[3] = taps.next_multiple_of(self.fold);
        let places = Layout::dense(&shape).narrowed(3, 0..taps);
        (shape[3], shape[4]) = (shape[3] / self.fold, shape[4] * self.fold);
        moved(&self.weights, TensorType::new(dtype, shape), &places)
    }

    fn steps(&self, slices: usize) -> usize {
        (self.taps() * self.chunks / slices).div_ceil(STEP / CHUNK)
    }

    /// The pixels, or folds of them, under this many lines and pixels of outputs.
    pub fn patch(&self, outputs: [usize; 2]) -> usize {
        let reach = |(outputs, axis): (usize, &WindowAxis)| match axis.size {
            1 => outputs,
            _ => (outputs - 1) * axis.stride + axis.reach(),
        };
        let [high, wide] = [0, 1].map(|at| reach((outputs[at], &self.window[at + 1])));
        high * wide.div_ceil(self.fold)
    }
}

/// A tensor of zeros, with `weights` in these places.
fn moved(weights: &Tensor, ty: TensorType, places: &Layout) -> Tensor {
    let mut bytes = vec![0; ty.bytes()];
    weights.copy_into(ty.dtype, &mut bytes, places);
    Tensor::from_bytes(ty, bytes).expect("the bytes were made for this type")
}
