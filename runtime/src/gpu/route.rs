//! How each port travels between the host and the device, and when.

use core::ops::Range;
use std::vec::Vec;

use hardwire_program::{Argument, Block, Launch, Program, Schedule, Step};

/// From this size, a port is worth a branch of the graph, or a call of the driver's own.
pub(super) const LARGE_PORT: usize = 1 << 20;
/// The most bytes that kernels should write across the bus, rather than have them copied.
const FEW_BYTES: usize = 64 << 10;

/// The way of one block of ports. Its ranges count from the block's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    /// The step from which kernels reach the block in the host's memory, if they do.
    pub in_place_from: Option<usize>,
    /// What is copied before the first step, or after the last.
    pub inline: Vec<Range<usize>>,
    /// What is copied while kernels run, in order. The step is the first that reads the input, or
    /// the last that uses the output.
    pub aside: Vec<(usize, Range<usize>)>,
}

/// The routes of a schedule's inputs and outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Routes {
    pub inputs: Route,
    pub outputs: Route,
}

impl Routes {
    /// Each block in one copy.
    pub fn whole(schedule: &Schedule) -> Self {
        Self { inputs: Route::whole(&schedule.inputs), outputs: Route::whole(&schedule.outputs) }
    }

    /// The quickest ones. `in_place` is the choice of the user or of the device, if there is one.
    pub fn quickest(program: Program<'_>, schedule: &Schedule, in_place: Option<bool>) -> Self {
        let launch = |step: &Step| match *step {
            Step::Launch { launch } => Some(program.one(launch)),
            _ => None,
        };
        // Jumps and host calls use the arena in ways that no argument shows.
        let launches: Option<Vec<&Launch>> =
            program.list(schedule.steps).iter().map(launch).collect();
        let Some(launches) = launches else { return Self::whole(schedule) };
        let route = |block: &Block, is_input: bool| match block.live_from.get() {
            Some(first) if block.bytes > 0 => {
                let pieces = pieces(program, block, &launches, first);
                match in_place.unwrap_or_else(|| !is_input && are_few_writes(&pieces)) {
                    true => Route { in_place_from: Some(first), ..Route::default() },
                    false => Route::copying(pieces, launches.len(), is_input),
                }
            }
            _ => Route::whole(block),
        };
        Self { inputs: route(&schedule.inputs, true), outputs: route(&schedule.outputs, false) }
    }
}

impl Route {
    fn whole(block: &Block) -> Self {
        let inline = (block.bytes > 0).then_some(0..block.bytes).into_iter().collect();
        Self { inline, ..Self::default() }
    }

    fn copying(pieces: Vec<Piece>, steps: usize, is_input: bool) -> Self {
        let mut route = Self::default();
        for Piece { bytes, users } in pieces {
            let step = match is_input {
                true => users.first().filter(|&&step| step > 0),
                false => users.last().filter(|&&step| step + 1 < steps),
            };
            match (step, route.inline.last_mut()) {
                (Some(&step), _) if bytes.len() >= LARGE_PORT => route.aside.push((step, bytes)),
                (_, Some(last)) if last.end == bytes.start => last.end = bytes.end,
                _ => route.inline.push(bytes),
            }
        }
        route.aside.sort_by_key(|(step, _)| *step);
        route
    }
}

/// A port with all that lies before the next, and the steps that use it.
struct Piece {
    bytes: Range<usize>,
    users: Vec<usize>,
}

fn pieces(program: Program<'_>, block: &Block, launches: &[&Launch], first: usize) -> Vec<Piece> {
    let mut edges = Vec::from([0]);
    edges.extend(program.list(block.ports).iter().map(|port| port.offset).chain([block.bytes]));
    edges.dedup();
    let piece = |pair: &[usize]| Piece { bytes: pair[0]..pair[1], users: Vec::new() };
    let mut pieces: Vec<Piece> = edges.windows(2).map(piece).collect();
    for (step, launch) in launches.iter().enumerate().skip(first) {
        let offsets = program.list(launch.arguments).iter().filter_map(Argument::arena_offset);
        for offset in offsets.filter(|offset| block.range().contains(offset)) {
            let at = pieces.partition_point(|piece| block.offset + piece.bytes.end <= offset);
            if pieces[at].users.last() != Some(&step) {
                pieces[at].users.push(step);
            }
        }
    }
    pieces
}

/// Whether writing outputs across the bus is quicker than a kernel that copies them. Reading inputs
/// there never is, since a kernel waits for each read.
fn are_few_writes(pieces: &[Piece]) -> bool {
    pieces.iter().all(|piece| piece.bytes.end <= FEW_BYTES && piece.users.len() == 1)
}
