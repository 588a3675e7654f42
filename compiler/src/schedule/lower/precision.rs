//! Runs the products of an `f32` model on 16-bit factors.
//!
//! On a GPU, what a product multiplies or writes is stored in 16 bits: that is nearly all the traffic.
//! So is what is only moved or pooled from that. Masks, statistics and whatever else lies between other tasks keep their range.

use crate::ir::{BinaryOp, DType, PoolKind, Scalar, Tensor};
use crate::options::precision;
use crate::schedule::{Elementwise, Expr, Instruction, Kind, Operand, Schedule, Task, View};
use crate::{LayerKind, Options, Precision, Target};

/// The 16-bit type that an `f32` model's products multiply in, if any.
pub(super) fn half_type(options: &Options) -> Option<DType> {
    match options.precision {
        Precision::F16 => Some(DType::F16),
        Precision::BF16 => Some(DType::BF16),
        // What has no 8-bit form, such as attention, must still reach a GPU's matrix cores.
        Precision::I8 | Precision::Fp8 if matches!(options.target, Target::Gpu(_)) => {
            Some(DType::F16)
        }
        _ => None,
    }
}

pub(super) fn takes_tf32(task: &Task, options: &Options) -> bool {
    options.rounds_to_tf32() && layer(task).is_some_and(|it| options.lowers(it.0, &task.config))
}

/// Returns a warning for each layer that stays in `f32` because its constants do not fit.
pub(crate) fn narrow_products(
    schedule: &mut Schedule,
    half: DType,
    options: &Options,
) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut is_factor = vec![false; schedule.buffers.len()];
    // For each task, whether it is a product whose result fits.
    let mut is_product = vec![false; schedule.tasks.len()];
    let mut fixed = vec![false; schedule.buffers.len()];
    // For each buffer, a constant that may have taken it out of range.
    let mut too_large = vec![None; schedule.buffers.len()];
    // Shares of a softmax are often subnormal in `f16`, and some matrix cores multiply those as zeros.
    let flushes =
        half == DType::F16 && options.target.gpu().is_some_and(|gpu| gpu.flushes_subnormals);
    let mut holds_shares = vec![false; schedule.buffers.len()];
    for (at, task) in schedule.tasks.iter_mut().enumerate() {
        let is_shares = |x: &Operand| x.as_view().is_some_and(|view| holds_shares[view.buffer.0]);
        let would_flush = flushes && task.inputs.iter().any(is_shares);
        holds_shares[task.output.buffer.0] |= match task.kind {
            Kind::Map => task.operands().any(is_shares),
            _ => task.kind == Kind::Softmax { log: false },
        };
        let layer =
            layer(task).filter(|&(kind, _)| options.lowers(kind, &task.config) && !would_flush);
        let factors = &task.inputs[..layer.map_or(0, |(_, count)| count)];
        let inherited = task.operands().find_map(|x| too_large[x.as_view()?.buffer.0]);
        let result = overflow(task.program.iter().flat_map(Elementwise::enlarging_constants), half)
            .or(inherited.filter(|_| matches!(task.kind, Kind::Map | Kind::Write)));
        let factor = factors.iter().find_map(|factor| match factor {
            Operand::Constant(weights) => overflow([weights.clone()], half),
            Operand::View(view) => too_large[view.buffer.0],
        });
        too_large[task.output.buffer.0] = too_large[task.output.buffer.0].or(result);
        fixed[task.output.buffer.0] |= result.is_some();
        let overflow = layer.and(factor.or(result));
        if let Some(value) = overflow {
            let name = &task.name;
            warnings
                .push(format!("`{name}` stays in f32: the constant {value:e} overflows {half}"));
        }
        let keeps_types = matches!(
            task.kind,
            Kind::Custom { .. } | Kind::Scatter(_) | Kind::Suppress | Kind::Forest(_)
        ) || overflow.is_some()
            || precision::is_kept(&task.config);
        for view in task.operands().filter_map(Operand::as_view).chain(task.writes()) {
            fixed[view.buffer.0] |=
                keeps_types || view.dtype != DType::F32 || view.buffer.holds_ports();
        }
        match layer.filter(|_| !keeps_types) {
            Some((LayerKind::Embedding, _)) => narrow_table(task, half),
            Some((_, count)) => {
                task.dtype = half;
                let factors = task.inputs[..count].iter().filter_map(Operand::as_view);
                factors.for_each(|view| is_factor[view.buffer.0] = true);
                is_product[at] = true;
            }
            // What a quantised product writes as floats, if calibration found that it fits.
            None if task.zeros.is_some() && rescales(task) => {
                let peak = options.ranges.as_ref().and_then(|ranges| ranges.peak(&task.name));
                let fits = |peak: f32| Scalar::from(4.0 * peak).cast(half).to_f64().is_finite();
                is_product[at] = peak.is_some_and(fits);
            }
            None => {}
        }
    }
    // On a processor that depends on the kernels, so it is left to the back end.
    if !matches!(options.target, Target::Gpu(_)) {
        return warnings;
    }
    let is_half = halves(schedule, half, &is_product, &is_factor, &fixed);
    schedule.store_as_halves(half, |buffer| is_half[buffer.0]);
    warnings
}

/// Whether each buffer is stored in 16 bits: if it is a factor, or all its writers give no more.
fn halves(
    schedule: &Schedule,
    half: DType,
    is_product: &[bool],
    is_factor: &[bool],
    fixed: &[bool],
) -> Vec<bool> {
    let mut last_writers = vec![0; schedule.buffers.len()];
    let mut reads = vec![0; schedule.buffers.len()];
    for (at, task) in schedule.tasks.iter().enumerate() {
        last_writers[task.output.buffer.0] = at;
        task.operands().filter_map(Operand::as_view).for_each(|view| reads[view.buffer.0] += 1);
    }
    let mut is_half = Vec::from_iter(is_factor.iter().zip(fixed).map(|(is, fixed)| *is && !fixed));
    // What the writers so far have given, but for constants that fit.
    let mut all_give_halves = vec![None; schedule.buffers.len()];
    for (at, task) in schedule.tasks.iter().enumerate() {
        let averages = |program: &Elementwise| match program.instructions[..] {
            [_, _, Instruction { expr: Expr::Binary(BinaryOp::Mul | BinaryOp::Div, ..), .. }] => {
                program.operands.iter().all(|x| x.as_constant().is_some())
            }
            _ => false,
        };
        let source = match (&task.kind, &task.program) {
            (Kind::Gather | Kind::Pool { kind: PoolKind::Max, .. }, None) => task.inputs.first(),
            (Kind::Pool { .. }, Some(program)) if averages(program) => task.inputs.first(),
            _ => task.copied(),
        };
        // A map that adds an upsampled image is a product's epilogue in all but its shape.
        let repeats = |x: &Operand| x.as_view().is_some() && x.distinct_shape() != x.shape();
        let finishes = |x: &View| {
            let writer = last_writers[x.buffer.0];
            let product = &schedule.tasks[writer];
            (task.kind == Kind::Map && is_product[writer] && reads[x.buffer.0] == 1)
                && (product.output.buffer == x.buffer && product.program.is_none())
                && task.operands().any(repeats)
                && x.layout.is_dense()
                && x.ty().bytes() == schedule.buffers[x.buffer.0]
        };
        let is_small = |it: &Tensor| overflow([it.clone()], half).is_none();
        let gives_halves = match source {
            Some(Operand::View(view)) => Some(is_half[view.buffer.0]),
            Some(Operand::Constant(tensor)) if task.kind == Kind::Map && is_small(tensor) => None,
            _ => Some(is_product[at] || task.operands().filter_map(Operand::as_view).any(finishes)),
        };
        let (buffer, all) = (task.output.buffer.0, &mut all_give_halves[task.output.buffer.0]);
        *all = gives_halves.map(|gives| gives && all.unwrap_or(true)).or(*all);
        is_half[buffer] |= last_writers[buffer] == at && *all == Some(true) && !fixed[buffer];
    }
    is_half
}

/// What sort of `f32` layer a task is, and how many leading inputs it multiplies or looks up.
fn layer(task: &Task) -> Option<(LayerKind, usize)> {
    /// Smaller tables save little, and may hold sizes or coordinates that must stay exact.
    const LEAST_TABLE: usize = 1 << 16;
    match (&task.kind, task.inputs.first()) {
        _ if task.dtype != DType::F32 => None,
        (Kind::MatMul, _) => Some((LayerKind::MatMul, 2)),
        (Kind::Recurrence(cell), _) => {
            cell.weights.as_quantised().is_none().then_some((LayerKind::MatMul, 1))
        }
        (Kind::Conv { .. }, _) => Some((LayerKind::Conv, 2)),
        (Kind::Attention { .. }, _) => Some((LayerKind::Attention, 3)),
        (Kind::Gather, Some(Operand::Constant(table))) => (table.shape()[2] > 1
            && table.elements() >= LEAST_TABLE)
            .then_some((LayerKind::Embedding, 1)),
        _ => None,
    }
}

/// Whether a quantised product scales its sums itself. Until then they are far out of their range.
fn rescales(task: &Task) -> bool {
    let mut instructions = task.program.iter().flat_map(|program| &program.instructions);
    instructions.any(|it| matches!(it.expr, Expr::Binary(BinaryOp::Mul, ..)))
}

fn narrow_table(task: &mut Task, half: DType) {
    if let Operand::Constant(table) = &task.inputs[0] {
        task.inputs[0] = Operand::Constant(table.cast(half));
    }
}

/// A finite value among these constants that `half` cannot hold.
fn overflow(constants: impl IntoIterator<Item = Tensor>, half: DType) -> Option<f32> {
    let overflows = |value: f32| Scalar::from(value).cast(half).to_f64().is_infinite();
    let may_overflow =
        |it: &Tensor| it.dtype() == DType::F32 && it.packed_bound().is_none_or(overflows);
    let mut largest = constants.into_iter().filter(may_overflow).map(|it| it.largest_finite());
    largest.find(|&value| overflows(value))
}
