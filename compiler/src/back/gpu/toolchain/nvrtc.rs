//! NVIDIA's compiler as a library, which needs no host compiler and starts quickly.

use std::ffi::{CString, c_char, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;

use super::search::entries;

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create =
    unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, i32, Strings, Strings) -> i32;

/// The functions that give the size of one of a program's results, and its bytes.
type Getter = (
    unsafe extern "C" fn(Program, *mut usize) -> i32,
    unsafe extern "C" fn(Program, *mut u8) -> i32,
);

pub(super) struct Nvrtc {
    create: Create,
    compile: unsafe extern "C" fn(Program, i32, Strings) -> i32,
    destroy: unsafe extern "C" fn(*mut Program) -> i32,
    log: Getter,
    object: Getter,
    ptx: Getter,
    version: (i32, i32),
    /// The library's size, which tells its patch releases apart.
    bytes: u64,
}

impl Nvrtc {
    /// Loads the library of the toolkit at `root`, if it has one.
    pub fn open(root: &Path) -> Option<Self> {
        let folders = ["lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"]
            .map(|folder| root.join(folder));
        let found = |folder| Some((folder, entries(folder, "libnvrtc.so").into_iter().next()?));
        let (folder, path) = folders.iter().map(|folder| &**folder).find_map(found)?;
        // SAFETY: these are NVIDIA's libraries, with the signatures of its header. They are never
        // unloaded, so the functions stay valid.
        unsafe {
            // NVRTC loads this by name alone, which fails outside the system's folders.
            for builtins in entries(folder, "libnvrtc-builtins.so") {
                std::mem::forget(Library::new(&builtins));
            }
            let library = std::mem::ManuallyDrop::new(Library::new(&path).ok()?);
            macro_rules! function {
                ($name:literal) => {
                    *library.get($name).ok()?
                };
            }
            let get: unsafe extern "C" fn(&mut i32, &mut i32) -> i32 = function!("nvrtcVersion");
            let mut version = (0, 0);
            get(&mut version.0, &mut version.1);
            Some(Self {
                create: function!("nvrtcCreateProgram"),
                compile: function!("nvrtcCompileProgram"),
                destroy: function!("nvrtcDestroyProgram"),
                log: (function!("nvrtcGetProgramLogSize"), function!("nvrtcGetProgramLog")),
                object: (function!("nvrtcGetCUBINSize"), function!("nvrtcGetCUBIN")),
                ptx: (function!("nvrtcGetPTXSize"), function!("nvrtcGetPTX")),
                version,
                bytes: std::fs::metadata(&path).ok()?.len(),
            })
        }
    }

    /// As the driver counts releases: 12060 is 12.6.
    pub fn release(&self) -> u32 {
        (self.version.0 * 1000 + self.version.1 * 10) as u32
    }

    pub fn identity(&self) -> String {
        format!("NVRTC {:?} of {} bytes", self.version, self.bytes)
    }

    /// Skips the runtime's declarations, and NVRTC's own cache, for which it would start the driver.
    pub fn quick_flags(&self) -> &'static str {
        if self.version >= (12, 9) { "-w -minimal -no-cache" } else { "-w -minimal" }
    }

    /// Gives the object and its PTX, or else the log.
    pub fn compile(&self, source: &str, flags: &[String]) -> Result<[Vec<u8>; 2], String> {
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let source = text(source)?;
        let flags = flags.iter().map(|flag| text(flag)).collect::<Result<Vec<_>, _>>()?;
        let flags: Vec<*const c_char> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let (mut program, none) = (ptr::null_mut(), ptr::null());
        // SAFETY: the strings outlive the program, and each result is read into a buffer of its size.
        unsafe {
            let name = c"kernel.hip".as_ptr();
            let status = (self.create)(&mut program, source.as_ptr(), name, 0, none, none);
            if status != 0 {
                return Err(format!("nvrtcCreateProgram gave {status}"));
            }
            let compiled = (self.compile)(program, flags.len() as i32, flags.as_ptr()) == 0;
            let read = |(size_of, get): Getter| {
                let mut size = 0;
                size_of(program, &mut size);
                let mut bytes = vec![0; size];
                get(program, bytes.as_mut_ptr());
                bytes
            };
            let results = match compiled {
                true => Ok([self.object, self.ptx].map(read)),
                false => Err(String::from_utf8_lossy(&read(self.log)).replace('\0', "")),
            };
            (self.destroy)(&mut program);
            results
        }
    }
}
