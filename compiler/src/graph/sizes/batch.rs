//! Proves that padding a batch cannot change the real rows' answers.
//!
//! Being first in a shape is not enough: a softmax may run along it, and a table or a factor may
//! follow from its size. So the model at the true size is laid beside the padded one. From the
//! outputs back, each value must be the first rows of its counterpart, or equal to it.

use std::collections::HashSet;

use crate::ir::{Graph, Node, Op, Tensor, Value};

/// How a value at the true size stands to its counterpart, both in row-major order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Relation {
    Equal,
    /// Element `i` of the padded value belongs to row `i / stride % size`.
    Rows {
        stride: usize,
    },
}

/// A value of the true graph, one of the padded graph, and what must hold between them.
type Claim = (Value, Value, Relation);

/// One model at two sizes of a dimension.
pub(super) struct Pair<'a> {
    pub graphs: [&'a Graph; 2],
    /// The true size and the padded one.
    pub sizes: [usize; 2],
}

impl Pair<'_> {
    /// Whether the padded graph, on inputs with further leading rows, gives the true one's outputs
    /// with further leading rows.
    pub fn is_batch(&self) -> bool {
        let [exact, padded] = self.graphs;
        let roots = self.graphs.map(|graph| graph.roots().collect::<Vec<_>>());
        let claim = |(&a, &b): (&Value, &Value)| Some((a, b, self.leading(a, b)?));
        let open: Option<Vec<Claim>> = roots[0].iter().zip(&roots[1]).map(claim).collect();
        let is_alike = roots[0].len() == roots[1].len()
            && exact
                .states()
                .iter()
                .map(|it| &it.initial)
                .eq(padded.states().iter().map(|it| &it.initial));
        let (Some(mut open), true) = (open, is_alike) else { return false };
        let mut seen = HashSet::new();
        while let Some(claim) = open.pop() {
            if seen.insert(claim) {
                let Some(premises) = self.premises(claim) else { return false };
                open.extend(premises);
            }
        }
        true
    }

    /// The relation of two ports, which may differ only in their first dimension.
    fn leading(&self, a: Value, b: Value) -> Option<Relation> {
        let (exact, padded) = (self.graphs[0].shape(a), self.graphs[1].shape(b));
        match (exact, padded) {
            _ if exact == padded => Some(Relation::Equal),
            ([rows, a @ ..], [all, b @ ..]) if [*rows, *all] == self.sizes && a == b => {
                Some(Relation::Rows { stride: b.iter().product() })
            }
            _ => None,
        }
    }

    /// The claims about operands from which this one follows, if there are such.
    fn premises(&self, (a, b, relation): Claim) -> Option<Vec<Claim>> {
        let [exact, padded] = self.graphs;
        let (a, b) = (before_reshapes(exact, a), before_reshapes(padded, b));
        let (own, other) = (exact.node(a), padded.node(b));
        match (&own.op, &other.op) {
            (Op::Constant(a), Op::Constant(b)) => self.relates(a, b, relation).then(Vec::new),
            (Op::Parameter, Op::Parameter) => {
                let is_given =
                    port(exact, a) == port(padded, b) && self.leading(a, b) == Some(relation);
                is_given.then(Vec::new)
            }
            // The builder leaves out a broadcast to one row.
            (_, Op::Broadcast(_))
                if self.sizes[0] == 1 && self.only_repeats_rows(other, relation) =>
            {
                Some(vec![(a, other.inputs[0], Relation::Equal)])
            }
            _ if is_same_operation(own, other) => self.of_operands(own, other, relation),
            _ => None,
        }
    }

    fn relates(&self, exact: &Tensor, padded: &Tensor, relation: Relation) -> bool {
        let [rows, all] = self.sizes;
        match relation {
            Relation::Equal => {
                exact.elements() == padded.elements() && exact.reshaped(padded.shape()) == *padded
            }
            Relation::Rows { stride } => {
                let outer = padded.elements().checked_div(all * stride).unwrap_or(0);
                [exact.elements(), padded.elements()]
                    == [rows, all].map(|size| outer * size * stride)
                    && exact.reshaped(&[outer, rows, stride])
                        == padded.reshaped(&[outer, all, stride]).narrowed(1, 0..rows)
            }
        }
    }

    fn only_repeats_rows(&self, broadcast: &Node, relation: Relation) -> bool {
        let (from, to) = (self.graphs[1].shape(broadcast.inputs[0]), &broadcast.ty.shape);
        differing_axis(from, to).is_some_and(|axis| {
            to[axis] == self.sizes[1] && relation == Relation::Rows { stride: below(to, axis) }
        })
    }

    fn of_operands(&self, own: &Node, other: &Node, relation: Relation) -> Option<Vec<Claim>> {
        let ([rows, all], shape) = (self.sizes, &other.ty.shape);
        let operands = own.inputs.iter().zip(&other.inputs);
        let shapes = |a: Value, b: Value| (self.graphs[0].shape(a), self.graphs[1].shape(b));
        let Relation::Rows { stride } = relation else {
            let is_alike = own.ty == other.ty
                && operands.clone().all(|(&a, &b)| shapes(a, b).0 == shapes(a, b).1);
            return is_alike.then(|| operands.map(|(&a, &b)| (a, b, relation)).collect());
        };
        // The rows lie within one axis, each `within` positions of it long.
        let axis = differing_axis(&own.ty.shape, shape)?;
        let within = stride.checked_div(below(shape, axis)).filter(|&within| within > 0)?;
        let holds_rows = within * below(shape, axis) == stride
            && shape[axis].is_multiple_of(within * all)
            && own.ty.shape[axis] == shape[axis] / all * rows;
        let claim = |(at, (&a, &b)): (usize, (&Value, &Value))| {
            let (exact, padded) = shapes(a, b);
            if exact == padded {
                // A slice of one table gives its first rows only if they are outermost in the axis.
                let is_cut = matches!(other.op, Op::Slice { .. }) && shape[axis] != within * all;
                return (!is_cut).then_some((a, b, Relation::Equal));
            }
            let source = differing_axis(exact, padded)?;
            let stays = destination(other, at, source, padded.len()) == Some(axis)
                && (exact[source], padded[source]) == (own.ty.shape[axis], shape[axis]);
            stays.then_some((a, b, Relation::Rows { stride: within * below(padded, source) }))
        };
        operands.enumerate().map(claim).collect::<Option<_>>().filter(|_| holds_rows)
    }
}

fn before_reshapes(graph: &Graph, mut value: Value) -> Value {
    while let Op::Reshape(_) = graph.node(value).op {
        value = graph.node(value).inputs[0];
    }
    value
}

/// The place of a parameter among the inputs and then the states.
fn port(graph: &Graph, parameter: Value) -> Option<usize> {
    let states = graph.states().iter().map(|state| state.value);
    graph.inputs().iter().map(|input| input.value).chain(states).position(|x| x == parameter)
}

/// Whether they do the same, but for the shape of the result.
pub(super) fn is_same_operation(a: &Node, b: &Node) -> bool {
    let same = match (&a.op, &b.op) {
        (Op::Broadcast(_), Op::Broadcast(_)) | (Op::Reshape(_), Op::Reshape(_)) => true,
        (Op::Slice { starts, steps, .. }, Op::Slice { starts: others, steps: paces, .. }) => {
            (starts, steps) == (others, paces)
        }
        (a, b) => a == b,
    };
    same && a.ty.dtype == b.ty.dtype && a.inputs.len() == b.inputs.len()
}

/// The one axis in which two shapes differ.
fn differing_axis(a: &[usize], b: &[usize]) -> Option<usize> {
    let mut axes = (0..a.len().min(b.len())).filter(|&axis| a[axis] != b[axis]);
    axes.next().filter(|_| axes.next().is_none() && a.len() == b.len())
}

fn below(shape: &[usize], axis: usize) -> usize {
    shape[axis + 1..].iter().product()
}

/// The axis of the result that an axis of an operand becomes, if its positions stay apart.
fn destination(node: &Node, operand: usize, axis: usize, rank: usize) -> Option<usize> {
    let stays = match &node.op {
        Op::Transpose(order) => return order.iter().position(|&from| from == axis),
        &Op::Gather { axis: along } if operand == 1 => return Some(along + axis),
        &Op::Gather { axis: along } if axis > along => return Some(axis + node.ty.rank() - rank),
        Op::Gather { axis: along } | Op::Concat(along) => axis != *along,
        Op::Slice { starts, steps, .. } => starts[axis] == 0 && steps[axis] == 1,
        Op::Reduce { axes, .. } => !axes.contains(&axis),
        Op::Scan(_) | Op::Sort { .. } | Op::Softmax { .. } | Op::Norm { .. } => axis + 1 < rank,
        Op::CodeSoftmax(_) => axis + 1 < rank,
        Op::Suppress { .. } => axis == 0 || (operand, axis) == (1, 1),
        Op::MatMul | Op::QuantisedMatMul { .. } => axis + 1 + operand != rank,
        Op::Conv { .. } | Op::QuantisedConv { .. } | Op::Pool { .. } => operand == 0 && axis == 0,
        Op::Attention { .. } | Op::Forest(_) => axis == 0,
        Op::Broadcast(_) | Op::Bitcast(_) | Op::Check(_) => true,
        other => other.is_elementwise(),
    };
    stays.then_some(axis)
}
