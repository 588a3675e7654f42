//! Networks that move their data about give the same results in fewer steps.

use hardwire_compiler::{Graph, Options, compile, evaluate};

use crate::networks::*;
use crate::support::{Random, assert_gives};

/// The steps that only copy, after checking the answer.
#[track_caller]
fn copies(graph: &Graph) -> usize {
    let inputs = Random(3).inputs(graph);
    assert_gives(graph, &inputs, &evaluate(graph, &inputs).unwrap(), 2);
    let compiled = compile(graph, &Options::default()).unwrap();
    compiled.plans[0].steps.iter().filter(|step| step.operation == "copy").count()
}

#[test]
fn growing_concatenations_share_one_buffer() {
    assert_eq!(copies(&dense_block()), 0);
}

#[test]
fn the_halves_of_a_tensor_are_joined_as_one_part() {
    assert!(copies(&split_block()) <= 2);
}

#[test]
fn a_chain_of_reshapes_and_transposes_is_one_copy() {
    assert_eq!(copies(&patches()), 1);
}

#[test]
fn attention_is_recognised_with_masks_under_different_batch_shapes() {
    // Each roll and its partition are one gather, so only the merging of patches copies.
    assert_eq!(copies(&shifted_windows()), 2);
    let text = shifted_windows().optimised().unwrap().to_string();
    assert!(text.contains("= attention(") && !text.contains("softmax"), "{text}");
}

#[test]
fn resizes_shuffles_and_gates_keep_their_results() {
    let gated = excitation([2, 24, 5, 7], 6);
    for graph in [pyramid(), resize(5, true), reflection(), depth_to_space(), gated] {
        assert!(copies(&graph) <= 2, "{graph}");
    }
    for graph in [branches(), upconvolution(), instance_norm()] {
        assert!(copies(&graph) <= 2, "{graph}");
    }
}
