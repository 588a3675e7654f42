//! Putting one kernel on a stream.

use core::ptr;
use std::vec::Vec;

use hardwire_program::Tiles;

use super::driver::{Address, Driver, Handle};
use super::{Error, Vendor};

/// The value of a kernel's parameter: a pointer in the first word, or a whole tensor map.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Parameter([u64; 16]);

impl From<u64> for Parameter {
    fn from(word: u64) -> Self {
        Self(core::array::from_fn(|at| if at == 0 { word } else { 0 }))
    }
}

/// The size of a launch.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub blocks: u32,
    pub threads: u32,
    pub cluster: u32,
    pub shared_bytes: u32,
}

/// A kernel with its grid and its parameters, which can be submitted without allocating.
pub(super) struct Call {
    function: Handle,
    grid: Grid,
    /// Whether it may start before the kernel ahead of it ends. Each kernel waits by itself.
    overlaps: bool,
    /// One for each parameter.
    pointers: Vec<Handle>,
    _parameters: Vec<Parameter>,
}

// SAFETY: a function belongs to a device, not to a thread, and the parameters are only read.
unsafe impl Send for Call {}
// SAFETY: a shared borrow only reads the handle and the parameters.
unsafe impl Sync for Call {}

/// `CUlaunchAttribute`.
#[repr(C, align(8))]
struct Attribute {
    id: [u32; 2],
    value: [u32; 16],
}

impl Attribute {
    const CLUSTER: u32 = 4;
    const DEPENDENT_LAUNCH: u32 = 6;

    fn new(id: u32, values: &[u32]) -> Self {
        let value = core::array::from_fn(|at| values.get(at).copied().unwrap_or(0));
        Self { id: [id, 0], value }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: *const Attribute,
    count: u32,
}

impl Call {
    /// # Safety
    /// The function is live.
    pub unsafe fn new(
        driver: &Driver,
        function: Handle,
        grid: Grid,
        overlaps: bool,
        parameters: Vec<Parameter>,
    ) -> Result<Self, Error> {
        const MOST_SHARED_BYTES: i32 = 8;
        const SHARED_PERCENT: i32 = 9;
        if driver.vendor == Vendor::Nvidia {
            // SAFETY: the function is live by the contract, and neither call takes a pointer.
            unsafe {
                driver.set_function_attribute(
                    function,
                    MOST_SHARED_BYTES,
                    grid.shared_bytes as i32,
                )?;
                // Kernels share a multiprocessor only if they divide its memory in the same way.
                driver.set_function_attribute(function, SHARED_PERCENT, 100)?;
            }
        }
        let pointers = parameters.iter().map(|it| ptr::from_ref(it).cast_mut().cast()).collect();
        Ok(Self { function, grid, overlaps, pointers, _parameters: parameters })
    }

    /// # Safety
    /// The function and the stream are live, and the parameters are valid for the kernel.
    pub unsafe fn submit(&self, driver: &Driver, stream: Handle) -> Result<(), Error> {
        let Self { function, grid: Grid { blocks, threads, cluster, shared_bytes }, .. } = *self;
        let (parameters, extra) = (self.pointers.as_ptr().cast_mut(), ptr::null_mut());
        let attributes = [
            Attribute::new(Attribute::DEPENDENT_LAUNCH, &[self.overlaps.into()]),
            Attribute::new(Attribute::CLUSTER, &[cluster, 1, 1]),
        ];
        let config = Config {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_bytes,
            stream,
            attributes: attributes.as_ptr(),
            // GPUs before Hopper have neither attribute.
            count: if cluster > 1 { 2 } else { self.overlaps.into() },
        };
        // SAFETY: the handles are live by the contract, the driver only copies the parameters, and
        // the structs are laid out as in NVIDIA's header.
        unsafe {
            match driver.vendor {
                Vendor::Nvidia => {
                    driver.launch_with(ptr::from_ref(&config).cast(), function, parameters, extra)
                }
                Vendor::Amd => driver.launch(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    parameters,
                    extra,
                ),
            }
        }
    }
}

/// Describes the `tiles` at `start` to the TMA, with rows swizzled over 128 bytes and zeros outside.
pub(super) fn tensor_map(
    driver: &Driver,
    start: Address,
    tiles: Tiles,
) -> Result<Parameter, Error> {
    const F16: u32 = 6;
    const SWIZZLE_128: u32 = 3;
    const FETCH_128: u32 = 2;
    /// Drivers up to CUDA 13.1 set this bit wrongly for a tensor that spans under 128 KiB.
    const LARGE_TENSOR: u64 = 1 << 21;
    #[rustfmt::skip]
    type Matrix = unsafe extern "C" fn(
        &mut Parameter, u32, u32, Address, &[u64; 4], &[u64; 3], &[u32; 4], &[u32; 4],
        u32, u32, u32, u32,
    ) -> i32;
    #[rustfmt::skip]
    type Image = unsafe extern "C" fn(
        &mut Parameter, u32, u32, Address, &[u64; 4], &[u64; 3], &[i32; 2], &[i32; 2], u32, u32,
        &[u32; 4], u32, u32, u32, u32,
    ) -> i32;
    let (sizes, strides) = (&tiles.sizes.map(|it| it as u64), &tiles.strides.map(|it| it as u64));
    let (depth, rows) = (Tiles::DEPTH as u32, tiles.rows as u32);
    let window = Some(tiles.sweep).filter(|sweep| sweep.stride != [0, 0]);
    let mut map = Parameter::from(0);
    let rank = if sizes[2..] == [1, 1] { 2 } else { 4 };
    let name = if window.is_some() { "cuTensorMapEncodeIm2col" } else { "cuTensorMapEncodeTiled" };
    // SAFETY: the signatures are those in NVIDIA's header, and the calls only write `map`.
    #[rustfmt::skip]
    let code = unsafe {
        match window {
            None => driver.lookup::<Matrix>(name)?(
                &mut map, F16, rank, start, sizes, strides, &[depth, rows, 1, 1], &[1; 4],
                0, SWIZZLE_128, FETCH_128, 0,
            ),
            Some(sweep) => driver.lookup::<Image>(name)?(
                &mut map, F16, 4, start, sizes, strides,
                &sweep.start.map(|it| it as i32), &sweep.end.map(|it| it as i32),
                depth, rows, &[1, sweep.stride[0] as u32, sweep.stride[1] as u32, 1],
                0, SWIZZLE_128, FETCH_128, 0,
            ),
        }
    };
    let reaches = sizes[1..].iter().zip(strides).map(|(size, stride)| (size - 1) * stride);
    if 2 * sizes[0] + reaches.sum::<u64>() < 128 << 10 {
        map.0[1] &= !LARGE_TENSOR;
    }
    if code == 0 { Ok(map) } else { Err(driver.refusal(name, code)) }
}
