//! The vendors' compilers: NVRTC or nvcc for NVIDIA, and clang for AMD.

mod clang;
mod cuda;
mod nvrtc;
mod search;
mod workarounds;

use std::path::{Path, PathBuf};
use std::process::Command;

use cuda::Cuda;

use super::machine::{Machine, Vendor};
use crate::{Error, Result};

/// The environment variables that name a GPU compiler. A build script should watch them.
pub const TOOLCHAIN_VARIABLES: &[&str] =
    &["CUDA_HOME", "CUDA_PATH", "HARDWIRE_CLANG", "ROCM_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];

/// A compiler, set up for one architecture.
pub(super) struct Toolchain {
    compiler: Compiler,
    flags: Vec<String>,
    identity: String,
}

enum Compiler {
    Cuda(Cuda),
    Clang(PathBuf),
}

impl Toolchain {
    pub fn find(machine: &Machine) -> Result<Self> {
        match machine.vendor {
            Vendor::Nvidia => {
                let (cuda, version, flags) = Cuda::find(machine)?;
                Ok(Self::new(Compiler::Cuda(cuda), &version, &flags))
            }
            Vendor::Amd => Self::amd(machine),
        }
    }

    fn new(compiler: Compiler, version: &str, flags: &str) -> Self {
        let identity = format!("{version}\n{flags}");
        Self { compiler, flags: flags.split_whitespace().map(String::from).collect(), identity }
    }

    fn amd(machine: &Machine) -> Result<Self> {
        let name = machine.name;
        if let Some((clang, version)) = clang::find(name) {
            let flags = format!(
                "-x hip -std=c++17 -O3 -w -ffp-contract=off -fno-strict-aliasing \
                 --offload-arch={name} --offload-device-only --no-gpu-bundle-output \
                 -nogpulib -nogpuinc -mcode-object-version=5 -fuse-cuid=none"
            ) + &workarounds::flags(name);
            return Ok(Self::new(Compiler::Clang(clang), &version, &flags));
        }
        let problem = match search::variable("HARDWIRE_CLANG") {
            Some(clang) => {
                format!(
                    "HARDWIRE_CLANG is {}, which is no clang that builds for it",
                    clang.display()
                )
            }
            None => "no clang that builds for it was found".to_owned(),
        };
        Err(Error::new(format!("there is no compiler for {name}: {problem}")).with_help(
            "install ROCm, or a recent clang and lld (`apt install clang-22 lld-22`), \
             and set HARDWIRE_CLANG to that clang if it is not on the PATH",
        ))
    }

    /// The version and the flags: all that decides an object besides its source.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let compiled = match &self.compiler {
            Compiler::Cuda(cuda) => cuda.compile(source, &self.flags),
            Compiler::Clang(clang) => run(clang, "kernel.hip", source, &self.flags),
        };
        compiled.map_err(|log| {
            let log: Vec<&str> = log.lines().take(30).collect();
            Error::new(format!("the GPU compiler failed:\n{}", log.join("\n")))
                .with_help("kernels need CUDA 12.4 or later, or clang 17 or later with its lld")
        })
    }
}

fn output_of(program: &Path, argument: &str) -> Option<String> {
    let output = Command::new(program).arg(argument).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Gives the object, or else the compiler's log.
fn run(program: &Path, file: &str, source: &str, flags: &[String]) -> Result<Vec<u8>, String> {
    run_in_folder(program, file, source, flags)
        .unwrap_or_else(|error| Err(format!("cannot run {}: {error}", program.display())))
}

/// Paths are relative, to keep them out of the object.
fn run_in_folder(
    program: &Path,
    file: &str,
    source: &str,
    flags: &[String],
) -> std::io::Result<Result<Vec<u8>, String>> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(file), source)?;
    let bare = program.components().count() == 1;
    let mut command =
        Command::new(if bare { program.into() } else { std::path::absolute(program)? });
    let output = command.args(flags).args([file, "-o", "object"]).current_dir(&folder).output()?;
    if !output.status.success() {
        return Ok(Err(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    std::fs::read(folder.path().join("object")).map(Ok)
}
