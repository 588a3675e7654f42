//! Gives one task the operands that its fastest kernel needs.

use super::rows::align_rows;
use super::{Fitted, Fitting, allows_cores, cores, packed, quantised, unfold};
use crate::Options;
use crate::back::draft::Layers;
use crate::back::gpu::custom;
use crate::back::gpu::families::thin::Thin;
use crate::back::gpu::families::thin_attention::ThinAttention;
use crate::back::gpu::families::{flash, hopper, is_depthwise, mma};
use crate::back::gpu::flags::allows_thin;
use crate::back::gpu::machine::{Machine, Vendor};
use crate::ir::DType;
use crate::schedule::{Kind, Operand, Rewriter, Task};

/// The multiply-adds from which an `f32` product gains by a step that aligns its rows.
const WORTH_A_COPY: u64 = 1 << 19;

/// The steps that stand for the task, after any plain copies, which go straight to the rewriter.
pub(super) fn shape(
    mut task: Task,
    mut fitting: Fitting,
    options: &Options,
    machine: &Machine,
    thin_layers: &mut Layers,
    rewriter: &mut Rewriter<'_>,
) -> Vec<Fitted> {
    let is_free = [&options.config, &task.config].into_iter().all(allows_cores);
    let hopper = machine.has_warpgroups && is_free;
    fitting.lacks_cores = !mma::multiplies(&task, machine);
    let on_cores = machine.vendor == Vendor::Nvidia && is_free && !fitting.lacks_cores;
    let is_stem = hopper && hopper::could_take(&task) && hopper::stem::suits(&task);
    let allowed = [&options.config, &task.config].iter().all(|it| allows_thin(it, machine));
    fitting.attention = ThinAttention::of(&task, machine).filter(|_| allowed);
    if task.kind == Kind::MatMul {
        let layer = (task.name.clone(), task.inputs[1].shape().to_vec());
        fitting.thin = Thin::of(&task, machine).filter(|_| allowed);
        fitting.shares = task.config.shares_weights || thin_layers.contains(&layer);
        thin_layers.extend(fitting.thin.is_some().then_some(layer));
    }
    fitting.table = packed::table(&task, machine);
    let mut steps = Vec::new();
    match task.kind {
        _ if fitting.thin.is_some() || fitting.attention.is_some() => {}
        Kind::Custom { .. } => custom::clear_results(&task, rewriter),
        Kind::Suppress => {
            let candidates: usize = task.inputs[1].shape().iter().product();
            rewriter.scratch(&mut task, candidates * DType::U64.size());
        }
        Kind::Attention { .. } if flash::suits(&task, machine) => {
            cores::fit_attention(&mut task, rewriter);
        }
        Kind::Conv { groups, .. } if is_depthwise(&task, groups) => {
            quantised::sum_as_floats(&mut task, &mut fitting, DType::F32);
            rewriter.widen_quantised(&mut task);
        }
        _ if on_cores && !is_stem && mma::patch::is_at_home(&task, machine) => {
            quantised::subtract_zero_later(&mut task);
            fitting.patch = true;
        }
        _ if task.dtype == DType::F32 && task.macs() < WORTH_A_COPY => {}
        _ if on_cores && hopper::could_take(&task) => {
            if is_stem {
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
                    steps.push((first, unfolds));
                }
            }
        }
        _ if on_cores => cores::fit_irregular(&mut task, rewriter),
        _ => {}
    }
    if let (Kind::Conv { .. }, Some(Operand::View(weight))) = (&task.kind, task.inputs.get(1))
        && !weight.layout.is_dense()
    {
        let dtype = weight.dtype;
        rewriter.copy_input(&mut task, 1, dtype);
    }
    steps.extend(match packed::packed_weights(&task, machine) {
        Some(panels) if fitting.thin.is_none() => {
            packed::unpacking(&task, &panels, hopper, rewriter)
        }
        _ => vec![(task, fitting)],
    });
    steps
}
