//! GEMM on packed panels, and the ways that a convolution gives it rows.

use super::*;

/// The rows, the columns and the depth that a matrix unit takes at once.
pub const MATRIX_SIDE: usize = 32;
/// The vectors in a panel of a matrix-vector product.
pub const VECTORS_FOR_ONE_ROW: usize = 8;

words! {
    /// Adjacent elements of an image that are adjacent in each row of a product.
    struct Run {
        /// The distance from the window's corner along each axis.
        displacement: [usize; 3],
        /// The same in elements, with the first channel.
        offset: isize,
    }

    /// Makes each row of a product from one window of an image, a block of rows at a time.
    struct Patches {
        /// `[n, d, h, w, c]`.
        x: View<5>,
        window: [Window; 3],
        outputs: [usize; 3],
        runs: List<Run>,
        /// A run covers this many pixels along `w`.
        run_pixels: usize,
        /// It takes this many channels from each.
        run_channels: usize,
        /// `[parts, row_block, depth_block and room for a vector]`.
        scratch: View<3> = written,
    }

    /// Reads each row of a product from one window of an image, with no gathering. A padded image
    /// is first copied with its zeros, a band at a time. A batch is one plane of outputs.
    struct Band {
        /// `[n, d, h, w, c]`.
        x: View<5>,
        window: [Window; 3],
        outputs: [usize; 3],
        /// The size of the padded image.
        padded: [usize; 3],
        /// The elements between neighbours along each axis of the band, and between groups.
        steps: [isize; 4],
        /// Where each run of adjacent elements starts, from the window's corner.
        runs: List<isize>,
        run_length: usize,
        /// `[parts, planes, elements and room for a vector]`, unless the image needs no padding.
        /// With several planes, each holds one channel.
        scratch: View<3> = written,
    }

    /// An `f32` matrix product or convolution. In the output, batches lie one below another and
    /// groups side by side.
    struct Product {
        /// `[batch, group, row, depth]`. With a band or patches, it gives only the shape.
        a: View<4>,
        /// At most one of the two.
        band: List<Band>,
        patches: List<Patches>,
        /// `[batch, group, panel, depth, column in the panel]`. The rows of a group's last panel
        /// are only as many vectors or strips long as its columns need.
        b: View<5>,
        /// The columns of a group.
        columns: usize,
        finish: Finish,
        row_block: usize,
        depth_block: usize,
        /// The parts form a grid with this many columns.
        column_parts: usize,
        /// Whether `b` is known to be finite, so that a zero in `a` adds nothing.
        finite: Tag<bool>,
        /// Whether a matrix unit multiplies. Then all panels are whole, their depth is padded to
        /// whole tiles, and each two of their rows are interleaved.
        paired: Tag<bool>,
        /// `[parts, rows, elements]`, if `b` has 16 bits: a panel in `f32`, or else rows for that unit.
        converted: View<3> = written,
    }
}

impl Product {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        self.check_shapes(call)?;
        let block = self.a.shape[2].min(self.row_block);
        require!(call.reads_panel(self.b.shape[4]), u32::try_from(block).is_ok());
        check_conversion(self, call)
    }

    pub fn check_one_row(&self, call: &Call<'_>) -> Verdict {
        self.check_shapes(call)?;
        let width = self.b.shape[4];
        require!(rows(&self.a), self.a.shape[1..3] == [1, 1], !self.paired.get());
        require!(
            width.is_power_of_two(),
            (1..=VECTORS_FOR_ONE_ROW).contains(&(width / call.set.lanes))
        );
        Ok(())
    }

    fn check_shapes(&self, call: &Call<'_>) -> Verdict {
        let Self { a, b, columns, row_block, depth_block, .. } = self;
        let ([batches, groups, height, depth], width) = (a.shape, b.shape[4]);
        let stored = if self.paired.get() { depth.next_multiple_of(MATRIX_SIDE) } else { depth };
        require!(sized(&a.shape), present(b), dense_from(b, 3), *row_block > 0, *depth_block > 0);
        require!(matches!(b.dtype.get(), DType::F32 | DType::F16 | DType::BF16));
        require!(b.shape == [batches, groups, columns.div_ceil(width), stored, width]);
        require!(call.is_grid(self.column_parts, groups * b.shape[2]));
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
        require!(call.set.is_matrix, layer.depth_block >= depth);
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

fn check_patches(layer: &Product, patches: &Patches, call: &Call<'_>) -> Verdict {
    let &Patches { ref x, ref window, ref outputs, run_pixels, run_channels, ref scratch, .. } =
        patches;
    let ([_, groups, height, depth], runs) = (layer.a.shape, call.table.list(patches.runs));
    check_image(x, window, outputs, call)?;
    require!(height == product([x.shape[0], product(*outputs)]));
    require!(are_whole_runs(layer, runs.len(), product([run_pixels, run_channels])));
    let channels = depth / product(window.map(|axis| axis.size));
    require!(groups * channels <= x.shape[4], run_channels <= channels);
    // A clipped run is found by this stride even in an image that is one pixel wide.
    require!(run_pixels == 1 || x.strides[3] == run_channels as isize);
    require!(run_channels == 1 || adjacent(x));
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
        [call.parts, layer.row_block.min(height), layer.depth_block.min(depth) + call.set.lanes];
    require!(rows(scratch), holds(scratch, block));
    Ok(())
}

fn check_band(layer: &Product, band: &Band, call: &Call<'_>) -> Verdict {
    let Band { x, window, outputs, padded, steps, run_length, scratch, .. } = band;
    let ([batches, groups, height, _], runs) = (layer.a.shape, call.table.list(band.runs));
    check_image(x, window, outputs, call)?;
    require!([batches, height] == [product([x.shape[0], outputs[0]]), outputs[1] * outputs[2]]);
    require!(are_whole_runs(layer, runs.len(), *run_length));
    // A deeper window's stretch takes in every line of the plane, and a chain holds only a few.
    require!(!call.held[0] || window[0].size == 1);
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
        require!(holds(scratch, [call.parts, planes, longest * unit + call.set.lanes]));
        reach([(planes, scratch.strides[1]), (pixels * unit, 1)])
    };
    let [before, after] = reach([(groups, steps[3]), (*run_length, 1)]);
    require!(runs.iter().all(|&run| low <= run as i128 + before && run as i128 + after <= high));
    Ok(())
}
