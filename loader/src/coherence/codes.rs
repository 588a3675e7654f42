//! What the kernels on 8-bit codes share, and the simpler ones among them.

use hardwire_kernels::DType;
use hardwire_kernels::params::{
    CodeDepthwise, CodePool, FloatStage, Planes, Rescale, Rescaling, View, Windows,
};

use super::windows::is_window;
use super::{
    Call, Coherent, Verdict, adjacent, dense_from, floats, holds, present, product, require, sized,
    steps_by,
};

impl Call<'_> {
    /// The 32-bit lanes of a vector and the codes in each, unless the kernel is a portable one.
    pub(super) fn code_vectors(&self) -> Option<(usize, usize)> {
        match self.module {
            "integer" => None,
            "avx2_i8" => Some((8, 2)),
            "neon_i8" | "neondot" => Some((4, 4)),
            _ => Some((16, 4)),
        }
    }

    /// The columns of a panel, for a kernel whose name ends in its rows and its vectors.
    pub(super) fn code_width(&self, lanes: usize) -> usize {
        let vectors = self.kernel.rsplit_once('x').and_then(|(_, count)| count.parse().ok());
        lanes * vectors.unwrap_or(1).clamp(1, 8)
    }
}

/// Whether it has adjacent bytes, and at least these sizes.
pub(super) fn bytes<const RANK: usize>(view: &View<RANK>, least: [usize; RANK]) -> bool {
    present(view) && view.dtype.get().size() == 1 && adjacent(view) && holds(view, least)
}

pub(super) fn is_code(zero: isize) -> bool {
    (-128..256).contains(&zero)
}

fn codes_or_floats(view: &View<3>, shape: [usize; 3]) -> bool {
    bytes(view, shape) || floats(view) && adjacent(view) && holds(view, shape)
}

impl Coherent for Rescaling {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { table, output, .. }, shape @ [batches, _, columns]) = (self, self.output.shape);
        require!(present(output), adjacent(output), matches!(output.dtype.get().size(), 1 | 4));
        require!(table.is_none() || bytes(table, [256]) && bytes(output, shape));
        let stages = call.table.list(self.stages);
        require!(stages.len() <= FloatStage::MOST);
        let lanes = call.code_vectors().map_or(1, |_| FloatStage::LANES);
        for FloatStage { scale, bias, residual, .. } in stages {
            let suits =
                |view| floats(view) && adjacent(view) && holds(view, [batches, columns, lanes]);
            require!(
                suits(scale),
                suits(bias),
                residual.is_none() || codes_or_floats(residual, shape)
            );
        }
        for stage in call.table.list(self.fixed_stages) {
            let (terms, factor) = (&stage.terms, &stage.residual_scale);
            require!(present(terms), terms.dtype.get() == DType::I64, adjacent(terms));
            require!(holds(terms, [batches, columns, 2]));
            let has_factor = present(factor) && factor.dtype.get() == DType::I64;
            require!(stage.residual.is_none() || bytes(&stage.residual, shape) && has_factor);
        }
        Ok(())
    }
}

/// Checks that there is a window for each of these rows, over elements of this size.
pub(super) fn check_windows(left: &Windows, [batches, rows]: [usize; 2], size: usize) -> Verdict {
    let Windows { x, window, outputs } = left;
    require!(present(x), adjacent(x), x.dtype.get().size() == size, x.shape[0] >= batches);
    require!(sized(outputs), rows == product([x.shape[1], product(*outputs)]));
    require!((0..3).all(|axis| is_window(&window[axis], outputs[axis])));
    require!(sized(&[x.shape[5], product(window.map(|axis| axis.extent()))]));
    Ok(())
}

impl Coherent for CodeDepthwise {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { left, weights, scratch, rescaling, .. } = self;
        let ([deep, high, wide], [batches, pixels, channels]) =
            (left.window, rescaling.output.shape);
        rescaling.check(call)?;
        check_windows(left, [batches, pixels], 1)?;
        require!(batches == 1, channels == left.x.shape[5], is_code(self.zero));
        let Some((lanes, group)) = call.code_vectors() else {
            require!(bytes(weights, [deep.size * high.size * wide.size, channels]));
            return Ok(());
        };
        let (width, groups) = (call.code_width(lanes), (deep.size * high.size).div_ceil(group));
        let taps = if self.uniform.get() { 1 } else { groups * wide.size };
        require!(bytes(weights, [channels.div_ceil(width), 4 * width * (1 + taps)]));
        require!(steps_by(&left.x, 4, channels), self.pixel_block > 0);
        let span = (self.pixel_block.min(left.outputs[2]) - 1) * wide.stride + wide.extent();
        require!(bytes(
            scratch,
            [call.parts, product([4, channels, groups, span]) + Self::OVERRUN]
        ));
        Ok(())
    }
}

impl Coherent for Rescale {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let shape = self.rescaling.output.shape;
        require!(self.x.shape == shape, codes_or_floats(&self.x, shape));
        self.rescaling.check(call)
    }
}

impl Coherent for CodePool {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { left: left @ Windows { x, window, outputs }, output } = self;
        require!(bytes(output, [1, 1]), dense_from(output, 0), output.shape[1] == x.shape[5]);
        check_windows(left, [1, output.shape[0]], 1)?;
        if call.code_vectors().is_some() {
            let meets = |axis: usize, at| !window[axis].taps(at, x.shape[axis + 2]).is_empty();
            require!((0..3).all(|axis| (0..outputs[axis]).all(|at| meets(axis, at))));
            require!(x.shape[5] >= Self::FEWEST_CHANNELS);
        }
        Ok(())
    }
}

impl Coherent for Planes {
    fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { x, output }, [images, _, pixels]) = (self, self.x.shape);
        require!(bytes(x, [1, 3, 1]), bytes(output, [images, pixels, 3]));
        require!(output.shape[2] == 3, dense_from(output, 1));
        Ok(())
    }
}
