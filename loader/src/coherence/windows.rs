//! Pools and convolutions that need no packing, and Winograd's.

use hardwire_kernels::params::{Sliding, Window, Winograd};

use super::programs::finishes;
use super::{
    Call, Coherent, Verdict, adjacent, dense_from, floats, held_floats, holds, present, product,
    require, rows, sized, steps_by,
};

/// Whether arithmetic on the window can neither divide by zero nor overflow.
pub(super) fn is_window(
    &Window { size, stride, dilation, before }: &Window,
    outputs: usize,
) -> bool {
    sized(&[size, dilation]) && sized(&[stride, outputs]) && sized(&[before + 1])
}

impl Coherent for Sliding {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, window, weights, output, finish, .. } = self;
        let (inputs, channels) = (x.shape[4], output.shape[4]);
        require!(sized(&output.shape), output.shape[0] == x.shape[0]);
        require!((0..3).all(|axis| is_window(&window[axis], output.shape[axis + 1])));
        require!(weights.is_none() || weights.shape[1..4] == window.map(|axis| axis.size));
        if call.is_general() {
            let depth = if weights.is_none() { 1 } else { weights.shape[4] };
            require!(present(x), present(output), inputs.is_multiple_of(depth));
            require!(channels.is_multiple_of(inputs / depth));
            require!(weights.is_none() || weights.shape[0] == channels);
            return Ok(());
        }
        let lanes = call.lanes();
        require!(held_floats(x, call.held[0]), adjacent(x), inputs == channels);
        require!(weights.is_none() == (call.kernel == "pool") || call.kernel == "chain");
        require!(weights.is_none() || floats(weights) && steps_by(weights, 0, 1));
        require!(weights.is_none() || weights.shape[0] >= channels.next_multiple_of(lanes));
        require!(self.column_block > 0);
        require!(call.is_grid(self.column_parts, channels.div_ceil(self.column_block)));
        if let Some(size) = call.kernel.strip_prefix("depthwise_") {
            let shape = self.row_shape(lanes).map(|[width, stride]| format!("{width}s{stride}"));
            require!(shape.as_deref() == Some(size), self.column_block >= lanes);
        }
        finishes(finish, call, [product(output.shape) / channels, channels])
    }
}

impl Coherent for Winograd {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, weights, outputs, finish, side, tile_block, scratch, row_stride, .. } = self;
        let ([points, panels, depth, width], columns) = (weights.shape, finish.output.shape[1]);
        require!(rows(x), matches!(side, 2 | 4), call.is_panel(width));
        require!(floats(weights), dense_from(weights, 2), points == (side + 2) * (side + 2));
        require!(depth == x.shape[3], panels == columns.div_ceil(width));
        require!(call.is_grid(self.column_parts, panels), sized(&[*tile_block]));
        let own = panels.div_ceil(if call.parts == 1 { 1 } else { self.column_parts });
        require!(*row_stride >= depth.next_multiple_of(call.lanes()).max(own * width));
        require!(
            rows(scratch),
            holds(scratch, [call.parts, points + 1, product([*tile_block, *row_stride])])
        );
        finishes(finish, call, [product([x.shape[0], outputs[0], outputs[1]]), columns])
    }
}
