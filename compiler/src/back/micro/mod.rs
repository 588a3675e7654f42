//! The back end for microcontrollers, which writes machine code for each integer layer.
//!
//! Any other task runs on the portable kernels. So do all of them in the model's *twin*, a second
//! program with the same bits, which a host runs in its place.

mod arena;
mod asm;
mod bands;
#[cfg(feature = "run")]
pub(crate) mod board;
mod filter;
mod fixed;
mod grouping;
mod layer;
mod link;
mod map;
mod prune;
mod regions;
mod routines;
mod split;
mod stack;
mod windows;

use std::sync::Arc;

pub(crate) use link::{MachineCode, Native};

use self::layer::Layer;
use self::link::MOST_BYTES;
use super::cpu::{self, Fitter};
use super::draft::{CustomCall, Draft, Labels, Selection};
use crate::back::budget::{self, MODEL_BYTES};
use crate::error::ensure;
use crate::ir::{Custom, DType, Layout};
use crate::schedule::records::Choice;
use crate::schedule::{BufferId, Kind, Schedule, Task, View};
use crate::{ByteSize, Isa, Options, Result};

/// Gives a schedule its steps. They have machine code if the draft takes any.
pub(crate) fn select(
    whole: Schedule,
    isa: Isa,
    options: &Options,
    draft: &mut Draft,
) -> Result<Selection> {
    let mut schedule = whole.clone();
    split::split(&mut schedule, options.optimise)?;
    let mut layers = Vec::from_iter(schedule.tasks.iter().map(Layer::of));
    let has_products = layers.iter().flatten().any(|layer| layer.as_filter().is_some());
    if !has_products && whole.tasks.iter().any(|task| task.dtype.is_float()) {
        let max_ram =
            options.max_ram.map(|ByteSize(ram)| ByteSize(ram.saturating_sub(stack::MOST)));
        let schedule = budget::shrink(whole, &Options { max_ram, ..options.clone() })?;
        return cpu::select(schedule, isa, options, draft);
    }
    // Fusing tasks again could round floats otherwise on one side than on the other.
    let plain = Options { optimise: false, ..options.clone() };
    let Some(code) = draft.code.machine.as_mut() else {
        return cpu::select(schedule, isa, &plain, draft);
    };

    let bytes = schedule.buffers.iter().sum::<usize>()
        + schedule.tasks.iter().map(|it| it.bytes() as usize).sum::<usize>();
    ensure!(
        bytes < MOST_BYTES,
        "a run goes through {}, but {} has a limit of {}",
        ByteSize(bytes),
        isa.name,
        ByteSize(MOST_BYTES)
    );
    if options.optimise {
        prune::prune(&mut schedule, &mut layers);
    }
    let (marker, mut members) = (Arc::new(Custom::new("machine code", Vec::new())), Vec::new());
    for (task, layer) in schedule.tasks.iter_mut().zip(layers) {
        if let Some(layer) = layer {
            *task = stand_in(&marker, &task.name, layer.inputs(), vec![layer.output()]);
            members.push(code.member(layer, &mut draft.weights));
        }
    }
    let mut fitter = Fitter::new(&mut schedule, isa, &plain)?;
    let is_ours =
        |task: &Task| matches!(&task.kind, Kind::Custom { op, .. } if Arc::ptr_eq(op, &marker));
    let is_direct = schedule.tasks.iter().all(is_ours);
    let stack = stack::bound(code.stack(), is_direct, fitter.kernels(&schedule)?.into_iter());
    let room = options.max_ram.map(|ByteSize(ram)| ram.saturating_sub(MODEL_BYTES + stack));
    let items = grouping::group(&mut schedule, &members, is_ours, room, &marker);
    let (mut addresses, moves) = regions::place(&schedule, &items, options);
    let (mut items, mut moves) = (items.into_iter(), moves.into_iter());

    // A kernel's step has no calls for the moves to precede, so they get a step of their own.
    let mut work = Vec::new();
    for task in std::mem::take(&mut schedule.tasks) {
        let (item, mut moves) = (items.next().flatten(), moves.next().unwrap_or_default());
        if item.is_none() && !moves.is_empty() {
            let moved = Vec::from_iter(
                moves.iter().map(|it| (it.buffer, 0..schedule.buffers[it.buffer.0])),
            );
            schedule.tasks.push(stand_in(&marker, &task.name, moved.clone(), moved));
            work.push((None, std::mem::take(&mut moves)));
        }
        schedule.tasks.push(task);
        work.push((item, moves));
    }
    let mut placement = addresses.placement(&schedule);
    let (labels, first_place) = (Labels::of(&schedule), placement.start(BufferId::INPUTS));
    let (turns, mut steps) = (addresses.turns(&schedule), Vec::new());
    for (at, (task, (item, moves))) in schedule.tasks.iter().zip(work).enumerate() {
        if !is_ours(task) {
            steps.push(fitter.step(task, (&schedule, &placement, &labels), draft)?);
            continue;
        }
        let code = draft.code.machine.as_mut().expect("the draft takes machine code");
        let calls = code.calls(&moves, item.as_ref(), &mut addresses, &mut draft.weights);
        for moved in moves.iter().filter(|it| !addresses.is_fast(it.buffer)) {
            placement.relocate(moved.buffer, addresses.start(moved.buffer));
        }
        let [takes, releases] = turns[at];
        let call = CustomCall::of_machine_code(&marker, Native { calls, takes, releases });
        let info =
            item.map_or_else(|| task.describe("core::move", Choice::none("move")), |it| it.info());
        steps.push((draft.custom(call), info));
    }
    placement.relocate(BufferId::INPUTS, first_place);
    draft
        .code
        .machine
        .iter_mut()
        .for_each(|code| code.fast_bytes = code.fast_bytes.max(addresses.fast_bytes));
    Ok(Selection { steps, placement })
}

/// The most stack that a run of these steps takes.
pub(crate) fn stack_bound(code: Option<&MachineCode>, is_direct: bool, kernels: &[usize]) -> usize {
    let kernels = kernels.iter().filter_map(|&id| hardwire_kernels::cpu::Kernel::find(id));
    stack::bound(code.map_or(0, MachineCode::stack), is_direct, kernels)
}

type Span = (BufferId, std::ops::Range<usize>);

/// A task that only says which bytes some machine code reads and writes.
fn stand_in(marker: &Arc<Custom>, name: &Arc<str>, reads: Vec<Span>, writes: Vec<Span>) -> Task {
    let view = |(buffer, bytes): Span| View {
        buffer,
        dtype: DType::U8,
        layout: Layout { offset: bytes.start, ..Layout::dense(&[bytes.len()]) },
    };
    let kind = Kind::Custom { op: marker.clone(), results: writes.into_iter().map(view).collect() };
    Task::without_output(
        name.clone(),
        kind,
        reads.into_iter().map(|span| view(span).into()).collect(),
    )
}
