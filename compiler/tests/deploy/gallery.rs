//! Small models that between them call every CPU kernel.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use hardwire_compiler::ir::{BinaryOp, Loop};
use hardwire_compiler::quantise::{Method, calibrate};
use hardwire_compiler::{
    Config, DType, Graph, Isa, Options, Precision, Target, Tensor, TensorType, compile,
};
use hardwire_kernels::targets::Processor;

use crate::exhibits::{self, Exhibit};
use crate::support::{Case, options};

/// One model of the gallery.
pub struct Room {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    pub options: Options,
    /// Its kernels.
    pub name: String,
}

impl Room {
    /// Its options for several threads, with each step divided between them where it can be.
    pub fn divided(&self, threads: usize) -> Options {
        let mut options = self.options.clone();
        options.threads = threads;
        let mut forced = options.clone();
        forced.config = forced.config.with("split", threads);
        if compile(&self.graph, &forced).is_ok() { forced } else { options }
    }
}

/// The models for an instruction set. An exhibit is shown again for each kernel or algorithm that
/// other settings bring out of it.
pub fn rooms(isa: Isa) -> &'static [Room] {
    static ROOMS: [OnceLock<Vec<Room>>; Processor::ALL.len()] = [const { OnceLock::new() }; _];
    ROOMS[Processor::ALL.iter().position(|it| it.name == isa.name).unwrap()].get_or_init(|| {
        use Precision::*;
        let (mut rooms, mut shown) = (Vec::new(), BTreeSet::new());
        let mut show = |precision, exhibits: Vec<Exhibit>, always| {
            let mut options = options(isa, 1);
            options.precision = precision;
            for exhibit in exhibits {
                let mut case = Case::default();
                exhibit(&mut case);
                let variants = variants(case, options.clone());
                for (index, (room, signs)) in variants.into_iter().enumerate() {
                    let known = shown.len();
                    shown.extend(signs);
                    let is_wanted = shown.len() > known || always && index == 0;
                    rooms.extend(is_wanted.then_some(room));
                }
            }
        };
        // The general kernels are the same for every instruction set.
        for dtype in
            [DType::F32].into_iter().chain((isa == Isa::named("portable")).then_some(DType::F64))
        {
            show(F32, exhibits::products(dtype), dtype == DType::F32);
            show(F32, exhibits::others(dtype), true);
        }
        show(F32, exhibits::codes(), true);
        show(F32, exhibits::fixed_point(), true);
        // A small core keeps the loops, and the guards follow no jumps.
        for precision in [F32, I8Dynamic].into_iter().filter(|_| !isa.is_small) {
            show(precision, exhibits::sequences(), false);
        }
        show(F32, exhibits::layers(), true);
        show(I8, exhibits::layers(), true);
        show(BF16, exhibits::layers(), false);
        [BF16, F16].into_iter().for_each(|it| show(it, exhibits::pooled(), false));
        for precision in [I8, I8Weights, I4Weights, I4Dynamic, F16, BF16] {
            show(precision, exhibits::products(DType::F32), false);
        }
        [F32, BF16, I8Dynamic].into_iter().for_each(|it| show(it, exhibits::tied(), false));
        rooms
    })
}

/// A case as it compiles by default and with each choice of kernel, and what tells each apart.
fn variants(case: Case, mut options: Options) -> Vec<(Room, Vec<String>)> {
    let Case { graph, inputs, .. } = case;
    if options.precision == Precision::I8 {
        let samples = std::slice::from_ref(&inputs);
        options.ranges = Some(calibrate(&graph, samples, Method::MinMax).unwrap());
    }
    let steps = compile(&graph, &options).unwrap().plans.swap_remove(0).steps;
    let candidates = steps.iter().flat_map(|step| &step.choice.candidates).map(|candidate| {
        let chosen = candidate.iter().filter(|(key, _)| ["algorithm", "tile"].contains(key));
        chosen.fold(Config::default(), |config, (key, value)| config.with(key, value))
    });
    let strips = (steps.len() > 1).then(|| Config::default().with("strip", 2));
    let tiles = Config::default().with("algorithm", "tiles");
    let configs = BTreeSet::from_iter(candidates.chain(strips).chain([tiles, Config::default()]));
    let variant = |config| {
        options.config = config;
        let steps = compile(&graph, &options).ok()?.plans.swap_remove(0).steps;
        let signs = steps.iter().map(|step| {
            let algorithm = step.choice.config().get("algorithm").unwrap_or_default();
            let halves = ["bf16", "f16"].into_iter().find(|name| step.choice.id.contains(name));
            format!("{} {algorithm} {}", step.kernel, halves.unwrap_or_default())
        });
        let (signs, graph, inputs) = (Vec::from_iter(signs), graph.clone(), inputs.clone());
        Some((Room { graph, inputs, options: options.clone(), name: signs.join(", ") }, signs))
    };
    configs.into_iter().filter_map(variant).collect()
}

/// A state that starts at 10 and sums its input, and a loop that stacks `count` doublings of it.
pub fn stateful() -> Graph {
    let (pair, scalar) = (TensorType::new(DType::F32, [2]), |dtype| TensorType::new(dtype, []));
    let mut body = Graph::new();
    body.input("iteration", scalar(DType::I64)).unwrap();
    let going = body.input("going", scalar(DType::Bool)).unwrap();
    let carried = body.input("carried", pair.clone()).unwrap();
    let doubled = body.binary_scalar(BinaryOp::Mul, carried, 2.0).unwrap();
    for (name, value) in [("going", going), ("carried", doubled), ("row", doubled)] {
        body.output(name, value);
    }

    let mut graph = Graph::new();
    let (x, count) =
        (graph.input("x", pair).unwrap(), graph.input("count", scalar(DType::I64)).unwrap());
    let total = graph.state("total", Tensor::new(&[2], &[10f32; 2])).unwrap();
    let sum = graph.add(total, x).unwrap();
    graph.set_state(total, sum).unwrap();
    let going = graph.scalar(DType::Bool, true);
    let results =
        graph.repeat(Loop { body, carried: 1, capacity: 4 }, &[count, going, sum]).unwrap();
    graph.output("sum", sum);
    graph.stacked_output("rows", results[1], results[2]);
    graph
}

/// Two convolutions in `f16`, wide enough for a GPU's matrix cores and its copy engine.
pub fn for_gpus(target: Target) -> Room {
    let (mut case, mut options) = (Case::default(), Options::default());
    let x = case.floats(&[1, 6, 6, 2], crate::support::Source::Dense);
    let x = exhibits::conv(&mut case, x, [1, 1, 1, 0, 0], 64, 1);
    let x = case.graph.relu(x).unwrap();
    let y = exhibits::conv(&mut case, x, [2, 2, 1, 0, 0], 16, 1);
    case.finish(y, 3);
    (options.target, options.precision) = (target, Precision::F16);
    Room { name: options.target.to_string(), graph: case.graph, inputs: case.inputs, options }
}
