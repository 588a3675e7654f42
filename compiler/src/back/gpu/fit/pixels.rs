//! Has NVIDIA's convolutions of few channels scale and shift their own pixels, so that they read a picture where it lies.

use super::edit::Uses;
use super::rows::ALIGN;
use super::{Fitted, Fitting, Merged, merge_pairs};
use crate::ir::{BinaryOp, DType, Layout};
use crate::schedule::{Elementwise, Expr, Kind, Operand, View};

/// The scale and the shift of each channel.
pub(in crate::back::gpu) type Pixels = Vec<[f32; 2]>;

impl Fitting {
    /// The function that gives the factor for an element of channel `c`.
    pub fn pixel_function(&self, channels: usize) -> String {
        let plain = || vec![[1.0, -self.zero as f32]; channels];
        let case = |(c, terms): (usize, [f32; 2])| {
            let [scale, shift] = terms.map(|it| format!("bit_cast<f32>({:#x}u)", it.to_bits()));
            let value =
                if terms == [1.0, 0.0] { "x".into() } else { format!("fma(x, {scale}, {shift})") };
            format!("c == {c} ? {value} : ")
        };
        let cases = self.pixels.clone().unwrap_or_else(plain).into_iter().enumerate().map(case);
        format!(
            "static DEVICE f32 pixel(f32 x, int c) {{ return {}x; }}",
            cases.collect::<String>()
        )
    }
}

pub(super) fn absorb_maps(tasks: &mut Vec<Fitted>, buffers: usize) {
    merge_pairs(tasks, buffers, |tasks, at, uses| {
        let (map, source, pixels) = absorbed(tasks, at, uses)?;
        let (mut task, mut fitting) = tasks[at].clone();
        (task.inputs[0], fitting.pixels) = (source.into(), Some(pixels));
        Some(Merged { idle: map, kept: at, both: (task, fitting) })
    });
}

/// Whether a kernel reads a whole pixel at a time, into registers.
fn takes_pixels((task, fitting): &Fitted) -> bool {
    let is_narrow = || {
        let is_whole = matches!(task.kind, Kind::Conv { groups: 1, .. }) && task.zeros.is_none();
        is_whole && task.inputs[0].shape()[4] * task.dtype.size() <= ALIGN
    };
    fitting.stem && fitting.zero == 0 || fitting.patch && is_narrow()
}

/// The map before a stem, what that reads, and what it does.
fn absorbed(tasks: &[Fitted], at: usize, uses: &Uses) -> Option<(usize, View, Pixels)> {
    let (stem, _) = tasks.get(at).filter(|it| takes_pixels(it))?;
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
