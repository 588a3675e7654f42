//! What a program holds. Offsets and sizes count bytes.
#![expect(missing_docs, reason = "fields are described where a name is not enough")]

use core::ops::Range;

use hardwire_kernels::words::{List, Optional, Tag, Text, Wide};
use hardwire_kernels::{DType, words};

use crate::Step;

/// The alignment of the weights and of the arena on a CPU.
pub const ALIGN: usize = 64;
/// The most threads that a step is divided between.
pub const MAX_THREADS: usize = 256;
/// The most dimensions that can change from run to run, in all entries together.
pub const MAX_DIMENSIONS: usize = 16;
/// The name of the entry of a model that names none.
pub const FORWARD: &str = "forward";

words! {
    /// The struct that ends a program's words.
    struct Contents {
        /// The name of a processor or a GPU.
        target: Text,
        threads: usize,
        arena_bytes: usize,
        /// The states start the arena.
        state_bytes: usize,
        /// Where in the weights the states' first values are, unless they are all zero.
        initial_state: Optional,
        /// The id of each CPU kernel that a step calls.
        kernels: List<usize>,
        /// How many calls of the user's own code the steps can name.
        custom_calls: usize,
        dimensions: List<Dimension>,
        /// One for each set of sizes of each entry, the smallest first.
        schedules: List<Schedule>,
        /// They divide the dimensions and the schedules. With none, one `forward` has them all.
        entries: List<Entry>,
        /// None, or one for each entry, of its first schedule.
        self_test: List<SelfTest>,
    }

    /// One function of a model, with ports of its own. All share the weights and the states.
    struct Entry {
        name: Text,
        /// The index of its first dimension, and of the one after its last.
        dimensions: [usize; 2],
        /// The same for its schedules.
        schedules: [usize; 2],
    }

    /// A size that can change from run to run.
    struct Dimension {
        name: Text,
        /// The message for a size that it cannot have, up to that size.
        refusal: Text,
        /// The least size that is padded to the next one up, if any is.
        padded_from: Optional,
    }

    struct Schedule {
        /// The size of each dimension of its entry.
        sizes: List<usize>,
        inputs: Block,
        outputs: Block,
        steps: List<Step>,
        /// The message of each way that a run can fail.
        failures: List<Text>,
        shortfalls: List<Shortfall>,
    }

    /// An `i64` after the inputs, which says how far a dimension is below its size in the schedule.
    struct Shortfall {
        dimension: usize,
        /// From the start of the block.
        offset: usize,
    }

    /// Ports that lie together in the arena, like the fields of a `repr(C)` struct.
    struct Block {
        offset: usize,
        bytes: usize,
        ports: List<Port>,
        /// On a GPU, the step from which no other buffer shares its bytes. Each launch from there on
        /// reaches a port only through arguments that point into that port.
        live_from: Optional,
    }

    struct Port {
        name: Text,
        dtype: Tag<DType>,
        shape: List<usize>,
        /// From the start of the block.
        offset: usize,
        /// If this `i64` is the true length of a stacked output, that output's index.
        length_of: Optional,
        /// The axis of that output which it measures. The real elements come first, dense.
        length_axis: usize,
        /// How its axes follow the dimensions.
        staircases: List<Staircase>,
        /// The bits of the element that pads it.
        fill: Wide,
        /// Whether its first axis is padded with copies of the first row instead.
        repeats: Tag<bool>,
    }

    /// An axis that is `rise` shorter for each whole `run` by which a dimension is below `top`.
    struct Staircase {
        axis: usize,
        dimension: usize,
        top: usize,
        run: usize,
        rise: usize,
    }

    /// Where the weights hold a known input, and what it must give.
    struct SelfTest {
        /// The [`crate::self_test::checksum`] of all the weights, in the first entry's test.
        checksum: Wide,
        /// The offset of a block of inputs.
        input: usize,
        /// The offsets of two blocks of outputs: the least and the greatest right value of each element.
        bounds: [usize; 2],
        /// How many elements of each output are compared.
        elements: List<usize>,
        /// The offset in a block, and the number, of some `f32` scores from which labels were chosen.
        scores: [usize; 2],
    }
}

impl Entry {
    /// The indices of its dimensions among the program's.
    #[inline]
    pub fn dimensions(&self) -> Range<usize> {
        self.dimensions[0]..self.dimensions[1]
    }

    /// The indices of its schedules. There is at least one.
    #[inline]
    pub fn schedules(&self) -> Range<usize> {
        self.schedules[0]..self.schedules[1]
    }
}

impl Block {
    /// Its bytes in the arena.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.bytes
    }
}
