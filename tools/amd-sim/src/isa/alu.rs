//! Executing a decoded vector instruction.

use super::lane::{Operation, Pair, Results};
use super::operand::{Destination, Source};
use super::{Action, checked, vectorised};
use crate::Result;
use crate::isa::text::Place;
use crate::isa::wave::Wave;

/// Room for the values in flight, so that no instruction has to clear any.
pub struct Workbench {
    sources: [Pair; 4],
    results: [Results; 2],
}

impl Default for Workbench {
    fn default() -> Self {
        let results = [(); 2].map(|()| Results { values: [[0; 64]; 2], flags: 0 });
        Self { sources: [[[0; 64]; 2]; 4], results }
    }
}

/// Where a comparison's result or a carry goes.
#[derive(Clone, Copy)]
pub enum Flags {
    Mask(Place),
    Scc,
}

pub struct Alu {
    pub operation: Operation,
    pub sources: [Source; 4],
    pub destination: Destination,
    pub flags: Flags,
}

impl Alu {
    /// An instruction of one or two operations. Both read their sources before either writes.
    pub fn issue<const N: usize>(parts: [Self; N]) -> Result<Action> {
        checked(move |wave, group| {
            let Workbench { sources, results } = &mut *group.workbench;
            vectorised(|| {
                for (part, results) in parts.iter().zip(&mut *results) {
                    part.compute(wave, sources, results);
                }
                for (part, results) in parts.iter().zip(results) {
                    part.commit(wave, results);
                }
            });
            Ok(())
        })
    }

    #[inline(always)]
    fn compute(&self, wave: &Wave, [a, b, c, d]: &mut [Pair; 4], results: &mut Results) {
        let [first, second, third, fourth] = &self.sources;
        let sources = [
            first.fetch(wave, a),
            second.fetch(wave, b),
            third.fetch(wave, c),
            fourth.fetch(wave, d),
        ];
        (self.operation.apply)(sources, wave.lanes, results);
    }

    #[inline(always)]
    fn commit(&self, wave: &mut Wave, results: &mut Results) {
        let exec = wave.exec();
        let mask = self.sources[0].shuffle.as_ref().map_or(exec, |shuffle| shuffle.writes(exec));
        self.destination.store(wave, &mut results.values, mask);
        match self.flags {
            Flags::Mask(place) => wave.write(place, wave.lanes / 32, results.flags & mask),
            Flags::Scc => wave.scc = results.flags & 1 != 0,
        }
    }
}
