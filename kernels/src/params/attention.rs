//! Attention.

use super::*;

words! {
    /// Operands are `[batch, position, head, feature]`. Keys and values may have fewer heads.
    struct Attention {
        queries: View<4>,
        keys: View<4>,
        values: View<4>,
        /// Optional: `[batch, head, query, key]`.
        mask: View<4>,
        /// Optional: `i32 [batch, query, 2]`, the first key that a query sees and the end of them.
        spans: View<3>,
        output: View<4> = written,
        scale: Real,
        /// Whether an element of the mask above [`Self::FILLING`] replaces the score, negated.
        mask_fills: Tag<bool>,
        /// Whether a row of minus infinity has shares of zero.
        zero_masked_rows: Tag<bool>,
        /// Whether any other row has whose shares would be NaN.
        zero_undefined_rows: Tag<bool>,
        fast_math: Tag<bool>,
        query_block: usize,
        /// The columns of a panel.
        width: usize,
        /// `[parts, elements]`: one head's packed keys and values, and a block of scores.
        scratch: View<2> = written,
    }
}

impl Attention {
    /// Far above any number that a mask would add.
    pub const FILLING: f32 = 1e29;

    /// The keys to make room for. A span starts anywhere, and its last vector may pass the last key.
    #[inline]
    pub fn room(keys: usize, has_spans: bool) -> usize {
        if has_spans { keys + 16 } else { keys }
    }

    /// The scratch elements for the keys, the values and the scores, and the stride of the scores,
    /// with panels of this width. One factor for each query follows them.
    #[inline]
    pub fn scratch_sizes(
        [keys, features, value_features]: [usize; 3],
        query_block: usize,
        width: usize,
    ) -> ([usize; 3], usize) {
        let values = value_features.next_multiple_of(width) * keys;
        let keys = keys.next_multiple_of(width);
        // An odd number of cache lines keeps the rows in different sets.
        let stride = keys.next_multiple_of(16) | 16;
        ([keys * features, values, query_block * stride], stride)
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self {
            queries, keys, values, mask, spans, output, scratch, query_block, width, ..
        } = self;
        let ([batches, positions, heads, features], count) = (queries.shape, keys.shape[1]);
        require!([queries, keys, values, output].into_iter().all(|view| call.takes(view)));
        require!(keys.shape == [batches, count, keys.shape[2], features]);
        require!(heads.is_multiple_of(keys.shape[2]));
        let pairs =
            spans.dtype.get() == crate::DType::I32 && spans.shape == [batches, positions, 2];
        require!(absent(spans) || present(spans) && pairs);
        require!(values.shape[..3] == keys.shape[..3]);
        require!(output.shape == [batches, positions, heads, values.shape[3]]);
        require!(
            absent(mask) || call.takes(mask) && mask.shape == [batches, heads, positions, count]
        );
        let mut needed = count;
        if !call.set.is_scalar {
            require!(call.is_panel(*width), sized(&[*query_block, count]));
            let sizes = [Self::room(count, !spans.is_none()), features, values.shape[3]];
            let (areas, _) = Self::scratch_sizes(sizes, *query_block, *width);
            needed = areas.iter().sum::<usize>() + query_block;
        }
        let element = if call.set.is_scalar { 8 } else { 4 };
        require!(call.takes(scratch), scratch.dtype.get().size() == element, adjacent(scratch));
        require!(holds(scratch, [call.parts, needed]));
        if call.set.is_scalar {
            let operands = [queries, keys, values, mask, output];
            require!(operands.into_iter().all(|view| is_apart(view, scratch)));
            require!(is_apart(spans, scratch), scratch.strides[0] >= count as isize);
        }
        Ok(())
    }
}
