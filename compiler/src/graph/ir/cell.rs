//! What a loop's body is, if it is one step of a usual recurrent layer.

pub(crate) use hardwire_kernels::params::CellKind;

use super::Tensor;

/// Lets a back end run the whole loop as one kernel. The body stays the definition, and a pass that
/// changes its results must change or drop this.
///
/// After its count and its condition, the loop takes the states `[rows, width]`, what the input adds
/// to the gates `[steps, rows, gates * width]`, and perhaps which rows are live `[steps, rows, 1]`.
/// It runs for all the steps, and stacks the first state.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cell {
    pub kind: CellKind,
    /// `f32 [gates * width, width]`. If these are quantised, each step rounds its state to codes.
    pub weights: Tensor,
    /// Whether it rounds all the rows on one range.
    pub shares_range: bool,
    /// What a [`CellKind::Gru`] adds to its products.
    pub bias: Option<Tensor>,
}
