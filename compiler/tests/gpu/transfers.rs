//! Ports that are copied beside the kernels, or not at all.

use hardwire_compiler::ir::ReduceOp;
use hardwire_compiler::{DType, Graph, Precision, Target, Tensor, TensorType, compile, evaluate};
use hardwire_runtime::gpu::{Build, Error, Gpu, Network, Settings};
use hardwire_runtime::{Engine, Layout};

use crate::harness::{device, options};
use crate::ways::link;

/// Over a mebibyte of `i32`, and no multiple of 16 bytes.
const SHAPE: [usize; 2] = [515, 511];

/// A chain of steps on whole numbers. One large input is read late and one large output is written
/// early, and small ports put the others at odd offsets.
fn chain() -> hardwire_compiler::Result<Graph> {
    let mut graph = Graph::new();
    let mut input = |name, dtype, shape: &[usize]| graph.input(name, TensorType::new(dtype, shape));
    let (early, small) = (input("early", DType::I32, &SHAPE)?, input("small", DType::U8, &[3])?);
    let late = input("late", DType::I32, &SHAPE)?;
    let sums = graph.reduce(ReduceOp::Sum, early, &[1], true)?;
    let first = graph.add(early, sums)?;
    let peaks = graph.reduce(ReduceOp::Max, first, &[0], true)?;
    let peak = graph.reduce(ReduceOp::Max, peaks, &[1], true)?;
    let (last, doubled) = (graph.sub(late, peak)?, graph.add(small, small)?);
    [("doubled", doubled), ("first", first), ("peaks", peaks), ("last", last)]
        .into_iter()
        .for_each(|(name, value)| graph.output(name, value));
    Ok(graph)
}

/// That model, with the inputs and the outputs of two runs.
pub struct Chain {
    pub build: Build,
    runs: [[Vec<Tensor>; 2]; 2],
}

impl Chain {
    pub fn build(target: &Target) -> Build {
        link(compile(&chain().unwrap(), &options(target, Precision::F32)).unwrap())
    }

    pub fn new(target: &Target) -> Self {
        let graph = chain().unwrap();
        let run = |seed: usize| {
            let input = |(port, input): (usize, &hardwire_compiler::ir::Input)| {
                let ty = graph.ty(input.value);
                let elements = (0..ty.elements()).map(|at| ((at * seed + port) % 101) as i32);
                Tensor::from_scalars(ty.dtype, &ty.shape, elements)
            };
            let inputs = Vec::from_iter(graph.inputs().iter().enumerate().map(input));
            let outputs = evaluate(&graph, &inputs).unwrap();
            [inputs, outputs]
        };
        Self { build: Self::build(target), runs: [3, 7].map(run) }
    }

    /// Checks one of the two runs, whose inputs are sent or else written to the host's block.
    pub fn check(&self, network: &mut Network, run: usize, sends: bool) -> Result<(), Error> {
        let (layout, [inputs, outputs]) = (Layout::of(network.program(), 0), &self.runs[run]);
        for (at, input) in inputs.iter().enumerate() {
            match sends {
                true => network.write(&layout, at, &input.to_bytes())?,
                false => layout.write(network.inputs(0), at, &input.to_bytes())?,
            }
        }
        network.run(&layout, None)?;
        for (at, output) in outputs.iter().enumerate() {
            assert!(layout.read(network.outputs(0), at) == output.to_bytes(), "output {at}");
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_route_gives_each_run_its_own_answer() -> Result<(), Error> {
    let chain = Chain::new(&device());
    for (graphs, in_place) in [(true, None), (false, None), (true, Some(true))] {
        let gpu = Gpu::open(0, Settings { graphs: Some(graphs), in_place, ..Settings::default() })?;
        let mut network = Network::load(&gpu, &chain.build)?;
        chain.check(&mut network, 0, false)?;
        chain.check(&mut network, 1, true)?;
        // Inputs that were sent, but never run on, do not hide the next ones.
        let layout = Layout::of(network.program(), 0);
        network.write(&layout, 1, &[1, 2, 3])?;
        chain.check(&mut network, 0, false)?;
    }
    Ok(())
}
