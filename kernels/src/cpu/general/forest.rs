//! Decision trees. [`Forest`] describes their table.

use core::hint::select_unpredictable;
use core::ops::{Add, Mul};

use super::Context;
use crate::cpu::context::blocks;
use crate::params::Forest;
use crate::{Combine, DType};

const LANES: usize = Forest::LANES;

/// A word of the table: an index, a key, or the bits of a float.
trait Word: Copy + Ord {
    type Float: Copy
        + PartialOrd
        + From<f32>
        + Add<Output = Self::Float>
        + Mul<Output = Self::Float>;
    const ZERO: Self;

    fn index(self) -> usize;
    fn float(self) -> Self::Float;
    /// The key of the float with these bits.
    fn key(self, probe: usize) -> Self;
}

macro_rules! word {
    ($($word:ident $signed:ident $float:ident),*) => {$(
        impl Word for $word {
            type Float = $float;
            const ZERO: Self = 0;

            #[inline(always)]
            fn index(self) -> usize {
                self as usize
            }

            #[inline(always)]
            fn float(self) -> $float {
                $float::from_bits(self)
            }

            #[inline(always)]
            fn key(self, probe: usize) -> Self {
                const SIGN: $word = !($word::MAX >> 1);
                let ordered = self ^ ((self as $signed >> ($word::BITS - 1)) as $word | SIGN);
                let is_nan = self & !SIGN > $float::INFINITY.to_bits();
                select_unpredictable(is_nan, (probe as $word & 1).wrapping_neg(), ordered)
            }
        }
    )*};
}

word!(u32 i32 f32, u64 i64 f64);

/// Runs a [`Forest`], and works out each key where a test asks for it.
///
/// # Safety
/// See [`Context`].
pub unsafe fn forest(context: &Context<'_>, forest: &Forest) {
    // SAFETY: `Forest::check` has passed, and the word is as wide as the features.
    unsafe {
        match forest.x.dtype.get() {
            DType::F32 => Walker::<u32>::new(context, forest).directly(),
            _ => Walker::<u64>::new(context, forest).directly(),
        }
    }
}

/// Runs a [`Forest`] on the keys of all features, which pays once there are more tests than features.
///
/// # Safety
/// See [`Context`].
pub unsafe fn keyed(context: &Context<'_>, forest: &Forest) {
    // SAFETY: `Forest::check_keyed` has passed, and the word is as wide as the features.
    unsafe {
        match forest.x.dtype.get() {
            DType::F32 => Walker::<u32>::new(context, forest).by_keys(),
            _ => Walker::<u64>::new(context, forest).by_keys(),
        }
    }
}

struct Walker<'a, W> {
    context: &'a Context<'a>,
    forest: &'a Forest,
    nodes: *const W,
    leaves: &'a [W],
}

impl<'a, W: Word> Walker<'a, W> {
    /// Starts this part's totals.
    ///
    /// # Safety
    /// [`Forest::check`] has passed, and `W` is as wide as the features.
    unsafe fn new(context: &'a Context<'a>, forest: &'a Forest) -> Self {
        let Forest { nodes, leaves, output, .. } = forest;
        // SAFETY: the leaves are adjacent words in the weights, which nothing writes.
        let leaves = unsafe {
            core::slice::from_raw_parts(context.pointer(leaves.address), leaves.shape[0])
        };
        let walker = Self { context, forest, nodes: context.pointer(nodes.address), leaves };
        let start = match forest.op.get() {
            Combine::Add => 0.0,
            Combine::Mul => 1.0,
            Combine::Min => f32::INFINITY,
            Combine::Max => f32::NEG_INFINITY,
        };
        for totals in context.share(output.shape[0]).map(|row| walker.totals(row)) {
            // SAFETY: the row is this part's, and its targets are adjacent.
            (0..output.shape[1]).for_each(|target| unsafe { *totals.add(target) = start.into() });
        }
        walker
    }

    #[inline(always)]
    fn features(&self, row: usize) -> *const W {
        self.context
            .pointer::<W>(self.forest.x.address)
            .wrapping_offset(self.forest.x.position([row]))
    }

    #[inline(always)]
    fn totals(&self, row: usize) -> *mut W::Float {
        let output = &self.forest.output;
        self.context.pointer::<W::Float>(output.address).wrapping_offset(output.position([row]))
    }

    /// Each lane takes the next pair of a row and a tree, so that a single tree fills them too.
    fn directly(&self) {
        let (rows, trees) = (self.context.share(self.forest.x.shape[0]), self.forest.trees);
        let (mut row, mut tree) = (rows.start, 0);
        while row < rows.end {
            let (mut owners, mut roots, mut count) = ([row; LANES], [0; LANES], 0);
            while count < LANES && row < rows.end {
                (owners[count], roots[count]) = (row, Forest::root(tree));
                (row, tree) = if tree + 1 < trees { (row, tree + 1) } else { (row + 1, 0) };
                count += 1;
            }
            let features = owners.map(|row| self.features(row));
            let key = |lane: usize, probe: usize| {
                // SAFETY: `Forest::check` keeps each probe among the features of a row.
                let bits = unsafe { *features[lane].add((probe / 2).saturating_sub(1)) };
                select_unpredictable(probe == 0, W::ZERO, bits.key(probe))
            };
            let leaves = self.descend(roots, key);
            (0..count).for_each(|lane| self.merge(owners[lane], [leaves[lane]]));
        }
    }

    /// A block of rows passes through a few trees at a time, which stay in cache meanwhile.
    ///
    /// # Safety
    /// [`Forest::check_keyed`] has passed.
    unsafe fn by_keys(&self) {
        let &Forest { ref x, ref keys, block, trees, .. } = self.forest;
        let (room, [rows, features]) = (self.context.element(keys, [self.context.part]), x.shape);
        let keys_of = |at: usize| room.cast::<W>().wrapping_add(at * Forest::probes(features));
        for rows in blocks(self.context.share(rows), block) {
            for (at, row) in rows.clone().enumerate() {
                let (from, to) = (self.features(row), keys_of(at).cast::<[W; 2]>());
                // SAFETY: the row has these features, and this part has room for a block's keys.
                unsafe {
                    *to = [W::ZERO; 2];
                    for feature in 0..features {
                        let bits = *from.add(feature);
                        *to.add(1 + feature) = [bits.key(0), bits.key(1)];
                    }
                }
            }
            for group in 0..trees.div_ceil(LANES) {
                let roots =
                    core::array::from_fn(|lane| group * Forest::root(LANES) + Forest::root(lane));
                for (at, row) in rows.clone().enumerate() {
                    let keys = keys_of(at);
                    // SAFETY: `Forest::check` keeps each probe among the keys of a row.
                    self.merge(row, self.descend(roots, |_, probe| unsafe { *keys.add(probe) }));
                }
            }
        }
    }

    /// The bound of the leaf that each lane comes to from its root. `key` gives 0 for probe 0.
    #[inline(always)]
    fn descend(&self, mut at: [usize; LANES], key: impl Fn(usize, usize) -> W) -> [W; LANES] {
        // SAFETY: `Forest::check` finds the roots in the table, and both children of each test. A
        // leaf leads to itself, since no bound is below its key.
        let word = |position: usize| unsafe { *self.nodes.add(position) };
        for _ in 0..self.forest.depth {
            let mut probes = 0;
            for (lane, at) in at.iter_mut().enumerate() {
                let probe = word(*at + Forest::PROBE).index();
                let is_above = key(lane, probe) > word(*at);
                *at = word(*at + Forest::CHILD).index() + usize::from(is_above);
                probes |= probe;
            }
            if probes == 0 {
                break;
            }
        }
        at.map(word)
    }

    /// Merges leaves into the totals of one of this part's rows.
    #[inline(always)]
    fn merge<const N: usize>(&self, row: usize, leaves: [W; N]) {
        let (totals, targets) = (self.totals(row), self.forest.output.shape[1]);
        let op = self.forest.op.get();
        let merged = |total: W::Float, value: W| match (op, value.float()) {
            (Combine::Add, value) => total + value,
            (Combine::Mul, value) => total * value,
            (Combine::Min, value) => select_unpredictable(value < total, value, total),
            (Combine::Max, value) => select_unpredictable(value > total, value, total),
        };
        if targets == 1 {
            // SAFETY: the row has one target.
            return unsafe { *totals = leaves.into_iter().fold(*totals, merged) };
        }
        for leaf in leaves {
            let Some([count, entries @ ..]) = self.leaves.get(leaf.index()..) else { continue };
            for &[target, value] in entries.as_chunks().0.iter().take(count.index()) {
                let total = totals.wrapping_add(target.index().min(targets - 1));
                // SAFETY: it is one of the row's targets.
                unsafe { *total = merged(*total, value) };
            }
        }
    }
}
