//! Readers of model files, and what the user can say about the graph that they give.

mod bounded;
mod caches;
mod census;
mod conversion;
mod converted;
pub(crate) mod einsum;
pub(crate) mod faults;
#[doc(hidden)]
pub mod foreign;
mod formula;
pub mod gguf;
mod needs;
mod offsets;
pub mod onnx;
mod port_format;
pub(crate) mod ports;
pub mod safetensors;
mod shapes;
mod shards;
mod start;
pub mod tensorflow;
pub mod tflite;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[doc(hidden)]
pub use self::caches::no_caches;
pub use self::conversion::convert_exactly;
pub use self::converted::PortFormats;
pub use self::port_format::PortFormat;
#[doc(hidden)]
pub use self::start::{Start, start_at};
use crate::Result;
use crate::ir::{Graph, Tensor, Value};

/// Every format of model file. One that no reader claims is taken for the first.
#[doc(hidden)]
pub static FRONT_ENDS: &[FrontEnd] = &[onnx::FRONT_END, tensorflow::FRONT_END, tflite::FRONT_END];

/// A format of model file.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct FrontEnd {
    /// The setting, and the operation, that reads it in a declaration.
    pub key: &'static str,
    /// As in "this is not ..".
    pub title: &'static str,
    /// Whether a file may have [`ModelFile::signatures`].
    pub has_signatures: bool,
    /// Whether the command takes this file for one.
    claims: fn(&Path, &[u8]) -> bool,
    read: fn(&Path) -> Result<Box<dyn ModelFile>>,
}

impl FrontEnd {
    /// The one with this key.
    pub fn named(key: &str) -> Option<&'static Self> {
        FRONT_ENDS.iter().find(|front| front.key == key)
    }

    /// The one that a file is for.
    pub fn of(path: &Path) -> Result<&'static Self> {
        let bytes = crate::files::map(path)?;
        Ok(FRONT_ENDS.iter().find(|front| (front.claims)(path, &bytes)).unwrap_or(&FRONT_ENDS[0]))
    }

    /// Reads a file, or says what other format it has.
    pub fn open(&'static self, path: &Path) -> Result<Box<dyn ModelFile>> {
        (self.read)(path).map_err(|error| foreign::explain(path, foreign::Role::Model(self), error))
    }
}

/// A model file that has been read, and whose shapes may still be open.
#[doc(hidden)]
pub trait ModelFile: Send {
    /// The inputs that a run must be given.
    fn inputs(&self) -> Result<Vec<DeclaredInput>>;
    /// The names of its own outputs.
    fn output_names(&self) -> Vec<String>;
    /// The names of its own entry points, if its format has such.
    fn signatures(&self) -> Vec<String> {
        Vec::new()
    }
    /// Makes one of those the network that it gives, in place of the first.
    fn select(&mut self, signature: &str) -> Result<()> {
        Err(ports::unknown_name("signature", signature, std::iter::empty()))
    }
    /// What it says of an inner tensor's type, if anything. It is an error if there is no such tensor.
    fn stated_type(&self, tensor: &str) -> Result<Option<DeclaredInput>>;
    /// Makes these tensors its first inputs, and drops any other that the `ends` no longer need.
    /// Gives the names of those among them that the `ends` do not need either.
    fn start_at(&mut self, starts: Vec<DeclaredInput>, ends: &[String]) -> Result<Vec<String>>;
    /// Lowers it to a graph of fixed shapes.
    fn import(
        &self,
        options: &ImportOptions,
        custom: Option<&mut dyn CustomOperators>,
    ) -> Result<Imported>;
}

/// How to turn a model file into a graph of fixed shapes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The whole shape of an input, by its name.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The size of each open dimension with this name.
    pub dims: BTreeMap<String, usize>,
    /// Those of `dims` whose size is only a bound. For a state, the dimension starts at 0 and
    /// follows the output that feeds it. For an input, the graph gains one that gives the true size.
    #[doc(hidden)]
    pub bounded: BTreeSet<String>,
    /// Other names for axes of inputs than the file's.
    #[doc(hidden)]
    pub axis_names: BTreeMap<(String, usize), String>,
    /// The capacity of a size that depends on the data, where nothing in the graph bounds it.
    pub capacity: Option<usize>,
    /// The size of any other open dimension. Without it, one is an error.
    pub default_dim: Option<usize>,
    /// Inputs that become constants. Each is cast to its input's type, and broadcast to its shape.
    pub bindings: BTreeMap<String, Tensor>,
    /// The values that inputs will have. They give open dimensions their sizes, and an input
    /// becomes a constant if, and only if, a shape depends on it. It must then convert exactly.
    pub samples: BTreeMap<String, Tensor>,
    /// The tensors that end the graph, in place of the file's outputs.
    pub outputs: Option<Vec<String>>,
    /// Inputs that become states, each with the output that feeds it in the next run. A state
    /// starts from its binding, or else from zeros.
    pub feedback: BTreeMap<String, String>,
    /// Inputs that become states which this file only reads, for another entry to write.
    pub held: BTreeSet<String>,
    /// States that this file only writes, each with the output that it takes.
    pub stored: BTreeMap<String, String>,
    /// Those of them that are caches, which another entry grows.
    #[doc(hidden)]
    pub growing: BTreeMap<String, Growth>,
    /// Inputs that the caller will feed from states of its own.
    pub(crate) lasting: BTreeSet<String>,
    /// The seed of the generator that random operators draw from.
    pub seed: u32,
    /// The capacity of a loop whose trip count is not known.
    pub default_loop_capacity: usize,
    /// The greatest capacity of any loop.
    pub max_loop_capacity: usize,
}

/// How a cache grows.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Growth {
    pub axis: usize,
    pub dimension: String,
    pub bound: usize,
}

impl ImportOptions {
    /// Whether an input becomes a state.
    pub fn is_state(&self, input: &str) -> bool {
        self.feedback.contains_key(input) || self.held.contains(input)
    }
}

impl Default for ImportOptions {
    fn default() -> Self {
        Self {
            shapes: BTreeMap::new(),
            dims: BTreeMap::new(),
            bounded: BTreeSet::new(),
            axis_names: BTreeMap::new(),
            capacity: None,
            default_dim: None,
            bindings: BTreeMap::new(),
            samples: BTreeMap::new(),
            outputs: None,
            feedback: BTreeMap::new(),
            held: BTreeSet::new(),
            stored: BTreeMap::new(),
            growing: BTreeMap::new(),
            lasting: BTreeSet::new(),
            seed: 0,
            default_loop_capacity: 256,
            max_loop_capacity: 65_535,
        }
    }
}

/// A graph, and where it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The network. Its inputs are the file's, in order, less those that became constants or states.
    pub graph: Graph,
    /// Every file that was read, so that a build can track them.
    pub files: Vec<PathBuf>,
}

/// An input as a model file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredInput {
    /// Its name.
    pub name: String,
    /// Its element type.
    pub dtype: crate::ir::DType,
    /// Its dimensions, unless even their number is open.
    pub shape: Option<Vec<Dim>>,
}

/// A dimension as a model file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Open, and equal to the others of this name.
    Named(String),
    /// Open.
    Unknown,
}

/// The user's stand-ins for operators of a model file.
///
/// An operator is named as in `vendor::Peaks`, or as in `NonZero` in the default domain.
pub trait CustomOperators {
    /// Whether nodes of this operator are left to [`Self::lower`].
    fn supplies(&self, operator: &str) -> bool;

    /// Adds one node to the graph, and gives its results.
    fn lower(&mut self, graph: &mut Graph, operator: &str, inputs: &[Value]) -> Result<Vec<Value>>;
}
