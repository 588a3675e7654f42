//! Timing a model on the device, on the inputs of its last run.

use core::time::Duration;
use std::vec;
use std::vec::Vec;

use hardwire_program::{Block, Step};

use super::driver::Address;
use super::record::{Extras, Recording};
use super::resident::Resident;
use super::resources::Owned;
use super::{Error, Network};

/// The first replays of a graph also upload it.
const WARM_UP: usize = 3;

impl Network {
    /// Puts the host's inputs in the arena, where a run that read them in place left none.
    fn with_inputs(&mut self, schedule: usize) -> Result<&Resident, Error> {
        self.settle()?;
        let resident = &self.resident;
        let Block { offset, bytes, .. } = resident.program().schedules()[schedule].inputs;
        if bytes > 0 {
            let (to, stream) = (resident.arena() + offset as Address, resident.stream.as_raw());
            // SAFETY: both blocks are that long, and the copy ends before this returns.
            unsafe { resident.gpu.enter()?.upload(to, resident.inputs(), bytes, stream) }?;
        }
        resident.wait().map(|()| resident)
    }

    /// Times single replays without the copies of the ports, by device events.
    #[doc(hidden)]
    pub fn time(&mut self, schedule: usize, runs: usize) -> Result<Vec<Duration>, Error> {
        let resident = self.with_inputs(schedule)?;
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.as_raw());
        let recording = Recording::new(resident, schedule, Extras::None)?;
        let pair = |_| Ok([Owned::event(&resident.gpu)?, Owned::event(&resident.gpu)?]);
        let events = (0..WARM_UP + runs).map(pair).collect::<Result<Vec<_>, Error>>()?;
        // SAFETY: the events and the stream are live.
        let submitted = events.iter().try_for_each(|[start, end]| unsafe {
            driver.record_event(start.handle, stream)?;
            recording.submit(resident, driver)?;
            driver.record_event(end.handle, stream)
        });
        resident.wait().and(submitted)?;
        let elapsed = |[start, end]: &[Owned; 2]| {
            let mut milliseconds = 0.0;
            // SAFETY: both events have passed.
            unsafe { driver.elapsed(&mut milliseconds, start.handle, end.handle) }?;
            Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
        };
        events[WARM_UP..].iter().map(elapsed).collect()
    }

    /// The median time from the start of each step's work to the start of the next one's.
    ///
    /// The kernels read the clock themselves, so they overlap as in any other run. A step in a
    /// loop counts once, and one that is skipped takes no time.
    #[doc(hidden)]
    pub fn profile(&mut self, schedule: usize, runs: usize) -> Result<Vec<Duration>, Error> {
        let resident = self.with_inputs(schedule)?;
        let (driver, stream) = (resident.gpu.enter()?, resident.stream.as_raw());
        let steps = resident.program().list(resident.program().schedules()[schedule].steps);
        let slots = steps.len() + 1;
        let (bytes, runs) = (8 * slots, runs.max(1));
        let stamps = Owned::memory(&resident.gpu, bytes)?;
        let history = Owned::pinned(&resident.gpu, bytes * (WARM_UP + runs))?;
        let extras = Extras::Stamps(stamps.address());
        let recording = Recording::new(resident, schedule, extras)?;
        // SAFETY: each run has its own part of `history`.
        let submitted = (0..WARM_UP + runs).try_for_each(|run| unsafe {
            driver.fill(stamps.address(), 0, bytes, stream)?;
            recording.submit(resident, driver)?;
            let row = history.handle.cast::<u8>().add(run * bytes);
            driver.download(row, stamps.address(), bytes, stream)
        });
        resident.wait().and(submitted)?;
        // SAFETY: the memory is that long, aligned and initialised, and the device is idle.
        let history: &[u64] =
            unsafe { core::slice::from_raw_parts(history.handle.cast(), slots * (WARM_UP + runs)) };
        let mut times = vec![Duration::ZERO; steps.len()];
        for (at, _) in (steps.iter().enumerate()).filter(|s| matches!(s.1, Step::Launch { .. })) {
            let rows = history.chunks(slots).skip(WARM_UP);
            let mut spans: Vec<u64> = rows.map(|row| row[at + 1].saturating_sub(row[at])).collect();
            times[at] = Duration::from_nanos(*spans.select_nth_unstable(runs / 2).1);
        }
        Ok(times)
    }
}
