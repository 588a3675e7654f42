//! `hipError_t`.

use std::ffi::{CStr, c_char};

macro_rules! statuses {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Status {
            $($name = $code,)*
        }

        fn describe(code: i32) -> &'static CStr {
            match code {
                0 => c"no error",
                $($code => $text,)*
                _ => c"unknown error",
            }
        }
    };
}

statuses! {
    InvalidValue = 1, c"invalid argument";
    OutOfMemory = 2, c"out of memory";
    InvalidConfiguration = 9, c"invalid configuration argument";
    NoDevice = 100, c"no ROCm-capable device is detected";
    InvalidDevice = 101, c"invalid device ordinal";
    InvalidImage = 200, c"device kernel image is invalid";
    NoBinaryForGpu = 209, c"no kernel image is available for execution on the device";
    UnsupportedLimit = 215, c"limit is not supported on this architecture";
    InvalidHandle = 400, c"invalid resource handle";
    IllegalState = 401, c"the operation cannot be performed in the present state";
    NotFound = 500, c"named symbol not found";
    NotReady = 600, c"device not ready";
    IllegalAddress = 700, c"an illegal memory access was encountered";
    LaunchFailure = 719, c"unspecified launch failure";
    CaptureUnsupported = 900, c"operation not permitted when stream is capturing";
    CaptureUnjoined = 904, c"capturing stream has unjoined work";
    CaptureIsolation = 905, c"dependency created on uncaptured work in another stream";
    Unknown = 999, c"unknown error";
}

impl Status {
    /// The way in which a function would most likely fail.
    pub fn injected_into(function: &str) -> Self {
        match function {
            "hipMalloc" | "hipHostMalloc" => Self::OutOfMemory,
            "hipModuleLaunchKernel" | "hipGraphLaunch" => Self::LaunchFailure,
            _ => Self::Unknown,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: i32) -> *const c_char {
    describe(code).as_ptr()
}
