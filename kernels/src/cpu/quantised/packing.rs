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
            let CodeProduct { right, zeros, .. } = product;
            let ([_, across, down], depth) = (right.strides, right.shape[2]);
            let (source, panel) =
                (context.element(right, corner), context.element(&product.panels, [context.part]));
            let columns = width.min(right.shape[1] - corner[1]);
            let flip = if right.dtype.get() == DType::U8 { 0x80 } else { 0 };
            // SAFETY: `columns` and `count` end at the shape of `right`. `CodeProduct::check` gives
            // this part an aligned panel in the arena, with room for the sums and the padded depth.
            unsafe {
                let groups = panel.add(4 * width);
                for first in (0..product.depth).step_by(V::GROUP) {
                    let (from, to) =
                        (source.wrapping_offset(first as isize * down), groups.add(first * width));
                    let count = V::GROUP.min(depth.saturating_sub(first));
                    match (count == V::GROUP, across, down) {
                        (true, 1, _) => group::<V>(from, [1, down], [columns, V::GROUP], flip, to),
                        (true, _, 1) => {
                            group::<V>(from, [across, 1], [columns, V::GROUP], flip, to)
                        }
                        _ => group::<V>(from, [across, down], [columns, count], flip, to),
                    }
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

/// Writes `count` codes of each column side by side, with zeros to fill the group.
///
/// # Safety
/// `from` has those codes at these strides, and `to` has room for them.
#[inline(always)]
unsafe fn group<V: Lanes>(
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
            match V::GROUP {
                4 => to.cast::<u32>().add(column).write_unaligned(codes ^ flips),
                _ => to.cast::<u16>().add(column).write_unaligned((codes ^ flips) as u16),
            }
        }
    }
}
