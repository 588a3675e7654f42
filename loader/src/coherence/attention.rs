//! Attention.

use hardwire_kernels::params::Attention;

use super::{Call, Coherent, Verdict, adjacent, holds, require, sized};

impl Coherent for Attention {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { queries, keys, values, mask, output, scratch, query_block, width, .. } = self;
        let ([batches, positions, heads, features], count) = (queries.shape, keys.shape[1]);
        require!([queries, keys, values, output].into_iter().all(|view| call.takes(view)));
        require!(keys.shape == [batches, count, heads, features]);
        require!(values.shape[..3] == keys.shape[..3]);
        require!(output.shape == [batches, positions, heads, values.shape[3]]);
        require!(
            mask.is_none() || call.takes(mask) && mask.shape == [batches, heads, positions, count]
        );
        let mut needed = count;
        if !call.is_general() {
            require!(call.is_panel(*width), sized(&[*query_block, count]));
            let sizes = [count, features, values.shape[3]];
            let (areas, _) = Self::scratch_sizes(sizes, *query_block, *width);
            needed = areas.iter().sum::<usize>() + query_block;
        }
        let element = if call.is_general() { 8 } else { 4 };
        require!(call.takes(scratch), scratch.dtype.get().size() == element, adjacent(scratch));
        require!(holds(scratch, [call.parts, needed]));
        Ok(())
    }
}
