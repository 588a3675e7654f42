//! Decision trees. Each sum is rounded as it grows, since the last bit decides a tied vote.

use hardwire_kernels::params::Forest as Table;

use super::scalar;
use crate::ir::{Forest, Scalar, Tensor};

pub(super) fn forest(forest: &Forest, x: &Tensor) -> Vec<Scalar> {
    let &Forest { dtype, targets, op, .. } = forest;
    let (nodes, leaves) = (forest.nodes.to_bytes(), forest.leaves.to_bytes());
    let word = |table: &[u8], at: usize| {
        let bytes = table[at * dtype.size()..][..dtype.size()].iter().rev();
        bytes.fold(0, |word, &byte| word << 8 | u64::from(byte))
    };
    let mut results = Vec::new();
    for row in x.to_f64s().chunks(x.shape()[1]) {
        let mut totals = vec![scalar::identity(op, dtype); targets];
        let mut merge = |target: u64, bits: u64| {
            let (total, value) = (&mut totals[target as usize], Scalar::from_bits(dtype, bits));
            *total = scalar::binary(op.binary(), dtype, *total, value).cast(dtype);
        };
        for mut at in (0..forest.trees).map(Table::root) {
            while let probe @ 1.. = word(&nodes, at + Table::PROBE) as usize {
                let is_above = match row[probe / 2 - 1] {
                    feature if feature.is_nan() => probe % 2 == 1,
                    feature => Forest::key(dtype, feature) > word(&nodes, at),
                };
                at = word(&nodes, at + Table::CHILD) as usize + usize::from(is_above);
            }
            let leaf = word(&nodes, at);
            if targets == 1 {
                merge(0, leaf);
                continue;
            }
            let field = |at: u64| word(&leaves, (leaf + at) as usize);
            (0..field(0)).for_each(|entry| merge(field(1 + 2 * entry), field(2 + 2 * entry)));
        }
        results.extend(totals);
    }
    results
}
