//! Leaves a tensor where a copy would put it: in its part of a concatenation, or in padded rows.
//!
//! Fusion does that for a tensor that nothing else reads. Here, the other readers follow it. Copies
//! are visited last first, so nested concatenations end up in the outermost one's buffer.

use super::{BufferId, Kind, Operand, Schedule, Task, View};
use crate::ir::{Layout, TensorType};

/// The tasks that use a buffer.
#[derive(Clone, Default)]
struct Users {
    tasks: Vec<usize>,
    /// The jumps and labels before the first of them.
    jumps: usize,
    /// Whether an element may be written twice, or be reached other than by strides.
    is_pinned: bool,
}

impl Schedule {
    /// Removes each copy of a whole buffer into a part of another, if `can_become` lets every task
    /// that uses the first change to use that part.
    pub fn write_in_parts(&mut self, can_become: impl Fn(&Task, &Task) -> bool) {
        let users = self.users();
        let mut is_idle = vec![false; self.tasks.len()];
        for at in (0..self.tasks.len()).rev() {
            let Some(home) = self.home(&self.tasks[at]) else { continue };
            let [from, to] = [home.from, home.to].map(|buffer| &users[buffer.0]);
            if from.is_pinned || to.is_pinned || from.jumps != to.jumps {
                continue;
            }
            let others = from.tasks.iter().copied().filter(|&user| user != at);
            is_idle[at] = self.settle(&home, others, &can_become);
        }
        let mut is_idle = is_idle.into_iter();
        self.tasks.retain(|_| is_idle.next() == Some(false));
    }

    /// Leaves a gap after each row of the buffers that `wanted` names, so that rows start at
    /// multiples of the elements that it gives.
    pub fn pad_rows(&mut self, wanted: impl Fn(&Task) -> Option<(&View, usize)>) {
        let users = self.users();
        for at in 0..self.tasks.len() {
            let Some((view, align)) = wanted(&self.tasks[at]) else { continue };
            let Some(users) = users.get(view.buffer.0).filter(|it| !it.is_pinned) else { continue };
            let strides = view.layout.axes().filter(|&(size, stride)| size > 1 && stride > 1);
            let Some(width) = strides.map(|(_, stride)| stride as usize).min() else { continue };
            let (from, dtype) = (view.buffer, view.dtype);
            let elements = self.buffers[from.0] / dtype.size();
            if view.layout.strides.last() == Some(&1)
                && elements.is_multiple_of(width)
                && !width.is_multiple_of(align)
                && (view.layout.offset % width).is_multiple_of(align)
            {
                let padded = [elements / width, width.next_multiple_of(align)];
                let to = self.buffer(&TensorType::new(dtype, padded));
                let home = Home { from, to: to.buffer, part: to.layout.narrowed(1, 0..width) };
                self.settle(&home, users.tasks.iter().copied(), &|_, _| true);
            }
        }
    }

    /// Has all these tasks use the home, or none of them. Says which.
    fn settle(
        &mut self,
        home: &Home,
        users: impl Iterator<Item = usize>,
        can_become: &dyn Fn(&Task, &Task) -> bool,
    ) -> bool {
        let changed = users.map(|user| {
            let task = home.moved(&self.tasks[user])?;
            can_become(&self.tasks[user], &task).then_some((user, task))
        });
        let Some(changed) = changed.collect::<Option<Vec<_>>>() else { return false };
        changed.into_iter().for_each(|(user, task)| self.tasks[user] = task);
        true
    }

    fn users(&self) -> Vec<Users> {
        let (mut users, mut jumps) = (vec![Users::default(); self.buffers.len()], 0);
        for (at, task) in self.tasks.iter().enumerate() {
            use Kind::{Check, Control, Custom, Scatter, Write};
            let pins =
                matches!(task.kind, Scatter(_) | Write | Custom { .. } | Check { .. } | Control(_));
            for buffer in task.buffers() {
                let own = &mut users[buffer.0];
                own.jumps = if own.tasks.is_empty() { jumps } else { own.jumps };
                own.is_pinned |= pins || own.jumps != jumps || buffer.holds_ports();
                own.tasks.extend((own.tasks.last() != Some(&at)).then_some(at));
            }
            jumps += usize::from(matches!(task.kind, Control(_)));
        }
        users
    }

    fn home(&self, task: &Task) -> Option<Home> {
        let (from, to) = (task.copied()?.as_view()?, &task.output);
        let order = from.layout.order_by_stride();
        let [whole, part] = [from, to].map(|view| view.layout.transposed(&order));
        let [whole, part] = Layout::coalesce([&whole, &part]);
        let fits = from.dtype == to.dtype
            && from.ty().bytes() == self.buffers[from.buffer.0]
            && to.ty().bytes() < self.buffers[to.buffer.0]
            && whole.is_dense()
            && part.strides.last() == Some(&1);
        fits.then_some(Home { from: from.buffer, to: to.buffer, part })
    }
}

/// The part of `to` that holds the elements of `from`, in their order.
struct Home {
    from: BufferId,
    to: BufferId,
    part: Layout,
}

impl Home {
    fn moved(&self, task: &Task) -> Option<Task> {
        let mut task = task.clone();
        let looked_up = Vec::from_iter(task.program.iter().flat_map(|it| it.looked_up()).cloned());
        if looked_up.iter().filter_map(Operand::as_view).any(|view| view.buffer == self.from) {
            return None;
        }
        let move_view = |view: &mut View| {
            if view.buffer == self.from {
                (view.buffer, view.layout) = (self.to, self.layout(&view.layout)?);
            }
            Some(())
        };
        for operand in task.operands_mut() {
            if let Operand::View(view) = operand {
                move_view(view)?;
            }
        }
        move_view(&mut task.output)?;
        Some(task)
    }

    /// The same elements in the part, unless an axis steps over the end of one of the part's.
    fn layout(&self, old: &Layout) -> Option<Layout> {
        let index = |mut position: usize| {
            let mut index = self.part.shape.clone();
            for at in index.iter_mut().rev() {
                (*at, position) = (position % *at, position / *at);
            }
            index
        };
        let mut last = index(old.offset);
        let mut new = Layout { offset: self.part.position(&last), ..old.clone() };
        for (axis, (size, stride)) in old.axes().enumerate().filter(|(_, (size, _))| *size > 1) {
            let step = index(stride.try_into().ok()?);
            last.iter_mut().zip(&step).for_each(|(at, step)| *at += (size - 1) * step);
            new.strides[axis] = (self.part.position(&step) - self.part.offset) as isize;
        }
        last.iter().zip(&self.part.shape).all(|(at, size)| at < size).then_some(new)
    }
}
