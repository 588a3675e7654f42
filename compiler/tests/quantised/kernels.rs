//! The kernels on codes. Steps are powers of two, so that every result is exact, ties included.

use std::collections::BTreeSet;

use hardwire_compiler::DType::{F32, I8, U8};
use hardwire_compiler::ir::{BinaryOp, Grid, Op, PoolKind, ReduceOp, UnaryOp};
use hardwire_compiler::{DType, Isa, Tensor, Value};

use crate::support::{Case, window};

const fn grid(dtype: DType, step: f32, zero: i32) -> Grid {
    Grid { dtype, scale: step, zero }
}

/// Follows sums with one of the kinds of epilogue, and makes that an output.
fn finish(case: &mut Case, sums: Value, kind: usize) {
    let shape = case.graph.shape(sums).to_vec();
    let columns = shape[shape.len() - 1];
    let scales: Vec<f32> = (0..columns).map(|at| [1.0, 0.5, -0.25][at % 3] / 256.0).collect();
    let (scales, x) =
        (case.graph.constant(Tensor::new(&[columns], &scales)), case.push(Op::Cast(F32), &[sums]));
    let bias = case.constant(I8, &[columns]);
    let bias = case.graph.cast(bias, F32).unwrap();
    let x = case.graph.mul(x, scales).and_then(|x| case.graph.add(x, bias)).unwrap();
    let add_codes = |case: &mut Case, x: Value| {
        let other = case.input(I8, &shape);
        let other = case.push(Op::Dequantise(grid(I8, 1.0, 0)), &[other]);
        let other = case.snap(other, grid(U8, 2.0, 77));
        // A second reader has it stored.
        case.output(other);
        case.graph.add(x, other).unwrap()
    };
    let y = match kind % 8 {
        0 => sums,
        1 => case.push(Op::Quantise(grid(U8, 1.0, 121)), &[x]),
        2 => {
            let x = case.graph.clamp(x, -7.25, 90.5).unwrap();
            case.push(Op::Quantise(grid(I8, 0.5, -100)), &[x])
        }
        3 => {
            let x = case.snap(x, grid(I8, 1.0, 3));
            let x = add_codes(case, x);
            let x = case.graph.relu(x).unwrap();
            case.snap(x, grid(U8, 2.0, 0))
        }
        4 => {
            let other = case.input(I8, &shape[1..]);
            let other = case.graph.cast(other, F32).unwrap();
            case.graph.add(x, other).unwrap()
        }
        5 => {
            let x = case.snap(x, grid(U8, 1.0, 128));
            let x = case.graph.mul(x, x).unwrap();
            case.push(Op::Quantise(grid(I8, 64.0, -128)), &[x])
        }
        6 => {
            let x = case.graph.unary(UnaryOp::Abs, x).unwrap();
            case.snap(x, grid(I8, 2.0, -5))
        }
        _ => (0..5).fold(x, |x, at| case.snap(x, grid(U8, (1 << at) as f32, 101 + at))),
    };
    case.output(y);
}

/// Checks that no product, window or pool was widened.
#[track_caller]
fn assert_native(kernels: &BTreeSet<String>) {
    let is_wide = |kernel: &&String| {
        ["matmul", "sliding", "::product", "::pool"].iter().any(|x| kernel.contains(x))
    };
    assert_eq!(kernels.iter().find(is_wide), None);
}

#[test]
fn products_with_constant_weights() {
    let mut used = BTreeSet::new();
    let sizes = [
        [1, 70, 67],
        [7, 5, 3],
        [33, 64, 48],
        [50, 144, 17],
        [2, 1, 1],
        [19, 200, 100],
        [300, 12, 9],
        [17, 96, 65],
        [13, 24, 56],
    ];
    for (kind, [rows, depth, columns]) in sizes.into_iter().cycle().take(18).enumerate() {
        let mut case = Case::default();
        let (dtype, zero) = [(U8, 131), (I8, -7), (U8, 0)][kind % 3];
        let (a, b) = (case.input(dtype, &[rows, depth]), case.weights(&[depth, columns]));
        let sums =
            case.push(Op::QuantisedMatMul { zeros: [zero, [0, 0, 0, 9][kind % 4]] }, &[a, b]);
        finish(&mut case, sums, kind + kind / 8 * 3);
        used.extend(case.check());
    }
    assert_native(&used);
    assert_eq!(used.contains("avx2_i8::code_product_paired_4x2"), Isa::named("avx2").is_present());
    assert_eq!(
        used.contains("amx_emulated::code_product_32x4"),
        Isa::named("avx512vnni").is_present()
    );
    assert_eq!(used.contains("tiles_emulated::tiled_codes"), Isa::named("avx2").is_present());
    let has_i8mm = crate::support::isas().any(|isa| isa == Isa::named("neoni8mm"));
    assert_eq!(used.contains("neoni8mm::code_product_6x4"), has_i8mm);
}

#[test]
fn no_sum_saturates() {
    // The greatest products, beside weights that just fit 16 bits in pairs and in fours.
    let patterns: [&[i8]; 6] =
        [&[127], &[-128], &[64], &[32], &[-32, -32, 33, 32], &[127, 2, 0, 0, 0, 0, 1, 0]];
    for (at, pattern) in patterns.into_iter().enumerate() {
        let mut case = Case::default();
        let a = case.given(Tensor::splat(U8, &[5, 256], 255));
        // Mostly zeros, so that pairing is chosen whatever the pattern costs.
        let code = |at: usize| if at / 16 < 64 { pattern[at / 16 % pattern.len()] } else { 0 };
        let b = case.graph.constant(Tensor::from_scalars(I8, &[256, 16], (0..256 * 16).map(code)));
        let sums = case.push(Op::QuantisedMatMul { zeros: [at as i32, 0] }, &[a, b]);
        case.output(sums);
        assert_eq!(
            case.check().contains("avx2_i8::code_product_paired_4x2"),
            Isa::named("avx2").is_present()
        );
    }
}

#[test]
fn no_run_of_sums_overflows() {
    let [rows, depth, columns] = [49, 219, 18];
    let cases = [0, 0, 30, 100, 128, 128, 210, 255].into_iter().enumerate();
    for ((kind, centre), is_late) in
        cases.clone().zip([false; 8]).chain(cases.step_by(2).zip([true; 4]))
    {
        let mut case = Case::default();
        // Rows that are parallel to columns meet the bound, and their sizes pass every limit.
        let sign =
            |at: usize| if centre == 0 || at.is_multiple_of(4) || at % 8 > 4 { 1 } else { -1 };
        let code = |at: usize| {
            let (row, along) = (at / depth, at % depth);
            let size = (1.15f32.powi((row / 6 * 4 + along / 64 + 2) as i32) + kind as f32) as i32;
            // Neighbours whose means are far apart can stray in opposite ways.
            let centre = if kind == 4 && along % 2 == 0 && row % 3 > 0 { 0 } else { centre };
            let code = (centre + size * sign(along)).clamp(0, 255);
            if kind % 2 == 1 && at % 61 < 3 { (at / 61 % 2 * 255) as i32 } else { code }
        };
        let weight = |at: usize| {
            let factor = [128, -128, 31, -1][at % columns % 4] / [1, 1, 2][kind % 3];
            (factor * sign(at / columns)).min(127)
        };
        let a = case.given(Tensor::from_scalars(U8, &[rows, depth], (0..rows * depth).map(code)));
        let b = Tensor::from_scalars(I8, &[depth, columns], (0..depth * columns).map(weight));
        let sides = [a, if is_late { case.given(b) } else { case.graph.constant(b) }];
        let sums = case.push(Op::QuantisedMatMul { zeros: [77, kind as i32 % 3] }, &sides);
        case.output(sums);
        assert_eq!(
            case.check().contains("avx2_i8::code_product_bounded_6x2"),
            Isa::named("avx2").is_present()
        );
    }
}

#[test]
fn products_of_two_activations() {
    for (kind, [heads, rows, depth, columns]) in
        [[3, 9, 32, 40], [2, 35, 7, 5], [1, 4, 66, 70], [2, 1, 1, 33]].into_iter().enumerate()
    {
        for (left, right, zeros) in [(U8, U8, [200, 31]), (I8, I8, [-128, 0]), (U8, I8, [0, 127])] {
            let mut case = Case::default();
            let (a, keys) = (
                case.input(left, &[rows, heads, depth]),
                case.input(right, &[columns, heads, depth]),
            );
            let (a, values) = (
                case.graph.transpose(a, &[1, 0, 2]).unwrap(),
                case.input(right, &[heads, depth, columns]),
            );
            for b in [case.graph.transpose(keys, &[1, 2, 0]).unwrap(), values] {
                let sums = case.push(Op::QuantisedMatMul { zeros }, &[a, b]);
                finish(&mut case, sums, [0, 4, 1, 3][kind]);
            }
            assert_native(&case.check());
        }
    }
}

/// Checks a convolution of `[n, spatial.., c]` to `outputs` channels.
fn convolve(shape: &[usize], axes: &[[usize; 5]], outputs: usize, groups: usize, kind: usize) {
    let mut case = Case::default();
    let (dtype, zero) = [(U8, 131), (I8, -7)][kind % 2];
    let channels = shape[shape.len() - 1];
    // A picture comes with a plane for each colour.
    let x = if channels == 3 {
        let x = case.input(dtype, &[&shape[..1], &[3], &shape[1..shape.len() - 1]].concat());
        case.graph.move_axis(x, 1, -1).unwrap()
    } else {
        case.input(dtype, shape)
    };
    let taps: Vec<usize> = axes.iter().map(|axis| axis[0]).collect();
    let weights = case.weights(&[&[outputs], &taps[..], &[channels / groups]].concat());
    let window = axes.iter().copied().map(window).collect();
    let sums = case.push(Op::QuantisedConv { window, groups, zeros: [zero, 0] }, &[x, weights]);
    finish(&mut case, sums, kind);
    assert_native(&case.check());
}

#[test]
fn convolutions() {
    convolve(&[1, 9, 11, 3], &[[7, 2, 1, 3, 3]; 2], 20, 1, 0);
    convolve(&[2, 6, 7, 3], &[[3, 1, 1, 1, 1]; 2], 8, 1, 1);
    convolve(&[1, 7, 7, 70], &[[3, 1, 1, 1, 1]; 2], 18, 1, 3);
    convolve(&[2, 5, 6, 24], &[[1, 1, 1, 0, 0]; 2], 40, 1, 2);
    convolve(&[1, 7, 8, 16], &[[1, 2, 1, 0, 0]; 2], 33, 1, 5);
    convolve(&[1, 8, 9, 12], &[[2, 1, 3, 4, 0], [3, 2, 2, 0, 5]], 15, 3, 3);
    convolve(&[1, 4, 5, 8], &[[1, 1, 1, 0, 0]; 2], 16, 8, 4);
    convolve(&[1, 5, 6, 24], &[[3, 1, 1, 1, 1]; 2], 18, 6, 1);
    convolve(&[3, 20, 1], &[[5, 3, 1, 7, 6]], 5, 1, 6);
    convolve(&[1, 3, 4, 5, 6], &[[2, 1, 1, 1, 0], [3, 1, 1, 1, 1], [2, 2, 1, 0, 1]], 7, 1, 8);
}

#[test]
fn depthwise_convolutions() {
    let same = [3, 1, 1, 1, 1];
    for (kind, channels) in [1, 5, 24, 48, 64, 70, 144, 17].into_iter().enumerate() {
        convolve(&[1, 5, 9, channels], &[same; 2], channels, channels, kind);
    }
    convolve(&[2, 9, 10, 40], &[[3, 2, 1, 1, 0]; 2], 40, 40, 1);
    convolve(&[1, 7, 8, 3], &[[5, 2, 2, 4, 4]; 2], 3, 3, 0);
    convolve(&[1, 3, 90, 96], &[same; 2], 96, 96, 3);
    convolve(&[2, 9, 33, 56], &[[5, 2, 1, 2, 2]; 2], 56, 56, 3);
    convolve(&[1, 9, 12, 8], &[[2, 3, 1, 0, 1], [4, 1, 2, 5, 0]], 8, 8, 2);
    convolve(&[1, 4, 11, 40], &[[3, 3, 1, 1, 1]; 2], 40, 40, 4);
    convolve(&[1, 2, 16], &[[3, 1, 1, 9, 9]], 16, 16, 0);
    convolve(&[1, 3, 4, 5, 20], &[same; 3], 20, 20, 8);
}

#[test]
fn pools_and_means() {
    for (channels, dtype, zero) in [(70, U8, 9), (3, I8, -3), (64, I8, 100), (19, U8, 0)] {
        let mut case = Case::default();
        let codes = case.input(dtype, &[2, 8, 8, channels]);
        let x = case.push(Op::Dequantise(grid(dtype, 0.5, zero)), &[codes]);
        for axes in [[[3, 2, 1, 1, 1]; 2], [[2, 2, 1, 0, 0], [2, 1, 3, 0, 2]]] {
            for kind in [PoolKind::Max, PoolKind::Sum] {
                let y = case.push(Op::Pool { kind, window: axes.map(window).into() }, &[x]);
                let y = case.snap(y, grid(U8, 2.0, 33));
                case.output(y);
            }
        }
        let mean = case.graph.reduce(ReduceOp::Mean, x, &[1, 2], false).unwrap();
        case.output(mean);
        let kernels = case.check();
        assert_native(&kernels);
        assert!(!kernels.iter().any(|kernel| kernel.ends_with("reduce")));
    }
}

#[test]
fn elementwise_steps() {
    for (shape, dtype) in [([3, 67], U8), ([64, 48], I8), ([1, 1], I8), ([37, 1], U8)] {
        let mut case = Case::default();
        let (fine, coarse) = (grid(dtype, 1.0 / 256.0, 21), grid(dtype, 1.0 / 64.0, 6));
        let (x, codes) = (case.input(F32, &shape), case.input(dtype, &shape));
        let a = case.snap(x, fine);
        let b = case.push(Op::Dequantise(coarse), &[codes]);
        let row = case.constant(I8, &shape[1..]);
        let row = case.push(Op::Dequantise(grid(I8, 1.0 / 128.0, 0)), &[row]);
        for (op, other) in
            [(BinaryOp::Add, b), (BinaryOp::Mul, b), (BinaryOp::Add, row), (BinaryOp::Mul, a)]
        {
            let y = case.graph.binary(op, a, other).unwrap();
            let y = case.push(Op::Quantise(coarse), &[y]);
            case.output(y);
        }
        case.output(b);
        let large = case.graph.binary_scalar(BinaryOp::Mul, x, 512).unwrap();
        let truncated = case.graph.cast(large, dtype).unwrap();
        case.output(truncated);
        assert!(!case.check().contains("general::map"));
    }
}

#[test]
fn scales_and_zeros_that_only_a_run_knows() {
    for (kind, [inputs, outputs, groups]) in
        [[16, 40, 1], [48, 63, 3], [20, 20, 20]].into_iter().enumerate()
    {
        let mut case = Case::default();
        let mut x = case.random(F32, &[1, 3, 5, inputs]).to_f64s();
        x[..5].copy_from_slice(&[f64::NAN, f64::INFINITY, -3e9, 0.5 / 128.0, 1.5 / 128.0]);
        let x = case.given(Tensor::from_scalars(F32, &[1, 3, 5, inputs], x));
        let [step, zero] = [1.0 / 128.0, 101.0f32].map(|it| case.given(Tensor::new(&[], &[it])));
        let units = case.graph.div(x, step).and_then(|x| case.graph.unary(UnaryOp::Round, x));
        let codes = case.graph.add(units.unwrap(), zero).unwrap();
        let codes = case.graph.cast(codes, U8).unwrap();
        let weights = case.weights(&[outputs, 1, 2, inputs / groups]);
        let window = vec![window([1, 1, 1, 0, 0]), window([2, 1, 1, 0, 0])];
        let sums =
            case.push(Op::QuantisedConv { window, groups, zeros: [0; 2] }, &[codes, weights]);
        let excess = case.random(I8, &[outputs]).to_f64s();
        let excess = case.given(Tensor::from_scalars(F32, &[outputs], excess));
        let y = case.push(Op::Cast(F32), &[sums]);
        let y = case.graph.sub(y, excess).and_then(|y| case.graph.mul(step, y)).unwrap();
        let y = case.graph.binary_scalar(BinaryOp::Add, y, 3).unwrap();
        let y = case.graph.relu(y).unwrap();
        let y = if kind == 1 { case.snap(y, grid(U8, 2.0, 5)) } else { y };
        case.output(y);
        let units = case.graph.div(y, step).and_then(|x| case.graph.unary(UnaryOp::Round, x));
        let codes = case.graph.add(units.unwrap(), zero).unwrap();
        let codes = case.graph.cast(codes, U8).and_then(|x| case.graph.cast(x, F32)).unwrap();
        let centred = case.graph.sub(codes, zero).unwrap();
        case.output(centred);
        assert_eq!(case.check().contains("avx2_i8::quantise"), Isa::named("avx2").is_present());
    }
}

#[test]
fn values_beyond_the_grid_saturate() {
    for dtype in [U8, I8] {
        let mut case = Case::default();
        let values =
            [f32::INFINITY, f32::NEG_INFINITY, 3e9, -3e9, f32::MAX, f32::MIN, 0.5, 1.5, -0.5, 2.5];
        let x = case.given(Tensor::new(&[values.len()], &values));
        let y = case.push(Op::Quantise(grid(dtype, 1.0, 7)), &[x]);
        case.output(y);
        case.check();
    }
}

#[test]
fn a_scale_too_small_for_a_float_leaves_the_bias() {
    let mut case = Case::default();
    let (a, b) = (case.input(U8, &[5, 8]), case.weights(&[8, 2]));
    let sums = case.push(Op::QuantisedMatMul { zeros: [3, 0] }, &[a, b]);
    let [scales, bias] =
        [[1e-42f32, 0.0], [7.0, -2.0]].map(|row| case.graph.constant(Tensor::new(&[2], &row)));
    let x = case.push(Op::Cast(F32), &[sums]);
    let x = case.graph.mul(x, scales).and_then(|x| case.graph.add(x, bias)).unwrap();
    let y = case.snap(x, grid(U8, 1.0, 9));
    case.output(y);
    case.check();
}
