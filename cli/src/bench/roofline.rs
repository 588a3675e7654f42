//! The fastest that a step could be on this machine.

use std::time::Duration;

use hardwire_compiler::ir::UnaryOp;
use hardwire_compiler::plan::StepInfo;
use hardwire_compiler::quantise::{Method, calibrate};
use hardwire_compiler::{
    DType, Graph, Instance, Options, Precision, Result, Target, TensorType, compile,
};

use crate::tensors::synthetic;

/// The rates that Hardwire's own kernels reach on a large product and on a large copy.
#[derive(Clone, Copy)]
pub struct Roofline {
    pub macs_per_second: f64,
    pub bytes_per_second: f64,
}

impl Roofline {
    /// Measures both, on the target, threads and precision of `like`.
    pub fn measure(like: &Options) -> Result<Self> {
        /// With its result, well past the last cache of a processor or a GPU.
        const COPIED_ELEMENTS: usize = 1 << 25;
        let mut options = Options::default();
        (options.target, options.threads) = (like.target.clone(), like.threads);
        let (rows, width) = match options.target {
            Target::Cpu(_) => (384 * options.threads, 768),
            _ => (8192, 2048),
        };

        let copy_options = options.clone();
        options.precision = like.precision;
        if matches!(like.precision, Precision::I8 | Precision::Fp8) {
            // Ranges serve every batch size.
            let sample = synthetic(&TensorType::new(DType::F32, [1, width]));
            options.ranges =
                Some(calibrate(&products(1, width)?, &[vec![sample]], Method::MinMax)?);
        }

        let mut copy = Graph::new();
        let x = copy.input("x", TensorType::new(DType::F32, [COPIED_ELEMENTS]))?;
        let y = copy.unary(UnaryOp::Neg, x)?;
        copy.output("y", y);
        Ok(Self {
            macs_per_second: best_rate(&products(rows, width)?, &options, |step| step.macs)?,
            bytes_per_second: best_rate(&copy, &copy_options, |step| step.bytes)?,
        })
    }

    /// The longer of the step's arithmetic and its traffic at these rates, over the time it took.
    /// This passes 1 where the data stays in a cache, or an algorithm saves multiplications.
    pub fn share(self, step: &StepInfo, time: Duration) -> f64 {
        let floor = (step.macs as f64 / self.macs_per_second)
            .max(step.bytes as f64 / self.bytes_per_second);
        if time.is_zero() { 0.0 } else { floor / time.as_secs_f64() }
    }
}

/// Three products in a row. The second has neither a port nor a conversion to wait for.
fn products(rows: usize, width: usize) -> Result<Graph> {
    let mut graph = Graph::new();
    let mut x = graph.input("x", TensorType::new(DType::F32, [rows, width]))?;
    let weight = graph.constant(synthetic(&TensorType::new(DType::F32, [width, width])));
    let weight = graph.affine(weight, 1.0 / width as f64, 0.0)?;
    for name in ["first", "second", "third"] {
        graph.set_name(name);
        x = graph.matmul(x, weight)?;
    }
    graph.output("y", x);
    Ok(graph)
}

/// The most `work` in a second among the steps of a graph with one input.
fn best_rate(graph: &Graph, options: &Options, work: fn(&StepInfo) -> u64) -> Result<f64> {
    const RUNS: usize = 5;
    let compiled = compile(graph, options)?;
    let (plan, mut instance) = (&compiled.plans[0], Instance::new(&compiled)?);
    let ty = &plan.inputs.ports[0].ty;
    let row = synthetic(&TensorType::new(ty.dtype, [if ty.rank() > 1 { ty.shape[1] } else { 1 }]));
    instance.set_inputs(&[row.broadcast(&ty.shape)])?;
    let timed = plan.steps.iter().zip(instance.profile(RUNS)?).filter(|(_, time)| !time.is_zero());
    Ok(timed.map(|(step, time)| work(step) as f64 / time.as_secs_f64()).fold(1.0, f64::max))
}
