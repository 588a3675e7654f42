//! Lets a part that has finished take pieces of those that have not.
//!
//! A kernel cuts each part's share into pieces whose results do not depend on who computes them. The
//! owner takes them from the front, and others from the back, each with its own scratch space.

use core::ops::Range;

use super::Context;

/// Hands out each piece of a step once.
pub trait Claims: Sync {
    /// The first of a part's `count` pieces that nobody has.
    fn first(&self, part: usize, count: u16) -> Option<u16>;
    /// The last such piece, if more than `spare` of them are left.
    fn last(&self, part: usize, count: u16, spare: u16) -> Option<u16>;
    /// Says that a part has looked at all the others, so that no later one need do so.
    fn close(&self);
    /// Whether one has said so.
    fn is_closed(&self) -> bool;
}

impl core::fmt::Debug for dyn Claims + '_ {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str("Claims")
    }
}

/// A part whose pieces may be taken. It reads as that part's context, to work out its share.
pub(super) struct Owner<'a> {
    context: Context<'a>,
    pub is_foreign: bool,
}

impl<'a> Context<'a> {
    /// This part, and then each other that it may help.
    #[inline(always)]
    pub(super) fn owners(&self) -> impl Iterator<Item = Owner<'a>> + use<'a> {
        let (context, mut turn) = (*self, 0);
        core::iter::from_fn(move || {
            if turn > 0 {
                let claims = context.claims()?;
                if turn == 1 && claims.is_closed() {
                    return None;
                } else if turn == context.parts {
                    claims.close();
                    return None;
                }
            }
            // Neighbours come first, since they mostly share their rows.
            let distance = if turn % 2 == 1 { turn.div_ceil(2) } else { context.parts - turn / 2 };
            let part =
                if turn == 0 { context.part } else { (context.part + distance) % context.parts };
            turn += 1;
            Some(Owner { context: Context { part, ..context }, is_foreign: turn > 1 })
        })
    }

    /// The rows and the columns of a grid that fall to this part: [`Self::grid_share`], less what
    /// others take and with what it takes from them. A share is cut into blocks of rows, or else between
    /// its columns if it has few of those and it `cuts_columns`. Each comes with its share's columns.
    #[inline(always)]
    pub(super) fn grid_pieces(
        &self,
        (size, across): ([usize; 2], usize),
        row_block: usize,
        cuts_columns: bool,
    ) -> impl Iterator<Item = [Range<usize>; 3]> + use<'a> {
        const ENOUGH: usize = 6;
        let is_shared = self.claims().is_some();
        self.owners().flat_map(move |owner| {
            let [rows, columns] = owner.grid_share(size, across);
            let mut each = [rows.len().max(1), columns.len().max(1)];
            if is_shared && cuts_columns && rows.len() < ENOUGH * row_block {
                each[1] = each[1].div_ceil(2 * ENOUGH);
            } else if is_shared {
                each[0] = row_block;
            }
            let counts = [rows.len().div_ceil(each[0]), columns.len().div_ceil(each[1])];
            let block = move |all: &Range<usize>, axis: usize, index: usize| {
                let first = all.start + index % counts[axis] * each[axis];
                first..all.end.min(first + each[axis])
            };
            let pieces = owner.pieces(counts[0] * counts[1], 0);
            pieces.map(move |at| [block(&rows, 0, at), block(&columns, 1, at), columns.clone()])
        })
    }

    /// A microcontroller has no threads, and links none of this.
    #[inline(always)]
    fn claims(&self) -> Option<&'a dyn Claims> {
        self.claims.filter(|_| cfg!(target_has_atomic = "64"))
    }
}

impl<'a> Owner<'a> {
    /// Those of its `count` pieces that fall to the caller, who leaves it about `spare` of them.
    #[inline(always)]
    pub fn pieces(&self, count: usize, spare: usize) -> impl Iterator<Item = usize> + use<'a> {
        /// Each claim waits for the core's earlier writes.
        const MOST_CLAIMS: usize = 32;
        let (claims, part, is_foreign) = (self.claims(), self.part, self.is_foreign);
        let (mut claimed, each) =
            (if claims.is_some() { 0..0 } else { 0..count }, count.div_ceil(MOST_CLAIMS).max(1));
        core::iter::from_fn(move || {
            if claimed.is_empty() {
                let all = count.div_ceil(each) as u16;
                let index = match is_foreign {
                    true => claims?.last(part, all, (spare / each).min(MOST_CLAIMS) as u16),
                    false => claims?.first(part, all),
                };
                let first = usize::from(index?) * each;
                claimed = first..count.min(first + each);
            }
            claimed.next()
        })
    }
}

impl<'a> core::ops::Deref for Owner<'a> {
    type Target = Context<'a>;

    #[inline(always)]
    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}
