//! Every kernel against the evaluator, on a GPU.

use hardwire_compiler::Precision::{F16, F32};

use crate::cases;
use crate::generator::Generator;
use crate::harness::{Case, check_on_device};

/// Declares tests that try this many other candidates of each case.
macro_rules! tests {
    ($($name:ident: $cases:expr, $others:literal;)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            check_on_device($cases, $others);
        }
    )*};
}

tests! {
    matrices_f32: cases::matrices(F32), 3;
    matrices_f16: cases::matrices(F16), 8;
    tall_matrix: [cases::tall_matrix()], 8;
    convolutions_f32: cases::convolutions(F32), 2;
    convolutions_f16: cases::convolutions(F16), 4;
    typed_products: cases::typed_products(), 2;
    windows_f32: cases::windows(F32), 5;
    windows_f16: cases::windows(F16), 5;
    attentions_f32: cases::attentions(F32), 0;
    attentions_f16: cases::attentions(F16), 10;
    rows: cases::rows(), 2;
    moves: cases::moves(), 0;
    random_graphs_f32: (0..60).map(|seed| random(seed, F32)), 0;
    random_graphs_f16: (60..120).map(|seed| random(seed, F16)), 0;
}

fn random(seed: u64, precision: hardwire_compiler::Precision) -> Case {
    Case::new(format!("seed {seed}"), Generator::graph(seed), precision)
}
