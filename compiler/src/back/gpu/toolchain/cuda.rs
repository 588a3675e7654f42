//! NVIDIA's compilers, whose objects carry PTX for later GPUs.

use std::path::{Path, PathBuf};

use hardwire_kernels::hip::Object;

use super::nvrtc::Nvrtc;
use super::{output_of, run, search};
use crate::back::gpu::machine::Machine;
use crate::{Error, Result};

pub(super) struct Cuda {
    tool: Tool,
    /// As the driver counts releases: 12060 is 12.6.
    release: u32,
    keeps_ptx: bool,
}

enum Tool {
    Nvrtc(Nvrtc),
    Nvcc(PathBuf),
}

impl Cuda {
    /// The first compiler that is new enough, with its version and its flags.
    pub fn find(machine: &Machine) -> Result<(Self, String, String)> {
        let least = match machine.capability {
            ..100 => 12_040,
            100 | 120 => 12_080,
            103 | 121 => 12_090,
            _ => 13_000,
        };
        let mut too_old = None;
        for root in search::cuda_roots() {
            match Self::nvrtc(&root, machine).or_else(|| Self::nvcc(&root, machine)) {
                Some(found) if found.0.release >= least => return Ok(found),
                Some((cuda, ..)) => too_old = too_old.or(Some((cuda.release, root))),
                None => {}
            }
        }
        let problem = match (too_old, search::named_cuda_root()) {
            (Some((release, root)), _) => {
                let [least, release] = [least, release].map(Object::release_name);
                format!("it needs CUDA {least} or later, and {} holds {release}", root.display())
            }
            (_, Some((variable, root))) => {
                format!("{variable} is {}, which holds neither NVRTC nor nvcc", root.display())
            }
            _ => "neither NVRTC nor nvcc was found".to_owned(),
        };
        Err(Error::new(format!("there is no compiler for {}: {problem}", machine.name)).with_help(
            "install the CUDA toolkit, or run `pip install 'nvidia-cuda-nvrtc==13.0.*'`, \
             and set CUDA_HOME to the folder that holds its `lib`",
        ))
    }

    fn nvrtc(root: &Path, machine: &Machine) -> Option<(Self, String, String)> {
        let nvrtc = Nvrtc::open(root)?;
        // Some releases of NVRTC take a generic lambda for host code unless told otherwise.
        let flags = format!("-arch={} {FLAGS} -default-device ", machine.compiler_name);
        let (release, version) = (nvrtc.release(), nvrtc.identity());
        let (flags, keeps_ptx) = (flags + nvrtc.quick_flags(), machine.runs_on_later());
        Some((Self { tool: Tool::Nvrtc(nvrtc), release, keeps_ptx }, version, flags))
    }

    fn nvcc(root: &Path, machine: &Machine) -> Option<(Self, String, String)> {
        let nvcc = root.join("bin").join("nvcc");
        let version = output_of(&nvcc, "--version")?;
        let (major, minor) =
            version.split_once("release ")?.1.split(',').next()?.split_once('.')?;
        let release = major.parse::<u32>().ok()? * 1000 + minor.parse::<u32>().ok()? * 10;
        let name = machine.compiler_name;
        let flags = format!("-gencode=arch={},code={name} {FLAGS}", name.replace("sm", "compute"));
        let keeps_ptx = machine.runs_on_later();
        Some((Self { tool: Tool::Nvcc(nvcc), release, keeps_ptx }, version, flags))
    }

    /// Gives the object, or else the log.
    pub fn compile(&self, source: &str, flags: &[String]) -> Result<Vec<u8>, String> {
        let [code, ptx] = match &self.tool {
            Tool::Nvrtc(nvrtc) => nvrtc.compile(source, flags)?,
            Tool::Nvcc(nvcc) => {
                let make = |what: &str| {
                    run(nvcc, "kernel.cu", source, &[flags, &[what.to_owned()]].concat())
                };
                [make("-cubin")?, if self.keeps_ptx { make("-ptx")? } else { Vec::new() }]
            }
        };
        let ptx = if self.keeps_ptx { trimmed(&ptx) } else { String::new() };
        let trailer = Object { code: &code, ptx: &ptx, release: self.release }.trailer();
        Ok(code.into_iter().chain(ptx.into_bytes()).chain(trailer).collect())
    }
}

/// Products are fused only where a kernel asks, so that each operation rounds as on a CPU.
const FLAGS: &str = "-std=c++17 -fmad=false";

/// PTX without its indentation and the compiler's comments, which are a third of it.
fn trimmed(ptx: &[u8]) -> String {
    let ptx = String::from_utf8_lossy(ptx);
    let lines = ptx.trim_end_matches('\0').lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with("// "))
        .flat_map(|it| [it, "\n"])
        .collect()
}
