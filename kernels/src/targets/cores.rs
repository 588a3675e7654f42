//! The microcontrollers that the compiler writes machine code for.

/// What the machine code of an integer layer is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instructions {
    /// ARMv6-M, which every Cortex-M has.
    Thumb,
    /// Thumb-2 with the DSP extension.
    Dsp,
    /// The same with Helium's integer vectors.
    Helium,
    /// RV32I with multiplication.
    RiscV,
}

/// A microcontroller's core.
#[derive(Clone, Copy, Debug)]
pub struct Core {
    /// What it runs.
    pub instructions: Instructions,
    /// Its name for `-Ctarget-cpu`.
    pub cpu: &'static str,
    /// The usual Rust target for it.
    pub triple: &'static str,
    /// How the Rust targets start whose programs can hold its code.
    pub triples: &'static [&'static str],
    /// The same for those that promise its instructions, and so take it unasked.
    pub default_for: &'static [&'static str],
}

impl Core {
    /// Whether a program for this Rust target can hold its code.
    pub fn suits(&self, triple: &str) -> bool {
        self.triples.iter().any(|start| triple.starts_with(start))
    }
}

const CORTEX_M: &[&str] = &["thumbv6m-", "thumbv7m-", "thumbv7em-", "thumbv8m."];

pub(super) const M0_PLUS: Core = Core {
    instructions: Instructions::Thumb,
    cpu: "cortex-m0plus",
    triple: "thumbv6m-none-eabi",
    triples: CORTEX_M,
    default_for: CORTEX_M,
};

pub(super) const M4: Core = Core {
    instructions: Instructions::Dsp,
    cpu: "cortex-m4",
    triple: "thumbv7em-none-eabihf",
    triples: &["thumbv7em-"],
    default_for: &["thumbv7em-"],
};

pub(super) const M7: Core = Core { cpu: "cortex-m7", default_for: &[], ..M4 };

/// No Rust target promises its DSP extension, which is optional.
pub(super) const M33: Core = Core {
    cpu: "cortex-m33",
    triple: "thumbv8m.main-none-eabihf",
    triples: &["thumbv8m.main-"],
    ..M7
};

/// Start-up code turns the vector registers on only for a hard-float target.
pub(super) const M55: Core =
    Core { instructions: Instructions::Helium, cpu: "cortex-m55", triples: &[M33.triple], ..M33 };

pub(super) const M85: Core = Core { cpu: "cortex-m85", ..M55 };

pub(super) const RV32: Core = Core {
    instructions: Instructions::RiscV,
    cpu: "generic-rv32",
    triple: "riscv32imac-unknown-none-elf",
    triples: &["riscv32im"],
    default_for: &["riscv32im"],
};
