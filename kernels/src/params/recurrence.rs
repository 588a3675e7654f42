//! Every step of a recurrent layer, in one call.

use super::*;

/// What a step makes of its gates, which are in ONNX's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CellKind {
    /// One gate, and a tanh.
    Plain,
    /// Update, reset and candidate. The reset applies to the candidate's product.
    Gru,
    /// The same, but it applies to the state before that product.
    GruResettingFirst,
    /// Input, output, forget and candidate.
    Lstm,
}

bytes!(CellKind: Plain Gru GruResettingFirst Lstm;);

impl CellKind {
    /// The gates that the state is multiplied for at once, and those that wait for the reset.
    pub const fn gates(self) -> [usize; 2] {
        match self {
            Self::Plain => [1, 0],
            Self::Gru => [3, 0],
            Self::GruResettingFirst => [2, 1],
            Self::Lstm => [4, 0],
        }
    }

    pub const fn states(self) -> usize {
        if matches!(self, Self::Lstm) { 2 } else { 1 }
    }
}

words! {
    /// The right side of a product with the state.
    struct Recall {
        /// `[panel, depth, column]` of floats, or `[panel, depth / 4, column * 4]` of `i8` other than -128.
        panels: View<3>,
        /// For codes, `f32 [2, columns]`: the scale of each column, and the sum of its codes.
        terms: View<2>,
    }

    struct Recurrence {
        /// `[steps, rows, gates * width]`: what the input adds to each gate.
        sums: View<3>,
        /// `bool [steps, rows]`. Where it is false, a row keeps its states and gives zeros.
        live: View<2>,
        /// Each state's first value, as `[rows, width]`.
        first: [View<2>; 2],
        /// For each of [`CellKind::gates`].
        weights: [Recall; 2],
        /// What a [`CellKind::Gru`] adds to its products.
        bias: View<1>,
        /// `[steps + states, rows, width]`: each step's result, and then the last states.
        output: View<3> = written,
        /// `f32 [rows, room]`.
        scratch: View<2> = written,
        kind: Tag<CellKind>,
        /// Whether the rows' states are rounded to codes on one range, or each on its own.
        shares_range: Tag<bool>,
        fast_math: Tag<bool>,
    }
}

impl Recurrence {
    /// The vectors of a panel's row.
    pub const VECTORS: usize = 8;
    /// The floats ahead of a row's codes: their scale and their zero.
    pub const HEADER: usize = 2;

    /// Where a row of scratch space has its state after the reset, where it has its codes, and its
    /// end. It starts with the products.
    #[inline(always)]
    pub const fn room(kind: CellKind, width: usize, lanes: usize) -> [usize; 3] {
        let products = (kind.gates()[0] * width).next_multiple_of(Self::VECTORS * lanes);
        let codes = products + 2 * width;
        [products, codes, codes + Self::HEADER + width.div_ceil(4)]
    }

    pub fn check(&self, call: &Call<'_>) -> Verdict {
        let is_float = |dtype| matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
        require!(self.weights.iter().all(|it| is_float(it.panels.dtype.get())));
        self.check_for(call, 1)
    }

    pub fn check_codes(&self, call: &Call<'_>) -> Verdict {
        for Recall { panels, terms } in self.weights.iter().filter(|it| !it.panels.is_none()) {
            let columns = product([panels.shape[0], panels.shape[2] / 4]);
            require!(panels.dtype.get() == DType::I8, rows(terms), terms.shape == [2, columns]);
        }
        require!(call.parts == 1 || !self.shares_range.get());
        self.check_for(call, 4)
    }

    /// A lane holds `group` weights.
    fn check_for(&self, call: &Call<'_>, group: usize) -> Verdict {
        let Self { sums, live, first, weights, bias, output, scratch, .. } = self;
        let (kind, [steps, height, columns]) = (self.kind.get(), sums.shape);
        let (width, [early, late]) = (output.shape[2], kind.gates());
        require!(rows(sums), rows(output), columns == product([early + late, width]));
        require!(output.shape[..2] == [steps + kind.states(), height]);
        require!(
            live.is_none() || live.dtype.get() == DType::Bool && live.shape == [steps, height]
        );
        require!(first[..kind.states()].iter().all(|it| floats(it) && it.shape == [height, width]));
        require!(kind != CellKind::Gru || rows(bias) && bias.shape == [columns]);
        let panel = Self::VECTORS * call.set.lanes;
        for (Recall { panels, .. }, gates) in weights.iter().zip([early, late]) {
            let shape = [(gates * width).div_ceil(panel), width.div_ceil(group), panel * group];
            require!(
                gates == 0 || present(panels) && dense_from(panels, 0) && panels.shape == shape
            );
        }
        require!(
            rows(scratch),
            holds(scratch, [height, Self::room(kind, width, call.set.lanes)[2]])
        );
        Ok(())
    }
}
