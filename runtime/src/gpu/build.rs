//! A program for a GPU, linked to its code.

use hardwire_program::Program;

use super::HostCall;

/// What a GPU loads.
#[derive(Clone, Copy)]
pub struct Build {
    pub(super) program: Program<'static>,
    /// The bundle of the program's kernels.
    pub(super) objects: &'static [u8],
    /// The bundle of the kernels that no model changes. Without them, the driver copies the ports.
    pub(super) support: &'static [u8],
    pub(super) host_calls: &'static [HostCall],
}

impl Build {
    /// # Safety
    /// The kernels are those that the compiler wrote for this program, and each host call was
    /// generated for the step that names it. Whatever is not truly `'static` outlives every network
    /// that is loaded from the build, and every error that one returns.
    pub const unsafe fn new(
        program: Program<'static>,
        [objects, support]: [&'static [u8]; 2],
        host_calls: &'static [HostCall],
    ) -> Self {
        Self { program, objects, support, host_calls }
    }
}
