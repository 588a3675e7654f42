//! Packs one panel of a right side that is known only at run time, as attention's are.

use super::{Context, Lanes};
use crate::DType;
use crate::params::CodeProduct;

/// Packs `width` columns from `corner` into this part's scratch space, and returns its address.
/// `u8` codes become `i8`, and the product's zero is that of the latter. Spare columns hold anything.
///
/// # Safety
/// The product passed `CodeProduct::check` for this width, and `right` has that batch and column.
#[inline(always)]
pub(super) unsafe fn pack<V: Lanes>(
    context: &Context<'_>,
    product: &CodeProduct,
    corner: [usize; 2],
    width: usize,
) -> *const u8 {
    V::outline(
        #[inline(always)]
        move || {
            let (zeros, depth) = (product.zeros, product.right.shape[2]);
            let panel = context.element(&product.panels, [context.part]);
            // SAFETY: `CodeProduct::check` gives this part an aligned panel in the arena, with room
            // for the sums and the padded depth.
            unsafe {
                let groups = panel.add(4 * width);
                match V::GROUP {
                    4 => pack_groups::<4>(context, product, corner, width, groups),
                    _ => pack_groups::<2>(context, product, corner, width, groups),
                }
                let both = (depth as i32).wrapping_mul((zeros[0] * zeros[1]) as i32);
                for column in (0..width).step_by(V::LANES) {
                    let mut sums = V::splat(0);
                    for first in (0..product.depth).step_by(V::GROUP) {
                        let weights =
                            V::load_weights(groups.add(first * width + column * V::GROUP));
                        sums = sums.dot(V::splat(V::group_of(zeros[0] as u8)), weights);
                    }
                    sums.store(panel.add(4 * column));
                    for sum in
                        core::slice::from_raw_parts_mut(panel.cast::<i32>().add(column), V::LANES)
                    {
                        *sum = both.wrapping_sub(*sum);
                    }
                }
            }
            panel.cast_const()
        },
    )
}

/// Writes `[group of the padded depth, column, code in the group]`.
///
/// # Safety
/// `right` has that batch and column, and `groups` has room for `width` columns.
#[inline(always)]
pub(super) unsafe fn pack_groups<const GROUP: usize>(
    context: &Context<'_>,
    CodeProduct { right, depth, .. }: &CodeProduct,
    corner: [usize; 2],
    width: usize,
    groups: *mut u8,
) {
    let (source, [_, across, down]) = (context.element(right, corner), right.strides);
    let columns = width.min(right.shape[1] - corner[1]);
    let flip = if right.dtype.get() == DType::U8 { 0x80 } else { 0 };
    for first in (0..*depth).step_by(GROUP) {
        let from = source.wrapping_offset(first as isize * down);
        let count = GROUP.min(right.shape[2].saturating_sub(first));
        // SAFETY: `columns` and `count` end at the shape of `right`.
        unsafe {
            let to = groups.add(first * width);
            match (count == GROUP, across, down) {
                (true, 1, _) => group::<GROUP>(from, [1, down], [columns, GROUP], flip, to),
                (true, _, 1) => group::<GROUP>(from, [across, 1], [columns, GROUP], flip, to),
                _ => group::<GROUP>(from, [across, down], [columns, count], flip, to),
            }
        }
    }
}

/// Writes `count` codes of each column side by side, with zeros to fill the group.
///
/// # Safety
/// `from` has those codes at these strides, and `to` has room for them.
#[inline(always)]
unsafe fn group<const GROUP: usize>(
    from: *const u8,
    [across, down]: [isize; 2],
    [columns, count]: [usize; 2],
    flip: u8,
    to: *mut u8,
) {
    let flips = u32::from_le_bytes([flip; 4]).checked_shr(32 - 8 * count as u32).unwrap_or(0);
    for column in 0..columns {
        // SAFETY: by the contract `from` has `count` codes of this column, and `to` a group for it.
        unsafe {
            let mut codes = 0;
            for at in 0..count {
                codes |= u32::from(*from.offset(column as isize * across + at as isize * down))
                    << (8 * at);
            }
            match GROUP {
                4 => to.cast::<u32>().add(column).write_unaligned(codes ^ flips),
                _ => to.cast::<u16>().add(column).write_unaligned((codes ^ flips) as u16),
            }
        }
    }
}
