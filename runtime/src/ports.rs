//! Fits inputs and outputs of any allowed size to the schedule that runs them.
//!
//! The caller's tensors lie in a block like the fields of a `repr(C)` struct. Inputs are spread
//! out in place to the schedule's sizes, and outputs are gathered back in place.

use crate::{Error, ErrorKind};

/// What a model accepts.
#[derive(Debug)]
pub struct Interface {
    /// The dimensions that can change from run to run.
    pub dimensions: &'static [Dimension],
    /// One for each schedule, the smallest first.
    pub layouts: &'static [Layout],
}

/// A dimension that can change from run to run.
#[derive(Debug)]
pub struct Dimension {
    /// The message for a size that it cannot have, up to that size.
    pub refusal: &'static str,
    /// The least size that is padded to the next one up, if any is.
    pub padded_from: Option<usize>,
}

/// The ports of one schedule.
#[derive(Debug)]
pub struct Layout {
    /// The size of each dimension.
    pub sizes: &'static [usize],
    /// The inputs, in order.
    pub inputs: &'static [Port],
    /// The outputs, in order.
    pub outputs: &'static [Port],
}

/// One input or output.
#[derive(Debug)]
pub struct Port {
    /// As the user writes it.
    pub name: &'static str,
    /// The bytes of the element that pads it.
    pub fill: &'static [u8],
    /// Whether its first axis is padded with copies of the first row instead.
    pub repeats: bool,
    /// The size of each axis in the schedule, and how it follows a dimension.
    pub axes: &'static [Axis],
}

type Axis = (usize, Option<Staircase>);

/// An axis that is `rise` shorter for each whole `run` by which a dimension is below `top`.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the type describes its fields")]
pub struct Staircase {
    pub dimension: usize,
    pub top: usize,
    pub run: usize,
    pub rise: usize,
}

impl Interface {
    /// The smallest schedule that can run these sizes.
    pub fn plan(&self, sizes: &[usize]) -> Result<usize, Error> {
        let fits = |layout: &Layout, at: usize| match self.dimensions[at].padded_from {
            Some(least) => (least..=layout.sizes[at]).contains(&sizes[at]),
            None => layout.sizes[at] == sizes[at],
        };
        let all = || 0..sizes.len();
        self.layouts.iter().position(|layout| all().all(|at| fits(layout, at))).ok_or_else(|| {
            let is_unfit = |&at: &usize| !self.layouts.iter().any(|layout| fits(layout, at));
            let at = all().find(is_unfit).unwrap_or_default();
            Error::new(ErrorKind::Size, self.dimensions[at].refusal).with(&sizes[at])
        })
    }
}

impl Layout {
    /// Refuses sizes that would need padding.
    pub fn check_exact(&self, sizes: &[usize]) -> Result<(), Error> {
        if sizes == self.sizes {
            return Ok(());
        }
        let detail =
            format_args!("{sizes:?} to {:?}; call `run`, or pad them yourself", self.sizes);
        Err(Error::new(ErrorKind::Size, "this way to run does not pad the sizes ").with(&detail))
    }

    /// Copies one input to its place among the caller's tensors.
    ///
    /// # Safety
    /// `block` is this schedule's inputs, which can run `sizes`, and `T` is that input's type.
    pub unsafe fn write<T>(
        &self,
        block: *mut u8,
        sizes: &[usize],
        input: usize,
        elements: &[T],
    ) -> Result<(), Error> {
        let (port, given) = (&self.inputs[input], elements.len());
        let needed = count(port.axes, sizes);
        if given != needed {
            let detail = format_args!("`{}` needs {needed} elements, but has {given}", port.name);
            return Err(Error::new(ErrorKind::Size, "input ").with(&detail));
        }
        // SAFETY: the caller's tensors are no larger than the schedule's.
        unsafe {
            let start = block.add(offset(self.inputs, input, sizes));
            start.cast::<T>().copy_from_nonoverlapping(elements.as_ptr(), given);
        }
        Ok(())
    }

    /// One of the outputs that [`Self::gather`] left.
    ///
    /// # Safety
    /// `block` holds them for `'a`, and `T` is that output's type.
    pub unsafe fn read<'a, T>(&self, block: *const u8, sizes: &[usize], output: usize) -> &'a [T] {
        let (start, port) = (offset(self.outputs, output, sizes), &self.outputs[output]);
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(block.add(start).cast(), count(port.axes, sizes)) }
    }

    /// Pads the inputs to the schedule's sizes. It also zeroes the gaps between them, which a
    /// struct leaves uninitialised and later steps reuse.
    ///
    /// # Safety
    /// `block` is this schedule's inputs, which can run `sizes`, and holds inputs of those sizes.
    pub unsafe fn spread(&self, block: *mut u8, sizes: &[usize]) {
        let ports = self.inputs;
        let align = ports.iter().map(|port| port.fill.len()).max().unwrap_or(1);
        let mut next = end(ports, self.sizes).next_multiple_of(align);
        for (at, port) in ports.iter().enumerate().rev() {
            let (from, to) = (offset(ports, at, sizes), offset(ports, at, self.sizes));
            let gap = to + port.bytes(port.axes, self.sizes);
            // SAFETY: each port moves up, within the block, after those above it have moved.
            unsafe {
                block.add(gap).write_bytes(0, next - gap);
                port.spread(port.axes, sizes, block.add(from), block.add(to));
                let Rows { given: (rows, _), padded: (all_rows, stride) } =
                    port.rows(port.axes, sizes);
                for row in (rows..all_rows).filter(|_| port.repeats) {
                    block.add(to + row * stride).copy_from_nonoverlapping(block.add(to), stride);
                }
            }
            next = to;
        }
    }

    /// Cuts the padding from the outputs.
    ///
    /// # Safety
    /// `block` is this schedule's outputs, which can run `sizes`.
    pub unsafe fn gather(&self, block: *mut u8, sizes: &[usize]) {
        let ports = if sizes == self.sizes { &[] } else { self.outputs };
        for (at, port) in ports.iter().enumerate() {
            let (from, to) = (offset(ports, at, self.sizes), offset(ports, at, sizes));
            // SAFETY: each port moves down, within the block, after those below it have moved.
            unsafe { port.gather(port.axes, sizes, block.add(from), block.add(to)) };
        }
    }
}

/// The first axis of part of a port.
struct Rows {
    /// The caller's rows, and the bytes of each.
    given: (usize, usize),
    /// The schedule's.
    padded: (usize, usize),
}

impl Port {
    fn bytes(&self, axes: &[Axis], sizes: &[usize]) -> usize {
        self.fill.len() * count(axes, sizes)
    }

    fn rows(&self, axes: &[Axis], sizes: &[usize]) -> Rows {
        let (first, inner) = axes.split_at(axes.len().min(1));
        let rows = |sizes| (count(first, sizes), self.bytes(inner, sizes));
        Rows { given: rows(sizes), padded: rows(&[]) }
    }

    /// # Safety
    /// `from` has the caller's elements, and `to`, which is not below it, has room for the padded.
    unsafe fn spread(&self, axes: &[Axis], sizes: &[usize], from: *mut u8, to: *mut u8) {
        let Rows { given: (rows, width), padded: (all_rows, stride) } = self.rows(axes, sizes);
        // SAFETY: the padding lies above every element that has yet to move.
        unsafe {
            let (padding, bytes) = (to.add(rows * stride), (all_rows - rows) * stride);
            if self.fill.iter().all(|&byte| byte == 0) {
                padding.write_bytes(0, bytes);
            } else {
                (0..bytes)
                    .zip(self.fill.iter().cycle())
                    .for_each(|(at, &x)| padding.add(at).write(x));
            }
            if width != stride {
                for row in (0..rows).rev() {
                    self.spread(&axes[1..], sizes, from.add(row * width), to.add(row * stride));
                }
            } else if from != to {
                to.copy_from(from, rows * width);
            }
        }
    }

    /// # Safety
    /// `from` has the padded elements, and `to` is not above it.
    unsafe fn gather(&self, axes: &[Axis], sizes: &[usize], from: *mut u8, to: *mut u8) {
        let Rows { given: (rows, width), padded: (_, stride) } = self.rows(axes, sizes);
        // SAFETY: each row lands below every element that has yet to move.
        unsafe {
            if width != stride {
                for row in 0..rows {
                    self.gather(&axes[1..], sizes, from.add(row * stride), to.add(row * width));
                }
            } else if from != to {
                to.copy_from(from, rows * width);
            }
        }
    }
}

/// The elements along some axes. Without `sizes`, they are the schedule's.
fn count(axes: &[Axis], sizes: &[usize]) -> usize {
    let size = |&(padded, stairs): &Axis| {
        let lost = |it: Staircase| Some((it.top - sizes.get(it.dimension)?) / it.run * it.rise);
        padded.saturating_sub(stairs.and_then(lost).unwrap_or(0))
    };
    axes.iter().map(size).product()
}

fn end(ports: &[Port], sizes: &[usize]) -> usize {
    let after = |end: usize, port: &Port| {
        end.next_multiple_of(port.fill.len()) + port.bytes(port.axes, sizes)
    };
    ports.iter().fold(0, after)
}

fn offset(ports: &[Port], at: usize, sizes: &[usize]) -> usize {
    end(&ports[..at], sizes).next_multiple_of(ports[at].fill.len())
}
