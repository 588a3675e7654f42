//! Products whose right side is codes.

use super::*;

words! {
    /// A product whose right side is codes, and whose left side is codes or `f32`.
    struct CodeProduct {
        left: Windows,
        /// `[batch, column, depth]`, unless it is packed already.
        right: View<3>,
        /// `[batch, panel, byte]`, or else `[parts, 1, byte]` to pack `right` into.
        panels: View<3>,
        /// Where panels differ in length: what lies in each. They then follow one another.
        pairings: List<Pairing>,
        /// The code of 0 on each side.
        zeros: [isize; 2],
        /// The length of a row, with its padding.
        depth: usize,
        /// For AMX, the bytes of a row that one tile holds.
        tile_depth: usize,
        /// `[parts, row_block, byte]`, unless the rows are read where they lie.
        gathered: View<3> = written,
        /// `[parts, row_block, byte]`, if the kernel multiplies 16-bit codes.
        widened: View<3> = written,
        row_block: usize,
        /// The parts form a grid with this many columns.
        column_parts: usize,
        rescaling: Rescaling,
    }

    /// A panel whose groups of four weights are arranged so that no 16-bit sum can overflow.
    struct Pairing {
        /// Bytes from the start of the panels.
        start: usize,
        /// The pairs of groups whose products are added in 16 bits.
        pairs: usize,
        /// The groups after those.
        singles: usize,
    }
}

/// What a kernel multiplies: codes by codes, or `f32` by weights of 8 or 4 bits.
#[derive(Clone, Copy, PartialEq)]
enum Weights {
    Codes,
    Paired,
    Bytes,
    Nibbles,
}

impl CodeProduct {
    /// The most rows in a block.
    pub const MOST_ROWS: usize = 256;
    /// The bytes after a gathered row that a copy may overwrite.
    pub const OVERRUN: usize = 64;
    /// The weights along a row that share a step, when they have 4 bits.
    pub const BLOCK: usize = 32;

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        self.check_for(Weights::Codes, call)
    }

    pub fn check_paired(&self, call: &Call<'_>) -> Verdict {
        self.check_for(Weights::Paired, call)
    }

    pub fn check_bytes(&self, call: &Call<'_>) -> Verdict {
        self.check_for(Weights::Bytes, call)
    }

    pub fn check_nibbles(&self, call: &Call<'_>) -> Verdict {
        self.check_for(Weights::Nibbles, call)
    }

    fn check_for(&self, weights: Weights, call: &Call<'_>) -> Verdict {
        let (Self { left, right, panels, .. }, [batches, rows, columns]) =
            (self, self.rescaling.output.shape);
        let has_nibbles = weights == Weights::Nibbles;
        let size = if has_nibbles || weights == Weights::Bytes { 4 } else { 1 };
        self.rescaling.check(call)?;
        check_windows(left, [batches, rows], size)?;
        require!(self.zeros.into_iter().all(is_code));
        let length = left.length();
        let nibble_bytes = |depth: usize| 4 * depth.div_ceil(Self::BLOCK) + depth.div_ceil(2);
        if call.set.is_scalar {
            let each = if has_nibbles { nibble_bytes(length) } else { length };
            require!(bytes(if size == 4 { panels } else { right }, [batches, columns, each]));
            return Ok(());
        }

        let (width, depth) = (call.sizes[1] * call.set.lanes, self.depth);
        let (group, is_paired) = (call.set.group, weights == Weights::Paired);
        let count = columns.div_ceil(width);
        require!(sized(&[depth]), depth >= length, self.row_block > 0);
        require!(call.is_grid(self.column_parts, count));
        let widens = call.set.saturates && weights == Weights::Codes;
        check_rows(self, call, length, widens)?;
        if is_paired {
            return check_pairings(self, call, [batches, count]);
        }
        let each =
            if has_nibbles { nibble_bytes(depth) } else { depth + 4 * usize::from(size == 1) };
        require!(depth.is_multiple_of(if size == 1 {
            group
        } else {
            1 + usize::from(has_nibbles)
        }));
        if call.set.is_matrix {
            require!((4..=64).contains(&self.tile_depth), self.tile_depth.is_multiple_of(4));
            require!(depth.is_multiple_of(self.tile_depth));
        }
        if right.is_none() {
            require!(bytes(panels, [batches, count, each * width]));
        } else {
            require!(size == 1, present(right), holds(right, [batches, columns, 1]));
            require!(right.dtype.get().size() == 1, right.shape[2] <= depth);
            require!(bytes(panels, [call.parts, 1, each * width]), is_aligned(panels));
            require!(panels.address.in_arena());
        }
        Ok(())
    }
}

/// Whether each row of scratch space can hold wider elements than bytes.
fn is_aligned(view: &View<3>) -> bool {
    let strides = (view.strides[0] | view.strides[1]) as usize;
    (view.address.offset() | strides).is_multiple_of(4)
}

/// Checks that each row can be read to the padded depth, where it lies or from scratch space.
fn check_rows(layer: &CodeProduct, call: &Call<'_>, length: usize, widens: bool) -> Verdict {
    let CodeProduct { left, gathered, widened, depth, .. } = layer;
    let rows = layer.rescaling.output.shape[1];
    let block = layer.row_block.min(CodeProduct::MOST_ROWS).min(rows);
    if gathered.is_none() {
        require!(left.window.iter().all(|axis| *axis == Window::POINT));
        require!(rows <= left.x.shape[4], widens || *depth == length);
    } else {
        let each = depth * left.x.dtype.get().size() + CodeProduct::OVERRUN;
        require!(bytes(gathered, [call.parts, block, each]));
    }
    match widens {
        true => require!(bytes(widened, [call.parts, block, 2 * depth]), is_aligned(widened)),
        false => require!(widened.is_none()),
    }
    Ok(())
}

/// A paired panel ends in the position in a row of each of its groups, so the weights are read too.
fn check_pairings(layer: &CodeProduct, call: &Call<'_>, [batches, count]: [usize; 2]) -> Verdict {
    const GROUP_BYTES: usize = 64;
    let (panels, pairings) = (&layer.panels, call.table.list(layer.pairings));
    require!(layer.right.is_none(), bytes(panels, [batches, count, 1]), !panels.address.in_arena());
    require!(panels.strides[..2] == [0, 0], panels.shape[1] == count);
    require!(pairings.len() == batches * count);
    let all = &call.weights[panels.address.offset()..][..panels.shape[2]];
    for &Pairing { start, pairs, singles } in pairings {
        let groups = 2 * pairs + singles;
        let first = start + GROUP_BYTES * (1 + groups);
        let positions =
            all.get(first..first + 2 * groups).ok_or("each panel lies in the panels")?;
        let is_inside = |position| usize::from(u16::from_le_bytes(position)) + 4 <= layer.depth;
        require!(positions.as_chunks().0.iter().copied().all(is_inside));
    }
    Ok(())
}
