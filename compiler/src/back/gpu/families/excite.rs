//! Squeeze-and-excitation: the kernels of `excite.hip`.

use hardwire_kernels::hip::kernel;

use super::{crossed, float, moves, powers_to};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::instance::{Instance, Kernel, WIDEST, dividing};
use crate::back::gpu::machine::Machine;
use crate::back::gpu::output::Output;
use crate::ir::{DType, Tensor};
use crate::schedule::{Operand, Task};
use crate::{Config, Result};

const THREADS: usize = 256;
/// The most runs of channels that a workgroup has.
const MOST_LANES: usize = 8;
/// What a thread holds of the weights, which are one run for each of its hidden units.
pub(in crate::back::gpu) const MOST_HIDDEN: usize = 16 * THREADS / MOST_LANES;
/// The bytes that a multiprocessor reads in the time that a workgroup takes to start and to merge.
const START_BYTES: usize = 8 << 10;

/// The pixels and the channels of one workgroup.
#[derive(Clone, Copy)]
struct Slab {
    vector: usize,
    lanes: usize,
    turns: usize,
}

impl Slab {
    /// Those for images of `[length, channels]` whose threads take at most this many turns.
    fn all([length, channels]: [usize; 2], element: usize, most: usize) -> Vec<Self> {
        let (vector, mut all) = (dividing(channels, WIDEST.min(16 / element)), Vec::new());
        for lanes in powers_to(MOST_LANES.min((channels / vector).next_power_of_two())).take(2) {
            let needed = length.div_ceil(THREADS / lanes);
            let even = |turns: usize| needed.div_ceil(needed.div_ceil(turns));
            let turns = powers_to(needed.next_power_of_two().min(most)).map(even);
            all.extend(turns.map(|turns| Self { vector, lanes, turns }));
        }
        all
    }

    /// The workgroups of one image.
    fn count(self, [length, channels]: [usize; 2]) -> usize {
        length.div_ceil(self.turns * THREADS / self.lanes)
            * channels.div_ceil(self.lanes * self.vector)
    }

    /// What the busiest multiprocessor reads, if each workgroup has `shared` bytes besides its pixels.
    fn bytes(self, shape: [usize; 3], element: usize, shared: usize, machine: &Machine) -> usize {
        let blocks = shape[0] * self.count([shape[1], shape[2]]);
        let own = self.turns * THREADS * self.vector * element;
        blocks.div_ceil(machine.processors) * (START_BYTES + shared + own)
    }

    fn add_to(self, instance: &mut Instance<'_>, length: usize, weights: &Tensor) {
        let (hidden, channels) = (weights.shape()[0], weights.shape()[1]);
        instance.sizes(&[("LENGTH", length), ("CHANNELS", channels), ("HIDDEN", hidden)]);
        instance.settings(&[("VECTOR", self.vector), ("LANES", self.lanes), ("TURNS", self.turns)]);
        instance.matrix("weights", &Operand::Constant(weights.clone()));
    }
}

/// Makes a reduction over pixels apply the first layer too. It leaves parts of that layer's sums.
#[derive(Clone)]
pub(in crate::back::gpu) struct Squeeze {
    /// `[hidden, channels]`.
    pub weights: Tensor,
    /// The factor of each pixel.
    share: f32,
    slab: Slab,
}

impl Squeeze {
    pub fn new(x: &Operand, share: f32, weights: Tensor, machine: &Machine) -> Self {
        let (shape, element) = (images_of(x.shape()), x.dtype().size());
        let cost = |slab: &Slab| {
            // Every workgroup of the next kernel reads all the parts of its image.
            let parts = slab.count([shape[1], shape[2]]) * weights.shape()[0] * DType::F32.size();
            let rounds = (shape[0] * slab.count([shape[1], shape[2]])).div_ceil(machine.processors);
            slab.bytes(shape, element, 0, machine) + rounds * parts
        };
        let slabs = Slab::all([shape[1], shape[2]], element, usize::MAX);
        let slab = slabs.into_iter().min_by_key(cost).expect("there is a slab of one turn");
        Self { weights, share, slab }
    }

    /// The parts of each sum.
    pub fn parts(&self, x: &Operand) -> usize {
        self.slab.count([x.shape()[1], x.shape()[2]])
    }

    pub(super) fn instantiate(&self, instance: &mut Instance<'_>) -> Result<Kernel> {
        let (task, x) = (instance.task, &instance.task.inputs[0]);
        let [images, length, channels] = images_of(x.shape());
        let choice = moves::only(instance, "squeeze", [images, length, channels])?;
        instance.constants("f32", &[("SHARE", float(self.share))]);
        self.slab.add_to(instance, length, &self.weights);
        instance.matrix("x", x);
        instance.matrix("parts", &task.output.clone().into());
        Ok(Kernel::new(kernel::squeeze, choice, images * self.parts(x) * THREADS, THREADS))
    }
}

/// Makes a map of `[images, pixels, channels]` compute gates from the parts that are its input. Its
/// program, if it has one, takes them as a product's epilogue takes sums.
#[derive(Clone)]
pub(in crate::back::gpu) struct Excitation {
    /// The two layers, whose epilogues it applies.
    pub layers: [Task; 2],
    /// The second one's, as `[hidden, channels]`.
    pub weights: Tensor,
}

impl Excitation {
    pub(super) fn instantiate(&self, instance: &mut Instance<'_>) -> Result<Kernel> {
        /// A thread holds the operands of all its pixels while it computes the gates.
        const MOST_TURNS: usize = 8;
        let (task, parts, finish) =
            (instance.task, &instance.task.inputs[0], Finish::of(instance.task));
        let (shape, hidden) = (images_of(&task.output.layout.shape), self.weights.shape()[0]);
        let element = finish.written_bytes.max(self.weights.dtype().size());
        let candidate = |slab: Slab| {
            let shared = hidden * (4 * parts.shape()[1] + slab.lanes * slab.vector * element / 2);
            let bytes = slab.bytes(shape, finish.read_bytes + element, shared, instance.machine);
            let config = Config::default().with("lanes", slab.lanes).with("pixels", slab.turns);
            (bytes as f64, config, slab)
        };
        let slabs = Slab::all([shape[1], shape[2]], element, MOST_TURNS);
        let sizes = crossed([parts.shape()[1], hidden].into_iter().chain(shape));
        let id = format!("excite {} {sizes}{}", self.weights.dtype(), finish.id);
        let (choice, slab) = instance.choose(id, slabs.into_iter().map(candidate).collect())?;
        instance.sizes(&[("PARTS", parts.shape()[1])]);
        slab.add_to(instance, shape[1], &self.weights);
        instance.matrix("parts", parts);
        for (layer, name) in self.layers.iter().zip(["Hidden", "Gates"]) {
            Output::of(layer, instance).add_program(instance, layer, name);
            instance.member(format_args!("{};", name.to_lowercase()));
        }
        Output::new(instance).add_to(instance);
        let blocks = shape[0] * slab.count([shape[1], shape[2]]);
        Ok(Kernel::new(kernel::excite, choice, blocks * THREADS, THREADS))
    }
}

fn images_of(shape: &[usize]) -> [usize; 3] {
    shape.try_into().expect("it is images, pixels and channels")
}
