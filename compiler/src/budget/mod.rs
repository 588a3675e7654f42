//! Fitting a model into `max_ram` and `max_flash`, or saying why it does not fit.

mod bands;
mod in_place;
mod order;
mod search;

use std::fmt;
use std::str::FromStr;

pub(crate) use search::shrink;

use crate::plan::{Buffer, Code};
use crate::{Compiled, Error, Options, Plan, Result, memory};

/// What a generated `Model` holds beside its arena, rounded up to its alignment.
const MODEL_BYTES: usize = 64;

/// An amount of memory, written like `16500`, `24 KiB` or `2 MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub usize);

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let units = [("", 1.0), ("B", 1.0), ("bytes", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9)];
        let binary = ["KiB", "MiB", "GiB"].into_iter().zip([10, 20, 30].map(|n| f64::from(1 << n)));
        let scale = units.into_iter().chain(binary).find(|(name, _)| *name == unit.trim());
        match (number.trim().replace('_', "").parse::<f64>(), scale) {
            (Ok(number @ 0.0..), Some((_, scale))) => Ok(Self((number * scale) as usize)),
            _ => Err(Error::new(format!("`{text}` is not a size"))
                .with_help("write a number, and perhaps B, KiB, MiB, GiB, kB, MB or GB")),
        }
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes @ ..100_000 => write!(f, "{bytes} bytes"),
            // Rounded up, so that either figure of a need can be given back as the budget.
            bytes => {
                let tenths = (bytes as u128 * 10).div_ceil(1024);
                write!(f, "{bytes} bytes ({}.{} KiB)", tenths / 10, tenths % 10)
            }
        }
    }
}

/// Refuses a model that is over either budget.
pub(crate) fn check(compiled: &Compiled, options: &Options) -> Result<()> {
    let largest = compiled.plans.iter().max_by_key(|plan| plan.arena_bytes);
    let Some(plan) = largest else { return Ok(()) };
    let ram = ByteSize(plan.arena_bytes + MODEL_BYTES);
    if let Some(most) = options.max_ram.filter(|&most| ram > most) {
        let message = format!("the model needs {ram} of RAM, but max_ram is {most}{}", peak(plan));
        let help = "make that layer smaller, lower the precision, or raise max_ram";
        return Err(Error::new(message).with_help(help));
    }
    let tables: usize = compiled.plans.iter().map(table_bytes).sum();
    let flash = ByteSize(compiled.weights.len() + tables);
    if let Some(most) = options.max_flash.filter(|&most| flash > most) {
        let (weights, tables) = (ByteSize(compiled.weights.len()), ByteSize(tables));
        let message = format!(
            "the model needs {flash} of flash, but max_flash is {most}\n\
             weights take {weights}, and the schedule {tables}{}",
            heaviest(plan)
        );
        let help = "make that layer smaller, lower the precision, or raise max_flash";
        return Err(Error::new(message).with_help(help));
    }
    Ok(())
}

fn table_bytes(plan: &Plan) -> usize {
    match &plan.code {
        Code::Cpu(code) => code.table_bytes(),
        Code::Gpu(_) => 0,
    }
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
    line.trim_end_matches(',').to_owned()
}

/// A line about the step with the most weights.
fn heaviest(plan: &Plan) -> String {
    let steps = plan.steps.iter().enumerate().rev();
    steps.max_by_key(|(_, step)| step.constant_bytes).map_or(String::new(), |(at, step)| {
        let bytes = ByteSize(step.constant_bytes as usize);
        format!("\npeak at step {at}, {} ({}): {bytes} of weights", step.name, step.operation)
    })
}

#[cfg(test)]
mod tests {
    use super::ByteSize;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in
            [("16_500", 16_500), ("24 KiB", 24_576), ("1.5MiB", 3 << 19), ("2 kB", 2000)]
        {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)));
        }
        for text in ["", "KiB", "-1", "24 KB", "24 K", "1e3", "inf"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }

    #[test]
    fn both_figures_of_a_size_read_back_as_enough() {
        for size in (100_000..103_000).map(ByteSize) {
            let text = size.to_string();
            let (exact, rounded) = text.trim_end_matches(')').split_once('(').unwrap();
            assert_eq!(exact.parse(), Ok(size));
            assert!(rounded.parse::<ByteSize>().unwrap() >= size, "{text}");
        }
    }
}
