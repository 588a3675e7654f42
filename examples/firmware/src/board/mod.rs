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
