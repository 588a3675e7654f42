//! Attention over a cache whose unused rows are NaN: its steps anywhere, and its answers on a GPU.

use hardwire_compiler::Precision::{self, BF16, F16, F32};
use hardwire_compiler::ir::BinaryOp;
use hardwire_compiler::{AttentionOptions, Config, DType, Graph, Result, Tensor, TensorType};

use crate::harness::{Case, check_on_device};
use crate::support::{Random, input};

#[derive(Clone, Copy, Debug)]
struct Step {
    precision: Precision,
    queries: usize,
    /// Those of the queries, and those of the cache.
    heads: [usize; 2],
    width: usize,
    capacity: usize,
    /// Of the first query, in each entry of the batch.
    positions: &'static [usize],
    behind: Option<usize>,
    masked: bool,
}

const TOKEN: Step = Step {
    precision: F16,
    queries: 1,
    heads: [6, 2],
    width: 64,
    capacity: 300,
    positions: &[170],
    behind: None,
    masked: false,
};

impl Step {
    /// Turns a query and a key, writes the caches, and attends. A second attention then finds
    /// what the first has written.
    fn graph(self) -> Result<Graph> {
        let Self { queries, heads: [heads, shared], width, capacity, positions, .. } = self;
        let (mut graph, mut random, batch) = (Graph::new(), Random(5), positions.len());
        let [q, k, v] = [("q", heads), ("k", shared), ("v", shared)]
            .map(|(name, heads)| input(&mut graph, name, &[batch, queries, heads, width]));
        let angles =
            ["cos", "sin"].map(|name| input(&mut graph, name, &[batch, queries, width / 2]));
        let mask = self.masked.then(|| input(&mut graph, "mask", &[1, heads, queries, capacity]));
        let start = graph.input("start", TensorType::new(DType::I64, [batch]))?;
        let (turned, k) = (graph.rotary(q, angles, false)?, graph.rotary(k, angles, false)?);
        let mut caches = Vec::new();
        for (name, rows) in [("keys", k), ("values", v)] {
            let shape = [batch, shared, capacity, width];
            let is_used =
                |at: usize| at / width % capacity < positions[at / (shared * capacity * width)];
            let all = random.tensor(&shape, 2.0).to_f64s().into_iter().enumerate();
            let used = all.map(|(at, x)| if is_used(at) { x } else { f64::NAN });
            let cache = graph.state(name, Tensor::from_scalars(DType::F32, &shape, used))?;
            let rows = graph.swap_axes(rows, 1, 2)?;
            let written = graph.write(cache, rows, 2, start, None)?;
            graph.set_state(cache, written)?;
            caches.push(graph.swap_axes(written, 1, 2)?);
        }
        let length = Some(graph.binary_scalar(BinaryOp::Add, start, queries)?);
        let (behind, scale) = (self.behind, Some(0.5));
        let options =
            AttentionOptions { causal: true, length, behind, mask, scale, ..Default::default() };
        let y = graph.attention(turned, caches[0], caches[1], options)?;
        let last = AttentionOptions { behind: Some(1), ..options };
        let z = graph.attention(y, caches[0], caches[1], last)?;
        graph.output("y", y);
        graph.output("z", z);
        Ok(graph)
    }

    fn case(self) -> Case {
        let (graph, mut random) = (self.graph().unwrap(), Random(1));
        let floats = graph.inputs().split_last().unwrap().1.iter();
        let mut inputs = Vec::from_iter(floats.map(|x| random.tensor(graph.shape(x.value), 1.0)));
        let positions = self.positions.iter().copied();
        inputs.push(Tensor::from_scalars(DType::I64, &[self.positions.len()], positions));
        Case { name: format!("{self:?}"), graph, inputs, precision: self.precision }
    }
}

/// One case of each kernel, few enough to simulate.
pub fn small() -> Vec<Case> {
    let windowed = Step { heads: [5, 1], width: 24, behind: Some(70), masked: true, ..TOKEN };
    let steps = [
        TOKEN,
        Step { queries: 20, ..windowed },
        Step { precision: F32, capacity: 40, positions: &[0, 39], ..windowed },
    ];
    steps.map(Step::case).into()
}

fn large() -> Vec<Case> {
    let long = Step { capacity: 2500, positions: &[2499], ..TOKEN };
    let steps = [
        Step { positions: &[0, 127, 128], ..TOKEN },
        Step { heads: [8, 1], width: 128, ..long },
        Step {
            precision: BF16,
            heads: [9, 1],
            width: 80,
            behind: Some(1300),
            masked: true,
            ..long
        },
        Step { precision: F32, heads: [2, 2], width: 256, ..long },
        Step { heads: [4, 2], width: 256, queries: 3, ..TOKEN },
        Step { queries: 130, positions: &[0, 141], ..TOKEN },
        Step {
            precision: BF16,
            queries: 70,
            width: 128,
            positions: &[1111],
            behind: Some(900),
            ..long
        },
    ];
    steps.map(Step::case).into()
}

#[test]
#[ignore = "needs a GPU"]
fn run_small() {
    check_on_device(small(), 0);
}

#[test]
#[ignore = "needs a GPU"]
fn run_large() {
    check_on_device(large(), 4);
}

#[test]
fn the_rotary_embedding_and_the_writes_of_a_token_have_no_steps() {
    for target in ["sm_90", "gfx942"] {
        let compiled = TOKEN.case().compile(&target.parse().unwrap(), Config::default());
        let steps = compiled.plans[0].steps.iter().filter(|step| step.operation != "merge");
        let large = steps.filter(|step| step.output.elements() > TOKEN.width);
        let operations = Vec::from_iter(
            large.map(|step| step.operation.trim_end_matches(", beside the step before")),
        );
        assert_eq!(operations, ["write, attention", "copy", "attention"], "{target}");
    }
}

#[test]
fn projections_of_16_bits_are_one_step_although_they_are_turned_in_f32() -> Result<()> {
    let mut graph = Graph::new();
    let x = graph.input("x", TensorType::new(DType::F16, [1, 64]))?;
    let angles = ["cos", "sin"].map(|name| input(&mut graph, name, &[1, 1, 16]));
    let [q, k, v] = [1, 2, 3].map(|seed| {
        let weights = graph.constant(Random(seed).tensor(&[64, 64], 0.1).cast(DType::F16));
        graph.linear(x, weights, None).and_then(|y| graph.reshape(y, &[1, 1, 2, 32]))
    });
    let (q, k) = (graph.rotary(q?, angles, false)?, graph.rotary(k?, angles, false)?);
    let y = graph.attention(q, k, v?, AttentionOptions::default())?;
    graph.output("y", y);
    let case = Case { name: "halves".into(), graph, inputs: Vec::new(), precision: F32 };
    let compiled = case.compile(&"sm_90".parse().unwrap(), Config::default());
    let kernels = Vec::from_iter(compiled.plans[0].steps.iter().map(|step| &step.kernel));
    // The maps sign the sines, and turn the key.
    assert_eq!(kernels, ["hopper_thin_product", "map", "map", "hopper_thin_attention"]);
    Ok(())
}
