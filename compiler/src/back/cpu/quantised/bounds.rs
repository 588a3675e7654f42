//! How large activations may be, for a run of their products with bytes to fit 16 bits.

use hardwire_kernels::params::BoundedProduct;

use super::packing::Columns;

const CHUNK: usize = BoundedProduct::CHUNK;

/// For each kind of run in a chunk, the greatest sum of squares of the weights in one lane.
type Squares = [i32; 4];

/// The panels of [`BoundedProduct`], for rows of this padded depth.
pub(super) fn panels(columns: &Columns, depth: usize) -> Vec<u8> {
    let (width, mut bytes) = (BoundedProduct::COLUMNS, Vec::new());
    // With these zeros a panel starts with the plain sum of each column.
    let packed = columns.for_dots([-1, 0], 4, width, depth);
    for (packed, panel) in packed.chunks((4 + depth) * width).zip(columns.panels(width)) {
        let end = bytes.len() + BoundedProduct::panel(depth);
        bytes.extend_from_slice(packed);
        let mut greatest = [0; 2].map(|_| vec![[0; 4]; depth.div_ceil(CHUNK)]);
        let [of_one_sign, of_both] = &mut greatest;
        panel.for_each(|column| measure(column, of_one_sign, of_both));
        for (chunk, squares) in greatest.iter().flat_map(|all| all.iter().enumerate()) {
            let mut limits = squares.map(BoundedProduct::limit);
            // The longest runs start at even chunks.
            if chunk % 2 == 1 {
                limits[3] = BoundedProduct::NEVER;
            }
            bytes.extend(limits.iter().flat_map(|limit| limit.to_le_bytes()));
        }
        bytes.resize(end, 0);
    }
    bytes
}

/// Raises the greatest squares to those of a column. Codes that are not centred are never negative,
/// so for them the weights of each sign count apart.
///
/// It touches every weight, and so avoids calls: see `ir/copy.rs`.
fn measure(column: &[u8], of_one_sign: &mut [Squares], of_both: &mut [Squares]) {
    // For each kind of run so far, both signs of each half of a step.
    let (mut open, mut at, count) = ([[0; 4]; 5], 0, column.len());
    let end = of_both.len().next_multiple_of(2) * CHUNK;
    let last = of_both.len() - 1;
    while at < end {
        let weight = if at < count { column[at] as i8 as i32 } else { 0 };
        open[0][at & 2 | (weight < 0) as usize] += weight * weight;
        at += 1;
        let mut kind = 0;
        while kind < 4 && at & ((8 << kind) - 1) == 0 {
            let ([a, b, c, d], chunk) = (open[kind], (at - (8 << kind)) / CHUNK);
            if chunk <= last {
                let (one, both) = (&mut of_one_sign[chunk][kind], &mut of_both[chunk][kind]);
                macro_rules! raise {
                    ($to:ident: $($value:expr),*) => { $(if $value > *$to { *$to = $value })* };
                }
                raise!(one: a, b, c, d);
                raise!(both: a + b, c + d);
            }
            let [e, f, g, h] = open[kind + 1];
            (open[kind], open[kind + 1]) = ([0; 4], [a + e, b + f, c + g, d + h]);
            kind += 1;
        }
        open[4] = [0; 4];
    }
}
