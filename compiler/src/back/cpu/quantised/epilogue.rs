//! Divides an epilogue between a kernel's stages and a map, and encodes the stages.

use hardwire_kernels::cpu::Family;
use hardwire_kernels::params::{self, Address, FixedStage, List, Real, Rescaling};

use super::Kernels;
use super::exact::Exact;
use super::late::LateTerms;
use super::stages::{Cut, Limits, Stage, cuts, of_column};
use super::table::tabulate;
use crate::back::cpu::encode::{Encoder, Placed};
use crate::ir::{BinaryOp, DType, Grid, Layout, TensorType};
use crate::schedule::{Elementwise, Expr, Instruction, Operand, Rewriter, Task, View};

/// How a kernel sees its output: as `[batch, row, column]`.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub shape: [usize; 3],
    /// Whether the batches are a convolution's groups, which lie side by side in each row.
    pub grouped: bool,
}

impl Frame {
    /// An operand of the output's shape in this frame, if its columns are then adjacent.
    pub fn of(&self, operand: &Operand) -> Option<Operand> {
        let [batches, rows, columns] = self.shape;
        let framed = match self.grouped {
            true => operand
                .reshaped(&[rows, batches, columns])?
                .viewed(|all| all.transposed(&[1, 0, 2])),
            false => operand.reshaped(&self.shape)?,
        };
        let adjacent = match &framed {
            Operand::View(view) => view.layout.strides[2] == 1,
            Operand::Constant(_) => framed.distinct_shape()[2] == columns,
        };
        (adjacent || columns == 1).then_some(framed)
    }
}

/// What the stages start from.
pub(super) struct Seed {
    pub dtype: DType,
    /// What it is first multiplied by: one number, or one for each column.
    pub scale: Vec<f64>,
    /// Its greatest magnitude.
    pub reach: f64,
}

impl Seed {
    /// Sums of this many products of codes.
    pub fn sums(terms: usize) -> Self {
        Self { dtype: DType::I32, scale: vec![1.0], reach: terms as f64 * 255.0 * 255.0 }
    }
}

/// What a kernel does to its sums.
pub(super) struct Epilogue {
    kernels: Kernels,
    frame: Frame,
    exact: Vec<Exact>,
    stages: Vec<Stage>,
    /// How many of them come first and run in integers.
    fixed: usize,
    zero: i32,
    table: Option<Vec<u8>>,
    reads_floats: bool,
    /// The first stage's scale and bias, if only a run knows them.
    late: Option<[View; 2]>,
}

impl Epilogue {
    /// Takes what it can of a task's epilogue. Returns the map that must do the rest.
    pub fn take(
        task: &mut Task,
        seed: &Seed,
        (kernels, frame): (Kernels, Frame),
        rewriter: &mut Rewriter<'_>,
    ) -> (Self, Option<Task>) {
        // For one row, the maps that work out a stage would be as long as the one that they save.
        let suits = !kernels.is_scalar && frame.shape[1] > 1;
        let Some(terms) = suits.then(|| LateTerms::take(task)).flatten() else {
            return Self::take_known(task, seed, (kernels, frame), rewriter);
        };
        let seed = Seed { reach: f64::INFINITY, scale: seed.scale.clone(), ..*seed };
        let (mut epilogue, after) = Self::take_known(task, &seed, (kernels, frame), rewriter);
        epilogue.late = Some(terms.join(&epilogue.stages[0], task, rewriter));
        (epilogue, after)
    }

    fn take_known(
        task: &mut Task,
        seed: &Seed,
        (kernels, frame): (Kernels, Frame),
        rewriter: &mut Rewriter<'_>,
    ) -> (Self, Option<Task>) {
        let bare = Instruction { expr: Expr::Computed, dtype: seed.dtype };
        let program = task
            .program
            .take()
            .unwrap_or(Elementwise { operands: Vec::new(), instructions: vec![bare] });
        let start = program.instructions.iter().position(|step| step.expr == Expr::Computed);
        let start = start.expect("an epilogue reads what was computed");
        if let Some(whole) = Self::whole(&program, start, seed, task.output.dtype, (kernels, frame))
        {
            task.program = Some(program);
            return (whole, None);
        }
        let limits = Limits {
            code: kernels.code,
            is_scalar: kernels.is_scalar,
            frame: &|operand| frame.of(operand),
        };
        let mut cuts = cuts(&program, start, seed.scale.clone(), &limits);
        // Codes are a quarter of the traffic, and the map dequantises them as it loads them.
        cuts.pop_if(|cut| matches!(program.instructions[cut.at].expr, Expr::Dequantise(..)));
        // The same goes for the terms of a sum that the stages cannot finish.
        let is_term = |cut: &mut Cut| program.instructions[cut.at].dtype == DType::I32;
        while cuts.len() > 1 && cuts.pop_if(|cut| !cut.exact.is_empty() && is_term(cut)).is_some() {
        }
        let cut = cuts.pop().expect("the stages can end where they start");
        let dtype = program.instructions[cut.at].dtype;
        let between = rewriter.buffer(&TensorType::new(dtype, &task.output.layout.shape[..]));
        let output = std::mem::replace(&mut task.output, between.clone());
        let mut rest = program.clone();
        rest.instructions[cut.at].expr = Expr::Load(rest.operands.len());
        rest.operands.push(between.into());
        task.program = Some(program.up_to(cut.at));
        let map = Task::map(task.name.clone(), rest.up_to(rest.instructions.len() - 1), output);
        (Self::new(cut, None, dtype, seed, (kernels, frame)), Some(map))
    }

    /// The stages for all of a program from its instruction `start`, if there are such.
    pub fn whole(
        program: &Elementwise,
        start: usize,
        seed: &Seed,
        output: DType,
        (kernels, frame): (Kernels, Frame),
    ) -> Option<Self> {
        let limits = Limits {
            code: kernels.code,
            is_scalar: kernels.is_scalar,
            frame: &|operand| frame.of(operand),
        };
        let mut cuts = cuts(program, start, seed.scale.clone(), &limits);
        if output != program.dtype() {
            return None;
        }
        if let Some(cut) = cuts.pop_if(|cut| cut.at + 1 == program.instructions.len()) {
            return Some(Self::new(cut, None, output, seed, (kernels, frame)));
        }
        let cut =
            cuts.into_iter().rfind(|cut| program.instructions[cut.at].dtype == kernels.code)?;
        let table = tabulate(program, cut.at)?;
        Some(Self::new(cut, Some(table), kernels.code, seed, (kernels, frame)))
    }

    /// The last stage gives `result`.
    fn new(
        Cut { mut stages, zero, exact, .. }: Cut,
        table: Option<Vec<u8>>,
        result: DType,
        seed: &Seed,
        (kernels, frame): (Kernels, Frame),
    ) -> Self {
        let reach =
            |at: usize, stage: &Stage| stage.reach(if at == 0 { seed.reach } else { 255.0 });
        let (count, mut zero) = (stages.len(), if result == kernels.code { zero } else { 0 });
        if let Some(last) = stages.last_mut().filter(|_| result == kernels.code) {
            // An even shift does not change which way a tie goes.
            last.add(&[(zero & !1).into()]);
            zero &= 1;
            // Vectors saturate as they are packed, once they have fitted `i32`.
            let codes = Grid::codes(result);
            if !kernels.is_scalar && last.low + f64::from(zero) <= (*codes.start()).into() {
                last.low = f64::NEG_INFINITY;
            }
            let fits = !kernels.is_scalar && reach(count - 1, last) < f64::from(1 << 30);
            if fits && last.high + f64::from(zero) >= (*codes.end()).into() {
                last.high = f64::INFINITY;
            }
        }
        let rounded = &stages[..count - usize::from(result == DType::F32)];
        let room = f64::from(1 << (62 - FixedStage::FRACTION_BITS));
        let fits = |(at, stage): &(usize, &Stage)| kernels.is_scalar && reach(*at, stage) < room;
        let fixed = rounded.iter().enumerate().take_while(fits).count();
        Self {
            kernels,
            frame,
            exact,
            stages,
            fixed,
            zero,
            table,
            reads_floats: seed.dtype.is_float(),
            late: None,
        }
    }

    /// The first of these families, or the second if scalar kernels need floats for this.
    pub fn family<P>(&self, [plain, with_floats]: [Family<P>; 2]) -> Family<P> {
        let floats = self.reads_floats || self.fixed < self.stages.len();
        if floats && self.kernels.is_scalar { with_floats } else { plain }
    }

    /// Roughly, the vector instructions for each vector of results.
    pub fn instructions(&self) -> usize {
        3 + 20 * self.exact.len()
            + self
                .stages
                .iter()
                .map(|stage| 3 + 3 * usize::from(stage.residual.is_some()))
                .sum::<usize>()
    }

    pub fn encode(&self, output: &View, encoder: &mut Encoder<'_>) -> Rescaling {
        let (fixed, floats) = self.stages.split_at(self.fixed);
        let fixed: Vec<_> = fixed.iter().map(|stage| self.fixed_stage(stage, encoder)).collect();
        let mut floats: Vec<_> =
            floats.iter().map(|stage| self.float_stage(stage, encoder)).collect();
        if let Some(rows) = &self.late {
            let ([batches, _, columns], lanes) = (self.frame.shape, params::FloatStage::LANES);
            let batch = if self.frame.grouped { columns as isize } else { 0 };
            [floats[0].scale, floats[0].bias] = rows.each_ref().map(|row| {
                let layout = Layout {
                    shape: vec![batches, columns, lanes],
                    strides: vec![batch, 1, 1],
                    offset: 0,
                };
                Placed { layout, ..encoder.locate(row) }.view()
            });
        }
        let output = self.frame.of(&output.clone().into()).expect("the frame is the output's");
        let table = self.table.as_ref().map(|table| stored(table, DType::U8, [256], [1], encoder));
        let exact: Vec<_> =
            self.exact.iter().map(|stage| self.exact_stage(stage, encoder)).collect();
        Rescaling {
            exact_stages: if exact.is_empty() { List::EMPTY } else { encoder.list(&exact) },
            fixed_stages: if fixed.is_empty() { List::EMPTY } else { encoder.list(&fixed) },
            stages: encoder.list(&floats),
            zero: self.zero as isize,
            table: table.unwrap_or_else(params::View::none),
            output: encoder.place(&output).view(),
        }
    }

    /// The strides of a batch and of a column, in a list of this length.
    fn strides(&self, length: usize) -> [isize; 2] {
        let step = isize::from(length > 1);
        [if self.frame.grouped { step * self.frame.shape[2] as isize } else { 0 }, step]
    }

    fn exact_stage(&self, exact: &Exact, encoder: &mut Encoder<'_>) -> params::ExactStage {
        let ([batches, _, columns], rescale) = (self.frame.shape, exact.rescale);
        let lanes = if self.kernels.is_scalar { 1 } else { params::FloatStage::LANES };
        let (length, bytes) = exact.terms(lanes);
        let ([batch, column], term) = (self.strides(length), (length + lanes - 1) as isize);
        let (shape, strides) = ([batches, columns, 4, lanes], [batch, column, term, 1]);
        let [low, high] = if rescale.clamps() { [rescale.low, rescale.high] } else { [0; 2] };
        let residual =
            exact.residual.as_ref().map(|(operand, op)| (encoder.place(operand).view(), *op));
        let (residual, op) = residual.unwrap_or((params::View::none(), BinaryOp::Add));
        params::ExactStage {
            terms: stored(&bytes, DType::I32, shape, strides, encoder),
            rounding: rescale.rounding.into(),
            zero: rescale.zero as isize,
            clamps: rescale.clamps().into(),
            low: low as isize,
            high: high as isize,
            residual,
            op: op.into(),
        }
    }

    fn float_stage(&self, stage: &Stage, encoder: &mut Encoder<'_>) -> params::FloatStage {
        let [batches, _, columns] = self.frame.shape;
        let lanes = if self.kernels.is_scalar { 1 } else { params::FloatStage::LANES };
        let [scale, bias] = [&stage.scale, &stage.bias].map(|numbers| {
            let padded = (0..numbers.len() + lanes - 1).map(|at| of_column(numbers, at) as f32);
            // A dead channel's scale may be denormal, which can cost x86 a hundred cycles a time.
            let flushed = padded.map(|x| if x.is_subnormal() { 0.0 } else { x });
            let bytes: Vec<u8> = flushed.flat_map(f32::to_le_bytes).collect();
            let [batch, column] = self.strides(numbers.len());
            stored(&bytes, DType::F32, [batches, columns, lanes], [batch, column, 1], encoder)
        });
        let (residual, factor) = residual(stage, encoder);
        let [residual_scale, low, high] =
            [factor, stage.low, stage.high].map(|x| Real::new(x as f32));
        params::FloatStage { scale, bias, residual, residual_scale, low, high }
    }

    fn fixed_stage(&self, stage: &Stage, encoder: &mut Encoder<'_>) -> FixedStage {
        let fixed = |x: f64| {
            ((x * (1u64 << FixedStage::FRACTION_BITS) as f64).round() as i64).to_le_bytes()
        };
        let ([batches, _, columns], length) =
            (self.frame.shape, stage.scale.len().max(stage.bias.len()));
        let terms =
            (0..length).flat_map(|at| [of_column(&stage.scale, at), of_column(&stage.bias, at)]);
        let (terms, [batch, column]) =
            (terms.flat_map(fixed).collect::<Vec<_>>(), self.strides(length));
        let (residual, factor) = residual(stage, encoder);
        let factor =
            stage.residual.as_ref().map(|_| stored(&fixed(factor), DType::I64, [1], [1], encoder));
        FixedStage {
            terms: stored(
                &terms,
                DType::I64,
                [batches, columns, 2],
                [2 * batch, 2 * column, 1],
                encoder,
            ),
            residual,
            residual_scale: factor.unwrap_or_else(params::View::none),
            low: stage.low.round_ties_even() as isize,
            high: stage.high.round_ties_even() as isize,
        }
    }
}

fn residual(stage: &Stage, encoder: &mut Encoder<'_>) -> (params::View<3>, f64) {
    let place = |(operand, factor): &(Operand, f64)| (encoder.place(operand).view(), *factor);
    stage.residual.as_ref().map(place).unwrap_or((params::View::none(), 0.0))
}

/// Adds bytes to the weights.
pub(super) fn stored<const RANK: usize>(
    bytes: &[u8],
    dtype: DType,
    shape: [usize; RANK],
    strides: [isize; RANK],
    encoder: &mut Encoder<'_>,
) -> params::View<RANK> {
    let layout = Layout { shape: shape.to_vec(), strides: strides.to_vec(), offset: 0 };
    Placed { address: Address::weights(encoder.weights.add_bytes(bytes)), dtype, layout }.view()
}
