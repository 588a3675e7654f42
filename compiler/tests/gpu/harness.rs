//! Finding a GPU, and comparing its results with the evaluator's.

use std::io::Write;

use hardwire_compiler::{
    Compiled, Config, Graph, Instance, Options, Precision, Target, Tensor, compile, evaluate, gpu,
};
use hardwire_runtime::gpu::{Gpu, Wait};

use crate::support::Random;

fn skip(why: impl std::fmt::Display) {
    // The macros' output is captured, and a skip must be seen.
    _ = writeln!(std::io::stderr(), "skipped: {why}");
}

/// The first GPU's target, or the earlier one that `HARDWIRE_TEST_TARGET` names. A test that calls
/// this is ignored unless it is asked for.
pub fn device() -> Target {
    let gpu = Gpu::open(0, Wait::Auto).unwrap_or_else(|error| panic!("{error}"));
    std::env::var("HARDWIRE_TEST_TARGET").as_deref().unwrap_or(gpu.architecture()).parse().unwrap()
}

pub fn has_compiler(target: &Target) -> bool {
    let Err(error) = gpu::find_toolchain(target) else { return true };
    assert!(std::env::var_os("CI").is_none(), "{error}");
    skip(error.message());
    false
}

pub fn options(target: &Target, precision: Precision) -> Options {
    let mut options = Options::default();
    (options.target, options.precision) = (target.clone(), precision);
    options
}

pub struct Case {
    pub name: String,
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    pub precision: Precision,
}

impl Case {
    /// A case on seeded `f32` inputs.
    pub fn new(name: impl Into<String>, graph: Graph, precision: Precision) -> Self {
        Self { name: name.into(), inputs: Random(1).inputs(&graph), graph, precision }
    }

    pub fn compile(&self, target: &Target, config: Config) -> Compiled {
        let mut options = options(target, self.precision);
        options.config = config;
        compile(&self.graph, &options).unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }

    /// What is wrong with the results, if anything.
    pub fn fault(&self, compiled: &Compiled, expected: &[Tensor]) -> Option<String> {
        // A lone product in `bf16` is given factors that it holds exactly.
        let tolerance = match self.precision {
            Precision::F16 | Precision::Tf32 => 1e-2,
            Precision::BF16 if self.graph.values().len() > 3 => 6e-2,
            _ => 5e-5,
        };
        let runs = Instance::new(compiled).and_then(|mut instance| {
            Ok([instance.run(&self.inputs)?, instance.run(&self.inputs)?])
        });
        let fault = match runs {
            Err(error) => error.to_string(),
            Ok([first, second]) if first != second => "two runs differ".to_owned(),
            Ok([found, _]) => {
                found.iter().zip(expected).find_map(|(a, b)| mismatch(a, b, tolerance))?
            }
        };
        let steps = compiled.plans[0].steps.iter();
        let steps = steps.map(|step| format!("\n  {}: {}", step.choice.id, step.choice.config()));
        Some(format!("{} in {:?}: {fault}{}", self.name, self.precision, steps.collect::<String>()))
    }
}

/// The first element that is further off than `tolerance` of the largest magnitude, or of 1.
fn mismatch(found: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    assert_eq!(found.ty(), expected.ty());
    let (found, wanted) = (found.to_f64s(), expected.to_f64s());
    let largest = wanted.iter().filter(|x| x.is_finite()).fold(1.0, |a: f64, x| a.max(x.abs()));
    let allowed = if expected.dtype().is_float() { tolerance * largest } else { 0.0 };
    let close =
        |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= allowed || a.is_nan() && b.is_nan();
    let at = found.iter().zip(&wanted).position(|pair| !close(pair))?;
    let wrong = found.iter().zip(&wanted).filter(|&pair| !close(pair)).count();
    let (ty, found, wanted) = (expected.ty(), found[at], wanted[at]);
    Some(format!("{wrong} of {ty} are wrong; element {at} is {found}, not {wanted}"))
}

/// Runs each case as the cost model would, and with up to `others` of each step's other candidates.
pub fn check_on_device(cases: impl IntoIterator<Item = Case>, others: usize) {
    let target = device();
    let mut faults = Vec::new();
    for (seed, case) in (0..).zip(cases) {
        let expected = evaluate(&case.graph, &case.inputs).unwrap();
        let compiled = case.compile(&target, Config::default());
        faults.extend(case.fault(&compiled, &expected).inspect(|fault| println!("{fault}")));
        let steps = compiled.plans[0].steps.iter().filter(|step| step.kernel != "map");
        let mut configs: Vec<&Config> =
            steps.flat_map(|step| &step.choice.candidates[1..]).collect();
        let mut random = Random(seed);
        for _ in 0..others.min(configs.len()) {
            let config = configs.swap_remove(random.below(configs.len()));
            let fault = case.fault(&case.compile(&target, config.clone()), &expected);
            faults.extend(fault.inspect(|fault| println!("{fault}")));
        }
    }
    assert!(faults.is_empty(), "{} configurations are wrong", faults.len());
}

/// Declares a test for each of these functions' cases, which tries this many other candidates.
macro_rules! on_device {
    ($($name:ident: $others:literal),*) => {
        mod run {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                crate::harness::check_on_device(super::$name(), $others);
            }
        )*}
    };
}
pub(crate) use on_device;
