//! GPU steps in a saved plan.

use hardwire_kernels::hip::{Argument, Step};
use hardwire_loader::format;
use hardwire_loader::internal::save_gpu_step;

use super::{Code, with_description};
use crate::{Compiled, Plan, Result};

/// The steps, and the bundles of their kernels and of the support kernels.
pub(crate) fn save(
    compiled: &Compiled,
    plan: &Plan,
    code: &Code,
) -> Result<(Vec<format::Step>, [Vec<u8>; 2])> {
    let steps = code.steps.iter().map(|step| save_gpu_step(step, &code.arguments));
    let steps = steps.collect::<Result<_, _>>().map_err(crate::saved::plain)?;
    with_description(compiled, plan, |model| (steps, [model.objects.into(), model.support.into()]))
}

pub(crate) fn restore(steps: &[Step], arguments: &[Argument], bundles: [&[u8]; 2]) -> Code {
    let (steps, arguments) = (steps.to_vec(), arguments.to_vec());
    Code { steps, arguments, bundles: Some(bundles.map(Vec::from)), ..Code::default() }
}
