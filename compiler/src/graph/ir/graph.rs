//! A list of nodes in an order in which they can run.

use std::sync::Arc;

use super::{DType, Op, Tensor, TensorType, infer};
use crate::error::ensure;
use crate::graph::eval;
use crate::limits::{MAX_FOLDED_BYTES, MAX_NODES};
use crate::{Config, Result};

/// The result of one node of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// The node's position in its graph.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its operands, all of which come before it.
    pub inputs: Vec<Value>,
    /// The type of its result. A tuple has no elements of its own: see [`Op::results`].
    pub ty: TensorType,
    /// The layer or source node that it came from.
    pub name: Arc<str>,
    /// The user's choices for the kernel that runs it.
    pub config: Config,
}

/// A named input of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// Any text.
    pub name: String,
    /// Its [`Op::Parameter`] node.
    pub value: Value,
}

/// A named output of a graph.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    /// Any text.
    pub name: String,
    /// What it holds.
    pub value: Value,
    /// If the data decides the size of an axis, the `i64` scalar that holds it. The real elements
    /// then come first, dense.
    pub length: Option<Value>,
    /// That axis. For a loop's stacked rows it is 0.
    pub axis: usize,
}

impl Output {
    pub(crate) fn new(name: impl Into<String>, value: Value) -> Self {
        Self { name: name.into(), value, length: None, axis: 0 }
    }
}

/// A value that lasts from one run to the next.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// Any text.
    pub name: String,
    /// Its [`Op::Parameter`] node: the value at the start of a run.
    pub value: Value,
    /// The value at the start of the next run.
    pub next: Value,
    /// The value before the first run, and after a reset.
    pub initial: Tensor,
}

/// A network under construction, or ready to compile.
///
/// Each method checks its operands and works out the result's type. An operation on constants is
/// folded at once, so [`Graph::constant_of`] can answer for shape arithmetic.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    states: Vec<State>,
    /// What runs even if nothing reads it: each requirement, and each branch or loop with one.
    requirements: Vec<Value>,
    name: Arc<str>,
    config: Config,
    folded_bytes: usize,
    /// See [`Graph::scale_of`].
    scales: Vec<(Value, (f32, i32))>,
    /// What it is, if it is the body of a recurrent layer's loop.
    pub(crate) cell: Option<Arc<super::Cell>>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the nodes that are added from now on.
    pub fn set_name(&mut self, name: impl Into<Arc<str>>) {
        self.name = name.into();
    }

    /// Sets the kernel choices of the nodes that are added from now on.
    pub fn set_config(&mut self, config: Config) {
        self.config = config;
    }

    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Whether any node passes a test, those of sub-graphs included.
    pub(crate) fn has_node(&self, test: &dyn Fn(&Node) -> bool) -> bool {
        let within = |node: &Node| node.op.bodies().iter().any(|body| body.has_node(test));
        self.nodes.iter().any(|node| test(node) || within(node))
    }

    /// Visits the name and the settings of every node, those of sub-graphs included.
    pub(crate) fn edit_configs(&mut self, edit: &mut dyn FnMut(&Arc<str>, &mut Config)) {
        for node in &mut self.nodes {
            edit(&node.name, &mut node.config);
            match &mut node.op {
                Op::If(pair) => Arc::make_mut(pair).iter_mut().for_each(|g| g.edit_configs(edit)),
                Op::Loop(repeat) => Arc::make_mut(repeat).body.edit_configs(edit),
                _ => {}
            }
        }
    }

    /// Adds an input.
    pub fn input(&mut self, name: impl Into<String>, ty: TensorType) -> Result<Value> {
        let value = self.parameter(ty)?;
        self.inputs.push(Input { name: name.into(), value });
        Ok(value)
    }

    /// Adds a state, which keeps its value until [`Graph::set_state`] says otherwise.
    pub fn state(&mut self, name: impl Into<String>, initial: Tensor) -> Result<Value> {
        let value = self.parameter(initial.ty())?;
        self.states.push(State { name: name.into(), value, next: value, initial });
        Ok(value)
    }

    /// Makes `next` the value of `state` in the following run.
    pub fn set_state(&mut self, state: Value, next: Value) -> Result<()> {
        let (held, given) = (self.ty(state), self.ty(next));
        ensure!(held == given, "a state of type {held} cannot be set to {given}");
        let found = self.states.iter_mut().find(|candidate| candidate.value == state);
        found.ok_or_else(|| crate::Error::new("only a state can be set"))?.next = next;
        Ok(())
    }

    /// Gives it these states, in this order and with these first values. Its own are among them.
    pub(crate) fn adopt_states(&mut self, all: &[(String, Tensor)]) -> Result<()> {
        let mut own = std::mem::take(&mut self.states);
        for (name, initial) in all {
            match own.iter().position(|state| state.name == *name) {
                Some(at) => self.states.push(State { initial: initial.clone(), ..own.remove(at) }),
                None => _ = self.state(name, initial.clone())?,
            }
        }
        Ok(())
    }

    /// Adds an output.
    pub fn output(&mut self, name: impl Into<String>, value: Value) {
        self.add_output(Output::new(name, value));
    }

    /// Adds an output of which only the first `length` rows are real.
    pub fn stacked_output(&mut self, name: impl Into<String>, value: Value, length: Value) {
        self.add_output(Output { length: Some(length), ..Output::new(name, value) });
    }

    pub(crate) fn add_output(&mut self, output: Output) {
        self.outputs.push(output);
    }

    /// Adds a known tensor.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let ty = tensor.ty();
        self.append(Op::Constant(tensor), Vec::new(), ty)
    }

    /// Adds a primitive operation.
    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        ensure!(self.nodes.len() < MAX_NODES, "the graph is over the limit of {MAX_NODES} nodes");
        ensure!(
            inputs.iter().all(|input| input.index() < self.nodes.len()),
            "an operand belongs to another graph"
        );
        let ty = infer::result_type(self, &op, inputs)?;
        ty.check()?;
        if op.is_arithmetic() && inputs.iter().any(|&x| self.dtype(x).is_narrow()) {
            return self.push_widened(op, inputs, ty.dtype);
        }
        if ty.elements() == 0 && op.results().is_none() {
            return Ok(self.constant(Tensor::splat(ty.dtype, &ty.shape, 0)));
        }
        let known: Option<Vec<&Tensor>> = inputs.iter().map(|&x| self.constant_of(x)).collect();
        if let (Op::Check(check), Some([x])) = (&op, known.as_deref()) {
            match eval::check(check, x) {
                Ok(()) => return Ok(inputs[0]),
                // A branch that is never taken may require the impossible.
                Err(_) if ty.dtype == DType::Bool => {}
                Err(error) => return Err(error),
            }
        }
        let budget = MAX_FOLDED_BYTES - self.folded_bytes;
        if let Some((tensor, bytes)) = known.and_then(|known| eval::fold(&op, &known, &ty, budget))
        {
            self.folded_bytes += bytes;
            return Ok(self.constant(tensor));
        }
        Ok(self.append(op, inputs.to_vec(), ty))
    }

    fn push_widened(&mut self, op: Op, inputs: &[Value], result: DType) -> Result<Value> {
        let inputs = inputs.iter().map(|&x| self.cast(x, self.dtype(x).widened()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let wide = self.push(op, &inputs)?;
        self.cast(wide, result)
    }

    fn parameter(&mut self, ty: TensorType) -> Result<Value> {
        ty.check()?;
        Ok(self.append(Op::Parameter, Vec::new(), ty))
    }

    fn append(&mut self, op: Op, inputs: Vec<Value>, ty: TensorType) -> Value {
        let (name, config) = (self.name.clone(), self.config.clone());
        let value = Value(self.nodes.len() as u32);
        let is_requirement = matches!(op, Op::Check(_)) && ty.dtype == DType::Bool;
        if is_requirement || op.bodies().iter().any(|body| !body.requirements.is_empty()) {
            self.requirements.push(value);
        }
        self.nodes.push(Node { op, inputs, ty, name, config });
        value
    }

    /// Every value, each after those that it is computed from.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(Value)
    }

    /// The node that computes a value.
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.node(value).ty
    }

    /// A value's shape.
    pub fn shape(&self, value: Value) -> &[usize] {
        &self.ty(value).shape
    }

    /// A value's number of dimensions.
    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    /// A value's element type.
    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    /// A value's contents, if they are known at compile time.
    pub fn constant_of(&self, value: Value) -> Option<&Tensor> {
        match &self.node(value).op {
            Op::Constant(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The scale and the zero point of a port whose integers stand for real numbers, if its file
    /// gives those. They are for the user, and nothing is computed from them.
    pub fn scale_of(&self, port: Value) -> Option<(f32, i32)> {
        self.scales.iter().find(|(value, _)| *value == port).map(|(_, scale)| *scale)
    }

    pub(crate) fn set_scale(&mut self, port: Value, scale: f32, zero: i32) {
        self.scales.push((port, (scale, zero)));
    }

    /// Gives the copies of another graph's ports their scales.
    pub(crate) fn copy_scales(&mut self, from: &Self, copy: impl Fn(Value) -> Option<Value>) {
        self.scales.extend(from.scales.iter().filter_map(|&(port, it)| Some((copy(port)?, it))));
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The states, in order.
    pub fn states(&self) -> &[State] {
        &self.states
    }

    /// The values that a run must compute: its outputs, its next states and its requirements.
    pub fn roots(&self) -> impl Iterator<Item = Value> {
        let outputs = self.outputs.iter().flat_map(|output| [Some(output.value), output.length]);
        let states = self.states.iter().map(|state| state.next);
        outputs.flatten().chain(states).chain(self.requirements.iter().copied())
    }

    /// How often each value is read by the roots and by the nodes that they depend on.
    pub(crate) fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        self.roots().for_each(|root| counts[root.index()] += 1);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if counts[index] > 0 {
                node.inputs.iter().for_each(|input| counts[input.index()] += 1);
            }
        }
        counts
    }
}

/// Graphs are equal when they have the same ports, and the same operations in the same order.
impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&Node, &Node)| a.ty == b.ty && a.inputs == b.inputs && a.op == b.op;
        (&self.inputs, &self.outputs, &self.states)
            == (&other.inputs, &other.outputs, &other.states)
            && self.nodes.len() == other.nodes.len()
            && self.nodes.iter().zip(&other.nodes).all(same)
    }
}
