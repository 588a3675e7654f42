//! The ways in which workgroups divide a product of few rows, and the shared memory that each takes.

use super::{LINES, Thin, most_rows};
use crate::Config;
use crate::back::gpu::flags;
use crate::back::gpu::instance::{WIDEST, dividing};
use crate::back::gpu::machine::Machine;
use crate::schedule::Task;

/// The lanes that share a panel.
const TEAM: usize = 32;
/// The most shared memory that several rows take.
const ROW_BYTES: usize = 48 << 10;

#[derive(Clone, Copy)]
pub(in crate::back::gpu) struct Division {
    /// Those of one workgroup.
    pub rows: usize,
    /// The workgroups that have the same rows.
    pub walkers: usize,
    /// The panels that each of those takes at most.
    slots: usize,
    /// Those of a turn.
    pub pieces: usize,
    /// The teams that divide a panel, and the panels that a workgroup takes at a time.
    pub split: usize,
    pub abreast: usize,
}

impl Division {
    /// The best one for each size of workgroup, the usual one first.
    pub fn all(thin: &Thin, task: &Task, machine: &Machine) -> Vec<Self> {
        let most = (ROW_BYTES / thin.row_bytes(task)).clamp(1, most_rows(task, machine));
        let groups = thin.rows.div_ceil(most);
        let (rows, panels) = (thin.rows.div_ceil(groups), thin.count(task));
        // Without a ring, only more waves keep more loads in flight.
        let (resident, sizes) =
            if thin.is_fed(machine) { (groups.min(2), [8, 16]) } else { (2, [16, 8]) };
        let slots = panels.div_ceil((machine.processors * resident).div_ceil(groups));
        let fills_device = groups == 1 && thin.is_large(task, machine);
        let walkers = if fills_device { machine.processors } else { panels.div_ceil(slots) };
        let best = |teams: usize| {
            let splits = thin.panels().turns().flat_map(|pieces| {
                (1..=teams.min(thin.panels().pieces() / pieces)).map(move |split| (pieces, split))
            });
            let all = splits.flat_map(|(pieces, split)| {
                (1..=teams / split).map(move |abreast| Self {
                    rows,
                    walkers,
                    slots,
                    pieces,
                    split,
                    abreast,
                })
            });
            all.filter(|it| it.threads().is_multiple_of(machine.wave) && it.holds_norm(thin, task))
                .min_by_key(|it| (it.cycles(thin), it.threads()))
        };
        let mut all = Vec::from_iter(sizes.into_iter().filter_map(best));
        all.dedup_by_key(|division| division.threads());
        all
    }

    pub fn threads(self) -> usize {
        self.split * self.abreast * TEAM
    }

    pub fn config(self, machine: &Machine) -> Config {
        flags::thin_config(machine).with("warps", self.threads() / machine.wave)
    }

    fn holds_norm(self, thin: &Thin, task: &Task) -> bool {
        /// The most registers that a thread fills with the rows and the norm's weights.
        const MOST_WORDS: usize = 48;
        let (depth, Some(norm)) = (thin.panels().depth(), &thin.norm) else { return true };
        let vector = dividing(depth, WIDEST);
        let row = (vector * task.inputs[0].dtype().size()).div_ceil(4);
        let words = self.rows * row + vector * norm.bytes() / 4;
        depth.div_ceil(self.threads() * vector) * words <= MOST_WORDS
    }

    /// The panels that one team works on.
    fn laps(self) -> usize {
        self.slots.div_ceil(self.abreast)
    }

    /// The turns that it takes in all.
    pub fn turns(self, thin: &Thin) -> usize {
        let panel = (thin.panels().pieces() / self.pieces).div_ceil(self.split);
        self.laps() * thin.matrices.len() * panel
    }

    /// Roughly, those of one team.
    fn cycles(self, thin: &Thin) -> usize {
        const PIECE: usize = 80;
        const TURN: usize = 80;
        const PANEL: usize = 60;
        const PART: usize = 4;
        let finishing = thin.matrices.len() * (self.laps() * PANEL + self.split * PART);
        self.turns(thin) * (self.pieces * PIECE + TURN) + finishing
    }

    /// The panels whose partial sums a workgroup keeps in shared memory at a time.
    pub fn round(self, thin: &Thin) -> usize {
        const MOST_SUMS: usize = 1 << 10;
        let outputs = self.abreast * self.rows * LINES;
        let most = (MOST_SUMS / (thin.matrices.len() * self.split)).min(self.threads()) / outputs;
        self.laps().div_ceil(self.laps().div_ceil(most.max(1))) * self.abreast
    }

    /// The bytes of the rows and the partial sums, with room to align them.
    pub fn shared_bytes(self, thin: &Thin, task: &Task, machine: &Machine) -> usize {
        let sums = self.round(thin) * thin.matrices.len() * self.split * LINES;
        32 + self.rows * (thin.row_bytes(task) + 4 * (2 * self.threads() / machine.wave + sums))
    }

    /// The stages of each team's ring, and the bytes of all the shared memory with them.
    pub fn ring(self, thin: &Thin, task: &Task, machine: &Machine) -> (usize, usize) {
        /// Over half of a multiprocessor's.
        const WIDE: usize = 114 << 10;
        /// Leaves room for a wide ring and an attention.
        const NARROW: usize = 84 << 10;
        const GATE: usize = 8;
        let (taken, room) =
            (self.shared_bytes(thin, task, machine), if thin.is_wide { WIDE } else { NARROW });
        let stage = self.split * self.abreast * (self.pieces * thin.panels().piece_bytes() + GATE);
        let stages = (room.saturating_sub(taken) / stage).clamp(2, TEAM).min(self.turns(thin));
        let least = match self.walkers == machine.processors {
            true if thin.is_wide => WIDE,
            true => machine.shared_bytes / 3 + (1 << 10),
            false => 0,
        };
        (stages, least.max(taken + stages * stage))
    }
}
