//! The instructions of an elementwise program, for one element.

use std::collections::HashMap;

use super::Places;
use super::rescale::Scaling;
use crate::back::micro::asm::*;
use crate::back::micro::map::{Computed, Map};
use crate::ir::{BinaryOp, ReduceOp, Rescale, UnaryOp};
use crate::schedule::Expr;

pub(super) struct Terms<'a> {
    pub map: &'a Map,
    pub pointers: Vec<Place>,
    table: Slot,
    /// Which of the homes each instruction's result has, unless it is a literal.
    pub homes: Vec<usize>,
    pub places: Vec<Place>,
    /// The large numbers that are set up once.
    numbers: HashMap<i32, Slot>,
}

impl<'a> Terms<'a> {
    pub fn new(
        asm: &mut Asm,
        map: &'a Map,
        pointers: Vec<Place>,
        table: Slot,
        mut free: Places,
    ) -> Self {
        let (mut holders, mut homes) = (Vec::<usize>::new(), Vec::new());
        for at in 0..map.instructions.len() {
            let is_free = |holder: &usize| map.last_reader(*holder) <= at;
            let home = holders.iter().position(is_free).unwrap_or(holders.len());
            if map.literal(at).is_none() {
                holders.resize(holders.len().max(home + 1), at);
                holders[home] = at;
            }
            homes.push(home);
        }
        let places = holders.iter().map(|_| free.take(asm)).collect();
        let mut terms = Self { map, pointers, table, homes, places, numbers: HashMap::new() };
        let doubling = u32::from(!terms.suit_vectors(asm));
        for instruction in &map.instructions {
            if let Expr::Rescale(_, _, by, _) = instruction.expr
                && let Some(number) = map.literal(by).map(|by| by << doubling)
            {
                let slot = asm.slot();
                asm.put(slot, number);
                terms.numbers.insert(number, slot);
            }
        }
        terms
    }

    pub fn number(&self, asm: &mut Asm, to: Reg, number: i32) -> Reg {
        match self.numbers.get(&number) {
            Some(&slot) => asm.get(to, slot),
            None => asm.set(to, number),
        }
        to
    }

    /// A register with the result of an instruction: its own, or `other`.
    fn value(&self, asm: &mut Asm, at: usize, other: Reg) -> Reg {
        match self.map.literal(at) {
            Some(number) => self.number(asm, other, number),
            None => asm.fetch(self.places[self.homes[at]], other),
        }
    }

    fn copy(&self, asm: &mut Asm, to: Reg, at: usize) {
        let from = self.value(asm, at, to);
        asm.set(to, from);
    }

    fn source(&self, asm: &mut Asm, at: usize, other: Reg) -> Source {
        self.map.literal(at).map_or_else(|| self.value(asm, at, other).into(), Source::Number)
    }

    /// Loads a stream's element, and moves on to the next.
    pub fn next(&self, asm: &mut Asm, stream: usize, to: Reg) {
        let (pointer, it) = (asm.fetch(self.pointers[stream], R1), &self.map.streams[stream]);
        asm.load_next(it.dtype, to, pointer, it.inner_step());
        asm.put(self.pointers[stream], pointer);
    }

    pub fn in_scalars(&self, asm: &mut Asm) {
        let (map, last) = (self.map, self.map.instructions.len() - 1);
        for at in (0..=last).filter(|&at| map.literal(at).is_none()) {
            let (home, dtype) = (self.places[self.homes[at]], map.instructions[at].dtype);
            let result = self.scalar(asm, at, asm.register_for(home, R0));
            if map.wraps(at) {
                let unused = 32 - 8 * dtype.size();
                asm.apply(Op::Left, result, unused);
                asm.apply(
                    if dtype.is_signed() { Op::Right } else { Op::RightUnsigned },
                    result,
                    unused,
                );
            }
            asm.put(home, result);
        }
        let (output, value) = (&map.streams[0], self.value(asm, last, R0));
        let pointer = asm.fetch(self.pointers[0], R1);
        asm.store_next(output.dtype, value, pointer, output.inner_step());
        asm.put(self.pointers[0], pointer);
    }

    /// Leaves a result in `to`, which may be the home of an argument, or else in `R0`.
    fn scalar(&self, asm: &mut Asm, at: usize, to: Reg) -> Reg {
        match self.map.instructions[at].expr {
            Expr::Load(operand) => self.next(asm, 1 + operand, to),
            Expr::Computed => return self.computed(asm),
            Expr::Cast(x) => self.copy(asm, to, x),
            Expr::Unary(op, x) => {
                self.copy(asm, to, x);
                match op {
                    UnaryOp::Abs => asm.when(to, Test::Less, 0, |asm| asm.negate(to, to)),
                    UnaryOp::Not => asm.apply(Op::Xor, to, 1),
                    _ => asm.negate(to, to),
                }
            }
            Expr::Binary(op, a, b) => return self.binary(asm, op, to, [a, b]),
            Expr::Select(condition, a, b) => {
                self.copy(asm, R0, b);
                let condition = self.value(asm, condition, R1);
                asm.when(condition, Test::Unequal, 0, |asm| self.copy(asm, R0, a));
                return R0;
            }
            Expr::Rescale(rescale, x, by, shift) => self.rescale(asm, rescale, to, [x, by, shift]),
            expr => unreachable!("a map with {expr:?} gets no machine code"),
        }
        to
    }

    fn binary(&self, asm: &mut Asm, op: BinaryOp, to: Reg, [a, b]: [usize; 2]) -> Reg {
        let (x, y) = (self.value(asm, a, R0), self.source(asm, b, R1));
        let op = match op {
            BinaryOp::Add => Op::Add,
            BinaryOp::Sub => Op::Sub,
            BinaryOp::Mul => Op::Mul,
            BinaryOp::And => Op::And,
            BinaryOp::Or => Op::Or,
            BinaryOp::Xor => Op::Xor,
            BinaryOp::Shl => Op::Left,
            BinaryOp::Shr => Op::Right,
            BinaryOp::Min | BinaryOp::Max => {
                let to = if to == x { to } else { R0 };
                asm.set(to, x);
                asm.limit(to, if op == BinaryOp::Min { Test::Greater } else { Test::Less }, y);
                return to;
            }
            comparison => {
                let test = match comparison {
                    BinaryOp::Eq => Test::Equal,
                    BinaryOp::Lt => Test::Less,
                    _ => Test::NotGreater,
                };
                asm.set(R2, 0);
                asm.when(x, test, y, |asm| asm.set(R2, 1));
                return R2;
            }
        };
        if matches!(op, Op::Left | Op::Right)
            && !self.map.ranges[b].iter().all(|by| (0..32).contains(by))
        {
            // Any other count shifts every bit out.
            asm.set(R0, x);
            asm.set(R1, y);
            asm.when(R1, Test::NotBelow, 32, |asm| {
                asm.set(R1, 31);
                asm.apply(op, R0, 1);
            });
            asm.apply(op, R0, R1);
            return R0;
        }
        asm.op(op, to, x, y);
        to
    }

    pub fn scaling(&self, rescale: Rescale, [x, by, shift]: [usize; 3]) -> Scaling {
        let ranges = &self.map.ranges;
        let [least, most] = ranges[x].map(|end| end - i128::from(rescale.from_zero));
        let may_wrap =
            most << (i128::from(rescale.lift) + ranges[shift][1].clamp(0, 31)) > i32::MAX.into();
        Scaling {
            rescale,
            keeps_negatives: rescale.low < rescale.zero && (least < 0 || may_wrap),
            may_not_shift: false,
            is_normal: ranges[by][0] >= 1 << 30,
        }
    }

    /// The shift to the left that is all of a rescale's product, if one is. A sum has one such.
    pub fn exact_shift(&self, rescale: Rescale, [x, by, shift]: [usize; 3]) -> Option<i32> {
        let shift = self.map.literal(shift).filter(|_| self.map.literal(by) == Some(1 << 30))?;
        let (left, lift) = (shift.max(0), i32::from(rescale.lift));
        let fits = |end: &i128| {
            i32::try_from((end - i128::from(rescale.from_zero)) << (lift + left)).is_ok()
        };
        Some(lift + shift - 1).filter(|&by| by >= 0 && self.map.ranges[x].iter().all(fits))
    }

    fn rescale(
        &self,
        asm: &mut Asm,
        rescale: Rescale,
        to: Reg,
        arguments @ [x, by, shift]: [usize; 3],
    ) {
        let (scaling, exact) =
            (self.scaling(rescale, arguments), self.exact_shift(rescale, arguments));
        match self.map.literal(by) {
            _ if exact.is_some() => {}
            Some(by) => _ = self.number(asm, R1, by << 1),
            None => {
                let by = self.value(asm, by, R1);
                asm.op(Op::Left, R1, by, 1);
            }
        }
        let known = self.map.literal(shift);
        if known.is_none() {
            self.copy(asm, R2, shift);
        }
        let x = self.value(asm, x, to);
        asm.op(Op::Sub, to, x, rescale.from_zero);
        if let Some(by) = exact {
            asm.apply(Op::Left, to, by);
            asm.add(to, rescale.zero);
            return scaling.clamp(asm, to);
        }
        asm.apply(Op::Left, to, i32::from(rescale.lift) + known.unwrap_or(0).max(0));
        let done = asm.label();
        if known.is_none() && self.map.ranges[shift][1] >= 0 {
            asm.when(R2, Test::NotLess, 0, |asm| {
                asm.apply(Op::Left, to, R2);
                scaling.scale(asm, to, R1, 0.into());
                asm.jump(done);
            });
        }
        if known.is_none() {
            asm.negate(R2, R2);
        }
        scaling.scale(asm, to, R1, known.map_or(R2.into(), |shift| (-shift).clamp(0, 31).into()));
        asm.place(done);
        scaling.clamp(asm, to);
    }

    /// What the last stream gives.
    fn computed(&self, asm: &mut Asm) -> Reg {
        let (stream, it) = (self.pointers.len() - 1, &self.map.streams[self.pointers.len() - 1]);
        match self.map.computed.as_ref().expect("the program reads it") {
            Computed::Entry(table) => {
                let length = table.elements();
                self.next(asm, stream, R0);
                if it.dtype.is_signed() {
                    asm.when(R0, Test::Less, 0, |asm| asm.add(R0, length));
                }
                if it.dtype.size() > 1 || length < 256 {
                    asm.limit(R0, Test::Less, 0);
                    asm.limit(R0, Test::Greater, length - 1);
                }
                asm.apply(Op::Mul, R0, table.dtype().size());
                asm.get(R1, self.table);
                asm.load(table.dtype(), R0, R1, R0);
            }
            &Computed::Total { op, length, stride } => {
                let (step, counter) = (stride * it.dtype.size() as isize, asm.slot());
                asm.get(R1, self.pointers[stream]);
                asm.load_next(it.dtype, R0, R1, step);
                asm.repeat(counter, length - 1, [1, 4], |asm, count| {
                    for _ in 0..count {
                        asm.load_next(it.dtype, R2, R1, step);
                        match op {
                            ReduceOp::Max => asm.limit(R0, Test::Less, R2),
                            ReduceOp::Min => asm.limit(R0, Test::Greater, R2),
                            _ => asm.add(R0, R2),
                        }
                    }
                });
                asm.advance(self.pointers[stream], it.inner_step(), R1);
            }
        }
        R0
    }
}
