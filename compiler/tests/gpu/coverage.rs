//! One small case for each family of kernels that both vendors have, few enough to simulate.

use std::collections::BTreeSet;

use hardwire_compiler::Config;
use hardwire_compiler::Precision::{F16, F32};
use hardwire_kernels::hip::KERNELS;

use crate::cases;
use crate::harness::device;
use crate::machine_code::assert_right;

#[test]
#[ignore = "needs a GPU"]
fn every_family_agrees_with_the_evaluator() {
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
    // `thin`, `decoding`, `fusion` and `mma` reach theirs. Hopper prefers its own kernels, and
    // `device::attentions_f16` reaches the other there.
    let is_tested_elsewhere = |kernel: &str| match kernel {
        "flash_attention" => target.to_string() == "sm_90",
        "thin_attention" | "merge_attention" => true,
        "mma_product" | "mma_patch" | "squeeze" | "excite" => true,
        _ => kernel.starts_with("hopper_") || ["unfold", "unpack", "check"].contains(&kernel),
    };
    for kernel in KERNELS.iter().map(|it| it.name).filter(|it| !is_tested_elsewhere(it)) {
        assert!(reached.iter().any(|it| it.0 == kernel), "no case reaches `{kernel}`");
    }
}
