//! The time that a tiling takes, fitted to an H100 that runs this family.

use super::{CHUNK, Problem, STEP, Tiling};
use crate::back::gpu::finish::Finish;
use crate::back::gpu::machine::{Machine, step_cycles};

/// From a copy's start to its end.
const LATENCY: f64 = 900.0;
/// What a multiprocessor gets from the second cache in a cycle: alone, and when all of them ask.
const OWN_BYTES: f64 = 48.0;
const SHARED_BYTES: f64 = 28.0;
/// What a turn's barrier and first loads take if no other workgroup fills the gap.
const TURN: f64 = 90.0;

impl Tiling {
    pub fn cycles(self, problem: &Problem, finish: &Finish, machine: &Machine) -> f64 {
        let (blocks, warps) = (self.blocks(problem), (self.threads() / 32) as f64);
        let (rounds, resident) =
            (blocks.div_ceil(machine.processors), self.resident(problem, machine));
        let (turns, steps) = (problem.turns(self.depth) as f64, (self.depth / STEP) as f64);
        let (rows, columns) = (self.m.min(problem.sizes.m) as f64, self.n as f64);

        // What one workgroup takes of each part of a multiprocessor in a turn.
        let products = (self.m * self.n / 128 * problem.terms) as f64 * steps;
        let fragments = (self.m * self.warps[1] + self.n * self.warps[0]) as f64 / 16.0 * steps;
        let copies = ((self.m + self.n) * self.depth / CHUNK) as f64 / 32.0;
        let is_windowed = problem.sources[0].taps() > 1;
        let splitting = if problem.terms > 1 { 8.0 * fragments + 1.3 * products } else { 0.0 };
        let copying = if is_windowed { 6.0 * copies + 20.0 * warps } else { 4.0 * copies };
        let instructions = products + fragments + splitting + copying + 12.0 * warps;
        let multiplying = products * step_cycles(machine);
        let working = multiplying.max(4.0 * (fragments + copies)).max(instructions / 4.0);
        let busy = (blocks as f64 / machine.processors as f64).min(1.0);
        let fresh = if is_windowed { 0.6 * rows } else { rows };
        let fetching = (fresh + columns) * self.depth as f64 / (SHARED_BYTES / busy).min(OWN_BYTES);

        let outputs = (self.m * self.n) as f64;
        let finishing = outputs / 32.0 * (finish.instructions + 2 * self.slices + 2) as f64;
        let moving = rows * columns * (finish.read_bytes + finish.written_bytes) as f64 / OWN_BYTES;
        let ending = finishing / warps.min(4.0) + moving;
        let ahead = if turns <= self.stages as f64 { turns } else { (self.stages - 1) as f64 };
        let alone = (working.max(2.0 * instructions / warps) + TURN).max(fetching);
        let alone = turns * alone.max((LATENCY + fetching) / ahead * (1.0 - ahead / turns));
        let alone =
            LATENCY + fetching * ahead.min(2.0) / 2.0 + alone + ending + 2.0 * finishing / warps;
        let together = turns * (working.max(fetching) + 0.2 * working.min(fetching)) + ending;
        let waves = rounds.div_ceil(resident) as f64;
        (waves * alone).max(LATENCY + rounds as f64 * together) + 0.1 * waves * alone
    }
}
