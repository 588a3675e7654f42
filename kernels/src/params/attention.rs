//! Attention.

use super::*;
use crate::DType;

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

    /// Attention that reads its keys and values where they lie, with no `width`.
    struct Decode {
        attention: Attention,
        /// The stretches that the keys are cut into. With several, each has its own features of
        /// the output, which are followed by its greatest score and the sum of its weights.
        splits: usize,
    }

    /// Joins the stretches of a [`Decode`].
    struct Merge {
        /// `[rows, splits, features + 2]`.
        parts: View<3>,
        output: View<2> = written,
        zero_masked_rows: Tag<bool>,
        zero_undefined_rows: Tag<bool>,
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

    /// What every kernel asks, given the features of the output.
    fn check_shapes(&self, call: &Call<'_>, results: usize) -> Verdict {
        let Self { queries, keys, values, mask, spans, output, .. } = self;
        let ([batches, positions, heads, features], count) = (queries.shape, keys.shape[1]);
        require!(call.takes(queries), present(keys), present(values), call.takes(output));
        require!(keys.shape == [batches, count, keys.shape[2], features]);
        require!(heads.is_multiple_of(keys.shape[2]), values.shape[..3] == keys.shape[..3]);
        require!(output.shape == [batches, positions, heads, results]);
        require!(
            absent(mask) || call.takes(mask) && mask.shape == [batches, heads, positions, count]
        );
        let pairs = spans.dtype.get() == DType::I32 && spans.shape == [batches, positions, 2];
        require!(absent(spans) || present(spans) && pairs);
        Ok(())
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self {
            queries, keys, values, mask, spans, output, scratch, query_block, width, ..
        } = self;
        let [_, count, _, features] = keys.shape;
        self.check_shapes(call, values.shape[3])?;
        require!(call.takes(keys), call.takes(values));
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

impl Decode {
    /// Each stretch of keys is a multiple of this, but for the last.
    pub const GRAIN: usize = 16;

    /// The scratch elements of one row's query, result, and scores for a share of so many keys.
    /// Each has whole vectors, and the scores have one to spare.
    #[inline]
    pub fn row_sizes([keys, features, value_features]: [usize; 3], splits: usize) -> [usize; 3] {
        // An odd number of cache lines keeps the rows in different sets.
        let scores = (keys.div_ceil(splits).next_multiple_of(Self::GRAIN) + 16) | 16;
        [features.next_multiple_of(16), value_features.next_multiple_of(16), scores]
    }

    /// The rule of the kernel for keys and values of this type.
    fn check_stored(&self, call: &Call<'_>, stored: DType) -> Verdict {
        let Self { attention, splits } = self;
        let Attention { queries, keys, values, scratch, query_block, .. } = attention;
        let sizes = [keys.shape[1], keys.shape[3], values.shape[3]];
        require!(sized(&[*splits, sizes[2] + 2]), sized(&[*query_block, queries.shape[2]]));
        attention
            .check_shapes(call, if *splits > 1 { splits * (sizes[2] + 2) } else { sizes[2] })?;
        let suits = |x: &View<4>| x.dtype.get() == stored && (adjacent(x) || steps_by(x, 1, 1));
        require!(suits(keys), suits(values), call.takes(scratch));
        let row = Self::row_sizes(sizes, *splits).iter().sum::<usize>() + 2;
        let needed = product([*query_block, queries.shape[2] / keys.shape[2], row]);
        require!(holds(scratch, [call.parts, needed]));
        Ok(())
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        self.check_stored(call, DType::F32)
    }

    pub fn check_f16(&self, call: &Call<'_>) -> Verdict {
        self.check_stored(call, DType::F16)
    }

    pub fn check_bf16(&self, call: &Call<'_>) -> Verdict {
        self.check_stored(call, DType::BF16)
    }
}

impl Merge {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { parts, output, .. }, [count, features]) = (self, self.output.shape);
        require!(call.takes(parts), call.takes(output));
        require!(parts.shape == [count, parts.shape[1], features + 2]);
        Ok(())
    }
}
