//! What a program can do on any target.

use hardwire_program::Program;
use hardwire_program::self_test::SelfTestError;

use crate::ports::Layout;

/// Takes the index of each step once it has run, on the thread that started the run.
pub type Observer<'a> = Option<&'a mut dyn FnMut(usize)>;

/// A program with its memory, on a CPU or a GPU. Schedules are named by their index.
#[doc(hidden)]
pub trait Engine {
    /// Why a run can fail.
    type Error: From<crate::Error>;

    /// What it runs.
    fn program(&self) -> Program<'static>;
    /// The block of inputs for a schedule's next run, aligned for any port.
    fn inputs(&mut self, schedule: usize) -> &mut [u8];
    /// The block of outputs of a schedule's last run, aligned for any port.
    fn outputs(&mut self, schedule: usize) -> &mut [u8];
    /// Runs a schedule at its own sizes. It allocates nothing.
    fn execute(&mut self, schedule: usize, observer: Observer<'_>) -> Result<(), Self::Error>;
    /// Gives the states their first values.
    fn reset(&mut self) -> Result<(), Self::Error>;

    /// Takes bytes at this offset of the next run's inputs straight from the caller's memory, if that
    /// is quicker than through [`Self::inputs`]. The answer is the same for all of a layout's inputs.
    ///
    /// # Safety
    /// The bytes can be read, and fit the block.
    unsafe fn send(
        &mut self,
        _: &Layout<'_>,
        _offset: usize,
        _: *const [u8],
    ) -> Result<bool, Self::Error> {
        Ok(false)
    }

    /// Gives the next run one of its inputs.
    fn write(
        &mut self,
        layout: &Layout<'_>,
        input: usize,
        bytes: &[u8],
    ) -> Result<(), Self::Error> {
        let port = &layout.inputs()[input];
        // SAFETY: the bytes are as many as the port has.
        if bytes.len() == layout.bytes(port) && unsafe { self.send(layout, port.offset, bytes) }? {
            return Ok(());
        }
        Ok(layout.write(self.inputs(layout.index()), input, bytes)?)
    }

    /// Pads the inputs, runs their schedule, and cuts the padding from the outputs.
    fn run(&mut self, layout: &Layout<'_>, observer: Observer<'_>) -> Result<(), Self::Error> {
        if !layout.is_whole() {
            layout.pad(self.inputs(layout.index()));
        }
        self.execute(layout.index(), observer)?;
        layout.trim(self.outputs(layout.index()));
        Ok(())
    }

    /// Checks the weights, and each entry's answer to its stored input. It leaves the states reset.
    fn self_test(&mut self) -> Result<(), SelfTestError> {
        let program = self.program();
        let tests = program.list(program.contents().self_test);
        let verdict =
            tests.first().ok_or(SelfTestError::Run)?.check_weights(program).and_then(|()| {
                tests.iter().enumerate().try_for_each(|(entry, test)| {
                    let schedule = program.entry(entry).schedules[0];
                    self.reset().map_err(|_| SelfTestError::Run)?;
                    test.prepare(program, self.inputs(schedule));
                    self.execute(schedule, None).map_err(|_| SelfTestError::Run)?;
                    test.judge(program, schedule, self.outputs(schedule))
                })
            });
        verdict.and(self.reset().map_err(|_| SelfTestError::Run))
    }
}

/// One step of a schedule, as `run_observed` reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observed {
    /// Its place in the schedule.
    pub index: usize,
    /// The layer that it runs.
    pub name: &'static str,
    /// The kernel's name.
    pub kernel: &'static str,
    /// The kernel's settings.
    pub config: &'static str,
}

impl Observed {
    #[doc(hidden)]
    pub fn new(index: usize, [name, kernel, config]: [&'static str; 3]) -> Self {
        Self { index, name, kernel, config }
    }
}
