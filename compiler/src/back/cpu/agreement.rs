//! Lets the targets of one binary pack a layer's weights alike, so that they are stored once.
//!
//! Each build is compiled alone. It works out what every target would offer, by the same rule as the
//! others, and so comes to the same answer. A layer with no agreement keeps a copy for each.

use hardwire_kernels::params::VECTORS_FOR_ONE_ROW;
use hardwire_kernels::targets::Architecture;

use super::blocking::{Blocking, Method, Problem};
use super::fit::Selector;
use super::machine::{Machine, Tile};
use super::panels::Packing;
use crate::ir::DType;
use crate::schedule::Task;
use crate::{Isa, Options};

/// The most time that a target may take for this, beside its fastest way.
const MOST_SLOWDOWN: f64 = 1.03;
/// Fewer bytes of weights are worth no time at all.
pub(super) const FEWEST_BYTES: usize = 32 << 10;

/// The targets that share a binary with `isa`, and it too. They are none if it is alone.
pub(super) fn fellows(isa: Isa, options: &Options) -> Vec<Isa> {
    let is_beside = |other: &Isa| {
        other.core.is_none()
            && (isa.architecture == Architecture::Other || other.builds_for(isa.architecture))
    };
    let mut all = Vec::from_iter(options.fellows.iter().copied().filter(is_beside));
    all.sort_by_key(|isa| isa.name);
    if all.len() > 1 && all.contains(&isa) { all } else { Vec::new() }
}

/// The layout and the cycles of each way that each target has for one layer.
pub(super) struct Offers<L>(pub Vec<(Isa, Vec<(L, f64)>)>);

fn least<L>(ways: &[(L, f64)]) -> f64 {
    ways.iter().map(|way| way.1).fold(f64::INFINITY, f64::min)
}

impl<L: Copy + PartialEq> Offers<L> {
    /// The layout that `own` takes along with others. One that most targets can afford comes first, and then one for the rest.
    pub fn agree(&self, own: Isa) -> Option<L> {
        let slowdown = |ways: &[(L, f64)], layout: L| {
            let cycles =
                ways.iter().filter(|way| way.0 == layout).map(|way| way.1).reduce(f64::min);
            Some(cycles? / least(ways)).filter(|&slowdown| slowdown <= MOST_SLOWDOWN)
        };
        let mut layouts = Vec::new();
        for &(layout, _) in self.0.iter().flat_map(|(_, ways)| ways) {
            layouts.extend(Some(layout).filter(|layout| !layouts.contains(layout)));
        }
        let mut left = Vec::from_iter(&self.0);
        loop {
            let support = |&layout: &L| {
                let takers =
                    Vec::from_iter(left.iter().filter_map(|(_, ways)| slowdown(ways, layout)));
                (takers.len(), takers.iter().sum::<f64>(), layout)
            };
            let shared = layouts.iter().map(support).filter(|&(takers, ..)| takers > 1);
            let (.., layout) = shared.min_by(|a, b| b.0.cmp(&a.0).then(a.1.total_cmp(&b.1)))?;
            if slowdown(&left.iter().find(|it| it.0 == own)?.1, layout).is_some() {
                return Some(layout);
            }
            left.retain(|(_, ways)| slowdown(ways, layout).is_none());
        }
    }
}

/// What decides the bytes of a product's weights.
type Layout = (Method, Packing);

impl Selector<'_> {
    /// The ways to compute a product on panels that other targets have too.
    pub fn agreed_methods(&self, task: &Task, problem: &Problem) -> Vec<(Method, Tile)> {
        let agreed = self.offers(task, problem).and_then(|it| it.agree(self.machine.isa));
        let Some(layout) = agreed else { return Vec::new() };
        let methods = self.methods_to_offer(task, problem).into_iter();
        methods.filter(|&method| problem.layout(method) == layout).collect()
    }

    fn offers(&self, task: &Task, problem: &Problem) -> Option<Offers<Layout>> {
        let Problem { storage, batches, groups, depth, columns, .. } = *problem;
        let is_worthwhile = !self.fellows.is_empty()
            && task.inputs[1].as_constant().is_some()
            && storage.size() * batches * groups * depth * columns >= FEWEST_BYTES;
        let ways = |&isa: &Isa| {
            let theirs = problem.on(isa, task.dtype);
            let way = |method: (Method, Tile)| {
                let best = theirs.timed(vec![method], |rows, panels| self.grids(rows, panels))[0];
                (theirs.layout(method), theirs.cycles(&best))
            };
            (isa, self.methods_to_offer(task, &theirs).into_iter().map(way).collect())
        };
        is_worthwhile.then(|| Offers(self.fellows.iter().map(ways).collect()))
    }

    /// A product's own methods and those that only suit it beside another target, with the algorithm
    /// that the user asks for.
    fn methods_to_offer(&self, task: &Task, problem: &Problem) -> Vec<(Method, Tile)> {
        let (mut methods, &Problem { machine, columns, .. }) = (problem.methods(), problem);
        for (method, tile) in problem.methods() {
            if tile.0 == 1 {
                methods.extend((0..tile.1.ilog2()).map(|power| (method, (1, 1 << power))));
            } else if Some(tile) == machine.tiles(columns).next_back() {
                methods.extend(machine.wide_tiles(columns).map(|tile| (method, tile)));
            }
        }
        let asked = task.config.get("algorithm").or(self.options.config.get("algorithm"));
        let is_asked_for = |(method, _): &(Method, Tile)| Some(&*method.name()) == asked;
        if methods.iter().any(is_asked_for) {
            methods.retain(is_asked_for);
        }
        methods
    }

    /// The best way for one thread of a chain, on a strip of the whole product.
    pub fn chained(&self, task: &Task, whole: &Problem, strip: &Problem) -> Blocking {
        let agreed = strip.best_alone(self.agreed_methods(task, whole));
        agreed.or_else(|| strip.best_alone(strip.methods())).expect("that kernel takes any product")
    }

    /// [`Problem::common_methods`], on the widest of any fellow's panels that this target can read.
    /// No cost may depend on the rows here, and strips of so many bytes cost next to nothing.
    pub fn common_methods(&self, problem: &Problem, dtype: DType) -> Vec<(Method, Tile)> {
        let own = problem.common_methods();
        let adopted = |&isa: &Isa| {
            let theirs = problem.on(isa, dtype);
            let layout @ (_, packing) = theirs.layout(theirs.common_methods()[0]);
            let (vectors, machine) = (packing.whole / problem.machine.lanes, problem.machine);
            let tile = machine.wide_tiles(usize::MAX).find(|tile| tile.1 == vectors)?;
            let has_both = vectors <= VECTORS_FOR_ONE_ROW
                && [tile, (1, vectors)]
                    .iter()
                    .all(|&tile| problem.layout((own[0].0, tile)) == layout);
            let widened = |&(method, (rows, _)): &(Method, Tile)| {
                (method, if rows == 1 { (1, vectors) } else { tile })
            };
            has_both.then(|| Vec::from_iter(own.iter().map(widened)))
        };
        let widest = self.fellows.iter().filter_map(adopted).max_by_key(|methods| methods[0].1.1);
        widest.unwrap_or(own)
    }
}

impl Problem {
    /// The same on another target. `dtype` is the task's.
    fn on(&self, isa: Isa, dtype: DType) -> Self {
        let mut machine = Machine::of(isa).for_columns(self.columns);
        // As `narrowed` leaves it.
        machine.matrix = machine.matrix.filter(|_| self.storage == dtype);
        Self { machine, ..self.clone() }
    }

    fn layout(&self, (method, tile): (Method, Tile)) -> Layout {
        let packing = Packing::of_method(self, (method, tile));
        (if method == Method::Gathered { Method::Direct } else { method }, packing)
    }
}
