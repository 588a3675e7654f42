//! A plan that is ready to run.

use std::fmt;
use std::mem::transmute;

use hardwire_kernels::cpu::Function;
use hardwire_program::Program;
use hardwire_runtime::cpu::{self, Machine, Pooled, Threads};
use hardwire_runtime::gpu::{self, Either, Gpu, Network, Wait};
use hardwire_runtime::{Engine, Layout};

use crate::data::{self, Input, Outputs};
use crate::error::Result;
use crate::link::link;
use crate::memory::Memory;
use crate::plan::Plan;
use crate::selection::Selection;

/// A plan with an arena, states and threads of its own. A run that succeeds allocates nothing.
pub struct Instance {
    /// It borrows from the plan, so it is dropped first.
    device: Box<Device>,
    selection: Selection,
    plan: Plan,
}

enum Device {
    Cpu { build: cpu::Build, arena: Memory, threads: Pooled, _functions: Vec<Function> },
    Gpu(Network),
}

impl Device {
    fn engine(&mut self) -> Either<'_> {
        match self {
            Self::Cpu { build, arena, threads, .. } => {
                let machine = Machine::new(build, arena.as_mut(), threads);
                Either::Cpu(machine.expect("the processor and the arena were checked"))
            }
            Self::Gpu(network) => Either::Gpu(network),
        }
    }
}

impl Instance {
    /// Checks that this processor, or else the first GPU, can run the plan, and loads it there.
    ///
    /// # Safety
    /// `hardwire build` wrote the plan. Its checksum and the loader's checks catch accidents, not
    /// forgeries: a plan is a program, and one for a GPU holds machine code. Trust it as far as you
    /// would a shared library from the same place.
    pub unsafe fn new(plan: &Plan) -> Result<Self> {
        // SAFETY: the command wrote the plan.
        unsafe { Self::with(plan, None, None) }
    }

    /// The same on a GPU of your choice. A plan for a processor still runs on this one.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn on_gpu(plan: &Plan, gpu: &Gpu) -> Result<Self> {
        // SAFETY: the command wrote the plan.
        unsafe { Self::with(plan, None, Some(gpu.clone())) }
    }

    /// # Safety
    /// As for [`Self::new`], and an arena has the plan's size.
    pub(crate) unsafe fn with(
        plan: &Plan,
        arena: Option<Memory>,
        gpu: Option<Gpu>,
    ) -> Result<Self> {
        // SAFETY: the instance keeps the plan, whose parts never move, and makes the text of each
        // error its own.
        let (program, code) = unsafe {
            let code = plan.document().code.each_ref().map(|bundle| &bundle[..]);
            transmute::<(Program<'_>, [&[u8]; 2]), (Program<'static>, [&'static [u8]; 2])>((
                plan.program(),
                code,
            ))
        };
        let device = if plan.is_for_gpu() {
            let gpu = gpu.map_or_else(|| Gpu::open(0, Wait::Auto), Ok)?;
            // SAFETY: the command wrote the kernels, and a plan has no custom calls.
            Device::Gpu(Network::load(&gpu, &unsafe { gpu::Build::new(program, code, &[]) })?)
        } else {
            let (probe, functions) = link(program, plan.kernels())?;
            let (functions, mut threads) = (Vec::from_iter(functions), Pooled::default());
            threads.start(program.contents().threads)?;
            // SAFETY: `link` gave the probe and the functions, and the device keeps their vector.
            let build = unsafe {
                cpu::Build::new(program, probe, &*std::ptr::from_ref(&functions[..]), &[])
            };
            let arena = arena.map_or_else(|| Memory::zeroed(plan.arena_bytes()), Ok)?;
            Device::Cpu { build, arena, threads, _functions: functions }
        };
        let selection = Selection::new(program);
        let mut instance = Self { device: device.into(), selection, plan: plan.clone() };
        instance.reset().map(|()| instance)
    }

    /// The plan that it runs.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// # Safety
    /// Nothing `'static` that the engine gives, errors included, is kept longer than the instance.
    #[doc(hidden)]
    pub unsafe fn engine(&mut self) -> Either<'_> {
        self.device.engine()
    }

    /// Chooses the one of [`Plan::entries`] that the calls which follow resize and run. At the
    /// start, it is the first. Each entry keeps its sizes, and all share the states.
    pub fn select(&mut self, entry: &str) -> Result<()> {
        self.selection.select(self.plan.program(), entry)
    }

    /// Sets the size of each of [`Plan::dimensions`] for the runs that follow. They start as the
    /// least that has a schedule. A size without one is padded, as in a built binary.
    pub fn resize(&mut self, sizes: &[usize]) -> Result<()> {
        self.selection.resize(self.device.engine().program(), sizes)
    }

    pub(crate) fn layout(&mut self) -> Result<Layout<'_>> {
        self.selection.layout(self.device.engine().program())
    }

    /// Runs once on a slice for each input, in the plan's order.
    pub fn run(&mut self, inputs: &[Input<'_>]) -> Result<Outputs<'_>> {
        self.run_on(inputs.iter().copied())
    }

    pub(crate) fn run_on<'a>(
        &mut self,
        inputs: impl ExactSizeIterator<Item = Input<'a>>,
    ) -> Result<Outputs<'_>> {
        let mut engine = self.device.engine();
        let layout = self.selection.layout(engine.program())?;
        data::run(&mut engine, &layout, inputs)?;
        let place = engine.program().schedules()[layout.index()].outputs.range();
        let block = match &mut *self.device {
            Device::Cpu { arena, .. } => &arena.as_mut()[place],
            Device::Gpu(network) => network.outputs(layout.index()),
        };
        Ok(Outputs { layout, block })
    }

    /// Gives the states their first values.
    pub fn reset(&mut self) -> Result<()> {
        Ok(self.device.engine().reset()?)
    }

    /// Checks the weights in host memory, runs the input that `--self-test` stored, and compares
    /// the answer with the reference. It leaves the states reset.
    pub fn self_test(&mut self) -> Result<()> {
        data::self_test(&mut self.device.engine())
    }

    /// Moves the weights and the arena to huge pages, as a built model's method of this name does.
    /// On a GPU it does nothing.
    pub fn use_huge_pages(&mut self) -> Result<()> {
        let Either::Cpu(mut machine) = self.device.engine() else { return Ok(()) };
        Ok(machine.use_huge_pages(false)?)
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.plan).finish()
    }
}
