//! The result of a compilation.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use hardwire_program::{Image, Program, Shared, Step};

use crate::back::draft::Code;
use crate::back::gpu;
use crate::back::micro::{self, MachineCode};
use crate::back::weights::Index;
use crate::schedule::records::Plan;
use crate::{Error, Result, Target};

/// A model, compiled for one or more sets of input sizes.
///
/// Its fields describe a verified program, and changing them changes nothing that runs.
#[derive(Debug)]
pub struct Compiled {
    /// The hardware that it runs on.
    pub target: Target,
    /// The packed weights, which all plans share.
    pub weights: Bytes,
    /// One plan for each graph. They share one arena, since their states lie alike.
    pub plans: Vec<Plan>,
    /// What the user should know, although the model is correct.
    pub warnings: Vec<String>,
    pub(crate) program: Shared,
    pub(crate) code: Code,
    pub(crate) index: Index,
    /// A saved plan has no sources, but the bundles of its GPU kernels and of the support kernels.
    #[cfg_attr(not(feature = "run"), expect(dead_code, reason = "only the loader reads plans"))]
    pub(crate) bundles: Option<[Bytes; 2]>,
    /// If it has machine code: the same model on the portable kernels, which gives the same bits.
    pub(crate) twin: Option<Box<Self>>,
}

impl Compiled {
    /// What runs.
    #[doc(hidden)]
    pub fn program(&self) -> Program<'_> {
        self.program.get()
    }

    /// The whole HIP source of each distinct GPU kernel.
    #[doc(hidden)]
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.code.sources.values().map(String::as_str)
    }

    /// The name of the file that [`Self::build_objects`] writes.
    #[doc(hidden)]
    pub fn objects_name(&self) -> String {
        gpu::objects_name(self.target.name(), &self.code.sources)
    }

    /// Compiles the GPU kernels into a file in `folder`, where it also keeps a cache.
    #[doc(hidden)]
    pub fn build_objects(&self, folder: &Path) -> Result<PathBuf> {
        let gpu = self.target.gpu().ok_or_else(|| Error::new("the model is not for a GPU"))?;
        gpu::build_objects(gpu, &self.code.sources, folder)
    }

    /// The size that inputs of these shapes give each open dimension of an entry. One that they
    /// lack is least.
    #[doc(hidden)]
    pub fn sizes_of(&self, entry: usize, shapes: &[&[usize]]) -> Vec<usize> {
        let program = self.program();
        let first = &program.schedules()[program.entry(entry).schedules[0]];
        let mut sizes = program.list(first.sizes).to_vec();
        for (port, shape) in program.list(first.inputs.ports).iter().zip(shapes).rev() {
            for stairs in program.list(port.staircases).iter().filter(|it| it.axis < shape.len()) {
                sizes[stairs.dimension] = shape[stairs.axis];
            }
        }
        sizes
    }

    /// The index of the plan that runs an entry on inputs of these shapes, if any does.
    #[doc(hidden)]
    pub fn plan_for(&self, entry: usize, shapes: &[&[usize]]) -> usize {
        let (program, sizes) = (self.program(), self.sizes_of(entry, shapes));
        let holds = |own: &[usize]| own.iter().zip(&sizes).all(|(own, size)| own >= size);
        let own = program.entry(entry).schedules();
        own.clone()
            .find(|&at| holds(program.list(program.schedules()[at].sizes)))
            .unwrap_or(own.start)
    }

    /// The size of an arena that serves every plan.
    pub fn arena_bytes(&self) -> usize {
        self.program().contents().arena_bytes
    }

    /// What `max_flash` counts: the weights, the schedule and any machine code.
    pub fn flash_bytes(&self) -> usize {
        let Image { words, text, weights } = self.program().image();
        let word = if matches!(self.target, Target::Cpu(isa) if isa.is_small) { 4 } else { 8 };
        weights.len() - self.index.foreign_bytes()
            + text.len()
            + words.len() * word
            + self.machine_code().map_or(0, |it| it.bytes().len())
    }

    /// The most stack that a run takes, on a microcontroller.
    pub fn stack_bytes(&self) -> Option<usize> {
        let kernels = self.program().list(self.program().contents().kernels);
        self.target
            .core()
            .map(|_| micro::stack_bound(self.machine_code(), self.is_direct(), kernels))
    }

    /// How much of `fast_ram` it uses.
    pub fn fast_ram_bytes(&self) -> usize {
        self.machine_code().map_or(0, |code| code.fast_bytes)
    }

    /// Whether every step is machine code.
    pub(crate) fn is_direct(&self) -> bool {
        let program = self.program();
        let is_native = |step: &Step| matches!(*step, Step::Custom { call } if self.code.custom_calls[call].native.is_some());
        let mut steps = program.schedules().iter().flat_map(|it| program.list(it.steps));
        self.machine_code().is_some() && steps.all(is_native)
    }

    pub(crate) fn machine_code(&self) -> Option<&MachineCode> {
        self.code.machine.as_ref().filter(|code| !code.is_empty())
    }

    /// What runs where its machine code cannot: on a host, and from a saved plan.
    #[doc(hidden)]
    pub fn portable(&self) -> &Self {
        self.twin.as_deref().unwrap_or(self)
    }
}
