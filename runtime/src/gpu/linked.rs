//! HIP's functions as the `hip-sys` crate links them.
//!
//! Only their addresses are taken: the crate's `hipError_t` is an enum that lacks newer codes.

macro_rules! linked {
    ($($name:ident)*) => {
        /// `None` for a function that not every version of ROCm has, since that could not be linked.
        pub(super) fn address(name: &str) -> Option<*const ()> {
            match name {
                $(stringify!($name) => Some(hip_sys::hiprt::$name as *const ()),)*
                _ => None,
            }
        }
    };
}

linked! {
    hipInit hipRuntimeGetVersion hipGetErrorString hipGetDeviceCount hipDeviceGetName hipDeviceGetAttribute
    hipGetDeviceProperties hipDeviceTotalMem hipSetDevice hipSetDeviceFlags hipDeviceSetCacheConfig
    hipDeviceSetSharedMemConfig hipDeviceGetLimit
    hipMalloc hipFree hipHostMalloc hipHostFree
    hipMemcpyHtoDAsync hipMemcpyDtoHAsync hipMemcpyDtoDAsync hipMemsetD8Async
    hipStreamCreateWithFlags hipStreamDestroy hipStreamSynchronize hipStreamQuery hipStreamWaitEvent
    hipEventCreateWithFlags hipEventDestroy hipEventRecord hipEventElapsedTime
    hipModuleLoadData hipModuleUnload hipModuleGetFunction hipModuleLaunchKernel
    hipStreamBeginCapture hipStreamEndCapture
    hipGraphDestroy hipGraphInstantiate hipGraphLaunch hipGraphExecDestroy
}
