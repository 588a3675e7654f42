//! Branches and loops, as ordinary tasks between jumps, and the tasks that are no kernels.

use std::sync::Arc;

use super::{Lowering, splat};
use crate::Result;
use crate::ir::{BinaryOp, Check, Custom, DType, Graph, Layout, Loop, TensorType};
use crate::schedule::{Control, Expr, Kind, Operand, Task, View};

impl Lowering {
    pub(super) fn branch(
        &mut self,
        branches: &[Graph; 2],
        operands: Vec<Operand>,
    ) -> Result<Vec<Operand>> {
        let [then, otherwise] = branches;
        let (name, second, end) = (self.name.clone(), self.label(), self.label());
        let types = then.outputs().iter().map(|output| then.ty(output.value));
        let results: Vec<View> = types.map(|ty| self.schedule.buffer(ty)).collect();

        self.control(Control::JumpUnless(second), Some(&operands[0]));
        let outputs = self.sub_graph(then, operands[1..].to_vec(), &name)?;
        self.assign(outputs, &results);
        self.control(Control::Jump(end), None);
        self.control(Control::Label(second), None);
        let outputs = self.sub_graph(otherwise, operands[1..].to_vec(), &name)?;
        self.assign(outputs, &results);
        self.control(Control::Label(end), None);
        Ok(results.into_iter().map(Operand::from).collect())
    }

    pub(super) fn repeat(
        &mut self,
        repeat: &Loop,
        mut operands: Vec<Operand>,
    ) -> Result<Vec<Operand>> {
        if let Some(results) = self.recurrence(repeat, &operands) {
            return Ok(results);
        }
        let Loop { body, carried, capacity } = repeat;
        let (name, top, end) = (self.name.clone(), self.label(), self.label());
        let count = TensorType::new(DType::I64, []);
        let trips = std::mem::replace(&mut operands[0], splat(&count, 0));
        let captures = operands.split_off(2 + carried);
        // The iteration, the condition and the carried values.
        let variables: Vec<View> = operands.into_iter().map(|first| self.copied(first)).collect();
        let iteration = Operand::from(variables[0].clone());
        let stacks: Vec<View> = (body.outputs()[1 + carried..].iter())
            .map(|row| {
                let mut stack = body.ty(row.value).clone();
                stack.shape.insert(0, *capacity);
                self.copied(splat(&stack, 0))
            })
            .collect();

        self.control(Control::Label(top), None);
        let more = self.scalar(BinaryOp::Lt, &iteration, &trips);
        let more = self.scalar(BinaryOp::And, &more, &variables[1].clone().into());
        self.control(Control::JumpUnless(end), Some(&more));
        let known_trips = trips.as_constant().and_then(|trips| trips.as_splat());
        if known_trips.is_none_or(|trips| trips.to_i64() > *capacity as i64) {
            let full = self.scalar(BinaryOp::Le, &splat(&count, *capacity), &iteration);
            let failure =
                format!("the loop `{name}` needs more than its capacity of {capacity} iterations");
            self.schedule.failures.push(failure);
            self.control(Control::FailIf(self.schedule.failures.len() - 1), Some(&full));
        }
        let parameters = variables.iter().cloned().map(Operand::from).chain(captures).collect();
        let mut next = self.sub_graph(body, parameters, &name)?;
        for (row, stack) in next.split_off(1 + carried).into_iter().zip(&stacks) {
            self.store_row(row, stack, &variables[0]);
        }
        next.insert(0, self.scalar(BinaryOp::Add, &iteration, &splat(&count, 1)));
        self.assign(next, &variables);
        self.control(Control::Jump(top), None);
        self.control(Control::Label(end), None);

        let results = variables[2..].iter().chain(&stacks).cloned().map(Operand::from);
        Ok(results.chain([iteration]).collect())
    }

    pub(super) fn check(&mut self, Check { range, message }: &Check, x: &Operand) {
        let distinct = x.viewed(Layout::unbroadcast);
        let row = self.reshape(distinct.clone(), &[distinct.ty().elements()]);
        let place = if self.name.is_empty() { String::new() } else { format!("{}: ", self.name) };
        let kind = Kind::Check { range: range.clone(), failure: self.schedule.failures.len() };
        self.schedule.failures.push(place + message);
        self.push(Task::without_output(self.name.clone(), kind, vec![row]));
    }

    pub(super) fn custom(&mut self, op: &Arc<Custom>, operands: Vec<Operand>) -> Vec<Operand> {
        // An aliased operand is copied, and fusion removes the copy unless others read the operand.
        let dense = |(at, operand): (usize, Operand)| match operand {
            Operand::View(view) if view.layout.is_dense() && op.alias != Some(at) => view,
            other => self.copied(other),
        };
        let inputs: Vec<View> = operands.into_iter().enumerate().map(dense).collect();
        let aliased = op.alias.map(|at| inputs[at].clone());
        let new = op.results.iter().skip(aliased.iter().count()).map(|ty| self.schedule.buffer(ty));
        let results: Vec<View> = aliased.clone().into_iter().chain(new).collect();
        let inputs = inputs.into_iter().map(Operand::from).collect();
        let kind = Kind::Custom { op: op.clone(), results: results.clone() };
        self.push(Task::without_output(self.name.clone(), kind, inputs));
        results.into_iter().map(Operand::from).collect()
    }

    /// The outputs of a branch or a body, after which tasks belong to `owner` again.
    fn sub_graph(
        &mut self,
        graph: &Graph,
        inputs: Vec<Operand>,
        owner: &Arc<str>,
    ) -> Result<Vec<Operand>> {
        let mut outputs = self.graph(graph, inputs)?;
        outputs.truncate(graph.outputs().len());
        (self.name, self.config) = (owner.clone(), crate::Config::default());
        Ok(outputs)
    }

    fn store_row(&mut self, row: Operand, stack: &View, iteration: &View) {
        if stack.layout.elements() == 0 {
            return;
        }
        let width = row.ty().elements();
        let inputs = vec![iteration.reshaped_dense(&[1]).into(), self.reshape(row, &[1, width])];
        let output = stack.reshaped_dense(&[stack.layout.shape[0], width]);
        self.push(Task::new(self.name.clone(), Kind::Scatter(None), stack.dtype, inputs, output));
    }

    fn scalar(&mut self, op: BinaryOp, a: &Operand, b: &Operand) -> Operand {
        let ty = TensorType::new(if op.is_comparison() { DType::Bool } else { a.dtype() }, []);
        self.elementwise(Expr::Binary(op, 0, 1), vec![a.clone(), b.clone()], &ty)
    }

    fn label(&mut self) -> usize {
        self.labels += 1;
        self.labels - 1
    }

    fn control(&mut self, control: Control, flag: Option<&Operand>) {
        let in_buffer = |flag: &Operand| match flag {
            Operand::View(_) => flag.clone(),
            Operand::Constant(_) => self.copied(flag.clone()).into(),
        };
        let inputs = flag.into_iter().map(in_buffer).collect();
        self.push(Task::without_output(self.name.clone(), Kind::Control(control), inputs));
    }
}
