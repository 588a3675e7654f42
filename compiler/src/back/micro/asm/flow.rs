//! Labels, branches and loops. A branch gets the shortest form that reaches.

use super::{Asm, Op, Place, Reg, SPARE, Source};

#[derive(Clone, Copy)]
pub(in crate::back::micro) struct Label(usize);

/// A comparison of two words. Each has the number of its condition in Thumb.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::back::micro) enum Test {
    Equal = 0,
    Unequal = 1,
    /// Unsigned.
    NotBelow = 2,
    Below = 3,
    NotLess = 10,
    Less = 11,
    Greater = 12,
    NotGreater = 13,
}

impl Test {
    pub fn opposite(self) -> Self {
        use Test::*;
        let pairs = [[Equal, Unequal], [NotBelow, Below], [NotLess, Less], [Greater, NotGreater]];
        let other = pairs.into_iter().flatten().find(|&test| test as u8 == self as u8 ^ 1);
        other.expect("the tests come in pairs")
    }
}

/// The test of a branch, and on RISC-V the numbers of the registers that it compares.
pub(super) type Condition = (Test, [u32; 2]);

#[derive(Default)]
pub(super) struct Flow {
    /// Each with its place in the code that has no branches yet.
    branches: Vec<(usize, Option<Condition>, Label)>,
    /// Each one's place there, and the number of branches before it.
    labels: Vec<(usize, usize)>,
}

impl Asm {
    /// One that is yet to be placed.
    pub fn label(&mut self) -> Label {
        self.flow.labels.push((usize::MAX, 0));
        Label(self.flow.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.flow.labels[label.0] = (self.code.len(), self.flow.branches.len());
    }

    pub fn here(&mut self) -> Label {
        let label = self.label();
        self.place(label);
        label
    }

    pub fn jump(&mut self, to: Label) {
        self.flow.branches.push((self.code.len(), None, to));
    }

    pub fn branch(&mut self, x: Reg, test: Test, y: impl Into<Source>, to: Label) {
        let registers = match self.is_riscv() {
            true => self.riscv_compare(x, y.into()),
            false => self.thumb_compare(x, y.into()),
        };
        self.flow.branches.push((self.code.len(), Some((test, registers)), to));
    }

    pub fn when(&mut self, x: Reg, test: Test, y: impl Into<Source>, body: impl FnOnce(&mut Self)) {
        let after = self.label();
        self.branch(x, test.opposite(), y, after);
        body(self);
        self.place(after);
    }

    /// Replaces `x` by `y` if it passes the test against it.
    pub fn limit(&mut self, x: Reg, test: Test, y: impl Into<Source>) {
        let y = y.into();
        self.when(x, test, y, |asm| asm.set(x, y));
    }

    /// Takes 1 from a counter, and goes back unless that leaves 0.
    pub fn count_down(&mut self, counter: impl Into<Place>, top: Label) {
        let counter = counter.into();
        let register = self.fetch(counter, SPARE);
        if self.is_riscv() {
            self.apply(Op::Sub, register, 1);
            self.put(counter, register);
            return self.branch(register, Test::Unequal, 0, top);
        }
        self.thumb_decrement(register);
        self.put(counter, register);
        self.flow.branches.push((self.code.len(), Some((Test::Unequal, [0; 2])), top));
    }

    /// Has `body` do `count` items, up to `most` at a time. Each pass of the loop does a multiple of
    /// `multiple`, and any rest follows it.
    pub fn repeat(
        &mut self,
        counter: impl Into<Place>,
        count: usize,
        [multiple, most]: [usize; 2],
        mut body: impl FnMut(&mut Self, usize),
    ) {
        let (counter, most) = (counter.into(), most.next_multiple_of(multiple));
        let mut sizes = (most.div_ceil(2)..=most).filter(|size| size.is_multiple_of(multiple));
        let size = sizes.rfind(|&size| count.is_multiple_of(size)).unwrap_or(most);
        match count / size {
            0 => {}
            1 => body(self, size),
            passes => {
                self.put(counter, passes);
                let top = self.here();
                body(self, size);
                self.count_down(counter, top);
            }
        }
        if !count.is_multiple_of(size) {
            body(self, count % size);
        }
    }

    /// The machine code, which runs at any address.
    pub fn finish(self) -> Vec<u8> {
        let Flow { branches, labels } = &self.flow;
        let mut lengths = vec![0; branches.len()];
        // Branches only ever grow, so this ends.
        loop {
            let mut before = vec![0];
            lengths.iter().for_each(|length| before.push(before[before.len() - 1] + length));
            let (mut whole, mut copied, mut grew) = (Asm::new(self.instructions, 0), 0, false);
            for (index, &(at, condition, Label(label))) in branches.iter().enumerate() {
                whole.raw(&self.code[copied..at]);
                let (target, start) = (labels[label].0 + before[labels[label].1], whole.code.len());
                let distance = target as i32 - (at + before[index]) as i32;
                match self.is_riscv() {
                    true => whole.riscv_branch(condition, distance),
                    false => whole.thumb_branch(condition, distance),
                }
                grew |= whole.code.len() - start != lengths[index];
                (lengths[index], copied) = (whole.code.len() - start, at);
            }
            if !grew {
                whole.raw(&self.code[copied..]);
                return whole.code;
            }
        }
    }
}
