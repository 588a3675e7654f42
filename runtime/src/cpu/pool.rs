//! Threads that share the parts of each step.
//!
//! The calling thread follows the schedule, runs part 0 of a step and offers part `t` to worker
//! `t`, so that a core keeps the same rows from layer to layer. It takes back any part that has not
//! been started by the time it is free: a worker that is asleep or has lost its core holds up nothing.

use std::boxed::Box;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::vec::Vec;
use std::{fmt, hint, io};

use hardwire_kernels::cpu::{Context, Kernel};

use super::{Hooks, Schedule, Stop};

/// What workers do between runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Idle {
    /// Sleep after a millisecond without work, so that an idle model uses no CPU.
    #[default]
    Sleep,
    /// Stay awake, which saves the time to wake at the start of each run.
    Spin,
}

/// How a pool's threads behave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolOptions<'a> {
    /// What workers do between runs.
    pub idle: Idle,
    /// The core to pin each worker to, on Linux. The calling thread is left as it is.
    pub cores: &'a [usize],
}

const EMPTY: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

#[derive(Default)]
struct Mailbox {
    part: Apart<AtomicU8>,
    asleep: Apart<AtomicBool>,
}

impl Mailbox {
    fn take(&self) -> bool {
        self.part.0.load(Relaxed) == OFFERED
            && self.part.0.compare_exchange(OFFERED, TAKEN, Acquire, Relaxed).is_ok()
    }
}

struct Shared {
    /// The current step. Its lifetime really ends when all of its parts are done.
    job: Apart<UnsafeCell<Option<(Kernel, Context<'static>)>>>,
    mailboxes: Box<[Mailbox]>,
    closed: AtomicBool,
}

// SAFETY: `job` is written only while every mailbox is empty, and read only by a thread that has
// taken a part. The parts of a step write separate bytes.
unsafe impl Sync for Shared {}
// SAFETY: as above; the pointers in `job` are not used between runs.
unsafe impl Send for Shared {}

/// The threads of one model. A run allocates nothing on any of them.
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts `threads - 1` workers: the thread that calls [`Self::run`] is the other.
    pub fn new(threads: usize) -> io::Result<Self> {
        Self::with_options(threads, PoolOptions::default())
    }

    /// The same, with a choice of how they wait and where they run.
    pub fn with_options(threads: usize, options: PoolOptions<'_>) -> io::Result<Self> {
        let mailboxes = (1..threads).map(|_| Mailbox::default()).collect();
        let shared = Shared { job: Apart::default(), mailboxes, closed: AtomicBool::new(false) };
        let mut pool = Self { shared: Arc::new(shared), workers: Vec::new() };
        for index in 0..pool.shared.mailboxes.len() {
            let (shared, idle) = (pool.shared.clone(), options.idle);
            // Starting a thread allocates on that thread, which must be over before the first run.
            let started = Arc::new(Barrier::new(2));
            let signal = started.clone();
            let worker = thread::Builder::new().name("hardwire".into()).spawn(move || {
                signal.wait();
                work(&shared, index, idle);
            })?;
            started.wait();
            let pinned = options.cores.get(index).map(|&core| pin(&worker, core));
            pool.workers.push(worker);
            pinned.transpose()?;
        }
        Ok(pool)
    }

    /// Runs every step, dividing each between the threads.
    ///
    /// # Safety
    /// As for [`Schedule::run`].
    pub unsafe fn run(
        &mut self,
        schedule: &Schedule<'_>,
        arena: *mut u8,
        weights: *const u8,
        hooks: Hooks<'_>,
    ) -> Result<(), Stop> {
        // SAFETY: the caller's promise, and `self` is borrowed exclusively.
        unsafe {
            schedule.execute(arena, weights, hooks, |kernel, context| match context.parts {
                1 => kernel(&context),
                _ => self.launch(kernel, context),
            })
        }
    }

    /// # Safety
    /// The kernel can be called on each part of the context, and no other launch is under way.
    unsafe fn launch(&self, kernel: Kernel, context: Context<'_>) {
        let mailboxes = &self.shared.mailboxes[..self.workers.len().min(context.parts - 1)];
        // SAFETY: every mailbox is empty, and is empty again before `context` ends.
        unsafe {
            let context = std::mem::transmute::<Context<'_>, Context<'static>>(context);
            *self.shared.job.0.get() = Some((kernel, context));
        }
        let _join = Join(mailboxes);
        mailboxes.iter().for_each(|mailbox| mailbox.part.0.store(OFFERED, Release));
        fence(SeqCst);
        for (mailbox, worker) in mailboxes.iter().zip(&self.workers) {
            if mailbox.asleep.0.load(Relaxed) && mailbox.asleep.0.swap(false, Relaxed) {
                worker.thread().unpark();
            }
        }
        for part in (0..1).chain(mailboxes.len() + 1..context.parts) {
            // SAFETY: no worker was offered this part.
            unsafe { kernel(&Context { part, ..context }) }
        }
        (0..mailboxes.len()).for_each(|index| _ = serve(&self.shared, index));
    }
}

/// Waits for the parts that workers have taken, even if the calling thread unwinds.
struct Join<'a>(&'a [Mailbox]);

impl Drop for Join<'_> {
    fn drop(&mut self) {
        for mailbox in self.0 {
            if mailbox.take() {
                mailbox.part.0.store(EMPTY, Release);
            }
            let mut patience = Patience::default();
            while mailbox.part.0.load(Acquire) != EMPTY {
                patience.pause();
            }
        }
    }
}

/// Runs the part in a mailbox, if there is one to take. A panic here aborts: the run cannot finish.
extern "C" fn serve(shared: &Shared, index: usize) -> bool {
    let mailbox = &shared.mailboxes[index];
    let taken = mailbox.take();
    if taken {
        // SAFETY: the job stays as `launch` set it until this mailbox is empty again.
        unsafe {
            if let Some((kernel, context)) = *shared.job.0.get() {
                kernel(&Context { part: index + 1, ..context });
            }
        }
        mailbox.part.0.store(EMPTY, Release);
    }
    taken
}

fn work(shared: &Shared, index: usize, idle: Idle) {
    const AWAKE: Duration = Duration::from_millis(1);
    let mailbox = &shared.mailboxes[index];
    let mut patience = Patience::default();
    while !shared.closed.load(Acquire) {
        if serve(shared, index) {
            patience = Patience::default();
        } else if patience.pause() > AWAKE && idle == Idle::Sleep {
            mailbox.asleep.0.store(true, Relaxed);
            // Pairs with the fence in `launch`: one side sees the other's store.
            fence(SeqCst);
            if mailbox.part.0.load(Relaxed) != OFFERED {
                thread::park();
            }
            mailbox.asleep.0.store(false, Relaxed);
            patience = Patience::default();
        }
    }
}

/// Spins for a while, and then lets other threads have the core.
#[derive(Default)]
struct Patience {
    spins: u32,
    yielding_since: Option<Instant>,
}

impl Patience {
    const SPINS: u32 = 2000;

    /// Waits a moment. Returns how long it has been yielding.
    fn pause(&mut self) -> Duration {
        if self.spins < Self::SPINS {
            self.spins += 1;
            hint::spin_loop();
            return Duration::ZERO;
        }
        thread::yield_now();
        self.yielding_since.get_or_insert_with(Instant::now).elapsed()
    }
}

#[cfg(target_os = "linux")]
fn pin(worker: &JoinHandle<()>, core: usize) -> io::Result<()> {
    use std::ffi::{c_int, c_ulong};
    use std::os::unix::thread::{JoinHandleExt, RawPthread};

    unsafe extern "C" {
        fn pthread_setaffinity_np(thread: RawPthread, bytes: usize, set: *const c_ulong) -> c_int;
    }
    const BITS: usize = c_ulong::BITS as usize;
    let refused = || io::Error::other(std::format!("a worker cannot be pinned to core {core}"));
    let mut set: [c_ulong; 1024 / BITS] = [0; _];
    *set.get_mut(core / BITS).ok_or_else(refused)? = 1 << (core % BITS);
    // SAFETY: the thread has not been joined, and the set has the stated size.
    match unsafe { pthread_setaffinity_np(worker.as_pthread_t(), size_of_val(&set), set.as_ptr()) }
    {
        0 => Ok(()),
        _ => Err(refused()),
    }
}

#[cfg(not(target_os = "linux"))]
fn pin(_: &JoinHandle<()>, _: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "workers can be pinned only on Linux"))
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker cannot unwind, so there is no error to report.
            _ = worker.join();
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &(self.workers.len() + 1)).finish()
    }
}
