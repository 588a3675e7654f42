//! A saved plan that has passed every check.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use hardwire_kernels::DType;
use hardwire_kernels::cpu::{KERNELS, Kernel};
use hardwire_kernels::hip::objects;
use hardwire_kernels::targets::Gpu;
use hardwire_program::{Block, Program, Step};

use crate::document::Document;
use crate::error::{Result, ensure, error};
use crate::link::link;
use crate::memory::{self, Memory};

/// A verified model with its weights. Clones, and all its instances, share one copy.
#[derive(Clone)]
pub struct Plan(Arc<Contents>);

struct Contents {
    document: Document,
    /// Those that the program around it links.
    kernels: &'static [Kernel],
    entries: Vec<Entry>,
}

/// One function of a model. All of a plan's entries share its weights, its states and its arena.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// What [`crate::Instance::select`] takes. A model that names none has one, `forward`.
    pub name: String,
    /// Its inputs, in order, at the least of its sizes.
    pub inputs: Vec<Port>,
    /// Its outputs likewise, and then the lengths of the stacked ones.
    pub outputs: Vec<Port>,
    /// The name of each dimension that can change from run to run, in the order that `resize` takes.
    pub dimensions: Vec<String>,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The name in the model.
    pub name: String,
    /// The type of each element.
    pub dtype: DType,
    /// The size of each dimension, outermost first. Elements are dense, in row-major order.
    pub shape: Vec<usize>,
    /// If this `i64` is a size that the data decides, the index of the output that has it.
    pub length_of: Option<usize>,
    /// The axis of that output which it measures.
    pub length_axis: usize,
}

impl Port {
    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.dtype.size() * self.shape.iter().product::<usize>()
    }
}

impl Plan {
    /// Reads and verifies a file, binary or JSON. A binary one then runs where it was read to.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file(path.as_ref(), |mut file| {
            let length = file.metadata()?.len().try_into().unwrap_or(usize::MAX);
            let mut bytes = match Memory::zeroed(length) {
                Ok(bytes) => bytes,
                Err(error) => return Ok(Err(error)),
            };
            file.read_exact(bytes.as_mut())?;
            // A pipe has no length.
            let mut rest = Vec::new();
            Ok(Ok(match file.read_to_end(&mut rest)? {
                0 => Bytes::from_owner(bytes),
                _ => [bytes.as_ref(), &rest].concat().into(),
            }))
        })
    }

    /// Maps and verifies a file. Processes that map one binary plan share its weights.
    ///
    /// # Safety
    /// Nothing writes to the file while the plan lives. Replace it by renaming another over it.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the file does not change.
        let map = |file: File| unsafe { memmap2::Mmap::map(&file) };
        Self::from_file(path.as_ref(), |file| Ok(Ok(Bytes::from_owner(map(file)?))))
    }

    fn from_file(
        path: &Path,
        read: impl Fn(File) -> std::io::Result<Result<Bytes>>,
    ) -> Result<Self> {
        let bytes = File::open(path).and_then(read);
        let bytes = bytes.map_err(|error| error!(Io, "cannot read {}: {error}", path.display()))?;
        bytes
            .and_then(|bytes| Self::read(&bytes, &KERNELS))
            .map_err(|error| error.at(path.display()))
    }

    /// Verifies the contents of a file, binary or JSON, and keeps a copy.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(&memory::copy(bytes)?, &KERNELS)
    }

    #[doc(hidden)]
    pub fn read(file: &Bytes, kernels: &'static [Kernel]) -> Result<Self> {
        Self::new(Document::read(file, kernels)?, kernels)
    }

    #[doc(hidden)]
    pub fn new(document: Document, kernels: &'static [Kernel]) -> Result<Self> {
        let program = document.program.get();
        let keys: std::collections::BTreeSet<u64> =
            objects(&document.code[0]).map(|it| it.0).collect();
        for step in program.schedules().iter().flat_map(|it| program.list(it.steps)) {
            if let Step::Launch { launch } = *step {
                let has_code = keys.contains(&(program.one(launch).kernel.get() as u64));
                ensure!(has_code, Damaged, "the code of a GPU kernel is missing");
            }
        }
        ensure!(program.contents().custom_calls == 0, Damaged, "the plan calls a custom operator");
        let describe = |(name, entry): (&str, hardwire_program::Entry)| {
            let first = &program.schedules()[entry.schedules[0]];
            let [inputs, outputs] = [&first.inputs, &first.outputs].map(|it| ports(program, it));
            let dimensions =
                program.dimensions(entry).iter().map(|it| program.text(it.name).into());
            Entry { name: name.into(), inputs, outputs, dimensions: dimensions.collect() }
        };
        let entries = program.entry_names().zip(program.entries()).map(describe).collect();
        Ok(Self(Arc::new(Contents { document, kernels, entries })))
    }

    /// The instruction set or the GPU that it runs on, such as `avx2` or `gfx942`.
    pub fn target(&self) -> &str {
        self.program().target()
    }

    /// Its entry points. There is at least one.
    pub fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    /// The entry with this name.
    pub fn entry(&self, name: &str) -> Result<&Entry> {
        Ok(&self.0.entries[crate::selection::find(self.program(), name)?])
    }

    /// The [`Entry::inputs`] of its first entry.
    pub fn inputs(&self) -> &[Port] {
        &self.0.entries[0].inputs
    }

    /// The [`Entry::outputs`] of its first entry.
    pub fn outputs(&self) -> &[Port] {
        &self.0.entries[0].outputs
    }

    /// The [`Entry::dimensions`] of its first entry.
    pub fn dimensions(&self) -> impl Iterator<Item = &str> {
        self.0.entries[0].dimensions.iter().map(String::as_str)
    }

    /// The working memory of each instance.
    pub fn arena_bytes(&self) -> usize {
        self.program().contents().arena_bytes
    }

    /// Checks that this processor can run it. A GPU is checked when an instance is made.
    pub fn check(&self) -> Result<()> {
        if self.is_for_gpu() { Ok(()) } else { link(self.program(), self.0.kernels).map(drop) }
    }

    /// Whether it was built with `--self-test`.
    pub fn has_self_test(&self) -> bool {
        !self.program().contents().self_test.is_empty()
    }

    #[doc(hidden)]
    pub fn document(&self) -> &Document {
        &self.0.document
    }

    pub(crate) fn program(&self) -> Program<'_> {
        self.0.document.program.get()
    }

    pub(crate) fn kernels(&self) -> &'static [Kernel] {
        self.0.kernels
    }

    pub(crate) fn is_for_gpu(&self) -> bool {
        Gpu::named(self.target()).is_some()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("target", &self.target())
            .field("entries", &self.entries())
            .finish_non_exhaustive()
    }
}

fn ports(program: Program<'_>, block: &Block) -> Vec<Port> {
    let port = |port: &hardwire_program::Port| Port {
        name: program.text(port.name).to_owned(),
        dtype: port.dtype.get(),
        shape: program.list(port.shape).to_vec(),
        length_of: port.length_of.get(),
        length_axis: port.length_axis,
    };
    program.list(block.ports).iter().map(port).collect()
}
