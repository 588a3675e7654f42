//! What the user chooses about a compilation, and the two files that can hold choices.

mod byte_size;
pub(crate) mod precision;
pub(crate) mod ranges;
mod table;
mod table_file;
mod target;

pub use byte_size::ByteSize;
pub use precision::{LayerKind, Precision};
pub use ranges::{Method, Ranges};
pub(crate) use table::Entry;
pub use table::Table;
pub use target::{Isa, Target};

use crate::Config;

/// Everything that decides a plan, besides the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The hardware. By default, what a crate that is built here would take.
    pub target: Target,
    /// All the processors that the same binary is built for. They pack weights alike where they can.
    #[doc(hidden)]
    pub fellows: Vec<Isa>,
    /// The threads that a CPU model divides its work between.
    pub threads: usize,
    /// The precision of products.
    pub precision: Precision,
    /// The kinds of layer that `precision` applies to. Empty means all.
    pub only: Vec<LayerKind>,
    /// Layers, or blocks of them, that stay in `f32`. A `*` stands for any text.
    pub keep: Vec<String>,
    /// The ranges of the activations, which the 8-bit precisions need.
    pub ranges: Option<Ranges>,
    /// Whether cheaper approximations of functions are allowed.
    pub fast_math: bool,
    /// Kernel choices for every step that has such a setting. A layer's own take precedence.
    pub config: Config,
    /// Measured kernel choices. Where it has none, the cost model chooses.
    pub tuning: Table,
    /// Whether a kernel with a choice to make and no entry in `tuning` is an error.
    pub require_tuning: bool,
    /// Whether to simplify and fuse. Without it, each operation is a step of its own.
    pub optimise: bool,
    /// Whether the weights also hold a seeded input and its answer, to check at power-on.
    pub self_test: bool,
    /// The most memory that an instance may take. To meet it, steps are reordered and work in place.
    pub max_ram: Option<ByteSize>,
    /// The most that the weights, the schedule and any machine code may take.
    pub max_flash: Option<ByteSize>,
    /// The fast RAM that a microcontroller's machine code may use besides the arena.
    pub fast_ram: Option<ByteSize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::Cpu(Isa::default()),
            fellows: Vec::new(),
            threads: 1,
            precision: Precision::default(),
            only: Vec::new(),
            keep: Vec::new(),
            ranges: None,
            fast_math: false,
            config: Config::default(),
            tuning: Table::new(),
            require_tuning: false,
            optimise: true,
            self_test: false,
            max_ram: None,
            max_flash: None,
            fast_ram: None,
        }
    }
}
