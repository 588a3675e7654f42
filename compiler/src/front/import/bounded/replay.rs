//! Copies the primitives of one operator, which was lowered for the room that its operands have,
//! and keeps the padding out of each.

use super::{Bounded, Padder, Size};
use crate::Result;
use crate::error::Error;
use crate::import::formula::{formula, widened};
use crate::ir::{
    BinaryOp, DType, Graph, Node, NormKind, Op, PoolKind, ReduceOp, Scalar, Tensor, Value, Window,
    mask_and_spans,
};

/// The room and the size of each axis that a reshape has joined into one, outermost first.
type Axis = Vec<(usize, Size)>;

#[derive(Clone)]
struct Traced {
    value: Value,
    axes: Vec<Axis>,
}

fn varies(axis: &Axis) -> bool {
    axis.iter().any(|(_, size)| size.varies())
}

fn fixed(size: usize) -> Axis {
    vec![(size, size.into())]
}

fn refusal() -> Error {
    Error::new("it cannot work along an axis whose size is only known at run time")
}

impl Padder<'_> {
    /// The outputs of `lowered`, which takes the operands as its inputs.
    pub fn replay(&mut self, lowered: &Graph, operands: &[Bounded]) -> Result<Vec<Bounded>> {
        let mut operands = operands.iter();
        let mut all: Vec<Traced> = Vec::new();
        for value in lowered.values() {
            let node = lowered.node(value);
            let inputs = Vec::from_iter(node.inputs.iter().map(|x| all[x.index()].clone()));
            all.push(match &node.op {
                Op::Parameter => {
                    let x = operands.next().ok_or_else(refusal)?;
                    let axes = self.g.shape(x.value).iter().zip(&x.shape);
                    let axes = axes.map(|(&room, size)| vec![(room, size.clone())]).collect();
                    Traced { value: x.value, axes }
                }
                op => self.primitive(op, inputs, &node.ty.shape)?,
            });
        }
        let output = |traced: &Traced| {
            let sizes = |axis: &Axis| Size::product(axis.iter().map(|(_, size)| size));
            let split = self.split(traced)?;
            match split.shape.len() == traced.axes.len() {
                true => self.fit(split.value, split.shape),
                false => self.reshape(&split, traced.axes.iter().map(sizes).collect()),
            }
        };
        lowered.outputs().iter().map(|it| &all[it.value.index()]).map(output).collect()
    }

    /// The tensor with each of its joined axes apart.
    fn split(&mut self, x: &Traced) -> Result<Bounded> {
        let (rooms, shape): (Vec<_>, _) = x.axes.iter().flatten().cloned().unzip();
        Ok(Bounded { value: self.g.reshape(x.value, &rooms)?, shape })
    }

    fn fill(&mut self, x: &Traced, axes: &[usize], number: impl Into<Scalar>) -> Result<Value> {
        let (split, shape) = (self.split(x)?, self.g.shape(x.value).to_vec());
        let owners = x.axes.iter().enumerate().flat_map(|(at, axis)| axis.iter().map(move |_| at));
        let parts = owners.enumerate().filter(|(_, owner)| axes.contains(owner));
        let filled = self.filled(&split, parts.map(|(part, _)| part), number)?;
        self.g.reshape(filled, &shape)
    }

    /// The axis that some make together. One that is fixed was made to suit the others' room.
    fn merged<'a>(&mut self, all: impl Iterator<Item = &'a Axis>, room: usize) -> Result<Axis> {
        let mut all = all.filter(|axis| varies(axis));
        let mut merged = all.next().cloned().unwrap_or_else(|| fixed(room));
        for other in all {
            if !other.iter().map(|it| it.0).eq(merged.iter().map(|it| it.0)) {
                return Err(refusal());
            }
            for ((_, size), (_, own)) in merged.iter_mut().zip(other).filter(|(a, b)| a.1 != b.1) {
                self.same(size, own)?;
            }
        }
        Ok(merged)
    }

    fn primitive(&mut self, op: &Op, inputs: Vec<Traced>, shape: &[usize]) -> Result<Traced> {
        let mut values = Vec::from_iter(inputs.iter().map(|x| x.value));
        let mut axes = Vec::from_iter(shape.iter().copied().map(fixed));
        let Some(x) = inputs.first().filter(|_| inputs.iter().flat_map(|x| &x.axes).any(varies))
        else {
            return Ok(Traced { value: self.g.push_merging_views(op, &values)?, axes });
        };
        let (dtype, last) = (self.g.dtype(x.value), x.axes.len().saturating_sub(1));
        let keep = |axes: &mut [Axis], which: &mut dyn Iterator<Item = usize>| {
            which.filter(|&at| varies(&x.axes[at])).for_each(|at| axes[at] = x.axes[at].clone());
        };
        match op {
            &Op::Concat(axis) if inputs.iter().any(|x| varies(&x.axes[axis])) => {
                return Err(refusal());
            }
            _ if op.is_elementwise() || matches!(op, Op::Concat(_) | Op::Bitcast(_)) => {
                for (at, axis) in axes.iter_mut().enumerate() {
                    *axis = self.merged(inputs.iter().map(|x| &x.axes[at]), shape[at])?;
                }
            }
            Op::Check(check) => {
                let passing =
                    0.clamp(*check.range.start(), *check.range.end().max(check.range.start()));
                values[0] = self.fill(x, &Vec::from_iter(0..=last), passing)?;
                axes.clone_from(&x.axes);
            }
            Op::Reshape(_) => axes = regrouped(&x.axes, shape).ok_or_else(refusal)?,
            Op::Transpose(order) => axes = order.iter().map(|&at| x.axes[at].clone()).collect(),
            Op::Slice { steps, .. } => {
                let is_cut = |at: usize| steps[at] != 1 || shape[at] != self.g.shape(x.value)[at];
                if (0..=last).any(|at| varies(&x.axes[at]) && is_cut(at)) {
                    return Err(refusal());
                }
                keep(&mut axes, &mut (0..=last));
            }
            Op::Broadcast(_) | Op::Scan(_) => keep(&mut axes, &mut (0..=last)),
            Op::Reduce { op, axes: along } => {
                keep(&mut axes, &mut (0..=last).filter(|at| !along.contains(at)));
                return Ok(Traced { value: self.reduce(*op, x, along)?, axes });
            }
            Op::Softmax { .. } => {
                values[0] = self.fill(x, &[last], f64::NEG_INFINITY)?;
                axes.clone_from(&x.axes);
            }
            &Op::Norm { kind, epsilon } if varies(&x.axes[last]) => {
                let value = self.normalise(kind, epsilon, x, [values[1], values[2]])?;
                return Ok(Traced { value, axes: x.axes.clone() });
            }
            Op::Norm { .. } | Op::Sort { .. } | Op::Forest(_) if !varies(&x.axes[last]) => {
                keep(&mut axes, &mut (0..last));
            }
            &Op::Gather { axis } if !varies(&x.axes[axis]) => {
                axes = [&x.axes[..axis], &inputs[1].axes, &x.axes[axis + 1..]].concat();
            }
            Op::MatMul | Op::QuantisedMatMul { .. } => {
                let (zeros, y) = (zeros_of(op), &inputs[1]);
                for at in 0..last - 1 {
                    axes[at] = self.merged([&x.axes[at], &y.axes[at]].into_iter(), shape[at])?;
                }
                (axes[last - 1], axes[last]) = (x.axes[last - 1].clone(), y.axes[last].clone());
                let count = |axis: &Axis| Size::product(axis.iter().map(|(_, size)| size));
                let depth = self.same(&count(&x.axes[last]), &count(&y.axes[last - 1]))?;
                self.merged([&x.axes[last], &y.axes[last - 1]].into_iter(), 0)?;
                // A softmax leaves zeros in its padding, unless there is nothing else.
                if !self.is_softmax(x.value) || self.sizes.span(&depth).least < 1 {
                    values[0] = self.fill(x, &[last], zeros[0])?;
                }
                values[1] = self.fill(y, &[last - 1], zeros[1])?;
            }
            Op::Conv { window, .. } | Op::QuantisedConv { window, .. }
                if !inputs[1].axes.iter().any(varies) =>
            {
                values[0] = self.slide(x, window, zeros_of(op)[0].into(), &mut axes, shape)?;
            }
            Op::Pool { kind, window } => {
                let fill = if *kind == PoolKind::Max { extreme(dtype, false) } else { 0.into() };
                values[0] = self.slide(x, window, fill, &mut axes, shape)?;
            }
            Op::Attention(_) => {
                axes[0] = self.merged(inputs[..3].iter().map(|x| &x.axes[0]), shape[0])?;
                axes[1].clone_from(&x.axes[1]);
                values = self.attend(&inputs)?;
            }
            _ => return Err(refusal()),
        }
        Ok(Traced { value: self.g.push_merging_views(op, &values)?, axes })
    }

    /// The operands of an attention that sees only the real keys.
    fn attend(&mut self, inputs: &[Traced]) -> Result<Vec<Value>> {
        let mut values = Vec::from_iter(inputs.iter().map(|x| x.value));
        let [mask, spans] = mask_and_spans(inputs, |x| self.g.dtype(x.value));
        let keys = [&inputs[1].axes[1], &inputs[2].axes[1]].into_iter();
        let keys = keys.chain(mask.map(|mask| &mask.axes[3]));
        let keys = self.merged(keys, self.g.shape(inputs[1].value)[1])?;
        let [(_, count)] = &keys[..] else { return Err(refusal()) };
        if inputs[..3].iter().any(|x| x.axes[2..].iter().any(varies)) {
            return Err(refusal());
        }
        if count.varies() {
            let all = Tensor::new(&[1, 1, 2], &[0, i32::MAX]);
            let given = spans.and_then(|_| values.pop()).unwrap_or_else(|| self.g.constant(all));
            let count = self.value(count)?;
            let count = self.g.cast(count, DType::I32)?;
            values.push(self.g.minimum(given, count)?);
        }
        Ok(values)
    }

    /// Whether `x` is a softmax over a padded axis, perhaps regrouped or with some shares zeroed.
    fn is_softmax(&self, x: Value) -> bool {
        let (g, node) = (&*self.g, self.g.node(x));
        match (&node.op, &node.inputs[..]) {
            (Op::Reshape(shape), &[x]) => g.shape(x).last() == shape.last() && self.is_softmax(x),
            (Op::Select, &[_, zero, x] | &[_, x, zero]) if g.as_number(zero) == Some(0.0) => {
                self.is_softmax(x)
            }
            (Op::Softmax { log: false }, &[scores]) => {
                matches!(g.node(scores), Node { op: Op::Select, inputs, .. }
                    if g.as_number(inputs[2]) == Some(f64::NEG_INFINITY))
            }
            _ => false,
        }
    }

    fn reduce(&mut self, op: ReduceOp, x: &Traced, axes: &[usize]) -> Result<Value> {
        let dtype = self.g.dtype(x.value);
        let neutral = match op {
            ReduceOp::Sum | ReduceOp::Mean => 0.into(),
            ReduceOp::Product => 1.into(),
            ReduceOp::Max | ReduceOp::ArgMax => extreme(dtype, false),
            ReduceOp::Min | ReduceOp::ArgMin => extreme(dtype, true),
        };
        let (filled, axes) = (self.fill(x, axes, neutral)?, axes.to_vec());
        let count = Size::product(axes.iter().flat_map(|&at| &x.axes[at]).map(|(_, size)| size));
        if op != ReduceOp::Mean || !count.varies() {
            return self.g.push(Op::Reduce { op, axes }, &[filled]);
        }
        let (terms, count) = (widened(self.g, filled)?, self.value(&count)?);
        let sum = self.g.push(Op::Reduce { op: ReduceOp::Sum, axes }, &[terms])?;
        let count = self.g.cast(count, self.g.dtype(sum))?;
        let mean = self.g.binary(BinaryOp::Div, sum, count)?;
        self.g.cast(mean, dtype)
    }

    fn normalise(
        &mut self,
        kind: NormKind,
        epsilon: f32,
        x: &Traced,
        [scale, bias]: [Value; 2],
    ) -> Result<Value> {
        let (last, mut centred) = (x.axes.len() - 1, widened(self.g, x.value)?);
        let mean = |it: &mut Self, value| {
            it.reduce(ReduceOp::Mean, &Traced { value, axes: x.axes.clone() }, &[last])
        };
        if kind == NormKind::Layer {
            let centre = mean(self, centred)?;
            centred = self.g.sub(centred, centre)?;
        }
        let squares = self.g.mul(centred, centred)?;
        let operands = [centred, mean(self, squares)?, scale, bias];
        let y = formula(self.g, operands, |[x, variance, scale, bias]| {
            x / (variance + f64::from(epsilon)).sqrt() * scale + bias
        })?;
        self.g.cast(y, self.g.dtype(x.value))
    }

    /// The operand of a window, whose padding then acts as the window's own. Sets the result's axes.
    fn slide(
        &mut self,
        x: &Traced,
        window: &Window,
        fill: Scalar,
        axes: &mut [Axis],
        shape: &[usize],
    ) -> Result<Value> {
        if varies(&x.axes[window.len() + 1]) {
            return Err(refusal());
        }
        axes[0].clone_from(&x.axes[0]);
        let mut reached = Vec::new();
        for (at, axis) in (1..).zip(window).filter(|&(at, _)| varies(&x.axes[at])) {
            let [(_, size)] = &x.axes[at][..] else { return Err(refusal()) };
            let (padded, reach) = (size + &(axis.before + axis.after).into(), axis.reach().into());
            // An empty axis may pass: it is the result of a search that found nothing.
            if axis.size > 1 && axis.before + axis.after + 1 < axis.reach() {
                self.require_at_most(&reach, &padded, "the input is shorter than the kernel")?;
            }
            let count = self.sizes.steps(&(&(&padded - &reach) + &1.into()), axis.stride as i128);
            if shape[at] < 2 && count.varies() {
                self.same(&count, &shape[at].into())?;
            } else {
                axes[at] = vec![(shape[at], count)];
            }
            // Even with no pad, a fast convolution mixes each tile's inputs.
            reached.extend((axis.size > 1 || axis.after > 0).then_some(at));
        }
        self.fill(x, &reached, fill)
    }
}

/// What each factor holds where its value is zero.
fn zeros_of(op: &Op) -> [i32; 2] {
    match op {
        Op::QuantisedMatMul { zeros } | Op::QuantisedConv { zeros, .. } => *zeros,
        _ => [0; 2],
    }
}

/// The greatest or the least value of a type.
fn extreme(dtype: DType, is_greatest: bool) -> Scalar {
    if is_greatest { Scalar::highest(dtype) } else { Scalar::lowest(dtype) }
}

/// The same parts, grouped into axes of these rooms. One that varies cannot be split.
fn regrouped(axes: &[Axis], shape: &[usize]) -> Option<Vec<Axis>> {
    let mut parts: Axis = Vec::new();
    for (room, size) in axes.iter().flatten().rev().cloned() {
        match parts.last_mut() {
            Some(last) if !last.1.varies() && !size.varies() => {
                *last = fixed(last.0 * room).remove(0)
            }
            _ if room == 1 => {}
            _ => parts.push((room, size)),
        }
    }
    let axis = |&room: &usize| {
        let (mut left, mut axis) = (room, Axis::new());
        while left > 1 {
            let (own, size) = parts.pop()?;
            if left.is_multiple_of(own) {
                axis.push((own, size));
                left /= own;
            } else if own.is_multiple_of(left) && !size.varies() {
                parts.extend(fixed(own / left));
                axis.extend(fixed(std::mem::replace(&mut left, 1)));
            } else {
                return None;
            }
        }
        Some(if varies(&axis) { axis } else { fixed(room) })
    };
    shape.iter().map(axis).collect()
}
