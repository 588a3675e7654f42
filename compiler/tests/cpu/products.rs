//! Matrix products and attention.

use hardwire_compiler::ir::{Op, Scoring, ZeroRows};
use hardwire_compiler::{Config, DType, compile, evaluate};

use crate::support::Source::{Constant, Dense, Sliced, Transposed};
use crate::support::{Case, SOURCES, isas, options, with_elements};

fn matmul(a: &[usize], b: &[usize], sources: [crate::support::Source; 2], epilogue: usize) -> Case {
    let mut case = Case::default();
    let (a, b) = (case.floats(a, sources[0]), case.floats(b, sources[1]));
    let product = case.graph.matmul(a, b).unwrap();
    case.finish(product, epilogue);
    case
}

/// Checks every configuration that the tuner could pick for the step with the most of them.
pub fn check_every_candidate(case: &Case, threads: usize) {
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for isa in isas() {
        let mut options = options(isa, threads);
        let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
        let candidates =
            steps.into_iter().map(|step| step.choice.candidates).max_by_key(Vec::len).unwrap();
        assert!(candidates.len() > 2);
        for config in candidates {
            options.config = config;
            case.compare(&options, &expected, None);
        }
    }
}

#[test]
fn matrices_of_odd_sizes_with_each_epilogue() {
    let sizes =
        [[1, 1, 1], [1, 37, 131], [2, 5, 64], [7, 1, 17], [13, 66, 25], [5, 9, 1], [50, 19, 70]];
    for [m, k, n] in sizes {
        (0..5).for_each(|epilogue| matmul(&[m, k], &[k, n], [Dense, Constant], epilogue).check());
    }
}

#[test]
fn either_factor_may_be_constant_or_strided() {
    for (index, sources) in SOURCES.into_iter().flat_map(|a| SOURCES.map(|b| [a, b])).enumerate() {
        matmul(&[9, 11], &[11, 35], sources, index).check();
        matmul(&[19, 7], &[7, 1], sources, index).check();
        matmul(&[2, 3, 5, 7], &[2, 1, 7, 18], sources, index).check();
        matmul(&[1, 4, 3], &[3, 3, 1], sources, index).check();
    }
}

#[test]
fn every_blocking_of_a_product_is_right() {
    check_every_candidate(&matmul(&[29, 300], &[300, 70], [Dense, Constant], 1), 1);
    check_every_candidate(&matmul(&[2, 15, 140], &[2, 140, 33], [Dense, Dense], 2), 4);
}

#[test]
fn a_wide_output_is_summed_a_stretch_of_columns_at_a_time() {
    let case = matmul(&[64, 130], &[130, 4130], [Dense, Constant], 1);
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    for isa in isas() {
        let mut options = options(isa, 1);
        options.config = Config::default().with("rows", 64).with("depth", 80);
        case.compare(&options, &expected, None);
    }
}

#[test]
fn one_row_skips_its_zeros_unless_a_weight_is_infinite() {
    for (depth, columns, spoilt) in [(2100, 20, false), (45, 300, false), (45, 70, true)] {
        let mut case = Case::default();
        let zeros: Vec<_> = (0..depth).step_by(3).map(|at| (at, 0.0)).collect();
        let a = with_elements(&case.random(DType::F32, &[1, depth]), &zeros);
        let weights = case.random(DType::F32, &[depth, columns]);
        let weights = with_elements(&weights, &[(5, if spoilt { f64::INFINITY } else { 1.0 })]);
        let operands = [case.input(a), case.graph.constant(weights)];
        case.apply(Op::MatMul, &operands);
        let steps = compile(&case.graph, &options(isas().next().unwrap(), 1))
            .unwrap()
            .plans
            .remove(0)
            .steps;
        assert!(steps[0].kernel.ends_with("matrix_vector"));
        case.check();
    }
}

#[test]
fn products_of_other_types() {
    for dtype in [DType::U8, DType::I32, DType::I64, DType::F16, DType::BF16, DType::F64] {
        let mut case = Case::default();
        let (a, b) =
            (case.operand(dtype, &[2, 5, 7], Sliced), case.operand(dtype, &[2, 7, 3], Constant));
        case.apply(Op::MatMul, &[a, b]);
        case.check();
    }
}

#[test]
fn nan_and_infinity_pass_through_a_clamped_product() {
    let mut case = Case::default();
    let a = with_elements(&case.random(DType::F32, &[8, 5]), &[(0, f64::NAN), (7, f64::INFINITY)]);
    let (a, b) = (case.input(a), case.floats(&[5, 70], Constant));
    let product = case.graph.matmul(a, b).unwrap();
    case.finish(product, 3);
    case.check();
}

#[test]
fn attention_of_odd_sizes_with_and_without_a_mask() {
    // Batch, queries, keys, heads, and the features of keys and of values.
    let sizes =
        [[1, 1, 1, 1, 1, 1], [2, 7, 19, 3, 5, 37], [1, 50, 33, 2, 16, 8], [1, 3, 270, 1, 4, 20]];
    for (index, [b, s, t, h, d, e]) in sizes.into_iter().enumerate() {
        for (dtype, source) in [
            (DType::F32, Dense),
            (DType::F32, Transposed),
            (DType::F16, Dense),
            (DType::F64, Sliced),
        ] {
            let mut case = Case::default();
            let shapes = [[b, s, h, d], [b, t, h, d], [b, t, h, e]];
            let mut operands = shapes.map(|shape| case.operand(dtype, &shape, source)).to_vec();
            let mask = [None, Some([b, 1, 1, t]), Some([1, h, s, t]), Some([1, 1, s, 1])][index];
            operands.extend(mask.map(|shape| case.operand(dtype, &shape, SOURCES[index % 3])));
            case.apply(Op::Attention(Scoring::new(0.7)), &operands);
            case.check();
        }
    }
}

#[test]
fn a_query_that_sees_no_key_gives_zeros_or_nan() {
    let masked = ZeroRows::Masked;
    for (dtype, zero_rows) in
        [(DType::F32, ZeroRows::None), (DType::F32, masked), (DType::F64, masked)]
    {
        let mut case = Case::default();
        let mut operands = [(); 3].map(|()| case.operand(dtype, &[1, 3, 1, 4], Dense)).to_vec();
        let hidden = [0, 3, 4, 5].map(|at| (at, f64::NEG_INFINITY));
        let mask = with_elements(&case.random(dtype, &[1, 1, 3, 3]), &hidden);
        operands.push(case.input(mask));
        case.apply(Op::Attention(Scoring { zero_rows, ..Scoring::new(1.0) }), &operands);
        case.check();
    }
}
