//! Leaves the calling thread's tile registers configured as they were found.

use hardwire_kernels::cpu::{InstructionSet, TileConfiguration};

/// The owner's configuration, while a run has the registers. Dropping it gives them back.
pub(super) struct BorrowedTiles {
    exchange: Option<unsafe fn(&mut TileConfiguration)>,
    held: TileConfiguration,
}

impl BorrowedTiles {
    /// # Safety
    /// The processor has these instructions.
    #[inline]
    pub unsafe fn new(isa: &InstructionSet) -> Self {
        let mut tiles = Self { exchange: isa.exchange_tiles, held: TileConfiguration::default() };
        tiles.exchange();
        tiles
    }

    /// Calls the user's code with the owner's configuration, and keeps any that it sets.
    pub fn lend<T>(&mut self, call: impl FnOnce() -> T) -> T {
        self.exchange();
        // If the call unwinds, the owner already has the registers.
        let exchange = self.exchange.take();
        let result = call();
        self.exchange = exchange;
        self.exchange();
        result
    }

    #[inline]
    fn exchange(&mut self) {
        if let Some(exchange) = self.exchange {
            // SAFETY: `new` was promised the instructions, and `held` is zeros or their result.
            unsafe { exchange(&mut self.held) }
        }
    }
}

impl Drop for BorrowedTiles {
    #[inline]
    fn drop(&mut self) {
        self.exchange();
    }
}

#[cfg(test)]
mod tests {
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use hardwire_kernels::cpu::Context;

    use super::*;
    use crate::cpu::{Hooks, Schedule, Step};

    #[test]
    fn the_users_code_never_sees_a_kernels_configuration() {
        static REGISTER: AtomicU64 = AtomicU64::new(7);
        let exchange =
            |stored: &mut TileConfiguration| stored.0[0] = REGISTER.swap(stored.0[0], Relaxed);
        let isa =
            InstructionSet { exchange_tiles: Some(exchange), ..InstructionSet::new("", || true) };
        let kernel = Step::Kernel(|_: &Context<'_>| REGISTER.store(1, Relaxed), &[], 1);
        let schedule = Schedule { isa, steps: &[kernel, Step::Custom { call: 0 }, kernel] };
        let mut custom = |_| REGISTER.swap(8, Relaxed) == 7;
        let hooks = Hooks { observer: None, custom: Some(&mut custom) };
        // SAFETY: the steps touch no memory.
        let outcome = unsafe { schedule.run(core::ptr::null_mut(), core::ptr::null(), hooks) };
        assert_eq!(outcome, Ok(()));
        assert_eq!(REGISTER.load(Relaxed), 8);
    }
}
