//! Branches, loops and the user's own operators.

use std::sync::Arc;

use crate::Result;
use crate::ir::{Custom, Graph, Loop, Op, TensorType, Value};

impl Graph {
    /// The outputs of `then` if the one element of `condition` holds, and else of `otherwise`.
    /// Both take `captures` as their inputs.
    pub fn branch(
        &mut self,
        condition: Value,
        captures: &[Value],
        then: Graph,
        otherwise: Graph,
    ) -> Result<Vec<Value>> {
        let condition = self.reshape(condition, &[])?;
        self.push_tuple(Op::If(Arc::new([then, otherwise])), &[&[condition], captures].concat())
    }

    /// The results of a loop. [`Loop`] says what the operands and the results are.
    pub fn repeat(&mut self, repeat: Loop, operands: &[Value]) -> Result<Vec<Value>> {
        self.push_tuple(Op::Loop(Arc::new(repeat)), operands)
    }

    /// The results of the user's own operator.
    pub fn custom(&mut self, custom: Custom, operands: &[Value]) -> Result<Vec<Value>> {
        self.push_tuple(Op::Custom(Arc::new(custom)), operands)
    }

    /// A buffer of zeros, for a scatter or an aliasing custom operator to work in. It takes no room
    /// in the weights, and has its bytes of the arena only from its first use to its last.
    pub fn scratch(&mut self, ty: TensorType) -> Result<Value> {
        self.full(ty.dtype, &ty.shape, 0)
    }

    fn push_tuple(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let tuple = self.push(op, operands)?;
        let count = self.node(tuple).op.results().map_or(0, |results| results.len());
        (0..count).map(|index| self.push(Op::Result(index), &[tuple])).collect()
    }
}
