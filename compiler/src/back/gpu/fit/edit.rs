//! Changing a task's epilogue, and finding who reads and writes a buffer.

use crate::ir::{BinaryOp, DType, Tensor};
use crate::schedule::{BufferId, Elementwise, Expr, Instruction, Kind, Operand, Task};

/// The program that replaces a task's, as far as it has been written.
pub(super) struct Editor {
    program: Elementwise,
    shape: Vec<usize>,
}

impl Editor {
    pub fn push(&mut self, expr: Expr, dtype: DType) -> usize {
        self.program.then(expr, dtype)
    }

    /// The elements of `operand`, which is broadcast to the task's output.
    pub fn load(&mut self, operand: impl Into<Operand>) -> usize {
        let operand = operand.into().broadcast(&self.shape);
        let (expr, dtype) = (Expr::Load(self.program.operands.len()), operand.dtype());
        self.program.operands.push(operand);
        self.push(expr, dtype)
    }

    pub fn constant(&mut self, tensor: Tensor) -> usize {
        self.load(Operand::Constant(tensor))
    }

    /// `a * b + c`, in `f32`.
    pub fn multiply_add(&mut self, a: usize, b: usize, c: usize) -> usize {
        let product = self.push(Expr::Binary(BinaryOp::Mul, a, b), DType::F32);
        self.push(Expr::Binary(BinaryOp::Add, product, c), DType::F32)
    }
}

/// The task's epilogue, or one that passes its result on.
fn epilogue(task: &Task) -> Elementwise {
    let dtype = if task.zeros.is_some() { task.sum_type() } else { task.output.dtype };
    let instructions = vec![Instruction { expr: Expr::Computed, dtype }];
    task.program.clone().unwrap_or(Elementwise { operands: Vec::new(), instructions })
}

/// Rewrites an epilogue. `replace` is given each instruction with its old index, and answers with
/// the new instruction that stands for it, or `None` to keep it. What is then unused goes.
pub(super) fn edit(
    task: &mut Task,
    mut replace: impl FnMut(&mut Editor, usize, Instruction) -> Option<usize>,
) {
    let Elementwise { operands, instructions } = epilogue(task);
    let program = Elementwise { operands, instructions: Vec::new() };
    let mut editor = Editor { program, shape: task.output.layout.shape.clone() };
    let mut numbers: Vec<usize> = Vec::new();
    for (at, Instruction { expr, dtype }) in instructions.into_iter().enumerate() {
        let expr = expr.renumbered(|argument| numbers[argument]);
        let new = replace(&mut editor, at, Instruction { expr, dtype });
        numbers.push(new.unwrap_or_else(|| editor.push(expr, dtype)));
    }
    let used = editor.program.up_to(numbers[numbers.len() - 1]);
    task.program = Some(used).filter(|program| program.instructions.len() > 1);
}

fn arguments(expr: Expr) -> Vec<usize> {
    let mut arguments = Vec::new();
    expr.renumbered(|argument| {
        arguments.push(argument);
        argument
    });
    arguments
}

/// Removes an operand that `wanted` accepts and that is added to the task's own result before
/// anything else is done with either.
pub(super) fn take_term(task: &mut Task, wanted: impl Fn(&Operand) -> bool) -> Option<Operand> {
    let Elementwise { operands, instructions } = task.program.as_ref()?;
    let only_user = |of: usize| {
        let uses = |at: &usize| arguments(instructions[*at].expr).contains(&of);
        let mut users = (0..instructions.len()).filter(uses);
        users.next().filter(|_| users.next().is_none())
    };
    let computed = instructions.iter().position(|step| step.expr == Expr::Computed)?;
    let sum = only_user(computed)?;
    let Expr::Binary(BinaryOp::Add, a, b) = instructions[sum].expr else { return None };
    let other = if a == computed { b } else { a };
    let Expr::Load(operand) = instructions[other].expr else { return None };
    let term =
        Some(operands[operand].clone()).filter(wanted).filter(|_| only_user(other).is_some())?;
    edit(task, |_, at, step| match step.expr {
        Expr::Binary(_, first, second) if at == sum => {
            Some(if a == computed { first } else { second })
        }
        _ => None,
    });
    Some(term)
}

/// Removes the constant that is added to each column of the task's result, and gives it.
pub(super) fn take_bias(task: &mut Task) -> Option<Vec<f32>> {
    let columns = *task.output.layout.shape.last()?;
    let bias = take_term(task, Operand::is_bias)?.as_constant()?.unbroadcast();
    Some(
        bias.scalars()
            .map(|x| x.to_f64() as f32)
            .collect::<Vec<_>>()
            .repeat(columns / bias.elements()),
    )
}

/// For each buffer, the tasks that read it and those that write it, in order.
pub(super) struct Uses {
    readers: Vec<Vec<usize>>,
    writers: Vec<Vec<usize>>,
    jumps: Vec<usize>,
}

impl Uses {
    pub fn of<'a>(tasks: impl Iterator<Item = &'a Task>, buffers: usize) -> Self {
        let none = vec![Vec::new(); buffers];
        let mut uses = Self { readers: none.clone(), writers: none, jumps: Vec::new() };
        for (at, task) in tasks.enumerate() {
            let reads = task.operands().filter_map(Operand::as_view);
            reads.for_each(|view| uses.readers[view.buffer.0].push(at));
            task.writes().iter().for_each(|view| uses.writers[view.buffer.0].push(at));
            uses.jumps.extend(matches!(task.kind, Kind::Control(_)).then_some(at));
        }
        uses
    }

    /// A task that reads the buffer twice is here twice.
    pub fn readers(&self, buffer: BufferId) -> &[usize] {
        &self.readers[buffer.0]
    }

    /// The one task that writes a buffer, unless that is a port.
    pub fn writer(&self, buffer: BufferId) -> Option<usize> {
        match self.writers[buffer.0][..] {
            [only] if !buffer.holds_ports() => Some(only),
            _ => None,
        }
    }

    /// Whether `last` follows `first` with no jump between, and finds the buffer as that left it.
    pub fn lasts(&self, buffer: BufferId, first: usize, last: usize) -> bool {
        let mut events = self.jumps.iter().chain(&self.writers[buffer.0]);
        first < last && !events.any(|&at| first < at && at <= last)
    }
}
