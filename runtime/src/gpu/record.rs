//! Turning a schedule into graphs, and running them.
//!
//! A schedule without control steps is one graph. Otherwise each stretch of launches is a graph, and
//! the host reads a flag between them.

use std::vec::Vec;

use hardwire_program::Step;

use super::commands::{Commands, Work};
use super::driver::{Address, Driver};
use super::resident::Resident;
use super::route::{Route, Routes};
use super::{Error, HostCall};
use crate::{Cause, Observer};

/// What a recording does besides the schedule's own kernels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extras {
    None,
    /// Brings the inputs from the host, and takes the outputs back.
    Ports,
    /// Only takes the outputs back.
    Outputs,
    /// [`Self::Ports`] in one copy each, with each step in a graph of its own.
    Stepwise,
    /// Leaves here the time at which each step starts, and at which the last ends.
    Stamps(Address),
}

/// A stretch of launches, and the control step after it.
struct Segment {
    first: usize,
    commands: Commands,
    end: Option<Step>,
    host: Option<HostCall>,
}

/// A schedule, ready to replay.
pub(super) struct Recording(Vec<Segment>);

impl Recording {
    pub fn new(resident: &Resident, schedule: usize, extras: Extras) -> Result<Self, Error> {
        let schedule = &resident.program().schedules()[schedule];
        let steps = resident.program().list(schedule.steps);
        let mut segments = Vec::new();
        let mut first = 0;
        let quickest =
            || resident.gpu.in_place().map(|it| Routes::quickest(resident.program(), schedule, it));
        let routes = match extras {
            Extras::Ports => quickest()?,
            Extras::Outputs => Routes { inputs: Route::default(), ..quickest()? },
            Extras::Stepwise => Routes::whole(schedule),
            Extras::None | Extras::Stamps(_) => Routes::default(),
        };
        let Routes { inputs, outputs } = &routes;
        while let Some(rest) = steps.get(first..) {
            let launches =
                rest.iter().take_while(|step| matches!(step, Step::Launch { .. })).count();
            // A launch by itself is its segment's end too.
            let (last, end_at) = match launches {
                1.. if extras == Extras::Stepwise => (first + 1, first),
                _ => (first + launches, first + launches),
            };
            let end = steps.get(end_at).copied();
            let mut work = Vec::new();
            if first == 0 {
                work.extend(inputs.inline.iter().cloned().map(Work::Upload));
                work.extend(inputs.aside.iter().map(|(_, bytes)| Work::UploadAside(bytes.clone())));
            }
            let host_at = |step: Option<usize>| match steps.get(step?) {
                Some(&Step::Custom { call }) => Some(resident.constants.build.host_calls[call]),
                _ => None,
            };
            let (before, host) = (host_at(first.checked_sub(1)), host_at(Some(end_at)));
            work.extend(before.iter().flat_map(|call| call.results).map(Work::FromHost));
            for step in first..last {
                let needed = inputs.aside.iter().rposition(|(reader, _)| *reader == step);
                work.extend(needed.map(Work::Join).into_iter().chain([Work::Launch(step)]));
                let ready = outputs.aside.iter().filter(|(writer, _)| *writer == step);
                work.extend(ready.map(|(_, bytes)| Work::DownloadAside(bytes.clone())));
            }
            if matches!(extras, Extras::Stamps(_)) && last > first {
                work.push(Work::Stamp(last));
            }
            work.extend(host.iter().flat_map(|call| call.operands).map(Work::ToHost));
            match end {
                Some(Step::JumpUnless { flag, .. } | Step::FailIf { flag, .. }) => {
                    work.push(Work::Flag(flag));
                }
                None => {
                    work.extend(outputs.inline.iter().cloned().map(Work::Download));
                    let last = outputs.aside.len().checked_sub(1);
                    work.extend(last.map(|last| Work::Join(inputs.aside.len() + last)));
                }
                _ => {}
            }
            let commands = Commands::new(resident, schedule, &routes, extras, &work)?;
            segments.push(Segment { first, commands, end, host });
            first = end_at + 1;
        }
        Ok(Self(segments))
    }

    /// Starts a run, and stays only as long as it has decisions to take. Gives its failure, if
    /// that is known by then.
    pub fn submit(
        &self,
        resident: &Resident,
        driver: &Driver,
    ) -> Result<Option<(usize, Cause)>, Error> {
        self.submit_observed(resident, driver, None)
    }

    /// [`Self::submit`], which waits for each segment and gives its first step to an observer.
    pub fn submit_observed(
        &self,
        resident: &Resident,
        driver: &Driver,
        mut observer: Observer<'_>,
    ) -> Result<Option<(usize, Cause)>, Error> {
        let stream = resident.stream.as_raw();
        // SAFETY: it is read only while the device is idle, when nothing else touches it.
        let flag = || unsafe { resident.flag().read_volatile() != 0 };
        let after = |label: usize| self.0.partition_point(|segment| segment.first <= label);
        let mut at = 0;
        while let Some(segment) = self.0.get(at) {
            // SAFETY: the commands were made for `resident`, which keeps alive all that they touch.
            unsafe { segment.commands.submit(driver, stream) }?;
            let decides =
                matches!(segment.end, Some(Step::JumpUnless { .. } | Step::FailIf { .. }));
            if decides || segment.host.is_some_and(|call| call.bytes() > 0) || observer.is_some() {
                resident.wait()?;
                // SAFETY: the device is idle.
                if let Some(failure) = unsafe { resident.take_failure() }? {
                    return Ok(Some(failure));
                }
            }
            if let Some(call) = &segment.host {
                // SAFETY: the call is the schedule's, and its operands have arrived.
                unsafe { call.make(resident) }?;
            }
            at = match segment.end {
                Some(Step::Jump { to }) => after(to),
                Some(Step::JumpUnless { to, .. }) if !flag() => after(to),
                Some(Step::FailIf { failure, .. }) if flag() => {
                    return Ok(Some((failure, Cause::Loop)));
                }
                _ => at + 1,
            };
            if let Some(observer) = observer.as_mut().filter(|_| segment.end.is_some()) {
                resident.wait()?;
                observer(segment.first);
                resident.gpu.enter()?;
            }
        }
        Ok(None)
    }
}
