//! Streams and events.
//!
//! A stream does its work only when something waits for it. That is as late as HIP allows, so a
//! program that forgets to wait sees stale data every time.

use std::collections::VecDeque;

use super::{Device, Handle, Out, Outcome, Status, call, give, new_handle};
use crate::dispatch::Dispatch;

#[derive(Clone)]
pub enum Work {
    Kernel(Dispatch),
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    Fill {
        to: u64,
        value: u8,
        bytes: usize,
    },
    Event(Handle),
    /// Needs another stream to have done this many pieces of work.
    Await {
        stream: Handle,
        count: usize,
    },
}

#[derive(Default)]
pub struct Stream {
    queue: VecDeque<Work>,
    /// How many pieces of work it has started.
    started: usize,
}

impl Device {
    pub fn stream(&mut self, handle: Handle) -> Outcome<&mut Stream> {
        self.streams.get_mut(&handle).ok_or(Status::InvalidHandle)
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Outcome {
        match self.capture_of(stream) {
            Some(capture) => capture.add(stream, work),
            None => self.stream(stream)?.queue.push_back(work),
        }
        Ok(())
    }

    pub fn synchronize(&mut self, stream: Handle) -> Outcome {
        self.stream(stream)?;
        if self.capture_of(stream).is_some() {
            return Err(Status::CaptureUnsupported);
        }
        self.drain(stream);
        self.trap.map_or(Ok(()), Err)
    }

    pub fn drain_all(&mut self) {
        let streams: Vec<Handle> = self.streams.keys().copied().collect();
        streams.into_iter().for_each(|stream| self.drain(stream));
    }

    fn drain(&mut self, stream: Handle) {
        self.advance(stream, usize::MAX);
    }

    /// Runs a stream until it has done `count` pieces of work, or all.
    fn advance(&mut self, stream: Handle, count: usize) {
        let next = |stream: &mut Stream| {
            let work = (stream.started < count).then(|| stream.queue.pop_front())??;
            stream.started += 1;
            Some(work)
        };
        while let Some(work) = self.stream(stream).ok().and_then(next) {
            if let (None, Err(reason)) = (self.trap, self.perform(&work)) {
                eprintln!("amd-sim: {reason}");
                let stray = reason.contains("out of bounds");
                self.trap =
                    Some(if stray { Status::IllegalAddress } else { Status::LaunchFailure });
            }
        }
    }

    fn perform(&mut self, work: &Work) -> crate::Result<()> {
        let live = |address, bytes| {
            self.check_range(address, bytes).map_err(|_| "out of bounds: a copy of freed memory")
        };
        match *work {
            _ if self.trap.is_some() => {}
            Work::Kernel(ref dispatch) => {
                crate::trace::record(dispatch, &mut self.memory)?;
                dispatch.run(&mut self.memory, &mut self.clock)?;
            }
            Work::Copy { to, from, bytes } => {
                live(to, bytes).and(live(from, bytes))?;
                // SAFETY: both ranges lie in live blocks.
                unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
            }
            Work::Fill { to, value, bytes } => {
                live(to, bytes)?;
                // SAFETY: the range lies in a live block.
                unsafe { (to as *mut u8).write_bytes(value, bytes) };
            }
            Work::Await { stream, count } => self.advance(stream, count),
            Work::Event(event) => {
                self.events.entry(event).and_modify(|time| *time = Some(self.clock));
            }
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamCreateWithFlags(stream: Out<'_, Handle>, _flags: u32) -> i32 {
    call("hipStreamCreateWithFlags", |device| {
        give(stream, || {
            let handle = new_handle();
            device.streams.insert(handle, Stream::default());
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamDestroy(stream: Handle) -> i32 {
    call("hipStreamDestroy", |device| {
        device.drain(stream);
        device.captures.remove(&stream);
        (stream != 0 && device.streams.remove(&stream).is_some())
            .then_some(())
            .ok_or(Status::InvalidHandle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamSynchronize(stream: Handle) -> i32 {
    call("hipStreamSynchronize", |device| device.synchronize(stream))
}

/// Asking lets time pass, so a loop that polls ends on its second turn.
#[unsafe(no_mangle)]
extern "C" fn hipStreamQuery(stream: Handle) -> i32 {
    call("hipStreamQuery", |device| {
        let idle = device.stream(stream)?.queue.is_empty();
        device.synchronize(stream)?;
        idle.then_some(()).ok_or(Status::NotReady)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventCreateWithFlags(event: Out<'_, Handle>, _flags: u32) -> i32 {
    call("hipEventCreateWithFlags", |device| {
        give(event, || {
            let handle = new_handle();
            device.events.insert(handle, None);
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventDestroy(event: Handle) -> i32 {
    call("hipEventDestroy", |device| {
        device.events.remove(&event).map(drop).ok_or(Status::InvalidHandle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventRecord(event: Handle, stream: Handle) -> i32 {
    call("hipEventRecord", |device| {
        *device.events.get_mut(&event).ok_or(Status::InvalidHandle)? = None;
        match device.capture_of(stream) {
            Some(capture) => capture.record(event, stream),
            None => device.stream(stream)?.queue.push_back(Work::Event(event)),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> i32 {
    call("hipStreamWaitEvent", |device| {
        device.stream(stream)?;
        device.events.get(&event).ok_or(Status::InvalidHandle)?;
        if flags != 0 {
            return Err(Status::InvalidValue);
        }
        if device.captures.values_mut().any(|capture| capture.wait(stream, event)) {
            return Ok(());
        }
        if device.capture_of(stream).is_some() {
            return Err(Status::CaptureIsolation);
        }
        let is_record = |work: &Work| matches!(*work, Work::Event(other) if other == event);
        let pending = device.streams.iter().find_map(|(&stream, Stream { queue, started })| {
            Some(Work::Await { stream, count: started + queue.iter().rposition(is_record)? + 1 })
        });
        pending.map_or(Ok(()), |work| device.enqueue(stream, work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipEventElapsedTime(milliseconds: Out<'_, f32>, start: Handle, end: Handle) -> i32 {
    call("hipEventElapsedTime", |device| {
        let time =
            |event| device.events.get(&event).ok_or(Status::InvalidHandle)?.ok_or(Status::NotReady);
        give(milliseconds, || Ok(((time(end)? as f64 - time(start)? as f64) / 1e6) as f32))
    })
}
