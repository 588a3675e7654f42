//! Which keys the queries of an attention see.

use core::ops::Range;

use super::Context;
use crate::params::Attention;

impl Context<'_> {
    /// The keys that a query sees. They all exist, whatever the spans hold.
    ///
    /// # Safety
    /// The attention has passed its rule, and has this query.
    #[inline(always)]
    pub(super) unsafe fn span(
        &self,
        attention: &Attention,
        batch: usize,
        query: usize,
    ) -> Range<usize> {
        let (spans, keys) = (&attention.spans, attention.keys.shape[1]);
        if spans.is_none() {
            return 0..keys;
        }
        // SAFETY: `Attention::check` gives each query a pair of `i32`.
        let side = |at| unsafe { *self.element(spans, [batch, query, at]).cast::<i32>() };
        let [first, end] = [0, 1].map(|at| (side(at).max(0) as usize).min(keys));
        first.min(end)..end
    }

    /// The least range of keys that holds all that these queries see.
    ///
    /// # Safety
    /// As for [`Self::span`].
    #[inline(always)]
    pub(super) unsafe fn spans(
        &self,
        attention: &Attention,
        batch: usize,
        queries: Range<usize>,
    ) -> Range<usize> {
        if attention.spans.is_none() {
            return 0..attention.keys.shape[1];
        }
        // SAFETY: by the contract, each is one of the attention's queries.
        let spans = queries.map(|query| unsafe { self.span(attention, batch, query) });
        let join = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        spans.filter(|span| !span.is_empty()).reduce(join).unwrap_or(0..0)
    }
}
