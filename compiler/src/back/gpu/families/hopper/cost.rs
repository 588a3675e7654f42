//! How long each tiling of Hopper's product should take, in nanoseconds.
//!
//! The constants are fitted together to the times of candidates inside whole schedules, for the
//! right order among the fastest. None of them is a measurement by itself.

use super::{Problem, ROW_BYTES, Tiling};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::machine::Machine;

/// One instruction takes this for each pair of columns, but no less than the next.
const COLUMN_PAIR: f64 = 0.48;
const LEAST_INSTRUCTION: f64 = 9.2;
/// A warpgroup's pause at each gate.
const TURN: f64 = 13.0;
/// Each instruction that a thread runs on a left factor in registers, or on the sums of a turn.
const THREAD_INSTRUCTION: f64 = 0.45;
/// The share of those that the products of other warpgroups do not hide.
const EXPOSED: f64 = 0.8;
/// The bytes in a nanosecond that reach one multiprocessor from the cache, and all of them.
const OWN_RATE: f64 = 170.0;
const SHARED_RATE: f64 = 21000.0;
/// A byte of the rows, against one of the weights, which come in one run.
const ROW_COST: f64 = 1.07;
/// From a stage's release to its refilling.
const REFILL: f64 = 360.0;
/// The turns of weights that a stage saves, if it fills before the previous kernel ends.
const EARLY: f64 = 1.5;
/// For one element of the epilogue: an operation or a byte of its constants, a byte that it reads,
/// and one that it writes.
const OPERATION: f64 = 0.0029;
const READ: f64 = 0.005;
const WRITE: f64 = 0.018;
/// What those take more in a tile whose rows are shorter than a line of the cache.
const NARROW: f64 = 0.58;
/// Each tile, a load in it that could not run ahead, and registers that spill.
const TILE: f64 = 40.0;
const LATE_LOAD: f64 = 240.0;
const SPILL: f64 = 470.0;
/// What an epilogue takes more when one warpgroup has the multiprocessor to itself.
const ALONE: f64 = 0.41;
/// The shares of an epilogue that the next tile's fetches hide, and other workgroups.
const HIDDEN: f64 = 0.1;
const HIDDEN_BY_OTHERS: f64 = 0.19;
/// A cluster's exchange of sums: in all, for each element, and for each workgroup.
const EXCHANGE: f64 = 24.0;
const EXCHANGED_ELEMENT: f64 = 0.14;
const EXCHANGING_RANK: f64 = 51.0;
/// A start that waits for the previous kernel to make room.
const LATE_START: f64 = 630.0;
/// What taking all the shared memory costs the next kernel, and what a cluster that does costs more.
const HOGGING: f64 = 60.0;
const CLUSTER_HOGGING: f64 = 270.0;
/// Workgroups that start early go wherever there is room, so some multiprocessors get more than
/// their share. Clusters suffer more.
const CROWDING: f64 = 0.93;
const CLUSTER_CROWDING: f64 = 0.81;
const WORKGROUP: f64 = 0.24;

/// How the work falls on the busiest multiprocessor.
struct Load {
    blocks: f64,
    tiles: f64,
    /// The workgroups that it has at once, and the tiles that each takes in turn.
    together: f64,
    rounds: f64,
    /// Whether it has room for another.
    roomy: bool,
    /// From 0 to 1, the chance that it cannot start before the previous kernel ends.
    late: f64,
    /// The share of all multiprocessors that have any work.
    busy: f64,
}

impl Tiling {
    pub fn nanoseconds(self, problem: &Problem, finish: &Finish, machine: &Machine) -> f64 {
        let load = self.load(problem, machine);
        let (main, end) = (self.main_loop(problem, &load, machine), self.epilogue(problem, finish));
        let warpgroups = load.together * self.groups as f64;
        let (end, clustered) = (load.tiles * end * (1.0 + ALONE / warpgroups), self.split > 1);
        let hidden = HIDDEN + HIDDEN_BY_OTHERS * (1.0 - 1.0 / load.together);
        let hidden = hidden * end.min(main) * (1.0 - 1.0 / load.rounds);
        let full = load.blocks / machine.processors as f64 / load.together;
        let crowding = if clustered { CROWDING + CLUSTER_CROWDING } else { CROWDING };
        let crowding = if load.roomy { crowding * full * full / load.together } else { 0.0 };
        let mut pauses = TILE + if self.spare_registers(problem, finish) < 0 { SPILL } else { 0.0 };
        pauses += if clustered {
            let elements = load.together * (self.m * self.n) as f64;
            EXCHANGE + EXCHANGED_ELEMENT * elements + EXCHANGING_RANK * self.split as f64
        } else {
            let ahead = self.sums_ahead(problem, finish);
            LATE_LOAD * (self.sums() - ahead) as f64 / (ahead + 8) as f64
        };
        let taken =
            load.together * self.shared_bytes(problem, finish) as f64 / machine.shared_bytes as f64;
        let hogging = HOGGING + if clustered { CLUSTER_HOGGING * load.busy } else { 0.0 };
        let start =
            LATE_START * load.late + WORKGROUP * load.blocks + hogging * taken * taken * load.busy;
        start + (main + end - hidden) * (1.0 + crowding) + load.rounds * pauses
    }

    fn load(self, problem: &Problem, machine: &Machine) -> Load {
        let (work, blocks) = (self.tiles(problem) * self.split, self.blocks(problem, machine));
        // A cluster lies within one group of multiprocessors, which leaves some over.
        let usable = if self.split > 2 { machine.processors * 13 / 15 } else { machine.processors };
        let (tiles, together) = (work.div_ceil(usable), blocks.div_ceil(usable).min(self.resident));
        let rounds = if self.split > 1 { tiles.div_ceil(together) } else { work.div_ceil(blocks) };
        let roomy = self.resident > together;
        let [blocks, tiles, together, rounds] = [blocks, tiles, together, rounds].map(|n| n as f64);
        let busy = (blocks / machine.processors as f64).min(1.0);
        let late = if roomy { 0.0 } else { busy * busy };
        Load { blocks, tiles, together, rounds, roomy, late, busy }
    }

    /// Multiplying, fetching and waiting overlap, but not perfectly.
    fn main_loop(self, problem: &Problem, load: &Load, machine: &Machine) -> f64 {
        let (turns, stages) = (self.turns(problem).div_ceil(self.split) as f64, self.stages as f64);
        let instruction = (COLUMN_PAIR * self.n as f64 / 2.0).max(LEAST_INSTRUCTION);
        let slabs = self.m.div_ceil(64);
        let products = (problem.steps() * problem.terms.max(1) * slabs) as f64 * instruction;
        let mut turn =
            load.tiles * products + load.rounds * TURN / (self.groups * self.shifts) as f64;
        if problem.terms > 0 {
            let words = 4 * problem.steps() * slabs / self.groups;
            let splitting = if problem.terms == 3 { 4 * words + self.sums() } else { words };
            let preparing = words * problem.prologue.map_or(0, |it| it.instructions);
            let [splitting, preparing] =
                [splitting, preparing].map(|n| THREAD_INSTRUCTION * n as f64);
            // A warpgroup prepares its next words while it multiplies.
            let own = (products / self.groups as f64).max(preparing) + splitting + TURN;
            let exposed = EXPOSED * load.tiles * self.groups as f64;
            turn = (turn + exposed * splitting)
                .max(load.rounds * own)
                .max(exposed * (splitting + preparing));
        }
        let multiplying = turns * self.shifts as f64 * turn;

        let keeps_weights = self.split == 1
            && (load.blocks as usize).is_multiple_of(problem.n.div_ceil(self.n))
            && self.stages.is_multiple_of(self.turns(problem));
        let early = EARLY * load.together * stages.min(turns) * (1.0 - load.late);
        let weights = if keeps_weights { 0.0 } else { (load.tiles * turns - early).max(0.0) };
        let bytes = ROW_COST * load.tiles * turns * (self.m * problem.row_bytes()) as f64
            + weights * (problem.planes() * self.shifts * self.n * ROW_BYTES) as f64;
        let rate = (SHARED_RATE / load.blocks.min(machine.processors as f64)).min(OWN_RATE);

        let refills = if load.rounds * turns > stages { load.rounds * turns } else { 0.0 };
        let waiting = refills * REFILL / (stages - 1.0).max(1.0);
        // A square root is the same on every machine, as the choice must be.
        [multiplying, bytes / rate, waiting].iter().map(|time| time * time).sum::<f64>().sqrt()
    }

    /// For one tile.
    fn epilogue(self, problem: &Problem, finish: &Finish) -> f64 {
        let constants = finish.constant_bytes * self.groups;
        let operations = self.m.max(64) * (finish.instructions + 1) + 64 * constants;
        let is_narrow = self.n * finish.written_bytes < ROW_BYTES && self.n < problem.n;
        let moving = READ * finish.read_bytes as f64 + WRITE * finish.written_bytes as f64;
        let moving = moving * if is_narrow { 1.0 + NARROW } else { 1.0 };
        let column = operations as f64 * OPERATION + self.m as f64 * moving;
        column * self.n as f64 / self.split as f64
    }
}
