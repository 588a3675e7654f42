//! Graphs with seeded operands, and running them every way.

use hardwire_compiler::ir::{Op, Scalar, WindowAxis};
use hardwire_compiler::{
    Config, DType, Graph, Instance, Isa, Options, Target, Tensor, Value, compile, evaluate,
};

use crate::emulator;

/// How an operand reaches its kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Constant,
    Dense,
    /// An input whose axes lie in the opposite order.
    Transposed,
    /// Every other element of an input, backward along each axis.
    Sliced,
}

pub const SOURCES: [Source; 4] =
    [Source::Constant, Source::Dense, Source::Transposed, Source::Sliced];

/// A graph under construction, with its inputs.
#[derive(Default)]
pub struct Case {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    seed: u64,
}

impl Case {
    /// Floats in -1 to 1, or integers of any size.
    pub fn random(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let next = |_| {
            self.seed = self
                .seed
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            match dtype {
                _ if dtype.is_float() => {
                    Scalar::Float((self.seed >> 40) as f64 / f64::from(1 << 23) - 1.0)
                }
                DType::Bool => Scalar::Int((self.seed >> 63).into()),
                _ => Scalar::Int((self.seed.rotate_left(32) as i64).into()),
            }
        };
        Tensor::from_scalars(dtype, shape, (0..shape.iter().product()).map(next))
    }

    pub fn input(&mut self, tensor: Tensor) -> Value {
        let value = self.graph.input(format!("x{}", self.inputs.len()), tensor.ty()).unwrap();
        self.inputs.push(tensor);
        value
    }

    pub fn operand(&mut self, dtype: DType, shape: &[usize], source: Source) -> Value {
        let stored: Vec<usize> = match source {
            Source::Constant | Source::Dense => shape.to_vec(),
            Source::Transposed => shape.iter().rev().copied().collect(),
            Source::Sliced => shape.iter().map(|size| 2 * size - 1).collect(),
        };
        let tensor = self.random(dtype, &stored);
        let view = match source {
            Source::Constant => return self.graph.constant(tensor),
            Source::Dense => return self.input(tensor),
            Source::Transposed => Op::Transpose((0..shape.len()).rev().collect()),
            Source::Sliced => Op::Slice {
                starts: stored.iter().map(|size| size - 1).collect(),
                steps: shape.iter().map(|&size| if size == 1 { 1 } else { -2 }).collect(),
                shape: shape.to_vec(),
            },
        };
        let input = self.input(tensor);
        self.graph.push(view, &[input]).unwrap()
    }

    pub fn floats(&mut self, shape: &[usize], source: Source) -> Value {
        self.operand(DType::F32, shape, source)
    }

    pub fn output(&mut self, value: Value) {
        self.graph.output(format!("y{}", self.graph.outputs().len()), value);
    }

    /// Makes the result of an operation an output.
    pub fn apply(&mut self, op: Op, operands: &[Value]) {
        let value = self.graph.push(op, operands).unwrap();
        self.output(value);
    }

    /// Follows `x` with one of the kinds of epilogue, and makes that an output.
    pub fn finish(&mut self, mut x: Value, kind: usize) {
        let shape = self.graph.shape(x).to_vec();
        let (column, row) = (&shape[shape.len() - 1..], [&shape[..shape.len() - 1], &[1]].concat());
        let addends: &[(&[usize], Source)] = match kind % 5 {
            0 => &[],
            1 => &[(column, Source::Constant), (&shape, Source::Dense)],
            2 => &[(&shape, Source::Constant), (column, Source::Constant)],
            3 => &[(column, Source::Constant)],
            _ => &[(column, Source::Dense), (&row, Source::Constant), (&shape, Source::Transposed)],
        };
        for &(shape, source) in addends {
            let addend = self.floats(shape, source);
            x = self.graph.add(x, addend).unwrap();
        }
        let y = match kind % 5 {
            1 => self.graph.clamp(x, -0.5, 2.0),
            2 | 4 => self.graph.silu(x),
            3 => self.graph.relu(x),
            _ => Ok(x),
        };
        self.output(y.unwrap());
    }

    #[track_caller]
    pub fn run(&self, options: &Options) -> Vec<Tensor> {
        let compiled =
            compile(&self.graph, options).unwrap_or_else(|error| panic!("{error}\n{}", self.graph));
        if matches!(options.target, Target::Cpu(isa) if emulator::runs(isa)) {
            return emulator::run(&compiled, options, &self.inputs);
        }
        let mut instance = Instance::new(&compiled).unwrap();
        let outputs = instance.run(&self.inputs).unwrap();
        // The second run finds the arena as the first left it.
        assert!(
            instance.run(&self.inputs).unwrap() == outputs,
            "two runs differ in\n{}",
            self.graph
        );
        outputs
    }

    /// Checks each instruction set on 1, 2 and 3 threads, with the settings that its steps can take.
    #[track_caller]
    pub fn check(&self) {
        self.check_with(&Config::default());
    }

    #[track_caller]
    pub fn check_with(&self, config: &Config) {
        let expected = evaluate(&self.graph, &self.inputs).unwrap();
        for isa in isas() {
            let splits = [(1, "1"), (2, "2"), (3, "3"), (2, "1x2"), (3, "3x1")];
            // Threads are slow to start in an emulator, and divide work alike everywhere.
            for &(threads, split) in &splits[..if emulator::runs(isa) { 1 } else { splits.len() }] {
                let mut options = options(isa, threads);
                let steps = compile(&self.graph, &options).unwrap().plans.remove(0).steps;
                let offered =
                    steps.iter().flat_map(|step| &step.choice.candidates).flat_map(Config::iter);
                let is_offered =
                    |setting: &(&str, &str)| offered.clone().any(|other| other == *setting);
                if threads == 1 || is_offered(&("split", split)) {
                    let settings = config.iter().chain([("split", split)]).filter(is_offered);
                    options.config =
                        settings.fold(Config::default(), |all, (key, value)| all.with(key, value));
                    self.compare(&options, &expected, None);
                }
            }
        }
    }

    /// Checks each output within a tolerance of its largest magnitude: by default, that of its type.
    #[track_caller]
    pub fn compare(&self, options: &Options, expected: &[Tensor], tolerance: Option<f64>) {
        for (index, (found, expected)) in self.run(options).iter().zip(expected).enumerate() {
            let finite = expected.to_f64s().into_iter().filter(|x| x.is_finite());
            let tolerance = tolerance.unwrap_or(match expected.dtype() {
                DType::F16 => 4e-3,
                DType::BF16 => 2e-2,
                DType::F32 => 2e-5,
                _ => 1e-12,
            });
            let allowed = tolerance * finite.fold(1e-3, |largest: f64, x| largest.max(x.abs()));
            let differs = |&(_, (a, b)): &(usize, (Scalar, Scalar))| match (a, b) {
                (Scalar::Float(a), Scalar::Float(b)) => {
                    !(a == b || (a - b).abs() <= allowed || a.is_nan() && b.is_nan())
                }
                _ => a != b,
            };
            if let Some((at, (found, expected))) =
                found.scalars().zip(expected.scalars()).enumerate().find(differs)
            {
                let Options { target, threads, config, .. } = options;
                panic!(
                    "output {index} has {found} at {at}, not {expected}, on {target} with {threads} threads and `{config}`:\n{}",
                    self.graph
                );
            }
        }
    }
}

/// Those with `f32` kernels of their own that this processor or an emulator can run. AVX-512's tiling is tested in any case.
pub fn isas() -> impl Iterator<Item = Isa> {
    let stand_in = (!Isa::named("avx512").is_present()).then_some(Isa::named("portable16"));
    let distinct =
        [Isa::named("portable"), Isa::named("neon"), Isa::named("avx2"), Isa::named("avx512")]
            .into_iter();
    distinct.filter(|&isa| isa.is_present() || emulator::runs(isa)).chain(stand_in)
}

pub fn options(isa: Isa, threads: usize) -> Options {
    let mut options = Options::default();
    (options.target, options.threads) = (Target::Cpu(isa), threads);
    options
}

/// The kernel of each step, for AVX2.
pub fn kernels(case: &Case) -> Vec<String> {
    let steps =
        compile(&case.graph, &options(Isa::named("avx2"), 1)).unwrap().plans.remove(0).steps;
    steps.into_iter().map(|step| step.kernel).collect()
}

pub fn window([size, stride, dilation, before, after]: [usize; 5]) -> WindowAxis {
    WindowAxis { size, stride, dilation, before, after }
}

/// The tensor with some elements replaced, by position.
pub fn with_elements(tensor: &Tensor, changes: &[(usize, f64)]) -> Tensor {
    let mut values = tensor.to_f64s();
    changes.iter().for_each(|&(at, value)| values[at] = value);
    Tensor::from_scalars(tensor.dtype(), tensor.shape(), values)
}
