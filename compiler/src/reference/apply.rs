//! One operation, on one set of operands after another.

use super::elements::{numbers, tensor};
use crate::ir::{DType, Graph, Op, Tensor, TensorType};
use crate::{Result, evaluate};

/// Compiles a graph, and runs it on each set of inputs.
pub(crate) type Runner =
    fn(&Graph, &mut dyn Iterator<Item = Vec<Tensor>>) -> Result<Vec<Vec<Tensor>>>;

/// What computes large operations. Without one, it is the evaluator, which gives the same bits on
/// every machine.
#[derive(Clone, Copy)]
pub(crate) struct Engine(pub Option<Runner>);

impl Engine {
    /// Whether a kernel computes an operation with this many terms for each element of its result.
    pub(super) fn uses_kernel(self, op: &Op, ty: &TensorType, terms: usize) -> bool {
        /// Less is done sooner than a kernel is chosen.
        const LEAST_WORK: usize = 1 << 14;
        let moves = op.is_view()
            || matches!(op, Op::Bitcast(_) | Op::Concat(_) | Op::Gather { .. } | Op::Write { .. });
        let is_large = ty.elements().saturating_mul(terms) >= LEAST_WORK;
        // `f32` cannot hold the sums of 16-bit factors.
        let is_wide = matches!(op, Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. })
            && ty.dtype == DType::I64;
        self.0.is_some() && !moves && is_large && !is_wide
    }

    /// The result of `op` for each set of operands. Those that are `fixed` are in all the sets.
    pub(super) fn apply(
        self,
        op: &Op,
        ty: &TensorType,
        fixed: &[bool],
        mut sets: impl Iterator<Item = Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let first = sets.next().expect("there is a set");
        let on_kernel = self.uses_kernel(op, ty, terms(op, &first, ty));
        let (op, zeros) = if on_kernel { on_floats(op) } else { (op.clone(), None) };
        let prepared = |at: usize, operand: &Tensor| match zeros {
            Some(zeros) => {
                let centred = numbers(operand).into_iter().map(|code| code - f64::from(zeros[at]));
                tensor(&TensorType::new(DType::F32, operand.shape()), centred)
            }
            None => operand.clone(),
        };
        // A kernel packs its constants once. With nothing but constants, the builder would fold it.
        let is_constant = |at: usize| on_kernel && at > 0 && fixed[at];
        let (mut graph, mut values) = (Graph::new(), Vec::new());
        for (at, operand) in first.iter().enumerate() {
            let dtype = zeros.map_or(operand.dtype(), |_| DType::F32);
            values.push(match is_constant(at) {
                true => graph.constant(prepared(at, operand)),
                false => graph.input("", TensorType::new(dtype, operand.shape()))?,
            });
        }
        let result = graph.push(op, &values)?;
        graph.output("", result);
        let mut sets = std::iter::once(first).chain(sets).map(|set| {
            let inputs = set.iter().enumerate().filter(|&(at, _)| !is_constant(at));
            inputs.map(|(at, operand)| prepared(at, operand)).collect::<Vec<_>>()
        });
        let typed = |outputs: Vec<Tensor>| match &outputs[0] {
            output if output.dtype() == ty.dtype => output.clone(),
            sums => tensor(ty, numbers(sums).into_iter()),
        };
        if let Some(run) = self.0.filter(|_| on_kernel) {
            return Ok(run(&graph, &mut sets)?.into_iter().map(typed).collect());
        }
        sets.map(|inputs| evaluate(&graph, &inputs).map(typed)).collect()
    }
}

/// The operation on `f32`, with the zeros to take from its factors if they are codes.
fn on_floats(op: &Op) -> (Op, Option<[i32; 2]>) {
    match *op {
        Op::QuantisedMatMul { zeros } => (Op::MatMul, Some(zeros)),
        Op::QuantisedConv { ref window, groups, zeros } => {
            (Op::Conv { window: window.clone(), groups }, Some(zeros))
        }
        _ => (op.clone(), None),
    }
}

/// How many terms go into each element of the result.
pub(super) fn terms(op: &Op, operands: &[Tensor], ty: &TensorType) -> usize {
    let last = |at: usize| operands[at].shape().last().copied().unwrap_or(1);
    match op {
        Op::MatMul | Op::QuantisedMatMul { .. } => last(0),
        Op::Softmax { .. } | Op::Norm { .. } | Op::Scan(_) | Op::Sort { .. } => last(0),
        Op::Conv { .. } | Op::QuantisedConv { .. } => operands[1].shape()[1..].iter().product(),
        Op::Pool { window, .. } => window.iter().map(|axis| axis.size).product(),
        Op::Reduce { .. } => operands[0].elements() / ty.elements().max(1),
        Op::Attention(_) => last(0) + operands[1].shape()[1],
        Op::Suppress { .. } => last(1),
        Op::Forest(forest) => forest.trees * forest.depth,
        Op::Scatter(_) => operands[1].elements(),
        _ => 1,
    }
}
