//! Products on packed panels, and the ways that a convolution gives them rows.

use hardwire_kernels::DType;
use hardwire_kernels::params::{
    Band, MATRIX_SIDE, Patches, Product, VECTORS_FOR_ONE_ROW, View, Window,
};

use super::programs::finishes;
use super::windows::is_window;
use super::{
    Call, Coherent, Verdict, adjacent, dense_from, floats, held_floats, holds, present, product,
    require, rows, sized, steps_by,
};

impl Coherent for Product {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { a, b, columns, row_block, depth_block, .. } = self;
        let ([batches, groups, height, depth], width) = (a.shape, b.shape[4]);
        let stored = if self.paired.get() { depth.next_multiple_of(MATRIX_SIDE) } else { depth };
        require!(sized(&a.shape), present(b), dense_from(b, 3), *row_block > 0, *depth_block > 0);
        require!(matches!(b.dtype.get(), DType::F32 | DType::F16 | DType::BF16));
        require!(b.shape == [batches, groups, columns.div_ceil(width), stored, width]);
        require!(call.is_grid(self.column_parts, groups * b.shape[2]));
        if call.kernel == "matrix_vector" {
            require!(rows(a), (groups, height) == (1, 1), width.is_power_of_two());
            require!((1..=VECTORS_FOR_ONE_ROW).contains(&(width / call.lanes())));
            require!(!self.paired.get());
        } else {
            require!(call.is_panel(width), u32::try_from(height.min(*row_block)).is_ok());
            check_conversion(self, call)?;
        }
        match (call.table.list(self.band), call.table.list(self.patches)) {
            ([], []) => require!(held_floats(a, call.held[0]), adjacent(a)),
            ([band], []) => check_band(self, band, call)?,
            ([], [patches]) => check_patches(self, patches, call)?,
            _ => return Err("it has one band, or one set of patches"),
        }
        finishes(&self.finish, call, [batches * height, groups * columns])
    }
}

/// Weights of 16 bits need space for a panel in `f32`, or else for the rows of a matrix unit.
fn check_conversion(layer: &Product, call: &Call<'_>) -> Verdict {
    let (Product { b, converted, .. }, [_, _, height, depth]) = (layer, layer.a.shape);
    if layer.paired.get() {
        let block = layer.row_block.min(height).next_multiple_of(MATRIX_SIDE);
        require!(call.module.starts_with("amx_bf16"), layer.depth_block >= depth);
        require!(b.dtype.get() == DType::BF16, b.shape[4] == MATRIX_SIDE);
        require!(
            present(converted),
            converted.dtype.get() == DType::BF16,
            dense_from(converted, 1)
        );
        require!(holds(converted, [call.parts, block, depth + MATRIX_SIDE]));
        require!(converted.shape[2].is_multiple_of(2));
    } else if b.dtype.get() != DType::F32 {
        require!(floats(converted), dense_from(converted, 1));
        require!(holds(converted, [call.parts, layer.depth_block.min(depth), b.shape[4]]));
    }
    Ok(())
}

fn check_image(
    x: &View<5>,
    window: &[Window; 3],
    outputs: &[usize; 3],
    call: &Call<'_>,
) -> Verdict {
    require!(held_floats(x, call.held[0]), sized(outputs));
    require!((0..3).all(|axis| is_window(&window[axis], outputs[axis])));
    require!(sized(&window.map(|axis| axis.extent())));
    Ok(())
}

/// Whether runs of this length make up the depth, and each slice of it.
fn are_whole_runs(layer: &Product, count: usize, length: usize) -> bool {
    let depth = layer.a.shape[3];
    product([count, length]) == depth && layer.depth_block.min(depth).is_multiple_of(length)
}

/// The least and the greatest offset in a box with these sizes and strides.
fn reach(axes: impl IntoIterator<Item = (usize, isize)>) -> [i128; 2] {
    let moves = axes.into_iter().map(|(size, stride)| (size as i128 - 1) * stride as i128);
    moves.fold([0, 0], |[low, high], by| [low + by.min(0), high + by.max(0)])
}

fn check_patches(layer: &Product, patches: &Patches, call: &Call<'_>) -> Verdict {
    let &Patches { ref x, ref window, ref outputs, run_pixels, run_channels, ref scratch, .. } =
        patches;
    let ([_, groups, height, depth], runs) = (layer.a.shape, call.table.list(patches.runs));
    check_image(x, window, outputs, call)?;
    require!(height == product([x.shape[0], product(*outputs)]));
    require!(are_whole_runs(layer, runs.len(), product([run_pixels, run_channels])));
    let channels = depth / product(window.map(|axis| axis.size));
    require!(groups * channels <= x.shape[4], run_channels <= channels);
    require!(run_pixels == 1 || steps_by(x, 3, run_channels), run_channels == 1 || adjacent(x));
    for run in runs {
        let ends =
            [0, 1, 2].map(|axis| run.displacement[axis] + if axis < 2 { 1 } else { run_pixels });
        require!((0..3).all(|axis| ends[axis] <= window[axis].extent()));
        let moves = run.displacement.iter().zip(&x.strides[1..]);
        let within = run.offset as i128
            - moves.map(|(&by, &stride)| by as i128 * stride as i128).sum::<i128>();
        let [low, high] = reach([(channels - run_channels + 1, x.strides[4])]);
        require!((low..=high).contains(&within));
    }
    let block =
        [call.parts, layer.row_block.min(height), layer.depth_block.min(depth) + call.lanes()];
    require!(rows(scratch), holds(scratch, block));
    Ok(())
}

fn check_band(layer: &Product, band: &Band, call: &Call<'_>) -> Verdict {
    let Band { x, window, outputs, padded, steps, run_length, scratch, .. } = band;
    let ([batches, groups, height, _], runs) = (layer.a.shape, call.table.list(band.runs));
    check_image(x, window, outputs, call)?;
    require!([batches, height] == [product([x.shape[0], outputs[0]]), outputs[1] * outputs[2]]);
    require!(are_whole_runs(layer, runs.len(), *run_length));
    let extents = window.map(|axis| axis.extent());
    let lies_in = |image: &[usize]| {
        (0..3).all(|axis| (outputs[axis] - 1) * window[axis].stride + extents[axis] <= image[axis])
    };
    // Where a window's elements lie, from its corner.
    let [low, high] = if scratch.is_none() {
        require!(lies_in(&x.shape[1..]), window.iter().all(|axis| axis.before == 0));
        require!(
            [1, 2].iter().all(|&axis| outputs[axis] == 1 || steps[axis] == x.strides[axis + 1])
        );
        reach(extents.into_iter().chain([x.shape[4]]).zip(x.strides[1..].iter().copied()))
    } else {
        let (planes, unit) = (scratch.shape[1], steps[2].unsigned_abs());
        require!(rows(scratch), sized(&[product(*padded), unit]), lies_in(padded));
        require!(steps[2] > 0, steps[1] == (padded[2] * unit) as isize);
        require!(product([planes, unit]) == x.shape[4], unit == 1 || planes == 1 && adjacent(x));
        let position = |[d, h, w]: [usize; 3]| (d * padded[1] + h) * padded[2] + w;
        let pixels = position(extents.map(|extent| extent - 1)) + 1;
        // A block may start anywhere in a line, and so reaches one of two numbers of lines down.
        let (moves, width) = (layer.row_block.min(height) - 1, outputs[2]);
        let distance = |lines: usize| {
            let lines = lines.min(outputs[1] - 1);
            let across = (moves as isize - (lines * width) as isize) * window[2].stride as isize;
            (lines * window[1].stride * padded[2]).saturating_add_signed(across)
        };
        let longest = distance(moves / width).max(distance(moves.div_ceil(width))) + pixels;
        require!(holds(scratch, [call.parts, planes, longest * unit + call.lanes()]));
        reach([(planes, scratch.strides[1]), (pixels * unit, 1)])
    };
    let [before, after] = reach([(groups, steps[3]), (*run_length, 1)]);
    require!(runs.iter().all(|&run| low <= run as i128 + before && run as i128 + after <= high));
    Ok(())
}
