//! Sweeps over the kinds of mistake that importers make. ONNX Runtime gives the answers, or the
//! specification does where ONNX Runtime refuses a case or departs from it.

use hardwire_compiler::Precision;

use crate::folder::{Outcome, check};
use crate::python;

/// `HARDWIRE_TEST_STRIDE=N` checks only every Nth case.
fn stride() -> usize {
    std::env::var("HARDWIRE_TEST_STRIDE").map_or(1, |stride| stride.parse().unwrap())
}

fn sweep(module: &str, precisions: &[Precision]) {
    let root = tempfile::tempdir().unwrap();
    if python::run("kinds", &[module, root.path().to_str().unwrap()]).is_none() {
        return;
    }
    let mut folders: Vec<_> =
        root.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    assert!(!folders.is_empty());
    let mut faults = Vec::new();
    for (index, folder) in folders.iter().enumerate().step_by(stride()) {
        for &precision in precisions {
            let fault = match check(folder, precision) {
                Outcome::Passed => continue,
                Outcome::Refused(refusal) => refusal.to_string(),
                Outcome::Faulty(fault) => fault,
            };
            let model = std::fs::read_to_string(folder.join("model.txt")).unwrap();
            faults.push(format!("case {index} in {precision:?}: {fault}\n{model}"));
        }
    }
    assert!(
        faults.is_empty(),
        "{} of {} cases fail:\n{}",
        faults.len(),
        folders.len(),
        faults.join("\n")
    );
}

#[test]
fn windows_pads_and_resizing() {
    sweep("windows", &[Precision::F32]);
}

#[test]
fn axes_indices_and_types() {
    sweep("axes", &[Precision::F32]);
}

#[test]
fn spellings_of_a_graph_and_shared_values() {
    sweep("files", &[Precision::F32]);
}

#[test]
fn branches_loops_and_recurrences() {
    sweep("control", &[Precision::F32]);
}

#[test]
fn fused_and_quantised_operators() {
    sweep("fused", &[Precision::F32]);
}

#[test]
fn operators_of_language_models() {
    sweep("decoders", &[Precision::F32]);
}

#[test]
fn trees_and_other_classical_models() {
    sweep("classical", &[Precision::F32]);
}

#[test]
fn weights_in_blocks() {
    sweep("blocks", &[Precision::F32]);
}

#[test]
fn masks_windows_and_lengths_of_attention() {
    sweep("attention", &[Precision::F32]);
}

#[test]
fn places_that_the_data_gives() {
    sweep("places", &[Precision::F32]);
}

#[test]
fn nan_infinity_and_large_numbers() {
    sweep("extremes", &[Precision::F32]);
}

#[test]
fn attributes_are_heeded_or_refused() {
    sweep("attributes", &[Precision::F32]);
}

#[test]
fn every_conversion_of_the_narrow_types() {
    sweep("narrow", &[Precision::F32]);
}

#[test]
fn values_outside_the_range_of_f16() {
    sweep("halves", &[Precision::F32, Precision::F16, Precision::BF16]);
}
