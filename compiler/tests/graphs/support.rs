//! Seeded values, and comparing results.

use hardwire_compiler::{
    DType, Graph, Instance, Options, Tensor, TensorType, Value, compile, evaluate,
};

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn between(&mut self, least: usize, most: usize) -> usize {
        least + self.below(most - least + 1)
    }

    pub fn chance(&mut self, one_in: usize) -> bool {
        self.below(one_in) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Uniform in `-size..size`.
    pub fn tensor(&mut self, shape: &[usize], size: f64) -> Tensor {
        let values = (0..shape.iter().product())
            .map(|_| (self.below(1 << 24) as f64 / f64::from(1 << 23) - 1.0) * size);
        Tensor::from_scalars(DType::F32, shape, values)
    }

    pub fn inputs(&mut self, graph: &Graph) -> Vec<Tensor> {
        graph.inputs().iter().map(|input| self.tensor(graph.shape(input.value), 1.0)).collect()
    }
}

pub fn input(graph: &mut Graph, name: &str, shape: &[usize]) -> Value {
    graph.input(name, TensorType::new(DType::F32, shape)).unwrap()
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values)
}

/// Whether each output is within `tolerance` of its largest magnitude, or of 1 if that is larger.
/// NaN and infinity must be in the same places.
pub fn agree(found: &[Tensor], expected: &[Tensor], tolerance: f64) -> bool {
    let close = |(found, expected): (&Tensor, &Tensor)| {
        let wanted = expected.to_f64s();
        let largest = wanted
            .iter()
            .filter(|x| x.is_finite())
            .fold(1.0, |largest: f64, x| largest.max(x.abs()));
        found.ty() == expected.ty()
            && found.to_f64s().iter().zip(&wanted).all(|(a, b)| {
                a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * largest
            })
    };
    found.len() == expected.len() && found.iter().zip(expected).all(close)
}

/// Checks the evaluator and the kernels, each with the optimiser off and on.
#[track_caller]
pub fn assert_gives(graph: &Graph, inputs: &[Tensor], expected: &[Tensor], threads: usize) {
    let optimised = graph.optimised().unwrap_or_else(|error| panic!("{error}\n{graph}"));
    for version in [graph, &optimised] {
        let found = evaluate(version, inputs).unwrap();
        assert!(
            agree(&found, expected, 1e-4),
            "{found:?} is not {expected:?} in\n{version}\nfrom\n{graph}"
        );
    }
    for optimise in [false, true] {
        let mut options = Options::default();
        (options.optimise, options.threads) = (optimise, threads);
        let compiled = compile(graph, &options).unwrap_or_else(|error| panic!("{error}\n{graph}"));
        let found = Instance::new(&compiled).unwrap().run(inputs).unwrap();
        let steps: Vec<_> =
            compiled.plans[0].steps.iter().map(|step| (&step.kernel, &step.operation)).collect();
        assert!(
            agree(&found, expected, 1e-4),
            "{found:?} is not {expected:?} from {steps:#?} of\n{graph}"
        );
    }
}
