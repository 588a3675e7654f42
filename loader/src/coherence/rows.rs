//! Kernels that work along one axis.

use hardwire_kernels::params::{Gather, MatMul, Norm, Reduce, Scan, Scatter, Softmax, Sort};

use super::{Call, Coherent, Verdict, adjacent, floats, holds, present, require, steps_by};

impl Coherent for Reduce {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { x, output, .. }, [outer, _, inner]) = (self, self.x.shape);
        require!(present(x), call.takes(output), output.shape == [outer, inner]);
        let along = if inner == 1 { 1 } else { 2 };
        require!(call.is_general() || floats(x) && steps_by(x, along, 1));
        Ok(())
    }
}

impl Coherent for Softmax {
    fn check(&self, call: &Call<'_>) -> Verdict {
        require!(call.takes(&self.x), call.takes(&self.output), self.x.shape == self.output.shape);
        Ok(())
    }
}

impl Coherent for Norm {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, scale, bias, output, .. } = self;
        require!(call.takes(x), call.takes(output), x.shape == output.shape);
        require!([scale, bias].iter().all(|row| call.takes(row) && row.shape == [x.shape[1]]));
        Ok(())
    }
}

impl Coherent for Scan {
    fn check(&self, _: &Call<'_>) -> Verdict {
        require!(present(&self.x), present(&self.output), self.x.shape == self.output.shape);
        Ok(())
    }
}

impl Coherent for Sort {
    fn check(&self, call: &Call<'_>) -> Verdict {
        let Self { x, output, scratch, .. } = self;
        require!(present(x), present(output), present(scratch));
        require!(output.shape[0] == x.shape[0], output.shape[1] <= x.shape[1]);
        require!(scratch.dtype.get().size() == 8, adjacent(scratch));
        require!(
            holds(scratch, [call.parts, x.shape[1]]),
            scratch.strides[0] >= x.shape[1] as isize
        );
        Ok(())
    }
}

impl Coherent for Gather {
    fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { data, indices, output }, [outer, _, inner]) = (self, self.data.shape);
        require!(present(data), present(indices), present(output), adjacent(output));
        require!(output.shape == [outer, indices.shape[0], inner]);
        require!(output.dtype.get() == data.dtype.get());
        Ok(())
    }
}

impl Coherent for Scatter {
    fn check(&self, _: &Call<'_>) -> Verdict {
        let Self { indices, updates, output, .. } = self;
        require!(present(indices), present(updates), present(output));
        require!(updates.shape == [indices.shape[0], output.shape[1]]);
        Ok(())
    }
}

impl Coherent for MatMul {
    fn check(&self, _: &Call<'_>) -> Verdict {
        let (Self { a, b, output }, [batches, height, depth]) = (self, self.a.shape);
        require!(present(a), present(b), present(output));
        require!(b.shape[..2] == [batches, depth], output.shape == [batches, height, b.shape[2]]);
        Ok(())
    }
}
