//! Where each lane of a load or a store points.

use crate::Result;
use crate::chip::Family;
use crate::isa::text::{Place, Text};
use crate::isa::wave::{Wave, join};
use crate::memory::{PRIVATE_APERTURE, SHARED_APERTURE};

/// The bit of a CDNA buffer resource's last word that gives each lane its own part of the buffer.
const ADD_THREAD_ID: u32 = 1 << 23;
/// The buffer resource through which gfx90a reaches scratch.
pub const SCRATCH_RESOURCE: [u32; 4] = [0, 1 << 31, u32::MAX, ADD_THREAD_ID];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    /// Global memory, LDS or scratch, by the address.
    Flat,
    Buffer,
    Scratch,
    Lds,
}

impl Space {
    pub fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "global" => Self::Global,
            "flat" => Self::Flat,
            "buffer" => Self::Buffer,
            "scratch" => Self::Scratch,
            "ds" => Self::Lds,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    Global(u64),
    Lds(u32),
    Scratch(u32),
    /// Past the end of a buffer, where loads give zero and stores are dropped.
    Nothing,
}

/// The operands that make an address.
pub struct Addressing {
    space: Space,
    family: Family,
    per_lane: Place,
    /// A base address, or a buffer resource.
    base: Place,
    /// A buffer's scalar offset.
    shift: Place,
}

/// The addresses of one execution, before the instruction's own offset.
pub struct Addresses {
    space: Space,
    per_lane: [u64; 64],
    base: u64,
    shift: u64,
    buffer_bytes: u64,
}

impl Addressing {
    /// `at` is the operand that holds each lane's address.
    pub fn decode(text: &mut Text<'_>, space: Space, at: usize, family: Family) -> Result<Self> {
        let (base, shift) = match space {
            Space::Flat | Space::Lds => (Place::Nowhere, Place::Nowhere),
            Space::Global | Space::Scratch => (text.place(2)?, Place::Nowhere),
            Space::Buffer => {
                text.take("offen");
                (text.place(2)?, text.place(3)?)
            }
        };
        Ok(Self { space, family, per_lane: text.place(at)?, base, shift })
    }

    #[inline(always)]
    pub fn resolve(&self, wave: &Wave) -> Result<Addresses> {
        let wide = matches!(self.space, Space::Global | Space::Flat);
        let (low, high) = match self.per_lane {
            Place::Vector(at) if wide && self.base == Place::Nowhere => {
                (&wave.vectors[at], &wave.vectors[at + 1])
            }
            Place::Vector(at) => (&wave.vectors[at], &[0; 64]),
            _ => (&[0; 64], &[0; 64]),
        };
        let mut addresses = Addresses {
            space: self.space,
            per_lane: std::array::from_fn(|lane| join(low[lane], high[lane])),
            base: wave.read(self.base, if wide { 2 } else { 1 }),
            shift: wave.read(self.shift, 1),
            buffer_bytes: 0,
        };
        if let (Space::Buffer, Place::Scalar(at)) = (self.space, self.base) {
            self.open_buffer(wave, at, &mut addresses)?;
        }
        Ok(addresses)
    }

    fn open_buffer(&self, wave: &Wave, resource: usize, addresses: &mut Addresses) -> Result<()> {
        let [low, high, bytes, flags] = std::array::from_fn(|at| wave.scalars[resource + at]);
        if self.family == Family::Cdna && flags & ADD_THREAD_ID != 0 {
            // The lanes' words are interleaved, so scalar offsets count the whole wave's bytes.
            addresses.base = (u64::from(low) + addresses.shift) / wave.lanes as u64;
            addresses.space = Space::Scratch;
            return Ok(());
        }
        // A format of zero unbinds a buffer, and RDNA has a choice of range checks.
        let raw = match self.family {
            Family::Cdna => flags >> 15 & 15 != 0,
            Family::Rdna3 | Family::Rdna4 => flags >> 12 & 63 != 0 && flags >> 28 == 3,
        };
        if !raw || high >> 16 != 0 {
            return Err(format!("the resource {high:#x}, {flags:#x} is not a raw buffer"));
        }
        (addresses.base, addresses.buffer_bytes) = (join(low, high), bytes.into());
        Ok(())
    }
}

impl Addresses {
    #[inline(always)]
    pub fn target(&self, lane: usize, offset: i64, bytes: usize) -> Result<Target> {
        let offset = self.per_lane[lane].wrapping_add_signed(offset);
        let address = self.base.wrapping_add(offset);
        Ok(match self.space {
            Space::Global => Target::Global(address),
            Space::Lds => Target::Lds(address as u32),
            Space::Scratch => Target::Scratch(address as u32),
            Space::Flat => match address >> 32 << 32 {
                SHARED_APERTURE => Target::Lds(address as u32),
                PRIVATE_APERTURE => Target::Scratch(address as u32),
                _ => Target::Global(address),
            },
            Space::Buffer if offset >= self.buffer_bytes => Target::Nothing,
            Space::Buffer if offset + self.shift + bytes as u64 > self.buffer_bytes => {
                return Err("out of bounds: chips differ on an access across a buffer's end".into());
            }
            Space::Buffer => Target::Global(address + self.shift),
        })
    }
}
