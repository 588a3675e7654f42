//! Finding a vendor's driver among the shared libraries.

use core::error::Error as _;
use std::format;
use std::path::{Path, PathBuf};
use std::string::ToString;
use std::vec::Vec;

use libloading::Library;

use super::{Error, ErrorKind, Vendor};

/// The newest first. The last is the name that only development packages have.
const HIP: [&str; 5] = [
    "libamdhip64.so.8",
    "libamdhip64.so.7",
    "libamdhip64.so.6",
    "libamdhip64.so.5",
    "libamdhip64.so",
];

/// The first library that loads, or `None` if none is installed.
pub(super) fn open(vendor: Vendor) -> Option<Result<Library, Error>> {
    #[cfg(feature = "hip-sys")]
    if vendor == Vendor::Amd {
        return Some(Ok(libloading::os::unix::Library::this().into()));
    }
    let mut broken = None;
    for path in candidates(vendor) {
        // SAFETY: loading runs the library's initialisers, which the vendor makes safe to run.
        let reason = match unsafe { Library::new(&path) } {
            Ok(library) => return Some(Ok(library)),
            Err(error) => error.source().map_or_else(|| error.to_string(), ToString::to_string),
        };
        if is_installed(&path, &reason) {
            let text = format_args!("{} is installed, but does not load: {reason}", path.display());
            broken.get_or_insert_with(|| Error::at_length(ErrorKind::BrokenDriver, text));
        }
    }
    broken.map(Err)
}

fn candidates(vendor: Vendor) -> Vec<PathBuf> {
    if vendor == Vendor::Nvidia {
        return ["libcuda.so.1", "nvcuda.dll"].map(PathBuf::from).into();
    }
    // Newer packages of ROCm do not tell the system's loader where they are.
    let entries = std::fs::read_dir("/opt/rocm").into_iter().flatten().flatten();
    let cores = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("core"));
    let mut cores: Vec<PathBuf> = cores.map(|entry| entry.path()).collect();
    cores.sort_by_key(|path| core::cmp::Reverse((path.as_os_str().len(), path.clone())));
    let within = |root: PathBuf| HIP.map(|name| root.join("lib").join(name));
    let chosen = std::env::var_os("ROCM_PATH").filter(|root| !root.is_empty()).map(PathBuf::from);
    let usual = [PathBuf::from("/opt/rocm")].into_iter().chain(cores).flat_map(within);
    chosen.into_iter().flat_map(within).chain(HIP.map(PathBuf::from)).chain(usual).collect()
}

/// A loader that finds no file blames the name that it was given. One that finds a file blames its
/// whole path, or a library that it needs.
fn is_installed(path: &Path, reason: &str) -> bool {
    if path.components().count() > 1 {
        return path.exists();
    }
    let blamed = reason.trim_start_matches("Error loading shared library ");
    cfg!(target_os = "linux") && !blamed.starts_with(&format!("{}:", path.display()))
}
