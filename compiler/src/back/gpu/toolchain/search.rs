//! Where compilers may be. A variable that names one ends the search, right or wrong.

use std::env;
use std::path::{Path, PathBuf};

pub(super) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(super) fn named_cuda_root() -> Option<(&'static str, PathBuf)> {
    ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(|name| Some((name, variable(name)?)))
}

/// The entries of a folder whose names start with `prefix`, the last name first.
pub(super) fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let named = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = named.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

/// Folders that may hold NVRTC in `lib` or nvcc in `bin`: toolkits, and then pip's packages.
pub(super) fn cuda_roots() -> Vec<PathBuf> {
    if let Some((_, root)) = named_cuda_root() {
        return vec![root];
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let usual = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from);
    let user = env::home_dir().map(|home| home.join(".local"));
    let mut roots: Vec<PathBuf> = environments.chain(on_path).chain(usual).chain(user).collect();
    let pythons: Vec<PathBuf> =
        roots.iter().flat_map(|root| entries(&root.join("lib"), "python3")).collect();
    for python in pythons {
        for packages in ["site-packages", "dist-packages"] {
            roots.extend(
                ["cu13", "cuda_nvrtc"].map(|name| python.join(packages).join("nvidia").join(name)),
            );
        }
    }
    roots
}

/// ROCm's own clang, and then those on the `PATH`, the newest first.
pub(super) fn clangs() -> Vec<PathBuf> {
    if let Some(clang) = variable("HARDWIRE_CLANG") {
        return vec![clang];
    }
    let rocm = variable("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into());
    let numbered = (17..=26).rev().map(|version| format!("clang-{version}").into());
    let last = ["amdclang", "clang"].map(PathBuf::from);
    [rocm.join("llvm/bin/clang")].into_iter().chain(numbered).chain(last).collect()
}
