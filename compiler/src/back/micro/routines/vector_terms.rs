//! The instructions of an elementwise program, for a vector of four elements.

use hardwire_kernels::targets::Instructions;

use super::terms::Terms;
use crate::back::micro::asm::*;
use crate::ir::{BinaryOp, DType, Rescale};
use crate::schedule::{Expr, Instruction};

/// The vector that holds no value.
const UNUSED: Q = Q(7);

impl Terms<'_> {
    pub fn suit_vectors(&self, asm: &Asm) -> bool {
        let map = self.map;
        let suits = |(at, instruction): (usize, &Instruction)| match instruction.expr {
            _ if map.wraps(at) => false,
            Expr::Load(_) | Expr::Literal(_) | Expr::Cast(_) => true,
            Expr::Binary(op, ..) => vector_op(op).is_some(),
            Expr::Rescale(.., by, shift) => map.literal(by).and(map.literal(shift)).is_some(),
            _ => false,
        };
        asm.instructions == Instructions::Helium
            && self.places.len() < UNUSED.0 as usize
            && map.streams[0].inner_step() != 0
            && map.streams.iter().all(|it| [0, it.dtype.size() as isize].contains(&it.inner_step()))
            && map.instructions.iter().enumerate().all(suits)
    }

    /// A vector with the result of an instruction: its own, or `other`.
    fn vector(&self, asm: &mut Asm, at: usize, other: Q) -> Q {
        let Some(number) = self.map.literal(at) else { return Q(self.homes[at] as u32) };
        asm.fill_vector(other, number);
        other
    }

    pub fn in_vectors(&self, asm: &mut Asm) {
        let (map, last) = (self.map, self.map.instructions.len() - 1);
        let access = |asm: &mut Asm, stream: usize, body: &dyn Fn(&mut Asm, DType, Reg)| {
            let place = self.pointers[stream];
            let pointer =
                Some(asm.register_for(place, R1)).filter(|&own| own < SPARE).unwrap_or(R1);
            asm.get(pointer, place);
            body(asm, map.streams[stream].dtype, pointer);
            asm.put(place, pointer);
        };
        for at in (0..=last).filter(|&at| map.literal(at).is_none()) {
            let to = Q(self.homes[at] as u32);
            match map.instructions[at].expr {
                Expr::Load(operand) if map.streams[1 + operand].inner_step() == 0 => {
                    self.next(asm, 1 + operand, R0);
                    asm.vdup(to, R0);
                }
                Expr::Load(operand) => access(asm, 1 + operand, &|asm, dtype, pointer| {
                    asm.load_vector(dtype, Lanes::Words, to, pointer, true)
                }),
                Expr::Cast(x) => {
                    let x = self.vector(asm, x, to);
                    move_vector(asm, to, x);
                }
                Expr::Binary(op, a, b) => {
                    let [x, y] =
                        [(a, UNUSED), (b, if map.literal(a).is_some() { to } else { UNUSED })];
                    let [x, y] = [x, y].map(|(at, other)| self.vector(asm, at, other));
                    asm.vector(vector_op(op).expect("it suits vectors"), to, x, y);
                }
                Expr::Rescale(rescale, x, by, shift) => {
                    self.rescale_vector(asm, rescale, to, [x, by, shift])
                }
                expr => unreachable!("{expr:?} does not suit vectors"),
            }
        }
        let value = self.vector(asm, last, UNUSED);
        access(asm, 0, &|asm, dtype, pointer| {
            asm.store_vector(dtype, Lanes::Words, value, pointer, true)
        });
    }

    fn rescale_vector(
        &self,
        asm: &mut Asm,
        rescale: Rescale,
        to: Q,
        arguments @ [x, by, shift]: [usize; 3],
    ) {
        let [by, shift] = [by, shift].map(|at| self.map.literal(at).expect("it suits vectors"));
        let (exact, x) = (self.exact_shift(rescale, arguments), self.vector(asm, x, to));
        let with = |asm: &mut Asm, op, number: i32, neutral: i32| {
            if number != neutral {
                asm.set(R0, number);
                asm.vector_with(op, to, to, R0, UNUSED);
            }
        };
        move_vector(asm, to, x);
        with(asm, VectorOp::Add, rescale.from_zero.wrapping_neg(), 0);
        let left = exact.unwrap_or(i32::from(rescale.lift) + shift.max(0));
        if left > 0 {
            asm.vector_shift(to, to, left, false);
        }
        if exact.is_none() {
            self.number(asm, R0, by);
            self.scaling(rescale, arguments).scale_vector(
                asm,
                to,
                R0,
                (-shift).clamp(0, 31),
                UNUSED,
            );
        }
        with(asm, VectorOp::Add, rescale.zero, 0);
        with(asm, VectorOp::Max, rescale.low, i32::MIN);
        with(asm, VectorOp::Min, rescale.high, i32::MAX);
    }
}

fn vector_op(op: BinaryOp) -> Option<VectorOp> {
    Some(match op {
        BinaryOp::Add => VectorOp::Add,
        BinaryOp::Sub => VectorOp::Sub,
        BinaryOp::Mul => VectorOp::Mul,
        BinaryOp::And => VectorOp::And,
        BinaryOp::Min => VectorOp::Min,
        BinaryOp::Max => VectorOp::Max,
        _ => return None,
    })
}

fn move_vector(asm: &mut Asm, to: Q, from: Q) {
    if to != from {
        asm.vector(VectorOp::And, to, from, from);
    }
}
