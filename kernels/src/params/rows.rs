//! Kernels that work along one axis.

use super::*;
use crate::ReduceOp;

words! {
    /// `[outer, length, inner]` to `[outer, inner]`.
    struct Reduce {
        x: View<3>,
        output: View<2> = written,
        op: Tag<ReduceOp>,
    }

    struct Softmax {
        x: View<2>,
        output: View<2> = written,
        log: Tag<bool>,
        fast_math: Tag<bool>,
    }

    struct Norm {
        x: View<2>,
        scale: View<1>,
        bias: View<1>,
        output: View<2> = written,
        /// Whether the mean is removed.
        centred: Tag<bool>,
        epsilon: Real,
    }

    struct Scan {
        x: View<2>,
        output: View<2> = written,
        op: Tag<Combine>,
    }

    struct Sort {
        x: View<2>,
        output: View<2> = written,
        descending: Tag<bool>,
        /// `u64 [parts, length]`.
        scratch: View<2> = written,
    }

    /// Non-maximum suppression.
    struct Suppress {
        /// `f32 [b, n, 4]`.
        boxes: View<3>,
        /// `f32 [b, classes, n]`.
        scores: View<3>,
        overlap: View<1>,
        least_score: View<1>,
        /// `[b, classes, keep]`.
        output: View<3> = written,
        /// `u64 [parts, room]`.
        scratch: View<2> = written,
    }

    /// `[outer, length, inner]` to `[outer, indices, inner]` of the same type.
    struct Gather {
        data: View<3>,
        indices: View<1>,
        output: View<3> = written,
    }

    /// Each row of the output is a weighted sum of rows of the data, whose indices are a [`Gather`]'s.
    struct Blend {
        /// `[outer, length, inner]`.
        data: View<3>,
        /// `[count, taps]`, of `i32` or `i64`.
        indices: View<2>,
        weights: View<2>,
        /// `[outer, count, inner]`.
        output: View<3> = written,
        /// Whether a row with no weight is left out, so that an infinity in it spoils nothing.
        skips_zeros: Tag<bool>,
    }

    struct Scatter {
        indices: View<1>,
        updates: View<2>,
        output: View<2> = written,
        /// Whether an update is merged by `op`, or replaces its row.
        merges: Tag<bool>,
        op: Tag<Combine>,
    }

    /// `[batch, outer, rows, inner]` into a tensor with other rows.
    struct Write {
        update: View<4>,
        /// `i32 [batch, 2]`: where the first row goes, and the row at which writing stops.
        spans: View<2>,
        output: View<4> = written,
    }

    /// `[batch, m, k]` times `[batch, k, n]`, of any type.
    struct MatMul {
        a: View<3>,
        b: View<3>,
        output: View<3> = written,
    }
}

impl Reduce {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { x, output, .. }, [outer, _, inner]) = (self, self.x.shape);
        require!(present(x), call.takes(output), output.shape == [outer, inner]);
        let along = if inner == 1 { 1 } else { 2 };
        require!(call.set.is_scalar || floats(x) && steps_by(x, along, 1));
        Ok(())
    }
}

impl Softmax {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        require!(call.takes(&self.x), call.takes(&self.output), self.x.shape == self.output.shape);
        Ok(())
    }
}

impl Norm {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, scale, bias, output, .. } = self;
        require!(call.takes(x), call.takes(output), x.shape == output.shape);
        require!([scale, bias].iter().all(|row| call.takes(row) && row.shape == [x.shape[1]]));
        Ok(())
    }
}

impl Scan {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        require!(present(&self.x), present(&self.output), self.x.shape == self.output.shape);
        Ok(())
    }
}

impl Sort {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, output, scratch, .. } = self;
        require!(present(x), present(output), present(scratch));
        require!(output.shape[0] == x.shape[0], output.shape[1] <= x.shape[1]);
        require!(scratch.dtype.get().size() == 8, adjacent(scratch));
        // The kernel reads `x` at the indices that it keeps there.
        require!(is_apart(x, scratch), is_apart(output, scratch));
        require!(
            holds(scratch, [call.parts, x.shape[1]]),
            scratch.strides[0] >= x.shape[1] as isize
        );
        Ok(())
    }
}

impl Suppress {
    /// The `u64`s that a part needs: one for each box, and six floats for each that is kept.
    pub fn room(boxes: usize, keep: usize) -> usize {
        boxes + product([keep.min(boxes), 3])
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { boxes, scores, overlap, least_score, output, scratch } = self;
        let [images, classes, count] = scores.shape;
        require!(floats(boxes), floats(scores), floats(overlap), floats(least_score));
        require!(boxes.shape == [images, count, 4], u32::try_from(count).is_ok());
        require!(present(output), output.shape[..2] == [images, classes]);
        require!(present(scratch), scratch.dtype.get().size() == 8, adjacent(scratch));
        require!([boxes, scores, output].iter().all(|view| is_apart(view, scratch)));
        require!(is_apart(overlap, scratch), is_apart(least_score, scratch));
        let room = Self::room(count, output.shape[2]);
        require!(holds(scratch, [call.parts, room]), scratch.strides[0] >= room as isize);
        Ok(())
    }
}

impl Gather {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { data, indices, output }, [outer, _, inner]) = (self, self.data.shape);
        require!(present(data), present(indices), present(output), adjacent(output));
        require!(output.shape == [outer, indices.shape[0], inner]);
        require!(output.dtype.get() == data.dtype.get());
        Ok(())
    }
}

impl Blend {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { data, indices, weights, output, .. }, [outer, _, inner]) =
            (self, self.data.shape);
        require!(rows(data), present(indices), floats(weights), rows(output));
        require!(matches!(indices.dtype.get(), DType::I32 | DType::I64));
        require!(weights.shape == indices.shape, output.shape == [outer, indices.shape[0], inner]);
        Ok(())
    }
}

impl Scatter {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { indices, updates, output, .. } = self;
        require!(present(indices), present(updates), present(output));
        require!(updates.shape == [indices.shape[0], output.shape[1]]);
        Ok(())
    }
}

impl Write {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { update, spans, output }, [batch, outer, _, inner]) = (self, self.update.shape);
        require!(present(update), present(spans), present(output));
        require!(spans.dtype.get() == crate::DType::I32, spans.shape == [batch, 2]);
        require!(output.shape == [batch, outer, output.shape[2], inner]);
        Ok(())
    }
}

impl MatMul {
    pub fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { a, b, output }, [batches, height, depth]) = (self, self.a.shape);
        require!(present(a), present(b), present(output));
        require!(b.shape[..2] == [batches, depth], output.shape == [batches, height, b.shape[2]]);
        Ok(())
    }
}
