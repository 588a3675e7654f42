//! The tasks that several primitives share, and those that take more than a line.

use super::{Lowering, splat};
use crate::graph::eval;
use crate::ir::{Combine, Op, PoolKind, ReduceOp, TensorType, WindowAxis};
use crate::schedule::{Elementwise, Expr, Instruction, Kind, Operand, Task};

impl Lowering {
    pub(super) fn quantised(
        &mut self,
        product: &Op,
        zeros: [i32; 2],
        operands: Vec<Operand>,
        ty: &TensorType,
    ) -> Operand {
        let sums = self.operation(product, operands, ty);
        self.schedule.tasks.last_mut().expect("a product is a task").zeros = Some(zeros);
        sums
    }

    /// Pushes a task whose output has `shape`, and returns that output as a `ty`.
    pub(super) fn task(
        &mut self,
        kind: Kind,
        inputs: Vec<Operand>,
        shape: &[usize],
        ty: &TensorType,
    ) -> Operand {
        let output = self.schedule.buffer(&TensorType::new(ty.dtype, shape));
        let result = output.reshaped_dense(&ty.shape);
        self.push(Task::new(self.name.clone(), kind, inputs[0].dtype(), inputs, output));
        result.into()
    }

    /// A map of one expression, whose arguments are numbered as the operands are.
    pub(super) fn elementwise(
        &mut self,
        expr: Expr,
        operands: Vec<Operand>,
        ty: &TensorType,
    ) -> Operand {
        let mut program = Elementwise::default();
        let arguments: Vec<usize> =
            operands.iter().map(|x| program.load(x.broadcast(&ty.shape))).collect();
        let expr = expr.renumbered(|argument| arguments[argument]);
        program.instructions.push(Instruction { expr, dtype: ty.dtype });
        let output = self.schedule.buffer(ty);
        self.push(Task::map(self.name.clone(), program, output.clone()));
        output.into()
    }

    pub(super) fn concat(&mut self, axis: usize, parts: Vec<Operand>, ty: &TensorType) -> Operand {
        let (output, mut start) = (self.schedule.buffer(ty), 0);
        for part in parts {
            let end = start + part.shape()[axis];
            self.copy(part, output.with(output.layout.narrowed(axis, start..end)));
            start = end;
        }
        output.into()
    }

    pub(super) fn reduce(
        &mut self,
        op: ReduceOp,
        axes: &[usize],
        x: Operand,
        ty: &TensorType,
    ) -> Operand {
        // Gather the reduced axes behind the last of them.
        let split = axes.last().map_or(0, |last| last + 1);
        let outer: Vec<usize> = (0..split).filter(|axis| !axes.contains(axis)).collect();
        let inner: Vec<usize> = (split..ty.rank()).collect();
        let size = |axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).product::<usize>();
        let shape = [size(&outer), size(axes), size(&inner)];
        let order = [&outer, axes, &inner].concat();
        let x = self.reshape(x.viewed(|layout| layout.transposed(&order)), &shape);
        self.task(Kind::Reduce(op), vec![x], &[shape[0], shape[2]], ty)
    }

    /// A task on the last-axis rows of its first operand.
    pub(super) fn rows(
        &mut self,
        kind: Kind,
        mut operands: Vec<Operand>,
        ty: &TensorType,
    ) -> Operand {
        let last = ty.rank() - 1;
        let rows = ty.shape[..last].iter().product();
        operands[0] = self.reshape(operands[0].clone(), &[rows, operands[0].shape()[last]]);
        self.task(kind, operands, &[rows, ty.shape[last]], ty)
    }

    pub(super) fn gather(
        &mut self,
        axis: usize,
        data: &Operand,
        indices: &Operand,
        ty: &TensorType,
    ) -> Operand {
        let shape = data.shape();
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        let count = indices.shape().iter().product();
        let data = self.reshape(data.clone(), &[outer, shape[axis], inner]);
        let indices = self.reshape(indices.clone(), &[count]);
        self.task(Kind::Gather, vec![data, indices], &[outer, count, inner], ty)
    }

    pub(super) fn matmul(&mut self, a: &Operand, b: &Operand, ty: &TensorType) -> Operand {
        let (batch, &[m, n]) = ty.shape.split_last_chunk().expect("a product is a matrix");
        let k = a.shape()[batch.len() + 1];
        let (a, b) =
            (a.broadcast(&[batch, &[m, k]].concat()), b.broadcast(&[batch, &[k, n]].concat()));
        if b.distinct_shape()[..batch.len()].iter().all(|&size| size == 1) {
            let rows = ty.elements() / n;
            let first =
                (0..batch.len()).fold(b, |b, axis| b.viewed(|all| all.narrowed(axis, 0..1)));
            let inputs = vec![self.reshape(a, &[rows, k]), self.reshape(first, &[k, n])];
            return self.task(Kind::MatMul, inputs, &[rows, n], ty);
        }
        let batch: Vec<usize> = batch.iter().copied().filter(|&size| size != 1).collect();
        let of = |matrix: [usize; 2]| [&batch[..], &matrix].concat();
        let inputs = vec![self.reshape(a, &of([m, k])), self.reshape(b, &of([k, n]))];
        self.task(Kind::MatMul, inputs, &of([m, n]), ty)
    }

    /// A convolution or a pool, with leading spatial dimensions of size 1 to make three.
    pub(super) fn windowed(
        &mut self,
        kind: Kind,
        operands: Vec<Operand>,
        ty: &TensorType,
    ) -> Operand {
        let padded =
            |shape: &[usize]| [&shape[..1], &vec![1; 5 - shape.len()], &shape[1..]].concat();
        let inputs = operands.iter().map(|x| self.reshape(x.clone(), &padded(x.shape()))).collect();
        self.task(kind, inputs, &padded(&ty.shape), ty)
    }
}

pub(super) fn in_three(window: &[WindowAxis]) -> [WindowAxis; 3] {
    let mut axes = [WindowAxis::new(1); 3];
    axes[3 - window.len()..].copy_from_slice(window);
    axes
}

/// The result of an operation that has no elements to work on, which no task may be given.
pub(super) fn of_nothing(op: &Op, operands: &[Operand], ty: &TensorType) -> Option<Operand> {
    let is_empty = |operand: &Operand| operand.shape().contains(&0);
    let merged = |op: Combine| splat(ty, eval::identity(op, ty.dtype));
    match op {
        _ if !operands.iter().any(is_empty) => None,
        Op::Reduce { op: ReduceOp::Mean, .. } => Some(splat(ty, f64::NAN)),
        Op::Reduce { op, .. } => Some(merged(op.combine())),
        Op::Pool { kind: PoolKind::Max, .. } => Some(merged(Combine::Max)),
        Op::Pool { .. } | Op::MatMul | Op::Conv { .. } => Some(merged(Combine::Add)),
        Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. } => Some(merged(Combine::Add)),
        Op::Suppress { .. } => Some(splat(ty, -1)),
        Op::Scatter(_) => Some(operands[0].clone()),
        _ => None,
    }
}
