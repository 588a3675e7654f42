//! The result of a compilation.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use hardwire_program::{Program, Shared};

use crate::back::draft::Code;
use crate::back::gpu;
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
    /// A saved plan has no sources, but the bundles of its GPU kernels and of the support kernels.
    #[cfg_attr(not(feature = "run"), expect(dead_code, reason = "only the loader reads plans"))]
    pub(crate) bundles: Option<[Bytes; 2]>,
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
}
