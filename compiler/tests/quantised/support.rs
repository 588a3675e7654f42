//! Graphs on seeded codes, and running them on every kernel that could take them.

use std::collections::BTreeSet;

use hardwire_compiler::ir::{Grid, Op, WindowAxis};
use hardwire_compiler::{
    Compiled, Config, DType, Graph, Instance, Isa, Options, Target, Tensor, Value, compile,
    evaluate,
};

use crate::emulator;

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
            self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (self.seed >> 40) as i32
        };
        let bits = (0..shape.iter().product()).map(next);
        match dtype {
            DType::F32 => {
                Tensor::from_scalars(dtype, shape, bits.map(|x| x as f32 / 8_388_608.0 - 1.0))
            }
            _ => Tensor::from_scalars(dtype, shape, bits),
        }
    }

    pub fn given(&mut self, tensor: Tensor) -> Value {
        let value = self.graph.input(format!("x{}", self.inputs.len()), tensor.ty()).unwrap();
        self.inputs.push(tensor);
        value
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = self.random(dtype, shape);
        self.given(tensor)
    }

    pub fn constant(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = self.random(dtype, shape);
        self.graph.constant(tensor)
    }

    /// Codes that are mostly small, as trained weights are, with a few of any size.
    pub fn weights(&mut self, shape: &[usize]) -> Value {
        let codes = self.random(DType::I8, shape).to_i64s().into_iter().enumerate();
        let codes = codes.map(|(at, code)| if at % 211 == 0 { code } else { code / 5 });
        self.graph.constant(Tensor::from_scalars(DType::I8, shape, codes))
    }

    pub fn push(&mut self, op: Op, operands: &[Value]) -> Value {
        self.graph.push(op, operands).unwrap()
    }

    /// `x`, rounded to a grid.
    pub fn snap(&mut self, x: Value, grid: Grid) -> Value {
        let codes = self.push(Op::Quantise(grid), &[x]);
        self.push(Op::Dequantise(grid), &[codes])
    }

    pub fn output(&mut self, value: Value) {
        self.graph.output(format!("y{}", self.graph.outputs().len()), value);
    }

    #[track_caller]
    pub fn run(&self, options: &Options) -> (Compiled, Vec<Tensor>) {
        let compiled =
            compile(&self.graph, options).unwrap_or_else(|error| panic!("{error}\n{}", self.graph));
        if matches!(options.target, Target::Cpu(isa) if emulator::runs(isa)) {
            let outputs = emulator::run(&compiled, options, &self.inputs);
            return (compiled, outputs);
        }
        let mut instance = Instance::new(&compiled).unwrap();
        let outputs = instance.run(&self.inputs).unwrap();
        // The second run finds the arena as the first left it.
        assert!(
            instance.run(&self.inputs).unwrap() == outputs,
            "two runs differ in\n{}",
            self.graph
        );
        drop(instance);
        (compiled, outputs)
    }

    /// Checks that every instruction set, algorithm and tile gives the evaluator's very values, on
    /// one thread and on three. Returns the kernels that ran.
    #[track_caller]
    pub fn check(&self) -> BTreeSet<String> {
        let expected = evaluate(&self.graph, &self.inputs).unwrap();
        let mut used = BTreeSet::new();
        for isa in isas() {
            for options in every_way(&self.graph, options(isa)) {
                let (compiled, outputs) = self.run(&options);
                used.extend(kernels(&compiled));
                for (index, (found, expected)) in outputs.iter().zip(&expected).enumerate() {
                    let mut pairs = found.scalars().zip(expected.scalars()).enumerate();
                    if let Some((at, (found, expected))) = pairs.find(|(_, (a, b))| a != b) {
                        let (name, config, graph) = (isa.name, &options.config, &self.graph);
                        panic!(
                            "output {index} has {found} at {at}, not {expected}, on {name} with `{config}`:\n{graph}"
                        );
                    }
                }
            }
        }
        used
    }
}

/// These options with each algorithm and tile, and then with each split between three threads.
pub fn every_way(graph: &Graph, options: Options) -> Vec<Options> {
    let mut ways = vec![options.clone()];
    // A matrix unit's own kernels are offered only where they are asked for or chosen.
    let tiled = options.clone().tap(|it| it.config = Config::default().with("algorithm", "tiles"));
    let has_tiles = matches!(options.target, Target::Cpu(isa) if isa.tiles.is_some());
    ways.extend(Some(tiled).filter(|tiled| has_tiles && compile(graph, tiled).is_ok()));
    for (threads, keys) in [(1, &["algorithm", "tile"][..]), (3, &["split"])] {
        let options = Options::clone(&options).tap(|options| options.threads = threads);
        let compiled = compile(graph, &options).unwrap();
        let candidates = compiled.plans[0].steps.iter().flat_map(|step| &step.choice.candidates);
        let part = |candidate: &Config| {
            let settings =
                candidate.iter().filter(|(key, to)| keys.contains(key) || *to == "tiles");
            settings.fold(Config::default(), |part, (key, value)| part.with(key, value))
        };
        let configs: BTreeSet<Config> =
            candidates.map(part).filter(|part| !part.is_empty()).collect();
        ways.extend(
            configs
                .into_iter()
                .map(|config| options.clone().tap(|options| options.config = config)),
        );
    }
    ways
}

pub trait Tap: Sized {
    /// The value, after a change.
    fn tap(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

impl Tap for Options {}

/// Those with kernels of their own for codes, that this processor or an emulator can run.
pub fn isas() -> impl Iterator<Item = Isa> {
    let all = Isa::all().chain(["amx_emulated", "tiles_emulated"].map(Isa::named));
    // An emulator is slow, and these two have the kernels of the other NEON targets too.
    let is_emulated = |isa: Isa| emulator::runs(isa) && ["neon", "neoni8mm"].contains(&isa.name);
    all.filter(move |&isa| isa != Isa::named("avx512") && (isa.is_present() || is_emulated(isa)))
}

pub fn options(isa: Isa) -> Options {
    Options::default().tap(|options| options.target = Target::Cpu(isa))
}

pub fn kernels(compiled: &Compiled) -> Vec<String> {
    compiled.plans[0].steps.iter().map(|step| step.kernel.clone()).collect()
}

pub fn window([size, stride, dilation, before, after]: [usize; 5]) -> WindowAxis {
    WindowAxis { size, stride, dilation, before, after }
}

/// The length of the difference over the length of `expected`.
pub fn relative_error(found: &Tensor, expected: &Tensor) -> f64 {
    let pairs = found.to_f64s().into_iter().zip(expected.to_f64s());
    let (difference, length) =
        pairs.fold((0.0, 0.0), |(d, l), (a, b)| (d + (a - b).powi(2), l + b * b));
    (difference / length).sqrt()
}
