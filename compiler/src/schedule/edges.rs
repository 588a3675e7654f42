//! Which tasks feed which, for reports.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Operand, Schedule, View};

impl Schedule {
    /// Each pair of a task and a later one that may read what it wrote.
    pub fn edges(&self) -> Vec<(usize, usize)> {
        // For each buffer, the task that last wrote each stretch.
        let mut written: Vec<Vec<(usize, Range<usize>)>> = vec![Vec::new(); self.buffers.len()];
        let mut edges = BTreeSet::new();
        for (at, task) in self.tasks.iter().enumerate() {
            for view in task.operands().filter_map(Operand::as_view) {
                let read = view.byte_span();
                let meets = |bytes: &Range<usize>| bytes.start < read.end && read.start < bytes.end;
                let writers = written[view.buffer.0].iter().filter(|(_, bytes)| meets(bytes));
                edges.extend(writers.map(|&(writer, _)| (writer, at)));
            }
            for view in task.writes() {
                let (new, stretches) = (view.byte_span(), &mut written[view.buffer.0]);
                if view.layout.is_dense() {
                    let rest = |(writer, old): (usize, Range<usize>)| {
                        [old.start..old.end.min(new.start), old.start.max(new.end)..old.end]
                            .map(|part| (writer, part))
                    };
                    *stretches =
                        stretches.drain(..).flat_map(rest).filter(|it| !it.1.is_empty()).collect();
                }
                stretches.push((at, new));
            }
        }
        edges.into_iter().collect()
    }
}

impl View {
    /// The least range of its buffer that holds it.
    pub fn byte_span(&self) -> Range<usize> {
        let (span, size) = (self.layout.span(), self.dtype.size());
        span.start * size..span.end * size
    }
}
