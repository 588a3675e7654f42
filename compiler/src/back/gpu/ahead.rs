//! Lets a kernel bring the weights of the steps after it into the second cache. Where kernels cannot
//! overlap, each would otherwise start by waiting for memory.

use hardwire_program::{Argument, Step};

use super::machine::Machine;
use super::source;
use crate::back::draft::Draft;

/// A step whose arguments may depend on later ones.
pub(super) enum Pending {
    Ready(Step),
    Launch(Launch),
}

pub(super) struct Launch {
    pub source: String,
    pub grid: [usize; 4],
    pub arguments: Vec<Argument>,
    /// The first of two arguments that bound the weights to fetch, if it takes them.
    pub ahead: Option<usize>,
    /// The length of the weights once they had its own.
    pub weights_end: usize,
}

/// Gives each launch that looks ahead the weights up to the end of those of the next that does.
pub(super) fn settle(mut steps: Vec<Pending>, draft: &mut Draft, machine: &Machine) -> Vec<Step> {
    const LINE: usize = 256;
    let mut end = draft.weights.len();
    for step in steps.iter_mut().rev() {
        let Pending::Launch(Launch { arguments, ahead: Some(at), weights_end, .. }) = step else {
            continue;
        };
        // The rest of the cache is for the running step.
        let bounds = [*weights_end, end.min(*weights_end + machine.cache_bytes / 4)];
        let bounds = bounds.map(|offset| Argument::Weights { offset: (offset - 1) / LINE * LINE });
        arguments[*at..][..2].copy_from_slice(&bounds);
        end = *weights_end;
    }
    let settled = |step| match step {
        Pending::Ready(step) => step,
        Pending::Launch(it) => source::launch(draft, it.source, it.grid, &it.arguments),
    };
    steps.into_iter().map(settled).collect()
}
