//! Cuts the user's own operators out of a graph, since only the user's binary can call them.

use crate::Result;
use crate::graph::rebuild;
use crate::ir::{Graph, Op, Tensor};

impl Graph {
    /// A graph with the same kernels, in which a custom operator's operands are outputs and its
    /// results are inputs. Returns it with `inputs`, extended by zeros for those.
    pub(crate) fn around_custom_operators(&self, inputs: &[Tensor]) -> Result<(Self, Vec<Tensor>)> {
        let mut inputs = inputs.to_vec();
        let graph = rebuild(self, |pass, value| {
            let node = pass.old.node(value);
            match node.op {
                Op::Custom(_) => {
                    pass.inputs(value).into_iter().for_each(|x| pass.new.output(&*node.name, x));
                    Ok(None)
                }
                Op::Result(_) if matches!(pass.old.node(node.inputs[0]).op, Op::Custom(_)) => {
                    inputs.push(Tensor::splat(node.ty.dtype, &node.ty.shape, 0));
                    pass.new.input(&*node.name, node.ty.clone()).map(Some)
                }
                _ => Ok(None),
            }
        })?;
        Ok((graph, inputs))
    }
}
