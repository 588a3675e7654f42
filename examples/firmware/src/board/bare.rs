//! Cortex-M and RISC-V, which talk to a debugger or an emulator by semihosting.

#[cfg(target_arch = "arm")]
use cortex_m_rt::entry;
#[cfg(target_arch = "riscv32")]
use riscv_rt::entry;
use semihosting::io::{Write, stdout};
use semihosting::process::exit;

#[entry]
fn start() -> ! {
    let status = crate::listen();
    #[cfg(target_arch = "arm")]
    report_stack();
    exit(status.into())
}

pub fn write(text: &[u8]) {
    _ = stdout().and_then(|mut stdout| stdout.write_all(text));
}

/// The start-up code painted the stack, so its depth is where the paint ends.
#[cfg(target_arch = "arm")]
fn report_stack() {
    unsafe extern "C" {
        static _stack_start: u32;
        static _stack_end: u32;
    }
    let (mut word, top) = (&raw const _stack_end, &raw const _stack_start);
    // SAFETY: the words between the two symbols are RAM, and the paint ends before the top.
    while unsafe { word.read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE {
        word = word.wrapping_add(1);
    }
    write(b"stack ");
    super::write_hex((top.addr() - word.addr()) as u32);
    write(b"\n");
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(101)
}
