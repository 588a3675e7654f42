//! Fits inputs and outputs of any allowed size to the schedule that runs them.
//!
//! Each tensor starts at its port's offset, dense. An input is then spread out in place to the
//! schedule's sizes, and an output is gathered back.

use hardwire_program::{Port, Program, Schedule, Shortfall, Staircase};

use crate::{Error, ErrorKind};

/// A schedule, and sizes of the dimensions that it can run.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    program: Program<'static>,
    index: usize,
    schedule: &'static Schedule,
    sizes: &'a [usize],
}

impl<'a> Layout<'a> {
    /// A schedule at its own sizes.
    pub fn of(program: Program<'static>, index: usize) -> Self {
        let schedule = &program.schedules()[index];
        Self { program, index, schedule, sizes: program.list(schedule.sizes) }
    }

    /// The smallest schedule of an entry that can run these sizes.
    pub fn choose(
        program: Program<'static>,
        entry: usize,
        sizes: &'a [usize],
    ) -> Result<Self, Error> {
        let entry = program.entry(entry);
        let dimensions = program.dimensions(entry);
        if sizes.len() != dimensions.len() {
            let detail = format_args!("{} open dimensions, not {}", dimensions.len(), sizes.len());
            return Err(Error::new(ErrorKind::Size, "the model has ").with(&detail));
        }
        let fits = |schedule: &Schedule, at: usize| {
            let most = program.list(schedule.sizes)[at];
            (dimensions[at].padded_from.get().unwrap_or(most)..=most).contains(&sizes[at])
        };
        let schedules = program.schedules().get(entry.schedules()).unwrap_or_default();
        let all = || 0..sizes.len();
        let Some(index) = schedules.iter().position(|it| all().all(|at| fits(it, at))) else {
            let is_unfit = |&at: &usize| !schedules.iter().any(|schedule| fits(schedule, at));
            let at = all().find(is_unfit).unwrap_or_default();
            let refusal = program.text(dimensions[at].refusal);
            return Err(Error::new(ErrorKind::Size, refusal).with(&sizes[at]));
        };
        Ok(Self { sizes, ..Self::of(program, entry.schedules[0] + index) })
    }

    /// The schedule's index.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The ports of the inputs.
    pub fn inputs(&self) -> &'static [Port] {
        self.program.list(self.schedule.inputs.ports)
    }

    /// The ports of the outputs.
    pub fn outputs(&self) -> &'static [Port] {
        self.program.list(self.schedule.outputs.ports)
    }

    /// A port's name.
    pub fn name(&self, port: &Port) -> &'static str {
        self.program.text(port.name)
    }

    /// The shape that a port has at these sizes.
    pub fn shape(&self, port: &Port) -> impl Iterator<Item = usize> + Clone + use<'a> {
        let (staircases, sizes) = (self.program.list(port.staircases), self.sizes);
        self.program.list(port.shape).iter().enumerate().map(move |(axis, &padded)| {
            let lost = |&Staircase { dimension, top, run, rise, .. }| {
                ((top - sizes[dimension]) / run).saturating_mul(rise)
            };
            padded.saturating_sub(staircases.iter().find(|it| it.axis == axis).map_or(0, lost))
        })
    }

    /// The bytes that a port has at these sizes.
    pub fn bytes(&self, port: &Port) -> usize {
        port.dtype.get().size() * self.shape(port).product::<usize>()
    }

    /// Whether these are the schedule's own sizes, so that nothing is padded.
    pub fn is_exact(&self) -> bool {
        self.sizes == self.program.list(self.schedule.sizes)
    }

    /// Whether the caller's tensors are all that the block of inputs needs.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_exact() && self.schedule.shortfalls.is_empty()
    }

    /// Refuses sizes that would need padding.
    pub fn check_exact(&self) -> Result<(), Error> {
        let (sizes, own) = (self.sizes, self.program.list(self.schedule.sizes));
        let detail = format_args!("{sizes:?} to {own:?}; call `run`, or pad them yourself");
        let refusal = Error::new(ErrorKind::Size, "this way to run does not pad the sizes ");
        if self.is_exact() { Ok(()) } else { Err(refusal.with(&detail)) }
    }

    /// Copies one input to its place in the block of inputs.
    pub fn write(&self, block: &mut [u8], input: usize, bytes: &[u8]) -> Result<(), Error> {
        let port = &self.inputs()[input];
        if bytes.len() != self.bytes(port) {
            let [needed, given] =
                [self.bytes(port), bytes.len()].map(|it| it / port.dtype.get().size());
            let detail =
                format_args!("`{}` needs {needed} elements, but has {given}", self.name(port));
            return Err(Error::new(ErrorKind::Size, "input ").with(&detail));
        }
        block[port.offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// One output of a run, in its block.
    pub fn read<'b>(&self, block: &'b [u8], output: usize) -> &'b [u8] {
        let port = &self.outputs()[output];
        &block[port.offset..][..self.bytes(port)]
    }

    /// Moves the fields of the caller's struct of inputs, which starts the block, to their ports. It
    /// also zeroes the gaps between them, which a struct leaves uninitialised and later steps reuse.
    pub fn unpack(&self, block: &mut [u8]) {
        let (ports, mut next) = (self.inputs(), block.len());
        for (at, port) in ports.iter().enumerate().rev() {
            let (from, bytes) = (self.field_offset(ports, at), self.bytes(port));
            if from != port.offset {
                block.copy_within(from..from + bytes, port.offset);
            }
            block[port.offset + bytes..next].fill(0);
            next = port.offset;
        }
    }

    /// Moves the outputs together, so that the caller's struct starts the block.
    pub fn pack(&self, block: &mut [u8]) {
        let ports = if self.is_exact() { &[] } else { self.outputs() };
        for (at, port) in ports.iter().enumerate().skip(1) {
            block.copy_within(
                port.offset..port.offset + self.bytes(port),
                self.field_offset(ports, at),
            );
        }
    }

    /// Where a port lies in a `repr(C)` struct of tensors of these sizes.
    fn field_offset(&self, ports: &[Port], at: usize) -> usize {
        let start = |end: usize, port: &Port| end.next_multiple_of(port.dtype.get().size());
        if self.is_exact() {
            return ports[at].offset;
        }
        start(
            ports[..at].iter().fold(0, |end, port| start(end, port) + self.bytes(port)),
            &ports[at],
        )
    }

    pub(crate) fn pad(&self, block: &mut [u8]) {
        for port in self.inputs().iter().filter(|_| !self.is_exact()) {
            self.spread(port, 0, block, [port.offset; 2]);
            let Rows { given: (rows, _), padded: (all_rows, stride) } = self.rows(port, 0);
            for row in (rows..all_rows).filter(|_| port.repeats.get()) {
                block.copy_within(port.offset..port.offset + stride, port.offset + row * stride);
            }
        }
        for &Shortfall { dimension, offset } in self.program.list(self.schedule.shortfalls) {
            let short = self.program.list(self.schedule.sizes)[dimension] - self.sizes[dimension];
            block[offset..][..size_of::<i64>()].copy_from_slice(&(short as i64).to_le_bytes());
        }
    }

    pub(crate) fn trim(&self, block: &mut [u8]) {
        for port in self.outputs().iter().filter(|_| !self.is_exact()) {
            self.gather(port, 0, block, [port.offset; 2]);
        }
    }

    fn rows(&self, port: &Port, axis: usize) -> Rows {
        let rows = |mut shape: &mut dyn Iterator<Item = usize>| {
            let count = shape.nth(axis).unwrap_or(1);
            (count, port.dtype.get().size() * (&mut shape).product::<usize>())
        };
        let padded = rows(&mut self.program.list(port.shape).iter().copied());
        Rows { given: rows(&mut self.shape(port)), padded }
    }

    /// The padding lies above every element that has yet to move.
    fn spread(&self, port: &Port, axis: usize, block: &mut [u8], [from, to]: [usize; 2]) {
        let Rows { given: (rows, width), padded: (all_rows, stride) } = self.rows(port, axis);
        let padding = &mut block[to + rows * stride..to + all_rows * stride];
        match (port.fill.get(), port.dtype.get().size()) {
            (0, _) => padding.fill(0),
            (bits, size) => {
                padding
                    .chunks_mut(size)
                    .for_each(|it| it.copy_from_slice(&bits.to_le_bytes()[..size]));
            }
        }
        if width != stride {
            for row in (0..rows).rev() {
                self.spread(port, axis + 1, block, [from + row * width, to + row * stride]);
            }
        } else if from != to {
            block.copy_within(from..from + rows * width, to);
        }
    }

    /// Each row lands below every element that has yet to move.
    fn gather(&self, port: &Port, axis: usize, block: &mut [u8], [from, to]: [usize; 2]) {
        let Rows { given: (rows, width), padded: (_, stride) } = self.rows(port, axis);
        if width != stride {
            for row in 0..rows {
                self.gather(port, axis + 1, block, [from + row * stride, to + row * width]);
            }
        } else if from != to {
            block.copy_within(from..from + rows * width, to);
        }
    }
}

/// One axis of a port.
struct Rows {
    /// The caller's rows, and the bytes of each.
    given: (usize, usize),
    /// The schedule's.
    padded: (usize, usize),
}
