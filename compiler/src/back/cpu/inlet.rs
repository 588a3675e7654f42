//! Moves a leaky ReLU and a mask of positions into the convolution along a line that reads them.
//!
//! That saves passes over memory, and the kernel skips its products past the end of a sequence.

use std::collections::BTreeSet;

use super::epilogue::pruned;
use super::fit::Selector;
use super::{activation, conv};
use crate::ir::DType;
use crate::schedule::{Elementwise, Expr, Kind, Operand, Schedule, Task, View};

/// What is done to each input as it is read.
#[derive(Clone, Default)]
pub(super) struct Inlet {
    /// In the input's shape, and the same for all channels.
    pub mask: Option<View>,
    pub slope: Option<f32>,
}

impl Inlet {
    pub fn is_empty(&self) -> bool {
        self.mask.is_none() && self.slope.is_none()
    }
}

/// Takes the inlets out of the tasks that they were part of. Returns one for each task that is left.
pub(super) fn absorb(selector: &mut Selector<'_>, schedule: &mut Schedule) -> Vec<Inlet> {
    let mut readers = vec![0; schedule.buffers.len()];
    let mut writers = vec![BTreeSet::new(); schedule.buffers.len()];
    let (tasks, mut straight) = (&mut schedule.tasks, 0);
    for (at, task) in tasks.iter().enumerate() {
        task.operands().filter_map(Operand::as_view).for_each(|view| readers[view.buffer.0] += 1);
        task.writes().iter().for_each(|view| _ = writers[view.buffer.0].insert(at));
    }
    // A task that nothing reads any more has none.
    let mut inlets = vec![Some(Inlet::default()); tasks.len()];
    for at in 0..tasks.len() {
        straight = if matches!(tasks[at].kind, Kind::Control(_)) { at } else { straight };
        let (takes_inlet, mut inlet) = (conv::takes_inlet(selector, &tasks[at]), Inlet::default());
        while takes_inlet
            && let Some(x) = tasks[at].inputs[0].as_view().cloned()
            && let &[writer] = &Vec::from_iter(writers[x.buffer.0].iter().copied())[..]
            && (straight..at).contains(&writer)
            && let Some((more, rest)) = peel(&tasks[writer], &x, &inlet)
        {
            let lasts = |view: &View| writers[view.buffer.0].range(writer..=at).next().is_none();
            let is_alone = readers[x.buffer.0] == 1 && !x.buffer.holds_ports();
            let source = match (&rest.instructions[..], &rest.operands[..]) {
                ([_], [Operand::View(source)]) if tasks[writer].kind == Kind::Map => {
                    Some(source.clone())
                }
                _ => None,
            };
            let source =
                source.filter(|it| it.dtype == x.dtype && it.layout.is_dense() && lasts(it));
            if !more.mask.iter().all(lasts) || source.is_none() && !is_alone {
                break;
            }
            more.mask.iter().for_each(|mask| readers[mask.buffer.0] += 1);
            inlet = Inlet { mask: inlet.mask.or(more.mask), slope: inlet.slope.or(more.slope) };
            let Some(source) = source else {
                let task = &mut tasks[writer];
                let rest =
                    rest.reshaped(&task.output.layout.shape).expect("it came from that shape");
                task.program =
                    Some(rest).filter(|it| task.kind == Kind::Map || it.instructions.len() > 1);
                break;
            };
            readers[x.buffer.0] -= 1;
            readers[source.buffer.0] += usize::from(!is_alone);
            inlets[writer].take_if(|_| is_alone);
            tasks[at].inputs[0] = source.into();
        }
        inlets[at] = Some(inlet);
    }
    let mut stays = inlets.iter().map(Option::is_some);
    tasks.retain(|_| stays.next() == Some(true));
    inlets.into_iter().flatten().collect()
}

/// If the program that fills `x` ends in what an inlet can do and `known` does not: that, and the
/// rest of the program.
fn peel(task: &Task, x: &View, known: &Inlet) -> Option<(Inlet, Elementwise)> {
    let View { dtype, layout, .. } = &task.output;
    let fills = *dtype == x.dtype && layout.is_dense() && layout.span() == x.layout.span();
    let is_plain = task.zeros.is_none() && (task.kind == Kind::Map || task.dtype == DType::F32);
    let mut program =
        task.program.as_ref().filter(|_| fills && is_plain)?.reshaped(&x.layout.shape)?;
    let (mut inlet, length) = (Inlet::default(), program.instructions.len());
    let expr = |at: usize| program.instructions[at].expr;
    if let (Expr::Select(flag, kept, other), None) = (expr(length - 1), &known.mask)
        && let (Expr::Load(flags), Expr::Literal(other)) = (expr(flag), expr(other))
        && let Operand::View(mask) = &program.operands[flags]
        && other.to_f64() == 0.0
        && mask.layout.strides[4] == 0
    {
        inlet.mask = Some(mask.clone());
        program.instructions.truncate(kept + 1);
    }
    let leak = |at: usize| {
        let (found, end) = activation::find(&program, at)?;
        Some((at, found.leak()?)).filter(|_| end + 1 == program.instructions.len())
    };
    if let (Some((at, slope)), None) = ((0..program.instructions.len()).find_map(leak), known.slope)
    {
        inlet.slope = Some(slope);
        program.instructions.truncate(at + 1);
    }
    let rest = pruned(&program);
    // An epilogue must still read its own task.
    let is_whole =
        task.kind == Kind::Map || rest.instructions.iter().any(|it| it.expr == Expr::Computed);
    (program.instructions.len() < length && rest.dtype() == DType::F32 && is_whole)
        .then_some((inlet, rest))
}
