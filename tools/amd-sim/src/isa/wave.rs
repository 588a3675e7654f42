//! The state of a wave, and what the waves of a workgroup share.

use crate::isa::Workbench;
use crate::isa::text::Place;
use crate::lds::Lds;
use crate::memory::Memory;

pub const FLAT_SCRATCH: usize = 102;
pub const VCC: usize = 106;
pub const TTMP: usize = 108;
pub const M0: usize = 124;
pub const EXEC: usize = 126;
/// Where CDNA's accumulation registers start among the vector registers.
pub const ACCUMULATORS: usize = 256;

/// What a register holds before it is written: not a number, as `f32` or as either `f16`.
pub const POISON: u32 = 0x7fc0_7e00;

/// One vector register. A wave of 32 lanes uses the first half.
pub type Row = [u32; 64];

/// What a wave does after an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Goes on at this offset in the code object.
    Jump(u64),
    Barrier,
    End,
}

pub struct Wave {
    /// Its place in the workgroup.
    pub index: u8,
    pub lanes: usize,
    pub scalars: [u32; 128],
    pub scc: bool,
    pub vectors: Vec<Row>,
    /// Each lane's private memory, one after another.
    pub scratch: Vec<u8>,
    pub flow: Flow,
    /// The index of its next instruction.
    pub next: usize,
}

pub struct Group<'a> {
    pub lds: Lds,
    pub memory: &'a Memory,
    /// The address of the code object.
    pub image: u64,
    /// The instructions that the device has executed, which stand in for nanoseconds.
    pub clock: u64,
    pub workbench: Box<Workbench>,
}

impl Wave {
    pub fn new(index: u8, lanes: usize, scratch_bytes: usize) -> Self {
        Self {
            index,
            lanes,
            scalars: [POISON; 128],
            scc: false,
            // An operand is always borrowed as a pair of rows, so the last needs a neighbour.
            vectors: vec![[0; 64]; 2 * ACCUMULATORS + 1],
            scratch: vec![0; lanes * scratch_bytes],
            flow: Flow::Next,
            next: 0,
        }
    }

    /// A scalar operand of one or two words.
    #[inline]
    pub fn read(&self, place: Place, words: usize) -> u64 {
        let value = match place {
            Place::Scalar(at) if words == 1 => self.scalars[at].into(),
            Place::Scalar(at) => join(self.scalars[at], self.scalars[at + 1]),
            Place::Integer(value) => value as u64,
            Place::Literal(bits) => bits,
            Place::Float(value) if words == 1 => (value as f32).to_bits().into(),
            Place::Float(value) => value.to_bits(),
            Place::Nowhere => 0,
            Place::Vector(_) => unreachable!("no encoding has a vector register here"),
        };
        if words == 1 { value & 0xffff_ffff } else { value }
    }

    #[inline]
    pub fn write(&mut self, place: Place, words: usize, value: u64) {
        if let Place::Scalar(at) = place {
            self.scalars[at] = value as u32;
            if words == 2 {
                self.scalars[at + 1] = (value >> 32) as u32;
            }
        }
    }

    /// A scalar operand with a bit for each lane.
    #[inline]
    pub fn mask(&self, place: Place) -> u64 {
        self.read(place, self.lanes / 32)
    }

    #[inline]
    pub fn exec(&self) -> u64 {
        self.mask(Place::Scalar(EXEC))
    }

    #[inline]
    pub fn every_lane(&self) -> u64 {
        u64::MAX >> (64 - self.lanes)
    }

    /// One word of any operand, in each lane.
    #[inline]
    pub fn row(&self, place: Place) -> Row {
        match place {
            Place::Vector(at) => self.vectors[at],
            _ => [self.read(place, 1) as u32; 64],
        }
    }

    /// Writes the lanes of `mask`.
    #[inline(always)]
    pub fn put(&mut self, register: usize, values: &Row, mask: u64) {
        if mask == self.every_lane() {
            self.vectors[register] = *values;
            return;
        }
        let halves = self.vectors[register].as_chunks_mut::<32>().0;
        for (half, (old, new)) in halves.iter_mut().zip(values.as_chunks::<32>().0).enumerate() {
            let bits = (mask >> (32 * half)) as u32;
            for lane in 0..32 {
                let chosen = (bits >> lane & 1).wrapping_neg();
                old[lane] = new[lane] & chosen | old[lane] & !chosen;
            }
        }
    }
}

#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// The lanes of a mask, in ascending order.
#[inline(always)]
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 64);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
