//! Loads and stores: global, flat, buffer, scratch, LDS and scalar.

use super::address::{Addressing, Space, Target};
use super::{Action, checked, unknown, vectorised};
use crate::Result;
use crate::chip::Family;
use crate::isa::text::{Place, Text};
use crate::isa::wave::{Group, Wave, lanes_of};

/// What one lane moves.
#[derive(Clone, Copy)]
struct Format {
    bytes: usize,
    signed: bool,
    /// The half of the register that it uses, if it leaves the other alone.
    half: Option<u32>,
}

impl Format {
    /// From the words of a mnemonic after `load` or `store`.
    fn parse(words: &[&str]) -> Option<Self> {
        let mut format = Self { bytes: 0, signed: false, half: None };
        for &word in words {
            format.signed |= matches!(word, "sbyte" | "i8" | "sshort" | "i16");
            match word {
                "byte" | "ubyte" | "sbyte" | "b8" | "u8" | "i8" => format.bytes = 1,
                "short" | "ushort" | "sshort" | "b16" | "u16" | "i16" => format.bytes = 2,
                "dword" => format.bytes = 4,
                "d16" => format.half = Some(0),
                "hi" => format.half = Some(1),
                "2addr" | "stride64" => {}
                _ => {
                    let number = |prefix| word.strip_prefix(prefix)?.parse::<usize>().ok();
                    format.bytes = number("dwordx").map(|words| 32 * words).or(number("b"))? / 8;
                }
            }
        }
        (format.bytes > 0).then_some(format)
    }

    /// A register after a load of under a word.
    fn merge(self, old: u32, loaded: u32) -> u32 {
        let spare = 32 - 8 * self.bytes;
        let value = if self.signed { ((loaded << spare) as i32 >> spare) as u32 } else { loaded };
        match self.half {
            None => value,
            Some(0) => old & 0xffff_0000 | value & 0xffff,
            Some(_) => old & 0xffff | value << 16,
        }
    }
}

/// A run of registers, and its distance from the lane's address.
#[derive(Clone, Copy)]
struct Part {
    register: usize,
    offset: i64,
}

struct Access {
    store: bool,
    format: Format,
    addressing: Addressing,
    parts: Vec<Part>,
}

pub fn decode(text: &mut Text<'_>, family: Family) -> Result<Action> {
    let words: Vec<&str> = text.name.split('_').collect();
    let [space, verb, format @ ..] = &words[..] else { return unknown() };
    let store = match verb.trim_end_matches("st64").trim_end_matches('2') {
        "load" | "read" => false,
        "store" | "write" => true,
        _ => return unknown(),
    };
    let (Some(space), Some(mut format)) = (Space::parse(space), Format::parse(format)) else {
        return unknown();
    };
    for cache_policy in ["glc", "slc", "dlc", "sc0", "sc1", "nt", "th", "scope"] {
        text.take(cache_policy);
    }
    let data_at = usize::from(store && space != Space::Buffer);
    let addressing = Addressing::decode(text, space, 1 - data_at, family)?;
    let (register, offset) = (text.vector(data_at)?, text.take_number("offset").unwrap_or(0));
    let parts = if verb.contains('2') || words.contains(&"2addr") {
        let unit = format.bytes as i64 * if text.name.contains("64_") { 64 } else { 1 };
        let second = if store { text.vector(2)? } else { register + format.bytes / 4 };
        let part =
            |(register, key)| Part { register, offset: unit * text.take_number(key).unwrap_or(0) };
        [(register, "offset0"), (second, "offset1")].map(part).into()
    } else if space == Space::Buffer && format.bytes > 4 {
        // A buffer's range is checked for each word.
        let words = std::mem::replace(&mut format.bytes, 4) / 4;
        (0..words)
            .map(|at| Part { register: register + at, offset: offset + 4 * at as i64 })
            .collect()
    } else {
        vec![Part { register, offset }]
    };
    let access = Access { store, format, addressing, parts };
    match format.bytes {
        1 => access.issue::<1>(),
        2 => access.issue::<2>(),
        4 => access.issue::<4>(),
        8 => access.issue::<8>(),
        12 => access.issue::<12>(),
        16 => access.issue::<16>(),
        _ => unknown(),
    }
}

impl Access {
    fn issue<const N: usize>(self) -> Result<Action> {
        checked(move |wave, group| vectorised(|| self.run::<N>(wave, group)))
    }

    #[inline(always)]
    fn run<const N: usize>(&self, wave: &mut Wave, group: &mut Group<'_>) -> Result<()> {
        let addresses = self.addressing.resolve(wave)?;
        for &Part { register, offset } in &self.parts {
            for lane in lanes_of(wave.exec()) {
                let target = addresses.target(lane, offset, N)?;
                let moved = match self.store {
                    true => self.store::<N>(wave, group, target, register, lane),
                    false => self.load::<N>(wave, group, target, register, lane),
                };
                if let Err(reason) = moved {
                    return Err(format!("{reason} (lane {lane})"));
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn load<const N: usize>(
        &self,
        wave: &mut Wave,
        group: &mut Group<'_>,
        target: Target,
        register: usize,
        lane: usize,
    ) -> Result<()> {
        let data: [u8; N] = match target {
            Target::Global(address) => group.memory.read(address)?,
            Target::Lds(address) => group.lds.read(wave.index, address as usize)?,
            Target::Scratch(address) => *scratch(wave, lane, address)?,
            Target::Nothing => [0; N],
        };
        if N < 4 {
            let loaded = data.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            let word = &mut wave.vectors[register][lane];
            *word = self.format.merge(*word, loaded);
        }
        for (row, word) in wave.vectors[register..][..N / 4].iter_mut().zip(data.as_chunks().0) {
            row[lane] = u32::from_le_bytes(*word);
        }
        Ok(())
    }

    #[inline(always)]
    fn store<const N: usize>(
        &self,
        wave: &mut Wave,
        group: &mut Group<'_>,
        target: Target,
        register: usize,
        lane: usize,
    ) -> Result<()> {
        let mut data = [0; N];
        let shift = if N < 4 { 16 * self.format.half.unwrap_or(0) } else { 0 };
        for (bytes, row) in data.chunks_mut(4).zip(&wave.vectors[register..][..N.div_ceil(4)]) {
            bytes.copy_from_slice(&(row[lane] >> shift).to_le_bytes()[..N.min(4)]);
        }
        match target {
            Target::Global(address) => group.memory.write(address, data),
            Target::Lds(address) => group.lds.write(wave.index, address as usize, data),
            Target::Scratch(address) => scratch(wave, lane, address).map(|bytes| *bytes = data),
            Target::Nothing => Ok(()),
        }
    }
}

fn scratch<const N: usize>(wave: &mut Wave, lane: usize, address: u32) -> Result<&mut [u8; N]> {
    let size = wave.scratch.len() / wave.lanes;
    let own = &mut wave.scratch[lane * size..][..size];
    let bytes = own.get_mut(address as usize..).and_then(<[u8]>::first_chunk_mut);
    bytes.ok_or_else(|| format!("out of bounds: {N} bytes at {address} in {size} of scratch"))
}

pub fn decode_scalar(text: &mut Text<'_>) -> Result<Action> {
    let format = Format::parse(&[&text.name["s_load_".len()..]]);
    let (Some(format), Place::Scalar(to)) = (format, text.place(0)?) else { return unknown() };
    let (base, index) = (text.place(1)?, text.place(2)?);
    let mut offset = text.take_number("offset").unwrap_or(0);
    let index = match index {
        Place::Integer(bytes) => {
            offset += bytes;
            Place::Nowhere
        }
        other => other,
    };
    checked(move |wave, group| {
        let address =
            wave.read(base, 2).wrapping_add(wave.read(index, 1)).wrapping_add_signed(offset);
        if format.bytes < 4 {
            let bytes = group.memory.read_word(address)? >> (8 * (address % 4));
            wave.scalars[to] = format.merge(0, bytes & ((1 << (8 * format.bytes)) - 1));
        }
        for at in 0..format.bytes / 4 {
            wave.scalars[to + at] = group.memory.read_word(address.wrapping_add(4 * at as u64))?;
        }
        Ok(())
    })
}
