//! The HIP sources, as text for the compiler to instantiate, and the steps that launch them.

macro_rules! sources {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../hip/", $name, ".hip")))),*]
    };
}

/// Each source file by name, in an order in which they can be joined.
pub const SOURCES: &[(&str, &str)] = sources![
    "platform",
    "support",
    "narrow",
    "scalar",
    "math",
    "codes",
    "matrix",
    "map",
    "window",
    "rows",
    "atom",
    "amd",
    "factor",
    "product",
    "scoring",
    "attention",
    "hopper",
    "hopper_ring",
    "hopper_moments",
    "hopper_product",
    "hopper_attention",
    "hopper_stem",
    "custom"
];

/// The name of the function in every object that a model's build compiles.
pub const ENTRY: &core::ffi::CStr = c"hardwire";

/// One entry of a GPU schedule. Jumps name the index of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant describes its own fields")]
pub enum Step {
    /// Runs a kernel.
    Launch(Launch),
    /// A place to jump to.
    Label,
    /// Goes on at step `to`.
    Jump { to: usize },
    /// Goes on at step `to` unless the arena's byte at `flag` is set.
    JumpUnless { flag: usize, to: usize },
    /// Ends the run with this `failure` of the plan's if the arena's byte at `flag` is set.
    FailIf { flag: usize, failure: usize },
    /// Has the host make this `call` of the plan's, which is the user's own code.
    Host { call: usize },
}

/// One call of a kernel. After its arguments, it takes a pointer to its time stamp, or null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The kernel's key among the [`objects`].
    pub kernel: u64,
    /// The workgroups.
    pub blocks: u32,
    /// The threads of each workgroup.
    pub threads: u32,
    /// The workgroups of each cluster.
    pub cluster: u32,
    /// The shared memory of each workgroup, beyond what the kernel declares.
    pub shared_bytes: u32,
    /// The index of its first argument among the plan's.
    pub first_argument: usize,
    /// The number of its arguments.
    pub arguments: usize,
}

/// What a kernel is called with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The address of this byte of the arena.
    Arena(usize),
    /// The address of this byte of the weights.
    Weights(usize),
    /// The address of a `u32` on the device, which a failed check sets for the rest of the run.
    Alarm,
    /// The address of two `i64`s on the host, in which a check reports this failure of the plan's:
    /// 1 and the integer that failed, or 2 for a `bool`.
    Report(usize),
    /// A descriptor for the copy engine of an NVIDIA GPU.
    Tiles(Tiles),
}

/// Pairs of bytes of the arena, which the copy engine fetches in rows of [`Tiles::DEPTH`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiles {
    /// The byte offset of the first element.
    pub offset: usize,
    /// Channels, width, height and images; or columns, rows, and two that count matrices.
    pub sizes: [u64; 4],
    /// The bytes between neighbours along each dimension but the first.
    pub strides: [u64; 3],
    /// The rows of one fetch.
    pub rows: u32,
    /// The pixels that a convolution's first tap visits, or `None` for a matrix.
    pub window: Option<Sweep>,
}

impl Tiles {
    /// The elements in one row of a fetch.
    pub const DEPTH: u32 = 64;
}

/// The path of a window's first tap over an image. Each pair is horizontal, then vertical.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// Where it starts, from the first pixel.
    pub start: [i32; 2],
    /// How far it may go, from the last pixel.
    pub end: [i32; 2],
    /// The distance between its stops.
    pub stride: [u32; 2],
}

/// The key and the code of each object in a bundle, which repeats: key, length, code.
///
/// Keys and lengths are little-endian `u64`s. A cut-off bundle ends early.
pub fn objects(mut bundle: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    core::iter::from_fn(move || {
        let (key, rest) = bundle.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (code, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        bundle = rest;
        Some((u64::from_le_bytes(*key), code))
    })
}

/// The key of the object that holds an architecture's support kernels: its name, as bytes.
pub fn support_key(architecture: &str) -> u64 {
    architecture.bytes().fold(0, |key, byte| key << 8 | u64::from(byte))
}
