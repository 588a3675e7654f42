//! Which tasks feed which, for reports.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Operand, Schedule, View};

impl Schedule {
    /// Each pair of a task and a later one that may read what it wrote.
    pub fn edges(&self) -> Vec<(usize, usize)> {
        let mut written = vec![Writers::default(); self.buffers.len()];
        let mut edges = BTreeSet::new();
        for (at, task) in self.tasks.iter().enumerate() {
            for view in task.operands().filter_map(Operand::as_view) {
                let writers = written[view.buffer.0].of(view.byte_span());
                edges.extend(writers.map(|writer| (writer, at)));
            }
            for view in task.writes() {
                written[view.buffer.0].add(at, view);
            }
        }
        edges.into_iter().collect()
    }
}

/// The tasks whose results a buffer still holds.
#[derive(Clone, Default)]
struct Writers {
    /// By its start, the end and the writer of each stretch that was written whole.
    whole: BTreeMap<usize, (usize, usize)>,
    /// The spans of writes with gaps, which hide nothing before them.
    strided: Vec<(Range<usize>, usize)>,
}

impl Writers {
    /// The stretches written whole that share a byte with `bytes`.
    fn meeting(&self, bytes: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        let before = self.whole.range(..bytes.end).rev();
        let stretches = before.map(|(&start, &(end, writer))| (start..end, writer));
        stretches.take_while(move |(stretch, _)| stretch.end > bytes.start)
    }

    fn of(&self, read: Range<usize>) -> impl Iterator<Item = usize> {
        let whole = self.meeting(read.clone()).map(|(_, writer)| writer);
        let meets = move |span: &Range<usize>| span.start < read.end && read.start < span.end;
        whole.chain(self.strided.iter().filter(move |it| meets(&it.0)).map(|it| it.1))
    }

    fn add(&mut self, writer: usize, view: &View) {
        let new = view.byte_span();
        if !view.layout.is_dense() {
            return self.strided.push((new, writer));
        }
        let rest = |(old, writer): (Range<usize>, usize)| {
            let parts = [old.start..old.end.min(new.start), old.start.max(new.end)..old.end];
            parts.into_iter().filter(|part| !part.is_empty()).map(move |part| (part, writer))
        };
        self.strided = self.strided.drain(..).flat_map(rest).collect();
        for old in Vec::from_iter(self.meeting(new.clone())) {
            self.whole.remove(&old.0.start);
            self.whole.extend(rest(old).map(|(part, writer)| (part.start, (part.end, writer))));
        }
        self.whole.extend((!new.is_empty()).then_some((new.start, (new.end, writer))));
    }
}

impl View {
    /// The least range of its buffer that holds it.
    pub fn byte_span(&self) -> Range<usize> {
        let (span, size) = (self.layout.span(), self.dtype.size());
        span.start * size..span.end * size
    }
}
