//! A saved plan that has passed every check.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use hardwire_kernels::DType;
use hardwire_kernels::self_test::SelfTest;

use crate::Error;
use crate::container::Document;
use crate::engine::Catalogue;
use crate::error::{Result, ensure, error};
use crate::format::{self, Block, Manifest};
use crate::memory::{ALIGN, Memory};
use crate::parameters::LIMIT;
use crate::steps::{Bounds, Steps};

/// A verified model with its weights. Clones, and all its instances, share one copy.
#[derive(Clone)]
pub struct Plan(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub manifest: Manifest,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub steps: Steps,
    pub weights: Memory,
    pub objects: Vec<u8>,
    pub support: Vec<u8>,
    /// What the self-test compares, if there is one.
    compared: Vec<(usize, DType, usize)>,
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
    /// If this `i64` is the true length of a loop's stacked output, that output's index.
    pub length_of: Option<usize>,
    /// Its bytes in its block.
    pub(crate) place: Range<usize>,
}

impl Port {
    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.place.len()
    }
}

impl Plan {
    /// Reads and verifies a file, binary or JSON.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path)
            .map_err(|error| error!(Io, "cannot read {}: {error}", path.display()))?;
        Self::from_bytes(&bytes).map_err(|error| error.at(path.display()))
    }

    /// Verifies the contents of a file, binary or JSON, and copies what it needs.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::verify(Document::read(bytes)?, Memory::copy_of)
    }

    /// The same, but aligned weights in a binary file are used where they are.
    pub(crate) fn from_static(bytes: &'static [u8]) -> Result<Self> {
        let document = Document::read(bytes)?;
        match document.blobs[0] {
            Cow::Borrowed(weights) if weights.as_ptr().addr().is_multiple_of(ALIGN) => {
                // SAFETY: they are aligned and static, and weights are never written.
                Self::verify(document, |_| Ok(unsafe { Memory::lent(weights.into()) }))
            }
            _ => Self::verify(document, Memory::copy_of),
        }
    }

    fn verify(document: Document<'_>, keep: impl Fn(&[u8]) -> Result<Memory>) -> Result<Self> {
        ensure!(cfg!(target_endian = "little"), WrongTarget, "plans are little-endian");
        let Document { manifest, blobs: [weights, objects, support] } = document;
        let Manifest { arena_bytes, state_bytes, .. } = manifest;
        let sound = arena_bytes < LIMIT as usize && state_bytes <= arena_bytes;
        ensure!(sound, Damaged, "the arena cannot have {arena_bytes} bytes");
        let initial = manifest.initial_state.is_none_or(|at| fits(at, state_bytes, weights.len()));
        ensure!(initial, Damaged, "the first state lies outside the weights");
        let inputs = read_ports(&manifest.inputs, arena_bytes)?;
        let outputs = read_ports(&manifest.outputs, arena_bytes)?;
        let compared = (manifest.self_test.as_ref())
            .map(|test| read_self_test(test, &manifest, &outputs, weights.len()));
        let compared = compared.transpose()?.unwrap_or_default();
        let bounds = Bounds { manifest: &manifest, weights: &weights, objects: &objects };
        let (steps, weights) = (bounds.read_steps()?, keep(&weights)?);
        let (objects, support) = (objects.into_owned(), support.into_owned());
        let contents =
            Contents { manifest, inputs, outputs, steps, weights, objects, support, compared };
        Ok(Self(Arc::new(contents)))
    }

    /// The instruction set or the GPU that it runs on, such as `avx2` or `gfx942`.
    pub fn target(&self) -> &str {
        &self.0.manifest.target
    }

    /// Its inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// Its outputs, in order, and then the lengths of the stacked ones.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The working memory of each instance.
    pub fn arena_bytes(&self) -> usize {
        self.0.manifest.arena_bytes
    }

    /// Checks that this processor can run it. A GPU is checked when an instance is made.
    pub fn check(&self) -> Result<()> {
        match &self.0.steps {
            Steps::Cpu(actions) => Catalogue::ALL.link(self.target(), actions).map(drop),
            Steps::Gpu(..) => Ok(()),
        }
    }

    /// Whether it was built with `--self-test`.
    pub fn has_self_test(&self) -> bool {
        self.0.manifest.self_test.is_some()
    }

    #[doc(hidden)]
    pub fn self_test(&self) -> Option<SelfTest<'_>> {
        let &format::SelfTest { checksum, input, bounds, scores, .. } =
            self.0.manifest.self_test.as_ref()?;
        let scores = scores.unwrap_or_default();
        Some(SelfTest { checksum, input, bounds, outputs: &self.0.compared, scores })
    }

    /// The manifest, the steps, and the blobs in the file's order.
    #[doc(hidden)]
    pub fn parts(&self) -> (&Manifest, &Steps, [&[u8]; 3]) {
        let Contents { manifest, steps, weights, objects, support, .. } = &*self.0;
        (manifest, steps, [weights.bytes(), objects, support])
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("Plan");
        plan.field("target", &self.target()).field("inputs", &self.inputs());
        plan.field("outputs", &self.outputs()).finish_non_exhaustive()
    }
}

impl Block {
    pub(crate) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }
}

fn fits(offset: usize, length: usize, room: usize) -> bool {
    offset.checked_add(length).is_some_and(|end| end <= room)
}

fn read_ports(block: &Block, arena_bytes: usize) -> Result<Vec<Port>> {
    ensure!(fits(block.offset, block.bytes, arena_bytes), Damaged, "ports lie outside the arena");
    let mut ports: Vec<Port> = Vec::new();
    for format::Port { name, dtype, shape, offset, length_of } in block.ports.iter().cloned() {
        let unknown = || Error::unknown(format_args!("the element type {dtype:?}"));
        let dtype = DType::from_name(&dtype).ok_or_else(unknown)?;
        // A dimension of 0 must not hide an overflow among the others.
        let most = shape.iter().try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)));
        let bytes = most.map(|bytes| if shape.contains(&0) { 0 } else { bytes });
        let aligned = (block.offset | offset).is_multiple_of(dtype.size());
        let Some(bytes) = bytes.filter(|&bytes| aligned && fits(offset, bytes, block.bytes)) else {
            return Err(error!(Damaged, "the port {name:?} does not fit its place"));
        };
        let measures = |stacked: usize| {
            (dtype, bytes) == (DType::I64, 8)
                && ports.get(stacked).is_some_and(|port| !port.shape.is_empty())
        };
        ensure!(length_of.is_none_or(measures), Damaged, "the port {name:?} is not a length");
        ports.push(Port { name, dtype, shape, length_of, place: offset..offset + bytes });
    }
    Ok(ports)
}

fn read_self_test(
    test: &format::SelfTest,
    manifest: &Manifest,
    outputs: &[Port],
    weight_bytes: usize,
) -> Result<Vec<(usize, DType, usize)>> {
    let compared = outputs.iter().zip(&test.elements);
    let sound = fits(test.input, manifest.inputs.bytes, weight_bytes)
        && test.bounds.iter().all(|&at| fits(at, manifest.outputs.bytes, weight_bytes))
        && test.scores.is_none_or(|[at, n]| fits(at, n.saturating_mul(4), manifest.outputs.bytes))
        && test.elements.len() == outputs.len()
        && compared.clone().all(|(port, &count)| count <= port.bytes() / port.dtype.size());
    ensure!(sound, Damaged, "the self-test does not fit the ports and the weights");
    Ok(compared.map(|(port, &count)| (port.place.start, port.dtype, count)).collect())
}
