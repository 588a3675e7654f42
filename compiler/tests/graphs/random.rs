//! Seeded random graphs against the reference evaluator.

use hardwire_compiler::{Options, compile, evaluate};

use crate::generator::Generator;
use crate::specials::spoilt;
use crate::support::{Random, assert_gives};

/// `HARDWIRE_SEEDS=100000` searches further.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("HARDWIRE_SEEDS").map_or(600, |count| count.parse().unwrap())
}

#[test]
fn random_graphs_agree_with_the_evaluator_with_the_optimiser_on_and_off() {
    for seed in seeds() {
        println!("seed {seed}");
        let graph = Generator::graph(seed);
        let inputs = Random(seed).inputs(&graph);
        assert_gives(
            &graph,
            &inputs,
            &evaluate(&graph, &inputs).unwrap(),
            1 + usize::from(seed % 8 == 0),
        );
    }
}

#[test]
fn no_rewrite_moves_a_nan_or_an_infinity() {
    for seed in seeds() {
        println!("seed {seed}");
        let (graph, mut random) = (Generator::graph(seed), Random(seed));
        let inputs = spoilt(&random.inputs(&graph), &mut random);
        assert_gives(&graph, &inputs, &evaluate(&graph, &inputs).unwrap(), 1);
    }
}

#[test]
fn compiling_twice_gives_the_same_plan() {
    for seed in 0..30 {
        let [a, b] =
            [(); 2].map(|()| compile(&Generator::graph(seed), &Options::default()).unwrap());
        assert_eq!(a.weights, b.weights);
        assert_eq!(format!("{:?}", a.plans[0].steps), format!("{:?}", b.plans[0].steps));
    }
}
