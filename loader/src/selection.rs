//! Which entry a model's next run takes, and at which sizes.

use hardwire_program::{MAX_DIMENSIONS, Program};
use hardwire_runtime::Layout;

use crate::error::{Result, error};

#[derive(Clone)]
pub(crate) struct Selection {
    entry: usize,
    /// Of every entry's dimensions, so that each keeps its own while another runs.
    sizes: heapless::Vec<usize, MAX_DIMENSIONS>,
}

impl Selection {
    /// The first entry, and the least sizes that have schedules.
    pub fn new(program: Program<'_>) -> Self {
        let first = program.entries().map(|entry| &program.schedules()[entry.schedules[0]]);
        Self { entry: 0, sizes: first.flat_map(|it| program.list(it.sizes)).copied().collect() }
    }

    pub fn select(&mut self, program: Program<'_>, name: &str) -> Result<()> {
        self.entry = find(program, name)?;
        Ok(())
    }

    pub fn resize(&mut self, program: Program<'static>, sizes: &[usize]) -> Result<()> {
        Layout::choose(program, self.entry, sizes)?;
        self.sizes[program.entry(self.entry).dimensions()].copy_from_slice(sizes);
        Ok(())
    }

    pub fn layout(&self, program: Program<'static>) -> Result<Layout<'_>> {
        let sizes = &self.sizes[program.entry(self.entry).dimensions()];
        Ok(Layout::choose(program, self.entry, sizes)?)
    }
}

/// The index of the entry with this name.
pub(crate) fn find(program: Program<'_>, name: &str) -> Result<usize> {
    let names =
        core::fmt::from_fn(|f| program.entry_names().try_for_each(|it| write!(f, " `{it}`")));
    let missing = || error!(Argument, "the plan has no entry `{name}`; it has{names}");
    program.entry_names().position(|it| it == name).ok_or_else(missing)
}
