//! Indices out of range, NaN, infinity and tiny shares, on a GPU.

use hardwire_compiler::Precision::{F16, F32};
use hardwire_compiler::ir::WindowAxis;
use hardwire_compiler::{AttentionOptions, Config, Graph, Instance, Tensor, compile, evaluate};

use crate::cases::{axis, conv};
use crate::generator::Generator;
use crate::harness::{Case, check_on_device, device, options};
use crate::simulator::is_simulated;
use crate::support::{Random, input};
use crate::{checks, specials};

#[test]
#[ignore = "needs a GPU"]
fn an_index_out_of_range_fails_the_run_and_keeps_the_state() {
    checks::assert_all(&options(&device(), F32));
}

#[test]
#[ignore = "needs a GPU"]
fn caches_are_written_in_place_and_read_to_their_length() {
    for precision in [F32, hardwire_compiler::Precision::F16] {
        crate::caches::assert_all(&options(&device(), precision));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gather_checks_its_indices_without_a_launch_of_its_own() {
    let (graph, _) = checks::lookup(&checks::LOOKUPS[0]);
    let compiled = compile(&graph, &options(&device(), F32)).unwrap();
    assert_eq!(
        Vec::from_iter(compiled.plans[0].steps.iter().map(|step| &*step.kernel)),
        ["gather"]
    );
}

#[test]
#[ignore = "needs a GPU"]
fn rewrites_keep_nan_infinity_and_rounding() {
    let target = device();
    specials::assert_known_answers(&options(&target, F32));
    for (graph, inputs) in specials::masked_attentions() {
        for precision in [F32, F16] {
            let case = Case {
                name: "attention".into(),
                graph: graph.clone(),
                inputs: inputs.clone(),
                precision,
            };
            check_on_device([case], if is_simulated() { 0 } else { 6 });
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn random_graphs_spoil_only_what_reads_a_nan_or_an_infinity() {
    let case = |seed: u64| {
        let case = Case::new(
            format!("seed {seed}"),
            Generator::graph(seed),
            [F32, F16][seed as usize % 2],
        );
        Case { inputs: specials::spoilt(&case.inputs, &mut Random(seed)), ..case }
    };
    check_on_device((0..if is_simulated() { 4 } else { 120 }).map(case), 0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_pixel_spoils_no_output_beside_its_window() {
    let windows: [(usize, [WindowAxis; 2]); 5] = [
        (3, [axis(7, 2, 1, 3, 3); 2]),
        (3, [axis(3, 2, 1, 1, 1); 2]),
        (1, [axis(5, 2, 1, 2, 2); 2]),
        (3, [axis(3, 1, 1, 1, 1); 2]),
        (2, [axis(1, 1, 1, 0, 0), axis(2, 4, 1, 0, 0)]),
    ];
    let case = |(channels, window): (usize, [WindowAxis; 2])| {
        let case = conv(F16, &[1, channels, 9, 140], 16, &window, 1);
        let mut pixels = case.inputs[0].to_f64s();
        // Far enough apart that no window holds two, and at every phase of the stride.
        for (at, special) in [f64::NAN, f64::INFINITY].into_iter().cycle().take(8).enumerate() {
            pixels[4 * 140 + 17 * at + 8] = special;
        }
        let image = Tensor::from_scalars(case.inputs[0].dtype(), case.inputs[0].shape(), pixels);
        Case { inputs: vec![image], ..case }
    };
    check_on_device(windows.map(case), if is_simulated() { 0 } else { 3 });
}

/// One key scores 10 above all the others, whose shares are then subnormal in `f16`.
#[test]
#[ignore = "needs a GPU"]
fn many_tiny_shares_still_count() {
    const KEYS: usize = 2048;
    let first = |shape: &[usize], rows: usize, value: f32| {
        let elements = (0..shape.iter().product())
            .map(|at: usize| if at.is_multiple_of(16) && at / 16 < rows { value } else { 0.0 });
        Tensor::new(shape, &elements.collect::<Vec<f32>>())
    };
    let values: Vec<f32> = (0..KEYS * 16).map(|at| f32::from(at >= 16)).collect();
    let shapes = [[1, 16, 1, 16], [1, KEYS, 1, 16]];
    let inputs = vec![
        first(&shapes[0], 16, 4.0),
        first(&shapes[1], 1, 10.0),
        Tensor::new(&shapes[1], &values),
    ];
    for is_fused in [true, false] {
        let mut graph = Graph::new();
        let [q, k, v] = [0, 1, 2].map(|at| input(&mut graph, "x", inputs[at].shape()));
        let y = if is_fused {
            graph.attention(q, k, v, AttentionOptions::default()).unwrap()
        } else {
            let [q, k, v] = [q, k, v].map(|x| graph.reshape_inferring(x, &[-1, 16]).unwrap());
            let scores = graph.linear(q, k, None).unwrap();
            let scores = graph.affine(scores, 0.25, 0.0).unwrap();
            let shares = graph.softmax(scores, -1).unwrap();
            graph.output("shares", shares);
            graph.matmul(shares, v).unwrap()
        };
        graph.output("y", y);
        let rest = (KEYS - 1) as f64 * (-10.0f64).exp();
        let case = Case { name: "a sink".into(), graph, inputs: inputs.clone(), precision: F16 };
        let compiled = case.compile(&device(), Config::default());
        let found = Instance::new(&compiled).unwrap().run(&inputs).unwrap();
        for outputs in [found, evaluate(&case.graph, &inputs).unwrap()] {
            let mixed = outputs.last().unwrap().to_f64s();
            assert!(mixed.iter().all(|y| (y - rest / (1.0 + rest)).abs() < 3e-4), "{}", mixed[0]);
        }
    }
}
