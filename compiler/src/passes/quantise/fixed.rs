//! Fits integer arithmetic that is already written out to a target.

use crate::Result;
use crate::graph::rebuild;
use crate::ir::{DType, Graph, Grid, Op, Rescale, Rounding, Tensor, Value};

/// Whether it is of the integer arithmetic that only a processor has kernels for.
pub(super) fn is_fixed_point(op: &Op, result: DType) -> bool {
    let is_product = matches!(op, Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. });
    matches!(op, Op::Rescale(_) | Op::CodeSoftmax(_)) || is_product && result == DType::I64
}

/// The same graph with that in plain primitives.
pub(super) fn spell_out(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |pass, value| {
        let (node, inputs) = (pass.old.node(value), pass.inputs(value));
        if !is_fixed_point(&node.op, node.ty.dtype) {
            return pass.with_bodies(value, spell_out);
        }
        let graph = &mut pass.new;
        let (product, zeros) = match node.op.clone() {
            Op::Rescale(it) => {
                return graph.spelled_rescale([0, 1, 2].map(|at| inputs[at]), it).map(Some);
            }
            Op::CodeSoftmax(to) => {
                return graph.spelled_softmax(inputs[0], inputs[1], to).map(Some);
            }
            Op::QuantisedConv { window, groups, zeros } => (Op::Conv { window, groups }, zeros),
            Op::QuantisedMatMul { zeros } => (Op::MatMul, zeros),
            _ => unreachable!("it is of fixed point"),
        };
        let mut factors = Vec::new();
        for (codes, zero) in inputs.into_iter().zip(zeros) {
            let (wide, zero) = (graph.cast(codes, DType::I64)?, graph.scalar(DType::I64, zero));
            factors.push(graph.sub(wide, zero)?);
        }
        graph.push(product, &factors).map(Some)
    })
}

/// An operation on codes that reads and writes them as `stored`, the type that the kernels take.
/// What it gives is recoded to its old type, and the next such operation undoes that.
pub(super) fn on_stored_codes(
    graph: &mut Graph,
    op: &Op,
    inputs: &[Value],
    stored: DType,
) -> Result<Option<Value>> {
    let is_codes = |dtype| matches!(dtype, DType::U8 | DType::I8);
    let earlier = |graph: &Graph, codes: Value, zero: i32| {
        let (codes, grid) =
            graph.before_recoding(codes, Grid { dtype: graph.dtype(codes), scale: 1.0, zero });
        (codes, grid.zero)
    };
    let (mut op, mut inputs) = (op.clone(), inputs.to_vec());
    let result = match &mut op {
        Op::Rescale(rescale) => {
            (inputs[0], rescale.from_zero) = earlier(graph, inputs[0], rescale.from_zero);
            let Rescale { dtype, .. } = *rescale;
            *rescale = if is_codes(dtype) { rescale.recoded(stored) } else { *rescale };
            dtype
        }
        Op::CodeSoftmax(dtype) => {
            inputs[0] = earlier(graph, inputs[0], 0).0;
            *dtype
        }
        Op::QuantisedMatMul { zeros } | Op::QuantisedConv { zeros, .. } => {
            for at in 0..2 {
                (inputs[at], zeros[at]) = earlier(graph, inputs[at], zeros[at]);
            }
            return graph.push(op, &inputs).map(Some);
        }
        Op::Gather { axis: 0 } if graph.dtype(inputs[1]).size() == 1 => {
            let is_table = |it: &&Tensor| it.shape() == [256] && is_codes(it.dtype());
            if graph.constant_of(inputs[0]).filter(is_table).is_none() {
                return Ok(None);
            }
            let (dtype, codes) = (graph.dtype(inputs[0]), earlier(graph, inputs[1], 0).0);
            if codes != inputs[1] {
                // Recoding flips the top bit.
                let halves =
                    [graph.narrow(inputs[0], 0, 128..256)?, graph.narrow(inputs[0], 0, 0..128)?];
                inputs[0] = graph.concat(&halves, 0)?;
            }
            inputs = vec![graph.recode(inputs[0], stored)?, codes];
            dtype
        }
        _ => return Ok(None),
    };
    let codes = graph.push(op, &inputs)?;
    graph.recode(codes, result).map(Some)
}

/// The same graph with each change between `u8` and `i8` codes made without floats.
pub(super) fn recode_in_integers(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |pass, value| {
        let Some((earlier, Grid { dtype: from, .. })) = pass.old.as_recoded(value) else {
            return Ok(None);
        };
        let rescale = Rescale::to(from, Rounding::Twice).recoded(pass.old.dtype(value));
        let (codes, one) =
            (pass.get(earlier), [1 << 30, 1].map(|it| pass.new.scalar(DType::I32, it)));
        pass.new.rescale(codes, one, rescale).map(Some)
    })
}
