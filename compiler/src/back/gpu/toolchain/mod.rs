//! The vendors' compilers: NVRTC or nvcc for NVIDIA, and clang for AMD.

mod clang;
mod nvrtc;
mod search;
mod workarounds;

use std::path::{Path, PathBuf};
use std::process::Command;

use nvrtc::Nvrtc;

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
    Nvrtc(Nvrtc),
    /// A program, and the name of the source file that it expects.
    Program(PathBuf, &'static str),
}

impl Toolchain {
    pub fn find(machine: &Machine) -> Result<Self> {
        match machine.vendor {
            Vendor::Nvidia => Self::nvidia(machine),
            Vendor::Amd => Self::amd(machine),
        }
    }

    fn new(compiler: Compiler, version: &str, flags: &str) -> Self {
        let identity = format!("{version}\n{flags}");
        Self { compiler, flags: flags.split_whitespace().map(String::from).collect(), identity }
    }

    /// Products are fused only where a kernel asks, so that each operation rounds as on a CPU.
    fn nvidia(machine: &Machine) -> Result<Self> {
        let Machine { name, compiler_name, .. } = machine;
        let roots = search::cuda_roots();
        for root in &roots {
            if let Some(nvrtc) = Nvrtc::open(root) {
                // Some releases of NVRTC take a generic lambda for host code unless told otherwise.
                let flags =
                    format!("-arch={compiler_name} -std=c++17 -fmad=false -default-device ");
                let flags = flags + nvrtc.quick_flags();
                let version = nvrtc.identity();
                return Ok(Self::new(Compiler::Nvrtc(nvrtc), &version, &flags));
            }
            let nvcc = root.join("bin").join("nvcc");
            if let Some(version) = output_of(&nvcc, "--version") {
                let virtual_name = compiler_name.replace("sm", "compute");
                let flags = format!(
                    "-cubin -gencode=arch={virtual_name},code={compiler_name} -std=c++17 -fmad=false"
                );
                return Ok(Self::new(Compiler::Program(nvcc, "kernel.cu"), &version, &flags));
            }
        }
        let problem = match search::named_cuda_root() {
            Some((variable, root)) => {
                format!("{variable} is {}, which holds neither NVRTC nor nvcc", root.display())
            }
            None => "neither NVRTC nor nvcc was found".to_owned(),
        };
        Err(Error::new(format!("there is no compiler for {name}: {problem}")).with_help(
            "install the CUDA toolkit, or run `pip install 'nvidia-cuda-nvrtc==13.0.*'`, \
             and set CUDA_HOME to the folder that holds its `lib`",
        ))
    }

    fn amd(machine: &Machine) -> Result<Self> {
        let name = machine.name;
        if let Some((clang, version)) = clang::find(name) {
            let flags = format!(
                "-x hip -std=c++17 -O3 -w -ffp-contract=off -fno-strict-aliasing \
                 --offload-arch={name} --offload-device-only --no-gpu-bundle-output \
                 -nogpulib -nogpuinc -mcode-object-version=5 -fuse-cuid=none"
            ) + &workarounds::flags(name);
            return Ok(Self::new(Compiler::Program(clang, "kernel.hip"), &version, &flags));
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
            Compiler::Nvrtc(nvrtc) => nvrtc.compile(source, &self.flags),
            Compiler::Program(program, file) => run(program, file, source, &self.flags)
                .unwrap_or_else(|error| Err(format!("cannot run {}: {error}", program.display()))),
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

/// Gives the object, or else the compiler's log. Paths are relative, to keep them out of the object.
fn run(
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
