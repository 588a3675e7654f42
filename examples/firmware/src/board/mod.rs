//! How each kind of machine starts the program, and shows what it writes.

#[cfg(target_os = "none")]
mod bare;
#[cfg(target_family = "wasm")]
mod wasm;

#[cfg(target_os = "none")]
pub use bare::write;
#[cfg(target_family = "wasm")]
pub use wasm::write;

#[cfg(not(any(target_os = "none", target_family = "wasm")))]
pub fn write(text: &[u8]) {
    print!("{}", String::from_utf8_lossy(text));
}

/// Writes a line with the bits of each number.
pub fn write_bits(numbers: &[f32]) {
    numbers.iter().for_each(|number| write_hex(number.to_bits()));
    write(b"\n");
}

/// `core::fmt` would add kilobytes of code.
fn write_hex(word: u32) {
    let digit = |at: usize| b"0123456789abcdef"[(word >> (28 - 4 * at)) as usize & 15];
    write(&core::array::from_fn::<u8, 8, _>(digit));
    write(b" ");
}
