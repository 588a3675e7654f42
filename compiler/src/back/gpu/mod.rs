//! The GPU back end: one HIP kernel for each distinct layer, with its sizes as constants.

mod ahead;
mod custom;
mod families;
mod finish;
mod fit;
mod flags;
mod instance;
mod machine;
mod objects;
mod output;
mod source;
mod toolchain;

use std::collections::BTreeMap;

use ahead::{Launch, Pending};
use instance::Instance;
use machine::Machine;
#[cfg(feature = "run")]
pub(crate) use objects::bundles;
pub(crate) use objects::{build_objects, objects_name};
pub use objects::{find_toolchain, support_objects};
pub use toolchain::TOOLCHAIN_VARIABLES;

use crate::back::draft::{CustomCall, Draft, Labels, Selection};
use crate::schedule::memory::{self, Rules};
use crate::schedule::records::Choice;
use crate::schedule::{Kind, Schedule};
use crate::{Options, Result};

/// Chooses a kernel for each task, packs its constants and places its buffers.
pub(crate) fn select(
    mut schedule: Schedule,
    machine: &'static Machine,
    options: &Options,
    draft: &mut Draft,
) -> Result<Selection> {
    flags::check(&options.config, &options.config, machine)?;
    let fittings = fit::fit(&mut schedule, options, machine, &mut draft.thin_layers)?;
    let placement = memory::place(&schedule, Rules { align: 256, keep_inputs: true });
    let (labels, mut steps, mut parts) = (Labels::of(&schedule), Vec::new(), BTreeMap::new());
    for (task, fitting) in schedule.tasks.iter().zip(&fittings) {
        steps.push(match &task.kind {
            &Kind::Control(control) => (
                Pending::Ready(labels.step(control, task, &placement)),
                task.describe("host", Choice::none("control")),
            ),
            Kind::Custom { op, results } => {
                let call = CustomCall::new(task, op, results, &placement);
                let (step, name) = custom::step(draft, call, options)?;
                (Pending::Ready(step), task.describe(name, Choice::none(name)))
            }
            _ => {
                let weights = &mut draft.weights;
                let mut instance = Instance::new(
                    task, fitting, options, machine, &placement, weights, &mut parts,
                )?;
                let kernel = families::instantiate(&mut instance)?;
                let ahead = instance.ahead;
                let (source, arguments) = instance.finish(&kernel);
                let grid = [kernel.blocks, kernel.threads, kernel.cluster, kernel.shared_bytes];
                let info = fitting.describe(task.describe(kernel.function.name, kernel.choice));
                let weights_end = draft.weights.len();
                (Pending::Launch(Launch { source, grid, arguments, ahead, weights_end }), info)
            }
        });
    }
    let (steps, infos): (_, Vec<_>) = steps.into_iter().unzip();
    let steps = ahead::settle(steps, draft, machine).into_iter().zip(infos).collect();
    Ok(Selection { steps, placement })
}
