//! Capturing streams into graphs, and replaying those.
//!
//! Replays take turns to run a graph's branches as late and as early as its edges allow, so two of
//! them show an edge that is missing at either end of a branch.

use std::collections::{BTreeMap, BTreeSet};

use super::stream::Work;
use super::{Device, Handle, Out, Status, call, give, new_handle};

/// The indices of some nodes.
type Nodes = BTreeSet<usize>;

struct Node {
    work: Work,
    stream: Handle,
    after: Nodes,
}

/// A graph that is being recorded.
#[derive(Default)]
pub struct Capture {
    nodes: Vec<Node>,
    /// What the next work of each of its streams comes after.
    streams: BTreeMap<Handle, Nodes>,
    /// What each event that it recorded stands for.
    events: BTreeMap<Handle, Nodes>,
}

impl Capture {
    pub fn add(&mut self, stream: Handle, work: Work) {
        let after = self.streams.insert(stream, [self.nodes.len()].into()).unwrap_or_default();
        self.nodes.push(Node { work, stream, after });
    }

    pub fn record(&mut self, event: Handle, stream: Handle) {
        self.events.insert(event, self.streams[&stream].clone());
    }

    /// Says whether the event is one of its own, which makes the stream one too.
    pub fn wait(&mut self, stream: Handle, event: Handle) -> bool {
        let Some(nodes) = self.events.get(&event) else { return false };
        self.streams.entry(stream).or_default().extend(nodes);
        true
    }

    /// Whether the end of this stream comes after every node.
    fn is_joined(&self, origin: Handle) -> bool {
        let mut awaited = self.streams[&origin].clone();
        self.nodes.iter().enumerate().rev().all(|(at, node)| {
            let is_awaited = awaited.remove(&at);
            awaited.extend(&node.after);
            is_awaited
        })
    }

    /// All the work, where that of the other streams goes first or last whenever there is a choice.
    fn in_order(&self, origin: Handle, branches_first: bool) -> Vec<Work> {
        let (mut waiting, mut order) = (Nodes::from_iter(0..self.nodes.len()), Vec::new());
        loop {
            let ready = || waiting.iter().filter(|&&at| self.nodes[at].after.is_disjoint(&waiting));
            let is_preferred = |&&at: &&usize| (self.nodes[at].stream != origin) == branches_first;
            let preferred = (self.streams.len() > 1).then(|| ready().find(is_preferred));
            let Some(&next) = preferred.flatten().or_else(|| ready().next()) else { return order };
            waiting.remove(&next);
            order.push(self.nodes[next].work.clone());
        }
    }
}

/// Two orders of its work, the next replay's first.
#[derive(Clone)]
pub struct Graph([Vec<Work>; 2]);

impl Device {
    pub fn capture_of(&mut self, stream: Handle) -> Option<&mut Capture> {
        self.captures.values_mut().find(|capture| capture.streams.contains_key(&stream))
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamBeginCapture(stream: Handle, _mode: i32) -> i32 {
    call("hipStreamBeginCapture", |device| {
        device.stream(stream)?;
        match device.capture_of(stream) {
            _ if stream == 0 => Err(Status::CaptureUnsupported),
            Some(_) => Err(Status::IllegalState),
            None => {
                device.captures.entry(stream).or_default().streams.insert(stream, Nodes::new());
                Ok(())
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipStreamEndCapture(stream: Handle, graph: Out<'_, Handle>) -> i32 {
    call("hipStreamEndCapture", |device| {
        give(graph, || {
            let capture = device.captures.remove(&stream).ok_or(Status::IllegalState)?;
            if !capture.is_joined(stream) {
                return Err(Status::CaptureUnjoined);
            }
            let (handle, orders) =
                (new_handle(), [false, true].map(|it| capture.in_order(stream, it)));
            device.graphs.insert(handle, Graph(orders));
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
            let graph = device.graphs.get(&graph).ok_or(Status::InvalidValue)?.clone();
            let handle = new_handle();
            device.executables.insert(handle, graph);
            Ok(handle)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphLaunch(executable: Handle, stream: Handle) -> i32 {
    call("hipGraphLaunch", |device| {
        let Graph(orders) = device.executables.get_mut(&executable).ok_or(Status::InvalidValue)?;
        let work = orders[0].clone();
        orders.reverse();
        work.into_iter().try_for_each(|work| device.enqueue(stream, work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn hipGraphExecDestroy(executable: Handle) -> i32 {
    call("hipGraphExecDestroy", |device| {
        device.executables.remove(&executable).map(drop).ok_or(Status::InvalidValue)
    })
}
