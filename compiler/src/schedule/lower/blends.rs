//! Weighted sums of gathered rows as one task, so that a CPU never stores the terms.
//!
//! That is how resizing, `GridSample`, `RoiAlign` and deformable convolutions are spelled.

use super::Lowering;
use super::writes::Held;
use crate::ir::{BinaryOp, DType, Graph, Op, ReduceOp, Tensor, TensorType, Value};
use crate::schedule::{Kind, Operand};

/// `gather(data, indices) * weights`, with one weight for each index.
#[derive(Clone, Copy)]
struct Term {
    data: Value,
    axis: usize,
    indices: Value,
    weights: Value,
    skips_zeros: bool,
}

/// Finds the sums in a graph.
pub(super) struct Blends<'a> {
    graph: &'a Graph,
    uses: Vec<usize>,
    /// The last node that reads each value.
    readers: Vec<Option<Value>>,
}

impl<'a> Blends<'a> {
    /// `None` if a write may change the data in place between a gather and its sum.
    pub fn of(graph: &'a Graph) -> Option<Self> {
        let mut readers = vec![None; graph.values().len()];
        for value in graph.values() {
            let node = graph.node(value);
            if matches!(node.op, Op::Write { .. }) {
                return None;
            }
            node.inputs.iter().for_each(|input| readers[input.index()] = Some(value));
        }
        Some(Self { graph, uses: graph.use_counts(), readers })
    }

    fn is_private(&self, value: Value) -> bool {
        self.uses[value.index()] == 1
    }

    fn term(&self, value: Value) -> Option<Term> {
        let graph = self.graph;
        if let (Op::Select, &[is_zero, zero, kept]) =
            (&graph.node(value).op, &graph.node(value).inputs[..])
        {
            let term = self.product(kept)?;
            let (tested, other) = graph.as_binary(BinaryOp::Eq, self.before_reshape(is_zero))?;
            let guards = self.before_reshape(tested) == self.before_reshape(term.weights)
                && graph.shape(is_zero) == graph.shape(term.weights)
                && [zero, other].iter().all(|&x| graph.as_number(x) == Some(0.0))
                && graph.shape(value) == graph.shape(kept)
                && self.is_private(value);
            return guards.then_some(Term { skips_zeros: true, ..term });
        }
        self.product(value)
    }

    fn before_reshape(&self, x: Value) -> Value {
        let node = self.graph.node(x);
        if matches!(node.op, Op::Reshape(_)) { node.inputs[0] } else { x }
    }

    fn product(&self, value: Value) -> Option<Term> {
        let graph = self.graph;
        let (rows, weights) = graph.as_binary(BinaryOp::Mul, value)?;
        let (&Op::Gather { axis }, &[data, indices]) =
            (&graph.node(rows).op, &graph.node(rows).inputs[..])
        else {
            return None;
        };
        let (before, after) = graph.shape(weights).split_at(axis);
        let suits = before.iter().chain(&after[graph.rank(indices)..]).all(|&size| size == 1)
            && graph.shape(value) == graph.shape(rows)
            && graph.dtype(data) == DType::F32
            && matches!(graph.dtype(indices), DType::I32 | DType::I64)
            // A stored table may be packed, or tied to a product.
            && graph.constant_of(data).is_none()
            && graph.ty(data).elements() > 0
            && graph.ty(rows).elements() > 0
            && self.is_private(rows)
            && self.is_private(value);
        suits.then_some(Term { data, axis, indices, weights, skips_zeros: false })
    }

    /// The terms of a sum that adds one after another, if all their indices and weights are known.
    fn known_terms(&self, mut sum: Value) -> Option<Vec<Term>> {
        const MOST_TERMS: usize = 8;
        let (graph, mut terms) = (self.graph, Vec::new());
        while let Some((a, b)) = graph.as_binary(BinaryOp::Add, sum) {
            let (term, rest) =
                self.product(a).map(|it| (it, b)).or_else(|| Some((self.product(b)?, a)))?;
            terms.push(term);
            sum = Some(rest).filter(|&rest| self.is_private(rest) && terms.len() < MOST_TERMS)?;
        }
        let first = self.product(sum)?;
        terms.push(first);
        terms.reverse();
        let is_alike = |it: &Term| {
            (it.data, it.axis, graph.shape(it.indices))
                == (first.data, first.axis, graph.shape(first.indices))
                && [it.indices, it.weights].iter().all(|&x| graph.constant_of(x).is_some())
        };
        terms.iter().all(is_alike).then_some(terms)
    }

    /// The order that the value's only reader puts it in, if that is a transpose.
    fn wanted_order(&self, value: Value) -> Option<&'a [usize]> {
        let reader = self.readers[value.index()].filter(|_| self.is_private(value))?;
        let Op::Transpose(order) = &self.graph.node(reader).op else { return None };
        Some(order)
    }

    /// The term's indices and weights, both in the shape of the indices.
    fn taps(&self, term: &Term, held: &Held<'_>) -> [Operand; 2] {
        let [indices, weights] = [term.indices, term.weights].map(|x| &held.get(x)[0]);
        let sizes = &weights.shape()[term.axis..term.axis + indices.shape().len()];
        let weights = weights.reshaped(sizes).expect("it only loses axes of 1");
        [indices.clone(), weights.broadcast(indices.shape())]
    }
}

impl Lowering {
    /// The value as a blend, if it is one. The tasks of its terms are then left unread.
    pub(super) fn blend(
        &mut self,
        blends: &Blends<'_>,
        held: &Held<'_>,
        value: Value,
    ) -> Option<Operand> {
        let (node, graph) = (blends.graph.node(value), blends.graph);
        let (term, [indices, weights]) = match &node.op {
            Op::Binary(BinaryOp::Add) => {
                let terms = blends.known_terms(value)?;
                let taps = Vec::from_iter(terms.iter().map(|term| blends.taps(term, held)));
                let shape = [terms.len(), graph.ty(terms[0].indices).elements()];
                let tables = [(0, DType::I64), (1, DType::F32)].map(|(side, dtype)| {
                    let known = taps.iter().filter_map(|pair| pair[side].as_constant());
                    let table =
                        Tensor::from_scalars(dtype, &shape, known.flat_map(Tensor::scalars));
                    Operand::Constant(table).viewed(|all| all.transposed(&[1, 0]))
                });
                (terms[0], tables)
            }
            Op::Reduce { op: ReduceOp::Sum, axes } => {
                let term = blends.term(node.inputs[0])?;
                let sizes = graph.shape(term.indices);
                let (summed, kept): (Vec<usize>, Vec<usize>) =
                    (0..sizes.len()).partition(|at| axes.contains(&(term.axis + at)));
                if summed.len() < axes.len() {
                    return None;
                }
                let shape = [&kept, &summed].map(|axes| axes.iter().map(|&at| sizes[at]).product());
                let order = [kept, summed].concat();
                let taps = blends.taps(&term, held);
                (term, taps.map(|x| self.reshape(x.viewed(|all| all.transposed(&order)), &shape)))
            }
            _ => return None,
        };
        let data = &held.get(term.data)[0];
        let (count, mut order) = (indices.shape()[0], Vec::from_iter(0..data.shape().len()));
        let after = |order: &[usize]| {
            order.iter().position(|&at| at == term.axis).expect("it has each axis")
        };
        // It is less work to transpose what is to be enlarged than the result.
        if let Some(wanted) = blends.wanted_order(value).filter(|_| graph.rank(term.indices) == 1) {
            const SHORTEST_ROW: usize = 16;
            let row: usize =
                wanted[after(wanted) + 1..].iter().map(|&at| data.shape()[at]).product();
            if count > data.shape()[term.axis] && row >= SHORTEST_ROW {
                order = wanted.to_vec();
            }
        }
        let (axis, data) = (after(&order), data.viewed(|all| all.transposed(&order)));
        let sizes = data.shape().to_vec();
        let [outer, inner] = [&sizes[..axis], &sizes[axis + 1..]].map(|it| it.iter().product());
        let inputs = vec![self.reshape(data, &[outer, sizes[axis], inner]), indices, weights];
        let (kind, shape) = (Kind::Blend { skips_zeros: term.skips_zeros }, [outer, count, inner]);
        if order.is_sorted() {
            return Some(self.task(kind, inputs, &shape, &node.ty));
        }
        let turned = Vec::from_iter(order.iter().map(|&at| node.ty.shape[at]));
        let result = self.task(kind, inputs, &shape, &TensorType::new(DType::F32, turned));
        let mut back = Vec::from_iter(0..order.len());
        back.sort_by_key(|&at| order[at]);
        Some(result.viewed(|all| all.transposed(&back)))
    }
}
