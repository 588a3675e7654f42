//! The entries of a schedule.
#![expect(missing_docs, reason = "fields are described where a name is not enough")]

use hardwire_kernels::words::{List, One, Tag, Wide};
use hardwire_kernels::{DType, variants, words};

variants! {
    /// One entry of a schedule, on any target. A flag is a byte of the arena.
    enum Step {
        /// Runs the CPU kernel with this index among the program's, divided into parts.
        Call { kernel: usize, parts: usize, parameters: List<isize> },
        /// Runs a GPU kernel.
        Launch { launch: One<Launch> },
        /// Tests a range on a CPU. On a GPU, that is a kernel.
        Check { check: One<Check> },
        /// Has the host make this call of the user's own code.
        Custom { call: usize },
        /// A place to jump to.
        Label,
        /// Goes on at the step with this index.
        Jump { to: usize },
        JumpUnless { flag: usize, to: usize },
        /// Ends the run with this one of the schedule's failures.
        FailIf { flag: usize, failure: usize },
    }

    /// What a GPU kernel is called with.
    enum Argument {
        /// The address of this byte of the arena.
        Arena { offset: usize },
        /// The address of this byte of the weights.
        Weights { offset: usize },
        /// The address of a `u32` on the device, which a failed check sets for the rest of the run.
        Alarm,
        /// The address of two `i64`s on the host, in which a check reports this failure: 1 and the
        /// integer that failed, or 2 for a `bool`.
        Report { failure: usize },
        /// A tensor map for the TMA, NVIDIA's copy engine.
        Tiles { tiles: Tiles },
    }
}

words! {
    /// Dense elements of the arena that must lie in a range.
    struct Check {
        start: usize,
        /// `bool`, `i32` or `i64`.
        dtype: Tag<DType>,
        count: usize,
        /// The least and the greatest that pass.
        range: [Wide; 2],
        failure: usize,
    }

    /// One call of a GPU kernel. After its arguments, it takes a pointer to its time stamp, or null.
    struct Launch {
        /// The kernel's key among the [`hardwire_kernels::hip::objects`].
        kernel: Wide,
        /// The workgroups.
        blocks: usize,
        /// The threads of each workgroup.
        threads: usize,
        /// The workgroups of each cluster.
        cluster: usize,
        /// The shared memory of each workgroup, beyond what the kernel declares.
        shared_bytes: usize,
        arguments: List<Argument>,
    }

    /// Pairs of bytes of the arena, which the TMA fetches in rows of [`Tiles::DEPTH`].
    struct Tiles {
        offset: usize,
        /// Channels, width, height and images; or columns, rows, and two that count matrices.
        sizes: [usize; 4],
        /// The bytes between neighbours along each dimension but the first.
        strides: [usize; 3],
        /// The rows of one fetch.
        rows: usize,
        /// For a matrix, all zeros.
        sweep: Sweep,
    }

    /// The path of a convolution's first tap over an image, for im2col. Each pair is horizontal,
    /// then vertical.
    #[derive(Default)]
    struct Sweep {
        /// Where it starts, from the first pixel.
        start: [isize; 2],
        /// How far it may go, from the last pixel.
        end: [isize; 2],
        /// The distance between its stops.
        stride: [usize; 2],
    }
}

impl Argument {
    /// The byte of the arena that it points to, if any.
    pub fn arena_offset(&self) -> Option<usize> {
        match *self {
            Self::Arena { offset } | Self::Tiles { tiles: Tiles { offset, .. } } => Some(offset),
            Self::Weights { .. } | Self::Alarm | Self::Report { .. } => None,
        }
    }
}

impl Tiles {
    /// The elements in one row of a fetch.
    pub const DEPTH: usize = 64;
}

impl Check {
    /// The first element that does not pass.
    pub fn offender(&self, arena: &[u8]) -> Option<i64> {
        let (size, [least, most]) = (self.dtype.get().size(), self.range.map(Wide::get));
        let element = |bytes: &[u8]| match (bytes.first_chunk(), bytes.first_chunk()) {
            (Some(&long), _) => i64::from_le_bytes(long),
            (_, Some(&short)) => i32::from_le_bytes(short).into(),
            _ => bytes[0].into(),
        };
        let elements = arena[self.start..].chunks_exact(size).take(self.count);
        elements.map(element).find(|value| !(least..=most).contains(value))
    }
}
