//! Leaves the calling thread's tile registers configured as they were found.

use hardwire_kernels::targets::{Probe, TileConfiguration};

/// The owner's configuration, while a run has the registers. Dropping it gives them back.
pub(super) struct BorrowedTiles {
    exchange: Option<unsafe fn(&mut TileConfiguration)>,
    /// Elsewhere it would only cost firmware its stack.
    #[cfg(target_arch = "x86_64")]
    held: TileConfiguration,
}

impl BorrowedTiles {
    /// # Safety
    /// The processor has these instructions.
    #[inline]
    pub unsafe fn new(probe: &Probe) -> Self {
        let mut tiles = Self {
            exchange: probe.exchange_tiles,
            #[cfg(target_arch = "x86_64")]
            held: TileConfiguration::default(),
        };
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
        #[cfg(target_arch = "x86_64")]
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

    use super::*;

    #[test]
    fn the_users_code_never_sees_a_kernels_configuration() {
        static REGISTER: AtomicU64 = AtomicU64::new(7);
        let exchange =
            |stored: &mut TileConfiguration| stored.0[0] = REGISTER.swap(stored.0[0], Relaxed);
        let probe = Probe { exchange_tiles: Some(exchange), ..Probe::new(|| true) };
        // SAFETY: this exchange needs no instructions.
        let mut tiles = unsafe { BorrowedTiles::new(&probe) };
        REGISTER.store(1, Relaxed);
        assert_eq!(tiles.lend(|| REGISTER.swap(8, Relaxed)), 7);
        assert_eq!(REGISTER.load(Relaxed), 1);
        drop(tiles);
        assert_eq!(REGISTER.load(Relaxed), 8);
    }
}
