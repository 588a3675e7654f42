//! What a model keeps on the device and in pinned memory.

use core::ops::Range;
use std::collections::BTreeMap;
use std::sync::Arc;

use hardwire_kernels::hip::{objects, support_key};
use hardwire_program::{Program, Schedule};

use super::driver::Address;
use super::modules::Loader;
use super::resources::Owned;
use super::{Build, Error, Gpu, HostCall, Stream};
use crate::Cause;

/// The alignment of each pinned block.
const ALIGN: usize = 256;

/// See [`hardwire_program::Argument::Report`].
type Report = [i64; 2];

/// What all instances of a model share.
pub(super) struct Constants {
    pub build: Build,
    pub modules: BTreeMap<u64, Owned>,
    pub support: Option<Owned>,
    /// Whether a kernel may start before the one ahead of it ends.
    pub overlaps: bool,
    weights: Owned,
}

impl Constants {
    pub fn load(stream: &Stream, build: &Build) -> Result<Self, Error> {
        let (gpu, weights) = (&stream.0.gpu, build.program.image().weights);
        let bytes = weights.len();
        let target = build.program.target();
        let loader = Loader::new(gpu, target)?;
        let support = objects(build.support).find(|object| object.0 == support_key(target));
        let constants = Self {
            build: *build,
            // SAFETY: `Build::new` was promised that the compiler wrote the objects.
            modules: unsafe { loader.all(objects(build.objects).collect()) }?,
            // SAFETY: the same holds for these.
            support: support.map(|(_, object)| unsafe { loader.one(object) }).transpose()?,
            overlaps: loader.overlaps,
            weights: Owned::memory(gpu, bytes)?,
        };
        if bytes > 0 {
            let (to, from) = (constants.weights.address(), weights.as_ptr());
            // SAFETY: both are that long, and the stream is idle before the weights go.
            unsafe { gpu.enter()?.upload(to, from, bytes, stream.as_raw()) }?;
        }
        stream.wait().map(|()| constants)
    }
}

/// One instance of a model.
pub(super) struct Resident {
    pub gpu: Gpu,
    pub stream: Stream,
    /// Copies ports while kernels run. Each run makes `stream` wait for it.
    pub aside: Stream,
    pub constants: Arc<Constants>,
    arena: Owned,
    /// Where the alarm lies, after the arena.
    alarm_at: usize,
    /// A control step's flag, the inputs, the outputs, a host call's tensors, and then the reports.
    pinned: Owned,
    reports: Range<usize>,
    outputs_at: usize,
    staging_at: usize,
}

impl Resident {
    pub fn new(stream: Stream, constants: Arc<Constants>) -> Result<Self, Error> {
        let Build { program, host_calls, .. } = constants.build;
        let largest = |bytes: fn(&Schedule) -> usize| {
            program.schedules().iter().map(bytes).max().unwrap_or(0).next_multiple_of(ALIGN)
        };
        let alarm_at = program.contents().arena_bytes.next_multiple_of(ALIGN);
        let arena_bytes = alarm_at + ALIGN;
        let (gpu, outputs_at) = (stream.0.gpu.clone(), ALIGN + largest(|it| it.inputs.bytes));
        let arena = Owned::memory(&gpu, arena_bytes)?;
        let staging_at = outputs_at + largest(|it| it.outputs.bytes);
        let staged =
            host_calls.iter().map(HostCall::bytes).max().unwrap_or(0).next_multiple_of(ALIGN);
        let failures = program.schedules().iter().map(|it| program.list(it.failures).len());
        let failures = failures.max().unwrap_or(0);
        let reports = staging_at + staged..staging_at + staged + failures * size_of::<Report>();
        let pinned = Owned::pinned(&gpu, reports.end)?;
        // SAFETY: the arena is that long.
        unsafe { gpu.enter()?.fill(arena.address(), 0, arena_bytes, stream.as_raw()) }?;
        stream.wait()?;
        Ok(Self {
            aside: Stream::new(&gpu)?,
            gpu,
            stream,
            constants,
            arena,
            alarm_at,
            pinned,
            reports,
            outputs_at,
            staging_at,
        })
    }

    pub fn program(&self) -> Program<'static> {
        self.constants.build.program
    }

    pub fn arena(&self) -> Address {
        self.arena.address()
    }

    pub fn weights(&self) -> Address {
        self.constants.weights.address()
    }

    pub fn flag(&self) -> *mut u8 {
        self.pinned.handle.cast()
    }

    pub fn inputs(&self) -> *mut u8 {
        self.flag().wrapping_add(ALIGN)
    }

    pub fn outputs(&self) -> *mut u8 {
        self.flag().wrapping_add(self.outputs_at)
    }

    pub fn staging(&self) -> *mut u8 {
        self.flag().wrapping_add(self.staging_at)
    }

    pub fn alarm(&self) -> Address {
        self.arena() + self.alarm_at as Address
    }

    pub fn report(&self, failure: usize) -> *mut Report {
        self.flag().wrapping_add(self.reports.start).cast::<Report>().wrapping_add(failure)
    }

    /// The first check that has failed, if any has. It clears them all for the next run.
    ///
    /// # Safety
    /// The device is idle.
    pub unsafe fn take_failure(&self) -> Result<Option<(usize, Cause)>, Error> {
        let count = self.reports.len() / size_of::<Report>();
        // SAFETY: the reports lie in the pinned block, which nothing else is writing.
        let failed = |at: usize| match unsafe { self.report(at).read_volatile() } {
            [0, _] => None,
            [1, index] => Some((at, Cause::Index(index))),
            _ => Some((at, Cause::Requirement)),
        };
        let Some(first) = (0..count).find_map(failed) else { return Ok(None) };
        // SAFETY: the pinned block has `count` reports, and the alarm is four bytes of the arena's
        // allocation.
        unsafe {
            self.report(0).write_bytes(0, count);
            self.gpu.enter()?.fill(self.alarm(), 0, 4, self.stream.as_raw())?;
        }
        self.wait().map(|()| Some(first))
    }

    /// Waits until the device has done all that it was given.
    pub fn wait(&self) -> Result<(), Error> {
        self.stream.wait()
    }
}
