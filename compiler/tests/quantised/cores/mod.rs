//! The machine code of microcontrollers, in QEMU.

mod budgets;
mod layers;

use std::process::Command;

use hardwire_compiler::ir::{Op, Rescale, Rounding};
use hardwire_compiler::{
    Compiled, DType, Emulated, Emulator, Isa, Options, Tensor, Value, compile, evaluate,
};

use crate::support::{Case, options, window};

/// One core for each set of instructions, if QEMU is here.
fn cores() -> Vec<Options> {
    let is_here = |program: &&str| Command::new(program).arg("--version").output().is_ok();
    if !["qemu-system-arm", "qemu-system-riscv32"].iter().all(is_here) {
        assert!(std::env::var_os("CI").is_none(), "QEMU is not installed");
        return Vec::new();
    }
    ["cortex-m4", "cortex-m55", "cortex-m0plus", "rv32im"]
        .map(|name| options(Isa::named(name)))
        .to_vec()
}

/// How a layer's sums become its outputs.
#[derive(Clone, Copy)]
struct Finish {
    rescale: Rescale,
    /// Added to the shift that spreads the outputs over their range. They take turns.
    shifts: &'static [i32],
    has_one_factor: bool,
}

impl Finish {
    fn plain(dtype: DType, rounding: Rounding) -> Self {
        let rescale = Rescale { zero: 3, ..Rescale::to(dtype, rounding) };
        Self { rescale, shifts: &[0, -1, 1], has_one_factor: false }
    }

    fn relu() -> Self {
        let plain = Self::plain(DType::I8, Rounding::Twice);
        Self { rescale: Rescale { zero: -128, ..plain.rescale }, ..plain }
    }
}

impl Case {
    fn integers(&mut self, dtype: DType, numbers: impl Iterator<Item = i64>) -> Value {
        let numbers = Vec::from_iter(numbers);
        self.graph.constant(Tensor::from_scalars(dtype, &[numbers.len()], numbers))
    }

    /// Adds a bias to sums, and rescales them. `shift` is the usual one.
    fn finish(
        &mut self,
        sums: Value,
        shift: i32,
        Finish { rescale, shifts, has_one_factor }: Finish,
    ) -> Value {
        let columns = *self.graph.shape(sums).last().unwrap();
        let bits = self.random(DType::I32, &[columns]).to_i64s();
        let count = if has_one_factor { 1 } else { columns };
        // Every third is a half, which makes ties.
        let multipliers =
            (0..count).map(|at| (1 << 30) + if at % 3 == 1 { 0 } else { bits[at] << 6 });
        let shifts = shifts.iter().map(|more| i64::from(shift + more).max(-31)).cycle().take(count);
        let by = [self.integers(DType::I32, multipliers), self.integers(DType::I32, shifts)];
        let bias = self.integers(DType::I32, bits.iter().map(|bits| bits % 4001 - 2000));
        let sums =
            self.graph.cast(sums, DType::I32).and_then(|sums| self.graph.add(sums, bias)).unwrap();
        self.graph.rescale(sums, by, rescale).unwrap()
    }

    /// A convolution of `[n, h, w, c]` by these weights. Each axis is as [`window`] takes it.
    fn filter(
        &mut self,
        x: Value,
        weights: Tensor,
        axes: [[usize; 5]; 2],
        finish: Finish,
    ) -> Value {
        let (groups, dtype) = (self.graph.shape(x)[3] / weights.shape()[3], self.graph.dtype(x));
        let depth = weights.elements() / weights.shape()[0];
        let growth = 8 * (dtype.size() as i32 - finish.rescale.dtype.size().min(2) as i32);
        let zeros = [if dtype == DType::I16 { 0 } else { 7 }, 0];
        let weights = self.graph.constant(weights);
        let sums = self.push(
            Op::QuantisedConv { window: axes.map(window).to_vec(), groups, zeros },
            &[x, weights],
        );
        self.finish(sums, -7 - depth.ilog2() as i32 / 2 - growth, finish)
    }

    /// Weights in -127 to 127, as converters give them.
    fn symmetric(&mut self, shape: &[usize]) -> Tensor {
        Tensor::from_scalars(
            DType::I8,
            shape,
            self.random(DType::I8, shape).to_i64s().into_iter().map(|it| it.max(-127)),
        )
    }

    /// One with a square window and its padding.
    fn layer(
        &mut self,
        x: Value,
        [outputs, size, stride, groups]: [usize; 4],
        finish: Finish,
    ) -> Value {
        let weights = self.symmetric(&[outputs, size, size, self.graph.shape(x)[3] / groups]);
        self.filter(x, weights, [[size, stride, 1, size / 2, size / 2]; 2], finish)
    }

    /// Adds two tensors of codes, as TensorFlow Lite does.
    fn sum(&mut self, terms: [Value; 2]) -> Value {
        let mut rescale = |x, [multiplier, shift]: [i64; 2], it| {
            let by =
                [multiplier, shift].map(|number| self.integers(DType::I32, [number].into_iter()));
            self.graph.rescale(x, by, it).unwrap()
        };
        let term = Rescale { from_zero: 3, lift: 20, ..Rescale::to(DType::I32, Rounding::Twice) };
        let [a, b] =
            [rescale(terms[0], [1 << 30, 0], term), rescale(terms[1], [1_700_000_001, -2], term)];
        let sum = self.graph.add(a, b).unwrap();
        let by = [1_500_000_000, -19].map(|number| self.integers(DType::I32, [number].into_iter()));
        self.graph
            .rescale(sum, by, Rescale { zero: -9, ..Rescale::to(DType::I8, Rounding::Twice) })
            .unwrap()
    }

    /// Runs twice on a core, whose machine code must do every step and give these outputs.
    #[track_caller]
    fn emulate(&self, options: &Options, expected: &[Tensor]) -> (Compiled, Emulated) {
        let (compiled, target) = (compile(&self.graph, options).unwrap(), &options.target);
        let others =
            compiled.plans[0].steps.iter().filter(|step| !step.kernel.starts_with("core::"));
        assert_eq!(Vec::from_iter(others.map(|step| &step.operation)), [""; 0], "on {target}");
        let runs = [self.inputs.clone(), self.inputs.clone()];
        let emulated = Emulator::new(&compiled, 0).and_then(|it| it.run(None, &runs));
        let emulated = emulated.unwrap_or_else(|error| panic!("on {target}: {error}"));
        for (index, (found, expected)) in
            emulated.outputs.iter().flat_map(|run| run.iter().zip(expected).enumerate())
        {
            let wrong =
                found.scalars().zip(expected.scalars()).enumerate().find(|(_, (a, b))| a != b);
            assert!(wrong.is_none(), "output {index}, {}, on {target}: {wrong:?}", found.ty());
        }
        assert!(emulated.stack_bytes < compiled.stack_bytes().unwrap(), "on {target}");
        (compiled, emulated)
    }

    /// Checks that every core gives the evaluator's very values, with loops unrolled and not.
    #[track_caller]
    fn check_cores(&self) {
        let expected = evaluate(&self.graph, &self.inputs).unwrap();
        for mut options in cores() {
            let (unrolled, _) = self.emulate(&options, &expected);
            options.max_flash = Some(hardwire_compiler::ByteSize(unrolled.flash_bytes() - 1));
            if compile(&self.graph, &options).is_ok() {
                self.emulate(&options, &expected);
            }
        }
    }
}
