//! What the selection knows about each architecture.

use crate::{Error, Result, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vendor {
    Nvidia,
    Amd,
}

/// An architecture, with the size of its usual product.
#[derive(Debug)]
pub(super) struct Machine {
    pub name: &'static str,
    pub vendor: Vendor,
    /// Whether it has the copy engine, clusters and warpgroup products.
    pub hopper: bool,
    /// The threads that run in step.
    pub wave: usize,
    /// The multiprocessors. Code runs on any number, but is balanced for this one.
    pub processors: usize,
    /// The most shared memory that a workgroup can have.
    pub shared_bytes: usize,
}

pub(super) const MACHINES: &[Machine] = &[
    Machine {
        name: "sm_90",
        vendor: Vendor::Nvidia,
        hopper: true,
        wave: 32,
        processors: 132,
        shared_bytes: 227 << 10,
    },
    Machine::amd("gfx90a", 64, 104),
    Machine::amd("gfx942", 64, 304),
    Machine { shared_bytes: 160 << 10, ..Machine::amd("gfx950", 64, 256) },
    Machine::amd("gfx1100", 32, 48),
    Machine::amd("gfx1151", 32, 20),
    Machine::amd("gfx1201", 32, 32),
];

impl Machine {
    /// CDNA has waves of 64. RDNA has waves of 32, and its processors are pairs of compute units.
    const fn amd(name: &'static str, wave: usize, processors: usize) -> Self {
        Self { name, vendor: Vendor::Amd, hopper: false, wave, processors, shared_bytes: 64 << 10 }
    }

    pub fn of(target: &Target) -> Result<&'static Self> {
        let name = target.to_string();
        MACHINES.iter().find(|machine| machine.name == name).ok_or_else(|| {
            Error::new(format!("there are no GPU kernels for `{name}`"))
                .with_help(format!("the GPU targets are {}", Target::GPUS.join(", ")))
        })
    }

    /// The cycles that `threads` take if each runs this many instructions.
    ///
    /// A multiprocessor issues for four waves a cycle, but one wave alone mostly waits for itself.
    pub fn issue_cycles(&self, threads: usize, instructions: usize) -> f64 {
        const LONE_WAVE: f64 = 3.0;
        let waves = threads.div_ceil(self.wave) as f64 / (4 * self.processors) as f64;
        instructions as f64 * waves.max(LONE_WAVE)
    }
}
