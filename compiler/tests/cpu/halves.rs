//! Products whose weights are stored in 16 bits.

use hardwire_compiler::ir::Op;
use hardwire_compiler::{Config, DType, Isa, Precision, Tensor, Value, compile, evaluate};

use crate::support::{Case, Source, isas, options, window, with_elements};

/// Numbers that both 16-bit types hold exactly, so that storing them changes no result.
fn exact(case: &mut Case, shape: &[usize], is_constant: bool) -> Value {
    let tensor = case.random(DType::F32, shape).cast(DType::F16).cast(DType::BF16).cast(DType::F32);
    if is_constant { case.graph.constant(tensor) } else { case.input(tensor) }
}

/// Checks every configuration of the first step. Returns the modules of the kernels that it used.
fn check(case: &Case, config: &Config, tolerance: Option<f64>) -> Vec<String> {
    let (expected, mut used) = (evaluate(&case.graph, &case.inputs).unwrap(), Vec::new());
    for isa in isas().chain([Isa::named("amx_emulated")].into_iter().filter(|isa| isa.is_present()))
    {
        for precision in [Precision::F16, Precision::BF16] {
            let mut options = options(isa, 2);
            (options.precision, options.config) = (precision, config.clone());
            let first = |options: &_| {
                compile(&case.graph, options).unwrap().plans.remove(0).steps.remove(0)
            };
            for config in first(&options).choice.candidates.into_iter().take(6) {
                options.config = config;
                used.push(first(&options).kernel);
                case.compare(&options, &expected, tolerance);
            }
        }
    }
    used
}

fn assert_uses_tiles(used: &[String], kernel: &str) {
    let emulated = used.contains(&format!("amx_bf16_emulated::{kernel}"));
    assert_eq!(emulated, Isa::named("amx_emulated").is_present(), "{used:?}");
}

#[test]
fn matrices_of_odd_sizes() {
    let mut used = Vec::new();
    for (epilogue, [m, k, n]) in
        [[1, 70, 131], [50, 83, 70], [9, 300, 13], [70, 32, 33]].into_iter().enumerate()
    {
        let mut case = Case::default();
        let operands = [exact(&mut case, &[m, k], false), exact(&mut case, &[k, n], true)];
        let product = case.graph.push(Op::MatMul, &operands).unwrap();
        case.finish(product, epilogue);
        used.extend(check(&case, &Config::default(), None));
    }
    assert_uses_tiles(&used, "product");
}

fn conv(case: &mut Case, x: Value, axis: [usize; 5], [outputs, groups]: [usize; 2]) -> Value {
    let weights = exact(case, &[outputs, axis[0], axis[0], case.graph.shape(x)[3] / groups], true);
    case.graph.push(Op::Conv { window: vec![window(axis); 2], groups }, &[x, weights]).unwrap()
}

#[test]
fn convolutions_with_padding_and_groups() {
    for (axis, groups) in [([3, 1, 1, 1, 1], 1), ([2, 2, 1, 0, 0], 2)] {
        let mut case = Case::default();
        let x = exact(&mut case, &[2, 7, 6, 22], false);
        let y = conv(&mut case, x, axis, [38, groups]);
        case.finish(y, 1);
        assert_uses_tiles(&check(&case, &Config::default(), None), "product");
    }
}

#[test]
fn a_chain_of_them() {
    let mut case = Case::default();
    let x = exact(&mut case, &[1, 5, 18, 40], false);
    let x = conv(&mut case, x, [1, 1, 1, 0, 0], [48, 1]);
    let y = conv(&mut case, x, [3, 1, 1, 1, 1], [48, 48]);
    case.finish(y, 3);
    assert_uses_tiles(&check(&case, &Config::default().with("strip", 1), None), "chain");
}

#[test]
fn the_weights_are_rounded_and_take_half_the_room() {
    let mut case = Case::default();
    let (a, b) = (case.random(DType::F32, &[5, 300]), case.random(DType::F32, &[300, 64]));
    let mut rounded = Case::default();
    for (case, b) in [(&mut case, b.clone()), (&mut rounded, b.cast(DType::F16).cast(DType::F32))] {
        let operands = [case.input(a.clone()), case.graph.constant(b)];
        case.apply(Op::MatMul, &operands);
    }
    for isa in isas() {
        let mut options = options(isa, 1);
        options.precision = Precision::F16;
        case.compare(&options, &evaluate(&rounded.graph, &rounded.inputs).unwrap(), Some(2e-6));
        assert!(compile(&case.graph, &options).unwrap().weights.len() <= 2 * 300 * 96);
    }
}

#[test]
fn f32_weights_take_half_the_room_only_if_they_lose_nothing() {
    let least = 0.5f64.powi(24);
    for (half, odd_one, halves) in [
        (DType::BF16, 1e30, true),
        (DType::F16, 3.0 * least, true),
        (DType::F16, -65504.0, true),
        (DType::F16, 1.5 * least, false),
        (DType::F16, 1023.5 * least, false),
        (DType::F16, 0.5 * least, false),
        (DType::F16, 65536.0, false),
        (DType::F16, 1.0 + 0.5f64.powi(11), false),
    ] {
        let mut case = Case::default();
        let b = case.random(DType::F32, &[300, 64]).cast(half).cast(DType::F32);
        let odd_one =
            Tensor::splat(if half == DType::BF16 { half } else { DType::F32 }, &[], odd_one);
        let b = case.graph.constant(with_elements(&b, &[(300 * 64 - 1, odd_one.to_f64s()[0])]));
        let a = case.floats(&[1 + 2 * usize::from(half == DType::BF16), 300], Source::Dense);
        case.apply(Op::MatMul, &[a, b]);
        let expected = evaluate(&case.graph, &case.inputs).unwrap();
        for name in ["avx2", "neon", "amx", "portable16"] {
            let options = options(Isa::named(name), 1);
            let compiled = compile(&case.graph, &options).unwrap();
            let bytes = compiled.weights.len();
            assert_eq!(bytes <= 2 * 300 * 96, halves, "{odd_one:?} on {name}: {bytes}");
            assert!(compiled.plans[0].steps.iter().all(|step| !step.kernel.contains("bf16")));
            if Isa::named(name).is_present() {
                case.compare(&options, &expected, Some(2e-6));
            }
        }
    }
}
