//! Places the buffers of a schedule with no branches, in the least room that its steps allow.
//!
//! A step's output may take over the memory of an input that nothing reads later. Where the free
//! bytes are scattered, the buffers in use move together first, so no gap is ever lost.

use std::collections::BTreeMap;
use std::ops::Range;

use super::routines::BLOCK;
use crate::schedule::BufferId;

/// What a step does with memory.
#[derive(Clone, Default)]
pub(super) struct Demand {
    /// All that it uses.
    pub buffers: Vec<BufferId>,
    /// Its output, and each input that it can overwrite from this many bytes ahead.
    pub overlaps: Option<(BufferId, Vec<(BufferId, usize)>)>,
}

#[derive(Clone, Copy)]
pub(super) struct Move {
    pub buffer: BufferId,
    pub from: usize,
    pub to: usize,
}

/// One region of memory, and the buffers that it holds.
pub(super) struct Arena {
    /// In whole blocks. A buffer that lies elsewhere has none.
    pub sizes: Vec<usize>,
    /// The steps that each buffer must outlast: from the one after its first, to its last.
    lives: Vec<Range<usize>>,
    /// The bytes that are in use as each step starts.
    in_use: Vec<usize>,
}

impl Arena {
    /// The states are left to the caller.
    pub fn new(sizes: impl Iterator<Item = usize>, steps: &[Demand]) -> Self {
        let mut sizes = Vec::from_iter(sizes.map(|size| size.next_multiple_of(BLOCK)));
        sizes[BufferId::STATES.0] = 0;
        let mut lives = vec![Range { start: usize::MAX, end: 0 }; sizes.len()];
        lives[BufferId::INPUTS.0] = 0..1;
        for (at, step) in steps.iter().enumerate() {
            for live in step.buffers.iter().map(|buffer| buffer.0) {
                lives[live] = lives[live].start.min(at + 1)..at + 1;
            }
        }
        lives[BufferId::OUTPUTS.0].end = steps.len() + 1;
        let used = lives.iter().cloned().zip(sizes.iter().copied()).filter(|it| !it.0.is_empty());
        let in_use = crate::schedule::memory::live_bytes(used, steps.len());
        Self { sizes, lives, in_use }
    }

    /// Gives a buffer this many bytes, in whole blocks.
    pub fn resize(&mut self, buffer: BufferId, size: usize) {
        let old = std::mem::replace(&mut self.sizes[buffer.0], size);
        self.lives[buffer.0].clone().for_each(|at| self.in_use[at] = self.in_use[at] - old + size);
    }

    /// The steps from the first that uses a buffer to the last.
    pub fn uses(&self, buffer: BufferId) -> Range<usize> {
        self.lives[buffer.0].start.saturating_sub(1)..self.lives[buffer.0].end
    }

    /// The buffers that these steps are the first to use, the largest first.
    fn born(&self, steps: &Range<usize>, demand: &Demand) -> Vec<BufferId> {
        let is_new = |it: &BufferId| self.lives[it.0].start > steps.start && self.sizes[it.0] > 0;
        let mut born = Vec::from_iter(demand.buffers.iter().copied().filter(is_new));
        born.sort_by_key(|it| (usize::MAX - self.sizes[it.0], *it));
        born.dedup();
        born
    }

    /// The output, the input that it best overwrites, and its lead.
    fn overlap(
        &self,
        steps: &Range<usize>,
        demand: &Demand,
    ) -> Option<(BufferId, BufferId, usize)> {
        let (output, inputs) = demand.overlaps.as_ref()?;
        let dies =
            |it: &&(BufferId, usize)| self.lives[it.0.0].end <= steps.end && self.sizes[it.0.0] > 0;
        let lead = |&(input, lead): &(BufferId, usize)| {
            let growth = self.sizes[output.0].saturating_sub(self.sizes[input.0]);
            (*output, input, lead.next_multiple_of(BLOCK).max(growth))
        };
        let best = inputs.iter().filter(dies).map(lead).min_by_key(|it| it.2);
        best.filter(|it| it.2 < self.sizes[output.0] && self.lives[output.0].start > steps.start)
    }

    /// The bytes that these steps take, if they are done as one with this demand.
    pub fn need(&self, steps: Range<usize>, demand: &Demand) -> usize {
        let born: usize = self.born(&steps, demand).iter().map(|it| self.sizes[it.0]).sum();
        let saved =
            self.overlap(&steps, demand).map_or(0, |(output, _, lead)| self.sizes[output.0] - lead);
        self.in_use[steps.start] + born - saved
    }

    pub fn peak(&self, steps: &[Demand]) -> usize {
        steps
            .iter()
            .enumerate()
            .map(|(at, demand)| self.need(at..at + 1, demand))
            .max()
            .unwrap_or(0)
    }

    /// Where each buffer first lies, and the moves that precede each step, within [`Self::peak`].
    pub fn place(&self, steps: &[Demand]) -> (Vec<usize>, Vec<Vec<Move>>) {
        let (ceiling, mut starts, mut moves) =
            (self.peak(steps), vec![0; self.sizes.len()], Vec::new());
        starts[BufferId::INPUTS.0] = ceiling - self.sizes[BufferId::INPUTS.0];
        let inputs = (starts[BufferId::INPUTS.0], BufferId::INPUTS);
        let mut held = BTreeMap::from_iter((inputs.0 < ceiling).then_some(inputs));
        for (at, demand) in steps.iter().enumerate() {
            let (born, overlap) =
                (self.born(&(at..at + 1), demand), self.overlap(&(at..at + 1), demand));
            let fit = |held: &BTreeMap<usize, BufferId>| {
                self.fit(held, ceiling, &born, None)
                    .or_else(|| self.fit(held, ceiling, &born, Some(overlap?)))
            };
            moves.push(Vec::new());
            let placed = fit(&held).unwrap_or_else(|| {
                moves[at] = self.compact(&mut held, ceiling, overlap.map(|it| it.1));
                fit(&held).expect("the free bytes are together")
            });
            held.retain(|_, buffer| self.lives[buffer.0].end > at + 1);
            for (buffer, start) in placed {
                starts[buffer.0] = start;
                held.extend((self.lives[buffer.0].end > at + 1).then_some((start, buffer)));
            }
        }
        (starts, moves)
    }

    /// Places new buffers as high as they go, which leaves the next output room to start ahead.
    fn fit(
        &self,
        held: &BTreeMap<usize, BufferId>,
        ceiling: usize,
        born: &[BufferId],
        overlap: Option<(BufferId, BufferId, usize)>,
    ) -> Option<Vec<(BufferId, usize)>> {
        let mut taken = Vec::from_iter(held.iter().map(|(&at, it)| at..at + self.sizes[it.0]));
        let mut placed = Vec::new();
        if let Some((output, input, lead)) = overlap {
            let index = held.values().position(|&it| it == input)?;
            let floor = index.checked_sub(1).map_or(0, |below| taken[below].end);
            taken[index].start = taken[index].start.checked_sub(lead).filter(|&it| it >= floor)?;
            placed.push((output, taken[index].start));
        }
        for &buffer in born.iter().filter(|&&it| overlap.is_none_or(|(output, ..)| output != it)) {
            let size = self.sizes[buffer.0];
            let gap = |index: usize| {
                let floor = index.checked_sub(1).map_or(0, |below| taken[below].end);
                floor..taken.get(index).map_or(ceiling, |above| above.start)
            };
            let index = (0..=taken.len()).rfind(|&index| gap(index).len() >= size)?;
            // Anywhere but at the top, it would cut the free bytes in two once its input dies.
            let start = if index == taken.len() { ceiling - size } else { gap(index).start };
            taken.insert(index, start..start + size);
            placed.push((buffer, start));
        }
        Some(placed)
    }

    /// Moves the buffers from `pivot` on to the top, and the others to the bottom.
    fn compact(
        &self,
        held: &mut BTreeMap<usize, BufferId>,
        ceiling: usize,
        pivot: Option<BufferId>,
    ) -> Vec<Move> {
        let all = Vec::from_iter(std::mem::take(held));
        let (low, high) =
            all.split_at(all.iter().position(|it| Some(it.1) == pivot).unwrap_or(all.len()));
        let (mut floor, mut top, mut moves) = (0, ceiling, Vec::new());
        for &(from, buffer) in low {
            moves.push(Move { buffer, from, to: floor });
            floor += self.sizes[buffer.0];
        }
        for &(from, buffer) in high.iter().rev() {
            top -= self.sizes[buffer.0];
            moves.push(Move { buffer, from, to: top });
        }
        held.extend(moves.iter().map(|it| (it.to, it.buffer)));
        moves.retain(|it| it.from != it.to);
        moves
    }
}
