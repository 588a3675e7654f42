//! What TensorFlow checks in a run fails ours too. The fixtures hold the runs that pass.

use hardwire_compiler::{Instance, Options, Tensor, compile, evaluate};

use crate::import;

#[track_caller]
fn assert_fails(fixture: &str, output: &str, inputs: &[Tensor], words: &str) {
    let graph = import(fixture, |it| it.outputs = Some(vec![output.to_owned()])).unwrap();
    let compiled = compile(&graph, &Options::default()).unwrap();
    let mut instance = Instance::new(&compiled).unwrap();
    for outcome in [evaluate(&graph, inputs), instance.run(inputs)] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(words), "`{words}` is not in: {error}");
    }
}

#[test]
fn assertions_and_numeric_checks_fail_the_run() {
    let inputs = |first: f32| [Tensor::new(&[2], &[first, 0.0]), Tensor::new(&[2], &[0, 1])];
    assert_fails("checks", "plain", &inputs(6.0), "the assertion failed: `too large`");
    assert_fails("checks", "in_function", &inputs(6.0), "the assertion failed: `too large`");
    assert_fails("checks", "behind_switch", &inputs(6.0), "the assertion failed");
    assert_fails("frozen_assertion", "Identity", &inputs(6.0)[..1], "the assertion failed");
    for number in [f32::NAN, f32::NEG_INFINITY] {
        assert_fails("checks", "finite", &inputs(number), "NaN or infinite: `bad logits`");
    }
}

#[test]
fn no_index_counts_from_the_end() {
    let inputs = |first: i32| [Tensor::new(&[2], &[1f32, 2.0]), Tensor::new(&[2], &[first, 1])];
    for output in ["gathered", "gathered_nd", "sliced"] {
        for index in [-1, 2] {
            assert_fails("checks", output, &inputs(index), &format!("but is {index}"));
        }
    }
}
