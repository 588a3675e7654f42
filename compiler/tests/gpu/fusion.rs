//! Moving data takes few steps of its own, and those that are left give the evaluator's results.

use hardwire_compiler::Precision::{self, F16, F32};
use hardwire_compiler::ir::ReduceOp;
use hardwire_compiler::{Config, DType, Graph};

use crate::cases::{axis, case, conv};
use crate::harness::{Case, check_on_device};
use crate::networks::*;

/// Each network, and its steps that are no product or attention, on a GPU that folds no norms.
fn networks() -> Vec<(&'static str, Graph, &'static str)> {
    vec![
        ("shifted windows", shifted_windows(), "norm"),
        ("excitation", excitation([2, 40, 15, 19], 70), "squeeze excite"),
        ("resize", resize(24, false), "map"),
        ("last resize", resize(5, true), "map"),
        ("split block", split_block(), ""),
        ("pyramid", pyramid(), ""),
        ("depth to space", depth_to_space(), ""),
        ("instance norm", instance_norm(), "reduce reduce map"),
        ("branches", branches(), "small_window"),
        ("upconvolution", upconvolution(), ""),
        ("dense block", dense_block(), "small_window map map map"),
        ("narrow excitation", excitation([1, 6, 40, 31], 3), "squeeze excite"),
        ("reflection", reflection(), "map"),
        ("patches", patches(), "norm"),
    ]
}

pub fn cases(precision: Precision) -> Vec<Case> {
    networks().into_iter().map(|(name, graph, _)| Case::new(name, graph, precision)).collect()
}

/// Long enough for three passes, with ties, and for two stages of a reduction.
pub fn long_rows() -> Vec<Case> {
    let sort = |(columns, keep, largest): (usize, usize, bool)| {
        case(
            format!("top {keep} of {columns}"),
            F32,
            &[(5000 / columns).max(1), columns],
            |graph, x| {
                let x = graph.affine(x, 300.0, 0.0)?;
                let x = graph.cast(x, DType::I32)?;
                Ok(graph.top_k(x, 1, keep, largest)?.1)
            },
        )
    };
    let mut cases = Vec::from([(16_500, 5, true), (2100, 2100, false), (9, 9, true)].map(sort));
    cases.push(case("long mean".into(), F32, &[1, 900, 12], |graph, x| {
        graph.reduce(ReduceOp::Mean, x, &[1], false)
    }));
    cases
}

fn kernels(case: &Case, target: &str) -> Vec<String> {
    let compiled = case.compile(&target.parse().unwrap(), Config::default());
    compiled.plans[0].steps.iter().map(|step| step.kernel.clone()).collect()
}

#[test]
fn only_these_steps_move_data() {
    for (name, graph, expected) in networks() {
        let mut found = kernels(&Case::new(name, graph, F32), "gfx942");
        found.retain(|kernel| !kernel.ends_with("product") && !kernel.ends_with("attention"));
        assert_eq!(found.join(" "), expected, "{name}");
    }
}

#[test]
fn a_norm_before_shifted_windows_has_no_step_on_hopper() {
    let found = kernels(&Case::new("windows", shifted_windows(), F16), "sm_90");
    // The first step rounds the input.
    assert!(found[1..].iter().all(|kernel| kernel.starts_with("hopper_")), "{found:?}");
}

#[test]
fn a_concatenation_of_halves_is_stored_as_halves() {
    let case = Case::new("dense", dense_block(), F16);
    let compiled = case.compile(&"sm_90".parse().unwrap(), Config::default());
    let (_, inner) = compiled.plans[0].steps.split_last().unwrap();
    assert!(inner.iter().all(|step| step.output.dtype == DType::F16), "{inner:#?}");
}

#[test]
fn branches_run_beside_each_other_on_rows_that_need_no_copy() {
    let case = Case::new("branches", branches(), F16);
    let compiled = case.compile(&"sm_90".parse().unwrap(), Config::default());
    let plan = &compiled.plans[0];
    // The first two steps round the input, and make what the branches read.
    let found = Vec::from_iter(
        plan.steps[2..].iter().map(|step| step.operation.ends_with("beside the step before")),
    );
    assert_eq!(found, [false, true, true, false, true, false], "{:#?}", plan.steps);
    for together in [2..5, 5..7] {
        let is_among = |steps: &[usize]| steps.iter().any(|step| together.contains(step));
        let used = plan.buffers.iter().filter(|it| is_among(&it.readers) || is_among(&it.writers));
        let mut used = Vec::from_iter(used.map(|it| &it.bytes));
        used.sort_by_key(|bytes| bytes.start);
        assert!(used.windows(2).all(|pair| pair[0].end <= pair[1].start), "{used:?}");
    }
}

#[test]
fn long_rows_take_several_steps() {
    let found = long_rows().into_iter().map(|case| kernels(&case, "sm_90").join(" "));
    let expected = [
        "map sort merge_sorted merge_sorted",
        "map sort merge_sorted",
        "map sort",
        "reduce reduce",
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
#[ignore = "needs a GPU"]
fn run_small() {
    let dilated = conv(F32, &[1, 6, 9, 11], 6, &[axis(3, 1, 2, 2, 2), axis(5, 1, 3, 6, 5)], 6);
    check_on_device(cases(F16).into_iter().take(8).chain(long_rows()), 0);
    check_on_device([dilated], 2);
}

#[test]
#[ignore = "needs a GPU"]
fn run_all() {
    check_on_device([F16, F32].into_iter().flat_map(cases), 2);
}
