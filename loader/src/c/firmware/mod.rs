//! The C interface of a library for a microcontroller, with no `std`, heap or formatting.
//!
//! The safety contract of each function is the header's: a pointer is null, misaligned, or valid.

mod checks;

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Release;
use core::{ptr, slice};

use hardwire_program::{ALIGN, Port};
use hardwire_runtime::cpu::{Alone, Build, Machine};
use hardwire_runtime::{Engine, Layout};

pub use self::checks::last_error;
use self::checks::{Result, aligned_to, alone, array, checked, ensure, failure, status};
use super::abi::{Buffer, DESTROYED, EntryInfo, IDLE, Info, Status};
use crate::data::{Outputs, holds};

const NO_PORT: (Status, &CStr) = (Status::BadArgument, c"the model has no port of that index");

/// Busy while a model uses the fast RAM, which all of a library's share.
static FAST_RAM: AtomicU32 = AtomicU32::new(0);

/// A model's code and descriptions. Its entries have `N` open dimensions in all.
///
/// A `PLAIN` one has none, no `bool` input and no output that a run can leave short. Its `places`
/// then spare it the kilobytes of code that read a program's ports.
pub struct Library<const N: usize, const PLAIN: bool> {
    pub build: &'static Build,
    pub target: &'static CStr,
    pub entries: &'static [EntryInfo],
    /// Of each entry's inputs and outputs, in its first schedule.
    pub places: &'static [[&'static [Place]; 2]],
    pub has_fast_ram: bool,
}

/// Where a port lies in the arena.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub offset: usize,
    pub bytes: usize,
    pub align: usize,
}

/// `hardwire_model`. Its arena follows it.
#[repr(C, align(64))]
pub struct Model<const N: usize> {
    state: AtomicU32,
    choice: Choice<N>,
}

struct Choice<const N: usize> {
    entry: usize,
    sizes: [usize; N],
}

/// The memory that a model needs where a word has 32 bits.
pub fn memory_bytes(arena_bytes: usize, dimensions: usize) -> usize {
    (4 * (2 + dimensions)).next_multiple_of(ALIGN) + arena_bytes.next_multiple_of(ALIGN)
}

impl<const N: usize, const PLAIN: bool> Library<N, PLAIN> {
    fn arena_bytes(&self) -> usize {
        self.build.program().contents().arena_bytes.next_multiple_of(ALIGN)
    }

    pub unsafe fn describe(&self, info: *mut Info) -> Status {
        let bytes = size_of::<Model<N>>() + self.arena_bytes();
        let found = Info::new(self.target.as_ptr(), bytes, &self.entries[0]);
        // SAFETY: a pointer that passes the checks is valid.
        status(checked(info).map(|info| unsafe { info.write(found) }))
    }

    pub unsafe fn entries(&self, list: *mut *const EntryInfo, count: *mut usize) -> Status {
        // SAFETY: pointers that pass the checks are valid.
        status(checked(list).and(checked(count)).map(|_| unsafe {
            (*list, *count) = (self.entries.as_ptr(), self.entries.len());
        }))
    }

    pub unsafe fn create(
        &self,
        memory: *mut u8,
        bytes: usize,
        model: *mut *mut Model<N>,
    ) -> Status {
        let (program, start) = (self.build.program(), memory.cast::<Model<N>>());
        let mut choice = Choice { entry: 0, sizes: [0; N] };
        if N > 0 {
            for entry in program.entries() {
                let least = program.schedules()[entry.schedules[0]].sizes;
                choice.sizes[entry.dimensions()].copy_from_slice(program.list(least));
            }
        }
        // SAFETY: pointers that pass the checks are valid, and the memory is large enough.
        status(checked(model).and_then(|model| unsafe {
            model.write(ptr::null_mut());
            let needed = size_of::<Model<N>>() + self.arena_bytes();
            checked(start).and(ensure(bytes >= needed, c"the memory is too small"))?;
            // This loop is shorter than `memset`.
            (0..needed / 4).for_each(|at| memory.cast::<u32>().add(at).write_volatile(0));
            ((*start).state, (*start).choice) = (IDLE.into(), choice);
            if program.contents().initial_state.get().is_some() {
                self.reset(start);
            }
            model.write(start);
            Ok(())
        }))
    }

    /// Has `body` use the model's arena alone.
    unsafe fn enter<T>(
        &self,
        model: *mut Model<N>,
        body: impl FnOnce(&mut [u8], &mut Choice<N>) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: it is memory that `create` was given, with the arena after it. Only the state is
        // borrowed until the model is this call's alone.
        unsafe {
            alone(&(*checked(model)?.as_ptr()).state, IDLE, || {
                let arena = slice::from_raw_parts_mut(model.add(1).cast(), self.arena_bytes());
                body(arena, &mut (*model).choice)
            })
        }
    }

    /// Has `body` use the arena, and the fast RAM if there is any.
    #[inline(always)]
    fn drive(&self, arena: &mut [u8], body: impl FnOnce(&mut Machine<'_>) -> Result) -> Result {
        let unsupported = (Status::WrongTarget, c"the model is for another processor");
        let run = || body(&mut Machine::new(self.build, arena, &mut Alone).ok_or(unsupported)?);
        if self.has_fast_ram { alone(&FAST_RAM, 0, run) } else { run() }
    }

    fn layout<'a>(&self, choice: &'a Choice<N>) -> Layout<'a> {
        let program = self.build.program();
        if N == 0 {
            return Layout::of(program, choice.entry);
        }
        let sizes = &choice.sizes[program.entry(choice.entry).dimensions()];
        Layout::choose(program, choice.entry, sizes).expect("`resize` chose it")
    }

    /// That of an input on side 0, or of an output.
    fn place(&self, choice: &Choice<N>, side: usize, index: usize) -> Option<Place> {
        if PLAIN {
            return self.places.get(choice.entry)?[side].get(index).copied();
        }
        let (program, layout) = (self.build.program(), self.layout(choice));
        let schedule = &program.schedules()[layout.index()];
        let block = [&schedule.inputs, &schedule.outputs][side];
        let port = program.list(block.ports).get(index)?;
        let (offset, align) = (block.offset + port.offset, port.dtype.get().size());
        Some(Place { offset, bytes: layout.bytes(port), align })
    }

    #[inline(never)]
    fn execute(&self, arena: &mut [u8], choice: &Choice<N>) -> Result {
        self.drive(arena, |machine| {
            if PLAIN {
                let schedule = if self.places.len() == 1 { 0 } else { choice.entry };
                return machine.execute(schedule, None).map_err(failure);
            }
            let layout = self.layout(choice);
            let block = machine.inputs(layout.index());
            let is_sound =
                |it: &Port| holds(it.dtype.get(), &block[it.offset..][..layout.bytes(it)]);
            ensure(
                layout.inputs().iter().all(is_sound),
                c"an input has a bool that is not 0 or 1",
            )?;
            machine.run(&layout, None).map_err(failure)
        })
    }

    /// Checks that there is a buffer for each port of a side, and that each could hold it.
    unsafe fn buffers<'a>(
        &self,
        choice: &Choice<N>,
        side: usize,
        (start, count): (*const Buffer, usize),
    ) -> Result<&'a [Buffer]> {
        let ports = self.places[choice.entry][side].len();
        ensure(count == ports, c"the count of buffers is wrong")?;
        // SAFETY: the contract is the same.
        let buffers = unsafe { array(start, count) }?;
        for (index, buffer) in buffers.iter().enumerate() {
            let Place { bytes, align, .. } = self.place(choice, side, index).ok_or(NO_PORT)?;
            if bytes > 0 {
                aligned_to(buffer.data, align)?;
            }
            ensure(buffer.bytes == bytes, c"a buffer is not of its port's size")?;
        }
        Ok(buffers)
    }

    pub unsafe fn run(
        &self,
        model: *mut Model<N>,
        inputs: (*const Buffer, usize),
        outputs: (*const Buffer, usize),
    ) -> Status {
        // SAFETY: `buffers` matches each size to its port, and each buffer has the bytes it states.
        status(unsafe {
            self.enter(model, |arena, choice| {
                let sides = [self.buffers(choice, 0, inputs)?, self.buffers(choice, 1, outputs)?];
                let at = |side, index| self.place(choice, side, index).map_or(0, |it| it.offset);
                for (index, input) in sides[0].iter().enumerate() {
                    copy(input.data, arena.as_mut_ptr().add(at(0, index)), input.bytes);
                }
                self.execute(arena, choice)?;
                for (index, output) in sides[1].iter().enumerate() {
                    if PLAIN {
                        copy(arena.as_ptr().add(at(1, index)), output.data, output.bytes);
                        continue;
                    }
                    let layout = self.layout(choice);
                    let block =
                        &arena[self.build.program().schedules()[layout.index()].outputs.range()];
                    output.fill(Outputs { layout, block }.true_bytes(index));
                }
                Ok(())
            })
        })
    }

    pub unsafe fn invoke(&self, model: *mut Model<N>) -> Status {
        // SAFETY: the contract is the same.
        status(unsafe { self.enter(model, |arena, choice| self.execute(arena, choice)) })
    }

    /// Where an input lies, or on side 1 an output, or null.
    pub unsafe fn port(&self, model: *mut Model<N>, side: usize, index: usize) -> *mut u8 {
        // SAFETY: the contract is the same.
        let found =
            unsafe { self.enter(model, |_, it| self.place(it, side, index).ok_or(NO_PORT)) };
        status(found.map(drop));
        found.map_or(ptr::null_mut(), |it| {
            model.wrapping_add(1).cast::<u8>().wrapping_add(it.offset)
        })
    }

    pub unsafe fn select(&self, model: *mut Model<N>, entry: *const c_char) -> Status {
        // SAFETY: the header asks for a C string, and the search stops at its first wrong byte.
        status(checked(entry).and_then(|entry| unsafe {
            let is_it = |name: &str| {
                let mut bytes = name.bytes().chain([0]).enumerate();
                !name.contains('\0')
                    && bytes.all(|(at, it)| entry.cast::<u8>().add(at).read() == it)
            };
            let found = self.build.program().entry_names().position(is_it);
            let found = found.ok_or((Status::BadArgument, c"the model has no such entry"))?;
            self.enter(model, |_, choice| {
                choice.entry = found;
                Ok(())
            })
        }))
    }

    pub unsafe fn resize(&self, model: *mut Model<N>, sizes: *const usize, count: usize) -> Status {
        // SAFETY: by the contract `sizes` has `count`.
        status(unsafe {
            self.enter(model, |_, choice| {
                let (program, sizes) = (self.build.program(), array(sizes, count)?);
                let fits = || Layout::choose(program, choice.entry, sizes).is_ok();
                ensure(if N == 0 { count == 0 } else { fits() }, c"no schedule has those sizes")?;
                choice.sizes[program.entry(choice.entry).dimensions()].copy_from_slice(sizes);
                Ok(())
            })
        })
    }

    pub unsafe fn output_shape(
        &self,
        model: *mut Model<N>,
        at: usize,
        shape: *mut usize,
    ) -> Status {
        // SAFETY: by the contract `shape` has room for the output's rank.
        status(unsafe {
            self.enter(model, |_, choice| {
                let layout = self.layout(choice);
                let mut sizes = layout.shape(layout.outputs().get(at).ok_or(NO_PORT)?).enumerate();
                sizes.try_for_each(|(axis, size)| checked(shape).map(|it| it.add(axis).write(size)))
            })
        })
    }

    pub unsafe fn reset(&self, model: *mut Model<N>) -> Status {
        let reset = |arena: &mut [u8], _: &mut Choice<N>| {
            Machine::new(self.build, arena, &mut Alone)
                .map_or(Ok(()), |mut it| it.reset().map_err(failure))
        };
        // SAFETY: the contract is the same.
        status(unsafe { self.enter(model, reset) })
    }

    pub unsafe fn self_test(&self, model: *mut Model<N>) -> Status {
        let test = |arena: &mut [u8], _: &mut Choice<N>| {
            let has_one = !self.build.program().contents().self_test.is_empty();
            ensure(has_one, c"the model was built without --self-test")?;
            let failed = (Status::SelfTestFailed, c"the self-test failed");
            self.drive(arena, |machine| machine.self_test().or(Err(failed)))
        };
        // SAFETY: the contract is the same.
        status(unsafe { self.enter(model, test) })
    }

    pub unsafe fn destroy(&self, model: *mut Model<N>) -> Status {
        // SAFETY: a model that can be entered is live.
        status(unsafe {
            self.enter(model, |_, _| Ok(())).map(|()| (*model).state.store(DESTROYED, Release))
        })
    }
}

/// A tenth the size of `memcpy`, which a model that is all machine code then does without.
///
/// # Safety
/// Both have this many bytes.
#[inline(never)]
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    let words = if (from.addr() | to.addr()).is_multiple_of(4) { bytes / 4 } else { 0 };
    // SAFETY: each word is aligned, and each word and byte is in both.
    unsafe {
        (0..words)
            .for_each(|at| to.cast::<u32>().add(at).write_volatile(*from.cast::<u32>().add(at)));
        (4 * words..bytes).for_each(|at| to.add(at).write_volatile(*from.add(at)));
    }
}
