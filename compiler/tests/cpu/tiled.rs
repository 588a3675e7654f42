//! Products on a matrix unit that reads windows where they lie. It is emulated unless it is there.

use hardwire_compiler::ir::{Op, PoolKind, ReduceOp};
use hardwire_compiler::{
    Config, DType, Isa, Options, Precision, Target, Tensor, Value, compile, evaluate,
};

use crate::emulator;
use crate::support::{Case, Source, options, window, with_elements};

fn units(precision: Precision) -> impl Iterator<Item = Options> {
    let names: &[&str] = match precision {
        Precision::BF16 => &["tiles_emulated", "amx", "avx512bf16", "neonbf16"],
        Precision::F16 => &["neonfp16"],
        _ => &["tiles_emulated", "amx"],
    };
    let present = names.iter().map(|name| Isa::named(name));
    let present = present.filter(|&isa| isa.is_present() || emulator::runs(isa));
    present.map(move |isa| {
        let mut options = options(isa, 1);
        options.precision = precision;
        options.config = Config::default().with("algorithm", "tiles");
        options
    })
}

/// Checks some settings on one thread and on three, which all give the same bits.
#[track_caller]
fn check(case: &Case, precision: Precision, tolerance: f64) {
    let expected = evaluate(&case.graph, &case.inputs).unwrap();
    let bytes = |outputs: Vec<Tensor>| Vec::from_iter(outputs.iter().map(Tensor::to_bytes));
    for mut options in units(precision) {
        case.compare(&options, &expected, Some(tolerance));
        // Threads are slow to start in an emulator, and divide work alike everywhere.
        if matches!(options.target, Target::Cpu(isa) if emulator::runs(isa)) {
            continue;
        }
        let usual = bytes(case.run(&options));
        options.threads = 3;
        let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
        let step = steps.into_iter().find(|step| step.kernel.contains("::tiled")).unwrap();
        let stride = step.choice.candidates.len().div_ceil(7);
        for config in step.choice.candidates.into_iter().step_by(stride) {
            options.config = config;
            assert!(bytes(case.run(&options)) == usual, "{}\n{}", options.config, case.graph);
        }
    }
}

/// In `f32`, within a few roundings of the exact sum. In 16 bits, its factors lose nothing.
#[track_caller]
fn check_both(build: impl Fn(&mut Case, fn(Tensor) -> Tensor)) {
    let narrow: fn(Tensor) -> Tensor = |tensor| tensor.cast(DType::BF16).cast(DType::F32);
    let short = |tensor: Tensor| tensor.cast(DType::F16).cast(DType::F32);
    for (precision, round) in
        [(Precision::BF16, narrow), (Precision::F16, short), (Precision::F32, |tensor| tensor)]
    {
        let mut case = Case::default();
        build(&mut case, round);
        check(&case, precision, 1e-5);
    }
}

fn factors(case: &mut Case, round: fn(Tensor) -> Tensor, shapes: [&[usize]; 2]) -> [Value; 2] {
    let [left, right] = shapes.map(|shape| round(case.random(DType::F32, shape)));
    [case.input(left), case.graph.constant(right)]
}

#[test]
fn matrices_of_odd_sizes() {
    let sizes =
        [[1, 70, 131], [50, 83, 70], [9, 1300, 13], [97, 32, 33], [33, 5, 64], [5, 2500, 20]];
    for (epilogue, [m, k, n]) in sizes.into_iter().enumerate() {
        check_both(|case, round| {
            let operands = factors(case, round, [&[m, k], &[k, n]]);
            let product = case.graph.push(Op::MatMul, &operands).unwrap();
            case.finish(product, [0, 2, 1, 3, 4, 2][epilogue]);
        });
    }
}

#[test]
fn thirds_are_no_less_accurate_than_vectors() {
    let mut case = Case::default();
    let operands = factors(&mut case, |tensor| tensor, [&[20, 400], &[400, 40]]);
    case.apply(Op::MatMul, &operands);
    let exact = evaluate(&case.graph, &case.inputs).unwrap()[0].to_f64s();
    let error = |options: &Options| {
        let found = case.run(options)[0].to_f64s();
        found.iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
    };
    for unit in units(Precision::F32) {
        let (unit, vectors) = (error(&unit), error(&options(Isa::named("avx2"), 1)));
        assert!(unit <= vectors, "{unit:e} beside {vectors:e}");
    }
}

#[test]
fn windows_of_every_kind() {
    let same = [3, 1, 1, 1, 1];
    for (epilogue, (image, axes, columns)) in [
        ([2, 7, 6, 22], [same; 2], 38),
        ([1, 9, 11, 40], [[3, 2, 1, 1, 1], [3, 2, 1, 0, 1]], 17),
        ([1, 8, 9, 33], [[1, 2, 1, 0, 0]; 2], 32),
        ([1, 6, 12, 20], [[2, 1, 3, 4, 0], [3, 1, 2, 1, 5]], 5),
        ([1, 5, 14, 24], [[2, 3, 2, 0, 2], [4, 3, 2, 5, 1]], 40),
        ([1, 1, 70, 48], [[1, 1, 1, 0, 0], [5, 1, 3, 6, 6]], 35),
        ([1, 4, 5, 17], [[1, 1, 1, 2, 1], [1, 1, 1, 1, 2]], 16),
        ([3, 5, 2, 4], [same; 2], 3),
        ([1, 11, 41, 3], [[7, 2, 1, 3, 3]; 2], 20),
        ([1, 8, 32, 3], [[4, 4, 1, 0, 0], [16, 16, 1, 0, 0]], 33),
        ([1, 3, 4, 200], [same; 2], 9),
    ]
    .into_iter()
    .enumerate()
    {
        let [n, height, width, channels] = image;
        for in_planes in [false, true].into_iter().take(if channels < 5 { 2 } else { 1 }) {
            check_both(|case, round| {
                let stored = if in_planes { [n, channels, height, width] } else { image };
                let filter = [columns, axes[0][0], axes[1][0], channels];
                let [mut x, weights] = factors(case, round, [&stored, &filter]);
                if in_planes {
                    x = case.graph.transpose(x, &[0, 2, 3, 1]).unwrap();
                }
                let conv = Op::Conv { window: axes.map(window).into(), groups: 1 };
                let y = case.graph.push(conv, &[x, weights]).unwrap();
                case.finish(y, epilogue);
            });
        }
    }
}

#[test]
fn groups_and_a_slope_for_each_channel() {
    for (axis, groups, [channels, columns]) in
        [([3, 2, 1, 1, 1], 3, [7, 35]), ([1, 1, 1, 0, 0], 2, [32, 5])]
    {
        check_both(|case, round| {
            let filter = [groups * columns, axis[0], axis[0], channels];
            let operands = factors(case, round, [&[2, 5, 9, groups * channels], &filter]);
            let y = case
                .graph
                .push(Op::Conv { window: vec![window(axis); 2], groups }, &operands)
                .unwrap();
            let slopes = case.floats(&[groups * columns], Source::Constant);
            let y = case.graph.leaky_relu(y, slopes).unwrap();
            case.output(y);
        });
    }
}

#[test]
fn infinity_and_nan_reach_only_their_own_outputs() {
    let specials = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    for (special, in_weights) in specials.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        check_both(|case, round| {
            let [mut x, mut weights] =
                [[1, 9, 8, 20], [20, 3, 3, 20]].map(|shape| round(case.random(DType::F32, &shape)));
            // This weight's lesser terms are zeros. The middle tap meets no padding.
            weights = with_elements(&weights, &[(19, 0.5)]);
            match in_weights {
                true => weights = with_elements(&weights, &[(180 + 4 * 20, special)]),
                false => x = with_elements(&x, &[(20 * 8 * 4 - 1, special)]),
            }
            let operands = [case.input(x), case.graph.constant(weights)];
            case.apply(Op::Conv { window: vec![window([3, 1, 1, 1, 1]); 2], groups: 1 }, &operands);
        });
    }
}

#[test]
fn thirds_keep_the_largest_numbers_and_the_faintest_nan() {
    let mut case = Case::default();
    let left = case
        .input(Tensor::new(&[3, 2], &[f32::MAX, 0.0, f32::from_bits(0x7f80_0001), 0.0, 0.0, 0.5]));
    let right = case.graph.constant(Tensor::new(&[2, 2], &[0.5, -0.25, f32::MAX, 1.0]));
    case.apply(Op::MatMul, &[left, right]);
    check(&case, Precision::F32, 1e-7);
}

#[test]
fn a_residual_is_overwritten_only_once_nothing_else_needs_it() {
    let arena = |is_read_later: bool| {
        let mut case = Case::default();
        let [x, weights] = factors(&mut case, |tensor| tensor, [&[400, 8], &[8, 200]]);
        let residual = case.graph.matmul(x, weights).unwrap();
        let least = case.graph.reduce(ReduceOp::Min, residual, &[1], true).unwrap();
        let x = case.graph.mul(x, least).unwrap();
        let mut x = case.graph.matmul(x, weights).unwrap();
        x = case.graph.add(x, residual).unwrap();
        x = case.graph.reduce(ReduceOp::Max, x, &[1], true).unwrap();
        if is_read_later {
            x = case.graph.sub(residual, x).unwrap();
            x = case.graph.reduce(ReduceOp::Max, x, &[1], true).unwrap();
        }
        case.output(x);
        check(&case, Precision::F32, 1e-5);
        let compiled = units(Precision::F32).map(|options| compile(&case.graph, &options).unwrap());
        Vec::from_iter(compiled.map(|compiled| compiled.plans[0].arena_bytes))
    };
    assert!(arena(false).iter().zip(arena(true)).all(|(&reused, kept)| reused < kept));
}

#[test]
fn depthwise_layers_read_what_a_product_has_narrowed() {
    for (epilogue, (channels, axes)) in [
        (40, [[3, 1, 1, 1, 1]; 2]),
        (64, [[3, 2, 1, 0, 1]; 2]),
        (17, [[5, 1, 1, 2, 2]; 2]),
        (33, [[2, 1, 2, 3, 0], [5, 2, 1, 4, 3]]),
    ]
    .into_iter()
    .enumerate()
    {
        let mut case = Case::default();
        // Small whole numbers, whose products `bf16` holds exactly.
        let whole = |x: Tensor| {
            Tensor::from_scalars(
                DType::F32,
                x.shape(),
                x.to_f64s().into_iter().map(|x| (4.0 * x).round()),
            )
        };
        let operands = factors(&mut case, whole, [&[2, 9, 17, 8], &[channels, 1, 1, 8]]);
        let point = Op::Conv { window: vec![window([1, 1, 1, 0, 0]); 2], groups: 1 };
        let x = case.graph.push(point, &operands).unwrap();
        let weights = case.floats(&[channels, axes[0][0], axes[1][0], 1], Source::Constant);
        let conv = Op::Conv { window: axes.map(window).into(), groups: channels };
        let y = case.graph.push(conv, &[x, weights]).unwrap();
        let y = if epilogue == 2 { case.graph.silu(y).unwrap() } else { y };
        case.finish(y, [3, 1, 0, 1][epilogue]);
        check(&case, Precision::BF16, 1e-5);
        let has_tiles = |it: &Options| matches!(&*it.target.to_string(), "amx" | "tiles_emulated");
        for options in units(Precision::BF16).filter(has_tiles) {
            let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
            assert!(steps[1].kernel.ends_with("::depthwise_halves"), "{}", steps[1].kernel);
        }
    }
}

#[test]
fn only_what_passes_between_such_products_is_narrowed() {
    let mut case = Case::default();
    let conv = |case: &mut Case, x, size| {
        let weights = case.floats(&[40, size, size, 40], Source::Constant);
        let axis = window([size, 1, 1, size / 2, size / 2]);
        case.graph.push(Op::Conv { window: vec![axis; 2], groups: 1 }, &[x, weights]).unwrap()
    };
    let x = case.floats(&[2, 9, 8, 40], Source::Dense);
    let x = conv(&mut case, x, 1);
    let pool = Op::Pool { kind: PoolKind::Max, window: vec![window([3, 2, 1, 1, 1]); 2] };
    let skipped = case.graph.push(pool, &[x]).unwrap();
    let x = conv(&mut case, skipped, 3);
    let x = case.graph.silu(x).unwrap();
    let x = conv(&mut case, x, 1);
    let x = case.graph.add(x, skipped).unwrap();
    case.apply(Op::Pool { kind: PoolKind::Sum, window: vec![window([2, 1, 1, 0, 0]); 2] }, &[x]);
    for (precision, half, tolerance) in
        [(Precision::BF16, DType::BF16, 2e-2), (Precision::F16, DType::F16, 4e-3)]
    {
        check(&case, precision, tolerance);
        for options in units(precision) {
            let steps = compile(&case.graph, &options).unwrap().plans.remove(0).steps;
            let types = Vec::from_iter(steps.iter().take(4).map(|step| step.output.dtype));
            assert_eq!(types, [half, half, half, DType::F32]);
        }
    }
}
