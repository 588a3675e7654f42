//! What a program needs to start on a bare core, and to talk to its emulator.

use super::{Asm, Reg, SPARE, STACK};

impl Asm {
    /// Makes the request in `R0`, with the argument in `R1`.
    pub fn semihost(&mut self) {
        match self.is_riscv() {
            true => {
                [0x01f0_1013, 0x0010_0073, 0x4070_5013].into_iter().for_each(|it| self.word(it))
            }
            false => self.narrow(0xbeab),
        }
    }

    /// Sets the stack, and the address that a fault goes to.
    pub fn start_riscv(&mut self, stack: u32, fault: u32) {
        const TRAP_VECTOR: i32 = 0x305;
        self.set(STACK, stack as i32);
        self.set(SPARE, fault as i32);
        self.on_number(0x73, 1, 0, super::riscv::number(SPARE), TRAP_VECTOR);
    }

    pub fn instructions_retired(&mut self, to: Reg) {
        const COUNTER: i32 = 0xb02;
        self.on_number(0x73, 2, super::riscv::number(to), 0, COUNTER);
    }
}
