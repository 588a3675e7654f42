//! Random operators, against the distributions that ONNX gives them.

use hardwire_compiler::import::onnx::Attribute::{self, Float, Int, Ints};
use hardwire_compiler::{Graph, Instance, Options, Tensor, compile, evaluate};

const ROWS: usize = 100;
const COUNT: usize = ROWS * 200;

fn graph(operator: &str, operand: Option<Tensor>, attributes: &[(&str, Attribute)]) -> Graph {
    let mut graph = Graph::new();
    let operands = Vec::from_iter(operand.map(|known| Some(graph.constant(known))));
    let y = graph.operation(operator, 22, &operands, attributes, 1).unwrap()[0];
    graph.output("y", y);
    graph
}

fn unit() -> Graph {
    graph("RandomUniform", None, &[("shape", Ints(vec![ROWS as i64, 200]))])
}

fn first_run(graph: &Graph) -> Vec<f64> {
    let compiled = compile(graph, &Options::default()).unwrap();
    Instance::new(&compiled).unwrap().run(&[]).unwrap()[0].to_f64s()
}

/// Each share of the values below a bound is within four standard deviations.
#[track_caller]
fn assert_shares(values: &[f64], below: &[(f64, f64)]) {
    assert_eq!(values.len(), COUNT);
    for &(bound, share) in below {
        let found = values.iter().filter(|&&value| value < bound).count() as f64 / COUNT as f64;
        let deviation = (share * (1.0 - share) / COUNT as f64).sqrt();
        assert!((found - share).abs() <= 4.0 * deviation, "{found} are below {bound}, not {share}");
    }
}

#[test]
fn each_operator_has_its_distribution() {
    let like = |value: f32| Some(Tensor::new(&[ROWS, 200], &[value; COUNT]));
    let range = [("low", Float(-2.0)), ("high", Float(6.0))];
    let uniform = first_run(&graph("RandomUniformLike", like(0.0), &range));
    assert_shares(&uniform, &[(-2.0, 0.0), (-1.9, 0.0125), (0.0, 0.25), (4.0, 0.75), (6.001, 1.0)]);
    let bell = [("mean", Float(1.0)), ("scale", Float(2.0))];
    let shaped = [&bell[..], &[("shape", Ints(vec![COUNT as i64]))]].concat();
    for normal in
        [graph("RandomNormalLike", like(0.0), &bell), graph("RandomNormal", None, &shaped)]
    {
        let below = [(-5.0, 0.00135), (-1.0, 0.15866), (1.0, 0.5), (5.0, 0.97725), (13.0, 1.0)];
        assert_shares(&first_run(&normal), &below);
    }
    for chance in [0.0, 0.3, 1.0] {
        let hits = first_run(&graph("Bernoulli", like(chance), &[]));
        assert_shares(&hits, &[(0.5, 1.0 - f64::from(chance))]);
    }
    let logits = Tensor::new(&[1, 5], &[0f32, 2.0, 0.0, 6.0, 0.0].map(f32::ln));
    let choices =
        first_run(&graph("Multinomial", Some(logits), &[("sample_size", Int(COUNT as i64))]));
    assert_shares(&choices, &[(0.5, 0.0), (1.5, 0.25), (2.5, 0.25), (3.5, 1.0)]);
}

#[test]
fn draws_are_independent_and_a_reset_repeats_them() {
    let compiled = compile(&unit(), &Options::default()).unwrap();
    let mut instance = Instance::new(&compiled).unwrap();
    let [first, second] = [(); 2].map(|()| instance.run(&[]).unwrap()[0].to_f64s());
    instance.reset().unwrap();
    assert_eq!(instance.run(&[]).unwrap()[0].to_f64s(), first);
    assert_eq!(evaluate(&unit(), &[]).unwrap()[0].to_f64s(), first);

    let (mut seeded, mut twice) = (unit(), Graph::new());
    seeded.seed(1).unwrap();
    let [_, again] = [(); 2].map(|()| twice.call(&unit(), &[]).unwrap()[0]);
    twice.output("y", again);
    assert_eq!(first_run(&twice), second);
    let moved = |by: usize| [&first[by..], &first[..by]].concat();
    for other in [first_run(&seeded), moved(1), moved(200), second] {
        let sums = Vec::from_iter(first.iter().zip(other).map(|(a, b)| a + b));
        assert_shares(&sums, &[(0.5, 0.125), (1.0, 0.5), (1.5, 0.875)]);
    }
}
