//! Turns a listing into one closure for each instruction, so that running it parses nothing.

mod access;
mod address;
mod alu;
mod control;
mod cross_lane;
mod divide;
mod element;
mod float;
mod integer;
mod lane;
mod matrix;
mod operand;
mod scalar;
pub mod text;
mod vector;
pub mod wave;

use std::ops::Range;

pub use address::SCRATCH_RESOURCE;
pub use alu::Workbench;

use crate::Result;
use crate::chip::{Chip, Family};
use crate::isa::text::{Place, Text};
use crate::isa::wave::{ACCUMULATORS, Flow, Group, Wave};

type Action = Box<dyn Fn(&mut Wave, &mut Group<'_>) -> Result<()> + Send + Sync>;

/// An instruction that can trap.
fn checked(
    work: impl Fn(&mut Wave, &mut Group<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Action> {
    Ok(Box::new(work))
}

/// An instruction that touches only the wave's registers.
fn action(work: impl Fn(&mut Wave) + Send + Sync + 'static) -> Result<Action> {
    checked(move |wave, _| {
        work(wave);
        Ok(())
    })
}

fn unknown<T>() -> Result<T> {
    Err("unknown instruction".into())
}

/// Whether [`vectorised`] may be called.
fn host_is_supported() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

/// Compiles loops over lanes for the host's vector unit, which x86-64 does not assume.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn enabled<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: only instructions get here, and `Program::run` checks the host before any.
    unsafe { enabled(work) }
}

pub struct Program {
    pub family: Family,
    /// The vector and the accumulation registers that it may read.
    pub registers: [Range<usize>; 2],
    actions: Vec<Action>,
    /// The address and the text of each action.
    lines: Vec<(u64, Box<str>)>,
}

impl Program {
    /// Between two barriers, a wave that runs longer than this is taken to be in an endless loop.
    const MOST_INSTRUCTIONS: u64 = 1 << 30;
    /// The most registers that one operand spans.
    const LONGEST_OPERAND: usize = 16;

    /// An instruction that cannot be decoded traps when it is reached.
    pub fn decode(listing: &str, chip: &Chip) -> Self {
        let family = chip.family;
        let registers = [0..0, ACCUMULATORS..ACCUMULATORS];
        let mut program = Self { family, registers, actions: Vec::new(), lines: Vec::new() };
        for (address, line) in listing.lines().filter_map(split_line) {
            let halves: Vec<Text<'_>> = line.split(" :: ").map(Text::parse).collect();
            if control::does_nothing(halves[0].name) {
                continue;
            }
            halves.iter().for_each(|text| program.note_registers(text));
            let trap = |reason: String| -> Action { Box::new(move |_, _| Err(reason.clone())) };
            program.actions.push(decode(halves, address, chip).unwrap_or_else(trap));
            program.lines.push((address, line.into()));
        }
        program
    }

    fn note_registers(&mut self, text: &Text<'_>) {
        for operand in &text.operands {
            if let Place::Vector(register) = operand.place {
                let used = &mut self.registers[register / ACCUMULATORS];
                let end = (register + Self::LONGEST_OPERAND).min(used.start + ACCUMULATORS);
                used.end = used.end.max(end);
            }
        }
    }

    /// The first action at or after an address.
    pub fn index_of(&self, address: u64) -> usize {
        self.lines.partition_point(|line| line.0 < address)
    }

    /// Runs a wave up to its next barrier or its end.
    pub fn run(&self, wave: &mut Wave, group: &mut Group<'_>) -> Result<()> {
        if !host_is_supported() {
            return Err("the simulator needs a processor with AVX2 and FMA".into());
        }
        wave.flow = Flow::Next;
        for _ in 0..Self::MOST_INSTRUCTIONS {
            let action = self.actions.get(wave.next).ok_or("it ran past the end of the code")?;
            if let Err(reason) = action(wave, group) {
                let (address, line) = &self.lines[wave.next];
                return Err(format!("`{line}` at {address:#x}: {reason}"));
            }
            group.clock += 1;
            match wave.flow {
                Flow::Next => wave.next += 1,
                Flow::Jump(to) => (wave.next, wave.flow) = (self.index_of(to), Flow::Next),
                Flow::Barrier | Flow::End => {
                    wave.next += 1;
                    return Ok(());
                }
            }
        }
        Err("it seems never to end".into())
    }
}

/// The address and the text in a line such as `\ts_endpgm  // 00001A00: BF810000`.
fn split_line(line: &str) -> Option<(u64, &str)> {
    let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
    Some((u64::from_str_radix(comment.split(':').next()?, 16).ok()?, text.trim()))
}

fn decode(mut halves: Vec<Text<'_>>, address: u64, chip: &Chip) -> Result<Action> {
    let action = match &mut halves[..] {
        [first, second] => vector::decode_dual([first, second], chip.family),
        [text] => decode_single(text, address, chip),
        _ => unknown(),
    }?;
    halves.into_iter().try_for_each(Text::finish)?;
    Ok(action)
}

fn decode_single(text: &mut Text<'_>, address: u64, chip: &Chip) -> Result<Action> {
    let (mut words, family) = (text.name.split('_'), chip.family);
    match (words.next().unwrap_or(""), words.next().unwrap_or("")) {
        ("s", "load") => access::decode_scalar(text),
        ("s", _) if control::is_control(text.name) => control::decode(text, address, chip.tick),
        ("s", _) => scalar::decode(text, family),
        ("v", "mfma" | "wmma") => matrix::decode(text, chip),
        _ if cross_lane::is_cross_lane(text.name) => cross_lane::decode(text, family),
        ("v", _) => vector::decode(text, family),
        _ => access::decode(text, family),
    }
}
