//! Copies of a graph: in one canonical order, or into another graph.

use crate::Result;
use crate::error::ensure;
use crate::graph::builder::RANDOM_STATE;
use crate::ir::{Graph, Output, State, Value};

impl Graph {
    /// Only what the outputs and states depend on, in an order that follows from them alone.
    ///
    /// Two graphs that compute the same things in the same way are equal once sorted, in whatever
    /// order they were built.
    pub fn sorted(&self) -> Result<Self> {
        let mut seen = vec![false; self.values().len()];
        let mut order = Vec::new();
        // Depth first, on a stack of our own, since a chain may be as long as the graph.
        let mut open: Vec<(Value, bool)> = self.roots().map(|root| (root, false)).collect();
        open.reverse();
        while let Some((value, operands_done)) = open.pop() {
            if operands_done {
                order.push(value);
            } else if !std::mem::replace(&mut seen[value.index()], true) {
                open.push((value, true));
                open.extend(self.node(value).inputs.iter().rev().map(|&input| (input, false)));
            }
        }
        crate::graph::rebuild_in_order(self, order, |_, _| Ok(None))
    }

    /// Adds a copy of `callee` on these operands, and returns its outputs.
    pub fn call(&mut self, callee: &Self, operands: &[Value]) -> Result<Vec<Value>> {
        for Output { name, length, .. } in callee.outputs() {
            ensure!(
                length.is_none(),
                "the length of `{name}` is known only at run time, so it must end the model"
            );
        }
        let copies = self.inline(callee, operands)?;
        Ok(callee.outputs().iter().map(|output| copies[output.value.index()]).collect())
    }

    /// [`Self::call`], which returns the copy of each of the callee's values.
    pub(crate) fn inline(&mut self, callee: &Self, operands: &[Value]) -> Result<Vec<Value>> {
        let (needed, given) = (callee.inputs().len(), operands.len());
        ensure!(needed == given, "the sub-graph takes {needed} inputs, but was given {given}");
        let mut moved: Vec<Option<Value>> = vec![None; callee.values().len()];
        for (input, &operand) in callee.inputs().iter().zip(operands) {
            let (wanted, given) = (callee.ty(input.value), self.ty(operand));
            ensure!(wanted == given, "input `{}` is {wanted}, but was given {given}", input.name);
            moved[input.value.index()] = Some(operand);
        }
        let mut states = Vec::new();
        for State { name, value, initial, .. } in callee.states() {
            // Two calls with generators of their own would draw the same numbers.
            let [state, current] = match name == RANDOM_STATE {
                true => self.generator(initial.clone())?,
                false => [self.state(name, initial.clone())?; 2],
            };
            moved[value.index()] = Some(current);
            states.push(state);
        }
        let results = self.copy_nodes(callee, moved)?;
        for (own, state) in states.into_iter().zip(callee.states()) {
            self.set_state(own, results[state.next.index()])?;
        }
        Ok(results)
    }
}
