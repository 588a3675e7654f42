//! A stand-in `libamdhip64` that executes AMD GPU machine code on the host. It is a test tool.
//!
//! `hip` is the library's C interface. `object` loads a code object, whose listing `isa` parses
//! and turns into closures. `dispatch` runs them on each wave of a grid, and `memory` and `lds`
//! check every access. The semantics are those of AMD's CDNA and RDNA ISA manuals.

mod chip;
mod dispatch;
mod hip;
mod isa;
mod lds;
mod memory;
mod object;
mod trace;

/// An error is a sentence for the author of the kernel.
type Result<T> = std::result::Result<T, String>;
