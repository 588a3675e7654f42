//! Makes one gather of any moves that only put the rows of a tensor in another order: rolls, window
//! partitions, patch merging and pixel shuffles.
//!
//! A GPU's kernels can write their rows in any order, so the step before such a gather does its
//! work. Each gather moves across a product to where that leaves the fewest steps.

use super::layout::before_reshape;
use super::{Rebuild, rebuild};
use crate::Result;
use crate::ir::{Graph, Layout, Op, Tensor, Value};

/// Unless kernels can write in `any_order`, only moves that take several copies become a gather.
pub(crate) fn gather_shuffles(graph: &Graph, any_order: bool) -> Result<Graph> {
    let moves = Moves::of(graph);
    let graph = rebuild(graph, |pass, value| match moves.shuffle(graph, value, any_order) {
        Some((width, rows)) => {
            let x = pass.get(moves.0[value.index()].source);
            let y = pass.new.reshape(x, &[rows.len(), width])?;
            let y = if rows.is_sorted() { y } else { gather(&mut pass.new, y, &rows)? };
            pass.new.reshape(y, graph.shape(value)).map(Some)
        }
        None => pass.with_bodies(value, |body| gather_shuffles(body, any_order)),
    })?;
    rebuild(&graph, |pass, value| cross_product(pass, value, any_order))
}

fn gather(graph: &mut Graph, x: Value, rows: &[i32]) -> Result<Value> {
    let rows = graph.constant(Tensor::new(&[rows.len()], rows));
    graph.push(Op::Gather { axis: 0 }, &[x, rows])
}

/// For each value, how it follows from the last one that was computed.
struct Moves(Vec<Move>);

struct Move {
    source: Value,
    step: Step,
    /// The elements that have stayed together all the way.
    width: usize,
    /// The nodes since the source, and those of them that copy.
    depth: usize,
    copies: usize,
    /// How it would lie, and whether that is in a copy of its own.
    layout: Layout,
    is_copy: bool,
    /// Whether the source is what a kernel other than a map writes.
    has_kernel: bool,
}

/// Where a node finds an element in its operands.
enum Step {
    Same,
    Strided(Layout),
    /// The elements of a stretch along the axis, up to the end of each part.
    Parts(Vec<usize>),
}

impl Moves {
    fn of(graph: &Graph) -> Self {
        let mut moves = Self(Vec::new());
        for value in graph.values() {
            let node = graph.node(value);
            let finishes = |&x: &Value| {
                let before = &moves.0[x.index()];
                before.has_kernel && before.copies == 0 && graph.shape(x) == node.ty.shape
            };
            let has_kernel = match node.op {
                Op::MatMul | Op::Conv { .. } | Op::Norm { .. } | Op::Attention(_) => true,
                _ => node.op.is_elementwise() && node.inputs.iter().any(finishes),
            };
            let own = moves.moved(graph, value).unwrap_or_else(|| Move {
                source: value,
                step: Step::Same,
                width: node.ty.elements(),
                depth: 0,
                copies: 0,
                layout: Layout::dense(&node.ty.shape),
                is_copy: false,
                has_kernel,
            });
            moves.0.push(own);
        }
        moves
    }

    fn moved(&self, graph: &Graph, value: Value) -> Option<Move> {
        const DEEPEST: usize = 32;
        let node = graph.node(value);
        let inputs = || node.inputs.iter().map(|x| &self.0[x.index()]);
        let (first, dense) = (inputs().next()?, Layout::dense(graph.shape(node.inputs[0])));
        let strided = |change: &dyn Fn(&Layout) -> Layout| {
            let [own] = Layout::coalesce([&change(&dense)]);
            let run = |(size, stride): (usize, isize)| if stride == 1 { size } else { 1 };
            let starts = own.strides.iter().rev().skip(1).map(|stride| stride.unsigned_abs());
            let width = starts.chain([own.offset]).fold(own.axes().last().map_or(1, run), gcd);
            (Step::Strided(own), width, Some(change(&first.layout)))
        };
        let (step, width, view) = match &node.op {
            Op::Reshape(shape) => (Step::Same, 0, first.layout.reshaped(shape)),
            Op::Transpose(order) => strided(&|layout| layout.transposed(order)),
            Op::Slice { starts, steps, shape } => strided(&|it| it.sliced(starts, steps, shape)),
            &Op::Concat(axis) => {
                let mut end = 0;
                let ends = Vec::from_iter(node.inputs.iter().map(|&part| {
                    end += graph.shape(part)[axis..].iter().product::<usize>();
                    end
                }));
                let width = ends.iter().copied().fold(0, gcd);
                (Step::Parts(ends), width, None)
            }
            _ => return None,
        };
        let (depth, is_copy) = (1 + inputs().map(|it| it.depth).max()?, view.is_none());
        (depth <= DEEPEST && inputs().all(|it| it.source == first.source)).then(|| Move {
            step,
            width: inputs().map(|it| it.width).fold(width, gcd),
            depth,
            copies: inputs().map(|it| it.copies).max().unwrap_or(0) + usize::from(is_copy),
            layout: view.unwrap_or_else(|| Layout::dense(&node.ty.shape)),
            is_copy,
            ..*first
        })
    }

    /// The length of a row, and the source's row for each of the value's, if a gather saves a step.
    fn shuffle(&self, graph: &Graph, value: Value, any_order: bool) -> Option<(usize, Vec<i32>)> {
        const SHORTEST_RUN: usize = 8;
        const SHORTEST_COPY: usize = 32;
        const MOST_ROWS: usize = 1 << 21;
        let (own, ty) = (&self.0[value.index()], graph.ty(value));
        let width = gcd(own.width, *ty.shape.last()?);
        let is_concat = matches!(own.step, Step::Parts(_));
        let fits = own.is_copy
            && (own.copies > 1 || any_order && (own.has_kernel || is_concat))
            && ty.elements() == graph.ty(own.source).elements()
            && width >= if any_order { SHORTEST_RUN } else { SHORTEST_COPY }
            && ty.elements() / width <= MOST_ROWS;
        let mut taken = vec![false; fits.then(|| ty.elements() / width)?];
        let source = |row: usize| {
            let row = self.origin(graph, value, row * width) / width;
            (!std::mem::replace(&mut taken[row], true)).then_some(row as i32)
        };
        Some((width, (0..ty.elements() / width).map(source).collect::<Option<_>>()?))
    }

    /// The position in its source of an element of `value`.
    fn origin(&self, graph: &Graph, mut value: Value, mut at: usize) -> usize {
        while self.0[value.index()].source != value {
            let mut part = 0;
            match &self.0[value.index()].step {
                Step::Same => {}
                Step::Strided(layout) => {
                    let mut rest = std::mem::replace(&mut at, layout.offset);
                    for (size, stride) in layout.axes().rev() {
                        at = at.wrapping_add_signed((rest % size) as isize * stride);
                        rest /= size;
                    }
                }
                Step::Parts(ends) => {
                    let (stretch, inside) = (at / ends[ends.len() - 1], at % ends[ends.len() - 1]);
                    part = ends.partition_point(|&end| end <= inside);
                    let start = part.checked_sub(1).map_or(0, |before| ends[before]);
                    at = stretch * (ends[part] - start) + inside - start;
                }
            }
            value = graph.node(value).inputs[part];
        }
        at
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Moves a gather from after a norm to after the product that follows, and from after a product to
/// after the attention before it. Norms then lie between products, which can take their work.
fn cross_product(pass: &mut Rebuild<'_>, value: Value, any_order: bool) -> Result<Option<Value>> {
    let old = pass.old;
    let follows = |x: Value, op: fn(&Op) -> bool| op(&old.node(old.layout(x).0).op);
    let y = if let Some((y, rows)) = as_gather(old, value)
        && let Some((x, layer)) = as_layer(pass, y).filter(|_| pass.uses(y) == 1)
        && follows(x, |op| matches!(op, Op::Attention(_)))
    {
        let (x, rows) = (as_rows(pass, x)?, pass.get(rows));
        let x = pass.new.push(Op::Gather { axis: 0 }, &[x, rows])?;
        replay(pass, x, &layer)?
    } else if any_order
        && let Some((x, layer)) = as_layer(pass, value)
        && let gathered = before_reshape(old, x)
        && let Some((source, rows)) = as_gather(old, gathered)
        && old.shape(source).last() == old.shape(x).last()
        && [x, gathered].iter().all(|&it| pass.uses(it) == 1)
        && follows(source, |op| matches!(op, Op::Norm { .. }))
    {
        let (x, rows) = (pass.get(source), pass.get(rows));
        let y = replay(pass, x, &layer)?;
        pass.new.push(Op::Gather { axis: 0 }, &[y, rows])?
    } else {
        return Ok(None);
    };
    pass.new.reshape(y, old.shape(value)).map(Some)
}

/// The matrix and the known rows of it that `value` takes, if they are as many as it has.
fn as_gather(graph: &Graph, value: Value) -> Option<(Value, Value)> {
    let node = graph.node(value);
    let (Op::Gather { axis: 0 }, &[x, rows]) = (&node.op, &node.inputs[..]) else { return None };
    let fits = graph.constant_of(rows).is_some() && graph.rank(x) == 2 && *graph.ty(x) == node.ty;
    fits.then_some((x, rows))
}

/// The left factor and the nodes of a product with weights that treats each row of `y` alike.
fn as_layer(pass: &Rebuild<'_>, mut y: Value) -> Option<(Value, Vec<Value>)> {
    const LONGEST: usize = 8;
    let (graph, mut layer) = (pass.old, Vec::new());
    for _ in 0..LONGEST {
        let node = graph.node(y);
        let (&x, others) = node.inputs.split_first()?;
        let is_shared = |own: usize| {
            let ones = |it: &Tensor| it.shape().iter().rev().skip(own).all(|&size| size == 1);
            others.iter().all(|&other| graph.constant_of(other).is_some_and(ones))
        };
        match &node.op {
            Op::MatMul if is_shared(2) => return Some((x, [&[y], &layer[..]].concat())),
            Op::Reshape(shape) if shape.last() == graph.shape(x).last() => {}
            op if op.is_elementwise() && is_shared(1) && graph.shape(x) == node.ty.shape => {
                layer.insert(0, y);
            }
            _ => return None,
        }
        y = Some(x).filter(|&x| pass.uses(x) == 1)?;
    }
    None
}

fn as_rows(pass: &mut Rebuild<'_>, old: Value) -> Result<Value> {
    let (x, ty) = (pass.get(old), pass.old.ty(old));
    let columns = ty.shape[ty.rank() - 1];
    pass.new.reshape(x, &[ty.elements() / columns, columns])
}

/// The nodes of a layer again, on the matrix `x`.
fn replay(pass: &mut Rebuild<'_>, mut x: Value, layer: &[Value]) -> Result<Value> {
    for &value in layer {
        let (node, mut operands) = (pass.old.node(value), vec![x]);
        for &constant in &node.inputs[1..] {
            operands.push(as_rows(pass, constant)?);
        }
        pass.new.set_name(node.name.clone());
        pass.new.set_config(node.config.clone());
        x = pass.new.push(node.op.clone(), &operands)?;
    }
    pass.new.set_config(crate::Config::default());
    Ok(x)
}
