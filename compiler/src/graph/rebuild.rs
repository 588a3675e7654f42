//! The walk that every pass shares, and what its rules ask about a graph.

use crate::Result;
use crate::ir::{BinaryOp, Graph, Op, Output, UnaryOp, Value};

/// A graph being copied. Rules match on `old`, whose uses are known, and build in `new`.
pub(crate) struct Rebuild<'a> {
    pub old: &'a Graph,
    pub new: Graph,
    uses: Vec<usize>,
    moved: Vec<Option<Value>>,
}

/// Copies what the outputs depend on. `rule` may build something else in place of each node.
pub(crate) fn rebuild(
    old: &Graph,
    rule: impl FnMut(&mut Rebuild<'_>, Value) -> Result<Option<Value>>,
) -> Result<Graph> {
    rebuild_in_order(old, old.values(), rule)
}

/// [`rebuild`] in another order, in which each value still follows its operands.
pub(crate) fn rebuild_in_order(
    old: &Graph,
    order: impl IntoIterator<Item = Value>,
    mut rule: impl FnMut(&mut Rebuild<'_>, Value) -> Result<Option<Value>>,
) -> Result<Graph> {
    let uses = old.use_counts();
    let mut pass = Rebuild { old, new: Graph::new(), moved: vec![None; uses.len()], uses };
    pass.new.cell.clone_from(&old.cell);
    for input in old.inputs() {
        let value = pass.new.input(&input.name, old.ty(input.value).clone())?;
        pass.moved[input.value.index()] = Some(value);
    }
    for state in old.states() {
        pass.moved[state.value.index()] = Some(pass.new.state(&state.name, state.initial.clone())?);
    }
    for value in order {
        let node = old.node(value);
        if pass.uses(value) == 0 || matches!(node.op, Op::Parameter) {
            continue;
        }
        pass.new.set_name(node.name.clone());
        pass.new.set_config(node.config.clone());
        let replacement =
            match (rule(&mut pass, value).map_err(|error| error.at(&node.name))?, &node.op) {
                (Some(replacement), _) => replacement,
                (None, op) => {
                    let inputs = pass.inputs(value);
                    pass.new.push_merging_views(op, &inputs)?
                }
            };
        assert_eq!(
            pass.new.ty(replacement),
            &node.ty,
            "a pass changed the type of `{}`",
            node.name
        );
        pass.moved[value.index()] = Some(replacement);
    }
    for state in old.states() {
        pass.new.set_state(pass.get(state.value), pass.get(state.next))?;
    }
    for output in old.outputs() {
        let (value, length) = (pass.get(output.value), output.length.map(|it| pass.get(it)));
        pass.new.add_output(Output { value, length, ..output.clone() });
    }
    pass.new.copy_scales(old, |port| pass.moved[port.index()]);
    Ok(pass.new)
}

impl Rebuild<'_> {
    /// What an earlier value of the old graph became.
    pub fn get(&self, old: Value) -> Value {
        self.moved[old.index()].expect("operands come before their uses")
    }

    /// What the operands of an old node became.
    pub fn inputs(&self, old: Value) -> Vec<Value> {
        self.old.node(old).inputs.iter().map(|&input| self.get(input)).collect()
    }

    /// A copy of an old branch or loop with each of its graphs changed, or `None` for another node.
    pub fn with_bodies(
        &mut self,
        old: Value,
        change: impl Fn(&Graph) -> Result<Graph>,
    ) -> Result<Option<Value>> {
        let (op, inputs) = (self.old.node(old).op.with_bodies(change)?, self.inputs(old));
        op.map(|op| self.new.push(op, &inputs)).transpose()
    }

    /// How often the old graph reads a value.
    pub fn uses(&self, old: Value) -> usize {
        self.uses[old.index()]
    }
}

impl Graph {
    /// Adds each node of `callee` that has not `moved` here yet, and gives the copy of every value.
    pub(crate) fn copy_nodes(
        &mut self,
        callee: &Self,
        moved: Vec<Option<Value>>,
    ) -> Result<Vec<Value>> {
        let mut results = Vec::new();
        for (value, known) in callee.values().zip(moved) {
            let node = callee.node(value);
            let inputs: Vec<Value> =
                node.inputs.iter().map(|input| results[input.index()]).collect();
            self.set_name(node.name.clone());
            self.set_config(node.config.clone());
            results.push(known.map_or_else(|| self.push_merging_views(&node.op, &inputs), Ok)?);
        }
        self.set_config(crate::Config::default());
        self.copy_scales(callee, |port| Some(results[port.index()]));
        Ok(results)
    }

    /// Pushes an operation, but a view that changes nothing or undoes another adds no node.
    pub(crate) fn push_merging_views(&mut self, op: &Op, inputs: &[Value]) -> Result<Value> {
        match op {
            Op::Constant(tensor) => Ok(self.constant(tensor.clone())),
            Op::Reshape(shape) => self.reshape(inputs[0], shape),
            Op::Transpose(order) => self.transpose(inputs[0], order),
            Op::Broadcast(shape) => self.broadcast(inputs[0], shape),
            _ => self.push(op.clone(), inputs),
        }
    }

    /// The operand of `value`, if it is this operation.
    pub(crate) fn as_unary(&self, op: UnaryOp, value: Value) -> Option<Value> {
        let node = self.node(value);
        matches!(node.op, Op::Unary(found) if found == op).then(|| node.inputs[0])
    }

    /// The operands of `value`, if it is this operation.
    pub(crate) fn as_binary(&self, op: BinaryOp, value: Value) -> Option<(Value, Value)> {
        let node = self.node(value);
        matches!(node.op, Op::Binary(found) if found == op)
            .then(|| (node.inputs[0], node.inputs[1]))
    }

    /// The number that `value` is everywhere.
    pub(crate) fn as_number(&self, value: Value) -> Option<f64> {
        Some(self.constant_of(value)?.as_splat()?.to_f64())
    }

    /// The left operand and the number on the right, if `value` is such an operation.
    pub(crate) fn as_binary_with_number(&self, op: BinaryOp, value: Value) -> Option<(Value, f64)> {
        let (x, number) =
            self.as_binary(op, value).filter(|&(x, _)| self.shape(x) == self.shape(value))?;
        Some((x, self.as_number(number)?))
    }

    /// `x` and `factor`, if `value` multiplies or divides the float `x` by a number.
    pub(crate) fn as_scaled(&self, value: Value) -> Option<(Value, f64)> {
        let divided =
            || self.as_binary_with_number(BinaryOp::Div, value).map(|(x, by)| (x, 1.0 / by));
        let scaled = self.as_binary_with_number(BinaryOp::Mul, value).or_else(divided);
        scaled.filter(|(x, factor)| self.dtype(*x).is_float() && factor.is_finite())
    }
}
