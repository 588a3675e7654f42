//! Threads that share the parts of each step.
//!
//! The calling thread follows the schedule, runs part 0 of a step and offers part `t` to worker
//! `t`, so that a core keeps the same rows from layer to layer. It takes back any part that has not
//! been started by the time it is free: a worker that is asleep or has lost its core holds up nothing.
//! The larger kernels also take pieces of parts that are behind, as one on a slower core is.

use std::boxed::Box;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::vec::Vec;
use std::{fmt, hint, io};

use hardwire_kernels::cpu::{Context, Function};
use hardwire_kernels::words::Table;

use super::claims::Ledger;
use super::pinning::pin;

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

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Apart<T>(pub T);

/// The latest step. All the workers watch this one cache line.
#[derive(Default)]
struct Notice {
    /// A [`Round`].
    round: AtomicU64,
    /// Its lifetime really ends when all of its parts are done.
    job: UnsafeCell<Option<Job<'static>>>,
}

/// A kernel, and what the contexts of its parts have in common.
#[derive(Clone, Copy)]
struct Job<'a> {
    kernel: Function,
    arena: *mut u8,
    weights: *const u8,
    table: Table<'a>,
    parts: usize,
}

impl Job<'_> {
    /// # Safety
    /// The job is that round's, and the part is the caller's.
    unsafe fn run(self, part: usize, ledger: &Ledger, round: Round) {
        let Self { kernel, arena, weights, table, parts } = self;
        let page = ledger.page(round.count(), parts);
        let claims = page.as_ref().map(|page| page as _);
        // SAFETY: `launch` was promised that the kernel can be called on each part.
        unsafe { kernel(&Context { arena, weights, table, part, parts, claims }) }
    }
}

/// A count of the steps so far, and in the low bits the number of workers that the latest has parts for.
#[derive(Clone, Copy, Default, PartialEq)]
struct Round(u64);

impl Round {
    /// The count then takes centuries to wrap, at one step in each microsecond.
    const WORKER_BITS: u32 = 9;

    fn next(self, workers: usize) -> Self {
        Self((self.count() + 1) << Self::WORKER_BITS | workers as u64)
    }

    fn count(self) -> u64 {
        self.0 >> Self::WORKER_BITS
    }

    fn workers(self) -> usize {
        (self.0 % (1 << Self::WORKER_BITS)) as usize
    }
}

#[derive(Default)]
struct Seat {
    /// Twice the count of the latest round whose part was taken, and one more once it is done.
    progress: Apart<AtomicU64>,
    asleep: AtomicBool,
}

impl Seat {
    /// Only one thread is told that it has the part.
    fn take(&self, round: Round) -> bool {
        self.progress.0.fetch_max(2 * round.count(), Relaxed) < 2 * round.count()
    }

    fn is_untaken(&self, round: Round) -> bool {
        self.progress.0.load(Relaxed) < 2 * round.count()
    }

    fn finish(&self, round: Round) {
        self.progress.0.store(2 * round.count() + 1, Release);
    }

    fn is_done(&self, round: Round) -> bool {
        self.progress.0.load(Acquire) > 2 * round.count()
    }
}

struct Shared {
    notice: Apart<Notice>,
    seats: Box<[Seat]>,
    ledger: Ledger,
    closed: AtomicBool,
}

// SAFETY: `job` is written only when every part of the last round is done, and read only by a
// thread that has taken a part and not finished it. The parts of a step write separate bytes.
unsafe impl Sync for Shared {}
// SAFETY: the pointers in `job` are used only within a run, while `launch` borrows their targets.
unsafe impl Send for Shared {}

/// The threads of one model. A run allocates nothing on any of them.
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts `threads - 1` workers: the thread that runs the model is the other.
    pub fn with_options(threads: usize, options: PoolOptions<'_>) -> io::Result<Self> {
        let threads = threads.min(1 << Round::WORKER_BITS);
        let shared = Shared {
            notice: Apart::default(),
            seats: (1..threads).map(|_| Seat::default()).collect(),
            ledger: Ledger::new(threads),
            closed: AtomicBool::new(false),
        };
        let mut pool = Self { shared: Arc::new(shared), workers: Vec::new() };
        for index in 0..pool.shared.seats.len() {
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

    /// # Safety
    /// The kernel can be called on each part of the context, and no other launch is under way.
    pub(super) unsafe fn launch(&self, kernel: Function, context: Context<'_>) {
        let Shared { notice: Apart(notice), seats, ledger, .. } = &*self.shared;
        let seats = &seats[..seats.len().min(context.parts - 1)];
        let round = Round(notice.round.load(Relaxed)).next(seats.len());
        let Context { arena, weights, table, parts, .. } = context;
        let job = Job { kernel, arena, weights, table, parts };
        // SAFETY: the last round is done, and this one is done before `context` ends.
        unsafe { *notice.job.get() = Some(std::mem::transmute::<Job<'_>, Job<'static>>(job)) };
        ledger.open(round.count());
        let _join = Join(seats, round);
        notice.round.store(round.0, Release);
        fence(SeqCst);
        for (seat, worker) in seats.iter().zip(&self.workers) {
            if seat.asleep.load(Relaxed) && seat.asleep.swap(false, Relaxed) {
                worker.thread().unpark();
            }
        }
        for part in (0..1).chain(seats.len() + 1..context.parts) {
            // SAFETY: no worker was offered this part.
            unsafe { job.run(part, ledger, round) }
        }
        for (index, _) in seats.iter().enumerate().filter(|(_, seat)| seat.is_untaken(round)) {
            serve(&self.shared, index, round.0);
        }
    }
}

/// Waits for the parts that workers have taken, even if the calling thread unwinds.
struct Join<'a>(&'a [Seat], Round);

impl Drop for Join<'_> {
    fn drop(&mut self) {
        let Self(seats, round) = *self;
        for seat in seats {
            if seat.is_untaken(round) && seat.take(round) {
                seat.finish(round);
            }
            let mut patience = Patience::default();
            while !seat.is_done(round) {
                patience.pause();
            }
        }
    }
}

/// Runs a seat's part, unless it has been taken. A panic here aborts: the run cannot finish.
extern "C" fn serve(shared: &Shared, index: usize, round: u64) {
    let seat = &shared.seats[index];
    if seat.take(Round(round)) {
        // SAFETY: the job stays as `launch` set it until this part is done.
        unsafe {
            if let Some(job) = *shared.notice.0.job.get() {
                job.run(index + 1, &shared.ledger, Round(round));
            }
        }
        seat.finish(Round(round));
    }
}

fn work(shared: &Shared, index: usize, idle: Idle) {
    const AWAKE: Duration = Duration::from_millis(1);
    let (seat, latest) = (&shared.seats[index], || Round(shared.notice.0.round.load(Acquire)));
    let (mut patience, mut seen) = (Patience::default(), Round::default());
    while !shared.closed.load(Acquire) {
        let round = latest();
        if round != seen {
            if index < round.workers() {
                serve(shared, index, round.0);
            }
            (patience, seen) = (Patience::default(), round);
        } else if patience.pause() > AWAKE && idle == Idle::Sleep {
            seat.asleep.store(true, Relaxed);
            // Pairs with the fence in `launch`: one side sees the other's store.
            fence(SeqCst);
            if latest() == seen {
                thread::park();
            }
            seat.asleep.store(false, Relaxed);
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
