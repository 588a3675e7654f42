//! Fitting a model into `max_ram` and `max_flash`, or saying why it does not fit.

mod bands;
mod in_place;
mod order;
mod search;

pub(crate) use search::shrink;

use crate::schedule::memory;
use crate::schedule::records::Buffer;
use crate::{ByteSize, Error, Options, Plan, Result};

/// What a generated `Model` holds beside its arena, rounded up to its alignment.
pub(crate) const MODEL_BYTES: usize = 64;

/// What a model takes besides its arena.
pub(crate) struct Sizes {
    pub weights: usize,
    /// The weights, and all else that `max_flash` counts.
    pub flash: usize,
    pub stack: usize,
}

/// Refuses a model that is over either budget.
pub(crate) fn check(
    Sizes { weights, flash, stack }: Sizes,
    plans: &[Plan],
    options: &Options,
) -> Result<()> {
    let largest = plans.iter().max_by_key(|plan| plan.arena_bytes);
    let Some(plan) = largest else { return Ok(()) };
    let ram = ByteSize(plan.arena_bytes + MODEL_BYTES + stack);
    if let Some(most) = options.max_ram.filter(|&most| ram > most) {
        let mut message =
            format!("the model needs {ram} of RAM, but max_ram is {most}{}", peak(plan));
        message.extend((stack > 0).then(|| format!("\nthe stack takes up to {}", ByteSize(stack))));
        let help = "make that layer smaller, lower the precision, or raise max_ram";
        return Err(Error::new(message).with_help(help));
    }
    if let Some(most) = options.max_flash.filter(|most| flash > most.0) {
        let [flash, weights, rest] = [flash, weights, flash - weights].map(ByteSize);
        let code = if options.target.core().is_some() { " with its machine code" } else { "" };
        let message = format!(
            "the model needs {flash} of flash, but max_flash is {most}\n\
             weights take {weights}, and the schedule{code} {rest}{}",
            heaviest(plan)
        );
        let help = "make that layer smaller, lower the precision, or raise max_flash";
        return Err(Error::new(message).with_help(help));
    }
    Ok(())
}

/// A line about the step with the most bytes in use.
fn peak(plan: &Plan) -> String {
    let total = |index: usize, counts: &dyn Fn(&Buffer) -> bool| {
        let live = plan.buffers.iter().filter(|buffer| buffer.live.contains(&index));
        ByteSize(live.filter(|buffer| counts(buffer)).map(|buffer| buffer.bytes.len()).sum())
    };
    let lives = plan.buffers.iter().map(|buffer| (buffer.live.clone(), buffer.bytes.len()));
    let in_use = memory::live_bytes(lives, plan.steps.len());
    let steps = plan.steps.iter().enumerate().rev();
    let Some((at, step)) = steps.max_by_key(|&(at, _)| in_use[at]) else {
        return String::new();
    };
    let mut line = format!("\npeak at step {at}, {} ({}):", step.name, step.operation);
    for (role, name) in [
        ((true, false), "in"),
        ((false, true), "out"),
        ((true, true), "worked on in place"),
        ((false, false), "of scratch space and other tensors"),
    ] {
        let bytes = total(at, &|it| (it.readers.contains(&at), it.writers.contains(&at)) == role);
        line.extend((bytes.0 > 0).then(|| format!(" {bytes} {name},")));
    }
    let overlap = if in_use[at] > plan.arena_bytes { ", which overlap" } else { "" };
    line.trim_end_matches(',').to_owned() + overlap
}

/// A line about the step with the most weights.
fn heaviest(plan: &Plan) -> String {
    let steps = plan.steps.iter().enumerate().rev();
    steps.max_by_key(|(_, step)| step.constant_bytes).map_or(String::new(), |(at, step)| {
        let bytes = ByteSize(step.constant_bytes as usize);
        format!("\npeak at step {at}, {} ({}): {bytes} of weights", step.name, step.operation)
    })
}
