//! Products whose right side is codes.

use hardwire_kernels::params::{CodeProduct, Pairing, View, Words};

use super::codes::{bytes, check_windows, is_code};
use super::{Call, Coherent, Verdict, holds, present, require, sized};

impl Coherent for CodeProduct {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { left, right, panels, .. }, [batches, rows, columns]) =
            (self, self.rescaling.output.shape);
        let (has_nibbles, has_bytes) =
            (call.kernel.contains("nibbles"), call.kernel.contains("bytes"));
        let size = if has_nibbles || has_bytes { 4 } else { 1 };
        self.rescaling.check(call)?;
        check_windows(left, [batches, rows], size)?;
        require!(self.zeros.into_iter().all(is_code));
        let length = left.window.iter().fold(left.x.shape[5], |length, axis| length * axis.size);
        let nibble_bytes = |depth: usize| 4 * depth.div_ceil(Self::BLOCK) + depth.div_ceil(2);
        let Some((lanes, group)) = call.code_vectors() else {
            let each = if has_nibbles { nibble_bytes(length) } else { length };
            require!(bytes(if size == 4 { panels } else { right }, [batches, columns, each]));
            return Ok(());
        };

        let (width, depth, is_paired) =
            (call.code_width(lanes), self.depth, call.kernel.contains("paired"));
        let count = columns.div_ceil(width);
        require!(sized(&[depth]), depth >= length, self.row_block > 0);
        require!(call.is_grid(self.column_parts, count));
        let widens = group == 2 && size == 1 && !is_paired;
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
        if call.module.starts_with("amx") {
            require!((4..=64).contains(&self.tile_depth), self.tile_depth.is_multiple_of(4));
            require!(depth.is_multiple_of(self.tile_depth));
        }
        if right.is_none() {
            require!(bytes(panels, [batches, count, each * width]));
        } else {
            require!(size == 1, present(right), holds(right, [batches, columns, 1]));
            require!(right.dtype.get().size() == 1, right.shape[2] <= depth);
            require!(bytes(panels, [call.parts, 1, each * width]), is_aligned(panels));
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
        require!(left.window.iter().all(|axis| axis.words() == [1, 1, 1, 0]));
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
