//! Who runs the parts of each step.

use hardwire_kernels::cpu::{Context, Function};

use crate::{Error, Zeroed};

/// The calling thread alone, or with a pool. The bits are the same.
///
/// # Safety
/// [`Self::share`] calls the function once for each part, and with nothing else changed.
pub unsafe trait Threads {
    /// Starts the threads, unless they are running.
    fn start(&mut self, _count: usize) -> Result<(), Error> {
        Ok(())
    }

    /// Runs every part of a step, from part 0.
    ///
    /// # Safety
    /// The context meets its contract for this kernel.
    unsafe fn share(&mut self, function: Function, mut context: Context<'_>) {
        while context.part < context.parts {
            // SAFETY: the verifier applied the kernel's rule for `parts` parts, and `part` is one
            // of them.
            unsafe { function(&context) };
            context.part += 1;
        }
    }
}

/// The calling thread does everything.
#[derive(Debug)]
pub struct Alone;

// SAFETY: it has no bytes.
unsafe impl Zeroed for Alone {}
// SAFETY: it runs the parts in turn.
unsafe impl Threads for Alone {}

#[cfg(feature = "std")]
pub use pooled::Pooled;

#[cfg(feature = "std")]
mod pooled {
    use std::boxed::Box;

    use super::{Alone, Context, Error, Function, Threads, Zeroed};
    use crate::ErrorKind;
    use crate::cpu::{Pool, PoolOptions};

    /// A pool shares the work with the calling thread.
    #[derive(Debug, Default)]
    #[repr(transparent)]
    pub struct Pooled(Option<Box<Pool>>);

    // SAFETY: zero bytes are `None` of an optional box.
    unsafe impl Zeroed for Pooled {}

    impl Pooled {
        /// Starts the threads, in place of any that are running.
        pub fn start_with(&mut self, count: usize, options: PoolOptions<'_>) -> Result<(), Error> {
            let failed = Error::new(ErrorKind::Threads, "cannot start the model's threads: ");
            let pool = Pool::with_options(count, options).map_err(|error| failed.with(&error))?;
            self.0 = Some(Box::new(pool));
            Ok(())
        }
    }

    // SAFETY: the pool gives each part to one thread, and waits for them all.
    unsafe impl Threads for Pooled {
        fn start(&mut self, count: usize) -> Result<(), Error> {
            if self.0.is_some() { Ok(()) } else { self.start_with(count, PoolOptions::default()) }
        }

        unsafe fn share(&mut self, function: Function, context: Context<'_>) {
            // SAFETY: the verifier applied the kernel's rule for `parts` parts. The pool is
            // borrowed exclusively, so no other launch is under way.
            unsafe {
                match &self.0 {
                    Some(pool) if context.parts > 1 => pool.launch(function, context),
                    _ => Alone.share(function, context),
                }
            }
        }
    }
}
