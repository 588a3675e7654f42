//! The catalogue of GPU kernels, whose HIP sources the compiler instantiates for each layer.

/// One HIP source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File {
    /// Its name, without the extension.
    pub name: &'static str,
    /// Its contents.
    pub text: &'static str,
}

/// A function template that runs a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The function's name.
    pub name: &'static str,
    /// The files that it needs after the [`COMMON`] ones, in order.
    pub files: &'static [File],
}

macro_rules! files {
    ($($name:ident)*) => {
        &[$(File {
            name: stringify!($name),
            text: include_str!(concat!("../hip/", stringify!($name), ".hip")),
        }),*]
    };
}

macro_rules! catalogue {
    ($($name:ident: $($file:ident)*;)*) => {
        /// Each line of the catalogue.
        #[expect(non_upper_case_globals, missing_docs, reason = "each is named as its function is")]
        pub mod kernel {
            use super::{File, Kernel};

            $(pub static $name: Kernel = Kernel { name: stringify!($name), files: files!($($file)*) };)*
        }

        /// Every kernel.
        pub static KERNELS: &[&Kernel] = &[$(&kernel::$name),*];
    };
}

/// What every source starts with. A kernel's own types follow the first.
pub const COMMON: &[File] = files!(platform narrow scalar math codes matrix);
/// The kernels that no model changes.
pub const SUPPORT: &[File] = files!(platform support);
/// What a user's own kernel can call, after the common files.
pub const CUSTOM: &[File] = files!(custom);

catalogue! {
    map: map;
    check: map;
    gather: panels map;
    unpack: panels;
    scatter: map;
    write_rows: map;
    sort: sort;
    merge_sorted: sort;
    window: window;
    small_window: window;
    unfold: window;
    softmax: rows;
    norm: rows;
    reduce: rows;
    scan: rows;
    squeeze: excite;
    excite: excite;
    suppress: rows suppress;
    forest: forest;
    product: atom amd factor product;
    mma_product: atom moments mma mma_feeds mma_product;
    mma_patch: atom moments mma mma_patch;
    thin_product: panels thin;
    attention: atom amd scoring attention;
    flash_attention: atom amd scoring attention;
    thin_attention: scoring thin_attention;
    merge_attention: scoring thin_attention;
    hopper_product: hopper hopper_ring hopper_fragments moments hopper_product;
    hopper_thin_product: hopper panels thin hopper_thin;
    hopper_attention: scoring hopper hopper_attention;
    hopper_thin_attention: scoring hopper thin_attention hopper_thin_attention;
    hopper_stem: hopper hopper_stem;
}

/// The name of the function in every object that a model's build compiles.
pub const ENTRY: &core::ffi::CStr = c"hardwire";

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

/// The parts of an object. One for NVIDIA ends in its PTX and a [`Self::trailer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object<'a> {
    /// Machine code, as an ELF file.
    pub code: &'a [u8],
    /// What the driver of a later GPU can compile. It may be empty.
    pub ptx: &'a str,
    /// The CUDA release that made both, such as 12060 for 12.6, or else 0.
    pub release: u32,
}

impl<'a> Object<'a> {
    const MARK: [u8; 8] = *b"with PTX";

    /// Takes an object apart.
    pub fn of(bytes: &'a [u8]) -> Self {
        let marked = || {
            let (rest, release) = bytes.strip_suffix(&Self::MARK)?.split_last_chunk()?;
            let (rest, length) = rest.split_last_chunk()?;
            let (code, ptx) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            let ptx = core::str::from_utf8(ptx).ok()?;
            Some(Self { code, ptx, release: u32::from_le_bytes(*release) })
        };
        marked().unwrap_or(Self { code: bytes, ptx: "", release: 0 })
    }

    /// A release as people write it.
    pub fn release_name(release: u32) -> impl core::fmt::Display {
        core::fmt::from_fn(move |f| write!(f, "{}.{}", release / 1000, release % 1000 / 10))
    }

    /// The bytes that follow the code and the PTX.
    pub fn trailer(&self) -> impl Iterator<Item = u8> + use<> {
        let numbers = [self.code.len() as u32, self.release];
        numbers.into_iter().flat_map(u32::to_le_bytes).chain(Self::MARK)
    }
}

/// The key of the object that holds an architecture's support kernels: its name, as bytes.
pub fn support_key(architecture: &str) -> u64 {
    architecture.bytes().fold(0, |key, byte| key << 8 | u64::from(byte))
}
