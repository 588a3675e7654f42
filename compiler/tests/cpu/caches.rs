//! Attention over spans of a cache, and writes into one.

use hardwire_compiler::ir::{Op, Scoring, ZeroRows};
use hardwire_compiler::{Config, DType, Tensor};

use crate::support::Source::{Dense, Sliced, Transposed};
use crate::support::{Case, SOURCES, with_elements};

fn check_both_ways(case: &Case) {
    for algorithm in ["whole", "stretches"] {
        case.check_with(&Config::default().with("algorithm", algorithm));
    }
}

#[test]
fn grouped_attention_reads_only_its_spans() {
    // Batch, queries, keys, heads, shared heads, and the features of keys and of values.
    let sizes = [
        [2, 1, 70, 6, 2, 16, 24],
        [1, 2, 150, 5, 1, 7, 70],
        [2, 37, 90, 4, 2, 8, 5],
        [1, 1, 40, 2, 2, 33, 9],
    ];
    for (index, [b, s, t, h, g, d, e]) in sizes.into_iter().enumerate() {
        for (dtype, stored, order) in [
            (DType::F32, DType::F32, [0, 1, 2, 3]),
            (DType::F32, DType::F32, [0, 3, 2, 1]),
            (DType::F32, DType::BF16, [0, 2, 1, 3]),
            (DType::F16, DType::F16, [0, 2, 1, 3]),
            (DType::F64, DType::F64, [0, 1, 2, 3]),
        ] {
            let mut case = Case::default();
            let mut operands = vec![case.operand(dtype, &[b, s, h, d], Dense)];
            // A window slides from key 3, and the last three keys are unused too.
            for width in [d, e] {
                let shape = [b, t, g, width];
                let is_unused = |at: &usize| !(3..t - 3).contains(&(at / (g * width) % t));
                let unused = (0..shape.iter().product()).filter(is_unused).map(|at| (at, f64::NAN));
                let cache = with_elements(&case.random(stored, &shape), &Vec::from_iter(unused));
                let cache = case.input(cache.transposed(&order));
                operands.push(case.graph.transpose(cache, &order).unwrap());
            }
            operands.extend((index % 2 == 0).then(|| case.operand(dtype, &[b, 1, s, t], Dense)));
            let span = |row: usize| match row % 11 {
                1 => [9, 9],
                _ => [3 + row % s, t - 3 - (s - 1 - row % s) - row / s * 20],
            };
            let spans = Tensor::from_scalars(DType::I32, &[b, s, 2], (0..b * s).flat_map(span));
            operands.push(case.input(spans));
            case.apply(Op::Attention(Scoring::new(0.7)), &operands);
            check_both_ways(&case);
        }
    }
}

#[test]
fn spans_past_the_keys_are_cut_and_masked_rows_keep_their_rule() {
    for zero_rows in [ZeroRows::None, ZeroRows::Masked, ZeroRows::Undefined] {
        for queries in [1, 12] {
            let mut case = Case::default();
            let shapes = [[4, queries, 2, 4], [4, 35, 1, 4], [4, 35, 1, 4]];
            let mut operands = shapes.map(|shape| case.floats(&shape, Dense)).to_vec();
            // The second entry has only masked keys, the third half, and the last one of NaN.
            let hidden = (35..95).map(|at| (at, f64::NEG_INFINITY)).chain([(139, f64::NAN)]);
            let mask =
                with_elements(&case.random(DType::F32, &[4, 1, 1, 35]), &Vec::from_iter(hidden));
            operands.push(case.input(mask));
            operands.push(case.input(Tensor::new(&[1, 1, 2], &[i32::MIN, i32::MAX])));
            case.apply(Op::Attention(Scoring { zero_rows, ..Scoring::new(1.0) }), &operands);
            check_both_ways(&case);
        }
    }
}

#[test]
fn writes_along_each_axis_skip_rows_that_have_no_place() {
    let shape = [3, 4, 5, 2, 6];
    for axis in 0..shape.len() {
        for (dtype, source) in [(DType::F32, Dense), (DType::U8, Transposed), (DType::F64, Sliced)]
        {
            let (mut case, mut rows) = (Case::default(), shape);
            rows[axis] = 2;
            let target = case.operand(dtype, &shape, source);
            let update = case.operand(dtype, &rows, SOURCES[axis % 4]);
            let spans = [1, i32::MAX, -1, 9, 0, 1];
            let entries = if axis == 0 { 1 } else { 3 };
            let spans = case.input(Tensor::new(&[entries, 2], &spans[..2 * entries]));
            let first = case.graph.push(Op::Write { axis }, &[target, update, spans]).unwrap();
            let turned = case.graph.flip(update, -1).unwrap();
            case.apply(Op::Write { axis }, &[first, turned, spans]);
            case.check();
        }
    }
}
