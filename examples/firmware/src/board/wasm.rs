//! WebAssembly with no system interface: `run-wasm.js` supplies the one import.

#[link(wasm_import_module = "host")]
unsafe extern "C" {
    #[link_name = "write"]
    fn host_write(start: *const u8, length: usize);
}

#[unsafe(no_mangle)]
extern "C" fn start() -> u8 {
    crate::listen()
}

pub fn write(text: &[u8]) {
    // SAFETY: the host only reads those bytes.
    unsafe { host_write(text.as_ptr(), text.len()) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}
