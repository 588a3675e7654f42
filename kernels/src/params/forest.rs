//! Decision trees, as a table that is walked without a branch.
//!
//! The table has words as wide as the features. A node is three of them:
//!
//! | | a test | a leaf |
//! |---|---|---|
//! | bound | the greatest key that takes the first child | its value, or with several targets its place in `leaves` |
//! | probe | 2 more than twice its feature, and 1 more if a NaN takes the second child | 0 |
//! | child | the position of its first child, which the second follows | its own position |
//!
//! A key is an unsigned integer in the order of the floats. That of a NaN is 0 or the greatest, as the
//! probe says, and that of probe 0 is 0. So a step is `child + (key > bound)` for either kind of node.

use super::*;

words! {
    /// Merges what each tree's leaf gives each target, in the order of the trees.
    struct Forest {
        /// `[rows, features]` of `f32` or `f64`.
        x: View<2>,
        /// `[pairs, 6]`: two bounds, two probes and two children. The roots come first.
        nodes: View<2>,
        /// For each leaf a count, and then that many times a target and a value.
        leaves: View<1>,
        /// `[rows, targets]`.
        output: View<2> = written,
        /// `[parts, block * probes]`: the keys of a block of rows, for the kernel that keeps them.
        keys: View<2> = written,
        block: usize,
        trees: usize,
        /// The most tests on the way to a leaf.
        depth: usize,
        op: Tag<Combine>,
    }
}

impl Forest {
    /// The words of two nodes.
    pub const PAIR: usize = 6;
    /// How far a node's probe and its child lie from its position.
    pub const PROBE: usize = 2;
    pub const CHILD: usize = 4;
    /// The walks that take turns, so that each hides the others' loads. Leaves that give nothing
    /// fill the roots up to a multiple of it.
    pub const LANES: usize = 8;

    /// The position of a tree's root.
    #[inline(always)]
    pub const fn root(tree: usize) -> usize {
        tree / 2 * Self::PAIR + tree % 2
    }

    /// The keys of one row.
    #[inline(always)]
    pub const fn probes(features: usize) -> usize {
        2 * features + 2
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, nodes, leaves, output, .. } = self;
        let (dtype, size) = (x.dtype.get(), x.dtype.get().size());
        require!(present(x), adjacent(x), matches!(dtype, DType::F32 | DType::F64));
        require!(present(output), adjacent(output), output.dtype.get() == dtype);
        require!(output.shape[0] == x.shape[0]);
        require!(present(leaves), adjacent(leaves), leaves.dtype.get().size() == size);
        require!(present(nodes), dense_from(nodes, 0), nodes.dtype.get().size() == size);
        require!(!nodes.address.in_arena(), !leaves.address.in_arena());
        let ([pairs, pair], roots) = (nodes.shape, self.trees.next_multiple_of(Self::LANES));
        require!(pair == Self::PAIR, (1..=2 * pairs).contains(&roots), self.depth <= pairs);

        let (words, probes) = ((pairs * Self::PAIR) as u64, Self::probes(x.shape[1]) as u64);
        let table = &call.weights[nodes.address.offset()..][..words as usize * size];
        let word = |at: usize| match table[at * size..] {
            [a, b, c, d, e, f, g, h, ..] if size == 8 => {
                u64::from_le_bytes([a, b, c, d, e, f, g, h])
            }
            [a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::MAX,
        };
        for at in (0..2 * pairs).map(Self::root) {
            let (probe, child) = (word(at + Self::PROBE), word(at + Self::CHILD));
            let is_leaf = probe == 0 && child == at as u64;
            let is_test = probe < probes && child < words && child % Self::PAIR as u64 == 0;
            require!(is_leaf || is_test);
        }
        Ok(())
    }

    pub fn check_keyed(&self, call: &Call<'_>) -> Verdict {
        self.check(call)?;
        let Self { x, output, keys, block, .. } = self;
        let room = product([*block, Self::probes(x.shape[1])]);
        require!(present(keys), adjacent(keys), keys.dtype.get().size() == x.dtype.get().size());
        require!(*block > 0, holds(keys, [call.parts, room]), keys.strides[0] >= room as isize);
        // A leaf stays where it is only while the key of probe 0 is intact.
        require!(is_apart(output, keys));
        Ok(())
    }
}
