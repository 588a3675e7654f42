//! The CPU back end.
//!
//! Each task is first fitted to a kernel, which may add copies before it, a map after it and scratch
//! space. Once the buffers are placed, its parameters are encoded and checked against them.

mod activation;
mod affine;
mod attention;
mod blocking;
mod chain;
mod code;
mod conv;
mod cost;
mod encode;
#[cfg(feature = "run")]
mod engine;
mod epilogue;
mod fit;
mod frugal;
mod machine;
mod map;
mod panels;
mod product;
mod quantised;
mod quotients;
mod rows;
#[cfg(feature = "run")]
pub(crate) mod saved;
mod sliding;
mod verify;
mod windows;
mod winograd;

use std::collections::HashMap;

pub use code::{Code, CustomCall};
#[cfg(feature = "run")]
pub(crate) use engine::engine;
pub(crate) use frugal::Estimator;
use hardwire_kernels::Check;

use self::code::Action;
use self::encode::Encoder;
use self::fit::{Fitted, Selector};
use crate::ir::{DType, Layout};
use crate::memory::{self, Placement, Rules};
use crate::plan::{self, Choice, Selection};
use crate::schedule::{Control, Kind, Operand, Schedule, Task, View};
use crate::weights::Weights;
use crate::{Compiled, Config, Options, Result, lower};

const RULES: Rules = Rules { align: Compiled::ALIGN, keep_inputs: false };

/// Chooses a kernel for each task, packs its constants and places its buffers.
pub(crate) fn select(
    mut schedule: Schedule,
    options: &Options,
    weights: &mut Weights,
) -> Result<Selection> {
    let mut selector = Selector::new(options);
    let fitted = fit_all(&mut selector, &mut schedule)?;
    let placement = memory::place(&schedule, RULES);

    let mut code = Code::new(selector.isa);
    let (mut steps, mut fitted) = (Vec::new(), fitted.into_iter());
    let labels = labels(&schedule);
    for task in &schedule.tasks {
        let Fitted { kernel, parts, step, encode } = match &task.kind {
            Kind::Check { .. } | Kind::Control(_) | Kind::Custom { .. } => {
                steps.push(without_kernel(task, &labels, &placement, &mut code));
                continue;
            }
            Kind::Map => map::fit(&selector, task).map_err(|error| error.at(&task.name))?,
            _ => fitted.next().expect("each other task was fitted, in order"),
        };
        let mut encoder = Encoder::new(&placement, weights, options);
        encode(task, &mut encoder);
        let (words, accesses) = encoder.into_parts();
        verify::verify(task, &accesses, &schedule, &placement, weights.len())?;
        code.actions.push(Action::Kernel { kernel, words, parts });
        steps.push(step);
    }
    Ok(Selection { steps, placement, code: plan::Code::Cpu(code) })
}

/// Fits each task but the maps to a kernel, in order.
fn fit_all(selector: &mut Selector<'_>, schedule: &mut Schedule) -> Result<Vec<Fitted>> {
    let mut fitted = Vec::new();
    let mut chains = Vec::new();
    if selector.options.optimise {
        lower::fuse_into(schedule, writes_rows);
    }
    quotients::keep_exact(schedule);
    if selector.options.optimise {
        chains = chain::find(selector, schedule);
    }
    let (mut chains, mut layers, mut index) = (chains.into_iter().peekable(), Vec::new(), 0);
    schedule.rewrite(|task, rewriter| {
        if !chains.peek().is_some_and(|chain| chain.contains(&index)) {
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

/// Whether the task's kernel can write rows that lie apart, as those of a part of a concat do.
fn writes_rows(task: &Task, output: &View) -> bool {
    let apart = |rows: Layout| rows.shape[1] > 1 && rows.strides[0] >= rows.shape[1] as isize;
    matches!(task.kind, Kind::MatMul | Kind::Conv { .. } | Kind::Pool { .. })
        && matches!(task.dtype, DType::F16 | DType::BF16 | DType::F32)
        && output.dtype == DType::F32
        && !quantised::has_narrow_weights(task)
        && epilogue::as_rows(&output.layout).is_some_and(apart)
}

/// The index of each label's task.
fn labels(schedule: &Schedule) -> HashMap<usize, usize> {
    let label = |(index, task): (usize, &Task)| match task.kind {
        Kind::Control(Control::Label(label)) => Some((label, index)),
        _ => None,
    };
    schedule.tasks.iter().enumerate().filter_map(label).collect()
}

/// Adds a step that the executor carries out itself.
fn without_kernel(
    task: &Task,
    labels: &HashMap<usize, usize>,
    placement: &Placement,
    code: &mut Code,
) -> plan::Step {
    let place = |view: &View| (placement.address(view), view.ty());
    let inputs: Vec<_> = task.inputs.iter().filter_map(Operand::as_view).map(place).collect();
    let action = match task.kind {
        Kind::Control(Control::Jump(label)) => Action::Jump { to: labels[&label] },
        Kind::Control(Control::JumpUnless(label)) => {
            Action::JumpUnless { flag: inputs[0].0, to: labels[&label] }
        }
        Kind::Control(Control::FailIf(failure)) => Action::FailIf { flag: inputs[0].0, failure },
        Kind::Check { ref range, failure } => {
            let (start, ty) = &inputs[0];
            let (dtype, count, range) = (ty.dtype, ty.elements(), [*range.start(), *range.end()]);
            Action::Check(Check { start: *start, dtype, count, range, failure })
        }
        Kind::Custom { ref op, ref results } => {
            code.custom_calls.push(CustomCall::new(task, op, results, placement));
            Action::Custom { call: code.custom_calls.len() - 1 }
        }
        _ => Action::Label,
    };
    let name = match action {
        Action::Check(_) => "check",
        Action::Custom { .. } => "custom",
        _ => "control",
    };
    code.actions.push(action);
    task.step(name, Choice { id: name.to_owned(), candidates: vec![Config::default()], chosen: 0 })
}
