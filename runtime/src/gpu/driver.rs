//! One table of functions for both vendors' drivers.

use core::ffi::{CStr, c_char, c_void};

use libloading::Library;

use super::{Error, ErrorKind, Vendor};

/// A context, stream, event, module, function or graph.
pub(super) type Handle = *mut c_void;
/// An address on the device.
pub(super) type Address = u64;

pub(super) fn pick<T>(vendor: Vendor, nvidia: T, amd: T) -> T {
    if vendor == Vendor::Nvidia { nvidia } else { amd }
}

/// The function that words a status.
#[derive(Clone, Copy)]
enum Describe {
    Nvidia(unsafe extern "C" fn(i32, *mut *const c_char) -> i32),
    Amd(unsafe extern "C" fn(i32) -> *const c_char),
}

/// Declares each function as `name = NVIDIA's symbol / AMD's symbol (parameters)`. A symbol of
/// `""` marks a function that the vendor lacks, and that is never called on its driver.
macro_rules! table {
    ($($name:ident = $nvidia:literal / $amd:literal ($($parameter:ident: $type:ty),*);)*) => {
        /// A loaded driver. Each method is the vendor's function, with its status checked.
        pub(super) struct Driver {
            pub vendor: Vendor,
            $($name: Option<unsafe extern "C" fn($($type),*) -> i32>,)*
            /// Found in advance, so that a refusal during a run allocates nothing.
            describe: Describe,
            library: &'static Library,
        }

        impl Driver {
            fn bind(vendor: Vendor, library: &'static Library) -> Result<Self, Error> {
                let pick = |nvidia, amd| pick(vendor, nvidia, amd);
                // SAFETY: each signature is the one in the vendor's header.
                unsafe {
                    let describe = match vendor {
                        Vendor::Nvidia => Describe::Nvidia(required(library, "cuGetErrorString")?),
                        Vendor::Amd => Describe::Amd(required(library, "hipGetErrorString")?),
                    };
                    $(let $name = symbol(library, pick($nvidia, $amd))?;)*
                    Ok(Self { vendor, $($name,)* describe, library })
                }
            }

            $(#[allow(clippy::too_many_arguments, reason = "the signatures are the vendors'")]
            pub unsafe fn $name(&self, $($parameter: $type),*) -> Result<(), Error> {
                let function = self.$name.expect("the function is this vendor's");
                // SAFETY: `bind` gave the function its type, and each call site says why its
                // arguments are valid.
                match unsafe { function($($parameter),*) } {
                    0 => Ok(()),
                    code => Err(self.refusal(pick(self.vendor, $nvidia, $amd), code)),
                }
            })*
        }
    };
}

table! {
    init = "cuInit" / "hipInit" (flags: u32);
    version = "cuDriverGetVersion" / "hipRuntimeGetVersion" (version: *mut i32);
    device_count = "cuDeviceGetCount" / "hipGetDeviceCount" (count: *mut i32);
    device_name = "cuDeviceGetName" / "hipDeviceGetName" (name: *mut u8, bytes: i32, device: i32);
    attribute = "cuDeviceGetAttribute" / "hipDeviceGetAttribute"
        (value: *mut i32, attribute: i32, device: i32);
    total_memory = "cuDeviceTotalMem_v2" / "hipDeviceTotalMem" (bytes: *mut usize, device: i32);
    properties = "" / "hipGetDeviceProperties" (properties: *mut u64, device: i32);

    retain_context = "cuDevicePrimaryCtxRetain" / "" (context: *mut Handle, device: i32);
    release_context = "cuDevicePrimaryCtxRelease_v2" / "" (device: i32);
    set_context = "cuCtxSetCurrent" / "" (context: Handle);
    set_context_flags = "cuDevicePrimaryCtxSetFlags_v2" / "" (device: i32, flags: u32);
    set_device = "" / "hipSetDevice" (device: i32);
    set_device_flags = "" / "hipSetDeviceFlags" (flags: u32);
    set_cache_preference = "cuCtxSetCacheConfig" / "hipDeviceSetCacheConfig" (preference: u32);
    set_bank_size = "cuCtxSetSharedMemConfig" / "hipDeviceSetSharedMemConfig" (size: u32);
    limit = "cuCtxGetLimit" / "hipDeviceGetLimit" (value: *mut usize, which: u32);

    allocate = "cuMemAlloc_v2" / "hipMalloc" (address: *mut Address, bytes: usize);
    free = "cuMemFree_v2" / "hipFree" (address: Address);
    allocate_pinned = "cuMemHostAlloc" / "hipHostMalloc" (at: *mut Handle, bytes: usize, flags: u32);
    free_pinned = "cuMemFreeHost" / "hipHostFree" (at: Handle);
    upload = "cuMemcpyHtoDAsync_v2" / "hipMemcpyHtoDAsync"
        (to: Address, from: *const u8, bytes: usize, stream: Handle);
    download = "cuMemcpyDtoHAsync_v2" / "hipMemcpyDtoHAsync"
        (to: *mut u8, from: Address, bytes: usize, stream: Handle);
    copy = "cuMemcpyDtoDAsync_v2" / "hipMemcpyDtoDAsync"
        (to: Address, from: Address, bytes: usize, stream: Handle);
    fill = "cuMemsetD8Async" / "hipMemsetD8Async"
        (to: Address, value: u8, bytes: usize, stream: Handle);

    create_stream = "cuStreamCreate" / "hipStreamCreateWithFlags" (stream: *mut Handle, flags: u32);
    destroy_stream = "cuStreamDestroy_v2" / "hipStreamDestroy" (stream: Handle);
    synchronize = "cuStreamSynchronize" / "hipStreamSynchronize" (stream: Handle);
    query = "cuStreamQuery" / "hipStreamQuery" (stream: Handle);
    create_event = "cuEventCreate" / "hipEventCreateWithFlags" (event: *mut Handle, flags: u32);
    destroy_event = "cuEventDestroy_v2" / "hipEventDestroy" (event: Handle);
    record_event = "cuEventRecord" / "hipEventRecord" (event: Handle, stream: Handle);
    await_event = "cuStreamWaitEvent" / "hipStreamWaitEvent"
        (stream: Handle, event: Handle, flags: u32);
    elapsed = "cuEventElapsedTime" / "hipEventElapsedTime" (ms: *mut f32, from: Handle, to: Handle);

    load_module = "cuModuleLoadData" / "hipModuleLoadData" (module: *mut Handle, code: *const u64);
    unload_module = "cuModuleUnload" / "hipModuleUnload" (module: Handle);
    function = "cuModuleGetFunction" / "hipModuleGetFunction"
        (function: *mut Handle, module: Handle, name: *const c_char);
    set_function_attribute = "cuFuncSetAttribute" / "" (function: Handle, which: i32, value: i32);
    launch_with = "cuLaunchKernelEx" / ""
        (config: *const c_void, function: Handle, arguments: *mut Handle, extra: *mut Handle);
    launch = "" / "hipModuleLaunchKernel" (
        function: Handle, width: u32, height: u32, depth: u32, x: u32, y: u32, z: u32,
        shared_bytes: u32, stream: Handle, arguments: *mut Handle, extra: *mut Handle
    );

    begin_capture = "cuStreamBeginCapture_v2" / "hipStreamBeginCapture" (stream: Handle, mode: i32);
    end_capture = "cuStreamEndCapture" / "hipStreamEndCapture" (stream: Handle, graph: *mut Handle);
    destroy_graph = "cuGraphDestroy" / "hipGraphDestroy" (graph: Handle);
    instantiate = "cuGraphInstantiate_v2" / "hipGraphInstantiate"
        (replay: *mut Handle, graph: Handle, culprit: *mut Handle, log: *mut u8, bytes: usize);
    replay = "cuGraphLaunch" / "hipGraphLaunch" (replay: Handle, stream: Handle);
    destroy_replay = "cuGraphExecDestroy" / "hipGraphExecDestroy" (replay: Handle);
}

/// # Safety
/// `F` is the type of the function of this name.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<Option<F>, Error> {
    // SAFETY: by the contract `F` is the type of the function of this name.
    (!name.is_empty()).then(|| unsafe { required(library, name) }).transpose()
}

/// # Safety
/// As for [`symbol`].
unsafe fn required<F: Copy>(library: &Library, name: &str) -> Result<F, Error> {
    #[cfg(feature = "hip-sys")]
    if let Some(address) = super::linked::address(name) {
        // SAFETY: by the contract `F` is a pointer to this function, and so as wide as its address.
        return Ok(unsafe { core::mem::transmute_copy(&address) });
    }
    let old = |_| {
        let least = if name.starts_with("cu") { " to one for CUDA 12 or later" } else { "" };
        let text = format_args!("the GPU driver has no {name}: update it{least}");
        Error::at_length(ErrorKind::BrokenDriver, text)
    };
    // SAFETY: by the contract `F` is the type of the function of this name.
    unsafe { library.get::<F>(name) }.map(|function| *function).map_err(old)
}

impl Driver {
    /// Loads a vendor's driver, or gives `None` if it is not installed.
    pub fn load(vendor: Vendor) -> Option<Result<Self, Error>> {
        // Drivers start threads and register exit handlers, so they must never be unloaded.
        let bind = |library: Library| Self::bind(vendor, std::boxed::Box::leak(library.into()));
        Some(super::library::open(vendor)?.and_then(bind))
    }

    /// A function that is outside the table, because a driver may lack it.
    ///
    /// # Safety
    /// `F` is the type of the function of this name.
    pub unsafe fn lookup<F: Copy>(&self, name: &str) -> Result<F, Error> {
        // SAFETY: by the contract `F` is the type of the function of this name.
        unsafe { required(self.library, name) }
    }

    /// The error for a function's status, in the driver's own words.
    pub fn refusal(&self, function: &str, code: i32) -> Error {
        let mut text = core::ptr::null();
        // SAFETY: the signatures are the vendors', and both give a static string or null.
        let text = unsafe {
            match self.describe {
                Describe::Nvidia(get) => _ = get(code, &mut text),
                Describe::Amd(get) => text = get(code),
            }
            (!text.is_null()).then(|| CStr::from_ptr(text).to_str().ok()).flatten()
        };
        let text = text.unwrap_or("unknown error");
        Error::new(ErrorKind::Driver(code), format_args!("{function}: {text} ({code})"))
    }
}
