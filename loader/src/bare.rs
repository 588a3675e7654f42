//! Runs a plan where it lies, with no `std` and no allocator, so that firmware can take an update.
//!
//! The plan must be binary, for a processor, and saved by a release that lays programs out as this
//! one does. `hardwire build OLD.plan --out NEW.plan` saves an older one again.

use core::mem::MaybeUninit;
use core::slice;

pub use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::cpu::{Function, KERNELS};
use hardwire_program::{ALIGN, Flaw, Image, Program};
use hardwire_runtime::Engine;
use hardwire_runtime::cpu::{Alone, Build, Machine};

use crate::data::{self, Input, Outputs};
use crate::error::{Result, ensure, error};
use crate::file::Sections;
use crate::link::link;
use crate::selection::Selection;

/// The kernels that a program links and lets plans call, as a `&'static [Kernel]`.
///
/// Each name is an instruction set, or one kernel as `hardwire inspect` shows it:
/// `kernels!["integer", "general::copy"]`.
#[macro_export]
macro_rules! kernels {
    ($($name:literal),* $(,)?) => {{
        use $crate::bare::{Kernel, select};

        static LINKED: [Kernel; select::<0>(&[$($name),*]).1] = select(&[$($name),*]).0;
        &LINKED
    }};
}

/// The first `N` kernels that have one of these names, and the number of them all.
#[doc(hidden)]
pub const fn select<const N: usize>(mut names: &[&str]) -> ([Kernel; N], usize) {
    let (mut found, mut count) = ([KERNELS[0]; N], 0);
    while let [name, later @ ..] = names {
        let (before, mut rest) = (count, KERNELS.as_slice());
        while let [kernel, others @ ..] = rest {
            if kernel.is_named(name) {
                if count < N {
                    found[count] = *kernel;
                }
                count += 1;
            }
            rest = others;
        }
        assert!(count > before, "there is no such instruction set or kernel");
        names = later;
    }
    (found, count)
}

/// A verified plan, with its arena and its states in the caller's memory.
pub struct Model<'a> {
    build: Build,
    arena: &'a mut [u8],
    threads: Alone,
    selection: Selection,
}

impl<'a> Model<'a> {
    /// Verifies a plan's file, which starts at a multiple of 64 bytes, and makes it ready to run.
    ///
    /// `memory` needs the plan's arena, a word for each of its kernels, and up to 63 bytes to align
    /// them. On a 64-bit processor it also holds the steps. The error says how much that is.
    ///
    /// # Safety
    /// `hardwire build` wrote the plan: the checks catch accidents, not forgeries.
    pub unsafe fn new(file: &'a [u8], kernels: &[Kernel], memory: &'a mut [u8]) -> Result<Self> {
        let is_aligned = file.as_ptr().addr().is_multiple_of(ALIGN);
        ensure!(is_aligned, Argument, "the plan must start at a multiple of {ALIGN} bytes");
        let sections = Sections::read(file)?;
        let (stored, text) = sections.image().ok_or_else(|| {
            error!(
                Newer,
                "the plan is another release's; save it again with this one's `hardwire build`"
            )
        })?;
        let mut room = Room { given: memory.len(), used: 0, rest: memory };
        let words = match stored.width == size_of::<isize>() {
            // SAFETY: any bytes are words, and the section is aligned as the file is.
            true => unsafe { stored.bytes.align_to().1 },
            false => room.fill(stored.widened().len(), stored.widened())?,
        };
        let image = Image { words, text, weights: sections.weights };
        let program = Program::verify(image, kernels).map_err(|flaw| match flaw {
            Flaw::UnknownKernel(_) => {
                error!(Newer, "the plan calls a kernel that this program does not link")
            }
            _ => flaw.into(),
        })?;
        let (probe, functions) = link(program, kernels)?;
        let contents = program.contents();
        let count = program.list(contents.kernels).len();
        let arena = room.take(contents.arena_bytes + count * size_of::<Function>() + 8, ALIGN)?;
        let (arena, rest) = arena.split_at_mut(contents.arena_bytes);
        let functions = Room { rest, ..room }.fill(count, functions)?;
        arena.fill(0);
        // SAFETY: `link` gave the probe and the functions. The model borrows all that they point to,
        // and makes the text of each error its own.
        let build = unsafe {
            let lasting = core::mem::transmute::<
                (Program<'_>, &[Function]),
                (Program<'static>, &'static [Function]),
            >;
            let (program, functions) = lasting((program, functions));
            Build::new(program, probe, functions, &[])
        };
        let mut model = Self { build, arena, threads: Alone, selection: Selection::new(program) };
        model.reset().map(|()| model)
    }

    fn machine(&mut self) -> Result<Machine<'_>> {
        let machine = Machine::new(&self.build, self.arena, &mut self.threads);
        machine.ok_or_else(|| error!(WrongTarget, "the processor cannot run the plan"))
    }

    /// Chooses the entry that the calls which follow resize and run. At the start, it is the first.
    pub fn select(&mut self, entry: &str) -> Result<()> {
        self.selection.select(self.build.program(), entry)
    }

    /// Sets the size of each open dimension for the runs that follow. They start as the least.
    pub fn resize(&mut self, sizes: &[usize]) -> Result<()> {
        self.selection.resize(self.build.program(), sizes)
    }

    /// Runs once on a slice for each input, in the plan's order.
    pub fn run(&mut self, inputs: &[Input<'_>]) -> Result<Outputs<'_>> {
        let (program, selection) = (self.build.program(), self.selection.clone());
        data::run(&mut self.machine()?, &selection.layout(program)?, inputs.iter().copied())?;
        let layout = self.selection.layout(program)?;
        Ok(Outputs {
            layout,
            block: &self.arena[program.schedules()[layout.index()].outputs.range()],
        })
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<()> {
        Ok(self.machine()?.reset()?)
    }

    /// Checks the weights and the answer to the input that `--self-test` stored, and resets the states.
    pub fn self_test(&mut self) -> Result<()> {
        data::self_test(&mut self.machine()?)
    }
}

impl core::fmt::Debug for Model<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.build.program().fmt(f)
    }
}

/// Hands out the caller's memory.
struct Room<'a> {
    given: usize,
    used: usize,
    rest: &'a mut [u8],
}

impl<'a> Room<'a> {
    fn take(&mut self, bytes: usize, align: usize) -> Result<&'a mut [u8]> {
        let (skipped, given) = (self.rest.as_ptr().addr().wrapping_neg() % align, self.given);
        self.used = self.used.saturating_add(skipped).saturating_add(bytes);
        let taken = self.rest.split_off_mut(..skipped.saturating_add(bytes));
        let needed = self.used;
        let lacking =
            || error!(Resources, "the plan needs at least {needed} bytes of memory, not {given}");
        Ok(&mut taken.ok_or_else(lacking)?[skipped..])
    }

    fn fill<T>(&mut self, count: usize, items: impl Iterator<Item = T>) -> Result<&'a [T]> {
        let start = self.take(count * size_of::<T>(), align_of::<T>())?.as_mut_ptr();
        // SAFETY: the bytes are aligned and long enough, and a word leaves each of them initialised.
        let places: &mut [MaybeUninit<T>] =
            unsafe { slice::from_raw_parts_mut(start.cast(), count) };
        let written =
            places.iter_mut().zip(items).map(|(place, item)| _ = place.write(item)).count();
        // SAFETY: that many were written.
        Ok(unsafe { slice::from_raw_parts(places.as_ptr().cast(), written) })
    }
}
