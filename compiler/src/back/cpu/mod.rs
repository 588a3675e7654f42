//! The CPU back end.
//!
//! Each task is first fitted to a kernel, which may add copies before it, a map after it and scratch
//! space. Once the buffers are placed, its parameters are encoded and checked against them.

mod activation;
mod affine;
mod agreement;
mod attention;
mod blocking;
mod blocks;
mod chain;
mod conv;
mod cost;
mod decode;
mod encode;
mod epilogue;
mod fit;
mod forest;
mod frugal;
mod inlet;
mod machine;
mod map;
mod panels;
mod product;
mod quantised;
mod quotients;
mod recurrence;
mod rows;
mod sliding;
mod tied;
mod tiled;
mod turns;
mod verify;
mod windows;
mod winograd;
mod winograd_line;

pub(crate) use frugal::Estimator;
use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::words::Wide;
use hardwire_program::{ALIGN, Check, Step};
pub(crate) use quantised::{Stage, first_stage, tabulate};

use self::encode::Encoder;
use self::fit::{Fitted, Selector};
use crate::back::draft::{CustomCall, Draft, Labels, Selection};
use crate::ir::{DType, Layout};
use crate::schedule::lower;
use crate::schedule::memory::{self, Placement, Rules};
use crate::schedule::records::{Choice, StepInfo};
use crate::schedule::{Kind, Operand, Schedule, Task, View};
use crate::{Isa, Options, Result, Target};

const RULES: Rules = Rules { align: ALIGN, keep_inputs: false };

/// Chooses a kernel for each task, packs its constants and places its buffers.
pub(crate) fn select(
    mut schedule: Schedule,
    isa: Isa,
    options: &Options,
    draft: &mut Draft,
) -> Result<Selection> {
    let mut fitter = Fitter::new(&mut schedule, isa, options)?;
    let (placement, labels) = (memory::place(&schedule, RULES), Labels::of(&schedule));
    let step = |task| fitter.step(task, (&schedule, &placement, &labels), draft);
    let steps = schedule.tasks.iter().map(step).collect::<Result<_>>()?;
    Ok(Selection { steps, placement })
}

/// The kernels of a schedule's tasks, until its buffers are placed.
pub(crate) struct Fitter<'a> {
    selector: Selector<'a>,
    fitted: std::vec::IntoIter<Fitted>,
}

impl<'a> Fitter<'a> {
    pub fn new(schedule: &mut Schedule, isa: Isa, options: &'a Options) -> Result<Self> {
        let mut selector = Selector::new(isa, options);
        let fitted = fit_all(&mut selector, schedule)?.into_iter();
        Ok(Self { selector, fitted })
    }

    /// Those that the steps will call.
    pub fn kernels(&self, schedule: &Schedule) -> Result<Vec<&'static Kernel>> {
        let maps = schedule.tasks.iter().filter(|task| task.kind == Kind::Map);
        let maps = maps.map(|task| {
            map::fit(&self.selector, task).map(|it| it.kernel).map_err(|error| error.at(&task.name))
        });
        self.fitted.as_slice().iter().map(|it| Ok(it.kernel)).chain(maps).collect()
    }

    /// The step of each task, which it must be given in order.
    pub fn step(
        &mut self,
        task: &Task,
        (schedule, placement, labels): (&Schedule, &Placement, &Labels),
        draft: &mut Draft,
    ) -> Result<(Step, StepInfo)> {
        let plain = |name: &str| task.describe(name, Choice::none(name));
        Ok(match &task.kind {
            &Kind::Control(control) => (labels.step(control, task, placement), plain("control")),
            Kind::Custom { op, results } => {
                (draft.custom(CustomCall::new(task, op, results, placement)), plain("custom"))
            }
            Kind::Check { range, failure } => {
                let x = task.inputs[0].as_view().expect("it was copied to a buffer");
                let check = draft.assembler.one(Check {
                    start: placement.address(x),
                    dtype: x.dtype.into(),
                    count: x.layout.elements(),
                    range: [*range.start(), *range.end()].map(Wide::new),
                    failure: *failure,
                });
                (Step::Check { check }, plain("check"))
            }
            kind => {
                let Fitted { kernel, parts, info, encode } = match kind {
                    Kind::Map => {
                        map::fit(&self.selector, task).map_err(|error| error.at(&task.name))?
                    }
                    _ => self.fitted.next().expect("each other task was fitted, in order"),
                };
                let words = encode(
                    task,
                    Encoder::new(placement, &mut draft.weights, self.selector.options),
                );
                verify::verify(task, (kernel.form, &words), schedule, placement)?;
                let known = draft.kernels.iter().position(|&id| id == kernel.id);
                draft.kernels.extend(known.is_none().then_some(kernel.id));
                let (kernel, parameters) =
                    (known.unwrap_or(draft.kernels.len() - 1), draft.assembler.list(&words));
                (Step::Call { kernel, parts, parameters }, info)
            }
        })
    }
}

/// Fits each task but the maps to a kernel, in order.
fn fit_all(selector: &mut Selector<'_>, schedule: &mut Schedule) -> Result<Vec<Fitted>> {
    let mut fitted = Vec::new();
    let (mut chains, mut inlets) = (Vec::new(), Vec::new());
    if selector.options.optimise {
        lower::fuse_into(schedule, writes_rows);
        // A concatenation then lives from its first part on, which may take more memory.
        let is_small = matches!(selector.options.target, Target::Cpu(isa) if isa.is_small);
        if selector.options.max_ram.is_none() && !is_small {
            turns::separate(schedule)?;
            schedule.write_in_parts(uses_parts);
        }
    }
    quotients::keep_exact(schedule);
    selector.tiled.take();
    if selector.options.optimise {
        inlets = inlet::absorb(selector, schedule);
        chains = chain::find(selector, schedule);
        tiled::narrow_activations(selector, schedule, &chains);
        let masks = inlets.iter().filter_map(|inlet| Some(inlet.mask.as_ref()?.buffer));
        selector.tiled.get_mut().reuse = tiled::Reuse::of(schedule, masks);
    }
    let (mut chains, mut layers, mut index) = (chains.into_iter().peekable(), Vec::new(), 0);
    schedule.rewrite(|mut task, rewriter| {
        selector.tiled.get_mut().reuse.follow(&mut task);
        if !chains.peek().is_some_and(|chain| chain.contains(&index)) {
            selector.inlet = inlets.get(index).cloned().unwrap_or_default();
            fitted.extend(selector.fit(task, rewriter)?);
        } else {
            layers.push(task);
            if chains.next_if(|chain| chain.len() == layers.len()).is_some() {
                fitted.push(chain::fit(selector, std::mem::take(&mut layers), rewriter)?);
            }
        }
        index += 1;
        Ok(())
    })?;
    Ok(fitted)
}

/// Whether a task is as fast on parts of a concatenation as it was on buffers of their own.
fn uses_parts(old: &Task, new: &Task) -> bool {
    let views = || new.operands().filter_map(Operand::as_view);
    let is_float_rows =
        |view: &View| view.dtype == DType::F32 && view.layout.shape.last() >= Some(&16);
    let is_apart = views().all(|view| view.buffer != new.output.buffer);
    is_apart
        && match new.kind {
            Kind::Map => views().chain([&new.output]).all(is_float_rows),
            _ => old.operands().eq(new.operands()) && writes_rows(new, &new.output),
        }
}

/// Whether the task's kernel can write rows that lie apart, as those of a part of a concat do.
fn writes_rows(task: &Task, output: &View) -> bool {
    let apart = |rows: Layout| rows.shape[1] > 1 && rows.strides[0] >= rows.shape[1] as isize;
    matches!(task.kind, Kind::MatMul | Kind::Conv { .. } | Kind::Pool { .. })
        && matches!(task.dtype, DType::F16 | DType::BF16 | DType::F32)
        && output.dtype == DType::F32
        && !quantised::has_narrow_weights(task)
        && epilogue::as_rows(&output.layout).is_some_and(apart)
}
