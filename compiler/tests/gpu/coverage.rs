//! One small case for each family of kernels that both vendors have, few enough to simulate.

use std::collections::BTreeSet;

use hardwire_compiler::Config;
use hardwire_compiler::Precision::{F16, F32};

use crate::cases;
use crate::harness::device;
use crate::machine_code::assert_right;

#[test]
#[ignore = "needs a GPU"]
fn every_family_agrees_with_the_evaluator() {
    const FAMILIES: &str = "map gather scatter sort window small_window softmax norm scan reduce \
                            product attention";
    let target = device();
    let groups = [
        cases::attentions(F16),
        cases::matrices(F32),
        cases::windows(F16),
        cases::rows(),
        cases::moves(),
        cases::typed_products(),
    ];
    let mut reached = BTreeSet::new();
    for case in groups.iter().flatten() {
        let compiled = case.compile(&target, Config::default());
        let before = reached.len();
        for step in &compiled.plans[0].steps {
            let dtype = (step.kernel == "product").then_some(step.output.dtype);
            reached.insert((step.kernel.clone(), dtype));
        }
        if reached.len() > before {
            assert_right(case, &compiled);
        }
    }
    // Hopper prefers its own kernel, and `device::attentions_f16` reaches the other there.
    let flash = if target.to_string() == "sm_90" { "hopper_attention" } else { "flash_attention" };
    for family in FAMILIES.split(' ').chain([flash]) {
        assert!(reached.iter().any(|(kernel, _)| kernel == family), "no case reaches `{family}`");
    }
}
