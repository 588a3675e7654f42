//! The memory that the device can reach. A device address is the host address of the same byte.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::collections::BTreeMap;

use crate::Result;

/// Where flat addresses reach LDS and scratch. No host pointer is this high.
pub const SHARED_APERTURE: u64 = 0x0200_0000 << 32;
pub const PRIVATE_APERTURE: u64 = 0x0300_0000 << 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pinned,
    /// A code object or a kernel's arguments, which no kernel may write.
    Constant,
}

#[derive(Clone, Copy)]
struct Block {
    start: u64,
    bytes: u64,
    kind: Kind,
}

impl Block {
    /// Whole pages, as from the driver, so that a scalar load may finish its last word.
    fn layout(bytes: u64) -> Option<Layout> {
        Some(Layout::from_size_align(bytes.max(1) as usize, 4096).ok()?.pad_to_align())
    }

    #[inline(always)]
    fn holds(&self, address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.bytes && bytes <= self.bytes - offset
    }
}

#[derive(Default)]
pub struct Memory {
    blocks: BTreeMap<u64, Block>,
    /// Neighbouring accesses nearly always fall in one block.
    latest: Cell<Option<Block>>,
}

impl Memory {
    /// New memory, in which every floating-point value is not a number.
    pub fn allocate(&mut self, bytes: u64, kind: Kind) -> Option<u64> {
        let layout = Block::layout(bytes)?;
        // SAFETY: the layout is not empty.
        let pointer = std::ptr::NonNull::new(unsafe { alloc::alloc(layout) })?;
        // SAFETY: the allocation is that long.
        unsafe { pointer.write_bytes(0xff, layout.size()) };
        let start = pointer.as_ptr() as u64;
        self.blocks.insert(start, Block { start, bytes, kind });
        Some(start)
    }

    /// A constant block with these contents.
    pub fn place(&mut self, contents: &[u8]) -> Result<u64> {
        let start = self.allocate(contents.len() as u64, Kind::Constant);
        let start = start.ok_or("the host is out of memory")?;
        // SAFETY: the block is new, and that long.
        unsafe { (start as *mut u8).copy_from(contents.as_ptr(), contents.len()) };
        Ok(start)
    }

    /// Says whether a block of this kind started there.
    pub fn free(&mut self, start: u64, kind: Kind) -> bool {
        let block = self.blocks.get(&start).filter(|block| block.kind == kind);
        let Some(layout) = block.and_then(|block| Block::layout(block.bytes)) else { return false };
        self.blocks.remove(&start);
        self.latest.set(None);
        // SAFETY: `allocate` made it with this layout, and it is no longer listed.
        unsafe { alloc::dealloc(start as *mut u8, layout) };
        true
    }

    /// The start and the bytes of the block that holds an address.
    pub fn contents(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        let Block { start, bytes, .. } = self.before(address).filter(|it| it.holds(address, 1))?;
        // SAFETY: the block is live, and all of it is initialised.
        Some((
            start,
            unsafe { std::slice::from_raw_parts(start as *const u8, bytes as usize) }.into(),
        ))
    }

    /// Puts back what [`Self::contents`] gave.
    pub fn restore(&mut self, start: u64, contents: &[u8]) {
        assert!(self.kind_of(start, contents.len() as u64).is_some());
        // SAFETY: the bytes lie in a live block.
        unsafe { (start as *mut u8).copy_from(contents.as_ptr(), contents.len()) };
    }

    /// The size of each live block of a kind.
    pub fn sizes(&self, kind: Kind) -> impl Iterator<Item = u64> {
        self.blocks.values().filter(move |block| block.kind == kind).map(|block| block.bytes)
    }

    /// The kind of the block that holds all of these bytes.
    #[inline(always)]
    pub fn kind_of(&self, address: u64, bytes: u64) -> Option<Kind> {
        match self.latest.get() {
            Some(block) if block.holds(address, bytes) => Some(block.kind),
            _ => self.search(address, bytes),
        }
    }

    fn search(&self, address: u64, bytes: u64) -> Option<Kind> {
        let block = self.before(address).filter(|block| block.holds(address, bytes))?;
        self.latest.set(Some(block));
        Some(block.kind)
    }

    fn before(&self, address: u64) -> Option<Block> {
        self.blocks.range(..=address).next_back().map(|(_, block)| *block)
    }

    #[inline(always)]
    pub fn read<const N: usize>(&self, address: u64) -> Result<[u8; N]> {
        match self.kind_of(address, N as u64) {
            // SAFETY: the bytes lie in a live block, all of which is initialised.
            Some(_) => Ok(unsafe { (address as *const [u8; N]).read() }),
            None => Err(self.stray("reads", address, N)),
        }
    }

    /// An aligned word, of which only the first byte need be in bounds: the compiler widens
    /// narrow scalar loads.
    pub fn read_word(&self, address: u64) -> Result<u32> {
        let address = address & !3;
        self.read::<1>(address)?;
        // SAFETY: blocks are whole, initialised pages.
        Ok(unsafe { (address as *const u32).read() })
    }

    #[inline(always)]
    pub fn write<const N: usize>(&self, address: u64, data: [u8; N]) -> Result<()> {
        if !matches!(self.kind_of(address, N as u64), Some(Kind::Device | Kind::Pinned)) {
            return Err(self.stray("writes", address, N));
        }
        // SAFETY: the bytes lie in a live block, to which the simulator holds no reference.
        unsafe { (address as *mut [u8; N]).write(data) };
        Ok(())
    }

    #[cold]
    fn stray(&self, verb: &str, address: u64, bytes: usize) -> String {
        let near = self.before(address).map_or(String::new(), |block| {
            let kind = if block.kind == Kind::Constant { "constant " } else { "" };
            format!(", byte {} of a {kind}block of {}", address - block.start, block.bytes)
        });
        format!("out of bounds: it {verb} {bytes} bytes at {address:#x}{near}")
    }
}
