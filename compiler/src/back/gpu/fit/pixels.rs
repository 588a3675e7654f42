//! Has Hopper's stem scale and shift its own pixels, so that it reads a picture where it lies.

use super::edit::Uses;
use super::{Fitted, remove};
use crate::ir::{BinaryOp, DType, Layout};
use crate::schedule::{Elementwise, Expr, Kind, Operand, View};

/// The scale and the shift of each channel.
pub(in crate::back::gpu) type Pixels = Vec<[f32; 2]>;

pub(super) fn absorb_maps(tasks: &mut Vec<Fitted>, buffers: usize) {
    let (uses, mut idle) = (Uses::of(tasks.iter().map(|(task, _)| task), buffers), Vec::new());
    for at in 0..tasks.len() {
        if let Some((map, source, pixels)) = absorbed(tasks, at, &uses) {
            (tasks[at].0.inputs[0], tasks[at].1.pixels) = (source.into(), Some(pixels));
            idle.push(map);
        }
    }
    remove(tasks, &idle);
}

/// The map before a stem, what that reads, and what it does.
fn absorbed(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<(usize, View, Pixels)> {
    let (stem, _) = tasks.get(at).filter(|(_, fitting)| fitting.stem && fitting.zero == 0)?;
    let image = stem.inputs[0].as_view()?;
    let earlier = uses.writer(image.buffer).filter(|_| uses.readers(image.buffer) == [at])?;
    let (map, _) = tasks.get(earlier).filter(|(map, it)| map.kind == Kind::Map && it.is_plain())?;
    let program = seen_as(map.program.as_ref()?, &map.output.layout, &image.layout)?;
    let mut views = program.operands.iter().filter_map(Operand::as_view);
    let source = views.next().filter(|_| views.next().is_none())?;
    let pixels = (0..image.layout.shape[4]).map(|channel| affine(&program, channel));
    let is_readable = holds_exactly(source.dtype) && uses.lasts(source.buffer, earlier, at);
    Some((earlier, source.clone(), pixels.collect::<Option<_>>().filter(|_| is_readable)?))
}

/// Whether `f32` holds every value of a type that the stem can read.
fn holds_exactly(dtype: DType) -> bool {
    use DType::*;
    matches!(dtype, U8 | I8 | U16 | I16 | F16 | BF16 | F32)
}

/// The program that writes `written`, over the axes of `read`, which has the same elements.
fn seen_as(program: &Elementwise, written: &Layout, read: &Layout) -> Option<Elementwise> {
    let order = read.order_by_stride();
    let dense = read.transposed(&order);
    let program = program.viewed(|layout| layout.transposed(&written.order_by_stride()));
    let is_same = written.transposed(&written.order_by_stride()).is_dense()
        && dense.is_dense()
        && (written.offset, written.elements()) == (read.offset, read.elements());
    let mut back = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
    Some(is_same.then(|| program.reshaped(&dense.shape))??.viewed(|it| it.transposed(&back)))
}

/// The scale and the shift that a program gives one channel, if that is all it does.
fn affine(program: &Elementwise, channel: usize) -> Option<[f32; 2]> {
    let mut terms: Vec<[f64; 2]> = Vec::new();
    for instruction in &program.instructions {
        let term = match instruction.expr {
            Expr::Load(operand) => match program.operands[operand].as_constant() {
                None => [1.0, 0.0],
                Some(tensor) => {
                    let numbers = tensor.unbroadcast();
                    let is_by_channel = numbers.elements() == numbers.shape()[4];
                    [0.0, is_by_channel.then(|| numbers.to_f64s())?[channel % numbers.elements()]]
                }
            },
            Expr::Literal(number) => [0.0, number.to_f64()],
            _ if instruction.dtype != DType::F32 => return None,
            Expr::Cast(x) => terms[x],
            Expr::Binary(op, a, b) => match (op, terms[a], terms[b]) {
                (BinaryOp::Add, [scale, shift], [0.0, more])
                | (BinaryOp::Add, [0.0, more], [scale, shift]) => [scale, shift + more],
                (BinaryOp::Sub, [scale, shift], [0.0, less]) => [scale, shift - less],
                (BinaryOp::Mul, term, [0.0, by]) | (BinaryOp::Mul, [0.0, by], term) => {
                    term.map(|it| it * by)
                }
                (BinaryOp::Div, term, [0.0, by]) => term.map(|it| it / by),
                _ => return None,
            },
            _ => return None,
        };
        terms.push(term);
    }
    let [scale, shift] = terms.last()?.map(|it| it as f32);
    (scale.is_normal() && shift.is_finite()).then_some([scale, shift])
}
