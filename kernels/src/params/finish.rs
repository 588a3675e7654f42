//! What is done to a sum on its way to the output.

use super::*;

/// A function of `x`, in which `line` is `slope * x + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Curve {
    /// `clamp(line)`, as in a hard sigmoid.
    Ramp,
    /// `x * clamp(line)`, as in a hard swish.
    Gate,
    /// `slope * x` below zero, and `x` above.
    Leaky,
    /// `slope * expm1(x)` below zero, and `x` above.
    Elu,
    /// `sigmoid(slope * x)`.
    Sigmoid,
    /// `x * sigmoid(slope * x)`.
    Swish,
    Tanh,
    Gelu,
    GeluTanh,
    /// `x * tanh(softplus(x))`.
    Mish,
}

bytes!(Curve: Ramp Gate Leaky Elu Sigmoid Swish Tanh Gelu GeluTanh Mish;);

words! {
    /// `scale * curve(x) + shift`, in one pass.
    struct Activation {
        curve: Tag<Curve>,
        fast_math: Tag<bool>,
        slope: Real,
        offset: Real,
        low: Real,
        high: Real,
        scale: Real,
        shift: Real,
        /// Optional: for [`Curve::Leaky`], a slope for each column instead.
        slopes: View<1>,
    }

    /// The bias, residual and clamp are applied in registers, and the activation while a block is in cache.
    struct Finish {
        /// `[row, column]`, with adjacent columns. For an image, `[pixel, channel]`.
        output: View<2> = written,
        /// Optional, and readable up to a whole vector past the last column.
        bias: View<1>,
        /// Optional, with adjacent columns.
        residual: View<2>,
        low: Real,
        high: Real,
        /// At most one.
        activation: List<Activation>,
    }

    /// A map that is no more than a factor for each column and a [`Finish`].
    struct Affine {
        /// `[table, row, column]`, with adjacent columns. The output has the rows of all tables.
        x: View<3>,
        /// Optional: `[table, column]`, with adjacent columns.
        factors: View<2>,
        finish: Finish,
    }
}

/// Checks the epilogue of a result with these rows and columns.
pub(super) fn finishes(finish: &Finish, call: &Call<'_>, shape: [usize; 2]) -> Verdict {
    let Finish { output, bias, residual, .. } = finish;
    require!(held_floats(output, call.held[1]), adjacent(output), output.shape == shape);
    require!(!call.held[1] || steps_by(output, 0, shape[1]));
    require!(bias.is_none() || rows(bias) && bias.shape[0] >= shape[1] + call.set.lanes);
    require!(absent(residual) || rows(residual) && residual.shape == shape);
    for Activation { slopes, .. } in call.table.list(finish.activation) {
        require!(absent(slopes) || rows(slopes) && slopes.shape == [shape[1]]);
    }
    Ok(())
}

impl Affine {
    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let (Self { x, factors, finish }, [tables, height, width]) = (self, self.x.shape);
        require!(rows(x), absent(factors) || rows(factors) && factors.shape == [tables, width]);
        finishes(finish, call, [tables * height, width])
    }
}
