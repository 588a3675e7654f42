//! Streams, events and graphs.
//!
//! A stream does its work only when something waits for it. That is as late as HIP allows, so a
//! program that forgets to wait sees stale data every time.

use std::collections::VecDeque;

use super::{Device, Handle, Out, Outcome, Status, call, give, new_handle};
use crate::dispatch::Dispatch;

#[derive(Clone)]
pub enum Work {
    Kernel(Dispatch),
    Copy { to: u64, from: u64, bytes: usize },
    Fill { to: u64, value: u8, bytes: usize },
    Event(Handle),
}

#[derive(Default)]
pub struct Stream {
    queue: VecDeque<Work>,
    capture: Option<Vec<Work>>,
}

impl Device {
    fn stream(&mut self, handle: Handle) -> Outcome<&mut Stream> {
        self.streams.get_mut(&handle).ok_or(Status::InvalidHandle)
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Outcome {
        match self.stream(stream)? {
            Stream { capture: Some(graph), .. } => graph.push(work),
            Stream { queue, .. } => queue.push_back(work),
        }
        Ok(())
    }

    pub fn synchronize(&mut self, stream: Handle) -> Outcome {
        if self.stream(stream)?.capture.is_some() {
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
        while let Some(work) = self.stream(stream).ok().and_then(|stream| stream.queue.pop_front())
        {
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
            Work::Kernel(ref dispatch) => dispatch.run(&mut self.memory, &mut self.clock)?,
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
        device.enqueue(stream, Work::Event(event))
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

#[unsafe(no_mangle)]
extern "C" fn hipStreamBeginCapture(stream: Handle, _mode: i32) -> i32 {
    call("hipStreamBeginCapture", |device| match &mut device.stream(stream)?.capture {
        _ if stream == 0 => Err(Status::CaptureUnsupported),
        Some(_) => Err(Status::IllegalState),
        capture => {
            *capture = Some(Vec::new());
            Ok(())
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamEndCapture(stream: Handle, graph: Out<'_, Handle>) -> i32 {
    call("hipStreamEndCapture", |device| {
        give(graph, || {
            let work = device.stream(stream)?.capture.take().ok_or(Status::IllegalState)?;
            let handle = new_handle();
            device.graphs.insert(handle, work);
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphDestroy(graph: Handle) -> i32 {
    call("hipGraphDestroy", |device| {
        device.graphs.remove(&graph).map(drop).ok_or(Status::InvalidValue)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphInstantiate(
    executable: Out<'_, Handle>,
    graph: Handle,
    _culprit: Out<'_, Handle>,
    _log: *mut u8,
    _log_bytes: usize,
) -> i32 {
    call("hipGraphInstantiate", |device| {
        give(executable, || {
            let work = device.graphs.get(&graph).ok_or(Status::InvalidValue)?.clone();
            let handle = new_handle();
            device.executables.insert(handle, work);
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphLaunch(executable: Handle, stream: Handle) -> i32 {
    call("hipGraphLaunch", |device| {
        let work = device.executables.get(&executable).ok_or(Status::InvalidValue)?.clone();
        work.into_iter().try_for_each(|work| device.enqueue(stream, work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphExecDestroy(executable: Handle) -> i32 {
    call("hipGraphExecDestroy", |device| {
        device.executables.remove(&executable).map(drop).ok_or(Status::InvalidValue)
    })
}
