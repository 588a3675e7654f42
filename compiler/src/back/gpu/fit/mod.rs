//! Reshapes a schedule so that the fast kernels can take its products, and have fewer steps.

mod checks;
mod edit;
mod join;
mod norms;
mod quantised;
mod unfold;

use std::collections::BTreeMap;

pub(super) use norms::MOMENTS;

use super::families::hopper::{self, Problem};
use super::families::{Unfolding, attention, is_depthwise};
use super::machine::Machine;
use crate::ir::{DType, TensorType};
use crate::schedule::records::StepInfo;
use crate::schedule::{Elementwise, Kind, Operand, Rewriter, Schedule, Task, View};
use crate::{Config, Options, Result};

/// The bytes at a multiple of which the copy engine and wide loads want each row to start.
const ALIGN: usize = 16;

/// What a task's kernel must know besides the task.
#[derive(Clone, Default)]
pub(super) struct Fitting {
    /// Makes a map with an input and no program the unfolding of an image.
    pub unfolding: Option<Unfolding>,
    /// Whether it is a convolution for Hopper's stem kernel.
    pub stem: bool,
    /// The code of zero in a quantised input that is summed as floats.
    pub zero: i32,
    /// Another product, whose sums are added to its own. The task has that one's input too.
    pub joined: Option<Task>,
    /// The norm that its epilogue computes.
    pub norm: Option<norms::FoldedNorm>,
    /// Where it leaves the sums for a norm of its result.
    pub measures: Option<View>,
    /// Whether it should start with its last rows.
    pub backwards: bool,
    /// The check of a gather's indices.
    pub check: Option<Kind>,
    /// Whether it writes a state, and so must do nothing once a check has failed.
    pub is_guarded: bool,
}

impl Fitting {
    /// Whether only Hopper's product can run the task.
    pub fn needs_hopper(&self) -> bool {
        self.joined.is_some() || self.norm.is_some() || self.measures.is_some()
    }

    /// Adds what the task alone does not say about its step.
    pub fn describe(&self, mut step: StepInfo) -> StepInfo {
        if let Some(other) = &self.joined {
            step.operation = format!("{other} plus {}", step.operation);
            step.macs += other.macs();
            step.bytes += (other.inputs[1].ty().elements() * other.dtype.size()) as u64;
        }
        if self.norm.is_some() {
            step.operation += ", with a folded norm";
        }
        if let Some(Kind::Check { range, .. }) = &self.check {
            step.operation = format!("check {range:?}, {}", step.operation);
        }
        step
    }
}

type Fitted = (Task, Fitting);

/// Returns the fitting of each of the new tasks.
pub(super) fn fit(
    schedule: &mut Schedule,
    options: &Options,
    machine: &Machine,
) -> Result<Vec<Fitting>> {
    let hopper = machine.has_warpgroups && allows_hopper(&options.config);
    let mut fittings = BTreeMap::new();
    schedule.rewrite(|mut task, rewriter| {
        let mut fitting = Fitting::default();
        match task.kind {
            Kind::Custom { .. } => super::custom::clear_results(&task, rewriter),
            Kind::Suppress => {
                let candidates: usize = task.inputs[1].shape().iter().product();
                rewriter.scratch(&mut task, candidates * DType::U64.size());
            }
            Kind::Attention { .. } if attention::suits_matrix_cores(&task, machine) => {
                (1..3).for_each(|input| repeat_heads(&mut task, input, rewriter));
                (0..3).for_each(|input| align_rows(&mut task, input, rewriter));
            }
            Kind::Conv { groups, .. } if is_depthwise(&task, groups) => {
                quantised::sum_as_floats(&mut task, &mut fitting, DType::F32);
                rewriter.widen_quantised(&mut task);
            }
            _ if hopper && allows_hopper(&task.config) && hopper::could_take(&task) => {
                if hopper::stem::suits(&task) {
                    quantised::sum_as_floats(&mut task, &mut fitting, DType::F16);
                    fitting.stem = task.zeros.is_none();
                }
                quantised::subtract_zero_later(&mut task);
                match unfold::unfolding(&task) {
                    _ if fitting.stem => {}
                    None => align_rows(&mut task, 0, rewriter),
                    Some(how) => {
                        let first = unfold::unfold(&mut task, how, rewriter);
                        let unfolds = Fitting { unfolding: Some(how), ..Fitting::default() };
                        fittings.insert(rewriter.position(), unfolds);
                        rewriter.push(first);
                    }
                }
            }
            _ => {}
        }
        if let (Kind::Conv { .. }, Some(Operand::View(weight))) = (&task.kind, task.inputs.get(1))
            && !weight.layout.is_dense()
        {
            let dtype = weight.dtype;
            rewriter.copy_input(&mut task, 1, dtype);
        }
        fittings.insert(rewriter.position(), fitting);
        rewriter.push(task);
        Ok(())
    })?;
    let fitted = |(at, task)| (task, fittings.remove(&at).unwrap_or_default());
    let mut tasks: Vec<Fitted> = schedule.tasks.drain(..).enumerate().map(fitted).collect();
    checks::fuse_checks(&mut tasks);
    if hopper && options.optimise {
        join::join_products(&mut tasks, schedule.buffers.len());
        norms::fold_norms(&mut tasks, schedule);
        alternate(&mut tasks);
    }
    let fittings;
    (schedule.tasks, fittings) = tasks.into_iter().unzip();
    Ok(fittings)
}

fn allows_hopper(config: &Config) -> bool {
    config.get("algorithm") != Some("portable")
}

/// Whether this is a product for Hopper's kernel, which can take on its neighbours' work.
fn is_hopper((task, fitting): &Fitted) -> bool {
    allows_hopper(&task.config) && Problem::of(task, fitting).is_some()
}

/// Has each product that outgrows the cache start where the step before it ended.
fn alternate(tasks: &mut [Fitted]) {
    const CACHED_BYTES: u64 = 24 << 20;
    let mut backwards = false;
    for (task, fitting) in tasks {
        let large = task.bytes() > CACHED_BYTES && Problem::of(task, fitting).is_some();
        backwards = large && !backwards;
        fitting.backwards = backwards;
    }
}

/// Whether this is `dtype` in a buffer, in rows that start at ascending multiples of 16 bytes.
pub(super) fn has_aligned_rows(operand: &Operand, dtype: DType) -> bool {
    let align = ALIGN / dtype.size();
    operand.as_view().is_some_and(|view| {
        let mut axes = view.layout.axes().rev();
        let aligned = |(size, stride)| size == 1 || (stride > 0 && stride % align as isize == 0);
        view.dtype == dtype
            && view.layout.offset % align == 0
            && axes.next().is_some_and(|(_, step)| step == 1)
            && axes.all(aligned)
    })
}

/// Copies keys or values that groups of heads share, so that each head has its own.
fn repeat_heads(task: &mut Task, input: usize, rewriter: &mut Rewriter<'_>) {
    let (source, heads) = (&task.inputs[input], task.inputs[0].shape()[2]);
    let &[batch, keys, shared, width] = source.shape() else { unreachable!("it has heads") };
    if shared < heads {
        let apart = source.reshaped(&[batch, keys, shared, 1, width]).expect("it only gains a 1");
        task.inputs[input] = apart.broadcast(&[batch, keys, shared, heads / shared, width]);
        let dtype = task.dtype;
        rewriter.copy_input(task, input, dtype);
        let joined = task.inputs[input].reshaped(&[batch, keys, heads, width]);
        task.inputs[input] = joined.expect("the copy is dense");
    }
}

/// Copies an input to aligned rows of the task's type, unless it has them.
fn align_rows(task: &mut Task, input: usize, rewriter: &mut Rewriter<'_>) {
    let (source, dtype) = (task.inputs[input].clone(), task.dtype);
    if has_aligned_rows(&source, dtype) {
        return;
    }
    let (&length, rows) = source.shape().split_last().expect("a factor has rows");
    let padded = [rows, &[length.next_multiple_of(ALIGN / dtype.size())]].concat();
    let buffer = rewriter.buffer(&TensorType::new(dtype, padded));
    let copy = buffer.with(buffer.layout.narrowed(rows.len(), 0..length));
    rewriter.push(Task::map(task.name.clone(), Elementwise::copy(source, dtype), copy.clone()));
    task.inputs[input] = copy.into();
}
