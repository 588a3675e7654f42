//! The floats between two roundings of a calibrated or an ONNX model, as integer arithmetic.

use crate::back::cpu::{Stage, first_stage};
use crate::ir::{BinaryOp, DType, Rescale, Rounding, Tensor};
use crate::schedule::{Elementwise, Expr, Instruction, Operand, Task};

/// How far, in codes, a result may move when its bias is rounded to a whole sum.
const MOST_ERROR: f64 = 1.0 / 128.0;

/// A program on integers for a task's own, from its instruction `seed` to the next that gives
/// codes, and that instruction.
pub(super) fn first_rounding(task: &Task, seed: usize) -> Option<(Elementwise, usize)> {
    let program = task.program.as_ref()?;
    let (stage, end, zero) = first_stage(program, seed)?;
    let factors = stage.scale.iter().chain(stage.residual.iter().map(|(_, factor)| factor));
    factors.into_iter().all(|&factor| factor > 0.0 && factor.is_finite()).then_some(())?;
    let [low, high] = [stage.low, stage.high].map(|end| end.round_ties_even() as i32 + zero);
    let to_codes = Rescale { zero, low, high, ..Rescale::to(DType::I8, Rounding::Once) };
    let mut built = Builder { program: program.up_to(seed), shape: &task.output.layout.shape };
    let (x, is_sums) =
        (built.program.instructions.len() - 1, program.instructions[seed].expr == Expr::Computed);

    if let Some(biases) = whole_biases(&stage).filter(|_| is_sums && stage.residual.is_none()) {
        let sum = built.plus(x, &biases);
        built.rescale(sum, &stage.scale, to_codes);
        return Some((built.program, end));
    }
    // The terms meet with as many bits of fraction as leave room for their sum.
    let terms =
        if is_sums { task.macs() as f64 / task.output.layout.elements() as f64 } else { 0.0 };
    let bits = (28.0 - stage.reach((terms * 255.0 * 128.0).max(128.0)).log2()).floor().min(16.0);
    let unit = Some(bits.exp2()).filter(|&unit| unit * MOST_ERROR >= 1.0)?;
    let times = |numbers: &[f64]| Vec::from_iter(numbers.iter().map(|number| number * unit));
    let to_fraction = Rescale::to(DType::I32, Rounding::Once);
    let mut sum = built.rescale(
        x,
        &times(&stage.scale),
        Rescale { rounding: Rounding::Twice, ..to_fraction },
    );
    if let Some((operand, factor)) = stage.residual {
        let codes = built.program.load(operand);
        let term = built.rescale(codes, &[factor * unit], to_fraction);
        sum = built.then(Expr::Binary(BinaryOp::Add, sum, term), DType::I32);
    }
    let sum = built.plus(sum, &times(&stage.bias));
    built.rescale(sum, &[unit.recip()], to_codes);
    Some((built.program, end))
}

/// Each bias in units of the sums, if rounding it to those does no harm.
fn whole_biases(Stage { scale, bias, .. }: &Stage) -> Option<Vec<f64>> {
    let of_column = |at: usize| {
        let (scale, bias) = (scale[at.min(scale.len() - 1)], bias[at.min(bias.len() - 1)]);
        let whole = (bias / scale).round();
        (whole.abs() < f64::from(1 << 30) && (whole * scale - bias).abs() <= MOST_ERROR)
            .then_some(whole)
    };
    (0..scale.len().max(bias.len())).map(of_column).collect()
}

/// Gives `u8` codes as `i8`, in the same order.
pub(super) fn signed(codes: Operand) -> Elementwise {
    let mut built = Builder { program: Elementwise::copy(codes, DType::U8), shape: &[] };
    built.rescale(0, &[1.0], Rescale { from_zero: 128, ..Rescale::to(DType::I8, Rounding::Once) });
    built.program
}

struct Builder<'a> {
    program: Elementwise,
    shape: &'a [usize],
}

impl Builder<'_> {
    fn then(&mut self, expr: Expr, dtype: DType) -> usize {
        self.program.instructions.push(Instruction { expr, dtype });
        self.program.instructions.len() - 1
    }

    /// One number, or one for each column.
    fn columns(&mut self, numbers: impl Iterator<Item = f64>) -> usize {
        let numbers = Vec::from_iter(numbers.map(|number| number.round() as i32));
        if numbers.iter().all(|&number| number == numbers[0]) {
            return self.then(Expr::Literal(numbers[0].into()), DType::I32);
        }
        let shape = [vec![1; self.shape.len() - 1], vec![numbers.len()]].concat();
        self.program.load(Operand::Constant(Tensor::new(&shape, &numbers).broadcast(self.shape)))
    }

    fn plus(&mut self, x: usize, terms: &[f64]) -> usize {
        let terms = self.columns(terms.iter().copied());
        self.then(Expr::Binary(BinaryOp::Add, x, terms), DType::I32)
    }

    fn rescale(&mut self, x: usize, scales: &[f64], rescale: Rescale) -> usize {
        let parts =
            scales.iter().map(|&scale| libm::frexp(scale.clamp((-32f64).exp2(), 30f64.exp2())));
        // A fraction that rounds up to 1 saturates as it is cast.
        let multipliers = self.columns(parts.clone().map(|(fraction, _)| fraction * 31f64.exp2()));
        let shifts = self.columns(parts.map(|(_, exponent)| exponent.into()));
        self.then(Expr::Rescale(rescale, x, multipliers, shifts), rescale.dtype)
    }
}
