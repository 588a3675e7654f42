//! Panels of codes that several targets of one binary can read.

use super::Kernels;
use super::blocking::{Blocking, Method, Problem};
use crate::Isa;
use crate::back::cpu::agreement::{FEWEST_BYTES, Offers};
use crate::back::cpu::fit::Selector;
use crate::back::cpu::machine::Machine;

impl Problem {
    /// Moves the candidates to the front whose panels other targets have too.
    pub fn prefer_agreed(&self, selector: &Selector<'_>, ranking: &mut [Blocking]) {
        let ([batches, _, columns], own) = (self.shape, selector.machine.isa);
        if self.packs_at_run_time || batches * columns * self.depth < FEWEST_BYTES {
            return;
        }
        // Where products saturate, the panels depend on the weights in a way that no other set's do.
        let is_alike = |isa: &&Isa| {
            !isa.codes.is_scalar
                && (self.weight_only.is_some() || isa.dots.saturates == own.dots.saturates)
        };
        let ways = |&isa: &Isa| {
            let (kernels, machine) = (Kernels::of(isa), Machine::of(isa));
            let way =
                |it: Blocking| (self.layout(&it, kernels), self.cycles(&it, kernels, &machine));
            (isa, self.rank(selector, kernels).into_iter().map(way).collect())
        };
        let offers = Offers(selector.fellows.iter().filter(is_alike).map(ways).collect());
        if let Some(layout) = offers.agree(own) {
            ranking.sort_by_key(|it| self.layout(it, Kernels::of(own)) != layout);
        }
    }

    /// What decides the bytes of the panels: the method, the width and the padded depth.
    fn layout(&self, blocking: &Blocking, kernels: Kernels) -> (Method, usize, usize) {
        let method = if blocking.method == Method::Matrix { Method::Dots } else { blocking.method };
        (method, blocking.tile.1 * kernels.lanes, self.padded_depth(blocking.method, kernels).0)
    }
}
