//! The closed set of primitive operations. Everything else is a builder method.

use std::sync::Arc;

use super::{
    BinaryOp, Check, Combine, Custom, DType, Forest, Graph, Grid, Loop, NormKind, PoolKind,
    ReduceOp, Rescale, Scoring, Tensor, TensorType, UnaryOp, Window,
};
use crate::Result;

/// What a node computes from its inputs.
///
/// Operands of an elementwise operation have one rank, and each size is the result's or 1.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each variant describes its own fields")]
#[non_exhaustive]
pub enum Op {
    /// A graph input or a state.
    Parameter,
    /// A value known at compile time.
    Constant(Tensor),

    /// Elementwise, on `[x]`.
    Unary(UnaryOp),
    /// Elementwise, on `[a, b]`.
    Binary(BinaryOp),
    /// Elementwise, on `[condition, if_true, if_false]`.
    Select,
    /// Elementwise conversion of `[x]`.
    Cast(DType),
    /// Elementwise: the code nearest to the `f32` `[x]`, with ties to even, saturated. A kernel may
    /// multiply by the step's reciprocal, which can move a near tie. NaN gives some code.
    Quantise(Grid),
    /// Elementwise: the `f32` that `[code]` stands for.
    Dequantise(Grid),
    /// Elementwise, on the integers `[x]` and the `i32` `[multiplier, shift]`.
    Rescale(Rescale),
    /// The integers or `bool`s of `[x]` as they are, once each has passed. See [`Check`].
    Check(Arc<Check>),

    /// The bits of `[x]` as another type of the same size.
    Bitcast(DType),
    /// The elements of `[x]` under this shape.
    Reshape(Vec<usize>),
    /// Dimension `i` of the result is dimension `order[i]` of `[x]`.
    Transpose(Vec<usize>),
    /// `shape` elements of `[x]` from `starts`, `steps` apart.
    Slice { starts: Vec<usize>, steps: Vec<isize>, shape: Vec<usize> },
    /// `[x]` repeated along its dimensions of size 1 to fill this shape of the same rank.
    Broadcast(Vec<usize>),
    /// The inputs joined along this axis.
    Concat(usize),

    /// Shrinks the ascending `axes` of `[x]` to size 1. An index is taken along one axis.
    Reduce { op: ReduceOp, axes: Vec<usize> },
    /// The inclusive running total of `[x]` along its last axis.
    Scan(Combine),
    /// The `i64` indices of the first `keep` elements of each last-axis row of `[x]`, once sorted.
    /// Equal elements stay in order, and NaN is the greatest value.
    Sort { descending: bool, keep: usize },
    /// Non-maximum suppression of the `f32` `[boxes, scores, overlap, least_score]`. See
    /// [`Graph::suppress`].
    Suppress { keep: usize },
    /// The totals `[rows, targets]` of the leaves that each row of `[x: [rows, features]]` comes to.
    Forest(Arc<Forest>),
    /// Replaces `axis` of `[data, indices]` by the shape of `indices`. A negative index counts
    /// from the end. [`Graph::gather`] checks the indices first; the primitive only clamps them,
    /// to stay inside its memory.
    Gather { axis: usize },
    /// `[data: [n, w], indices: [m], updates: [m, w]]`: merges each update in turn into its row, or
    /// replaces the row. A negative index counts from the end. The builder checks the indices first;
    /// the primitive only skips one that is out of range.
    Scatter(Option<Combine>),
    /// `[target, update, spans: i32 [b, 2]]`: row `j` of the update along `axis` replaces the
    /// target's row `first + j`, if that is before `end`. There is one `[first, end]` for all, or
    /// one for each entry of axis 0. [`Graph::write`] checks them first; the primitive only skips
    /// rows that the target lacks. An `f32` update may be rounded into a 16-bit target.
    Write { axis: usize },

    /// `[a: [.., m, k], b: [.., k, n]]`, of one rank, with batch sizes of 1 broadcast.
    MatMul,
    /// `[x: [n, spatial.., c], weight: [o, taps.., c / groups]]`, channels last, in 1 to 3 dimensions.
    Conv { window: Window, groups: usize },
    /// [`Op::MatMul`] of 8-bit factors, each less its zero. Integers, of either sign, sum to `i32`;
    /// floats, of one type, to `f32`. The left factor may be `i16` too, and the sums are then `i64`.
    QuantisedMatMul { zeros: [i32; 2] },
    /// [`Op::Conv`] in the same way. Padding adds nothing, as if it held the input's zero.
    QuantisedConv { window: Window, groups: usize, zeros: [i32; 2] },
    /// `[x: [n, spatial.., c]]`, channels last, in 1 to 3 dimensions.
    Pool { kind: PoolKind, window: Window },
    /// The softmax of `[x]` along its last axis, or its logarithm.
    Softmax { log: bool },
    /// TensorFlow Lite's softmax along the last axis of `[codes, exponentials: i32 [n]]`, which gives
    /// integers of 8 or 16 bits whose range stands for 0 to 1. The table has the exponential of a code
    /// that is so far below the greatest, in units of 2^-31, and its last entry repeats.
    CodeSoftmax(DType),
    /// `[x, scale: [w], bias: [w]]`: normalises each last-axis row, then scales and shifts it.
    Norm { kind: NormKind, epsilon: f32 },
    /// `softmax(scale * q k^T + mask) v` for each head, giving `[b, s, h, e]`, from
    /// `[q: [b, s, h, d], k: [b, t, g, d], v: [b, t, g, e], mask?, spans?]`.
    ///
    /// Each of the `g` heads serves `h / g` neighbours among the queries', and may be stored in 16
    /// bits beside `f32` queries. The float mask broadcasts to `[b, h, s, t]`. The `i32` spans
    /// broadcast to `[b, s, 2]`: a query sees only the keys `first..end`, and gives zeros if there
    /// are none. Keys and values before every span of their entry, or after all, are never read.
    Attention(Scoring),

    /// `[condition, captures..]`: the outputs of the first graph or else the second, each of which
    /// takes the captures as its inputs.
    If(Arc<[Graph; 2]>),
    /// See [`Loop`].
    Loop(Arc<Loop>),
    /// The user's own code.
    Custom(Arc<Custom>),
    /// One of the results of `[tuple]`, which is an `If`, a `Loop` or a `Custom`.
    Result(usize),
}

impl Op {
    /// The operation's name, without its attributes.
    pub fn name(&self) -> String {
        let lower = |name: &dyn std::fmt::Debug| format!("{name:?}").to_lowercase();
        let name = match self {
            Self::Unary(op) => return lower(op),
            Self::Binary(op) => return lower(op),
            Self::Reduce { op, .. } => return format!("reduce_{}", lower(op)),
            Self::Scan(op) => return format!("scan_{}", lower(op)),
            Self::Scatter(Some(op)) => return format!("scatter_{}", lower(op)),
            Self::Pool { kind, .. } => return format!("{}_pool", lower(kind)),
            Self::Norm { kind, .. } => return format!("{}_norm", lower(kind)),
            Self::Parameter => "parameter",
            Self::Constant(_) => "constant",
            Self::Select => "select",
            Self::Cast(_) => "cast",
            Self::Quantise(_) => "quantise",
            Self::Dequantise(_) => "dequantise",
            Self::Rescale(_) => "rescale",
            Self::CodeSoftmax(_) => "code_softmax",
            Self::QuantisedMatMul { .. } => "quantised_matmul",
            Self::QuantisedConv { .. } => "quantised_conv",
            Self::Check(_) => "check",
            Self::Bitcast(_) => "bitcast",
            Self::Reshape(_) => "reshape",
            Self::Transpose(_) => "transpose",
            Self::Slice { .. } => "slice",
            Self::Broadcast(_) => "broadcast",
            Self::Concat(_) => "concat",
            Self::Sort { .. } => "sort",
            Self::Suppress { .. } => "suppress",
            Self::Forest(_) => "forest",
            Self::Gather { .. } => "gather",
            Self::Scatter(None) => "scatter",
            Self::Write { .. } => "write",
            Self::MatMul => "matmul",
            Self::Conv { .. } => "conv",
            Self::Softmax { log: false } => "softmax",
            Self::Softmax { log: true } => "log_softmax",
            Self::Attention { .. } => "attention",
            Self::If(_) => "if",
            Self::Loop(_) => "loop",
            Self::Custom(_) => "custom",
            Self::Result(_) => "result",
        };
        name.to_owned()
    }

    /// Whether each element of the result depends only on the same element of each input.
    pub fn is_elementwise(&self) -> bool {
        matches!(self, Self::Unary(_) | Self::Binary(_) | Self::Select | Self::Cast(_))
            || matches!(self, Self::Quantise(_) | Self::Dequantise(_) | Self::Rescale(_))
    }

    /// Whether its result jumps at whole numbers, so that an operand's last bit can matter.
    pub(crate) fn jumps(&self) -> bool {
        use UnaryOp::{Ceil, Floor, Round};
        matches!(
            self,
            Self::Unary(Floor | Ceil | Round) | Self::Binary(BinaryOp::Rem | BinaryOp::Eq)
        ) || matches!(self, Self::Cast(dtype) if !dtype.is_float())
    }

    /// Whether the result only rearranges or repeats the elements of one input.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Self::Reshape(_) | Self::Transpose(_) | Self::Slice { .. } | Self::Broadcast(_)
        )
    }

    /// Whether it needs more of its operands than to move or cast them.
    pub(crate) fn is_arithmetic(&self) -> bool {
        use Op::*;
        let moves = matches!(self, Cast(_) | Bitcast(_) | Check(_) | Concat(_) | Gather { .. });
        let takes_codes =
            matches!(self, Dequantise(_) | QuantisedMatMul { .. } | QuantisedConv { .. });
        !(moves
            || matches!(self, Write { .. })
            || takes_codes
            || self.is_view()
            || matches!(self, If(_) | Loop(_) | Custom(_) | Result(_)))
    }

    /// The graphs that it runs.
    pub(crate) fn bodies(&self) -> &[Graph] {
        match self {
            Self::If(branches) => &branches[..],
            Self::Loop(repeat) => std::slice::from_ref(&repeat.body),
            _ => &[],
        }
    }

    /// The same operation with each of its graphs changed, if it has any.
    pub(crate) fn with_bodies(
        &self,
        change: impl Fn(&Graph) -> Result<Graph>,
    ) -> Result<Option<Self>> {
        Ok(Some(match self {
            Self::If(pair) => Self::If(Arc::new([change(&pair[0])?, change(&pair[1])?])),
            Self::Loop(repeat) => {
                Self::Loop(Arc::new(Loop { body: change(&repeat.body)?, ..**repeat }))
            }
            _ => return Ok(None),
        }))
    }

    /// The types of the results, if this gives a tuple that [`Op::Result`] takes apart.
    pub fn results(&self) -> Option<Vec<TensorType>> {
        let outputs = |graph: &Graph| -> Vec<TensorType> {
            graph.outputs().iter().map(|output| graph.ty(output.value).clone()).collect()
        };
        match self {
            Self::If(branches) => Some(outputs(&branches[0])),
            Self::Loop(repeat) => {
                let mut results = outputs(&repeat.body).split_off(1);
                for stacked in &mut results[repeat.carried..] {
                    stacked.shape.insert(0, repeat.capacity);
                }
                results.push(TensorType::new(DType::I64, []));
                Some(results)
            }
            Self::Custom(custom) => Some(custom.results.clone()),
            _ => None,
        }
    }
}
