//! NEON's inner loop, for `f32` and for dot products of codes.
//!
//! Its multiplications can take one side from a single lane. So one load of each row serves four
//! turns, and nothing is broadcast.

/// Adds four turns of outer products to a tile of `[[vector; VECTORS]; ROWS]`. Each row gives a lane
/// to each turn, and `$panel` has `VECTORS` vectors for each.
///
/// The instructions are not `pure`, which keeps the loads where they are written. Each vector of the
/// panel is then loaded a few cycles ahead, as a core that runs in order needs, and two registers
/// hold them all.
macro_rules! by_lane {
    ($instruction:literal, $load:path, $sums:expr, |$row:ident| $address:expr, $panel:expr) => {{
        let (mut next, panel) = ($load($panel), $panel);
        let mut lanes = [next; ROWS];
        for ($row, lanes) in lanes.iter_mut().enumerate() {
            *lanes = $load($address);
        }
        by_lane!(@turns 0 1 2 3: $instruction, $load, $sums, lanes, next, panel);
    }};
    (@turns $($turn:literal)*: $instruction:literal, $load:path, $sums:expr, $lanes:ident,
        $next:ident, $panel:ident) => {$(
        for vector in 0..VECTORS {
            let (weights, following) = ($next, $turn * VECTORS + vector + 1);
            if following < 4 * VECTORS {
                $next = $load($panel.byte_add(16 * following));
            }
            for row in 0..ROWS {
                core::arch::asm!(
                    $instruction,
                    inout(vreg) $sums[row][vector].0, in(vreg) weights.0, in(vreg) $lanes[row].0,
                    const $turn, options(readonly, nostack, preserves_flags),
                );
            }
        }
    )*};
}

pub(in crate::cpu) use by_lane;
