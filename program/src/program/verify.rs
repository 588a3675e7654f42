//! The checks that make a program safe to run.

use core::fmt;

use hardwire_kernels::cpu::Kernel;
use hardwire_kernels::params::Call;
use hardwire_kernels::targets::{Gpu, Processor};
use hardwire_kernels::words::{Access, Inspection, Table, Verdict, Words};
use hardwire_kernels::{DType, require};

use super::{Image, Program};
use crate::*;

/// Why an image is no program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Its target is not one of this release's.
    UnknownTarget,
    /// It calls the kernel with this id, which is not among those on offer.
    UnknownKernel(usize),
    /// A condition does not hold.
    Broken {
        /// The index of the step that breaks it, if one does.
        step: Option<usize>,
        /// The condition, in words or as code.
        rule: &'static str,
    },
}

impl From<&'static str> for Flaw {
    fn from(rule: &'static str) -> Self {
        Self::Broken { step: None, rule }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownTarget => f.write_str("its target is unknown"),
            Self::UnknownKernel(id) => write!(f, "its kernel {id:#x} is unknown"),
            Self::Broken { step: Some(step), rule } => {
                write!(f, "step {step} breaks a rule: {rule}")
            }
            Self::Broken { step: None, rule } => write!(f, "it breaks a rule: {rule}"),
        }
    }
}

fn holds(condition: bool, rule: &'static str) -> Verdict {
    condition.then_some(()).ok_or(rule)
}

fn fits(offset: usize, length: usize, room: usize) -> bool {
    offset.checked_add(length).is_some_and(|end| end <= room)
}

/// Establishes that the words can be read as `Contents`.
pub(super) fn words(Image { words, text, .. }: Image<'_>) -> Verdict {
    Inspection { words, text, access: &mut |_| Ok(()) }.run(&Contents::FORM)
}

/// Establishes all the rest.
pub(super) fn meaning(program: Program<'_>, kernels: &[Kernel]) -> Result<(), Flaw> {
    let processor = Processor::named(program.target()).filter(|it| it.name == program.target());
    let gpu = Gpu::named(program.target());
    if processor.is_none() && gpu.is_none() {
        return Err(Flaw::UnknownTarget);
    }
    let (contents, weights) = (program.contents(), program.image().weights);
    let verifier = Verifier { program, contents, weights, kernels, gpu };
    for &id in program.list(contents.kernels) {
        let kernel = verifier.kernel(id).ok_or(Flaw::UnknownKernel(id))?;
        holds(processor.is_some_and(|it| it.has(kernel.set)), "each kernel belongs to the target")?;
    }
    verifier.memory()?;
    verifier.entries()?;
    for schedule in program.schedules() {
        verifier.ports(schedule)?;
        for (index, step) in program.list(schedule.steps).iter().enumerate() {
            verifier
                .step(schedule, step)
                .map_err(|rule| Flaw::Broken { step: Some(index), rule })?;
        }
    }
    let mut tests = program.list(contents.self_test).iter().zip(program.entries());
    Ok(tests.try_for_each(|(test, entry)| verifier.self_test(test, entry))?)
}

struct Verifier<'a> {
    program: Program<'a>,
    contents: &'a Contents,
    weights: &'a [u8],
    kernels: &'a [Kernel],
    gpu: Option<&'a Gpu>,
}

impl Verifier<'_> {
    fn kernel(&self, id: usize) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.id == id)
    }

    fn memory(&self) -> Verdict {
        let Self { contents, weights, .. } = *self;
        let is_aligned = weights.is_empty() || weights.as_ptr().addr().is_multiple_of(ALIGN);
        holds(is_aligned, "the weights start at a multiple of 64 bytes")?;
        holds(contents.state_bytes <= contents.arena_bytes, "the states lie in the arena")?;
        let first = contents.initial_state.get();
        let is_inside = first.is_none_or(|at| fits(at, contents.state_bytes, weights.len()));
        holds(is_inside, "the first state lies in the weights")?;
        require!((1..=MAX_THREADS).contains(&contents.threads), !contents.schedules.is_empty());
        require!(self.program.list(contents.dimensions).len() <= MAX_DIMENSIONS);
        Ok(())
    }

    fn entries(&self) -> Verdict {
        let (program, contents, mut ends) = (self.program, self.contents, [0, 0]);
        for entry @ Entry { dimensions, schedules, .. } in program.entries() {
            require!([dimensions[0], schedules[0]] == ends);
            require!(dimensions[0] <= dimensions[1], schedules[0] < schedules[1]);
            ends = [dimensions[1], schedules[1]];
            for schedule in program.schedules().get(entry.schedules()).unwrap_or_default() {
                require!(program.list(schedule.sizes).len() == entry.dimensions().len());
            }
        }
        let all = [program.list(contents.dimensions).len(), program.schedules().len()];
        holds(ends == all, "the entries divide the dimensions and the schedules")?;
        let tests = program.list(contents.self_test).len();
        holds(tests == 0 || tests == program.entries().len(), "each entry has a self-test, or none")
    }

    fn ports(&self, schedule: &Schedule) -> Verdict {
        let (program, sizes) = (self.program, self.program.list(schedule.sizes));
        for block in [&schedule.inputs, &schedule.outputs] {
            let is_inside = fits(block.offset, block.bytes, self.contents.arena_bytes);
            holds(is_inside, "the ports lie in the arena")?;
            let (ports, mut end) = (program.list(block.ports), 0usize);
            for port in ports {
                let (element, shape) = (port.dtype.get().size(), program.list(port.shape));
                // A dimension of 0 must not hide an overflow among the others.
                let most =
                    shape.iter().try_fold(element, |all, &size| all.checked_mul(size.max(1)));
                let bytes = most.map(|bytes| if shape.contains(&0) { 0 } else { bytes });
                let is_next = port.offset == end.next_multiple_of(element)
                    && block.offset.is_multiple_of(element);
                let bytes = bytes.filter(|&bytes| is_next && fits(port.offset, bytes, block.bytes));
                end = port.offset + bytes.ok_or("each port fits its place")?;
                let axis = port.length_axis;
                let measures = |stacked: usize| {
                    (port.dtype.get(), bytes) == (DType::I64, Some(8))
                        && ports
                            .get(stacked)
                            .is_some_and(|port| axis < program.list(port.shape).len())
                };
                holds(port.length_of.get().is_none_or(measures), "a length is an i64")?;
                for &Staircase { axis, dimension, top, run, .. } in program.list(port.staircases) {
                    require!(axis < shape.len(), run > 0);
                    require!(sizes.get(dimension).is_some_and(|&size| size <= top));
                }
            }
        }
        for shortfall in program.list(schedule.shortfalls) {
            require!(shortfall.dimension < sizes.len());
            require!(fits(shortfall.offset, size_of::<i64>(), schedule.inputs.bytes));
        }
        Ok(())
    }

    fn self_test(&self, test: &SelfTest, entry: Entry) -> Verdict {
        let (program, room) = (self.program, self.weights.len());
        let Schedule { inputs, outputs, .. } = program.schedules()[entry.schedules[0]];
        let (ports, counts) = (program.list(outputs.ports), program.list(test.elements));
        let elements = |port: &Port| program.list(port.shape).iter().product();
        let suits = fits(test.input, inputs.bytes, room)
            && test.bounds.iter().all(|&at| fits(at, outputs.bytes, room))
            && fits(test.scores[0], test.scores[1].saturating_mul(4), outputs.bytes)
            && counts.len() == ports.len()
            && ports.iter().zip(counts).all(|(port, &count)| count <= elements(port));
        holds(suits, "the self-test fits the ports and the weights")
    }

    fn step(&self, schedule: &Schedule, step: &Step) -> Verdict {
        let Self { program, contents, .. } = *self;
        let is_label = |to: usize| {
            let there = program.list(schedule.steps).get(to);
            holds(matches!(there, Some(Step::Label)), "a jump goes to a label")
        };
        let is_flag = |flag: usize| holds(flag < contents.arena_bytes, "a flag lies in the arena");
        let failures = program.list(schedule.failures).len();
        let is_failure = |failure: usize| holds(failure < failures, "each failure has a message");
        match *step {
            Step::Call { kernel, parts, parameters } => {
                let id = program.list(contents.kernels).get(kernel);
                let kernel = id.and_then(|&id| self.kernel(id)).ok_or("its kernel is listed")?;
                self.call(kernel, parts, program.list(parameters))
            }
            Step::Launch { launch } => self.launch(program.one(launch), failures),
            Step::Check { check } => {
                let &Check { start, dtype, count, failure, .. } = program.one(check);
                let (dtype, room) = (dtype.get(), contents.arena_bytes);
                require!(
                    self.gpu.is_none(),
                    matches!(dtype, DType::Bool | DType::I32 | DType::I64)
                );
                require!(fits(start, count.saturating_mul(dtype.size()), room));
                is_failure(failure)
            }
            Step::Custom { call } => holds(call < contents.custom_calls, "its call is listed"),
            Step::Label => Ok(()),
            Step::Jump { to } => is_label(to),
            Step::JumpUnless { flag, to } => is_flag(flag).and(is_label(to)),
            Step::FailIf { flag, failure } => is_flag(flag).and(is_failure(failure)),
        }
    }

    fn call(&self, kernel: &Kernel, parts: usize, words: &[isize]) -> Verdict {
        require!((1..=MAX_THREADS).contains(&parts));
        let access = &mut |Access { in_arena, bytes, writes }| {
            holds(in_arena || !writes, "it does not write the weights")?;
            let room = if in_arena { self.contents.arena_bytes } else { self.weights.len() };
            let is_inside = bytes.start >= 0 && bytes.end <= room as isize;
            holds(is_inside, "its tensors lie in the arena or the weights")
        };
        Inspection { words, text: "", access }.run(kernel.form)?;
        // SAFETY: the words have just passed the inspection.
        let table = unsafe { Table::new(words) };
        let (set, sizes, weights) = (kernel.set, kernel.sizes, self.weights);
        (kernel.rule)(&Call { table, set, sizes, parts, weights, held: [false; 2] })
    }

    fn launch(&self, launch: &Launch, failures: usize) -> Verdict {
        let gpu = self.gpu.ok_or("only a GPU runs a GPU kernel")?;
        let &Launch { blocks, threads, cluster, shared_bytes, arguments, .. } = launch;
        require!(blocks > 0, u32::try_from(blocks).is_ok(), (1..=1024).contains(&threads));
        require!((1..=blocks).contains(&cluster), shared_bytes <= gpu.shared_bytes);
        let arena_bytes = self.contents.arena_bytes;
        let is_inside = |argument: &Argument| match *argument {
            Argument::Arena { offset } => offset <= arena_bytes,
            Argument::Weights { offset } => offset <= self.weights.len(),
            Argument::Alarm => true,
            Argument::Report { failure } => failure < failures,
            Argument::Tiles { tiles: Tiles { offset, sizes, strides, .. } } => {
                let last_row =
                    sizes[1..].iter().zip(strides).try_fold(offset, |at, (size, stride)| {
                        at.checked_add(size.checked_sub(1)?.checked_mul(stride)?)
                    });
                last_row.is_some_and(|at| fits(at, sizes[0], arena_bytes))
            }
        };
        let are_inside = self.program.list(arguments).iter().all(is_inside);
        holds(are_inside, "its arguments lie in the arena or the weights")
    }
}
