//! NEON's loads and stores of less than a vector.
//!
//! They are short loops in place. A call would push a whole tile of sums out of the registers.

use core::arch::aarch64::uint8x16_t;
use core::arch::asm;

/// The first `count` bytes, and zeros after them.
///
/// # Safety
/// `from` has that many, and they are at most 16.
#[inline(always)]
pub unsafe fn load(from: *const u8, count: usize) -> uint8x16_t {
    let bytes;
    // SAFETY: it reads those bytes from the last, singly until whole words are left.
    unsafe {
        asm!(
            "movi {bytes:v}.2d, #0",
            "2: tst {count}, #3", "b.eq 3f",
            "sub {count}, {count}, #1", "ldr {part:b}, [{from}, {count}]",
            "ext {bytes:v}.16b, {bytes:v}.16b, {bytes:v}.16b, #15", "mov {bytes:v}.b[0], {part:v}.b[0]",
            "b 2b",
            "3: subs {count}, {count}, #4", "b.lo 4f", "ldr {part:s}, [{from}, {count}]",
            "ext {bytes:v}.16b, {bytes:v}.16b, {bytes:v}.16b, #12", "mov {bytes:v}.s[0], {part:v}.s[0]",
            "b 3b",
            "4:",
            bytes = out(vreg) bytes, part = out(vreg) _, from = in(reg) from,
            count = inout(reg) count => _, options(readonly, nostack),
        );
    }
    bytes
}

/// Stores the first `count` bytes.
///
/// # Safety
/// `to` has that many, and they are at most 16.
#[inline(always)]
pub unsafe fn store(bytes: uint8x16_t, to: *mut u8, count: usize) {
    // SAFETY: it writes the whole words of those bytes, and then the rest singly.
    unsafe {
        asm!(
            "2: subs {count}, {count}, #4", "b.lo 3f", "str {bytes:s}, [{to}], #4",
            "ext {bytes:v}.16b, {bytes:v}.16b, {bytes:v}.16b, #4", "b 2b",
            "3: tst {count}, #3", "b.eq 4f", "sub {count}, {count}, #1", "str {bytes:b}, [{to}], #1",
            "ext {bytes:v}.16b, {bytes:v}.16b, {bytes:v}.16b, #1", "b 3b",
            "4:",
            bytes = inout(vreg) bytes => _, to = inout(reg) to => _, count = inout(reg) count => _,
            options(nostack),
        );
    }
}
